//! MachinePools on a real API server: scaling, the older version, `describe` and `plan`.

use keelwright_harness::{TestPlane, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

const CLASS: &str = include_str!("../../../../../examples/class-in-memory.yaml");
const POOL: &str = include_str!("../../../../../examples/machine-pool.yaml");

/// The example class and its Cluster `demo`, whose only workers are the pool `main` of one.
fn from_class(version: &str) -> String {
    let mut objects = yaml::parse_all(CLASS).unwrap();
    for object in &mut objects {
        if object["kind"] == "ClusterClass" {
            let workers = &mut object["spec"]["workers"];
            let general = &workers["machineDeployments"][0];
            let mut wide = json!({ "class": "wide", "bootstrap": general["bootstrap"], "infrastructure": general["infrastructure"] });
            wide["infrastructure"]["templateRef"]["kind"] = "DevMachinePoolTemplate".into();
            workers["machinePools"] = json!([wide]);
        } else if object["kind"] == "Cluster" {
            let topology = &mut object["spec"]["topology"];
            topology["version"] = version.into();
            topology["controlPlane"]["replicas"] = 1.into();
            topology["workers"] =
                json!({ "machinePools": [{ "name": "main", "class": "wide", "replicas": 1 }] });
        }
    }
    objects.push(json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "DevMachinePoolTemplate",
        "metadata": { "name": "simulated" }, "spec": { "template": { "spec": {} } },
    }));
    Vec::from_iter(objects.iter().map(|object| yaml::to_string(object).unwrap())).join("---\n")
}

#[test]
#[ignore = "long"]
fn pools_scale_read_in_the_older_version_and_show_in_describe_and_plan() {
    let plane = TestPlane::new();
    let extra = POOL.replace("clusterName: in-memory", "clusterName: demo");
    plane.keelwright("up -f -").stdin(&format!("{}---\n{extra}", from_class("v1.33.4"))).ok();
    let described = plane.keelwright("describe cluster demo --echo").ok();
    for part in ["MachinePool/extra", "DevMachinePool/extra", "MachinePool/demo-main-"] {
        assert!(described.contains(part), "{described}");
    }

    plane.kubectl("scale machinepool extra --replicas 1").ok();
    wait_for("the Cluster to count two workers", || {
        plane.get("cluster demo")["status"]["workers"]["replicas"] == 2
    });
    plane.writes_at_rest(|| plane.get("machinepool extra")["status"]["phase"] == "Running");
    let older = plane.get("machinepools.v1beta1.cluster.x-k8s.io extra");
    let (spec, status) = (&older["spec"], &older["status"]);
    assert_eq!(spec["providerIDList"].as_array().unwrap().len(), 1);
    assert_eq!(
        spec["template"]["spec"]["infrastructureRef"]["apiVersion"],
        "infrastructure.cluster.x-k8s.io/v1beta2"
    );
    assert_eq!((&status["infrastructureReady"], &status["readyReplicas"]), (&json!(true), &json!(1)));

    let plan = |flags: &str, manifest: &str| plane.keelwright(&format!("plan -f - {flags}")).stdin(manifest);
    assert!(plan("", &from_class("v1.33.4")).ok().contains("Nothing would change"));
    let upgrade: Value = plan("-o json", &from_class("v1.34.3")).json();
    let cluster = &upgrade["clusters"][0];
    assert!(
        matches!(&cluster["pools"].as_array().unwrap()[..], [one] if one.as_str().unwrap().starts_with("demo-main-")),
        "{upgrade:#}"
    );
    assert_eq!(
        (&cluster["waiting"], cluster["rollouts"].as_array().unwrap().len()),
        (&json!([]), 1),
        "{upgrade:#}"
    );
    let config =
        extra.rsplit("---\n").next().unwrap().replace("format: cloud-config", "preKubeadmCommands: [date]");
    let text = plan("", &config).ok();
    assert!(
        text.contains("provider of MachinePool extra may")
            && text.contains("not counting those of 1 MachinePool"),
        "{text}"
    );
}
