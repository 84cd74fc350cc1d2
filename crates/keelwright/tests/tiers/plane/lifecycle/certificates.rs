//! The plane's own certificates, near their end and past it.

use std::fs;
use std::time::Duration;

use keelwright_harness::{TestPlane, wait_for};
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};

use super::{assert_finds, assert_nothing_is_wrong, assert_runs_once, pids, store, stored};

const CHECK: &str = "plane-certificates";

/// Gives the API server a certificate for etcd that lasts only so long.
fn shorten(plane: &TestPlane, validity: Duration) {
    let path = |name| plane.home().join("pki").join(name);
    let [certificate, key] =
        ["etcd-ca.crt", "etcd-ca.key"].map(|name| fs::read_to_string(path(name)).unwrap());
    let leaf = Leaf {
        common_name: "kube-apiserver",
        organizations: &[],
        hosts: &[],
        usage: Usage::Client,
        algorithm: KeyAlgorithm::EcdsaP256,
        validity,
    };
    let pair = Authority::load(&certificate, &key).unwrap().issue(&leaf).unwrap();
    fs::write(path("etcd-client.key"), pair.key).unwrap();
    fs::write(path("etcd-client.crt"), pair.certificate).unwrap();
}

#[test]
#[ignore = "slow"]
fn a_running_plane_renews_its_certificates_and_keeps_the_users_namespace() {
    let plane = TestPlane::start();
    plane.kubectl("config set-context --current --namespace kube-public").ok();
    store(&plane, "kept");
    let (before, earlier_kubeconfig) = (pids(&plane), plane.scratch("earlier"));
    fs::copy(plane.kubeconfig(), &earlier_kubeconfig).unwrap();

    shorten(&plane, Duration::from_hours(24));
    wait_for("every child to run with new certificates", || {
        plane.status().children.iter().all(|child| child.ready && !before.contains(&child.pid.unwrap()))
    });
    assert_eq!(plane.status().supervisor_pid, Some(before[0]));
    assert_runs_once(&plane);
    assert_nothing_is_wrong(&plane);
    assert_eq!(stored(&plane), ["kept"]);
    assert!(fs::read(plane.kubeconfig()).unwrap() != fs::read(&earlier_kubeconfig).unwrap());
    plane.kubectl("get configmap kept --kubeconfig").arg(earlier_kubeconfig).ok();
}

#[test]
#[ignore = "long"]
fn certificates_that_ended_or_were_lost_while_the_plane_was_stopped_are_reported_with_their_remedy() {
    let plane = TestPlane::start();
    store(&plane, "kept");
    let end = || shorten(&plane, Duration::ZERO);
    let lose = || fs::remove_file(plane.home().join("pki/ca.crt")).unwrap();
    for (damage, problem) in [(&end as &dyn Fn(), "Its certificates ended"), (&lose, "ca.crt")] {
        plane.keelwright("plane stop").ok();
        damage();
        assert_finds(&plane, CHECK, &[problem, "keelwright plane start"]);
        plane.keelwright("plane start").ok();
        assert_nothing_is_wrong(&plane);
        assert_eq!(stored(&plane), ["kept"]);
    }
}
