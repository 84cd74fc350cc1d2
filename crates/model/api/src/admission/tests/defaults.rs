use super::*;

#[test]
fn each_kind_gets_its_defaults_and_nothing_else() {
    let in_cluster = json!({ "labels": { labels::CLUSTER_NAME: "c" } });
    let by_set = json!({ labels::SET_NAME: "n" });
    let by_deployment = json!({ labels::DEPLOYMENT_NAME: "n", labels::CLUSTER_NAME: "c" });
    let rolling = |pace| json!({ "strategy": { "type": "RollingUpdate", "rollingUpdate": pace } });
    let docker = json!({ "backend": { "docker": {} } });
    let dev_cluster = json!({ "backend": { "docker": {} }, "controlPlaneEndpoint": { "port": 6443 } });
    for Rules { kind, .. } in rules() {
        let spec = match kind.as_str() {
            "Machine" => json!({ "deletion": { "nodeDeletionTimeoutSeconds": 10 } }),
            "MachineSet" => json!({
                "replicas": 1,
                "selector": { "matchLabels": by_set },
                "template": { "metadata": { "labels": by_set } },
            }),
            "MachineDeployment" => json!({
                "replicas": 1,
                "selector": { "matchLabels": by_deployment },
                "template": { "metadata": { "labels": by_deployment } },
                "rollout": rolling(json!({ "maxSurge": 1, "maxUnavailable": 0 })),
            }),
            "MachinePool" => json!({
                "replicas": 1,
                "template": { "spec": { "deletion": { "nodeDeletionTimeoutSeconds": 10 } } },
            }),
            "MachineHealthCheck" => json!({ "checks": { "nodeStartupTimeoutSeconds": 600 } }),
            "KubeadmControlPlane" => json!({ "replicas": 1, "rollout": rolling(json!({ "maxSurge": 1 })) }),
            "ClusterResourceSet" => json!({ "strategy": "ApplyOnce" }),
            "DevCluster" => dev_cluster.clone(),
            "DevClusterTemplate" => set("template.spec", dev_cluster.clone()),
            "DevMachine" => docker.clone(),
            "DevMachineTemplate" => set("template.spec", docker.clone()),
            _ => json!({}),
        };
        let given = patched(&sample(&kind), &json!({ "spec": { "future": [3, 1] }, "status": { "a": 1 } }));
        let metadata = if given["spec"]["clusterName"].is_null() { json!({}) } else { in_cluster.clone() };
        let expected = patched(&given, &json!({ "metadata": metadata, "spec": spec }));
        assert_eq!(admit(&given, None).as_ref(), Ok(&expected));
        assert_eq!(admit(&expected, None).as_ref(), Ok(&expected), "defaulting twice changed a {kind}");
        assert_eq!(admit(&given, Some(&expected)).as_ref(), Ok(&expected), "applying again changed a {kind}");
    }
}

#[test]
fn a_default_gives_way_to_what_the_user_wrote() {
    for (kind, path, value) in [
        ("Machine", "spec.deletion.nodeDeletionTimeoutSeconds", json!(0)),
        ("MachineSet", "spec.replicas", json!(0)),
        (
            "MachineSet",
            "spec.selector",
            json!({ "matchExpressions": [{ "key": "a", "operator": "DoesNotExist" }] }),
        ),
        ("MachineDeployment", "spec.rollout.strategy", json!({ "type": "OnDelete" })),
        ("MachineDeployment", "spec.rollout.strategy.rollingUpdate.maxSurge", json!("25%")),
        ("MachineHealthCheck", "spec.checks.nodeStartupTimeoutSeconds", json!(0)),
        ("KubeadmControlPlane", "spec.rollout.strategy.rollingUpdate.maxSurge", json!(0)),
        ("DevCluster", "spec", json!({ "backend": { "inMemory": {} } })),
    ] {
        let stored = create(kind, &set(path, value.clone())).unwrap();
        assert_eq!(path.split('.').fold(&stored, |parent, name| &parent[name]), &value, "{kind} {path}");
    }
}

#[test]
fn versions_get_their_v() {
    for (kind, path) in [
        ("Machine", "spec.version"),
        ("MachineSet", "spec.template.spec.version"),
        ("MachineDeployment", "spec.template.spec.version"),
        ("KubeadmControlPlane", "spec.version"),
    ] {
        let with = |version| create(kind, &set(path, json!(version))).unwrap();
        assert_eq!(with("1.34.3"), with("v1.34.3"));
    }
}

#[test]
fn docker_failure_domains_are_for_workers_unless_marked() {
    let domains = json!([{ "name": "a" }, { "name": "b", "controlPlane": true }]);
    let stored = create("DevCluster", &set("spec.backend.docker.failureDomains", domains)).unwrap();
    assert_eq!(
        stored["spec"]["backend"]["docker"]["failureDomains"],
        json!([{ "name": "a", "controlPlane": false }, { "name": "b", "controlPlane": true }])
    );
}

#[test]
fn absent_replicas_stay_within_the_autoscalers_range() {
    let sizes = |min: Value| {
        let sizes = json!({ annotations::AUTOSCALER_MIN_SIZE: min, annotations::AUTOSCALER_MAX_SIZE: "5" });
        json!({ "metadata": { "annotations": sizes }, "spec": { "replicas": null } })
    };
    for kind in ["MachineSet", "MachineDeployment"] {
        assert_eq!(create(kind, &sizes(json!("2"))).unwrap()["spec"]["replicas"], 2);
        assert_eq!(create(kind, &sizes(Value::Null)).unwrap()["spec"]["replicas"], 1);
        assert_refused(create(kind, &sizes(json!("two"))), "metadata.annotations", "min-size must be");
        for (before, after) in [(0, 2), (4, 4), (9, 5)] {
            let stored = create(kind, &set("spec.replicas", json!(before))).unwrap();
            assert_eq!(update(&stored, &sizes(json!("2"))).unwrap()["spec"]["replicas"], after);
        }
    }
}

#[test]
fn removing_replicas_deletes_no_machine() {
    for kind in ["MachineSet", "MachineDeployment", "MachinePool", "KubeadmControlPlane"] {
        let stored = create(kind, &set("spec.replicas", json!(5))).unwrap();
        let edited = update(&stored, &set("spec.replicas", Value::Null)).unwrap();
        assert_eq!(edited["spec"]["replicas"], 5, "{kind}");
    }
}

#[test]
fn a_long_set_name_is_hashed_in_the_selector() {
    let name = "a".repeat(64);
    let stored = create("MachineSet", &set("metadata.name", json!(name))).unwrap();
    assert_eq!(
        stored["spec"]["selector"]["matchLabels"][labels::SET_NAME],
        crate::naming::label_value(&name)
    );
}

#[test]
fn values_of_the_wrong_type_are_left_for_the_schema_to_refuse() {
    for rules in rules() {
        let Some(mutate) = rules.mutate else { continue };
        for spec in [json!("text"), json!([1]), json!(7)] {
            let object = json!({ "metadata": { "name": "n" }, "spec": spec });
            let request = Request { operation: Operation::Create, object: Some(&object), old: None };
            assert_eq!(mutate(&request).as_ref(), Ok(&object), "{}", rules.kind);
        }
    }
}
