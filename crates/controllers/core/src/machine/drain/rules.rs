//! Decides what a drain does with each pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelwright_api::cluster::{Cluster, DrainBehavior, Machine, MachineDrainRule};
use keelwright_api::{labels, selector};
use keelwright_contract::owners;
use keelwright_object::ApiObject;

use super::contents::NodeContents;

const MIRROR_POD: &str = "kubernetes.io/config.mirror";

pub(in crate::machine) struct Rules<'a> {
    /// The rules that cover the Machine, in order of name.
    rules: Vec<&'a MachineDrainRule>,
    contents: &'a NodeContents,
}

impl<'a> Rules<'a> {
    pub(in crate::machine) fn new(
        machine: &Machine,
        cluster: Option<&Cluster>,
        contents: &'a NodeContents,
    ) -> Self {
        let covers_machine = |rule: &&MachineDrainRule| {
            any_or_all(&rule.spec.machines, |entry| {
                selects(entry.selector.as_ref(), Some(machine))
                    && selects(entry.cluster_selector.as_ref(), cluster)
            })
        };
        Self { rules: contents.rules.iter().filter(covers_machine).collect(), contents }
    }

    /// What to do with the pod, and its place in the order.
    pub(super) fn treatment(&self, pod: &Pod) -> (DrainBehavior, i32) {
        if pod.annotation(MIRROR_POD).is_some() || self.is_daemon(pod) {
            return (DrainBehavior::Skip, 0);
        }
        match pod.label(labels::DRAIN).map(str::to_ascii_lowercase).as_deref() {
            Some("skip") => return (DrainBehavior::Skip, 0),
            Some("wait-completed" | "waitcompleted") => return (DrainBehavior::WaitCompleted, 0),
            _ => {}
        }
        let namespace = self.contents.namespaces.iter().find(|namespace| namespace.name() == pod.namespace());
        let rule = self.rules.iter().find(|rule| {
            any_or_all(&rule.spec.pods, |entry| {
                selects(entry.selector.as_ref(), Some(pod))
                    && selects(entry.namespace_selector.as_ref(), namespace)
            })
        });
        rule.map_or((DrainBehavior::Drain, 0), |rule| {
            (rule.spec.drain.behavior, rule.spec.drain.order.unwrap_or(0))
        })
    }

    /// Whether a DaemonSet would put the pod straight back.
    fn is_daemon(&self, pod: &Pod) -> bool {
        owners::controller(pod).filter(|owner| owner.kind == "DaemonSet").is_some_and(|owner| {
            // Only the built-in kind can be looked up. Another project's DaemonSet is taken to exist.
            !owner.api_version.starts_with("apps/")
                || self
                    .contents
                    .daemon_sets
                    .iter()
                    .any(|set| set.namespace() == pod.namespace() && set.name() == owner.name)
        })
    }
}

/// Whether an entry matches. No entries stand for everything.
fn any_or_all<T>(entries: &[T], matches: impl Fn(&T) -> bool) -> bool {
    entries.is_empty() || entries.iter().any(matches)
}

/// No selector selects everything.
pub(super) fn selects(selector: Option<&LabelSelector>, object: Option<&impl ApiObject>) -> bool {
    let labels = object.and_then(|object| object.metadata().labels.as_ref());
    selector.is_none_or(|selector| selector::matches(selector, labels.unwrap_or(&BTreeMap::new())))
}
