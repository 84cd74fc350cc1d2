//! Eviction. As in kube-apiserver, it trusts the status of a budget, which a controller must keep current.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::Part;
use keelwright_object::{Key, Resource};
use serde_json::{Value, json};

use super::{Deletion, MemoryServer, Selector, rules};
use crate::Refusal;
use crate::json::{self, is_deleting, is_ready, number, text};

/// A budget without a selector covers nothing, and one with an empty selector its whole namespace.
pub(crate) fn covers(budget: &Value, pod: &Value) -> bool {
    let selector = &budget["spec"]["selector"];
    budget["metadata"]["namespace"] == pod["metadata"]["namespace"]
        && !selector.is_null()
        && Selector::of_labels(selector).matches(pod)
}

impl MemoryServer {
    pub(crate) fn evict_now(&self, key: &Key, deletion: &Deletion) -> Result<(), Refusal> {
        let pods = Resource::of::<Pod>();
        let pod = self.existing(&pods, key)?;
        if !is_deleting(&pod) && !matches!(text(&pod, "/status/phase"), "Pending" | "Succeeded" | "Failed") {
            rules::check_preconditions(&pods, &pod, &deletion.only_if)?;
            self.charge_budget(&pod)?;
            let evicted =
                json!({ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" });
            let conditions = Vec::from_iter(json::items(&pod, "/status/conditions").iter().chain([&evicted]));
            self.patch_now(&pods, key, Part::Status, &json!({ "status": { "conditions": conditions } }))?;
            // The preconditions have held, and the version has just changed.
            return self
                .delete_with(&pods, key, &Deletion { only_if: Default::default(), ..*deletion })
                .map(drop);
        }
        self.delete_with(&pods, key, deletion).map(drop)
    }

    fn charge_budget(&self, pod: &Value) -> Result<(), Refusal> {
        let resource = Resource::of::<PodDisruptionBudget>();
        let mut budgets = self.objects(&resource).into_iter().filter(|budget| covers(budget, pod));
        let Some(budget) = budgets.next() else { return Ok(()) };
        if budgets.next().is_some() {
            return Err(Refusal::internal(
                "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
            ));
        }
        let key = json::key(&budget);
        let [healthy, desired, allowed, observed] =
            ["currentHealthy", "desiredHealthy", "disruptionsAllowed", "observedGeneration"]
                .map(|field| number(&budget["status"][field], ""));
        let spares_unready = budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow"
            || (desired > 0 && healthy >= desired);
        if !is_ready(pod) && spares_unready {
            return Ok(());
        }
        let refuse =
            |cause: &str| Err(Refusal::budget(format!("The disruption budget {} {cause}", key.name)));
        if observed < number(&budget, "/metadata/generation") {
            return refuse("is still being processed by the server.");
        }
        if allowed <= 0 {
            return refuse(&format!("needs {desired} healthy pods and has {healthy} currently"));
        }
        let patch = json!({
            "metadata": { "resourceVersion": budget["metadata"]["resourceVersion"] },
            "status": { "disruptionsAllowed": allowed - 1 },
        });
        self.patch_now(&resource, &key, Part::Status, &patch).map(drop)
    }
}
