//! What a controller supplies. The engine does the rest.

use std::fmt::Display;
use std::future::Future;
use std::time::Duration;

use keelwright_object::{Key, Kind, Object};

use crate::state::Declared;
use crate::{Context, Effects, Error, Plan, Reason, View};

/// Reconciles the objects of one kind: observe, plan, apply.
///
/// An object is reconciled whenever it changes, whenever anything changes that its last reconcile read through the
/// [`View`], and again after every reconcile that took a step. The engine calls none of these methods for an object
/// that is paused or being moved, nor for one whose Cluster is missing unless the object is being deleted.
pub trait Controller: Send + Sync + 'static {
    type Object: Kind;
    /// Everything that the planner needs, as plain data.
    type Observed: Send;
    /// An effect that is not a plain API write; [`std::convert::Infallible`] if there is none.
    /// Its text is logged and shown in conditions: an imperative phrase with no secret in it.
    type Action: Display + Send;

    /// Added before the first step and removed by [`Plan::release`]. Without one, an object that is being deleted is
    /// not reconciled.
    const FINALIZER: Option<&'static str> = None;

    /// Added with the finalizer to an object that a topology owns, and removed with it. Cluster API's topology
    /// controller has it to delete templates in time. Ours needs none, but other programs expect it.
    const TOPOLOGY_FINALIZER: Option<&'static str> = None;

    /// Every field that the planner stores. An object with a value that is not of its field's type waits, since to
    /// take that for absent could make a second machine or give an address away.
    const STATE: &'static [&'static dyn Declared] = &[];

    /// False if an object may belong to no Cluster at all. One that does belong is gated like any other.
    const NEEDS_CLUSTER: bool = true;

    /// False if the kind has no status to report in. Failures are then only logged.
    const HAS_STATUS: bool = true;

    /// True if the objects are our own bookkeeping and have no watch-filter label. Every [`Shard`](crate::Shard) then
    /// reconciles all of them, so the plans must be safe to run in several processes at once.
    const IN_EVERY_SHARD: bool = false;

    /// Set by a secondary controller, which is a second one for a kind. It has no finalizer, and leaves `Paused`,
    /// `Waiting` and `observedGeneration` to the primary one. It reports in this condition, which is true while it
    /// waits for nothing. Both store their state in one annotation, and each keeps the other's values.
    const SECONDARY_CONDITION: Option<&'static str> = None;

    /// The reasons to wait that need a person. Each is also recorded as a warning event, as the engine's failures are.
    const WARNINGS: &'static [Reason] = &[];

    /// The API version by which events refer to the object, if their readers expect another than the stored one.
    const EVENT_API_VERSION: Option<&'static str> = None;

    /// The least time between two reconciles of one object, so that one write covers many changes.
    const MIN_INTERVAL: Duration = Duration::ZERO;

    /// True only for the [`Recorder`](crate::manager::Recorder), which must also work on a Cluster that is being
    /// deleted, or that counts as paused because it has another manager.
    const RECORDS_MANAGER: bool = false;

    /// True if the object's steps start a workload cluster within this process, and change nothing outside it.
    /// They cannot wait for that cluster to say who its [manager](crate::manager) is.
    fn simulates_cluster(_object: &Self::Object) -> bool {
        false
    }

    /// False for an object that is someone else's to look after. It gets no write of any sort.
    fn concerns(_object: &Object) -> bool {
        true
    }

    /// Reads the caches. It changes nothing, calls nothing outside the API servers, and decides nothing.
    fn observe(
        &self,
        object: &Self::Object,
        context: &Context,
        view: &View,
    ) -> impl Future<Output = Result<Self::Observed, Error>> + Send;

    /// Decides what to do, with no I/O. For what the caches do not hold, it [asks](Plan::ask).
    fn plan(
        object: &Self::Object,
        observed: &Self::Observed,
        context: &Context,
    ) -> Plan<Self::Object, Self::Action>;

    /// Carries out one action. It may be repeated, or cut short by a crash.
    fn act(&self, action: Self::Action, effects: &Effects) -> impl Future<Output = Result<(), Error>> + Send;

    /// Drops what this process holds for an object that no longer exists, whether deleted or moved away.
    fn forget(&self, _key: &Key) {}
}
