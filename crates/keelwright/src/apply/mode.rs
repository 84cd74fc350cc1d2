//! The ways of applying. They differ in what becomes of a field that the manifest no longer has.

use keelwright_api::annotations::LAST_APPLIED;
use keelwright_client::APPLY_MANAGER;
use keelwright_object::{ApiObject, Object};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

pub(super) const FIELD_MANAGER: &str = "keelwright-cli";
/// The field manager of `kubectl apply` without `--server-side`.
const CLIENT_SIDE: &str = "kubectl-client-side-apply";

/// Who is to apply the manifests.
#[derive(Clone, Copy)]
pub(crate) enum Applier<'a> {
    Ourselves,
    FieldManager(&'a str),
    /// For each object, whoever has applied most of it.
    AsBefore,
}

#[derive(Debug, PartialEq)]
pub(super) enum ApplyMode {
    /// Drops the fields that only this manager had applied.
    ServerSide(String),
    /// Drops the fields that were in this manifest.
    ClientSide(Value),
}

impl ApplyMode {
    pub(super) fn of(applier: Applier, live: Option<&Object>) -> Self {
        let manager = match applier {
            Applier::Ourselves => None,
            Applier::FieldManager(name) => Some(name),
            Applier::AsBefore => live.and_then(main_applier),
        };
        match (manager.unwrap_or(FIELD_MANAGER), live) {
            (CLIENT_SIDE, Some(live)) => {
                let last = live.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str(text).ok());
                Self::ClientSide(last.unwrap_or_default())
            }
            (manager, _) => Self::ServerSide(manager.to_owned()),
        }
    }

    /// `body` must name no namespace.
    pub(super) fn request(&self, mut body: Value, params: PatchParams) -> (Patch<Value>, PatchParams) {
        let by =
            |manager: &str| PatchParams { field_manager: Some(manager.into()), ..params }.validation_strict();
        match self {
            // The manifest wins over other writers, as with plain `kubectl apply`.
            Self::ServerSide(manager) => (Patch::Apply(body), by(manager).force()),
            Self::ClientSide(last) => {
                mark_dropped(&mut body, last);
                (Patch::Merge(body), by(CLIENT_SIDE))
            }
        }
    }

    /// The result without the server's defaults, for an object that the server cannot try.
    pub(super) fn estimate(&self, live: Option<&Object>, body: &Value) -> Value {
        let live = live.map(|live| json!(live));
        match self {
            Self::ServerSide(manager) => keelwright_simulator::applied(live.as_ref(), body, manager),
            Self::ClientSide(last) => {
                let (mut object, mut patch) = (live.unwrap_or_default(), body.clone());
                mark_dropped(&mut patch, last);
                json_patch::merge(&mut object, &patch);
                object
            }
        }
    }
}

fn main_applier(live: &Object) -> Option<&str> {
    fn size(fields: &Value) -> usize {
        fields.as_object().into_iter().flatten().map(|(_, below)| 1 + size(below)).sum()
    }
    let appliers = live.metadata.managed_fields.iter().flatten().filter(|entry| {
        let manager = entry.manager.as_deref();
        let has_applied = entry.operation.as_deref() == Some("Apply") || manager == Some(CLIENT_SIDE);
        has_applied && entry.subresource.is_none() && manager != Some(APPLY_MANAGER)
    });
    appliers
        .max_by_key(|entry| (entry.fields_v1.as_ref().map(|fields| size(&fields.0)), &entry.time))?
        .manager
        .as_deref()
}

/// Makes a manifest into the merge patch that kubectl would send.
fn mark_dropped(manifest: &mut Value, last: &Value) {
    fn mark(manifest: &mut Value, last: &Value) {
        let (Some(members), Some(last)) = (manifest.as_object_mut(), last.as_object()) else { return };
        for (name, old) in last {
            mark(members.entry(name).or_insert(Value::Null), old);
        }
    }
    // kubectl adds both of these to every manifest, so neither counts as dropped.
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        metadata.entry("annotations").or_insert(json!({}));
    }
    mark(manifest, last);
    manifest["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;

    use super::*;

    fn live(entries: &[(&str, &str)]) -> Object {
        let entry = |(second, (manager, operation)): (usize, &(&str, &str))| {
            let fields =
                if *manager == "labeller" { json!({ "f:a": {} }) } else { json!({ "f:b": { "f:c": {} } }) };
            let time = format!("2026-01-01T00:00:0{second}Z");
            json!({ "manager": manager, "operation": operation, "time": time, "fieldsV1": fields })
        };
        let last = json!({ "metadata": { "annotations": {}, "namespace": "ns" }, "spec": { "a": 1, "b": { "c": 2 } } });
        let metadata = json!({
            "namespace": "ns",
            "annotations": { LAST_APPLIED: last.to_string() },
            "managedFields": entries.iter().enumerate().map(entry).collect::<Vec<_>>(),
        });
        let json = json!({ "metadata": metadata, "spec": { "a": 1, "b": { "c": 2, "theirs": 3 } } });
        Object::from_json(Resource::named("g.io/v1", "Vm"), json).unwrap()
    }

    #[test]
    fn an_object_is_applied_by_whoever_applied_most_of_it_or_else_last() {
        let mode = |entries| ApplyMode::of(Applier::AsBefore, Some(&live(entries)));
        let by = |manager: &str| ApplyMode::ServerSide(manager.into());
        assert_eq!(mode(&[(CLIENT_SIDE, "Update"), ("flux", "Apply"), ("scaler", "Update")]), by("flux"));
        assert_eq!(mode(&[("kubectl-create", "Update"), (APPLY_MANAGER, "Apply")]), by(FIELD_MANAGER));
        assert_eq!(mode(&[("flux", "Apply"), ("labeller", "Apply")]), by("flux"));
        assert!(matches!(mode(&[("flux", "Apply"), (CLIENT_SIDE, "Update")]), ApplyMode::ClientSide(_)));
    }

    #[test]
    fn kubectl_drops_what_was_in_its_last_manifest_and_nothing_else() {
        let live = live(&[(CLIENT_SIDE, "Update")]);
        let manifest = json!({ "metadata": {}, "spec": { "b": {} } });
        let applied = ApplyMode::of(Applier::AsBefore, Some(&live)).estimate(Some(&live), &manifest);
        assert_eq!(applied["spec"], json!({ "b": { "theirs": 3 } }));
        assert_eq!(applied["metadata"], json!(live.metadata));
    }
}
