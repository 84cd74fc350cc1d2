//! Other people's controllers, unmodified, from the folder in `KEELWRIGHT_PEERS`.

mod autoscaler;
pub(crate) mod guests;
mod metal3;
mod vsphere;

use std::collections::{BTreeMap, BTreeSet};

use keelwright_harness::fleet::{condition, items, name};
use keelwright_harness::upstream::{Upstream, with_upstream};
use keelwright_harness::{BareCluster, TestPlane, Tethered};
use serde_json::{Value, json};

use self::guests::{Guest, Guests};
use super::install::node::Node;
use super::providers::list;
use crate::manual::{blocks_of, yaml_of};

const CLUSTER: &str = "east";
pub(crate) const VERSIONS: [&str; 2] = ["v1.33.4", "v1.34.3"];
/// What Keelwright writes. The provider may go on writing its own kinds.
const OUR_KINDS: [&str; 6] =
    [" cluster", " machine", " kubeadm", " ip", " inclusterip", " addressreservations"];

/// An infrastructure provider whose hosts are simulated, so that they run nothing.
trait Peer {
    /// The kinds of its objects that must go with the cluster.
    const PARTS: &str;

    fn install(&self, upstream: &Upstream, plane: &TestPlane) -> Vec<Tethered>;

    /// Its published template, with an address pool.
    fn manifests(&self, plane: &TestPlane, usual: &[(&str, &str)], port: &str) -> Vec<Value>;

    /// The hosts that run, by the names of their infrastructure machines.
    fn guests(&self, plane: &TestPlane) -> BTreeMap<String, Guest>;

    /// How many hosts are in use, by the word of the infrastructure itself.
    fn hosts_in_use(&self, plane: &TestPlane) -> usize;
}

fn addresses(plane: &TestPlane) -> BTreeMap<String, String> {
    let all = items(plane, "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io");
    all.iter().map(|address| (name(address).to_owned(), address["spec"]["address"].to_string())).collect()
}

pub(crate) fn is_available(plane: &TestPlane, machines: usize, version: &str) -> bool {
    let all = items(plane, "machines");
    let is_at_work = |object: &Value| {
        condition(object, "Available") == Some("True") && condition(object, "Paused") == Some("False")
    };
    all.len() == machines
        && all.iter().all(|machine| machine["spec"]["version"] == version && is_at_work(machine))
        && items(plane, "clusters").iter().all(is_at_work)
}

pub(crate) fn set_versions(plane: &TestPlane, version: &str) {
    let spec = json!({ "spec": { "version": version } });
    for (kind, patch) in [
        ("kubeadmcontrolplane", spec.clone()),
        ("machinedeployment", json!({ "spec": { "template": spec } })),
    ] {
        plane.kubectl(&format!("patch {kind} {} --type merge -p {patch}", name(&items(plane, kind)[0]))).ok();
    }
}

/// Creates a cluster, upgrades it under a budget, restarts our controllers, and moves, scales and deletes it.
fn runs_a_cluster<P: Peer>(start: impl FnOnce() -> P) {
    with_upstream(|upstream| {
        let (peer, guests) = (&start(), &Guests::start());
        let (first, second) = (&BareCluster::start(), &BareCluster::start());
        let mut nodes = [first, second].map(Node::with_keelwright);
        let (source, target) = (first.plane(), second.plane());
        let _theirs = [source, target].map(|plane| peer.install(upstream, plane));
        let run_until = |what, plane, is_reached: &dyn Fn() -> bool| {
            guests.run_until(what, plane, || peer.guests(plane), is_reached);
        };
        let [old, new] = VERSIONS;
        let usual = [
            ("CLUSTER_NAME", CLUSTER),
            ("KUBERNETES_VERSION", old),
            ("CONTROL_PLANE_MACHINE_COUNT", "1"),
            ("WORKER_MACHINE_COUNT", "1"),
        ];
        source.apply(&list(peer.manifests(source, &usual, &guests.endpoint.port().to_string())));
        run_until("the creation", source, &|| is_available(source, 2, old));

        guests.protect_a_pod();
        set_versions(source, new);
        run_until("a drain that the budget holds up", source, &|| {
            items(source, "machines")
                .iter()
                .any(|machine| machine["status"].to_string().contains(guests::POD))
        });
        assert!(guests.has_the_pod());
        guests.lift_the_protection();
        run_until("the upgrade", source, &|| is_available(source, 2, new) && addresses(source).len() == 2);
        assert!(!guests.has_the_pod());

        let is_ours = |key: &str| OUR_KINDS.iter().any(|kind| key.contains(kind));
        let at_rest = || source.some_writes_at_rest(is_ours, || is_available(source, 2, new));
        let writes = at_rest();
        nodes[0].restart();
        assert_eq!(at_rest(), writes);

        let holdings = |plane| (names(plane, &format!("machines,{}", P::PARTS)), addresses(plane));
        let before = holdings(source);
        first.keelwright("move").arg("--to-kubeconfig").arg(target.kubeconfig()).ok();
        assert_eq!(holdings(source), Default::default());
        run_until("the moved cluster", target, &|| is_available(target, 2, new));
        assert_eq!(holdings(target), before);

        target.kubectl("scale machinedeployments --all --replicas 2").ok();
        run_until("a further worker", target, &|| is_available(target, 3, new));
        assert!(holdings(target).0.is_superset(&before.0));
        assert_eq!(
            (BTreeSet::from_iter(addresses(target).into_values()).len(), peer.hosts_in_use(target)),
            (3, 3)
        );

        target.kubectl("delete clusters --all --wait=false").ok();
        run_until("the deletion", target, &|| {
            items(target, "clusters").is_empty()
                && holdings(target) == Default::default()
                && peer.hosts_in_use(target) == 0
        });
        nodes.iter().for_each(Node::assert_nothing_was_forbidden);
    });
}

pub(crate) fn names(plane: &TestPlane, kinds: &str) -> BTreeSet<String> {
    plane.kubectl(&format!("get {kinds} -o name")).ok().lines().map(str::to_owned).collect()
}
