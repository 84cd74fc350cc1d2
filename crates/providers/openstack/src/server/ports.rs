//! A server's ports and trunks.

use keelwright_api::openstack::{AddressPair, OpenStackServer, PortSpec, ResolvedFixedIp, ResolvedPort};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::resolved_spec::{PortTarget, ResolvedSpec};
use super::{Observed, ServerPlan};
use crate::client::{Cloud, CloudError, Record, Request, Service};
use crate::entities::{Port, PortAddressPair, Trunk};
use crate::ownership::{Owned, ResourceRole};
use crate::{reasons, state};

pub(super) const TRUNKS: &str = "trunk";

/// A port and its trunk have the same role.
fn role(index: usize, port: &PortSpec) -> ResourceRole {
    ResourceRole::new(format!("port-{index}"))
        .described(port.options.description.as_deref().unwrap_or_default())
}

pub(crate) fn roles(object: &OpenStackServer) -> Vec<ResourceRole> {
    object.spec.options.ports.iter().enumerate().map(|(index, port)| role(index, port)).collect()
}

pub(crate) fn name(object: &OpenStackServer, index: usize, port: &PortSpec) -> String {
    format!("{}-{}", object.name(), port.name_suffix.clone().unwrap_or(index.to_string()))
}

fn has_trunk(object: &OpenStackServer, port: &PortSpec) -> bool {
    port.options.trunk.or(object.spec.options.trunk) == Some(true)
}

pub(crate) fn wants_trunks(object: &OpenStackServer) -> bool {
    object.spec.options.ports.iter().any(|port| has_trunk(object, port))
}

pub(super) async fn has_extension(cloud: &Cloud, alias: &str) -> Result<bool, CloudError> {
    Ok(cloud.read(Service::Network, &["extensions", alias], &[]).await?.is_some())
}

pub(super) async fn observe_trunks(
    object: &OpenStackServer,
    cloud: &Cloud,
) -> Result<Owned<Trunk>, CloudError> {
    let has_begun = state::FLAVOR.of(object).is_some();
    if wants_trunks(object) && (has_begun || has_extension(cloud, TRUNKS).await?) {
        cloud.owned(object, &roles(object)).await
    } else {
        Ok(Owned::default())
    }
}

/// Keeps the ports and trunks in order and, given a resolved spec, makes those that are missing. Returns the
/// ports if nothing is missing.
pub(super) fn plan<'a>(
    object: &OpenStackServer,
    observed: &'a Observed,
    resolved_spec: Option<&ResolvedSpec>,
    plan: &mut ServerPlan,
) -> Option<Vec<&'a Record<Port>>> {
    let mut ports = Vec::new();
    for (index, spec) in object.spec.options.ports.iter().enumerate() {
        let role = role(index, spec);
        let name = name(object, index, spec);
        let port = match resolved_spec
            .and_then(|resolved_spec| Some((resolved_spec, resolved_spec.ports.get(index)?)))
        {
            Some((resolved_spec, target)) => {
                plan.ensure(&observed.ports, &role, fields(&name, spec, target, resolved_spec))
            }
            None => plan.keep(&observed.ports, &role),
        };
        let Some(port) = port else {
            if !observed.servers.is_empty() {
                plan.blocked(
                    reasons::PORT_LOST,
                    format!("The port {name} was deleted by someone else; replace the machine"),
                );
            }
            continue;
        };
        let tags = [&object.spec.options.tags[..], &spec.options.tags].concat();
        plan.tag(port, &tags);
        allow_addresses(index, spec, port, plan);
        if has_trunk(object, spec) {
            let trunk = match resolved_spec {
                Some(_) => plan.ensure(&observed.trunks, &role, json!({ "name": name, "port_id": port.id })),
                None => plan.keep(&observed.trunks, &role),
            };
            let Some(trunk) = trunk else { continue };
            plan.tag(trunk, &tags);
        }
        ports.push(port);
    }
    (ports.len() == object.spec.options.ports.len()).then_some(ports)
}

fn fields(name: &str, spec: &PortSpec, target: &PortTarget, resolved_spec: &ResolvedSpec) -> Value {
    let options = &spec.options;
    let unless_empty = |list: Vec<Value>| Some(list).filter(|list| !list.is_empty());
    let fixed_ip = |ip: &ResolvedFixedIp| json!({ "subnet_id": ip.subnet, "ip_address": ip.ip_address });
    let mut fields = json!({
        "name": name,
        "network_id": target.network,
        "fixed_ips": unless_empty(target.fixed_ips.iter().map(fixed_ip).collect()),
        "security_groups": unless_empty(target.security_groups.iter().map(|id| json!(id)).collect()),
        "allowed_address_pairs": unless_empty(pairs(spec).iter().map(pair_fields).collect()),
        "admin_state_up": options.admin_state_up,
        "mac_address": options.mac_address,
        "port_security_enabled": options.enable_port_security,
        "propagate_uplink_status": options.propagate_uplink_status,
        "binding:host_id": options.host_id,
        "binding:vnic_type": options.vnic_type,
    });
    if options.profile.ovs_hw_offload == Some(true) {
        fields["binding:profile"]["capabilities"] = json!(["switchdev"]);
    }
    match options.profile.trusted_vf {
        Some(true) if resolved_spec.has_trusted_attribute => fields["trusted"] = true.into(),
        Some(true) => fields["binding:profile"]["trusted"] = true.into(),
        _ => {}
    }
    for extra in &options.value_specs {
        fields[&extra.key] = extra.value.clone().into();
    }
    fields
}

/// Without port security every address is allowed, and Neutron refuses a list of pairs.
fn pairs(spec: &PortSpec) -> &[AddressPair] {
    if spec.options.enable_port_security == Some(false) { &[] } else { &spec.options.allowed_address_pairs }
}

fn pair_fields(pair: &AddressPair) -> Value {
    match &pair.mac_address {
        Some(mac) => json!({ "ip_address": pair.ip_address, "mac_address": mac }),
        None => json!({ "ip_address": pair.ip_address }),
    }
}

/// The cloud controller manager adds pairs for pod routes, so only those that the spec once had are removed.
fn allow_addresses(index: usize, spec: &PortSpec, port: &Record<Port>, plan: &mut ServerPlan) {
    let wanted = pairs(spec);
    let field = state::ADDRESS_PAIRS.at(index);
    let mut ours = plan.state(&field).unwrap_or_default();
    let is = |pair: &AddressPair, found: &PortAddressPair| {
        let mac = pair.mac_address.as_ref().unwrap_or(&port.mac_address);
        pair.ip_address.eq_ignore_ascii_case(&found.ip_address)
            && mac.eq_ignore_ascii_case(&found.mac_address)
    };
    let is_among = |pairs: &[AddressPair], found: &PortAddressPair| pairs.iter().any(|pair| is(pair, found));
    let present = &port.allowed_address_pairs;
    let kept: Vec<_> =
        present.iter().filter(|found| is_among(wanted, found) || !is_among(&ours, found)).collect();
    let missing: Vec<_> = wanted.iter().filter(|pair| !present.iter().any(|found| is(pair, found))).collect();
    if missing.is_empty() && kept.len() == present.len() {
        ours.clear();
    } else {
        let all = kept.into_iter().map(|found| json!(found)).chain(missing.into_iter().map(pair_fields));
        plan.send(Request::update(port, json!({ "allowed_address_pairs": all.collect::<Vec<_>>() })));
        ours.retain(|pair| !wanted.contains(pair));
    }
    ours.extend_from_slice(wanted);
    if ours.is_empty() {
        plan.clear_state(&field);
    } else {
        plan.set_state(&field, &ours);
    }
}

/// The ports that exist, in the order of the spec, each with its ID.
pub(super) fn describe(object: &OpenStackServer, ports: &Owned<Port>) -> Vec<(String, ResolvedPort)> {
    let describe = |(index, spec): (usize, &PortSpec)| {
        let port = ports.chosen(object, &role(index, spec))?;
        let fixed_ips = port.fixed_ips.iter().map(|ip| ResolvedFixedIp {
            subnet: Some(ip.subnet_id.clone()),
            ip_address: Some(ip.ip_address.clone()),
        });
        let mut resolved = ResolvedPort {
            name: port.name.clone(),
            network_id: port.network_id.clone(),
            options: spec.options.clone(),
            fixed_ips: fixed_ips.collect(),
            security_groups: port.security_groups.clone(),
        };
        // Neutron gives them in no fixed order.
        resolved.security_groups.sort_unstable();
        resolved
            .fixed_ips
            .sort_by_key(|ip| ip.ip_address.as_ref().map(|text| (text.contains(':'), text.clone())));
        Some((port.id.clone(), resolved))
    };
    object.spec.options.ports.iter().enumerate().filter_map(describe).collect()
}
