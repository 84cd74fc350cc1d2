//! Deleting the whole control plane.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_engine::Unreachable;

use super::*;

fn deleting(mut fixture: Fixture) -> Fixture {
    fixture.control_plane.metadata.deletion_timestamp = Some(Time(fixture.now));
    fixture.observed.workload = Err(Unreachable::NoKubeconfig);
    fixture
}

#[test]
fn machines_go_after_the_workers_of_a_deleted_cluster_and_need_no_etcd() {
    let mut fixture = deleting(Fixture::running(3));
    fixture.cluster.metadata.deletion_timestamp = Some(Time(fixture.now));
    fixture.observed.others = vec![testing::worker("w")];
    assert_eq!(
        fixture.settle(),
        (String::new(), "WaitingForWorkersDeletion: Workers go first: Machine w\n".into())
    );
    assert!(fixture.conditions().is_true("Deleting") && !fixture.plan().releases());

    fixture.observed.others.clear();
    assert_eq!(fixture.settle().0, "delete m1, delete m2, delete m3, m1 is gone, m2 is gone, m3 is gone");
    assert!(fixture.plan().releases());
}

#[test]
fn workers_that_nobody_is_deleting_are_not_waited_for() {
    let mut fixture = deleting(Fixture::running(1));
    fixture.observed.others = vec![testing::worker("w")];
    assert_eq!(fixture.settle().0, "delete m1, m1 is gone");
}

#[test]
fn deletion_finishes_from_any_point_of_a_creation() {
    for done in 0..=3 {
        let mut fixture = Fixture::new(1);
        fixture.reconcile();
        fixture.reconcile_partly(done);
        let mut fixture = deleting(fixture);
        let only_secrets_are_left = fixture.plan().waits()[0].reason == "WaitingForSecretDeletion";
        assert_eq!(only_secrets_are_left, done == 0);
        fixture.settle();
        assert!(fixture.plan().releases() && fixture.observed.replicas.is_empty());
        assert!(
            fixture
                .loose_parts
                .values()
                .all(|parts| parts.config.is_none() && parts.infrastructure.is_none())
        );
    }
}

#[test]
fn orphaned_machines_survive_and_lose_the_hook() {
    let mut fixture = deleting(Fixture::running(1));
    fixture.control_plane.metadata.finalizers = Some(vec!["orphan".into()]);
    assert_eq!((steps(&fixture.plan()).len(), fixture.plan().releases()), (0, false));

    fixture.control_plane.metadata.finalizers = None;
    let mut orphan = fixture.observed.replicas.remove(0).machine;
    owners::remove(&mut orphan, &fixture.control_plane);
    let unhook = format!("update Machine {} (metadata.annotations.{KCP_CLEANUP_HOOK})", orphan.key());
    fixture.observed.others = vec![orphan];
    assert_eq!((steps(&fixture.plan()), fixture.plan().releases()), (vec![unhook], true));
}

#[test]
fn the_control_plane_of_a_protected_cluster_loses_nothing_to_a_deletion_that_got_past_admission() {
    let mut fixture = deleting(Fixture::running(1));
    fixture.cluster.set_annotation(keelwright_api::annotations::DELETION_PROTECTION, "");
    let plan = fixture.plan();
    assert_eq!(
        (steps(&plan).len(), plan.releases(), plan.waits()[0].reason.as_str()),
        (0, false, "DeletionProtected")
    );
}

#[test]
fn the_secrets_that_only_the_control_plane_owns_go_before_its_finalizer() {
    let mut fixture = deleting(Fixture::new(1));
    let [mut own, mut shared, supplied] = ["c-ca", "c-sa", "c-etcd"].map(|name| testing::secret(name, &[]));
    let mut kubeconfig = testing::secret("c-kubeconfig", &[]);
    for secret in [&mut own, &mut shared, &mut kubeconfig] {
        owners::set_controller(secret, &fixture.control_plane);
    }
    owners::add(&mut shared, &fixture.cluster);
    let wanted = [&kubeconfig, &own].map(|secret| format!("delete Secret {}", secret.key()));
    fixture.observed.kubeconfig.kubeconfig = Some(kubeconfig);
    fixture.observed.key_pairs.0 =
        keelwright_contract::secrets::Purpose::ALL.into_iter().zip([own, shared, supplied]).collect();
    assert_eq!((steps(&fixture.plan()), fixture.plan().releases()), (wanted.to_vec(), false));

    fixture.observed.kubeconfig.kubeconfig = None;
    fixture.observed.key_pairs.0.pop_first();
    assert!(fixture.plan().releases());
}
