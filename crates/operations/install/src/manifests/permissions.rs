//! What the pods may do. They write by `patch`, and cannot change roles, or anyone else's CRDs or webhooks.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::registration::{AUTHORITY_SECRET, GROUPS, NAME};
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::{global, namespaced};

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "patch", "delete"];

/// By the contracts, a provider whose kinds are in these groups need grant nothing.
const PROVIDER_GROUPS: [&str; 3] =
    ["bootstrap.cluster.x-k8s.io", "controlplane.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"];
/// Any other provider brings a ClusterRole with one of these labels.
const AGGREGATION_LABELS: [&str; 2] =
    ["cluster.x-k8s.io/aggregate-to-manager", "kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager"];

pub(super) fn objects(crds: &[CustomResourceDefinition]) -> Vec<Object> {
    let own = global::<ClusterRole>(NAME, json!({ "rules": cluster_rules(crds) }));
    // It has no `rules`, because Kubernetes fills them in.
    let selectors = AGGREGATION_LABELS.map(|label| json!({ "matchLabels": { label: "true" } }));
    let providers = json!({ "aggregationRule": { "clusterRoleSelectors": selectors } });
    let providers = global::<ClusterRole>(&format!("{NAME}-providers"), providers);
    let local = namespaced::<Role>(json!({ "rules": [
        rule(&["coordination.k8s.io"], &["leases"], &["get", "create", "update"]),
        only(&[AUTHORITY_SECRET], rule(&[""], &["secrets"], &["update"])),
    ] }));
    let bindings = [
        global::<ClusterRoleBinding>(own.name(), binding(&own)),
        global::<ClusterRoleBinding>(providers.name(), binding(&providers)),
        namespaced::<RoleBinding>(binding(&local)),
    ];
    [namespaced::<ServiceAccount>(json!({})), own, providers, local].into_iter().chain(bindings).collect()
}

fn cluster_rules(crds: &[CustomResourceDefinition]) -> Vec<Value> {
    let configurations = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    let converted = crds.iter().filter(|crd| crd.spec.conversion.is_some()).map(ApiObject::name);
    let definitions = |verbs| rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], verbs);
    let mut rules = vec![
        // Any kind in these groups may own an object that the webhooks are asked about.
        rule(&GROUPS, &["*"], READ),
        rule(&PROVIDER_GROUPS, &["*"], WRITE),
        // Some clusters demand this of whoever makes an owner wait for its dependents.
        rule(&GROUPS, &["*/finalizers"], &["update"]),
        rule(&[""], &["configmaps", "secrets"], &[READ, WRITE].concat()),
        rule(&[""], &["namespaces"], READ),
        rule(&[""], &["events"], &["create"]),
        definitions(READ),
        // These two are for the `caBundle`s.
        only(&Vec::from_iter(converted), definitions(&["patch"])),
        only(&[NAME], rule(&["admissionregistration.k8s.io"], &configurations, &[READ, &["patch"]].concat())),
    ];
    let mut own = BTreeMap::<&str, Vec<&str>>::new();
    for crd in crds.iter().filter(|crd| !PROVIDER_GROUPS.contains(&crd.spec.group.as_str())) {
        own.entry(&crd.spec.group).or_default().push(&crd.spec.names.plural);
    }
    for (group, plurals) in own {
        let verbs = if GROUPS.contains(&group) { WRITE.to_vec() } else { [READ, WRITE].concat() };
        let statuses = Vec::from_iter(plurals.iter().map(|plural| format!("{plural}/status")));
        let statuses = Vec::from_iter(statuses.iter().map(String::as_str));
        rules.extend([rule(&[group], &plurals, &verbs), rule(&[group], &statuses, &["patch"])]);
    }
    rules
}

fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> Value {
    json!({ "apiGroups": groups, "resources": resources, "verbs": verbs })
}

fn only(names: &[&str], mut rule: Value) -> Value {
    rule["resourceNames"] = json!(names);
    rule
}

fn binding(role: &Object) -> Value {
    json!({
        "roleRef": { "apiGroup": role.resource.group, "kind": role.resource.kind, "name": role.name() },
        "subjects": [{ "kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": NAME }],
    })
}
