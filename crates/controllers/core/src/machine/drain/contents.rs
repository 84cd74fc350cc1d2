//! What a drain needs to read. The watches end with it.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, PersistentVolume, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use keelwright_api::cluster::MachineDrainRule;
use keelwright_client::{Scope, ServerError};
use keelwright_engine::{Error, Workload};
use keelwright_object::{ApiObject, Kind};

/// What is on a Node, and all that decides how it may leave.
#[derive(Default)]
pub(in crate::machine) struct NodeContents {
    pub(in crate::machine) pods: Vec<Pod>,
    pub(in crate::machine) attachments: Vec<VolumeAttachment>,
    pub(in crate::machine) rules: Vec<MachineDrainRule>,
    pub(in crate::machine) budgets: Vec<PodDisruptionBudget>,
    pub(in crate::machine) daemon_sets: Vec<DaemonSet>,
    pub(in crate::machine) namespaces: Vec<Namespace>,
    pub(in crate::machine) volumes: Vec<PersistentVolume>,
}

impl NodeContents {
    pub(in crate::machine) fn observe(
        workload: &Workload<'_>,
        node: &Node,
        rules: Vec<MachineDrainRule>,
    ) -> Result<Self, Error> {
        let on_node = Scope { fields: Some(format!("spec.nodeName={}", node.name())), ..Scope::default() };
        // Lists are asked for before any failure is looked at, so that they load side by side.
        let pods = workload.list::<Pod>(&on_node);
        let attachments = all_if::<VolumeAttachment>(true, workload);
        let pods = pods?;
        let mut attachments = attachments?;
        attachments.retain(|attachment| attachment.spec.node_name == node.name());

        let has_pods = !pods.is_empty();
        let has_volumes = !attachments.is_empty() || volumes_in_status(node).next().is_some();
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

pub(in crate::machine) fn volumes_in_status(node: &Node) -> impl Iterator<Item = &str> {
    node.status
        .iter()
        .flat_map(|status| status.volumes_attached.iter().flatten())
        .map(|volume| volume.name.as_str())
}
