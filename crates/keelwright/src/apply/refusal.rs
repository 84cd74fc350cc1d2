//! From the API server's refusal back to the manifest's fields, leaving out the values that it quotes.

use keelwright_manifest::{Document, Problem};
use kube::core::Status;

/// At least one problem.
pub(super) fn problems(document: &Document, status: &Status) -> Vec<Problem> {
    to_problems(document, field_errors(status))
}

pub(super) fn of_webhook(document: &Document, denial: &str) -> Vec<Problem> {
    to_problems(document, webhook_field_errors(denial))
}

fn to_problems(document: &Document, field_errors: Vec<(&str, String)>) -> Vec<Problem> {
    field_errors.into_iter().map(|(field, cause)| document.problem(field, without_values(&cause))).collect()
}

/// Fields, empty where the server names none, and what is wrong with them.
fn field_errors(status: &Status) -> Vec<(&str, String)> {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    // The server adds this one whenever another fault has kept it from evaluating the CEL rules.
    let causes = causes.filter(|cause| !cause.message.contains("some validation rules were not checked"));
    let causes = causes.map(|cause| (cause.field.trim_start_matches("<nil>"), cause.message.clone()));
    let causes: Vec<_> = causes.collect();
    if !causes.is_empty() {
        return causes;
    }
    if status.is_not_found() && status.details.as_ref().is_some_and(|details| details.kind == "namespaces") {
        return vec![("metadata.namespace", format!("{}; add a Namespace to the manifests", status.message))];
    }
    if let Some((_, denial)) = status.message.split_once(" denied the request: ") {
        return webhook_field_errors(denial);
    }
    // Unknown fields and wrong types come as text, one to a line.
    let typed = status.message.strip_prefix("failed to create typed patch object");
    let lines = typed.and_then(|rest| rest.split_once("): ")).into_iter().flat_map(|(_, list)| list.lines());
    let fields =
        lines.map(str::trim).filter(|line| line.starts_with('.')).filter_map(|line| line.split_once(": "));
    let fields: Vec<_> = fields.map(|(field, cause)| (field, reword(cause))).collect();
    if fields.is_empty() { vec![("", status.message.clone())] } else { fields }
}

/// Splits `field: cause; field: cause`, where a cause may hold semicolons too.
fn webhook_field_errors(denial: &str) -> Vec<(&str, String)> {
    let is_field =
        |text: &str| !text.contains(' ') && (text.starts_with("spec") || text.starts_with("metadata"));
    let mut field_errors: Vec<(&str, String)> = Vec::new();
    for part in denial.split("; ") {
        match (part.split_once(": ").filter(|(field, _)| is_field(field)), field_errors.last_mut()) {
            (Some((field, cause)), _) => field_errors.push((field, cause.into())),
            (None, Some((_, cause))) => cause.extend(["; ", part]),
            (None, None) => field_errors.push(("", part.into())),
        }
    }
    field_errors
}

fn reword(cause: &str) -> String {
    match cause {
        "field not declared in schema" => "unknown field".into(),
        _ if cause.starts_with("expected string") => "expected a string; put the value in quotes".into(),
        _ => cause.into(),
    }
}

/// The line number leads to the value, and the value may be a secret.
fn without_values(cause: &str) -> String {
    let cause = keelwright_client::redaction::without_values(cause);
    for label in ["Invalid value", "Unsupported value", "Duplicate value"] {
        let Some(rest) = cause.strip_prefix(label) else { continue };
        let Some(detail) = rest.strip_prefix(": ") else { return label.to_lowercase() + rest };
        // Some causes begin with the field once more.
        return detail.split_once(" in body ").map_or(detail, |(_, rule)| rule).to_owned();
    }
    cause
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quoted_values_are_left_out() {
        for (cause, expected) in [
            (r#"Invalid value: "hunter2: \"x\"": must be base64"#, "must be base64"),
            (r#"Invalid value: {"a": "hunter2"}: must be empty"#, "must be empty"),
            (r#"Invalid value: map[string]string{"a":"hunter2: x"}: must be empty"#, "must be empty"),
            ("Invalid value: -1: must be: positive", "must be: positive"),
            (r#"Unsupported value: "hunter2": supported values: "a""#, r#"supported values: "a""#),
            (r#"Duplicate value: "hunter2""#, "duplicate value"),
            ("expected map, got &{hunter2}", "expected map"),
            ("Invalid value: 0: spec.a in body should be odd", "should be odd"),
            ("Invalid value: replicas must be odd", "replicas must be odd"),
            ("Required value", "Required value"),
        ] {
            assert_eq!(without_values(cause), expected);
        }
    }

    #[test]
    fn a_webhook_may_name_several_fields_or_none() {
        let expected = [("spec.a", "is odd; try: 2".into()), ("metadata.name", "is long".into())];
        assert_eq!(webhook_field_errors("spec.a: is odd; try: 2; metadata.name: is long"), expected);
        assert_eq!(webhook_field_errors("policy: no; never"), [("", "policy: no; never".into())]);
    }

    #[test]
    fn each_line_of_a_typing_error_is_one_fault() {
        let message = "failed to create typed patch object (a/b; /v1, Kind=Secret): errors:\n  \
            .stringData.pin: expected string, got &value.valueUnstructured{Value:1234}\n  \
            .dat: field not declared in schema";
        let status = serde_json::from_value(json!({"code": 500, "message": message})).unwrap();
        let quote = "expected a string; put the value in quotes";
        assert_eq!(
            field_errors(&status),
            [(".stringData.pin", quote.into()), (".dat", "unknown field".into())]
        );
    }
}
