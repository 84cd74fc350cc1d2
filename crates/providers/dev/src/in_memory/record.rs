//! What a DevMachine says about its simulated machine, in its notes and in the user's annotation.

use jiff::Timestamp;
use keelwright_api::dev::DevMachine;
use keelwright_engine::state;
use keelwright_object::ApiObject;
use keelwright_simulator::{Defect, Host, Stage};

use crate::machine::MachinePlan;

/// On a DevMachine: breaks it in the way that the value names, such as `powered-off`.
pub const SIMULATE: &str = "keelwright.io/simulate";

const STARTED: &str = "started";
const STAGE: &str = "stage";
const VERSION: &str = "version";
const CONTROL_PLANE: &str = "controlPlane";

const STAGES: [(&str, Stage); 5] = [
    ("created", Stage::Created),
    ("vm", Stage::Vm),
    ("node", Stage::Node),
    ("etcd", Stage::Etcd),
    ("apiServer", Stage::ApiServer),
];
const FAULTS: [(&str, Fault); 7] = [
    ("powered-off", Fault::PoweredOff),
    ("never-joins", Fault::NeverJoins),
    ("fails-after-joining", Fault::FailsAfterJoining),
    ("etcd-full", Fault::Defect(Defect::EtcdFull)),
    ("etcd-slow", Fault::Defect(Defect::EtcdSlow)),
    ("api-server-crashes", Fault::Defect(Defect::ApiServerCrashes)),
    ("scheduler-crashes", Fault::Defect(Defect::SchedulerCrashes)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    PoweredOff,
    NeverJoins,
    FailsAfterJoining,
    Defect(Defect),
}

/// The error is a message for a condition.
pub(super) fn fault(object: &DevMachine) -> Result<Option<Fault>, String> {
    let unknown =
        || format!("The annotation {SIMULATE} must be one of {}", FAULTS.map(|(name, _)| name).join(", "));
    object.annotation(SIMULATE).map(|value| by_name(&FAULTS, value).ok_or_else(unknown)).transpose()
}

fn by_name<T: Copy>(table: &[(&str, T)], wanted: &str) -> Option<T> {
    table.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
}

/// A machine that was made. It needs nothing of the Machine, which may arrive later in a restore.
pub(super) struct Record {
    pub(super) started: Timestamp,
    pub(super) stage: Stage,
    pub(super) version: String,
    pub(super) is_control_plane: bool,
}

impl Record {
    pub(super) fn of(object: &DevMachine) -> Option<Self> {
        let note = |name| state::note(object, name);
        Some(Self {
            started: note(STARTED)?.parse().ok()?,
            stage: by_name(&STAGES, &note(STAGE)?)?,
            version: note(VERSION)?,
            is_control_plane: note(CONTROL_PLANE).is_some(),
        })
    }

    pub(super) fn store(&self, plan: &mut MachinePlan) {
        plan.set_note(STARTED, self.started.to_string());
        plan.set_note(VERSION, &self.version);
        if let Some((name, _)) = STAGES.iter().find(|(_, stage)| *stage == self.stage) {
            plan.set_note(STAGE, *name);
        }
        if self.is_control_plane {
            plan.set_note(CONTROL_PLANE, "true");
        }
    }

    pub(super) fn host(&self, object: &DevMachine) -> Host {
        let (name, fault) = (object.name(), fault(object).ok().flatten());
        Host {
            identity: state::identity(object),
            name: name.to_owned(),
            provider_id: object.spec.provider_id.clone().unwrap_or_else(|| format!("in-memory:////{name}")),
            version: self.version.clone(),
            is_control_plane: self.is_control_plane,
            stage: self.stage,
            is_powered: fault != Some(Fault::PoweredOff),
            defect: if let Some(Fault::Defect(defect)) = fault { Some(defect) } else { None },
        }
    }
}
