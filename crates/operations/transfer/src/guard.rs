//! Admission of held objects: a side that must stay paused cannot be unpaused by hand, and a superseded Cluster
//! cannot lose its finalizer.

use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_admission::{Guard, Verdict};
use keelwright_api::admission::Request;
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_client::Scope;
use keelwright_engine::manager::{SUPERSEDED, Superseded};
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use crate::hold::{self, HELD_BY};
use crate::journal_format::{self, Entry};
use crate::kinds;

pub fn guards() -> Vec<Guard> {
    let held =
        [Resource::of::<Cluster>(), Resource::of::<ClusterClass>()].into_iter().chain(kinds::our_pools());
    let superseded = Guard::new(Resource::of::<Cluster>(), |_, _| Vec::new(), keeps_finalizer);
    held.map(|kind| Guard::new(kind, reads, judge).on_any_update_with(HELD_BY))
        .chain([superseded.on_any_update_with(SUPERSEDED)])
        .collect()
}

/// Without their Cluster, the parts would be collected as garbage and take the other manager's machines with them.
fn keeps_finalizer(request: &Request, _: &[Object]) -> Verdict {
    let Some((old, new)) = parse(request.old).zip(parse(request.object)) else { return Ok(Vec::new()) };
    let is_forced_out = old.has_finalizer(Cluster::FINALIZER)
        && !new.has_finalizer(Cluster::FINALIZER)
        && new.annotation(DELETE_FOR_MOVE).is_none();
    match Superseded::of(&old) {
        Some(superseded) if is_forced_out => Err(format!("{old:?} must keep its finalizer. {superseded}")),
        _ => Ok(Vec::new()),
    }
}

fn parse(json: Option<&Value>) -> Option<Object> {
    let json = json?;
    Object::from_json(Resource::named(json["apiVersion"].as_str()?, json["kind"].as_str()?), json.clone())
        .ok()
}

/// The stored object, if the request would unpause or delete it in spite of a hold.
fn violated_hold(request: &Request) -> Option<Object> {
    let old = parse(request.old)?;
    old.annotation(HELD_BY)?;
    let is_harmless = match parse(request.object) {
        Some(new) => hold::is_paused(&new) && hold::is_kept(&old, &new),
        None => old.annotation(DELETE_FOR_MOVE).is_some(),
    };
    (!is_harmless).then_some(old)
}

fn reads(request: &Request, _: &[Object]) -> Vec<(Resource, Scope)> {
    if violated_hold(request).is_none() {
        return Vec::new();
    }
    vec![Guard::one(Resource::of::<ConfigMap>(), journal_format::key())]
}

fn judge(request: &Request, found: &[Object]) -> Verdict {
    let Some((object, journal)) = violated_hold(request).zip(found.first()) else { return Ok(Vec::new()) };
    let entry = Entry::of(journal).map_err(|error| error.to_string())?;
    if hold::is_held_by(&object, &entry.id) && entry.must_stay_paused() {
        return Err(format!("{object:?} must stay as it is, paused, because {}", entry.situation()));
    }
    Ok(Vec::new())
}
