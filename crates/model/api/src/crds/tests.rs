use serde_json::{Value, from_value, json};

use super::*;

/// Calls `visit` with the path and schema of every field of every kind.
fn each_field(mut visit: impl FnMut(&str, &Value)) {
    fn walk(path: &str, schema: &Value, visit: &mut impl FnMut(&str, &Value)) {
        let holder = schema.get("items").unwrap_or(schema);
        for (name, field) in holder["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            visit(&path, field);
            walk(&path, field, visit);
        }
    }
    for crd in crds() {
        walk(&crd.spec.names.kind, &json!(crd.spec.versions[0].schema)["openAPIV3Schema"], &mut visit);
    }
}

fn is_ours_alone(crd: &CustomResourceDefinition) -> bool {
    crd.spec.names.kind == "AddressReservation"
}

#[test]
fn every_field_is_described_and_none_takes_null() {
    let mut fields = 0;
    each_field(|path, schema| {
        fields += 1;
        assert!(schema["description"].as_str().is_some_and(|text| !text.is_empty()), "{path}");
        assert_eq!(schema.get("nullable"), None, "{path}");
        assert!(schema["enum"].as_array().is_none_or(|values| !values.contains(&Value::Null)), "{path}");
    });
    assert!(fields > 1000, "only {fields} fields were visited");
}

#[test]
fn every_crd_has_the_labels_that_contracts_and_clusterctl_need() {
    let (ours, shared): (Vec<_>, Vec<_>) = crds().into_iter().partition(is_ours_alone);
    assert!(matches!(&ours[..], [ledger] if ledger.metadata.labels.is_none()), "the ledger must not move");
    for crd in shared {
        let found = crd.metadata.labels.unwrap();
        assert_eq!(found["cluster.x-k8s.io/v1beta2"], crd.spec.versions[0].name);
        assert!(found.contains_key("clusterctl.cluster.x-k8s.io") && found.contains_key(labels::PROVIDER));
    }
}

#[test]
fn an_optional_spec_may_be_absent() {
    let bare = || json!({ "metadata": { "name": "a" } });
    assert_eq!(from_value::<KubeadmConfig>(bare()).unwrap(), KubeadmConfig::new("a", Default::default()));
    assert_eq!(from_value::<KubeadmConfigTemplate>(bare()).unwrap().spec, Default::default());
    assert_eq!(from_value::<KubeadmControlPlaneTemplate>(bare()).unwrap().spec, Default::default());
    assert_eq!(from_value::<DevClusterTemplate>(bare()).unwrap().spec, Default::default());
    assert_eq!(from_value::<DevCluster>(bare()).unwrap().spec, Default::default());
    assert_eq!(from_value::<DevMachine>(bare()).unwrap().spec, Default::default());
    assert_eq!(from_value::<DevMachineTemplate>(bare()).unwrap().spec, Default::default());
}

#[test]
fn empty_values_that_mean_something_survive_a_round_trip() {
    let spec = json!({
        "clusterConfiguration": { "apiServer": { "extraArgs": [{ "name": "a", "value": "" }] } },
        "joinConfiguration": { "controlPlane": {}, "nodeRegistration": { "taints": [] } },
        "verbosity": 0,
    });
    assert_eq!(json!(from_value::<KubeadmConfigSpec>(spec.clone()).unwrap()), spec);
    let spec = json!({ "backend": { "inMemory": {} } });
    assert_eq!(json!(from_value::<DevClusterSpec>(spec.clone()).unwrap()), spec);
}
