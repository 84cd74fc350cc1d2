//! The target's part, which moves and restores share: fill, verify, and then activate or discard.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Namespace;
use keelwright_client::Preconditions;
use keelwright_engine::PAUSED;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::json;

use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::journal::{Journal, Phase, WRITES_PER_CONFIRMATION};
use crate::plan::fitness::{self, Placement};
use crate::plan::replica::{Replica, Uids};
use crate::plan::{Cargo, barrier, removal};
use crate::session::together;
use crate::side::{Side, remove_in_waves};
use crate::{Error, Id, kinds};

/// The second closes cycles of owners.
const PASSES: usize = 2;

type Live = BTreeMap<Id, Object>;

/// Runs the checks that concern the target, and returns what it lacks.
pub(crate) async fn check(
    target: &Side<'_>,
    cargo: &Cargo,
    made: &BTreeSet<Id>,
) -> Result<(Placement, Live)> {
    Error::unless_empty(fitness::missing_kinds(cargo, &target.catalog))?;
    let live = read(target, cargo).await?;
    let mut placement = fitness::place(cargo, &live, made);
    Error::unless_empty(std::mem::take(&mut placement.obstacles))?;
    Ok((placement, live))
}

/// Makes the target hold a paused, verified copy of the cargo. `source` is the journal of a move's other side.
pub(crate) async fn fill(
    target: &Side<'_>,
    journal: &mut Journal<'_>,
    cargo: &Cargo,
    source: Option<&Journal<'_>>,
) -> Result<Placement> {
    let (placement, mut live) = check(target, cargo, &journal.lists.made).await?;
    let waves = cargo.graph.waves(&placement.to_make);
    let vertices = || waves.iter().flatten().map(|node| &cargo.graph[*node]);
    let (lists, wanted) =
        (&mut journal.lists, BTreeSet::from_iter(vertices().map(|vertex| vertex.id.clone())));
    let surplus: BTreeSet<_> = lists.made.difference(&wanted).cloned().collect();
    lists.made.extend(wanted);
    let exclusive = || vertices().filter(|vertex| !cargo.shared.contains(&vertex.id));
    lists.held = exclusive().filter(|vertex| vertex.needs_hold()).map(|vertex| vertex.id.clone()).collect();
    lists.deleting =
        exclusive().filter(|vertex| vertex.object.is_deleting()).map(|vertex| vertex.id.clone()).collect();
    journal.save().await?;

    let filler = Filler { target, cargo, transfer: &journal.entry.id, driver: source.unwrap_or(journal) };
    filler.create_namespaces().await?;
    let mut flaws = Vec::new();
    for _ in 0..PASSES {
        filler.copy(&waves, live).await?;
        target.session.step("Verifying the target", 0);
        live = read(target, cargo).await?;
        flaws = filler.flaws(&waves, &live);
        if flaws.is_empty() {
            break;
        }
    }
    if !flaws.is_empty() {
        return Err(Error::Unverified(flaws));
    }
    if !surplus.is_empty() {
        remove(target, &surplus, filler.driver).await?;
    }
    call_roll(
        target,
        journal.lists.made.iter().filter(|id| !cargo.shared.contains(id)).filter_map(|id| live.get(id)),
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

async fn remove(target: &Side<'_>, ids: &BTreeSet<Id>, driver: &Journal<'_>) -> Result<()> {
    let places = ids.iter().filter_map(|id| Some((target.catalog.resource_of(id)?, &*id.namespace)));
    let found = target.list_all(BTreeSet::from_iter(places), None).await?;
    let graph = Graph::new(found.into_iter().chain(target.survey(None, None).await?));
    let copies = removal::removable(&graph, ids, &driver.entry.id);
    let step = target.session.step("Removing copies from the target", copies.len());
    remove_in_waves(&graph.ids_in_waves(&copies), step, driver, |id| target.remove(id)).await.map(drop)
}

/// What the target has under the cargo's names, at the cargo's API versions.
async fn read(target: &Side<'_>, cargo: &Cargo) -> Result<Live> {
    let places =
        cargo.graph.vertices().map(|vertex| (resource_in(target, &vertex.object), &*vertex.id.namespace));
    let places = BTreeSet::from_iter(places);
    let found =
        target.list_all(places.iter().map(|(resource, namespace)| (resource, *namespace)), None).await?;
    let is_named = |(id, object): &(Id, Object)| {
        cargo
            .graph
            .find(id)
            .is_some_and(|node| cargo.graph[node].object.resource.version == object.resource.version)
    };
    Ok(found.into_iter().map(|object| (Id::of(&object), object)).filter(is_named).collect())
}

/// Files do not give a kind's plural.
fn resource_in(target: &Side<'_>, object: &Object) -> Resource {
    let served = target.catalog.kind_of(object).and_then(|kind| kind.at(&object.resource.version));
    served.unwrap_or_else(|| object.resource.clone())
}

/// Takes back `Paused` on one object of each of our kinds, and waits until a controller reports it again. That
/// proves that the controller runs and, since a watch keeps the order of writes, that it has seen every copy.
async fn call_roll(target: &Side<'_>, copies: impl Iterator<Item = &Object>) -> Result<()> {
    let answers = |object: &&Object| {
        let kind = &object.resource;
        kinds::is_ours_to_report_on(kind)
            || (object.annotation(STATE_ANNOTATION).is_some() && kinds::reports_pause(object))
    };
    let witnesses: BTreeMap<_, _> = copies.filter(answers).map(|object| (&object.resource, object)).collect();
    let calls = witnesses.values().map(|witness| async move {
        let mut conditions = witness.body["status"]["conditions"].as_array().cloned().unwrap_or_default();
        let Some(paused) = conditions.iter_mut().find(|condition| condition["type"] == PAUSED) else {
            return Ok(());
        };
        (paused["status"], paused["reason"]) = ("Unknown".into(), "Arriving".into());
        target
            .patch(&witness.resource, &witness.key(), &json!({ "status": { "conditions": conditions } }))
            .await
            .map(drop)
    });
    together(calls).await?;
    let mut wait = target.session.wait();
    let mut silent = Vec::from_iter(witnesses.into_values().map(Id::of));
    loop {
        let looks = silent.iter().map(|id| async move {
            Ok((!target.find(id).await?.is_some_and(|witness| barrier::has_paused(&witness)))
                .then(|| id.clone()))
        });
        silent = together(looks).await?.into_iter().flatten().collect();
        if silent.is_empty() {
            return Ok(());
        }
        wait.on(silent
            .iter()
            .map(|id| format!("no controller in the target has reported Paused for {id}"))
            .collect())
            .await?;
    }
}

struct Filler<'a> {
    target: &'a Side<'a>,
    cargo: &'a Cargo,
    transfer: &'a str,
    /// The journal that says which run may write.
    driver: &'a Journal<'a>,
}

impl Filler<'_> {
    async fn create_namespaces(&self) -> Result<()> {
        let kind = Resource::of::<Namespace>();
        let names: BTreeSet<_> = self.cargo.graph.vertices().map(|vertex| &vertex.id.namespace).collect();
        for key in names.into_iter().filter(|name| !name.is_empty()).map(|name| Key::new("", name)) {
            if self.target.get(&kind, &key).await?.is_none() {
                let namespace =
                    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": key.name } });
                self.target.create(&kind, &key, &namespace).await?;
            }
        }
        Ok(())
    }

    /// Finalizers come last. An abort removes what it finds, and a run that has not noticed it yet may create more.
    /// The garbage collector takes such a straggler, and a finalizer would have its machine destroyed with it.
    async fn copy(&self, waves: &[Vec<Node>], mut live: Live) -> Result<()> {
        let (mut uids, mut copies) = (uids_of(&live), Vec::new());
        let mut step = self.target.session.step("Copying", waves.iter().map(Vec::len).sum());
        for batch in waves.iter().flat_map(|wave| wave.chunks(WRITES_PER_CONFIRMATION)) {
            self.driver.confirm().await?;
            let jobs = batch.iter().map(|node| {
                self.copy_one(self.replica(*node, &uids), live.remove(&self.cargo.graph[*node].id))
            });
            for (replica, copy) in step.run(jobs).await? {
                uids.insert(Id::of(&copy), copy.uid().to_owned());
                let patches = [replica.finalizer_patch(&copy), replica.ownership_patch(&copy)];
                if patches.iter().any(Option::is_some) {
                    copies.push((copy.key(), copy.resource, patches));
                }
            }
        }
        let mut step = self.target.session.step("Restoring finalizers and field ownership", copies.len());
        for batch in copies.chunks(WRITES_PER_CONFIRMATION) {
            self.driver.confirm().await?;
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
        replica: Replica<'r>,
        earlier: Option<Object>,
    ) -> Result<(Replica<'r>, Object)> {
        let (resource, key) = (resource_in(self.target, &replica.wanted), replica.wanted.key());
        let live = match earlier {
            Some(earlier) => self.target.update(earlier, |live| replica.amend(live)).await?,
            None => {
                let mut bare = replica.wanted.clone();
                bare.metadata.finalizers = None;
                let mut object = json!(bare);
                if let Some(status) =
                    replica.status(Some(1)).filter(|_| !self.target.has_status_subresource(&resource))
                {
                    object["status"] = status;
                }
                self.target.create(&resource, &key, &object).await?
            }
        };
        if let Some(patch) = replica.status_patch(&live) {
            self.target.patch(&resource, &key, &patch).await?;
        }
        Ok((replica, live))
    }

    fn flaws(&self, waves: &[Vec<Node>], live: &Live) -> Vec<String> {
        let uids = uids_of(live);
        let flaw = |node: &Node| {
            let id = &self.cargo.graph[*node].id;
            match live.get(id) {
                Some(copy) => Some(format!("{id} differs at {}", self.replica(*node, &uids).flaw(copy)?)),
                None => Some(format!("{id} is missing")),
            }
        };
        waves.iter().flatten().filter_map(flaw).collect()
    }

    fn replica(&self, node: Node, uids: &Uids) -> Replica<'_> {
        Replica::new(&self.cargo.graph[node], self.cargo, self.transfer, uids)
    }
}

fn uids_of(live: &Live) -> Uids {
    live.iter().map(|(id, object)| (id.clone(), object.uid().to_owned())).collect()
}
