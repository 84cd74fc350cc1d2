//! Puts pods on Nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use keelwright_client::Part;
use keelwright_object::Resource;
use serde_json::{Value, json};

use crate::json::{self, is_ready, items, text};
use crate::server::Selector;
use crate::{MemoryServer, Refusal};

pub(super) type Nodes = BTreeMap<String, Arc<Value>>;

/// Binds the pod to the Node with the fewest pods among those that can take it, or reports that there is none.
pub(super) fn schedule<'a>(
    api: &MemoryServer,
    pod: &Value,
    nodes: &'a Nodes,
) -> Result<Option<&'a Arc<Value>>, Refusal> {
    let (resource, key) = (Resource::of::<Pod>(), json::key(pod));
    let pods = api.shared(&resource);
    let candidates = nodes.iter().filter(|(_, node)| admits(node, pod)).filter_map(|(name, node)| {
        let placed =
            Vec::from_iter(pods.iter().map(Arc::as_ref).filter(|pod| pod["spec"]["nodeName"] == **name));
        has_room(node, &placed, pod).then_some((placed.len(), name, node))
    });
    let chosen = candidates.min_by_key(|(load, ..)| *load);
    if let Some((_, name, _)) = chosen {
        api.patch_now(&resource, &key, Part::Main, &json!({ "spec": { "nodeName": name } }))?;
    } else if items(pod, "/status/conditions").is_empty() {
        let conditions = json!([{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }]);
        api.patch_now(&resource, &key, Part::Status, &json!({ "status": { "conditions": conditions } }))?;
    }
    Ok(chosen.map(|(.., node)| node))
}

fn admits(node: &Value, pod: &Value) -> bool {
    let wanted = Selector::of_labels(&json!({ "matchLabels": pod["spec"]["nodeSelector"] }));
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || items(pod, "/spec/tolerations").iter().any(|toleration| tolerates(toleration, taint))
    };
    is_ready(node)
        && node["spec"]["unschedulable"] != true
        && wanted.matches(node)
        && items(node, "/spec/taints").iter().all(is_tolerated)
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let accepts = |field| ["", text(taint, field)].contains(&text(toleration, field));
    accepts("/key")
        && accepts("/effect")
        && (toleration["operator"] == "Exists" || text(toleration, "/value") == text(taint, "/value"))
}

fn has_room(node: &Value, placed: &[&Value], pod: &Value) -> bool {
    ["cpu", "memory"].into_iter().all(|resource| {
        let containers = placed.iter().chain([&pod]).flat_map(|pod| items(pod, "/spec/containers"));
        let requested: f64 =
            containers.map(|each| thousandths(&each["resources"]["requests"][resource])).sum();
        requested <= thousandths(&node["status"]["allocatable"][resource])
    })
}

/// A quantity in the smallest unit of CPU, in which sums are exact. What is none counts as 0.
fn thousandths(quantity: &Value) -> f64 {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |units: [&str; 7]| {
        (0..).zip(units).find(|(_, unit)| *unit == &text[number.len()..]).map(|(power, _)| power)
    };
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1000.0 * 1024_f64.powi(power));
    let factor =
        binary.or_else(|| power(["m", "", "k", "M", "G", "T", "P"]).map(|power| 1000_f64.powi(power)));
    number.parse::<f64>().ok().zip(factor).map_or(0.0, |(number, factor)| (number * factor).round())
}
