//! Edits that reach the source after its last copy. A move that was interrupted leaves any amount of time for them.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::annotations::{DELETE_FOR_MOVE, PAUSED};
use keelwright_client::Preconditions;
use keelwright_engine::Write;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object};

use crate::error::Result;
use crate::hold::HELD_BY;
use crate::journal::Journal;
use crate::plan::target_copy;
use crate::session::concurrently;
use crate::side::{MOST_CONFLICTS, Side};
use crate::{Id, kinds};

/// Annotations that the move itself sets, differently on each side.
const OF_THE_MOVE: [&str; 4] = [HELD_BY, PAUSED, DELETE_FOR_MOVE, RESTORE_COMPLETE];

/// What is left in the source of a committed move. Its methods return warnings.
pub(super) struct Originals<'a> {
    outbound: &'a Journal<'a>,
    target: &'a Side<'a>,
    listed: BTreeMap<Id, Object>,
}

impl<'a> Originals<'a> {
    pub(super) async fn read(outbound: &'a Journal<'a>, target: &'a Side<'a>) -> Result<Self> {
        let source = outbound.side;
        let moved: BTreeSet<&Id> = outbound.lists.moved.iter().flatten().collect();
        let places = moved.iter().filter_map(|id| Some((source.catalog.resource_of(id)?, &*id.namespace)));
        let objects = source.list_all(places.collect::<BTreeSet<_>>(), None).await?;
        let listed = objects.into_iter().map(|object| (Id::of(&object), object));
        Ok(Self { outbound, target, listed: listed.filter(|(id, _)| moved.contains(id)).collect() })
    }

    /// Updates the copies of those that were edited before they were listed.
    pub(super) async fn carry_edits(&self) -> Result<Vec<String>> {
        let Some(copied_at) = self.outbound.lists.copied_at else { return Ok(Vec::new()) };
        let edited = self.listed.values().filter(|object| {
            let version = object.metadata.resource_version.as_ref().and_then(|text| text.parse::<u64>().ok());
            version > Some(copied_at)
        });
        // Another run may have finished, and the target's objects are then unpaused.
        self.outbound.confirm().await?;
        let warnings = concurrently(edited.map(|original| self.carry(original))).await?;
        Ok(warnings.into_iter().flatten().collect())
    }

    /// Deletes an original, and only at a version whose edits its copy has.
    pub(super) async fn remove(&self, id: &Id) -> Result<Option<String>> {
        let source = self.outbound.side;
        let key = id.key();
        let Some(mut carried) = self.listed.get(id).cloned() else { return Ok(None) };
        let resource = carried.resource.clone();
        // No controller acts on the deletion of a plain Secret or ConfigMap, so its mark would be a wasted write.
        let mut is_marked = !kinds::is_built_in(&resource) || carried.metadata.finalizers.is_some();
        let mut latest =
            if is_marked { source.mark_for_removal(&resource, &key).await? } else { Some(carried.clone()) };
        let mut warning = None;
        let mut conflicts = 0;
        while let Some(original) = latest {
            if Write::update(&carried, |carried| take_edits(carried, &original)).is_some() {
                self.outbound.confirm().await?;
                warning = self.carry(&original).await?;
            }
            let resource_version = original.metadata.resource_version.clone();
            let only_if = Preconditions { uid: None, resource_version };
            latest = match source.delete_marked(&resource, &key, &only_if).await {
                Err(error) if error.has_code(409) && conflicts < MOST_CONFLICTS => {
                    conflicts += 1;
                    source.find(id).await?
                }
                // Admission keeps the key pairs of a protected Cluster until they have the mark.
                Err(error) if !is_marked && !error.is_transient() => {
                    is_marked = true;
                    source.mark_for_removal(&resource, &key).await?
                }
                outcome => return outcome.map(|()| warning),
            };
            carried = original;
        }
        Ok(warning)
    }

    async fn carry(&self, original: &Object) -> Result<Option<String>> {
        let Some(copy) = self.target.get(&original.resource, &original.key()).await? else { return Ok(None) };
        // One that was applied again after its removal lacks what the controllers had filled in.
        if copy.annotation(STATE_ANNOTATION) != original.annotation(STATE_ANNOTATION) {
            return Ok(None);
        }
        match self.target.update(copy, |copy| take_edits(copy, original)).await {
            Err(error) if !error.is_transient() => {
                Ok(Some(format!("{original:?} was edited during the move, but {error}")))
            }
            outcome => outcome.map(|_| None),
        }
    }
}

/// Gives `copy` the content, labels and annotations of `original`.
fn take_edits(copy: &mut Object, original: &Object) {
    target_copy::set_content(copy, original);
    copy.metadata.labels.clone_from(&original.metadata.labels);
    let is_of_the_move = |name: &String| OF_THE_MOVE.contains(&name.as_str());
    let own = copy.metadata.annotations.take().into_iter().flatten().filter(|(name, _)| is_of_the_move(name));
    let carried =
        original.metadata.annotations.clone().into_iter().flatten().filter(|(name, _)| !is_of_the_move(name));
    own.chain(carried).for_each(|(name, value)| copy.set_annotation(&name, value));
}
