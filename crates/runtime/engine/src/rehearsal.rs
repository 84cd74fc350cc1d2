//! Running planners ahead of time, to learn what they would do.
//!
//! A [`Stage`] runs whole passes, on request, against a server that only pretends to write. Owners of Machines
//! need a pass or two for each Machine, so they play their planners over what they observed once, and
//! describe the result in a [`Forecast`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Machine, NodeRef};
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_client::{Connector, Server};
use keelwright_object::json::{merge_patch, to_json};
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::reconcile::{self, Memory, Outcome};
use crate::shared::Shared;
use crate::store::{Query, Store};
use crate::view::parse_all;
use crate::{Clock, Controller, Error, Plan, Step, View, Wait, Waker, Write};

/// Caches over one server, and no queue: nothing runs unless it is asked for.
pub struct Stage {
    shared: Shared,
    seats: Arc<Semaphore>,
}

/// One object's passes on a [`Stage`], and what each leaves for the next.
pub struct Cue {
    key: Key,
    memory: Memory,
}

impl Cue {
    pub fn new(key: Key) -> Self {
        Self { key, memory: Memory::default() }
    }
}

impl Stage {
    pub fn new(server: Arc<dyn Server>, now: Timestamp) -> Self {
        let mut shared = Shared::new(server, Arc::new(Offline), Clock::simulated(now));
        shared.reaches_workloads = false;
        Self { shared, seats: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)) }
    }

    /// Begins to list a kind that will be read.
    pub fn preload(&self, resource: &Resource) {
        self.shared.store.table(resource, &Store::usual_scope(resource));
    }

    /// Tells the caches of a change that no pass of this stage made.
    pub async fn refresh(&self, resource: &Resource, key: &Key) -> Result<(), Error> {
        self.shared.store.fetch(resource, key).await.map(drop)
    }

    /// Every object of a kind.
    pub async fn all<K: Kind>(&self) -> Result<Vec<K>, Error> {
        let resource = &Resource::of::<K>();
        self.read(|view| async move {
            parse_all(resource, &view.read(&view.store, resource, &Store::usual_scope(resource), Query::All)?)
        })
        .await
    }

    /// Gives `read` a view, and another whenever it has met a cache that was still loading.
    pub async fn read<T, Reading>(&self, read: impl Fn(Arc<View>) -> Reading) -> Result<T, Error>
    where
        Reading: Future<Output = Result<T, Error>>,
    {
        loop {
            let (view, mut woken) = self.view(Key::new("", "")).await?;
            let view = Arc::new(view);
            let answer = read(view.clone()).await;
            if !view.is_incomplete() {
                return answer;
            }
            woken.recv().await;
        }
    }

    /// Runs one pass, and says whether it calls for another at once.
    pub async fn pass<C: Controller>(&self, controller: &C, cue: &mut Cue) -> Result<bool, Error> {
        loop {
            let (view, mut woken) = self.view(cue.key.clone()).await?;
            let outcome = reconcile::once(controller, &self.shared, &cue.key, &view, &mut cue.memory).await;
            if !view.is_incomplete() {
                return Ok(outcome? == Outcome::Done { again_in: Some(Duration::ZERO) });
            }
            woken.recv().await;
        }
    }

    async fn view(&self, key: Key) -> Result<(View, UnboundedReceiver<Key>), Error> {
        let seat = self.seats.clone().acquire_owned().await.map_err(Error::other)?;
        let (sender, woken) = unbounded_channel();
        Ok((View::new(&self.shared, Waker::new(key, sender), seat), woken))
    }
}

struct Offline;

#[async_trait]
impl Connector for Offline {
    async fn connect(&self, _kubeconfig: &[u8]) -> Result<Arc<dyn Server>, String> {
        Err("a rehearsal reaches no workload cluster".into())
    }
}

pub fn restless() -> Error {
    Error::other("its planner does not come to rest")
}

/// What becomes of one owner's Machines, if each new one starts and each deleted one goes.
#[derive(Default)]
pub struct Forecast {
    /// In the order of deletion.
    pub departures: Vec<Departure>,
    /// The names of the new Machines.
    pub arrivals: Vec<String>,
    /// What the owner waits for in the end.
    pub waits: Vec<Wait>,
    pub fates: Vec<(Resource, Key, Fate)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub machine: String,
    /// The owner's fields that the Machine no longer matches. None if it is merely one too many.
    pub fields: Vec<String>,
}

/// How an object differs in the end, status included.
pub enum Fate {
    Made(Value),
    /// By this JSON merge patch.
    Changed(Value),
    Gone,
}

impl Forecast {
    pub fn depart(&mut self, machine: &Machine, mut fields: Vec<String>) {
        if replicas::awaits_remediation(machine) {
            fields.push(Departure::FAILED_HEALTH_CHECK.to_owned());
        }
        self.departures.push(Departure { machine: machine.name().to_owned(), fields });
    }

    /// State the fate of each object that differs between two lists.
    pub fn compare<'a, T: ApiObject + 'a>(
        &mut self,
        before: impl IntoIterator<Item = &'a T>,
        after: impl IntoIterator<Item = &'a T>,
    ) {
        let mut before = BTreeMap::from_iter(before.into_iter().map(|old| (old.name(), old)));
        for new in after {
            let fate = match before.remove(new.name()) {
                None => Some(Fate::Made(to_json(new))),
                Some(old) if old == new => None,
                Some(old) => merge_patch(&to_json(old), &to_json(new)).map(Fate::Changed),
            };
            self.fates.extend(fate.map(|fate| (new.resource(), new.key(), fate)));
        }
        self.fates.extend(before.into_values().map(|old| (old.resource(), old.key(), Fate::Gone)));
    }
}

impl Departure {
    /// Stands among the fields for a Machine that is remediated.
    pub const FAILED_HEALTH_CHECK: &str = "healthCheck";
}

/// What the engine would make of a plan, leaving out actions and the workload cluster.
pub struct Effect<K> {
    /// The plan's own object afterwards, with its notes and status. `None` if it is released.
    pub object: Option<K>,
    pub writes: Vec<Write>,
    pub waits: Vec<Wait>,
}

impl<K: Kind> Effect<K> {
    pub fn of<A>(mut plan: Plan<K, A>, stored: &K) -> Self {
        if !plan.hold_for_restore(stored, false) {
            plan.record_state(true);
        }
        let writes = plan.steps.into_iter().filter_map(|step| match step {
            Step::Write(write) | Step::Adopt(write) => Some(write),
            _ => None,
        });
        let is_released = plan.releases && stored.is_deleting();
        Self { object: (!is_released).then_some(plan.object), writes: writes.collect(), waits: plan.waits }
    }
}

/// A new object as the API server would store it.
pub fn created<K: Kind>(json: &Value, now: Timestamp) -> Result<K, Error> {
    let mut object = K::deserialize(json).map_err(Error::other)?;
    let uid = format!("rehearsed-{}", object.name());
    let metadata = object.metadata_mut();
    (metadata.uid, metadata.generation, metadata.creation_timestamp) = (Some(uid), Some(1), Some(Time(now)));
    Ok(object)
}

pub fn patch<K: Kind>(object: &mut K, patch: &Value) -> Result<(), Error> {
    *object = serde_json::from_value(patched(object, patch)).map_err(Error::other)?;
    Ok(())
}

pub fn patch_untyped(object: &mut Object, patch: &Value) -> Result<(), Error> {
    *object = Object::from_json(object.resource(), patched(object, patch)).map_err(Error::other)?;
    Ok(())
}

fn patched(object: &impl ApiObject, patch: &Value) -> Value {
    let mut json = to_json(object);
    json_patch::merge(&mut json, patch);
    json
}

/// Does for a Machine that is yet to become available what its providers and its node would. Says whether
/// it was such a one: a Machine that has failed stays as it is.
pub fn start(machine: &mut Machine) -> bool {
    let has_node = machine.status.as_ref().is_some_and(|status| status.node_ref.is_some());
    let is_warming_up = replicas::is_true(machine, "Ready") && !replicas::is_true(machine, "Available");
    if (has_node && !is_warming_up) || replicas::is_false(machine, replicas::HEALTH_CHECK_SUCCEEDED) {
        return false;
    }
    let name = machine.name().to_owned();
    let gates = machine.spec.readiness_gates.iter().filter(|gate| gate.polarity.is_none());
    let passed = gates.map(|gate| gate.condition_type.as_str()).chain(["NodeHealthy", "Ready", "Available"]);
    let status = machine.status.get_or_insert_default();
    let since = &machine.metadata.creation_timestamp;
    let holds =
        |type_| Condition { last_transition_time: since.clone(), ..Condition::new(type_, true, "Assumed") };
    status.conditions.extend(passed.map(holds));
    status.observed_generation = machine.metadata.generation;
    status.node_ref.get_or_insert(NodeRef { name });
    true
}
