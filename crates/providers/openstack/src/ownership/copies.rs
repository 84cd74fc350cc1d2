//! Telling what we made from what only bears our mark. Cinder puts a volume's metadata on every volume that is
//! restored from its backups, and any tool can copy a description.
//!
//! A marked resource is ours if its ID is recorded, if an [`UnconfirmedCreate`] accounts for it, or if it is the oldest
//! in a role that has no record. Any other is a copy, which is reported and never changed.

use std::collections::BTreeSet;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use keelwright_engine::restore;
use keelwright_object::{ApiObject, Kind};

use super::{CREATE_NUMBER_KEY, Owned, ResourceRole, is_marked_in_metadata};
use crate::client::{Entity, Record, Service};
use crate::plan::CloudPlan;
use crate::state::{self, UnconfirmedCreate, slot_of};

/// The greatest difference between the time of a create and the cloud's time for the resource that it made.
const CREATE_WINDOW_SECONDS: u64 = 3600;

impl<T: Entity> Owned<T> {
    /// Sets aside what `owner` did not make.
    pub(crate) fn without_copies(self, owner: &impl ApiObject) -> Self {
        let records = state::resource_ids::<T>(owner);
        let mut creates = state::CREATES.of(owner).unwrap_or_default();
        let known_copies = state::copy_ids::<T>().of(owner).unwrap_or_default();
        // A restored owner may record a resource that was replaced after the backup, so an unrecorded one can be ours.
        // That is a guess, which is not made for volumes because it could delete someone's data.
        let may_be_outdated =
            restore::is_pending(owner) && !owner.is_deleting() && T::COLLECTION.service != Service::Volume;
        let is_recorded = |role: &str, record: &Record<T>| records.get(role) == Some(&record.id);
        let mut filled: BTreeSet<String> = self
            .iter()
            .filter(|(role, record)| is_recorded(role, record))
            .map(|(role, _)| role.into())
            .collect();
        let mut sorted = Self::default();
        for (role, record) in self.ours {
            let is_vacant = !filled.contains(&role);
            let is_ours = is_recorded(&role, &record)
                || (!known_copies.contains(&record.id)
                    && !record.metadata.contains_key("src_backup_id")
                    && (attribute(&mut creates, &role, &record, is_vacant)
                        || (is_vacant && (may_be_outdated || !records.contains_key(&role)))));
            if is_ours {
                filled.insert(role.clone());
                sorted.ours.push((role, record));
            } else {
                sorted.copies.push(record);
            }
        }
        sorted
    }
}

/// Returns whether one of `creates` made the resource, and enters its ID there. Each accounts for one at most.
fn attribute<T: Entity>(
    creates: &mut [UnconfirmedCreate],
    role: &str,
    record: &Record<T>,
    is_vacant: bool,
) -> bool {
    if creates.iter().any(|create| create.id.as_ref() == Some(&record.id)) {
        return true;
    }
    let could_have_made_it = |create: &UnconfirmedCreate| {
        if is_marked_in_metadata::<T>() {
            // A copy has the number of its original, whose create is no longer recorded.
            let number = record.metadata.get(CREATE_NUMBER_KEY).and_then(|number| number.as_str());
            number.unwrap_or("1") == create.number.to_string()
        } else {
            // The time is not checked in a vacant role: with a wrong clock we would make another every few minutes.
            is_vacant || made_at(record).is_none_or(|at| at.abs_diff(create.at) <= CREATE_WINDOW_SECONDS)
        }
    };
    let slot = slot_of::<T>(role);
    let is_its = |create: &&mut UnconfirmedCreate| {
        create.slot == slot && create.id.is_none() && could_have_made_it(create)
    };
    let Some(create) = creates.iter_mut().find(is_its) else { return false };
    create.id = Some(record.id.clone());
    true
}

/// The services give UTC, and only some say so.
fn made_at<T>(record: &Record<T>) -> Option<i64> {
    let time: DateTime = record.created_at.trim_end_matches('Z').parse().ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_second())
}

impl<K: Kind> CloudPlan<K> {
    /// Records what was found of one type: the resource in each role, the duplicates, the copies, and what is
    /// missing. Call it for each type before any decision, whether or not the object is being deleted.
    pub(crate) fn record<T: Entity>(&mut self, owned: &Owned<T>) {
        let recorded = state::resource_ids::<T>(&self.object);
        let found: BTreeSet<_> = owned.iter().map(|(role, _)| role).collect();
        for role in recorded.keys().filter(|role| !found.contains(role.as_str())) {
            self.record_absence(&slot_of::<T>(role));
        }
        for role in found.into_iter().map(ResourceRole::new) {
            let Some(chosen) = owned.chosen(&self.object, &role) else { continue };
            self.set_state(&state::resource_id::<T>(&role.name), &chosen.id);
            self.forget_absence(&slot_of::<T>(&role.name));
            self.edit_creates(|creates| {
                for record in owned.in_role(&role).filter(|one| recorded.get(&role.name) != Some(&one.id)) {
                    attribute(creates, &role.name, record, record.id == chosen.id);
                }
                creates.retain(|create| create.id.as_ref() != Some(&chosen.id));
            });
        }
        let ids: BTreeSet<_> = owned.copies.iter().map(|copy| copy.id.clone()).collect();
        if ids.is_empty() {
            self.clear_state(&state::copy_ids::<T>());
        } else {
            self.set_state(&state::copy_ids::<T>(), &ids);
        }
        self.copies.extend(owned.copies.iter().map(ToString::to_string));
    }
}
