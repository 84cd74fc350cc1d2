//! The objects of an installation.

mod permissions;
#[cfg(test)]
pub(crate) mod tests;
mod workload;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Namespace, Service, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_admission::Guard;
use keelwright_admission::registration::{NAME, Registration, installed_crds};
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE};
use keelwright_engine::Shard;
use keelwright_object::{ApiObject, Kind, Object, Resource};
use serde_json::Value;

pub(crate) const DOCKER_VOLUME: &str = "docker";
/// On every object of an installation, with the value [`NAME`].
pub(crate) const NAME_LABEL: &str = "app.kubernetes.io/name";
pub(crate) const VERSION_LABEL: &str = "app.kubernetes.io/version";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The choices that shape an installation.
pub struct Installation {
    pub image: String,
    pub docker_socket: Option<DockerSocket>,
    /// The groups of controllers that the image runs.
    pub groups: Vec<&'static str>,
    pub guards: Vec<Guard>,
    pub left_out: LeftOut,
    pub shard: Shard,
    /// Further flags for `run` in the pods, each as `--name` or `--name=value`.
    pub flags: Vec<String>,
}

/// The Docker host's socket, as the nodes see it.
pub struct DockerSocket {
    pub path: &'static str,
    /// The group that may use it.
    pub group: u32,
}

impl Installation {
    /// In an order in which they can be applied. They hold no key or certificate, and are the same each time.
    pub fn manifests(&self) -> Vec<Object> {
        let mut crds = installed_crds();
        crds.retain(|crd| !self.left_out.has(crd.name()));
        let registration = Registration { url: None, guards: &self.guards, left_out: &self.left_out };
        let mut objects = vec![self.namespace()];
        objects.extend(crds.iter().map(Object::of));
        objects.extend(permissions::objects(&crds));
        objects.extend([workload::service(), workload::deployment(self), workload::disruption_budget()]);
        objects.extend(
            [Object::of(&registration.mutating()), Object::of(&registration.validating())].map(with_scopes),
        );
        for object in &mut objects {
            object.set_label(NAME_LABEL, NAME);
            object.set_label(VERSION_LABEL, VERSION);
        }
        objects
    }

    pub(crate) fn leases(&self) -> Vec<String> {
        self.groups.iter().map(|group| self.shard.lease_name(group)).collect()
    }

    fn namespace(&self) -> Object {
        let mut namespace =
            Object::of(&Namespace { metadata: named(SYSTEM_NAMESPACE), ..Namespace::default() });
        // No lesser level allows a path of the host.
        let level = if self.docker_socket.is_some() { "privileged" } else { "restricted" };
        namespace.set_label("pod-security.kubernetes.io/enforce", level);
        namespace
    }
}

/// Server-side apply treats a webhook's rules as one field. If the server defaulted the scope, the next apply would
/// conflict.
fn with_scopes(mut configuration: Object) -> Object {
    let hooks = configuration.body["webhooks"].as_array_mut().into_iter().flatten();
    for rule in hooks.filter_map(|hook| hook["rules"].as_array_mut()).flatten() {
        rule["scope"] = "*".into();
    }
    configuration
}

/// Every kind that any release has installed, in the order of removal. An entry must stay here after its last
/// object is dropped from the manifests, or upgrades would leave that object behind.
pub(crate) fn kinds() -> [Resource; 11] {
    [
        Resource::of::<ValidatingWebhookConfiguration>(),
        Resource::of::<MutatingWebhookConfiguration>(),
        Resource::of::<PodDisruptionBudget>(),
        Resource::of::<Deployment>(),
        Resource::of::<Service>(),
        Resource::of::<ClusterRoleBinding>(),
        Resource::of::<RoleBinding>(),
        Resource::of::<ClusterRole>(),
        Resource::of::<Role>(),
        Resource::of::<ServiceAccount>(),
        Resource::of::<CustomResourceDefinition>(),
    ]
}

pub(crate) fn is_webhook_configuration(object: &Object) -> bool {
    object.resource.is::<MutatingWebhookConfiguration>()
        || object.resource.is::<ValidatingWebhookConfiguration>()
}

pub(crate) fn cluster_scoped<K: Kind>(name: &str, body: Value) -> Object {
    Object { resource: Resource::of::<K>(), metadata: named(name), body }
}

/// The metadata of an object that is named after the installation, in its namespace.
fn own_metadata() -> ObjectMeta {
    ObjectMeta { namespace: Some(SYSTEM_NAMESPACE.into()), ..named(NAME) }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() }
}

pub(crate) fn namespaced<K: Kind>(body: Value) -> Object {
    Object { resource: Resource::of::<K>(), metadata: own_metadata(), body }
}
