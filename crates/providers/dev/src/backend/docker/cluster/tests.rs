use keelwright_engine::{Plan, Step};
use serde_json::{Value, json};

use super::*;
use crate::backend::ClusterPlan;
use crate::backend::docker::Action;
use crate::backend::docker::testing::*;

fn dev_cluster(mut spec: Value) -> DevCluster {
    json_patch::merge(&mut spec, &json!({"backend": {"docker": {}}}));
    object("demo", json!({"spec": spec}))
}

fn planned(object: &DevCluster, observed: Result<Observed, Unreachable>) -> ClusterPlan {
    let context = context(object, "172.30.0.0/20");
    let mut result = Plan::new(object, &context);
    plan(&mut result, &observed, &context);
    result
}

fn with_image() -> Observed {
    Observed { image: Some("haproxy".into()), ..Observed::default() }
}

fn running(nodes: &[&str], machines: Vec<Machine>) -> Observed {
    let nodes = nodes
        .iter()
        .zip(3..)
        .map(|(name, host)| container(name, ContainerRole::ControlPlane, host, ContainerState::Running));
    let containers =
        nodes.chain([container("lb", ContainerRole::LoadBalancer, 2, ContainerState::Running)]).collect();
    Observed { networks: vec![network()], containers, machines, answers: true, ..Observed::default() }
}

fn config(object: &DevCluster, observed: Observed) -> String {
    match planned(object, Ok(observed)).steps() {
        [Step::Act(crate::backend::Action::Docker(Action::ConfigureLoadBalancer { config, .. }))] => {
            config.clone()
        }
        steps => panic!("{steps:?}"),
    }
}

#[test]
fn nothing_is_made_without_an_image() {
    let waiting = outline(&planned(&dev_cluster(json!({})), Ok(Observed::default())));
    assert!(waiting.ends_with("run `keelwright node-image build --kubernetes-version v1.34.3`"), "{waiting}");
    let custom = dev_cluster(json!({"backend": {"docker": {"loadBalancer": {"imageTag": "3"}}}}));
    assert_eq!(outline(&planned(&custom, Ok(Observed::default()))), "pull the image kindest/haproxy:3");
}

#[test]
fn the_network_avoids_the_pods_and_other_networks() {
    let observed = Observed { taken: vec!["172.30.16.0/24".parse().unwrap()], ..with_image() };
    let plan = planned(&dev_cluster(json!({})), Ok(observed));
    assert_eq!(outline(&plan), "create the network demo-demo at 172.30.17.0/24");
}

#[test]
fn an_endpoint_that_is_already_set_keeps_its_address_or_waits_for_it() {
    let object = dev_cluster(json!({"controlPlaneEndpoint": {"host": "172.20.5.9", "port": 6443}}));
    assert_eq!(outline(&planned(&object, Ok(with_image()))), "create the network demo-demo at 172.20.5.0/24");
    let observed = Observed { taken: vec!["172.20.0.0/16".parse().unwrap()], ..with_image() };
    assert!(
        outline(&planned(&object, Ok(observed))).starts_with("NoFreeSubnet: spec.controlPlaneEndpoint.host")
    );
}

#[test]
fn the_endpoint_is_published_only_once_the_load_balancer_answers() {
    let object = dev_cluster(json!({}));
    let applied = Some(config(&object, running(&[], vec![])));
    let silent =
        planned(&object, Ok(Observed { applied: applied.clone(), answers: false, ..running(&[], vec![]) }));
    assert!(silent.recheck().is_some() && silent.object.spec.control_plane_endpoint.host.is_none());
    let settled = planned(&object, Ok(Observed { applied, ..running(&[], vec![]) }));
    assert_eq!(outline(&settled), "");
    assert_eq!(settled.object.spec.control_plane_endpoint.authority().unwrap(), "172.30.0.2:6443");
}

#[test]
fn a_deleted_machine_gets_no_new_connections_unless_it_is_the_last() {
    let (object, leaving) = (dev_cluster(json!({})), || vec![deleted(control_plane_machine("a"))]);
    let two = config(&object, running(&["a", "b"], leaving()));
    assert!(
        two.contains("a 172.30.0.3:6443 weight 0") && two.contains("b 172.30.0.4:6443 weight 100"),
        "{two}"
    );
    assert!(config(&object, running(&["a"], leaving())).contains("a 172.30.0.3:6443 weight 100"));
}

#[test]
fn a_custom_template_is_waited_for_and_then_used() {
    let reference = json!({"customHAProxyConfigTemplateRef": {"name": "mine"}});
    let object = dev_cluster(json!({"backend": {"docker": {"loadBalancer": reference}}}));
    assert!(outline(&planned(&object, Ok(running(&[], vec![])))).contains("ConfigMap mine"));
    let custom_template = Some("bind *:{{ .FrontendControlPlanePort }}".into());
    assert!(
        config(&object, Observed { custom_template, ..running(&[], vec![]) }).ends_with("\nbind *:6443\n")
    );
}

#[test]
fn a_stopped_load_balancer_is_started_and_a_half_removed_one_is_removed() {
    for (state, expected) in [
        (ContainerState::Stopped, "start the container lb"),
        (ContainerState::Removing, "remove the container lb"),
    ] {
        let containers = vec![container("lb", ContainerRole::LoadBalancer, 2, state)];
        assert_eq!(
            outline(&planned(&dev_cluster(json!({})), Ok(Observed { containers, ..Observed::default() }))),
            expected
        );
    }
}

#[test]
fn deletion_waits_for_machines_then_removes_all_that_is_left() {
    let object = deleted(dev_cluster(json!({})));
    let next = |observed| outline(&planned(&object, Ok(observed)));
    let with_machine = Observed { dev_machines: vec![Key::new("ns", "a")], ..running(&["a"], vec![]) };
    assert_eq!(next(with_machine), "WaitingForMachines: Waiting for DevMachine a to be deleted");
    assert_eq!(next(running(&["a"], vec![])), "remove the container a");
    assert_eq!(next(Observed { volumes: vec!["a".into()], ..Observed::default() }), "remove the volume a");
    assert_eq!(
        next(Observed { networks: vec![network()], ..Observed::default() }),
        "remove the network demo-demo"
    );
    assert_eq!(next(Observed::default()), "release");
}

#[test]
fn without_docker_only_a_cluster_that_never_used_it_can_be_deleted() {
    let (object, unreachable) = (dev_cluster(json!({})), || Err(Unreachable("no Docker".into())));
    let never_used = planned(&object, unreachable()).outcome();
    assert_eq!(outline(&planned(&deleted(never_used), unreachable())), "release");
    let used = planned(&object, Ok(with_image())).outcome();
    assert_eq!(outline(&planned(&deleted(used), unreachable())), "DockerUnreachable: no Docker");
}
