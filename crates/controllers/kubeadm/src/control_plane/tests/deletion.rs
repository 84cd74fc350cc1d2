//! Deleting the whole control plane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_engine::Unreachable;

use super::*;

fn deleting(mut scene: Scene) -> Scene {
    scene.control_plane.metadata.deletion_timestamp = Some(Time(scene.now));
    scene.observed.workload = Err(Unreachable::NoKubeconfig);
    scene
}

#[test]
fn machines_go_after_the_workers_of_a_deleted_cluster_and_need_no_etcd() {
    let mut scene = deleting(Scene::running(3));
    scene.cluster.metadata.deletion_timestamp = Some(Time(scene.now));
    scene.observed.others = vec![testing::worker("w")];
    assert_eq!(
        scene.settle(),
        (String::new(), "WaitingForWorkersDeletion: Workers go first: Machine w\n".into())
    );
    assert!(scene.conditions().is_true("Deleting") && !scene.plan().releases());

    scene.observed.others.clear();
    assert_eq!(scene.settle().0, "delete m1, delete m2, delete m3, m1 is gone, m2 is gone, m3 is gone");
    assert!(scene.plan().releases());
}

#[test]
fn workers_that_nobody_is_deleting_are_not_waited_for() {
    let mut scene = deleting(Scene::running(1));
    scene.observed.others = vec![testing::worker("w")];
    assert_eq!(scene.settle().0, "delete m1, m1 is gone");
}

#[test]
fn deletion_finishes_from_any_point_of_a_creation() {
    for done in 0..=3 {
        let mut scene = Scene::new(1);
        scene.pass();
        scene.pass_cut_short(done);
        let mut scene = deleting(scene);
        let only_secrets_are_left = scene.plan().waits()[0].reason == "WaitingForSecretDeletion";
        assert_eq!(only_secrets_are_left, done == 0);
        scene.settle();
        assert!(scene.plan().releases() && scene.observed.replicas.is_empty());
        assert!(
            scene.loose_parts.values().all(|parts| parts.config.is_none() && parts.infrastructure.is_none())
        );
    }
}

#[test]
fn orphaned_machines_survive_and_lose_the_hook() {
    let mut scene = deleting(Scene::running(1));
    scene.control_plane.metadata.finalizers = Some(vec!["orphan".into()]);
    assert_eq!((steps(&scene.plan()).len(), scene.plan().releases()), (0, false));

    scene.control_plane.metadata.finalizers = None;
    let mut orphan = scene.observed.replicas.remove(0).machine;
    owners::remove(&mut orphan, &scene.control_plane);
    let unhook = format!("update Machine {} (metadata.annotations.{KCP_CLEANUP_HOOK})", orphan.key());
    scene.observed.others = vec![orphan];
    assert_eq!((steps(&scene.plan()), scene.plan().releases()), (vec![unhook], true));
}

#[test]
fn the_control_plane_of_a_protected_cluster_loses_nothing_to_a_deletion_that_got_past_admission() {
    let mut scene = deleting(Scene::running(1));
    scene.cluster.set_annotation(keelwright_api::annotations::DELETION_PROTECTION, "");
    let plan = scene.plan();
    assert_eq!(
        (steps(&plan).len(), plan.releases(), plan.waits()[0].reason.as_str()),
        (0, false, "DeletionProtected")
    );
}

#[test]
fn the_secrets_that_only_the_control_plane_owns_go_before_its_finalizer() {
    let mut scene = deleting(Scene::new(1));
    let [mut own, mut shared, supplied] = ["c-ca", "c-sa", "c-etcd"].map(|name| testing::secret(name, &[]));
    let mut kubeconfig = testing::secret("c-kubeconfig", &[]);
    for secret in [&mut own, &mut shared, &mut kubeconfig] {
        owners::set_controller(secret, &scene.control_plane);
    }
    owners::add(&mut shared, &scene.cluster);
    let wanted = [&kubeconfig, &own].map(|secret| format!("delete Secret {}", secret.key()));
    scene.observed.kubeconfig.kubeconfig = Some(kubeconfig);
    scene.observed.key_pairs.0 =
        keelwright_contract::secrets::Purpose::ALL.into_iter().zip([own, shared, supplied]).collect();
    assert_eq!((steps(&scene.plan()), scene.plan().releases()), (wanted.to_vec(), false));

    scene.observed.kubeconfig.kubeconfig = None;
    scene.observed.key_pairs.0.pop_first();
    assert!(scene.plan().releases());
}
