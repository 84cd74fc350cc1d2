//! Whole clusters from published manifests, as far as a cloud goes in which no guest boots.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_harness::{TestPlane, shared, wait_for};
use serde_json::{Value, json};

use super::in_lab;
use super::project::{Project, User};
use super::proxy::Fate;
use super::proxy::Service::{Nova, Octavia};
use super::scene::{Scene, public_network, shape, text};
use crate::plane::providers::{list, published};

#[test]
#[ignore = "real"]
fn the_example_gives_a_first_machine_behind_its_endpoint_then_rests_and_leaves_nothing() {
    in_lab(|| {
        let scene = Scene::new();
        lives_and_leaves_nothing(&scene, &scene.example(), &["demo"]);
    });
}

#[test]
#[ignore = "long, real, shared"]
fn the_reference_templates_work_unchanged() {
    let reference = shared("reference/manifests/openstack");
    in_lab(|| {
        let scene = Scene::new();
        let render = |(name, file): (&str, &str)| {
            let size = [("CLUSTER_NAME", name), ("CONTROL_PLANE_MACHINE_COUNT", "3")];
            list(from_template(&scene.plane, &scene.project, &reference.join(file), &size))
        };
        let templates =
            [("balanced", "cluster-template.yaml"), ("plain", "cluster-template-without-lb.yaml")];
        lives_and_leaves_nothing(&scene, &templates.map(render).join("\n---\n"), &["balanced", "plain"]);
    });
}

/// A template of Cluster API's provider, with one worker. It makes the key pair that the template names.
pub(super) fn from_template(
    plane: &TestPlane,
    project: &Project,
    file: &Path,
    values: &[(&str, &str)],
) -> Vec<Value> {
    let key = format!("key-{}", jiff::Timestamp::now().as_nanosecond());
    project.user.call("POST", Nova, "/v2.1/os-keypairs", json!({ "keypair": { "name": key } }));
    let variables = [
        ("OPENSTACK_CLOUD", "lab"),
        ("OPENSTACK_CLOUD_YAML_B64", &BASE64_STANDARD.encode(project.clouds_yaml())),
        ("OPENSTACK_CLOUD_CACERT_B64", "Cg=="),
        ("OPENSTACK_EXTERNAL_NETWORK_ID", &public_network()),
        ("OPENSTACK_DNS_NAMESERVERS", "192.0.2.53"),
        ("OPENSTACK_FAILURE_DOMAIN", "nova"),
        ("OPENSTACK_IMAGE_NAME", "node"),
        ("OPENSTACK_SSH_KEY_NAME", &key),
        ("OPENSTACK_CONTROL_PLANE_MACHINE_FLAVOR", "m1.small"),
        ("OPENSTACK_NODE_MACHINE_FLAVOR", "m1.small"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    published(plane, &[file], &[&variables, values].concat())
}

fn lives_and_leaves_nothing(scene: &Scene, manifest: &str, names: &[&str]) {
    let before = scene.project.inventory();
    scene.plane.apply(manifest);
    names.iter().for_each(|name| drop(scene.settles(name)));
    scene.follow("the first machines", || scene.has_first_machines());
    for kind in ["networks", "subnets", "routers", "floatingips", "servers"] {
        assert_eq!(scene.counts()[kind], names.len(), "{kind}");
    }
    names.iter().for_each(|name| leads_to_its_first_machine(scene, name));

    let settled = scene.project.proxy.mutations().len();
    observes_everything_again(scene);
    assert_eq!(scene.project.proxy.mutations()[settled..].iter().map(shape).collect::<Vec<_>>(), [""; 0]);

    scene.delete_clusters();
    assert_eq!(scene.project.inventory(), before);
}

fn leads_to_its_first_machine(scene: &Scene, name: &str) {
    let (cluster, infrastructure) = (scene.plane.get(&format!("cluster {name}")), scene.settles(name));
    let host = text(&cluster["spec"]["controlPlaneEndpoint"]["host"]);
    let selector = format!("cluster.x-k8s.io/control-plane,cluster.x-k8s.io/cluster-name={name}");
    let machine = scene.plane.get(&format!("openstackmachines -l {selector}"))["items"][0].take();
    let id = text(&machine["status"]["instanceID"]);
    let port = scene.neutron("ports").into_iter().find(|port| port["device_id"] == *id).unwrap();
    assert_eq!(port["network_id"], infrastructure["status"]["network"]["id"]);
    assert_eq!(port["security_groups"], json!([infrastructure["status"]["controlPlaneSecurityGroup"]["id"]]));

    let floating_ip =
        scene.neutron("floatingips").into_iter().find(|ip| ip["floating_ip_address"] == *host).unwrap();
    let octavia =
        |path: String, key: &str| scene.project.user.get(Octavia, &format!("/v2/lbaas/{path}"))[key].take();
    if let Some(balancer) = infrastructure["status"]["apiServerManagedLoadBalancer"]["id"].as_str() {
        let balancer = octavia(format!("loadbalancers/{balancer}"), "loadbalancer");
        assert_eq!(floating_ip["port_id"], balancer["vip_port_id"]);
        let pool = format!("pools/{}", text(&balancer["pools"][0]["id"]));
        assert!(octavia(pool.clone(), "pool")["healthmonitor_id"].is_string());
        let members = octavia(format!("{pool}/members"), "members");
        let target = |member: &Value| json!([member["address"], member["protocol_port"]]);
        let targets: Vec<_> = members.as_array().unwrap().iter().map(target).collect();
        assert_eq!(targets, [json!([port["fixed_ips"][0]["ip_address"], 6443])]);
    } else {
        assert_eq!(floating_ip["port_id"], port["id"]);
    }

    let server = User::admin().get(Nova, &format!("/v2.1/servers/{id}"))["server"].take();
    let user_data = BASE64_STANDARD.decode(text(&server["OS-EXT-SRV-ATTR:user_data"])).unwrap();
    let user_data = String::from_utf8(user_data).unwrap();
    assert!(user_data.starts_with("## template: jinja\n#cloud-config\n"));
    let config = keelwright_manifest::yaml::parse(&user_data).unwrap();
    assert!(config["runcmd"].to_string().contains("kubeadm init"));
    assert!(config["write_files"].to_string().contains(&format!("{host}:6443")));
}

/// Restarts the controllers, and waits until each cluster and server has been looked up in a second pass, which
/// shows that its first has ended.
fn observes_everything_again(scene: &Scene) {
    let looked_up = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let record = looked_up.clone();
    scene.plane.crash("controllers");
    scene.project.proxy.strike(move |request| {
        if ["GET /v2.0/networks", "GET /v2.1/servers/detail"].contains(&&*shape(request))
            && request.path.contains("keelwright")
        {
            *record.lock().unwrap().entry(request.path.clone()).or_default() += 1;
        }
        Fate::Passes
    });
    let expected = scene.counts()["networks"] + scene.counts()["servers"];
    wait_for("two passes over everything", || {
        scene.nudge("openstackclusters,openstackmachines,openstackservers --all");
        looked_up.lock().unwrap().values().filter(|count| **count > 1).count() >= expected
    });
}
