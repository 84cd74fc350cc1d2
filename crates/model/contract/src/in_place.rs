//! Updating a Machine where it stands.
//!
//! Its owner asks which changes can be made in place, and replaces it if any other is left. Otherwise it marks the
//! Machine with Cluster API's annotations and gives it the new spec. The Machine's controller drains the Node, puts a
//! [`Request`] on the infrastructure machine, and removes the marks once the provider has applied that.

use std::fmt;

use keelwright_api::cluster::Machine;
use keelwright_api::hosts::HostMachine;
use keelwright_api::meta::{Condition, ContractRef};
use keelwright_api::replicas::kubelet_version;
use keelwright_api::version::KubernetesVersion;
use keelwright_object::{ApiObject, Object, Resource};

use crate::provider::instance_of;

/// On a Machine, from before its owner changes it until the update has ended.
pub const IN_PROGRESS: &str = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress";
/// On a Machine: it holds [`HOOK`] once the Machine and its parts have their new spec.
pub const PENDING_HOOKS: &str = "runtime.cluster.x-k8s.io/pending-hooks";
const HOOK: &str = "UpdateMachine";

/// On an infrastructure machine: the last [`Request`] that it was given.
pub const REQUESTED: &str = "keelwright.io/update-requested";
/// On an infrastructure machine: the [`Request`] that its host has taken in full.
pub const APPLIED: &str = "keelwright.io/update-applied";
/// On an infrastructure machine: false while a request is not applied, with the reason [`FAILED`] after a failure.
pub const CONDITION: &str = "UpdateApplied";
pub const FAILED: &str = "UpdateFailed";

const CLUSTER_CONFIGURATION: &str = "spec.kubeadmConfigSpec.clusterConfiguration.";

/// Whether the provider of this infrastructure machine, or template, takes requests.
fn has_updater(infrastructure: &ContractRef) -> bool {
    let (instance, ours) = (instance_of(infrastructure, ""), Resource::of::<HostMachine>());
    instance.api_group == ours.group && instance.kind == ours.kind
}

/// Whether there are changes to these fields of an owner, and its Machines can take all of them in place.
pub fn covers(infrastructure: &ContractRef, fields: &[String]) -> bool {
    // `kubeadm upgrade` writes the static pods anew, but keeps the names in certificates and touches no other file.
    let is_covered = |field: &String| match field.strip_prefix(CLUSTER_CONFIGURATION) {
        Some(setting) => matches!(
            setting.split_once('.'),
            Some((
                "apiServer" | "controllerManager" | "scheduler",
                "extraArgs" | "extraEnvs" | "extraVolumes"
            ))
        ),
        None => matches!(field.as_str(), "spec.version" | "spec.template.spec.version"),
    };
    has_updater(infrastructure) && !fields.is_empty() && fields.iter().all(is_covered)
}

/// The version of the Machine's kubelet, which in an update is not that of its spec.
pub fn running_version(machine: &Machine) -> Option<KubernetesVersion> {
    KubernetesVersion::parse(kubelet_version(machine).or(machine.spec.version.as_deref())?).ok()
}

/// Whether the Machine has a Node that can be brought to this version. kubeadm cannot go back a minor release.
pub fn can_reach(machine: &Machine, version: &str) -> bool {
    let has_node = machine.status.as_ref().is_some_and(|status| status.node_ref.is_some());
    let versions = KubernetesVersion::parse(version).ok().zip(running_version(machine));
    has_node && versions.is_some_and(|(wanted, running)| wanted.minor_skew(&running) >= 0)
}

pub fn is_updating(machine: &Machine) -> bool {
    machine.annotation(IN_PROGRESS).is_some() && has_updater(&machine.spec.infrastructure_ref)
}

/// A Machine's condition `UpToDate`, given what its owner makes of its spec.
pub fn up_to_date(machine: &Machine, by_spec: Condition) -> Condition {
    if !by_spec.is_true() || !is_updating(machine) {
        return by_spec;
    }
    Condition::new(by_spec.type_, false, "Updating").with_message("* An update in place is under way")
}

/// Whether the owner has written all that it meant to, so that the update may run.
pub fn is_prepared(machine: &Machine) -> bool {
    machine.annotation(PENDING_HOOKS) == Some(HOOK)
}

/// Holds any update back while the owner changes the Machine's parts.
pub fn prepare(machine: &mut Machine) {
    machine.set_annotation(IN_PROGRESS, "");
    machine.remove_annotation(PENDING_HOOKS);
}

pub fn begin(machine: &mut Machine, version: &str) {
    machine.spec.version = Some(version.to_owned());
    machine.set_annotation(IN_PROGRESS, "");
    machine.set_annotation(PENDING_HOOKS, HOOK);
}

pub fn end(machine: &mut Machine) {
    machine.remove_annotation(IN_PROGRESS);
    machine.remove_annotation(PENDING_HOOKS);
}

/// What a provider is to bring a host to. It names the version, because the provider's cache of the Machine may lag.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub version: KubernetesVersion,
    /// A digest of kubeadm's settings for the cluster.
    settings: String,
}

impl Request {
    pub fn of(machine: &Machine, bootstrap_config: Option<&Object>) -> Option<Self> {
        let settings = bootstrap_config.and_then(|config| config.body.pointer("/spec/clusterConfiguration"));
        let version = KubernetesVersion::parse(machine.spec.version.as_deref()?).ok()?;
        let mut settings = settings.cloned().unwrap_or_default();
        settings.sort_all_objects();
        Some(Self {
            version,
            settings: keelwright_pki::hex(&keelwright_pki::sha256(settings.to_string())[..8]),
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (version, settings) = text.split_once('/')?;
        let settings =
            settings.chars().all(|digit| digit.is_ascii_hexdigit()).then(|| settings.to_owned())?;
        Some(Self { version: KubernetesVersion::parse(version).ok()?, settings })
    }

    /// The one in the annotation [`REQUESTED`] or [`APPLIED`].
    pub fn on(infrastructure: &impl ApiObject, annotation: &str) -> Option<Self> {
        Self::parse(infrastructure.annotation(annotation)?)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.version, self.settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_field_that_is_not_covered_means_replacement() {
        let covers = |kind: &str, fields: &[&str]| {
            let api_group = "infrastructure.cluster.x-k8s.io".into();
            let fields = fields.iter().map(|field| field.replace('@', CLUSTER_CONFIGURATION));
            covers(&ContractRef { api_group, kind: kind.into(), name: "a".into() }, &Vec::from_iter(fields))
        };
        assert!(covers("HostMachine", &["spec.version", "@apiServer.extraArgs", "@scheduler.extraEnvs"]));
        assert!(covers("HostMachineTemplate", &["spec.template.spec.version"]));
        for other in ["@apiServer.certSANs", "@etcd.local.extraArgs", "spec.rollout.after"] {
            assert!(!covers("HostMachine", &["spec.version", other]), "{other}");
        }
        assert!(!covers("HostMachine", &[]) && !covers("DevMachine", &["spec.version"]));
    }
}
