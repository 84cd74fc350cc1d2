//! Changes to the spec of a running control plane.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::replicas;
use keelwright_contract::provider::Missing;

use super::*;

#[test]
fn metadata_timeouts_taints_and_gates_change_in_place() {
    let mut scene = Scene::running(1);
    let plain = scene.control_plane.spec.machine_template.clone();
    let before = scene.replica("m1").machine.clone();
    scene.control_plane.spec.machine_template = parse(
        "metadata: {labels: {team: a}, annotations: {note: b}}
spec:
  infrastructureRef: {apiGroup: vm.test, kind: VmTemplate, name: a}
  deletion: {nodeDrainTimeoutSeconds: 5}
  taints: [{key: k, effect: NoSchedule, propagation: Always}]
  readinessGates: [{conditionType: Extra}, {conditionType: EtcdPodHealthy}]",
    );
    assert_eq!(scene.settle().0, "");
    let replica = scene.replica("m1");
    assert_eq!((replica.machine.label("team"), replica.machine.annotation("note")), (Some("a"), Some("b")));
    assert_eq!(replica.parts.config.as_ref().unwrap().label("team"), Some("a"));
    assert_eq!(replica.parts.infrastructure.as_ref().unwrap().label("team"), Some("a"));
    let spec = &replica.machine.spec;
    assert_eq!(spec.deletion.node_drain_timeout_seconds, Some(5));
    assert_eq!((spec.taints.len(), spec.readiness_gates.len()), (1, 7));

    scene.control_plane.spec.machine_template = plain;
    scene.settle();
    let after = &scene.replica("m1").machine;
    assert_eq!((&after.metadata, &after.spec), (&before.metadata, &before.spec));
}

#[test]
fn a_change_replaces_the_machine_and_says_which_field_caused_it() {
    let edits: [(Edit<Scene>, &str); _] = [
        (|scene| scene.use_template("b"), "spec.machineTemplate.spec.infrastructureRef"),
        (|scene| scene.control_plane.spec.rollout.after = Some(Time(scene.now)), "spec.rollout.after"),
        (
            |scene| scene.control_plane.spec.kubeadm_config_spec.files = parse("[{path: /a}]"),
            "spec.kubeadmConfigSpec.files",
        ),
        (
            |scene| {
                scene.control_plane.spec.kubeadm_config_spec.join_configuration = parse("skipPhases: [a]")
            },
            "spec.kubeadmConfigSpec.joinConfiguration.skipPhases",
        ),
    ];
    for (edit, field) in edits {
        let mut scene = Scene::running(1);
        edit(&mut scene);
        scene.pass();
        let up_to_date = replicas::condition(&scene.replica("m1").machine, "UpToDate").unwrap();
        assert_eq!(up_to_date.message, format!("* {field} has changed"));
        let story = "create m2, m2 joins, delete m1, m2 leads, m1 leaves etcd, m1 is gone";
        assert_eq!(scene.settle(), (story.into(), String::new()));
    }
}

#[test]
fn a_rollout_set_for_later_wakes_the_controller_then() {
    let mut scene = Scene::running(1);
    let later = scene.now + SignedDuration::from_mins(5);
    scene.control_plane.spec.rollout.after = Some(Time(later));
    assert_eq!((scene.settle().0.as_str(), scene.plan().recheck()), ("", Some(later)));
}

#[test]
fn what_happens_to_a_machines_own_config_replaces_nothing() {
    let mut scene = Scene::running(1);
    scene.replica("m1").parts.config.as_mut().unwrap().spec.files = parse("[{path: /injected}]");
    scene.control_plane.spec.kubeadm_config_spec.init_configuration = parse("skipPhases: [a]");
    assert_eq!(scene.settle(), (String::new(), String::new()));
}

#[test]
fn machines_from_other_controllers_are_compared_by_their_configs() {
    let mut scene = Scene::new(3);
    scene.control_plane.spec.kubeadm_config_spec.join_configuration = parse("skipPhases: [a]");
    scene.settle();
    for replica in &mut scene.observed.replicas {
        let config = replica.parts.config.as_mut().unwrap();
        config.metadata.annotations = None;
        config.spec.cluster_configuration.control_plane_endpoint = Some("api.test:6443".into());
        config.spec.cluster_configuration.feature_gates.insert("ControlPlaneKubeletLocalMode".into(), true);
        config.spec.join_configuration.discovery = parse("bootstrapToken: {token: a.b}");
    }
    assert_eq!(scene.settle(), (String::new(), String::new()));
    scene.control_plane.spec.kubeadm_config_spec.boot_commands = vec!["new".into()];
    assert_has(&scene.settle().0, "m3 is gone");
}

#[test]
fn zero_replicas_are_named_and_delete_nothing() {
    let mut scene = Scene::running(1);
    scene.control_plane.spec.replicas = Some(0);
    let (story, waits) = scene.settle();
    assert_eq!(story, "");
    assert_has(&waits, "NotSupported: spec.replicas");
}

#[test]
fn a_default_that_a_new_release_or_a_conversion_spells_out_replaces_nothing() {
    let mut scene = Scene::running(3);
    let spec = &mut scene.control_plane.spec.kubeadm_config_spec;
    spec.format = parse("cloud-config");
    spec.join_configuration = parse("{controlPlane: {}, nodeRegistration: {imagePullPolicy: IfNotPresent}}");
    scene.replica("m2").parts.config.as_mut().unwrap().spec.verbosity = Some(0);
    assert_eq!(scene.settle(), (String::new(), String::new()));
}

#[test]
fn delete_first_deletes_nothing_that_could_not_be_replaced() {
    let mut scene = Scene::running(3);
    scene.control_plane.spec.rollout = parse("strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}");
    scene.use_template("b");
    let reference = scene.control_plane.spec.machine_template.spec.infrastructure_ref.clone();
    scene.observed.template = Err(Missing { reference, kind_is_installed: true });
    assert_has(&scene.stays(), "VmTemplate b does not exist");
}

#[test]
fn delete_first_removes_nothing_more_until_the_new_member_votes() {
    let mut scene = Scene::running(3);
    scene.control_plane.spec.rollout = parse("strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}");
    scene.use_template("b");
    scene.joins_fail = true;
    assert_eq!(scene.settle().0, "delete m1, m3 leads, m1 leaves etcd, m1 is gone, create m4");

    scene.joins_fail = false;
    scene.react();
    scene.member("m4").is_learner = true;
    let (story, waits) = scene.settle();
    assert_eq!(story, "m4 joins");
    assert_has(&waits, "etcd member m4 is still a learner");

    scene.member("m4").is_learner = false;
    let story = "delete m2, m2 leaves etcd, m2 is gone, create m5, m5 joins, \
                 delete m3, m5 leads, m3 leaves etcd, m3 is gone, create m6, m6 joins";
    assert_eq!(scene.settle().0, story);
}

#[test]
fn after_a_faulty_change_is_corrected_the_broken_machine_goes_first() {
    for replicas in [1, 3] {
        let mut scene = Scene::running(1);
        scene.control_plane.spec.replicas = Some(replicas);
        scene.control_plane.spec.kubeadm_config_spec.pre_kubeadm_commands = vec!["false".into()];
        scene.joins_fail = true;
        assert_eq!(scene.settle().0, "create m2");
        scene.control_plane.spec.kubeadm_config_spec.pre_kubeadm_commands = vec!["true".into()];
        assert_has(&scene.stays(), "may still be joining");
        scene.wait(60);
        assert_eq!(scene.settle().0, "delete m2, m2 is gone, create m3");
    }
}

#[test]
fn a_first_machine_that_never_answered_is_replaced_only_when_the_user_deletes_it() {
    let mut scene = Scene::new(1);
    scene.joins_fail = true;
    scene.settle();
    scene.use_template("b");
    let (story, waits) = scene.settle();
    assert_eq!(story, "");
    assert_has(&waits, "delete it to start again");

    scene.delete("m1");
    scene.joins_fail = false;
    assert_eq!(scene.settle().0, "m1 is gone, create m2, m2 joins");
}
