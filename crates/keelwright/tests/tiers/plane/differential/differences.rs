//! Differences between the two sides, each as one line, and the list of those that are deliberate.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_manifest::yaml;
use regex::Regex;
use serde_json::Value;

const DELIBERATE: &str = include_str!("deliberate.yaml");
const PAGE: &str = include_str!("../../../../../../docs/reference/compatibility.md");
/// The section for what Cluster API itself has changed, so that only its earlier releases differ.
const NEWER: &str = "since v1.14";

/// Values by their paths. Objects that have the same name but for a random part share their paths.
#[derive(Default)]
pub(super) struct Facts(BTreeMap<String, BTreeSet<String>>);

impl Facts {
    pub(super) fn of(path: &str, value: &Value) -> Self {
        let mut facts = Self::default();
        facts.add(path, value);
        facts
    }

    pub(super) fn add(&mut self, path: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::Object(fields) if !fields.is_empty() => {
                fields.iter().for_each(|(name, value)| self.add(&format!("{path}.{name}"), value));
            }
            Value::Array(items) if !items.is_empty() => {
                items
                    .iter()
                    .enumerate()
                    .for_each(|(index, item)| self.add(&format!("{path}[{index}]"), item));
            }
            _ => drop(self.0.entry(path.to_owned()).or_default().insert(value.to_string())),
        }
    }

    /// Lines such as `path: ours | theirs`.
    pub(super) fn differences([ours, theirs]: &[Self; 2]) -> Vec<String> {
        let show = |facts: &Self, path: &String| match facts.0.get(path) {
            Some(values) => Vec::from_iter(values.iter().map(String::as_str)).join(","),
            None => "none".to_owned(),
        };
        let paths = BTreeSet::from_iter(ours.0.keys().chain(theirs.0.keys()));
        let differing = paths.into_iter().filter(|path| ours.0.get(*path) != theirs.0.get(*path));
        differing.map(|path| format!("{path}: {} | {}", show(ours, path), show(theirs, path))).collect()
    }
}

/// The differences that one test has found.
pub(super) struct Report {
    deliberate: Vec<Regex>,
    /// Those of `deliberate` that nothing has matched yet.
    unseen: BTreeSet<String>,
    unexplained: BTreeSet<String>,
}

/// For each test, sentences with a pattern for the lines that they explain.
fn sections() -> BTreeMap<String, BTreeMap<String, String>> {
    serde_json::from_value(yaml::parse(DELIBERATE).unwrap()).unwrap()
}

impl Report {
    pub(super) fn new(test: &str) -> Self {
        let patterns = sections().into_values().flat_map(BTreeMap::into_values);
        Self {
            deliberate: patterns.map(|pattern| Regex::new(&pattern).unwrap()).collect(),
            unseen: sections()[test].values().cloned().collect(),
            unexplained: BTreeSet::new(),
        }
    }

    pub(super) fn explains(&self, difference: &str) -> bool {
        self.deliberate.iter().any(|pattern| pattern.is_match(difference))
    }

    pub(super) fn add(&mut self, input: &str, differences: impl IntoIterator<Item = String>) {
        for difference in differences {
            for pattern in self.deliberate.iter().filter(|pattern| pattern.is_match(&difference)) {
                self.unseen.remove(pattern.as_str());
            }
            if !self.explains(&difference) && self.unexplained.insert(difference.clone()) {
                eprintln!("ours | theirs: {difference}\n    from {input}");
            }
        }
    }

    #[track_caller]
    pub(super) fn assert_all_deliberate(self) {
        let is_usual_search = ["KEELWRIGHT_SEED", "KEELWRIGHT_CASES"].map(std::env::var_os) == [None, None];
        let unseen = if is_usual_search { self.unseen } else { BTreeSet::new() };
        assert!(
            self.unexplained.is_empty() && unseen.is_empty(),
            "{} differences above are not in deliberate.yaml, and no difference matches {unseen:#?}",
            self.unexplained.len()
        );
    }
}

#[test]
fn the_compatibility_page_states_each_deliberate_difference() {
    let unlinked = Regex::new(r"\[([^\]]*)\]\([^)]*\)").unwrap().replace_all(PAGE, "$1");
    let page = Vec::from_iter(unlinked.split_whitespace()).join(" ");
    let of_ours = sections().into_iter().filter(|(name, _)| name != NEWER);
    for sentence in of_ours.flat_map(|(_, lines)| lines.into_keys()) {
        assert!(page.contains(&sentence), "the page does not say: {sentence}");
    }
}
