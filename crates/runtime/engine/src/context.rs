//! What a controller is told besides its object.

use std::any::Any;
use std::sync::Arc;

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_object::ApiObject;

use crate::Answers;
use crate::state::State;

/// What a planner has asked to [remember](crate::Plan::remember).
pub(crate) type Remembered = Option<Arc<dyn Any + Send + Sync>>;

/// What the engine knows about the object of a reconcile.
#[derive(Clone, Debug)]
pub struct Context {
    pub now: Timestamp,
    /// The object's Cluster; for a Cluster, itself. `None` only while the object is being deleted, or if it
    /// [needs none](crate::Controller::NEEDS_CLUSTER). Of its status, only `initialization`, `failureDomains` and the
    /// conditions `InfrastructureReady`, `ControlPlaneInitialized` and `RemoteConnectionProbe` are here.
    pub cluster: Option<Cluster>,
    /// Unique to this object, kept over moves and restores, and stored before any step that makes
    /// something. Put it into whatever is made outside the API server, and look things up by it.
    pub identity: String,
    pub answers: Answers,
    pub(crate) remembered: Remembered,
}

impl Context {
    pub fn new(object: &impl ApiObject, cluster: Option<Cluster>, now: Timestamp) -> Self {
        let identity = State::of(object).identity;
        Self { now, cluster, identity, answers: Answers::default(), remembered: None }
    }

    /// The value that the object's planner last asked this process to [remember](crate::Plan::remember).
    pub fn recall<T: Any>(&self) -> Option<&T> {
        self.remembered.as_ref()?.downcast_ref()
    }
}
