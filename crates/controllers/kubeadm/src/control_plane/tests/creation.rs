//! Key pairs, new Machines, status, and what a restore must not cause.

use keelwright_api::cluster::Cluster;
use keelwright_contract::provider::Missing;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::Unreachable;

use super::*;

#[test]
fn machines_are_made_one_at_a_time_and_then_all_is_quiet() {
    let mut scene = Scene::new(3);
    let story = "create m1, m1 joins, create m2, m2 joins, create m3, m3 joins";
    assert_eq!(scene.settle(), (story.into(), String::new()));

    assert!(scene.time_to_recheck().as_mins() >= 9);
    assert!(scene.workload().etcd.is_none(), "etcd is read at rest");
    let status = scene.control_plane.status.clone().unwrap();
    assert_eq!(status.initialization.control_plane_initialized, Some(true));
    assert_eq!((status.replicas, status.up_to_date_replicas), (Some(3), Some(3)));
    assert_eq!(status.version.as_deref(), Some("v1.34.3"));
    for type_ in
        ["Available", "Initialized", "CertificatesAvailable", "EtcdClusterHealthy", "MachinesUpToDate"]
    {
        assert!(status.conditions.is_true(type_), "{type_}");
    }
    assert_eq!(owners::name_of::<Cluster>(scene.observed.template.as_ref().unwrap()).as_deref(), Some("c"));
}

#[test]
fn only_the_first_machine_may_run_init() {
    let mut scene = Scene::running(3);
    let joins = ["m1", "m2", "m3"].map(|alias| {
        scene.replica(alias).parts.config.as_ref().unwrap().spec.join_configuration.control_plane.is_some()
    });
    assert_eq!(joins, [false, true, true]);
}

#[test]
fn every_obstacle_to_the_first_machine_is_named() {
    let cases: [(Edit<Scene>, &str); _] = [
        (|scene| scene.cluster.status = None, "infrastructure of Cluster c"),
        (|scene| scene.cluster.spec.control_plane_ref = None, "does not name it"),
        (|scene| scene.control_plane.spec.version = "v1.30.0".into(), "only v1.31 and newer"),
        (
            |scene| scene.control_plane.spec.machine_naming = parse("template: fixed"),
            "machineNaming.template",
        ),
        (
            |scene| scene.observed.others = vec![testing::control_plane_machine("old")],
            "Machine old lacks its KubeadmConfig",
        ),
        (|scene| scene.workload().kubeadm_config = Some(Default::default()), "has had machines"),
        (
            |scene| {
                scene.observed.key_pairs = testing::key_pairs(&scene.control_plane);
                scene.observed.others = vec![testing::worker("w")];
                scene.observed.others[0].spec.provider_id = Some("w".into());
            },
            "ControlPlaneLost",
        ),
        (
            |scene| {
                let reference = scene.control_plane.spec.machine_template.spec.infrastructure_ref.clone();
                scene.observed.template = Err(Missing { reference, kind_is_installed: true });
            },
            "VmTemplate a does not exist",
        ),
    ];
    for (obstruct, expected) in cases {
        let mut scene = Scene::new(1);
        obstruct(&mut scene);
        let (story, waits) = scene.settle();
        assert_eq!(story, "");
        assert_has(&waits, expected);
        assert_has(&scene.conditions().get("ScalingUp").unwrap().message, "Scaling up from 0 to 1");
    }
}

#[test]
fn a_users_ca_is_used_and_never_taken_over() {
    let mut scene = Scene::new(1);
    let pair = testing::key_pairs(&scene.cluster).key_pair(Purpose::Cluster, &scene.cluster).unwrap();
    let supplied = testing::secret("c-ca", &[("tls.crt", &pair.certificate), ("tls.key", &pair.key)]);
    scene.observed.key_pairs.0.insert(Purpose::Cluster, supplied.clone());
    assert_eq!(steps(&scene.plan())[0], "generate key pairs for Secrets c-etcd, c-proxy, c-sa");
    assert_eq!(scene.settle().0, "create m1, m1 joins");
    assert_eq!(scene.observed.key_pairs.0[&Purpose::Cluster], supplied);
}

#[test]
fn after_a_restore_in_mid_generation_the_key_pairs_get_ten_minutes_to_come_back() {
    let mut scene = Scene::new(1);
    scene.control_plane = scene.plan().outcome();
    let metadata = &mut scene.control_plane.metadata;
    metadata.uid = Some("restored".into());
    metadata.creation_timestamp = Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(scene.now));
    let mints = |scene: &mut Scene| steps(&scene.plan()).concat().contains("generate key pairs");
    assert!(!mints(&mut scene));
    scene.now += jiff::SignedDuration::from_mins(10);
    assert!(mints(&mut scene));
}

#[test]
fn a_missing_kubeconfig_is_issued() {
    let mut scene = Scene::running(1);
    scene.observed.kubeconfig.kubeconfig = None;
    scene.observed.kubeconfig.authority = scene.observed.key_pairs.0.get(&Purpose::Cluster).cloned();
    assert_has(&steps(&scene.plan()).concat(), "kubeconfig");
}

#[test]
fn no_ca_is_minted_for_a_cluster_that_has_had_machines() {
    let forgettings: [Edit<Scene>; _] =
        [|scene| scene.control_plane.metadata.annotations = None, |scene| scene.observed.replicas.clear()];
    for forget in forgettings {
        let mut scene = Scene::running(1);
        scene.control_plane.status = None;
        scene.observed.workload = Err(Unreachable::NoKubeconfig);
        scene.observed.key_pairs.0.remove(&Purpose::Cluster);
        forget(&mut scene);
        assert_eq!(scene.settle().0, "");
        assert!(!scene.observed.key_pairs.0.contains_key(&Purpose::Cluster));
        assert_has(&scene.conditions().get("CertificatesAvailable").unwrap().message, "Missing: Secret c-ca");
    }
}

#[test]
fn status_and_owners_are_rebuilt_after_a_restore() {
    let mut scene = Scene::running(3);
    let status = scene.control_plane.status.take();
    scene.control_plane.metadata.uid = Some("restored".into());
    for replica in &mut scene.observed.replicas {
        replica.machine.status = None;
        replica.machine.metadata.owner_references = None;
    }
    assert_eq!(scene.settle(), (String::new(), String::new()));
    assert_eq!(scene.control_plane.status, status);
    assert_eq!(owners::controller(&scene.replica("m2").machine).unwrap().uid, "restored");
}

#[test]
fn a_machine_that_has_not_fully_arrived_is_no_reason_to_create_or_delete() {
    let losses: [(Edit<Scene>, &str); _] = [
        (|scene| scene.replica("m2").parts.config = None, "The KubeadmConfig of Machine"),
        (|scene| scene.replica("m2").parts.infrastructure = None, "The Vm of Machine"),
        (|scene| scene.replica("m2").machine.status = None, "has no status yet"),
        (|scene| scene.observed.workload = Err(Unreachable::NoKubeconfig), "WaitingForWorkloadCluster"),
    ];
    for (lose, expected) in losses {
        for replicas in [1, 5] {
            let mut scene = Scene::running(3);
            scene.control_plane.spec.replicas = Some(replicas);
            lose(&mut scene);
            assert_has(&waits(&scene.pass()), expected);
            assert_eq!(scene.log, [""; 0]);
        }
    }
}

#[test]
fn a_machine_that_was_begun_is_finished_under_the_same_name() {
    for done in 0..=3 {
        let mut scene = Scene::new(1);
        scene.pass();
        let name = scene.pass_cut_short(done).unfinished().remove(0);
        assert_eq!(scene.settle().0, "create m1, m1 joins");
        assert_eq!(scene.replica("m1").machine.name(), name);
    }
}

#[test]
fn a_machine_that_was_begun_before_a_restore_is_made_under_another_name() {
    let mut scene = Scene::new(1);
    scene.pass();
    let begun = scene.pass_cut_short(2).unfinished().remove(0);
    scene.control_plane.metadata.uid = Some("restored".into());
    scene.control_plane.set_annotation(keelwright_engine::restore::RESTORE_COMPLETE, "true");
    assert_eq!(scene.settle().0, "create m1, m1 joins");
    assert_ne!(scene.replica("m1").machine.name(), begun);
}

#[test]
fn parts_that_are_unwanted_or_outdated_are_deleted() {
    let edits: [Edit<Scene>; _] =
        [|scene| scene.control_plane.spec.replicas = Some(1), |scene| scene.use_template("b")];
    for edit in edits {
        let mut scene = Scene::running(1);
        scene.control_plane.spec.replicas = Some(3);
        let begun = scene.pass_cut_short(2).unfinished().remove(0);
        edit(&mut scene);
        assert_eq!(scene.settle().1, "");
        let parts = &scene.loose_parts[&begun];
        assert!(parts.config.is_none() && parts.infrastructure.is_none());
        assert_eq!(scene.plan().unfinished(), [""; 0]);
    }
}

#[test]
fn machines_are_named_by_the_template_and_spread_over_failure_domains() {
    let mut scene = Scene::new(5);
    scene.control_plane.spec.machine_naming = parse("template: '{{ .cluster.name }}-x-{{ .random }}'");
    scene.cluster.status.as_mut().unwrap().failure_domains = parse(
        "[{name: a, controlPlane: true}, {name: b, controlPlane: true}, {name: c, controlPlane: true}, {name: w}]",
    );
    let domains = |scene: &Scene| -> String {
        scene
            .observed
            .replicas
            .iter()
            .filter_map(|replica| replica.machine.spec.failure_domain.clone())
            .collect()
    };
    scene.settle();
    assert_eq!(domains(&scene), "abcab");
    assert!(scene.replica("m5").machine.name().starts_with("c-x-"));
    scene.control_plane.spec.replicas = Some(3);
    scene.settle();
    assert_eq!(domains(&scene), "cab");
}

#[test]
fn a_sick_machine_is_named_and_stops_scaling_up_but_not_availability() {
    let mut scene = Scene::running(3);
    scene.power_off("m2");
    scene.control_plane.spec.replicas = Some(5);
    let (story, waits) = scene.settle();
    assert_eq!(story, "");
    assert_has(&waits, "Pod kube-apiserver-m2 does not exist");
    assert!(scene.conditions().is_true("Available") && scene.conditions().is_false("EtcdClusterHealthy"));
    let conditions = &scene.replica("m2").machine.status.as_ref().unwrap().conditions;
    assert_eq!(conditions.get("EtcdMemberHealthy").unwrap().message, "etcd member m2 does not answer");
    assert!(scene.time_to_recheck().as_secs() <= 60, "nothing else would tell that etcd has recovered");
}

#[test]
fn external_etcd_is_never_read_and_gates_nothing() {
    let mut scene = Scene::with_external_etcd(2);
    let supplied = std::mem::take(&mut scene.observed.key_pairs);
    assert_has(&scene.settle().1, "Secret c-etcd does not exist");
    scene.observed.key_pairs.0.extend(supplied.0);
    assert_eq!(scene.settle().0, "create m1, m1 joins, create m2, m2 joins");
    assert_eq!(scene.replica("m1").machine.spec.readiness_gates.len(), 4);

    scene.control_plane.spec.replicas = Some(1);
    assert_eq!(scene.settle().0, "delete m1, m1 is gone");
    assert!(scene.workload().etcd.is_none());
}
