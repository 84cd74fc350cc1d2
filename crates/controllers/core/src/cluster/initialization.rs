//! Takes over what the infrastructure and control plane providers report.

use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::condition_types::{
    AVAILABLE, CONTROL_PLANE_AVAILABLE, CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, READY,
};
use keelwright_api::meta::Condition;
use keelwright_api::replicas::Replicas;
use keelwright_engine::Context;
use keelwright_engine::state::Field;
use keelwright_object::ApiObject;
use keelwright_pki::KeyAlgorithm;

use super::{ClusterPlan, Observed, has_standalone_control_plane};
use crate::members::has_joined;
use crate::provider::{Milestone, NEVER_SEEN, Part};

/// Machines without a control plane have started the cluster. A control plane that adopts them has no record of
/// that yet, and after a restore it must not start the cluster again.
pub(super) const STARTED_STANDALONE: Field<bool> = Field::text("started-standalone");

pub(super) fn plan(plan: &mut ClusterPlan, observed: &Observed, context: &Context) {
    let name = plan.object.name().to_owned();
    for part in observed.infrastructure.iter().chain(&observed.control_plane) {
        part.label(plan, &name);
        match part.object() {
            Some(object) if plan.object.spec.topology.is_some() => plan.adopt(object),
            // The user made it, so whatever tool they use may be its controller.
            Some(object) => plan.share(object),
            None => {}
        }
    }
    take_infrastructure(&mut plan.object, observed.infrastructure.as_ref());
    take_control_plane(plan, observed.control_plane.as_ref(), &observed.control_plane_machines);
    if let Some(secrets) = &observed.secrets {
        secrets.plan(plan, KeyAlgorithm::default(), context);
    }
}

fn take_infrastructure(cluster: &mut Cluster, infrastructure: Option<&Part>) {
    let needs_none = infrastructure.is_none() && cluster.spec.topology.is_none();
    let provisioned = infrastructure.filter(|part| part.has_reached(Milestone::Provisioned));
    take_endpoint(cluster, provisioned);

    let status = cluster.status.get_or_insert_default();
    if let Some(provisioned) = provisioned {
        status.failure_domains = provisioned.failure_domains();
    }
    let passed =
        latch(&mut status.initialization.infrastructure_provisioned, needs_none || provisioned.is_some());
    status.conditions.set(match infrastructure {
        Some(part) => part.mirror(READY, INFRASTRUCTURE_READY, passed, &status.conditions),
        None if needs_none => Condition::new(INFRASTRUCTURE_READY, true, "Ready"),
        None => awaiting_topology(INFRASTRUCTURE_READY),
    });
}

fn take_control_plane(plan: &mut ClusterPlan, control_plane: Option<&Part>, machines: &[Machine]) {
    let is_standalone = has_standalone_control_plane(&plan.object);
    if is_standalone && machines.iter().any(has_joined) {
        plan.set_state(&STARTED_STANDALONE, &true);
    }
    let has_started = plan.state(&STARTED_STANDALONE).is_some();
    let cluster = &mut plan.object;
    let initialized = control_plane.filter(|part| part.has_reached(Milestone::ControlPlaneInitialized));
    take_endpoint(cluster, initialized);

    let is_initialized = initialized.is_some() || has_started;
    let status = cluster.status.get_or_insert_default();
    let passed = latch(&mut status.initialization.control_plane_initialized, is_initialized);
    let not_initialized =
        |message| Condition::new(CONTROL_PLANE_INITIALIZED, false, "NotInitialized").with_message(message);
    status.conditions.set(match control_plane {
        _ if passed => Condition::new(CONTROL_PLANE_INITIALIZED, true, "Initialized"),
        Some(part) => not_initialized(part.blocker("is not initialized")),
        None if is_standalone => not_initialized("No control plane Machine has a Node yet".to_owned()),
        None => awaiting_topology(CONTROL_PLANE_INITIALIZED),
    });
    status.conditions.set(match control_plane {
        Some(part) => part.mirror(AVAILABLE, CONTROL_PLANE_AVAILABLE, passed, &status.conditions),
        None if !is_standalone => awaiting_topology(CONTROL_PLANE_AVAILABLE),
        None if Replicas::of(machines).available() > 0 => {
            Condition::new(CONTROL_PLANE_AVAILABLE, true, "Available")
        }
        None => Condition::new(CONTROL_PLANE_AVAILABLE, false, "NotAvailable")
            .with_message("No control plane Machine is available"),
    });
}

/// An endpoint is never replaced: certificates and kubeconfigs name it.
fn take_endpoint(cluster: &mut Cluster, source: Option<&Part>) {
    if cluster.spec.control_plane_endpoint.authority().is_none()
        && let Some(endpoint) = source.and_then(Part::endpoint)
    {
        cluster.spec.control_plane_endpoint = endpoint;
    }
}

/// Sets a milestone once it is reached, never takes it back, and returns whether it is set.
fn latch(milestone: &mut Option<bool>, is_reached: bool) -> bool {
    if is_reached {
        *milestone = Some(true);
    }
    *milestone == Some(true)
}

fn awaiting_topology(type_: &str) -> Condition {
    Condition::new(type_, false, NEVER_SEEN).with_message("Nothing has been made from spec.topology yet")
}
