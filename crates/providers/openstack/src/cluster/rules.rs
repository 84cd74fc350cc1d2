//! What each managed security group permits.

use std::collections::BTreeMap;

use keelwright_api::openstack::{
    EtherType, ManagedGroup, OpenStackClusterSpec, RuleDirection, SecurityGroupRule,
};
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_engine::Wait;

use super::{endpoint_spec, non_empty, parse_range, roles};
use crate::entities::Rule;
use crate::reasons;

/// Each rule as it is sent, with its description, by its [`meaning`].
pub(super) type Rules = BTreeMap<Rule, (Rule, String)>;

const NODE_PORTS: (i32, i32) = (30000, 32767);
const SSH: (i32, i32) = (22, 22);

/// `ids` has every managed group by its name.
pub(super) fn of(
    group: ManagedGroup,
    spec: &OpenStackClusterSpec,
    ids: &BTreeMap<&str, &str>,
    subnets: &[&str],
) -> Result<Rules, Wait> {
    let Some(managed) = &spec.managed_security_groups else { return Ok(Rules::new()) };
    let from = |peer, rule: Rule| {
        Some(Rule { remote_group_id: Some((*ids.get(roles::group_name(peer))?).to_owned()), ..rule })
    };
    let from_nodes =
        |rule: Rule| [ManagedGroup::ControlPlane, ManagedGroup::Worker].map(|peer| from(peer, rule.clone()));
    let mut rules = Rules::new();
    let mut add = |description: &str, added: &[Option<Rule>]| {
        for rule in added.iter().flatten() {
            rules.entry(meaning(rule)).or_insert_with(|| (rule.clone(), description.to_owned()));
        }
    };
    let outbound =
        |ethertype: &str| Rule { direction: "egress".into(), ethertype: ethertype.into(), ..Rule::default() };
    add("Anything outbound", &[Some(outbound("IPv4")), Some(outbound("IPv6"))]);
    let extra = match group {
        ManagedGroup::Bastion => {
            add("SSH", &[Some(inbound_to("tcp", SSH))]);
            return Ok(rules);
        }
        ManagedGroup::ControlPlane => {
            let further = spec.load_balancer().into_iter().flat_map(|balancer| &balancer.additional_ports);
            for port in [DEFAULT_API_PORT, endpoint_spec::port(spec)].map(i32::from).iter().chain(further) {
                add("API endpoint", &[Some(inbound_to("tcp", (*port, *port)))]);
            }
            &managed.control_plane_nodes_security_group_rules
        }
        ManagedGroup::Worker => {
            for rule in ["tcp", "udp"].map(|protocol| inbound_to(protocol, NODE_PORTS)) {
                for cidr in subnets.iter().filter(|cidr| !cidr.contains(':')) {
                    add(
                        "Node ports",
                        &[Some(Rule { remote_ip_prefix: Some((*cidr).to_owned()), ..rule.clone() })],
                    );
                }
                add("Node ports", &from_nodes(rule));
            }
            &managed.worker_nodes_security_group_rules
        }
    };
    add("SSH from the bastion", &[from(ManagedGroup::Bastion, inbound_to("tcp", SSH))]);
    if managed.allow_all_in_cluster_traffic == Some(true) {
        add("Anything between nodes", &from_nodes(inbound()));
    } else {
        add("kubelet", &from_nodes(inbound_to("tcp", (10250, 10250))));
        if group == ManagedGroup::ControlPlane {
            add("etcd", &[from(group, inbound_to("tcp", (2379, 2380)))]);
        }
    }
    for given in extra.iter().chain(&managed.cluster_nodes_security_group_rules) {
        let rule = given_rule(given);
        let description = non_empty(&given.description).unwrap_or(&given.name);
        if given.remote_managed_groups.is_empty() {
            add(description, &[Some(rule.clone())]);
        }
        for peer in &given.remote_managed_groups {
            add(description, &[Some(from(*peer, rule.clone()).ok_or_else(|| no_bastion(given))?)]);
        }
    }
    Ok(rules)
}

fn inbound() -> Rule {
    Rule { direction: "ingress".into(), ethertype: "IPv4".into(), ..Rule::default() }
}

fn inbound_to(protocol: &str, (first, last): (i32, i32)) -> Rule {
    Rule {
        protocol: Some(protocol.into()),
        port_range_min: Some(first),
        port_range_max: Some(last),
        ..inbound()
    }
}

fn given_rule(given: &SecurityGroupRule) -> Rule {
    let prefix = non_empty(&given.remote_ip_prefix);
    let is_v6 = given
        .ether_type
        .map_or(prefix.is_some_and(|prefix| prefix.contains(':')), |given| given == EtherType::Ipv6);
    let protocol = non_empty(&given.protocol).map(str::to_lowercase).filter(|protocol| protocol != "any");
    // For ICMP these are a type and a code, where zero is a value like any other.
    let is_icmp = protocol.as_deref().is_some_and(|protocol| matches!(number(protocol), "1" | "58"));
    let port = |port: Option<i32>| port.filter(|port| *port != 0 || is_icmp);
    Rule {
        direction: if given.direction == RuleDirection::Egress { "egress" } else { "ingress" }.into(),
        ethertype: if is_v6 { "IPv6" } else { "IPv4" }.into(),
        protocol,
        port_range_min: port(given.port_range_min),
        port_range_max: port(given.port_range_max),
        remote_group_id: non_empty(&given.remote_group_id).map(str::to_owned),
        remote_ip_prefix: prefix.map(str::to_owned),
        remote_address_group_id: None,
    }
}

fn no_bastion(rule: &SecurityGroupRule) -> Wait {
    let message = format!(
        "The security group rule {:?} names the bastion's group, but no bastion is enabled",
        rule.name
    );
    Wait { reason: reasons::INVALID_SPEC, message }
}

/// One form for all the spellings that Neutron treats as the same rule, or stores as one another.
pub(super) fn meaning(rule: &Rule) -> Rule {
    let mut rule = rule.clone();
    rule.protocol = match rule.protocol.as_deref().map(number) {
        None | Some("0") => None,
        Some("1") if rule.ethertype == "IPv6" => Some("58".into()),
        Some(number) => Some(number.into()),
    };
    if (rule.port_range_min, rule.port_range_max) == (Some(1), Some(65535)) {
        (rule.port_range_min, rule.port_range_max) = (None, None);
    }
    if let Some(prefix) = &rule.remote_ip_prefix
        && let Some(net) = parse_range(prefix)
    {
        rule.remote_ip_prefix = (net.prefix_len() > 0).then(|| net.to_string());
    }
    rule
}

fn number(protocol: &str) -> &str {
    match protocol {
        "icmp" => "1",
        "igmp" => "2",
        "ipip" => "4",
        "tcp" => "6",
        "udp" => "17",
        "gre" => "47",
        "esp" => "50",
        "ah" => "51",
        "ipv6-icmp" | "icmpv6" => "58",
        "ospf" => "89",
        "vrrp" => "112",
        "sctp" => "132",
        other => other,
    }
}
