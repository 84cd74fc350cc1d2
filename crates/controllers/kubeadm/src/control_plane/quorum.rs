//! Reporting a lost quorum. etcd is then out of reach, so the loss is concluded from the state of the hosts.

use keelwright_api::condition_types::INFRASTRUCTURE_READY;
use keelwright_api::replicas::{self, listed};
use keelwright_engine::Wait;

use super::assessment::{AssessedReplica, Assessment};
use super::{has_stacked_etcd, removal};
use crate::reasons;

/// Fails if etcd cannot be read and the hosts of half of its members, or more, are not ready.
pub(super) fn require(assessment: &Assessment) -> Result<(), Wait> {
    let is_silent =
        assessment.observed.workload.is_err() || matches!(assessment.etcd_reading(), Some(Err(_)));
    if !is_silent || !has_stacked_etcd(assessment.control_plane) || !assessment.is_initialized() {
        return Ok(());
    }
    let is_member = |replica: &&AssessedReplica| {
        !replica.is_joining() && (replica.is_staying() || removal::is_held(replica.machine()))
    };
    let members = assessment.replicas.iter().filter(is_member);
    let is_down = |member: &&AssessedReplica| replicas::is_false(member.machine(), INFRASTRUCTURE_READY);
    let down: Vec<_> = members.clone().filter(is_down).map(AssessedReplica::name).collect();
    let all = members.count();
    let up = all - down.len();
    let needed = all / 2 + 1;
    if down.is_empty() || up >= needed {
        return Ok(());
    }
    let message = format!(
        "etcd has {up} of {all} members, and needs {needed}. Start the hosts again, or repair what their \
         InfrastructureReady conditions name: {}. Delete no Machine, since each holds a copy of the cluster's data",
        listed("Machine", down)
    );
    Err(Wait::new(reasons::QUORUM_LOST, message))
}
