//! One Machine for each host that the provider has an object for. Deleting it drains and removes that host.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelwright_api::cluster::{Machine, MachinePool, MachineSpec};
use keelwright_api::condition_types::{INFRASTRUCTURE_READY, UP_TO_DATE};
use keelwright_api::meta::{Condition, ContractRef};
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{labels, naming, replicas};
use keelwright_engine::{Error, View, Wait, inherit, machine_parts};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::{Observed, PoolPlan};
use crate::machine_set::propagate::copy_in_place_fields;
use crate::machine_set::remediation::{Remediation, fingerprint};
use crate::provider::{Part, WAS_DELETED};
use crate::{adoption, members, reasons};

pub(super) fn host_kind(infrastructure: &Part) -> Option<String> {
    infrastructure.text("/status/infrastructureMachineKind")
}

/// The pool's Machines and hosts. A host is deleted before its Machine, so the hosts are read last. Otherwise
/// a deleted host could seem to need a new Machine.
pub(super) async fn observe(
    pool: &MachinePool,
    infrastructure: &Part,
    view: &View,
) -> Result<(Vec<Machine>, Vec<Object>), Error> {
    let selector = LabelSelector { match_labels: Some(pool_labels(pool)), match_expressions: None };
    let machines = members::observe(view, pool, &pool.spec.cluster_name, &selector).await?;
    let Some(kind) = host_kind(infrastructure) else { return Ok((machines, Vec::new())) };
    let cluster = Key::new(pool.namespace(), &pool.spec.cluster_name);
    let group = &pool.spec.template.spec.infrastructure_ref.api_group;
    let mut hosts = view.provided_in_cluster(group, &kind, &cluster).await?;
    hosts.retain(|host| members::is_selected(host, &selector));
    Ok((machines, hosts))
}

/// The labels by which the contract ties hosts and Machines to their pool.
fn pool_labels(pool: &MachinePool) -> BTreeMap<String, String> {
    [
        (labels::CLUSTER_NAME.to_owned(), pool.spec.cluster_name.clone()),
        (labels::POOL_NAME.to_owned(), naming::label_value(pool.name())),
    ]
    .into()
}

pub(super) fn plan(plan: &mut PoolPlan, observed: &Observed, now: Timestamp) {
    let Observed { machines, hosts, infrastructure, .. } = observed;
    let pool = &plan.object.clone();
    plan.adopt_and_count(machines, adoption::expected_pool_machines(hosts));
    if !pool.is_deleting() {
        for machine in machines.iter().filter(|machine| has_lost_its_host(machine)) {
            plan.delete(machine);
        }
        let absence = infrastructure
            .absence()
            .map(|why| Wait { reason: reasons::WAITING_FOR_INFRASTRUCTURE, message: why });
        Remediation {
            machines: machines.iter().collect(),
            max_in_flight: usize::MAX,
            blockers: absence.as_slice(),
            revision: fingerprint(&pool.spec.template).to_string(),
        }
        .plan(plan, now);
    }
    // Those that are being deleted are included: a shorter timeout is how a user ends a stuck drain.
    let written = members::written::<Machine>(plan);
    for machine in machines.iter().filter(|machine| !written.contains(machine.name())) {
        plan.update(machine, |machine| propagate(pool, machine, now));
        members::report(plan, machine, &[up_to_date(pool, machine)]);
    }
    create_missing(plan, observed, now);
}

/// The provider has taken the host away, and nothing else would remove its Machine.
fn has_lost_its_host(machine: &Machine) -> bool {
    members::has_reported(machine)
        && replicas::condition(machine, INFRASTRUCTURE_READY).is_some_and(|found| found.reason == WAS_DELETED)
}

fn create_missing(plan: &mut PoolPlan, observed: &Observed, now: Timestamp) {
    let pool = &plan.object.clone();
    let is_ending = pool.is_deleting() || observed.infrastructure.object().is_some_and(Object::is_deleting);
    let served: BTreeSet<_> =
        observed.machines.iter().map(|one| &*one.spec.infrastructure_ref.name).collect();
    let lacks_one = |host: &&Object| !is_ending && !host.is_deleting() && !served.contains(host.name());
    let missing: Vec<_> = observed.hosts.iter().filter(lacks_one).collect();
    let reserved = plan.unfinished();
    reserved
        .iter()
        .filter(|name| missing.iter().all(|host| host.name() != *name))
        .for_each(|name| plan.abandon(name));
    for host in missing {
        if !reserved.iter().any(|name| name == host.name()) {
            let Ok(_) = plan.reserve(|_| Ok::<_, Infallible>(host.name().to_owned()));
        }
        let Resource { group, kind, .. } = host.resource();
        let mut spec = MachineSpec {
            cluster_name: pool.spec.cluster_name.clone(),
            infrastructure_ref: ContractRef {
                api_group: group.into(),
                kind: kind.into(),
                name: host.name().into(),
            },
            ..MachineSpec::default()
        };
        // The contract's sign that the host boots from its pool's data.
        spec.bootstrap.data_secret_name = Some(String::new());
        let mut machine = machine_parts::new_machine(pool, host.name(), spec);
        propagate(pool, &mut machine, now);
        plan.create(machine);
    }
}

fn propagate(pool: &MachinePool, machine: &mut Machine, now: Timestamp) {
    let template = &pool.spec.template;
    let labels = template.metadata.labels.clone().into_iter().chain(pool_labels(pool)).collect();
    inherit(machine, &labels, &template.metadata.annotations);
    keelwright_contract::age::note_creation(machine, now);
    copy_in_place_fields(&template.spec, &mut machine.spec);
    machine.spec.deletion = machine.spec.deletion.with_defaults();
    // The provider chose the host's version, and only its Node tells which.
    let is_admissible = |text: &&str| text.starts_with('v') && KubernetesVersion::parse(text).is_ok();
    if let Some(version) = replicas::kubelet_version(machine).filter(is_admissible) {
        machine.spec.version = Some(version.to_owned());
    }
}

fn up_to_date(pool: &MachinePool, machine: &Machine) -> Condition {
    let running = replicas::kubelet_version(machine).or(machine.spec.version.as_deref());
    match running.filter(|version| pool.is_outdated(version)).zip(pool.spec.template.spec.version.as_ref()) {
        Some((running, wanted)) => Condition::new(UP_TO_DATE, false, "NotUpToDate")
            .with_message(format!("* It runs {running}, and its pool asks for {wanted}")),
        None => Condition::new(UP_TO_DATE, true, UP_TO_DATE),
    }
}
