use super::*;

pub(super) fn object(kind: &str) -> Value {
    let identity = json!({ "name": "cloud", "cloudName": "lab" });
    let image = json!({ "filter": { "name": "node" } });
    let machine = json!({ "flavor": { "id": "1" }, "image": image, "ports": [{ "nameSuffix": "a" }] });
    let spec = match kind {
        "OpenStackMachine" => machine,
        "OpenStackMachineTemplate" => json!({ "template": { "spec": machine } }),
        "OpenStackClusterTemplate" => json!({ "template": { "spec": { "identityRef": identity } } }),
        "OpenStackServer" => {
            json!({ "flavor": "small", "image": image, "identityRef": identity, "ports": [{}] })
        }
        _ => json!({
            "identityRef": identity,
            "network": { "filter": { "name": "net" } },
            "subnets": [{ "filter": { "name": "sub" } }],
            "managedSubnets": [{ "cidr": "10.6.0.0/24" }],
            "managedSecurityGroups": {},
            "apiServer": { "managedLoadBalancer": { "enabled": true } },
            "bastion": { "spec": machine },
        }),
    };
    let status = json!({
        "network": { "id": "n1", "name": "net", "subnets": [{ "id": "s1", "name": "sub", "cidr": "10.6.0.0/24" }] },
        "apiServerManagedLoadBalancer": { "id": "b", "name": "b", "ip": "203.0.113.9", "internalIP": "10.6.0.9" },
    });
    json!({ "kind": kind, "metadata": { "name": "n" }, "spec": spec, "status": status })
}

#[test]
#[rustfmt::skip]
fn only_what_can_be_changed_in_the_cloud_can_be_changed_in_a_spec() {
    let (cluster, machine, template) = ("OpenStackCluster", "OpenStackMachine", "OpenStackMachineTemplate");
    let pairs = json!([{ "nameSuffix": "a", "allowedAddressPairs": [{ "ipAddress": "10.0.0.1" }] }]);
    let by_id = |id: &str| json!({ "filter": null, "id": id });
    for (kind, path, value, allowed) in [
        (machine, "spec.providerID", json!("openstack:///1"), true),
        (machine, "spec.identityRef", json!({ "name": "other", "cloudName": "lab" }), true),
        (machine, "spec.ports", pairs.clone(), true),
        (machine, "spec.tags", json!([]), true),
        (machine, "spec.ports", json!([{ "nameSuffix": "b" }]), false),
        (machine, "spec.ports", json!([{ "nameSuffix": "a" }, {}]), false),
        (machine, "spec.flavor.id", json!("2"), false),
        (machine, "spec.rootVolume", json!({ "sizeGiB": 1 }), false),
        (template, "spec.template.spec.ports", pairs, true),
        (template, "spec.template.spec.sshKeyName", json!("key"), false),
        ("OpenStackServer", "spec.identityRef.name", json!("other"), true),
        ("OpenStackServer", "spec.availabilityZone", json!("b"), false),
        (cluster, "spec.controlPlaneEndpoint", json!({ "host": "a", "port": 1 }), true),
        (cluster, "spec.bastion.enabled", json!(false), true),
        (cluster, "spec.bastion", Value::Null, false),
        (cluster, "spec.managedSecurityGroups.allowAllInClusterTraffic", json!(true), true),
        (cluster, "spec.managedSecurityGroups", Value::Null, false),
        (cluster, "spec.managedSubnets", json!([{ "cidr": "10.6.0.0/24", "dnsNameservers": ["10.0.0.1"] }]), true),
        (cluster, "spec.managedSubnets", json!([{ "cidr": "10.7.0.0/24" }]), false),
        (cluster, "spec.apiServer.managedLoadBalancer.allowedCIDRs", json!(["10.0.0.0/8"]), true),
        (cluster, "spec.apiServer.managedLoadBalancer", Value::Null, false),
        (cluster, "spec.apiServer.floatingIP", json!("203.0.113.9"), true),
        (cluster, "spec.apiServer.floatingIP", json!("203.0.113.8"), false),
        (cluster, "spec.apiServer.port", json!(443), false),
        (cluster, "spec.network", by_id("n1"), true),
        (cluster, "spec.network", by_id("n2"), false),
        (cluster, "spec.subnets", json!([{ "id": "s1" }]), true),
        (cluster, "spec.subnets", json!([{ "id": "s2" }]), false),
    ] {
        match update(&object(kind), &set(path, value)) {
            outcome if allowed => assert!(outcome.is_ok(), "{path}: {outcome:?}"),
            outcome => assert_refused(outcome, path, ""),
        }
    }
    let published = patched(&object(cluster), &set("spec.controlPlaneEndpoint.host", json!("a")));
    let moved = update(&published, &set("spec.controlPlaneEndpoint.host", json!("b")));
    assert_refused(moved, "spec.controlPlaneEndpoint.host", "cannot be changed");
}

#[test]
#[rustfmt::skip]
fn fields_that_contradict_each_other_are_refused() {
    let disk = |name: &str, storage: Value| json!([{ "name": name, "sizeGiB": 1, "storage": storage }]);
    let two_roots = json!({ "rootVolume": { "sizeGiB": 1 }, "additionalBlockDevices": disk("root", json!({ "type": "Volume" })) });
    let typed_local = disk("a", json!({ "type": "Local", "volume": { "type": "ssd" } }));
    let ignored = warnings("OpenStackMachine", &set("spec.additionalBlockDevices", typed_local));
    assert_eq!(ignored, ["spec.additionalBlockDevices[0].storage.volume: has no effect, since the type is not Volume"]);
    let open_port = json!([{ "enablePortSecurity": false, "securityGroups": [{ "id": "g" }] }]);
    let rule = json!([{ "name": "a", "direction": "ingress", "remoteGroupID": "g", "remoteIPPrefix": "::/0" }]);
    for (kind, path, value, cause) in [
        ("OpenStackMachine", "spec", two_roots, "rootVolume"),
        ("OpenStackServer", "spec.ports", open_port.clone(), "enablePortSecurity"),
        ("OpenStackCluster", "spec.bastion.spec.ports", open_port, "enablePortSecurity"),
        ("OpenStackMachineTemplate", "spec.template.spec.providerID", json!("a"), "one machine"),
        ("OpenStackCluster", "spec.managedSecurityGroups.workerNodesSecurityGroupRules", rule, "at most one"),
    ] {
        admit(&object(kind), None).unwrap();
        assert_refused(admit(&patched(&object(kind), &set(path, value)), None), path, cause);
    }
}
