//! `clusterctl`'s list of the providers in a management cluster, and the entries that stand for our controllers.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::labels;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::json;

use crate::SYSTEM_NAMESPACE;

pub const GROUP: &str = "clusterctl.cluster.x-k8s.io";
const VERSION: &str = "v1alpha3";
const PART_LABEL: (&str, &str) = ("clusterctl.cluster.x-k8s.io/core", "inventory");
const CLUSTER_API: &str = "v1.14.0";

/// One of Cluster API's providers, whose work a group of our controllers does.
pub struct Provider {
    pub group: &'static str,
    /// The name of its entry, and the value of [`labels::PROVIDER`] on its parts.
    pub name: &'static str,
    type_: &'static str,
    short_name: &'static str,
    /// The release whose API we serve. It must exist, because `clusterctl init` fetches its metadata. It is
    /// empty for a provider of our own.
    version: &'static str,
}

const fn provider([group, name, type_, short_name, version]: [&'static str; 5]) -> Provider {
    Provider { group, name, type_, short_name, version }
}

pub static BUILT_IN: [Provider; 8] = [
    provider(["fleet", "cluster-api", "CoreProvider", "cluster-api", CLUSTER_API]),
    provider(["kubeadm", "bootstrap-kubeadm", "BootstrapProvider", "kubeadm", CLUSTER_API]),
    provider(["kubeadm", "control-plane-kubeadm", "ControlPlaneProvider", "kubeadm", CLUSTER_API]),
    provider(["dev", "infrastructure-docker", "InfrastructureProvider", "docker", CLUSTER_API]),
    provider(["hosts", "infrastructure-hosts", "InfrastructureProvider", "hosts", ""]),
    provider(["openstack", "infrastructure-openstack", "InfrastructureProvider", "openstack", "v0.15.0"]),
    provider(["ipam", "ipam-in-cluster", "IPAMProvider", "in-cluster", "v1.1.0"]),
    provider(["ipam", "ipam-metal3", "IPAMProvider", "metal3", "v1.14.0"]),
];

impl Provider {
    /// Whether it gets an entry. `clusterctl` fails on one whose releases it cannot find.
    pub fn is_listed(&self) -> bool {
        !self.version.is_empty()
    }

    pub fn entry(&self) -> Object {
        let labels = [PART_LABEL, (labels::CLUSTERCTL, ""), (labels::PROVIDER, self.name)];
        let metadata = ObjectMeta {
            name: Some(self.name.into()),
            namespace: Some(SYSTEM_NAMESPACE.into()),
            labels: Some(labels.map(|(name, value)| (name.into(), value.into())).into()),
            ..ObjectMeta::default()
        };
        let body = json!({ "providerName": self.short_name, "type": self.type_, "version": self.version });
        Object { resource: resource(), metadata, body }
    }
}

pub fn resource() -> Resource {
    Resource::named(&format!("{GROUP}/{VERSION}"), "Provider")
}

/// Whether an entry stands for our controllers.
pub fn is_ours(entry: &Object) -> bool {
    entry.resource == resource()
        && entry.namespace() == SYSTEM_NAMESPACE
        && BUILT_IN.iter().any(|provider| provider.name == entry.name())
}

/// It lacks [`labels::CLUSTERCTL`], so that no tool moves the entries.
pub fn crd() -> CustomResourceDefinition {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let column =
        |name: &str, type_: &str, path: &str| json!({ "name": name, "type": type_, "jsonPath": path });
    let schema = json!({
        "type": "object",
        "description": "Tells clusterctl that this management cluster has a provider.",
        "properties": {
            "providerName": text("The name that `clusterctl init` takes, such as `kubeadm`."),
            "type": text("What it provides, such as `InfrastructureProvider`."),
            "version": text("Its release. `clusterctl move` needs one at least as new in the target."),
            "watchedNamespace": text("Has no effect. Old releases of clusterctl set it."),
        },
    });
    let columns = [
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Type", "string", ".type"),
        column("Provider", "string", ".providerName"),
        column("Version", "string", ".version"),
    ];
    let definition = json!({
        "metadata": { "name": format!("providers.{GROUP}"), "labels": { PART_LABEL.0: PART_LABEL.1 } },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": "Provider", "plural": "providers", "singular": "provider", "categories": ["cluster-api"] },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "schema": { "openAPIV3Schema": schema },
                "additionalPrinterColumns": columns,
            }],
        },
    });
    serde_json::from_value(definition).expect("the JSON above has the shape of a CRD")
}
