mod unconfirmed;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::ipam::IPAddressClaim;
use keelwright_api::openstack::OpenStackServerStatus;
use serde_json::{Value, from_value, json};

use super::preflight::Problems;
use super::resolved_spec::PortTarget;
use super::*;
use crate::client::Service;
use crate::compute::Flavor;
use crate::lookup::only;
use crate::testing::{NOW, owned, plan_for, reasons, record, requests, steps};

fn server(extra: Value) -> OpenStackServer {
    let mut spec = json!({
        "identityRef": { "name": "cloud", "cloudName": "lab" },
        "flavor": "small",
        "image": { "filter": { "name": "node" } },
        "ports": [{ "network": { "id": "net" } }],
    });
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    from_value(json!({ "metadata": { "name": "a", "namespace": "ns", "uid": "me" }, "spec": spec })).unwrap()
}

fn deleted(mut object: OpenStackServer) -> OpenStackServer {
    object.metadata.deletion_timestamp = Some(Time(NOW));
    object
}

/// A cloud in which all is well, and nothing is made yet.
fn blank() -> Observed {
    let ports = vec![PortTarget { network: "net".into(), ..PortTarget::default() }];
    let resolved_spec =
        ResolvedSpec { image: "img".into(), flavor: "flv".into(), ports, ..ResolvedSpec::default() };
    Observed { resolved_spec: Some(Ok(resolved_spec)), ..Observed::default() }
}

fn with_port() -> Observed {
    let port = json!({ "id": "p", "mac_address": "fa:16", "fixed_ips": [{ "ip_address": "10.0.0.5" }] });
    Observed { ports: owned("me", &[("port-0", port)]), ..blank() }
}

fn with_server(id: &str, status: &str) -> Observed {
    let found = json!({ "id": id, "status": status, "fault": { "message": "No valid host was found. " } });
    Observed { servers: owned("me", &[("server", found)]), resolved_spec: None, ..with_port() }
}

/// Plans, and leaves the object as the next reconcile would see it after a move: with its state and no status.
fn reconcile_at(object: &mut OpenStackServer, observed: &Observed, now: Timestamp) -> ServerPlan {
    let context = Context::new(object, None, now);
    let mut plan = plan_for(object, &context);
    ServerController::plan(object, observed, &context, &mut plan);
    *object = OpenStackServer { status: None, ..plan.outcome() };
    plan
}

fn reconcile(object: &mut OpenStackServer, observed: &Observed) -> ServerPlan {
    reconcile_at(object, observed, NOW)
}

fn body(plan: &ServerPlan, index: usize) -> Value {
    requests(plan)[index].body.clone().unwrap()
}

fn status(plan: &ServerPlan) -> &OpenStackServerStatus {
    plan.object.status.as_ref().unwrap()
}

#[test]
fn a_server_is_made_after_its_port_and_then_left_alone() {
    let mut object = server(json!({}));
    assert_eq!(steps(&reconcile(&mut object, &blank())), ["create port a-0"]);
    assert_eq!(steps(&reconcile(&mut object, &with_port())), ["create server a"]);
    let building = reconcile(&mut object, &with_server("s", "BUILD"));
    assert_eq!((steps(&building).len(), reasons(&building)), (0, vec!["InstanceNotReady"]));
    let settled = reconcile(&mut object, &with_server("s", "ACTIVE"));
    assert_eq!((steps(&settled).len(), reasons(&settled).len(), status(&settled).ready), (0, 0, Some(true)));
    assert_eq!(
        json!(status(&settled).instance.addresses),
        json!([{ "type": "InternalIP", "address": "10.0.0.5" }])
    );
}

#[test]
fn nothing_is_spent_while_the_image_or_the_key_pair_is_missing_and_deletion_finishes() {
    let mut problems = Problems::default();
    problems.image(only("image", Vec::new()));
    problems.image(Ok(record(json!({ "id": "i", "status": "queued" }))));
    problems.key_pair("ops", false);
    let mut object = server(
        json!({ "rootVolume": { "sizeGiB": 1 }, "floatingIPPoolRef": { "kind": "Pool", "name": "p" } }),
    );
    let observed = Observed { resolved_spec: Some(Err(problems.0)), ..blank() };
    let plan = reconcile(&mut object, &observed);
    assert_eq!(
        (steps(&plan).len(), reasons(&plan)),
        (0, vec!["ReferenceNotFound", "ImageNotActive", "KeyPairNotFound"])
    );
    assert_eq!(plan.recheck(), Some(NOW + SignedDuration::from_mins(1)));
    assert!(reconcile(&mut deleted(object), &observed).releases());
}

#[test]
fn user_data_that_nova_would_refuse_is_named_without_being_quoted() {
    let secret = |bytes: usize| from_value(json!({ "data": { "value": "QUFB".repeat(bytes / 3) } })).ok();
    let mut problems = Problems::default();
    assert_eq!(problems.user_data("s", secret(49_149)).unwrap().len(), 65_532);
    assert_eq!(problems.0, []);
    problems.user_data("s", secret(49_152));
    assert!(
        matches!(&problems.0[..], [wait] if wait.reason == "UserDataTooLarge" && !wait.message.contains("QUFB"))
    );
}

#[test]
fn the_quota_must_cover_only_what_is_still_to_be_made() {
    let object = server(json!({ "rootVolume": { "sizeGiB": 20 } }));
    let flavor = Flavor { vcpus: 2, ram: 2048, ..Flavor::default() };
    let nova = json!({ "maxTotalCores": 4, "totalCoresUsed": 2, "maxTotalInstances": 0, "totalInstancesUsed": 1, "maxTotalRAMSize": -1, "totalRAMUsed": 9 });
    let reports = BTreeMap::from([
        (Service::Compute, json!({ "limits": { "absolute": nova } })),
        (
            Service::Volume,
            json!({ "limits": { "absolute": { "maxTotalVolumeGigabytes": 30, "totalGigabytesUsed": 20 } } }),
        ),
        (Service::Network, json!({ "quota": { "port": { "limit": 1, "used": 1 } } })),
    ]);
    let short =
        |observed: &Observed| quota::shortfalls(&quota::demands(&object, &flavor, observed), &reports);
    assert_eq!(short(&blank()).len(), 2);
    assert!(short(&with_port())[0].message.starts_with("The project uses 20 of its 30 GiB of volumes"));
    assert_eq!(
        short(&Observed { volumes: owned("me", &[("root", json!({ "id": "v" }))]), ..with_port() }),
        []
    );
}

#[test]
fn with_no_valid_host_the_server_is_replaced_ever_more_slowly_on_the_same_port() {
    let (mut object, mut now) = (server(json!({})), NOW);
    for (id, minutes) in [("s1", 1), ("s2", 2), ("s3", 4)] {
        let failed = with_server(id, "ERROR");
        let plan = reconcile_at(&mut object, &failed, now);
        assert!(plan.waits()[0].message.contains("No valid host was found."), "{:?}", plan.waits());
        now += SignedDuration::from_mins(minutes);
        assert_eq!(steps(&reconcile_at(&mut object, &failed, now - SignedDuration::from_secs(1))), [""; 0]);
        assert_eq!(steps(&reconcile_at(&mut object, &failed, now)), [format!("delete server {id}")]);
        let again = reconcile_at(&mut object, &with_port(), now);
        assert_eq!(steps(&again), ["create server a"]);
        assert_eq!(body(&again, 0)["server"]["networks"], json!([{ "port": "p" }]));
    }
}

#[test]
fn a_server_that_was_there_is_never_made_again() {
    for states in
        [&["BUILD"][..], &["ACTIVE"], &["ACTIVE", "ERROR"], &["ERROR", "ACTIVE"], &["ACTIVE", "SHUTOFF"]]
    {
        let mut object = server(json!({}));
        for (hour, state) in (0..).zip(states) {
            let now = NOW + SignedDuration::from_hours(hour);
            assert_eq!(
                steps(&reconcile_at(&mut object, &with_server("s", state), now)),
                [""; 0],
                "{states:?}"
            );
        }
        let plan = reconcile(&mut object, &blank());
        assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec!["InstanceDeleted"]), "{states:?}");
        assert_eq!(status(&plan).instance.instance_state.as_deref(), Some("DELETED"));
    }
}

#[test]
fn a_failed_server_that_someone_rebuilds_is_not_deleted_when_its_time_is_up() {
    let mut object = server(json!({}));
    reconcile(&mut object, &with_server("s", "ERROR"));
    let plan = reconcile_at(&mut object, &with_server("s", "REBUILD"), NOW + SignedDuration::from_hours(1));
    assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec!["InstanceNotReady"]));
}

#[test]
fn a_port_that_nova_left_bound_to_a_failed_server_is_freed_once_that_is_gone_for_certain() {
    let mut object = server(json!({}));
    reconcile(&mut object, &with_server("s", "ERROR"));
    let observed =
        Observed { ports: owned("me", &[("port-0", json!({ "id": "p", "device_id": "s" }))]), ..blank() };
    assert_eq!(steps(&reconcile(&mut object, &observed)), [""; 0]);
    let later = reconcile_at(&mut object, &observed, NOW + SignedDuration::from_secs(30));
    assert_eq!(body(&later, 0), json!({ "port": { "device_id": "", "device_owner": "" } }));
}

#[test]
fn no_server_is_made_on_a_port_that_another_has() {
    let observed =
        Observed { ports: owned("me", &[("port-0", json!({ "id": "p", "device_id": "s" }))]), ..blank() };
    let plan = reconcile(&mut server(json!({})), &observed);
    assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec!["PortInUse"]));
}

#[test]
fn every_option_of_a_port_reaches_neutron() {
    let port = json!({
        "nameSuffix": "sriov", "description": "Fast", "adminStateUp": false, "macAddress": "fa:16", "hostID": "h",
        "vnicType": "direct", "enablePortSecurity": true, "propagateUplinkStatus": true,
        "profile": { "ovsHWOffload": true, "trustedVF": true }, "allowedAddressPairs": [{ "ipAddress": "10.1.0.0/16" }],
        "valueSpecs": [{ "name": "qos", "key": "qos_policy_id", "value": "q" }],
    });
    let sent = json!({ "port": {
        "name": "a-sriov", "description": "Fast keelwright:me:port-0", "network_id": "net", "admin_state_up": false,
        "mac_address": "fa:16", "binding:host_id": "h", "binding:vnic_type": "direct", "port_security_enabled": true,
        "propagate_uplink_status": true, "binding:profile": { "capabilities": ["switchdev"], "trusted": true },
        "allowed_address_pairs": [{ "ip_address": "10.1.0.0/16" }], "qos_policy_id": "q",
    } });
    assert_eq!(body(&reconcile(&mut server(json!({ "ports": [port] })), &blank()), 0), sent);
}

#[test]
fn a_server_waits_for_its_volumes_and_gets_its_disks_and_hints() {
    let mut object = server(json!({
        "availabilityZone": "z",
        "rootVolume": { "sizeGiB": 20, "type": "ssd", "availabilityZone": { "from": "Machine" } },
        "additionalBlockDevices": [{ "name": "etcd", "sizeGiB": 2, "storage": { "type": "Local" } }],
        "schedulerHintAdditionalProperties": [{ "name": "rack", "value": { "type": "Number", "number": 7 } }],
    }));
    let volume = body(&reconcile(&mut object, &with_port()), 0)["volume"].take();
    assert_eq!(
        [&volume["imageRef"], &volume["volume_type"], &volume["availability_zone"]],
        ["img", "ssd", "z"]
    );
    let with_volume = |status| Observed {
        volumes: owned("me", &[("root", json!({ "id": "v", "status": status }))]),
        ..with_port()
    };
    for (status, reason) in [("downloading", "WaitingForVolume"), ("error", "VolumeFailed")] {
        let plan = reconcile(&mut object, &with_volume(status));
        assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec![reason]));
    }
    let sent = body(&reconcile(&mut object, &with_volume("available")), 0);
    let disks = json!([
        { "source_type": "volume", "destination_type": "volume", "uuid": "v", "boot_index": 0, "delete_on_termination": true },
        { "source_type": "blank", "destination_type": "local", "boot_index": -1, "delete_on_termination": true, "tag": "etcd", "volume_size": 2 },
    ]);
    assert_eq!((&sent["server"]["block_device_mapping_v2"], sent["server"].get("imageRef")), (&disks, None));
    assert_eq!(sent["os:scheduler_hints"], json!({ "rack": 7 }));
}

#[test]
fn a_volume_that_stays_failed_is_replaced_unless_a_server_has_had_it() {
    let failed = |observed| Observed {
        volumes: owned("me", &[("root", json!({ "id": "v", "status": "error" }))]),
        ..observed
    };
    let [mut new, mut used] = [(); 2].map(|()| server(json!({ "rootVolume": { "sizeGiB": 1 } })));
    for (seconds, expected) in [(0, &[][..]), (299, &[]), (300, &["delete volume v"])] {
        let now = NOW + SignedDuration::from_secs(seconds);
        assert_eq!(steps(&reconcile_at(&mut new, &failed(with_port()), now)), expected);
        assert_eq!(steps(&reconcile_at(&mut used, &failed(with_server("s", "ACTIVE")), now)), [""; 0]);
    }
    assert_eq!(steps(&reconcile(&mut new, &with_port())), ["create volume a-root"]);
}

#[test]
fn address_pairs_follow_the_spec_and_those_of_others_stay() {
    let with_pairs = |addresses: &[&str]| {
        let pairs: Vec<_> =
            addresses.iter().map(|ip| json!({ "ip_address": ip, "mac_address": "fa:16" })).collect();
        let port = json!({ "id": "p", "mac_address": "fa:16", "allowed_address_pairs": pairs });
        Observed { ports: owned("me", &[("port-0", port)]), ..with_server("s", "ACTIVE") }
    };
    let mut object = server(json!({ "ports": [{ "allowedAddressPairs": [{ "ipAddress": "old" }] }] }));
    assert_eq!(steps(&reconcile(&mut object, &with_pairs(&["pods", "old"]))), [""; 0]);
    object.spec.options.ports[0].options.allowed_address_pairs[0].ip_address = "new".into();
    for _attempt in 0..2 {
        let sent = body(&reconcile(&mut object, &with_pairs(&["pods", "old"])), 0);
        let pairs = json!([{ "ip_address": "pods", "mac_address": "fa:16" }, { "ip_address": "new" }]);
        assert_eq!(sent["port"]["allowed_address_pairs"], pairs);
    }
    assert_eq!(steps(&reconcile(&mut object, &with_pairs(&["pods", "new"]))), [""; 0]);
}

fn with_claim(port: Option<&str>) -> floating_ip::Claim {
    let mut object = IPAddressClaim::new("a-floating-ip-address", Default::default());
    object.metadata.finalizers = Some(vec![floating_ip::IN_USE.into()]);
    keelwright_contract::owners::set_controller(&mut object, &server(json!({})));
    let ip = record(json!({ "id": "f", "floating_ip_address": "203.0.113.9", "port_id": port }));
    floating_ip::Claim {
        object: Some(object),
        address: Some("203.0.113.9".into()),
        floating_ip: Some(ip),
        routed_port: None,
    }
}

#[test]
fn a_floating_ip_is_claimed_first_attached_before_the_server_is_made_and_never_taken_from_another() {
    let mut object =
        server(json!({ "floatingIPPoolRef": { "kind": "OpenStackFloatingIPPool", "name": "p" } }));
    let claiming = reconcile(&mut object, &blank());
    assert!(
        matches!(&steps(&claiming)[..], [step] if step.contains("IPAddressClaim")),
        "{:?}",
        steps(&claiming)
    );
    let mut with = |port| reconcile(&mut object, &Observed { claim: with_claim(port), ..with_port() });
    assert_eq!(steps(&with(None)), ["set port_id of floating IP f"]);
    assert_eq!(steps(&with(Some("p"))), ["create server a"]);
    let foreign = with(Some("other"));
    assert_eq!((steps(&foreign).len(), reasons(&foreign)), (0, vec!["FloatingIPInUse"]));
}

#[test]
fn deletion_takes_the_next_step_from_any_partial_state_and_deletes_no_floating_ip() {
    for parts in 0..16 {
        let has = |bit: u8| parts & (1 << bit) != 0;
        let found = |bit, role, id: &str| {
            if has(bit) { vec![(role, json!({ "id": id, "status": "available" }))] } else { Vec::new() }
        };
        let observed = Observed {
            servers: owned("me", &found(0, "server", "s")),
            volumes: owned("me", &found(1, "root", "v")),
            trunks: owned("me", &found(2, "port-0", "t")),
            ports: owned("me", &found(3, "port-0", "p")),
            floating_ips: vec![record(json!({ "id": "users-own", "port_id": "p" }))],
            claim: with_claim(Some("p")),
            ..Observed::default()
        };
        let plan = reconcile(&mut deleted(server(json!({}))), &observed);
        let expected = [
            (has(0), "delete server s"),
            (!has(0) && has(1), "delete volume v"),
            (!has(0) && has(2), "delete trunk t"),
            (!has(0) && !has(2) && has(3), "delete port p"),
        ];
        let sent: Vec<_> = requests(&plan).iter().map(ToString::to_string).collect();
        assert_eq!(sent, expected.iter().filter(|(is, _)| *is).map(|(_, step)| *step).collect::<Vec<_>>());
        let gives_claim_back = plan.steps().len() > sent.len();
        assert_eq!(
            (gives_claim_back, plan.releases()),
            (!has(0) && !has(2) && !has(3), parts == 0),
            "{parts:04b}"
        );
    }
}

#[test]
fn a_soft_deleted_server_is_deleted_for_good() {
    let plan = reconcile(&mut deleted(server(json!({}))), &with_server("s", "SOFT_DELETED"));
    assert_eq!(
        (requests(&plan)[0].method.as_str(), body(&plan, 0)),
        ("POST", json!({ "forceDelete": null }))
    );
}

#[test]
fn a_volume_with_a_snapshot_stays_and_does_not_hold_up_the_deletion() {
    let volumes = owned("me", &[("root", json!({ "id": "v", "status": "available" }))]);
    let observed = Observed { volumes, with_snapshots: vec!["v".into()], ..Observed::default() };
    let plan = reconcile(&mut deleted(server(json!({ "rootVolume": { "sizeGiB": 1 } }))), &observed);
    assert_eq!((steps(&plan), plan.releases()), (vec![], true));
}
