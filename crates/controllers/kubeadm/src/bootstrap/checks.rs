//! Faults in a spec that would otherwise show only on the host, or not at all.

use std::collections::BTreeSet;

use keelwright_api::bootstrap::{ClusterConfiguration, EncryptionAlgorithm, Format, KubeadmConfigSpec};
use keelwright_api::version::KubernetesVersion;
use keelwright_engine::Wait;

use super::ignition;
use super::render::{invalid, mode};
use super::sources::is_template;
use crate::reasons;

/// The first release whose kubeadm reads the configuration format v1beta4.
const OLDEST_MINOR: u64 = 31;

/// The spec without what `kubeadm init` or `kubeadm join` never reads, so that a fault there stops no Machine.
pub(super) fn read_by_kubeadm(spec: &KubeadmConfigSpec, is_init: bool) -> KubeadmConfigSpec {
    let mut spec = spec.clone();
    if is_init {
        spec.join_configuration = Default::default();
    } else {
        (spec.cluster_configuration, spec.init_configuration) = Default::default();
    }
    spec
}

/// The Kubernetes version, if data can be made for it from this spec.
pub(crate) fn supported_version(
    spec: &KubeadmConfigSpec,
    version: Option<&str>,
) -> Result<KubernetesVersion, Wait> {
    let version = version.ok_or_else(|| invalid("The Machine", "needs a spec.version"))?;
    let version = KubernetesVersion::parse(version)
        .map_err(|error| Wait::new(reasons::INVALID_CONFIGURATION, error))?;
    let is_before = |minor| (version.major(), version.minor()) < (1, minor);
    if is_before(OLDEST_MINOR) {
        let message =
            format!("spec.version is {version}, but only v1.{OLDEST_MINOR} and newer are supported");
        return Err(Wait::new(reasons::NOT_SUPPORTED, message));
    }
    if is_before(34)
        && let Some(field) = new_in_1_34(&spec.cluster_configuration)
    {
        let message =
            format!("clusterConfiguration.{field} needs v1.34 or newer, but the version is {version}");
        return Err(Wait::new(reasons::NOT_SUPPORTED, message));
    }
    check(spec)?;
    Ok(version)
}

/// Why no Machine could be bootstrapped for this control plane, from this template or for these workers.
pub fn objection(object: &serde_json::Value) -> Option<String> {
    let config = |pointer| serde_json::from_value::<KubeadmConfigSpec>(object.pointer(pointer)?.clone()).ok();
    let (spec, machine) = (&object["spec"], &object["spec"]["template"]["spec"]);
    let wait = match object["kind"].as_str()? {
        "KubeadmControlPlane" => supported_version(
            &config("/spec/kubeadmConfigSpec").unwrap_or_default(),
            spec["version"].as_str(),
        )
        .err(),
        "KubeadmConfigTemplate" => check(&read_by_kubeadm(&config("/spec/template/spec")?, false)).err(),
        _ if machine["bootstrap"]["configRef"]["kind"].as_str()?.starts_with("KubeadmConfig") => {
            supported_version(&KubeadmConfigSpec::default(), machine["version"].as_str()).err()
        }
        _ => None,
    };
    wait.map(|wait| wait.message)
}

fn new_in_1_34(config: &ClusterConfiguration) -> Option<String> {
    if config.encryption_algorithm == Some(EncryptionAlgorithm::EcdsaP384) {
        return Some("encryptionAlgorithm ECDSA-P384".to_owned());
    }
    let environments = [
        ("apiServer", &config.api_server.extra_envs),
        ("controllerManager", &config.controller_manager.extra_envs),
        ("scheduler", &config.scheduler.extra_envs),
        ("etcd.local", &config.etcd.local.extra_envs),
    ];
    environments.into_iter().find_map(|(component, variables)| {
        let index = variables.iter().position(|variable| variable.value_from.file_key_ref.is_some())?;
        Some(format!("{component}.extraEnvs[{index}].valueFrom.fileKeyRef"))
    })
}

fn check(spec: &KubeadmConfigSpec) -> Result<(), Wait> {
    // Admission refuses these too, but the webhook may be another implementation's.
    if let Some((field, cause)) = spec.format_conflicts().first() {
        return Err(invalid(field, cause));
    }
    for file in &spec.files {
        // cloud-init would fall back to a mode that lets everyone read the file.
        mode(file)?;
    }
    let mut disks = BTreeSet::new();
    if let Some(index) = spec.disk_setup.partitions.iter().position(|disk| !disks.insert(&disk.device)) {
        let field = format!("diskSetup.partitions[{index}].device");
        return Err(invalid(&field, "repeats an earlier one; give each disk one entry"));
    }
    // kubeadm gives every token a default lifetime, and then refuses one that also has a date.
    if let Some(index) =
        spec.init_configuration.bootstrap_tokens.iter().position(|each| each.expires.is_some())
    {
        let field = format!("initConfiguration.bootstrapTokens[{index}].expires");
        return Err(invalid(&field, "is refused by kubeadm; use ttlSeconds"));
    }
    let discovery = &spec.join_configuration.discovery;
    if discovery.file.is_some() && discovery.bootstrap_token != Default::default() {
        return Err(invalid("joinConfiguration.discovery", "has both bootstrapToken and file; remove one"));
    }
    if spec.format == Some(Format::Ignition) {
        let mut spec = spec.clone();
        spec.files.retain(|file| !is_template(file));
        ignition::document(&spec, "")?;
    }
    Ok(())
}
