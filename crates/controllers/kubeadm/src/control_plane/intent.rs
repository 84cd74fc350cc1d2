//! Whether a Machine is still what the control plane's spec asks for, and which fields say otherwise.
//!
//! The comparison is with a record made along with the Machine, so nothing that later defaults, converts or
//! edits the Machine's objects can make it look outdated.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use keelwright_api::annotations::{CLONED_FROM_GROUP_KIND, CLONED_FROM_NAME};
use keelwright_api::bootstrap::{
    ClusterConfiguration, Format, JoinControlPlane, KubeadmConfig, KubeadmConfigSpec, NodeRegistration,
    PullPolicy,
};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::UP_TO_DATE;
use keelwright_contract::age;
use keelwright_object::{ApiObject, Object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::health::unknown;
use super::observed::Replica;
use super::settings::LOCAL_KUBELET_GATE;
use super::{expiry, skew};

/// On a KubeadmConfig: the [`Intent`] that it was made from.
const ANNOTATION: &str = "keelwright.io/intent";
const FORMAT: u32 = 1;
/// On an infrastructure machine that was made by hand: the template that it was adopted under.
const ADOPTED_UNDER: &str = "keelwright.io/adopted-under-template";

const CONFIG: &str = "spec.kubeadmConfigSpec";
const CERTIFICATES: &str = "spec.rollout.before.certificatesExpiryDays";

/// A digest of each field of a `kubeadmConfigSpec` that a new Machine would be needed to change.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Intent {
    format: u32,
    fields: BTreeMap<String, String>,
}

impl Intent {
    fn of(spec: &KubeadmConfigSpec) -> Self {
        let mut spec = spec.clone();
        // These matter only while kubeadm runs, and no replacement runs `kubeadm init`.
        spec.init_configuration = Default::default();
        spec.join_configuration.timeouts = Default::default();
        // CoreDNS is changed in place.
        spec.cluster_configuration.dns = Default::default();
        // Spelling out a default changes nothing.
        spec.format.take_if(|format| *format == Format::CloudConfig);
        let join = &mut spec.join_configuration;
        join.control_plane.take_if(|control_plane| *control_plane == JoinControlPlane::default());
        join.node_registration = without_defaults(&join.node_registration);

        let mut value = json!(spec);
        value.sort_all_objects();
        let mut fields = BTreeMap::new();
        digest(&mut fields, "", &value);
        Self { format: FORMAT, fields }
    }

    fn differences(&self, other: &Self) -> BTreeSet<String> {
        let paths = self.fields.keys().chain(other.fields.keys());
        paths.filter(|path| self.fields.get(*path) != other.fields.get(*path)).cloned().collect()
    }
}

fn without_defaults(registration: &NodeRegistration) -> NodeRegistration {
    let image_pull_policy =
        registration.image_pull_policy.filter(|policy| *policy != PullPolicy::IfNotPresent);
    NodeRegistration { image_pull_policy, ..registration.clone() }
}

fn digest(fields: &mut BTreeMap<String, String>, path: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, member)| digest(fields, &format!("{path}.{name}"), member));
        }
        leaf => {
            let hash = keelwright_pki::sha256_hex(leaf.to_string()).chars().take(16).collect();
            fields.insert(path.trim_start_matches('.').to_owned(), hash);
        }
    }
}

pub(super) fn record(config: &mut KubeadmConfig, wanted: &KubeadmConfigSpec) {
    config.set_annotation(ANNOTATION, json!(Intent::of(wanted)).to_string());
}

/// Gives a config that others made its record, while the `founder` is still there to tell its part.
pub(super) fn record_inherited(
    config: &mut KubeadmConfig,
    founder: Option<&KubeadmConfig>,
    wanted: &KubeadmConfigSpec,
) {
    if config.annotation(ANNOTATION).is_none() {
        record(config, &as_built(config, founder, wanted));
    }
}

fn joined(config: &KubeadmConfig) -> bool {
    config.spec.join_configuration.control_plane.is_some()
}

fn has_cluster_configuration(config: &KubeadmConfig) -> bool {
    config.spec.cluster_configuration != ClusterConfiguration::default()
}

fn may_have_run_init(config: &KubeadmConfig) -> bool {
    let spec = &config.spec;
    !joined(config)
        && (spec.join_configuration == Default::default() || spec.init_configuration != Default::default())
}

/// The config that started the cluster: one with settings of its own, or else one that took the defaults.
pub(super) fn founder<'a>(
    mut configs: impl Iterator<Item = &'a KubeadmConfig> + Clone,
) -> Option<&'a KubeadmConfig> {
    let with_settings = configs.clone().find(|config| !joined(config) && has_cluster_configuration(config));
    with_settings.or_else(|| configs.find(|config| may_have_run_init(config)))
}

/// A config that only joins need not repeat the cluster's settings, and then runs with its `founder`'s.
/// Once that is gone there is no telling, so they count as what is `wanted`.
pub(super) fn cluster_configuration<'a>(
    config: &'a KubeadmConfig,
    founder: Option<&'a KubeadmConfig>,
    wanted: &'a KubeadmConfigSpec,
) -> &'a ClusterConfiguration {
    let source = if has_cluster_configuration(config) { Some(config) } else { founder };
    &source.map_or(wanted, |source| &source.spec).cluster_configuration
}

/// The `kubeadmConfigSpec` that would have led to a config that has no record. Where the config cannot
/// tell, that is what is `wanted`.
fn as_built(
    config: &KubeadmConfig,
    founder: Option<&KubeadmConfig>,
    wanted: &KubeadmConfigSpec,
) -> KubeadmConfigSpec {
    let cluster_configuration = cluster_configuration(config, founder, wanted).clone();
    let mut built = KubeadmConfigSpec { cluster_configuration, ..config.spec.clone() };
    let KubeadmConfigSpec {
        cluster_configuration: cluster,
        init_configuration: init,
        join_configuration: join,
        ..
    } = &mut built;

    // Other Cluster API controllers fill these in.
    cluster.control_plane_endpoint.clone_from(&wanted.cluster_configuration.control_plane_endpoint);
    cluster.feature_gates.remove(LOCAL_KUBELET_GATE);
    let gate = wanted.cluster_configuration.feature_gates.get(LOCAL_KUBELET_GATE);
    cluster.feature_gates.extend(gate.map(|is_on| (LOCAL_KUBELET_GATE.to_owned(), *is_on)));
    join.discovery = Default::default();

    // The first node was set up by initConfiguration, so that may match either of the two.
    if !joined(config) && (*join == Default::default() || *init != Default::default()) {
        *join = wanted.join_configuration.clone();
        let wanted = &wanted.init_configuration;
        if without_defaults(&init.node_registration) != without_defaults(&wanted.node_registration) {
            join.node_registration = init.node_registration.clone();
        }
        if init.patches != wanted.patches {
            join.patches = init.patches.clone();
        }
    }
    join.discovery = wanted.join_configuration.discovery.clone();
    built
}

/// The fields in which the control plane now asks for another config; `None` if the record is unreadable.
pub(super) fn config_changes(
    control_plane: &KubeadmControlPlane,
    config: &KubeadmConfig,
    founder: Option<&KubeadmConfig>,
) -> Option<Vec<String>> {
    let wanted = &control_plane.spec.kubeadm_config_spec;
    let built = match config.annotation(ANNOTATION) {
        Some(text) => serde_json::from_str::<Intent>(text).ok().filter(|intent| intent.format == FORMAT)?,
        None => Intent::of(&as_built(config, founder, wanted)),
    };
    Some(Intent::of(wanted).differences(&built).iter().map(|path| format!("{CONFIG}.{path}")).collect())
}

/// An infrastructure machine that does not say where it came from matches the present template, and no later one.
pub(super) fn record_template(infrastructure: &mut Object, control_plane: &KubeadmControlPlane) {
    if [CLONED_FROM_NAME, ADOPTED_UNDER].iter().all(|name| infrastructure.annotation(name).is_none()) {
        infrastructure.set_annotation(ADOPTED_UNDER, template_path(control_plane));
    }
}

fn template_path(control_plane: &KubeadmControlPlane) -> String {
    let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
    format!("{}.{}/{}", template.kind, template.api_group, template.name)
}

pub(super) fn is_from_another_template(control_plane: &KubeadmControlPlane, infrastructure: &Object) -> bool {
    let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
    let differs =
        |annotation, wanted: &str| infrastructure.annotation(annotation).is_some_and(|was| was != wanted);
    differs(CLONED_FROM_NAME, &template.name)
        || differs(CLONED_FROM_GROUP_KIND, &format!("{}.{}", template.kind, template.api_group))
        || differs(ADOPTED_UNDER, &template_path(control_plane))
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Drift {
    /// The fields that have changed since the Machine was made; none if it is up to date.
    Known(Vec<String>),
    /// Why there is no telling.
    Unknown(String),
}

impl Drift {
    pub(super) fn of(
        control_plane: &KubeadmControlPlane,
        replica: &Replica,
        founder: Option<&KubeadmConfig>,
        now: Timestamp,
    ) -> Self {
        let Replica { machine, parts, .. } = replica;
        let Some(config) = &parts.config else {
            return Self::Unknown(format!("The KubeadmConfig of Machine {} is missing", machine.name()));
        };
        let Some(infrastructure) = &parts.infrastructure else {
            let kind = &machine.spec.infrastructure_ref.kind;
            return Self::Unknown(format!("The {kind} of Machine {} is missing", machine.name()));
        };
        let Some(mut fields) = config_changes(control_plane, config, founder) else {
            return Self::Unknown(format!(
                "The annotation {ANNOTATION} of KubeadmConfig {} is damaged or from a newer Keelwright",
                config.name()
            ));
        };
        if !skew::has_wanted_version(machine, control_plane) {
            fields.push("spec.version".to_owned());
        }
        if is_from_another_template(control_plane, infrastructure) {
            fields.push("spec.machineTemplate.spec.infrastructureRef".to_owned());
        }
        if let Some(after) = &control_plane.spec.rollout.after
            && age::created(machine) < after.0
            && after.0 <= now
        {
            fields.push("spec.rollout.after".to_owned());
        }
        if expiry::due(control_plane, replica).is_some_and(|due| due <= now) {
            fields.push(CERTIFICATES.to_owned());
        }
        Self::Known(fields)
    }

    pub(super) fn is_outdated(&self) -> bool {
        matches!(self, Self::Known(fields) if !fields.is_empty())
    }

    pub(super) fn condition(&self) -> Condition {
        match self {
            Self::Unknown(cause) => unknown(UP_TO_DATE, "UpToDateUnknown", cause),
            Self::Known(fields) if fields.is_empty() => Condition::new(UP_TO_DATE, true, UP_TO_DATE),
            Self::Known(fields) => {
                let lines = Vec::from_iter(fields.iter().map(|field| match field == CERTIFICATES {
                    true => format!("* Its certificates expire within {field}"),
                    false => format!("* {field} has changed"),
                }));
                Condition::new(UP_TO_DATE, false, "NotUpToDate").with_message(lines.join("\n"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_stored_record_matches_the_spec_it_was_made_from() {
        let stored = r#"{"format":1,"fields":{"files":"461f490f852318e2","ntp.enabled":"b5bea41b6c623f7c"}}"#;
        let spec = parse("{files: [{path: /a, content: b}], ntp: {enabled: true}}");
        assert_eq!(Intent::of(&spec), serde_json::from_str(stored).unwrap());
    }

    #[test]
    fn defaults_that_are_spelled_out_are_no_change() {
        let spelled_out = parse(
            "{format: cloud-config, joinConfiguration: {controlPlane: {}, nodeRegistration: {imagePullPolicy: IfNotPresent}}}",
        );
        assert_eq!(Intent::of(&spelled_out), Intent::of(&KubeadmConfigSpec::default()));
    }
}
