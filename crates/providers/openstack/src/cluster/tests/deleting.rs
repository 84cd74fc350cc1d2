use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::*;

fn deleted(mut fixture: Fixture) -> Fixture {
    fixture.object.metadata.deletion_timestamp = Some(Time(NOW));
    fixture
}

/// With only the network, its subnet and its router left.
fn bare() -> Fixture {
    let mut fixture = deleted(Fixture::settled(json!({})));
    (fixture.observed.owned.balancers, fixture.observed.owned.floating_ips) = Default::default();
    fixture
}

#[test]
fn deletion_finishes_from_any_partial_state_even_if_no_reference_resolves() {
    for present in 0..1 << 6 {
        let mut fixture = deleted(Fixture::settled(json!({})));
        fixture.observed.references.external =
            Err(Wait { reason: crate::reasons::REFERENCE_NOT_FOUND, message: String::new() });
        fixture.observed.owned.groups = ours("worker", json!({ "id": "g" }));
        let take = |fixture: &mut Fixture, id: &str| {
            let owned = &mut fixture.observed.owned;
            match id {
                "n" => owned.networks = Owned::default(),
                "s" => owned.subnets = Owned::default(),
                "r" => owned.routers = Owned::default(),
                "g" => owned.groups = Owned::default(),
                "l" => owned.balancers = Owned::default(),
                "f" => owned.floating_ips = Owned::default(),
                other => panic!("{other} is not ours"),
            }
        };
        for (bit, id) in ["n", "s", "r", "g", "l", "f"].into_iter().enumerate() {
            if present & 1 << bit == 0 {
                take(&mut fixture, id);
            }
        }
        while !fixture.observed.owned.is_empty() {
            let plan = fixture.plan();
            assert!(!plan.releases() && !plan.steps().is_empty(), "{present:06b}");
            requests(&plan).iter().for_each(|request| take(&mut fixture, &request.path[1]));
        }
        assert!(fixture.plan().releases(), "{present:06b}");
    }
}

#[test]
fn the_user_s_floating_ip_is_not_deleted() {
    let mut fixture =
        deleted(Fixture::on_network_of("p", json!({ "apiServer": { "floatingIP": "203.0.113.9" } })));
    fixture.observed.api_address =
        crate::cluster::floating::RequestedAddress::Held(record(json!({ "id": "u" })));
    assert!(fixture.steps().is_empty() && fixture.plan().releases());
}

#[test]
fn deletion_waits_and_names_its_blocker() {
    let mut fixture = deleted(Fixture::settled(json!({})));
    fixture.observed.machines = vec!["a-1".into()];
    assert_eq!(fixture.only_waits("WaitingForMachines"), "OpenStackMachine a-1 must be deleted first");

    let mut fixture = bare();
    fixture.observed.owned.balancers = ours("api", balancer("PENDING_DELETE"));
    assert_eq!(fixture.only_waits("Deleting"), "The load balancer api (l) is still PENDING_DELETE");

    let mut fixture = bare();
    let foreign = json!({ "id": "db", "network_id": "n", "device_owner": "compute:nova", "device_id": "vm" });
    fixture.observed.ports =
        [interface("r"), foreign, json!({ "id": "d", "device_owner": "network:dhcp" })].map(record).into();
    assert!(fixture.only_waits("NetworkInUse").starts_with("The port db of compute:nova vm is on network n"));
    assert!(fixture.plan().recheck().is_some());
}

#[test]
fn the_subnet_is_taken_off_the_user_s_router_only_if_we_put_it_there() {
    let mut joining = Fixture::settled(json!({ "router": { "id": "theirs" } }));
    joining.observed.references.router = Ok(Some(record(json!({ "id": "theirs" }))));
    assert_eq!(joining.steps(), ["add subnet nodes (s) to router theirs"]);

    let mut fixture = bare();
    fixture.observed.ports = vec![record(interface("theirs"))];
    fixture.only_waits("NetworkInUse");
    (joining.observed.owned.balancers, joining.observed.owned.floating_ips) = Default::default();
    fixture.object = joining.plan().outcome();
    assert_eq!(deleted(fixture).steps(), ["take port i off router theirs"]);
}
