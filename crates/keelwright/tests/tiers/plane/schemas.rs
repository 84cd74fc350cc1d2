//! The CEL rules in our CRDs, which only a real API server evaluates.

use keelwright_harness::{Run, TestPlane};
use serde_json::{Value, json};

fn plane() -> TestPlane {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    plane
}

/// Applies an object that is named `a`, which creates it or changes the earlier one.
fn apply(plane: &TestPlane, kind: &str, spec: &Value) -> Run {
    let prefix = match kind {
        "KubeadmConfig" => "bootstrap.",
        "KubeadmControlPlane" => "controlplane.",
        "DevCluster" | "DevMachine" => "infrastructure.",
        _ => "",
    };
    let version = format!("{prefix}cluster.x-k8s.io/v1beta2");
    let object = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "a" }, "spec": spec });
    plane.kubectl("apply --server-side -f -").stdin(&object.to_string())
}

fn reference() -> Value {
    json!({ "apiGroup": "example.test", "kind": "Thing", "name": "a" })
}

#[test]
fn a_sound_spec_is_stored_and_a_bad_change_to_it_is_refused() {
    let machine = |cluster| {
        let bootstrap = json!({ "dataSecretName": "a" });
        json!({ "clusterName": cluster, "bootstrap": bootstrap, "infrastructureRef": reference() })
    };
    let health = |seconds| {
        let checks = json!({ "nodeStartupTimeoutSeconds": seconds });
        json!({ "clusterName": "c", "selector": { "matchLabels": { "a": "b" } }, "checks": checks })
    };
    let drain = |behavior| json!({ "drain": { "behavior": behavior, "order": 1 } });
    let secret = json!({ "secret": { "name": "a", "key": "b" } });
    let disk = |disk| json!({ "diskSetup": { "partitions": [disk] } });
    let shares =
        |last| disk(json!({ "device": "d", "diskLayout": [{ "percentage": 60 }, { "percentage": last }] }));
    let flags = |second| {
        let flags = json!([{ "name": "a", "value": "1" }, { "name": second, "value": "2" }]);
        json!({ "clusterConfiguration": { "apiServer": { "extraArgs": flags } } })
    };
    let docker = |docker| json!({ "backend": { "docker": docker } });
    let image = |image| docker(json!({ "customImage": image, "bootstrapTimeout": "1m30s" }));

    let plane = plane();
    for (kind, sound, bad, message) in [
        ("Machine", machine("c"), machine("d"), "cannot be changed"),
        ("MachineHealthCheck", health(0), health(29), "at least 30"),
        ("MachineDrainRule", drain("Drain"), drain("Skip"), "only with the behavior Drain"),
        (
            "KubeadmConfig",
            json!({ "files": [{ "path": "/a", "contentFrom": secret }] }),
            json!({ "files": [{ "path": "/a", "contentFrom": secret, "content": "a" }] }),
            "content or contentFrom, not both",
        ),
        ("KubeadmConfig", shares(40), shares(41), "more than 100"),
        ("KubeadmConfig", shares(40), disk(json!({ "device": "d" })), "exactly one of layout"),
        ("KubeadmConfig", flags("b"), flags("a"), "only once"),
        ("DevMachine", image("a"), image("b"), "cannot be changed"),
        ("DevMachine", image("a"), docker(json!({ "bootstrapTimeout": "1m" })), "customImage cannot"),
        (
            "DevMachine",
            image("a"),
            docker(json!({ "customImage": "a", "bootstrapTimeout": "5" })),
            "should match",
        ),
        ("DevMachine", image("a"), json!({ "backend": { "inMemory": {} } }), "cannot switch"),
        (
            "DevCluster",
            docker(json!({})),
            json!({ "backend": { "docker": {}, "inMemory": {} } }),
            "exactly one",
        ),
    ] {
        apply(&plane, kind, &sound).ok();
        apply(&plane, kind, &bad).fails_with(&[message]);
    }
}

#[test]
#[ignore = "slow"]
fn kubectl_scale_cannot_endanger_a_control_plane() {
    let plane = plane();
    let create = |surge: Value, config: Value| {
        plane.kubectl("delete kcp a --ignore-not-found").ok();
        let spec = json!({
            "version": "v1.34.3",
            "replicas": 3,
            "machineTemplate": { "spec": { "infrastructureRef": reference() } },
            "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge } } },
            "kubeadmConfigSpec": config,
        });
        apply(&plane, "KubeadmControlPlane", &spec).ok();
    };
    let scale = |replicas: u32| plane.kubectl(&format!("scale kcp a --replicas {replicas}"));

    create(json!(1), json!({}));
    scale(2).fails_with(&["must be odd"]);
    scale(0).fails_with(&["greater than or equal to 1"]);
    scale(1).ok();

    for surge in [json!(0), json!("0"), json!("25%")] {
        create(surge, json!({}));
        scale(1).fails_with(&["at least 3"]);
    }

    let external =
        json!({ "endpoints": ["https://etcd.test"], "caFile": "a", "certFile": "b", "keyFile": "c" });
    create(json!("1"), json!({ "clusterConfiguration": { "etcd": { "external": external } } }));
    scale(2).ok();
}
