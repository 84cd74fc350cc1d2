//! What only a deletion needs to read. The watches end with it.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use keelwright_api::cluster::{Machine, MachineDrainRule};
use keelwright_client::{Scope, ServerError};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::{Context, Error, View, Workload};
use keelwright_object::{ApiObject, Kind};

use crate::provider::Part;

#[derive(Default)]
pub(in crate::machine) struct DeletionInputs {
    pub(super) control_plane: Option<Part>,
    /// Whether a control plane Machine stays. Not read for a worker whose Node can be read.
    pub(super) has_control_plane_machine: bool,
    pub(super) contents: NodeContents,
    /// Why `contents` is empty although there is a Node.
    pub(super) read_failure: Option<String>,
}

/// What is on a Node, and all that decides how it may leave.
#[derive(Default)]
pub(super) struct NodeContents {
    pub(super) pods: Vec<Pod>,
    pub(super) attachments: Vec<VolumeAttachment>,
    pub(super) rules: Vec<MachineDrainRule>,
    pub(super) budgets: Vec<PodDisruptionBudget>,
    pub(super) daemon_sets: Vec<DaemonSet>,
    pub(super) namespaces: Vec<Namespace>,
    pub(super) volumes: Vec<PersistentVolume>,
}

impl DeletionInputs {
    pub(in crate::machine) async fn observe(
        machine: &Machine,
        node: Option<(&Workload<'_>, &Node)>,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let mut found = Self::default();
        if let Some(cluster) = &context.cluster {
            found.control_plane =
                Part::observe_optional(cluster, cluster.spec.control_plane_ref.as_ref(), view).await?;
        }
        // Reading every Machine would make each one's change wake every drain in the cluster.
        if is_control_plane(machine) || node.is_none() {
            let machines: Vec<Machine> =
                view.in_cluster(machine.namespace(), &machine.spec.cluster_name).await?;
            found.has_control_plane_machine =
                machines.iter().any(|other| is_control_plane(other) && !other.is_deleting());
        }
        if let Some((workload, node)) = node {
            match NodeContents::observe(workload, node, view.in_namespace(machine.namespace()).await?) {
                Ok(contents) => found.contents = contents,
                Err(Error::Loading) => return Err(Error::Loading),
                Err(error) => found.read_failure = Some(error.to_string()),
            }
        }
        Ok(found)
    }
}

impl NodeContents {
    fn observe(workload: &Workload<'_>, node: &Node, rules: Vec<MachineDrainRule>) -> Result<Self, Error> {
        let on_node = Scope { fields: Some(format!("spec.nodeName={}", node.name())), ..Scope::default() };
        // Lists are asked for before any failure is looked at, so that they load side by side.
        let pods = workload.list::<Pod>(&on_node);
        let attachments = all_if::<VolumeAttachment>(true, workload);
        let pods = pods?;
        let mut attachments = attachments?;
        attachments.retain(|attachment| attachment.spec.node_name == node.name());

        let has_pods = !pods.is_empty();
        let has_volumes = !attachments.is_empty() || super::volumes::in_status(node).next().is_some();
        let budgets = all_if(has_pods, workload);
        let daemon_sets = all_if(has_pods, workload);
        let namespaces = all_if(has_pods && !rules.is_empty(), workload);
        let volumes = all_if(has_volumes, workload);
        Ok(Self {
            pods,
            attachments,
            rules,
            budgets: budgets?,
            daemon_sets: daemon_sets?,
            namespaces: namespaces?,
            volumes: volumes?,
        })
    }
}

/// Every object of a kind, if needed. A server that does not serve the kind has none.
fn all_if<K: Kind>(needed: bool, workload: &Workload<'_>) -> Result<Vec<K>, Error> {
    match needed.then(|| workload.list(&Scope::default())) {
        None | Some(Err(Error::Server { source: ServerError::Refused { code: 404, .. }, .. })) => {
            Ok(Vec::new())
        }
        Some(listed) => listed,
    }
}
