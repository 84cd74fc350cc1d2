//! The controller that keeps a Cluster in line with its class.
//!
//! A pass reads the class ([`blueprint`]) and the cluster's objects ([`current`]), works out which versions
//! are due ([`upgrade`]), renders the objects ([`render`]) and asks the API server what it would make of them
//! ([`wanted`]). The [`plan`] then takes all of the changes or none.

mod blueprint;
mod current;
mod ledger;
mod plan;
mod render;
#[cfg(test)]
mod tests;
mod trial;
mod upgrade;
mod wanted;

use std::convert::Infallible;
use std::time::Duration;

use crate::reasons;
use keelwright_api::cluster::{Cluster, Topology};
use keelwright_engine::Reason;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Key, Object};

use self::blueprint::{Blueprint, Compiler};
use self::current::{Current, Members};
use self::render::Site;
use self::upgrade::Upgrade;
use self::wanted::Wanted;

const FAILED: Reason = reasons::RECONCILE_FAILED;
const INVALID_VARIABLES: Reason = reasons::INVALID_VARIABLES;
const CLASS_NOT_READY: Reason = reasons::CLUSTER_CLASS_NOT_RECONCILED;

/// Whether this reason of `TopologyReconciled` means that nothing is changed until the user corrects something.
pub fn needs_correction(reason: &str) -> bool {
    [FAILED, INVALID_VARIABLES, CLASS_NOT_READY].iter().any(|failure| *failure == reason)
}

/// Makes the objects of each Cluster that has a `spec.topology`, and keeps them as its class says.
#[derive(Default)]
pub struct TopologyController {
    compiler: Compiler,
}

pub struct Observed {
    members: Members,
    /// Or why nothing may be changed.
    survey: Result<Survey, Wait>,
}

/// The cluster as it is and as it is to be now.
struct Survey {
    /// With the defaults of its variables.
    topology: Topology,
    current: Current,
    upgrade: Upgrade,
    wanted: Wanted,
}

/// Why a survey ends early.
enum Stop {
    Wait(Wait),
    Error(Error),
}

impl From<Wait> for Stop {
    fn from(wait: Wait) -> Self {
        Self::Wait(wait)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// A wait that the user must end. The reason is the one that Cluster API's clients know.
fn failed(message: impl ToString) -> Wait {
    Wait { reason: FAILED, message: message.to_string() }
}

impl Controller for TopologyController {
    type Object = Cluster;
    type Observed = Observed;
    type Action = Infallible;

    const SECONDARY_CONDITION: Option<&'static str> = Some(Cluster::TOPOLOGY_RECONCILED);
    /// Every Machine that changes also changes the Cluster's status, and rendering is not free.
    const PACE: Duration = Duration::from_millis(250);

    fn concerns(cluster: &Object) -> bool {
        cluster.body["spec"]["topology"].is_object()
    }

    async fn observe(&self, cluster: &Cluster, context: &Context, view: &View) -> Result<Observed, Error> {
        let members = Members::observe(cluster, view).await?;
        let survey = match self.survey(cluster, &members, context, view).await {
            Ok(survey) => Ok(survey),
            Err(Stop::Wait(wait)) => Err(wait),
            Err(Stop::Error(error)) => return Err(error),
        };
        Ok(Observed { members, survey })
    }

    fn plan(cluster: &Cluster, observed: &Observed, context: &Context) -> Plan<Cluster> {
        plan::plan(cluster, observed, context)
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }

    fn forget(&self, cluster: &Key) {
        self.compiler.forget(cluster);
    }
}

impl TopologyController {
    async fn survey(
        &self,
        cluster: &Cluster,
        members: &Members,
        context: &Context,
        view: &View,
    ) -> Result<Survey, Stop> {
        let blueprint = Blueprint::observe(cluster, &self.compiler, view).await?;
        let topology = blueprint.admit(cluster)?;
        let current = Current::observe(cluster, &blueprint, view).await?;
        ledger::has_arrived(cluster, &topology, members, &current)?;
        let control_plane = current.control_plane.as_ref();
        let upgrade = Upgrade::of(cluster, &topology, blueprint.class(), control_plane, members)?;
        let site = Site::new(cluster, &topology, &blueprint, &context.identity);
        let wanted = Wanted::observe(&site, members, &current, &upgrade, view).await?;
        Ok(Survey { topology, current, upgrade, wanted })
    }
}

fn title(object: &impl ApiObject) -> String {
    format!("{} {}", object.resource().kind, object.name())
}
