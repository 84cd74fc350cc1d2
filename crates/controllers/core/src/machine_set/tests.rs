use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::meta::Condition;
use keelwright_api::{annotations, bootstrap, labels};
use keelwright_contract::owners;
use keelwright_engine::state;
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use crate::machine_deployment::world::{OLD, World, merge};
use crate::samples::{mark_deleted, provider_object, reference, steps};

/// The verb and kind of each step so far.
fn outline(world: &World) -> Vec<String> {
    world.log.iter().map(|step| step.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect()
}

/// Three running Machines, oldest first.
fn three() -> (World, Vec<String>) {
    let mut world = World::with_set(0);
    let mut by_age = Vec::new();
    for replicas in 1..=3 {
        world.scale(replicas);
        world = world.running();
        by_age.extend(world.names(|machine| !by_age.iter().any(|name| name == machine.name())));
    }
    (world, by_age)
}

#[test]
fn a_machine_is_made_after_its_parts_and_needs_no_second_write() {
    let mut world = World::with_set(1);
    world.settle();
    let expected =
        ["update ConfigTemplate", "update HostTemplate", "create Config", "create Host", "create Machine"];
    assert_eq!(outline(&world), expected);

    let set = &world.sets["s"];
    let machine = world.machines.values().next().unwrap();
    assert!(machine.has_finalizer(Machine::FINALIZER) && owners::is_controlled_by(machine, set));
    assert_eq!(
        (machine.label(labels::SET_NAME), machine.label(labels::CLUSTER_NAME)),
        (Some("s"), Some("c"))
    );
    assert_eq!(
        (machine.spec.infrastructure_ref.kind.as_str(), &*machine.spec.infrastructure_ref.name),
        ("Host", machine.name())
    );
    assert!(
        world
            .made_parts()
            .iter()
            .all(|part| part.name() == machine.name() && owners::is_controlled_by(*part, set))
    );
    assert!(owners::name_of::<Cluster>(set).is_some());
    assert!(owners::name_of::<Cluster>(&world.parts[&("HostTemplate".into(), "a".into())]).is_some());
}

#[test]
fn a_crash_after_any_step_makes_nothing_twice() {
    for crash_after in 0..8 {
        let mut world = World { crash_after, ..World::with_set(2) };
        world.reconcile_set("s");
        world.crash_after = usize::MAX;
        world.settle();
        assert_eq!((world.machines.len(), world.made_parts().len(), world.log.len()), (2, 4, 8));
    }
}

#[test]
fn parts_of_a_machine_that_cannot_be_made_go_when_it_is_no_longer_wanted() {
    let endings: [fn(&mut World); 3] = [
        |world| world.scale(0),
        |world| mark_deleted(world.sets.get_mut("s").unwrap()),
        |world| world.edit_machine_spec(&json!({ "infrastructureRef": { "name": "absent" } })),
    ];
    for ending in endings {
        for (refused, parts) in [("Host", 1), ("Machine", 2)] {
            let mut world = World { refused: Some(refused), ..World::with_set(2) };
            world.settle();
            assert_eq!(world.made_parts().len(), parts);
            ending(&mut world);
            world.settle();
            assert!(world.made_parts().is_empty());
            assert!(world.sets.values().all(|set| !set.is_deleting() && state::unfinished(set).is_empty()));
        }
    }
}

#[test]
fn a_machine_that_was_begun_before_a_restore_is_made_under_another_name() {
    let mut world = World { refused: Some("Machine"), ..World::with_set(1) };
    world.settle();
    let set = world.sets.get_mut("s").unwrap();
    let begun = state::unfinished(set).pop_first().unwrap();
    set.metadata.uid = Some("restored".into());
    set.set_annotation(keelwright_engine::restore::RESTORE_COMPLETE, "true");
    world.refused = None;
    world.settle();
    assert!(world.machines.len() == 1 && !world.machines.contains_key(&begun));
    assert_eq!(world.made_parts().len(), 2);
}

#[test]
fn a_set_that_was_restored_while_it_scaled_down_keeps_its_machines_until_they_can_be_spared() {
    let mut world = World::with_deployment(2).running();
    let set = world.sets.values_mut().next().unwrap();
    let name = set.name().to_owned();
    (set.metadata.uid, set.spec.replicas) = (Some("restored".into()), Some(1));
    while world.reconcile_set(&name) {}
    assert!(world.names(ApiObject::is_deleting).is_empty() && world.machines.len() == 2);
    assert!(world.waits[&name].contains("keeps Machine"), "{:?}", world.waits);

    world.deployment.as_mut().unwrap().spec.replicas = Some(1);
    world.reconcile_set(&name);
    assert_eq!(world.names(|machine| !machine.is_deleting()).len(), 1);
}

#[test]
fn a_huge_set_is_made_in_batches() {
    let plan = World::with_set(i32::MAX as usize).plan_set("s").unwrap();
    assert_eq!(plan.unfinished().len(), 50);
}

#[test]
fn scaling_down_follows_the_order_and_needs_no_template() {
    for (order, index) in [("Oldest", 0), ("Newest", 2)] {
        let (mut world, by_age) = three();
        world.parts.retain(|(kind, _), _| !kind.ends_with("Template"));
        world.edit(&json!({ "spec": { "replicas": 2, "deletion": { "order": order } } }));
        world.settle();
        assert_eq!(world.deleting(), [by_age[index].clone()]);
    }
}

#[test]
fn marked_machines_go_first_and_then_unhealthy_ones() {
    let (mut world, by_age) = three();
    world.machine(&by_age[2]).set_annotation(annotations::DELETE_MACHINE, "");
    world.set_health(&by_age[1], false);
    for replicas in [2, 1] {
        world.edit(&json!({ "spec": { "replicas": replicas, "deletion": { "order": "Oldest" } } }));
        world.settle();
        assert_eq!(world.living(OLD).len(), replicas);
        assert!(world.machines[&by_age[replicas]].is_deleting());
    }
}

#[test]
fn no_machine_is_chosen_for_deletion_while_the_state_of_one_is_unknown() {
    let (mut world, by_age) = three();
    world.machine(&by_age[0]).status = None;
    world.scale(2);
    world.settle();
    assert!(world.deleting().is_empty() && world.waits["s"].starts_with("StatusUnknown"));
    world.scale(0);
    world.settle();
    assert_eq!(world.deleting().len(), 3);
}

#[test]
fn a_machine_whose_host_has_yet_to_be_restored_is_not_chosen_unless_it_fails_a_health_check() {
    let (mut world, by_age) = three();
    let missing = [("InfrastructureReady", "ObjectDoesNotExist"), ("Available", "NotReady")];
    let status = world.machine(&by_age[0]).status.as_mut().unwrap();
    status.conditions.extend(missing.map(|(type_, reason)| Condition::new(type_, false, reason)));
    world.scale(2);
    world.settle();
    assert!(world.deleting().is_empty() && world.waits["s"].ends_with(&by_age[0]));
    world.mark_unhealthy(&by_age[0]);
    world.settle();
    assert_eq!(world.deleting(), by_age[..1]);
}

#[test]
fn a_deleted_machine_is_replaced_once_it_is_gone() {
    let (mut world, by_age) = three();
    mark_deleted(world.machine(&by_age[0]));
    world.settle();
    assert_eq!(
        world.waits["s"],
        format!("MachinesDeleting: The deletion of Machine {} has not finished", by_age[0])
    );
    assert_eq!(world.machines.len(), 3);
    world.settle_deletions();
    assert_eq!(world.living(OLD).len(), 3);
}

#[test]
fn orphans_are_adopted_before_anything_is_counted() {
    let (mut world, by_age) = three();
    world.machine(&by_age[0]).metadata.owner_references = None;
    world.scale(1);
    assert_eq!(steps(&world.plan_set("s").unwrap()), [format!("adopt Machine ns/{}", by_age[0])]);
}

#[test]
fn labels_reach_machines_and_parts_and_leave_with_the_template() {
    let mut world = World::with_set(1).running();
    for value in [Some("x"), None] {
        let metadata = json!({ "labels": { "l": value }, "annotations": { "a": value } });
        world.edit(&json!({ "spec": { "template": { "metadata": metadata } } }));
        world.settle();
        let machine = world.machines.values().next().unwrap();
        assert_eq!((machine.label("l"), machine.annotation("a")), (value, value));
        assert!(
            world.made_parts().iter().all(|part| (part.label("l"), part.annotation("a")) == (value, value))
        );
    }
}

#[test]
fn names_follow_the_naming_template_if_it_can_give_different_ones() {
    for (template, machines, wait) in [
        ("{{ .cluster.name }}-{{ .machineSet.name }}-w-{{ .random }}", 2, ""),
        ("fixed", 0, "InvalidSpec"),
        ("{{ .nothing }}-{{ .random }}", 0, "InvalidSpec"),
    ] {
        let mut world = World::with_set(2);
        world.edit(&json!({ "spec": { "machineNaming": { "template": template } } }));
        world.settle();
        assert_eq!(world.names(|machine| machine.name().starts_with("c-s-w-")).len(), machines);
        assert_eq!(world.waits["s"].split(':').next(), Some(wait));
    }
}

#[test]
fn a_missing_template_is_named_in_the_wait_and_the_status() {
    let mut world = World::with_set(1);
    world.parts.remove(&("HostTemplate".into(), "a".into()));
    world.settle();
    assert_eq!(world.waits["s"], "TemplateMissing: HostTemplate a does not exist");
    let scaling = world.sets["s"].status.as_ref().unwrap().conditions.get("ScalingUp").unwrap();
    assert_eq!(scaling.message, "Scaling up from 0 to 1 replicas\n* HostTemplate a does not exist");
    assert!(world.made_parts().is_empty());
}

#[test]
fn a_set_of_its_own_remediates_and_one_of_a_deployment_leaves_that_to_it() {
    let (mut world, by_age) = three();
    world.mark_unhealthy(&by_age[0]);
    world.edit(&json!({ "metadata": { "labels": { labels::DEPLOYMENT_NAME: "absent" } } }));
    world.settle();
    assert!(world.deleting().is_empty() && world.waits["s"].starts_with("DeploymentMissing"));
    world.edit(&json!({ "metadata": { "labels": { labels::DEPLOYMENT_NAME: null } } }));
    world.settle();
    assert_eq!(world.deleting(), by_age[..1]);
}

/// A kubeadm set at v1.33.0 under a control plane.
fn under(control_plane: Value) -> World {
    let mut world = World::with_set(1);
    world.add_template("KubeadmConfigTemplate", "a");
    let config = json!({ "apiGroup": bootstrap::GROUP, "kind": "KubeadmConfigTemplate" });
    world.edit_machine_spec(&json!({ "bootstrap": { "configRef": config } }));
    world.cluster.spec.control_plane_ref = Some(reference("Plane"));
    world.parts.insert(("Plane".into(), "a".into()), provider_object("Plane", control_plane));
    world
}

fn plane(wanted: &str, running: &str) -> Value {
    json!({ "spec": { "version": wanted }, "status": { "version": running } })
}

fn failed_checks(mut world: World) -> Vec<String> {
    world.settle();
    let checks = world.waits["s"].lines().map(|line| line.rsplit(' ').next().unwrap().trim_end_matches(')'));
    let checks: Vec<_> = checks.map(str::to_owned).collect();
    assert_eq!(world.machines.len(), usize::from(checks.is_empty()));
    checks
}

#[test]
fn preflight_checks_hold_back_machines_that_could_not_join() {
    let versions = json!([{ "version": OLD }, { "version": "v1.33.5" }]);
    let mixed = json!({ "spec": { "version": "v1.33.5" }, "status": { "versions": versions } });
    for (control_plane, failed) in [
        (plane("v1.33.5", "v1.33.5"), &[][..]),
        (plane("1.33", "v1.33.2-vendor.1"), &[]),
        (json!({ "spec": {} }), &[]),
        (plane(OLD, ""), &["ControlPlaneIsStable"]),
        (plane("v1.33.5", OLD), &["ControlPlaneIsStable"]),
        (mixed, &["ControlPlaneIsStable"]),
        (plane("v1.36.0", "v1.36.0"), &["KubeadmVersionSkew"]),
        (plane("v1.37.0", "v1.37.0"), &["KubernetesVersionSkew", "KubeadmVersionSkew"]),
        (plane("v1.32.0", "v1.32.0"), &["KubernetesVersionSkew", "KubeadmVersionSkew"]),
    ] {
        assert_eq!(failed_checks(under(control_plane.clone())), failed, "{control_plane}");
    }
}

#[test]
fn under_a_topology_machines_wait_for_the_version_to_reach_them() {
    for (topology, running, failed) in
        [("v1.33.5", OLD, "ControlPlaneIsStable"), ("v1.33.5", "v1.33.5", "ControlPlaneVersionSkew")]
    {
        let mut world = under(plane(running, running));
        merge(
            &mut world.cluster,
            &json!({ "spec": { "topology": { "classRef": { "name": "k" }, "version": topology } } }),
        );
        assert_eq!(failed_checks(world), [failed]);
    }
}

#[test]
fn preflight_checks_can_be_skipped_on_the_set_or_its_bootstrap_template() {
    for (skipped, left) in
        [("All", 0), ("KubeadmVersionSkew", 1), ("KubeadmVersionSkew, KubernetesVersionSkew", 0)]
    {
        let [mut on_set, mut on_template] = [(); 2].map(|()| under(plane("v1.32.0", "v1.32.0")));
        let set = on_set.sets.get_mut("s").unwrap();
        set.set_annotation(annotations::SKIP_PREFLIGHT_CHECKS, skipped);
        let template = on_template.parts.get_mut(&("KubeadmConfigTemplate".into(), "a".into())).unwrap();
        template.set_annotation(annotations::SKIP_PREFLIGHT_CHECKS, skipped);
        assert_eq!([on_set, on_template].map(|world| failed_checks(world).len()), [left; 2]);
    }
}
