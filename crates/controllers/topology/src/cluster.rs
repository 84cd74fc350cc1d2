//! The controller that keeps a Cluster in line with its class.
//!
//! A reconcile reads the class ([`resolved_class`]) and the cluster's objects ([`current`]), works out which versions
//! are due ([`upgrade`]), renders the objects ([`render`]) and checks them with dry runs ([`desired`]). The [`plan`]
//! then makes all of the changes or none, and lists what it creates in the [`inventory`].

mod adoption;
mod current;
mod desired;
mod dry_run;
mod inventory;
mod plan;
mod render;
mod resolved_class;
mod restore;
#[cfg(test)]
mod tests;
mod upgrade;

use std::convert::Infallible;
use std::time::Duration;

use keelwright_api::cluster::{Cluster, Topology};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Key, Object};

use self::current::{ClusterObjects, ReferencedObjects};
use self::desired::DesiredState;
use self::render::ClusterRenderer;
use self::resolved_class::{ClassCache, ResolvedClass};
use self::upgrade::Upgrade;
use crate::reasons;

/// Whether this reason of `TopologyReconciled` means that nothing is changed until the user corrects something.
pub fn needs_correction(reason: &str) -> bool {
    [reasons::RECONCILE_FAILED, reasons::INVALID_VARIABLES, reasons::CLUSTER_CLASS_NOT_RECONCILED]
        .iter()
        .any(|failure| *failure == reason)
}

/// Makes the objects of each Cluster that has a `spec.topology`, and keeps them as its class says.
#[derive(Default)]
pub struct TopologyController {
    classes: ClassCache,
}

pub struct Observed {
    objects: ClusterObjects,
    /// The error says why nothing may be changed.
    comparison: Result<Comparison, Wait>,
}

/// The cluster's current state beside its desired state.
struct Comparison {
    /// With the defaults of its variables.
    topology: Topology,
    current: ReferencedObjects,
    upgrade: Upgrade,
    desired: DesiredState,
}

/// Why the desired state cannot be computed.
enum ObserveError {
    Wait(Wait),
    Error(Error),
}

impl From<Wait> for ObserveError {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Error> for ObserveError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// A wait that the user must end. The reason is the one that Cluster API's clients know.
fn failed(message: impl ToString) -> Wait {
    Wait::new(reasons::RECONCILE_FAILED, message)
}

impl Controller for TopologyController {
    type Object = Cluster;
    type Observed = Observed;
    type Action = Infallible;

    const STATE: &'static [&'static dyn Declared] = inventory::STATE;
    const SECONDARY_CONDITION: Option<&'static str> = Some(Cluster::TOPOLOGY_RECONCILED);
    /// Every Machine that changes also changes the Cluster's status, and rendering is not free.
    const MIN_INTERVAL: Duration = Duration::from_millis(250);

    fn concerns(cluster: &Object) -> bool {
        cluster.body["spec"]["topology"].is_object()
    }

    async fn observe(&self, cluster: &Cluster, context: &Context, view: &View) -> Result<Observed, Error> {
        let objects = ClusterObjects::observe(cluster, view).await?;
        let comparison = match self.compare(cluster, &objects, context, view).await {
            Ok(comparison) => Ok(comparison),
            Err(ObserveError::Wait(wait)) => Err(wait),
            Err(ObserveError::Error(error)) => return Err(error),
        };
        Ok(Observed { objects, comparison })
    }

    fn plan(cluster: &Cluster, observed: &Observed, context: &Context) -> Plan<Cluster> {
        plan::plan(cluster, observed, context)
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }

    fn forget(&self, cluster: &Key) {
        self.classes.forget(cluster);
    }
}

impl TopologyController {
    async fn compare(
        &self,
        cluster: &Cluster,
        objects: &ClusterObjects,
        context: &Context,
        view: &View,
    ) -> Result<Comparison, ObserveError> {
        let resolved = ResolvedClass::observe(cluster, &self.classes, view).await?;
        let topology = resolved.validated_topology(cluster)?;
        let current = ReferencedObjects::observe(cluster, &resolved, view).await?;
        restore::check_complete(cluster, &topology, objects, &current)?;
        let control_plane = current.control_plane.as_ref();
        let upgrade = Upgrade::of(cluster, &topology, resolved.class(), control_plane, objects)?;
        let renderer = ClusterRenderer::new(cluster, &topology, &resolved, &context.identity);
        let desired = DesiredState::observe(&renderer, objects, &current, &upgrade, view).await?;
        Ok(Comparison { topology, current, upgrade, desired })
    }
}

fn title(object: &impl ApiObject) -> String {
    format!("{} {}", object.resource().kind, object.name())
}
