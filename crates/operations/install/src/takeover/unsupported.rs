//! What Cluster API's controllers honour and ours would not. The rules are those of our schemas, our admission and
//! our controllers, asked ahead of time.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::chain;
use keelwright_api::dev::DevCluster;
use keelwright_engine::Shard;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_manifest::{Schemas, Source};
use keelwright_object::{ApiObject, Object};
use serde_json::{Value, json};

use super::items;
use crate::error::some_of;

/// The flags of their manager that ours, within `shard`, would not have.
pub(super) fn flags(part: &Object, shard: &Shard) -> Vec<String> {
    let known = [
        ("--namespace", shard.namespace.as_deref(), "Keelwright would look after other namespaces"),
        (
            "--watch-filter",
            shard.watch_filter.as_deref(),
            "give Keelwright the same, or it looks after other objects",
        ),
    ];
    let finding = |(word, value): (&str, &str)| {
        let (flag, ours, consequence) = known.iter().find(|(flag, ..)| *flag == word)?;
        (*ours != Some(value)).then(|| format!("{part:?} has {flag}: {consequence}"))
    };
    flag_values(part).into_iter().filter_map(finding).collect()
}

/// The keys that their manager carries to Nodes and ours would not. `ours` are flags as `--NAME=VALUE`.
pub(super) fn node_sync(part: &Object, ours: &[String]) -> Vec<String> {
    let finding = |(flag, value): (&str, &str)| {
        let given = ours.iter().filter_map(|own| own.strip_prefix(flag)?.strip_prefix('='));
        let given: Vec<&str> = given.flat_map(|list| list.split(',')).collect();
        let is_lacking = flag.starts_with("--additional-sync-machine-")
            && value.split(',').any(|each| !given.contains(&each));
        is_lacking.then(|| {
            format!(
                "{part:?} has {flag}={value}: give Keelwright the same, or new Nodes will lack those keys"
            )
        })
    };
    flag_values(part).into_iter().filter_map(finding).collect()
}

/// Each word of a Deployment's command line, with the value that follows it unless that is empty.
fn flag_values(part: &Object) -> Vec<(&str, &str)> {
    if !part.resource.is::<Deployment>() {
        return Vec::new();
    }
    let containers = items(&part.body["spec"]["template"]["spec"]["containers"]);
    let words =
        containers.flat_map(|container| items(&container["command"]).chain(items(&container["args"])));
    let words = words.filter_map(Value::as_str).flat_map(|word| word.splitn(2, '='));
    let words: Vec<&str> = words.collect();
    words.iter().copied().zip(words.iter().copied().skip(1)).filter(|(_, value)| !value.is_empty()).collect()
}

/// For the objects of a kind that we lack.
pub(super) fn kind(objects: &[Object]) -> String {
    let names: Vec<_> = objects.iter().map(|object| format!("{object:?}")).collect();
    format!("{}: no controller will look after this kind", some_of(&names))
}

pub(super) struct Inspector {
    schemas: Schemas,
}

impl Inspector {
    pub(super) fn of<'a>(crds: impl Iterator<Item = &'a CustomResourceDefinition>) -> Self {
        Self { schemas: Schemas::new(&crds.map(|crd| json!(crd)).collect::<Vec<_>>()) }
    }

    /// `stored` is the object in the version that we store.
    pub(super) fn problems(&self, object: &Object, stored: &Value) -> Vec<String> {
        let kind = &object.resource;
        let refusal = chain::validate(kind, &chain::request(None, Some(stored))).err();

        let mut problems = self.fields_at_risk(object);
        problems.extend(refusal.map(|refusal| refusal.to_string()));
        problems.extend(keelwright_kubeadm::objection(stored));
        if kind.is::<DevCluster>() && object.annotation(STATE_ANNOTATION).is_none() {
            problems
                .push("the containers or the simulation that another controller made are not adopted".into());
        }
        problems
    }

    /// The API server drops the fields that our schema lacks.
    fn fields_at_risk(&self, object: &Object) -> Vec<String> {
        let without_status = json!({
            "apiVersion": object.resource.api_version(),
            "kind": object.resource.kind,
            "metadata": { "name": object.name() },
            "spec": object.body["spec"],
        });
        let source = Source { name: String::new(), text: without_status.to_string() };
        match keelwright_manifest::parse(source, |_| Vec::new()) {
            Ok(documents) => {
                let problems = documents.iter().flat_map(|document| self.schemas.check(document));
                problems.map(|problem| problem.without_place()).collect()
            }
            Err(problems) => vec![format!("it was not checked: {problems}")],
        }
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;

    use super::*;
    use crate::manifests::tests::SAMPLE;

    fn problems(group: &str, kind: &str, spec: Value) -> String {
        let resource = Resource::named(&format!("{group}cluster.x-k8s.io/v1beta2"), kind);
        let crd = SAMPLE.iter().find(|crd| crd.body["spec"]["names"]["kind"] == kind).unwrap();
        let json = json!({ "metadata": { "name": "a" }, "spec": spec, "status": { "novel": 1 } });
        let object = Object::from_json(resource, json).unwrap();
        Inspector::of([crd.parse().unwrap()].iter()).problems(&object, &json!(object)).join("; ")
    }

    #[test]
    fn a_field_that_would_be_dropped_is_named() {
        let mut spec = json!({ "infrastructureRef": { "apiGroup": "a.test", "kind": "A", "name": "a" } });
        assert_eq!(problems("", "Cluster", spec.clone()), "");
        spec["novel"] = 1.into();
        assert_eq!(problems("", "Cluster", spec), "spec.novel: unknown field");
    }

    #[test]
    fn what_admission_or_a_controller_would_refuse_is_named() {
        let template =
            json!({ "templateRef": { "apiVersion": "a.test/v1", "kind": "ATemplate", "name": "a" } });
        let patch = json!({ "name": "p", "external": { "generatePatchesExtension": "e" } });
        let class = json!({ "infrastructure": template, "controlPlane": template, "patches": [patch] });
        assert!(problems("", "ClusterClass", class).starts_with("spec.patches[0].external: "));

        let control_plane = |version| {
            let machines =
                json!({ "infrastructureRef": { "apiGroup": "a.test", "kind": "ATemplate", "name": "a" } });
            let spec = json!({ "version": version, "replicas": 1, "machineTemplate": { "spec": machines } });
            problems("controlplane.", "KubeadmControlPlane", spec)
        };
        assert_eq!(control_plane("v1.31.0"), "");
        assert!(control_plane("v1.30.9").contains("only v1.31 and newer"));
        assert!(
            problems("infrastructure.", "DevCluster", json!({ "backend": { "docker": {} } }))
                .contains("not adopted")
        );
    }
}
