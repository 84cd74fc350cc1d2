//! Key pairs, new Machines, status, and what a restore must not cause.

use keelwright_api::cluster::{Cluster, Machine};
use keelwright_contract::provider::Missing;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Unreachable;
use keelwright_engine::machine_parts::TEMPLATES_IN_USE;

use super::*;

#[test]
fn machines_are_made_one_at_a_time_and_then_all_is_quiet() {
    let mut fixture = Fixture::new(3);
    let story = "create m1, m1 joins, create m2, m2 joins, create m3, m3 joins";
    assert_eq!(fixture.settle(), (story.into(), String::new()));

    assert!(fixture.time_to_recheck().as_mins() >= 9);
    assert!(fixture.workload().etcd.is_none(), "etcd is read at rest");
    let status = fixture.control_plane.status.clone().unwrap();
    assert_eq!(status.initialization.control_plane_initialized, Some(true));
    assert_eq!((status.replicas, status.up_to_date_replicas), (Some(3), Some(3)));
    assert_eq!(status.version.as_deref(), Some("v1.34.3"));
    for type_ in
        ["Available", "Initialized", "CertificatesAvailable", "EtcdClusterHealthy", "MachinesUpToDate"]
    {
        assert!(status.conditions.is_true(type_), "{type_}");
    }
    assert_eq!(owners::name_of::<Cluster>(fixture.observed.template.as_ref().unwrap()).as_deref(), Some("c"));
}

#[test]
fn only_the_first_machine_may_run_init() {
    let mut fixture = Fixture::running(3);
    let joins = ["m1", "m2", "m3"].map(|alias| {
        fixture.replica(alias).parts.config.as_ref().unwrap().spec.join_configuration.control_plane.is_some()
    });
    assert_eq!(joins, [false, true, true]);
}

#[test]
fn key_pairs_have_not_failed_while_the_infrastructure_is_being_made() {
    let mut fixture = Fixture::new(1);
    fixture.observed.key_pairs = Default::default();
    fixture.cluster.status = None;
    fixture.reconcile();
    assert!(fixture.conditions().get("CertificatesAvailable").is_none());
}

#[test]
fn every_obstacle_to_the_first_machine_is_named() {
    let cases: [(Edit<Fixture>, &str); _] = [
        (|fixture| fixture.cluster.status = None, "infrastructure of Cluster c"),
        (|fixture| fixture.cluster.spec.control_plane_ref = None, "does not name it"),
        (|fixture| fixture.control_plane.spec.version = "v1.30.0".into(), "only v1.31 and newer"),
        (
            |fixture| fixture.control_plane.spec.machine_naming = parse("template: fixed"),
            "machineNaming.template",
        ),
        (
            |fixture| fixture.observed.others = vec![testing::control_plane_machine("old")],
            "Machine old lacks its KubeadmConfig",
        ),
        (|fixture| fixture.workload().kubeadm_config = Some(Default::default()), "has had machines"),
        (
            |fixture| {
                fixture.observed.key_pairs = testing::key_pairs(&fixture.control_plane);
                fixture.observed.others = vec![testing::worker("w")];
                fixture.observed.others[0].spec.provider_id = Some("w".into());
            },
            "ControlPlaneLost",
        ),
        (
            |fixture| {
                let reference = fixture.control_plane.spec.machine_template.spec.infrastructure_ref.clone();
                fixture.observed.template = Err(Missing { reference, kind_is_installed: true });
            },
            "VmTemplate a does not exist",
        ),
    ];
    for (obstruct, expected) in cases {
        let mut fixture = Fixture::new(1);
        obstruct(&mut fixture);
        let (story, waits) = fixture.settle();
        assert_eq!(story, "");
        assert_has(&waits, expected);
        assert_has(&fixture.conditions().get("ScalingUp").unwrap().message, "Scaling up from 0 to 1");
    }
}

#[test]
fn a_users_ca_is_used_and_never_taken_over() {
    let mut fixture = Fixture::new(1);
    let pair = testing::key_pairs(&fixture.cluster).key_pair(Purpose::Cluster, &fixture.cluster).unwrap();
    let supplied = testing::secret("c-ca", &[("tls.crt", &pair.certificate), ("tls.key", &pair.key)]);
    fixture.observed.key_pairs.0.insert(Purpose::Cluster, supplied.clone());
    assert_eq!(steps(&fixture.plan())[0], "generate key pairs for Secrets c-etcd, c-proxy, c-sa");
    assert_eq!(fixture.settle().0, "create m1, m1 joins");
    assert_eq!(fixture.observed.key_pairs.0[&Purpose::Cluster], supplied);
}

#[test]
fn after_a_restore_in_mid_generation_the_key_pairs_get_ten_minutes_to_come_back() {
    let mut fixture = Fixture::new(1);
    fixture.control_plane = fixture.plan().outcome();
    let metadata = &mut fixture.control_plane.metadata;
    metadata.uid = Some("restored".into());
    metadata.creation_timestamp = Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(fixture.now));
    let generates = |fixture: &mut Fixture| steps(&fixture.plan()).concat().contains("generate key pairs");
    assert!(!generates(&mut fixture));
    fixture.now += jiff::SignedDuration::from_mins(10);
    assert!(generates(&mut fixture));
}

#[test]
fn a_missing_kubeconfig_is_issued() {
    let mut fixture = Fixture::running(1);
    fixture.observed.kubeconfig.kubeconfig = None;
    fixture.observed.kubeconfig.authority = fixture.observed.key_pairs.0.get(&Purpose::Cluster).cloned();
    assert_has(&steps(&fixture.plan()).concat(), "kubeconfig");
}

#[test]
fn no_ca_is_minted_for_a_cluster_that_has_had_machines() {
    let forgettings: [Edit<Fixture>; _] = [
        |fixture| fixture.control_plane.metadata.annotations = None,
        |fixture| fixture.observed.replicas.clear(),
    ];
    for forget in forgettings {
        let mut fixture = Fixture::running(1);
        fixture.control_plane.status = None;
        fixture.observed.workload = Err(Unreachable::NoKubeconfig);
        fixture.observed.key_pairs.0.remove(&Purpose::Cluster);
        forget(&mut fixture);
        assert_eq!(fixture.settle().0, "");
        assert!(!fixture.observed.key_pairs.0.contains_key(&Purpose::Cluster));
        assert_has(
            &fixture.conditions().get("CertificatesAvailable").unwrap().message,
            "Missing: Secret c-ca",
        );
    }
}

#[test]
fn status_and_owners_are_rebuilt_after_a_restore() {
    let mut fixture = Fixture::running(3);
    let status = fixture.control_plane.status.take();
    fixture.control_plane.metadata.uid = Some("restored".into());
    for replica in &mut fixture.observed.replicas {
        replica.machine.status = None;
        replica.machine.metadata.owner_references = None;
    }
    assert_eq!(fixture.settle(), (String::new(), String::new()));
    assert_eq!(fixture.control_plane.status, status);
    assert_eq!(owners::controller(&fixture.replica("m2").machine).unwrap().uid, "restored");
}

#[test]
fn a_machine_that_has_not_fully_arrived_is_no_reason_to_create_or_delete() {
    let losses: [(Edit<Fixture>, &str); _] = [
        (|fixture| fixture.replica("m2").parts.config = None, "The KubeadmConfig of Machine"),
        (|fixture| fixture.replica("m2").parts.infrastructure = None, "The Vm of Machine"),
        (|fixture| fixture.replica("m2").machine.status = None, "has no status yet"),
        (|fixture| fixture.observed.workload = Err(Unreachable::NoKubeconfig), "WaitingForWorkloadCluster"),
    ];
    for (lose, expected) in losses {
        for replicas in [1, 5] {
            let mut fixture = Fixture::running(3);
            fixture.control_plane.spec.replicas = Some(replicas);
            lose(&mut fixture);
            assert_has(&waits(&fixture.reconcile()), expected);
            assert_eq!(fixture.log, [""; 0]);
        }
    }
}

#[test]
fn a_machine_that_was_begun_is_finished_under_the_same_name() {
    for done in 0..=3 {
        let mut fixture = Fixture::new(1);
        fixture.reconcile();
        let name = fixture.reconcile_partly(done).unfinished().remove(0);
        assert_eq!(fixture.settle().0, "create m1, m1 joins");
        assert_eq!(fixture.replica("m1").machine.name(), name);
    }
}

#[test]
fn a_machine_that_was_begun_before_a_restore_is_made_under_another_name() {
    let mut fixture = Fixture::new(1);
    fixture.reconcile();
    let begun = fixture.reconcile_partly(2).unfinished().remove(0);
    fixture.control_plane.metadata.uid = Some("restored".into());
    fixture.control_plane.set_annotation(keelwright_engine::restore::RESTORE_COMPLETE, "true");
    assert_eq!(fixture.settle().0, "create m1, m1 joins");
    assert_ne!(fixture.replica("m1").machine.name(), begun);
}

#[test]
fn parts_that_are_unwanted_or_outdated_are_deleted() {
    let edits: [Edit<Fixture>; _] =
        [|fixture| fixture.control_plane.spec.replicas = Some(1), |fixture| fixture.use_template("b")];
    for edit in edits {
        let mut fixture = Fixture::running(1);
        fixture.control_plane.spec.replicas = Some(3);
        let begun = fixture.reconcile_partly(2).unfinished().remove(0);
        edit(&mut fixture);
        assert_eq!(fixture.settle().1, "");
        let parts = &fixture.loose_parts[&begun];
        assert!(parts.config.is_none() && parts.infrastructure.is_none());
        assert_eq!(fixture.plan().unfinished(), [""; 0]);
    }
}

#[test]
fn a_machine_has_its_finalizer_from_the_start() {
    assert!(Fixture::running(1).replica("m1").machine.has_finalizer(Machine::FINALIZER));
}

#[test]
fn the_template_is_recorded_exactly_while_a_machine_is_unfinished() {
    let mut fixture = Fixture::new(3);
    let template = fixture.control_plane.spec.machine_template.spec.infrastructure_ref.clone();
    // So the record is written and removed together with the name, and costs no write.
    for _ in 0..40 {
        let plan = fixture.reconcile();
        let expected = (!plan.unfinished().is_empty()).then(|| vec![template.clone()]);
        assert_eq!(TEMPLATES_IN_USE.of(&fixture.control_plane), expected);
        fixture.react();
    }
    assert_eq!(fixture.observed.replicas.len(), 3);
}

#[test]
fn the_recorded_template_stays_until_its_parts_are_gone() {
    let mut fixture = Fixture::new(1);
    fixture.reconcile();
    fixture.reconcile_partly(2);
    fixture.use_template("b");
    assert_has(&steps(&fixture.reconcile()).concat(), "delete Vm");
    assert_eq!(TEMPLATES_IN_USE.of(&fixture.control_plane).unwrap()[0].name, "a");
    assert_eq!(fixture.settle().0, "create m1, m1 joins");
}

#[test]
fn a_part_of_another_owner_is_neither_used_nor_deleted() {
    for replicas in [1, 2] {
        let mut fixture = Fixture::running(1);
        fixture.control_plane.spec.replicas = Some(2);
        let begun = fixture.reconcile_partly(2).unfinished().remove(0);
        let part = fixture.loose_parts.get_mut(&begun).unwrap().infrastructure.as_mut().unwrap();
        owners::set_controller(part, &fixture.cluster);
        fixture.control_plane.spec.replicas = Some(replicas);
        assert_eq!(fixture.settle().1, "");
        assert!(fixture.loose_parts[&begun].infrastructure.is_some());
        assert!(fixture.observed.replicas.iter().all(|replica| replica.machine.name() != begun));
    }
}

#[test]
fn machines_are_named_by_the_template_and_spread_over_failure_domains() {
    let mut fixture = Fixture::new(5);
    fixture.control_plane.spec.machine_naming = parse("template: '{{ .cluster.name }}-x-{{ .random }}'");
    fixture.cluster.status.as_mut().unwrap().failure_domains = parse(
        "[{name: a, controlPlane: true}, {name: b, controlPlane: true}, {name: c, controlPlane: true}, {name: w}]",
    );
    let domains = |fixture: &Fixture| -> String {
        fixture
            .observed
            .replicas
            .iter()
            .filter_map(|replica| replica.machine.spec.failure_domain.clone())
            .collect()
    };
    fixture.settle();
    assert_eq!(domains(&fixture), "abcab");
    assert!(fixture.replica("m5").machine.name().starts_with("c-x-"));
    fixture.control_plane.spec.replicas = Some(3);
    fixture.settle();
    assert_eq!(domains(&fixture), "cab");
}

#[test]
fn a_sick_machine_is_named_and_stops_scaling_up_but_not_availability() {
    let mut fixture = Fixture::running(3);
    fixture.power_off("m2");
    fixture.control_plane.spec.replicas = Some(5);
    let (story, waits) = fixture.settle();
    assert_eq!(story, "");
    assert_has(&waits, "Pod kube-apiserver-m2 does not exist");
    assert!(fixture.conditions().is_true("Available") && fixture.conditions().is_false("EtcdClusterHealthy"));
    let conditions = &fixture.replica("m2").machine.status.as_ref().unwrap().conditions;
    assert_eq!(conditions.get("EtcdMemberHealthy").unwrap().message, "etcd member m2 does not answer");
    assert!(fixture.time_to_recheck().as_secs() <= 60, "nothing else would tell that etcd has recovered");
}

#[test]
fn external_etcd_is_never_read_and_gates_nothing() {
    let mut fixture = Fixture::with_external_etcd(2);
    let supplied = std::mem::take(&mut fixture.observed.key_pairs);
    assert_has(&fixture.settle().1, "Secret c-etcd does not exist");
    fixture.observed.key_pairs.0.extend(supplied.0);
    assert_eq!(fixture.settle().0, "create m1, m1 joins, create m2, m2 joins");
    assert_eq!(fixture.replica("m1").machine.spec.readiness_gates.len(), 4);

    fixture.control_plane.spec.replicas = Some(1);
    assert_eq!(fixture.settle().0, "delete m1, m1 is gone");
    assert!(fixture.workload().etcd.is_none());
}
