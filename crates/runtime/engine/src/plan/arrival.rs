//! Promises 1 and 4: what is written down before a plan runs, and what a restored owner may not do yet.

use std::collections::BTreeSet;

use keelwright_contract::owners;
use keelwright_object::{ApiObject, Kind, Resource};

use crate::notes::{NOTES, Notes, RESTORE_COMPLETE};
use crate::{Plan, Step, Verb, Wait};

/// The children that a planner saw.
#[derive(Debug)]
pub(crate) struct Census {
    pub(crate) resource: Resource,
    pub(crate) present: BTreeSet<String>,
    pub(crate) expected: usize,
}

impl<K: Kind, A> Plan<K, A> {
    /// Cuts the plan of a restored owner down to its adoptions while children are still to arrive.
    ///
    /// `came_from_elsewhere` says that the object has our finalizer and no status: some controller has
    /// worked on it, and not in this management cluster.
    pub(crate) fn hold_for_arrivals(&mut self, stored: &K, came_from_elsewhere: bool) -> bool {
        let Some(census) = &self.census else { return false };
        let notes = Notes::of(stored);
        let awaited = if notes.uid != stored.uid() {
            notes.made.unwrap_or(0)
        } else if came_from_elsewhere && stored.annotation(NOTES).is_none() {
            census.expected
        } else {
            0
        };
        let arrived = census.present.len();
        if arrived >= awaited || stored.is_deleting() || stored.annotation(RESTORE_COMPLETE).is_some() {
            return false;
        }
        let message = format!(
            "It was restored or moved, and {arrived} of its {awaited} {}s are here. If no more will come, \
             annotate it with {RESTORE_COMPLETE}=true",
            census.resource.kind
        );
        self.waits = vec![Wait::new("RestoreIncomplete", message)];
        self.steps.retain(|step| matches!(step, Step::Adopt(_)));
        self.object.metadata_mut().annotations.clone_from(&stored.metadata().annotations);
        for owner in self.object.metadata().owner_references.clone().into_iter().flatten() {
            owners::set(self.object.metadata_mut(), owner);
        }
        true
    }

    /// Puts the notes on the object if there is anything to remember, or if a step is about to make something.
    pub(crate) fn record_notes(&mut self, has_finalizer: bool) {
        self.notes.made =
            self.census.as_ref().map(|census| self.children_afterwards(census)).or(self.notes.made);
        self.notes.restored = self.unfinished().into_iter().filter(|name| self.may_be_taken(name)).collect();
        self.notes.uid = self.object.uid().to_owned();
        let makes_something = self.steps.iter().any(|step| match step {
            Step::Write(write) | Step::Workload(write) => write.creates(),
            Step::Adopt(_) => false,
            Step::Act(_) => true,
        });
        let has_content = self.notes != Notes::first(&self.object) || self.object.annotation(NOTES).is_some();
        if has_finalizer || makes_something || has_content {
            self.notes.store(&mut self.object);
        }
        // A waiver is for one restore, and must not travel with the next backup.
        if !self.leaves_waiver {
            self.object.remove_annotation(RESTORE_COMPLETE);
        }
    }

    /// A guest shares the identity and adds its own values. Whether the object has arrived is not for it to say.
    pub(crate) fn record_guest_notes(&mut self) {
        if self.notes != Notes::of(&self.object) {
            self.notes.store(&mut self.object);
        }
    }

    fn children_afterwards(&self, census: &Census) -> usize {
        let mut names: BTreeSet<&String> = census.present.union(&self.notes.unfinished).collect();
        for step in &self.steps {
            let Step::Write(write) = step else { continue };
            match write.verb {
                Verb::Create(_) if write.resource == census.resource => names.insert(&write.key.name),
                Verb::Delete if write.resource == census.resource => names.remove(&write.key.name),
                _ => continue,
            };
        }
        names.len()
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::Context;
    use crate::testing::object;

    /// A planner that wants two children.
    fn plan(owner: &ConfigMap, children: &[ConfigMap]) -> Plan<ConfigMap> {
        let mut plan = Plan::new(owner, &Context::new(owner, None, jiff::Timestamp::UNIX_EPOCH));
        plan.owns(children, 2);
        for _ in children.len() + plan.unfinished().len()..2 {
            plan.reserve(|suffix| Ok::<_, Infallible>(suffix.to_owned())).unwrap();
        }
        plan.unfinished().iter().for_each(|name| plan.create(object(name, "")));
        children.iter().skip(2).for_each(|child| plan.delete(child));
        plan
    }

    fn children(count: usize) -> Vec<ConfigMap> {
        (0..count).map(|index| object(&format!("child-{index}"), "uid")).collect()
    }

    fn restored() -> ConfigMap {
        let mut settled = plan(&object("owner", "old"), &children(2));
        settled.record_notes(false);
        settled.object.metadata.uid = Some("new".into());
        settled.object
    }

    #[test]
    fn a_restored_owner_only_adopts_until_all_children_are_back() {
        let owner = restored();
        let mut partial = plan(&owner, &children(1));
        assert!(partial.hold_for_arrivals(&owner, false));
        assert!(matches!(partial.steps(), [Step::Adopt(_)]));
        assert!(partial.waits()[0].message.contains("1 of its 2 ConfigMaps"));
        assert!(!plan(&owner, &children(2)).hold_for_arrivals(&owner, false));
    }

    #[test]
    fn a_waiver_ends_the_wait_and_is_used_up() {
        let mut owner = restored();
        owner.set_annotation(RESTORE_COMPLETE, "true");
        let mut waived = plan(&owner, &[]);
        assert!(!waived.hold_for_arrivals(&owner, false));
        waived.record_notes(false);
        assert_eq!(waived.object.annotation(RESTORE_COMPLETE), None);
        assert_eq!(Notes::of(&waived.object).uid, "new");
    }

    #[test]
    fn an_owner_from_other_controllers_waits_for_what_its_spec_asks() {
        let owner = object("owner", "uid");
        assert!(plan(&owner, &children(1)).hold_for_arrivals(&owner, true));
        assert!(!plan(&owner, &children(1)).hold_for_arrivals(&owner, false));
    }

    #[test]
    fn a_clone_under_another_name_waits_for_nothing() {
        let mut clone = restored();
        clone.metadata.name = Some("clone".into());
        assert!(!plan(&clone, &[]).hold_for_arrivals(&clone, true));
    }

    #[test]
    fn the_count_is_noted_as_it_will_be_after_the_steps() {
        for present in 0..4 {
            let mut plan = plan(&object("owner", "uid"), &children(present));
            plan.record_notes(false);
            assert_eq!(Notes::of(&plan.object).made, Some(2));
        }
    }

    #[test]
    fn an_owner_from_an_older_backup_takes_no_name_that_was_taken_since() {
        let saved = restored();
        let since = plan(&saved, &[]).unfinished();
        for (uid, version) in [("restored as an object", "1"), (saved.uid(), "7")] {
            let mut owner = saved.clone();
            (owner.metadata.uid, owner.metadata.resource_version) = (Some(uid.into()), Some(version.into()));
            let names = plan(&owner, &[]).unfinished();
            assert!(names.len() == 2 && names.iter().all(|name| !since.contains(name)), "{uid}: {names:?}");
        }
    }

    #[test]
    fn a_name_that_was_reserved_before_a_restore_may_be_taken_until_it_is_abandoned() {
        let mut saved = plan(&object("owner", "old"), &children(1));
        saved.record_notes(false);
        let name = saved.unfinished().remove(0);
        assert!(!saved.may_be_taken(&name));

        saved.object.metadata.uid = Some("new".into());
        let mut arriving = plan(&saved.object, &[]);
        arriving.record_notes(false);
        let mut later = plan(&arriving.object, &[]);
        let mut suspects = later.unfinished();
        suspects.retain(|name| later.may_be_taken(name));
        assert_eq!((suspects, later.unfinished().len()), (vec![name.clone()], 2));

        later.abandon(&name);
        later.record_notes(false);
        assert!(Notes::of(&later.object).restored.is_empty());
    }

    #[test]
    fn a_pass_after_a_crash_uses_the_reserved_names_again() {
        let mut first = plan(&object("owner", "uid"), &[]);
        first.record_notes(false);
        first.object.metadata.resource_version = Some("2".into());
        assert_eq!(plan(&first.object, &[]).unfinished(), first.unfinished());
        assert_eq!(first.unfinished().len(), 2);
    }
}
