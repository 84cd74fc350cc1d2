//! Labels and annotations that flow from a parent to its children, and stop when the parent drops them.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::annotations::{CONVERSION_DATA, OLDER_SPELLING};
use serde::{Deserialize, Serialize};

use crate::ApiObject;
use crate::notes::{NOTES, RESTORE_COMPLETE};
use crate::owners::SET_ASIDE;
use crate::plan::{APPLIED, APPLIED_RESULT};

const INHERITED: &str = "keelwright.io/inherited";

/// Annotations about one object, which would be wrong on any other.
const PERSONAL: [&str; 9] = [
    CONVERSION_DATA,
    OLDER_SPELLING,
    APPLIED,
    APPLIED_RESULT,
    NOTES,
    RESTORE_COMPLETE,
    SET_ASIDE,
    INHERITED,
    "kubectl.kubernetes.io/last-applied-configuration",
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Inherited {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    annotations: BTreeSet<String>,
}

/// Gives `child` these labels and annotations, and takes away those that an earlier call gave it and this
/// one does not. What others put there stays. One parent per child may use this.
pub fn inherit(
    child: &mut impl ApiObject,
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
) {
    let earlier: Inherited =
        child.annotation(INHERITED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let metadata = child.metadata_mut();
    let heritable = annotations.iter().filter(|(name, _)| !PERSONAL.contains(&name.as_str()));
    let now = Inherited {
        labels: replace(&mut metadata.labels, &earlier.labels, labels.iter()),
        annotations: replace(&mut metadata.annotations, &earlier.annotations, heritable),
    };
    if now.labels.is_empty() && now.annotations.is_empty() {
        child.remove_annotation(INHERITED);
    } else {
        child.set_annotation(INHERITED, serde_json::to_string(&now).unwrap_or_default());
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
    fn notes_never_reach_a_child() {
        let mut child = object("child", "c");
        inherit(&mut child, &map(&[]), &map(&PERSONAL));
        assert_eq!(child.metadata.annotations, None);
    }
}
