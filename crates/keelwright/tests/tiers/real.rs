//! The real tier: kubeadm nodes in Docker.

mod cloud_init;
mod control_plane;
mod docker;
mod failed_bootstrap;
mod hosts;
mod lifecycle;
mod openstack;
mod pools;
mod self_hosted;
mod topology;

use keelwright_harness::TestPlane;
use serde_json::Value;

/// The items of a list that `kubectl get` printed.
fn items(mut list: Value) -> Vec<Value> {
    serde_json::from_value(list["items"].take()).unwrap()
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

/// The message of the object's condition, if that has this status.
fn condition<'a>(object: &'a Value, type_: &str, status: &str) -> Option<&'a str> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    let found = conditions.find(|condition| condition["type"] == type_ && condition["status"] == status)?;
    Some(found["message"].as_str().unwrap_or_default())
}

/// Runs `down`, and checks that no container, network, volume or process is left.
fn down_leaves_nothing(plane: &TestPlane, cluster: &docker::Cluster) {
    let containers: Vec<_> = cluster.containers().iter().map(|name| docker::inspect(name)).collect();
    let mounts = containers.iter().flat_map(|container| container["Mounts"].as_array().unwrap());
    let volumes: Vec<_> = mounts.filter_map(|mount| mount["Name"].as_str()).collect();
    let in_docker = containers.iter().filter_map(|container| container["State"]["Pid"].as_u64());
    let in_plane = plane.status().children.into_iter().filter_map(|child| child.pid.map(u64::from));
    let processes: Vec<_> = in_docker.chain(in_plane).collect();

    plane.keelwright("down --yes").ok();

    assert_eq!([cluster.containers(), cluster.networks(), cluster.volumes()].concat(), [""; 0]);
    for volume in volumes {
        assert!(!docker::run("volume inspect").arg(volume).succeeds(), "the volume {volume} is left");
    }
    for pid in processes {
        let command = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        assert!(command.is_empty(), "process {pid} is left: {}", String::from_utf8_lossy(&command));
    }
    assert!(!plane.status().running);
}

#[test]
#[ignore = "long, real"]
fn the_commands_of_the_tutorial_run() {
    let _turn = docker::turn();
    crate::manual::follow(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tutorial.md").as_ref());
}
