//! Deleting the Machines that a health check has marked, so that their set replaces them.
//!
//! A MachineDeployment does this for all its sets, since its limits span them. Other sets do it themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use keelwright_api::cluster::{Machine, MachineTemplate};
use keelwright_api::condition_types::OWNER_REMEDIATED;
use keelwright_api::meta::Condition;
use keelwright_api::{annotations, replicas};
use keelwright_contract::age::created;
use keelwright_engine::{Plan, Wait};
use keelwright_object::{ApiObject, Kind};

use super::budget::Budget;
use super::dependencies::part_refs;
use crate::{members, reasons};

pub(crate) struct Remediation<'a> {
    /// The Machines that the owner would replace if they failed, and those that it is replacing.
    pub(crate) machines: Vec<&'a Machine>,
    pub(crate) max_in_flight: usize,
    /// Why no replacement could be made. Then nothing is deleted either.
    pub(crate) blockers: &'a [Wait],
    /// Changes when replacements are to be made differently.
    pub(crate) revision: String,
}

impl Remediation<'_> {
    pub(crate) fn plan(self, plan: &mut Plan<impl Kind>, now: Timestamp) {
        let budget = Budget::open(plan, self.revision, &self.machines, now);
        let written = members::written::<Machine>(plan);
        let (in_flight, mut queue): (Vec<&Machine>, Vec<&Machine>) = (self.machines.into_iter())
            .filter(|machine| replicas::awaits_remediation(machine))
            .partition(|machine| machine.is_deleting());
        queue.retain(|machine| !is_exempt(machine) && !written.contains(machine.name()));
        // The newest are the least likely to hold workloads.
        queue.sort_by_cached_key(|&machine| {
            (machine.annotation(annotations::REMEDIATE_MACHINE).is_none(), Reverse(created(machine)))
        });

        for machine in &in_flight {
            report(plan, machine, "MachineDeleting", "It is being deleted");
        }
        let mut room = self.max_in_flight.saturating_sub(in_flight.len());
        let mut deferred = BTreeMap::<_, Vec<&Machine>>::new();
        for machine in queue {
            let permit = match self.blockers.first() {
                Some(blocker) => Err(blocker.clone()),
                None if room == 0 => Err(Wait {
                    reason: reasons::REMEDIATION_DEFERRED,
                    message: format!("spec.remediation.maxInFlight allows {} at a time", self.max_in_flight),
                }),
                None => budget.spend(plan, machine),
            };
            if let Err(Wait { reason, message }) = permit {
                report(plan, machine, "RemediationDeferred", &message);
                deferred.entry((reason, message)).or_default().push(machine);
            } else {
                plan.delete(machine);
                room -= 1;
            }
        }
        for ((reason, message), machines) in deferred {
            plan.wait(reason, format!("{}: {message}", members::named(machines).unwrap_or_default()));
        }
    }
}

/// Whether the user keeps health checks and remediation away from this Machine.
pub(crate) fn is_exempt(machine: &Machine) -> bool {
    [annotations::SKIP_REMEDIATION, annotations::PAUSED].iter().any(|name| machine.annotation(name).is_some())
}

pub(crate) fn report(plan: &mut Plan<impl Kind>, machine: &Machine, reason: &str, message: &str) {
    members::report(plan, machine, &[Condition::new(OWNER_REMEDIATED, false, reason).with_message(message)]);
}

/// A digest of the fields of a template that only new Machines take.
pub(crate) fn fingerprint(template: &MachineTemplate) -> u32 {
    let spec = &template.spec;
    let references = part_refs(spec).flat_map(|part| [&part.api_group, &part.kind, &part.name]);
    let texts =
        references.chain(&spec.version).chain(&spec.failure_domain).chain(&spec.bootstrap.data_secret_name);
    texts
        .flat_map(|text| text.bytes().chain([0]))
        .fold(0, |sum, byte| sum.wrapping_mul(257).wrapping_add(byte.into()))
}
