use super::*;
use crate::cluster::checks::Quota;

#[test]
fn a_cluster_that_comes_back_without_its_status_finds_everything_and_sends_nothing() {
    let mut fixture = Fixture::settled(json!({}));
    let first = fixture.plan();
    assert_eq!(
        json!(first.object.spec.control_plane_endpoint),
        json!({ "host": "203.0.113.7", "port": 6443 })
    );
    fixture.object = first.outcome();
    (fixture.object.status, fixture.object.metadata.uid) = (None, Some("another".into()));
    fixture.observed.zones.clear();
    assert!(fixture.steps().is_empty() && fixture.is_ready());
    assert_eq!(Some(fixture.status()), first.object.status);
}

#[test]
fn a_cluster_that_cannot_work_makes_nothing() {
    let managed = json!([{ "cidr": "10.6.0.0/24" }]);
    let rule = json!({ "name": "ssh", "direction": "ingress", "remoteManagedGroups": ["bastion"] });
    for (spec, reason, cause) in [
        (json!({}), "InvalidSpec", "Set either"),
        (json!({ "managedSubnets": managed, "network": { "id": "n" } }), "InvalidSpec", "Set either"),
        (json!({ "managedSubnets": [{ "cidr": "10.6" }] }), "InvalidSpec", "cidr"),
        (
            json!({ "network": { "id": "n" }, "managedNetwork": { "mtu": 1400 } }),
            "InvalidSpec",
            "managedNetwork",
        ),
        (
            json!({ "managedSubnets": managed, "apiServer": { "enableFloatingIP": false } }),
            "NoEndpoint",
            "fixedIP",
        ),
        (
            json!({ "managedSubnets": managed, "apiServer": { "managedLoadBalancer": { "allowedCIDRs": ["office"] } } }),
            "InvalidSpec",
            "\"office\"",
        ),
        (
            json!({ "managedSubnets": managed, "managedSecurityGroups": { "workerNodesSecurityGroupRules": [rule] } }),
            "InvalidSpec",
            "no bastion",
        ),
    ] {
        let message = Fixture::new(spec).only_waits(reason);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn quota_is_checked_for_the_whole_cluster_before_its_first_resource() {
    let mut fixture =
        Fixture::new(json!({ "managedSubnets": [{ "cidr": "10.6.0.0/24" }], "managedSecurityGroups": {} }));
    let quota = |groups, addresses| {
        Quota([("security_group".into(), groups), ("floatingip".into(), addresses)].into())
    };
    fixture.observed.quota = quota(1, 0);
    let message = fixture.only_waits("QuotaExceeded");
    assert!(
        message.contains("security_group (2 needed, 1 left), floatingip (1 needed, 0 left)"),
        "{message}"
    );
    fixture.observed.quota = quota(2, 1);
    assert_eq!(fixture.steps(), ["create network k8s-clusterapi-cluster-ns-a"]);
}

#[test]
fn what_drifts_is_put_right_without_the_cluster_becoming_unready() {
    let mut fixture = Fixture::settled(json!({ "tags": ["t"] }));
    fixture.object.spec.managed_subnets[0].dns_nameservers = vec!["192.0.2.53".into()];
    let expected = [
        "tag network n",
        "tag subnet nodes (s)",
        "set dns_nameservers of subnet nodes (s)",
        "tag router r",
        "tag floating IP f",
    ];
    assert_eq!(fixture.steps(), expected);
    assert!(fixture.is_ready());
}

/// The rules that Neutron would show for each group after `plan`, as `store` rewrites them.
fn with_rules(fixture: &mut Fixture, store: impl Fn(&mut Value)) {
    let groups = |rules: &dyn Fn(usize) -> Value| {
        let group = |index, id| (id, json!({ "id": id, "security_group_rules": rules(index) }));
        owned("id", &[group(0, "controlplane"), group(1, "worker")])
    };
    fixture.observed.owned.groups = groups(&|_| json!([]));
    let sent = requests(&fixture.plan());
    fixture.observed.owned.groups = groups(&|index| {
        let mut rules = sent[index].body.clone().unwrap()["security_group_rules"].take();
        for (number, rule) in rules.as_array_mut().unwrap().iter_mut().enumerate() {
            rule["id"] = format!("{index}-{number}").into();
            store(rule);
        }
        rules
    });
}

#[test]
fn rules_are_compared_by_meaning_however_neutron_spells_them() {
    let rules = json!([
        { "name": "a", "direction": "ingress", "protocol": "4", "remoteManagedGroups": ["controlplane", "worker"] },
        { "name": "b", "direction": "ingress", "protocol": "UDP", "portRangeMin": 1, "portRangeMax": 65535, "remoteIPPrefix": "10.1.2.3/8" },
        { "name": "c", "direction": "ingress", "protocol": "icmp", "remoteIPPrefix": "::/0" },
        { "name": "same as a default", "direction": "egress", "remoteIPPrefix": "0.0.0.0/0" },
    ]);
    let mut fixture =
        Fixture::settled(json!({ "managedSecurityGroups": { "clusterNodesSecurityGroupRules": rules } }));
    with_rules(&mut fixture, |rule| match rule["description"].as_str().unwrap() {
        "a" => rule["protocol"] = "ipip".into(),
        "b" => {
            (rule["port_range_min"], rule["port_range_max"], rule["remote_ip_prefix"]) =
                (json!(null), json!(null), json!("10.0.0.0/8"))
        }
        "c" => rule["protocol"] = "ipv6-icmp".into(),
        _ => {}
    });
    assert!(fixture.steps().is_empty() && fixture.is_ready());
}

#[test]
fn a_changed_rule_is_added_before_the_old_one_goes() {
    let mut fixture = Fixture::settled(json!({ "managedSecurityGroups": {} }));
    with_rules(&mut fixture, |_| {});
    fixture.object.spec.managed_security_groups.as_mut().unwrap().allow_all_in_cluster_traffic = Some(true);
    let verbs: Vec<String> = fixture.steps().iter().map(|step| step[..6].to_owned()).collect();
    // The rules for the kubelet from both groups, and the one for etcd.
    assert_eq!(verbs, ["create", "delete", "delete", "delete", "create", "delete", "delete"]);
}

#[test]
fn of_two_equal_rules_one_goes() {
    let mut fixture = Fixture::settled(json!({ "managedSecurityGroups": {} }));
    let twins = ["b", "a"].map(|id| json!({ "id": id, "direction": "egress", "ethertype": "IPv4" }));
    let groups = [
        ("controlplane", json!({ "id": "c", "security_group_rules": twins })),
        ("worker", json!({ "id": "w" })),
    ];
    fixture.observed.owned.groups = owned("id", &groups);
    let deletions: Vec<_> = fixture.steps().into_iter().filter(|step| step.starts_with("delete")).collect();
    assert_eq!(deletions, ["delete security group rule b"]);
}

#[test]
fn failure_domains_change_only_with_the_spec() {
    let mut fixture = Fixture::settled(json!({}));
    fixture.object = fixture.plan().outcome();
    fixture.observed.zones = vec!["new".into()];
    assert_eq!(json!(fixture.status().failure_domains), json!([{ "name": "z", "controlPlane": true }]));
    fixture.object.spec.control_plane_availability_zones = vec!["new".into()];
    let expected = json!([{ "name": "new", "controlPlane": true }, { "name": "z", "controlPlane": false }]);
    assert_eq!(json!(fixture.status().failure_domains), expected);
    fixture.object.spec.control_plane_availability_zones = vec!["typo".into()];
    assert!(fixture.only_waits("UnknownAvailabilityZone").contains("typo"));
}

#[test]
fn the_bastion_is_replaced_only_when_its_own_spec_changes_and_keeps_its_address() {
    let machine = json!({ "flavor": { "id": "small" }, "image": { "id": "image" } });
    let mut fixture = Fixture::settled(json!({ "bastion": { "spec": machine } }));
    let plan = fixture.plan();
    let [keelwright_engine::Step::Write(create)] = plan.steps() else { panic!("{:?}", steps(&plan)) };
    let mut server = json!(create.created().unwrap());
    server["status"] = json!({ "ready": true, "resources": { "ports": [{ "id": "door" }] } });
    fixture.observed.bastion = Some(serde_json::from_value(server).unwrap());
    assert_eq!(fixture.sent()["port_id"], "door");

    let api = json!({ "id": "f", "port_id": "vip" });
    fixture.observed.owned.floating_ips =
        owned("id", &[("api", api), ("bastion", json!({ "id": "b", "port_id": "door" }))]);
    fixture.object.spec.identity_ref.name = "rotated".into();
    assert_eq!(fixture.steps(), ["update OpenStackServer ns/a-bastion (spec.identityRef.name)"]);
    fixture.object.spec.bastion.as_mut().unwrap().availability_zone = Some("z".into());
    assert_eq!(fixture.steps(), ["delete OpenStackServer ns/a-bastion"]);
    fixture.object.spec.bastion.as_mut().unwrap().enabled = Some(false);
    assert_eq!(fixture.steps(), ["delete floating IP b", "delete OpenStackServer ns/a-bastion"]);
    assert!(fixture.is_ready());
}

#[test]
fn a_bastion_that_another_controller_made_is_kept() {
    let machine = json!({ "flavor": { "id": "small" }, "image": { "id": "image" } });
    let mut fixture = Fixture::settled(json!({ "bastion": { "spec": machine } }));
    let plan = fixture.plan();
    let [keelwright_engine::Step::Write(create)] = plan.steps() else { panic!("{:?}", steps(&plan)) };
    let mut server = json!(create.created().unwrap());
    server["metadata"]["annotations"].take();
    fixture.observed.bastion = Some(serde_json::from_value(server).unwrap());
    let [step] = &fixture.steps()[..] else { panic!("{:?}", fixture.steps()) };
    assert!(step.starts_with("update OpenStackServer ns/a-bastion (metadata.annotations"), "{step}");
}
