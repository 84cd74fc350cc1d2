//! What the pods may do. They write by `patch`, and cannot change roles, or anyone else's CRDs or webhooks.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{
    AggregationRule, ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelwright_admission::registration::{AUTHORITY_SECRET, GROUPS, NAME};
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_object::{ApiObject, Object};

use super::{named, own_metadata};

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "patch", "delete"];

/// By the contracts, a provider whose kinds are in these groups need grant nothing.
const PROVIDER_GROUPS: [&str; 3] =
    ["bootstrap.cluster.x-k8s.io", "controlplane.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"];
/// Any other provider brings a ClusterRole with one of these labels.
const AGGREGATION_LABELS: [&str; 2] =
    ["cluster.x-k8s.io/aggregate-to-manager", "kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager"];

pub(super) fn objects(crds: &[CustomResourceDefinition]) -> Vec<Object> {
    let account = Object::of(&ServiceAccount { metadata: own_metadata(), ..Default::default() });
    let own = Object::of(&ClusterRole {
        metadata: named(NAME),
        rules: Some(cluster_rules(crds)),
        ..Default::default()
    });
    let providers = Object::of(&providers_role());
    let local = Object::of(&Role {
        metadata: own_metadata(),
        rules: Some(vec![
            rule(&["coordination.k8s.io"], &["leases"], &["get", "create", "update"]),
            only(&[AUTHORITY_SECRET], rule(&[""], &["secrets"], &["update"])),
        ]),
    });
    let bindings = [binding(&own), binding(&providers), binding(&local)];
    [account, own, providers, local].into_iter().chain(bindings).collect()
}

/// It has no `rules`, because Kubernetes fills them in.
fn providers_role() -> ClusterRole {
    let selectors = AGGREGATION_LABELS.map(|label| LabelSelector {
        match_labels: Some([(label.into(), "true".into())].into()),
        ..Default::default()
    });
    ClusterRole {
        metadata: named(&format!("{NAME}-providers")),
        aggregation_rule: Some(AggregationRule { cluster_role_selectors: Some(selectors.into()) }),
        rules: None,
    }
}

fn cluster_rules(crds: &[CustomResourceDefinition]) -> Vec<PolicyRule> {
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
        only(&converted.collect::<Vec<_>>(), definitions(&["patch"])),
        only(&[NAME], rule(&["admissionregistration.k8s.io"], &configurations, &[READ, &["patch"]].concat())),
    ];
    let mut own = BTreeMap::<&str, Vec<&str>>::new();
    for crd in crds.iter().filter(|crd| !PROVIDER_GROUPS.contains(&crd.spec.group.as_str())) {
        own.entry(&crd.spec.group).or_default().push(&crd.spec.names.plural);
    }
    for (group, plurals) in own {
        let verbs = if GROUPS.contains(&group) { WRITE.to_vec() } else { [READ, WRITE].concat() };
        let statuses: Vec<_> = plurals.iter().map(|plural| format!("{plural}/status")).collect();
        let statuses: Vec<_> = statuses.iter().map(String::as_str).collect();
        rules.extend([rule(&[group], &plurals, &verbs), rule(&[group], &statuses, &["patch"])]);
    }
    rules
}

fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(strings(groups)),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..Default::default()
    }
}

fn only(names: &[&str], rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(strings(names)), ..rule }
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

/// Gives a Role or ClusterRole to the pods' service account.
fn binding(role: &Object) -> Object {
    let metadata = role.metadata.clone();
    let role_ref = RoleRef {
        api_group: role.resource.group.to_string(),
        kind: role.resource.kind.to_string(),
        name: role.name().into(),
    };
    let subjects = Some(vec![Subject {
        kind: "ServiceAccount".into(),
        namespace: Some(SYSTEM_NAMESPACE.into()),
        name: NAME.into(),
        api_group: None,
    }]);
    if role.resource.is::<Role>() {
        Object::of(&RoleBinding { metadata, role_ref, subjects })
    } else {
        Object::of(&ClusterRoleBinding { metadata, role_ref, subjects })
    }
}
