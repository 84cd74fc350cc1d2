//! Fields of JSON objects, named by paths such as `rollout.strategy.type`.

use serde_json::{Map, Value};

pub(crate) fn get<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(value, |value, name| value.get(name))
}

/// Removes a field, and the objects on the way that held nothing else.
pub(crate) fn take(value: &mut Value, path: &str) -> Option<Value> {
    let fields = value.as_object_mut()?;
    let Some((name, rest)) = path.split_once('.') else { return fields.remove(path) };
    let taken = take(fields.get_mut(name)?, rest)?;
    if fields[name].as_object().is_some_and(Map::is_empty) {
        fields.remove(name);
    }
    Some(taken)
}

/// Sets a field, unless something other than an object is in the way.
pub(crate) fn put(value: &mut Value, path: &str, new: Value) {
    if value.is_null() {
        *value = Map::new().into();
    }
    let Some(fields) = value.as_object_mut() else { return };
    match path.split_once('.') {
        Some((name, rest)) => put(fields.entry(name).or_insert(Value::Null), rest, new),
        None => drop(fields.insert(path.to_owned(), new)),
    }
}

/// Each object at `path`, in which `name[]` stands for the items of a list, with its own path after `prefix`.
pub(crate) fn each<'a>(value: &'a mut Value, path: &str, prefix: &str) -> Vec<(String, &'a mut Value)> {
    let mut found = vec![(prefix.to_owned(), value)];
    for step in path.split('.') {
        let name = step.trim_end_matches("[]");
        let children =
            found.into_iter().filter_map(|(at, value)| Some((join(&at, name), value.get_mut(name)?)));
        found = if step == name {
            children.collect()
        } else {
            children.flat_map(|(at, list)| items(at, list)).collect()
        };
    }
    found.retain(|(_, value)| value.is_object());
    found
}

fn items(at: String, list: &mut Value) -> impl Iterator<Item = (String, &mut Value)> {
    let items = list.as_array_mut().into_iter().flatten().enumerate();
    items.map(move |(index, item)| (format!("{at}[{index}]"), item))
}

pub(crate) fn join(prefix: &str, path: &str) -> String {
    if prefix.is_empty() { path.to_owned() } else { format!("{prefix}.{path}") }
}
