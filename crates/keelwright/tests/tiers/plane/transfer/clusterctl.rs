//! Cluster API's `clusterctl` against our planes, and moves to and from its own controllers.

use keelwright_harness::BareCluster;
use keelwright_harness::upstream::{Upstream, stand_in_for_cert_manager, with_upstream};

use super::*;

/// One address from each kind of pool. clusterctl follows only owners, so a host of `east` owns the claims, as when a
/// provider makes them, and the IPPool names its Cluster.
fn claim_addresses(plane: &TestPlane) {
    let host = &items(plane, "devmachines -l cluster.x-k8s.io/cluster-name=east")[0];
    let owner = json!({
        "apiVersion": host["apiVersion"], "kind": host["kind"], "name": host["metadata"]["name"], "uid": host["metadata"]["uid"],
    });
    for mut object in keelwright_manifest::yaml::parse_all(POOLS).unwrap() {
        match object["kind"].as_str().unwrap() {
            "IPPool" => object["spec"]["clusterName"] = "east".into(),
            "InClusterIPPool" => {}
            _ => object["metadata"]["ownerReferences"] = json!([owner]),
        }
        plane.apply(&object.to_string());
    }
    wait_for("the claims to be served", || addresses(plane).len() == 2);
}

fn clusterctl_move(upstream: &Upstream, source: &TestPlane, target: &TestPlane) {
    upstream.clusterctl(source, "move --to-kubeconfig").arg(target.kubeconfig()).ok();
    assert_eq!(by_name(source, "cluster-api,secrets", "/kind"), BTreeMap::new());
}

/// Waits until the plane's own controllers have `clusters` available, and compares them with what they were.
fn arrives(plane: &TestPlane, clusters: usize, before: &[BTreeMap<String, Value>; 3]) {
    wait_for("the clusters to be available", || available(plane) == clusters && is_at_work(plane));
    let is_current = |machine: &Value| condition(machine, "UpToDate") == Some("True");
    plane.writes_at_rest(|| items(plane, "machines").iter().all(is_current));
    assert!(holdings(plane) == *before, "machines, addresses or keys have changed");
}

#[test]
#[ignore = "long, upstream"]
fn clusterctl_moves_a_cluster_with_its_addresses_between_two_planes_and_describes_it() {
    with_upstream(|upstream| {
        let (first, second) = (TestPlane::new(), TestPlane::start());
        first.keelwright("up -f -").stdin(&manifest("east", 1)).ok();
        claim_addresses(&first);
        let before = holdings(&first);
        clusterctl_move(upstream, &first, &second);
        arrives(&second, 1, &before);
        clusterctl_move(upstream, &second, &first);
        arrives(&first, 1, &before);
        first.apply(&POOLS.split("---").nth(1).unwrap().replace("node-0", "later"));
        wait_for("a new address", || addresses(&first).len() == 3);
        assert_eq!(addresses(&first)["IPAddress later"], "192.0.2.11");

        let tree = upstream.clusterctl(&first, "describe cluster east --grouping=false").ok();
        for part in before[0].keys() {
            assert!(tree.contains(&part.replace(' ', "/")), "{part} is not in:\n{tree}");
        }
        let kubeconfig = upstream.clusterctl(&first, "get kubeconfig east").ok();
        assert_eq!(kubeconfig.trim(), first.keelwright("get kubeconfig east").ok().trim());
    });
}

#[test]
#[ignore = "long, upstream"]
fn clusterctl_adds_a_further_provider_and_nothing_else() {
    with_upstream(|upstream| {
        let plane = TestPlane::start();
        let listed = || by_name(&plane, "providers -A", "/metadata/namespace");
        let mut expected = listed();
        Upstream::offer_our_core(&plane);
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "widgets" } });
        let components = format!("{namespace}\n---\n{}", widget_crd("v1", true));
        Upstream::offer(
            &plane,
            ["infrastructure-widget", "widget", "InfrastructureProvider"],
            "v1.0.0",
            &components,
        );
        stand_in_for_cert_manager(&plane);

        upstream.clusterctl(&plane, "init --infrastructure widget").ok();
        expected.insert("Provider infrastructure-widget".into(), "widgets".into());
        assert_eq!(listed(), expected);
    });
}

#[test]
#[ignore = "long, upstream"]
fn clusters_move_from_cluster_apis_controllers_and_back_with_either_command() {
    with_upstream(|upstream| {
        let (bare, ours) = (BareCluster::start(), TestPlane::start());
        let _controllers = (upstream.install(&bare), bare.run_providers());
        let theirs = bare.plane();
        theirs.apply(&[manifest("east", 1), CLASS.replace("replicas: 3", "replicas: 1")].join("---\n"));
        wait_for("the clusters to be made", || available(theirs) == 2);
        claim_addresses(theirs);
        wait_for("every Machine to have its Node", || {
            by_name(theirs, "machines", "/status/nodeRef").values().filter(|node| node.is_object()).count()
                == 4
        });
        let before = holdings(theirs);

        bare.keelwright("move").arg("--to-kubeconfig").arg(ours.kubeconfig()).ok();
        assert_eq!(by_name(theirs, "cluster-api,secrets", "/kind"), BTreeMap::new());
        arrives(&ours, 2, &before);

        move_to(&ours, theirs, "").ok();
        arrives(theirs, 2, &before);
        clusterctl_move(upstream, theirs, &ours);
        arrives(&ours, 2, &before);

        // clusterctl wants each of the source's providers in the target, whether or not it is in use.
        let refused = upstream.clusterctl(&ours, "move --to-kubeconfig").arg(theirs.kubeconfig());
        refused.fails_with(&["infrastructure-openstack not found in the target"]);
        ours.kubectl("delete providers --all -n keelwright-system").ok();
        clusterctl_move(upstream, &ours, theirs);
        arrives(theirs, 2, &before);
    });
}
