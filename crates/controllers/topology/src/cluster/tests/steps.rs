use jiff::Timestamp;
use keelwright_api::cluster::{MachineDeployment, MachineSet};
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::{Context, Intent, Plan};
use keelwright_object::ApiObject;

use super::*;
use crate::cluster::current::{ClusterObjects, ReferencedObjects, reference_to};
use crate::cluster::desired::{DesiredObject, DesiredState, ObjectRole};
use crate::cluster::{Comparison, plan, restore};

fn named(kind: &str, name: &str) -> Object {
    let mut object = object(kind, json!({ "metadata": { "name": name, "namespace": "ns" } }));
    owners::add(&mut object, &cluster(json!({})));
    object
}

fn new(role: ObjectRole, kind: &str, name: &str) -> DesiredObject {
    DesiredObject { role, intent: Intent::new(named(kind, name)), live: None }
}

fn planned(
    cluster: &Cluster,
    objects: ClusterObjects,
    items: Vec<DesiredObject>,
    refusal: Option<String>,
) -> Plan<Cluster> {
    let comparison = Comparison {
        topology: cluster.spec.topology.clone().unwrap(),
        current: &ReferencedObjects::default(),
        upgrade: Default::default(),
        desired: DesiredState { items, refusal },
    };
    let context = Context::new(cluster, None, Timestamp::UNIX_EPOCH);
    plan::plan(cluster, &objects, &Ok(comparison), &context)
}

fn steps(plan: &Plan<Cluster>) -> Vec<String> {
    plan.steps().iter().map(ToString::to_string).collect()
}

fn parts() -> Vec<DesiredObject> {
    vec![new(ObjectRole::Infrastructure, "Net", "net"), new(ObjectRole::ControlPlane, "Brain", "brain")]
}

#[test]
fn names_are_stored_with_the_first_steps_and_used_after_a_crash() {
    let first = planned(&cluster(json!({})), ClusterObjects::default(), parts(), None);
    assert_eq!(steps(&first), ["create Net ns/net", "create Brain ns/brain"]);
    assert_eq!(first.object.spec.control_plane_ref.as_ref().unwrap().name, "brain");

    let second = planned(&first.outcome(), ClusterObjects::default(), parts(), None);
    assert_eq!(steps(&second), steps(&first));
    assert_eq!(second.outcome(), first.outcome());
}

#[test]
fn one_refused_object_keeps_all_from_being_made() {
    let cluster = cluster(json!({}));
    let plan = planned(&cluster, ClusterObjects::default(), parts(), Some("no".into()));
    assert_eq!((steps(&plan), &plan.object, plan.waits().len()), (vec![], &cluster, 1));
    assert!(plan.recheck().is_some());
}

#[test]
fn a_control_plane_that_has_vanished_is_made_anew_only_on_the_users_word() {
    let mut cluster = cluster(json!({}));
    cluster.spec.control_plane_ref = Some(reference_to(&named("Brain", "brain")));
    let waiting = planned(&cluster, ClusterObjects::default(), parts(), None);
    assert!(
        waiting.steps().is_empty() && waiting.waits()[0].message.starts_with("Brain brain does not exist")
    );

    cluster.set_annotation(RESTORE_COMPLETE, "true");
    let overridden = planned(&cluster, ClusterObjects::default(), parts(), None);
    assert_eq!(overridden.steps().len(), 2);
    let done = planned(&overridden.outcome(), ClusterObjects::default(), Vec::new(), None);
    assert_eq!(done.object.annotation(RESTORE_COMPLETE), None);
}

#[test]
fn naming_templates_that_collide_make_nothing() {
    let twins =
        vec![new(ObjectRole::Deployment, "Group", "same"), new(ObjectRole::Deployment, "Group", "same")];
    let plan = planned(&cluster(json!({})), ClusterObjects::default(), twins, None);
    assert!(plan.steps().is_empty() && plan.waits()[0].message.contains("Group same twice"));
}

#[test]
fn a_template_goes_only_when_nothing_refers_to_it_and_every_deployment_has_reported() {
    for (reported, expected) in [(2, &["delete VmTemplate ns/unused"][..]), (1, &[])] {
        let templates = ["of-deployment", "of-set", "unused"].map(|name| named("VmTemplate", name));
        let (mut deployment, mut set) = (MachineDeployment::default(), MachineSet::default());
        deployment.spec.template.spec.infrastructure_ref = reference_to(&templates[0]);
        deployment.metadata.generation = Some(2);
        deployment.status.get_or_insert_default().observed_generation = Some(reported);
        set.spec.template.spec.bootstrap.config_ref = Some(reference_to(&templates[1]));
        let objects = ClusterObjects {
            pools: Vec::new(),
            pool_parts: Vec::new(),
            deployments: vec![deployment],
            sets: vec![set],
            templates: templates.into(),
            health_checks: vec![],
        };
        assert_eq!(steps(&planned(&cluster(json!({})), objects, Vec::new(), None)), expected);
    }
}

#[test]
fn a_copy_with_the_topologys_labels_stays_while_an_interrupted_removal_is_finished() {
    let objects = || {
        let mut copy = MachineDeployment::default();
        copy.metadata.name = Some("copy".into());
        copy.set_label(labels::TOPOLOGY_OWNED, "");
        copy.set_label(labels::TOPOLOGY_DEPLOYMENT_NAME, "mine");
        let templates = ["made", "copy"].map(|name| named("VmTemplate", name)).into();
        ClusterObjects { deployments: vec![copy], templates, ..ClusterObjects::default() }
    };
    let making = vec![new(ObjectRole::Template, "VmTemplate", "made")];
    let mut cluster = planned(&cluster(json!({})), ClusterObjects::default(), making, None).outcome();
    for _ in 0..3 {
        let plan = planned(&cluster, objects(), Vec::new(), None);
        let deletions: Vec<String> =
            steps(&plan).into_iter().filter(|step| step.starts_with("delete")).collect();
        assert_eq!(deletions, ["delete VmTemplate ns/made"]);
        cluster = plan.outcome();
    }
}

#[test]
fn a_restored_cluster_waits_for_what_it_had_by_name() {
    let mut restored = planned(&cluster(json!({})), ClusterObjects::default(), parts(), None).outcome();
    let topology = restored.spec.topology.clone().unwrap();
    let mut current =
        ReferencedObjects { infrastructure: Some(named("Net", "net")), ..ReferencedObjects::default() };
    let check = |cluster: &Cluster, current: &ReferencedObjects| {
        restore::check_complete(cluster, &topology, &ClusterObjects::default(), current)
    };
    assert_eq!(check(&restored, &current), Ok(()));

    restored.metadata.uid = Some("new".into());
    assert!(check(&restored, &current).unwrap_err().message.contains("still lacks Brain brain."));
    current.control_plane = Some(named("Brain", "brain"));
    assert_eq!(check(&restored, &current), Ok(()));
}

#[test]
fn a_cluster_from_other_controllers_waits_for_each_group_of_its_topology() {
    let mut cluster = cluster(json!({}));
    cluster.spec.control_plane_ref = Some(reference_to(&named("Brain", "brain")));
    let (topology, mut objects) = (cluster.spec.topology.as_ref().unwrap(), ClusterObjects::default());
    let wait =
        restore::check_complete(&cluster, topology, &objects, &ReferencedObjects::default()).unwrap_err();
    assert!(wait.message.contains("worker group a"));

    let mut deployment = MachineDeployment::default();
    deployment.set_label(labels::TOPOLOGY_OWNED, "");
    deployment.set_label(labels::TOPOLOGY_DEPLOYMENT_NAME, "a");
    objects.deployments.push(deployment);
    assert_eq!(restore::check_complete(&cluster, topology, &objects, &ReferencedObjects::default()), Ok(()));
}
