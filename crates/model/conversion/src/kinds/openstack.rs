//! The OpenStack provider.

use serde_json::{Value, json};

use super::History;
use super::common::{INFRASTRUCTURE, of_type};
use crate::change::Change::{self, Added, Computed, Declared, Derived, Implied, Removed, Reworded};
use crate::change::{moved, within};
use crate::form::Form::{ByName, Negated};
use crate::{Direction, path};

pub(super) fn all() -> Vec<History> {
    let template = |changes| within("spec.template.spec", changes);
    let machine_status = [readiness(of_type("boolean")), vec![ports("resolved.ports[]")]].concat();
    [
        ("OpenStackCluster", vec![within("spec", cluster()), within("status", cluster_status())]),
        ("OpenStackClusterTemplate", vec![template(cluster()), Added("spec.template.metadata")]),
        ("OpenStackMachine", vec![within("spec", machine()), within("status", machine_status)]),
        ("OpenStackMachineTemplate", vec![template(machine()), within("status", conditions())]),
    ]
    // An empty filter would match anything, so it has always been refused.
    .map(|(kind, changes)| History { takes_blanks: false, ..History::v1beta1(INFRASTRUCTURE, kind, changes) })
    .into()
}

/// A list that server-side apply did not yet merge item by item.
fn unmerged(path: &'static str) -> Change {
    Declared(path, json!({ "x-kubernetes-list-type": null, "x-kubernetes-list-map-keys": null }))
}

fn ports(path: &'static str) -> Change {
    within(path, [Negated.moved("disablePortSecurity", "enablePortSecurity")])
}

fn machine() -> Vec<Change> {
    let prefer_the_id = |spec: &mut Value| {
        if spec.get("flavorID").is_some() {
            path::take(spec, "flavor");
        }
        Ok(())
    };
    let drop_an_empty_filter = |spec: &mut Value| {
        if spec["flavor"].is_object() {
            path::take(spec, "flavor");
        }
        Ok(())
    };
    // It moves to a rule, because the older version has no list of values here.
    let storage_types = json!({ "enum": null, "maxLength": 16, "x-kubernetes-validations": [{
        "rule": "self == 'Local' || self == 'Volume'",
        "message": "must be Local or Volume",
    }] });
    vec![
        Computed(Direction::Up, prefer_the_id),
        Computed(Direction::Down, drop_an_empty_filter),
        moved("flavor", "flavor.filter.name"),
        moved("flavorID", "flavor.id"),
        ports("ports[]"),
        Declared("additionalBlockDevices[].storage.type", storage_types),
    ]
}

fn cluster() -> Vec<Change> {
    let groups = [
        unmerged("allNodesSecurityGroupRules[].remoteManagedGroups"),
        unmerged("controlPlaneNodesSecurityGroupRules[].remoteManagedGroups"),
        unmerged("workerNodesSecurityGroupRules[].remoteManagedGroups"),
        moved("allNodesSecurityGroupRules", "clusterNodesSecurityGroupRules"),
    ];
    vec![
        moved("apiServerFixedIP", "apiServer.fixedIP"),
        moved("apiServerFloatingIP", "apiServer.floatingIP"),
        moved("apiServerPort", "apiServer.port"),
        moved("apiServerLoadBalancer", "apiServer.managedLoadBalancer"),
        Negated.moved("disableAPIServerFloatingIP", "apiServer.enableFloatingIP"),
        Negated.moved("disableExternalNetwork", "enableExternalNetwork"),
        Negated.moved("disablePortSecurity", "managedNetwork.enablePortSecurity"),
        moved("networkMTU", "managedNetwork.mtu"),
        moved("externalRouterIPs", "managedRouter.externalIPs"),
        within("managedSecurityGroups", groups),
        within("bastion.spec", machine()),
        Reworded(
            "!has(self.enableExternalNetwork) || self.enableExternalNetwork",
            "!has(self.disableExternalNetwork) || !self.disableExternalNetwork",
        ),
        Reworded(
            "has(self.apiServer) && has(self.apiServer.enableFloatingIP) && !self.apiServer.enableFloatingIP",
            "has(self.disableAPIServerFloatingIP) && self.disableAPIServerFloatingIP",
        ),
        Reworded("enableExternalNetwork is false", "disableExternalNetwork is true"),
        Reworded("apiServer.enableFloatingIP to false", "disableAPIServerFloatingIP to true"),
    ]
}

fn cluster_status() -> Vec<Change> {
    let lists = [
        "apiServerLoadBalancer.allowedCIDRs",
        "apiServerLoadBalancer.tags",
        "apiServerLoadBalancer.loadBalancerNetwork.tags",
        "apiServerLoadBalancer.loadBalancerNetwork.subnets[].tags",
        "externalNetwork.tags",
        "network.tags",
        "network.subnets[].tags",
        "router.ips",
        "router.tags",
    ];
    let own = vec![
        moved("apiServerLoadBalancer", "apiServerManagedLoadBalancer"),
        ByName.at("failureDomains"),
        ports("bastion.resolved.ports[]"),
    ];
    [lists.map(unmerged).into(), own, readiness(json!({ "type": "boolean", "default": false }))].concat()
}

fn readiness(ready: Value) -> Vec<Change> {
    let own = vec![
        Derived("ready", |status| Some((status["initialization"]["provisioned"] == true).into())),
        Removed("ready", ready),
        Removed("failureReason", of_type("string")),
        Removed("failureMessage", of_type("string")),
    ];
    [own, conditions()].concat()
}

/// Unlike in Cluster API's own kinds, these are the same conditions in another form.
fn conditions() -> Vec<Change> {
    let condition = [
        Removed("severity", of_type("string")),
        Added("observedGeneration"),
        Implied("reason", "Unspecified"),
        Implied("message", ""),
        Declared("status", json!({ "enum": null })),
    ];
    vec![unmerged("conditions"), within("conditions[]", condition)]
}
