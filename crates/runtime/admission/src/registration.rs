//! The webhook configurations that send the API server to us. They hold no `caBundle`: each server keeps
//! that field up to date itself, so whoever applies them never contends for it.

use std::collections::BTreeSet;

use k8s_openapi::api::admissionregistration::v1::{
    self as v1, MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations,
    ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ServiceReference, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, ObjectMeta};
use keelwright_api::admission::{self, Rules};
use keelwright_api::labels;
use keelwright_client::FIELD_MANAGER;
use keelwright_contract::secrets::Purpose;
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE, inventory};
pub use keelwright_conversion::CONVERTED_LABEL;
use keelwright_object::Resource;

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
    keelwright_conversion::crds(converter(None)).chain([inventory::crd()]).collect()
}

/// Where CRDs send their objects to be converted: to a URL, or else to an installation's Service.
pub fn converter(url: Option<&str>) -> WebhookClientConfig {
    let v1::WebhookClientConfig { url, service, ca_bundle } = client_config(url, CONVERT);
    let service = service.map(|v1::ServiceReference { namespace, name, port, path }| ServiceReference {
        namespace,
        name,
        port,
        path,
    });
    WebhookClientConfig { url, service, ca_bundle }
}

fn client_config(url: Option<&str>, path: &str) -> v1::WebhookClientConfig {
    match url {
        Some(url) => v1::WebhookClientConfig {
            url: Some(format!("{}{path}", url.trim_end_matches('/'))),
            ..Default::default()
        },
        None => {
            let service = v1::ServiceReference {
                namespace: SYSTEM_NAMESPACE.into(),
                name: NAME.into(),
                port: Some(PORT.into()),
                path: Some(path.into()),
            };
            v1::WebhookClientConfig { service: Some(service), ..Default::default() }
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
        let secrets = rule_for_any_version(&[""], &["secrets", "configmaps"], "CREATE");
        let hooks = with_rules([
            self.hook("defaults", MUTATE, defaulted.collect()),
            self.guards_hook("guard-defaults", GUARD_DEFAULTS, Guard::has_defaults, &["CREATE", "UPDATE"]),
            self.owners_hook("owners", rule_for_any_version(&GROUPS, &["*"], "CREATE")),
            ValidatingWebhook {
                object_selector: Some(has_cluster_label()),
                ..self.owners_hook("secret-owners", secrets)
            },
        ]);
        MutatingWebhookConfiguration {
            metadata: metadata(),
            webhooks: Some(hooks.map(into_mutating).collect()),
        }
    }

    pub fn validating(&self) -> ValidatingWebhookConfiguration {
        let operations = |rules: &Rules| {
            if rules.guards_deletion { &["CREATE", "UPDATE", "DELETE"][..] } else { &["CREATE", "UPDATE"] }
        };
        let all = self.rules();
        let validated =
            all.iter().filter(|rules| rules.validate.is_some()).map(|rules| rule(rules, operations(rules)));
        let hooks = with_rules([
            self.hook("validation", VALIDATE, validated.collect()),
            self.guards_hook("guards", GUARD, |_| true, &["CREATE", "UPDATE", "DELETE"]),
            self.labelled_protection_hook(),
            self.crd_protection_hook(),
            self.unlabelled_protection_hook(),
        ]);
        ValidatingWebhookConfiguration { metadata: metadata(), webhooks: Some(hooks.collect()) }
    }

    /// For the objects with a cluster's label that are Cluster API's. A provider's kind may be in any group.
    fn labelled_protection_hook(&self) -> ValidatingWebhook {
        let mut hook = self.hook("protection", PROTECTION, vec![rule_for("*", "*", "*", &["DELETE"])]);
        hook.object_selector = Some(has_cluster_label());
        let expression = format!(
            "request.kind.group.endsWith('cluster.x-k8s.io') || {} || (request.kind.group.contains('.') \
             && has(oldObject.metadata.ownerReferences) && oldObject.metadata.ownerReferences.exists(owner, \
             owner.apiVersion.startsWith('cluster.x-k8s.io/')))",
            is_secret_of_a_cluster()
        );
        hook.match_conditions = Some(vec![condition("is-cluster-api", expression)]);
        hook
    }

    /// For the CRDs of Cluster API and its providers. Deleting one deletes its objects with no further admission.
    fn crd_protection_hook(&self) -> ValidatingWebhook {
        let rule = rule_for("apiextensions.k8s.io", "*", "customresourcedefinitions", &["DELETE"]);
        let mut hook = self.hook("crd-protection", PROTECTION, vec![rule]);
        let expression = format!(
            "oldObject.spec.group.endsWith('cluster.x-k8s.io') || (has(oldObject.metadata.labels) \
             && ['{}', '{}', '{}'].exists(label, label in oldObject.metadata.labels))",
            labels::CONTRACT_V1BETA1,
            labels::CONTRACT_V1BETA2,
            labels::PROVIDER
        );
        hook.match_conditions = Some(vec![condition("is-cluster-api", expression)]);
        hook
    }

    /// For namespaces and other CRDs, and for what may belong to a cluster without saying so. Most of that is not ours,
    /// so a deletion goes ahead if we do not answer.
    fn unlabelled_protection_hook(&self) -> ValidatingWebhook {
        let rules = vec![
            rule_for_any_version(&[""], &["namespaces", "secrets"], "DELETE"),
            rule_for_any_version(&["apiextensions.k8s.io"], &["customresourcedefinitions"], "DELETE"),
            rule_for_any_version(&GROUPS, &["*"], "DELETE"),
        ];
        let mut hook = self.hook("unlabelled-protection", PROTECTION, rules);
        hook.failure_policy = Some("Ignore".into());
        hook.timeout_seconds = Some(5);
        let expression = format!(
            "request.kind.kind == 'Namespace' || ((request.kind.group != '' || {}) \
             && !(has(oldObject.metadata.labels) && '{}' in oldObject.metadata.labels))",
            is_secret_of_a_cluster(),
            labels::CLUSTER_NAME
        );
        hook.match_conditions = Some(vec![condition("may-be-needed", expression)]);
        hook
    }

    fn rules(&self) -> Vec<Rules> {
        let mut rules = admission::rules();
        rules.retain(|rules| !self.left_out.has(&format!("{}.{}", rules.plural, rules.group)));
        rules
    }

    /// Only a change of spec is sent, so that writes of persisted state and finalizers cost no webhook call.
    fn guards_hook(
        &self,
        name: &str,
        path: &str,
        serves: fn(&Guard) -> bool,
        operations: &[&str],
    ) -> ValidatingWebhook {
        let guards = self.guards.iter().filter(|guard| serves(guard));
        let rules = guards.clone().map(|guard| {
            let Resource { group, version, plural, .. } = &guard.resource;
            rule_for(group, version, plural, operations)
        });
        let mut hook = self.hook(name, path, rules.collect());
        let changes_spec = "request.operation != 'UPDATE' || !has(object.spec) || !has(oldObject.spec) \
                            || object.spec != oldObject.spec";
        let annotations: BTreeSet<_> = guards.filter_map(|guard| guard.trigger_annotation).collect();
        let or_has_annotation = annotations.iter().map(|name| {
            format!(" || (has(oldObject.metadata.annotations) && '{name}' in oldObject.metadata.annotations)")
        });
        let expression = format!("{changes_spec}{}", or_has_annotation.collect::<String>());
        hook.match_conditions = Some(vec![condition("changes-spec", expression)]);
        hook
    }

    /// Our own creates are not sent, because they name owners that we have just seen.
    fn owners_hook(&self, name: &str, rule: RuleWithOperations) -> ValidatingWebhook {
        let mut hook = self.hook(name, OWNERS, vec![rule]);
        let is_another_client = format!(
            "!has(request.options.fieldManager) || request.options.fieldManager != '{FIELD_MANAGER}'"
        );
        hook.match_conditions = Some(vec![
            condition("has-owners", "has(object.metadata.ownerReferences)"),
            condition("is-another-client", is_another_client),
        ]);
        hook
    }

    fn hook(&self, name: &str, path: &str, rules: Vec<RuleWithOperations>) -> ValidatingWebhook {
        ValidatingWebhook {
            name: format!("{name}.keelwright.io"),
            client_config: client_config(self.url, path),
            rules: Some(rules),
            admission_review_versions: vec!["v1".into()],
            side_effects: "None".into(),
            failure_policy: Some("Fail".into()),
            timeout_seconds: Some(30),
            ..ValidatingWebhook::default()
        }
    }
}

/// In CEL: whether a Secret is being deleted that has the name of a key pair or a kubeconfig.
fn is_secret_of_a_cluster() -> String {
    let suffixes = Purpose::ALL.map(Purpose::suffix).join("|");
    format!("(request.kind.kind == 'Secret' && oldObject.metadata.name.matches('-({suffixes}|kubeconfig)$'))")
}

fn has_cluster_label() -> LabelSelector {
    let exists = LabelSelectorRequirement {
        key: labels::CLUSTER_NAME.into(),
        operator: "Exists".into(),
        values: None,
    };
    LabelSelector { match_expressions: Some(vec![exists]), match_labels: None }
}

fn condition(name: &str, expression: impl Into<String>) -> MatchCondition {
    MatchCondition { name: name.into(), expression: expression.into() }
}

fn rule(rules: &Rules, operations: &[&str]) -> RuleWithOperations {
    rule_for(&rules.group, &rules.version, &rules.plural, operations)
}

/// Requests at other versions are converted to this one first.
fn rule_for(group: &str, version: &str, plural: &str, operations: &[&str]) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(strings(&[group])),
        api_versions: Some(strings(&[version])),
        resources: Some(strings(&[plural])),
        operations: Some(strings(operations)),
        scope: None,
    }
}

fn rule_for_any_version(groups: &[&str], plurals: &[&str], operation: &str) -> RuleWithOperations {
    RuleWithOperations {
        api_groups: Some(strings(groups)),
        api_versions: Some(strings(&["*"])),
        resources: Some(strings(plurals)),
        operations: Some(strings(&[operation])),
        scope: None,
    }
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(ToString::to_string).collect()
}

fn metadata() -> ObjectMeta {
    ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }
}

/// Leaves out hooks with no rules. The API server drops an empty list, so every later apply would count as a change.
fn with_rules(hooks: impl IntoIterator<Item = ValidatingWebhook>) -> impl Iterator<Item = ValidatingWebhook> {
    hooks.into_iter().filter(|hook| hook.rules.as_ref().is_some_and(|rules| !rules.is_empty()))
}

/// Both types have the same fields but one, so every hook is built as a validating one.
fn into_mutating(hook: ValidatingWebhook) -> MutatingWebhook {
    MutatingWebhook {
        name: hook.name,
        client_config: hook.client_config,
        rules: hook.rules,
        admission_review_versions: hook.admission_review_versions,
        side_effects: hook.side_effects,
        failure_policy: hook.failure_policy,
        timeout_seconds: hook.timeout_seconds,
        match_conditions: hook.match_conditions,
        match_policy: hook.match_policy,
        namespace_selector: hook.namespace_selector,
        object_selector: hook.object_selector,
        reinvocation_policy: None,
    }
}
