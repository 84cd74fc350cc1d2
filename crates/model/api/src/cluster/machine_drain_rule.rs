//! The kind MachineDrainRule.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;

use crate::schema::*;

fn distinct_selectors() -> Bounds {
    list(32).rule("self.all(x, self.exists_one(y, x == y))", "the same entry appears twice")
}

objects! {
    /// Which Pods the rule covers, and what a drain does with them.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDrainRule")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Changes how some Pods are drained. Of several matching rules, the first by name applies.")]
    pub struct MachineDrainRuleSpec {
        required {
            /// What a drain does with the Pods.
            drain: DrainConfig,
        }
        optional {
            /// The rule covers Machines that match any entry, or all in its namespace if left out.
            machines: Vec<DrainMachineSelector> where distinct_selectors(),
            /// The rule covers Pods that match any entry, or all Pods if left out.
            pods: Vec<DrainPodSelector> where distinct_selectors(),
        }
    }

    /// What a drain does with some Pods.
    pub struct DrainConfig where (
        rule("self.behavior == 'Drain' || !has(self.order)", "order is allowed only with the behavior Drain")
    ) {
        required {
            /// Drain evicts the Pods, Skip leaves them, and WaitCompleted waits until they end by themselves.
            behavior: DrainBehavior,
        }
        optional {
            /// Pods with a lower order are gone before those with a higher one are evicted. It may be
            /// negative, is 0 if left out, and is allowed only with the behavior Drain.
            order: Option<i32>,
        }
    }

    /// Selects the Machines that match both selectors. One that is left out matches everything.
    pub struct DrainMachineSelector where (not_empty()) {
        optional {
            /// Selects by the Machine's labels.
            selector: Option<LabelSelector> where atomic(),
            /// Selects by the labels of the Machine's Cluster.
            cluster_selector: Option<LabelSelector> where atomic(),
        }
    }

    /// Selects the Pods that match both selectors. One that is left out matches everything.
    pub struct DrainPodSelector where (not_empty()) {
        optional {
            /// Selects by the Pod's labels.
            selector: Option<LabelSelector> where atomic(),
            /// Selects by the labels of the Pod's Namespace.
            namespace_selector: Option<LabelSelector> where atomic(),
        }
    }
}

choices! {
    /// What a drain does with a Pod.
    pub enum DrainBehavior { Drain, Skip, WaitCompleted }
}
