//! One Machine and its world, for tests to change and plan.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Cluster, Machine, MachineStatus};
use keelwright_api::labels;
use keelwright_api::meta::Condition;
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Context, Controller, Step, Unreachable, Verb};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::deletion::DeletionInputs;
use super::{MachineController, MachinePlan, NodeSync, Observed};
use crate::samples::{at, condition, object, part, provider_object, reference};

pub(super) struct Fixture {
    pub(super) machine: Machine,
    pub(super) cluster: Option<Cluster>,
    pub(super) config: Option<Object>,
    pub(super) host: Option<Object>,
    pub(super) contract: Contract,
    pub(super) nodes: Result<Vec<Node>, Unreachable>,
    pub(super) deletion_inputs: DeletionInputs,
    pub(super) node_sync: NodeSync,
    pub(super) now: Timestamp,
}

impl Fixture {
    /// A Machine as a user applies it, before any provider has worked.
    pub(super) fn new() -> Self {
        let spec = json!({
            "clusterName": "demo",
            "bootstrap": { "configRef": reference("Config") },
            "infrastructureRef": reference("Host"),
        });
        Self {
            machine: object("m", json!({ "spec": spec })),
            cluster: Some(object("demo", json!({ "spec": {} }))),
            config: Some(provider_object("Config", json!({}))),
            host: Some(provider_object("Host", json!({}))),
            contract: Contract::V1Beta2,
            nodes: Ok(Vec::new()),
            deletion_inputs: DeletionInputs::default(),
            node_sync: NodeSync::default(),
            now: at(0),
        }
    }

    /// A Machine at rest, with a healthy Node.
    pub(super) fn running() -> Self {
        let mut fixture = Self::new();
        for part in fixture.config.iter_mut().chain(&mut fixture.host) {
            part.set_label(labels::CLUSTER_NAME, "demo");
            owners::set_controller(part, &fixture.machine);
        }
        fixture.finish_bootstrap();
        fixture.finish_host();
        fixture.nodes = Ok(vec![healthy_node("n")]);
        fixture.reconcile();
        fixture
    }

    pub(super) fn finish_bootstrap(&mut self) {
        let status = json!({ "initialization": { "dataSecretCreated": true }, "dataSecretName": "data" });
        self.config.as_mut().unwrap().body = json!({ "status": status });
    }

    pub(super) fn finish_host(&mut self) {
        self.host.as_mut().unwrap().body = json!({ "spec": { "providerID": "test://1" }, "status": { "initialization": { "provisioned": true } } });
    }

    pub(super) fn disconnect(&mut self) {
        self.nodes = Err(Unreachable::NoAnswer { since: self.now, cause: "timed out".into() });
    }

    /// Plans, and applies the changes to the Machine and its Node.
    pub(super) fn reconcile(&mut self) -> MachinePlan {
        let observed = Observed {
            update_contents: None,
            bootstrap: Some(part(&self.machine, "Config", self.config.as_ref(), self.contract)),
            infrastructure: part(&self.machine, "Host", self.host.as_ref(), self.contract),
            unowned_data: None,
            nodes: self.nodes.clone(),
            deletion_inputs: std::mem::take(&mut self.deletion_inputs),
            node_sync: self.node_sync.clone().into(),
        };
        let context = Context::new(&self.machine, self.cluster.clone(), self.now);
        let plan = MachineController::plan(&self.machine, &observed, &context);
        self.machine = plan.outcome();
        self.deletion_inputs = observed.deletion_inputs;
        for step in plan.steps() {
            if let Step::Workload(write) = step
                && let Verb::Patch(_, patch) = &write.verb
            {
                let mut node = json!(self.node());
                json_patch::merge(&mut node, patch);
                *self.node() = serde_json::from_value(node).unwrap();
            }
        }
        plan
    }

    pub(super) fn node(&mut self) -> &mut Node {
        &mut self.nodes.as_mut().unwrap()[0]
    }

    pub(super) fn set_node_condition(&mut self, type_: &str, status: &str, message: &str) {
        let conditions = self.node().status.as_mut().unwrap().conditions.as_mut().unwrap();
        let found = conditions.iter_mut().find(|found| found.type_ == type_).unwrap();
        *found = serde_json::from_value(condition(type_, status, message)).unwrap();
    }

    pub(super) fn status(&mut self) -> &mut MachineStatus {
        self.machine.status.as_mut().unwrap()
    }

    pub(super) fn condition(&mut self, type_: &str) -> &Condition {
        self.status().conditions.get(type_).unwrap()
    }
}

pub(super) fn healthy_node(name: &str) -> Node {
    let mut conditions =
        Vec::from(["MemoryPressure", "DiskPressure", "PIDPressure"].map(|each| condition(each, "False", "")));
    conditions.push(condition("Ready", "True", "kubelet is fine"));
    let spec = json!({ "providerID": "test://1" });
    let status = json!({ "conditions": conditions });
    object(name, json!({ "metadata": { "namespace": "" }, "spec": spec, "status": status }))
}
