//! How far a deletion has come. Each stage's start is a note, which outlives a crash and a lost status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::MachineDeletionStatus;

use crate::machine::MachinePlan;
use crate::waiting::whole_seconds;

/// The stages that can wait for long, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    PreDrainHooks,
    Drain,
    VolumeDetach,
    PreTerminateHooks,
    NodeDeletion,
}

impl Stage {
    const ALL: [Self; 5] =
        [Self::PreDrainHooks, Self::Drain, Self::VolumeDetach, Self::PreTerminateHooks, Self::NodeDeletion];

    fn note(self) -> &'static str {
        match self {
            Self::PreDrainHooks => "preDrainHooksBegan",
            Self::Drain => "drainBegan",
            Self::VolumeDetach => "volumeDetachBegan",
            Self::PreTerminateHooks => "preTerminateHooksBegan",
            Self::NodeDeletion => "nodeDeletionBegan",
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

    /// Status serves for a deletion that other controllers began.
    fn began(self, plan: &MachinePlan) -> Option<Timestamp> {
        let reported = || Some(self.field(&mut plan.object.status.as_ref()?.deletion.clone())?.take()?.0);
        plan.note(self.note()).and_then(|time| time.parse().ok()).or_else(reported)
    }

    /// Returns when the stage began, which is now unless it had begun before.
    pub(super) fn begin(self, plan: &mut MachinePlan, now: Timestamp) -> Timestamp {
        let began = self.began(plan).unwrap_or(whole_seconds(now));
        plan.set_note(self.note(), began.to_string());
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
        Self::ALL.into_iter().for_each(|stage| plan.remove_note(stage.note()));
        plan.object.status.get_or_insert_default().deletion = MachineDeletionStatus::default();
    }
}
