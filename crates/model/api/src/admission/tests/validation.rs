use super::*;

const KCP: &str = "KubeadmControlPlane";

fn kubeadm(path: &str) -> String {
    format!("spec.kubeadmConfigSpec.clusterConfiguration.{path}")
}

fn taint(key: &str) -> Value {
    json!([{ "key": key, "effect": "NoSchedule", "propagation": "Always" }])
}

/// A kind, a field, a bad value for it, and words that the refusal must have.
#[rustfmt::skip]
fn bad_fields() -> Vec<(&'static str, &'static str, Value, &'static str)> {
    let expression = |operator, values: &[&str]| json!([{ "key": "a", "operator": operator, "values": values }]);
    let bad_selector = json!({ "matchLabels": { "a b": "c" } });
    let (deployment, health) = ("MachineDeployment", "MachineHealthCheck");
    let ignition = |field: &str, value: Value| json!({ "format": "ignition", field: value });
    let disk = |field: &str, value: Value| ignition("diskSetup", json!({ "partitions": [{ "device": "/a", field: value }] }));
    let filesystem = |field: &str| ignition("diskSetup", json!({ "filesystems": [{ "device": "/a", "filesystem": "xfs", field: "1" }] }));
    vec![
        ("Cluster", "metadata.name", json!("a".repeat(64)), "label value"),
        ("Cluster", "spec", json!({ "controlPlaneRef": null, "infrastructureRef": null }), "needs a"),
        ("ClusterResourceSet", "spec.clusterSelector", json!({ "matchLabels": null }), "must not be empty"),
        ("Cluster", "spec.clusterNetwork.pods.cidrBlocks", json!(["fd00::/64", "10.0.0.0"]), "[1]: \"10.0.0.0\""),
        ("Cluster", "spec.clusterNetwork.services.cidrBlocks", json!(["10.0.0.0/33"]), "CIDR"),
        ("Machine", "spec.version", json!("v1.34"), "all three numbers"),
        ("Machine", "spec.bootstrap", json!({ "configRef": null }), "needs a configRef"),
        ("Machine", "spec.taints", taint("node.cluster.x-k8s.io/uninitialized"), "Cluster API itself"),
        ("Machine", "spec.taints", taint("node.kubernetes.io/not-ready"), "Kubernetes itself"),
        ("Machine", "spec.taints", taint("node.cloudprovider.kubernetes.io/shutdown"), "Kubernetes itself"),
        ("Machine", "spec.taints", taint("node-role.kubernetes.io/control-plane"), "only for control plane"),
        ("Machine", "spec.taints", taint(&"a".repeat(64)), "at most 63"),
        ("MachineSet", "spec.template.spec.clusterName", json!("other"), "must equal"),
        ("MachineSet", "spec.template.spec.bootstrap", json!({ "configRef": null }), "needs a configRef"),
        ("MachineSet", "spec.template.metadata.labels", json!({ "a": "-" }), "a value of \"a\""),
        ("MachineSet", "spec.template.metadata.annotations", json!({ "a/b/c": "" }), "the key"),
        ("MachineSet", "spec.template.metadata.annotations", json!({ "a": "b".repeat(1 << 18) }), "bytes in all"),
        ("MachineSet", "spec.machineNaming.template", json!("{{ .machineSet.name }}"), "must use {{ .random }}"),
        ("MachineSet", "spec.machineNaming.template", json!("a".repeat(64)), "must use {{ .random }}"),
        ("KubeadmConfig", "spec.initConfiguration.bootstrapTokens", json!([{ "token": "abcdef.0123" }]), "and 16 more"),
        ("MachineSet", "metadata.annotations", json!({ annotations::SKIP_PREFLIGHT_CHECKS: "All, Some" }), "\"Some\""),
        (deployment, "metadata.name", json!("a".repeat(64)), "label value"),
        (deployment, "spec.selector.matchExpressions", expression("Like", &[]), "must be In"),
        (deployment, "spec.selector.matchExpressions", expression("In", &[]), "at least one value"),
        (deployment, "spec.selector.matchExpressions", expression("Exists", &["b"]), "no values"),
        (deployment, "spec.machineNaming.template", json!("A-{{ .random }}"), "lowercase"),
        (deployment, "spec.rollout.strategy.rollingUpdate", json!({ "maxSurge": 0 }), "both be 0"),
        (deployment, "spec.rollout.strategy.rollingUpdate.maxSurge", json!("1"), "percentage"),
        (deployment, "spec.rollout.strategy.rollingUpdate.maxUnavailable", json!(-1), "not negative"),
        (deployment, "spec.remediation.maxInFlight", json!("half%"), "percentage"),
        (health, "spec.selector", json!({ "matchLabels": null }), "must not be empty"),
        (health, "spec.selector", json!({ "matchLabels": { labels::CLUSTER_NAME: "d" } }), "another cluster"),
        (health, "spec.remediation.triggerIf.unhealthyLessThanOrEqualTo", json!("x"), "percentage"),
        (health, "spec.remediation.triggerIf.unhealthyInRange", json!("[10-9]"), "smaller number first"),
        ("MachineDrainRule", "spec.machines", json!([{ "clusterSelector": bad_selector }]), "[0].clusterSelector"),
        ("MachineDrainRule", "spec.pods", json!([{ "selector": bad_selector }]), "[0].selector.matchLabels"),
        ("KubeadmConfig", "spec", set("ignition.containerLinuxConfig.strict", json!(true)), "must be ignition"),
        ("KubeadmConfig", "spec", ignition("bootCommands", json!(["a"])), ".bootCommands"),
        ("KubeadmConfig", "spec", ignition("files", json!([{ "path": "/a", "encoding": "gzip" }])), "[0].encoding"),
        ("KubeadmConfig", "spec", ignition("files", json!([{ "path": "/a", "encoding": "gzip+base64" }])), "[0].encoding"),
        ("KubeadmConfig", "spec", ignition("users", json!([{ "name": "a", "inactive": true }])), "[0].inactive"),
        ("KubeadmConfig", "spec", disk("tableType", json!("mbr")), "[0].tableType"),
        ("KubeadmConfig", "spec", disk("diskLayout", json!([{ "percentage": 50 }])), "[0].diskLayout"),
        ("KubeadmConfig", "spec", filesystem("partition"), "[0].partition"),
        ("KubeadmConfig", "spec", filesystem("replaceFS"), "[0].replaceFS"),
        ("KubeadmConfig", "spec.files", json!([{ "path": "/a" }, { "path": "/a" }]), "[1].path"),
        ("KubeadmConfigTemplate", "spec.template.spec", ignition("bootCommands", json!(["a"])), ".bootCommands"),
        ("KubeadmConfigTemplate", "spec.template.metadata.labels", json!({ "": "" }), "the key"),
        (KCP, "spec.version", json!("latest"), "not a Kubernetes version"),
        (KCP, "spec.kubeadmConfigSpec", ignition("bootCommands", json!(["a"])), ".bootCommands"),
        (KCP, "spec.machineNaming.template", json!("{{ .machineSet.name }}{{ .random }}"), "machineSet"),
        (KCP, "spec.machineTemplate.spec.taints", taint("node-role.kubernetes.io/master"), "obsolete"),
        (KCP, "spec.rollout.strategy.rollingUpdate.maxSurge", json!(2), "0 or 1"),
        (KCP, "spec.kubeadmConfigSpec.clusterConfiguration.dns.imageTag", json!("latest"), "CoreDNS version"),
        (KCP, "spec.kubeadmConfigSpec.clusterConfiguration.etcd.local.imageTag", json!("3.6+a"), "image tag"),
        (KCP, "spec.kubeadmConfigSpec", set("initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds", json!(9)), "the same"),
        ("DevCluster", "spec.backend.docker.failureDomains", json!([{ "name": "b" }, { "name": "a" }]), "sorted"),
        ("DevMachineTemplate", "spec.template.metadata.labels", json!({ "a": "b c" }), "a value of"),
    ]
}

#[test]
fn a_bad_field_is_refused_by_name() {
    for (kind, path, value, cause) in bad_fields() {
        assert_refused(create(kind, &set(path, value)), path, cause);
    }
}

#[test]
fn metadata_of_a_stored_object_can_always_be_changed() {
    let unreadable = ("Machine", "spec.infrastructureRef", json!(7), "");
    let sizes = json!({ annotations::AUTOSCALER_MIN_SIZE: "x", annotations::AUTOSCALER_MAX_SIZE: "y" });
    for (kind, path, value, _) in bad_fields().into_iter().chain([unreadable]) {
        let stored = patched(&sample(kind), &set(path, value));
        let after = update(&stored, &json!({ "metadata": { "finalizers": [], "annotations": sizes } }));
        assert_eq!(after.unwrap()["spec"], stored["spec"], "{kind} {path}");
    }
}

#[test]
fn a_stored_flaw_blocks_only_changes_to_its_own_field() {
    let topology = json!({ "classRef": { "name": "a" }, "version": "v1.33" });
    let stored = patched(&sample("Cluster"), &set("spec.topology", topology));
    update(&stored, &set("spec.paused", json!(true))).unwrap();
    let upgrade = set("spec.topology.version", json!("v1.34"));
    assert_refused(update(&stored, &upgrade), "spec.topology.version", "all three numbers");
}

#[test]
fn unusual_but_sound_objects_are_admitted() {
    let control_plane = json!({
        "metadata": { "labels": { labels::CONTROL_PLANE: "" } },
        "spec": { "taints": taint("node-role.kubernetes.io/control-plane") },
    });
    let pooled = json!({
        "metadata": { "labels": { labels::POOL_NAME: "p" } },
        "spec": { "bootstrap": { "configRef": null } },
    });
    for (kind, patch) in [
        ("Machine", control_plane),
        ("Machine", pooled),
        ("Machine", set("spec.bootstrap", json!({ "configRef": null, "dataSecretName": "" }))),
        ("Machine", set("spec.taints", taint("node.kubernetes.io/out-of-service"))),
        ("MachineSet", set("spec.template.metadata.annotations", json!({ "Example.Test/A": "any text" }))),
        ("MachineSet", set("metadata.annotations", json!({ annotations::SKIP_PREFLIGHT_CHECKS: "" }))),
        ("MachineDeployment", set("spec.machineNaming.template", json!("{{.machineSet.name}}-{{.random}}"))),
        ("MachineHealthCheck", set("spec.remediation.triggerIf.unhealthyInRange", json!("[9-10]"))),
        (KCP, set("spec.machineNaming.template", json!("{{ .kubeadmControlPlane.name }}-{{ .random }}"))),
        (KCP, set(&kubeadm("dns.imageTag"), json!("v1.12.1_vendor.2"))),
    ] {
        assert_eq!(create(kind, &patch).err(), None, "{patch}");
    }
}

#[test]
fn a_selector_must_find_the_machines_that_the_template_makes() {
    for kind in ["MachineSet", "MachineDeployment"] {
        let outcome = create(kind, &set("spec.selector.matchLabels", json!({ "a": "b" })));
        assert_refused(outcome, "spec.template.metadata.labels", "must match spec.selector (a=b");
        let outcome = create(kind, &json!({ "metadata": { "name": null, "generateName": "n-" } }));
        assert_refused(outcome, "spec.selector", "name is generated");
    }
}

#[test]
fn certificates_must_outlast_the_rollout_margin_and_not_their_ca() {
    let lasting = |days| set(&kubeadm("certificateValidityPeriodDays"), json!(days));
    let stored =
        create(KCP, &patched(&lasting(30), &set(&kubeadm("caCertificateValidityPeriodDays"), json!(30))));
    let stored = stored.unwrap();
    assert_refused(update(&stored, &lasting(31)), &kubeadm("certificateValidityPeriodDays"), "cannot exceed");
    let margin = "spec.rollout.before.certificatesExpiryDays";
    update(&stored, &set(margin, json!(29))).unwrap();
    assert_refused(update(&stored, &set(margin, json!(30))), margin, "must be less");
}

#[test]
fn what_is_fixed_at_creation_cannot_change() {
    let external =
        json!({ "endpoints": ["https://etcd.test"], "caFile": "a", "certFile": "b", "keyFile": "c" });
    for (kind, path, value, cause) in [
        ("Cluster", "spec.controlPlaneRef", Value::Null, "cannot be removed"),
        ("Cluster", "spec.infrastructureRef", Value::Null, "cannot be removed"),
        (
            "DevMachineTemplate",
            "spec.template.spec",
            set("backend.docker.customImage", json!("a")),
            "new template",
        ),
        (KCP, "spec.version", json!("v1.35.0-rc.1"), "upgrade to v1.34 first"),
        (KCP, &kubeadm("controlPlaneEndpoint"), json!("api.test"), "cannot be changed"),
        (KCP, &kubeadm("certificatesDir"), json!("/pki"), "cannot be changed"),
        (KCP, &kubeadm("caCertificateValidityPeriodDays"), json!(10), "cannot be changed"),
        (KCP, &kubeadm("etcd.external"), external, "cannot switch"),
    ] {
        let (stored, change) = (create(kind, &json!({})).unwrap(), set(path, value));
        create(kind, &change).unwrap();
        assert_refused(update(&stored, &change), path, cause);
    }
}

#[test]
fn a_control_plane_may_move_one_minor_release_and_coredns_only_forwards() {
    let dns = |tag| set(&kubeadm("dns.imageTag"), json!(tag));
    let stored = create(KCP, &dns("v1.11.3")).unwrap();
    update(&stored, &set("spec.version", json!("v1.34.3"))).unwrap();
    update(&stored, &dns("1.12")).unwrap();
    assert_refused(update(&stored, &dns("v1.9.4")), &kubeadm("dns.imageTag"), "downgraded");
    let unmanaged = set("metadata.annotations", json!({ annotations::SKIP_COREDNS: "" }));
    update(&stored, &patched(&dns("v1.9.4"), &unmanaged)).unwrap();
}

#[test]
fn a_protected_cluster_can_be_moved_but_not_deleted() {
    let delete = |annotations: Value| {
        let stored = patched(&sample("Cluster"), &set("metadata.annotations", annotations));
        let rules = rules_for(&stored);
        assert!(rules.guards_deletion);
        rules.validate.unwrap()(&Request { operation: Operation::Delete, object: None, old: Some(&stored) })
    };
    delete(json!({})).unwrap();
    delete(json!({ annotations::DELETION_PROTECTION: "", annotations::DELETE_FOR_MOVE: "" })).unwrap();
    let refusal = delete(json!({ annotations::DELETION_PROTECTION: "" })).unwrap_err().to_string();
    let remedy = "kubectl annotate -n ns clusters.cluster.x-k8s.io n keelwright.io/deletion-protection-";
    assert!(refusal.ends_with(remedy), "{refusal}");
}

#[test]
fn a_long_list_of_problems_is_cut() {
    let blocks: Vec<_> = (0..25).map(|number| number.to_string()).collect();
    let refusal = create("Cluster", &set("spec.clusterNetwork.pods.cidrBlocks", json!(blocks))).unwrap_err();
    assert_eq!(refusal.matches("cidrBlocks").count(), 10);
    assert!(refusal.ends_with("; and 15 more"), "{refusal}");
}

#[test]
fn a_surge_that_is_no_number_counts_as_zero_with_a_warning() {
    let surge = |value: Value| warnings(KCP, &set("spec.rollout.strategy.rollingUpdate.maxSurge", value));
    for text in ["0\"", "25%"] {
        assert!(matches!(&surge(json!(text))[..], [warning] if warning.contains("counts as 0")), "{text}");
    }
    assert_eq!(surge(json!("1")), [""; 0]);
}
