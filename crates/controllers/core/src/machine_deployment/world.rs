//! A management cluster for planner tests. The real planners run here; the test plays everyone else.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachineSet, MachineTemplate, NodeRef};
use keelwright_api::condition_types::{HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED};
use keelwright_api::meta::{Condition, ContractRef};
use keelwright_contract::owners;
use keelwright_contract::provider::Missing;
use keelwright_engine::machine_parts::{self, UnfinishedMachine};
use keelwright_engine::{Context, Controller, Plan, Step, Verb, Write};
use keelwright_object::{ApiObject, Kind, Object, Resource};
use serde_json::{Value, json};

use super::{MachineDeploymentController, Member, Observed};
use crate::machine_set::dependencies::{MachineDependencies, part_refs};
use crate::machine_set::{self, MachineSetController};
use crate::members;
use crate::provider::{Found, Unavailable};
use crate::samples::{at, object, steps, waits};

pub(crate) const OLD: &str = "v1.33.0";
pub(crate) const NEW: &str = "v1.34.0";

pub(crate) struct World {
    pub(crate) now: Timestamp,
    pub(crate) cluster: Cluster,
    pub(crate) deployment: Option<MachineDeployment>,
    pub(crate) sets: BTreeMap<String, MachineSet>,
    pub(crate) machines: BTreeMap<String, Machine>,
    /// Providers' objects, by kind and name.
    pub(crate) parts: BTreeMap<(String, String), Object>,
    /// A kind whose creation fails.
    pub(crate) refused: Option<&'static str>,
    /// How many steps of a plan are taken before the controller dies.
    pub(crate) crash_after: usize,
    /// The steps taken so far.
    pub(crate) log: Vec<String>,
    /// What each object's last reconcile waited for.
    pub(crate) waits: BTreeMap<String, String>,
}

fn spec(replicas: usize) -> Value {
    let reference = |kind| json!({ "apiGroup": "provider.test", "kind": kind, "name": "a" });
    let machine = json!({
        "clusterName": "c",
        "version": OLD,
        "bootstrap": { "configRef": reference("ConfigTemplate") },
        "infrastructureRef": reference("HostTemplate"),
    });
    json!({
        "clusterName": "c",
        "replicas": replicas,
        "selector": { "matchLabels": { "pool": "w" } },
        "template": { "metadata": { "labels": { "pool": "w" } }, "spec": machine },
    })
}

impl World {
    fn new() -> Self {
        let mut world = Self {
            now: at(1000),
            cluster: object("c", json!({ "spec": {} })),
            deployment: None,
            sets: BTreeMap::new(),
            machines: BTreeMap::new(),
            parts: BTreeMap::new(),
            refused: None,
            crash_after: usize::MAX,
            log: Vec::new(),
            waits: BTreeMap::new(),
        };
        world.add_template("ConfigTemplate", "a");
        world.add_template("HostTemplate", "a");
        world
    }

    /// A MachineSet `s` that has had no reconcile.
    pub(crate) fn with_set(replicas: usize) -> Self {
        let set = object("s", json!({ "metadata": { "generation": 1 }, "spec": spec(replicas) }));
        Self { sets: [("s".into(), set)].into(), ..Self::new() }
    }

    /// A MachineDeployment `d` that has had no reconcile.
    pub(crate) fn with_deployment(replicas: usize) -> Self {
        let deployment = object("d", json!({ "metadata": { "generation": 1 }, "spec": spec(replicas) }));
        Self { deployment: Some(deployment), ..Self::new() }
    }

    /// The same world once all its Machines have been running for a while.
    pub(crate) fn running(mut self) -> Self {
        self.converge();
        self.pass_time(3600);
        self.log.clear();
        self
    }

    pub(crate) fn add_template(&mut self, kind: &str, name: &str) {
        let metadata = json!({ "name": name, "namespace": "ns" });
        let json = json!({ "metadata": metadata, "spec": { "template": { "spec": {} } } });
        let template = Object::from_json(Resource::named("provider.test/v1", kind), json).unwrap();
        self.parts.insert((kind.into(), name.into()), template);
    }

    pub(crate) fn pass_time(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Merges `patch` into the MachineDeployment, or else into the set `s`.
    pub(crate) fn edit(&mut self, patch: &Value) {
        match &mut self.deployment {
            Some(deployment) => merge(deployment, patch),
            None => merge(self.sets.get_mut("s").unwrap(), patch),
        }
    }

    pub(crate) fn scale(&mut self, replicas: usize) {
        self.edit(&json!({ "spec": { "replicas": replicas } }));
    }

    pub(crate) fn edit_machine_spec(&mut self, patch: &Value) {
        self.edit(&json!({ "spec": { "template": { "spec": patch } } }));
    }

    pub(crate) fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap()
    }

    pub(crate) fn names(&self, test: impl Fn(&Machine) -> bool) -> Vec<String> {
        self.machines.values().filter(|machine| test(machine)).map(|machine| machine.name().into()).collect()
    }

    pub(crate) fn living(&self, version: &str) -> Vec<String> {
        self.names(|machine| !machine.is_deleting() && machine.spec.version.as_deref() == Some(version))
    }

    pub(crate) fn deleting(&self) -> Vec<String> {
        self.names(ApiObject::is_deleting)
    }

    pub(crate) fn made_parts(&self) -> Vec<&Object> {
        self.parts.values().filter(|part| !part.resource.kind.ends_with("Template")).collect()
    }

    /// Plays the Machine controller and a health check on a Machine with a Node.
    pub(crate) fn set_health(&mut self, name: &str, is_healthy: bool) {
        let machine = self.machine(name);
        machine.spec.provider_id = Some(name.into());
        let status = machine.status.get_or_insert_default();
        status.observed_generation = machine.metadata.generation;
        status.node_ref = Some(NodeRef { name: name.into() });
        status.conditions.extend(
            ["Ready", "Available", "NodeHealthy"].map(|type_| Condition::new(type_, is_healthy, "R")),
        );
        status.conditions.remove(HEALTH_CHECK_SUCCEEDED);
        status.conditions.remove(OWNER_REMEDIATED);
    }

    /// Plays a health check that asks for remediation.
    pub(crate) fn mark_unhealthy(&mut self, name: &str) {
        self.set_health(name, false);
        let last_transition_time = Some(Time(self.now));
        let failed = |type_| Condition {
            last_transition_time: last_transition_time.clone(),
            ..Condition::new(type_, false, "R")
        };
        let conditions = &mut self.machine(name).status.get_or_insert_default().conditions;
        conditions.extend([HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].map(failed));
    }

    pub(crate) fn finish_deletion(&mut self, name: &str) {
        self.machines.remove(name);
        self.parts.retain(|(_, part), _| part != name);
    }

    /// Runs the planners until they rest. Machines neither start nor finish deleting.
    pub(crate) fn settle(&mut self) {
        for _ in 0..200 {
            let mut changed = self.reconcile_deployment();
            for name in self.sets.keys().cloned().collect::<Vec<_>>() {
                changed |= self.reconcile_set(&name);
            }
            if !changed {
                return;
            }
        }
        panic!("the planners do not rest: {:#?}", &self.log[self.log.len().saturating_sub(10)..]);
    }

    /// Like [`settle`](Self::settle), and deletions finish.
    pub(crate) fn settle_deletions(&mut self) {
        self.settle();
        while let Some(name) = self.deleting().pop() {
            self.finish_deletion(&name);
            self.settle();
        }
    }

    /// Like [`settle_deletions`](Self::settle_deletions), and new Machines become available.
    pub(crate) fn converge(&mut self) {
        for _ in 0..100 {
            self.settle_deletions();
            let silent = self.names(|machine| !members::has_reported(machine));
            if silent.is_empty() {
                return;
            }
            for name in silent.iter() {
                self.set_health(name, true);
            }
        }
        panic!("Machines keep being made");
    }

    pub(crate) fn machines_of(&self, set: &MachineSet) -> Vec<Machine> {
        self.machines
            .values()
            .filter(|machine| is_member(*machine, set, &set.spec.selector))
            .cloned()
            .collect()
    }

    pub(crate) fn plan_deployment(&self) -> Option<Plan<MachineDeployment>> {
        let deployment = self.deployment.as_ref()?;
        let sets = self.sets.values().filter(|set| is_member(*set, deployment, &deployment.spec.selector));
        let members = sets.map(|set| Member { set: set.clone(), machines: self.machines_of(set) }).collect();
        let observed = Observed { members, dependencies: self.dependencies(&deployment.spec.template) };
        Some(MachineDeploymentController::plan(deployment, &observed, &self.context(deployment)))
    }

    pub(crate) fn plan_set(&self, name: &str) -> Option<Plan<MachineSet>> {
        let set = self.sets.get(name)?;
        let machines = self.machines_of(set);
        let parts = machines
            .iter()
            .flat_map(|machine| part_refs(&machine.spec))
            .flat_map(|part| self.find(part))
            .collect();
        let begun = |name: String| UnfinishedMachine {
            parts: self.made_parts().into_iter().filter(|part| part.name() == name).cloned().collect(),
            is_taken: self.machines.contains_key(&name),
            name,
        };
        let unfinished = machine_parts::unfinished_names(set, &machines).into_iter().map(begun).collect();
        let observed = machine_set::Observed {
            transfers: Default::default(),
            deployment: machine_set::restored::is_affected(set).then(|| machine_set::restored::Deployment {
                object: self.deployment.clone(),
                machines: self.machines.values().cloned().collect(),
            }),
            machines,
            parts,
            unfinished,
            dependencies: self.dependencies(&set.spec.template),
        };
        Some(MachineSetController::plan(set, &observed, &self.context(set)))
    }

    /// Returns whether anything changed.
    pub(crate) fn reconcile_deployment(&mut self) -> bool {
        let Some(plan) = self.plan_deployment() else { return false };
        let (outcome, has_stepped) = self.apply(&plan);
        has_stepped | (std::mem::replace(&mut self.deployment, outcome) != self.deployment)
    }

    pub(crate) fn reconcile_set(&mut self, name: &str) -> bool {
        let Some(plan) = self.plan_set(name) else { return false };
        let (outcome, has_stepped) = self.apply(&plan);
        let has_changed = self.sets.remove(name) != outcome;
        self.sets.extend(outcome.map(|set| (name.to_owned(), set)));
        has_stepped || has_changed
    }

    pub(crate) fn context(&self, object: &impl ApiObject) -> Context {
        Context::new(object, Some(self.cluster.clone()), self.now)
    }

    fn find(&self, reference: &ContractRef) -> Found {
        let ContractRef { kind, name, .. } = reference;
        self.parts.get(&(kind.clone(), name.clone())).cloned().ok_or_else(|| {
            Unavailable::Missing(Missing { reference: reference.clone(), kind_is_installed: true })
        })
    }

    pub(crate) fn dependencies(&self, template: &MachineTemplate) -> MachineDependencies {
        MachineDependencies {
            templates: part_refs(&template.spec).map(|template| self.find(template)).collect(),
            control_plane: self.cluster.spec.control_plane_ref.as_ref().map(|reference| self.find(reference)),
        }
    }

    /// Returns the plan's object afterwards, and whether a step was taken.
    fn apply<K: Kind>(&mut self, plan: &Plan<K>) -> (Option<K>, bool) {
        self.waits.insert(plan.object.name().into(), waits(plan));
        let mut targets = BTreeSet::new();
        for (step, text) in plan.steps().iter().zip(steps(plan)).take(self.crash_after) {
            let (Step::Write(write) | Step::Adopt(write)) = step else { panic!("unexpected step {text}") };
            if matches!(write.verb, Verb::Create(_)) && self.refused == Some(&write.resource.kind) {
                break;
            }
            assert!(targets.insert((&write.resource, &write.key)), "{text} could undo an earlier step");
            self.write(write);
            self.log.push(text);
        }
        let is_complete = targets.len() == plan.steps().len();
        let mut outcome = plan.outcome();
        if is_complete {
            let generation = outcome.metadata().generation;
            merge(&mut outcome, &json!({ "status": { "observedGeneration": generation } }));
        }
        (if is_complete && plan.releases() { None } else { Some(outcome) }, !targets.is_empty())
    }

    fn write(&mut self, write: &Write) {
        let kind = write.resource.kind.to_string();
        let name = write.key.name.clone();
        match (kind.as_str(), &write.verb) {
            ("Machine", verb) => write_typed(&mut self.machines, name, verb, self.now),
            ("MachineSet", verb) => write_typed(&mut self.sets, name, verb, self.now),
            (_, Verb::Create(_)) => {
                assert_eq!(self.parts.insert((kind, name), write.created().unwrap()), None)
            }
            (_, Verb::Patch(_, patch)) => {
                let part = self.parts.get_mut(&(kind, name)).unwrap();
                let mut json = json!(part);
                json_patch::merge(&mut json, patch);
                *part = Object::from_json(part.resource.clone(), json).unwrap();
            }
            _ => drop(self.parts.remove(&(kind, name)).unwrap()),
        }
    }
}

fn is_member(object: &impl ApiObject, owner: &impl ApiObject, selector: &LabelSelector) -> bool {
    match owners::controller(object) {
        Some(controller) => controller.name == owner.name(),
        None => !owner.is_deleting() && members::is_selected(object, selector),
    }
}

fn write_typed<K: Kind>(objects: &mut BTreeMap<String, K>, name: String, verb: &Verb, now: Timestamp) {
    match verb {
        Verb::Create(json) => {
            let mut made: K = object(&name, json.clone());
            (made.metadata_mut().generation, made.metadata_mut().creation_timestamp) =
                (Some(1), Some(Time(now)));
            assert!(objects.insert(name, made).is_none());
        }
        Verb::Patch(_, patch) => merge(objects.get_mut(&name).unwrap(), patch),
        _ => objects.get_mut(&name).unwrap().metadata_mut().deletion_timestamp = Some(Time(now)),
    }
}

pub(crate) fn merge<K: Kind>(object: &mut K, patch: &Value) {
    let mut json = json!(object);
    json_patch::merge(&mut json, patch);
    *object = serde_json::from_value(json).unwrap();
    if patch.get("spec").is_some() {
        *object.metadata_mut().generation.get_or_insert_default() += 1;
    }
}
