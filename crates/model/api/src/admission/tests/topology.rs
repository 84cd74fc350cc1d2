use super::*;

fn topology() -> Value {
    json!({ "classRef": { "name": "a" }, "version": "v1.34.3" })
}

fn from_class() -> Value {
    patched(&sample("Cluster"), &json!({ "spec": { "topology": topology() } }))
}

#[test]
fn a_topology_is_all_that_a_cluster_needs_and_its_version_gets_a_v() {
    let spec =
        json!({ "controlPlaneRef": null, "infrastructureRef": null, "topology": { "version": "1.34.3" } });
    let stored = admit(&patched(&from_class(), &json!({ "spec": spec })), None).unwrap();
    assert_eq!(stored["spec"], json!({ "topology": topology() }));
}

#[test]
#[rustfmt::skip]
fn bad_fields_of_a_topology_are_refused_by_name() {
    let workers = |field: &str, value: Value| json!([patched(&json!({ "class": "a", "name": "a" }), &set(field, value))]);
    let stuck = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 0 } });
    for (path, value, cause) in [
        ("version", json!("v1.34"), "all three numbers"),
        ("controlPlane.metadata.labels", json!({ "a b": "c" }), "the key"),
        ("controlPlane.healthCheck.remediation.triggerIf.unhealthyInRange", json!("[5-3]"), "smaller number"),
        ("workers.machineDeployments", workers("replicas", json!(-1)), "negative"),
        ("workers.machineDeployments", workers("rollout.strategy", stuck), "both be 0"),
        ("workers.machineDeployments", workers("healthCheck.remediation.maxInFlight", json!("x")), "percentage"),
        ("workers.machinePools", workers("replicas", json!(-1)), "negative"),
        ("workers.machinePools", workers("metadata.labels", json!({ "a b": "c" })), "the key"),
    ] {
        let path = format!("spec.topology.{path}");
        assert_refused(admit(&patched(&from_class(), &set(&path, value)), None), &path, cause);
    }
}

#[test]
fn a_topology_is_never_removed_and_added_only_on_purpose() {
    assert_refused(update(&from_class(), &set("spec.topology", Value::Null)), "spec.topology", "removed");
    let mut adopt = set("spec.topology", topology());
    assert_refused(update(&sample("Cluster"), &adopt), "spec.topology", annotations::UNSAFE_SKIP_CLASS_CHECK);
    adopt["metadata"] = json!({ "annotations": { annotations::UNSAFE_SKIP_CLASS_CHECK: "" } });
    update(&sample("Cluster"), &adopt).unwrap();
}

#[test]
fn upgrade_concurrency_is_judged_when_it_changes() {
    let annotate = |text| set("metadata.annotations", json!({ annotations::UPGRADE_CONCURRENCY: text }));
    update(&from_class(), &annotate("3")).unwrap();
    for bad in ["0", "-1", "many"] {
        assert_refused(update(&from_class(), &annotate(bad)), "metadata.annotations", "at least 1");
    }
    update(&patched(&from_class(), &annotate("0")), &set("metadata.finalizers", json!([]))).unwrap();
}

#[test]
#[rustfmt::skip]
fn bad_fields_of_a_class_are_refused_by_name() {
    for (path, value, cause) in [
        ("infrastructure.templateRef.kind", json!("Thing"), "end in Template"),
        ("infrastructure.naming.template", json!("{{ .machineDeployment.topologyName }}"), "cannot render"),
        ("controlPlane.naming.template", json!("UPPER"), "lowercase"),
        ("controlPlane.healthCheck", json!({ "checks": { "nodeStartupTimeoutSeconds": 60 } }), "machineInfrastructure"),
        ("kubernetesVersions", json!(["v1.33.4", "v1.33.4"]), "[1]: must be newer"),
        ("kubernetesVersions", json!(["v1.33.4", "v1.32.9"]), "[1]: must be newer"),
        ("kubernetesVersions", json!(["v1.32.9", "v1.34.3"]), "[1]: skips"),
        ("kubernetesVersions", json!(["1.34"]), "1.34"),
        ("patches", json!([{ "name": "p", "external": {} }]), "\"p\" needs a runtime extension"),
        ("upgrade.external", json!({ "generateUpgradePlanExtension": "a" }), "runtime extension"),
    ] {
        let path = format!("spec.{path}");
        assert_refused(create("ClusterClass", &set(&path, value)), &path, cause);
    }
    let versions = json!(["v1.32.9", "v1.33.0+b", "v1.33.0+a", "v1.33.4", "v1.34.3"]);
    create("ClusterClass", &set("spec.kubernetesVersions", versions)).unwrap();
    let loose = warnings("ClusterClass", &set("spec.kubernetesVersions", json!(["v1.33.4", "1.34.3"])));
    assert!(matches!(&loose[..], [only] if only.ends_with("write v1.34.3")), "{loose:?}");
}

#[test]
fn a_control_plane_template_may_lose_a_value_that_means_nothing() {
    let files = |file| set("spec.template.spec.kubeadmConfigSpec.files", json!([file]));
    let stored =
        create("KubeadmControlPlaneTemplate", &files(json!({ "path": "/a", "append": false }))).unwrap();
    update(&stored, &files(json!({ "path": "/a" }))).unwrap();
    update(&stored, &set("spec.template.spec.remediation.retryPeriodSeconds", json!(0))).unwrap();
    let surge = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } });
    update(&stored, &set("spec.template.spec.rollout.strategy", surge)).unwrap();
    let appending = files(json!({ "path": "/a", "append": true }));
    assert_refused(update(&stored, &appending), "spec.template.spec", "cannot be changed");
}

#[test]
fn a_class_template_is_checked_like_what_it_makes_and_keeps_its_spec() {
    let kind = "KubeadmControlPlaneTemplate";
    let surge = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 2 } });
    let path = "spec.template.spec.rollout.strategy";
    assert_refused(create(kind, &set(path, surge)), path, "0 or 1");

    for (kind, field) in [(kind, "remediation.maxRetry"), ("DevClusterTemplate", "controlPlaneEndpoint.port")]
    {
        let stored = create(kind, &json!({})).unwrap();
        let edit = set(&format!("spec.template.spec.{field}"), json!(7));
        assert_refused(update(&stored, &edit), "spec.template.spec", "cannot be changed");
        update(&stored, &set("spec.template.metadata.labels", json!({ "a": "b" }))).unwrap();
    }
}
