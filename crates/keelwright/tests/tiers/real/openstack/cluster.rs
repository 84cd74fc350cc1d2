//! OpenStackClusters with no machines: what goes wrong around networks, floating IPs and credentials.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keelwright_harness::{TestPlane, wait_for};
use serde_json::{Value, json};

use super::in_lab;
use super::project::{Project, User};
use super::proxy::Fate;
use super::proxy::Service::{Keystone, Neutron, Octavia};
use super::scene::{Scene, condition, shape, text};

const ALLOCATION: &str = "POST /v2.0/floatingips";

/// A network and its subnet, with no router.
pub(super) fn island(user: &User) -> (String, String) {
    let network = user.create(Neutron, "/v2.0/networks", "network", json!({ "name": "island" }));
    let subnet = json!({ "network_id": network, "cidr": "10.6.0.0/24", "ip_version": 4 });
    (network, user.create(Neutron, "/v2.0/subnets", "subnet", subnet))
}

fn connect(user: &User, subnet: &str, public: &str) {
    let router = user.create(
        Neutron,
        "/v2.0/routers",
        "router",
        json!({ "external_gateway_info": { "network_id": public } }),
    );
    user.call(
        "PUT",
        Neutron,
        &format!("/v2.0/routers/{router}/add_router_interface"),
        json!({ "subnet_id": subnet }),
    );
}

fn host(cluster: &Value) -> &Value {
    &cluster["spec"]["controlPlaneEndpoint"]["host"]
}

fn sent(scene: &Scene, wanted: &str) -> usize {
    scene.project.proxy.mutations().iter().filter(|request| shape(request) == wanted).count()
}

#[test]
#[ignore = "real"]
fn with_no_route_no_floating_ip_is_allocated_a_router_heals_it_and_only_ours_are_deleted() {
    in_lab(|| {
        let scene = Scene::new();
        let user = &scene.project.user;
        let (network, subnet) = island(user);
        let allocate = || {
            user.call(
                "POST",
                Neutron,
                "/v2.0/floatingips",
                json!({ "floatingip": { "floating_network_id": scene.public } }),
            )
        };
        let (_unrelated, supplied) = (allocate(), allocate()["floatingip"]["floating_ip_address"].take());
        let balanced =
            json!({ "floatingIP": supplied, "managedLoadBalancer": { "allowedCIDRs": ["192.0.2.0/24"] } });
        scene.add_cluster("plain", json!({ "network": { "id": network } }));
        scene.add_cluster("balanced", json!({ "subnets": [{ "filter": { "cidr": "10.6.0.0/24" , "projectID": scene.project.id } }], "apiServer": balanced }));
        for name in ["plain", "balanced"] {
            let message = scene.waits_for(name, "NoRouteToExternalNetwork");
            for part in [&subnet, &scene.public, "Add such a router", "enableFloatingIP"] {
                assert!(message.contains(part), "{message}");
            }
        }
        assert_eq!(scene.project.proxy.mutations(), []);

        // A retry must not find the route before the inventory is taken.
        scene.project.proxy.strike(|_| Fate::fails(503));
        connect(user, &subnet, &scene.public);
        let before = scene.project.inventory();
        scene.project.proxy.strike(|_| Fate::Passes);
        scene.nudge("openstackclusters --all");
        let (plain, balanced) = (scene.settles("plain"), scene.settles("balanced"));
        assert_eq!((host(&balanced), sent(&scene, ALLOCATION)), (&supplied, 1));
        assert!(scene.neutron("floatingips").iter().any(|ip| ip["floating_ip_address"] == *host(&plain)));

        // Octavia fails for a while, and nobody nudges afterwards.
        scene
            .project
            .proxy
            .strike(|request| if request.service == Octavia { Fate::fails(503) } else { Fate::Passes });
        scene.nudge("openstackcluster balanced");
        assert!(scene.waits_for("balanced", "ObserveFailed").contains("Octavia answered 503"));
        scene.project.proxy.strike(|_| Fate::Passes);
        scene.settles("balanced");

        // What is left of an object that was deleted without its finalizer.
        let stray = user.create(
            Neutron,
            "/v2.0/ports",
            "port",
            json!({ "network_id": network, "description": "keelwright:gone:port-0" }),
        );
        let (report, _) = scene.plane.keelwright("doctor --watch 0s").exits_with(1);
        assert!(
            report.matches("Remedy").count() == 1
                && report.starts_with(&format!("The port {stray} in project")),
            "{report}"
        );
        user.call("DELETE", Neutron, &format!("/v2.0/ports/{stray}"), Value::Null);

        scene.delete_clusters();
        assert_eq!(scene.project.inventory(), before);
    });
}

#[test]
#[ignore = "long, real"]
fn a_route_that_another_project_hides_is_decided_by_neutron_and_costs_no_floating_ip() {
    in_lab(|| {
        let (scene, landlord) = (Scene::new(), Project::new());
        let (network, subnet) = island(&landlord.user);
        let policy = json!({ "object_type": "network", "object_id": network, "action": "access_as_shared", "target_tenant": scene.project.id });
        landlord.user.create(Neutron, "/v2.0/rbac-policies", "rbac_policy", policy);
        let before = scene.project.inventory();
        scene.add_cluster("tenant", json!({ "network": { "id": network } }));
        let message = scene.waits_for("tenant", "NoRouteToExternalNetwork");
        assert!(message.contains(&subnet) && message.contains(&scene.public), "{message}");
        assert_eq!((sent(&scene, ALLOCATION), scene.neutron("floatingips").len()), (1, 0));

        connect(&landlord.user, &subnet, &scene.public);
        // A restart forgets the refusal, which spares the wait for the slow retry.
        scene.plane.crash("controllers");
        scene.settles("tenant");
        assert_eq!((scene.neutron("floatingips").len(), scene.neutron("ports").len()), (1, 0));
        scene.delete_clusters();
        assert_eq!(scene.project.inventory(), before);
    });
}

#[test]
#[ignore = "real"]
fn a_lost_reply_a_crash_and_failing_tags_leave_one_floating_ip_and_deletion_none() {
    in_lab(|| {
        let scene = Scene::new();
        let before = scene.project.inventory();
        scene.project.proxy.strike(|request| match shape(request).as_str() {
            ALLOCATION => Fate::LosesReply,
            "PUT /v2.0/floatingips/*/tags" => Fate::fails(500),
            _ => Fate::Passes,
        });
        scene.add_cluster("a", json!({ "managedSubnets": [{ "cidr": "10.6.0.0/24" }], "tags": ["team"] }));
        let tagging = || sent(&scene, "PUT /v2.0/floatingips/*/tags");
        scene.follow("tagging to fail", || tagging() > 1);
        scene.plane.crash("controllers");
        let so_far = tagging();
        wait_for("tagging to fail again", || tagging() > so_far);
        let [ours] = &scene.neutron("floatingips")[..] else { panic!("{:?}", scene.counts()) };
        assert_eq!(sent(&scene, ALLOCATION), 1);

        // A copy of the mark, and an edit that takes it off the one in use.
        let user = &scene.project.user;
        let copy = user.create(
            Neutron,
            "/v2.0/floatingips",
            "floatingip",
            json!({ "floating_network_id": scene.public, "description": ours["description"] }),
        );
        user.call(
            "PUT",
            Neutron,
            &format!("/v2.0/floatingips/{}", text(&ours["id"])),
            json!({ "floatingip": { "description": "edited" } }),
        );
        scene.project.proxy.strike(|_| Fate::Passes);
        scene.nudge("openstackcluster a");
        let settled = scene.settles("a");
        assert_eq!(*host(&settled), ours["floating_ip_address"]);
        assert!(text(&condition(&settled, "CopiesFound")["message"]).contains(&copy));
        user.call("DELETE", Neutron, &format!("/v2.0/floatingips/{copy}"), Value::Null);
        scene.nudge("openstackcluster a");
        wait_for("the report to go", || condition(&scene.settles("a"), "CopiesFound").is_null());
        let left: Vec<_> = scene
            .neutron("floatingips")
            .iter()
            .map(|ip| json!([ip["id"], ip["tags"], ip["port_id"]]))
            .collect();
        assert_eq!(left, [json!([ours["id"], ["team"], null])]);

        // The address was never attached. Someone else's port keeps the network, and nothing else.
        let network = scene.neutron("networks")[0]["id"].clone();
        let port = user.create(Neutron, "/v2.0/ports", "port", json!({ "network_id": network }));
        scene.start_deleting();
        assert!(scene.waits_for("a", "NetworkInUse").contains(&port));
        assert!(scene.neutron("floatingips").is_empty());
        user.call("DELETE", Neutron, &format!("/v2.0/ports/{port}"), Value::Null);
        scene.delete_clusters();
        assert_eq!(scene.project.inventory(), before);
    });
}

#[test]
#[ignore = "long, real"]
fn credentials_may_be_rotated_but_not_swapped_and_are_held_until_their_last_user_is_gone() {
    in_lab(|| {
        let (scene, stranger) = (Scene::new(), Project::new());
        let before = scene.project.inventory();
        let identity = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
            "kind": "OpenStackClusterIdentity",
            "metadata": { "name": "shared" },
            "spec": { "secretRef": { "namespace": "default", "name": "openstack" }, "namespaceSelector": { "matchLabels": { "team": "a" } } },
        });
        scene.plane.apply(&identity.to_string());
        let spec = json!({
            "identityRef": { "type": "ClusterIdentity", "name": "shared", "cloudName": "lab" },
            "managedSubnets": [{ "cidr": "10.6.0.0/24" }],
            "enableExternalNetwork": false,
            "apiServer": { "enableFloatingIP": false, "fixedIP": "10.6.0.5" },
        });
        scene.add_cluster("a", spec.clone());
        scene.waits_for("a", "IdentityNotAllowed");
        scene.plane.kubectl("label namespace default team=a").ok();
        scene.settles("a");

        scene.store_credentials(&stranger.clouds_yaml());
        scene.add_cluster("newcomer", spec);
        for name in ["a", "newcomer"] {
            assert!(scene.waits_for(name, "ProjectChanged").contains(&scene.project.id));
        }
        assert_eq!(stranger.proxy.mutations(), []);

        let user = User::admin().get(Keystone, &format!("/v3/users?name={}", scene.project.name))["users"][0]
            ["id"]
            .take();
        let path = format!("/v3/users/{}/application_credentials", text(&user));
        let id = scene.project.user.create(
            Keystone,
            &path,
            "application_credential",
            json!({ "name": "new", "secret": "rotated" }),
        );
        let url = scene.project.proxy.url(Keystone);
        let auth = json!({ "auth_url": url, "application_credential_id": id, "application_credential_secret": "rotated" });
        scene.store_credentials(&json!({ "clouds": { "lab": { "auth": auth } } }).to_string());
        scene.settles("a");
        scene.settles("newcomer");

        scene.plane.kubectl("delete secret openstack --wait=false").ok();
        scene.plane.kubectl("delete cluster a --timeout 3m").ok();
        scene.plane.get("secret openstack");
        scene.delete_clusters();
        wait_for("the Secret to go", || !scene.plane.kubectl("get secret openstack").succeeds());
        assert_eq!(scene.project.inventory(), before);
    });
}

#[test]
#[ignore = "real"]
fn a_cluster_that_lacks_quota_or_its_network_makes_nothing_and_can_be_deleted() {
    in_lab(|| {
        let scene = Scene::new();
        User::admin().call(
            "PUT",
            Neutron,
            &format!("/v2.0/quotas/{}", scene.project.id),
            json!({ "quota": { "floatingip": 0 } }),
        );
        User::admin().call(
            "PUT",
            Octavia,
            &format!("/v2/lbaas/quotas/{}", scene.project.id),
            json!({ "quota": { "load_balancer": 0 } }),
        );
        scene.add_cluster("poor", json!({ "managedSubnets": [{ "cidr": "10.6.0.0/24" }], "apiServer": { "managedLoadBalancer": {} } }));
        scene.add_cluster("lost", json!({ "network": { "filter": { "name": "nowhere" } } }));
        let message = scene.waits_for("poor", "QuotaExceeded");
        assert!(
            message.contains("floatingip (1 needed, 0 left), load_balancer (1 needed, 0 left)"),
            "{message}"
        );
        assert!(scene.waits_for("lost", "ReferenceNotFound").starts_with("spec.network matches no network"));
        scene.delete_clusters();
        assert_eq!(scene.project.proxy.mutations(), []);
    });
}

#[test]
#[ignore = "long, real"]
fn a_cluster_moved_in_mid_creation_goes_on_with_no_second_resource() {
    in_lab(|| {
        let (mut scene, target) = (Scene::new(), TestPlane::start());
        let before = scene.project.inventory();
        // From the router's creation on, the source learns nothing more: the target must find it by its mark.
        let is_cut_off = Arc::new(AtomicBool::new(false));
        let cut = is_cut_off.clone();
        scene.project.proxy.strike(move |request| {
            match cut.fetch_or(shape(request) == "POST /v2.0/routers", SeqCst) {
                true => Fate::fails(500),
                false => Fate::Passes,
            }
        });
        scene.add_cluster(
            "a",
            json!({ "managedSubnets": [{ "cidr": "10.6.0.0/24" }], "managedSecurityGroups": {} }),
        );
        wait_for("the router", || is_cut_off.load(SeqCst) && scene.neutron("routers").len() == 1);
        let kubeconfig = target.keelwright("plane kubeconfig").ok();
        scene.plane.keelwright("move --cluster a --to-kubeconfig").arg(kubeconfig.trim()).ok();
        assert!(scene.is_empty());
        // The source keeps a copy for its other clusters, and must not hold on to it.
        scene.plane.kubectl("delete secret openstack --ignore-not-found --timeout 3m").ok();

        scene.plane = target;
        scene.project.proxy.strike(|_| Fate::Passes);
        scene.nudge("openstackcluster a");
        assert_eq!(condition(&scene.settles("a"), "RouterReady")["status"], "True");
        for kind in ["networks", "subnets", "routers", "floatingips"] {
            assert_eq!(sent(&scene, &format!("POST /v2.0/{kind}")), 1, "{kind}");
        }
        assert_eq!(scene.counts()["security_groups"], before["security_groups"].len() + 2);
        scene.delete_clusters();
        assert_eq!(scene.project.inventory(), before);
    });
}
