use keelwright_api::{annotations, labels};
use keelwright_contract::owners;
use keelwright_engine::Intent;
use keelwright_object::ApiObject;

use super::*;
use crate::cluster::render::{ClusterRenderer, ControlPlane, DeploymentGroup, MachineGroup};

/// The group's object, its first template and its health check.
fn rendered(renderer: &ClusterRenderer, group: &impl MachineGroup) -> (Object, Object, Option<Object>) {
    let names = ["vm".to_owned(), "boot".to_owned()];
    let patch_context = group.patch_context("v1.34.3", &names).unwrap();
    let copies = group.sources().into_iter().zip(&names);
    let templates: Vec<Intent> = copies
        .map(|(source, name)| renderer.template(group, source, name, &patch_context).unwrap())
        .collect();
    let object = group.render("v1.34.3", &patch_context, &templates).unwrap();
    (
        object.object().clone(),
        templates[0].object().clone(),
        group.health_check().map(|check| check.object().clone()),
    )
}

fn renderer<'a>(cluster: &'a Cluster, resolved: &'a ResolvedClass) -> ClusterRenderer<'a> {
    ClusterRenderer::new(cluster, cluster.spec.topology.as_ref().unwrap(), resolved, "identity")
}

fn control_plane(topology: Value, resolved: &ResolvedClass) -> (Object, Object, Option<Object>) {
    let cluster = cluster(json!({ "controlPlane": topology }));
    let renderer = renderer(&cluster, resolved);
    rendered(&renderer, &ControlPlane::new(&renderer, None).unwrap())
}

fn workers(entry: Value, class: Value) -> (Object, Object, Option<Object>) {
    let entry: Value = patched(json!({ "name": "a", "class": "small" }), entry);
    let cluster = cluster(json!({ "workers": { "machineDeployments": [entry] } }));
    let resolved = resolved(json!({}), class, json!({ "spec": { "size": 1 } }));
    let renderer = renderer(&cluster, &resolved);
    rendered(
        &renderer,
        &DeploymentGroup::new(&renderer, &renderer.topology.workers.machine_deployments[0], None).unwrap(),
    )
}

#[test]
fn each_field_of_a_worker_class_applies_unless_the_cluster_has_its_own() {
    let taint = |key| json!([{ "key": key, "effect": "NoSchedule", "propagation": "Always" }]);
    let gate = |type_| json!([{ "conditionType": type_ }]);
    let strategy = |type_| json!({ "type": type_ });
    let rows = [
        ("failureDomain", "template/spec/failureDomain", json!("a"), json!("b")),
        ("minReadySeconds", "template/spec/minReadySeconds", json!(5), json!(0)),
        ("readinessGates", "template/spec/readinessGates", gate("A"), gate("B")),
        ("taints", "template/spec/taints", taint("a"), taint("b")),
        ("deletion.order", "deletion/order", json!("Oldest"), json!("Newest")),
        (
            "deletion.nodeDrainTimeoutSeconds",
            "template/spec/deletion/nodeDrainTimeoutSeconds",
            json!(5),
            json!(0),
        ),
        (
            "deletion.nodeDeletionTimeoutSeconds",
            "template/spec/deletion/nodeDeletionTimeoutSeconds",
            json!(5),
            json!(6),
        ),
        (
            "deletion.nodeVolumeDetachTimeoutSeconds",
            "template/spec/deletion/nodeVolumeDetachTimeoutSeconds",
            json!(5),
            json!(6),
        ),
        ("rollout.strategy", "rollout/strategy", strategy("OnDelete"), strategy("RollingUpdate")),
        ("healthCheck.remediation.maxInFlight", "remediation/maxInFlight", json!(1), json!("20%")),
        ("metadata.labels.tier", "template/metadata/labels/tier", json!("a"), json!("b")),
        ("metadata.annotations.note", "template/metadata/annotations/note", json!("a"), json!("b")),
    ];
    for (field, target, of_class, own) in rows {
        let set = |value: &Value| field.rsplit('.').fold(value.clone(), |inner, name| json!({ name: inner }));
        let found = |entry| workers(entry, set(&of_class)).0.field::<Value>(&format!("/spec/{target}"));
        assert_eq!(found(json!({})).as_ref(), Some(&of_class), "{field}");
        assert_eq!(found(set(&own)).as_ref(), Some(&own), "{field}");
    }
}

#[test]
fn replicas_that_the_topology_leaves_out_are_not_claimed() {
    assert_eq!(workers(json!({}), json!({})).0.body["spec"].get("replicas"), None);
    assert_eq!(workers(json!({ "replicas": 0 }), json!({})).0.body["spec"]["replicas"], 0);
}

#[test]
fn users_metadata_reaches_the_deployment_but_cannot_hide_it_or_carry_upgrade_annotations() {
    let metadata = json!({
        "labels": { "tier": "gold", labels::TOPOLOGY_DEPLOYMENT_NAME: "other" },
        "annotations": { annotations::DEFER_UPGRADE: "", annotations::HOLD_UPGRADE_SEQUENCE: "", "note": "x" },
    });
    let (deployment, ..) = workers(json!({ "metadata": metadata }), json!({}));
    assert_eq!(
        (deployment.label("tier"), deployment.label(labels::TOPOLOGY_DEPLOYMENT_NAME)),
        (Some("gold"), Some("a"))
    );
    assert_eq!(json!(deployment.metadata.annotations), json!({ "note": "x" }));
    assert_eq!(deployment.body["spec"]["selector"]["matchLabels"].get("tier"), None);
}

#[test]
fn a_template_is_copied_into_the_clusters_namespace_and_owned_there() {
    let (_, template, _) = workers(json!({}), json!({}));
    assert_eq!((template.namespace(), template.uid()), ("ns", ""));
    assert_eq!(owners::name_of::<Cluster>(&template).as_deref(), Some("c"));
    let expected = json!({
        "note": "kept",
        annotations::CLONED_FROM_NAME: "t",
        annotations::CLONED_FROM_GROUP_KIND: "VmTemplate.g.io",
    });
    assert_eq!(json!(template.metadata.annotations), expected);
}

#[test]
fn a_clusters_health_check_replaces_the_classs_whole_or_turns_it_off() {
    let checks = |seconds| json!({ "healthCheck": { "checks": { "nodeStartupTimeoutSeconds": seconds } } });
    let trigger =
        json!({ "healthCheck": { "remediation": { "triggerIf": { "unhealthyInRange": "[1-2]" } } } });
    let rows = [
        (json!({}), json!({}), None),
        (json!({}), checks(60), Some(json!(60))),
        (checks(90), checks(60), Some(json!(90))),
        (trigger, checks(60), Some(Value::Null)),
        (json!({ "healthCheck": { "enabled": false } }), checks(60), None),
    ];
    for (own, of_class, expected) in rows {
        let resolved = resolved(json!({ "controlPlane": of_class }), json!({}), json!({}));
        for (owner, _, check) in
            [workers(own.clone(), of_class.clone()), control_plane(own.clone(), &resolved)]
        {
            assert!(check.as_ref().is_none_or(|check| check.name() == owner.name()));
            let timeout =
                check.map(|check| check.body["spec"]["checks"]["nodeStartupTimeoutSeconds"].clone());
            assert_eq!(timeout, expected, "{own} over {of_class}");
        }
    }
}

#[test]
fn a_control_plane_gets_its_fields_where_its_contract_has_them() {
    let class = json!({ "controlPlane": {
        "deletion": { "nodeDrainTimeoutSeconds": 5, "nodeDeletionTimeoutSeconds": 7 },
        "readinessGates": [{ "conditionType": "A" }],
    } });
    let own = json!({ "replicas": 3, "deletion": { "nodeDrainTimeoutSeconds": 90 } });
    let inner = json!({ "spec": { "version": "v0", "flavor": "x", "rollout": { "strategy": "kept" } } });
    let mut resolved = resolved(class, json!({}), inner);
    let topology_labels = json!({ "labels": { labels::CLUSTER_NAME: "c", labels::TOPOLOGY_OWNED: "" } });
    let spec = |machines| json!({ "version": "v1.34.3", "replicas": 3, "flavor": "x", "rollout": { "strategy": "kept" }, "machineTemplate": machines });
    let current = spec(json!({ "metadata": topology_labels, "spec": {
        "infrastructureRef": { "apiGroup": "g.io", "kind": "VmTemplate", "name": "vm" },
        "readinessGates": [{ "conditionType": "A" }],
        "deletion": { "nodeDrainTimeoutSeconds": 90, "nodeDeletionTimeoutSeconds": 7 },
    } }));
    assert_eq!(control_plane(own.clone(), &resolved).0.body["spec"], current);

    resolved.contract = Contract::V1Beta1;
    let older = spec(json!({
        "metadata": topology_labels,
        "infrastructureRef": { "apiVersion": "g.io/v1", "kind": "VmTemplate", "namespace": "ns", "name": "vm" },
        "readinessGates": [{ "conditionType": "A" }],
        "nodeDrainTimeout": "90s",
        "nodeDeletionTimeout": "7s",
    }));
    assert_eq!(control_plane(own, &resolved).0.body["spec"], older);
}

#[test]
fn an_empty_endpoint_in_a_template_is_left_to_the_provider() {
    let rows = [
        (json!({ "host": "", "port": 0 }), None),
        (json!({ "host": "", "port": 443 }), Some(json!({ "port": 443 }))),
    ];
    for (endpoint, expected) in rows {
        let resolved =
            resolved(json!({}), json!({}), json!({ "spec": { "controlPlaneEndpoint": endpoint } }));
        let infrastructure = renderer(&cluster(json!({})), &resolved).infrastructure().unwrap();
        assert_eq!(infrastructure.object().field::<Value>("/spec/controlPlaneEndpoint"), expected);
    }
}

#[test]
fn patches_see_the_same_cluster_after_its_first_write_and_after_a_move() {
    let selector = json!({ "apiVersion": "g.io/v1", "kind": "NetTemplate", "matchResources": { "infrastructureCluster": true } });
    let tag = json!({ "op": "add", "path": "/spec/template/spec/tags", "valueFrom": { "template": "{{ toJson .builtin.cluster }}" } });
    let patches =
        json!([{ "name": "tags", "definitions": [{ "selector": selector, "jsonPatches": [tag] }] }]);
    let resolved = resolved(json!({ "patches": patches }), json!({}), json!({ "spec": {} }));
    let (new, mut moved) = (cluster(json!({})), cluster(json!({})));
    crate::cluster::render::set_topology_labels(&mut moved);
    moved.metadata.uid = Some("another".into());
    let [before, after] =
        [&new, &moved].map(|cluster| renderer(cluster, &resolved).infrastructure().unwrap());
    assert_eq!(before.object().body["spec"]["tags"]["uid"], "identity");
    assert_eq!(before.object().body, after.object().body);
}

#[test]
fn names_follow_the_class_and_the_identity_and_never_change() {
    let naming =
        json!({ "naming": { "template": "{{ .machineDeployment.topologyName }}.{{ .cluster.name }}" } });
    assert_eq!(workers(json!({}), naming).0.name(), "a.c");

    let resolved = resolved(json!({}), json!({}), json!({}));
    let mut cluster = cluster(json!({}));
    let name = |cluster: &Cluster, identity| {
        let renderer =
            ClusterRenderer::new(cluster, cluster.spec.topology.as_ref().unwrap(), &resolved, identity);
        renderer.infrastructure().unwrap().object().name().to_owned()
    };
    assert_eq!(name(&cluster, "identity"), "c-1cfaf");
    assert_ne!(name(&cluster, "another"), name(&cluster, "identity"));
    cluster.spec.infrastructure_ref =
        patched(json!({ "apiGroup": "g.io", "kind": "Net", "name": "old" }), json!({}));
    assert_eq!(name(&cluster, "identity"), "old");
}
