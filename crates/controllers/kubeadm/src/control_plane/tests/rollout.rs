//! Changes to the spec of a running control plane.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::replicas;
use keelwright_contract::provider::Missing;

use super::*;

#[test]
fn metadata_timeouts_taints_and_gates_change_in_place() {
    let mut fixture = Fixture::running(1);
    let plain = fixture.control_plane.spec.machine_template.clone();
    let before = fixture.replica("m1").machine.clone();
    fixture.control_plane.spec.machine_template = parse(
        "metadata: {labels: {team: a}, annotations: {note: b}}
spec:
  infrastructureRef: {apiGroup: vm.test, kind: VmTemplate, name: a}
  deletion: {nodeDrainTimeoutSeconds: 5}
  taints: [{key: k, effect: NoSchedule, propagation: Always}]
  readinessGates: [{conditionType: Extra}, {conditionType: EtcdPodHealthy}]",
    );
    assert_eq!(fixture.settle().0, "");
    let replica = fixture.replica("m1");
    assert_eq!((replica.machine.label("team"), replica.machine.annotation("note")), (Some("a"), Some("b")));
    assert_eq!(replica.parts.config.as_ref().unwrap().label("team"), Some("a"));
    assert_eq!(replica.parts.infrastructure.as_ref().unwrap().label("team"), Some("a"));
    let spec = &replica.machine.spec;
    assert_eq!(spec.deletion.node_drain_timeout_seconds, Some(5));
    assert_eq!((spec.taints.len(), spec.readiness_gates.len()), (1, 7));

    fixture.control_plane.spec.machine_template = plain;
    fixture.settle();
    let after = &fixture.replica("m1").machine;
    assert_eq!((&after.metadata, &after.spec), (&before.metadata, &before.spec));
}

#[test]
fn a_change_replaces_the_machine_and_says_which_field_caused_it() {
    let edits: [(Edit<Fixture>, &str); _] = [
        (|fixture| fixture.use_template("b"), "spec.machineTemplate.spec.infrastructureRef"),
        (|fixture| fixture.control_plane.spec.rollout.after = Some(Time(fixture.now)), "spec.rollout.after"),
        (
            |fixture| fixture.control_plane.spec.kubeadm_config_spec.files = parse("[{path: /a}]"),
            "spec.kubeadmConfigSpec.files",
        ),
        (
            |fixture| {
                fixture.control_plane.spec.kubeadm_config_spec.join_configuration = parse("skipPhases: [a]")
            },
            "spec.kubeadmConfigSpec.joinConfiguration.skipPhases",
        ),
    ];
    for (edit, field) in edits {
        let mut fixture = Fixture::running(1);
        edit(&mut fixture);
        fixture.reconcile();
        let up_to_date = replicas::condition(&fixture.replica("m1").machine, "UpToDate").unwrap();
        assert_eq!(up_to_date.message, format!("* {field} has changed"));
        let story = "create m2, m2 joins, delete m1, m2 leads, m1 leaves etcd, m1 is gone";
        assert_eq!(fixture.settle(), (story.into(), String::new()));
    }
}

#[test]
fn a_rollout_set_for_later_wakes_the_controller_then() {
    let mut fixture = Fixture::running(1);
    let later = fixture.now + SignedDuration::from_mins(5);
    fixture.control_plane.spec.rollout.after = Some(Time(later));
    assert_eq!((fixture.settle().0.as_str(), fixture.plan().recheck()), ("", Some(later)));
}

#[test]
fn what_happens_to_a_machines_own_config_replaces_nothing() {
    let mut fixture = Fixture::running(1);
    fixture.replica("m1").parts.config.as_mut().unwrap().spec.files = parse("[{path: /injected}]");
    fixture.control_plane.spec.kubeadm_config_spec.init_configuration = parse("skipPhases: [a]");
    assert_eq!(fixture.settle(), (String::new(), String::new()));
}

#[test]
fn machines_from_other_controllers_are_compared_by_their_configs() {
    let mut fixture = Fixture::new(3);
    fixture.control_plane.spec.kubeadm_config_spec.join_configuration = parse("skipPhases: [a]");
    fixture.settle();
    for replica in &mut fixture.observed.replicas {
        let config = replica.parts.config.as_mut().unwrap();
        config.metadata.annotations = None;
        config.spec.cluster_configuration.control_plane_endpoint = Some("api.test:6443".into());
        config.spec.cluster_configuration.feature_gates.insert("ControlPlaneKubeletLocalMode".into(), true);
        config.spec.join_configuration.discovery = parse("bootstrapToken: {token: a.b}");
    }
    assert_eq!(fixture.settle(), (String::new(), String::new()));
    fixture.control_plane.spec.kubeadm_config_spec.boot_commands = vec!["new".into()];
    assert_has(&fixture.settle().0, "m3 is gone");
}

#[test]
fn zero_replicas_are_named_and_delete_nothing() {
    let mut fixture = Fixture::running(1);
    fixture.control_plane.spec.replicas = Some(0);
    let (story, waits) = fixture.settle();
    assert_eq!(story, "");
    assert_has(&waits, "NotSupported: spec.replicas");
}

#[test]
fn a_default_that_a_new_release_or_a_conversion_spells_out_replaces_nothing() {
    let mut fixture = Fixture::running(3);
    let spec = &mut fixture.control_plane.spec.kubeadm_config_spec;
    spec.format = parse("cloud-config");
    spec.join_configuration = parse("{controlPlane: {}, nodeRegistration: {imagePullPolicy: IfNotPresent}}");
    fixture.replica("m2").parts.config.as_mut().unwrap().spec.verbosity = Some(0);
    assert_eq!(fixture.settle(), (String::new(), String::new()));
}

#[test]
fn a_false_flag_or_a_zero_divisor_comes_and_goes_without_a_replacement() {
    let spec = |append: &str, read_only: &str, divisor: &str| {
        parse(&format!(
            "files: [{{path: /a, append: {append}}}]
clusterConfiguration:
  scheduler:
    extraVolumes: [{{name: a, hostPath: /a, mountPath: /a, readOnly: {read_only}}}]
    extraEnvs: [{{name: A, valueFrom: {{resourceFieldRef: {{resource: limits.cpu, divisor: {divisor}}}}}}}]"
        ))
    };
    let (spelled_out, plain) = (["false", "false", "'0'"], ["null"; 3]);
    for ([a, b, c], [d, e, f], replaces) in [
        (spelled_out, plain, false),
        (plain, spelled_out, false),
        (spelled_out, ["true", "false", "'0'"], true),
        (["null", "true", "null"], spelled_out, true),
        (plain, ["null", "null", "'2'"], true),
    ] {
        let mut fixture = Fixture::new(3);
        fixture.control_plane.spec.kubeadm_config_spec = spec(a, b, c);
        fixture.settle();
        fixture.control_plane.spec.kubeadm_config_spec = spec(d, e, f);
        assert_eq!(fixture.settle().0.contains("delete"), replaces, "{a} {b} {c} to {d} {e} {f}");
    }
}

#[test]
fn an_empty_variable_loses_its_value_without_a_replacement() {
    let spec = |variable| parse(&format!("clusterConfiguration: {{scheduler: {{extraEnvs: [{variable}]}}}}"));
    let mut fixture = Fixture::new(3);
    fixture.control_plane.spec.kubeadm_config_spec = spec("{name: A, value: ''}");
    fixture.settle();
    fixture.control_plane.spec.kubeadm_config_spec = spec("{name: A}");
    assert_eq!(fixture.settle(), (String::new(), String::new()));
}

#[test]
fn a_config_that_was_edited_to_match_the_new_spec_is_still_replaced() {
    let mut fixture = Fixture::running(1);
    fixture.replica("m1").parts.config.as_mut().unwrap().spec.files = parse("[{path: /a}]");
    fixture.control_plane.spec.kubeadm_config_spec.files = parse("[{path: /a}]");
    assert_has(&fixture.settle().0, "m1 is gone");
}

#[test]
fn delete_first_deletes_nothing_that_could_not_be_replaced() {
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.rollout =
        parse("strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}");
    fixture.use_template("b");
    let reference = fixture.control_plane.spec.machine_template.spec.infrastructure_ref.clone();
    fixture.observed.template = Err(Missing { reference, kind_is_installed: true });
    assert_has(&fixture.stays(), "VmTemplate b does not exist");
}

#[test]
fn delete_first_removes_nothing_more_until_the_new_member_votes() {
    let mut fixture = Fixture::running(3);
    fixture.control_plane.spec.rollout =
        parse("strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}");
    fixture.use_template("b");
    fixture.joins_fail = true;
    assert_eq!(fixture.settle().0, "delete m1, m3 leads, m1 leaves etcd, m1 is gone, create m4");

    fixture.joins_fail = false;
    fixture.react();
    fixture.member("m4").is_learner = true;
    let (story, waits) = fixture.settle();
    assert_eq!(story, "m4 joins");
    assert_has(&waits, "etcd member m4 is still a learner");

    fixture.member("m4").is_learner = false;
    let story = "delete m2, m2 leaves etcd, m2 is gone, create m5, m5 joins, \
                 delete m3, m5 leads, m3 leaves etcd, m3 is gone, create m6, m6 joins";
    assert_eq!(fixture.settle().0, story);
}

#[test]
fn after_a_faulty_change_is_corrected_the_broken_machine_goes_first() {
    for replicas in [1, 3] {
        let mut fixture = Fixture::running(1);
        fixture.control_plane.spec.replicas = Some(replicas);
        fixture.control_plane.spec.kubeadm_config_spec.pre_kubeadm_commands = vec!["false".into()];
        fixture.joins_fail = true;
        assert_eq!(fixture.settle().0, "create m2");
        fixture.control_plane.spec.kubeadm_config_spec.pre_kubeadm_commands = vec!["true".into()];
        assert_has(&fixture.stays(), "may still be joining");
        fixture.wait(60);
        assert_eq!(fixture.settle().0, "delete m2, m2 is gone, create m3");
    }
}

#[test]
fn a_first_machine_that_never_answered_is_replaced_only_when_the_user_deletes_it() {
    let mut fixture = Fixture::new(1);
    fixture.joins_fail = true;
    fixture.settle();
    fixture.use_template("b");
    let (story, waits) = fixture.settle();
    assert_eq!(story, "");
    assert_has(&waits, "delete it to start again");

    fixture.delete("m1");
    fixture.joins_fail = false;
    assert_eq!(fixture.settle().0, "m1 is gone, create m2, m2 joins");
}
