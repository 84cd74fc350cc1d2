//! Lays one Ignition document over another.
//!
//! Version 2 of the specification applies a repeated path, unit or user twice, while version 3 refuses it.
//! Folding the repeats gives a document that means the same to both.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{DATA_URL, data_url, take};

pub(super) fn merge(base: Value, addition: Value) -> Value {
    let mut merged = Value::Null;
    for document in [base, addition].into_iter().filter(Value::is_object) {
        lay(&mut merged, "", document);
    }
    merged
}

/// `name` is that of the member which holds both values.
fn lay(base: &mut Value, name: &str, addition: Value) {
    match addition {
        Value::Object(members) => {
            let mut merged = if let Value::Object(old) = base.take() { old } else { Default::default() };
            for (name, member) in members {
                lay(merged.entry(&name).or_insert(Value::Null), &name, member);
            }
            *base = Value::Object(merged);
        }
        Value::Array(items) => {
            let mut merged = if let Value::Array(old) = base.take() { old } else { Vec::new() };
            for item in items {
                add(&mut merged, name, item);
            }
            *base = Value::Array(merged);
        }
        scalar => *base = scalar,
    }
}

fn add(list: &mut Vec<Value>, name: &str, item: Value) {
    match name {
        "files" | "directories" | "links" => add_node(list, item),
        "units" | "dropins" | "users" | "groups" | "sshAuthorizedKeys" => {
            let identity = |item: &Value| item.get("name").unwrap_or(item).clone();
            match list.iter_mut().find(|old| identity(old) == identity(&item)) {
                Some(old) => lay(old, "", item),
                None => list.push(item),
            }
        }
        _ => list.push(item),
    }
}

fn add_node(nodes: &mut Vec<Value>, mut node: Value) {
    let place = |node: &Value| ["filesystem", "path"].map(|key| node.get(key).cloned());
    if node.get("append") != Some(&Value::Bool(true)) {
        nodes.retain(|old| place(old) != place(&node));
    } else if let Some(old) = nodes.iter_mut().rfind(|old| place(old) == place(&node))
        && let (Some(start), Some(end)) = (inline_content(old), inline_content(&node))
    {
        node["contents"]["source"] = data_url(&[start, end].concat()).into();
        // The earlier entry decides whether the file is replaced.
        take(&mut node, "append");
        return lay(old, "", node);
    }
    nodes.push(node);
}

/// `None` if the content is fetched, compressed or verified.
fn inline_content(file: &Value) -> Option<Vec<u8>> {
    let contents = file.get("contents")?.as_object().filter(|contents| contents.len() == 1)?;
    BASE64_STANDARD.decode(contents.get("source")?.as_str()?.strip_prefix(DATA_URL)?).ok()
}
