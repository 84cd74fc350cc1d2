//! What an owner reports about a group of Machines: counters, versions and summary conditions.
//!
//! Messages name Machines and leave the details to each Machine's own conditions. Repeating those would
//! turn every step of one Machine into a write to each object above it.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::Machine;
use crate::meta::{Condition, ConditionStatus, VersionCount};
use crate::version::KubernetesVersion;

/// On a Machine: whether it is as its owner's spec asks.
pub const UP_TO_DATE: &str = "UpToDate";
/// On a Machine: the verdict of a health check.
pub const HEALTH_CHECK_SUCCEEDED: &str = "HealthCheckSucceeded";
/// On a Machine: False once a health check has asked its owner to replace it.
pub const OWNER_REMEDIATED: &str = "OwnerRemediated";

/// How many items a message lists before it counts the rest.
const LISTED: usize = 3;
/// The schemas' limit on a list of versions.
const MAX_VERSIONS: usize = 32;

/// A group of Machines, including those that are being deleted.
pub struct Replicas<'a>(Vec<&'a Machine>);

impl<'a> Replicas<'a> {
    pub fn of(machines: impl IntoIterator<Item = &'a Machine>) -> Self {
        Self(machines.into_iter().collect())
    }

    pub fn count(&self) -> i32 {
        self.count_where(|_| true)
    }

    pub fn ready(&self) -> i32 {
        self.count_where(|machine| is_true(machine, "Ready"))
    }

    pub fn available(&self) -> i32 {
        self.count_where(|machine| is_true(machine, "Available"))
    }

    pub fn up_to_date(&self) -> i32 {
        self.count_where(|machine| is_true(machine, UP_TO_DATE))
    }

    /// The versions that the kubelets report, or else that the Machines ask for, oldest first.
    pub fn versions(&self) -> Vec<VersionCount> {
        let version = |machine: &&'a Machine| kubelet_version(machine).or(machine.spec.version.as_deref());
        count_versions(self.0.iter().filter_map(version).map(|version| (version, 1)))
    }

    /// Sums up the Machines' `Ready` conditions, as `MachinesReady` or a type of that family.
    pub fn all_ready(&self, type_: &str) -> Condition {
        self.aggregate("Ready", "ready", type_)
    }

    /// Sums up the Machines' `UpToDate` conditions, as `MachinesUpToDate` or a type of that family.
    pub fn all_up_to_date(&self, type_: &str) -> Condition {
        self.aggregate(UP_TO_DATE, "up to date", type_)
    }

    /// True while some Machine is outdated, with the reasons that the Machines give.
    pub fn rolling_out(&self) -> Condition {
        let outdated = self.0.iter().filter_map(|machine| condition(machine, UP_TO_DATE));
        let outdated: Vec<_> = outdated.filter(|found| found.is_false()).collect();
        let reasons: BTreeSet<&str> = outdated.iter().flat_map(|found| found.message.lines()).collect();
        let headline = format!("Bringing {} up to date", counted(outdated.len(), "Machine"));
        activity("RollingOut", !outdated.is_empty(), || lines([headline.as_str()].into_iter().chain(reasons)))
    }

    /// `blockers` say what keeps new Machines from being made.
    pub fn scaling_up(&self, desired: i32, blockers: &[String]) -> Condition {
        activity("ScalingUp", self.count() < desired, || {
            let headline = format!("Scaling up from {} to {desired} replicas", self.count());
            lines([headline].into_iter().chain(blockers.iter().map(|blocker| format!("* {blocker}"))))
        })
    }

    pub fn scaling_down(&self, desired: i32) -> Condition {
        activity("ScalingDown", self.count() > desired, || {
            format!("Scaling down from {} to {desired} replicas", self.count())
        })
    }

    /// True while some Machine [awaits remediation](awaits_remediation) by its owner.
    pub fn remediating(&self) -> Condition {
        let mut by_progress = BTreeMap::<&str, Vec<&Machine>>::new();
        for machine in self.0.iter().filter(|machine| awaits_remediation(machine)) {
            let progress = condition(machine, OWNER_REMEDIATED).map_or("", |found| &found.message);
            by_progress.entry(progress).or_default().push(machine);
        }
        let line = |(progress, machines): (&&str, &Vec<&Machine>)| {
            format!("* {}: {progress}", listed("Machine", machines.iter().map(|machine| name(machine))))
        };
        let remediating =
            activity("Remediating", !by_progress.is_empty(), || lines(by_progress.iter().map(line)));
        match self.those(|machine| is_false(machine, HEALTH_CHECK_SUCCEEDED)) {
            Some(unhealthy) if remediating.is_false() => {
                remediating.with_message(format!("Unhealthy, but not marked for replacement: {unhealthy}"))
            }
            _ => remediating,
        }
    }

    /// The owner's `Deleting` condition.
    pub fn deleting(&self, owner_is_deleting: bool) -> Condition {
        activity("Deleting", owner_is_deleting, || format!("{} left", counted(self.0.len(), "Machine")))
    }

    fn aggregate(&self, source: &str, adjective: &str, type_: &str) -> Condition {
        if self.0.is_empty() {
            Condition::new(type_, true, "NoReplicas")
        } else if let Some(bad) = self.those(|machine| is_false(machine, source)) {
            Condition::new(type_, false, format!("Not{source}"))
                .with_message(format!("Not {adjective}: {bad}"))
        } else if let Some(silent) = self.those(|machine| !is_true(machine, source)) {
            Condition::new(type_, ConditionStatus::Unknown, format!("{source}Unknown"))
                .with_message(format!("Not known to be {adjective}: {silent}"))
        } else {
            Condition::new(type_, true, source)
        }
    }

    fn those(&self, test: impl Fn(&Machine) -> bool) -> Option<String> {
        let names: Vec<_> =
            self.0.iter().filter(|machine| test(machine)).map(|machine| name(machine)).collect();
        (!names.is_empty()).then(|| listed("Machine", names))
    }

    fn count_where(&self, test: impl Fn(&Machine) -> bool) -> i32 {
        i32::try_from(self.0.iter().filter(|machine| test(machine)).count()).unwrap_or(i32::MAX)
    }
}

/// Adds up the counts of each version, oldest first.
pub fn count_versions<'a>(found: impl IntoIterator<Item = (&'a str, i32)>) -> Vec<VersionCount> {
    let mut counts = BTreeMap::<&str, i32>::new();
    for (version, count) in found {
        let sum = counts.entry(version).or_default();
        *sum = sum.saturating_add(count);
    }
    let mut versions = Vec::from_iter(
        counts.into_iter().map(|(text, count)| VersionCount { version: text.into(), replicas: Some(count) }),
    );
    versions.sort_by_cached_key(|count| KubernetesVersion::parse(&count.version).ok());
    versions.truncate(MAX_VERSIONS);
    versions
}

/// What the Machine's Node last reported.
pub fn kubelet_version(machine: &Machine) -> Option<&str> {
    let node = machine.status.as_ref()?.node_info.as_ref()?;
    Some(node.kubelet_version.as_str()).filter(|text| !text.is_empty())
}

/// Whether a health check has failed the Machine and asked its owner to replace it.
pub fn awaits_remediation(machine: &Machine) -> bool {
    is_false(machine, HEALTH_CHECK_SUCCEEDED) && is_false(machine, OWNER_REMEDIATED)
}

pub fn condition<'a>(machine: &'a Machine, type_: &str) -> Option<&'a Condition> {
    machine.status.as_ref()?.conditions.get(type_)
}

pub fn is_true(machine: &Machine, type_: &str) -> bool {
    condition(machine, type_).is_some_and(Condition::is_true)
}

/// An absent or Unknown condition is neither true nor false.
pub fn is_false(machine: &Machine, type_: &str) -> bool {
    condition(machine, type_).is_some_and(Condition::is_false)
}

/// `Machine a`, or `Machines a, b, c and 2 more`: short however many there are.
pub fn listed<'a>(kind: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: BTreeSet<&str> = names.into_iter().collect();
    let first = Vec::from_iter(names.iter().copied().take(LISTED)).join(", ");
    match names.len() {
        1 => format!("{kind} {first}"),
        ..=LISTED => format!("{kind}s {first}"),
        all => format!("{kind}s {first} and {} more", all - LISTED),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn name(machine: &Machine) -> &str {
    machine.metadata.name.as_deref().unwrap_or_default()
}

/// A condition whose reason is its type, or `Not` and its type.
pub fn activity(type_: &str, goes_on: bool, message: impl FnOnce() -> String) -> Condition {
    if goes_on {
        Condition::new(type_, true, type_).with_message(message())
    } else {
        Condition::new(type_, false, format!("Not{type_}"))
    }
}

fn lines(lines: impl IntoIterator<Item = impl Into<String>>) -> String {
    Vec::from_iter(lines.into_iter().map(Into::into)).join("\n")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::NodeSystemInfo;

    use super::*;

    fn machine(name: &str, conditions: &[(&str, bool, &str)]) -> Machine {
        let mut machine = Machine::new(name, Default::default());
        let condition =
            |&(type_, holds, text): &(&str, bool, &str)| Condition::new(type_, holds, "R").with_message(text);
        machine.status.get_or_insert_default().conditions = conditions.iter().map(condition).collect();
        machine
    }

    #[test]
    fn a_machine_that_is_not_ready_outweighs_one_that_has_not_reported() {
        let all =
            [machine("a", &[("Ready", true, "")]), machine("b", &[]), machine("c", &[("Ready", false, "")])];
        for (count, reason, message) in [
            (0, "NoReplicas", ""),
            (1, "Ready", ""),
            (2, "ReadyUnknown", "Not known to be ready: Machine b"),
            (3, "NotReady", "Not ready: Machine c"),
        ] {
            let ready = Replicas::of(&all[..count]).all_ready("MachinesReady");
            assert_eq!((ready.reason.as_str(), ready.message.as_str()), (reason, message));
        }
        assert_eq!((Replicas::of(&all).count(), Replicas::of(&all).ready()), (3, 1));
    }

    #[test]
    fn versions_are_those_of_the_kubelets_in_numeric_order() {
        let mut all = ["v1.10.0", "v1.10.0", "v1.10.0"].map(|version| {
            let mut machine = machine("a", &[]);
            machine.spec.version = Some(version.into());
            machine
        });
        let node = NodeSystemInfo { kubelet_version: "v1.9.0".into(), ..NodeSystemInfo::default() };
        all[2].status.get_or_insert_default().node_info = Some(node);
        let versions = Replicas::of(&all).versions();
        let versions: Vec<_> =
            versions.iter().map(|count| (count.version.as_str(), count.replicas)).collect();
        assert_eq!(versions, [("v1.9.0", Some(1)), ("v1.10.0", Some(2))]);
    }

    #[test]
    fn a_rollout_gives_each_reason_once() {
        let all =
            [machine("a", &[(UP_TO_DATE, false, "* x\n* y")]), machine("b", &[(UP_TO_DATE, false, "* x")])];
        assert_eq!(Replicas::of(&all).rolling_out().message, "Bringing 2 Machines up to date\n* x\n* y");
        assert_eq!(Replicas::of([]).rolling_out().reason, "NotRollingOut");
    }

    #[test]
    fn only_machines_marked_for_their_owner_count_as_being_remediated() {
        let unhealthy = machine("a", &[(HEALTH_CHECK_SUCCEEDED, false, "")]);
        let marked =
            machine("b", &[(HEALTH_CHECK_SUCCEEDED, false, ""), (OWNER_REMEDIATED, false, "Queued")]);
        let unmarked = Replicas::of([&unhealthy]).remediating();
        assert!(unmarked.is_false() && unmarked.message.ends_with("Machine a"));
        assert_eq!(Replicas::of([&unhealthy, &marked]).remediating().message, "* Machine b: Queued");
    }

    #[test]
    fn scaling_compares_the_count_and_names_blockers() {
        let one = [machine("a", &[])];
        let group = Replicas::of(&one);
        assert_eq!(
            group.scaling_up(2, &["No room".into()]).message,
            "Scaling up from 1 to 2 replicas\n* No room"
        );
        assert!(group.scaling_up(1, &[]).is_false() && group.scaling_down(1).is_false());
        assert!(group.scaling_down(0).is_true());
    }

    #[test]
    fn a_long_list_of_names_is_cut_short() {
        assert_eq!(listed("Machine", ["b", "a"]), "Machines a, b");
        assert_eq!(listed("Machine", ["e", "d", "c", "b", "a"]), "Machines a, b, c and 2 more");
    }
}
