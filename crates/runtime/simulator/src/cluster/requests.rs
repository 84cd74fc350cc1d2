//! Requests to a cluster, which reach it only while it is up.

use async_trait::async_trait;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use keelwright_client::{Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvents};
use keelwright_object::{Key, Resource};
use serde_json::Value;
use tokio::io::DuplexStream;

use super::{Network, Service, SimulatedCluster, grpc, objects};
use crate::{Deletion, Refusal};

const ETCD_PORT: u16 = 2379;
const API_SERVER_PORT: u16 = 6443;
const TUNNEL_BUFFER_BYTES: usize = 16 * 1024;

impl SimulatedCluster {
    /// Succeeds if a request gets through.
    pub(crate) async fn reach(&self) -> Result<(), ServerError> {
        self.until(|| *self.0.network.lock() != Network::Hangs).await;
        if self.answers() { Ok(()) } else { Err(ServerError::Unanswered("connection refused".into())) }
    }

    /// Ends when open connections break.
    pub(crate) async fn outage(self) {
        self.until(|| !self.answers()).await;
    }

    fn answers(&self) -> bool {
        let network = *self.0.network.lock();
        network == Network::Works && self.0.state.lock().api_is_up()
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    /// The one port on which a pod may listen.
    pub(crate) fn port_of(pod: &Key) -> u16 {
        if pod.name.starts_with(objects::API_SERVER) { API_SERVER_PORT } else { ETCD_PORT }
    }

    /// A connection to a pod's port. etcd answers, and an API server only shows its certificate.
    pub(crate) fn dial(&self, pod: &Key, port: u16) -> Result<DuplexStream, Refusal> {
        self.api().existing(&Resource::of::<Pod>(), pod)?;
        let runs =
            |component, node| *pod == Key::new(objects::SYSTEM, objects::static_pod_name(component, node));
        let (service, component) = match port {
            API_SERVER_PORT => (Service::Api, objects::API_SERVER),
            _ => (Service::Etcd, objects::ETCD),
        };
        let state = self.0.state.lock();
        let member = state.alive().map(|(member, _)| member).find(|member| runs(component, &member.name));
        let (Some(member), Some(tls), ETCD_PORT | API_SERVER_PORT) = (member, self.acceptor(service), port)
        else {
            return Err(Refusal::internal(format!(
                "error forwarding port {port} to pod {pod}: connection refused"
            )));
        };
        let (near, far) = tokio::io::duplex(TUNNEL_BUFFER_BYTES);
        match service {
            Service::Etcd => tokio::spawn(grpc::serve(self.clone(), member.id, tls, far)),
            Service::Api => tokio::spawn(async move { drop(tls.accept(far).await) }),
        };
        Ok(near)
    }
}

#[async_trait]
impl Server for SimulatedCluster {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Page, ServerError> {
        self.reach().await?;
        self.api().list(resource, scope, next).await
    }

    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        self.reach().await?;
        Ok(self.api().watch(resource, scope, since).await?.take_until(self.clone().outage()).boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        self.reach().await?;
        Ok(self.api().get_now(resource, key))
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        self.reach().await?;
        Ok(self.write(|api| api.create_now(resource, object))?)
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        self.reach().await?;
        Ok(self.write(|api| api.patch_now(resource, key, part, patch))?)
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        self.reach().await?;
        Ok(self.write(|api| api.delete_now(resource, key, only_if))?)
    }

    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError> {
        self.reach().await?;
        Ok(self.write(|api| api.evict_now(pod, &Deletion::of_uid(uid)))?)
    }

    async fn ping(&self) -> Result<(), ServerError> {
        self.reach().await
    }

    async fn previous_log(&self, pod: &Key, _lines: u16) -> Result<String, ServerError> {
        self.reach().await?;
        self.api().existing(&Resource::of::<Pod>(), pod)?;
        Ok("Error: simulated crash\n".into())
    }

    async fn port_forward(&self, pod: &Key, port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        self.reach().await?;
        Ok(Box::new(self.dial(pod, port)?))
    }
}
