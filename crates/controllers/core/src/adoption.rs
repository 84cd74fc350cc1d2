//! What only the objects need that Cluster API's own controllers made. They carry none of our persisted state.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Machine, MachineDeletionStatus};
use keelwright_contract::owners;
use keelwright_object::Object;

/// What tells whether a restored MachineDeployment has all its sets back.
pub(crate) struct RestoredSets {
    pub(crate) count: usize,
    pub(crate) has_current_revision: bool,
    pub(crate) replicas: usize,
}

impl RestoredSets {
    /// How many sets to wait for. Cluster API stores no count, so one more is expected until the current revision is
    /// here and the sets add up to the number of Machines that must be available.
    pub(crate) fn expected(&self, fewest_available: Option<usize>) -> usize {
        let adds_up = fewest_available.is_some_and(|fewest| self.replicas >= fewest);
        self.count + usize::from(!(self.has_current_revision && adds_up))
    }
}

/// How many Machines a restored pool waits for: one for each host that has had one.
pub(crate) fn expected_pool_machines(hosts: &[Object]) -> usize {
    hosts.iter().filter(|host| owners::name_of::<Machine>(*host).is_some()).count()
}

/// When a stage began in a deletion that Cluster API started. It records that only in a `field` of the status.
pub(crate) fn deletion_stage_began(
    machine: &Machine,
    field: impl FnOnce(&mut MachineDeletionStatus) -> Option<&mut Option<Time>>,
) -> Option<Timestamp> {
    let mut status = machine.status.as_ref()?.deletion.clone();
    Some(field(&mut status)?.take()?.0)
}

/// Of the keys that a Node lists as coming from its Machine, those that stay although we would not have set them.
/// Cluster API may have run with other patterns.
pub(crate) fn keys_to_keep(
    mut listed: BTreeSet<String>,
    present: Option<&BTreeMap<String, String>>,
    is_ours: impl Fn(&str) -> bool,
) -> BTreeSet<String> {
    listed.retain(|key| !is_ours(key) && present.is_some_and(|present| present.contains_key(key)));
    listed
}
