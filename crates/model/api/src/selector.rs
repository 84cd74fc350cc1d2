//! Label selectors.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

/// Whether `labels` meet every requirement. An empty selector matches all; a malformed one, nothing.
pub fn matches(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    selector.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().flatten().all(|requirement| meets(requirement, labels))
}

fn meets(requirement: &LabelSelectorRequirement, labels: &BTreeMap<String, String>) -> bool {
    let label = labels.get(&requirement.key);
    match (requirement.operator.as_str(), requirement.values.as_deref().unwrap_or_default()) {
        ("In", values) => label.is_some_and(|label| values.contains(label)),
        ("NotIn", values @ [_, ..]) => label.is_none_or(|label| !values.contains(label)),
        ("Exists", []) => label.is_some(),
        ("DoesNotExist", []) => label.is_none(),
        _ => false,
    }
}

/// Whether the selector has no requirement, and so matches everything.
pub fn is_empty(selector: &LabelSelector) -> bool {
    selector.match_labels.as_ref().is_none_or(BTreeMap::is_empty)
        && selector.match_expressions.as_ref().is_none_or(Vec::is_empty)
}

/// The selector as `kubectl get -l` takes it, with keys and values in order.
pub fn to_query(selector: &LabelSelector) -> String {
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| (key, format!("{key}={value}")));
    let expressions = selector.match_expressions.iter().flatten().map(|each| (&each.key, term(each)));
    let mut terms: Vec<_> = labels.chain(expressions).collect();
    terms.sort_by_key(|(key, _)| *key);
    terms.into_iter().map(|(_, term)| term).collect::<Vec<_>>().join(",")
}

fn term(LabelSelectorRequirement { key, operator, values }: &LabelSelectorRequirement) -> String {
    let mut values = values.clone().unwrap_or_default();
    values.sort();
    match operator.as_str() {
        "Exists" => key.clone(),
        "DoesNotExist" => format!("!{key}"),
        _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        let labels = BTreeMap::from([("tier".to_owned(), "web".to_owned())]);
        for (key, operator, values, selected) in [
            ("tier", "In", &["db", "web"][..], true),
            ("zone", "In", &["a"], false),
            ("tier", "NotIn", &["web"], false),
            ("zone", "NotIn", &["a"], true),
            ("tier", "Exists", &[], true),
            ("zone", "Exists", &[], false),
            ("tier", "DoesNotExist", &[], false),
            ("zone", "DoesNotExist", &[], true),
            ("tier", "NotIn", &[], false),
            ("tier", "Exists", &["web"], false),
            ("tier", "Like", &["web"], false),
        ] {
            let selector =
                json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": values }] });
            assert_eq!(matches(&from_value(selector.clone()).unwrap(), &labels), selected, "{selector}");
        }
        assert!(matches(&LabelSelector::default(), &labels));
        assert!(!matches(&from_value(json!({ "matchLabels": { "tier": "db" } })).unwrap(), &labels));
    }

    #[test]
    fn a_query_is_sorted_by_key() {
        let selector = json!({
            "matchLabels": { "b": "1" },
            "matchExpressions": [
                { "key": "d", "operator": "NotIn", "values": ["y", "x"] },
                { "key": "c", "operator": "DoesNotExist" },
                { "key": "a", "operator": "Exists" },
            ],
        });
        assert_eq!(to_query(&from_value(selector).unwrap()), "a,b=1,!c,d notin (x,y)");
    }
}
