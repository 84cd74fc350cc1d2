//! kubeadm's configuration documents, in the format v1beta4.
//!
//! The API's fields are kubeadm's own, except that the API counts durations in seconds or days, and leaves
//! the cluster's name, networks and version to the Cluster and the Machine.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Taint;
use keelwright_api::bootstrap::{
    ClusterConfiguration, DiscoveryKubeconfig, InitConfiguration, JoinConfiguration,
};
use keelwright_api::cluster::{Cluster, NetworkRanges};
use keelwright_api::taints;
use keelwright_api::version::KubernetesVersion;
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::render::compact;

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

pub(super) fn cluster(
    config: &ClusterConfiguration,
    cluster: &Cluster,
    endpoint: &str,
    version: &KubernetesVersion,
) -> Value {
    let network = &cluster.spec.cluster_network;
    let subnets = |ranges: &Option<NetworkRanges>| ranges.as_ref().map(|ranges| ranges.cidr_blocks.join(","));
    let mut document = document("ClusterConfiguration", json!(config));
    document["clusterName"] = json!(cluster.name());
    document["kubernetesVersion"] = json!(version.to_string());
    document["controlPlaneEndpoint"] = json!(config.control_plane_endpoint.as_deref().unwrap_or(endpoint));
    document["networking"] = compact(json!({
        "dnsDomain": network.service_domain,
        "podSubnet": subnets(&network.pods),
        "serviceSubnet": subnets(&network.services),
    }));
    convert_durations(Some(&mut document));
    compact(document)
}

pub(super) fn init(config: &InitConfiguration) -> Value {
    let mut document = document("InitConfiguration", json!(config));
    convert_durations(document.get_mut("timeouts"));
    for token in document.get_mut("bootstrapTokens").and_then(Value::as_array_mut).into_iter().flatten() {
        convert_durations(Some(token));
    }
    document
}

pub(super) fn join(mut config: JoinConfiguration, is_control_plane: bool) -> Value {
    if is_control_plane {
        config.control_plane.get_or_insert_default();
    } else {
        let taints = config.node_registration.taints.get_or_insert_default();
        if !taints.iter().any(|taint| taint.key == taints::UNINITIALIZED && taint.effect == "NoSchedule") {
            taints.push(Taint {
                key: taints::UNINITIALIZED.into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
        }
    }
    let mut document = document("JoinConfiguration", json!(config));
    convert_durations(document.get_mut("timeouts"));
    document
}

/// The kubeconfig for discovery by file. It defaults to the cluster's own endpoint and CA.
pub(super) fn discovery_kubeconfig(config: DiscoveryKubeconfig, endpoint: &str, authority: &str) -> Value {
    let DiscoveryKubeconfig { cluster, user } = config;
    // Kubernetes clients refuse a CA together with the order to ignore it.
    let verifies = cluster.insecure_skip_tls_verify != Some(true);
    let authority =
        cluster.certificate_authority_data.or_else(|| verifies.then(|| BASE64_STANDARD.encode(authority)));
    let cluster = compact(json!({
        "server": cluster.server.unwrap_or_else(|| format!("https://{endpoint}")),
        "certificate-authority-data": authority,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "proxy-url": cluster.proxy_url,
    }));
    let exec = user.exec.map(|mut exec| {
        exec.api_version.get_or_insert_with(|| "client.authentication.k8s.io/v1".to_owned());
        let mut exec = json!(exec);
        exec["interactiveMode"] = json!("Never");
        exec
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "default", "cluster": cluster }],
        "users": [{ "name": "default", "user": compact(json!({ "auth-provider": user.auth_provider, "exec": exec })) }],
        "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "default" } }],
        "current-context": "default",
    })
}

fn document(kind: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = json!(API_VERSION);
    fields["kind"] = json!(kind);
    fields
}

/// Turns members such as `ttlSeconds: 90` and `periodDays: 2` into `ttl: 90s` and `period: 48h`.
fn convert_durations(object: Option<&mut Value>) {
    let Some(Value::Object(members)) = object else { return };
    let convert = |(name, value): (String, Value)| match (
        name.strip_suffix("Seconds"),
        name.strip_suffix("Days"),
        value.as_i64(),
    ) {
        (Some(stem), _, Some(seconds)) => (stem.to_owned(), json!(format!("{seconds}s"))),
        (_, Some(stem), Some(days)) => (stem.to_owned(), json!(format!("{}h", days.saturating_mul(24)))),
        _ => (name, value),
    };
    *members = std::mem::take(members).into_iter().map(convert).collect();
}
