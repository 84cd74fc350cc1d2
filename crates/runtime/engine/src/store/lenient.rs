//! Parsing what can be parsed of an object that a schema let through and our types cannot hold, such as one with a
//! time on the last day of the year 9999.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// Each costs another parse.
const MOST_DROPPED_FIELDS: usize = 16;

/// Which fields may be dropped if they cannot be parsed.
#[derive(Clone, Copy)]
pub(crate) enum Leniency {
    /// Those of the status, which is rebuilt anyway. Those of the spec too, if the object is being deleted.
    Status,
    /// Those of the spec too, for a reader that only counts and selects.
    AnyField,
}

/// The first field that had to stay and could not be parsed.
#[derive(Debug)]
pub(super) struct BadField {
    pub(super) field: String,
    pub(super) cause: serde_json::Error,
}

pub(super) fn parse<T: DeserializeOwned>(json: &str, leniency: Leniency) -> Result<T, BadField> {
    let unplaced = |cause| BadField { field: String::new(), cause };
    let mut object: Value = serde_json::from_str(json).map_err(unplaced)?;
    let is_deleting = object["metadata"]["deletionTimestamp"].is_string();
    let mut first = None;
    let mut dropped = 0;
    loop {
        // With one field to a line, the line of an error tells its field.
        let cause = match serde_json::from_str(&format!("{object:#}")) {
            Ok(parsed) => return Ok(parsed),
            Err(cause) => cause,
        };
        let mut path = Vec::new();
        find_line(&object, &mut cause.line().saturating_sub(usize::from(cause.column() == 0)), &mut path);
        let bad_field = BadField { field: path.join("."), cause };
        let may_go = match path.first().map(String::as_str) {
            Some("status") => true,
            Some("spec") => path.len() > 1 && (is_deleting || matches!(leniency, Leniency::AnyField)),
            _ => false,
        };
        if !may_go || dropped == MOST_DROPPED_FIELDS {
            return Err(first.unwrap_or(bad_field));
        }
        remove(&mut object, &path);
        first.get_or_insert(bad_field);
        dropped += 1;
    }
}

/// Counts `line` down over the value as it is printed. True if it gets to zero, with `path` at that line.
fn find_line(value: &Value, line: &mut usize, path: &mut Vec<String>) -> bool {
    let is_next = |line: &mut usize| {
        *line = line.saturating_sub(1);
        *line == 0
    };
    if is_next(line) {
        return true;
    }
    let members: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(name, member)| (name.clone(), member)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    let has_closing_line = !members.is_empty();
    for (name, member) in members {
        path.push(name);
        if find_line(member, line, path) {
            return true;
        }
        path.pop();
    }
    has_closing_line && is_next(line)
}

fn remove(value: &mut Value, path: &[String]) -> Option<Value> {
    let (name, rest) = path.split_first()?;
    match value {
        Value::Object(members) if rest.is_empty() => members.remove(name),
        Value::Object(members) => remove(members.get_mut(name)?, rest),
        Value::Array(items) => {
            let at = name.parse().ok().filter(|at: &usize| *at < items.len())?;
            if rest.is_empty() { Some(items.remove(at)) } else { remove(&mut items[at], rest) }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    const TOO_LATE: &str = "9999-12-31T23:59:59Z";

    #[test]
    fn a_status_loses_only_the_fields_that_cannot_be_parsed() {
        let conditions = json!([{ "type": "A", "status": "True", "lastTransitionTime": TOO_LATE }, 7]);
        let pod =
            json!({ "status": { "conditions": conditions, "phase": "Running", "startTime": TOO_LATE } });
        let parsed: Pod = parse(&pod.to_string(), Leniency::Status).unwrap();
        let rest = json!({ "conditions": [{ "type": "A", "status": "True" }], "phase": "Running" });
        assert_eq!(json!(parsed.status), rest);
    }

    #[test]
    fn a_bad_field_in_a_spec_is_named_unless_the_object_is_only_counted_or_is_being_deleted() {
        let mut pod = json!({ "spec": { "containers": [], "nodeName": "n", "priority": 1_u64 << 40 } });
        assert_eq!(parse::<Pod>(&pod.to_string(), Leniency::Status).unwrap_err().field, "spec.priority");
        let node =
            |pod: &Value, leniency| parse::<Pod>(&pod.to_string(), leniency).unwrap().spec.unwrap().node_name;
        assert_eq!(node(&pod, Leniency::AnyField).as_deref(), Some("n"));
        pod["metadata"] = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
        assert_eq!(node(&pod, Leniency::Status).as_deref(), Some("n"));
    }
}
