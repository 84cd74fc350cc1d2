//! Taking over from Cluster API's own controllers, and handing back to them.

use std::collections::BTreeSet;

use keelwright_harness::fleet::{available, condition, is_at_work, items, manifest};
use keelwright_harness::upstream::with_upstream;
use keelwright_harness::{BareCluster, TestPlane, wait_for};
use serde_json::{Value, json};

use super::node::Node;
use super::takeover::take_over;
use super::{ALL_ADDRESSES, CLUSTER, POOLS};

const RESOURCE_SET: &str = include_str!("../../../../../../examples/resource-set.yaml");
const LASTING: &str = "machines,machinesets,machinedeployments,machinehealthchecks,kubeadmcontrolplanes,kubeadmconfigs,\
                       kubeadmconfigtemplates,devmachines,devmachinetemplates,devclusters,clusterresourcesetbindings";

/// What no switch may replace or change.
fn holdings(plane: &TestPlane) -> BTreeSet<String> {
    let describe = |object: Value| {
        let Value::Object(metadata) = &object["metadata"] else { return String::new() };
        let secret = keelwright_pki::sha256_hex(object["data"].to_string());
        let values =
            json!([metadata["uid"], object["spec"]["address"], metadata.get("deletionTimestamp"), secret]);
        format!("{} {} {values}", object["kind"], metadata["name"])
    };
    items(plane, &format!("{LASTING},{ALL_ADDRESSES},secrets")).into_iter().map(describe).collect()
}

/// A MachineDeployment writes this condition only when its verdict changes, so it may be of an earlier generation.
fn is_up_to_date(machine: &Value) -> bool {
    let mut conditions = machine["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "UpToDate" && condition["status"] == "True")
}

fn settles(plane: &TestPlane, machines: usize) {
    let is_settled = || {
        let (all, demo) = (items(plane, "machines"), plane.get("cluster demo"));
        let is_fine = |machine| condition(machine, "Available") == Some("True") && is_up_to_date(machine);
        all.len() == machines
            && all.iter().all(is_fine)
            && condition(&demo, "TopologyReconciled") == Some("True")
            && available(plane) == 2
            && is_at_work(plane)
    };
    wait_for("the clusters to settle", is_settled);
    plane.writes_at_rest(is_settled);
}

/// Moves every Machine from one label to another, which shows that each owner's controller has taken it up.
fn relabel(plane: &TestPlane, from: &str, to: &str) {
    let metadata = json!({ "metadata": { "labels": { from: null, to: "" } } });
    let patch = |what: &str, spec: Value| {
        let patch = json!({ "spec": spec });
        wait_for("the webhooks", || {
            plane.kubectl(&format!("patch {what} --type merge -p {patch}")).succeeds()
        });
    };
    patch("kubeadmcontrolplane east-control-plane", json!({ "machineTemplate": metadata }));
    patch("machinedeployment east-workers", json!({ "template": metadata }));
    let mut topology = plane.get("cluster demo")["spec"]["topology"].take();
    topology["controlPlane"]["metadata"] = metadata["metadata"].clone();
    topology["workers"]["machineDeployments"][0]["metadata"] = json!({ "labels": { to: "" } });
    patch("cluster demo", json!({ "topology": topology }));
    wait_for(&format!("every Machine to have the label {to}, and not {from}"), || {
        items(plane, &format!("machines -l !{to}")).is_empty()
            && items(plane, &format!("machines -l {from}")).is_empty()
    });
}

/// Their last word would stand for ever.
fn has_no_status_of_theirs(plane: &TestPlane) {
    for object in items(plane, &format!("clusters,clusterclasses,clusterresourcesets,{LASTING}")) {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let is_live =
            conditions.all(|condition| condition["observedGeneration"] == object["metadata"]["generation"]);
        let mut older =
            object["status"]["deprecated"]["v1beta1"]["conditions"].as_array().into_iter().flatten();
        assert!(
            is_live && older.all(|condition| condition["status"] == "True"),
            "{} {}",
            object["kind"],
            object["status"]
        );
    }
}

fn keeps(plane: &TestPlane, before: &BTreeSet<String>) {
    let now = holdings(plane);
    let changes = Vec::from_iter(before.symmetric_difference(&now));
    assert!(changes.is_empty(), "{changes:#?}");
}

fn stop(cluster: &BareCluster) {
    let deployments = items(cluster.plane(), "deployments -A -l clusterctl.cluster.x-k8s.io");
    for namespace in
        deployments.iter().map(|deployment| deployment["metadata"]["namespace"].as_str().unwrap())
    {
        cluster.kubectl(&format!("scale deployments --all --replicas 0 -n {namespace}")).ok();
    }
    wait_for("their pods to go", || cluster.names("pods -A -l cluster.x-k8s.io/provider").is_empty());
}

#[test]
#[ignore = "long, upstream"]
fn clusters_are_taken_over_and_handed_back_and_no_machine_is_replaced() {
    with_upstream(|upstream| {
        let cluster = &BareCluster::start();
        let (plane, node) = (cluster.plane(), &mut Node::of(cluster));
        let (managers, infrastructure) = (upstream.install(cluster), cluster.run_providers());
        let class_based = CLUSTER.replace("general\n          replicas: 3", "general\n          replicas: 1");
        plane.apply(&[&manifest("east", 1), &class_based, POOLS, RESOURCE_SET].join("---\n"));
        let selector = &items(plane, "clusterresourcesets")[0]["spec"]["clusterSelector"]["matchLabels"];
        plane
            .kubectl(&format!(
                "patch cluster east --type merge -p {}",
                json!({ "metadata": { "labels": selector } })
            ))
            .ok();
        settles(plane, 6);
        relabel(plane, "none", "first");
        let made_by_them = holdings(plane);

        cluster.keelwright("install").fails_with(&["6 Machine,", "still run: Deployment "]);
        stop(cluster);
        cluster.keelwright("install").fails_with(&["still run: whatever answers for"]);
        drop((managers, infrastructure));
        let report = cluster.keelwright("install --dry-run").exits_with(0).1;
        assert!(
            report.contains("control-plane-kubeadm v1.") && !report.contains("Not supported"),
            "{report}"
        );
        node.during(cluster.keelwright("install"));
        relabel(plane, "first", "second");
        settles(plane, 6);
        keeps(plane, &made_by_them);
        has_no_status_of_theirs(plane);

        cluster
            .kubectl(
                "scale kubeadmcontrolplane/east-control-plane machinedeployment/east-workers --replicas 3",
            )
            .ok();
        settles(plane, 10);
        let made_by_both = holdings(plane);
        assert!(made_by_both.is_superset(&made_by_them));

        node.during(cluster.keelwright("uninstall --hand-back --yes"));
        node.assert_clean_exits(2);
        let controllers = (upstream.install(cluster), cluster.run_providers());
        relabel(plane, "second", "third");
        settles(plane, 10);
        keeps(plane, &made_by_both);
        cluster.kubectl("scale machinedeployment/east-workers --replicas 2").ok();
        settles(plane, 9);
        let left_by_them = holdings(plane);

        stop(cluster);
        drop(controllers);
        let _run = take_over(cluster, "--identity infrastructure");
        relabel(plane, "third", "fourth");
        settles(plane, 9);
        keeps(plane, &left_by_them);
        has_no_status_of_theirs(plane);
        cluster.kubectl("delete clusters --all --timeout 3m").ok();
        wait_for("their parts to go", || {
            items(plane, "machines,machinesets,machinedeployments,secrets").is_empty()
        });
    });
}
