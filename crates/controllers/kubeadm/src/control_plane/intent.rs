//! The record of the spec that a Machine was made from.
//!
//! The present spec is compared with this record, so nothing that later defaults, converts or edits the
//! Machine's objects can make it look outdated.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::bootstrap::{Format, JoinControlPlane, KubeadmConfig, KubeadmConfigSpec};
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// On a KubeadmConfig: the [`Intent`] that it was made from.
pub(super) const ANNOTATION: &str = "keelwright.io/intent";
const FORMAT: u32 = 1;

/// A digest of each field of a `kubeadmConfigSpec` that a new Machine would be needed to change.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Intent {
    format: u32,
    fields: BTreeMap<String, String>,
}

impl Intent {
    pub(super) fn of(spec: &KubeadmConfigSpec) -> Self {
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
        join.node_registration = join.node_registration.without_defaults();

        let mut value = json!(spec);
        value.sort_all_objects();
        let mut fields = BTreeMap::new();
        digest(&mut fields, "", &value);
        Self { format: FORMAT, fields }
    }

    /// `None` if the record is damaged or from a newer release.
    pub(super) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str::<Self>(text).ok().filter(|intent| intent.format == FORMAT)
    }

    /// The fields in which `wanted` means something else than this record.
    ///
    /// A digest also changes with a default that is spelled out. Such a field is compared with `built`, the Machine's
    /// own config, if that still holds what was recorded.
    pub(super) fn changes(
        &self,
        wanted: &KubeadmConfigSpec,
        built: impl FnOnce() -> KubeadmConfigSpec,
    ) -> BTreeSet<String> {
        let changed = self.differences(&Self::of(wanted));
        if changed.is_empty() {
            return changed;
        }
        let built = built();
        let edited = self.differences(&Self::of(&built));
        let meant = Self::of(&built.without_defaults()).differences(&Self::of(&wanted.without_defaults()));
        &changed & &(&edited | &meant)
    }

    fn differences(&self, other: &Self) -> BTreeSet<String> {
        let paths = self.fields.keys().chain(other.fields.keys());
        // Discovery matters only for the next join. It is left out here, since stored records have it.
        let paths = paths.filter(|path| !path.starts_with("joinConfiguration.discovery."));
        paths.filter(|path| self.fields.get(*path) != other.fields.get(*path)).cloned().collect()
    }
}

fn digest(fields: &mut BTreeMap<String, String>, path: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            for (name, member) in members.iter() {
                digest(fields, &format!("{path}.{name}"), member);
            }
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
    fn a_change_of_discovery_needs_no_new_machine() {
        let through = |endpoint| {
            Intent::of(&parse(&format!(
                "joinConfiguration: {{discovery: {{bootstrapToken: {{apiServerEndpoint: {endpoint}}}}}}}"
            )))
        };
        assert_eq!(through("a").differences(&through("b")), BTreeSet::new());
    }

    #[test]
    fn defaults_that_are_spelled_out_are_no_change() {
        let spelled_out = parse(
            "{format: cloud-config, joinConfiguration: {controlPlane: {}, nodeRegistration: {imagePullPolicy: IfNotPresent}}}",
        );
        assert_eq!(Intent::of(&spelled_out), Intent::of(&KubeadmConfigSpec::default()));
    }
}
