//! The controller that keeps the status of disruption budgets current.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::Part;
use keelwright_object::Resource;
use serde_json::{Value, json};

use crate::MemoryServer;
use crate::json::{self, is_deleting, is_ready};
use crate::server::covers;

pub(super) fn settle(api: &MemoryServer) {
    let resource = Resource::of::<PodDisruptionBudget>();
    for budget in api.shared(&resource) {
        let mut pods = api.shared(&Resource::of::<Pod>());
        pods.retain(|pod| covers(&budget, pod));
        let healthy = pods.iter().filter(|pod| is_ready(pod) && !is_deleting(pod)).count();
        let status = status(&budget, pods.len(), healthy);
        let _ = api.patch_now(&resource, &json::key(&budget), Part::Status, &json!({ "status": status }));
    }
}

/// No controller says how many pods there should be, so the pods that exist are the ones expected.
fn status(budget: &Value, expected: usize, healthy: usize) -> Value {
    let count = |field: &str| match &budget["spec"][field] {
        Value::String(share) => {
            Some(share.strip_suffix('%')?.parse::<usize>().ok()?.saturating_mul(expected).div_ceil(100))
        }
        number => usize::try_from(number.as_u64()?).ok(),
    };
    let desired = count("minAvailable").or_else(|| Some(expected.saturating_sub(count("maxUnavailable")?)));
    let desired = desired.unwrap_or(expected).min(i32::MAX as usize);
    json!({
        "observedGeneration": budget["metadata"]["generation"],
        "expectedPods": expected,
        "currentHealthy": healthy,
        "desiredHealthy": desired,
        "disruptionsAllowed": healthy.saturating_sub(desired),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_up_on_both_sides() {
        let cases = [
            (json!({ "minAvailable": 2 }), 3),
            (json!({ "minAvailable": "50%" }), 2),
            (json!({ "minAvailable": 9 }), 0),
            (json!({ "maxUnavailable": 1 }), 1),
            (json!({ "maxUnavailable": "50%" }), 3),
        ];
        for (spec, allowed) in cases {
            assert_eq!(status(&json!({ "spec": spec }), 5, 5)["disruptionsAllowed"], allowed, "{spec}");
        }
    }
}
