//! Evicts a Node's pods, batch by batch.
//!
//! The API server enforces disruption budgets. They are read here too, so that no eviction is sent only to
//! be refused, the blocking budget can be named, and a change to it ends the wait at once.

mod contents;
mod rules;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_api::cluster::DrainBehavior;
use keelwright_engine::{Wait, Write};
use keelwright_object::{ApiObject, Key};

pub(super) use self::contents::{NodeContents, volumes_in_status};
pub(super) use self::rules::Rules;
use self::rules::selects;
use crate::machine::MachinePlan;
use crate::reasons;
use crate::waiting::listed_keys;

/// Evicts what may go now. The error names the pods that the drain still waits for.
///
/// No kubelet confirms the end of a pod on a silent Node, so there an evicted pod counts as gone.
pub(super) fn evict(
    plan: &mut MachinePlan,
    contents: &NodeContents,
    rules: &Rules<'_>,
    node_is_silent: bool,
) -> Result<(), Wait> {
    let mut batches: BTreeMap<i32, Vec<(&Pod, DrainBehavior)>> = BTreeMap::new();
    for pod in contents.pods.iter().filter(|pod| !(node_is_silent && pod.is_deleting())) {
        match rules.treatment(pod) {
            (DrainBehavior::Skip, _) => {}
            (DrainBehavior::WaitCompleted, _) if matches!(phase(pod), "Succeeded" | "Failed") => {}
            (behavior, order) => batches.entry(order).or_default().push((pod, behavior)),
        }
    }
    let Some((_, batch)) = batches.pop_first() else { return Ok(()) };

    let mut budgets = Budgets { all: &contents.budgets, spent: BTreeMap::new() };
    let mut pods_by_state: BTreeMap<String, Vec<Key>> = BTreeMap::new();
    for (pod, behavior) in batch {
        let state = if behavior == DrainBehavior::WaitCompleted {
            "must complete first".to_owned()
        } else if let Err(refusal) = budgets.spend_on(pod) {
            refusal.to_string()
        } else {
            plan.in_workload(Write::evict(pod));
            "must terminate first".to_owned()
        };
        pods_by_state.entry(state).or_default().push(pod.key());
    }
    let sentences =
        pods_by_state.into_iter().map(|(state, pods)| format!("{} {state}", listed_keys("Pod", pods)));
    let later = batches.values().flatten().filter(|(_, behavior)| *behavior == DrainBehavior::Drain);
    let later = Vec::from_iter(later.map(|(pod, _)| pod.key()));
    let later =
        (!later.is_empty()).then(|| format!("{} will be evicted afterwards", listed_keys("Pod", later)));
    Err(Wait::new(reasons::DRAINING_NODE, sentences.chain(later).collect::<Vec<_>>().join(". ")))
}

/// Why the API server would refuse an eviction. Each holds the names of the budgets, and follows that of the pod.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("cannot be evicted while {0} overlap")]
    Overlap(String),
    #[error("cannot be evicted until {0} allows a disruption")]
    Exhausted(String),
}

struct Budgets<'a> {
    all: &'a [PodDisruptionBudget],
    /// The evictions that this plan charges to each budget.
    spent: BTreeMap<Key, i32>,
}

impl Budgets<'_> {
    /// Foresees the API server's answer to an eviction. In doubt the eviction is sent.
    fn spend_on(&mut self, pod: &Pod) -> Result<(), Refusal> {
        if pod.is_deleting() || matches!(phase(pod), "Pending" | "Succeeded" | "Failed") {
            return Ok(());
        }
        let covering: Vec<_> = self.all.iter().filter(|budget| covers(budget, pod)).collect();
        let names = || listed_keys("PodDisruptionBudget", covering.iter().map(|budget| budget.key()));
        let budget = match covering[..] {
            [] => return Ok(()),
            [budget] => budget,
            _ => return Err(Refusal::Overlap(names())),
        };
        let Some(status) = &budget.status else { return Ok(()) };
        let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        if !is_ready(pod) && (is_met || policy == Some("AlwaysAllow")) {
            return Ok(());
        }
        let spent = self.spent.entry(budget.key()).or_default();
        if *spent >= status.disruptions_allowed {
            return Err(Refusal::Exhausted(names()));
        }
        *spent += 1;
        Ok(())
    }
}

fn covers(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    budget.namespace() == pod.namespace() && selector.is_some() && selects(selector, Some(pod))
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
