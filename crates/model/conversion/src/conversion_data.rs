//! What a conversion leaves behind, kept in an annotation for the way back.
//!
//! It is a JSON merge patch with the `apiVersion` that it is for, and in which an object may also patch a list by
//! index. Cluster API puts the whole object there, which is such a patch too.

use serde_json::{Map, Value};

/// Kubernetes' limit for all of an object's annotations, less the name of ours.
const ALL_ANNOTATIONS: usize = (256 << 10) - 64;
/// Anyone can write the annotation, and each trial converts the whole object.
const MOST_TRIALS: usize = 256;

/// The patch that makes `rebuilt` into `original`, if they differ.
pub(crate) fn of(rebuilt: &Value, original: &Value, api_version: &str) -> Option<String> {
    let mut patch = difference(rebuilt, original)?;
    patch.as_object_mut()?.insert("apiVersion".into(), api_version.into());
    Some(patch.to_string())
}

/// How long the annotation may be. With a longer one, the API server would refuse the conversion.
pub(crate) fn room_beside(annotations: &Map<String, Value>) -> usize {
    let taken = annotations.iter().map(|(name, value)| name.len() + crate::text(value).len());
    ALL_ANNOTATIONS.saturating_sub(taken.sum())
}

pub(crate) fn difference(from: &Value, to: &Value) -> Option<Value> {
    let changes: Map<_, _> = match (from, to) {
        (Value::Object(from), Value::Object(to)) => {
            let gone =
                from.keys().filter(|name| !to.contains_key(*name)).map(|name| (name.clone(), Value::Null));
            let changed = to.iter().filter_map(|(name, field)| {
                Some((name.clone(), difference(from.get(name).unwrap_or(&Value::Null), field)?))
            });
            gone.chain(changed).collect()
        }
        (Value::Array(from), Value::Array(to)) if from.len() == to.len() => {
            let pairs = from.iter().zip(to).enumerate();
            pairs.filter_map(|(index, (from, to))| Some((index.to_string(), difference(from, to)?))).collect()
        }
        _ => return (from != to).then(|| to.clone()),
    };
    (!changes.is_empty()).then(|| changes.into())
}

/// Puts back as much of the conversion data as `is_harmless` allows.
pub(crate) fn restore(
    body: Value,
    data: &str,
    api_version: &str,
    is_harmless: &dyn Fn(&Value) -> bool,
) -> Value {
    let Ok(Value::Object(mut patch)) = serde_json::from_str(data) else { return body };
    if patch.remove("apiVersion").is_some_and(|named| named != api_version) {
        return body;
    }
    patch.retain(|name, _| matches!(name.as_str(), "spec" | "status"));
    let mut restoration = Restoration { body, is_harmless, trials: 0 };
    restoration.attempt(&mut Vec::new(), &patch.into());
    restoration.body
}

struct Restoration<'a> {
    body: Value,
    is_harmless: &'a dyn Fn(&Value) -> bool,
    trials: usize,
}

impl Restoration<'_> {
    /// Tries all of a patch for the value at `path`, and failing that its parts.
    fn attempt(&mut self, path: &mut Vec<String>, patch: &Value) {
        let present = path.iter().try_fold(&self.body, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        });
        if present == Some(patch) || self.trials == MOST_TRIALS {
            return;
        }
        let is_divisible = present.is_some_and(|value| value.is_object() || value.is_array());
        self.trials += 1;
        let nested = |inner, step: &String| Value::Object(Map::from_iter([(step.clone(), inner)]));
        let mut candidate = self.body.clone();
        apply(&mut candidate, &path.iter().rev().fold(patch.clone(), nested));
        if (self.is_harmless)(&candidate) {
            self.body = candidate;
        } else if is_divisible && let Some(parts) = patch.as_object() {
            for (step, part) in parts {
                path.push(step.clone());
                self.attempt(path, part);
                path.pop();
            }
        }
    }
}

fn apply(target: &mut Value, patch: &Value) {
    let Some(parts) = patch.as_object() else { return target.clone_from(patch) };
    if !target.is_object() && !target.is_array() {
        *target = Map::new().into();
    }
    for (step, part) in parts {
        match &mut *target {
            Value::Object(fields) if part.is_null() => drop(fields.remove(step)),
            Value::Object(fields) => apply(fields.entry(step).or_insert(Value::Null), part),
            list => {
                let item = step.parse::<usize>().ok().and_then(|index| list.get_mut(index));
                if let Some(item) = item {
                    apply(item, part);
                }
            }
        }
    }
}
