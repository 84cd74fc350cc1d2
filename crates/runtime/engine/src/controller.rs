//! What a controller supplies. The engine does the rest.

use std::fmt::Display;
use std::future::Future;
use std::time::Duration;

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_object::{ApiObject, Key, Kind, Object};

use crate::state::{Declared, State};
use crate::{Effects, Error, Plan, View};

/// Reconciles the objects of one kind: observe, plan, apply.
///
/// A pass runs whenever the object or anything that its last pass read through the [`View`] changes, and
/// again after every pass that took a step. The engine calls none of these methods for an object that is
/// paused or being moved, nor for one whose Cluster is missing unless the object is being deleted.
pub trait Controller: Send + Sync + 'static {
    type Object: Kind;
    /// Everything that the planner needs, as plain data.
    type Observed: Send;
    /// An effect that is not a plain API write; [`std::convert::Infallible`] if there is none.
    /// Its text is logged and shown in conditions: an imperative phrase with no secret in it.
    type Action: Display + Send;

    /// Added before the first step and removed by [`Plan::release`]. Without one, an object that is being
    /// deleted gets no pass.
    const FINALIZER: Option<&'static str> = None;

    /// Every field that the planner stores. An object with a value that is not of its field's type waits, since to
    /// take that for absent could make a second machine or give an address away.
    const STATE: &'static [&'static dyn Declared] = &[];

    /// False if an object may belong to no Cluster at all. One that does belong is gated like any other.
    const NEEDS_CLUSTER: bool = true;

    /// False if the kind has no status to report in. Failures are then only logged.
    const HAS_STATUS: bool = true;

    /// True if the objects are our own bookkeeping, which bears nobody's labels. Every [`Shard`](crate::Shard)
    /// then looks after all of them, so the plans must be safe to run in several processes at once.
    const IN_EVERY_SHARD: bool = false;

    /// Set by a guest: a second controller for a kind that has one. It has no finalizer, and leaves `Paused`,
    /// `Waiting` and `observedGeneration` to the first. What it waits for goes into this condition, which is
    /// true while it waits for nothing. The two share their notes, and each keeps the other's values.
    const SECONDARY_CONDITION: Option<&'static str> = None;

    /// The least time between two passes over one object, so that one write covers many changes.
    const PACE: Duration = Duration::ZERO;

    /// True only for the [`Recorder`](crate::manager::Recorder), which must also work on a Cluster that is being
    /// deleted or that it has stopped.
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

    /// Reads, and neither decides nor changes anything.
    fn observe(
        &self,
        object: &Self::Object,
        context: &Context,
        view: &View,
    ) -> impl Future<Output = Result<Self::Observed, Error>> + Send;

    /// Makes every decision, with no I/O.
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

/// What the engine knows about the object of a pass.
#[derive(Clone, Debug)]
pub struct Context {
    pub now: Timestamp,
    /// The object's Cluster; for a Cluster, itself. `None` only while the object is being deleted, or if it
    /// [needs none](Controller::NEEDS_CLUSTER). Of its status, only `initialization`, `failureDomains` and the
    /// conditions `InfrastructureReady`, `ControlPlaneInitialized` and `RemoteConnectionProbe` are here.
    pub cluster: Option<Cluster>,
    /// Unique to this object, kept over moves and restores, and stored before any step that makes
    /// something. Put it into whatever is made outside the API server, and look things up by it.
    pub identity: String,
}

impl Context {
    pub fn new(object: &impl ApiObject, cluster: Option<Cluster>, now: Timestamp) -> Self {
        Self { now, cluster, identity: State::of(object).identity }
    }
}
