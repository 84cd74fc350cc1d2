//! Adds to kubeadm's configuration what a node in a container needs, so that manifests need not.

use keelwright_cloud_config::kubeadm::{self, default_flag, field};
use keelwright_cloud_config::{Error, File};
use serde_json::{Value, json};

use super::Instance;

/// These checks examine the host, which a container cannot change.
const HOST_CHECKS: [&str; 4] =
    ["FileContent--proc-sys-net-bridge-bridge-nf-call-iptables", "NumCPU", "Swap", "SystemVerification"];

/// The disk and the swap are the host's, and an image that was collected may not be pullable.
const KUBELET_FLAGS: [(&str, &str); 3] = [
    ("eviction-hard", "nodefs.available<0%,nodefs.inodesFree<0%,imagefs.available<0%"),
    ("fail-swap-on", "false"),
    ("image-gc-high-threshold", "100"),
];

/// The cgroups that kind's images prepare.
const SYSTEMD_KUBELET_FLAGS: [(&str, &str); 2] =
    [("cgroup-root", "/kubelet"), ("runtime-cgroups", "/system.slice/containerd.service")];

pub(super) fn fit_to_container(file: &mut File, instance: &Instance) -> Result<(), Error> {
    kubeadm::edit(file, |documents| {
        let has = |kind: &str| documents.iter().any(|document| document["kind"] == kind);
        if has("InitConfiguration") && !has("KubeProxyConfiguration") {
            documents.push(
                json!({"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}),
            );
        }
        documents.iter_mut().try_for_each(|document| fit_document(document, instance))
    })
}

fn fit_document(document: &mut Value, instance: &Instance) -> Option<()> {
    let document = document.as_object_mut()?;
    match document.get("kind")?.as_str()? {
        "InitConfiguration" | "JoinConfiguration" => {
            let node = field(document, "nodeRegistration", json!({})).as_object_mut()?;
            ignore_host_checks(field(node, "ignorePreflightErrors", json!([])).as_array_mut()?);
            set_kubelet_flags(field(node, "kubeletExtraArgs", json!([])).as_array_mut()?, instance);
        }
        "KubeProxyConfiguration" => {
            // By default it would resize the host's conntrack table, and need CAP_SYS_RESOURCE.
            field(field(document, "conntrack", json!({})).as_object_mut()?, "maxPerCore", json!(0));
            field(document, "oomScoreAdj", json!(0));
        }
        _ => {}
    }
    Some(())
}

fn ignore_host_checks(ignored: &mut Vec<Value>) {
    // kubeadm refuses single checks beside `all`.
    if !ignored.iter().filter_map(Value::as_str).any(|check| check.eq_ignore_ascii_case("all")) {
        ignored.extend(HOST_CHECKS.map(Value::from));
    }
}

fn set_kubelet_flags(flags: &mut Vec<Value>, instance: &Instance) {
    // We do a cloud provider's work here. Told to wait for an external one, the Node would stay tainted.
    flags.retain(|flag| flag["name"] != "provider-id" && flag["name"] != "cloud-provider");
    let for_systemd: &[_] = if instance.systemd { &SYSTEMD_KUBELET_FLAGS } else { &[] };
    for (name, value) in KUBELET_FLAGS
        .into_iter()
        .chain(for_systemd.iter().copied())
        .chain([("provider-id", instance.provider_id)])
    {
        default_flag(flags, name, value);
    }
}
