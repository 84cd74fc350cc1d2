//! `kubectl replace` and a client-side `kubectl apply` replace a list whole, and so drop the defaults that were stored
//! in a Cluster's variables. The class's present defaults would take their place, and replace Machines that nobody
//! asked to replace.

use keelwright_api::admission::Request;
use keelwright_api::annotations::LAST_APPLIED;
use serde_json::Value;

use super::replacement::is_replacement;

/// In a topology whose defaults were just `filled` in, puts back the stored ones that a manifest has dropped.
pub(super) fn keep(filled: &mut Value, request: &Request) {
    let (Some(new), Some(old)) = (request.object, request.old) else { return };
    // Only a Cluster that was made by a client-side apply has one.
    let earlier_manifest = applied_topology(old).unwrap_or_default();
    let [given, stored] = [new, old].map(|cluster| &cluster["spec"]["topology"]);
    let is_apply = applied_topology(new).is_some_and(|manifest| {
        given["variables"] == manifest["variables"] || manifest["variables"].is_null()
    });
    // Any other edit that removes a variable asks for the present default.
    if (is_apply || is_replacement(request)) && given["classRef"] == stored["classRef"] {
        keep_below(filled, given, stored, &earlier_manifest);
    }
}

fn applied_topology(cluster: &Value) -> Option<Value> {
    let manifest: Value =
        serde_json::from_str(cluster["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()?;
    manifest.pointer("/spec/topology").cloned()
}

/// Each argument is what one version has at the same place, or null.
fn keep_below(filled: &mut Value, given: &Value, stored: &Value, earlier_manifest: &Value) {
    match filled {
        _ if stored.is_null() => {}
        Value::Object(members) => {
            for (name, member) in members {
                keep_below(member, &given[name], &stored[name], &earlier_manifest[name]);
            }
        }
        Value::Array(items) if items.iter().all(|item| item["name"].is_string()) && !items.is_empty() => {
            for item in items {
                let [given, stored, earlier] =
                    [given, stored, earlier_manifest].map(|list| named_like(item, list));
                keep_below(item, given, stored, earlier);
            }
        }
        _ if given.is_null() && earlier_manifest.is_null() => filled.clone_from(stored),
        _ => {}
    }
}

fn named_like<'a>(item: &Value, list: &'a Value) -> &'a Value {
    list.as_array().into_iter().flatten().find(|other| other["name"] == item["name"]).unwrap_or(&Value::Null)
}
