//! Turns the spec of a machine or bastion into that of an OpenStackServer, with the cluster's defaults filled in.

use keelwright_api::openstack::{
    FixedIp, NeutronParam, OpenStackCluster, OpenStackMachineSpec, OpenStackServerSpec, PortSpec,
};

#[derive(Debug, thiserror::Error)]
#[error("a port needs the cluster's network, which is not known")]
pub(crate) struct UnknownNetwork;

/// `managed_group` is the ID of the security group for ports that name none of their own.
pub(crate) fn server_spec(
    machine: &OpenStackMachineSpec,
    cluster: &OpenStackCluster,
    managed_group: Option<&str>,
) -> Result<OpenStackServerSpec, UnknownNetwork> {
    let network = cluster.status.as_ref().and_then(|status| status.network.as_ref());
    let by_id = |id: &str| NeutronParam { id: Some(id.to_owned()), filter: None };
    let mut options = machine.options.clone();
    options.tags.extend(cluster.spec.tags.iter().filter(|tag| !machine.options.tags.contains(tag)).cloned());
    if options.ports.is_empty() {
        options.ports.push(PortSpec::default());
    }
    let subnets = match &cluster.spec.primary_subnet {
        Some(primary) => std::slice::from_ref(primary),
        None => &cluster.spec.subnets,
    };
    let everywhere = std::mem::take(&mut options.security_groups);
    for port in &mut options.ports {
        if port.network.is_none() && port.fixed_ips.iter().all(|ip| ip.subnet.is_none()) {
            port.network = Some(by_id(&network.ok_or(UnknownNetwork)?.id));
            if port.fixed_ips.is_empty() {
                port.fixed_ips
                    .extend(subnets.iter().map(|on| FixedIp { subnet: Some(on.clone()), ip_address: None }));
            }
        }
        if port.options.enable_port_security != Some(false) {
            if port.security_groups.is_empty() {
                port.security_groups.extend(managed_group.map(by_id));
            }
            port.security_groups.extend_from_slice(&everywhere);
        }
    }
    Ok(OpenStackServerSpec {
        identity_ref: machine.identity_ref.as_ref().unwrap_or(&cluster.spec.identity_ref).clone(),
        options,
        flavor: machine.flavor.filter.as_ref().and_then(|filter| filter.name.clone()),
        flavor_id: machine.flavor.id.clone(),
        availability_zone: None,
        user_data_ref: None,
    })
}
