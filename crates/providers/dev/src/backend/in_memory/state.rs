//! What the backend stores on its objects, and the user's annotation that simulates faults.

use jiff::Timestamp;
use keelwright_api::dev::DevMachine;
use keelwright_engine::Wait;
use keelwright_engine::state::{self, Field};
use keelwright_object::ApiObject;
use keelwright_simulator::{Defect, Host, Stage};

use crate::backend::MachinePlan;
use crate::reasons;

/// On a DevMachine: breaks it in the way that the value names, such as `powered-off`.
pub const SIMULATE: &str = "keelwright.io/simulate";

/// On a DevCluster: its UID when its cluster was last built. Another UID means that it was restored.
pub(crate) const BUILT_FOR: Field<String> = Field::text("builtFor");

// On a DevMachine: the parts of its `MachineState`.
pub(crate) const STARTED: Field<Timestamp> = Field::text("started");
pub(crate) const STAGE: Field<Stage> = Field::new(
    "stage",
    |stage| stage_name(*stage).to_owned(),
    |text| STAGES.into_iter().find(|stage| stage_name(*stage) == text),
);
pub(crate) const VERSION: Field<String> = Field::text("version");
/// Absent on a worker.
pub(crate) const CONTROL_PLANE: Field<bool> = Field::text("controlPlane");

const STAGES: [Stage; 5] = [Stage::Created, Stage::Vm, Stage::Node, Stage::Etcd, Stage::ApiServer];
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

pub(super) fn fault(object: &DevMachine) -> Result<Option<Fault>, Wait> {
    let Some(wanted) = object.annotation(SIMULATE) else { return Ok(None) };
    let Some((_, fault)) = FAULTS.into_iter().find(|(name, _)| *name == wanted) else {
        let names = FAULTS.map(|(name, _)| name).join(", ");
        return Err(Wait::new(
            reasons::INVALID_SPEC,
            format!("The annotation {SIMULATE} must be one of {names}"),
        ));
    };
    Ok(Some(fault))
}

fn stage_name(stage: Stage) -> &'static str {
    match stage {
        Stage::Created => "created",
        Stage::Vm => "vm",
        Stage::Node => "node",
        Stage::Etcd => "etcd",
        Stage::ApiServer => "apiServer",
    }
}

/// A machine that was made. It needs nothing of the Machine, which may arrive later in a restore.
pub(super) struct MachineState {
    pub(super) started: Timestamp,
    pub(super) stage: Stage,
    pub(super) version: String,
    pub(super) is_control_plane: bool,
}

impl MachineState {
    pub(super) fn of(object: &DevMachine) -> Option<Self> {
        Some(Self {
            started: STARTED.of(object)?,
            stage: STAGE.of(object)?,
            version: VERSION.of(object)?,
            is_control_plane: CONTROL_PLANE.of(object) == Some(true),
        })
    }

    pub(super) fn store(&self, plan: &mut MachinePlan) {
        plan.set_state(&STARTED, &self.started);
        plan.set_state(&VERSION, &self.version);
        plan.set_state(&STAGE, &self.stage);
        if self.is_control_plane {
            plan.set_state(&CONTROL_PLANE, &true);
        }
    }

    pub(super) fn host(&self, object: &DevMachine) -> Host {
        let name = object.name();
        let fault = fault(object).ok().flatten();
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
