//! Edits that reach the source after its last copy. A move that was interrupted leaves any amount of time for them.

use std::collections::BTreeSet;

use keelwright_api::annotations::{DELETE_FOR_MOVE, PAUSED};
use keelwright_engine::notes::{NOTES, RESTORE_COMPLETE};
use keelwright_engine::{ApiObject, Object};

use crate::Id;
use crate::error::Result;
use crate::hold::HELD_BY;
use crate::journal::Journal;
use crate::plan::replica;
use crate::session::together;
use crate::side::Side;

/// Annotations that the move itself sets, differently on each side.
const OF_THE_MOVE: [&str; 4] = [HELD_BY, PAUSED, DELETE_FOR_MOVE, RESTORE_COMPLETE];

/// Gives the copies the content, labels and annotations of the originals that have changed, and returns warnings.
pub(super) async fn carry(outbound: &Journal<'_>, target: &Side<'_>) -> Result<Vec<String>> {
    let (source, lists) = (outbound.side, &outbound.lists);
    let Some(copied_at) = lists.copied_at else { return Ok(Vec::new()) };
    let moved = BTreeSet::from_iter(lists.moved.iter().flatten());
    let places = moved.iter().filter_map(|id| Some((source.catalog.resource_of(id)?, &*id.namespace)));
    let mut edited = source.list_all(BTreeSet::from_iter(places), None).await?;
    edited.retain(|object| {
        let version = object.metadata.resource_version.as_ref().and_then(|text| text.parse::<u64>().ok());
        moved.contains(&Id::of(object)) && version > Some(copied_at)
    });
    // Another run may have finished, and the target's objects are then at work.
    outbound.confirm().await?;
    let warnings = together(edited.iter().map(|original| carry_one(original, target))).await?;
    Ok(warnings.into_iter().flatten().collect())
}

async fn carry_one(original: &Object, target: &Side<'_>) -> Result<Option<String>> {
    let Some(copy) = target.get(&original.resource, &original.key()).await? else { return Ok(None) };
    // One that was applied again after its removal lacks what the controllers had filled in.
    if copy.annotation(NOTES) != original.annotation(NOTES) {
        return Ok(None);
    }
    let edit = |copy: &mut Object| {
        replica::set_content(copy, original);
        copy.metadata.labels.clone_from(&original.metadata.labels);
        let is_of_the_move = |name: &String| OF_THE_MOVE.contains(&name.as_str());
        let own =
            copy.metadata.annotations.take().into_iter().flatten().filter(|(name, _)| is_of_the_move(name));
        let carried = original
            .metadata
            .annotations
            .clone()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !is_of_the_move(name));
        own.chain(carried).for_each(|(name, value)| copy.set_annotation(&name, value));
    };
    match target.update(copy, edit).await {
        Err(error) if !error.is_transient() => {
            Ok(Some(format!("{original:?} was edited during the move, but {error}")))
        }
        outcome => outcome.map(|_| None),
    }
}
