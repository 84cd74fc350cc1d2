//! A control plane with just enough of a world around it to run its planner repeatedly.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::{Cluster, Machine, NodeRef};
use keelwright_api::condition_types::HEALTH_CHECK_SUCCEEDED;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::{Condition, Conditions};
use keelwright_api::replicas;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::machine_parts::UnfinishedMachine;
use keelwright_engine::{Context, Step, Verb, Write, kubeconfig, state};
use keelwright_etcd::Member;
use keelwright_object::{Object, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::control_plane::assessment::Assessment;
use crate::control_plane::etcd_polling::next_history;
use crate::control_plane::membership::{Change, Membership};
use crate::control_plane::observed::{Observed, Parts, Replica, WorkloadState};
use crate::control_plane::{Action, ControlPlanePlan, has_stacked_etcd, labels_and_taints, plan, removal};
use crate::key_pairs::KeyPairs;
use crate::testing::{NOW, object};

pub(super) struct Fixture {
    pub(super) control_plane: KubeadmControlPlane,
    pub(super) cluster: Cluster,
    pub(super) observed: Observed,
    pub(super) etcd: Membership,
    pub(super) now: Timestamp,
    /// Parts that no Machine refers to.
    pub(super) loose_parts: BTreeMap<String, Parts>,
    /// What happened to Machines and members. Machines are named `m1`, `m2`… in order of creation.
    pub(super) log: Vec<String>,
    /// New Machines never get a Node.
    pub(super) joins_fail: bool,
    /// The Machines whose provider says that their host is not ready.
    pub(super) broken_hosts: Vec<&'static str>,
    disowned: Vec<Replica>,
    names: Vec<String>,
    next_member_id: u64,
}

impl Fixture {
    /// Nothing has been made yet. The kubeconfig is the user's.
    pub(super) fn new(replicas: i32) -> Self {
        let spec = format!(
            "spec: {{
               version: v1.34.3,
               replicas: {replicas},
               kubeadmConfigSpec: {{clusterConfiguration: {{encryptionAlgorithm: ECDSA-P256}}}},
               machineTemplate: {{spec: {{infrastructureRef: {{apiGroup: vm.test, kind: VmTemplate, name: a}}}}}}}}"
        );
        let kubeconfig = Some(testing::secret("c-kubeconfig", &[]));
        let observed = Observed {
            replicas: Vec::new(),
            others: Vec::new(),
            pools: Vec::new(),
            foreign_configs: Vec::new(),
            unfinished: Vec::new(),
            template: Ok(template("a")),
            key_pairs: KeyPairs::default(),
            kubeconfig: kubeconfig::Secrets { kubeconfig, authority: None },
            workload: Ok(WorkloadState::default()),
            etcd_history: Default::default(),
        };
        Self {
            control_plane: object("cp", &spec),
            cluster: testing::cluster(),
            observed,
            etcd: Membership::default(),
            now: NOW,
            loose_parts: BTreeMap::new(),
            log: Vec::new(),
            joins_fail: false,
            broken_hosts: Vec::new(),
            disowned: Vec::new(),
            names: Vec::new(),
            next_member_id: 1,
        }
    }

    pub(super) fn running(replicas: i32) -> Self {
        let mut fixture = Self::new(replicas);
        fixture.settle();
        fixture
    }

    pub(super) fn with_external_etcd(replicas: i32) -> Self {
        let mut fixture = Self::new(replicas);
        fixture.control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd =
            parse("external: {endpoints: [e], caFile: a, certFile: b, keyFile: c}");
        let supplied = testing::secret("s", &[("tls.crt", "c"), ("tls.key", "k")]);
        fixture.observed.key_pairs.0 =
            [Purpose::Etcd, Purpose::EtcdClient].map(|purpose| (purpose, supplied.clone())).into();
        fixture
    }

    pub(super) fn use_template(&mut self, name: &str) {
        self.control_plane.spec.machine_template.spec.infrastructure_ref.name = name.into();
        self.observed.template = Ok(template(name));
    }

    pub(super) fn replica(&mut self, alias: &str) -> &mut Replica {
        let name = &self.names[alias[1..].parse::<usize>().unwrap() - 1];
        self.observed.replicas.iter_mut().find(|replica| replica.machine.name() == name).unwrap()
    }

    pub(super) fn member(&mut self, alias: &str) -> &mut Member {
        self.etcd.members.iter_mut().find(|member| member.name == alias).unwrap()
    }

    pub(super) fn add_member(&mut self, name: &str, is_learner: bool) -> u64 {
        let id = self.next_member_id;
        self.next_member_id += 1;
        self.etcd.members.push(Member { id, name: name.into(), is_learner, ..Member::default() });
        id
    }

    pub(super) fn power_off(&mut self, alias: &str) {
        let id = self.member(alias).id;
        self.etcd.responsive.remove(&id);
        self.workload().static_pods.retain(|pod| !pod.name().ends_with(alias));
    }

    pub(super) fn delete(&mut self, alias: &str) {
        self.replica(alias).machine.metadata.deletion_timestamp = Some(Time(self.now));
    }

    pub(super) fn workload(&mut self) -> &mut WorkloadState {
        self.observed.workload.as_mut().unwrap()
    }

    pub(super) fn conditions(&self) -> &Conditions {
        &self.control_plane.status.as_ref().unwrap().conditions
    }

    pub(super) fn plan(&mut self) -> ControlPlanePlan {
        let parts_of = |name: String| {
            let Parts { config, infrastructure } = self.loose_parts.entry(name.clone()).or_default();
            let parts = config.iter().map(Object::of).chain(infrastructure.clone()).collect();
            UnfinishedMachine { name, parts, is_taken: false }
        };
        self.observed.unfinished = state::unfinished(&self.control_plane).into_iter().map(parts_of).collect();
        if self.observed.workload.is_ok() {
            self.workload().etcd = None;
            if Assessment::new(&self.control_plane, &self.cluster, &self.observed, self.now)
                .needs_etcd_reading()
            {
                self.workload().etcd = Some(Ok(self.etcd.clone()));
            }
        }
        let context = Context::new(&self.control_plane, Some(self.cluster.clone()), self.now);
        let plan = plan::plan(&self.control_plane, &self.observed, &context);
        if let Some(history) = next_history(&self.observed, self.now) {
            self.observed.etcd_history = history;
        }
        plan
    }

    pub(super) fn time_to_recheck(&mut self) -> SignedDuration {
        self.plan().recheck().unwrap().duration_since(self.now)
    }

    /// Applies a plan, but as if the controller died after this many of its steps.
    pub(super) fn reconcile_partly(&mut self, steps: usize) -> ControlPlanePlan {
        let plan = self.plan();
        self.control_plane.metadata = plan.outcome().metadata;
        for step in plan.steps().iter().take(steps) {
            match step {
                Step::Write(write) | Step::Adopt(write) => self.write(write),
                Step::Workload(write) => self.write_in_workload(write),
                Step::Act(action) => self.act(action),
            }
        }
        plan
    }

    pub(super) fn reconcile(&mut self) -> ControlPlanePlan {
        let plan = self.reconcile_partly(usize::MAX);
        self.control_plane = plan.outcome();
        plan
    }

    /// Runs the planner and the world until neither does anything. Gives what happened, and the last waits.
    pub(super) fn settle(&mut self) -> (String, String) {
        for _ in 0..200 {
            let before = self.control_plane.clone();
            let plan = self.reconcile();
            if plan.steps().is_empty() && self.control_plane == before && !self.react() {
                return (std::mem::take(&mut self.log).join(", "), waits(&plan));
            }
        }
        panic!("no rest after: {:?}", self.log)
    }

    /// Lets time pass, checking that the planner had asked to be woken by then.
    #[track_caller]
    pub(super) fn wait(&mut self, seconds: i64) {
        assert!(self.time_to_recheck().as_secs() <= seconds);
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Settles, asserts that nothing happened to Machines or members, and gives the waits.
    #[track_caller]
    pub(super) fn stays(&mut self) -> String {
        let (story, waits) = self.settle();
        assert_eq!(story, "");
        waits
    }

    /// Does one thing that the other controllers or a node would do. Says whether there was any.
    pub(super) fn react(&mut self) -> bool {
        self.now += SignedDuration::from_secs(1);
        (0..self.observed.replicas.len()).any(|index| self.advance(index))
    }

    fn advance(&mut self, index: usize) -> bool {
        let alias = self.alias(self.observed.replicas[index].machine.name());
        let machine = &mut self.observed.replicas[index].machine;
        if machine.is_deleting() && !removal::is_held(machine) {
            let leaves_a_member = self.etcd.named(&alias).is_some() && !self.control_plane.is_deleting();
            assert!(!leaves_a_member, "{alias} was released while still in etcd");
            self.observed.replicas.remove(index);
            self.log.push(format!("{alias} is gone"));
            return true;
        }
        let before = machine.clone();
        let status = machine.status.get_or_insert_default();
        status.observed_generation = Some(1);
        if before.is_deleting() {
            let phase = Condition::new("Deleting", true, "WaitingForPreTerminateHook");
            status
                .conditions
                .set(Condition { last_transition_time: before.metadata.deletion_timestamp.clone(), ..phase });
        } else if machine.spec.provider_id.is_none() && !self.joins_fail {
            machine.spec.provider_id = Some(alias.clone());
            status.node_ref = Some(NodeRef { name: alias.clone() });
            self.join(&alias);
        }
        let has_host = !self.broken_hosts.contains(&alias.as_str());
        report_readiness(&mut self.observed.replicas[index].machine, has_host, self.now);
        self.observed.replicas[index].machine != before
    }

    fn join(&mut self, node: &str) {
        self.replica(node).node = Some(labels_and_taints::marked_node(node));
        let settings = "data: {ClusterConfiguration: '{kind: ClusterConfiguration, clusterName: c}'}";
        self.workload().kubeadm_config.get_or_insert_with(|| object("kubeadm-config", settings));
        for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"] {
            let ready = "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";
            self.workload().static_pods.push(object(&format!("{component}-{node}"), ready));
        }
        if has_stacked_etcd(&self.control_plane) {
            let id = self.add_member(node, false);
            self.etcd.responsive.insert(id);
            if self.etcd.leader == 0 {
                self.etcd.leader = id;
            }
        }
        self.log.push(format!("{node} joins"));
    }

    fn alias(&self, name: &str) -> String {
        format!("m{}", self.names.iter().position(|known| known == name).unwrap() + 1)
    }

    fn act(&mut self, action: &Action) {
        match action {
            Action::GenerateKeyPairs(generation) => {
                self.observed.key_pairs.0.extend(generation.generate().unwrap().0)
            }
            Action::IssueKubeconfig(_) => panic!("the user's kubeconfig was replaced"),
            Action::ChangeEtcd { change: Change::MoveLeader { via, to }, .. } => {
                assert_eq!(
                    self.etcd.named(via).unwrap().id,
                    self.etcd.leader,
                    "only the leader can hand over"
                );
                self.etcd.leader = to.id;
                self.log.push(format!("{} leads", to.name));
            }
            Action::ChangeEtcd { change: Change::Remove { member, .. }, .. } => {
                let could_hand_over =
                    member.id == self.etcd.leader && self.etcd.responsive.contains(&member.id);
                assert!(!could_hand_over, "the leader was removed");
                self.etcd.members.retain(|other| other.id != member.id);
                let voters = self.etcd.members.iter().filter(|member| !member.is_learner);
                let alive = voters.clone().filter(|member| self.etcd.responsive.contains(&member.id));
                assert!(alive.count() * 2 > voters.count(), "the quorum was lost");
                self.log.push(format!("{} leaves etcd", crate::control_plane::membership::label(member)));
            }
        }
    }

    fn write_in_workload(&mut self, write: &Write) {
        let workload = self.workload();
        match (&write.verb, &*write.resource.kind) {
            (Verb::Create(_), "ClusterRoleBinding") => {
                assert!(!std::mem::replace(&mut workload.has_kubelet_access, true))
            }
            (Verb::Patch(_, patch), "ConfigMap") if write.key.name == "coredns" => {
                merge(workload.addons.corefile.as_mut().unwrap(), patch)
            }
            (Verb::Patch(_, patch), "ConfigMap") => merge(workload.kubeadm_config.as_mut().unwrap(), patch),
            (Verb::Patch(_, patch), "DaemonSet") => {
                merge(workload.addons.kube_proxy.as_mut().unwrap(), patch)
            }
            (Verb::Patch(_, patch), "Deployment") => merge(workload.addons.coredns.as_mut().unwrap(), patch),
            _ => panic!("{write}"),
        }
    }

    /// Makes the Machines foreign and the control plane new, as if it had never been their owner.
    pub(super) fn disown(&mut self) {
        self.control_plane =
            KubeadmControlPlane { spec: self.control_plane.spec.clone(), ..Self::new(1).control_plane };
        self.control_plane.metadata.uid = Some("another".into());
        for Replica { mut machine, mut parts, node } in std::mem::take(&mut self.observed.replicas) {
            let mut config = parts.config.take().unwrap();
            machine.metadata.owner_references = None;
            machine.metadata.annotations = None;
            machine.metadata.labels = testing::control_plane_machine("any").metadata.labels;
            config.metadata.annotations = None;
            self.observed.foreign_configs.push(config);
            self.observed.others.push(machine.clone());
            self.disowned.push(Replica { machine, parts, node });
        }
    }

    /// Moves a foreign Machine among the control plane's own.
    fn receive(&mut self, name: &str) {
        let Some(mut replica) = self.disowned.extract_if(.., |replica| replica.machine.name() == name).next()
        else {
            return;
        };
        replica.machine =
            self.observed.others.extract_if(.., |machine| machine.name() == name).next().unwrap();
        replica.parts.config =
            self.observed.foreign_configs.extract_if(.., |config| config.name() == name).next();
        self.observed.replicas.push(replica);
        self.log.push(format!("adopt {}", self.alias(name)));
    }

    fn write(&mut self, write: &Write) {
        let name = write.key.name.clone();
        self.receive(&name);
        match (&write.verb, &*write.resource.kind) {
            (Verb::Create(_), kind) => {
                let mut created = write.created().unwrap();
                created.metadata.creation_timestamp = Some(Time(self.now));
                let parts = self.loose_parts.entry(name.clone()).or_default();
                match kind {
                    "Vm" => assert!(parts.infrastructure.replace(created).is_none()),
                    "KubeadmConfig" => assert!(parts.config.replace(created.parse().unwrap()).is_none()),
                    _ => self.add_machine(created.parse().unwrap()),
                }
            }
            (Verb::Delete, "Machine") => {
                let alias = self.alias(&name);
                self.delete(&alias);
                self.log.push(format!("delete {alias}"));
            }
            (Verb::Delete, "Secret") => self.observed.key_pairs.0.retain(|_, secret| secret.name() != name),
            (Verb::Delete, "Vm") => self.loose_parts.get_mut(&name).unwrap().infrastructure = None,
            (Verb::Delete, _) => self.loose_parts.get_mut(&name).unwrap().config = None,
            (Verb::Patch(_, patch), "VmTemplate") => {
                merge_untyped(self.observed.template.as_mut().unwrap(), patch)
            }
            (Verb::Patch(_, patch), "Secret") => {
                merge(
                    self.observed.key_pairs.0.values_mut().find(|secret| secret.name() == name).unwrap(),
                    patch,
                );
            }
            (Verb::Patch(_, patch), kind) => {
                let Replica { machine, parts, .. } = self.replica(&self.alias(&name));
                match kind {
                    "Machine" => merge(machine, patch),
                    "Vm" => merge_untyped(parts.infrastructure.as_mut().unwrap(), patch),
                    _ => merge(parts.config.as_mut().unwrap(), patch),
                }
            }
            (Verb::Apply { .. } | Verb::Evict, _) => panic!("{write}"),
        }
    }

    fn add_machine(&mut self, machine: Machine) {
        let parts = self.loose_parts.remove(machine.name()).unwrap();
        assert!(parts.config.is_some() && parts.infrastructure.is_some(), "a Machine came before its parts");
        self.names.push(machine.name().to_owned());
        self.log.push(format!("create m{}", self.names.len()));
        self.observed.replicas.push(Replica { machine, parts, node: None });
    }
}

/// As the Machine's own controller would.
fn report_readiness(machine: &mut Machine, has_host: bool, now: Timestamp) {
    let mut gates = machine.spec.readiness_gates.iter();
    let is_ready = has_host
        && gates.all(|gate| replicas::is_true(machine, &gate.condition_type))
        && !replicas::is_false(machine, HEALTH_CHECK_SUCCEEDED);
    let conditions = &mut machine.status.get_or_insert_default().conditions;
    for (type_, holds) in [("InfrastructureReady", has_host), ("Ready", is_ready)] {
        if conditions.get(type_).is_none_or(|earlier| earlier.is_true() != holds) {
            let condition =
                Condition::new(type_, holds, "Reported").with_message(format!("{type_} is {holds}"));
            conditions.set(Condition { last_transition_time: Some(Time(now)), ..condition });
        }
    }
}

fn template(name: &str) -> Object {
    let json =
        json!({ "metadata": { "namespace": "ns", "name": name }, "spec": { "template": { "spec": {} } } });
    Object::from_json(Resource::named("vm.test/v1", "VmTemplate"), json).unwrap()
}

fn merged(object: &impl Serialize, patch: &Value) -> Value {
    let mut json = json!(object);
    json_patch::merge(&mut json, patch);
    json
}

fn merge<T: Serialize + DeserializeOwned>(object: &mut T, patch: &Value) {
    *object = serde_json::from_value(merged(object, patch)).unwrap();
}

fn merge_untyped(object: &mut Object, patch: &Value) {
    *object = Object::from_json(object.resource.clone(), merged(object, patch)).unwrap();
}
