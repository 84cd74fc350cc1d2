//! Takes over what the bootstrap and infrastructure providers report.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::annotations::CERTIFICATES_EXPIRY;
use keelwright_api::cluster::{Bootstrap, Machine, MachineInitialization};
use keelwright_api::condition_types::{BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY, READY};
use keelwright_api::meta::{Condition, Conditions};
use keelwright_contract::membership::is_control_plane;
use keelwright_object::ApiObject;

use super::{MachinePlan, Observed};
use crate::provider::{Milestone, Part};
use crate::reasons;

pub(super) fn plan(plan: &mut MachinePlan, observed: &Observed) {
    let cluster = plan.object.spec.cluster_name.clone();
    for part in observed.bootstrap.iter().chain([&observed.infrastructure]) {
        // Providers start work when they see their owner, and need the label from then on.
        part.label(plan, &cluster);
        if let Some(object) = part.object() {
            plan.adopt(object);
        }
    }
    take_bootstrap(&mut plan.object, observed.bootstrap.as_ref());
    take_infrastructure(&mut plan.object, &observed.infrastructure);
    take_certificate_expiry(plan, observed.bootstrap.as_ref());
}

/// The ID counts once the host is provisioned, or at deletion: a half-made host may have registered a Node.
pub(super) fn provider_id(machine: &Machine, infrastructure: &Part) -> Option<String> {
    let counts = infrastructure.has_reached(Milestone::Provisioned) || machine.is_deleting();
    let reported = if counts { infrastructure.text("/spec/providerID") } else { None };
    reported.or_else(|| machine.spec.provider_id.clone())
}

fn take_bootstrap(machine: &mut Machine, config: Option<&Part>) {
    // The name is the infrastructure provider's signal to make the host.
    if machine.spec.bootstrap.data_secret_name.is_none() && !machine.is_deleting() {
        let ready = config.filter(|config| config.has_reached(Milestone::DataSecretCreated));
        machine.spec.bootstrap.data_secret_name =
            ready.and_then(|config| config.text("/status/dataSecretName"));
    }
    let status = machine.status.get_or_insert_default();
    report_bootstrap(&machine.spec.bootstrap, config, &mut status.initialization, &mut status.conditions);
}

pub(crate) fn report_bootstrap(
    bootstrap: &Bootstrap,
    config: Option<&Part>,
    milestones: &mut MachineInitialization,
    conditions: &mut Conditions,
) {
    if bootstrap.data_secret_name.is_some() {
        milestones.bootstrap_data_secret_created = Some(true);
    }
    let created = milestones.bootstrap_data_secret_created == Some(true);
    conditions.set(match config {
        Some(config) => config.mirror(READY, BOOTSTRAP_CONFIG_READY, created, conditions),
        None if created => Condition::new(BOOTSTRAP_CONFIG_READY, true, "DataSecretProvided"),
        None => Condition::new(BOOTSTRAP_CONFIG_READY, false, "NotReady")
            .with_message("spec.bootstrap has neither a configRef nor a dataSecretName"),
    });
}

fn take_infrastructure(machine: &mut Machine, host: &Part) {
    machine.spec.provider_id = provider_id(machine, host);
    let status = machine.status.get_or_insert_default();
    if host.has_reached(Milestone::Provisioned) && machine.spec.provider_id.is_some() {
        status.initialization.infrastructure_provisioned = Some(true);
        status.addresses = host.addresses();
        status.failure_domain = host.text("/status/failureDomain");
        // Older providers report the domain that they chose in their spec.
        if let Some(domain) = host.text("/spec/failureDomain") {
            machine.spec.failure_domain = Some(domain);
        }
    }
    let provisioned = status.initialization.infrastructure_provisioned == Some(true);
    status.conditions.set(host.mirror(READY, INFRASTRUCTURE_READY, provisioned, &status.conditions));
}

fn take_certificate_expiry(plan: &mut MachinePlan, config: Option<&Part>) {
    if !is_control_plane(&plan.object) {
        return;
    }
    let from_config = || config?.object()?.annotation(CERTIFICATES_EXPIRY);
    let text = plan.object.annotation(CERTIFICATES_EXPIRY).or_else(from_config);
    match text.map(str::parse::<Timestamp>).transpose() {
        Ok(expiry) => plan.object.status.get_or_insert_default().certificates_expiry_date = expiry.map(Time),
        Err(_) => plan.wait(
            reasons::INVALID_CERTIFICATES_EXPIRY,
            format!(
                "The annotation {CERTIFICATES_EXPIRY} on the Machine or its bootstrap config is not a time such as \
                 2030-01-31T12:00:00Z. Correct or remove it"
            ),
        ),
    }
}
