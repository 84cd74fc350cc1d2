//! One cluster's preview: its topology and the owners of its Machines are simulated in turn until nothing
//! changes.

mod owners;
mod pools;

use keelwright_api::cluster::{Cluster, MachinePool};
use keelwright_api::condition_types::ROLLING_OUT;
use keelwright_client::redaction::without_values;
use keelwright_engine::preview::{self, Change, SimulatedReconcile};
use keelwright_engine::{Context, Error, Wait};
use keelwright_object::{ApiObject, Key, Resource};

use self::owners::{ClusterOwners, Owner};
use crate::reach::Route;
use crate::rollout::Turnover;
use crate::sandbox::Author;
use crate::secrets::SecretValues;
use crate::{Action, Blocker, ClusterPreview, Environment, diff};

/// An upgrade takes a few rounds for each version and each MachineDeployment that goes through it.
const MOST_ROUNDS: usize = 2_000;

pub(crate) async fn simulate(environment: &Environment, key: Key, route: Route) -> ClusterPreview {
    let preview =
        ClusterPreview { namespace: key.namespace.clone(), name: key.name.clone(), ..Default::default() };
    let mut simulation =
        ClusterSimulation { environment, key, route, progress: Vec::new(), pools: Vec::new(), preview };
    if let Err(error) = simulation.run().await {
        simulation.preview.unforeseen.push(format!("What else follows is unknown, because {error}"));
    }
    simulation.report()
}

/// Gives the topology controller one reconcile, and says whether it took a step.
pub(crate) async fn follow_topology(
    environment: &Environment,
    cluster: &Key,
    simulated: &mut SimulatedReconcile,
) -> Result<bool, Error> {
    refresh_every_version(environment, cluster).await?;
    let has_moved = match environment.engine.reconcile(&environment.topology, simulated).await {
        // The Cluster's condition names a refusal, and the sandbox knows of any other failure.
        Err(Error::Server { .. }) => false,
        outcome => outcome?,
    };
    refresh_every_version(environment, cluster).await?;
    Ok(has_moved)
}

/// A write reaches only the cache of its own API version, and a class may name another than the planners read.
async fn refresh_every_version(
    Environment { engine, sandbox, .. }: &Environment,
    cluster: &Key,
) -> Result<(), Error> {
    for (resource, key) in sandbox.writes_at_several_versions(cluster) {
        engine.refresh(&resource, &key).await?;
    }
    Ok(())
}

struct ClusterSimulation<'a> {
    environment: &'a Environment,
    key: Key,
    route: Route,
    /// The owners that have been simulated, in the order in which they first moved a Machine.
    progress: Vec<OwnerProgress>,
    /// As they last stood.
    pools: Vec<MachinePool>,
    preview: ClusterPreview,
}

struct OwnerProgress {
    resource: Resource,
    key: Key,
    /// That of its last simulation.
    generation: Option<i64>,
    turnover: Turnover,
    has_begun: bool,
    is_foreign: bool,
    /// What it waits for, or why it could not be simulated.
    ending: Result<Vec<Wait>, Error>,
}

impl ClusterSimulation<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        let engine = &self.environment.engine;
        let key = &self.key.clone();
        let mut simulated = SimulatedReconcile::new(key.clone());
        let mut is_touched = self.route == Route::Directly;
        for _ in 0..MOST_ROUNDS {
            self.environment.sandbox.check().map_err(Error::other)?;
            let mut has_moved = follow_topology(self.environment, key, &mut simulated).await?;
            let current =
                match engine.read(|view| async move { ClusterOwners::read(key, &view).await }).await? {
                    Ok(current) => current,
                    Err(blocker) => {
                        self.preview.waiting.push(blocker);
                        return Ok(());
                    }
                };
            self.pools = current.pools();
            // What a cluster is doing anyway is no consequence of an edit that leaves it alone.
            is_touched = is_touched || self.has_changes();
            if is_touched {
                for owner in &current.owners {
                    has_moved |= self.simulate(owner, &current.cluster).await?;
                }
            }
            if !has_moved {
                self.preview.waiting.extend(current.blockers);
                return Ok(());
            }
        }
        Err(preview::does_not_converge())
    }

    fn has_changes(&self) -> bool {
        let local_writes = self.environment.sandbox.local_writes(Some(&self.key));
        local_writes.iter().any(|local_write| diff::of_local_write(local_write).is_some())
    }

    /// Simulates an owner if there may be something for it to do, and says whether that changed anything.
    async fn simulate(&mut self, owner: &Owner, cluster: &Cluster) -> Result<bool, Error> {
        let (Environment { engine, sandbox, now, .. }, object) = (self.environment, &owner.object);
        let resource = object.resource();
        let key = object.key();
        let generation = object.metadata.generation;
        let index =
            self.progress.iter().position(|progress| progress.resource == resource && progress.key == key);
        let is_new = index.is_none_or(|index| self.progress[index].generation != generation);
        let is_due = match index {
            Some(index) => {
                is_new || self.progress[index].ending.as_ref().is_ok_and(|waits| !waits.is_empty())
            }
            None => {
                self.route == Route::Directly
                    || sandbox.local_write(&resource, &key).is_some()
                    || !owner.is_at_rest()
            }
        };
        if !is_due {
            return Ok(false);
        }

        let context = &Context::new(object, Some(cluster.clone()), *now);
        let mut forecast = engine.read(|view| owner.forecast(context, view)).await;
        let mut progress = match index {
            Some(index) => self.progress.remove(index),
            None => OwnerProgress::new(owner),
        };
        let had_begun = progress.has_begun;
        let mut has_turnover = false;
        if let Ok(forecast) = &mut forecast {
            has_turnover = !forecast.deleted_machines.is_empty()
                || !forecast.created_machines.is_empty()
                || !forecast.updated_machines.is_empty();
            progress.turnover.add(forecast);
            self.apply_changes(std::mem::take(&mut forecast.changes), &resource).await?;
        }
        progress.generation = generation;
        progress.has_begun = had_begun || has_turnover;
        progress.ending = forecast.map(|forecast| forecast.waits);
        match index {
            Some(index) if had_begun => self.progress.insert(index, progress),
            _ => self.progress.push(progress),
        }
        Ok(is_new || has_turnover)
    }

    async fn apply_changes(
        &self,
        changes: Vec<(Resource, Key, Change)>,
        owner: &Resource,
    ) -> Result<(), Error> {
        let Environment { engine, sandbox, .. } = self.environment;
        for (resource, key, change) in changes {
            let is_part = resource != *owner && resource.group != Resource::of::<Cluster>().group;
            let author = if is_part { Author::Part } else { Author::Controller };
            sandbox.apply_change(&resource, &key, change, author).await.map_err(Error::other)?;
            sandbox.assign(&resource, &key, self.key.clone());
            engine.refresh(&resource, &key).await?;
        }
        Ok(())
    }

    fn report(self) -> ClusterPreview {
        let sandbox = &self.environment.sandbox;
        let mut preview = self.preview;
        preview.objects =
            sandbox.local_writes(Some(&self.key)).iter().filter_map(diff::of_local_write).collect();
        for OwnerProgress { resource, key, turnover, is_foreign, mut ending, .. } in self.progress {
            if is_foreign
                && preview.objects.iter().any(|one| one.kind == resource.kind && one.name == key.name)
            {
                ending = Err(Error::other("it is another provider's control plane"));
            }
            if !resource.is::<MachinePool>() {
                preview.rollouts.extend(turnover.report(&resource, &key, sandbox));
            }
            match ending {
                Ok(waits) => preview.waiting.extend(waits.iter().map(|wait| {
                    Blocker::new(&resource.kind, &key.name, wait.reason.as_str(), &wait.message)
                })),
                Err(cause) => preview.unforeseen.push(format!(
                    "What becomes of the Machines of {} {} is unknown, because {cause}",
                    resource.kind, key.name
                )),
            }
        }
        preview.pools = pools::disturbed(&self.pools, &preview.objects);
        preview.unforeseen.extend(preview.pools.iter().map(|name| {
            format!("The provider of MachinePool {name} may create, replace or delete any of its Machines")
        }));
        let is_new = preview.objects.iter().any(|one| one.kind == "Cluster" && one.action == Action::Create);
        for check in preview.objects.iter().filter(|one| one.kind == "MachineHealthCheck" && !is_new) {
            if check.action != Action::Delete {
                let name = &check.name;
                preview.unforeseen.push(format!(
                    "MachineHealthCheck {name} may find Machines unhealthy, and have them replaced"
                ));
            }
        }
        let mut secrets = SecretValues::default();
        let clusters = Resource::of::<Cluster>();
        let before = sandbox.local_write(&clusters, &self.key).and_then(|local_write| local_write.before());
        let after = sandbox.last_known(&clusters.group, &clusters.kind, self.key, &clusters.version);
        for cluster in before.iter().chain(&after) {
            secrets.add_those_of(cluster);
        }
        secrets.hide_in(&mut preview);
        preview
    }
}

impl OwnerProgress {
    fn new(owner: &Owner) -> Self {
        let turnover = Turnover::new(owner.conditions.is_true(ROLLING_OUT));
        let resource = owner.object.resource();
        let key = owner.object.key();
        Self {
            resource,
            key,
            generation: None,
            turnover,
            has_begun: false,
            is_foreign: owner.is_foreign(),
            ending: Ok(Vec::new()),
        }
    }
}

impl Blocker {
    pub(crate) fn new(kind: &str, name: &str, reason: &str, message: &str) -> Self {
        Self { kind: kind.into(), name: name.into(), reason: reason.into(), message: without_values(message) }
    }
}
