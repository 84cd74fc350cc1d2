//! The settings that a joining control plane node takes from its cluster, and not from its bootstrap data.
//!
//! The ConfigMap `kubelet-config` needs nothing: every supported release reads the same one.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::bootstrap::ClusterConfiguration;
use keelwright_api::version::KubernetesVersion;
use keelwright_engine::{Wait, Write};
use keelwright_manifest::yaml;
use serde_json::{Map, Value, json};

use super::ControlPlanePlan;
use super::adoption::as_built::LOCAL_KUBELET_GATE;
use super::assessment::{AssessedReplica, Assessment};
use super::versions::is_upgrading;
use crate::bootstrap::supported_version;
use crate::reasons;

pub(super) const KUBEADM_CONFIG: &str = "kubeadm-config";
/// Newer kubeadm gives the API server a client certificate for kubelets that has no rights without this.
pub(super) const KUBELET_ACCESS: &str = "kubeadm:apiserver-kubelet-client";

pub(super) const KEY: &str = "ClusterConfiguration";
/// What the spec decides, also by leaving it out. The rest is fixed when the cluster is made. All that
/// differs between kubeadm's v1beta3 and v1beta4 is in here, so replacing these also converts the document.
const MANAGED: [&str; 7] =
    ["apiServer", "controllerManager", "scheduler", "etcd", "dns", "featureGates", "encryptionAlgorithm"];

/// What is wrong with the ConfigMap [`KUBEADM_CONFIG`].
#[derive(Debug, thiserror::Error)]
enum ConfigMapError {
    #[error("is missing")]
    Missing,
    #[error("has no YAML object under the key {KEY}")]
    NoDocument,
    #[error("cannot be rewritten: {0}")]
    Rewrite(String),
}

/// The spec's cluster configuration, with what this version needs on top.
pub(super) fn for_version(
    config: &ClusterConfiguration,
    version: &KubernetesVersion,
) -> ClusterConfiguration {
    let mut config = config.clone();
    // A kubelet must not talk to an older API server than its own. From v1.33 kubeadm sees to that unasked,
    // but for as long as the gate exists, Cluster API's controller replaces a Machine that does not spell it out.
    if (version.major(), version.minor()) < (1, 36) {
        config.feature_gates.entry(LOCAL_KUBELET_GATE.to_owned()).or_insert(true);
    }
    config
}

/// Makes the cluster say what the spec says. No Machine may be joining, or it would get a mixture.
pub(super) fn publish(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    let Assessment { control_plane, .. } = *assessment;
    let workload = assessment.workload()?;
    let spec = &control_plane.spec.kubeadm_config_spec;
    let version = supported_version(spec, Some(&control_plane.spec.version))?;
    let unusable = |cause: ConfigMapError| {
        let message = format!("ConfigMap kube-system/{KUBEADM_CONFIG} in the cluster {cause}; repair it");
        Wait::new(reasons::KUBEADM_CONFIG_UNUSABLE, message)
    };
    let config_map = workload.kubeadm_config.as_ref().ok_or_else(|| unusable(ConfigMapError::Missing))?;
    let wanted = for_version(&spec.cluster_configuration, &version);
    if let Some(text) = revised(config_map, &wanted, &version).map_err(unusable)? {
        plan.in_workload(Write::update(config_map, |config_map| {
            config_map.data.get_or_insert_default().insert(KEY.to_owned(), text);
        }));
    }

    let is_upgrade = is_upgrading(assessment.replicas.iter().map(AssessedReplica::machine), control_plane);
    // Some v1.37 node made the binding in any cluster that has come further.
    if is_upgrade && !workload.has_kubelet_access && (version.major(), version.minor()) < (1, 38) {
        plan.in_workload(Write::create(&kubelet_access()));
    }
    Ok(())
}

/// The new text, if the present one means something else.
fn revised(
    config_map: &ConfigMap,
    wanted: &ClusterConfiguration,
    version: &KubernetesVersion,
) -> Result<Option<String>, ConfigMapError> {
    let text = config_map.data.as_ref().and_then(|data| data.get(KEY));
    let Some(Ok(Value::Object(live))) = text.map(|text| yaml::parse(text)) else {
        return Err(ConfigMapError::NoDocument);
    };
    let mut document = live.clone();
    let mut fields = json!(wanted);
    // The spec has no such field.
    if let Some(disabled) = live.get("dns").and_then(|dns| dns.get("disabled")) {
        fields["dns"]["disabled"] = disabled.clone();
    }
    for name in MANAGED {
        put(&mut document, name, fields.get(name).cloned());
    }
    let hours = wanted.certificate_validity_period_days.map(|days| i64::from(days) * 24);
    put(&mut document, "certificateValidityPeriod", hours.map(|hours| json!(format!("{hours}h0m0s"))));
    document.extend(wanted.image_repository.iter().map(|name| ("imageRepository".to_owned(), json!(name))));
    document.insert("apiVersion".to_owned(), json!("kubeadm.k8s.io/v1beta4"));
    document.insert("kubernetesVersion".to_owned(), json!(version.to_string()));
    (document != live)
        .then(|| yaml::to_string(&document).map_err(|error| ConfigMapError::Rewrite(error.to_string())))
        .transpose()
}

fn put(document: &mut Map<String, Value>, name: &str, value: Option<Value>) {
    match value {
        Some(value) => document.insert(name.to_owned(), value),
        None => document.remove(name),
    };
}

fn kubelet_access() -> ClusterRoleBinding {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let user = Subject {
        api_group: Some(GROUP.into()),
        kind: "User".into(),
        name: "kube-apiserver-kubelet-client".into(),
        namespace: None,
    };
    ClusterRoleBinding {
        metadata: ObjectMeta { name: Some(KUBELET_ACCESS.into()), ..ObjectMeta::default() },
        role_ref: RoleRef {
            api_group: GROUP.into(),
            kind: "ClusterRole".into(),
            name: "system:kubelet-api-admin".into(),
        },
        subjects: Some(vec![user]),
    }
}
