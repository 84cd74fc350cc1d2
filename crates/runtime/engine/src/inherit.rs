//! Labels and annotations that flow from a parent to its children, and stop when the parent drops them.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::annotations::{CONVERSION_DATA, MANAGED_NODE_DOMAIN, OLDER_SPELLING};
use keelwright_contract::owners::SET_ASIDE;
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::plan::{APPLIED, APPLIED_RESULT};
use crate::restore::RESTORE_COMPLETE;
use crate::state::STATE_ANNOTATION;

const INHERITED: &str = "keelwright.io/inherited";

/// Annotations about one object, which would be wrong on any other.
const PERSONAL: [&str; 9] = [
    CONVERSION_DATA,
    OLDER_SPELLING,
    APPLIED,
    APPLIED_RESULT,
    STATE_ANNOTATION,
    RESTORE_COMPLETE,
    SET_ASIDE,
    INHERITED,
    "kubectl.kubernetes.io/last-applied-configuration",
];

/// The field managers with which Cluster API's controllers hand metadata down.
const PREDECESSORS: [&str; 5] = [
    "capi-kubeadmcontrolplane",
    "capi-kubeadmcontrolplane-metadata",
    "capi-machinedeployment",
    "capi-machineset",
    "capi-machineset-metadata",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Inherited {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    annotations: BTreeSet<String>,
}

impl Inherited {
    fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Gives `child` these labels and annotations, and takes away those that an earlier call gave it and this
/// one does not. What others put there stays. One parent per child may use this.
pub fn inherit(
    child: &mut impl ApiObject,
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
) {
    let earlier = Inherited::read(child.annotation(INHERITED));
    let metadata = child.metadata_mut();
    let heritable = annotations.iter().filter(|(name, _)| !PERSONAL.contains(&name.as_str()));
    let now = Inherited {
        labels: replace(&mut metadata.labels, &earlier.labels, labels.iter()),
        annotations: replace(&mut metadata.annotations, &earlier.annotations, heritable),
    };
    if now.labels.is_empty() && now.annotations.is_empty() {
        child.remove_annotation(INHERITED);
    } else {
        child.set_annotation(INHERITED, now.text());
    }
}

/// Adds what Cluster API's controllers handed down to the record in a cached copy, since only `managed_fields` tell of
/// it and the cache drops those. A name leaves them when [`inherit`] takes it away.
pub(crate) fn recall(metadata: &mut Map<String, Value>, managed_fields: &Value) {
    let writers = managed_fields.as_array().into_iter().flatten();
    let theirs = writers.filter(|entry| PREDECESSORS.iter().any(|name| entry["manager"] == *name));
    let names = |map: &str| {
        let owned = theirs.clone().filter_map(|entry| entry["fieldsV1"]["f:metadata"][map].as_object());
        let names = owned.flat_map(Map::keys).filter_map(|field| field.strip_prefix("f:"));
        Vec::from_iter(names.filter(|name| is_the_users(name)).map(str::to_owned))
    };
    let (labels, annotations) = (names("f:labels"), names("f:annotations"));
    if labels.is_empty() && annotations.is_empty() {
        return;
    }
    if let Some(all) = metadata.entry("annotations").or_insert(json!({})).as_object_mut() {
        let mut record = Inherited::read(all.get(INHERITED).and_then(Value::as_str));
        record.labels.extend(labels);
        record.annotations.extend(annotations);
        all.insert(INHERITED.to_owned(), record.text().into());
    }
}

/// Controllers set names of their own by the same field managers, such as a hook, and those must stay.
fn is_the_users(name: &str) -> bool {
    let domain = name.split_once('/').map_or("", |(domain, _)| domain);
    domain.ends_with(MANAGED_NODE_DOMAIN) || !(domain.ends_with(".x-k8s.io") || domain == "keelwright.io")
}

fn replace<'a>(
    map: &mut Option<BTreeMap<String, String>>,
    earlier: &BTreeSet<String>,
    entries: impl Iterator<Item = (&'a String, &'a String)>,
) -> BTreeSet<String> {
    if let Some(map) = map {
        map.retain(|name, _| !earlier.contains(name));
    }
    let mut names = BTreeSet::new();
    for (name, value) in entries {
        map.get_or_insert_default().insert(name.clone(), value.clone());
        names.insert(name.clone());
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    fn map(names: &[&str]) -> BTreeMap<String, String> {
        names.iter().map(|name| (name.to_string(), "value".to_owned())).collect()
    }

    #[test]
    fn what_the_parent_drops_goes_and_what_others_added_stays() {
        let mut child = object("child", "c");
        child.set_label("theirs", "value");
        inherit(&mut child, &map(&["kept", "dropped"]), &map(&["dropped"]));
        inherit(&mut child, &map(&["kept"]), &map(&[]));
        assert_eq!(child.metadata.labels, Some(map(&["kept", "theirs"])));
        assert_eq!(child.annotation("dropped"), None);
    }

    #[test]
    fn what_cluster_api_handed_down_goes_too_but_not_its_hook() {
        let hook = keelwright_api::annotations::KCP_CLEANUP_HOOK;
        let applied = |manager: &str, label: &str| {
            let owned = json!({ "f:labels": { format!("f:{label}"): {} }, "f:annotations": { format!("f:{hook}"): {} } });
            json!({ "manager": manager, "fieldsV1": { "f:metadata": owned } })
        };
        let stored = json!({ "metadata": {
            "labels": map(&["node.cluster.x-k8s.io/dropped", "theirs"]),
            "annotations": map(&[hook]),
            "managedFields": [applied("capi-kubeadmcontrolplane", "node.cluster.x-k8s.io/dropped"), applied("kubectl", "theirs")],
        } });
        let kind = object("child", "c").resource();
        let mut child = crate::store::Entry::new(stored, true).object(&kind).unwrap();
        inherit(&mut child, &map(&[]), &map(&[]));
        assert_eq!(child.metadata.labels, Some(map(&["theirs"])));
        assert_eq!(child.metadata.annotations, Some(map(&[hook])));
    }

    #[test]
    fn notes_never_reach_a_child() {
        let mut child = object("child", "c");
        inherit(&mut child, &map(&[]), &map(&PERSONAL));
        assert_eq!(child.metadata.annotations, None);
    }
}
