//! Sums a MachinePool up: counters, conditions, its phase, and what it waits for.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use keelwright_api::annotations::REPLICAS_MANAGED_BY;
use keelwright_api::cluster::{Machine, MachinePool, MachinePoolPhase, MachinePoolStatus};
use keelwright_api::condition_types::{
    AVAILABLE, BOOTSTRAP_CONFIG_READY, MACHINES_READY, MACHINES_UP_TO_DATE, READY, ROLLING_OUT, SCALING_DOWN,
    SCALING_UP,
};
use keelwright_api::meta::Condition;
use keelwright_api::replicas::{self, Replicas, activity, count_versions, counted};
use keelwright_engine::Reason;
use keelwright_object::ApiObject;

use super::{Observed, PoolPlan, nodes};
use crate::nodes::node_condition;
use crate::timing::has_elapsed;
use crate::{members, reasons};

pub(super) fn plan(plan: &mut PoolPlan, observed: &Observed, now: Timestamp) {
    let pool = &plan.object.clone();
    let mut status = pool.status.clone().unwrap_or_default();
    // While the Nodes are out of reach, what was last seen of them stands.
    let nodes = observed.nodes.as_ref().ok().map(|all| nodes::listed(pool, all));
    if let Some(nodes) = &nodes {
        status.node_refs =
            nodes.iter().take(MachinePool::MOST_HOSTS as usize).map(|node| reference(node)).collect();
    }
    if observed.has_machines() {
        count_machines(&mut status, &observed.machines);
    } else if let Some(nodes) = &nodes {
        count_nodes(plan, &mut status, nodes, now);
    }

    let count = status.replicas.unwrap_or(0);
    let desired = desired(pool, &status);
    let scaling = |way| format!("Scaling {way} from {count} to {desired} replicas");
    let outdated = status.versions.iter().filter(|found| pool.is_outdated(&found.version));
    let outdated: usize = outdated.filter_map(|found| usize::try_from(found.replicas?).ok()).sum();
    status.conditions.extend([
        available(pool, &status, desired),
        activity(SCALING_UP, count < desired, || scaling("up")),
        activity(SCALING_DOWN, count > desired, || scaling("down")),
        activity(ROLLING_OUT, outdated > 0, || {
            format!("The provider has yet to replace {}", counted(outdated, "outdated host"))
        }),
    ]);
    status.phase = Some(phase(pool, &status, desired));
    if !pool.is_deleting()
        && let Some((reason, message)) = blocker(&status, observed)
    {
        plan.wait(reason, message);
    }
    plan.object.status = Some(status);
}

fn reference(node: &Node) -> ObjectReference {
    ObjectReference {
        api_version: Some(node.resource().api_version()),
        kind: Some(node.resource().kind.into()),
        name: node.metadata.name.clone(),
        uid: node.metadata.uid.clone(),
        ..ObjectReference::default()
    }
}

fn count_machines(status: &mut MachinePoolStatus, machines: &[Machine]) {
    let group = Replicas::of(machines);
    status.ready_replicas = Some(group.ready());
    status.available_replicas = Some(group.available());
    status.up_to_date_replicas = Some(group.up_to_date());
    status.versions = group.versions();
    status.conditions.extend([
        group.all_ready(MACHINES_READY),
        group.all_up_to_date(MACHINES_UP_TO_DATE),
        group.remediating(),
    ]);
}

fn count_nodes(plan: &mut PoolPlan, status: &mut MachinePoolStatus, nodes: &[&Node], now: Timestamp) {
    let ready = nodes.iter().filter_map(|node| node_condition(node, "Ready"));
    let ready: Vec<_> = ready.filter(|found| found.status == "True").collect();
    let delay =
        SignedDuration::from_secs(plan.object.spec.template.spec.min_ready_seconds.unwrap_or(0).into());
    let available = ready.iter().filter(|found| {
        let since = found.last_transition_time.as_ref();
        !delay.is_positive() || since.is_none_or(|since| has_elapsed(plan, since.0, delay, now))
    });
    status.available_replicas = i32::try_from(available.count()).ok();
    status.ready_replicas = i32::try_from(ready.len()).ok();

    let versions =
        nodes.iter().filter_map(|node| Some(&*node.status.as_ref()?.node_info.as_ref()?.kubelet_version));
    let versions: Vec<_> = versions.filter(|version| !version.is_empty()).collect();
    let up_to_date = versions.iter().filter(|version| !plan.object.is_outdated(version));
    status.up_to_date_replicas = i32::try_from(up_to_date.count()).ok();
    status.versions = count_versions(versions.into_iter().map(|version| (version, 1)));
}

fn is_scaled_from_outside(pool: &MachinePool) -> bool {
    pool.annotation(REPLICAS_MANAGED_BY).is_some_and(|value| value != "false")
}

/// Where a cloud's autoscaler decides, `spec.replicas` only follows the provider's count.
fn desired(pool: &MachinePool, status: &MachinePoolStatus) -> i32 {
    match (pool.is_deleting(), is_scaled_from_outside(pool)) {
        (true, _) => 0,
        (false, true) => status.replicas.unwrap_or(0),
        (false, false) => pool.spec.replicas.unwrap_or(0),
    }
}

pub(super) fn is_provisioned(status: &MachinePoolStatus) -> bool {
    status.initialization.infrastructure_provisioned == Some(true)
}

fn available(pool: &MachinePool, status: &MachinePoolStatus, desired: i32) -> Condition {
    let count = status.available_replicas.unwrap_or(0);
    let lack = if pool.is_deleting() {
        "The MachinePool is being deleted".into()
    } else if count < desired {
        format!("{count} of the {desired} wanted replicas are available")
    } else if !is_provisioned(status) {
        "The provider's pool is not provisioned yet".into()
    } else {
        return Condition::new(AVAILABLE, true, AVAILABLE);
    };
    Condition::new(AVAILABLE, false, "NotAvailable").with_message(lack)
}

fn phase(pool: &MachinePool, status: &MachinePoolStatus, desired: i32) -> MachinePoolPhase {
    let has_data = status.initialization.bootstrap_data_secret_created == Some(true);
    if pool.is_deleting() {
        MachinePoolPhase::Deleting
    } else if !is_provisioned(status) {
        if has_data { MachinePoolPhase::Provisioning } else { MachinePoolPhase::Pending }
    } else if [status.replicas, status.ready_replicas] == [Some(desired); 2] {
        MachinePoolPhase::Running
    } else if is_scaled_from_outside(pool) {
        MachinePoolPhase::Scaling
    } else if status.replicas.max(status.ready_replicas) > Some(desired) {
        MachinePoolPhase::ScalingDown
    } else {
        MachinePoolPhase::ScalingUp
    }
}

/// The earliest thing that keeps the pool from being as its spec asks. All that follows it waits too.
fn blocker(status: &MachinePoolStatus, observed: &Observed) -> Option<(Reason, String)> {
    let Observed { bootstrap, infrastructure, machines, nodes, .. } = observed;
    let conditions = &status.conditions;
    let has_data = status.initialization.bootstrap_data_secret_created == Some(true);
    if (!has_data || !conditions.is_true(BOOTSTRAP_CONFIG_READY))
        && let Some(config) = bootstrap
    {
        return Some((reasons::WAITING_FOR_BOOTSTRAP_DATA, config.quoted_blocker("is not ready", READY)));
    }
    if !is_provisioned(status) || infrastructure.absence().is_some() {
        return Some((
            reasons::WAITING_FOR_INFRASTRUCTURE,
            infrastructure.quoted_blocker("is not provisioned", READY),
        ));
    }
    for (type_, state) in [
        (SCALING_UP, "has too few hosts"),
        (SCALING_DOWN, "has too many hosts"),
        (ROLLING_OUT, "has hosts of another Kubernetes version"),
    ] {
        if conditions.is_true(type_) {
            return Some((reasons::WAITING_FOR_INFRASTRUCTURE, infrastructure.blocker(state)));
        }
    }
    if !observed.has_machines()
        && let Err(cause) = nodes
    {
        return Some((
            reasons::WAITING_FOR_CONNECTION,
            format!("The Nodes cannot be inspected, because {cause}"),
        ));
    }
    let lack = conditions.get(AVAILABLE).filter(|found| !found.is_true())?;
    Some(match members::named(machines.iter().filter(|machine| !replicas::is_true(machine, AVAILABLE))) {
        Some(named) => (reasons::WAITING_FOR_MACHINES, format!("Not available: {named}")),
        None => (
            reasons::WAITING_FOR_NODES,
            infrastructure.blocker(&format!("lacks Ready Nodes: {}", lack.message)),
        ),
    })
}
