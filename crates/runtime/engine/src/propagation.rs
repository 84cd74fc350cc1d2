//! Labels and annotations that flow from a parent to its children, and stop when the parent drops them.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::annotations::{CONVERSION_DATA, LAST_APPLIED, OLDER_SPELLING};
use keelwright_contract::owners::SET_ASIDE;
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};

use crate::restore::RESTORE_COMPLETE;
use crate::state::STATE_ANNOTATION;
use crate::write::{APPLIED, APPLIED_RESULT};

/// Holds an [`Inherited`], as JSON.
pub(crate) const INHERITED: &str = "keelwright.io/inherited";

/// Annotations about one object, which would be wrong on any other.
const NOT_PROPAGATED: [&str; 9] = [
    CONVERSION_DATA,
    OLDER_SPELLING,
    APPLIED,
    APPLIED_RESULT,
    STATE_ANNOTATION,
    RESTORE_COMPLETE,
    SET_ASIDE,
    INHERITED,
    LAST_APPLIED,
];

/// The keys that an object got from its parent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Inherited {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) annotations: BTreeSet<String>,
}

impl Inherited {
    pub(crate) fn read(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(crate) fn text(&self) -> String {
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
    let propagated = annotations.iter().filter(|(name, _)| !NOT_PROPAGATED.contains(&name.as_str()));
    let now = Inherited {
        labels: replace(&mut metadata.labels, &earlier.labels, labels.iter()),
        annotations: replace(&mut metadata.annotations, &earlier.annotations, propagated),
    };
    if now.labels.is_empty() && now.annotations.is_empty() {
        child.remove_annotation(INHERITED);
    } else {
        child.set_annotation(INHERITED, now.text());
    }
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
    use serde_json::json;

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
    fn annotations_about_the_parent_never_reach_a_child() {
        let mut child = object("child", "c");
        inherit(&mut child, &map(&[]), &map(&NOT_PROPAGATED));
        assert_eq!(child.metadata.annotations, None);
    }
}
