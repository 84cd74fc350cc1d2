//! Other providers' kinds, reached through the Cluster API contracts alone.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::meta::{ContractRef, TemplateMeta};
use keelwright_api::{annotations, labels};
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::json;

/// The revision of the contract that a provider's kind follows, which decides where its fields are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    V1Beta1,
    V1Beta2,
}

/// An object of a provider's kind, at the newest API version that its CRD offers for the contract.
#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub object: Object,
    pub contract: Contract,
}

/// Why a reference leads nowhere, in words for a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    pub reference: ContractRef,
    pub kind_is_installed: bool,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ContractRef { api_group, kind, name } = &self.reference;
        write!(f, "{kind} {name} does not exist")?;
        if !self.kind_is_installed {
            write!(f, ": no installed provider serves {kind} in {api_group}")?;
        }
        Ok(())
    }
}

/// The name of a CRD that does not say which of its versions follows the contract.
#[derive(Debug, thiserror::Error)]
#[error(
    "the CRD {0} has no label cluster.x-k8s.io/v1beta2 or cluster.x-k8s.io/v1beta1 to name its API version"
)]
pub struct NoContract(String);

/// All that is needed of a CRD's metadata. Its annotations can hold a copy of its schemas.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Definition {
    name: String,
    labels: BTreeMap<String, String>,
}

pub fn resolve(reference: &ContractRef, crd: &Definition) -> Result<(Resource, Contract), NoContract> {
    let labelled = |label: &str| {
        let newest = newest(crd.labels.get(label)?)?;
        Some(Resource::named(&format!("{}/{newest}", reference.api_group), &reference.kind))
    };
    let current = labelled(labels::CONTRACT_V1BETA2).map(|resource| (resource, Contract::V1Beta2));
    current
        .or_else(|| labelled(labels::CONTRACT_V1BETA1).map(|resource| (resource, Contract::V1Beta1)))
        .ok_or_else(|| NoContract(crd.name.clone()))
}

/// Of the versions in a contract's label.
pub fn newest(versions: &str) -> Option<&str> {
    let versions = versions.split('_').filter(|version| !version.is_empty());
    versions.max_by_key(|version| kube::core::Version::parse(version).priority())
}

/// The contract that one API version of a kind follows.
pub fn of_version(version: &str, crd: &Definition) -> Option<Contract> {
    let lists = |label: &str| {
        crd.labels.get(label).is_some_and(|versions| versions.split('_').any(|listed| listed == version))
    };
    let contracts =
        [(labels::CONTRACT_V1BETA2, Contract::V1Beta2), (labels::CONTRACT_V1BETA1, Contract::V1Beta1)];
    contracts.into_iter().find_map(|(label, contract)| lists(label).then_some(contract))
}

/// The reference to the object called `name` that a template makes.
pub fn instance_of(template: &ContractRef, name: &str) -> ContractRef {
    ContractRef {
        api_group: template.api_group.clone(),
        kind: instance_kind(&template.kind).to_owned(),
        name: name.to_owned(),
    }
}

fn instance_kind(template_kind: &str) -> &str {
    template_kind.strip_suffix("Template").unwrap_or(template_kind)
}

/// A new object called `name`, with the template's `spec.template` as its metadata and spec.
pub fn instantiate(template: &Object, name: &str) -> Object {
    let TemplateMeta { labels, mut annotations } =
        template.field("/spec/template/metadata").unwrap_or_default();
    let Resource { group, kind, .. } = &template.resource;
    annotations.insert(annotations::CLONED_FROM_NAME.to_owned(), template.name().to_owned());
    annotations.insert(annotations::CLONED_FROM_GROUP_KIND.to_owned(), format!("{kind}.{group}"));
    Object {
        resource: Resource::named(&template.resource.api_version(), instance_kind(kind)),
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            namespace: template.metadata.namespace.clone(),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        },
        body: json!({ "spec": template.body.pointer("/spec/template/spec").unwrap_or(&json!({})) }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(labels: &[(&str, &str)]) -> Result<(String, Contract), NoContract> {
        let reference = ContractRef { api_group: "g.io".into(), kind: "Vm".into(), name: "a".into() };
        let labels =
            labels.iter().map(|(name, value)| (format!("cluster.x-k8s.io/{name}"), value.to_string()));
        let crd = Definition { labels: labels.collect(), ..Definition::default() };
        resolve(&reference, &crd).map(|(resource, contract)| (resource.api_version(), contract))
    }

    #[test]
    fn the_newest_version_of_the_newest_contract_is_used() {
        let both = resolved(&[("v1beta1", "v1"), ("v1beta2", "v1beta10_v1alpha1_v1beta2")]).unwrap();
        assert_eq!(both, ("g.io/v1beta10".into(), Contract::V1Beta2));
        assert_eq!(
            resolved(&[("v1beta1", "v1alpha3")]).unwrap(),
            ("g.io/v1alpha3".into(), Contract::V1Beta1)
        );
        assert!(matches!(resolved(&[("v1alpha4", "v1")]), Err(NoContract(_))));
    }

    #[test]
    fn an_instance_has_the_inner_spec_and_says_where_it_came_from() {
        let json = json!({
            "metadata": { "name": "small", "namespace": "ns", "labels": { "outer": "x" } },
            "spec": { "template": { "metadata": { "labels": { "inner": "y" } }, "spec": { "size": 1 } } },
        });
        let template = Object::from_json(Resource::named("g.io/v1", "VmTemplate"), json).unwrap();
        let instance = instantiate(&template, "vm-1");
        assert_eq!(instance.resource, Resource::named("g.io/v1", "Vm"));
        assert_eq!(instance.body, json!({ "spec": { "size": 1 } }));
        assert_eq!((instance.label("inner"), instance.label("outer")), (Some("y"), None));
        assert_eq!(instance.annotation(annotations::CLONED_FROM_GROUP_KIND), Some("VmTemplate.g.io"));
    }
}
