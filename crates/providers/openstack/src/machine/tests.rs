use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::cluster::Cluster;
use keelwright_engine::Step;
use serde_json::{Value, from_value, json};

use super::ingress::{Backend, Balanced, Floating, floating_address};
use super::*;
use crate::server_spec::server_spec;
use crate::state::Membership;
use crate::testing::{NOW, after_sending, plan_after, plan_for, reasons, record, requests, steps};

fn machine_spec(ports: Value) -> Value {
    json!({ "flavor": { "id": "f" }, "image": { "id": "i" }, "ports": ports, "tags": ["a"], "securityGroups": [{ "id": "extra" }] })
}

fn object() -> OpenStackMachine {
    let metadata = json!({ "name": "m", "namespace": "ns", "uid": "me" });
    from_value(json!({ "metadata": metadata, "spec": machine_spec(json!([])) })).unwrap()
}

fn control_plane(server: &str, has_node: bool, is_deleting: bool) -> Machine {
    let mut machine = Machine::new(server, Default::default());
    machine.set_label(labels::CONTROL_PLANE, "");
    machine.spec.provider_id = Some(format!("openstack:///{server}"));
    machine.spec.bootstrap.data_secret_name = Some("data".into());
    machine.spec.failure_domain = Some("zone".into());
    if has_node {
        machine.status = from_value(json!({ "nodeRef": { "name": server } })).ok()
    }
    machine.metadata.deletion_timestamp = is_deleting.then_some(Time(NOW));
    machine
}

/// All is ready for the server to be made.
fn before() -> Observed {
    let cluster = json!({
        "metadata": {},
        "spec": {
            "identityRef": { "name": "cloud", "cloudName": "lab" }, "managedSecurityGroups": {}, "tags": ["a", "b"],
            "subnets": [{ "id": "v4" }, { "id": "v6" }], "apiServer": { "enableFloatingIP": false },
        },
        "status": {
            "initialization": { "provisioned": true }, "network": { "id": "net", "name": "" },
            "controlPlaneSecurityGroup": { "id": "managed", "name": "" },
        },
    });
    Observed {
        machine: Some(control_plane("s", false, false)),
        cluster: from_value(cluster).ok(),
        ..Observed::default()
    }
}

fn running() -> Observed {
    let plan = reconcile(&mut object(), &before());
    let [Step::Write(write)] = plan.steps() else { panic!("{:?}", steps(&plan)) };
    let mut server: OpenStackServer = from_value(json!(write.created().unwrap())).unwrap();
    let ready = json!({ "type": "Ready", "status": "True", "reason": "Ready" });
    let addresses = json!([{ "type": "InternalIP", "address": "10.0.0.5" }]);
    server.status =
        from_value(json!({ "instanceID": "s", "addresses": addresses, "conditions": [ready] })).ok();
    Observed { server: Some(server), ..before() }
}

/// Plans, and leaves the object with its state and no status.
fn reconcile(object: &mut OpenStackMachine, observed: &Observed) -> MachinePlan {
    let context = Context::new(object, Some(Cluster::new("c", Default::default())), NOW);
    let mut plan = plan_for(object, &context);
    MachineController::plan(object, observed, &context, &mut plan);
    *object = OpenStackMachine { status: None, ..plan.outcome() };
    plan
}

#[test]
fn ports_get_the_clusters_network_and_group_unless_they_name_their_own() {
    let groups = |first: &str| json!([{ "id": first }, { "id": "extra" }]);
    let (net, subnets) =
        (json!({ "id": "net" }), json!([{ "subnet": { "id": "v4" } }, { "subnet": { "id": "v6" } }]));
    let (address, elsewhere) =
        (json!([{ "ipAddress": "10.0.0.9" }]), json!([{ "subnet": { "id": "other" } }]));
    for (asked, made) in [
        (json!([]), json!({ "network": net, "fixedIPs": subnets, "securityGroups": groups("managed") })),
        (
            json!([{ "fixedIPs": address }]),
            json!({ "network": net, "fixedIPs": address, "securityGroups": groups("managed") }),
        ),
        (
            json!([{ "fixedIPs": elsewhere, "securityGroups": [{ "id": "own" }] }]),
            json!({ "fixedIPs": elsewhere, "securityGroups": groups("own") }),
        ),
        (
            json!([{ "network": { "id": "x" }, "enablePortSecurity": false }]),
            json!({ "network": { "id": "x" }, "enablePortSecurity": false }),
        ),
    ] {
        let spec = server_spec(
            &from_value(machine_spec(asked)).unwrap(),
            &before().cluster.unwrap(),
            Some("managed"),
        )
        .unwrap();
        assert_eq!(
            (json!(spec.options.ports), spec.options.tags),
            (json!([made]), vec!["a".into(), "b".into()])
        );
    }
}

#[test]
fn no_server_is_made_before_all_that_it_needs_is_known() {
    type Change = fn(&mut Observed);
    let cases: [(Change, &str); 6] = [
        (|observed| observed.machine = None, "WaitingForMachine"),
        (|observed| observed.machine = Some(control_plane("s", false, true)), "Deleting"),
        (
            |observed| observed.machine.as_mut().unwrap().spec.bootstrap.data_secret_name = None,
            "WaitingForBootstrapData",
        ),
        (|observed| observed.cluster.as_mut().unwrap().status = None, "WaitingForClusterInfrastructure"),
        // A worker, whose group is not reported yet.
        (
            |observed| observed.machine.as_mut().unwrap().metadata.labels = None,
            "WaitingForClusterInfrastructure",
        ),
        (
            |observed| {
                observed.server =
                    from_value(json!({ "metadata": { "labels": { labels::CLUSTER_NAME: "other" } } })).ok()
            },
            "NameTaken",
        ),
    ];
    for (change, reason) in cases {
        let mut observed = before();
        change(&mut observed);
        let plan = reconcile(&mut object(), &observed);
        assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec![reason]));
    }
}

#[test]
fn a_running_server_gives_the_provider_id_addresses_and_failure_domain() {
    let plan = reconcile(&mut object(), &running());
    let status = json!(plan.object.status);
    assert_eq!((steps(&plan).len(), plan.object.spec.provider_id.as_deref()), (0, Some("openstack:///s")));
    assert_eq!(
        (&status["initialization"]["provisioned"], &status["failureDomain"]),
        (&json!(true), &json!("zone"))
    );
    assert_eq!(status["addresses"][1], json!({ "type": "InternalDNS", "address": "m" }));

    let mut regional = object();
    regional.spec.identity_ref = Some(IdentityRef { region: Some("west".into()), ..IdentityRef::default() });
    assert_eq!(
        reconcile(&mut regional, &running()).object.spec.provider_id.as_deref(),
        Some("openstack://west/s")
    );
}

#[test]
fn a_missing_server_is_lost_unless_the_machine_has_just_been_restored_and_is_never_made_again() {
    let mut object = object();
    reconcile(&mut object, &running());
    let mut restored = object.clone();
    restored.metadata.uid = Some("new".into());
    for (object, reason) in [(&mut object, "InstanceDeleted"), (&mut restored, "WaitingForServer")] {
        let plan = reconcile(object, &before());
        assert_eq!((steps(&plan).len(), reasons(&plan)), (0, vec![reason]));
    }
}

#[test]
fn address_pairs_pass_from_the_template_to_the_server_and_a_later_edit_stands() {
    let ports = |address: &str| json!([{ "allowedAddressPairs": [{ "ipAddress": address }] }]);
    let template = json!({ "metadata": {}, "spec": { "template": { "spec": machine_spec(ports("new")) } } });
    let (mut object, observed) = (object(), Observed { template: from_value(template).ok(), ..running() });
    object.spec.options.ports = from_value(ports("old")).unwrap();
    let plan = reconcile(&mut object, &observed);
    assert!(matches!(&steps(&plan)[..], [step] if step.contains("OpenStackServer")), "{:?}", steps(&plan));
    assert_eq!(json!(object.spec.options.ports), ports("new"));
    object.spec.options.ports = from_value(ports("edited")).unwrap();
    reconcile(&mut object, &observed);
    assert_eq!(json!(object.spec.options.ports), ports("edited"));
}

/// Two listeners, whose pools have another machine's member, and ours for the ports given.
fn balanced(state: &str, joined: &[u16]) -> Observed {
    let backend = |port: u16| {
        let member =
            |id: &str, address: &str| record(json!({ "id": id, "address": address, "protocol_port": port }));
        let ours = joined.contains(&port).then(|| member("ours", "10.0.0.5"));
        let members = [member("other", "10.0.0.6")].into_iter().chain(ours).collect();
        Backend { pool: record(json!({ "id": format!("pool-{port}") })), port, members }
    };
    let balanced = Balanced {
        membership: Membership { balancer: "lb".into(), address: "10.0.0.5".into(), subnet: "v4".into() },
        balancer: Some(record(json!({ "id": "lb", "provisioning_status": state, "vip_subnet_id": "v4" }))),
        pools: vec![backend(6443), backend(22)],
    };
    Observed { ingress: Ingress::Balanced(balanced.into()), ..running() }
}

#[test]
fn a_control_plane_joins_every_pool_one_at_a_time_and_leaves_before_its_server_goes() {
    let mut object = object();
    let paths = |plan: MachinePlan| {
        requests(&plan)
            .iter()
            .map(|sent| format!("{} {}", sent.method, sent.path.join("/")))
            .collect::<Vec<_>>()
    };
    assert_eq!(paths(reconcile(&mut object, &balanced("ACTIVE", &[]))), ["POST pools/pool-6443/members"]);
    assert_eq!(
        reasons(&reconcile(&mut object, &balanced("PENDING_UPDATE", &[6443]))),
        ["WaitingForLoadBalancer"]
    );
    assert_eq!(paths(reconcile(&mut object, &balanced("ACTIVE", &[6443]))), ["POST pools/pool-22/members"]);
    let settled = reconcile(&mut object, &balanced("ACTIVE", &[6443, 22]));
    assert!(
        steps(&settled).is_empty() && settled.object.status.as_ref().unwrap().conditions.is_true("Ready")
    );

    object.metadata.deletion_timestamp = Some(Time(NOW));
    let leaving = reconcile(&mut object, &balanced("ACTIVE", &[22]));
    assert_eq!(
        (steps(&leaving).len(), paths(leaving)),
        (1, vec!["DELETE pools/pool-22/members/ours".into()])
    );
    let left = reconcile(&mut object, &balanced("ACTIVE", &[]));
    assert!(matches!(&steps(&left)[..], [step] if step.contains("OpenStackServer")) && !left.releases());
    assert!(reconcile(&mut object, &Observed { server: None, ..balanced("ACTIVE", &[]) }).releases());
}

#[test]
fn a_server_stays_while_its_member_may_still_appear_or_was_missed_only_once() {
    let deleted_after = |plan: &MachinePlan, members: &[u16], seconds: i64| {
        let mut object = plan.outcome();
        object.metadata.deletion_timestamp = Some(Time(NOW));
        let context = Context::new(&object, None, NOW + jiff::SignedDuration::from_secs(seconds));
        let mut next = plan_after(&object, &context, after_sending(plan, None));
        MachineController::plan(&object, &balanced("ACTIVE", members), &context, &mut next);
        next
    };
    for (members, reason, seconds) in
        [(&[][..], "RequestInDoubt", 300), (&[6443, 22], "ConfirmingAbsence", 30)]
    {
        let waiting = deleted_after(&reconcile(&mut object(), &balanced("ACTIVE", members)), &[], 0);
        assert_eq!((steps(&waiting).len(), reasons(&waiting)), (0, vec![reason]));
        assert_eq!(requests(&deleted_after(&waiting, &[6443], 1)).len(), 1);
        assert!(steps(&deleted_after(&waiting, &[], seconds))[0].contains("OpenStackServer"));
    }
}

#[test]
fn the_api_floating_ip_goes_to_a_machine_that_can_serve() {
    let (new, serving, leaving) = ((false, false), (true, false), (true, true));
    for (own, other, holder, takes_it) in [
        (new, new, None, true),
        (new, serving, None, false),
        (serving, serving, None, true),
        (serving, serving, Some("other"), false),
        (serving, leaving, Some("other"), true),
        (new, leaving, Some("other"), false),
        (serving, leaving, Some("a stranger"), false),
        (leaving, new, None, false),
    ] {
        let machine = control_plane("s", own.0, own.1);
        let floating = Floating {
            address: "203.0.113.9".into(),
            ip: Some(record(json!({ "id": "f", "port_id": holder.map(|_| "theirs") }))),
            holder: holder.map(|server| record(json!({ "id": "theirs", "device_id": server }))),
            own_port: "ours".into(),
            control_planes: vec![machine.clone(), control_plane("other", other.0, other.1)],
        };
        let plan = reconcile(
            &mut object(),
            &Observed { machine: Some(machine), ingress: Ingress::Floating(floating.into()), ..running() },
        );
        assert_eq!(requests(&plan).len(), usize::from(takes_it), "{own:?} {other:?} {holder:?}");
    }
}

#[test]
fn an_endpoint_that_the_user_has_set_is_attached_if_it_is_a_floating_ip() {
    for ip in [Some(record(json!({ "id": "f" }))), None] {
        let mut observed = running();
        let spec = &mut observed.cluster.as_mut().unwrap().spec;
        spec.api_server.enable_floating_ip = None;
        spec.control_plane_endpoint.host = Some("203.0.113.9".into());
        assert_eq!(floating_address(observed.cluster.as_ref().unwrap()), Some("203.0.113.9"));
        let (address, own_port, exists) = ("203.0.113.9".into(), "ours".into(), ip.is_some());
        observed.ingress = Ingress::Floating(
            Floating { address, ip, holder: None, own_port, control_planes: Vec::new() }.into(),
        );
        let plan = reconcile(&mut object(), &observed);
        assert_eq!((requests(&plan).len(), reasons(&plan)), (usize::from(exists), vec![]));
    }
}
