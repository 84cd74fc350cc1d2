//! The tables that `kubectl get` prints.

use jiff::Timestamp;
use keelwright_api::labels::NODE_ROLE_PREFIX;
use keelwright_object::Resource;
use serde_json::{Value, json};

use crate::json::{is_deleting, is_ready, items, number, text};

struct Column {
    name: &'static str,
    /// Shown only with `-o wide`.
    is_wide: bool,
    cell: fn(&Value, Timestamp) -> String,
}

const fn column(name: &'static str, cell: fn(&Value, Timestamp) -> String) -> Column {
    Column { name, is_wide: false, cell }
}

const NAME: Column = column("Name", |object, _| shown(object, "/metadata/name"));
const AGE: Column = column("Age", age);
const NODES: &[Column] = &[
    NAME,
    column("Status", node_status),
    column("Roles", roles),
    AGE,
    column("Version", |node, _| shown(node, "/status/nodeInfo/kubeletVersion")),
    Column { is_wide: true, ..column("OS-Image", |node, _| shown(node, "/status/nodeInfo/osImage")) },
];
const PODS: &[Column] = &[
    NAME,
    column("Ready", |pod, _| {
        let containers = items(pod, "/spec/containers").len();
        format!("{}/{containers}", if is_ready(pod) { containers } else { 0 })
    }),
    column(
        "Status",
        |pod, _| if is_deleting(pod) { "Terminating".into() } else { shown(pod, "/status/phase") },
    ),
    AGE,
    Column { is_wide: true, ..column("Node", |pod, _| shown(pod, "/spec/nodeName")) },
];
const BUDGETS: &[Column] = &[
    NAME,
    column("Min Available", |budget, _| shown(budget, "/spec/minAvailable")),
    column("Max Unavailable", |budget, _| shown(budget, "/spec/maxUnavailable")),
    column("Allowed Disruptions", |budget, _| number(budget, "/status/disruptionsAllowed").to_string()),
    AGE,
];

pub(super) fn of(resource: &Resource, objects: &[Value], now: Timestamp) -> Value {
    let columns = match &*resource.kind {
        "Node" => NODES,
        "Pod" => PODS,
        "PodDisruptionBudget" => BUDGETS,
        _ => &[NAME, AGE],
    };
    let definitions = columns.iter().map(|Column { name, is_wide, .. }| {
        let format = if *name == NAME.name { "name" } else { "" };
        json!({ "name": name, "type": "string", "format": format, "description": "", "priority": u8::from(*is_wide) })
    });
    let rows = objects.iter().map(|object| {
        let cells: Value = columns.iter().map(|column| (column.cell)(object, now)).collect();
        json!({ "cells": cells, "object": object })
    });
    json!({
        "apiVersion": "meta.k8s.io/v1",
        "kind": "Table",
        "columnDefinitions": definitions.collect::<Value>(),
        "rows": rows.collect::<Value>(),
    })
}

fn shown(object: &Value, pointer: &str) -> String {
    match object.pointer(pointer) {
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
        None => "<none>".into(),
    }
}

fn age(object: &Value, now: Timestamp) -> String {
    let created = text(object, "/metadata/creationTimestamp").parse().unwrap_or(now);
    let seconds = now.duration_since(created).as_secs().max(0);
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (size, unit) = units.find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}

fn node_status(node: &Value, _: Timestamp) -> String {
    let readiness = if is_ready(node) { "Ready" } else { "NotReady" };
    format!("{readiness}{}", if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" })
}

fn roles(node: &Value, _: Timestamp) -> String {
    let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
    let roles: Vec<_> =
        labels.filter_map(|(name, _)| name.strip_prefix(NODE_ROLE_PREFIX)?.strip_prefix('/')).collect();
    if roles.is_empty() { "<none>".into() } else { roles.join(",") }
}
