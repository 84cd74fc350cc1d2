//! Whether a Machine is still what the control plane's spec asks for, and which fields say otherwise.
//!
//! The comparison is with a record made along with the Machine, so nothing that later defaults, converts or
//! edits the Machine's objects can make it look outdated.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use keelwright_api::annotations::{CLONED_FROM_GROUP_KIND, CLONED_FROM_NAME};
use keelwright_api::bootstrap::{Format, JoinControlPlane, KubeadmConfig, KubeadmConfigSpec, PullPolicy};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::Condition;
use keelwright_api::replicas::UP_TO_DATE;
use keelwright_api::version::KubernetesVersion;
use keelwright_engine::{ApiObject, Object};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::health::unknown;
use super::observed::Replica;

/// On a KubeadmConfig: the [`Intent`] that it was made from.
const ANNOTATION: &str = "keelwright.io/intent";
const FORMAT: u32 = 1;

const VERSION: &str = "spec.version";
const CONFIG: &str = "spec.kubeadmConfigSpec";

/// What other Cluster API controllers fill in on a KubeadmConfig, or change without a new Machine.
const UNRELIABLE_WITHOUT_RECORD: [&str; 4] = [
    "clusterConfiguration.controlPlaneEndpoint",
    "clusterConfiguration.dns",
    "clusterConfiguration.featureGates.ControlPlaneKubeletLocalMode",
    "joinConfiguration.discovery",
];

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
        // Spelling out a default changes nothing.
        spec.format.take_if(|format| *format == Format::CloudConfig);
        let join = &mut spec.join_configuration;
        join.control_plane.take_if(|control_plane| *control_plane == JoinControlPlane::default());
        join.node_registration.image_pull_policy.take_if(|policy| *policy == PullPolicy::IfNotPresent);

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

/// The fields in which the control plane now asks for another config; `None` if the record is unreadable.
pub(super) fn config_changes(
    control_plane: &KubeadmControlPlane,
    config: &KubeadmConfig,
) -> Option<Vec<String>> {
    let wanted = Intent::of(&control_plane.spec.kubeadm_config_spec);
    let paths = match config.annotation(ANNOTATION) {
        Some(text) => {
            let recorded =
                serde_json::from_str::<Intent>(text).ok().filter(|intent| intent.format == FORMAT)?;
            wanted.differences(&recorded)
        }
        // Other controllers made it, so the config itself is the best record there is.
        None => {
            let is_first = config.spec.join_configuration.control_plane.is_none();
            let mut paths = wanted.differences(&Intent::of(&config.spec));
            paths.retain(|path| !UNRELIABLE_WITHOUT_RECORD.iter().any(|prefix| path.starts_with(prefix)));
            paths.retain(|path| !(is_first && path.starts_with("joinConfiguration.")));
            paths
        }
    };
    Some(paths.iter().map(|path| format!("{CONFIG}.{path}")).collect())
}

/// An infrastructure machine that does not say where it came from is taken to match.
pub(super) fn is_from_another_template(control_plane: &KubeadmControlPlane, infrastructure: &Object) -> bool {
    let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
    let differs =
        |annotation, wanted: &str| infrastructure.annotation(annotation).is_some_and(|was| was != wanted);
    differs(CLONED_FROM_NAME, &template.name)
        || differs(CLONED_FROM_GROUP_KIND, &format!("{}.{}", template.kind, template.api_group))
}

#[derive(Debug, PartialEq)]
pub(super) enum Drift {
    /// The fields that have changed since the Machine was made; none if it is up to date.
    Known(Vec<String>),
    /// Why there is no telling.
    Unknown(String),
}

impl Drift {
    pub(super) fn of(control_plane: &KubeadmControlPlane, replica: &Replica, now: Timestamp) -> Self {
        let Replica { machine, parts, .. } = replica;
        let Some(config) = &parts.config else {
            return Self::Unknown(format!("The KubeadmConfig of Machine {} is missing", machine.name()));
        };
        let Some(infrastructure) = &parts.infrastructure else {
            let kind = &machine.spec.infrastructure_ref.kind;
            return Self::Unknown(format!("The {kind} of Machine {} is missing", machine.name()));
        };
        let Some(mut fields) = config_changes(control_plane, config) else {
            return Self::Unknown(format!(
                "The annotation {ANNOTATION} of KubeadmConfig {} is damaged or from a newer Keelwright",
                config.name()
            ));
        };
        let parsed = |version: &str| KubernetesVersion::parse(version).ok();
        if machine.spec.version.as_deref().and_then(parsed) != parsed(&control_plane.spec.version) {
            fields.push(VERSION.to_owned());
        }
        if is_from_another_template(control_plane, infrastructure) {
            fields.push("spec.machineTemplate.spec.infrastructureRef".to_owned());
        }
        if let (Some(created), Some(after)) =
            (&machine.metadata.creation_timestamp, &control_plane.spec.rollout.after)
            && created.0 < after.0
            && after.0 <= now
        {
            fields.push("spec.rollout.after".to_owned());
        }
        Self::Known(fields)
    }

    fn fields(&self) -> &[String] {
        match self {
            Self::Known(fields) => fields,
            Self::Unknown(_) => &[],
        }
    }

    pub(super) fn is_outdated(&self) -> bool {
        !self.fields().is_empty()
    }

    /// The changes that a new Machine would not bring about by itself, because a joining node takes these
    /// settings from the running cluster.
    pub(super) fn cluster_wide_fields(&self) -> impl Iterator<Item = &str> {
        let is_cluster_wide = |field: &&str| {
            *field == VERSION
                || field.strip_prefix(CONFIG).is_some_and(|rest| rest.starts_with(".clusterConfiguration."))
        };
        self.fields().iter().map(String::as_str).filter(is_cluster_wide)
    }

    pub(super) fn condition(&self) -> Condition {
        match self {
            Self::Unknown(cause) => unknown(UP_TO_DATE, "UpToDateUnknown", cause),
            Self::Known(fields) if fields.is_empty() => Condition::new(UP_TO_DATE, true, UP_TO_DATE),
            Self::Known(fields) => {
                let lines = Vec::from_iter(fields.iter().map(|field| format!("* {field} has changed")));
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
