//! The target's part, which moves and restores share: copy, verify, and then activate or discard.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Namespace;
use keelwright_api::condition_types::PAUSED;
use keelwright_client::Preconditions;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::json;

use crate::error::Result;
use crate::graph::{Graph, Position};
use crate::journal::{Journal, WRITES_PER_CONFIRMATION};
use crate::journal_format::Phase;
use crate::plan::preflight::{self, Placement};
use crate::plan::target_copy::{TargetCopy, Uids};
use crate::plan::{ObjectsToCopy, pausing, removal};
use crate::session::concurrently;
use crate::side::Side;
use crate::{Error, Id, kinds};

/// The second round sets the owner references that form a cycle.
const COPY_ROUNDS: usize = 2;

type Live = BTreeMap<Id, Object>;

/// Runs the checks that concern the target, and returns what it lacks.
pub(crate) async fn check(
    target: &Side<'_>,
    to_copy: &ObjectsToCopy,
    made: &BTreeSet<Id>,
) -> Result<(Placement, Live)> {
    Error::unless_empty(preflight::missing_kinds(to_copy, &target.catalog))?;
    let live = read(target, to_copy).await?;
    let mut placement = preflight::place(to_copy, &live, made);
    Error::unless_empty(std::mem::take(&mut placement.obstacles))?;
    Ok((placement, live))
}

/// Makes the target hold a paused, verified copy of the objects. `source` is the journal of a move's other side.
pub(crate) async fn copy_and_verify(
    target: &Side<'_>,
    journal: &mut Journal<'_>,
    to_copy: &ObjectsToCopy,
    source: Option<&Journal<'_>>,
) -> Result<Placement> {
    let (placement, mut live) = check(target, to_copy, &journal.lists.made).await?;
    let waves = to_copy.graph.waves(&placement.to_make);
    let vertices = || waves.iter().flatten().map(|position| &to_copy.graph[*position]);
    let lists = &mut journal.lists;
    let wanted: BTreeSet<_> = vertices().map(|vertex| vertex.id.clone()).collect();
    let surplus: BTreeSet<_> = lists.made.difference(&wanted).cloned().collect();
    lists.made.extend(wanted);
    let exclusive = || vertices().filter(|vertex| !to_copy.shared.contains(&vertex.id));
    lists.held = exclusive().filter(|vertex| vertex.needs_hold()).map(|vertex| vertex.id.clone()).collect();
    lists.deleting =
        exclusive().filter(|vertex| vertex.object.is_deleting()).map(|vertex| vertex.id.clone()).collect();
    journal.save().await?;

    let copier =
        Copier { target, to_copy, transfer: &journal.entry.id, current_journal: source.unwrap_or(journal) };
    copier.create_namespaces().await?;
    let mut differences = Vec::new();
    for _ in 0..COPY_ROUNDS {
        copier.copy(&waves, live).await?;
        target.session.step("Verifying the target", 0);
        live = read(target, to_copy).await?;
        differences = copier.differences(&waves, &live);
        if differences.is_empty() {
            break;
        }
    }
    if !differences.is_empty() {
        return Err(Error::Unverified(differences));
    }
    if !surplus.is_empty() {
        remove(target, &surplus, copier.current_journal).await?;
    }
    wait_for_controllers(
        target,
        journal.lists.made.iter().filter(|id| !to_copy.shared.contains(id)).filter_map(|id| live.get(id)),
    )
    .await?;
    Ok(placement)
}

/// Hands the copies to the target's controllers, and returns warnings. The journal must be committed.
pub(crate) async fn activate(target: &Side<'_>, journal: Journal<'_>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    // An object cannot be created as one that is being deleted. Its finalizers keep it as they did the original.
    for id in &journal.lists.deleting {
        let Some(resource) = target.catalog.resource_of(id) else { continue };
        match target.delete(resource, &id.key(), &Preconditions::default()).await {
            Err(error) if !error.is_transient() => {
                warnings.push(format!("{id} was being deleted, but {error}"))
            }
            outcome => _ = outcome?,
        }
    }
    target.release(&journal.lists.held, &journal.entry.id).await?;
    journal.close().await?;
    Ok(warnings)
}

/// Removes all that an uncommitted transfer has made, apart from namespaces.
pub(crate) async fn discard(target: &Side<'_>, mut journal: Journal<'_>) -> Result<()> {
    journal.enter(Phase::Aborting).await?;
    remove(target, &journal.lists.made, &journal).await?;
    journal.close().await
}

async fn remove(target: &Side<'_>, ids: &BTreeSet<Id>, current_journal: &Journal<'_>) -> Result<()> {
    let places = ids.iter().filter_map(|id| Some((target.catalog.resource_of(id)?, &*id.namespace)));
    let found = target.list_all(places.collect::<BTreeSet<_>>(), None).await?;
    let graph = Graph::new(found.into_iter().chain(target.survey(None, None).await?));
    let copies = removal::removable(&graph, ids, &current_journal.entry.id);
    let step = target.session.step("Removing copies from the target", copies.len());
    current_journal
        .remove_in_waves(&graph.ids_in_waves(&copies), step, |id| target.remove(id))
        .await
        .map(drop)
}

/// What the target has under the objects' names, at their API versions.
async fn read(target: &Side<'_>, to_copy: &ObjectsToCopy) -> Result<Live> {
    let places =
        to_copy.graph.vertices().map(|vertex| (resource_in(target, &vertex.object), &*vertex.id.namespace));
    let places: BTreeSet<_> = places.collect();
    let found =
        target.list_all(places.iter().map(|(resource, namespace)| (resource, *namespace)), None).await?;
    let is_named = |(id, object): &(Id, Object)| {
        to_copy.graph.find(id).is_some_and(|position| {
            to_copy.graph[position].object.resource.version == object.resource.version
        })
    };
    Ok(found.into_iter().map(|object| (Id::of(&object), object)).filter(is_named).collect())
}

/// Files do not give a kind's plural.
fn resource_in(target: &Side<'_>, object: &Object) -> Resource {
    let served = target.catalog.kind_of(object).and_then(|kind| kind.at(&object.resource.version));
    served.unwrap_or_else(|| object.resource.clone())
}

/// Resets `Paused` on one object of each of our kinds, and waits until a controller reports it again. That
/// proves that the controller runs and, since a watch keeps the order of writes, that it has seen every copy.
async fn wait_for_controllers(target: &Side<'_>, copies: impl Iterator<Item = &Object>) -> Result<()> {
    let has_our_controller = |object: &&Object| {
        let kind = &object.resource;
        kinds::is_ours_to_report_on(kind)
            || (object.annotation(STATE_ANNOTATION).is_some() && kinds::reports_pause(object))
    };
    let samples: BTreeMap<_, _> =
        copies.filter(has_our_controller).map(|object| (&object.resource, object)).collect();
    let resets = samples.values().map(|sample| async move {
        let mut conditions = sample.body["status"]["conditions"].as_array().cloned().unwrap_or_default();
        let Some(paused) = conditions.iter_mut().find(|condition| condition["type"] == PAUSED) else {
            return Ok(());
        };
        paused["status"] = "Unknown".into();
        paused["reason"] = "Arriving".into();
        target
            .patch(&sample.resource, &sample.key(), &json!({ "status": { "conditions": conditions } }))
            .await
            .map(drop)
    });
    concurrently(resets).await?;
    let mut wait = target.session.wait();
    let mut unreported: Vec<_> = samples.into_values().map(Id::of).collect();
    loop {
        let reads = unreported.iter().map(|id| async move {
            Ok((!target.find(id).await?.is_some_and(|sample| pausing::has_paused(&sample)))
                .then(|| id.clone()))
        });
        unreported = concurrently(reads).await?.into_iter().flatten().collect();
        if unreported.is_empty() {
            return Ok(());
        }
        wait.on(unreported
            .iter()
            .map(|id| format!("no controller in the target has reported Paused for {id}"))
            .collect())
            .await?;
    }
}

struct Copier<'a> {
    target: &'a Side<'a>,
    to_copy: &'a ObjectsToCopy,
    transfer: &'a str,
    /// The journal that says which run may write.
    current_journal: &'a Journal<'a>,
}

impl Copier<'_> {
    async fn create_namespaces(&self) -> Result<()> {
        let kind = Resource::of::<Namespace>();
        let names: BTreeSet<_> = self.to_copy.graph.vertices().map(|vertex| &vertex.id.namespace).collect();
        for key in names.into_iter().filter(|name| !name.is_empty()).map(|name| Key::new("", name)) {
            if self.target.get(&kind, &key).await?.is_none() {
                let namespace =
                    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": key.name } });
                self.target.create(&kind, &key, &namespace).await?;
            }
        }
        Ok(())
    }

    /// Finalizers are added last. A run that has not yet noticed an abort may create more copies. The garbage collector
    /// removes those, and with a finalizer a controller would destroy their machines.
    async fn copy(&self, waves: &[Vec<Position>], mut live: Live) -> Result<()> {
        let mut uids = uids_of(&live);
        let mut copies = Vec::new();
        let mut step = self.target.session.step("Copying", waves.iter().map(Vec::len).sum());
        for batch in waves.iter().flat_map(|wave| wave.chunks(WRITES_PER_CONFIRMATION)) {
            self.current_journal.confirm().await?;
            let jobs = batch.iter().map(|position| {
                self.copy_one(
                    self.target_copy(*position, &uids),
                    live.remove(&self.to_copy.graph[*position].id),
                )
            });
            for (target_copy, copy) in step.run(jobs).await? {
                uids.insert(Id::of(&copy), copy.uid().to_owned());
                let patches = [target_copy.finalizer_patch(&copy), target_copy.ownership_patch(&copy)];
                if patches.iter().any(Option::is_some) {
                    copies.push((copy.key(), copy.resource, patches));
                }
            }
        }
        let mut step = self.target.session.step("Restoring finalizers and field ownership", copies.len());
        for batch in copies.chunks(WRITES_PER_CONFIRMATION) {
            self.current_journal.confirm().await?;
            let jobs = batch.iter().map(|(key, resource, patches)| async move {
                for patch in patches.iter().flatten() {
                    self.target.patch(resource, key, patch).await?;
                }
                Ok(())
            });
            step.run(jobs).await?;
        }
        Ok(())
    }

    async fn copy_one<'r>(
        &self,
        target_copy: TargetCopy<'r>,
        earlier: Option<Object>,
    ) -> Result<(TargetCopy<'r>, Object)> {
        let resource = resource_in(self.target, &target_copy.wanted);
        let key = target_copy.wanted.key();
        let live = match earlier {
            Some(earlier) => self.target.update(earlier, |live| target_copy.amend(live)).await?,
            None => {
                let mut bare = target_copy.wanted.clone();
                bare.metadata.finalizers = None;
                let mut object = json!(bare);
                if !self.target.has_status_subresource(&resource)
                    && let Some(status) = target_copy.status(Some(1))
                {
                    object["status"] = status;
                }
                self.target.create(&resource, &key, &object).await?
            }
        };
        if let Some(patch) = target_copy.status_patch(&live) {
            self.target.patch(&resource, &key, &patch).await?;
        }
        Ok((target_copy, live))
    }

    fn differences(&self, waves: &[Vec<Position>], live: &Live) -> Vec<String> {
        let uids = uids_of(live);
        let difference = |position: &Position| {
            let id = &self.to_copy.graph[*position].id;
            match live.get(id) {
                Some(copy) => {
                    Some(format!("{id} differs at {}", self.target_copy(*position, &uids).difference(copy)?))
                }
                None => Some(format!("{id} is missing")),
            }
        };
        waves.iter().flatten().filter_map(difference).collect()
    }

    fn target_copy(&self, position: Position, uids: &Uids) -> TargetCopy<'_> {
        TargetCopy::new(&self.to_copy.graph[position], self.to_copy, self.transfer, uids)
    }
}

fn uids_of(live: &Live) -> Uids {
    live.iter().map(|(id, object)| (id.clone(), object.uid().to_owned())).collect()
}
