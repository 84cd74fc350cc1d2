//! The webhook configurations that send the API server to us. They hold no `caBundle`: each server keeps
//! that field up to date itself, so whoever applies them never contends for it.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, WebhookClientConfig,
};
use keelwright_api::admission::{self, Rules};
use keelwright_api::labels;
use keelwright_client::FIELD_MANAGER;
use keelwright_contract::secrets::Purpose;
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE, inventory};
pub use keelwright_conversion::CONVERTED_LABEL;
use keelwright_object::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Guard;
use crate::conversion::CONVERT;
use crate::review::{GUARD, GUARD_DEFAULTS, MUTATE, OWNERS, PROTECTION, VALIDATE};

/// The name of both configurations, and of an installation's Service.
pub const NAME: &str = "keelwright";
/// The Secret, in the system namespace, that holds the servers' certificate authorities.
pub const AUTHORITY_SECRET: &str = "keelwright-webhook-ca";
/// The port of an installation's Service and pods.
pub const PORT: u16 = 9443;
/// Answers on that port for as long as the process works.
pub const HEALTH_PATH: &str = "/healthz";
/// Answers until the process begins to stop.
pub const READINESS_PATH: &str = "/readyz";

/// The API groups of Cluster API and its providers.
pub const GROUPS: [&str; 7] = [
    "cluster.x-k8s.io",
    "addons.cluster.x-k8s.io",
    "bootstrap.cluster.x-k8s.io",
    "controlplane.cluster.x-k8s.io",
    "infrastructure.cluster.x-k8s.io",
    "ipam.cluster.x-k8s.io",
    "ipam.metal3.io",
];

/// Every CRD, as an installation has it.
pub fn installed_crds() -> Vec<CustomResourceDefinition> {
    let mut crds = Vec::from_iter(keelwright_conversion::crds(converter(None)));
    crds.push(inventory::crd());
    crds
}

/// Where CRDs send their objects to be converted: to a URL, or else to an installation's Service.
pub fn converter(url: Option<&str>) -> WebhookClientConfig {
    serde_json::from_value(destination(url, CONVERT)).expect("CRDs and webhooks name a destination alike")
}

fn destination(url: Option<&str>, path: &str) -> Value {
    match url {
        Some(url) => json!({ "url": format!("{}{path}", url.trim_end_matches('/')) }),
        None => {
            json!({ "service": { "namespace": SYSTEM_NAMESPACE, "name": NAME, "port": PORT, "path": path } })
        }
    }
}

pub struct Registration<'a> {
    /// `None` for an installation's Service.
    pub url: Option<&'a str>,
    pub guards: &'a [Guard],
    pub left_out: &'a LeftOut,
}

impl Registration<'_> {
    pub fn mutating(&self) -> MutatingWebhookConfiguration {
        let all = self.rules();
        let defaulted =
            all.iter().filter(|rules| rules.mutate.is_some()).map(|rules| rule(rules, &["CREATE", "UPDATE"]));
        let created = |groups: &[&str], resources: &[&str]| json!({ "apiGroups": groups, "apiVersions": ["*"], "resources": resources, "operations": ["CREATE"] });
        let mut labelled = self.owners_hook("secret-owners", created(&[""], &["secrets", "configmaps"]));
        labelled["objectSelector"] =
            json!({ "matchExpressions": [{ "key": labels::CLUSTER_NAME, "operator": "Exists" }] });
        configuration(&[
            self.hook("defaults", MUTATE, defaulted.collect()),
            self.guards_hook("guard-defaults", GUARD_DEFAULTS, Guard::has_defaults, &["CREATE", "UPDATE"]),
            self.owners_hook("owners", created(&GROUPS, &["*"])),
            labelled,
        ])
    }

    pub fn validating(&self) -> ValidatingWebhookConfiguration {
        let operations = |rules: &Rules| {
            if rules.guards_deletion { &["CREATE", "UPDATE", "DELETE"][..] } else { &["CREATE", "UPDATE"] }
        };
        let all = self.rules();
        let validated =
            all.iter().filter(|rules| rules.validate.is_some()).map(|rules| rule(rules, operations(rules)));
        configuration(&[
            self.hook("validation", VALIDATE, validated.collect()),
            self.guards_hook("guards", GUARD, |_| true, &["CREATE", "UPDATE", "DELETE"]),
            self.labelled_protection_hook(),
            self.crd_protection_hook(),
            self.unlabelled_protection_hook(),
        ])
    }

    /// For the objects with a cluster's label that are Cluster API's. A provider's kind may be in any group.
    fn labelled_protection_hook(&self) -> Value {
        let mut hook = self.hook("protection", PROTECTION, vec![rule_for("*", "*", "*", &["DELETE"])]);
        hook["objectSelector"] =
            json!({ "matchExpressions": [{ "key": labels::CLUSTER_NAME, "operator": "Exists" }] });
        let expression = format!(
            "request.kind.group.endsWith('cluster.x-k8s.io') || {} || (request.kind.group.contains('.') \
             && has(oldObject.metadata.ownerReferences) && oldObject.metadata.ownerReferences.exists(owner, \
             owner.apiVersion.startsWith('cluster.x-k8s.io/')))",
            is_secret_of_a_cluster()
        );
        hook["matchConditions"] = json!([{ "name": "is-cluster-api", "expression": expression }]);
        hook
    }

    /// For the CRDs of Cluster API and its providers. Deleting one deletes its objects with no further admission.
    fn crd_protection_hook(&self) -> Value {
        let rule = rule_for("apiextensions.k8s.io", "*", "customresourcedefinitions", &["DELETE"]);
        let mut hook = self.hook("crd-protection", PROTECTION, vec![rule]);
        let expression = format!(
            "oldObject.spec.group.endsWith('cluster.x-k8s.io') || (has(oldObject.metadata.labels) \
             && ['{}', '{}', '{}'].exists(label, label in oldObject.metadata.labels))",
            labels::CONTRACT_V1BETA1,
            labels::CONTRACT_V1BETA2,
            labels::PROVIDER
        );
        hook["matchConditions"] = json!([{ "name": "is-cluster-api", "expression": expression }]);
        hook
    }

    /// For namespaces and other CRDs, and for what may belong to a cluster without saying so. Most of that is not ours, so a
    /// deletion goes ahead if we do not answer.
    fn unlabelled_protection_hook(&self) -> Value {
        let deleted = |groups: &[&str], resources: &[&str]| json!({ "apiGroups": groups, "apiVersions": ["*"], "resources": resources, "operations": ["DELETE"] });
        let rules = vec![
            deleted(&[""], &["namespaces", "secrets"]),
            deleted(&["apiextensions.k8s.io"], &["customresourcedefinitions"]),
            deleted(&GROUPS, &["*"]),
        ];
        let mut hook = self.hook("unlabelled-protection", PROTECTION, rules);
        (hook["failurePolicy"], hook["timeoutSeconds"]) = ("Ignore".into(), 5.into());
        let expression = format!(
            "request.kind.kind == 'Namespace' || ((request.kind.group != '' || {}) \
             && !(has(oldObject.metadata.labels) && '{}' in oldObject.metadata.labels))",
            is_secret_of_a_cluster(),
            labels::CLUSTER_NAME
        );
        hook["matchConditions"] = json!([{ "name": "may-be-needed", "expression": expression }]);
        hook
    }

    fn rules(&self) -> Vec<Rules> {
        let mut rules = admission::rules();
        rules.retain(|rules| !self.left_out.has(&format!("{}.{}", rules.plural, rules.group)));
        rules
    }

    /// Controllers write the notes and finalizers of guarded objects, and need not come back to us for that.
    fn guards_hook(&self, name: &str, path: &str, serves: fn(&Guard) -> bool, operations: &[&str]) -> Value {
        let guards = self.guards.iter().filter(|guard| serves(guard));
        let rules = guards.clone().map(|guard| {
            let Resource { group, version, plural, .. } = &guard.resource;
            rule_for(group, version, plural, operations)
        });
        let mut hook = self.hook(name, path, rules.collect());
        let changes_spec = "request.operation != 'UPDATE' || !has(object.spec) || !has(oldObject.spec) \
                            || object.spec != oldObject.spec";
        let heeded: BTreeSet<_> = guards.filter_map(|guard| guard.heeds).collect();
        let or_is_heeded = heeded.iter().map(|name| {
            format!(" || (has(oldObject.metadata.annotations) && '{name}' in oldObject.metadata.annotations)")
        });
        let expression = format!("{changes_spec}{}", String::from_iter(or_is_heeded));
        hook["matchConditions"] = json!([{ "name": "changes-spec", "expression": expression }]);
        hook
    }

    /// Our own creates name owners that we have just seen, and need not come back to us.
    fn owners_hook(&self, name: &str, rule: Value) -> Value {
        let mut hook = self.hook(name, OWNERS, vec![rule]);
        let is_another_client = format!(
            "!has(request.options.fieldManager) || request.options.fieldManager != '{FIELD_MANAGER}'"
        );
        hook["matchConditions"] = json!([
            { "name": "has-owners", "expression": "has(object.metadata.ownerReferences)" },
            { "name": "is-another-client", "expression": is_another_client },
        ]);
        hook
    }

    fn hook(&self, name: &str, path: &str, rules: Vec<Value>) -> Value {
        json!({
            "name": format!("{name}.keelwright.io"),
            "clientConfig": destination(self.url, path),
            "rules": rules,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 30,
        })
    }
}

/// In CEL: whether a Secret is being deleted that has the name of a key pair or a kubeconfig.
fn is_secret_of_a_cluster() -> String {
    let suffixes = Purpose::ALL.map(Purpose::suffix).join("|");
    format!("(request.kind.kind == 'Secret' && oldObject.metadata.name.matches('-({suffixes}|kubeconfig)$'))")
}

fn rule(rules: &Rules, operations: &[&str]) -> Value {
    rule_for(&rules.group, &rules.version, &rules.plural, operations)
}

/// Requests at other versions are converted to this one first.
fn rule_for(group: &str, version: &str, plural: &str, operations: &[&str]) -> Value {
    json!({ "apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": operations })
}

fn configuration<T: DeserializeOwned>(hooks: &[Value]) -> T {
    // The API server drops an empty list, so every later apply would count as a change.
    let hooks = Vec::from_iter(hooks.iter().filter(|hook| hook["rules"] != json!([])));
    serde_json::from_value(json!({ "metadata": { "name": NAME }, "webhooks": hooks }))
        .expect("the hooks above have the shape of both configurations")
}
