//! Admission of the OpenStack provider's kinds.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Field, Refusal, Request, Subject, checks};
use crate::openstack::*;

const ADDRESS_PAIRS: &str = "ports.allowedAddressPairs";
const REPLACE: &str = "cannot be changed: create a new object instead";

/// Refuses each field that differs, unless it is `open`. Those paths leave out list indexes.
fn is_kept(field: &Field, new: &impl Serialize, old: &impl Serialize, open: &[&str], cause: &str) {
    fn compare(field: Field, path: &str, [new, old]: [&Value; 2], open: &[&str], cause: &str) {
        if new == old || open.contains(&path) {
            return;
        }
        match (new, old) {
            (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
                for ((field, new), old) in field.items(new).zip(old) {
                    compare(field, path, [new, old], open, cause);
                }
            }
            (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
                let names = [new, old].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
                for name in BTreeSet::from_iter(names) {
                    let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                    compare(field.at(name), &path, [&new[name], &old[name]], open, cause);
                }
            }
            _ => field.refuse(cause),
        }
    }
    compare(field.at("spec"), "", [&json!(new), &json!(old)], open, cause);
}

fn check_options(spec: &Field, options: &ServerOptions) {
    for (field, device) in spec.at("additionalBlockDevices").items(&options.additional_block_devices) {
        if device.name == RootVolume::NAME && options.root_volume.is_some() {
            field.at("name").refuse("is the name of the rootVolume: choose another");
        }
        if device.storage.type_ == BlockDeviceType::Local && device.storage.volume != VolumeOptions::default()
        {
            field.at("storage.volume").warn("has no effect, since the type is not Volume");
        }
    }
    for (field, port) in spec.at("ports").items(&options.ports) {
        if port.options.enable_port_security == Some(false) && !port.security_groups.is_empty() {
            field.at("securityGroups").refuse("would have no effect, since enablePortSecurity is false");
        }
    }
}

pub(super) fn check_machine(
    root: &Field,
    Subject { spec, .. }: &Subject<OpenStackMachineSpec>,
    old: Option<&OpenStackMachineSpec>,
) {
    check_options(&root.at("spec"), &spec.options);
    if let Some(old) = old {
        is_kept(root, spec, old, &["providerID", "identityRef", ADDRESS_PAIRS], REPLACE);
    }
}

pub(super) fn check_server(
    root: &Field,
    Subject { spec, .. }: &Subject<OpenStackServerSpec>,
    old: Option<&OpenStackServerSpec>,
) {
    check_options(&root.at("spec"), &spec.options);
    if let Some(old) = old {
        is_kept(root, spec, old, &["identityRef", ADDRESS_PAIRS], REPLACE);
    }
}

pub(super) fn check_machine_template(
    root: &Field,
    Subject { spec, .. }: &Subject<OpenStackMachineTemplateSpec>,
    old: Option<&OpenStackMachineTemplateSpec>,
) {
    let (field, template) = (root.at("spec.template"), &spec.template);
    checks::template_meta(&field.at("metadata"), &template.metadata);
    check_options(&field.at("spec"), &template.spec.options);
    if template.spec.provider_id.is_some() {
        field.at("spec.providerID").refuse("belongs to one machine, so a template cannot have it");
    }
    if let Some(old) = old {
        let cause = "cannot be changed: create a new template and refer to that";
        is_kept(&field, &template.spec, &old.template.spec, &[ADDRESS_PAIRS], cause);
    }
}

fn check_cluster_spec(field: &Field, spec: &OpenStackClusterSpec) {
    if let Some(machine) = spec.bastion.as_ref().and_then(|bastion| bastion.spec.as_ref()) {
        check_options(&field.at("bastion.spec"), &machine.options);
    }
    let Some(groups) = &spec.managed_security_groups else { return };
    for (list, rules) in [
        ("clusterNodesSecurityGroupRules", &groups.cluster_nodes_security_group_rules),
        ("controlPlaneNodesSecurityGroupRules", &groups.control_plane_nodes_security_group_rules),
        ("workerNodesSecurityGroupRules", &groups.worker_nodes_security_group_rules),
    ] {
        for (field, rule) in field.at("managedSecurityGroups").at(list).items(rules) {
            let by_role = !rule.remote_managed_groups.is_empty();
            let peers = [by_role, rule.remote_group_id.is_some(), rule.remote_ip_prefix.is_some()];
            if peers.into_iter().filter(|given| *given).count() > 1 {
                field.refuse("give at most one of remoteManagedGroups, remoteGroupID and remoteIPPrefix");
            }
        }
    }
}

pub(super) fn check_cluster_template(
    root: &Field,
    Subject { spec, .. }: &Subject<OpenStackClusterTemplateSpec>,
    old: Option<&OpenStackClusterTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    check_cluster_spec(&root.at("spec.template.spec"), &spec.template.spec);
    checks::template_spec_is_kept(root, &spec.template.spec, old.map(|old| &old.template.spec));
}

/// What may change in a cluster depends on its status too.
pub(super) fn validate_cluster(request: &Request) -> Result<Vec<String>, Refusal> {
    let warnings = request.check::<OpenStackClusterSpec>(|root, cluster, _| {
        check_cluster_spec(&root.at("spec"), &cluster.spec)
    })?;
    let read = |object: Option<&Value>| serde_json::from_value::<OpenStackCluster>(object?.clone()).ok();
    let (Some(new), Some(old)) = (read(request.object), read(request.old)) else { return Ok(warnings) };
    let open = open_fields(&new.spec, &old.spec, &old.status.unwrap_or_default());
    let refusal = Refusal::collect(|root| {
        is_kept(root, &new.spec, &old.spec, &open, "cannot be changed once the cluster exists");
        if new.spec.bastion.is_none() && old.spec.enabled_bastion().is_some() {
            root.at("spec.bastion").refuse("set enabled to false before you remove it");
        }
        if new.spec.managed_security_groups.is_none() && old.spec.managed_security_groups.is_some() {
            root.at("spec.managedSecurityGroups").refuse("cannot be removed, since machines use the groups");
        }
    });
    refusal.into_result().map(|()| warnings)
}

fn open_fields(
    new: &OpenStackClusterSpec,
    old: &OpenStackClusterSpec,
    status: &OpenStackClusterStatus,
) -> Vec<&'static str> {
    let mut open = vec![
        "apiServer.managedLoadBalancer.allowedCIDRs",
        "apiServer.managedLoadBalancer.monitor",
        "bastion",
        "controlPlaneAvailabilityZones",
        "controlPlaneOmitAvailabilityZone",
        "identityRef",
        "managedSecurityGroups",
        "managedSubnets.dnsNameservers",
        "primarySubnet",
    ];
    let is_private = old.api_server.enable_floating_ip == Some(false);
    // A search or a blank may be replaced by what it led to.
    let (network, balancer) = (status.network.as_ref(), status.api_server_managed_load_balancer.as_ref());
    let network_id = new.network.as_ref().and_then(|network| network.id.as_ref());
    let pins_network = old.network.is_some() && network.is_some_and(|found| network_id == Some(&found.id));
    let pins_address = balancer.is_some_and(|found| new.api_server.floating_ip.as_ref() == Some(&found.ip));
    let pins_subnet = |(new, old): (&SubnetParam, &SubnetParam)| {
        let name = old.filter.as_ref().and_then(|filter| filter.common.name.as_ref());
        let mut found = network.into_iter().flat_map(|network| &network.subnets);
        new == old || found.any(|found| name == Some(&found.name) && new.id.as_ref() == Some(&found.id))
    };
    let pins_subnets =
        new.subnets.len() == old.subnets.len() && new.subnets.iter().zip(&old.subnets).all(pins_subnet);
    let sometimes = [
        ("controlPlaneEndpoint", old.control_plane_endpoint.host.is_none()),
        ("apiServer.fixedIP", is_private && old.api_server.fixed_ip.as_ref().is_none_or(String::is_empty)),
        ("apiServer.port", is_private && old.api_server.port.is_none()),
        ("apiServer.floatingIP", pins_address),
        ("network", pins_network),
        ("subnets", pins_subnets),
    ];
    open.extend(sometimes.into_iter().filter_map(|(path, is_open)| is_open.then_some(path)));
    open
}
