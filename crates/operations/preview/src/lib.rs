//! What applying manifests would change.
//!
//! The edits go into a sandbox, which reads from the management cluster and keeps every write to itself. The
//! controllers' own planners then run there, cluster by cluster, and the [`Preview`] says how things ended up.

mod cluster;
mod diff;
mod reach;
pub mod reasons;
mod report;
mod rollout;
mod sandbox;
mod secrets;
mod topology;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use keelwright_admission::Guard;
use keelwright_admission::chain::{self, Denial};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachinePool, MachineSet};
use keelwright_client::Server;
use keelwright_engine::preview::SimulatedEngine;
use keelwright_object::{ApiObject, Object, Resource};
use keelwright_topology::TopologyController;
use serde_json::json;

pub use self::report::{
    Action, Blocker, ClusterPreview, FieldChange, MachineChange, ObjectChange, Preview, Rollout, Summary,
    TemplateChange,
};
use self::sandbox::Sandbox;
pub use self::topology::{TopologyState, clusters_of_classes, topology_states};

/// Enough to keep every core busy while some clusters wait for a dry run.
const CLUSTERS_AT_ONCE: usize = 32;

/// Where objects are tried whose own namespace does not exist yet. Every cluster has it, all but empty.
pub const STAND_IN_NAMESPACE: &str = "kube-public";

/// One object as it is stored, and as the API server would store it.
#[derive(Clone, Debug)]
pub struct Edit {
    pub before: Option<Object>,
    pub after: Object,
}

/// The management cluster could not be read, or asked for a dry run.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<keelwright_engine::Error> for Error {
    fn from(error: keelwright_engine::Error) -> Self {
        Self(error.to_string())
    }
}

/// What the simulations of all clusters share.
struct Environment {
    sandbox: Arc<Sandbox>,
    engine: SimulatedEngine,
    topology: TopologyController,
    now: Timestamp,
}

/// Foresees what the controllers will do about `edits`. It asks `server` for lists and dry runs only.
pub async fn preview(
    server: Arc<dyn Server>,
    mut edits: Vec<Edit>,
    now: Timestamp,
) -> Result<Preview, Error> {
    edits.retain(Edit::changes_something);
    if edits.is_empty() {
        return Ok(Preview::default());
    }
    let namespaces = reach::namespaces(&*server, &edits).await?;
    let sandbox = Arc::new(Sandbox::new(server, namespaces, now));
    for edit in edits.iter() {
        sandbox.edit(edit);
    }
    let engine = SimulatedEngine::new(sandbox.clone(), now);
    for resource in [
        Resource::of::<Cluster>(),
        Resource::of::<Machine>(),
        Resource::of::<MachineDeployment>(),
        Resource::of::<MachinePool>(),
        Resource::of::<MachineSet>(),
    ] {
        engine.preload(&resource);
    }
    let environment = Arc::new(Environment { sandbox, engine, topology: TopologyController::default(), now });

    let reach = reach::of(&edits, &environment).await?;
    let simulations = futures::stream::iter(reach.clusters).map(|(key, route)| {
        let environment = environment.clone();
        tokio::spawn(async move { cluster::simulate(&environment, key, route).await })
    });
    let clusters = simulations.buffered(CLUSTERS_AT_ONCE).try_collect().await;
    let clusters = clusters.map_err(|error| Error(error.to_string()))?;
    environment.sandbox.check()?;
    let objects = environment.sandbox.local_writes(None).iter().filter_map(diff::of_local_write).collect();
    Ok(Preview::new(objects, clusters, reach.unforeseen))
}

/// Checks each edit with its guards as if the earlier edits were stored, which a dry run cannot do. Fills in
/// the guards' defaults, and returns each refusal with the index of its edit.
pub async fn judge_in_turn(
    server: Arc<dyn Server>,
    guards: &[Guard],
    edits: &mut [Edit],
) -> Result<BTreeMap<usize, String>, Error> {
    let sandbox = Sandbox::new(server, None, Timestamp::now());
    let unread = |denial: Denial| Error(denial.to_string());
    let mut refusals = BTreeMap::new();
    for (index, edit) in edits.iter_mut().enumerate() {
        let resource = edit.after.resource();
        let old = edit.before.as_ref().map(|old| json!(old));
        let mut new = json!(edit.after);
        let request = chain::request(old.as_ref(), Some(&new));
        if let Some(defaulted) =
            chain::guard_defaults(guards, &resource, &request, &sandbox).await.map_err(unread)?
        {
            new = defaulted;
        }
        match chain::check_guards(guards, &resource, &chain::request(old.as_ref(), Some(&new)), &sandbox)
            .await
        {
            Ok(_warnings) => {}
            Err(Denial::Invalid(refusal)) => drop(refusals.insert(index, refusal)),
            Err(denial) => return Err(unread(denial)),
        }
        edit.after = Object::from_json(resource, new).map_err(|error| Error(error.to_string()))?;
        sandbox.edit(edit);
    }
    Ok(refusals)
}

impl Edit {
    /// Objects in an older API version of ours become those that the controllers would see.
    pub fn new(before: Option<Object>, after: Object) -> Self {
        Self { before: before.map(versions::as_stored), after: versions::as_stored(after) }
    }

    fn changes_something(&self) -> bool {
        self.before
            .as_ref()
            .is_none_or(|before| !diff::of_input(&json!(before), &json!(self.after)).is_empty())
    }
}
