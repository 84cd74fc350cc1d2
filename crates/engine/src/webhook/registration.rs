//! The webhook configurations that send the API server to us.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use keelwright_api::admission::{self, Rules};
use keelwright_api::labels;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::review::{MUTATE, OWNERS, VALIDATE};
use crate::server::FIELD_MANAGER;

const GROUPS: [&str; 6] = [
    "cluster.x-k8s.io",
    "addons.cluster.x-k8s.io",
    "bootstrap.cluster.x-k8s.io",
    "controlplane.cluster.x-k8s.io",
    "infrastructure.cluster.x-k8s.io",
    "ipam.cluster.x-k8s.io",
];

pub(super) struct Registration<'a> {
    pub(super) url: &'a str,
    pub(super) ca_bundle: &'a str,
}

impl Registration<'_> {
    pub(super) fn mutating(&self) -> MutatingWebhookConfiguration {
        let all = admission::rules();
        let defaulted =
            all.iter().filter(|rules| rules.mutate.is_some()).map(|rules| rule(rules, &["CREATE", "UPDATE"]));
        let created = |groups: &[&str], resources: &[&str]| json!({ "apiGroups": groups, "apiVersions": ["*"], "resources": resources, "operations": ["CREATE"] });
        let mut labelled = self.owners_hook("secret-owners", created(&[""], &["secrets", "configmaps"]));
        labelled["objectSelector"] =
            json!({ "matchExpressions": [{ "key": labels::CLUSTER_NAME, "operator": "Exists" }] });
        configuration(&[
            self.hook("defaults", MUTATE, defaulted.collect()),
            self.owners_hook("owners", created(&GROUPS, &["*"])),
            labelled,
        ])
    }

    pub(super) fn validating(&self) -> ValidatingWebhookConfiguration {
        let operations = |rules: &Rules| {
            if rules.guards_deletion { &["CREATE", "UPDATE", "DELETE"][..] } else { &["CREATE", "UPDATE"] }
        };
        let all = admission::rules();
        let validated =
            all.iter().filter(|rules| rules.validate.is_some()).map(|rules| rule(rules, operations(rules)));
        configuration(&[self.hook("validation", VALIDATE, validated.collect())])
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
            "clientConfig": { "url": format!("{}{path}", self.url), "caBundle": ByteString(self.ca_bundle.into()) },
            "rules": rules,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 30,
        })
    }
}

/// Requests at other versions are converted to the stored one first.
fn rule(rules: &Rules, operations: &[&str]) -> Value {
    json!({ "apiGroups": [rules.group], "apiVersions": ["v1beta2"], "resources": [rules.plural], "operations": operations })
}

fn configuration<T: DeserializeOwned>(hooks: &[Value]) -> T {
    serde_json::from_value(json!({ "metadata": { "name": "keelwright" }, "webhooks": hooks }))
        .expect("the hooks above have the shape of both configurations")
}
