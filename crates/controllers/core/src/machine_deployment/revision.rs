//! Which set is the current one, and what a MachineDeployment writes into its sets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use keelwright_api::cluster::{MachineDeployment, MachineSet, MachineSetSpec};
use keelwright_api::meta::ContractRef;
use keelwright_api::{annotations, labels, naming};
use keelwright_contract::age::{created, note_creation};
use keelwright_engine::inherit;
use keelwright_object::ApiObject;

use super::limits::Limits;
use crate::machine_set::propagate::copy_in_place_fields;
use crate::machine_set::remediation::fingerprint;

/// The longest prefix that leaves a set's name fit for a label value.
const LONGEST_PREFIX: usize = 58;
const SUFFIX_LENGTH: usize = 5;

/// Annotations that say something about the MachineDeployment alone.
const NOT_FOR_SETS: [&str; 6] = [
    "in-place-updates.internal.cluster.x-k8s.io/",
    annotations::REVISION,
    annotations::DESIRED_REPLICAS,
    annotations::MAX_REPLICAS,
    annotations::CONVERSION_DATA,
    "keelwright.io/",
];

pub(super) fn revision(object: &impl ApiObject) -> u64 {
    object.annotation(annotations::REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Why the set's Machines must be replaced: a line for each field that only a new Machine can take.
pub(super) fn differences(deployment: &MachineDeployment, set: &MachineSet, now: Timestamp) -> Vec<String> {
    changes(deployment, set, now).into_iter().map(|(field, how)| format!("* {field} {how}")).collect()
}

/// The fields that the [`differences`] are about.
pub(super) fn outdated_fields(
    deployment: &MachineDeployment,
    set: &MachineSet,
    now: Timestamp,
) -> Vec<String> {
    changes(deployment, set, now).into_iter().map(|(field, _)| field).collect()
}

fn changes(deployment: &MachineDeployment, set: &MachineSet, now: Timestamp) -> Vec<(String, String)> {
    let reference =
        |reference: &ContractRef| format!("{}.{} {}", reference.kind, reference.api_group, reference.name);
    let [present, wanted] = [&set.spec.template.spec, &deployment.spec.template.spec].map(|spec| {
        [
            ("version", spec.version.as_ref().map(|version| format!("v{}", version.trim_start_matches('v')))),
            ("bootstrap.configRef", spec.bootstrap.config_ref.as_ref().map(reference)),
            ("bootstrap.dataSecretName", spec.bootstrap.data_secret_name.clone()),
            ("infrastructureRef", Some(reference(&spec.infrastructure_ref))),
            ("failureDomain", spec.failure_domain.clone()),
        ]
    });
    let changed = present.into_iter().zip(wanted).filter(|(present, wanted)| present != wanted);
    let mut lines: Vec<_> = changed
        .map(|((field, present), (_, wanted))| {
            let [present, wanted] = [present, wanted].map(|value| value.unwrap_or_else(|| "none".into()));
            (format!("spec.template.spec.{field}"), format!("changed from {present} to {wanted}"))
        })
        .collect();
    if let Some(after) = deployment.spec.rollout.after.as_ref().map(|time| time.0)
        && after <= now
        && created(set) < after
    {
        lines.push(("spec.rollout.after".into(), format!("asks for Machines made since {after}")));
    }
    lines
}

pub(super) fn set_name(deployment: &MachineDeployment, suffix: &str) -> String {
    let prefix = format!("{}-", deployment.name());
    format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)])
}

/// A set with the MachineDeployment's template. [`DesiredSet::apply`] completes it.
pub(super) fn new_set(deployment: &MachineDeployment, name: &str) -> MachineSet {
    let spec = MachineSetSpec {
        cluster_name: deployment.spec.cluster_name.clone(),
        template: deployment.spec.template.clone(),
        ..MachineSetSpec::default()
    };
    let mut set = MachineSet::new(name, spec);
    set.metadata.namespace.clone_from(&deployment.metadata.namespace);
    set
}

/// What is decided for one set.
pub(super) struct DesiredSet {
    pub(super) size: usize,
    pub(super) revision: u64,
    pub(super) may_create: bool,
}

impl DesiredSet {
    /// Brings everything in line that can change without replacing Machines.
    pub(super) fn apply(
        &self,
        set: &mut MachineSet,
        deployment: &MachineDeployment,
        limits: Limits,
        now: Timestamp,
    ) {
        let hash = set.label(labels::MACHINE_TEMPLATE_HASH).map_or_else(|| unique_hash(set), str::to_owned);
        let hash = (labels::MACHINE_TEMPLATE_HASH.to_owned(), hash);
        let from = &deployment.spec;
        let to = &mut set.spec;
        to.replicas = Some(i32::try_from(self.size).unwrap_or(i32::MAX));
        to.deletion.clone_from(&from.deletion);
        to.machine_naming.clone_from(&from.machine_naming);
        to.selector.clone_from(&from.selector);
        to.selector.match_labels.get_or_insert_default().extend([hash.clone()]);
        to.template.metadata.clone_from(&from.template.metadata);
        to.template.metadata.labels.extend([hash]);
        copy_in_place_fields(&from.template.spec, &mut to.template.spec);

        let mut labels = to.template.metadata.labels.clone();
        labels.insert(labels::CLUSTER_NAME.into(), from.cluster_name.clone());
        labels.insert(labels::DEPLOYMENT_NAME.into(), naming::label_value(deployment.name()));
        let mut annotations: BTreeMap<_, _> = deployment.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|name, _| !NOT_FOR_SETS.iter().any(|prefix| name.starts_with(prefix)));
        let is_disabled =
            annotations.remove(annotations::DISABLE_MACHINE_CREATE).is_some_and(|text| text == "true");
        inherit(set, &labels, &annotations);
        set.set_annotation(
            annotations::DISABLE_MACHINE_CREATE,
            (is_disabled || !self.may_create).to_string(),
        );
        set.set_annotation(annotations::REVISION, self.revision.to_string());
        set.set_annotation(annotations::DESIRED_REPLICAS, limits.replicas.to_string());
        set.set_annotation(
            annotations::MAX_REPLICAS,
            limits.replicas.saturating_add(limits.surge).to_string(),
        );
        note_creation(set, now);
    }
}

/// The name's suffix tells apart the sets that a restart makes from one template.
fn unique_hash(set: &MachineSet) -> String {
    let suffix = set.name().get(set.name().len().saturating_sub(SUFFIX_LENGTH)..).unwrap_or_default();
    format!("{}-{suffix}", fingerprint(&set.spec.template))
}
