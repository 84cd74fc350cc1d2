//! Label and field selectors.

use keelwright_client::Scope;
use serde_json::{Value, json};

use crate::Refusal;
use crate::json::{items, text};

/// A [`Scope`], parsed.
#[derive(Debug)]
pub(crate) struct Selector {
    requirements: Vec<Requirement>,
    metadata_only: bool,
}

#[derive(Debug)]
struct Requirement {
    subject: Subject,
    /// `None` accepts any value.
    values: Option<Vec<String>>,
    negated: bool,
}

#[derive(Debug)]
enum Subject {
    Label(String),
    /// A JSON pointer.
    Field(String),
}

impl Selector {
    pub(crate) fn parse(scope: &Scope) -> Result<Self, Refusal> {
        let namespace = scope.namespace.iter().map(|namespace| format!("metadata.namespace={namespace}"));
        let fields = namespace.chain(terms(scope.fields.as_deref()).map(str::to_owned));
        let requirements = terms(scope.labels.as_deref())
            .map(|term| label_requirement(term).ok_or_else(|| unparsable(term)))
            .chain(fields.map(|term| field_requirement(&term).ok_or_else(|| unparsable(&term))))
            .collect::<Result<_, _>>()?;
        Ok(Self { requirements, metadata_only: scope.metadata_only })
    }

    /// From a `LabelSelector` object.
    pub(crate) fn of_labels(selector: &Value) -> Self {
        let strings = |values: &[Value]| values.iter().map(|value| text(value, "").to_owned()).collect();
        let equalities = selector["matchLabels"].as_object().into_iter().flatten().map(|(name, value)| {
            let values = Some(strings(std::slice::from_ref(value)));
            Requirement { subject: Subject::Label(name.clone()), values, negated: false }
        });
        let expressions = items(selector, "/matchExpressions").iter().map(|expression| {
            let operator = text(expression, "/operator");
            Requirement {
                subject: Subject::Label(text(expression, "/key").to_owned()),
                values: (!matches!(operator, "Exists" | "DoesNotExist"))
                    .then(|| strings(items(expression, "/values"))),
                negated: matches!(operator, "NotIn" | "DoesNotExist"),
            }
        });
        Self { requirements: equalities.chain(expressions).collect(), metadata_only: false }
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        self.requirements.iter().all(|requirement| requirement.holds_for(object))
    }

    /// As much of the object as was asked for.
    pub(crate) fn project(&self, object: &Value) -> Value {
        if self.metadata_only { metadata_of(object) } else { object.clone() }
    }
}

pub(crate) fn metadata_of(object: &Value) -> Value {
    json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"] })
}

impl Requirement {
    fn holds_for(&self, object: &Value) -> bool {
        let actual = match &self.subject {
            Subject::Label(name) => object["metadata"]["labels"][name].as_str(),
            Subject::Field(pointer) => Some(text(object, pointer)),
        };
        let accepts =
            |actual| self.values.as_ref().is_none_or(|values| values.iter().any(|value| value == actual));
        actual.is_some_and(accepts) != self.negated
    }
}

fn unparsable(term: &str) -> Refusal {
    Refusal::bad_request(format!("unable to parse requirement {term:?}"))
}

/// Splits at the commas outside parentheses.
fn terms(selector: Option<&str>) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    let separates = move |character| {
        in_set = character == '(' || (in_set && character != ')');
        character == ',' && !in_set
    };
    selector.unwrap_or_default().split(separates).map(str::trim).filter(|term| !term.is_empty())
}

/// The two sides of `=`, `==` or `!=`, and whether it was the last.
fn equality(term: &str) -> Option<(&str, Vec<String>, bool)> {
    let (left, right) = term.split_once('=')?;
    let value = right.strip_prefix('=').unwrap_or(right).trim();
    Some((left.trim_end_matches('!').trim(), vec![value.to_owned()], left.ends_with('!')))
}

fn label_requirement(term: &str) -> Option<Requirement> {
    let (name, values, negated) = if let Some((name, values, negated)) = equality(term) {
        (name, Some(values), negated)
    } else if let Some((head, set)) = term.split_once('(') {
        let (name, operator) = head.trim().rsplit_once(' ')?;
        let values = set.strip_suffix(')')?.split(',').map(|value| value.trim().to_owned()).collect();
        let negated = ["in", "notin"].contains(&operator).then_some(operator == "notin")?;
        (name.trim(), Some(values), negated)
    } else {
        (term.trim_start_matches('!').trim(), None, term.starts_with('!'))
    };
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_name.then(|| Requirement { subject: Subject::Label(name.to_owned()), values, negated })
}

fn field_requirement(term: &str) -> Option<Requirement> {
    let (path, values, negated) = equality(term)?;
    let subject = Subject::Field(format!("/{}", path.replace('.', "/")));
    Some(Requirement { subject, values: Some(values), negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod() -> Value {
        json!({ "metadata": { "name": "a", "labels": { "app": "web", "k8s.io/empty": "" } }, "spec": { "nodeName": "n" } })
    }

    fn by_labels(labels: &str) -> Result<bool, Refusal> {
        Ok(Selector::parse(&Scope { labels: Some(labels.into()), ..Scope::default() })?.matches(&pod()))
    }

    #[test]
    fn label_selectors_have_every_operator() {
        let matching =
            ["", "app", "!tier", "app=web", "app == web", "tier!=db", "k8s.io/empty=", "tier notin (a)"];
        for labels in matching.into_iter().chain(["app in (db, web),!tier"]) {
            assert_eq!(by_labels(labels), Ok(true), "{labels}");
        }
        for labels in ["tier", "!app", "app=db", "app!=web", "tier=", "app notin (db,web)", "app,tier in (a)"]
        {
            assert_eq!(by_labels(labels), Ok(false), "{labels}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for labels in ["app in (web", "app within (web)", "=web", "a b", "!"] {
            assert_eq!(by_labels(labels).unwrap_err().code, 400, "{labels}");
        }
    }

    #[test]
    fn a_missing_field_equals_the_empty_text() {
        let by_fields = |fields: &str| {
            Selector::parse(&Scope { fields: Some(fields.into()), ..Scope::default() })
                .unwrap()
                .matches(&pod())
        };
        assert!(by_fields("spec.nodeName=n,status.phase="));
        assert!(!by_fields("metadata.name!=a"));
    }

    #[test]
    fn a_selector_object_joins_labels_and_expressions() {
        let selector = |operator| json!({ "matchLabels": { "app": "web" }, "matchExpressions": [{ "key": "tier", "operator": operator }] });
        assert!(Selector::of_labels(&selector("DoesNotExist")).matches(&pod()));
        assert!(!Selector::of_labels(&selector("Exists")).matches(&pod()));
    }
}
