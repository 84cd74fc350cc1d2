//! Naming a lost quorum. Without one the API server cannot lead us to etcd, so the hosts must tell.

use crate::reasons;
use keelwright_api::replicas::{self, listed};
use keelwright_engine::Wait;

use super::survey::{Assessed, INFRASTRUCTURE_READY, Survey};
use super::{departure, has_stacked_etcd};
use crate::blocker;

/// Fails if etcd cannot be read and the hosts of half of its members, or more, are not ready.
pub(super) fn require(survey: &Survey) -> Result<(), Wait> {
    let is_silent = survey.observed.workload.is_err() || matches!(survey.etcd_reading(), Some(Err(_)));
    if !is_silent || !has_stacked_etcd(survey.control_plane) || !survey.is_initialized() {
        return Ok(());
    }
    let is_member = |replica: &&Assessed| {
        !replica.is_joining() && (replica.is_staying() || departure::is_held(replica.machine()))
    };
    let members = survey.replicas.iter().filter(is_member);
    let is_down = |member: &&Assessed| replicas::is_false(member.machine(), INFRASTRUCTURE_READY);
    let down: Vec<_> = members.clone().filter(is_down).map(Assessed::name).collect();
    let all = members.count();
    let (up, needed) = (all - down.len(), all / 2 + 1);
    if down.is_empty() || up >= needed {
        return Ok(());
    }
    let message = format!(
        "etcd has {up} of {all} members, and needs {needed}. Start the hosts again, or repair what their \
         InfrastructureReady conditions name: {}. Delete no Machine, since each holds a copy of the cluster's data",
        listed("Machine", down)
    );
    Err(blocker(reasons::QUORUM_LOST, message))
}
