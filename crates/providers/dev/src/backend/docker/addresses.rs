//! Chooses a cluster's subnet and its containers' addresses.
//!
//! Addresses are fixed at creation, because certificates and etcd hold them and Docker's own change on restart.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;

/// What the node image's routes cover, less the first address, which is Docker's gateway.
const HOSTS: RangeInclusive<u8> = 2..=254;
/// Each node gets one of 256 slices of the pod range; this leaves it 13 pods.
const NARROWEST_POD_RANGE: u8 = 20;
/// For a Cluster that names none.
const DEFAULT_POD_RANGE: &str = "10.244.0.0/16";

/// The /24 around `address`.
pub(super) fn subnet_of(address: Ipv4Addr) -> Ipv4Net {
    Ipv4Net::new_assert(address, 24).trunc()
}

/// Whether a container of ours could have this address.
pub(super) fn assignable(address: Ipv4Addr) -> bool {
    let [.., host] = address.octets();
    address.is_private() && HOSTS.contains(&host)
}

pub(super) fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// A private /24 outside everything `taken`. Docker fills 172.16.0.0/12 from below, and clouds like its top.
pub(super) fn free_subnet(taken: &[Ipv4Net]) -> Option<Ipv4Net> {
    let blocks = (16..=30).rev().map(|second| (172, second)).chain([(10, 213), (192, 168)]);
    let mut subnets = blocks.flat_map(|(a, b)| (0..=255).map(move |c| subnet_of([a, b, c, 0].into())));
    subnets.find(|subnet| !taken.iter().any(|other| overlap(*subnet, *other)))
}

pub(super) fn first_host(subnet: Ipv4Net) -> Ipv4Addr {
    host(subnet, *HOSTS.start())
}

/// A free address. The search starts where `seed` says, so a new node rarely takes a deleted one's place.
pub(super) fn free_host(subnet: Ipv4Net, taken: &[Ipv4Addr], seed: &str) -> Option<Ipv4Addr> {
    let start = seed.bytes().fold(0, |sum, byte| (sum * 31 + usize::from(byte)) % HOSTS.len());
    let candidates = HOSTS.cycle().skip(start).take(HOSTS.len());
    candidates.map(|last| host(subnet, last)).find(|address| !taken.contains(address))
}

fn host(subnet: Ipv4Net, last: u8) -> Ipv4Addr {
    let [a, b, c, _] = subnet.network().octets();
    [a, b, c, last].into()
}

/// The range that the node image's pod network divides, from a Cluster's `pods.cidrBlocks`.
pub(super) fn pod_range(blocks: &[String]) -> Option<Ipv4Net> {
    let block = match blocks {
        [] => DEFAULT_POD_RANGE,
        [block] => block,
        _ => return None,
    };
    block
        .parse::<Ipv4Net>()
        .ok()
        .filter(|range| range.prefix_len() <= NARROWEST_POD_RANGE)
        .map(|range| range.trunc())
}

/// The destinations in the text of `/proc/net/route`, without default routes and a VPN's halves of them.
pub(super) fn routed(table: &str) -> Vec<Ipv4Net> {
    let address =
        |hex: &str| u32::from_str_radix(hex, 16).ok().map(|bits| Ipv4Addr::from(bits.to_ne_bytes()));
    let destination = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, network, _, _, _, _, _, mask, ..] => {
            Ipv4Net::with_netmask(address(network)?, address(mask)?).ok()
        }
        _ => None,
    };
    table.lines().filter_map(destination).filter(|network| network.prefix_len() >= 8).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> Ipv4Net {
        text.parse().unwrap()
    }

    #[test]
    fn a_subnet_avoids_wider_and_narrower_networks() {
        assert_eq!(free_subnet(&[net("172.30.0.0/16"), net("172.29.0.128/25")]), Some(net("172.29.1.0/24")));
        assert_eq!(free_subnet(&[net("172.16.0.0/12"), net("10.0.0.0/8"), net("192.168.0.0/16")]), None);
    }

    #[test]
    fn every_host_is_given_out_once_and_then_none() {
        let (subnet, mut taken) = (net("172.30.4.0/24"), Vec::new());
        while let Some(address) = free_host(subnet, &taken, "seed") {
            assert!(subnet.contains(&address) && assignable(address) && !taken.contains(&address));
            taken.push(address);
        }
        assert_eq!(taken.len(), 253);
    }

    #[test]
    fn only_one_wide_ipv4_block_can_be_divided_among_nodes() {
        let range = |blocks: &[&str]| pod_range(&blocks.iter().map(ToString::to_string).collect::<Vec<_>>());
        assert_eq!(range(&[]), Some(net("10.244.0.0/16")));
        assert_eq!(range(&["192.168.7.1/16"]), Some(net("192.168.0.0/16")));
        for blocks in [&["10.0.0.0/21"][..], &["fd00::/48"], &["10.0.0.0/16", "fd00::/48"], &["pods"]] {
            assert_eq!(range(blocks), None, "{blocks:?}");
        }
    }

    #[test]
    fn the_hosts_routes_are_read_without_the_default() {
        let table = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n\
                     eth0\t00000000\t010011AC\t0003\t0\t0\t0\t00000000\t0\t0\t0\n\
                     eth0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n";
        assert_eq!(routed(table), [net("172.17.0.0/16")]);
    }
}
