//! Taking the place of Cluster API's own OpenStack provider. That does not run here: we make the resources, and
//! then take from them and their objects all that it would not have written.

use keelwright_harness::wait_for;
use serde_json::{Value, json};

use super::in_lab;
use super::proxy::Service::{Neutron, Nova, Octavia};
use super::scene::{Scene, condition, text};

const KINDS: &str = "openstackclusters,openstackmachines,openstackservers,openstackfloatingippools";
const THEIR_DESCRIPTION: &str = "Created by cluster-api-provider-openstack cluster default-demo";
const THEIR_FINALIZER: &str = "openstackfloatingippool.infrastructure.cluster.x-k8s.io/delete-floating-ip";

/// The example with a bastion, and a first control plane machine that has a trunk and an address from a pool.
fn make_a_cluster(scene: &Scene) {
    let group = "infrastructure.cluster.x-k8s.io";
    let mut objects = keelwright_manifest::yaml::parse_all(&scene.example()).unwrap();
    let of_kind =
        |objects: &[Value], kind: &str| objects.iter().position(|object| object["kind"] == kind).unwrap();
    let cluster = of_kind(&objects, "OpenStackCluster");
    let machine = objects[of_kind(&objects, "OpenStackMachineTemplate")]["spec"]["template"]["spec"].clone();
    objects[cluster]["spec"]["bastion"] = json!({ "spec": machine });
    let identity = objects[cluster]["spec"]["identityRef"].clone();
    for template in objects.iter_mut().filter(|object| object["kind"] == "OpenStackMachineTemplate") {
        let spec = &mut template["spec"]["template"]["spec"];
        spec["trunk"] = true.into();
        spec["floatingIPPoolRef"] =
            json!({ "apiGroup": group, "kind": "OpenStackFloatingIPPool", "name": "pool" });
    }
    objects.push(json!({
        "apiVersion": format!("{group}/v1alpha1"),
        "kind": "OpenStackFloatingIPPool",
        "metadata": { "name": "pool" },
        "spec": { "identityRef": identity, "reclaimPolicy": "Delete", "floatingIPNetwork": { "id": scene.public } },
    }));
    scene.plane.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string());
    scene.follow("the first machine", || scene.has_first_machines());
}

fn remove_our_traces(scene: &Scene) {
    let (user, inventory) = (&scene.project.user, scene.project.inventory());
    for plural in ["networks", "subnets", "routers", "ports", "trunks", "floatingips", "security_groups"] {
        let marked =
            |record: &Value| record["description"].as_str().is_some_and(|text| text.contains("keelwright:"));
        for record in scene.neutron(plural).into_iter().filter(marked) {
            let path = format!("/v2.0/{}/{}", plural.replace('_', "-"), text(&record["id"]));
            user.call(
                "PUT",
                Neutron,
                &path,
                json!({ plural.trim_end_matches('s'): { "description": THEIR_DESCRIPTION } }),
            );
        }
    }
    for id in &inventory["loadbalancers"] {
        let path = format!("/v2/lbaas/loadbalancers/{id}");
        user.call("PUT", Octavia, &path, json!({ "loadbalancer": { "description": THEIR_DESCRIPTION } }));
        wait_for("Octavia", || user.get(Octavia, &path)["loadbalancer"]["provisioning_status"] == "ACTIVE");
    }
    for id in &inventory["servers"] {
        user.call("PUT", Nova, &format!("/v2.1/servers/{id}/tags"), json!({ "tags": [] }));
        user.call("PUT", Nova, &format!("/v2.1/servers/{id}/metadata"), json!({ "metadata": {} }));
    }
    scene.plane.kubectl(&format!("annotate --all {KINDS} keelwright.io/notes- keelwright.io/bastion-")).ok();
    let address = scene.plane.kubectl("get ipaddresses.ipam.cluster.x-k8s.io -o name").ok();
    let patch = json!({ "metadata": { "finalizers": [THEIR_FINALIZER] } }).to_string();
    scene.plane.kubectl(&format!("patch {address} --type merge -p")).arg(patch).ok();
}

/// `hand_over` starts the controllers.
fn is_kept_as_it_is_and_deleted_in_the_end(hand_over: impl FnOnce(&Scene)) {
    let scene = Scene::new();
    let (plane, empty) = (&scene.plane, scene.project.inventory());
    make_a_cluster(&scene);
    plane.keelwright("plane start --no-controllers").ok();
    remove_our_traces(&scene);
    let (made, sent) = (scene.project.inventory(), scene.project.proxy.mutations().len());
    assert_eq!([made["servers"].len(), made["floatingips"].len(), made["trunks"].len()], [2, 3, 1]);
    hand_over(&scene);

    let is_taken_over = |object: &Value| {
        object["metadata"]["annotations"]["keelwright.io/notes"].is_string()
            && condition(object, "Waiting")["reason"] != "MadeElsewhere"
    };
    // Only a full pass over the cluster gives the bastion its digest, and one over a machine notes its members.
    wait_for("a full pass over everything", || {
        let all = plane.get(KINDS);
        let text = all.to_string();
        all["items"].as_array().unwrap().iter().all(is_taken_over)
            && ["keelwright.io/bastion", "membership", "holders", "started"]
                .iter()
                .all(|sign| text.contains(sign))
    });
    plane.writes_at_rest(|| scene.has_first_machines());
    assert_eq!(scene.project.proxy.mutations()[sent..], []);
    assert_eq!(scene.project.inventory(), made);

    scene.delete_clusters();
    plane.kubectl("delete openstackfloatingippool pool --timeout 3m").ok();
    assert_eq!(scene.project.inventory(), empty);
}

#[test]
#[ignore = "long, real"]
fn what_another_controller_made_is_kept_as_it_is_and_deleted_in_the_end() {
    in_lab(|| {
        is_kept_as_it_is_and_deleted_in_the_end(|scene| _ = scene.plane.keelwright("plane start").ok())
    });
}

#[test]
#[ignore = "long, real"]
fn after_clusterctl_move_it_is_found_by_name_once_that_is_unambiguous() {
    in_lab(|| {
        is_kept_as_it_is_and_deleted_in_the_end(|scene| {
            let (plane, user) = (&scene.plane, &scene.project.user);
            let moved =
                plane.kubectl("get openstackclusters,openstackmachines,openstackservers -o name").ok();
            for object in moved.lines() {
                let patch = json!([{ "op": "replace", "path": "/status", "value": {} }]).to_string();
                plane.kubectl(&format!("patch {object} --subresource status --type json -p")).arg(patch).ok();
            }
            let namesake = json!({ "network": { "name": "k8s-clusterapi-cluster-default-demo" } });
            let namesake = user.call("POST", Neutron, "/v2.0/networks", namesake);
            plane.keelwright("plane start").ok();
            assert!(scene.waits_for("demo", "MadeElsewhere").contains("has 2 networks named"));

            user.call(
                "DELETE",
                Neutron,
                &format!("/v2.0/networks/{}", text(&namesake["network"]["id"])),
                Value::Null,
            );
            plane.kubectl("annotate openstackcluster demo example.test/look=again").ok();
        });
    });
}
