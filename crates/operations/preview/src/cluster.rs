//! One cluster's rehearsal: its topology and the owners of its Machines take turns until none moves.

mod cast;
mod pools;

use keelwright_api::cluster::{Cluster, MachinePool};
use keelwright_client::redaction::without_values;
use keelwright_engine::rehearsal::{self, Cue, Fate};
use keelwright_engine::{Context, Error, Wait};
use keelwright_object::{ApiObject, Key, Resource};

use self::cast::{Cast, Owner};
use crate::reach::Route;
use crate::rollout::Turnover;
use crate::sandbox::Author;
use crate::secrets::SecretValues;
use crate::{Action, Blocker, ClusterPreview, Theatre, diff};

/// An upgrade takes a few rounds for each version and each MachineDeployment that goes through it.
const MOST_ROUNDS: usize = 2_000;

pub(crate) async fn rehearse(theatre: &Theatre, key: Key, route: Route) -> ClusterPreview {
    let preview =
        ClusterPreview { namespace: key.namespace.clone(), name: key.name.clone(), ..Default::default() };
    let mut rehearsal = Rehearsal { theatre, key, route, roles: Vec::new(), pools: Vec::new(), preview };
    if let Err(error) = rehearsal.run().await {
        rehearsal.preview.unforeseen.push(format!("What else follows is unknown, because {error}"));
    }
    rehearsal.report()
}

/// Gives the topology controller one pass, and says whether it took a step.
pub(crate) async fn follow_topology(theatre: &Theatre, cluster: &Key, cue: &mut Cue) -> Result<bool, Error> {
    refresh_every_version(theatre, cluster).await?;
    let has_moved = match theatre.stage.pass(&theatre.topology, cue).await {
        // The Cluster's condition names a refusal, and the sandbox knows of any other failure.
        Err(Error::Server { .. }) => false,
        outcome => outcome?,
    };
    refresh_every_version(theatre, cluster).await?;
    Ok(has_moved)
}

/// A write reaches only the cache of its own API version, and a class may name another than the planners read.
async fn refresh_every_version(Theatre { stage, sandbox, .. }: &Theatre, cluster: &Key) -> Result<(), Error> {
    for (resource, key) in sandbox.drafts_at_several_versions(cluster) {
        stage.refresh(&resource, &key).await?;
    }
    Ok(())
}

struct Rehearsal<'a> {
    theatre: &'a Theatre,
    key: Key,
    route: Route,
    /// The owners that have been played, in the order in which they first moved a Machine.
    roles: Vec<Role>,
    /// As they last stood.
    pools: Vec<MachinePool>,
    preview: ClusterPreview,
}

struct Role {
    resource: Resource,
    key: Key,
    /// That of its last play.
    generation: Option<i64>,
    turnover: Turnover,
    has_begun: bool,
    is_foreign: bool,
    /// What it waits for, or why it could not be played.
    ending: Result<Vec<Wait>, String>,
}

impl Rehearsal<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        let (stage, key) = (&self.theatre.stage, &self.key.clone());
        let (mut cue, mut is_touched) = (Cue::new(key.clone()), self.route == Route::Directly);
        for _ in 0..MOST_ROUNDS {
            self.theatre.sandbox.check().map_err(Error::other)?;
            let mut has_moved = follow_topology(self.theatre, key, &mut cue).await?;
            let cast = match stage.read(|view| async move { Cast::read(key, &view).await }).await? {
                Ok(cast) => cast,
                Err(blocker) => {
                    self.preview.waiting.push(blocker);
                    return Ok(());
                }
            };
            self.pools = cast.pools();
            // What a cluster is doing anyway is no consequence of an edit that leaves it alone.
            is_touched = is_touched || self.has_changes();
            for owner in cast.owners.iter().filter(|_| is_touched) {
                has_moved |= self.play(owner, &cast.cluster).await?;
            }
            if !has_moved {
                self.preview.waiting.extend(cast.blockers);
                return Ok(());
            }
        }
        Err(rehearsal::restless())
    }

    fn has_changes(&self) -> bool {
        let drafts = self.theatre.sandbox.drafts(Some(&self.key));
        drafts.iter().any(|draft| diff::of_draft(draft).is_some())
    }

    /// Plays an owner if there may be something for it to do, and says whether that changed anything.
    async fn play(&mut self, owner: &Owner, cluster: &Cluster) -> Result<bool, Error> {
        let (Theatre { stage, sandbox, now, .. }, object) = (self.theatre, &owner.object);
        let (resource, key, generation) = (object.resource(), object.key(), object.metadata.generation);
        let index = self.roles.iter().position(|role| role.resource == resource && role.key == key);
        let is_new = index.is_none_or(|index| self.roles[index].generation != generation);
        let is_due = match index {
            Some(index) => is_new || self.roles[index].ending.as_ref().is_ok_and(|waits| !waits.is_empty()),
            None => {
                self.route == Route::Directly
                    || sandbox.draft(&resource, &key).is_some()
                    || !owner.is_at_rest()
            }
        };
        if !is_due {
            return Ok(false);
        }

        let context = &Context::new(object, Some(cluster.clone()), *now);
        let mut forecast = stage.read(|view| owner.forecast(context, view)).await;
        let mut role = match index {
            Some(index) => self.roles.remove(index),
            None => Role::new(owner),
        };
        let had_begun = role.has_begun;
        let mut has_turnover = false;
        if let Ok(forecast) = &mut forecast {
            has_turnover = !forecast.departures.is_empty() || !forecast.arrivals.is_empty();
            role.turnover.add(forecast);
            self.take_in(std::mem::take(&mut forecast.fates), &resource).await?;
        }
        (role.generation, role.has_begun) = (generation, had_begun || has_turnover);
        role.ending = forecast.map(|forecast| forecast.waits).map_err(|error| error.to_string());
        self.roles.insert(index.filter(|_| had_begun).unwrap_or(self.roles.len()), role);
        Ok(is_new || has_turnover)
    }

    async fn take_in(&self, fates: Vec<(Resource, Key, Fate)>, owner: &Resource) -> Result<(), Error> {
        let Theatre { stage, sandbox, .. } = self.theatre;
        for (resource, key, fate) in fates {
            let is_part = resource != *owner && resource.group != Resource::of::<Cluster>().group;
            let author = if is_part { Author::Part } else { Author::Controller };
            sandbox.befall(&resource, &key, fate, author).await.map_err(Error::other)?;
            sandbox.assign(&resource, &key, self.key.clone());
            stage.refresh(&resource, &key).await?;
        }
        Ok(())
    }

    fn report(self) -> ClusterPreview {
        let (sandbox, mut preview) = (&self.theatre.sandbox, self.preview);
        preview.objects = sandbox.drafts(Some(&self.key)).iter().filter_map(diff::of_draft).collect();
        for Role { resource, key, turnover, is_foreign, mut ending, .. } in self.roles {
            if is_foreign
                && preview.objects.iter().any(|one| one.kind == resource.kind && one.name == key.name)
            {
                ending = Err("it is another provider's control plane".into());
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
        let (mut secrets, clusters) = (SecretValues::default(), Resource::of::<Cluster>());
        let before = sandbox.draft(&clusters, &self.key).and_then(|draft| draft.before());
        let after = sandbox.last_known(&clusters.group, &clusters.kind, self.key, &clusters.version);
        before.iter().chain(&after).for_each(|cluster| secrets.add_those_of(cluster));
        secrets.hide_in(&mut preview);
        preview
    }
}

impl Role {
    fn new(owner: &Owner) -> Self {
        let turnover = Turnover::new(owner.conditions.is_true("RollingOut"));
        let (resource, key) = (owner.object.resource(), owner.object.key());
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
