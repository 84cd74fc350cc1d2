//! Objects and kinds for tests, in few words.

use keelwright_object::{Object, Resource};
use serde_json::{Value, json};

use crate::catalog::Catalog;

/// The API version of each kind, whether it has namespaces, and a label of its CRD.
const KINDS: [(&str, &str, bool, &str); 17] = [
    ("Cluster", "cluster.x-k8s.io/v1beta2", true, ""),
    ("ClusterClass", "cluster.x-k8s.io/v1beta2", true, ""),
    ("Machine", "cluster.x-k8s.io/v1beta2", true, ""),
    ("MachineDrainRule", "cluster.x-k8s.io/v1beta2", true, ""),
    ("KubeadmConfig", "bootstrap.cluster.x-k8s.io/v1beta2", true, ""),
    ("ClusterResourceSet", "addons.cluster.x-k8s.io/v1beta2", true, ""),
    ("ClusterResourceSetBinding", "addons.cluster.x-k8s.io/v1beta2", true, ""),
    ("Template", "infrastructure.cluster.x-k8s.io/v1", true, ""),
    ("Identity", "infrastructure.cluster.x-k8s.io/v1", false, "clusterctl.cluster.x-k8s.io/move-hierarchy"),
    ("Host", "metal.example/v1", true, "clusterctl.cluster.x-k8s.io/move-hierarchy"),
    ("Certificate", "certificates.example/v1", true, ""),
    ("IPPool", "ipam.metal3.io/v1alpha1", true, ""),
    ("IPClaim", "ipam.metal3.io/v1alpha1", true, ""),
    (
        "GlobalInClusterIPPool",
        "ipam.cluster.x-k8s.io/v1alpha2",
        false,
        "clusterctl.cluster.x-k8s.io/move-hierarchy",
    ),
    ("IPAddressClaim", "ipam.cluster.x-k8s.io/v1beta2", true, ""),
    ("IPAddress", "ipam.cluster.x-k8s.io/v1beta2", true, ""),
    ("Provider", "clusterctl.cluster.x-k8s.io/v1alpha3", true, ""),
];

fn api_version(kind: &str) -> &'static str {
    KINDS.iter().find(|known| known.0 == kind).map_or("v1", |known| known.1)
}

/// One object a line: `Kind [namespace/]name [<OwnerKind/owner]... [{more YAML}]`. The namespace is `ns` by default.
pub(crate) fn objects(text: &str) -> Vec<Object> {
    let object = |line: &str| {
        let (head, more) = line.split_at(line.find('{').unwrap_or(line.len()));
        let words: Vec<_> = head.split_whitespace().collect();
        let (kind, (namespace, name)) = (words[0], words[1].split_once('/').unwrap_or(("ns", words[1])));
        let mut json = keelwright_manifest::yaml::parse(more).unwrap();
        json["metadata"]["name"] = name.into();
        json["metadata"]["uid"] = format!("uid-{name}").into();
        if !namespace.is_empty() {
            json["metadata"]["namespace"] = namespace.into();
        }
        let owner = |word: &&str| {
            let (kind, name) = word[1..].split_once('/').unwrap();
            json!({ "apiVersion": api_version(kind), "kind": kind, "name": name, "uid": format!("uid-{name}") })
        };
        if words.len() > 2 {
            json["metadata"]["ownerReferences"] = words[2..].iter().map(owner).collect();
        }
        Object::from_json(Resource::named(api_version(kind), kind), json).unwrap()
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(object).collect()
}

/// All the kinds above, after `edit` has seen each CRD.
pub(crate) fn catalog_with(edit: impl Fn(&mut Value)) -> Catalog {
    let crds = KINDS.map(|(kind, api_version, is_namespaced, label)| {
        let Resource { group, version, plural, .. } = Resource::named(api_version, kind);
        let mut crd = json!({
            "metadata": { "labels": { "cluster.x-k8s.io/provider": group.split('.').next() } },
            "spec": {
                "group": group,
                "names": { "kind": kind, "plural": plural },
                "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
                "versions": [{ "name": version, "served": true, "storage": true }],
            },
        });
        if !label.is_empty() {
            for label in [label, "clusterctl.cluster.x-k8s.io"] {
                crd["metadata"]["labels"][label] = "".into();
            }
        }
        edit(&mut crd);
        Object::from_json(Resource::named("apiextensions.k8s.io/v1", "CustomResourceDefinition"), crd)
            .unwrap()
    });
    Catalog::of(&crds)
}

pub(crate) fn catalog() -> Catalog {
    catalog_with(|_| {})
}
