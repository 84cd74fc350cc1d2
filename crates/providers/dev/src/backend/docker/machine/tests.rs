use keelwright_engine::{Plan, Step};
use serde_json::{Value, json};

use super::*;
use crate::backend::MachinePlan;
use crate::backend::docker::Action;
use crate::backend::docker::container_spec::ContainerSpec;
use crate::backend::docker::testing::*;

/// A control-plane machine whose container can be made.
struct Case {
    object: DevMachine,
    related: RelatedObjects,
    observed: Observed,
    pods: &'static str,
}

impl Case {
    fn new(docker: Value) -> Self {
        let environment = NodeEnvironment {
            network: Some(network()),
            neighbours: vec![container("lb", ContainerRole::LoadBalancer, 2, ContainerState::Running)],
            load_balancer_config: None,
            image: Some(ImageKind::Keelwright),
        };
        Self {
            object: object("cp", json!({"spec": {"backend": {"docker": docker}}})),
            related: RelatedObjects {
                pool: None,
                machine: Some(control_plane_machine("cp")),
                dev_cluster: Some(object("demo", json!({"spec": {"backend": {"docker": {}}}}))),
                bootstrap_data: Some(b"#cloud-config\nntp: {}\n".to_vec()),
            },
            observed: Observed { environment, ..Observed::default() },
            pods: "192.168.0.0/16",
        }
    }

    fn with_container(state: ContainerState, bootstrap: Outcome) -> Self {
        Self::new(json!({})).with(|case| {
            case.observed.container = Some(container("cp", ContainerRole::ControlPlane, 9, state));
            case.observed.bootstrap = bootstrap;
        })
    }

    fn with(mut self, edit: impl FnOnce(&mut Self)) -> Self {
        edit(&mut self);
        self
    }

    fn plan(self) -> MachinePlan {
        let context = context(&self.object, self.pods);
        let mut result = Plan::new(&self.object, &context);
        plan(&mut result, &self.related, &Ok(self.observed), &context);
        result
    }

    fn outline(self) -> String {
        outline(&self.plan())
    }

    fn container_spec(self) -> ContainerSpec {
        match self.plan().steps() {
            [Step::Act(crate::backend::Action::Docker(Action::CreateContainer(container_spec)))] => {
                container_spec.clone()
            }
            steps => panic!("{steps:?}"),
        }
    }
}

#[test]
fn the_container_and_its_volume_carry_the_identity_from_their_creation() {
    let mounts = json!({"extraMounts": [{"hostPath": "/a:b", "containerPath": "/c", "readOnly": true}]});
    let body = json!(Case::new(mounts).container_spec().body(false));
    assert_eq!((&body["Labels"][IDENTITY], &body["Labels"][CLUSTER]), (&json!("cp"), &json!("demo")));
    let mounts = &body["HostConfig"]["Mounts"];
    assert_eq!(mounts[0], json!({"Type": "bind", "Source": "/a:b", "Target": "/c", "ReadOnly": true}));
    assert_eq!(mounts[1]["VolumeOptions"]["Labels"][IDENTITY], "cp");
    assert_eq!((&body["Hostname"], &body["Env"][0]), (&json!("cp"), &json!("POD_CIDR=192.168.0.0/16")));
}

#[test]
fn a_node_has_every_capability_that_it_can_and_reaches_its_cluster_without_a_proxy() {
    let spec = Case::new(json!({})).container_spec();
    let dropped = [false, true].map(|must| json!(spec.body(must))["HostConfig"]["CapDrop"].take());
    assert_eq!(dropped, [json!(null), json!(["SYS_RESOURCE"])]);
    let no_proxy = spec.node.unwrap().no_proxy;
    assert!(no_proxy[0].parse::<ipnet::Ipv4Net>().unwrap().contains(&spec.container.address));
    assert_eq!(no_proxy[1..], ["192.168.0.0/16", "10.96.0.0/12", ".svc", ".cluster.local"]);
}

#[test]
fn an_image_of_kinds_is_pulled_and_runs_privileged() {
    let case = |image| {
        Case::new(json!({"customImage": "kindest/node:v1"}))
            .with(|case| case.observed.environment.image = image)
    };
    assert_eq!(case(None).outline(), "pull the image kindest/node:v1");
    assert_eq!(
        json!(case(Some(ImageKind::Kind)).container_spec().body(false))["HostConfig"]["Privileged"],
        true
    );
}

#[test]
fn every_blocker_of_a_new_container_is_named() {
    let case = |edit: fn(&mut Case)| Case::new(json!({})).with(edit);
    for (case, expected) in [
        (case(|case| case.related.machine = None), "WaitingForMachine: "),
        (case(|case| case.related.dev_cluster = None), "WaitingForClusterInfrastructureReady: "),
        (case(|case| case.related.bootstrap_data = None), "WaitingForBootstrapData: "),
        (
            case(|case| case.observed.environment.network = None),
            "no network and load balancer for DevCluster demo",
        ),
        (
            case(|case| case.observed.environment.image = None),
            "keelwright node-image build --kubernetes-version v1.34.3",
        ),
        (case(|case| case.pods = "fd00::/48"), "spec.clusterNetwork.pods.cidrBlocks of Cluster demo"),
        (Case::new(json!({"extraMounts": [{"containerPath": "/c"}]})), "extraMounts[0].hostPath"),
    ] {
        let plan = case.plan();
        assert!(plan.steps().is_empty() && outline(&plan).contains(expected), "{}", outline(&plan));
    }
}

#[test]
fn of_two_containers_with_one_address_exactly_one_starts() {
    let beside = |name, state| {
        let rival = container(name, ContainerRole::Worker, 9, state);
        Case::with_container(ContainerState::Created, Outcome::NotStarted)
            .with(|case| case.observed.environment.neighbours.push(rival))
            .outline()
    };
    assert_eq!(beside("z", ContainerState::Created), "start the container cp");
    assert_eq!(beside("a", ContainerState::Created), "remove the container cp");
    assert_eq!(beside("z", ContainerState::Stopped), "remove the container cp");
}

#[test]
fn the_bootstrap_starts_only_behind_the_load_balancer_and_with_the_provider_id_stored() {
    let case = || Case::with_container(ContainerState::Running, Outcome::NotStarted);
    assert!(case().outline().starts_with("WaitingForLoadBalancer"));
    let server = haproxy::Server { name: "cp", address: [172, 30, 0, 9].into(), draining: false };
    let config = haproxy::render("", 1, 1, &[server]).ok();
    let plan = case().with(|case| case.observed.environment.load_balancer_config = config).plan();
    assert_eq!(outline(&plan), "start the bootstrap in cp");
    assert_eq!(plan.object.spec.provider_id.as_deref(), Some("docker:////cp"));
}

#[test]
fn a_bootstrap_that_has_started_is_only_reported_on() {
    for (outcome, completed, message) in [
        (Outcome::Running, false, "is running"),
        (Outcome::Interrupted, false, "cut short"),
        (Outcome::Failed { timed_out: false, output: "no route".into() }, false, "ends:\nno route"),
        (Outcome::Failed { timed_out: true, output: String::new() }, false, "bootstrapTimeout"),
        (Outcome::Succeeded, true, "Not applied in a container: ntp"),
    ] {
        let plan = Case::with_container(ContainerState::Running, outcome).plan();
        let condition = plan.object.status.as_ref().unwrap().conditions.get(BOOTSTRAP_COMPLETED).unwrap();
        assert!(plan.steps().is_empty() && condition.message.contains(message), "{condition:?}");
        assert_eq!(condition.is_true(), completed);
    }
}

#[test]
fn a_provisioned_container_is_never_made_or_started_again_even_without_status() {
    for case in [Case::new(json!({})), Case::with_container(ContainerState::Stopped, Outcome::Succeeded)] {
        let plan = case.with(|case| case.object.spec.provider_id = Some("docker:////cp".into())).plan();
        assert!(plan.steps().is_empty());
        assert!(plan.object.status.unwrap().conditions.is_false(CONTAINER_PROVISIONED));
    }
}

#[test]
fn deletion_needs_no_other_object_and_takes_a_stray_volume_too() {
    let next = |case: Case| {
        case.with(|case| {
            (case.object, case.related) = (deleted(case.object.clone()), RelatedObjects::default())
        })
        .outline()
    };
    assert_eq!(
        next(Case::with_container(ContainerState::Created, Outcome::NotStarted)),
        "remove the container cp"
    );
    assert_eq!(
        next(Case::new(json!({})).with(|case| case.observed.volumes.push("cp".into()))),
        "remove the volume cp"
    );
    assert_eq!(next(Case::new(json!({}))), "release");
}
