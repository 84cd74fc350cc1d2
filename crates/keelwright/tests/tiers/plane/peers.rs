//! Other people's controllers, unmodified, from the folder in `KEELWRIGHT_PEERS`.

mod autoscaler;
mod guests;
mod metal3;
mod vsphere;

use std::collections::{BTreeMap, BTreeSet};

use keelwright_harness::fleet::{condition, items, name};
use keelwright_harness::upstream::{Upstream, with_upstream};
use keelwright_harness::{BareCluster, TestPlane, Tethered, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use self::guests::{Guest, Guests};
use super::providers::list;

const CLUSTER: &str = "east";
const VERSIONS: [&str; 2] = ["v1.33.4", "v1.34.3"];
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

struct Site {
    ours: Tethered,
    _theirs: Vec<Tethered>,
    cluster: BareCluster,
}

impl Site {
    fn start(upstream: &Upstream, peer: &impl Peer) -> Self {
        let cluster = BareCluster::start();
        let ours = cluster.run_with_webhooks(&cluster.plane().kubeconfig(), "fleet,topology,kubeadm,ipam");
        Self { ours, _theirs: peer.install(upstream, cluster.plane()), cluster }
    }
}

/// The blocks in one language of a page in `docs/providers`.
fn blocks_of(page: &str, language: &str) -> Vec<String> {
    let text =
        std::fs::read_to_string(format!("{}/../../docs/providers/{page}.md", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    let blocks = text.split("```").filter_map(|part| part.strip_prefix(language)?.strip_prefix('\n'));
    blocks.map(str::to_owned).collect()
}

fn yaml_of<const N: usize>(page: &str) -> [Value; N] {
    Vec::from_iter(blocks_of(page, "yaml").iter().map(|block| yaml::parse(block).unwrap()))
        .try_into()
        .unwrap()
}

fn addresses(plane: &TestPlane) -> BTreeMap<String, String> {
    let all = items(plane, "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io");
    all.iter().map(|address| (name(address).to_owned(), address["spec"]["address"].to_string())).collect()
}

/// Lets the hosts boot, until `is_reached`. It gives up only when the Machines have stopped changing.
fn run_until(
    what: &str,
    peer: &impl Peer,
    guests: &Guests,
    plane: &TestPlane,
    is_reached: impl Fn() -> bool,
) {
    let phases = || plane.kubectl("get machines -o jsonpath={.items[*].status.phase}").ok();
    while !is_reached() {
        let before = phases();
        wait_for(what, || {
            guests.follow(plane, &peer.guests(plane));
            is_reached() || phases() != before
        });
    }
}

fn is_available(plane: &TestPlane, machines: usize, version: &str) -> bool {
    let all = items(plane, "machines");
    let is_at_work = |object: &Value| {
        condition(object, "Available") == Some("True") && condition(object, "Paused") == Some("False")
    };
    all.len() == machines
        && all.iter().all(|machine| machine["spec"]["version"] == version && is_at_work(machine))
        && items(plane, "clusters").iter().all(is_at_work)
}

fn set_versions(plane: &TestPlane, version: &str) {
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
        let (mut first, second) = (Site::start(upstream, peer), Site::start(upstream, peer));
        let (source, target) = (first.cluster.plane(), second.cluster.plane());
        let [old, new] = VERSIONS;
        let usual = [
            ("CLUSTER_NAME", CLUSTER),
            ("KUBERNETES_VERSION", old),
            ("CONTROL_PLANE_MACHINE_COUNT", "1"),
            ("WORKER_MACHINE_COUNT", "1"),
        ];
        source.apply(&list(peer.manifests(source, &usual, &guests.port.to_string())));
        run_until("the creation", peer, guests, source, || is_available(source, 2, old));

        guests.protect_a_pod();
        set_versions(source, new);
        run_until("a drain that the budget holds up", peer, guests, source, || {
            items(source, "machines")
                .iter()
                .any(|machine| machine["status"].to_string().contains(guests::POD))
        });
        assert!(guests.has_the_pod());
        guests.lift_the_protection();
        run_until("the upgrade", peer, guests, source, || {
            is_available(source, 2, new) && addresses(source).len() == 2
        });
        assert!(!guests.has_the_pod());

        let is_ours = |key: &str| OUR_KINDS.iter().any(|kind| key.contains(kind));
        let at_rest = || source.some_writes_at_rest(is_ours, || is_available(source, 2, new));
        let writes = at_rest();
        first.ours.restart();
        wait_for("our webhooks", || {
            source.kubectl("annotate clusters --all a=b --dry-run=server").succeeds()
        });
        assert_eq!(at_rest(), writes);

        let holdings = |plane| (names(plane, &format!("machines,{}", P::PARTS)), addresses(plane));
        let before = holdings(source);
        first.cluster.keelwright("move").arg("--to-kubeconfig").arg(target.kubeconfig()).ok();
        assert_eq!(holdings(source), Default::default());
        run_until("the moved cluster", peer, guests, target, || is_available(target, 2, new));
        assert_eq!(holdings(target), before);

        target.kubectl("scale machinedeployments --all --replicas 2").ok();
        run_until("a further worker", peer, guests, target, || is_available(target, 3, new));
        assert!(holdings(target).0.is_superset(&before.0));
        assert_eq!(
            (BTreeSet::from_iter(addresses(target).into_values()).len(), peer.hosts_in_use(target)),
            (3, 3)
        );

        target.kubectl("delete clusters --all --wait=false").ok();
        run_until("the deletion", peer, guests, target, || {
            items(target, "clusters").is_empty()
                && holdings(target) == Default::default()
                && peer.hosts_in_use(target) == 0
        });
    });
}

fn names(plane: &TestPlane, kinds: &str) -> BTreeSet<String> {
    plane.kubectl(&format!("get {kinds} -o name")).ok().lines().map(str::to_owned).collect()
}
