//! Clusters whose objects were created by Cluster API's own topology controller.

use std::collections::BTreeMap;

use keelwright_api::bootstrap::KubeadmConfigTemplate;
use keelwright_api::cluster::{Cluster, Topology};
use keelwright_engine::Plan;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::{Value, json};

use super::current::ClusterObjects;

/// Such a Cluster has no inventory, so after a restore it waits for each group of workers in its topology. Returns the
/// names of the missing ones, by what a message calls them.
pub(super) fn missing_workers(
    cluster: &Cluster,
    topology: &Topology,
    objects: &ClusterObjects,
) -> BTreeMap<String, Vec<String>> {
    let mut missing = BTreeMap::<String, Vec<String>>::new();
    // A Cluster without a control plane is new.
    if cluster.spec.control_plane_ref.is_none() {
        return missing;
    }
    for entry in &topology.workers.machine_deployments {
        if objects.deployment(&entry.name).is_none() {
            missing.entry("worker group".into()).or_default().push(entry.name.clone());
        }
    }
    for entry in &topology.workers.machine_pools {
        if objects.pool(&entry.name).is_none() {
            missing.entry("pool".into()).or_default().push(entry.name.clone());
        }
    }
    missing
}

/// Cluster API removes an object's two finalizers one by one, and may have been stopped in between.
pub(super) fn drop_inherited_finalizer(
    plan: &mut Plan<Cluster>,
    object: &impl ApiObject,
    [own, topology]: [&str; 2],
) {
    if object.is_deleting() && !object.has_finalizer(own) && object.has_finalizer(topology) {
        plan.update(object, |object| {
            object.metadata_mut().finalizers.get_or_insert_default().retain(|name| name != topology)
        });
    }
}

/// A template's spec, without the defaults that only some releases and API versions store.
pub(super) fn normalized_spec(template: &Object) -> Value {
    let spec = &template.body["spec"];
    let stored = || {
        let ours = Resource::of::<KubeadmConfigTemplate>();
        let object =
            json!({ "apiVersion": template.resource.api_version(), "kind": ours.kind, "spec": spec });
        let object = keelwright_conversion::convert(object, &ours.api_version(), &|_, _| None).ok()?;
        serde_json::from_value(object).ok()
    };
    let typed = template.resource.is::<KubeadmConfigTemplate>().then(stored).flatten();
    let Some(KubeadmConfigTemplate { mut spec, .. }) = typed else { return spec.clone() };
    spec.template.spec = spec.template.spec.without_defaults();
    json!(spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_that_older_controllers_stored_mean_nothing() {
        let of = |spec| {
            let json = json!({ "spec": { "template": { "spec": spec } } });
            normalized_spec(&Object::from_json(Resource::of::<KubeadmConfigTemplate>(), json).unwrap())
        };
        let pulling = |policy| json!({ "format": "cloud-config", "joinConfiguration": { "nodeRegistration": { "imagePullPolicy": policy } } });
        assert_eq!(of(pulling("IfNotPresent")), of(json!({})));
        assert_ne!(of(pulling("Always")), of(json!({})));
        let appending = |flag| json!({ "files": [{ "path": "/a", "append": flag }] });
        assert_eq!(of(appending(json!(false))), of(appending(Value::Null)));
        assert_ne!(of(appending(json!(true))), of(appending(Value::Null)));
        assert_ne!(of(json!({ "format": "ignition" })), of(json!({})));
    }

    #[test]
    fn a_v1beta1_template_is_compared_by_what_it_means() {
        let of = |append: Value, timeout: &str| {
            let join = json!({ "discovery": { "timeout": timeout }, "nodeRegistration": { "kubeletExtraArgs": { "v": "2" } } });
            let spec = json!({ "files": [{ "path": "/a", "append": append }], "joinConfiguration": join });
            let resource = Resource::named("bootstrap.cluster.x-k8s.io/v1beta1", "KubeadmConfigTemplate");
            normalized_spec(
                &Object::from_json(resource, json!({ "spec": { "template": { "spec": spec } } })).unwrap(),
            )
        };
        assert_eq!(of(json!(false), "300s"), of(Value::Null, "5m"));
        assert_ne!(of(json!(true), "5m"), of(Value::Null, "5m"));
        assert_ne!(of(Value::Null, "6m"), of(Value::Null, "5m"));
    }
}
