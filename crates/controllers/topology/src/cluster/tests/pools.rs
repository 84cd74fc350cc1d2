use keelwright_api::annotations::DEFER_UPGRADE;
use keelwright_api::cluster::MachinePool;
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::*;
use crate::cluster::current::ClusterObjects;
use crate::cluster::render::ClusterRenderer;
use crate::cluster::upgrade::Upgrade;

/// The provider's pool, the bootstrap config and the MachinePool, for these patches to the entry and its class.
fn rendered(entry: Value, class: Value, live: Option<&MachinePool>) -> Result<[Object; 3], Wait> {
    let template =
        |kind: &str| json!({ "templateRef": { "apiVersion": "g.io/v1", "kind": kind, "name": "t" } });
    let offered = json!({ "class": "wide", "bootstrap": template("BootTemplate"), "infrastructure": template("GroupTemplate") });
    let resources = json!({ "machinePoolClass": { "names": ["w*"] } });
    let edit = json!({ "op": "add", "path": "/spec/template/spec/facts", "valueFrom": { "variable": "builtin.machinePool" } });
    let selector = json!({ "apiVersion": "g.io/v1", "kind": "BootTemplate", "matchResources": resources });
    let spec = json!({
        "workers": { "machinePools": [patched::<Value>(offered, class)] },
        "patches": [{ "name": "facts", "definitions": [{ "selector": selector, "jsonPatches": [edit] }] }],
    });
    let resolved = resolved(spec, json!({}), json!({ "spec": { "size": 1 } }));
    let entry: Value = patched(json!({ "name": "a", "class": "wide" }), entry);
    let cluster = cluster(json!({ "workers": { "machinePools": [entry] } }));
    let renderer =
        ClusterRenderer::new(&cluster, cluster.spec.topology.as_ref().unwrap(), &resolved, "identity");
    let made = renderer.pool(&renderer.topology.workers.machine_pools[0], live, "v1.33.4")?;
    Ok([&made.parts[0], &made.parts[1], &made.pool].map(|intent| intent.object().clone()))
}

#[test]
fn a_pool_refers_to_objects_of_its_own_which_patches_shape() {
    let [group, config, pool] = rendered(json!({ "replicas": 3 }), json!({}), None).unwrap();
    let machine = &pool.body["spec"]["template"]["spec"];
    assert_eq!(
        machine["infrastructureRef"],
        json!({ "apiGroup": "g.io", "kind": "Group", "name": group.name() })
    );
    assert_eq!(
        machine["bootstrap"]["configRef"],
        json!({ "apiGroup": "g.io", "kind": "Boot", "name": config.name() })
    );
    assert_eq!(group.body["spec"], json!({ "size": 1 }));
    let facts = &config.body["spec"]["facts"];
    assert_eq!([&facts["version"], &facts["topologyName"], &facts["name"]], ["v1.33.4", "a", pool.name()]);
    assert_eq!((&facts["replicas"], &facts["infrastructureRef"]["name"]), (&json!(3), &json!(group.name())));
    for object in [&group, &config, &pool] {
        assert!(object.name().starts_with("c-a-") && object.label(labels::TOPOLOGY_POOL_NAME) == Some("a"));
        assert_eq!(
            (owners::name_of::<Cluster>(object).as_deref(), owners::controller(object)),
            (Some("c"), None)
        );
    }
}

#[test]
fn each_field_of_a_pool_class_applies_unless_the_cluster_has_its_own() {
    let taint = |key| json!([{ "key": key, "effect": "NoSchedule", "propagation": "Always" }]);
    let drain = |seconds| json!({ "nodeDrainTimeoutSeconds": seconds });
    for (field, pointer, of_class, own) in [
        ("failureDomains", "/spec/failureDomains", json!(["a"]), json!(["b", "c"])),
        ("minReadySeconds", "/spec/template/spec/minReadySeconds", json!(5), json!(0)),
        ("taints", "/spec/template/spec/taints", taint("a"), taint("b")),
        ("deletion", "/spec/template/spec/deletion", drain(5), drain(0)),
    ] {
        for (entry, desired) in [(json!({}), &of_class), (json!({ field: own }), &own)] {
            let [.., pool] = rendered(entry, json!({ field: of_class }), None).unwrap();
            assert_eq!(pool.body.pointer(pointer), Some(desired), "{field}");
            assert_eq!(pool.body.pointer("/spec/replicas"), None);
        }
    }
    let naming =
        json!({ "naming": { "template": "{{ .machinePool.topologyName }}-of-{{ .cluster.name }}" } });
    assert_eq!(rendered(json!({}), naming, None).unwrap()[2].name(), "a-of-c");
}

#[test]
fn a_live_pool_keeps_its_names_and_its_kind_of_infrastructure() {
    let mut live: MachinePool = rendered(json!({}), json!({}), None).unwrap()[2].parse().unwrap();
    live.metadata.name = Some("theirs".into());
    live.spec.template.spec.infrastructure_ref.name = "their-group".into();
    live.spec.template.spec.bootstrap.config_ref.as_mut().unwrap().kind = "OtherBoot".into();
    let [group, config, pool] = rendered(json!({}), json!({}), Some(&live)).unwrap();
    assert_eq!([group.name(), pool.name(), &config.resource.kind], ["their-group", "theirs", "Boot"]);
    live.spec.template.spec.infrastructure_ref.kind = "OtherGroup".into();
    assert!(rendered(json!({}), json!({}), Some(&live)).unwrap_err().message.contains("cannot be replaced"));
}

#[test]
fn pools_follow_the_control_plane_one_at_a_time() {
    const OLD: &str = "v1.33.4";
    const NEW: &str = "v1.34.3";
    // Each pool has the version in its spec and the one that its hosts run, which may be unknown.
    for (control_plane, pools, deferred, desired, wait) in [
        (OLD, [(OLD, OLD), (OLD, OLD)], "", "", "awaits its turn"),
        (NEW, [(OLD, OLD), (OLD, OLD)], "", "a", "MachinePool a is under way"),
        (NEW, [(NEW, OLD), (OLD, OLD)], "", "a", "MachinePool b to v1.34.3 awaits its turn"),
        (NEW, [(NEW, ""), (OLD, OLD)], "", "a", "waits for the status of MachinePool a"),
        (NEW, [(NEW, NEW), (OLD, OLD)], "", "ab", "MachinePool b is under way"),
        (NEW, [(OLD, OLD), (OLD, OLD)], "a", "b", "MachinePoolsUpgradeDeferred"),
    ] {
        let (mut objects, mut entries) = (ClusterObjects::default(), Vec::new());
        for (name, (given, running)) in ["a", "b"].into_iter().zip(pools) {
            let annotations = if name == deferred { json!({ DEFER_UPGRADE: "" }) } else { json!({}) };
            entries
                .push(json!({ "name": name, "class": "wide", "metadata": { "annotations": annotations } }));
            let mut pool = MachinePool::new(name, Default::default());
            pool.set_label(labels::TOPOLOGY_OWNED, "");
            pool.set_label(labels::TOPOLOGY_POOL_NAME, name);
            (pool.spec.template.spec.version, pool.spec.provider_id_list) =
                (Some(given.into()), vec!["id".into()]);
            let versions: Vec<_> =
                (!running.is_empty()).then(|| json!({ "version": running })).into_iter().collect();
            pool.status = patched(json!({ "observedGeneration": 1, "versions": versions }), json!({}));
            objects.pools.push(pool);
        }
        let cluster = cluster(json!({ "workers": { "machineDeployments": null, "machinePools": entries } }));
        let brain =
            json!({ "metadata": {}, "spec": { "version": NEW }, "status": { "version": control_plane } });
        let (topology, brain) = (cluster.spec.topology.as_ref().unwrap(), object("Brain", brain));
        let upgrade = Upgrade::of(&cluster, topology, &Default::default(), Some(&brain), &objects).unwrap();
        let due = upgrade.pools.iter().filter(|(_, version)| *version == NEW).map(|(name, _)| name.as_str());
        assert_eq!(String::from_iter(due), desired, "{pools:?}");
        assert!(format!("{:?}", upgrade.waits).contains(wait), "{:?}", upgrade.waits);
    }
}
