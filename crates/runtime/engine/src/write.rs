//! Steps: what a plan does, as printable data.

mod intent;

use std::fmt;

use jiff::Timestamp;
use keelwright_client::{Part, Preconditions};
use keelwright_contract::legacy_status;
use keelwright_object::json::{merge_patch, to_json};
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::{Value, json};

pub use self::intent::Intent;
pub(crate) use self::intent::{APPLIED, APPLIED_RESULT, mark_if_unowned, reset_ownership};
use crate::conditions;

#[derive(Debug, PartialEq)]
pub enum Step<A> {
    /// A write to the management cluster.
    Write(Write),
    /// A write that only makes the plan's object an owner of the target.
    Adopt(Write),
    /// A write to the workload cluster.
    Workload(Write),
    Act(A),
}

/// One request that changes one object, and fails if that object is no longer as it was observed.
#[derive(Clone, PartialEq)]
pub struct Write {
    pub resource: Resource,
    pub key: Key,
    pub verb: Verb,
    pub(crate) observed: Preconditions,
}

#[derive(Clone, PartialEq)]
pub enum Verb {
    /// With the whole object.
    Create(Value),
    /// With a JSON merge patch.
    Patch(Part, Value),
    /// Server-side apply, which creates the object if the write has observed none.
    Apply {
        intent: Box<Intent>,
        /// Those that are not as meant.
        fields: Vec<String>,
    },
    Delete,
    Evict,
}

impl Write {
    pub fn create(object: &impl ApiObject) -> Self {
        Self::to(object, Verb::Create(to_json(object)))
    }

    /// `None` if `live`, which must be read at the intent's API version, is as meant or is being deleted.
    pub fn apply(intent: &Intent, live: Option<&Object>) -> Option<Self> {
        let fields = match live {
            Some(live) if live.is_deleting() => return None,
            Some(live) => intent.outstanding(live)?,
            None => Vec::new(),
        };
        let verb = Verb::Apply { intent: intent.clone().into(), fields };
        Some(Self::to(live.unwrap_or(intent.object()), verb))
    }

    /// Changes metadata or spec; `None` if `edit` changes neither.
    pub fn update<T: ApiObject>(object: &T, edit: impl FnOnce(&mut T)) -> Option<Self> {
        let mut edited = object.clone();
        edit(&mut edited);
        if edited == *object {
            return None;
        }
        Self::replace(object, &to_json(object), &to_json(&edited))
    }

    pub(crate) fn replace(object: &impl ApiObject, old: &Value, new: &Value) -> Option<Self> {
        let mut patch = merge_patch(old, new)?;
        patch.as_object_mut()?.remove("status");
        (patch != json!({})).then(|| Self::to(object, Verb::Patch(Part::Main, patch)))
    }

    /// Changes status; `None` if `edit` does not.
    pub fn update_status<T: ApiObject>(
        object: &T,
        now: Timestamp,
        edit: impl FnOnce(&mut T),
    ) -> Option<Self> {
        let mut edited = object.clone();
        edit(&mut edited);
        if edited == *object {
            return None;
        }
        Self::replace_status(object, &to_json(object)["status"], to_json(&edited)["status"].take(), now)
    }

    pub(crate) fn replace_status(
        object: &impl ApiObject,
        old: &Value,
        mut new: Value,
        now: Timestamp,
    ) -> Option<Self> {
        legacy_status::complete(&object.resource(), old, &mut new, now);
        conditions::stamp(old, &mut new, object.metadata().generation, now);
        let patch = merge_patch(old, &new)?;
        Some(Self::to(object, Verb::Patch(Part::Status, json!({ "status": patch }))))
    }

    /// `None` if the object is being deleted already.
    pub fn delete(object: &impl ApiObject) -> Option<Self> {
        (!object.is_deleting()).then(|| Self::to(object, Verb::Delete))
    }

    /// `None` if the pod is being deleted already.
    pub fn evict(pod: &k8s_openapi::api::core::v1::Pod) -> Option<Self> {
        (!pod.is_deleting()).then(|| Self::to(pod, Verb::Evict))
    }

    fn to(object: &impl ApiObject, verb: Verb) -> Self {
        let metadata = object.metadata();
        let observed =
            Preconditions { uid: metadata.uid.clone(), resource_version: metadata.resource_version.clone() };
        Self { resource: object.resource(), key: object.key(), verb, observed }
    }

    /// The object that a create would make.
    pub fn created(&self) -> Option<Object> {
        let json = match &self.verb {
            Verb::Create(json) => json.clone(),
            Verb::Apply { intent, .. } if self.creates() => intent.request(),
            _ => return None,
        };
        Object::from_json(self.resource.clone(), json).ok()
    }

    pub(crate) fn creates(&self) -> bool {
        match self.verb {
            Verb::Create(_) => true,
            Verb::Apply { .. } => self.observed.uid.is_none(),
            _ => false,
        }
    }

    /// The path and new value of each field that a patch sets.
    pub(crate) fn fields(&self) -> Vec<(String, &Value)> {
        fn walk<'a>(path: &str, value: &'a Value, fields: &mut Vec<(String, &'a Value)>) {
            match value.as_object().filter(|members| !members.is_empty()) {
                Some(members) => {
                    for (name, member) in members {
                        walk(&format!("{path}.{name}"), member, fields);
                    }
                }
                None => fields.push((path.trim_start_matches('.').to_owned(), value)),
            }
        }
        let mut fields = Vec::new();
        if let Verb::Patch(_, patch) = &self.verb {
            walk("", patch, &mut fields);
        }
        fields
    }
}

/// Names fields and never values, because the object may be a Secret.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Create(_) => "create",
            Verb::Apply { .. } if self.creates() => "create",
            Verb::Patch(..) | Verb::Apply { .. } => "update",
            Verb::Delete => "delete",
            Verb::Evict => "evict",
        };
        write!(f, "{verb} {} {}", self.resource.kind, self.key)?;
        let paths: Vec<String> = match &self.verb {
            Verb::Apply { fields, .. } => fields.clone(),
            _ => self.fields().into_iter().map(|(path, _)| path).collect(),
        };
        if paths.is_empty() { Ok(()) } else { write!(f, " ({})", paths.join(", ")) }
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<A: fmt::Display> fmt::Display for Step<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(write) => write.fmt(f),
            Self::Adopt(write) => write!(f, "adopt {} {}", write.resource.kind, write.key),
            Self::Workload(write) => write!(f, "{write} in the workload cluster"),
            Self::Act(action) => action.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn a_merge_patch_turns_the_old_value_into_the_new() {
        let values = [
            json!({}),
            json!({ "a": 1, "b": { "c": [1, 2], "d": "x" } }),
            json!({ "a": {}, "b": { "c": [] } }),
            json!({ "b": 3, "e": { "f": {} } }),
        ];
        for old in &values {
            for new in &values {
                let patch = merge_patch(old, new);
                assert_eq!(patch.is_none(), old == new);
                let mut patched = old.clone();
                json_patch::merge(&mut patched, &patch.unwrap_or(json!({})));
                assert_eq!(&patched, new);
            }
        }
    }

    #[test]
    fn an_edit_that_means_nothing_is_no_write() {
        let unlabelled = object("a", "uid");
        assert_eq!(Write::update(&unlabelled, |_| ()), None);
        assert_eq!(Write::update(&unlabelled, |edited| edited.metadata.labels = Some([].into())), None);
    }

    #[test]
    fn a_write_prints_fields_and_no_values() {
        let write = Write::update(&object("a", "uid"), |edited| {
            edited.data = Some([("password".into(), "hunter2".into())].into());
        });
        assert_eq!(format!("{:?}", write.unwrap()), "update ConfigMap ns/a (data.password)");
    }
}
