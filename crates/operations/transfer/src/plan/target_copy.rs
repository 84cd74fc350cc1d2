//! What an object must look like in the target, and whether it does.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference};
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object};
use serde_json::{Map, Value, json};

use super::{ObjectsToCopy, Origin};
use crate::graph::Vertex;
use crate::{Id, hold, kinds};

/// The garbage collector acts on these whether or not anything is paused.
pub(crate) const COLLECTORS_FINALIZERS: [&str; 2] = ["orphan", "foregroundDeletion"];

/// The UIDs that objects have in the target.
pub(crate) type Uids = BTreeMap<Id, String>;

/// An object, and its copy in the target.
pub(crate) struct TargetCopy<'a> {
    original: &'a Object,
    /// Without status.
    pub(crate) wanted: Object,
    /// The UIDs of its owners, from the old to the new.
    new_uids: BTreeMap<String, String>,
    /// Controllers work on a shared object as soon as it arrives, so its metadata is theirs.
    is_shared: bool,
}

/// Everything but metadata and status.
pub(crate) fn content(object: &Object) -> Map<String, Value> {
    let fields = object.body.as_object().into_iter().flatten().filter(|(name, _)| *name != "status");
    fields.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(crate) fn set_content(object: &mut Object, from: &Object) {
    let status = object.body.as_object_mut().and_then(|body| body.remove("status"));
    object.body = content(from).into();
    if let Some(status) = status {
        object.body["status"] = status;
    }
}

/// The object without what an API server or a status write sets.
pub(crate) fn without_server_fields(object: &Object) -> Object {
    let ObjectMeta { name, namespace, labels, annotations, finalizers, owner_references, .. } =
        object.metadata.clone();
    let metadata = ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        finalizers,
        owner_references,
        ..ObjectMeta::default()
    };
    Object { resource: object.resource.clone(), metadata, body: content(object).into() }
}

impl<'a> TargetCopy<'a> {
    /// References to owners that the target lacks are left out, or its garbage collector would delete the copy.
    pub(crate) fn new(vertex: &'a Vertex, to_copy: &ObjectsToCopy, transfer: &str, uids: &Uids) -> Self {
        let original = &vertex.object;
        let is_shared = to_copy.shared.contains(&vertex.id);
        let mut wanted = without_server_fields(original);
        let mut new_uids = BTreeMap::new();
        let owners = wanted.metadata.owner_references.take().into_iter().flatten().filter_map(|owner| {
            let uid = Id::of_owner(&owner, original.namespace()).iter().find_map(|id| uids.get(id))?.clone();
            new_uids.insert(owner.uid.clone(), uid.clone());
            Some(OwnerReference { uid, ..owner })
        });
        wanted.metadata.owner_references =
            Some(owners.collect::<Vec<_>>()).filter(|owners| !owners.is_empty());
        if let Some(finalizers) = &mut wanted.metadata.finalizers {
            finalizers.retain(|name| !COLLECTORS_FINALIZERS.contains(&name.as_str()));
        }
        wanted.remove_annotation(DELETE_FOR_MOVE);
        if !is_shared && vertex.needs_hold() {
            hold::place(&mut wanted, transfer);
        } else {
            hold::lift(&mut wanted, transfer);
        }
        if !is_shared && is_complete(original, to_copy.origin) {
            wanted.set_annotation(RESTORE_COMPLETE, "true");
        }
        Self { original, wanted, new_uids, is_shared }
    }

    /// Turns an earlier copy into what is wanted now.
    pub(crate) fn amend(&self, live: &mut Object) {
        set_content(live, &self.wanted);
        if !self.is_shared {
            let ObjectMeta { labels, annotations, finalizers, owner_references, .. } =
                self.wanted.metadata.clone();
            let rest = std::mem::take(&mut live.metadata);
            live.metadata = ObjectMeta { labels, annotations, finalizers, owner_references, ..rest };
        }
    }

    /// The status for a copy at this generation. What was observed of the original's current generation holds for
    /// the copy's. What was observed of an earlier one must not pass for current, now or later.
    pub(crate) fn status(&self, generation: Option<i64>) -> Option<Value> {
        let mut status = self.original.body.get("status").filter(|status| status.is_object())?.clone();
        set_observed_generation(&mut status, self.original.metadata.generation, generation);
        Some(status).filter(|status| *status != json!({}))
    }

    /// The patch that gives the copy its status, unless it has that.
    pub(crate) fn status_patch(&self, live: &Object) -> Option<Value> {
        let status = self.status(live.metadata.generation)?;
        first_difference(&status, &live.body["status"]).map(|_| json!({ "status": status }))
    }

    /// The patch that gives this very copy its finalizers, unless it has them.
    pub(crate) fn finalizer_patch(&self, live: &Object) -> Option<Value> {
        let wanted = &self.wanted.metadata.finalizers;
        (!has_all(wanted, &live.metadata.finalizers))
            .then(|| json!({ "metadata": { "uid": live.uid(), "finalizers": wanted } }))
    }

    /// A create makes its sender the manager of every field. This patch gives the fields back to their managers,
    /// who could otherwise never remove one by server-side apply.
    pub(crate) fn ownership_patch(&self, live: &Object) -> Option<Value> {
        fn managers(object: &Object) -> BTreeSet<(&Option<String>, &Option<String>)> {
            let is_main = |entry: &&ManagedFieldsEntry| entry.subresource.as_deref() != Some("status");
            let entries = object.metadata.managed_fields.iter().flatten().filter(is_main);
            entries.map(|entry| (&entry.manager, &entry.operation)).collect()
        }
        if managers(self.original).is_subset(&managers(live)) {
            return None;
        }
        let mut entries = json!(self.original.metadata.managed_fields);
        for entry in entries.as_array_mut().into_iter().flatten() {
            // Owner references are keyed by UID.
            if let Some(Value::Object(owners)) = entry.pointer_mut("/fieldsV1/f:metadata/f:ownerReferences") {
                let key = |uid| format!("k:{}", json!({ "uid": uid }));
                for (old, new) in &self.new_uids {
                    if let Some(fields) = owners.remove(&key(old)) {
                        owners.insert(key(new), fields);
                    }
                }
            }
        }
        Some(json!({ "metadata": { "managedFields": entries } }))
    }

    /// The first field that the copy lacks or has another value for. The target may add defaults.
    pub(crate) fn difference(&self, live: &Object) -> Option<String> {
        let (wanted, has) = (&self.wanted.metadata, &live.metadata);
        let maps =
            |metadata: &ObjectMeta| json!({ "labels": metadata.labels, "annotations": metadata.annotations });
        if live.is_deleting() {
            Some(".metadata.deletionTimestamp".into())
        } else if let Some(path) = first_difference(&self.wanted.body, &live.body) {
            Some(path)
        } else if self.is_shared {
            None
        } else if !has_all(&wanted.owner_references, &has.owner_references) {
            Some(".metadata.ownerReferences".into())
        } else if !has_all(&wanted.finalizers, &has.finalizers) {
            Some(".metadata.finalizers".into())
        } else {
            first_difference(&maps(wanted), &maps(has)).map(|path| format!(".metadata{path}"))
        }
    }
}

/// Whether the copy need not wait for children, as restored objects otherwise do. An owner that was stopped
/// between counting a child and making it would wait for ever.
fn is_complete(original: &Object, origin: Origin) -> bool {
    let is_all_there = match origin {
        Origin::Move | Origin::WholeBackup => true,
        Origin::NamespaceBackup => !original.namespace().is_empty(),
        Origin::Directory => false,
    };
    // On a KubeadmConfig the override would allow `kubeadm init` to run again.
    let counts_children = !original.resource.is::<KubeadmConfig>()
        && original.annotation(STATE_ANNOTATION).is_some()
        && kinds::reports_pause(original);
    is_all_there && counts_children && !restore::is_pending(original)
}

fn set_observed_generation(value: &mut Value, current: Option<i64>, new: Option<i64>) {
    match value {
        Value::Object(members) => {
            if let Some(observed) = members.get("observedGeneration").and_then(Value::as_i64) {
                match new {
                    Some(new) if Some(observed) == current => {
                        members.insert("observedGeneration".into(), new.into())
                    }
                    _ => members.remove("observedGeneration"),
                };
            }
            members.values_mut().for_each(|member| set_observed_generation(member, current, new));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| set_observed_generation(item, current, new)),
        _ => {}
    }
}

fn has_all<T: PartialEq>(wanted: &Option<Vec<T>>, live: &Option<Vec<T>>) -> bool {
    wanted.iter().flatten().all(|item| live.iter().flatten().any(|other| other == item))
}

/// The path at which `live` first fails to contain `wanted`.
fn first_difference(wanted: &Value, live: &Value) -> Option<String> {
    match (wanted, live) {
        (Value::Null, _) => None,
        (Value::Object(members), _) => members
            .iter()
            .find_map(|(name, member)| Some(format!(".{name}{}", first_difference(member, &live[name])?))),
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            let mut pairs = items.iter().zip(others).enumerate();
            pairs.find_map(|(index, (item, other))| {
                Some(format!("[{index}]{}", first_difference(item, other)?))
            })
        }
        (Value::Array(items), Value::Null) if items.is_empty() => None,
        _ => (wanted != live).then(String::new),
    }
}
