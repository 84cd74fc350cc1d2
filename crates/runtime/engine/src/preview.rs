//! Running planners ahead of time, to learn what they would do.
//!
//! A [`SimulatedEngine`] runs whole reconciles, on request, against a server that only pretends to write.
//! Owners of Machines need a reconcile or two for each Machine, which would be slow. So they observe once,
//! run their planners in memory with [`PlanOutcome`] and [`apply`], and describe the result in a
//! [`Forecast`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::adoption;
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Machine, NodeRef};
use keelwright_api::condition_types::{AVAILABLE, NODE_HEALTHY, READY};
use keelwright_api::meta::Condition;
use keelwright_api::replicas;
use keelwright_client::{Connector, KubeconfigError, Server};
use keelwright_contract::in_place;
use keelwright_object::json::{merge_patch, to_json};
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::reconcile::{self, Memory, Outcome};
use crate::shared::Shared;
use crate::store::{Query, Store};
use crate::view::parse_all;
use crate::{Clock, Controller, Error, Plan, Step, Verb, View, Wait, Waker, Write};

/// Caches over one server, and no queue: nothing runs unless it is asked for.
pub struct SimulatedEngine {
    shared: Shared,
    permits: Arc<Semaphore>,
}

/// The reconciles of one object in a [`SimulatedEngine`], and what each leaves for the next.
pub struct SimulatedReconcile {
    key: Key,
    memory: Memory,
}

impl SimulatedReconcile {
    pub fn new(key: Key) -> Self {
        Self { key, memory: Memory::default() }
    }
}

impl SimulatedEngine {
    pub fn new(server: Arc<dyn Server>, now: Timestamp) -> Self {
        let mut shared = Shared::new(server, Arc::new(Offline), Clock::simulated(now));
        shared.reaches_workloads = false;
        Self { shared, permits: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)) }
    }

    /// Begins to list a kind that will be read.
    pub fn preload(&self, resource: &Resource) {
        self.shared.store.table(resource, &Store::usual_scope(resource));
    }

    /// Tells the caches of a change that no reconcile of this engine made.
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

    /// Runs one reconcile, and says whether it calls for another at once.
    pub async fn reconcile<C: Controller>(
        &self,
        controller: &C,
        simulated: &mut SimulatedReconcile,
    ) -> Result<bool, Error> {
        loop {
            let (view, mut woken) = self.view(simulated.key.clone()).await?;
            let outcome =
                reconcile::once(controller, &self.shared, &simulated.key, &view, &mut simulated.memory).await;
            if !view.is_incomplete() {
                return Ok(outcome? == Outcome::Done { again_in: Some(Duration::ZERO) });
            }
            woken.recv().await;
        }
    }

    async fn view(&self, key: Key) -> Result<(View, UnboundedReceiver<Key>), Error> {
        let permit = self.permits.clone().acquire_owned().await.map_err(Error::other)?;
        let (sender, woken) = unbounded_channel();
        Ok((View::new(&self.shared, Waker::new(key, sender), permit), woken))
    }
}

struct Offline;

#[async_trait]
impl Connector for Offline {
    async fn connect(&self, _kubeconfig: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        Err(KubeconfigError::Unusable("a preview reaches no workload cluster".into()))
    }
}

pub fn does_not_converge() -> Error {
    Error::other("its planner does not come to rest")
}

/// What becomes of one owner's Machines, if each new one starts and each deleted one goes.
#[derive(Default)]
pub struct Forecast {
    /// In the order of deletion.
    pub deleted_machines: Vec<DeletedMachine>,
    /// Those that are updated in place, in order, each with the owner's fields that it did not match.
    pub updated_machines: Vec<(String, Vec<String>)>,
    /// The names of the new Machines.
    pub created_machines: Vec<String>,
    /// What the owner waits for in the end.
    pub waits: Vec<Wait>,
    pub changes: Vec<(Resource, Key, Change)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeletedMachine {
    pub machine: String,
    /// The owner's fields that the Machine no longer matches. None if it is merely one too many.
    pub fields: Vec<String>,
}

/// How an object differs in the end, status included.
pub enum Change {
    Created(Value),
    /// By this JSON merge patch.
    Patched(Value),
    Deleted,
}

impl Forecast {
    pub fn delete_machine(&mut self, machine: &Machine, mut fields: Vec<String>) {
        if replicas::awaits_remediation(machine) {
            fields.push(DeletedMachine::FAILED_HEALTH_CHECK.to_owned());
        }
        self.deleted_machines.push(DeletedMachine { machine: machine.name().to_owned(), fields });
    }

    /// Takes an update in place that the owner has just begun to succeed at once.
    pub fn follow_update(&mut self, machine: &mut Machine, fields: Vec<String>) {
        if finish_update(machine) {
            self.updated_machines.push((machine.name().to_owned(), fields));
        }
    }

    /// Records a change for each object that differs between two lists.
    pub fn compare<'a, T: ApiObject + 'a>(
        &mut self,
        before: impl IntoIterator<Item = &'a T>,
        after: impl IntoIterator<Item = &'a T>,
    ) {
        let mut before: BTreeMap<_, _> = before.into_iter().map(|old| (old.name(), old)).collect();
        for new in after {
            let change = match before.remove(new.name()) {
                None => Some(Change::Created(to_json(new))),
                Some(old) if old == new => None,
                Some(old) => merge_patch(&to_json(old), &to_json(new)).map(Change::Patched),
            };
            self.changes.extend(change.map(|change| (new.resource(), new.key(), change)));
        }
        self.changes.extend(before.into_values().map(|old| (old.resource(), old.key(), Change::Deleted)));
    }
}

impl DeletedMachine {
    /// Stands among the fields for a Machine that is remediated.
    pub const FAILED_HEALTH_CHECK: &str = "healthCheck";
}

/// What the engine would make of a plan, leaving out actions and the workload cluster.
pub struct PlanOutcome<K> {
    /// The plan's own object afterwards, with its persisted state and status. `None` if it is released.
    pub object: Option<K>,
    pub writes: Vec<Write>,
    pub waits: Vec<Wait>,
}

impl<K: Kind> PlanOutcome<K> {
    pub fn of<C: Controller<Object = K>>(mut plan: Plan<K, C::Action>, stored: &K) -> Result<Self, Error> {
        if !plan.hold_for_restore(stored, adoption::came_from_elsewhere(&Object::of(stored), C::FINALIZER)) {
            plan.record_state(true);
            let observed = json!({ "status": { "observedGeneration": stored.metadata().generation } });
            plan.object = serde_json::from_value(patched(&plan.object, &observed)).map_err(Error::other)?;
        }
        let writes = plan.steps.into_iter().filter_map(|step| match step {
            Step::Write(write) | Step::Adopt(write) => Some(write),
            _ => None,
        });
        let is_released = plan.releases && stored.is_deleting();
        Ok(Self {
            object: (!is_released).then_some(plan.object),
            writes: writes.collect(),
            waits: plan.waits,
        })
    }
}

/// What a write did to an object in memory.
pub enum Applied<T> {
    /// The new object, as the API server would store it.
    Created(T),
    Patched,
    /// The caller removes the object, or marks it as being deleted.
    Deleted,
    /// The write is for another kind, or the API server would refuse it.
    Nothing,
}

/// Carries out a write in memory. `target` is the object of kind `K` that has the write's name, if there is one.
pub fn apply<K: Kind>(write: &Write, target: Option<&mut K>, now: Timestamp) -> Result<Applied<K>, Error> {
    if !write.resource.is::<K>() {
        return Ok(Applied::Nothing);
    }
    apply_with(write, target, now, |json| serde_json::from_value(json).map_err(Error::other))
}

/// As [`apply`], for a provider's object of the write's kind.
pub fn apply_untyped(
    write: &Write,
    target: Option<&mut Object>,
    now: Timestamp,
) -> Result<Applied<Object>, Error> {
    apply_with(write, target, now, |json| {
        Object::from_json(write.resource.clone(), json).map_err(Error::other)
    })
}

fn apply_with<T: ApiObject>(
    write: &Write,
    target: Option<&mut T>,
    now: Timestamp,
    parse: impl Fn(Value) -> Result<T, Error>,
) -> Result<Applied<T>, Error> {
    Ok(match (&write.verb, target) {
        (Verb::Create(json), None) => {
            let mut object = parse(json.clone())?;
            let metadata = object.metadata_mut();
            metadata.uid = Some(placeholder_uid(&write.key.name));
            metadata.generation = Some(1);
            metadata.creation_timestamp = Some(Time(now));
            Applied::Created(object)
        }
        (Verb::Patch(_, patch), Some(object)) => {
            *object = parse(patched(object, patch))?;
            Applied::Patched
        }
        (Verb::Delete, Some(_)) => Applied::Deleted,
        _ => Applied::Nothing,
    })
}

/// The UID of an object that exists only in a preview.
pub fn placeholder_uid(name: &str) -> String {
    format!("preview-{name}")
}

fn patched(object: &impl ApiObject, patch: &Value) -> Value {
    let mut json = to_json(object);
    json_patch::merge(&mut json, patch);
    json
}

fn finish_update(machine: &mut Machine) -> bool {
    if !in_place::is_updating(machine) || !in_place::is_prepared(machine) {
        return false;
    }
    in_place::end(machine);
    if let Some(node) = machine.status.as_mut().and_then(|status| status.node_info.as_mut()) {
        node.kubelet_version = machine.spec.version.clone().unwrap_or_default();
    }
    true
}

/// Makes a starting or updating Machine available, as its providers and its Node would, and says whether it did. A
/// Machine that has failed stays as it is.
pub fn start(machine: &mut Machine) -> bool {
    let was_updating = finish_update(machine);
    let has_node = machine.status.as_ref().is_some_and(|status| status.node_ref.is_some());
    let is_warming_up = replicas::is_true(machine, READY) && !replicas::is_true(machine, AVAILABLE);
    if (has_node && !is_warming_up && !was_updating)
        || replicas::is_false(machine, replicas::HEALTH_CHECK_SUCCEEDED)
    {
        return was_updating;
    }
    let name = machine.name().to_owned();
    let gates = machine.spec.readiness_gates.iter().filter(|gate| gate.polarity.is_none());
    let passed = gates.map(|gate| gate.condition_type.as_str()).chain([NODE_HEALTHY, READY, AVAILABLE]);
    let status = machine.status.get_or_insert_default();
    let since = &machine.metadata.creation_timestamp;
    let holds =
        |type_| Condition { last_transition_time: since.clone(), ..Condition::new(type_, true, "Assumed") };
    status.conditions.extend(passed.map(holds));
    status.observed_generation = machine.metadata.generation;
    status.node_ref.get_or_insert(NodeRef { name });
    true
}
