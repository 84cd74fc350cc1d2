//! What is stored before a plan runs, and what a restored owner may not do until its children are back.

use std::collections::BTreeSet;

use keelwright_contract::owners;
use keelwright_object::{ApiObject, Kind};

use crate::plan::ExpectedChildren;
use crate::restore::{self, RESTORE_COMPLETE};
use crate::state::{STATE_ANNOTATION, State};
use crate::{Plan, Step, Verb, Wait, reasons};

impl<K: Kind, A> Plan<K, A> {
    /// Cuts the plan of a restored owner down to its adoptions while children are still to arrive.
    ///
    /// [`came_from_elsewhere`](crate::adoption::came_from_elsewhere) matters only for an object with no persisted
    /// state.
    pub(crate) fn hold_for_restore(&mut self, stored: &K, came_from_elsewhere: bool) -> bool {
        let Some(children) = &self.children else { return false };
        let state = State::of(stored);
        let awaited = if state.uid != stored.uid() {
            state.made.unwrap_or(0)
        } else if came_from_elsewhere && stored.annotation(STATE_ANNOTATION).is_none() {
            children.expected
        } else {
            0
        };
        let present = children.present.len();
        if present >= awaited || stored.is_deleting() || restore::is_overridden(stored) {
            return false;
        }
        let message = format!(
            "It was restored or moved, and {present} of its {awaited} {}s are here. If no more will come, \
             annotate it with {RESTORE_COMPLETE}=true",
            children.resource.kind
        );
        self.waits = vec![Wait::new(reasons::RESTORE_INCOMPLETE, message)];
        self.steps.retain(|step| matches!(step, Step::Adopt(_)));
        self.object.metadata_mut().annotations.clone_from(&stored.metadata().annotations);
        for owner in self.object.metadata().owner_references.clone().into_iter().flatten() {
            owners::set(self.object.metadata_mut(), owner);
        }
        true
    }

    /// Puts the state on the object if there is anything to remember, or if a step is about to make something.
    pub(crate) fn record_state(&mut self, has_finalizer: bool) {
        self.state.made =
            self.children.as_ref().map(|children| self.children_afterwards(children)).or(self.state.made);
        self.state.restored = self.unfinished().into_iter().filter(|name| self.may_be_in_use(name)).collect();
        self.state.uid = self.object.uid().to_owned();
        let makes_something = self.steps.iter().any(|step| match step {
            Step::Write(write) | Step::Workload(write) => write.creates(),
            Step::Adopt(_) => false,
            Step::Act(_) => true,
        });
        let has_content =
            self.state != State::first(&self.object) || self.object.annotation(STATE_ANNOTATION).is_some();
        if has_finalizer || makes_something || has_content {
            self.state.store(&mut self.object);
        }
        // The override is for one restore, and must not end up in the next backup.
        if !self.keeps_restore_override {
            self.object.remove_annotation(RESTORE_COMPLETE);
        }
    }

    /// Stores a secondary controller's values. The stored UID stays, because only the primary controller may declare
    /// a restore complete.
    pub(crate) fn record_secondary_state(&mut self) {
        if self.state != State::of(&self.object) {
            self.state.store(&mut self.object);
        }
    }

    fn children_afterwards(&self, children: &ExpectedChildren) -> usize {
        let mut names: BTreeSet<&String> = children.present.union(&self.state.unfinished).collect();
        for step in &self.steps {
            let Step::Write(write) = step else { continue };
            match write.verb {
                Verb::Create(_) if write.resource == children.resource => names.insert(&write.key.name),
                Verb::Delete if write.resource == children.resource => names.remove(&write.key.name),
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
        plan.adopt_and_count(children, 2);
        for _ in children.len() + plan.unfinished().len()..2 {
            plan.reserve(|suffix| Ok::<_, Infallible>(suffix.to_owned())).unwrap();
        }
        for name in plan.unfinished() {
            plan.create(object(&name, ""));
        }
        children.iter().skip(2).for_each(|child| plan.delete(child));
        plan
    }

    fn children(count: usize) -> Vec<ConfigMap> {
        (0..count).map(|index| object(&format!("child-{index}"), "uid")).collect()
    }

    fn restored() -> ConfigMap {
        let mut settled = plan(&object("owner", "old"), &children(2));
        settled.record_state(false);
        settled.object.metadata.uid = Some("new".into());
        settled.object
    }

    #[test]
    fn a_restored_owner_only_adopts_until_all_children_are_back() {
        let owner = restored();
        let mut partial = plan(&owner, &children(1));
        assert!(partial.hold_for_restore(&owner, false));
        assert!(matches!(partial.steps(), [Step::Adopt(_)]));
        assert!(partial.waits()[0].message.contains("1 of its 2 ConfigMaps"));
        assert!(!plan(&owner, &children(2)).hold_for_restore(&owner, false));
    }

    #[test]
    fn the_override_ends_the_wait_and_is_used_up() {
        let mut owner = restored();
        owner.set_annotation(RESTORE_COMPLETE, "true");
        let mut overridden = plan(&owner, &[]);
        assert!(!overridden.hold_for_restore(&owner, false));
        overridden.record_state(false);
        assert_eq!(overridden.object.annotation(RESTORE_COMPLETE), None);
        assert_eq!(State::of(&overridden.object).uid, "new");
    }

    #[test]
    fn an_owner_from_other_controllers_waits_for_what_its_spec_asks() {
        let owner = object("owner", "uid");
        assert!(plan(&owner, &children(1)).hold_for_restore(&owner, true));
        assert!(!plan(&owner, &children(1)).hold_for_restore(&owner, false));
    }

    #[test]
    fn a_clone_under_another_name_waits_for_nothing() {
        let mut clone = restored();
        clone.metadata.name = Some("clone".into());
        assert!(!plan(&clone, &[]).hold_for_restore(&clone, true));
    }

    #[test]
    fn the_count_is_stored_as_it_will_be_after_the_steps() {
        for present in 0..4 {
            let mut plan = plan(&object("owner", "uid"), &children(present));
            plan.record_state(false);
            assert_eq!(State::of(&plan.object).made, Some(2));
        }
    }

    #[test]
    fn an_owner_from_an_older_backup_takes_no_name_that_was_taken_since() {
        let saved = restored();
        let since = plan(&saved, &[]).unfinished();
        for (uid, version) in [("restored as an object", "1"), (saved.uid(), "7")] {
            let mut owner = saved.clone();
            owner.metadata.uid = Some(uid.into());
            owner.metadata.resource_version = Some(version.into());
            let names = plan(&owner, &[]).unfinished();
            assert!(names.len() == 2 && names.iter().all(|name| !since.contains(name)), "{uid}: {names:?}");
        }
    }

    #[test]
    fn a_name_that_was_reserved_before_a_restore_may_be_taken_until_it_is_abandoned() {
        let mut saved = plan(&object("owner", "old"), &children(1));
        saved.record_state(false);
        let name = saved.unfinished().remove(0);
        assert!(!saved.may_be_in_use(&name));

        saved.object.metadata.uid = Some("new".into());
        let mut resumed = plan(&saved.object, &[]);
        resumed.record_state(false);
        let mut later = plan(&resumed.object, &[]);
        let mut suspects = later.unfinished();
        suspects.retain(|name| later.may_be_in_use(name));
        assert_eq!((suspects, later.unfinished().len()), (vec![name.clone()], 2));

        later.abandon(&name);
        later.record_state(false);
        assert!(State::of(&later.object).restored.is_empty());
    }

    #[test]
    fn a_reconcile_after_a_crash_uses_the_reserved_names_again() {
        let mut first = plan(&object("owner", "uid"), &[]);
        first.record_state(false);
        first.object.metadata.resource_version = Some("2".into());
        assert_eq!(plan(&first.object, &[]).unfinished(), first.unfinished());
        assert_eq!(first.unfinished().len(), 2);
    }
}
