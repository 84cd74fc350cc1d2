//! A node whose kubeadm fails. No Kubernetes runs, which makes it a cheap place to try the backend's settings.

use std::fs;

use keelwright_harness::{TestPlane, wait_for, wait_for_value};

use super::{condition, docker, down_leaves_nothing};

#[test]
#[ignore = "real"]
fn a_failed_bootstrap_is_explained_and_everything_can_still_be_deleted() {
    let _turn = docker::turn();
    let (plane, image) = (TestPlane::with_clusters(), EmptyImage::new());
    let shared = plane.scratch("shared folder");
    fs::create_dir(&shared).unwrap();
    fs::write(shared.join("token"), "abc123.0123456789abcdef").unwrap();
    let manifest = include_str!("failed-bootstrap.yaml")
        .replace("PRELOADED", &image.0)
        .replace("SHARED", shared.to_str().unwrap());
    plane.keelwright("up --timeout 1ms -f -").stdin(&manifest).fails_with(&["doomed"]);
    let cluster = docker::Cluster::of(&plane);
    let not_ready = |because: &str| {
        wait_for_value(&format!("the Machine to say {because:?}"), || {
            let machine = plane.get("machine doomed");
            condition(&machine, "InfrastructureReady", "False")
                .filter(|why| why.contains(because))
                .map(str::to_owned)
        })
    };

    let why = not_ready("/etc is not empty");
    assert!(why.contains("doomed has read [redacted]"), "{why}");
    assert!(plane.keelwright("describe cluster doomed").ok().contains("/etc is not empty"));

    let (node, balancer) = (&cluster.with_role("control-plane")[0], &cluster.with_role("load-balancer")[0]);
    let inside = |container: &str, command: &str| docker::run(&format!("exec {container} {command}"));
    assert!(inside(node, "ctr --namespace k8s.io images list --quiet").ok().contains(&image.0));
    inside(node, "touch /shared/new").fails_with(&["Read-only"]);
    assert!(inside(node, "ip route").ok().contains("192.168.0.128/26 via"));
    assert_eq!(plane.get("cluster doomed")["status"]["failureDomains"][0]["name"], "north");

    let serves_custom_config = || {
        let config = inside(balancer, "cat /usr/local/etc/haproxy/applied.cfg").output().stdout;
        String::from_utf8_lossy(&config).contains(&format!("listen custom\n  bind *:7777\n  server {node} "))
    };
    assert!(serves_custom_config());
    docker::remove(balancer);
    wait_for("the load balancer to be made again", serves_custom_config);

    // Nothing but Docker's event can wake the controller here.
    docker::run("stop").arg(node).ok();
    not_ready("has stopped");
    docker::run("start").arg(node).ok();
    not_ready("/etc is not empty");

    // Its volume stays, for the controllers to find.
    docker::remove(node);
    not_ready("is gone");
    assert_eq!((cluster.containers(), cluster.volumes().len()), (vec![balancer.clone()], 1));
    down_leaves_nothing(&plane, &cluster);
}

/// An image with no files, under a name of this test's own.
struct EmptyImage(String);

impl EmptyImage {
    fn new() -> Self {
        let name = format!("keelwright.invalid/preloaded:{}", std::process::id());
        docker::run("import -").arg(&name).stdin(&"\0".repeat(1024)).ok();
        Self(name)
    }
}

impl Drop for EmptyImage {
    fn drop(&mut self) {
        docker::run("rmi").arg(&self.0).output();
    }
}
