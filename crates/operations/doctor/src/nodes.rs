//! Nodes that have no Machine. Only the workload clusters know of them.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use jiff::SignedDuration;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::{Cluster, MachinePool};
use keelwright_api::condition_types::REMOTE_CONNECTION_PROBE;
use keelwright_client::{Connector, Scope, Server, ServerError};
use keelwright_contract::secrets::kubeconfig_name;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::json;

use crate::Survey;
use crate::clusters::is_active;
use crate::conditions::condition;
use crate::finding::Found;
use crate::machines::node_of;
use crate::survey::list;

const CLUSTERS_AT_ONCE: usize = 32;
/// A pool's provider may list a host only at its next poll.
const POOL_LAG: SignedDuration = SignedDuration::from_mins(10);
const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

impl Survey {
    /// It comes before the Machines are read, since a Machine is stored before its Node can register.
    pub(crate) async fn read_nodes(&mut self, server: &dyn Server, connector: &dyn Connector) {
        // The later read of the Clusters reports a failure.
        let mut clusters =
            list(server, &Resource::of::<Cluster>(), &Scope::default()).await.unwrap_or_default();
        clusters.retain(|cluster| {
            is_active(cluster)
                && condition(cluster, REMOTE_CONNECTION_PROBE).is_some_and(|probe| probe.is_true())
        });
        self.nodes = self.list_nodes(server, connector, clusters.iter().map(Object::key).collect()).await;
    }

    /// Drops the Nodes that went with their Machines in the meantime.
    pub(crate) async fn confirm_nodes(&mut self, server: &dyn Server, connector: &dyn Connector) {
        let suspects = self.clusters().filter(|cluster| !self.nodes_without_machines(cluster).is_empty());
        let suspects = suspects.map(Object::key).collect();
        let later = self.list_nodes(server, connector, suspects).await;
        for (cluster, nodes) in &mut self.nodes {
            let remaining: BTreeSet<_> = later.get(cluster).into_iter().flatten().map(Object::uid).collect();
            nodes.retain(|node| remaining.contains(node.uid()));
        }
    }

    async fn list_nodes(
        &mut self,
        server: &dyn Server,
        connector: &dyn Connector,
        clusters: Vec<Key>,
    ) -> BTreeMap<Key, Vec<Object>> {
        let lists = clusters
            .into_iter()
            .map(|cluster| async move { (nodes_of(server, connector, &cluster).await, cluster) });
        let answers: Vec<_> = futures::stream::iter(lists).buffer_unordered(CLUSTERS_AT_ONCE).collect().await;
        let mut found = BTreeMap::new();
        for (answer, cluster) in answers {
            match answer {
                Ok(nodes) => _ = found.insert(cluster, nodes),
                Err(cause) => self
                    .notes
                    .push(format!("The Nodes of Cluster {cluster} cannot be read from here: {cause}")),
            }
        }
        found
    }

    fn nodes_without_machines(&self, cluster: &Object) -> Vec<&Object> {
        let machines: Vec<_> = self.machines_of(cluster).collect();
        let pools: Vec<_> =
            self.members_of(cluster).filter(|member| member.resource.is::<MachinePool>()).collect();
        // Without Machines, all of its Nodes are some other tool's. With a kind unread, any could be claimed.
        if machines.is_empty() || self.has_unread_kind("machine") {
            return Vec::new();
        }
        let names: BTreeSet<_> = machines.iter().filter_map(|machine| node_of(machine)).collect();
        let of_pools =
            pools.iter().filter_map(|pool| pool.field::<Vec<String>>("/spec/providerIDList")).flatten();
        let ids: BTreeSet<String> =
            machines.iter().filter_map(|machine| machine.field("/spec/providerID")).chain(of_pools).collect();
        let joining = machines.iter().filter(|machine| node_of(machine).is_none());
        let joining_since = joining.filter_map(|machine| machine.metadata.creation_timestamp.as_ref()).min();
        let is_unclaimed = |node: &&Object| {
            let registered = node.metadata.creation_timestamp.as_ref();
            let is_known = names.contains(node.name())
                || node.field("/spec/providerID").is_some_and(|id: String| ids.contains(&id));
            let may_be_new = joining_since.is_some_and(|since| registered >= Some(since))
                || (!pools.is_empty() && !self.has_lasted(registered, POOL_LAG));
            !is_known && !may_be_new && !node.is_deleting()
        };
        self.nodes.get(&cluster.key()).into_iter().flatten().filter(is_unclaimed).collect()
    }
}

/// Why a workload cluster's Nodes could not be read.
#[derive(Debug, thiserror::Error)]
enum NodesError {
    #[error(transparent)]
    Request(#[from] ServerError),
    #[error("Secret {0} holds no kubeconfig")]
    NoKubeconfig(Key),
    #[error("{0}")]
    Connect(String),
}

async fn nodes_of(
    server: &dyn Server,
    connector: &dyn Connector,
    cluster: &Key,
) -> Result<Vec<Object>, NodesError> {
    let key = Key::new(&cluster.namespace, kubeconfig_name(&cluster.name));
    let secret = server.get(&Resource::of::<Secret>(), &key).await?;
    let value =
        secret.and_then(|mut secret| serde_json::from_value(secret.pointer_mut("/data/value")?.take()).ok());
    let ByteString(kubeconfig) = value.ok_or(NodesError::NoKubeconfig(key))?;
    let workload =
        connector.connect(&kubeconfig).await.map_err(|cause| NodesError::Connect(cause.to_string()))?;
    let mut nodes = list(&*workload, &Resource::of::<Node>(), &Scope::default()).await?;
    // A status lists every image on the host.
    for node in &mut nodes {
        node.body = json!({ "spec": node.body["spec"] });
    }
    Ok(nodes)
}

pub(crate) fn without_machines(survey: &Survey) -> Vec<Found> {
    let mut found = Vec::new();
    for cluster in survey.clusters().filter(|cluster| is_active(cluster)) {
        for node in survey.nodes_without_machines(cluster) {
            let (name, is_member) = (node.name(), node.label(CONTROL_PLANE_ROLE).is_some());
            let first = if is_member {
                "if etcd has a quorum without it, run `kubeadm reset` on its host"
            } else {
                "drain it"
            };
            let remedy = format!(
                "If a newer backup has its Machine, restore that into a new management cluster. Otherwise remove it: {first}, \
                 delete the host at its provider, and run `kubectl delete node {name}` in the workload cluster"
            );
            let problem = "No Machine stands for it, so nothing upgrades, repairs or deletes its host".into();
            found.push(Found { subject: format!("Node {name} of {cluster:?}"), problem, remedy });
        }
    }
    found
}
