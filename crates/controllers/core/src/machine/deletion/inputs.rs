//! What only a deletion needs to read. The watches end with it.

use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::Machine;
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::{Context, Error, View, Workload};
use keelwright_object::ApiObject;

use crate::machine::drain::NodeContents;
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
