//! Carries a Machine's labels, annotations and taints to its Node.
//!
//! Annotations on the Node list what came from the Machine, so that only that is ever taken away.
//! Other controllers may have listed keys there that we would not have set. Those stay.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use k8s_openapi::api::core::v1::{Node, Taint};
use keelwright_api::cluster::{Machine, MachineTaint, TaintEffect, TaintPropagation};
use keelwright_api::condition_types::UP_TO_DATE;
use keelwright_api::{annotations, labels, replicas, taints};
use keelwright_contract::owners;
use keelwright_engine::Write;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::ApiObject;
use regex::Regex;

use super::{MachinePlan, is_standalone};
use crate::adoption;
use crate::provider::{Milestone, Part};

type Entries = BTreeMap<String, String>;

/// A regular expression that selects a key if it matches any part of it.
#[derive(Clone, Debug)]
pub struct KeyPattern(Regex);

impl KeyPattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for KeyPattern {
    type Err = regex::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Regex::new(text).map(Self)
    }
}

/// The keys that reach a Node beside those that always do.
#[derive(Clone, Debug, Default)]
pub struct NodeSync {
    pub labels: Vec<KeyPattern>,
    pub annotations: Vec<KeyPattern>,
}

impl NodeSync {
    fn carries_label(&self, key: &str) -> bool {
        prefix(key) == labels::NODE_ROLE_PREFIX
            || is_within(prefix(key), labels::NODE_RESTRICTION_DOMAIN)
            || is_within(prefix(key), labels::MANAGED_NODE_DOMAIN)
            || self.labels.iter().any(|pattern| pattern.0.is_match(key))
    }

    fn carries_annotation(&self, key: &str) -> bool {
        const BOOKKEEPING: [&str; 4] = [
            STATE_ANNOTATION,
            annotations::LABELS_FROM_MACHINE,
            annotations::ANNOTATIONS_FROM_MACHINE,
            annotations::TAINTS_FROM_MACHINE,
        ];
        is_within(prefix(key), annotations::MANAGED_NODE_DOMAIN)
            || (!BOOKKEEPING.contains(&key) && self.annotations.iter().any(|pattern| pattern.0.is_match(key)))
    }
}

pub(super) fn plan(plan: &mut MachinePlan, node: &Node, host: &Part, sync: &NodeSync) {
    let machine = &plan.object;
    plan.in_workload(Write::update(node, |node| {
        sync_labels(node, machine, host, sync);
        sync_annotations(node, machine, sync);
        sync_taints(node, &machine.spec.taints, awaits_replacement(machine));
    }));
}

fn sync_labels(node: &mut Node, machine: &Machine, host: &Part, sync: &NodeSync) {
    let mut wanted = select(machine.metadata.labels.as_ref(), |key| sync.carries_label(key));
    let is_interruptible = if host.has_reached(Milestone::Provisioned) {
        host.field("/status/interruptible") == Some(true)
    } else {
        node.label(labels::INTERRUPTIBLE).is_some()
    };
    if is_interruptible {
        wanted.insert(labels::INTERRUPTIBLE.to_owned(), String::new());
    }
    let is_ours = |key: &str| key == labels::INTERRUPTIBLE || sync.carries_label(key);
    let keys = listed(node, annotations::LABELS_FROM_MACHINE);
    let mut kept = adoption::keys_to_keep(keys, node.metadata.labels.as_ref(), is_ours);
    kept.extend(wanted.keys().cloned());
    let dropped = record(node, annotations::LABELS_FROM_MACHINE, kept);
    replace(&mut node.metadata.labels, &dropped, wanted);
}

fn sync_annotations(node: &mut Node, machine: &Machine, sync: &NodeSync) {
    let wanted = select(machine.metadata.annotations.as_ref(), |key| sync.carries_annotation(key));
    let keys = listed(node, annotations::ANNOTATIONS_FROM_MACHINE);
    let mut kept =
        adoption::keys_to_keep(keys, node.metadata.annotations.as_ref(), |key| sync.carries_annotation(key));
    kept.extend(wanted.keys().cloned());
    let dropped = record(node, annotations::ANNOTATIONS_FROM_MACHINE, kept);
    replace(&mut node.metadata.annotations, &dropped, wanted);

    node.set_annotation(annotations::CLUSTER_NAME, &machine.spec.cluster_name);
    node.set_annotation(annotations::CLUSTER_NAMESPACE, machine.namespace());
    node.set_annotation(annotations::MACHINE, machine.name());
    if let Some(owner) = owners::controller(machine) {
        node.set_annotation(annotations::OWNER_KIND, owner.kind);
        node.set_annotation(annotations::OWNER_NAME, owner.name);
    } else if is_standalone(machine) {
        node.remove_annotation(annotations::OWNER_KIND);
        node.remove_annotation(annotations::OWNER_NAME);
    }
}

/// `is_outdated` sets or removes the taint that says so.
pub(crate) fn sync_taints(node: &mut Node, given: &[MachineTaint], is_outdated: Option<bool>) {
    let is_new = node.annotation(annotations::TAINTS_FROM_MACHINE).is_none();
    let is_kept = |taint: &&MachineTaint| taint.propagation == TaintPropagation::Always;
    let id = |taint: &MachineTaint| identity(&taint.key, taint.effect.as_str());
    let kept = given.iter().filter(is_kept).map(id).collect();
    let mut unwanted = record(node, annotations::TAINTS_FROM_MACHINE, kept);
    // A taint that is now only set at initialization is for others to remove.
    unwanted.retain(|earlier| given.iter().all(|taint| id(taint) != *earlier));
    unwanted.insert(identity(taints::UNINITIALIZED, TaintEffect::NoSchedule.as_str()));

    let mut wanted: Vec<&MachineTaint> = given.iter().filter(|taint| is_new || is_kept(taint)).collect();
    let outdated = MachineTaint {
        key: taints::OUTDATED_REVISION.to_owned(),
        effect: TaintEffect::PreferNoSchedule,
        ..MachineTaint::default()
    };
    match is_outdated {
        Some(true) => wanted.push(&outdated),
        Some(false) => unwanted.extend([id(&outdated)]),
        None => {}
    }

    let spec = node.spec.get_or_insert_default();
    let mut present = spec.taints.take().unwrap_or_default();
    present.retain(|taint| !unwanted.contains(&identity(&taint.key, &taint.effect)));
    for taint in wanted {
        let value = taint.value.clone().filter(|value| !value.is_empty());
        match present.iter_mut().find(|other| identity(&other.key, &other.effect) == id(taint)) {
            Some(other) => other.value = value,
            None => present.push(Taint {
                key: taint.key.clone(),
                effect: taint.effect.to_string(),
                value,
                time_added: None,
            }),
        }
    }
    spec.taints = (!present.is_empty()).then_some(present);
}

/// Whether a MachineDeployment's rollout will replace the Machine; `None` until its MachineSet has said.
fn awaits_replacement(machine: &Machine) -> Option<bool> {
    if machine.label(labels::DEPLOYMENT_NAME).is_none() {
        return Some(false);
    }
    Some(replicas::condition(machine, UP_TO_DATE)?.is_false())
}

fn identity(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

fn select(entries: Option<&Entries>, is_wanted: impl Fn(&str) -> bool) -> Entries {
    entries
        .into_iter()
        .flatten()
        .filter(|(key, _)| is_wanted(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn prefix(key: &str) -> &str {
    key.split_once('/').map_or(key, |(prefix, _)| prefix)
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn listed(node: &Node, annotation: &str) -> BTreeSet<String> {
    node.annotation(annotation).unwrap_or_default().split(',').map(str::to_owned).collect()
}

/// Lists `names` in an annotation, and returns those that it listed before and no longer does.
fn record(node: &mut Node, annotation: &str, names: BTreeSet<String>) -> BTreeSet<String> {
    let dropped = &listed(node, annotation) - &names;
    node.set_annotation(annotation, names.into_iter().collect::<Vec<_>>().join(","));
    dropped
}

fn replace(entries: &mut Option<Entries>, dropped: &BTreeSet<String>, wanted: Entries) {
    let entries = entries.get_or_insert_default();
    entries.retain(|name, _| !dropped.contains(name));
    entries.extend(wanted);
}
