//! Many claims on one pool, and controller processes to serve them.

use serde_json::json;

use crate::fleet::items;
use crate::{Run, TestPlane, Tethered, wait_for, wait_for_value};

/// A controller process outside leader election. Dropping it sends SIGKILL.
pub fn worker(plane: &TestPlane) -> Tethered {
    plane.tether("worker", &plane.keelwright("run --controllers ipam --no-leader-election --log-level error"))
}

/// A plane with no controllers of its own, and a pool that is ready for claims.
pub fn plane_with_a_pool() -> TestPlane {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    let spec = json!({ "addresses": ["10.0.0.0/16"], "prefix": 16 });
    let (version, metadata) = ("ipam.cluster.x-k8s.io/v1alpha2", json!({ "name": "crowd" }));
    plane.apply(
        &json!({ "apiVersion": version, "kind": "InClusterIPPool", "metadata": metadata, "spec": spec })
            .to_string(),
    );
    let _worker = worker(&plane);
    wait_for("the pool to be ready", || used(&plane).is_some());
    plane
}

/// A command that creates this many claims, one after another.
pub fn create_claims(plane: &TestPlane, count: u64) -> Run {
    let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "crowd" });
    let claim = |index| {
        let (version, metadata) =
            ("ipam.cluster.x-k8s.io/v1beta2", json!({ "name": format!("claim-{index}") }));
        json!({ "apiVersion": version, "kind": "IPAddressClaim", "metadata": metadata, "spec": { "poolRef": pool } })
    };
    let claims: Vec<_> = (0..count).map(|index| claim(index).to_string()).collect();
    plane.kubectl("create --validate=false -f -").stdin(&claims.join("\n"))
}

pub fn used(plane: &TestPlane) -> Option<u64> {
    plane.get("inclusterippool crowd")["status"]["ipAddresses"]["used"].as_u64()
}

/// Waits for as long as there is progress.
pub fn wait_until_served(plane: &TestPlane, count: u64) {
    let mut served = 0;
    while served < count {
        served = wait_for_value("more claims to be served", || used(plane).filter(|used| *used > served));
    }
    wait_for("each claim to name its address", || {
        items(plane, "ipaddressclaims").iter().all(|claim| claim["status"]["addressRef"].is_object())
    });
}

/// The write requests of address controllers so far, refused ones included.
pub fn controller_writes(plane: &TestPlane) -> u64 {
    let is_theirs = |request: &str| {
        request != "POST ipaddressclaims"
            && ["ipaddress", "ippools", "addressreservations"].iter().any(|kind| request.contains(kind))
    };
    plane.writes().iter().filter(|(request, _)| is_theirs(request)).map(|(_, count)| count).sum()
}
