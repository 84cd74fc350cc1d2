//! A control plane that is put over running Machines.

use keelwright_api::bootstrap::KubeadmConfigSpec;
use keelwright_api::replicas;
use keelwright_contract::secrets::Purpose;

use super::*;

const ADOPTED: &str = "adopt m1, adopt m2, adopt m3";

/// As a user writes them: only the first config has the cluster's settings, and it owns the key pairs.
fn standalone() -> Fixture {
    let mut fixture = Fixture::running(3);
    fixture.disown();
    let [first, joiners @ ..] = &mut fixture.observed.foreign_configs[..] else { panic!("no configs") };
    for config in joiners.iter_mut() {
        config.spec.cluster_configuration = Default::default();
    }
    for secret in fixture.observed.key_pairs.0.values_mut() {
        owners::set_controller(secret, first);
    }
    fixture
}

fn wanted(fixture: &mut Fixture) -> &mut KubeadmConfigSpec {
    &mut fixture.control_plane.spec.kubeadm_config_spec
}

#[test]
fn machines_with_the_same_configuration_are_adopted_with_their_key_pairs_and_none_is_replaced() {
    let mut fixture = standalone();
    let first = steps(&fixture.plan());
    assert_eq!(first[..4], ["ca", "proxy", "sa", "etcd"].map(|name| format!("adopt Secret ns/c-{name}")));
    assert_eq!(first.iter().filter(|step| step.starts_with("adopt")).count(), 7);

    assert_eq!(fixture.settle(), (ADOPTED.into(), String::new()));
    assert!(fixture.conditions().is_true("Available") && fixture.conditions().is_true("MachinesUpToDate"));
    assert!(fixture.replica("m2").machine.annotation(KCP_CLEANUP_HOOK).is_some());
}

#[test]
fn key_pairs_that_are_restored_before_any_machine_are_left_alone() {
    let mut fixture = standalone();
    fixture.observed.others.clear();
    let steps = steps(&fixture.plan());
    assert!(steps.iter().all(|step| !step.starts_with("adopt")), "{steps:?}");
}

#[test]
fn adoption_ends_the_same_after_a_crash_at_any_write() {
    for done in 0..=7 {
        let mut fixture = standalone();
        fixture.reconcile_partly(done);
        assert_eq!(fixture.settle(), (ADOPTED.into(), String::new()));
        let mut secrets = fixture.observed.key_pairs.0.values();
        assert!(secrets.all(|secret| owners::is_controlled_by(secret, &fixture.control_plane)));
    }
}

#[test]
fn machines_with_another_configuration_are_adopted_and_then_rolled() {
    let edits: [(Edit<Fixture>, usize, &str); _] = [
        (|fixture| fixture.control_plane.spec.version = "v1.35.0".into(), 3, "spec.version"),
        (|fixture| wanted(fixture).cluster_configuration.api_server = parse("certSANs: [a]"), 3, "certSANs"),
        (
            |fixture| {
                fixture.observed.foreign_configs[0].spec.init_configuration =
                    parse("patches: {directory: /a}")
            },
            1,
            "patches",
        ),
    ];
    for (edit, replaced, field) in edits {
        let mut fixture = standalone();
        edit(&mut fixture);
        (0..3).for_each(|_| drop(fixture.reconcile()));
        assert_has(&replicas::condition(&fixture.replica("m1").machine, "UpToDate").unwrap().message, field);
        let (story, waits) = fixture.settle();
        assert_has(&story, &format!("{ADOPTED}, create m4"));
        assert_eq!((story.matches("is gone").count(), waits.as_str()), (replaced, ""));
    }
}

#[test]
fn the_first_machine_goes_without_its_key_pairs_and_without_outdating_those_that_joined_it() {
    let mut fixture = standalone();
    let data = |fixture: &Fixture| {
        fixture.observed.key_pairs.0.values().map(|secret| secret.data.clone()).collect::<Vec<_>>()
    };
    let before = data(&fixture);
    fixture.settle();
    fixture.delete("m1");
    assert_eq!(fixture.settle().0, "m3 leads, m1 leaves etcd, m1 is gone, create m4, m4 joins");
    assert_eq!(data(&fixture), before);
    for secret in fixture.observed.key_pairs.0.values() {
        assert_eq!(
            owners::all(&secret.metadata).into_iter().map(|owner| owner.name).collect::<Vec<_>>(),
            ["cp"]
        );
    }
}

#[test]
fn a_later_change_of_the_join_configuration_also_replaces_the_first_machine() {
    let mut fixture = standalone();
    fixture.settle();
    wanted(&mut fixture).join_configuration = parse("skipPhases: [a]");
    assert_eq!(fixture.settle().0.matches("is gone").count(), 3);
}

#[test]
fn one_machine_that_cannot_be_adopted_is_named_and_nothing_is_adopted_created_or_deleted() {
    let obstacles: [(Edit<Fixture>, &str); _] = [
        (
            |fixture| fixture.observed.others[2].spec.version = Some("v1.32.9".into()),
            "runs v1.32.9, more than one minor",
        ),
        (
            |fixture| fixture.observed.others[2].spec.version = Some("v1.36.0".into()),
            "runs v1.36.0, more than one minor",
        ),
        (
            |fixture| fixture.observed.others[2].spec.bootstrap.config_ref = None,
            "was not bootstrapped by kubeadm",
        ),
        (|fixture| drop(fixture.observed.foreign_configs.pop()), "lacks its KubeadmConfig"),
        (
            |fixture| owners::set_controller(&mut fixture.observed.others[2], &fixture.cluster),
            "belongs to Cluster c",
        ),
        (
            |fixture| {
                let metadata = &mut fixture.observed.others[2].metadata;
                metadata.deletion_timestamp = metadata.creation_timestamp.clone();
            },
            "is being deleted",
        ),
        (
            |fixture| {
                fixture.observed.foreign_configs[2].spec.cluster_configuration = parse("certificatesDir: /a")
            },
            "differs in clusterConfiguration.certificatesDir",
        ),
    ];
    for (obstruct, cause) in obstacles {
        let mut fixture = standalone();
        obstruct(&mut fixture);
        let name = fixture.observed.others[2].name().to_owned();
        let plan = fixture.plan();
        assert_eq!(steps(&plan), [""; 0]);
        assert_has(
            &waits(&plan),
            &format!("CannotAdopt: Nothing is adopted, created or deleted: Machine {name} {cause}"),
        );
    }
}

#[test]
fn nothing_is_adopted_or_minted_while_a_key_pair_is_missing() {
    let mut fixture = standalone();
    fixture.observed.key_pairs.0.remove(&Purpose::Etcd);
    let plan = fixture.plan();
    assert_eq!(steps(&plan), [""; 0]);
    assert_has(&waits(&plan), "Missing: Secret c-etcd");
}

#[test]
fn machines_that_have_yet_to_boot_get_their_key_pairs_before_they_are_adopted() {
    let mut fixture = Fixture::new(1);
    fixture.joins_fail = true;
    fixture.settle();
    fixture.disown();
    fixture.observed.key_pairs.0.clear();
    assert_eq!(steps(&fixture.plan()), ["generate key pairs for Secrets c-ca, c-etcd, c-proxy and 1 more"]);
    fixture.joins_fail = false;
    assert_eq!(fixture.settle(), ("adopt m1, m1 joins".into(), String::new()));
}

#[test]
fn machines_that_outlived_the_first_are_adopted_as_they_are_and_follow_later_edits() {
    let mut fixture = Fixture::running(3);
    fixture.delete("m1");
    fixture.settle();
    fixture.disown();
    for config in &mut fixture.observed.foreign_configs {
        config.spec.cluster_configuration = Default::default();
    }
    wanted(&mut fixture).cluster_configuration.certificates_dir = parse("/a");
    assert_eq!(fixture.settle(), ("adopt m2, adopt m3, adopt m4".into(), String::new()));
    wanted(&mut fixture).cluster_configuration.api_server = parse("certSANs: [a]");
    assert_eq!(fixture.settle().0.matches("is gone").count(), 3);
}

#[test]
fn machines_that_joined_a_first_one_with_default_settings_are_known_to_have_those() {
    let mut fixture = standalone();
    fixture.observed.foreign_configs[0].spec.cluster_configuration = Default::default();
    assert_eq!(fixture.settle().0.matches("is gone").count(), 3);
}

#[test]
fn infrastructure_made_by_hand_is_kept_until_the_template_changes() {
    let mut fixture = Fixture::running(3);
    for replica in &mut fixture.observed.replicas {
        replica.parts.infrastructure.as_mut().unwrap().metadata.annotations = None;
    }
    fixture.disown();
    assert_eq!(fixture.settle(), (ADOPTED.into(), String::new()));
    fixture.use_template("b");
    assert_eq!(fixture.settle().0.matches("is gone").count(), 3);
}

#[test]
fn a_machine_that_ran_without_the_gate_on_kubeadms_taint_gets_it_only_once_it_passes() {
    let mut fixture = Fixture::running(1);
    let gate = "NodeKubeadmLabelsAndTaintsSet";
    let replica = fixture.replica("m1");
    let taints = replica.node.as_mut().unwrap().spec.take();
    replica.machine.spec.readiness_gates.retain(|other| other.condition_type != gate);
    replica.machine.status.as_mut().unwrap().conditions.remove(gate);
    fixture.stays();
    let machine = &fixture.replica("m1").machine;
    assert!(
        keelwright_api::replicas::is_false(machine, gate)
            && keelwright_api::replicas::is_true(machine, "Ready")
    );

    fixture.replica("m1").node.as_mut().unwrap().spec = taints;
    fixture.stays();
    assert_eq!(fixture.replica("m1").machine.spec.readiness_gates.len(), 6);
}

#[test]
fn a_new_machine_has_the_feature_gate_without_which_cluster_api_would_replace_it() {
    for (version, expected) in [("v1.32.0", Some(&true)), ("v1.35.9", Some(&true)), ("v1.36.0", None)] {
        let mut fixture = Fixture::new(1);
        fixture.control_plane.spec.version = version.into();
        fixture.settle();
        let config = &fixture.replica("m1").parts.config.as_ref().unwrap().spec.cluster_configuration;
        assert_eq!(config.feature_gates.get("ControlPlaneKubeletLocalMode"), expected, "{version}");
    }
}
