//! A plan whose actions are requests to a cloud.

mod absence;
mod creates;
mod history;

use std::fmt;
use std::ops::{Deref, DerefMut};

use jiff::{SignedDuration, Timestamp};
use keelwright_api::condition_types::READY;
use keelwright_api::meta::Condition;
use keelwright_engine::{Context, Plan, Reason, Wait};
use keelwright_object::{ApiObject, Key, Kind};

pub(crate) use self::history::RequestHistory;
use crate::client::{Cloud, Request};
use crate::state::UnconfirmedCreate;

pub(crate) const COPIES_FOUND: &str = "CopiesFound";

/// OpenStack cannot be watched, so every wait on it is a poll.
const QUICK_POLL: SignedDuration = SignedDuration::from_secs(2);
pub(crate) const SLOW_RETRY: SignedDuration = SignedDuration::from_mins(1);

pub(crate) struct Action {
    pub(crate) cloud: Cloud,
    pub(crate) object: Key,
    pub(crate) request: Request,
    pub(crate) planned_at: Timestamp,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}

/// Everything that a [`Plan`] can do, and what [`ownership`](crate::ownership) adds.
pub(crate) struct CloudPlan<K> {
    plan: Plan<K, Action>,
    cloud: Cloud,
    pub(crate) history: RequestHistory,
    pub(crate) now: Timestamp,
    pub(crate) identity: String,
    creates: Vec<UnconfirmedCreate>,
    /// The resources that bear the object's mark and are not its own, in words.
    pub(crate) copies: Vec<String>,
}

impl<K: Kind> CloudPlan<K> {
    pub(crate) fn new(
        plan: Plan<K, Action>,
        context: &Context,
        cloud: Cloud,
        history: RequestHistory,
    ) -> Self {
        let mut plan = Self {
            plan,
            cloud,
            history,
            now: context.now,
            identity: context.identity.clone(),
            creates: Vec::new(),
            copies: Vec::new(),
        };
        plan.load_creates();
        plan
    }

    /// Adds a request. If the cloud has just refused the same one, or it could make something twice, the plan
    /// waits instead.
    pub(crate) fn send(&mut self, request: Request) {
        if let Some(backoff) = self.history.backoff(&request, self.now) {
            self.plan.wait(backoff.wait.reason, &backoff.wait.message);
            self.plan.recheck_at(backoff.until);
        } else if request.slot.as_ref().is_none_or(|slot| self.may_create(slot)) {
            self.record_create(&request);
            let object = self.plan.object.key();
            self.plan.act(Action { cloud: self.cloud.clone(), object, request, planned_at: self.now });
        }
    }

    /// Waits for something that the cloud is working on.
    pub(crate) fn poll(&mut self, reason: Reason, message: impl ToString) {
        self.plan.wait(reason, message);
        self.recheck_in(QUICK_POLL);
    }

    /// Waits for something that a person must put right. The message names the remedy.
    pub(crate) fn blocked(&mut self, reason: Reason, message: impl ToString) {
        self.plan.wait(reason, message);
        self.recheck_in(SLOW_RETRY);
    }

    /// The value, or else `None` and a wait as with [`blocked`](Self::blocked).
    pub(crate) fn require<'a, T>(&mut self, found: &'a Result<T, Wait>) -> Option<&'a T> {
        found.as_ref().map_err(|wait| self.blocked(wait.reason, &wait.message)).ok()
    }

    /// A condition that is true if `holds`, and otherwise has the reason of the plan's first wait.
    pub(crate) fn condition(&self, type_: &str, holds: bool) -> Condition {
        match self.plan.waits().first() {
            _ if holds => Condition::new(type_, true, READY),
            Some(wait) => Condition::new(type_, false, wait.reason).with_message(&wait.message),
            None if self.plan.object.is_deleting() => Condition::new(type_, false, "Deleting"),
            None => Condition::new(type_, false, "Provisioning"),
        }
    }

    pub(crate) fn recheck_in(&mut self, delay: SignedDuration) {
        self.plan.recheck_in(delay);
    }

    /// Removes the finalizer, unless a create is unconfirmed or a resource has not been missing for long enough.
    pub(crate) fn release(&mut self) {
        if self.expects_nothing("") && self.are_gone("") {
            self.plan.release();
        }
    }

    /// The condition that names the copies, if there are any. They block nothing.
    pub(crate) fn copies_condition(&self) -> Option<Condition> {
        const MOST_NAMED: usize = 5;
        let mut named = self.copies.clone();
        named.sort();
        if named.len() > MOST_NAMED {
            named.truncate(MOST_NAMED);
            named.push(format!("and {} more", self.copies.len() - MOST_NAMED));
        }
        let message = format!(
            "These bear the object's mark and were not made for it, so they are neither used nor deleted: {}",
            named.join(", ")
        );
        (!named.is_empty()).then(|| Condition::new(COPIES_FOUND, true, "MarkCopied").with_message(message))
    }

    pub(crate) fn into_plan(self) -> Plan<K, Action> {
        self.plan
    }
}

impl<K> Deref for CloudPlan<K> {
    type Target = Plan<K, Action>;

    fn deref(&self) -> &Self::Target {
        &self.plan
    }
}

impl<K> DerefMut for CloudPlan<K> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.plan
    }
}
