//! What particular objects mean in the other version.

use serde_json::{Value, json};

use super::{body, named, to};
use crate::*;

const OLD: &str = "cluster.x-k8s.io/v1beta1";
const NEW: &str = "cluster.x-k8s.io/v1beta2";

fn stored_spec(api_version: &str, kind: &str, spec: Value) -> Value {
    as_stored(named(json!({ "spec": spec }), api_version, kind))["spec"].take()
}

fn deployment() -> Value {
    let spec = json!({
        "minReadySeconds": 5,
        "revisionHistoryLimit": 3,
        "strategy": { "rollingUpdate": { "maxSurge": 2, "deletePolicy": "Oldest" } },
        "template": { "metadata": {}, "spec": {
            "nodeDrainTimeout": "300s",
            "failureDomain": "",
            "infrastructureRef": { "apiVersion": "a.test/v1", "kind": "Vm", "name": "small", "namespace": "other" },
        } },
    });
    named(json!({ "spec": spec }), OLD, "MachineDeployment")
}

#[test]
fn a_deployment_keeps_its_meaning_and_names_what_has_no_effect() {
    let stored = to(NEW, &deployment());
    let spec = json!({
        "deletion": { "order": "Oldest" },
        "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 2 } } },
        "template": { "spec": {
            "minReadySeconds": 5,
            "deletion": { "nodeDrainTimeoutSeconds": 300 },
            "infrastructureRef": { "apiGroup": "a.test", "kind": "Vm", "name": "small" },
        } },
    });
    assert_eq!(stored["spec"], spec);
    assert_eq!(
        ineffective_fields(&stored),
        ["spec.template.spec.infrastructureRef.namespace", "spec.revisionHistoryLimit"]
    );
}

#[test]
fn an_edit_in_one_version_wins_over_what_was_kept_of_the_other() {
    let mut stored = to(NEW, &deployment());
    stored["spec"]["template"]["spec"]["deletion"]["nodeDrainTimeoutSeconds"] = 3661.into();
    let mut wanted = deployment();
    wanted["spec"]["template"]["spec"]["nodeDrainTimeout"] = "1h1m1s".into();
    assert_eq!(to(OLD, &stored), wanted);
}

#[test]
fn an_annotation_restores_only_what_the_older_version_cannot_say() {
    let restored = |kept: Value| {
        let mut machine = named(json!({ "spec": { "version": "v1.34.3" } }), OLD, "Machine");
        machine["metadata"]["annotations"][CONVERSION_DATA] =
            kept.as_str().map_or(kept.to_string(), Into::into).into();
        let stored = to(NEW, &machine);
        assert_eq!(stored["metadata"]["annotations"], json!({ "theirs": "kept" }));
        stored["spec"].clone()
    };
    // Cluster API keeps the whole object there.
    let whole = json!({ "apiVersion": NEW, "kind": "Machine", "spec": { "version": "v1.33.4", "minReadySeconds": 9 } });
    assert_eq!(restored(whole), json!({ "version": "v1.34.3", "minReadySeconds": 9 }));
    for useless in [
        json!("{"),
        json!([]),
        json!({ "spec": { "minReadySeconds": "nine", "unknown": 1 } }),
        json!({ "apiVersion": "cluster.x-k8s.io/v1alpha4", "spec": { "minReadySeconds": 9 } }),
    ] {
        assert_eq!(restored(useless), json!({ "version": "v1.34.3" }));
    }
}

#[test]
fn an_object_without_metadata_gets_some() {
    let converted = to(NEW, &json!({ "apiVersion": OLD, "kind": "Machine" }));
    assert_eq!(converted, json!({ "apiVersion": NEW, "kind": "Machine", "metadata": {} }));
}

#[test]
fn a_keepsake_that_would_not_fit_is_left_out() {
    let mut full = deployment();
    full["metadata"]["annotations"]["theirs"] = "x".repeat((256 << 10) - 100).into();
    assert_eq!(to(NEW, &full)["metadata"], full["metadata"]);
}

#[test]
fn a_provider_built_for_v1beta1_sees_a_ready_cluster() {
    let condition = |type_, status| json!({ "type": type_, "status": status, "reason": "Why", "message": "", "lastTransitionTime": "T" });
    let conditions = [condition("Available", "False"), condition("ControlPlaneInitialized", "True")];
    let ready = json!([{ "type": "Ready", "status": "True", "lastTransitionTime": "T" }]);
    let cluster = json!({
        "spec": { "infrastructureRef": { "apiGroup": "a.test", "kind": "aNet", "name": "n" } },
        "status": {
            "conditions": conditions,
            "deprecated": { "v1beta1": { "conditions": ready } },
            "initialization": { "infrastructureProvisioned": true },
            "failureDomains": [{ "name": "east", "controlPlane": true }],
        },
    });
    let older = json!({
        "spec": { "infrastructureRef": { "apiVersion": "a.test/v7", "kind": "aNet", "name": "n", "namespace": "ns" } },
        "status": {
            "infrastructureReady": true,
            "failureDomains": { "east": { "controlPlane": true } },
            "conditions": ready,
            "v1beta2": { "conditions": conditions },
        },
    });
    assert_eq!(to(OLD, &named(cluster, NEW, "Cluster")), named(older, OLD, "Cluster"));
}

#[test]
fn the_older_and_the_newer_counts_of_replicas_change_places() {
    let counts =
        json!({ "readyReplicas": 5, "availableReplicas": 4, "unavailableReplicas": 1, "updatedReplicas": 3 });
    let status = json!({ "replicas": 5, "readyReplicas": 4, "availableReplicas": 3, "upToDateReplicas": 2, "deprecated": { "v1beta1": counts } });
    let older = json!({
        "replicas": 5, "readyReplicas": 5, "availableReplicas": 4, "unavailableReplicas": 1, "updatedReplicas": 3,
        "v1beta2": { "readyReplicas": 4, "availableReplicas": 3, "upToDateReplicas": 2 },
    });
    let converted = to(OLD, &named(json!({ "status": status }), NEW, "MachineDeployment"));
    assert_eq!(body(converted), json!({ "status": older }));
}

#[test]
fn a_kubeadm_config_has_its_flags_listed_and_its_timeouts_gathered() {
    let spec = json!({
        "clusterConfiguration": {
            "apiServer": { "timeoutForControlPlane": "20m", "extraArgs": { "v": "2", "profiling": "" } },
            "dns": {}, "etcd": {}, "networking": {},
        },
        "joinConfiguration": {
            "controlPlane": { "localAPIEndpoint": { "bindPort": 0 } },
            "discovery": { "timeout": "1m" },
            "nodeRegistration": { "taints": [] },
        },
    });
    let stored = json!({
        "clusterConfiguration": {
            "apiServer": { "extraArgs": [{ "name": "profiling", "value": "" }, { "name": "v", "value": "2" }] },
        },
        "initConfiguration": { "timeouts": { "controlPlaneComponentHealthCheckSeconds": 1200 } },
        "joinConfiguration": {
            "controlPlane": {},
            "nodeRegistration": { "taints": [] },
            "timeouts": { "controlPlaneComponentHealthCheckSeconds": 1200, "tlsBootstrapSeconds": 60 },
        },
    });
    assert_eq!(stored_spec("bootstrap.cluster.x-k8s.io/v1beta1", "KubeadmConfig", spec), stored);
}

#[test]
fn openstacks_switches_are_turned_round() {
    let spec = json!({
        "disableAPIServerFloatingIP": true,
        "disablePortSecurity": false,
        "managedSecurityGroups": {},
        "bastion": { "spec": { "flavor": "small", "ports": [{ "disablePortSecurity": true }] } },
    });
    let stored = json!({
        "apiServer": { "enableFloatingIP": false },
        "managedNetwork": { "enablePortSecurity": true },
        "managedSecurityGroups": {},
        "bastion": { "spec": { "flavor": { "filter": { "name": "small" } }, "ports": [{ "enablePortSecurity": false }] } },
    });
    let version = "infrastructure.cluster.x-k8s.io/v1beta1";
    assert_eq!(stored_spec(version, "OpenStackCluster", spec), stored);
    let both = json!({ "flavor": "small", "flavorID": "7" });
    assert_eq!(stored_spec(version, "OpenStackMachine", both), json!({ "flavor": { "id": "7" } }));
}

#[test]
fn a_pools_subnet_becomes_a_range() {
    for (spec, addresses, prefix) in [
        (json!({ "subnet": "10.0.0.0/24" }), "10.0.0.1-10.0.0.254", 24),
        (json!({ "subnet": "fd00::/120", "start": "fd00::9", "prefix": 64 }), "fd00::9-fd00::fe", 64),
        (json!({ "start": "10.0.0.5", "end": "10.0.0.9", "prefix": 8 }), "10.0.0.5-10.0.0.9", 8),
    ] {
        let stored = stored_spec("ipam.cluster.x-k8s.io/v1alpha1", "InClusterIPPool", spec);
        assert_eq!(stored, json!({ "addresses": [addresses], "prefix": prefix }));
    }
}

#[test]
fn what_cannot_be_converted_is_named() {
    let refusal = |api_version: &str, kind, spec| {
        let stored = stored_version(api_version, kind).unwrap_or(NEW);
        convert(named(json!({ "spec": spec }), api_version, kind), stored, &|_, _| None)
            .unwrap_err()
            .to_string()
    };
    let check = json!({ "unhealthyConditions": [{ "timeout": "1s" }, { "timeout": "5 minutes" }] });
    assert!(
        refusal(OLD, "MachineHealthCheck", check)
            .starts_with("spec.unhealthyConditions[1].timeout: \"5 minutes\"")
    );
    let pool = |spec| refusal("ipam.cluster.x-k8s.io/v1alpha1", "InClusterIPPool", spec);
    assert_eq!(pool(json!({ "subnet": "ten" })), "spec: the subnet \"ten\" is not a CIDR");
    assert_eq!(pool(json!({ "start": "10.0.0.5" })), "spec: give both start and end, or a subnet");
    assert_eq!(
        refusal("cluster.x-k8s.io/v1alpha4", "Cluster", json!({})),
        "Cluster is not served in cluster.x-k8s.io/v1alpha4"
    );
}

#[test]
fn a_false_flag_that_is_applied_again_leaves_the_stored_spec_as_it_is() {
    let [old, new] = ["v1beta1", "v1beta2"].map(|version| format!("bootstrap.cluster.x-k8s.io/{version}"));
    let spec = |file: Value| json!({ "spec": { "files": [file] } });
    let with_flag = spec(json!({ "path": "/a", "append": false }));
    // Cluster API stores the first for such a manifest, and the last release of Keelwright the second.
    for stored in [spec(json!({ "path": "/a" })), with_flag.clone()] {
        let mut served = to(&old, &named(stored.clone(), &new, "KubeadmConfig"));
        served["spec"] = with_flag["spec"].clone();
        let applied = to(&new, &served);
        assert_eq!(applied["spec"], stored["spec"]);
        assert_eq!(to(&old, &applied)["spec"], with_flag["spec"]);
    }
}

#[test]
fn what_v1beta1_makes_users_spell_out_is_left_out_of_the_stored_spec() {
    let network = json!({ "pods": { "cidrBlocks": [] }, "services": { "cidrBlocks": ["10.0.0.0/24"] } });
    let stored = stored_spec(OLD, "Cluster", json!({ "clusterNetwork": network }));
    assert_eq!(stored["clusterNetwork"], json!({ "services": network["services"] }));

    let shares = json!([{ "percentage": 100 }]);
    let partitions =
        json!([{ "device": "a", "layout": false, "diskLayout": shares }, { "device": "b", "layout": false }]);
    let spec = json!({
        "rolloutBefore": { "certificatesExpiryDays": 0 },
        "kubeadmConfigSpec": { "diskSetup": { "partitions": partitions } },
    });
    let partitions = json!([{ "device": "a", "diskLayout": shares }, partitions[1]]);
    assert_eq!(
        stored_spec("controlplane.cluster.x-k8s.io/v1beta1", "KubeadmControlPlane", spec),
        json!({ "kubeadmConfigSpec": { "diskSetup": { "partitions": partitions } } })
    );
}
