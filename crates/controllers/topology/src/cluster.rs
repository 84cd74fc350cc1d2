//! The controller that keeps a Cluster in line with its class.
//!
//! A reconcile reads the class ([`resolved_class`]) and the cluster's objects ([`current`]). The planner works out
//! which versions are due ([`upgrade`]), renders the objects ([`render`]) and checks them with dry runs ([`desired`]).
//! The [`plan`] then makes all of the changes or none, and lists what it creates in the [`inventory`].

mod adoption;
mod current;
mod desired;
mod inventory;
mod plan;
mod questions;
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
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Questions, View, Wait};
use keelwright_object::{ApiObject, Key, Object};

use self::current::{ClusterObjects, LiveObjects, ReferencedObjects};
use self::desired::{DesiredState, DesiredStateBuilder};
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
    /// The error says why the class cannot be used.
    by_class: Result<ObservedByClass, Wait>,
}

/// The class, and the objects that can only be read at the API versions that it names.
struct ObservedByClass {
    resolved: ResolvedClass,
    current: ReferencedObjects,
    live: LiveObjects,
}

/// The cluster's current state beside its desired state.
struct Comparison<'a> {
    /// With the defaults of its variables.
    topology: Topology,
    current: &'a ReferencedObjects,
    upgrade: Upgrade,
    desired: DesiredState,
}

/// Why the class cannot be read.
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

    async fn observe(&self, cluster: &Cluster, _: &Context, view: &View) -> Result<Observed, Error> {
        let objects = ClusterObjects::observe(cluster, view).await?;
        let by_class = match ResolvedClass::observe(cluster, &self.classes, view).await {
            Ok(resolved) => Ok(ObservedByClass {
                current: ReferencedObjects::observe(cluster, &resolved, view).await?,
                live: LiveObjects::observe(cluster, &resolved, view).await?,
                resolved,
            }),
            Err(ObserveError::Wait(wait)) => Err(wait),
            Err(ObserveError::Error(error)) => return Err(error),
        };
        Ok(Observed { objects, by_class })
    }

    fn plan(cluster: &Cluster, observed: &Observed, context: &Context) -> Plan<Cluster> {
        let mut questions = Questions::default();
        let comparison = compare(cluster, observed, context, &mut questions);
        if !questions.is_empty() {
            return Plan::asking(questions, cluster, context);
        }
        plan::plan(cluster, &observed.objects, &comparison, context)
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }

    fn forget(&self, cluster: &Key) {
        self.classes.forget(cluster);
    }
}

/// The error says why nothing may be changed. Neither means anything while `questions` are open.
fn compare<'a>(
    cluster: &Cluster,
    Observed { objects, by_class }: &'a Observed,
    context: &Context,
    questions: &mut Questions,
) -> Result<Comparison<'a>, Wait> {
    let ObservedByClass { resolved, current, live } = by_class.as_ref().map_err(Wait::clone)?;
    let topology = resolved.validated_topology(cluster)?;
    restore::check_complete(cluster, &topology, objects, current)?;
    let control_plane = current.control_plane.as_ref();
    let upgrade = Upgrade::of(cluster, &topology, resolved.class(), control_plane, objects)?;
    let renderer = ClusterRenderer::new(cluster, &topology, resolved, &context.identity);
    let builder = DesiredStateBuilder::new(&renderer, live, questions, &context.answers);
    let desired = builder.build(objects, current, &upgrade)?;
    Ok(Comparison { topology, current, upgrade, desired })
}

fn title(object: &impl ApiObject) -> String {
    format!("{} {}", object.resource().kind, object.name())
}
