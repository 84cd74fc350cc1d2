//! Machines, servers and floating IP pools against real services.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use keelwright_harness::{TestPlane, wait_for, wait_for_value};
use serde_json::{Value, json};

use super::lab::in_lab;
use super::project::{Inventory, Project, User};
use super::proxy::Fate;
use super::proxy::Service::{Cinder, Neutron, Nova, Octavia};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const PUBLIC_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

/// A plane with credentials for a project, whose user has made the networks `routed` and `isolated`, the server
/// group `apart` and a floating IP.
pub(super) struct Site {
    pub(super) plane: TestPlane,
    pub(super) project: Project,
    pub(super) before: Inventory,
}

fn identity() -> Value {
    json!({ "name": "cloud", "cloudName": "lab" })
}

fn named(name: &str) -> Value {
    json!({ "filter": { "name": name } })
}

impl Site {
    pub(super) fn new() -> Self {
        let (project, plane) = (Project::new(), TestPlane::start());
        let create =
            |kind: &str, fields| project.user.create(Neutron, &format!("/v2.0/{kind}s"), kind, fields);
        let public = project.user.get(Neutron, "/v2.0/networks?name=public")["networks"][0]["id"].take();
        let [routed, _] = [("routed", "10.6.0.0/24"), ("isolated", "10.7.0.0/24")].map(|(name, cidr)| {
            let network = create("network", json!({ "name": name }));
            create("subnet", json!({ "name": name, "network_id": network, "cidr": cidr, "ip_version": 4 }))
        });
        let router = create("router", json!({ "external_gateway_info": { "network_id": public } }));
        let join = format!("/v2.0/routers/{router}/add_router_interface");
        project.user.call("PUT", Neutron, &join, json!({ "subnet_id": routed }));
        create("floatingip", json!({ "floating_network_id": public }));
        let group = json!({ "name": "apart", "policies": ["anti-affinity"] });
        project.user.create(Nova, "/v2.1/os-server-groups", "server_group", group);
        let site = Self { before: project.inventory(), plane, project };
        site.secret("cloud", json!({ "clouds.yaml": site.project.clouds_yaml() }));
        site.secret("data", json!({ "value": "#cloud-config\n" }));
        site
    }

    fn apply(&self, version: &str, kind: &str, metadata: Value, spec: Value) {
        self.plane.apply(
            &json!({ "apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec }).to_string(),
        );
    }

    fn secret(&self, name: &str, data: Value) {
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data });
        self.plane.apply(&secret.to_string());
    }

    /// An OpenStackServer on the network `routed`, with one field set.
    pub(super) fn server(&self, name: &str, field: &str, value: Value) {
        let ports = json!([{ "network": named("routed") }]);
        let mut spec = json!({ "identityRef": identity(), "flavor": "m1.small", "image": named("node"), "ports": ports });
        spec[field] = value;
        self.apply(&format!("{GROUP}/v1alpha1"), "OpenStackServer", json!({ "name": name }), spec);
    }

    /// The Cluster `c`, on the network `routed`.
    fn cluster(&self, api_server: Value) {
        let spec = json!({ "identityRef": identity(), "network": named("routed"), "apiServer": api_server });
        self.apply(&format!("{GROUP}/v1beta2"), "OpenStackCluster", json!({ "name": "c" }), spec);
        let spec =
            json!({ "infrastructureRef": { "apiGroup": GROUP, "kind": "OpenStackCluster", "name": "c" } });
        self.apply("cluster.x-k8s.io/v1beta2", "Cluster", json!({ "name": "c" }), spec);
    }

    /// A control plane Machine of that Cluster.
    fn machine(&self, name: &str, mut spec: Value) {
        (spec["flavor"], spec["image"]) = (named("m1.small"), named("node"));
        self.apply(&format!("{GROUP}/v1beta2"), "OpenStackMachine", json!({ "name": name }), spec);
        let spec = json!({
            "clusterName": "c",
            "bootstrap": { "dataSecretName": "data" },
            "infrastructureRef": { "apiGroup": GROUP, "kind": "OpenStackMachine", "name": name },
        });
        let metadata = json!({ "name": name, "labels": { "cluster.x-k8s.io/control-plane": "" } });
        self.apply("cluster.x-k8s.io/v1beta2", "Machine", metadata, spec);
    }

    /// Waits until an object's condition has this reason, and returns the object.
    #[track_caller]
    pub(super) fn wait_for(&self, object: &str, type_: &str, reason: &str) -> Value {
        wait_for_value(&format!("{type_} of {object} to be {reason}"), || {
            let text = self.plane.kubectl(&format!("get {object} --ignore-not-found -o json")).ok();
            let found: Value = serde_json::from_str(&text).ok()?;
            let mut conditions = found["status"]["conditions"].as_array()?.iter();
            conditions.any(|each| each["type"] == type_ && each["reason"] == reason).then_some(found)
        })
    }

    #[track_caller]
    pub(super) fn delete(&self, what: &str) {
        self.plane.kubectl(&format!("delete {what} --timeout 10m")).ok();
    }

    /// How many of each kind the project has gained.
    pub(super) fn gained(&self) -> BTreeMap<&'static str, usize> {
        let gained = |(kind, ids): (_, BTreeSet<_>)| {
            (
                kind,
                ids.iter().filter(|id| !self.before.get(kind).is_some_and(|old| old.contains(*id))).count(),
            )
        };
        self.project.inventory().into_iter().map(gained).filter(|(_, count)| *count > 0).collect()
    }

    /// Each distinct mutating request meets this fate the first time that it is sent.
    fn strike_once(&self, fate: fn() -> Fate) {
        let mut seen = HashSet::new();
        self.project.proxy.strike(move |request| {
            match request.is_mutating() && seen.insert(request.intent()) {
                true => fate(),
                false => Fate::Passes,
            }
        });
    }
}

/// Makes a machine with all sorts of parts, and returns it once it is ready.
fn make_a_full_machine(site: &Site) -> Value {
    let key_pair = json!({ "keypair": { "name": "ops", "public_key": PUBLIC_KEY } });
    site.project.user.call("POST", Nova, "/v2.1/os-keypairs", key_pair);
    let pool =
        json!({ "identityRef": identity(), "reclaimPolicy": "Delete", "floatingIPNetwork": named("public") });
    site.apply(&format!("{GROUP}/v1alpha1"), "OpenStackFloatingIPPool", json!({ "name": "pool" }), pool);
    site.cluster(json!({ "enableFloatingIP": false, "fixedIP": "10.6.0.250" }));
    let first = json!({
        "fixedIPs": [{ "subnet": named("isolated"), "ipAddress": "10.7.0.77" }],
        "nameSuffix": "storage", "description": "For storage", "trunk": true, "tags": ["slow"],
        "allowedAddressPairs": [{ "ipAddress": "10.8.0.0/16" }],
    });
    let spec = json!({
        "ports": [first, {}],
        "securityGroups": [named("default")],
        "sshKeyName": "ops", "configDrive": true, "tags": ["team"], "serverGroup": named("apart"),
        "serverMetadata": [{ "key": "role", "value": "node" }],
        "rootVolume": { "sizeGiB": 20 },
        "additionalBlockDevices": [{ "name": "etcd", "sizeGiB": 1, "storage": { "type": "Volume" } }],
        "floatingIPPoolRef": { "apiGroup": GROUP, "kind": "OpenStackFloatingIPPool", "name": "pool" },
    });
    site.machine("m", spec);
    site.project.proxy.follow("the server to be made", || {
        site.plane.get("openstackmachine m")["status"]["instanceID"].is_string()
    });
    site.wait_for("ipaddressclaim m-floating-ip-address", "Ready", "Ready");
    let machine = site.wait_for("openstackmachine m", "Ready", "Ready");
    let parts = [("floatingips", 1), ("ports", 2), ("servers", 1), ("trunks", 1), ("volumes", 2)];
    assert_eq!(site.gained(), parts.into());
    machine
}

fn delete_everything(site: &Site) {
    site.delete("cluster c");
    site.delete("openstackfloatingippool pool");
    assert_eq!(site.project.inventory(), site.before);
    assert_eq!(
        site.plane.get("openstackservers,ipaddressclaims,ipaddresses.ipam.cluster.x-k8s.io")["items"],
        json!([])
    );
}

#[test]
#[ignore = "long, real"]
fn a_machine_gets_all_its_parts_outlasts_swapped_credentials_and_leaves_nothing_behind() {
    in_lab(|| {
        let site = Site::new();
        let machine = make_a_full_machine(&site);
        let (user, id) = (&site.project.user, machine["status"]["instanceID"].as_str().unwrap());
        assert_eq!(machine["spec"]["providerID"], format!("openstack:///{id}"));
        let server = User::admin().get(Nova, &format!("/v2.1/servers/{id}"))["server"].take();
        assert_eq!(server["OS-EXT-SRV-ATTR:user_data"], "I2Nsb3VkLWNvbmZpZwo=");
        assert_eq!(
            [&server["key_name"], &server["config_drive"], &server["metadata"]["role"]],
            ["ops", "True", "node"]
        );
        assert_eq!(user.get(Nova, "/v2.1/os-server-groups")["server_groups"][0]["members"], json!([id]));
        let root = user.get(Cinder, "/v3/volumes/detail?name=m-root")["volumes"][0].take();
        assert_eq!([&root["bootable"], &root["attachments"][0]["server_id"]], ["true", id]);

        let port = |name: &str| {
            user.get(Neutron, &format!("/v2.0/ports?device_id={id}&name={name}"))["ports"][0].take()
        };
        let storage = port("m-storage");
        assert_eq!([&storage["fixed_ips"][0]["ip_address"], &storage["tags"][0]], ["10.7.0.77", "slow"]);
        // The floating IP is on the second port, since no router leads to the first.
        let on_routed = format!("/v2.0/floatingips?port_id={}", port("m-1")["id"].as_str().unwrap());
        let address = user.get(Neutron, &on_routed)["floatingips"][0]["floating_ip_address"].take();
        assert_eq!(machine["status"]["addresses"][2], json!({ "type": "ExternalIP", "address": address }));

        let (sent, other) = (site.project.proxy.mutations().len(), Project::new());
        site.secret("cloud", json!({ "clouds.yaml": other.clouds_yaml() }));
        site.plane.crash("controllers");
        for object in ["openstackmachine m", "openstackserver m", "openstackfloatingippool pool"] {
            site.wait_for(object, "Waiting", "ProjectChanged");
            site.wait_for(object, "Ready", "Ready");
        }
        site.secret("cloud", json!({ "clouds.yaml": site.project.clouds_yaml() }));
        for object in ["openstackmachine m", "openstackserver m", "openstackfloatingippool pool"] {
            site.wait_for(object, "OpenStackAuthenticationSucceeded", "Ready");
        }
        assert_eq!((site.project.proxy.mutations().len(), other.proxy.mutations().len()), (sent, 0));

        let patch = json!([{ "op": "replace", "path": "/spec/ports/0/allowedAddressPairs/0/ipAddress", "value": "10.9.0.0/16" }]);
        site.plane.kubectl("patch openstackmachine m --type json -p").arg(patch.to_string()).ok();
        wait_for(
            "the address pair to be replaced",
            || matches!(&port("m-storage")["allowed_address_pairs"].as_array().unwrap()[..], [pair] if pair["ip_address"] == "10.9.0.0/16"),
        );
        delete_everything(&site);
    });
}

#[test]
#[ignore = "real"]
fn servers_that_cannot_start_spend_nothing_or_keep_one_port_and_can_be_deleted() {
    in_lab(|| {
        let site = Site::new();
        for (name, field, value, reason) in [
            ("no-image", "image", named("missing"), "ReferenceNotFound"),
            ("no-flavor", "flavor", json!("missing"), "ReferenceNotFound"),
            ("no-network", "ports", json!([{ "network": named("missing") }]), "ReferenceNotFound"),
            ("no-key", "sshKeyName", json!("missing"), "KeyPairNotFound"),
            ("no-room", "rootVolume", json!({ "sizeGiB": 100_000 }), "QuotaExceeded"),
        ] {
            site.server(name, field, value);
            site.wait_for(&format!("openstackserver {name}"), "Ready", reason);
        }
        assert_eq!(site.project.proxy.mutations(), []);

        // The lab has one host, so the group takes only one server.
        site.server("first", "serverGroup", named("apart"));
        let first = site.wait_for("openstackserver first", "Ready", "Ready");
        site.server("second", "serverGroup", named("apart"));
        let failed = site.wait_for("openstackserver second", "Ready", "InstanceCreateFailed");
        assert!(failed["status"].to_string().contains("No valid host"), "{failed}");

        for object in [&first, &failed] {
            let path = format!("/v2.1/servers/{}", object["status"]["instanceID"].as_str().unwrap());
            let call = |method| site.project.user.try_call(method, Nova, &path, Value::Null).status;
            // On a slow machine, the failed one may have been replaced already.
            assert!(matches!(call("DELETE"), 204 | 404));
            wait_for("Nova to delete the server", || call("GET") == 404);
        }
        site.plane.kubectl("annotate openstackserver first second example.test/look=now").ok();
        site.wait_for("openstackserver first", "Ready", "InstanceDeleted");
        let second = site.wait_for("openstackserver second", "Ready", "Ready");
        assert_eq!(second["status"]["resources"], failed["status"]["resources"]);
        assert_eq!(site.gained(), [("ports", 2), ("servers", 1)].into());

        site.delete("openstackservers --all");
        assert_eq!(site.project.inventory(), site.before);
    });
}

fn survives(fate: fn() -> Fate) {
    in_lab(|| {
        let site = Site::new();
        site.strike_once(fate);
        make_a_full_machine(&site);
        delete_everything(&site);
    });
}

#[test]
#[ignore = "long, real"]
fn a_machine_is_the_same_and_leaves_nothing_when_each_request_first_fails() {
    survives(|| Fate::fails(500));
}

#[test]
#[ignore = "long, real"]
fn a_machine_is_the_same_and_leaves_nothing_when_each_first_reply_is_lost() {
    survives(|| Fate::LosesReply);
}

/// Makes two control plane machines while replies get lost, and deletes the first. `reached` gives the private
/// addresses that the endpoint leads to.
fn the_endpoint_follows_the_machines(api_server: Value, at_first: &[&str], reached: fn(&Site) -> Vec<Value>) {
    in_lab(|| {
        let site = Site::new();
        site.strike_once(|| Fate::LosesReply);
        site.cluster(api_server);
        for (name, address) in [("a", "10.6.0.201"), ("b", "10.6.0.202")] {
            site.machine(name, json!({ "ports": [{ "fixedIPs": [{ "ipAddress": address }] }] }));
            site.wait_for(&format!("openstackmachine {name}"), "APIServerIngressReady", "Ready");
        }
        assert_eq!(reached(&site), at_first);
        site.delete("machine a");
        wait_for("the endpoint to lead to the second machine", || reached(&site) == ["10.6.0.202"]);
        site.delete("cluster c");
        assert_eq!(site.project.inventory(), site.before);
    });
}

#[test]
#[ignore = "long, real"]
fn control_planes_join_and_leave_the_load_balancer() {
    the_endpoint_follows_the_machines(
        json!({ "managedLoadBalancer": {} }),
        &["10.6.0.201", "10.6.0.202"],
        |site| {
            let pool = site.project.user.get(Octavia, "/v2/lbaas/pools")["pools"][0]["id"].take();
            let path = format!("/v2/lbaas/pools/{}/members?sort=address", pool.as_str().unwrap());
            let members = site.project.user.get(Octavia, &path)["members"].take();
            members.as_array().unwrap().iter().map(|member| member["address"].clone()).collect()
        },
    );
}

#[test]
#[ignore = "long, real"]
fn the_api_floating_ip_passes_to_the_next_control_plane() {
    the_endpoint_follows_the_machines(json!({}), &["10.6.0.201"], |site| {
        let all = site.project.user.get(Neutron, "/v2.0/floatingips")["floatingips"].take();
        let targets = all.as_array().unwrap().iter().map(|ip| ip["fixed_ip_address"].clone());
        targets.filter(|address| !address.is_null()).collect()
    });
}
