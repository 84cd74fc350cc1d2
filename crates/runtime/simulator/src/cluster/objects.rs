//! The objects that kubeadm and a kubelet would make.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use keelwright_api::labels::NODE_ROLE_CONTROL_PLANE;
use keelwright_object::Resource;
use serde_json::{Value, json};

use super::{Host, Stage};
use crate::json;

pub(super) const SYSTEM: &str = "kube-system";
pub(super) const ETCD: &str = "etcd";
pub(super) const API_SERVER: &str = "kube-apiserver";
pub(super) const SCHEDULER: &str = "kube-scheduler";
pub(super) const ETCD_VERSION: &str = "3.6.5";
/// The static pods of a control plane machine, and the stage at which each starts.
pub(super) const COMPONENTS: [(&str, Stage); 4] = [
    (ETCD, Stage::Etcd),
    (API_SERVER, Stage::ApiServer),
    ("kube-controller-manager", Stage::ApiServer),
    (SCHEDULER, Stage::ApiServer),
];

pub(super) fn node(host: &Host) -> Value {
    let capacity = json!({ "cpu": "4", "memory": "16Gi", "pods": "110" });
    let mut node = json!({
        "metadata": { "name": host.name, "labels": { "kubernetes.io/os": "linux" } },
        "spec": { "providerID": host.provider_id },
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [
                { "type": "InternalIP", "address": host.address().to_string() },
                { "type": "Hostname", "address": host.name },
            ],
            "nodeInfo": {
                "machineID": host.identity, "systemUUID": host.identity, "bootID": host.identity,
                "kubeletVersion": host.version, "kubeProxyVersion": "",
                "operatingSystem": "linux", "architecture": "amd64",
                "osImage": "Simulated", "kernelVersion": "simulated", "containerRuntimeVersion": "simulated",
            },
        },
    });
    let hostname = host.name.get(..63).unwrap_or(&host.name).trim_end_matches(['-', '.']);
    node["metadata"]["labels"]["kubernetes.io/hostname"] = hostname.into();
    if host.is_control_plane {
        node["metadata"]["labels"][NODE_ROLE_CONTROL_PLANE] = "".into();
        node["spec"]["taints"] = json!([{ "key": NODE_ROLE_CONTROL_PLANE, "effect": "NoSchedule" }]);
    }
    node
}

/// As a kubelet reports them, or as the node controller does once the kubelet is silent.
pub(super) fn node_conditions(is_powered: bool, now: Timestamp) -> Value {
    let healthy = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
        ("Ready", "True", "KubeletReady"),
    ];
    let conditions = healthy.map(|(type_, status, reason)| {
        let (status, reason, message) = if is_powered {
            (status, reason, None)
        } else {
            ("Unknown", "NodeStatusUnknown", Some("Kubelet stopped posting node status."))
        };
        json!({
            "type": type_, "status": status, "reason": reason, "message": message,
            "lastHeartbeatTime": json::time(now), "lastTransitionTime": json::time(now),
        })
    });
    json!(conditions)
}

pub(super) fn static_pod_name(component: &str, node: &str) -> String {
    format!("{component}-{node}")
}

pub(super) fn static_pod(component: &str, host: &Host) -> Value {
    let tag = if component == ETCD { format!("{ETCD_VERSION}-0") } else { host.version.clone() };
    json!({
        "metadata": {
            "namespace": SYSTEM,
            "name": static_pod_name(component, &host.name),
            "labels": { "component": component, "tier": "control-plane" },
            "annotations": { "kubernetes.io/config.mirror": host.identity, "kubernetes.io/config.source": "file" },
        },
        "spec": { "nodeName": host.name, "hostNetwork": true, "containers": [container(component, &tag)] },
    })
}

/// The image names no registry, since nothing is ever pulled.
fn container(name: &str, tag: &str) -> Value {
    json!({ "name": name, "image": format!("simulated.invalid/{name}:{}", tag.replace('+', "_")) })
}

/// What `kubeadm init` leaves in a cluster, as far as a control plane's controller looks at it.
pub(super) fn initial(version: &str) -> Vec<(Resource, Value)> {
    let workload = |name: &str, app: &str, tag: &str| {
        let labels = json!({ "k8s-app": app });
        json!({
            "metadata": { "namespace": SYSTEM, "name": name, "labels": labels },
            "spec": {
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": { "containers": [container(name, tag)] } },
            },
        })
    };
    let config_map = |name: &str, key: &str, text: &str| {
        (
            Resource::of::<ConfigMap>(),
            json!({ "metadata": { "namespace": SYSTEM, "name": name }, "data": { key: text } }),
        )
    };
    let configuration = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: {version}\n"
    );
    let namespaces = ["default", "kube-node-lease", "kube-public", SYSTEM]
        .map(|name| (Resource::of::<Namespace>(), json!({ "metadata": { "name": name } })));
    let system = [
        config_map("kubeadm-config", "ClusterConfiguration", &configuration),
        config_map("coredns", "Corefile", ".:53 {\n    kubernetes cluster.local\n}\n"),
        (Resource::of::<DaemonSet>(), workload("kube-proxy", "kube-proxy", version)),
        (Resource::of::<Deployment>(), workload("coredns", "kube-dns", "v1.12.1")),
    ];
    namespaces.into_iter().chain(system).collect()
}
