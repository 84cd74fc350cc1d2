//! The retry budget, which slows the cycle of replacing Machines whose replacements fail too.
//!
//! Remediation goes in rounds. Machines from before the latest round are covered by it, so a wide outage
//! is one round and a crash repeats none. Replacing a Machine made since then starts the next round.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::HEALTH_CHECK_SUCCEEDED;
use keelwright_api::replicas;
use keelwright_contract::age::created;
use keelwright_engine::state::Field;
use keelwright_engine::{Plan, Wait};
use keelwright_object::{ApiObject, Kind};
use serde::{Deserialize, Serialize};

use super::order::is_available;
use crate::reasons;
use crate::timing::whole_seconds;

/// On a MachineDeployment, a pool or a MachineSet of its own: how many times failed replacements are replaced
/// again. Without it there is no limit.
pub(crate) const RETRIES: &str = "keelwright.io/remediation-retries";
const FIRST_DELAY: SignedDuration = SignedDuration::from_mins(1);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(30);
pub(crate) const ROUNDS: Field<Rounds> = Field::json("remediation");

/// The rounds since a replacement last proved healthy.
#[derive(Serialize, Deserialize)]
pub(crate) struct Rounds {
    /// What the replacements are made from.
    revision: String,
    first: Timestamp,
    latest: Timestamp,
    retries: u32,
}

pub(super) struct Budget {
    /// As they stood before this reconcile.
    rounds: Option<Rounds>,
    revision: String,
    now: Timestamp,
}

impl Budget {
    /// Reads the budget, and refills it if the template has changed or a replacement has proved healthy.
    pub(super) fn open(
        plan: &mut Plan<impl Kind>,
        revision: String,
        machines: &[&Machine],
        now: Timestamp,
    ) -> Self {
        let rounds = plan.state(&ROUNDS).filter(|rounds| {
            let is_proof = |machine: &&Machine| is_available(machine) && created(*machine) >= rounds.first;
            rounds.revision == revision && !machines.iter().any(is_proof)
        });
        if rounds.is_none() {
            plan.clear_state(&ROUNDS);
        }
        Self { rounds, revision, now }
    }

    /// Counts the replacement of `machine` against the budget, or says why it must wait.
    pub(super) fn spend(&self, plan: &mut Plan<impl Kind>, machine: &Machine) -> Result<(), Wait> {
        let latest = whole_seconds(self.now);
        let (first, retries) = match &self.rounds {
            None => (latest, 0),
            Some(rounds) if created(machine) < rounds.latest => return Ok(()),
            Some(rounds) => {
                self.may_retry(plan, machine, rounds.retries)?;
                (rounds.first, rounds.retries.saturating_add(1))
            }
        };
        let rounds = Rounds { revision: self.revision.clone(), first, latest, retries };
        plan.set_state(&ROUNDS, &rounds);
        Ok(())
    }

    fn may_retry(&self, plan: &mut Plan<impl Kind>, machine: &Machine, spent: u32) -> Result<(), Wait> {
        let owner = format!("{} {}", plan.object.resource().kind, plan.object.name());
        let limit: Option<u32> =
            plan.object.annotation(RETRIES).map(str::parse).transpose().map_err(|_| Wait {
                reason: reasons::INVALID_SPEC,
                message: format!("The annotation {RETRIES} of {owner} must be a whole number"),
            })?;
        if limit.is_some_and(|limit| spent >= limit) {
            let message = format!(
                "Remediation has stopped, because replacements still fail after {spent} retries. Correct the \
                 template, or for another try annotate {owner} with {RETRIES}={}",
                spent.saturating_add(1)
            );
            return Err(Wait { reason: reasons::REMEDIATION_BUDGET_SPENT, message });
        }
        let verdict = replicas::condition(machine, HEALTH_CHECK_SUCCEEDED);
        let failed = verdict.and_then(|verdict| verdict.last_transition_time.as_ref());
        let delay = LONGEST_DELAY.min(FIRST_DELAY * (1 << spent.min(10)));
        let due =
            failed.map_or_else(|| created(machine), |time| time.0).saturating_add(delay).unwrap_or(self.now);
        if self.now < due {
            plan.recheck_at(due);
            let retry = spent.saturating_add(1);
            let message = format!("A replacement has failed too; retry {retry} is due at {due}");
            return Err(Wait { reason: reasons::REMEDIATION_BACK_OFF, message });
        }
        Ok(())
    }
}
