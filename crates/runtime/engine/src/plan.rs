//! What a planner returns.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use keelwright_contract::owners;
use keelwright_object::{ApiObject, Kind, Object, Resource};

use crate::context::Remembered;
use crate::state::{Family, Field, State};
use crate::write::reset_ownership;
use crate::{Context, Intent, Question, Questions, Reason, Step, Wait, Write};

/// The steps for one object, its status, and what it waits for.
///
/// The engine applies a plan in this order, and stops at the first failure: the object's own metadata, spec and
/// persisted state in one write; the steps; then either the release of the finalizer or the status. Any write may be
/// the last before a crash, and the status may be left to the next reconcile. So a status must follow from what can
/// be observed, and what cannot be observed goes into the [state](Self::set_state).
#[derive(Debug)]
pub struct Plan<K, A = Infallible> {
    /// The object as it should be: edit its metadata, spec and status here. The engine fills in
    /// `observedGeneration`, the times of conditions, and the conditions `Paused` and `Waiting`.
    pub object: K,
    /// While there are any, the rest of the plan is ignored.
    pub questions: Questions,
    pub(crate) remembered: Remembered,
    pub(crate) steps: Vec<Step<A>>,
    pub(crate) waits: Vec<Wait>,
    pub(crate) recheck: Option<Timestamp>,
    pub(crate) releases: bool,
    pub(crate) is_provisional: bool,
    pub(crate) is_interim: bool,
    pub(crate) keeps_restore_override: bool,
    pub(crate) state: State,
    pub(crate) children: Option<ExpectedChildren>,
    now: Timestamp,
}

/// The children that a planner saw.
#[derive(Debug)]
pub(crate) struct ExpectedChildren {
    pub(crate) resource: Resource,
    pub(crate) present: BTreeSet<String>,
    pub(crate) expected: usize,
}

impl<K: Kind, A> Plan<K, A> {
    /// A plan that changes nothing.
    pub fn new(object: &K, context: &Context) -> Self {
        Self {
            object: object.clone(),
            questions: Questions::default(),
            remembered: None,
            steps: Vec::new(),
            waits: Vec::new(),
            recheck: None,
            releases: false,
            is_provisional: false,
            is_interim: false,
            keeps_restore_override: false,
            state: State::of(object),
            children: None,
            now: context.now,
        }
    }

    /// A plan that has nothing but questions.
    pub fn asking(questions: Questions, object: &K, context: &Context) -> Self {
        Self { questions, ..Self::new(object, context) }
    }

    /// The answer, or else `None`: the engine will then make the call, and plan again. Ask all that you can before
    /// you return, so that the calls run side by side.
    pub fn ask<'c, Q: Question>(&mut self, question: Q, context: &'c Context) -> Option<&'c Q::Answer> {
        self.questions.ask(question, &context.answers)
    }

    /// Keeps a value for [later reconciles](Context::recall) without a write, until the process ends.
    pub fn remember(&mut self, value: impl Any + Send + Sync) {
        self.remembered = Some(Arc::new(value));
    }

    /// Creates an object with this plan's object as its controller, unless it names another.
    pub fn create(&mut self, mut child: impl ApiObject) {
        if owners::controller(&child).is_none() {
            owners::set_controller(&mut child, &self.object);
        }
        self.write(Write::create(&child));
    }

    /// Creates an object, or brings the intended fields of `live` in line and keeps what others set. `live`
    /// must be read at the intent's API version. It adds no step if `live` already matches.
    pub fn apply(&mut self, intent: &Intent, live: Option<&Object>) {
        self.write(live.and_then(reset_ownership));
        self.write(Write::apply(intent, live));
    }

    /// Changes another object's metadata or spec. An edit that changes nothing is no step.
    pub fn update<T: ApiObject>(&mut self, object: &T, edit: impl FnOnce(&mut T)) {
        self.write(Write::update(object, edit));
    }

    /// Changes another object's status. An edit that changes nothing is no step.
    pub fn update_status<T: ApiObject>(&mut self, object: &T, edit: impl FnOnce(&mut T)) {
        self.write(Write::update_status(object, self.now, edit));
    }

    /// Deletes an object, unless that has begun already.
    pub fn delete(&mut self, object: &impl ApiObject) {
        self.write(Write::delete(object));
    }

    /// Any write to the management cluster, exactly as given.
    pub fn write(&mut self, write: impl Into<Option<Write>>) {
        self.steps.extend(write.into().map(Step::Write));
    }

    /// A write to the workload cluster, which this reconcile must have reached through
    /// [`View::workload`](crate::View::workload). A refused eviction is reported as a wait and tried again, and does
    /// not stop the steps after it.
    pub fn in_workload(&mut self, write: impl Into<Option<Write>>) {
        self.steps.extend(write.into().map(Step::Workload));
    }

    pub fn act(&mut self, action: A) {
        self.steps.push(Step::Act(action));
    }

    /// Becomes the controller of `child`, in place of any other. The engine first confirms with the API
    /// server that this plan's object is not being deleted.
    pub fn adopt(&mut self, child: &impl ApiObject) {
        let write = Write::update(child, |child| owners::set_controller(child, &self.object));
        self.push_adoption(child, write);
    }

    /// Becomes one of the owners of `child`, such as a template that others use too.
    pub fn share(&mut self, child: &impl ApiObject) {
        let write = Write::update(child, |child| owners::add(child, &self.object));
        self.push_adoption(child, write);
    }

    fn push_adoption(&mut self, child: &impl ApiObject, write: Option<Write>) {
        if !self.object.is_deleting() && !child.is_deleting() {
            self.steps.extend(write.map(Step::Adopt));
        }
    }

    /// Adopts and counts the children whose number this object regulates. Call it once in every reconcile, even
    /// with no children, and before [`unfinished`](Self::unfinished).
    ///
    /// The count is stored. After a restore the engine takes no step but adoptions, and leaves `observedGeneration`
    /// alone, until as many children are back. An object that other controllers managed before has no stored count,
    /// and waits for `expected` children instead.
    pub fn adopt_and_count<'a, T: Kind>(
        &mut self,
        children: impl IntoIterator<Item = &'a T>,
        expected: usize,
    ) {
        let children: Vec<&T> = children.into_iter().collect();
        for child in &children {
            self.adopt(*child);
        }
        self.count_children(children, expected);
    }

    /// As [`adopt_and_count`](Self::adopt_and_count), for children that have another controller.
    pub fn count_children<'a, T: Kind>(
        &mut self,
        children: impl IntoIterator<Item = &'a T>,
        expected: usize,
    ) {
        let mut present = BTreeSet::new();
        for child in children {
            self.state.unfinished.remove(child.name());
            if !child.is_deleting() {
                present.insert(child.name().to_owned());
            }
        }
        self.children = Some(ExpectedChildren { resource: Resource::of::<T>(), present, expected });
    }

    /// Takes a name for a new child. `name_with` gets a five-character suffix that is as good as random. The name is
    /// stored before any step, and stays [`unfinished`](Self::unfinished) until
    /// [`adopt_and_count`](Self::adopt_and_count) is given that child. So create the child's parts first and the child
    /// last.
    ///
    /// Keep the name out of the status. A restored owner stores no name while it waits for its children, and each
    /// write of its status would then lead to another name, and to another write.
    pub fn reserve<E>(&mut self, name_with: impl FnOnce(&str) -> Result<String, E>) -> Result<String, E> {
        // The seed must change with every restore, or state from an older backup would give the names of hosts that
        // were made since and still run. Restoring objects changes the UID, and restoring etcd leads to other
        // resource versions.
        let version = self.object.metadata().resource_version.as_deref().unwrap_or_default();
        self.reserve_from(&format!("{} {version}", self.object.uid()), name_with)
    }

    /// As [`reserve`](Self::reserve), with a name that a preview can foresee. After a restore of etcd it may be one
    /// that was used before, so no host may be named by it alone.
    pub fn reserve_predictably<E>(
        &mut self,
        name_with: impl FnOnce(&str) -> Result<String, E>,
    ) -> Result<String, E> {
        let seed = self.object.uid().to_owned();
        self.reserve_from(&seed, name_with)
    }

    fn reserve_from<E>(
        &mut self,
        seed: &str,
        name_with: impl FnOnce(&str) -> Result<String, E>,
    ) -> Result<String, E> {
        let mut state = self.state.clone();
        let name = name_with(&state.next_suffix(seed))?;
        state.unfinished.insert(name.clone());
        self.state = state;
        Ok(name)
    }

    /// Reserved names whose child does not exist yet.
    pub fn unfinished(&self) -> Vec<String> {
        self.state.unfinished.iter().cloned().collect()
    }

    /// Whether an [unfinished](Self::unfinished) name came back with a restore. A host may have been made under it
    /// since the backup, so it is to be abandoned.
    pub fn may_be_in_use(&self, name: &str) -> bool {
        let is_restore_pending = self.state.uid != self.object.uid();
        self.state.restored.contains(name)
            || (is_restore_pending && State::of(&self.object).unfinished.contains(name))
    }

    /// Gives up a reserved name. Do so only once no part of that child is observed.
    pub fn abandon(&mut self, name: &str) {
        self.state.unfinished.remove(name);
    }

    /// A value of the object's persisted state, with this plan's changes.
    pub fn state<T>(&self, field: &Field<T>) -> Option<T> {
        (field.decode)(self.state.values.get(&*field.name)?)
    }

    /// As [`state`](Self::state), for all fields of a family, by suffix.
    pub fn states<T>(&self, family: &Family<T>) -> BTreeMap<String, T> {
        family.among(&self.state)
    }

    /// Stores a value in the annotation `keelwright.io/notes`, before any step. It survives moves and restores, and
    /// must be no secret.
    pub fn set_state<T>(&mut self, field: &Field<T>, value: &T) {
        self.state.values.insert(field.name.to_string(), (field.encode)(value));
    }

    pub fn clear_state<T>(&mut self, field: &Field<T>) {
        self.state.values.remove(&*field.name);
    }

    /// Names a blocker in the `Waiting` condition. [`Wait`] says how to word it.
    pub fn wait(&mut self, reason: Reason, message: impl ToString) {
        self.waits.push(Wait::new(reason, message));
    }

    /// Asks for a reconcile at this time. Only what depends on the clock needs it; the earliest time wins.
    pub fn recheck_at(&mut self, time: Timestamp) {
        self.recheck = Some(self.recheck.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn recheck_in(&mut self, delay: SignedDuration) {
        self.recheck_at(self.now.saturating_add(delay).unwrap_or(self.now));
    }

    /// Stores neither the finalizer nor the state yet, so a restore stays [pending](crate::restore::is_pending). The
    /// steps must make nothing that the finalizer has to clean up.
    pub fn defer_finalizer_and_state(&mut self) {
        self.is_provisional = true;
    }

    /// Marks the status as mere progress that no other controller waits for. The engine may then delay it for some
    /// seconds, so that a later one takes its place.
    pub fn mark_status_interim(&mut self) {
        self.is_interim = true;
    }

    /// Keeps the user's [override](crate::restore::RESTORE_COMPLETE) on the object, for its [secondary
    /// controller](crate::Controller::SECONDARY_CONDITION) to remove.
    pub fn keep_restore_override(&mut self) {
        self.keeps_restore_override = true;
    }

    /// Removes the finalizer from an object that is being deleted, once the steps have succeeded.
    pub fn release(&mut self) {
        self.releases = true;
    }

    pub fn steps(&self) -> &[Step<A>] {
        &self.steps
    }

    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    pub fn recheck(&self) -> Option<Timestamp> {
        self.recheck
    }

    pub fn is_interim(&self) -> bool {
        self.is_interim
    }

    pub fn releases(&self) -> bool {
        self.releases
    }

    /// The object with its state, as the next reconcile will see it if this plan is applied.
    pub fn outcome(&self) -> K {
        let mut object = self.object.clone();
        self.state.store(&mut object);
        object
    }
}
