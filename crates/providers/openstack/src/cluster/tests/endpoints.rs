use super::*;
use crate::client::{CloudError, Refusal};
use crate::cluster::floating::RequestedAddress;

#[test]
fn with_no_route_nothing_is_made_until_a_router_is_added() {
    for (spec, first_step) in [
        (json!({}), "create floating IP api"),
        (
            json!({ "apiServer": { "managedLoadBalancer": {} } }),
            "create load balancer k8s-clusterapi-cluster-ns-a-kubeapi",
        ),
    ] {
        let mut fixture = Fixture::on_network_of("p", spec);
        let elsewhere = json!({ "id": "r", "external_gateway_info": { "network_id": "another" } });
        for routes in [vec![], vec![(record(interface("r")), Some(record(elsewhere)))]] {
            fixture.observed.routes = Routes(routes);
            let message = fixture.only_waits("NoRouteToExternalNetwork");
            for part in ["subnet nodes (s)", "network public (x)", "Add such a router", "enableFloatingIP"] {
                assert!(message.contains(part), "{message}");
            }
            assert_eq!(fixture.plan().recheck(), Some(NOW + crate::plan::SLOW_RETRY));
        }
        assert_eq!(fixture.routed().steps(), [first_step]);
    }
}

#[test]
fn a_route_that_cannot_be_seen_is_tried_with_a_port() {
    let mut hidden_router = Fixture::on_network_of("p", json!({}));
    hidden_router.observed.routes = Routes(vec![(record(interface("r")), None)]);
    for mut fixture in [hidden_router, Fixture::on_network_of("another", json!({}))] {
        assert_eq!(fixture.sent()["fixed_ips"], json!([{ "subnet_id": "s" }]));
        fixture.observed.owned.probes = ours("route-probe", json!({ "id": "probe" }));
        assert_eq!(fixture.sent()["port_id"], "probe");
        fixture.observed.owned.floating_ips = ours("api", json!({ "id": "f", "port_id": "probe" }));
        assert_eq!((fixture.steps(), fixture.is_ready()), (vec!["delete port probe".into()], false));
    }
}

#[test]
fn the_load_balancer_s_floating_ip_is_created_on_its_port() {
    let mut fixture = Fixture::settled(json!({}));
    fixture.observed.owned.floating_ips = Owned::default();
    assert_eq!(
        fixture.sent(),
        json!({ "floating_network_id": "x", "port_id": "vip", "description": "keelwright:id:api" })
    );
    // The endpoint is in every certificate, so only the same address will do for one that was lost.
    fixture.observed.api_address = RequestedAddress::New("203.0.113.7".into());
    assert_eq!(fixture.sent()["floating_ip_address"], "203.0.113.7");
}

#[test]
fn the_user_s_floating_ip_is_attached_but_never_taken_from_another_port() {
    let mut fixture = Fixture::settled(json!({ "apiServer": { "floatingIP": "203.0.113.9" } }));
    fixture.observed.owned.floating_ips = Owned::default();
    let on = |port: Option<&str>| {
        RequestedAddress::Held(record(
            json!({ "id": "u", "floating_ip_address": "203.0.113.9", "port_id": port }),
        ))
    };
    fixture.observed.api_address = on(None);
    assert_eq!(fixture.sent(), json!({ "port_id": "vip" }));
    fixture.observed.api_address = on(Some("theirs"));
    assert!(fixture.only_waits("FloatingIPInUse").contains("theirs"));
    fixture.observed.api_address = on(Some("vip"));
    assert!(fixture.steps().is_empty() && fixture.is_ready());
}

#[test]
fn the_conditions_clear_once_dns_or_octavia_is_back() {
    let healthy =
        Fixture::settled(json!({ "controlPlaneEndpoint": { "host": "api.example", "port": 6443 } }));
    let mut without_dns = Fixture { object: healthy.object.clone(), ..Fixture::settled(json!({})) };
    without_dns.observed.owned.floating_ips = Owned::default();
    without_dns.observed.api_address = RequestedAddress::Unresolved(Wait {
        reason: crate::reasons::ENDPOINT_UNRESOLVED,
        message: String::new(),
    });
    let mut failed = Fixture { object: healthy.object.clone(), ..Fixture::settled(json!({})) };
    failed.observed.owned.balancers = ours("api", balancer("ERROR"));
    for (broken, reason) in [(without_dns, "EndpointUnresolved"), (failed, "LoadBalancerFailed")] {
        broken.only_waits(reason);
        assert!(!broken.is_ready() && broken.plan().recheck().is_some());
        let healed = Fixture { object: broken.plan().outcome(), ..Fixture::settled(json!({})) };
        assert_eq!(healed.status(), healthy.status());
    }
}

#[test]
fn octavia_gets_one_change_at_a_time_and_none_while_it_is_busy() {
    let mut fixture =
        Fixture::settled(json!({ "apiServer": { "managedLoadBalancer": { "additionalPorts": [80, 443] } } }));
    assert_eq!(fixture.steps(), ["create listener api-80"]);
    fixture.observed.owned.balancers = ours("api", balancer("PENDING_UPDATE"));
    fixture.only_waits("WaitingForLoadBalancer");
    // A machine that adds its member makes it busy too.
    fixture.object.spec.api_server.managed_load_balancer = Some(Default::default());
    assert!(fixture.is_ready() && fixture.plan().waits().is_empty());
}

#[test]
fn allowed_ranges_admit_the_nodes_too_and_hold_from_a_listener_s_first_moment() {
    let mut fixture = Fixture::settled(
        json!({ "apiServer": { "managedLoadBalancer": { "allowedCIDRs": ["192.0.2.5/24", "198.51.100.1"] } } }),
    );
    let allowed = json!(["10.6.0.0/24", "192.0.2.0/24", "198.51.100.1/32", "203.0.113.2/32"]);
    assert_eq!(fixture.sent(), json!({ "allowed_cidrs": allowed }));
    fixture.observed.balancer.listeners.clear();
    assert_eq!(fixture.sent()["allowed_cidrs"], allowed);
}

#[test]
fn an_address_of_the_user_s_needs_no_resource() {
    for (spec, port) in [
        (json!({ "apiServer": { "enableFloatingIP": false, "fixedIP": "10.6.0.5", "port": 443 } }), 443),
        (json!({ "controlPlaneEndpoint": { "host": "10.6.0.5", "port": 8443 } }), 8443),
    ] {
        let fixture = Fixture::on_network_of("p", spec);
        assert!(fixture.steps().is_empty() && fixture.is_ready());
        assert_eq!(
            json!(fixture.plan().object.spec.control_plane_endpoint),
            json!({ "host": "10.6.0.5", "port": port })
        );
    }
}

#[test]
fn allowed_ranges_on_ovn_are_refused_before_a_floating_ip_is_spent() {
    let restricted = |provider| json!({ "apiServer": { "managedLoadBalancer": { "provider": provider, "allowedCIDRs": ["192.0.2.0/24"] } } });
    let named = Fixture::on_network_of("p", restricted(Some("ovn"))).routed();
    let mut by_default = Fixture::settled(restricted(None));
    let mut made = balancer("ACTIVE");
    made["provider"] = "ovn".into();
    by_default.observed.owned.balancers = ours("api", made);
    by_default.observed.owned.floating_ips = Owned::default();
    by_default.observed.balancer.listeners.clear();
    for fixture in [named, by_default] {
        assert!(fixture.only_waits("InvalidSpec").contains("allowedCIDRs"));
    }
}

#[test]
fn a_monitor_that_the_provider_lacks_is_asked_for_once_and_is_no_obstacle() {
    let mut fixture = Fixture::settled(json!({}));
    fixture.observed.balancer.listeners[0].1 = None;
    assert!(fixture.is_ready());
    let request = requests(&fixture.plan()).remove(0).clone();
    let refusal = Refusal { status: 501, kind: String::new(), message: "no monitors".into() };
    let context = Context::new(&fixture.object, None, NOW);
    let mut plan = plan_for(&fixture.object, &context);
    plan.history.record(&request, &CloudError::Answered(request.service, refusal), NOW);
    ClusterController::plan(&fixture.object, &fixture.observed, &context, &mut plan);
    assert_eq!((steps(&plan), reasons(&plan)), (vec![], vec![]));
}
