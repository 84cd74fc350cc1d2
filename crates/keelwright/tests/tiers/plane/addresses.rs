//! Address pools on a real API server: admission, the garbage collector, and processes that race and die.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use keelwright_harness::crowd::{
    controller_writes, create_claims, plane_with_a_pool, used, wait_until_served, worker,
};
use keelwright_harness::fleet::items;
use keelwright_harness::{TestPlane, shared, wait_for};
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../../../examples/address-pool.yaml");
const ADDRESSES: &str = "ipaddresses.ipam.cluster.x-k8s.io";
const ALL_ADDRESSES: &str = "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io";

fn crowd_size() -> u64 {
    if std::env::var_os("KEELWRIGHT_LONG").is_some() { 500 } else { 100 }
}

fn addresses(plane: &TestPlane, namespace: &str) -> Vec<Value> {
    let all = items(plane, &format!("{ALL_ADDRESSES} -n {namespace}"));
    all.iter().map(|address| address["spec"]["address"].clone()).collect()
}

#[test]
fn pools_in_use_are_guarded_and_still_go_with_their_cluster_or_namespace() {
    let plane = TestPlane::start();
    let kubectl = |arguments: &str| plane.kubectl(&format!("-n site {arguments}"));
    let patch = |what: &str, spec: Value| {
        kubectl(&format!("patch {what} --type merge -p")).arg(json!({ "spec": spec }).to_string())
    };
    kubectl("create namespace site").ok();
    kubectl("apply -f -").stdin(EXAMPLE).ok();
    wait_for("the example's addresses", || addresses(&plane, "site") == ["192.0.2.10", "198.51.100.20"]);

    kubectl("delete inclusterippool nodes").fails_with(&["1 address in use", "IPAddressClaim site/node-0"]);
    kubectl("delete ippool provisioning").fails_with(&["1 address in use", "IPClaim site/host-0"]);
    patch("inclusterippool nodes", json!({ "addresses": ["192.0.2.11"] }))
        .fails_with(&["192.0.2.10", "node-0"]);
    patch("inclusterippool nodes", json!({ "gateway": "2001:db8::1" })).fails_with(&["spec.gateway"]);
    patch("inclusterippool nodes", json!({ "gateway": "192.0.3.1" })).ok();
    for (what, change) in [
        (&*format!("{ADDRESSES} node-0"), json!({ "address": "192.0.2.11" })),
        ("m3ipaddress provisioning-198-51-100-20", json!({ "address": "198.51.100.21" })),
        ("ipaddressclaim node-0", json!({ "poolRef": { "name": "other" } })),
        ("ipclaim host-0", json!({ "pool": { "name": "other" } })),
        ("ippool provisioning", json!({ "namePrefix": "other" })),
        ("ippool provisioning", json!({ "allocationStrategy": "random" })),
    ] {
        patch(what, change).fails_with(&["cannot be changed"]);
    }

    let spec = json!({ "addresses": ["198.51.100.0/24"], "prefix": 24 });
    let (version, metadata) = ("ipam.cluster.x-k8s.io/v1alpha2", json!({ "name": "wide" }));
    let wide =
        json!({ "apiVersion": version, "kind": "GlobalInClusterIPPool", "metadata": metadata, "spec": spec });
    let (_, warning) = kubectl("apply -f -").stdin(&wide.to_string()).exits_with(0);
    assert!(warning.contains("GlobalInClusterIPPool wide overlaps IPPool site/provisioning"), "{warning}");
    kubectl("delete globalinclusterippool wide").ok();

    let infrastructure =
        json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevCluster", "name": "bare" });
    let (metadata, spec) = (json!({ "name": "bare" }), json!({ "infrastructureRef": infrastructure }));
    let cluster = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": metadata, "spec": spec });
    kubectl("apply -f -").stdin(&cluster.to_string()).ok();
    patch("ippool provisioning", json!({ "clusterName": "bare" })).ok();
    let owners = || plane.get("-n site ippool provisioning")["metadata"]["ownerReferences"].take();
    wait_for("the Cluster to own its pool", || owners().is_array());
    kubectl("patch ipclaim host-0 --type merge -p")
        .arg(json!({ "metadata": { "ownerReferences": owners() } }).to_string())
        .ok();
    kubectl("delete cluster bare --wait=false").ok();
    wait_for("the pool to go with its Cluster", || {
        items(&plane, "-n site ippools,ipclaims,m3ipaddresses").is_empty()
    });

    kubectl("apply -f -").stdin(EXAMPLE).ok();
    wait_for("the addresses to be given again", || addresses(&plane, "site").len() == 2);
    kubectl("delete namespace site --wait=false").ok();
    wait_for("the namespace to go", || kubectl("get namespace site --ignore-not-found").ok().is_empty());
    wait_for("the ledger to be empty", || items(&plane, "addressreservations").is_empty());
}

#[test]
#[ignore = "shared"]
fn upstreams_samples_are_served() {
    let samples = shared("reference/manifests/ipam");
    let plane = TestPlane::start();
    for sample in std::fs::read_dir(samples).unwrap() {
        let text = std::fs::read_to_string(sample.unwrap().path()).unwrap();
        plane.apply(&text.replace("${NAMESPACE}", "metal3"));
    }
    wait_for("the in-cluster claim's address", || addresses(&plane, "default") == ["10.0.0.2"]);
    wait_for("both claims on the IPPool to be served", || {
        let given = addresses(&plane, "metal3");
        ["192.168.0.10", "192.168.0.11"].iter().all(|address| given.contains(&json!(address)))
    });
}

#[test]
#[ignore = "slow"]
fn a_claim_takes_at_most_five_writes() {
    let (plane, count) = (plane_with_a_pool(), crowd_size());
    let before = controller_writes(&plane);
    create_claims(&plane, count).ok();
    let _worker = worker(&plane);
    wait_until_served(&plane, count);
    let writes = controller_writes(&plane) - before;
    assert!(
        (4 * count..=5 * count).contains(&writes),
        "{writes} writes for {count} claims: {:?}",
        plane.writes()
    );
}

#[test]
#[ignore = "slow"]
fn two_processes_that_are_killed_at_random_neither_double_nor_leak_an_address() {
    let (plane, count) = (plane_with_a_pool(), crowd_size());
    let mut workers = [worker(&plane), worker(&plane)];
    let (dice, mut kills) = (RandomState::new(), 0_u64);
    // A process is killed once the pool has moved on, so that even a slow machine makes progress.
    let mut kill_until = |goal: u64| {
        while used(&plane) != Some(goal) {
            let before = controller_writes(&plane);
            wait_for("progress", || controller_writes(&plane) > before + 10 || used(&plane) == Some(goal));
            let roll = dice.hash_one(kills);
            std::thread::sleep(Duration::from_millis(roll % 200));
            workers[(roll >> 32) as usize % 2] = worker(&plane);
            kills += 1;
        }
        kills
    };

    let creating = create_claims(&plane, count);
    let creating = std::thread::spawn(|| creating.ok());
    let while_allocating = kill_until(count);
    creating.join().unwrap();
    wait_until_served(&plane, count);
    let pairs = |what: &str, claim: &str| -> Vec<(String, String)> {
        let pair =
            |item: &Value| (item["spec"]["address"].to_string(), item["spec"][claim]["name"].to_string());
        let mut pairs: Vec<_> = items(&plane, what).iter().map(pair).collect();
        pairs.sort();
        pairs
    };
    let given = pairs(ADDRESSES, "claimRef");
    let distinct: BTreeSet<_> = given.iter().map(|(address, _)| address).collect();
    assert_eq!((given.len() as u64, distinct.len() as u64), (count, count));
    wait_for("the ledger to match the addresses", || pairs("addressreservations", "claim") == given);

    let deleting = plane.kubectl("delete ipaddressclaims --all --wait=false");
    let deleting = std::thread::spawn(|| deleting.ok());
    let in_all = kill_until(0);
    deleting.join().unwrap();
    wait_for("nothing to be left", || {
        items(&plane, &format!("ipaddressclaims,{ADDRESSES},addressreservations")).is_empty()
    });
    eprintln!("{count} claims: {while_allocating} kills while allocating, {in_all} in all");
}
