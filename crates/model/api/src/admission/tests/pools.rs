use super::*;

#[test]
fn a_pool_gets_its_size_its_label_a_v_and_a_time_limit() {
    let stored = create("MachinePool", &set("spec.template.spec.version", json!("1.34.3"))).unwrap();
    assert_eq!(stored["metadata"]["labels"], json!({ labels::CLUSTER_NAME: "c" }));
    let (spec, machine) = (&stored["spec"], &stored["spec"]["template"]["spec"]);
    assert_eq!((&spec["replicas"], &machine["version"]), (&json!(1), &json!("v1.34.3")));
    assert_eq!(machine["deletion"], json!({ "nodeDeletionTimeoutSeconds": 10 }));

    let sizes = json!({ annotations::AUTOSCALER_MIN_SIZE: "3", annotations::AUTOSCALER_MAX_SIZE: "9" });
    assert_eq!(create("MachinePool", &set("metadata.annotations", sizes)).unwrap()["spec"]["replicas"], 3);
}

#[test]
fn bad_fields_of_a_pool_are_refused_by_name() {
    for (path, value, cause) in [
        ("spec.replicas", json!(-1), "negative"),
        ("spec.template.spec.clusterName", json!("other"), "must equal"),
        ("spec.template.spec.version", json!("v1.34"), "all three numbers"),
        ("spec.template.spec.bootstrap", json!({ "configRef": null }), "needs a configRef"),
        ("spec.template.metadata.labels", json!({ "a b": "c" }), "the key"),
    ] {
        assert_refused(create("MachinePool", &set(path, value)), path, cause);
    }
}
