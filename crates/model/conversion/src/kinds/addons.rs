//! Resource sets.

use super::History;
use super::common::status;
use crate::change::Change::{Needed, Optional};

const ADDONS: &str = "addons.cluster.x-k8s.io";

pub(super) fn all() -> Vec<History> {
    let set = [Needed("spec"), Needed("spec.resources"), status([])];
    let binding = [Optional(&["spec"]), Needed("spec.clusterName")];
    vec![
        History::v1beta1(ADDONS, "ClusterResourceSet", set),
        History::v1beta1(ADDONS, "ClusterResourceSetBinding", binding),
    ]
}
