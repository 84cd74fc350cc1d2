//! MachineHealthCheck: finds unhealthy Machines and marks them for whoever can repair or replace them.

mod external;
mod partition;
#[cfg(test)]
mod tests;
mod trigger;
mod verdict;

use std::convert::Infallible;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Cluster, Machine, MachineHealthCheck};
use keelwright_api::condition_types::{
    CONTROL_PLANE_INITIALIZED, EXTERNALLY_REMEDIATED, HEALTH_CHECK_SUCCEEDED, INFRASTRUCTURE_READY,
    OWNER_REMEDIATED, REMOTE_CONNECTION_PROBE,
};
use keelwright_api::meta::Condition;
use keelwright_api::{annotations, replicas};
use keelwright_engine::state::{Declared, Field};
use keelwright_engine::{
    Context, Controller, Effects, Error, Plan, Unreachable, View, Wait, Workload, Write,
};
use keelwright_object::ApiObject;

use self::external::External;
use self::partition::Partition;
use self::verdict::{Target, Verdict, judge};
use crate::machine::is_standalone;
use crate::machine_set::remediation::is_exempt;
use crate::members::{self, has_joined, is_selected};
use crate::provider::Part;
use crate::reasons;
use crate::waiting::hold;

/// The cluster has had an API server. After a restore its status no longer says so.
const HAS_RUN: Field<bool> = Field::text("cluster-has-run");
/// The schema's limit on `status.targets`.
const MOST_LISTED_TARGETS: usize = 10_000;

pub(crate) struct HealthCheckController;

pub(crate) struct Observed {
    targets: Vec<Target>,
    unreachable: Option<Unreachable>,
    /// The Cluster's checks that are at work, this one included, by name.
    checks: Vec<MachineHealthCheck>,
    external: Option<External>,
}

impl Controller for HealthCheckController {
    type Object = MachineHealthCheck;
    type Observed = Observed;
    type Action = Infallible;

    const STATE: &'static [&'static dyn Declared] = &[&HAS_RUN, &partition::FIRST_SILENT_MACHINE];

    async fn observe(&self, check: &MachineHealthCheck, _: &Context, view: &View) -> Result<Observed, Error> {
        let namespace = check.namespace();
        let cluster = &check.spec.cluster_name;
        let workload = view.workload(namespace, cluster).await?;
        let mut targets = Vec::new();
        for machine in view.in_cluster::<Machine>(namespace, cluster).await? {
            if is_selected(&machine, &check.spec.selector) && !is_exempt(&machine) {
                let node = workload.as_ref().map_or(Ok(None), |workload| node_of(&machine, workload))?;
                let host = unready_host(&machine, view).await?;
                targets.push(Target { machine, node, host });
            }
        }
        let mut checks = view.in_cluster::<MachineHealthCheck>(namespace, cluster).await?;
        checks.retain(|check| !check.is_deleting() && check.annotation(annotations::PAUSED).is_none());
        let external = External::observe(view, check, &targets).await?;
        Ok(Observed { targets, unreachable: workload.err(), checks, external })
    }

    fn plan(check: &MachineHealthCheck, observed: &Observed, context: &Context) -> Plan<MachineHealthCheck> {
        let mut plan = Plan::new(check, context);
        let Some(cluster) = context.cluster.as_ref().filter(|cluster| !cluster.is_deleting()) else {
            return plan;
        };
        members::join_cluster(&mut plan.object, Some(cluster));
        if let Some(why) = why_nodes_are_unknown(&mut plan, observed, cluster) {
            let message = format!("No Machine is judged while {why}");
            let blocker = Wait { reason: reasons::CLUSTER_UNREACHABLE, message };
            hold(&mut plan, &blocker);
            report(&mut plan, &observed.targets, 0, Err(blocker));
            return plan;
        }
        let verdicts: Vec<_> =
            observed.targets.iter().map(|target| judge(check, target, cluster, context.now)).collect();
        let healthy = verdicts
            .iter()
            .filter(|verdict| matches!(verdict, Verdict::Healthy | Verdict::Tolerated))
            .count();
        let headroom =
            trigger::headroom(&check.spec.remediation.trigger_if, verdicts.len(), verdicts.len() - healthy);

        let judged = observed.targets.iter().zip(&verdicts);
        let failed = judged.filter(|(_, verdict)| matches!(verdict, Verdict::Unhealthy(_)));
        let failed: Vec<&Target> = failed.map(|(target, _)| target).collect();
        // External remediation leaves the Machine in place, so it may go ahead.
        let partition = match observed.external {
            None => Partition::suspect(&mut plan, &observed.targets, &failed, context.now),
            Some(_) => None,
        };

        let mut requests = Vec::new();
        for (target, verdict) in
            observed.targets.iter().zip(verdicts).filter(|(target, _)| !target.machine.is_deleting())
        {
            // Where checks overlap, all must write the same or they would undo each other for ever.
            let mut overlapping =
                observed.checks.iter().filter(|check| is_selected(&target.machine, &check.spec.selector));
            let mut first_failure = || {
                overlapping.find_map(|check| match judge(check, target, cluster, context.now) {
                    Verdict::Unhealthy(failure) => Some(failure),
                    _ => None,
                })
            };
            match verdict {
                Verdict::Undecided(Some(deadline)) => plan.recheck_at(deadline),
                Verdict::Healthy if first_failure().is_none() => {
                    requests.extend(mark_healthy(&mut plan, &target.machine, observed))
                }
                Verdict::Unhealthy(own) => {
                    let failure = first_failure().unwrap_or(own);
                    let objection = || partition.as_ref()?.objection(target);
                    let blocker = headroom.clone().err().or_else(objection);
                    requests.extend(mark_unhealthy(&mut plan, &target.machine, failure, blocker, observed));
                }
                _ => {}
            }
        }
        // Last, so that a request that is refused does not keep verdicts from being written.
        for request in requests {
            plan.write(request);
        }
        report(&mut plan, &observed.targets, healthy, headroom);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// By provider ID, since another host may have registered a Node under the name that this one had.
fn node_of(machine: &Machine, workload: &Workload<'_>) -> Result<Option<Node>, Error> {
    let Some(id) = &machine.spec.provider_id else { return Ok(None) };
    let name = machine.status.as_ref().and_then(|status| status.node_ref.as_ref()).map(|node| &*node.name);
    Ok(workload.nodes_with_provider_id(id)?.into_iter().max_by_key(|node| Some(node.name()) == name))
}

async fn unready_host(machine: &Machine, view: &View) -> Result<Option<Part>, Error> {
    if !replicas::is_false(machine, INFRASTRUCTURE_READY) {
        return Ok(None);
    }
    let reference = &machine.spec.infrastructure_ref;
    match view.provider(machine.namespace(), reference).await {
        // One Machine's kind must not keep the others from being judged.
        Err(Error::NoContract(_)) => Ok(None),
        lookup => Ok(Some(Part::new(machine, reference, lookup?))),
    }
}

/// Why the Nodes cannot be seen. A cluster that never had an API server has none to see, and its first
/// control plane Machine can still time out.
fn why_nodes_are_unknown(
    plan: &mut Plan<MachineHealthCheck>,
    observed: &Observed,
    cluster: &Cluster,
) -> Option<String> {
    let condition = |type_| cluster.status.as_ref()?.conditions.get(type_);
    if condition(CONTROL_PLANE_INITIALIZED).is_some_and(Condition::is_true)
        || observed.targets.iter().any(|target| has_joined(&target.machine))
    {
        plan.set_state(&HAS_RUN, &true);
    }
    plan.state(&HAS_RUN)?;
    let is_reconnecting = condition(REMOTE_CONNECTION_PROBE).is_some_and(Condition::is_false);
    let reconnecting =
        || is_reconnecting.then(|| format!("the Cluster's condition {REMOTE_CONNECTION_PROBE} is False"));
    observed.unreachable.as_ref().map(ToString::to_string).or_else(reconnecting)
}

/// Records that a Machine is healthy, and returns the write that withdraws any external request.
fn mark_healthy(
    plan: &mut Plan<MachineHealthCheck>,
    machine: &Machine,
    observed: &Observed,
) -> Option<Write> {
    let requests = [OWNER_REMEDIATED, EXTERNALLY_REMEDIATED]
        .into_iter()
        .filter(|type_| replicas::is_false(machine, type_));
    let requests: Vec<_> = requests.into_iter().collect();
    if !replicas::is_true(machine, HEALTH_CHECK_SUCCEEDED) || !requests.is_empty() {
        plan.update_status(machine, |machine| {
            let conditions = &mut machine.status.get_or_insert_default().conditions;
            conditions.set(Condition::new(HEALTH_CHECK_SUCCEEDED, true, HEALTH_CHECK_SUCCEEDED));
            for type_ in requests {
                conditions.remove(type_);
            }
        });
    }
    observed.external.as_ref()?.withdraw(machine)
}

/// Records that a Machine is unhealthy and, within the limits, asks for its remediation. Returns the write
/// that makes an external request, if one is needed.
fn mark_unhealthy(
    plan: &mut Plan<MachineHealthCheck>,
    machine: &Machine,
    failure: Condition,
    blocker: Option<Wait>,
    observed: &Observed,
) -> Option<Write> {
    let mut conditions = vec![failure];
    let mut write = None;
    if let Some(blocker) = blocker {
        hold(plan, &blocker);
    } else if let Some(external) = &observed.external {
        let (condition, request) = external.request(plan, machine);
        conditions.push(condition);
        write = request;
    } else if !replicas::is_false(machine, OWNER_REMEDIATED) {
        let request = Condition::new(OWNER_REMEDIATED, false, "WaitingForRemediation");
        conditions.push(request.with_message(if is_standalone(machine) {
            "No MachineSet or control plane owns it, so replace it yourself"
        } else {
            "Its owner is to replace it"
        }));
    }
    members::report(plan, machine, &conditions);
    write
}

fn report(
    plan: &mut Plan<MachineHealthCheck>,
    targets: &[Target],
    healthy: usize,
    headroom: Result<usize, Wait>,
) {
    const ALLOWED: &str = "RemediationAllowed";
    let number = |count: usize| Some(i32::try_from(count).unwrap_or(i32::MAX));
    if targets.is_empty() || healthy < targets.len() {
        plan.mark_status_interim();
    }
    let status = plan.object.status.get_or_insert_default();
    status.targets =
        targets.iter().take(MOST_LISTED_TARGETS).map(|target| target.machine.name().into()).collect();
    status.expected_machines = number(targets.len());
    status.current_healthy = number(healthy);
    status.remediations_allowed = number(*headroom.as_ref().unwrap_or(&0));
    status.conditions.set(match headroom {
        Ok(_) => Condition::new(ALLOWED, true, ALLOWED),
        Err(Wait { reason, message }) => Condition::new(ALLOWED, false, reason).with_message(message),
    });
}
