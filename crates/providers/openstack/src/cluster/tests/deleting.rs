use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::*;

fn deleted(mut scene: Scene) -> Scene {
    scene.object.metadata.deletion_timestamp = Some(Time(NOW));
    scene
}

/// With only the network, its subnet and its router left.
fn bare() -> Scene {
    let mut scene = deleted(Scene::settled(json!({})));
    (scene.observed.made.balancers, scene.observed.made.floating_ips) = Default::default();
    scene
}

#[test]
fn deletion_finishes_from_any_partial_state_even_if_no_reference_resolves() {
    for present in 0..1 << 6 {
        let mut scene = deleted(Scene::settled(json!({})));
        scene.observed.references.external =
            Err(Wait { reason: crate::reasons::REFERENCE_NOT_FOUND, message: String::new() });
        scene.observed.made.groups = ours("worker", json!({ "id": "g" }));
        let take = |scene: &mut Scene, id: &str| {
            let made = &mut scene.observed.made;
            match id {
                "n" => made.networks = Owned::default(),
                "s" => made.subnets = Owned::default(),
                "r" => made.routers = Owned::default(),
                "g" => made.groups = Owned::default(),
                "l" => made.balancers = Owned::default(),
                "f" => made.floating_ips = Owned::default(),
                other => panic!("{other} is not ours"),
            }
        };
        for (bit, id) in ["n", "s", "r", "g", "l", "f"].into_iter().enumerate() {
            if present & 1 << bit == 0 {
                take(&mut scene, id);
            }
        }
        while !scene.observed.made.is_nothing() {
            let plan = scene.plan();
            assert!(!plan.releases() && !plan.steps().is_empty(), "{present:06b}");
            requests(&plan).iter().for_each(|request| take(&mut scene, &request.path[1]));
        }
        assert!(scene.plan().releases(), "{present:06b}");
    }
}

#[test]
fn the_user_s_floating_ip_is_not_deleted() {
    let mut scene =
        deleted(Scene::on_network_of("p", json!({ "apiServer": { "floatingIP": "203.0.113.9" } })));
    scene.observed.api_address = crate::cluster::floating::Request::Held(record(json!({ "id": "u" })));
    assert!(scene.steps().is_empty() && scene.plan().releases());
}

#[test]
fn deletion_waits_and_names_its_blocker() {
    let mut scene = deleted(Scene::settled(json!({})));
    scene.observed.machines = vec!["a-1".into()];
    assert_eq!(scene.only_waits("WaitingForMachines"), "OpenStackMachine a-1 must be deleted first");

    let mut scene = bare();
    scene.observed.made.balancers = ours("api", balancer("PENDING_DELETE"));
    assert_eq!(scene.only_waits("Deleting"), "The load balancer api (l) is still PENDING_DELETE");

    let mut scene = bare();
    let foreign = json!({ "id": "db", "network_id": "n", "device_owner": "compute:nova", "device_id": "vm" });
    scene.observed.ports =
        [interface("r"), foreign, json!({ "id": "d", "device_owner": "network:dhcp" })].map(record).into();
    assert!(scene.only_waits("NetworkInUse").starts_with("The port db of compute:nova vm is on network n"));
    assert!(scene.plan().recheck().is_some());
}

#[test]
fn the_subnet_is_taken_off_the_user_s_router_only_if_we_put_it_there() {
    let mut joining = Scene::settled(json!({ "router": { "id": "theirs" } }));
    joining.observed.references.router = Ok(Some(record(json!({ "id": "theirs" }))));
    assert_eq!(joining.steps(), ["add subnet nodes (s) to router theirs"]);

    let mut scene = bare();
    scene.observed.ports = vec![record(interface("theirs"))];
    scene.only_waits("NetworkInUse");
    (joining.observed.made.balancers, joining.observed.made.floating_ips) = Default::default();
    scene.object = joining.plan().outcome();
    assert_eq!(deleted(scene).steps(), ["take port i off router theirs"]);
}
