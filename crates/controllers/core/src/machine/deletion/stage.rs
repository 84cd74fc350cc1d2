//! How far a deletion has come. Each stage's start is persisted state, which outlives a crash and a lost status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::MachineDeletionStatus;
use keelwright_engine::state::Field;

use crate::adoption;
use crate::machine::MachinePlan;
use crate::timing::whole_seconds;

pub(in crate::machine) const PRE_DRAIN_HOOKS_BEGAN: Field<Timestamp> = Field::text("preDrainHooksBegan");
pub(in crate::machine) const DRAIN_BEGAN: Field<Timestamp> = Field::text("drainBegan");
pub(in crate::machine) const VOLUME_DETACH_BEGAN: Field<Timestamp> = Field::text("volumeDetachBegan");
pub(in crate::machine) const PRE_TERMINATE_HOOKS_BEGAN: Field<Timestamp> =
    Field::text("preTerminateHooksBegan");
pub(in crate::machine) const NODE_DELETION_BEGAN: Field<Timestamp> = Field::text("nodeDeletionBegan");

/// The stages that can wait for long, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DeletionStage {
    PreDrainHooks,
    Drain,
    VolumeDetach,
    PreTerminateHooks,
    NodeDeletion,
}

impl DeletionStage {
    const ALL: [Self; 5] =
        [Self::PreDrainHooks, Self::Drain, Self::VolumeDetach, Self::PreTerminateHooks, Self::NodeDeletion];

    fn state_field(self) -> Field<Timestamp> {
        match self {
            Self::PreDrainHooks => PRE_DRAIN_HOOKS_BEGAN,
            Self::Drain => DRAIN_BEGAN,
            Self::VolumeDetach => VOLUME_DETACH_BEGAN,
            Self::PreTerminateHooks => PRE_TERMINATE_HOOKS_BEGAN,
            Self::NodeDeletion => NODE_DELETION_BEGAN,
        }
    }

    fn field(self, status: &mut MachineDeletionStatus) -> Option<&mut Option<Time>> {
        match self {
            Self::PreDrainHooks => Some(&mut status.wait_for_pre_drain_hook_start_time),
            Self::Drain => Some(&mut status.node_drain_start_time),
            Self::VolumeDetach => Some(&mut status.wait_for_node_volume_detach_start_time),
            Self::PreTerminateHooks => Some(&mut status.wait_for_pre_terminate_hook_start_time),
            Self::NodeDeletion => None,
        }
    }

    fn began(self, plan: &MachinePlan) -> Option<Timestamp> {
        let reported = || adoption::deletion_stage_began(&plan.object, |status| self.field(status));
        plan.state(&self.state_field()).or_else(reported)
    }

    /// Returns when the stage began, which is now unless it had begun before.
    pub(super) fn begin(self, plan: &mut MachinePlan, now: Timestamp) -> Timestamp {
        let began = self.began(plan).unwrap_or(whole_seconds(now));
        plan.set_state(&self.state_field(), &began);
        began
    }

    pub(super) fn is_finished(self, plan: &MachinePlan) -> bool {
        Self::ALL.into_iter().any(|other| other > self && other.began(plan).is_some())
    }

    pub(super) fn report_all(plan: &mut MachinePlan) {
        for stage in Self::ALL {
            let began = stage.began(plan).map(Time);
            if let Some(field) = stage.field(&mut plan.object.status.get_or_insert_default().deletion) {
                *field = began;
            }
        }
    }

    pub(super) fn forget_all(plan: &mut MachinePlan) {
        for stage in Self::ALL {
            plan.clear_state(&stage.state_field());
        }
        plan.object.status.get_or_insert_default().deletion = MachineDeletionStatus::default();
    }
}
