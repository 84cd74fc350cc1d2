//! The two backends, and the plans and actions that they have in common.

pub(crate) mod docker;
pub mod in_memory;

use std::fmt;
use std::sync::Arc;

use keelwright_api::dev::{DevCluster, DevClusterStatus, DevMachine, DevMachineStatus};
use keelwright_engine::{Error, Plan};

pub(crate) type ClusterPlan = Plan<DevCluster, Action>;
pub(crate) type MachinePlan = Plan<DevMachine, Action>;

/// What a controller reads from and acts on.
pub(crate) struct Backends {
    pub(crate) docker: Arc<dyn docker::Daemon>,
    pub(crate) world: in_memory::World,
}

impl Backends {
    pub(crate) async fn perform(&self, action: Action) -> Result<(), Error> {
        match action {
            Action::Docker(action) => self.docker.perform(action).await.map_err(Error::other),
            Action::InMemory(action) => self.world.perform(action).map_err(Error::other),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Action {
    Docker(docker::Action),
    InMemory(in_memory::Action),
}

impl From<docker::Action> for Action {
    fn from(action: docker::Action) -> Self {
        Self::Docker(action)
    }
}

impl From<in_memory::Action> for Action {
    fn from(action: in_memory::Action) -> Self {
        Self::InMemory(action)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Docker(action) => action.fmt(f),
            Self::InMemory(action) => action.fmt(f),
        }
    }
}

pub(crate) fn cluster_status(plan: &mut ClusterPlan) -> &mut DevClusterStatus {
    plan.object.status.get_or_insert_default()
}

pub(crate) fn machine_status(plan: &mut MachinePlan) -> &mut DevMachineStatus {
    plan.object.status.get_or_insert_default()
}
