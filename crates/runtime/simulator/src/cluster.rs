//! A workload cluster that runs no workloads: machines, their Nodes and pods, and etcd's membership.

mod budgets;
mod grpc;
mod host;
mod kinds;
mod objects;
mod pods;
mod requests;
mod scheduler;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use keelwright_client::Part;
use keelwright_engine::Clock;
use keelwright_object::{Key, Resource};
use keelwright_pki::KeyPair;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

pub use self::host::{Defect, Host, Stage, digest};
pub(crate) use self::kinds::{SERVED, Served};
use self::state::State;
pub use self::tls::Service;
use crate::MemoryServer;

/// Answers as a [`Server`](keelwright_client::Server) while an API server runs and etcd has a quorum.
/// Whatever Kubernetes' own controllers would do about a change is done before the change returns.
/// Clones are handles on one cluster.
#[derive(Clone)]
pub struct SimulatedCluster(Arc<Shared>);

struct Shared {
    api: MemoryServer,
    clock: Clock,
    etcd_id: u64,
    /// Held during every change, so that changes and their consequences do not interleave.
    state: Mutex<State>,
    network: Mutex<Network>,
    acceptors: Mutex<BTreeMap<Service, (KeyPair, TlsAcceptor)>>,
    changed: Notify,
}

/// What becomes of requests on their way to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    Works,
    /// They fail at once.
    Refuses,
    /// They wait until the network changes.
    Hangs,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub name: String,
    /// Whether its machine exists and runs.
    pub is_alive: bool,
    pub is_leader: bool,
}

impl SimulatedCluster {
    /// A cluster without machines.
    pub fn new(identity: &str, clock: Clock) -> Self {
        // Versions and UIDs start from the time, so that they differ from those of an earlier cluster of this name.
        let version = u64::try_from(clock.now().as_microsecond()).unwrap_or_default().max(1);
        let plain = MemoryServer::starting_at(version, &format!("{identity}-{version:x}"), clock);
        let api = plain.clone().with_admission(move |resource, old, new| {
            new.map_or(Ok(()), |new| kinds::admit(&plain, resource, old.is_none(), new))
        });
        Self(Arc::new(Shared {
            api,
            clock,
            etcd_id: digest(identity),
            state: Mutex::default(),
            network: Mutex::new(Network::Works),
            acceptors: Mutex::default(),
            changed: Notify::new(),
        }))
    }

    /// The cluster's objects, for reading. Writes go through [`write`](Self::write).
    pub fn api(&self) -> &MemoryServer {
        &self.0.api
    }

    /// Changes objects, whether or not the cluster answers, and lets its controllers react.
    pub fn write<T>(&self, write: impl FnOnce(&MemoryServer) -> T) -> T {
        self.change(|_| write(&self.0.api))
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.0.state.lock().hosts.values().cloned().collect()
    }

    pub fn host(&self, identity: &str) -> Option<Host> {
        self.0.state.lock().hosts.get(identity).cloned()
    }

    /// Adds or changes a machine. It registers its Node and joins etcd once, on reaching those stages.
    pub fn put_host(&self, host: Host) {
        self.change(|state| {
            let old = state.hosts.insert(host.identity.clone(), host.clone());
            let reaches = |stage| host.stage >= stage && old.as_ref().is_none_or(|old| old.stage < stage);
            if reaches(Stage::Etcd) {
                if state.members.is_empty() {
                    for (resource, object) in objects::initial(&host.version) {
                        let _ = self.0.api.create_now(&resource, &object);
                    }
                }
                state.join(&host);
            }
            let restarts = old.as_ref().is_some_and(|old| old.is_powered != host.is_powered);
            let can_register = |host: &Host| host.stage >= Stage::Node && !host.has(Defect::ApiServerCrashes);
            let registers = can_register(&host) && !old.as_ref().is_some_and(can_register);
            if registers || (can_register(&host) && restarts && host.is_powered) {
                let _ = self.0.api.create_now(&Resource::of::<Node>(), &objects::node(&host));
            }
            if registers || restarts {
                self.report(&host.name, state.is_reporting(&host));
            }
        });
    }

    /// Gives a running machine another Kubernetes version, as kubeadm and a restart of the kubelet do.
    pub fn upgrade_host(&self, identity: &str, version: &str) {
        self.change(|state| {
            let Some(host) = state.hosts.get_mut(identity) else { return };
            host.version = version.to_owned();
            let status = json!({ "status": { "nodeInfo": { "kubeletVersion": version } } });
            // The Node may have been deleted, and a worker has no static pods.
            let _ = self.0.api.patch_now(
                &Resource::of::<Node>(),
                &Key::new("", &host.name),
                Part::Status,
                &status,
            );
            for (component, _) in objects::COMPONENTS {
                let key = Key::new(objects::SYSTEM, objects::static_pod_name(component, &host.name));
                let pod = objects::static_pod(component, host);
                let _ = self.0.api.patch_now(&Resource::of::<Pod>(), &key, Part::Main, &pod);
            }
        });
    }

    /// Destroys a machine. Its Node and its etcd member stay until someone removes them.
    pub fn remove_host(&self, identity: &str) {
        self.change(|state| {
            if let Some(host) = state.hosts.remove(identity).filter(|host| host.is_powered) {
                self.report(&host.name, false);
            }
        });
    }

    pub fn etcd_members(&self) -> Vec<EtcdMember> {
        let state = self.0.state.lock();
        let members = state.members.iter().map(|member| EtcdMember {
            name: member.name.clone(),
            is_alive: state.is_alive(member.id),
            is_leader: state.leader() == Ok(member.id),
        });
        members.collect()
    }

    /// Takes a machine out of etcd, unless that would cost the quorum.
    pub fn leave_etcd(&self, identity: &str) {
        self.change(|state| {
            let id = state.members.iter().find(|member| member.identity == identity).map(|member| member.id);
            let _ = id.map(|id| state.remove_member(id));
        });
    }

    /// Whether it has its own certificate authority and none for etcd, so that no controller can reach the members.
    pub fn has_external_etcd(&self) -> bool {
        let acceptors = self.0.acceptors.lock();
        acceptors.contains_key(&Service::Api) && !acceptors.contains_key(&Service::Etcd)
    }

    /// Serves under this certificate authority from now on.
    pub fn trust(&self, service: Service, authority: &KeyPair) -> Result<(), keelwright_pki::Error> {
        self.trust_at(service, authority, Ipv4Addr::LOCALHOST.into())
    }

    /// As [`Self::trust`], for clients that know the service by this address.
    pub fn trust_at(
        &self,
        service: Service,
        authority: &KeyPair,
        address: IpAddr,
    ) -> Result<(), keelwright_pki::Error> {
        let acceptor = tls::acceptor(service, authority, address)?;
        self.0.acceptors.lock().insert(service, (authority.clone(), acceptor));
        Ok(())
    }

    pub fn trusts(&self, service: Service, authority: &KeyPair) -> bool {
        self.0.acceptors.lock().get(&service).is_some_and(|(current, _)| current == authority)
    }

    pub fn set_network(&self, network: Network) {
        *self.0.network.lock() = network;
        self.0.changed.notify_waiters();
    }

    /// Cuts every worker off from the API server, or ends that. Their Nodes turn `Unknown` and their hosts run on.
    pub fn partition_workers(&self, are_cut_off: bool) {
        self.change(|state| {
            state.are_workers_cut_off = are_cut_off;
            for host in state.hosts.values().filter(|host| host.is_powered && !host.is_control_plane) {
                self.report(&host.name, !are_cut_off);
            }
        });
    }

    pub(crate) fn acceptor(&self, service: Service) -> Option<TlsAcceptor> {
        self.0.acceptors.lock().get(&service).map(|(_, acceptor)| acceptor.clone())
    }

    pub(crate) fn clock(&self) -> Clock {
        self.0.clock
    }

    fn report(&self, node: &str, is_powered: bool) {
        let status =
            json!({ "status": { "conditions": objects::node_conditions(is_powered, self.0.clock.now()) } });
        // The Node may have been deleted, or not be registered yet.
        let _ = self.0.api.patch_now(&Resource::of::<Node>(), &Key::new("", node), Part::Status, &status);
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.state.lock();
        let result = change(&mut state);
        state.elect();
        pods::settle(&self.0.api, &state);
        budgets::settle(&self.0.api);
        drop(state);
        self.0.changed.notify_waiters();
        result
    }
}
