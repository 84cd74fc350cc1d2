//! Checks that several kinds share.

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, ObjectMeta},
    util::intstr::IntOrString,
};
use serde_json::json;

use super::Field;
use crate::{
    cluster::{HealthCheckRemediation, MachineNaming, MachineTaint, RolloutStrategy},
    meta::TemplateMeta,
    naming, taints,
    version::KubernetesVersion,
};

/// Kubernetes' limit on all annotations of one object.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const WORD: &str = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";

pub(super) fn name_fits_a_label(root: &Field, metadata: &ObjectMeta) {
    if !metadata.name.as_deref().is_none_or(naming::is_label_value) {
        root.at("metadata.name").refuse(format!("is used as a label value, so it must have {WORD}"));
    }
}

pub(super) fn version(field: &Field, version: &str) {
    if let Err(error) = KubernetesVersion::parse(version) {
        field.refuse(error.to_string());
    } else if !version.starts_with('v') {
        field.refuse("must start with v");
    }
}

pub(super) fn count_or_percentage(field: &Field, amount: Option<&IntOrString>) {
    let number = match amount {
        None => return,
        Some(IntOrString::Int(count)) => Some(*count),
        Some(IntOrString::String(text)) => text.strip_suffix('%').and_then(|number| number.parse().ok()),
    };
    if number.is_none_or(i32::is_negative) {
        field.refuse("must be a whole number or percentage that is not negative, such as 2 or \"25%\"");
    }
}

pub(super) fn rollout_strategy(field: &Field, strategy: Option<&RolloutStrategy>) {
    let Some(RolloutStrategy { rolling_update: pace, .. }) = strategy else { return };
    let (field, zero) = (field.at("rollingUpdate"), Some(IntOrString::Int(0)));
    count_or_percentage(&field.at("maxSurge"), pace.max_surge.as_ref());
    count_or_percentage(&field.at("maxUnavailable"), pace.max_unavailable.as_ref());
    if pace.max_surge == zero && pace.max_unavailable == zero {
        field.refuse("maxSurge and maxUnavailable cannot both be 0, or no Machine could be replaced");
    }
}

pub(super) fn remediation(field: &Field, remediation: &HealthCheckRemediation) {
    let (field, trigger) = (field.at("triggerIf"), &remediation.trigger_if);
    count_or_percentage(
        &field.at("unhealthyLessThanOrEqualTo"),
        trigger.unhealthy_less_than_or_equal_to.as_ref(),
    );
    if trigger.unhealthy_in_range.as_deref().is_some_and(|range| !is_ascending(range)) {
        field.at("unhealthyInRange").refuse("must give the smaller number first, as in [3-5]");
    }
}

fn is_ascending(range: &str) -> bool {
    let Some((low, high)) = range.trim_matches(['[', ']']).split_once('-') else { return false };
    matches!((low.parse::<u32>(), high.parse()), (Ok(low), Ok(high)) if low <= high)
}

/// What was made from a template would not follow a change to it.
pub(super) fn template_spec_is_kept<S: PartialEq>(root: &Field, spec: &S, old: Option<&S>) {
    if old.is_some_and(|old| old != spec) {
        root.at("spec.template.spec").refuse("cannot be changed: create a new template and refer to that");
    }
}

fn key(field: &Field, key: &str) {
    if !naming::is_label_key(key) {
        field.refuse(format!("the key {key:?} must have {WORD}, after an optional DNS name and '/'"));
    }
}

fn label_value(field: &Field, key: &str, value: &str) {
    if !naming::is_label_value(value) {
        field.refuse(format!("a value of {key:?} must have {WORD}"));
    }
}

fn labels<'a>(field: &Field, labels: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (name, value) in labels {
        key(field, name);
        label_value(field, name, value);
    }
}

/// Finds now what the API server would refuse later, in each object that is made from the template.
pub fn template_meta(field: &Field, meta: &TemplateMeta) {
    labels(&field.at("labels"), &meta.labels);
    let annotations = field.at("annotations");
    meta.annotations.keys().for_each(|name| key(&annotations, &name.to_ascii_lowercase()));
    if meta.annotations.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        > MAX_ANNOTATION_BYTES
    {
        annotations.refuse(format!("must have at most {MAX_ANNOTATION_BYTES} bytes in all"));
    }
}

pub(super) fn selector(field: &Field, selector: &LabelSelector) {
    labels(&field.at("matchLabels"), selector.match_labels.iter().flatten());
    let expressions = selector.match_expressions.as_deref().unwrap_or_default();
    for (field, expression) in field.at("matchExpressions").items(expressions) {
        let values = expression.values.as_deref().unwrap_or_default();
        key(&field.at("key"), &expression.key);
        values.iter().for_each(|value| label_value(&field.at("values"), &expression.key, value));
        match (expression.operator.as_str(), values) {
            ("In" | "NotIn", [_, ..]) | ("Exists" | "DoesNotExist", []) => {}
            ("In" | "NotIn", _) => field.at("values").refuse("In and NotIn need at least one value"),
            ("Exists" | "DoesNotExist", _) => {
                field.at("values").refuse("Exists and DoesNotExist take no values")
            }
            _ => field.at("operator").refuse("must be In, NotIn, Exists or DoesNotExist"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    ControlPlane,
    Worker,
}

pub(super) fn taints(field: Field, taints: &[MachineTaint], role: Role) {
    for (field, taint) in field.items(taints) {
        key(&field.at("key"), &taint.key);
        if let Some(reason) = reserved(&taint.key, role) {
            field.at("key").refuse(format!("{} {reason}", taint.key));
        }
    }
}

fn reserved(key: &str, role: Role) -> Option<&'static str> {
    match key {
        taints::UNINITIALIZED | taints::OUTDATED_REVISION => Some("is set and removed by Cluster API itself"),
        taints::CONTROL_PLANE if role == Role::Worker => Some("is only for control plane Machines"),
        "node-role.kubernetes.io/master" => Some("is obsolete: use node-role.kubernetes.io/control-plane"),
        "node.kubernetes.io/out-of-service" => None,
        _ => match key.split_once('/') {
            Some(("node.kubernetes.io" | "node.cloudprovider.kubernetes.io", _)) => {
                Some("is set and removed by Kubernetes itself")
            }
            _ => None,
        },
    }
}

/// `owner` is the variable that holds the name of the Machines' owner.
pub(super) fn machine_naming(spec: &Field, machine_naming: &MachineNaming, owner: &str) {
    let Some(template) = &machine_naming.template else { return };
    let field = spec.at("machineNaming.template");
    let render = |random: &str| {
        let values =
            json!({ "cluster": { "name": "cluster" }, owner: { "name": "owner" }, "random": random });
        naming::render(template, &values)
    };
    match (render("bbbbb"), render("ccccc")) {
        (Err(error), _) | (_, Err(error)) => field.refuse(error.to_string()),
        (Ok(first), Ok(second)) if first == second || !template.contains(".random") => {
            field.refuse("must use {{ .random }}, or all Machines would get the same name");
        }
        _ => {}
    }
}
