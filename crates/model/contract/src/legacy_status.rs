//! `status.deprecated.v1beta1`, which providers and clients of the older contract read.
//!
//! Planners [`set`] the conditions that depend on what they observe. The engine adds the rest with [`complete`].

mod derived;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::{MACHINES_READY, NODE_READY, READY};
use keelwright_api::meta::{ConditionStatus, LegacyCondition};
use keelwright_api::replicas;
use keelwright_object::ApiObject;

pub use self::derived::complete;

pub const BOOTSTRAP_READY: &str = "BootstrapReady";
pub const CONTROL_PLANE_READY: &str = "ControlPlaneReady";
pub const DRAINING_SUCCEEDED: &str = "DrainingSucceeded";
pub const MACHINES_CREATED: &str = "MachinesCreated";
pub const MACHINES_SPEC_UP_TO_DATE: &str = "MachinesSpecUpToDate";
pub const REPLICAS_READY: &str = "ReplicasReady";
pub const RESIZED: &str = "Resized";

const LONGEST_REASON: usize = 256;
const LONGEST_MESSAGE: usize = 10240;

/// How bad a false condition is, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
    Info,
}

impl Severity {
    /// A condition of the newer contract has none, and counts as `Info`.
    pub fn of(condition: &LegacyCondition) -> Self {
        match condition.severity.as_deref() {
            Some("Error") => Self::Error,
            Some("Warning") => Self::Warning,
            _ => Self::Info,
        }
    }
}

/// Only a false condition has a severity, and a true one has no explanation.
pub fn condition(
    type_: &str,
    status: impl Into<ConditionStatus>,
    (severity, reason): (Severity, &str),
    message: &str,
) -> LegacyCondition {
    let status = status.into();
    let explanation =
        |text, longest| if status == ConditionStatus::True { None } else { truncated(text, longest) };
    LegacyCondition {
        type_: type_.into(),
        status: status.to_string(),
        severity: (status == ConditionStatus::False).then(|| format!("{severity:?}")),
        reason: explanation(reason, LONGEST_REASON),
        message: explanation(message, LONGEST_MESSAGE),
        last_transition_time: None,
    }
}

pub fn holds(type_: &str) -> LegacyCondition {
    condition(type_, true, (Severity::Info, ""), "")
}

/// Another object's condition, or another of the same object, under a new type.
pub fn mirror(type_: &str, source: &LegacyCondition) -> LegacyCondition {
    let [reason, message] = [&source.reason, &source.message].map(|text| text.as_deref().unwrap_or_default());
    condition(type_, parse_status(&source.status), (Severity::of(source), reason), message)
}

/// A `failureMessage` within the schema's limit.
pub fn failure_message(text: &str) -> Option<String> {
    truncated(text, LONGEST_MESSAGE)
}

fn truncated(text: &str, longest: usize) -> Option<String> {
    (!text.is_empty()).then(|| text[..text.floor_char_boundary(longest)].to_owned())
}

fn parse_status(text: &str) -> ConditionStatus {
    match text {
        "True" => ConditionStatus::True,
        "False" => ConditionStatus::False,
        _ => ConditionStatus::Unknown,
    }
}

pub fn get<'a>(conditions: &'a [LegacyCondition], type_: &str) -> Option<&'a LegacyCondition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Replaces the condition of the same type, and leaves those of other writers.
pub fn set(conditions: &mut Vec<LegacyCondition>, condition: LegacyCondition) {
    if let Some(present) = conditions.iter_mut().find(|present| present.type_ == condition.type_) {
        *present = condition;
    } else {
        // Only then, since sorting what another writer has left in its own order would be a write of its own.
        conditions.push(condition);
        conditions.sort_by(|a, b| (a.type_ != READY, &a.type_).cmp(&(b.type_ != READY, &b.type_)));
    }
}

/// The lowest decides a summary. An unknown condition does so only if no other is known.
fn rank(condition: &LegacyCondition) -> (u8, Severity) {
    match parse_status(&condition.status) {
        ConditionStatus::False => (0, Severity::of(condition)),
        ConditionStatus::True => (1, Severity::Info),
        ConditionStatus::Unknown => (2, Severity::Info),
    }
}

/// The older counters go by the Node alone, without readiness gates or health checks.
pub fn ready_replicas<'a>(machines: impl IntoIterator<Item = &'a Machine>) -> i32 {
    let ready = machines.into_iter().filter(|machine| replicas::is_true(machine, NODE_READY));
    i32::try_from(ready.count()).unwrap_or(i32::MAX)
}

/// Sets `MachinesCreated`, `Resized` and `MachinesReady` for an owner of Machines, of which `ready` are ready.
pub fn report_machines(
    conditions: &mut Vec<LegacyCondition>,
    machines: &[&Machine],
    desired: i32,
    ready: i32,
) {
    let count = i32::try_from(machines.len()).unwrap_or(i32::MAX);
    let scaling = |reason| {
        condition(RESIZED, false, (Severity::Warning, reason), &format!("Scaling to {desired} replicas"))
    };
    match count.cmp(&desired) {
        Ordering::Less => set(conditions, scaling("ScalingUp")),
        Ordering::Greater => set(conditions, scaling("ScalingDown")),
        Ordering::Equal if ready == count => set(conditions, holds(RESIZED)),
        // The resize lasts until the new Machines are ready. One that fails later does not begin another.
        Ordering::Equal if get(conditions, RESIZED).is_none() => set(conditions, scaling("ScalingUp")),
        Ordering::Equal => {}
    }
    if count >= desired {
        set(conditions, holds(MACHINES_CREATED));
    }
    set(conditions, machines_ready(machines));
}

/// The worst of the Machines' `Ready` conditions, with the Machine's name in the reason.
fn machines_ready(machines: &[&Machine]) -> LegacyCondition {
    let reported = machines.iter().filter_map(|machine| {
        Some((get(&machine.status.as_ref()?.deprecated.v1beta1.conditions, READY)?, machine.name()))
    });
    let Some((worst, name)) = reported.min_by_key(|(ready, name)| (rank(ready), *name)) else {
        return condition(MACHINES_READY, machines.is_empty(), (Severity::Info, "WaitingForMachines"), "");
    };
    let reason = format!("{} @ Machine/{name}", worst.reason.as_deref().unwrap_or_default());
    condition(MACHINES_READY, parse_status(&worst.status), (Severity::of(worst), &reason), "")
}
