//! Admission of MachineHealthChecks and MachineDrainRules.

use super::{Draft, Field, Refusal, Subject, checks};
use crate::{cluster::*, labels, selector};

pub(super) fn default_health_check(draft: &mut Draft) -> Result<(), Refusal> {
    let timeout = HealthChecks::DEFAULT_NODE_STARTUP_TIMEOUT_SECONDS;
    draft.set_if_absent("spec.checks.nodeStartupTimeoutSeconds", timeout);
    Ok(())
}

pub(super) fn check_health_check(
    root: &Field,
    Subject { spec, .. }: &Subject<MachineHealthCheckSpec>,
    _: Option<&MachineHealthCheckSpec>,
) {
    let field = root.at("spec.selector");
    checks::selector(&field, &spec.selector);
    if selector::is_empty(&spec.selector) {
        field
            .refuse(format!("must not be empty: to check every Machine, select by {}", labels::CLUSTER_NAME));
    }
    let selected = spec.selector.match_labels.as_ref().and_then(|all| all.get(labels::CLUSTER_NAME));
    if selected.is_some_and(|cluster| *cluster != spec.cluster_name) {
        field.refuse(format!("selects another cluster than spec.clusterName ({})", spec.cluster_name));
    }
    checks::remediation(&root.at("spec.remediation"), &spec.remediation);
}

pub(super) fn check_drain_rule(
    root: &Field,
    Subject { spec, .. }: &Subject<MachineDrainRuleSpec>,
    _: Option<&MachineDrainRuleSpec>,
) {
    let check =
        |field: Field, given: &Option<_>| given.iter().for_each(|given| checks::selector(&field, given));
    for (field, machines) in root.at("spec.machines").items(&spec.machines) {
        check(field.at("selector"), &machines.selector);
        check(field.at("clusterSelector"), &machines.cluster_selector);
    }
    for (field, pods) in root.at("spec.pods").items(&spec.pods) {
        check(field.at("selector"), &pods.selector);
        check(field.at("namespaceSelector"), &pods.namespace_selector);
    }
}
