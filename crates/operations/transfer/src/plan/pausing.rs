//! Whether the source's controllers have paused.

use keelwright_api::annotations::{BLOCK_MOVE, PAUSED};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object};

use super::selection::Selection;
use super::target_copy::COLLECTORS_FINALIZERS;
use super::{ObjectsToCopy, target_copy};
use crate::graph::Vertex;
use crate::{hold, kinds};

/// What copying must wait for. A controller reports `Paused` in a reconcile of its own, and reconciles of one
/// object never overlap, so the report also says that no step is in flight.
pub(crate) fn blockers(selection: &Selection) -> Vec<String> {
    let requests = selection.to_copy.graph.vertices().filter_map(|vertex| obstacle(&vertex.object));
    requests.chain(not_yet_paused(selection)).collect()
}

/// The part of the [`blockers`] that counts even if nothing is copied.
pub(crate) fn not_yet_paused(selection: &Selection) -> Vec<String> {
    let unreported = selection.moving().filter(|vertex| is_awaited(&vertex.object));
    unreported
        .map(|vertex| {
            format!("no controller has reported Paused for the current generation of {}", vertex.id)
        })
        .collect()
}

/// What would hold a move up even though every controller had paused.
pub(crate) fn obstacle(object: &Object) -> Option<String> {
    if object.annotation(BLOCK_MOVE).is_some() {
        return Some(format!("{object:?} has the annotation {BLOCK_MOVE}"));
    }
    let is_collected =
        object.is_deleting() && COLLECTORS_FINALIZERS.iter().any(|name| object.has_finalizer(name));
    is_collected.then(|| format!("the garbage collector is still at work on {object:?}"))
}

/// What pausing must wait for. A part's generation does not change with its Cluster's pause, so the report of a
/// pause that has just ended could be mistaken for that of the next.
pub(crate) fn outdated_reports(selection: &Selection) -> Vec<String> {
    let graph = &selection.to_copy.graph;
    let is_paused = |object: &Object| hold::is_paused(object) || object.annotation(PAUSED).is_some();
    let is_outdated = |Vertex { object, clusters, .. }: &&Vertex| {
        let has_cause =
            is_paused(object) || clusters.iter().any(|cluster| is_paused(&graph[*cluster].object));
        is_ours(object) && has_paused(object) && !has_cause && !is_released(object)
    };
    let outdated = selection.moving().filter(is_outdated);
    outdated.map(|vertex| format!("{} still reports a pause that has ended", vertex.id)).collect()
}

/// The objects whose controllers may not notice the Cluster's pause until the objects themselves change.
pub(crate) fn to_remind(selection: &Selection) -> impl Iterator<Item = &Vertex> {
    selection.moving().filter(|vertex| is_awaited(&vertex.object) && !is_ours(&vertex.object))
}

fn is_ours(object: &Object) -> bool {
    kinds::is_ours_to_report_on(&object.resource) || object.annotation(STATE_ANNOTATION).is_some()
}

fn is_awaited(object: &Object) -> bool {
    kinds::reports_pause(object) && !is_released(object) && !has_paused(object)
}

/// A controller that has removed its finalizer from a deleted object reports nothing more on it.
fn is_released(object: &Object) -> bool {
    object.is_deleting() && !object.metadata.finalizers.iter().flatten().any(|name| is_a_providers(name))
}

fn is_a_providers(finalizer: &str) -> bool {
    finalizer.contains("cluster.x-k8s.io") || finalizer.contains("metal3.io")
}

pub(crate) fn has_paused(object: &Object) -> bool {
    kinds::paused_condition(object).is_some_and(|paused| {
        let observed = paused["observedGeneration"].as_i64();
        paused["status"] == "True" && (observed.is_none() || observed == object.metadata.generation)
    })
}

/// Whether a copy of `before` is a copy of `after`. Status is left out: some providers refresh it while paused.
pub(crate) fn is_unchanged(before: &ObjectsToCopy, after: &ObjectsToCopy) -> bool {
    let comparable = |object: &Object| {
        (target_copy::without_server_fields(object), object.uid().to_owned(), object.is_deleting())
    };
    let mut pairs = before.graph.vertices().zip(after.graph.vertices());
    before.shared == after.shared
        && before.graph.positions() == after.graph.positions()
        && pairs.all(|(a, b)| {
            a.object.metadata.resource_version == b.object.metadata.resource_version && a.id == b.id
                || comparable(&a.object) == comparable(&b.object)
        })
}
