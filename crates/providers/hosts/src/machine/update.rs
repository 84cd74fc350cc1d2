//! Applying the update in place that the Machine's controller has asked for.

use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_contract::in_place::{APPLIED, REQUESTED, Request};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::planner::{MachinePlan, Planner, Stop, waits};
use crate::action::Change;
use crate::reasons;
use crate::step::{self, Next, Settings, Step, Task};

/// `None` if no update was ever asked for.
pub(super) fn plan(plan: &mut MachinePlan, planner: Planner) -> Option<Result<(), Stop>> {
    let request = Request::on(planner.object, REQUESTED)?;
    if Request::on(planner.object, APPLIED).as_ref() == Some(&request) {
        return Some(Ok(()));
    }
    // From here on the host may be neither as it was nor as it should be.
    plan.object.remove_annotation(APPLIED);
    // The rollout has stopped for any of these, so the Machine is to say why.
    Some(apply(plan, planner, &request).map_err(|stop| match stop {
        Stop::Waits(Wait { reason, message }) if reason != reasons::NOT_COMPLETED => {
            Wait::new(reasons::UPDATE_FAILED, message).into()
        }
        other => other,
    }))
}

fn apply(plan: &mut MachinePlan, planner: Planner, request: &Request) -> Result<(), Stop> {
    planner.related()?;
    let reached = &planner.reach(plan, planner.own_host()?)?;
    planner.require_ownership(plan, reached)?;
    let (name, version) = (reached.host.name(), request.version.to_string());
    let task = Task::Update(request.clone());
    match step::next(&task, reached.report.step.as_ref(), planner.context.now) {
        Next::Done => {
            plan.object.set_annotation(APPLIED, request.to_string());
            return Ok(());
        }
        Next::Start { serial, attempt } => {
            let is_installed = reached.report.software.as_ref() == Some(&version);
            let artifacts =
                if is_installed { &[] } else { planner.software(plan, reached, &request.version)? };
            let files = planner.upload(plan, reached, artifacts);
            let patches = planner.observed.config.as_ref().and_then(patches);
            let settings = Settings { version: version.clone(), files, patches, ..Settings::default() };
            let step = Step { serial, task, attempt, settings, bootstrap: Vec::new() };
            planner.change(plan, reached, Change::Start(step.into()));
        }
        Next::Running(time) => plan.recheck_at(time),
        Next::Failed { record, retry_at } => {
            plan.recheck_at(retry_at);
            return waits(
                reasons::UPDATE_FAILED,
                format!(
                    "On Host {name}, the update to {version} will be tried again, since it {}",
                    record.failure()
                ),
            );
        }
    }
    waits(reasons::NOT_COMPLETED, format!("The update to {version} is running on Host {name}"))
}

/// Without them, kubeadm would write the static pods unpatched.
fn patches(config: &KubeadmConfig) -> Option<String> {
    let spec = &config.spec;
    spec.join_configuration
        .patches
        .directory
        .clone()
        .or_else(|| spec.init_configuration.patches.directory.clone())
}
