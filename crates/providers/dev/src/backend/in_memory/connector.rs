//! Reaching a world's clusters without sockets.

use std::sync::Arc;

use async_trait::async_trait;
use keelwright_client::{
    Connector, KubeconfigError, Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvents,
};
use keelwright_object::{Key, Resource};
use keelwright_simulator::SimulatedCluster;
use kube::config::Kubeconfig;
use serde_json::Value;

use super::World;

/// Goes by the port in the kubeconfig, and checks no certificate.
#[async_trait]
impl Connector for World {
    async fn connect(&self, kubeconfig: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        let port = port(kubeconfig)
            .ok_or_else(|| KubeconfigError::Unusable("it names no server with a port".into()))?;
        Ok(Arc::new(Endpoint { world: self.clone(), port }))
    }
}

fn port(kubeconfig: &[u8]) -> Option<u16> {
    let clusters = Kubeconfig::from_yaml(str::from_utf8(kubeconfig).ok()?).ok()?.clusters;
    clusters.into_iter().find_map(|named| named.cluster?.server)?.rsplit_once(':')?.1.parse().ok()
}

/// Whichever cluster listens on a port at the time of each request.
struct Endpoint {
    world: World,
    port: u16,
}

impl Endpoint {
    fn cluster(&self) -> Result<SimulatedCluster, ServerError> {
        self.world.at_port(self.port).ok_or_else(|| ServerError::Unanswered("connection refused".into()))
    }
}

#[async_trait]
impl Server for Endpoint {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        next: Option<&str>,
    ) -> Result<Page, ServerError> {
        self.cluster()?.list(resource, scope, next).await
    }

    async fn watch(
        &self,
        resource: &Resource,
        scope: &Scope,
        since: &str,
    ) -> Result<WatchEvents, ServerError> {
        self.cluster()?.watch(resource, scope, since).await
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        self.cluster()?.get(resource, key).await
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        self.cluster()?.create(resource, object).await
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        self.cluster()?.patch(resource, key, part, patch).await
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        self.cluster()?.delete(resource, key, only_if).await
    }

    async fn evict(&self, pod: &Key, uid: &str) -> Result<(), ServerError> {
        self.cluster()?.evict(pod, uid).await
    }

    async fn ping(&self) -> Result<(), ServerError> {
        self.cluster()?.ping().await
    }

    async fn previous_log(&self, pod: &Key, lines: u16) -> Result<String, ServerError> {
        self.cluster()?.previous_log(pod, lines).await
    }

    async fn port_forward(&self, pod: &Key, port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        self.cluster()?.port_forward(pod, port).await
    }
}
