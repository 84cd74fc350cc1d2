//! Manifests in older API versions, which the real API server has our webhook convert.

use std::collections::BTreeSet;
use std::time::Duration;

use keelwright_harness::{TestPlane, shared, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use super::providers::list;

const CLASS: &str = include_str!("../../../../../examples/class-in-memory.yaml");
const PLAIN: &str = include_str!("older_versions/plain.yaml");
const OPENSTACK_CLASS: &str = include_str!("older_versions/openstack-class.yaml");

fn machines(plane: &TestPlane) -> BTreeSet<String> {
    plane
        .kubectl("get machines -o jsonpath={.items[*].metadata.name}")
        .ok()
        .split_whitespace()
        .map(Into::into)
        .collect()
}

/// The Machines that `plan` says the manifests would replace.
fn foreseen(plane: &TestPlane, manifests: &str) -> BTreeSet<String> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().unwrap().iter()
    }
    let plan = plane.keelwright("plan -f - -o json").stdin(manifests).json();
    let rollouts = items(&plan["clusters"]).flat_map(|cluster| items(&cluster["rollouts"]));
    rollouts
        .flat_map(|rollout| items(&rollout["machines"]))
        .map(|one| one["name"].as_str().unwrap().into())
        .collect()
}

/// Whether `live` has every field as the manifest spells it, which is what GitOps tools ask.
fn has(live: &Value, written: &Value) -> bool {
    match written {
        Value::Object(fields) => fields.iter().all(|(name, field)| has(&live[name], field)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| has(&live[index], item)),
        _ => live == written,
    }
}

#[test]
fn a_v1beta1_cluster_runs_reads_back_as_written_and_is_rewritten_in_v1beta2_without_a_rollout() {
    let plane = TestPlane::start();
    let (_, warnings) = plane.kubectl("apply --server-side -f -").stdin(PLAIN).exits_with(0);
    for field in ["spec.revisionHistoryLimit", "spec.kubeadmConfigSpec.clusterConfiguration.networking"] {
        assert!(warnings.contains(&format!("{field} is accepted in older API versions, but")), "{warnings}");
    }
    plane.keelwright("up -f -").stdin(PLAIN).ok();
    let running = machines(&plane);
    assert_eq!(running.len(), 2);
    let live = plane.kubectl("get -f - -o json").stdin(PLAIN).json();
    for (index, written) in yaml::parse_all(PLAIN).unwrap().iter().enumerate() {
        assert!(has(&live["items"][index], written), "{written:#}\nis now\n{:#}", live["items"][index]);
    }
    assert_eq!(live["items"][0]["status"]["infrastructureReady"], true);
    plane.kubectl("wait --for condition=Ready --timeout 3m clusters.v1beta1.cluster.x-k8s.io/old").ok();
    assert_eq!(plane.get("md old")["spec"]["template"]["spec"]["deletion"]["nodeDrainTimeoutSeconds"], 300);
    plane.keelwright("plan -f - --detailed-exitcode").stdin(PLAIN).ok();

    let refused = |from: &str, to: &str, parts: &[&str]| {
        plane.keelwright("up -f -").stdin(&PLAIN.replace(from, to)).fails_with(parts);
    };
    refused(
        "Timeout: 300s",
        "Timeout: 5 minutes",
        &["spec.template.spec.nodeDrainTimeout", "not a duration"],
    );
    refused("maxSurge: 1", "maxSurge: 0", &["at least 3 while rolloutStrategy.rollingUpdate.maxSurge is 0"]);
    refused("nodeStartupTimeout: 15m", "nodeStartupTimeout: 5s", &["at least 30s"]);
    refused(
        "v1beta1\nkind: Cluster\n",
        "v1alpha4\nkind: Cluster\n",
        &["write the object for cluster.x-k8s.io/v1beta2"],
    );

    let edited = PLAIN.replace("max-pods: \"50\"", "max-pods: \"60\"");
    assert_eq!(foreseen(&plane, &edited).len(), 1);
    let rewritten = yaml::parse_all(PLAIN).unwrap().into_iter().map(|object| {
        let mut stored = keelwright_conversion::as_stored(object);
        stored["metadata"].as_object_mut().unwrap().remove("annotations");
        stored.to_string()
    });
    let rewritten = Vec::from_iter(rewritten).join("\n");
    assert_eq!(foreseen(&plane, &rewritten), BTreeSet::new());
    plane.keelwright("up -f -").stdin(&rewritten).ok();
    assert_eq!(machines(&plane), running);

    plane.kubectl("scale machinedeployments.v1beta1.cluster.x-k8s.io/old --replicas 2").ok();
    wait_for("another worker", || machines(&plane).len() == 3);
}

#[test]
#[ignore = "slow"]
fn classes_that_name_v1beta1_templates_go_quiet_and_naming_v1beta2_changes_nothing() {
    v1beta1_classes_go_quiet(None);
}

#[test]
#[ignore = "shared"]
fn so_does_the_v1beta1_class_that_cluster_api_publishes() {
    v1beta1_classes_go_quiet(Some(shared("reference/manifests/dev-v1beta1")));
}

fn v1beta1_classes_go_quiet(published: Option<std::path::PathBuf>) {
    let plane = TestPlane::start();
    plane.apply(OPENSTACK_CLASS);
    let mut upstreams = None;
    if let Some(folder) = published {
        let flags = "theirs --kubernetes-version v1.33.4 --worker-machine-count 1 --from";
        let generate = plane.keelwright(&format!("generate cluster {flags}"));
        let cluster = generate.arg(folder.join("cluster-template-in-memory.yaml")).ok();
        plane.keelwright("up -f - -f").arg(folder.join("clusterclass-in-memory.yaml")).stdin(&cluster).ok();
        upstreams = Some(cluster);
    }
    let is_reconciled =
        || plane.kubectl("wait --for condition=TopologyReconciled --timeout 0 clusters --all").succeeds();
    let generations = || {
        let made =
            "openstackclusters,openstackmachinetemplates,kubeadmconfigtemplates,kcp,md,machinesets,machines";
        plane.kubectl(&format!("get {made} -o custom-columns=:.metadata.uid,:.metadata.generation")).ok()
    };
    let (writes, before) = (plane.writes_at_rest(is_reconciled), generations());
    let infrastructure = plane.get("openstackclusters")["items"][0]["spec"].take();
    assert_eq!(infrastructure["apiServer"], json!({ "enableFloatingIP": false, "fixedIP": "10.6.0.9" }));

    plane.crash("controllers");
    std::thread::sleep(Duration::from_mins(1));
    assert_eq!((plane.writes(), generations()), (writes, before.clone()));

    let records =
        || plane.kubectl("get openstackclusters -o jsonpath={..annotations.keelwright\\.io/applied}").ok();
    let old_records = records();
    let class =
        OPENSTACK_CLASS.split("---\n").find(|document| document.contains("kind: ClusterClass")).unwrap();
    let class =
        class.replace("k8s.io/v1beta1,", "k8s.io/v1beta2,").replace("apiServerFixedIP", "apiServer/fixedIP");
    assert_eq!(foreseen(&plane, &class), BTreeSet::new());
    plane.apply(&class);
    wait_for("the new version to be applied", || records() != old_records);
    plane.writes_at_rest(is_reconciled);
    assert_eq!(generations(), before);

    if let Some(cluster) = upstreams {
        let theirs = machines(&plane).into_iter().filter(|name| name.starts_with("theirs-"));
        assert_eq!(foreseen(&plane, &cluster.replace("v1.33.4", "v1.34.3")), theirs.collect());
    }
}

#[test]
#[ignore = "slow"]
fn a_false_flag_in_a_class_comes_and_goes_in_either_version_without_a_rollout() {
    let plane = TestPlane::start();
    let written = |version: &str, append: Option<bool>| {
        let objects = yaml::parse_all(&CLASS.replace("replicas: 3", "replicas: 1")).unwrap().into_iter();
        list(objects.map(|object| {
            let api_version = object["apiVersion"].as_str().unwrap().replace("v1beta2", version);
            let text = keelwright_conversion::respell(object, &api_version).to_string();
            // The class names its templates at this version too.
            let mut object: Value =
                serde_json::from_str(&text.replace("/v1beta2", &format!("/{version}"))).unwrap();
            object["metadata"].as_object_mut().unwrap().remove("annotations");
            let config = match object["kind"].as_str().unwrap() {
                "KubeadmConfigTemplate" => &mut object["spec"]["template"]["spec"],
                "KubeadmControlPlaneTemplate" => &mut object["spec"]["template"]["spec"]["kubeadmConfigSpec"],
                // Its patches are written for v1beta2.
                "ClusterClass" => {
                    object["spec"].as_object_mut().unwrap().remove("patches");
                    return object;
                }
                _ => return object,
            };
            config["files"] = json!([{ "path": "/a", "content": "a" }]);
            if let Some(append) = append {
                config["files"][0]["append"] = append.into();
            }
            object
        }))
    };
    plane.keelwright("up -f -").stdin(&written("v1beta1", Some(false))).ok();
    let running = machines(&plane);
    for (version, append) in
        [("v1beta1", None), ("v1beta2", Some(false)), ("v1beta1", None), ("v1beta2", None)]
    {
        let manifests = written(version, append);
        assert_eq!(foreseen(&plane, &manifests), BTreeSet::new(), "{version} {append:?}");
        plane.keelwright("up -f -").stdin(&manifests).ok();
        plane.writes_at_rest(|| true);
        assert_eq!(machines(&plane), running, "{version} {append:?}");
    }
}
