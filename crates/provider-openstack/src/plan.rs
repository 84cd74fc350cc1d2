//! A plan whose actions are requests to a cloud.

use std::fmt;
use std::ops::{Deref, DerefMut};

use jiff::{SignedDuration, Timestamp};
use keelwright_api::meta::Condition;
use keelwright_engine::{ApiObject, Context, Key, Kind, Plan, Wait};

use crate::client::{Cloud, Request};
use crate::controller::READY;
use crate::refusals::Setbacks;

/// OpenStack cannot be watched, so every wait on it is a poll.
const QUICK_POLL: SignedDuration = SignedDuration::from_secs(2);
pub(crate) const SLOW_RETRY: SignedDuration = SignedDuration::from_mins(1);

pub(crate) struct Action {
    pub(crate) cloud: Cloud,
    pub(crate) object: Key,
    pub(crate) request: Request,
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
    setbacks: Setbacks,
    now: Timestamp,
    pub(crate) identity: String,
}

impl<K: Kind> CloudPlan<K> {
    pub(crate) fn new(plan: Plan<K, Action>, context: &Context, cloud: Cloud, setbacks: Setbacks) -> Self {
        Self { plan, cloud, setbacks, now: context.now, identity: context.identity.clone() }
    }

    /// Adds a request. If the cloud has just refused the same one, its reason is reported instead.
    pub(crate) fn send(&mut self, request: Request) {
        if let Some(setback) = self.setbacks.of(&request, self.now) {
            self.plan.wait(setback.wait.reason, &setback.wait.message);
            self.plan.recheck_at(setback.until);
        } else {
            self.plan.act(Action { cloud: self.cloud.clone(), object: self.plan.object.key(), request });
        }
    }

    /// Waits for something that the cloud is working on.
    pub(crate) fn poll(&mut self, reason: &'static str, message: impl ToString) {
        self.plan.wait(reason, message);
        self.recheck_in(QUICK_POLL);
    }

    /// Waits for something that a person must put right. The message names the remedy.
    pub(crate) fn blocked(&mut self, reason: &'static str, message: impl ToString) {
        self.plan.wait(reason, message);
        self.recheck_in(SLOW_RETRY);
    }

    /// The value, or else `None` and a wait as with [`blocked`](Self::blocked).
    pub(crate) fn require<'a, T>(&mut self, found: &'a Result<T, Wait>) -> Option<&'a T> {
        found.as_ref().map_err(|wait| self.blocked(wait.reason, &wait.message)).ok()
    }

    /// A condition that, unless it holds, gives the first thing that the plan waits for.
    pub(crate) fn verdict(&self, type_: &str, holds: bool) -> Condition {
        match self.plan.waits().first() {
            _ if holds => Condition::new(type_, true, READY),
            Some(wait) => Condition::new(type_, false, wait.reason).with_message(&wait.message),
            None if self.plan.object.is_deleting() => Condition::new(type_, false, "Deleting"),
            None => Condition::new(type_, false, "Provisioning"),
        }
    }

    pub(crate) fn recheck_in(&mut self, delay: SignedDuration) {
        self.plan.recheck_at(self.now.saturating_add(delay).unwrap_or(self.now));
    }

    /// Lets a deleted object go, unless the cloud may still be working on a create of its.
    pub(crate) fn release(&mut self) {
        match self.setbacks.in_doubt(self.now) {
            Some(setback) => {
                self.plan.wait(setback.wait.reason, &setback.wait.message);
                self.plan.recheck_at(setback.until);
            }
            None => self.plan.release(),
        }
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
