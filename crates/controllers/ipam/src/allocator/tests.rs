use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::block::Span;
use super::*;
use crate::ids::PoolKind::{self, Addresses, Metal3, Prefixes};

fn block(text: &str) -> Block {
    Block::parse(text).unwrap()
}

/// The first addresses that the pool gives out, up to six.
fn drain(kind: PoolKind, spec: Value) -> Vec<String> {
    let (layout, mut allocated) = (kind.layout(&spec).unwrap(), AllocatedBlocks::default());
    let next = || layout.next_free(&allocated, 0).inspect(|block| allocated.add(*block, ()));
    std::iter::from_fn(next).take(6).map(|block| block.to_string()).collect()
}

#[test]
fn reserved_excluded_and_gateway_addresses_are_skipped() {
    let mut spec = json!({
        "addresses": ["10.0.0.0/30", "10.0.0.5", "10.0.0.6-10.0.0.7"],
        "prefix": 29, "gateway": "10.0.0.1", "excludedAddresses": ["10.0.0.3-10.0.0.5"],
    });
    assert_eq!(drain(Addresses, spec.clone()), ["10.0.0.2", "10.0.0.6"]);
    spec["allocateReservedIPAddresses"] = true.into();
    assert_eq!(drain(Addresses, spec), ["10.0.0.0", "10.0.0.2", "10.0.0.6", "10.0.0.7"]);
    let ipv6 = json!({ "addresses": ["fd00::/126"], "prefix": 126, "gateway": "fe80::1" });
    assert_eq!(drain(Addresses, ipv6), ["fd00::1", "fd00::2", "fd00::3"]);
}

#[test]
fn a_prefix_that_touches_an_exclusion_is_skipped() {
    let spec =
        json!({ "prefixes": ["fd00::/62"], "excludedPrefixes": ["fd00:0:0:1::7"], "gateway": "fd00::1" });
    assert_eq!(Prefixes.layout(&spec).unwrap().total(), 3);
    assert_eq!(drain(Prefixes, spec), ["fd00::/64", "fd00:0:0:2::/64", "fd00:0:0:3::/64"]);
}

#[test]
fn metal3_ranges_are_used_in_order_each_with_its_own_settings() {
    let spec = json!({
        "namePrefix": "p", "prefix": 24, "gateway": "10.0.9.1", "dnsServers": ["10.0.9.53"],
        "pools": [
            { "start": "10.0.9.1", "end": "10.0.9.3" },
            { "subnet": "10.0.1.0/29", "prefix": 29, "gateway": "10.0.1.1", "dnsServers": ["10.0.1.53"] },
        ],
        "preAllocations": { "a": "10.0.9.2", "b": "10.0.1.4" },
    });
    let layout = Metal3.layout(&spec).unwrap();
    let settings = |text| {
        let Network { prefix, gateway, dns_servers } = layout.network_of(block(text)).unwrap();
        json!([prefix, gateway, dns_servers])
    };
    assert_eq!(settings("10.0.9.2"), json!([24, "10.0.9.1", ["10.0.9.53"]]));
    assert_eq!(settings("10.0.1.4"), json!([29, "10.0.1.1", ["10.0.1.53"]]));
    assert_eq!(drain(Metal3, spec), ["10.0.9.3", "10.0.1.2", "10.0.1.3", "10.0.1.5", "10.0.1.6"]);
}

#[test]
fn the_whole_address_space_neither_overflows_nor_is_enumerated() {
    let last = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff";
    let everything = json!({ "addresses": ["::/0"], "prefix": 0, "allocateReservedIPAddresses": true });
    let layout = Addresses.layout(&everything).unwrap();
    assert_eq!(layout.total(), u128::MAX - u128::from(u32::MAX));
    assert!(layout.covers(block(last)) && !layout.covers(block("10.0.0.1")));
    assert_eq!(drain(Metal3, json!({ "namePrefix": "p", "pools": [{ "start": last }] })), [last]);
    assert_eq!(
        drain(Prefixes, json!({ "prefixes": ["8000::/1"], "allocationPrefixLength": 1 })),
        ["8000::/1"]
    );
}

#[test]
fn a_bad_spec_is_refused_naming_the_entry() {
    let addresses = |more: Value| (Addresses, json!({ "addresses": ["10.0.0.2"], "prefix": 24 }), more);
    let prefixes = |more: Value| (Prefixes, json!({ "prefixes": ["fd00::/48"] }), more);
    let metal3 =
        |more: Value| (Metal3, json!({ "namePrefix": "p", "pools": [{ "subnet": "fd00::/64" }] }), more);
    let range = |range: Value| metal3(json!({ "pools": [range] }));
    for ((kind, mut spec, more), expected) in [
        (addresses(json!({ "addresses": [] })), "spec.addresses: needs"),
        (addresses(json!({ "addresses": vec!["10.0.0.2"; 10_001] })), "at most 10000"),
        (
            addresses(json!({ "addresses": ["10.0.0.9-10.0.0.2"] })),
            r#"addresses[0]: "10.0.0.9-10.0.0.2" is not"#,
        ),
        (addresses(json!({ "addresses": ["10.0.0.2-fd00::1"] })), "addresses[0]"),
        (addresses(json!({ "addresses": ["10.0.0.0/33"] })), "addresses[0]"),
        (
            addresses(json!({ "addresses": ["10.0.0.2", "fd00::1"] })),
            r#"addresses[1]: "fd00::1" is not IPv4"#,
        ),
        (addresses(json!({ "addresses": ["10.0.0.2", "10.0.1.2"] })), "not within the network 10.0.0.0/24"),
        (addresses(json!({ "excludedAddresses": ["fd00::1"] })), "excludedAddresses[0]"),
        (addresses(json!({ "gateway": "fd00::1" })), r#"gateway: "fd00::1" is not IPv4"#),
        (addresses(json!({ "prefix": 33 })), "spec.prefix: 33"),
        (prefixes(json!({ "prefixes": ["10.0.0.0/8"] })), "is not IPv6"),
        (prefixes(json!({ "prefixes": ["fd00::1/48"] })), "must be written as fd00::/48"),
        (prefixes(json!({ "allocationPrefixLength": 40 })), "has no room for a /40"),
        (metal3(json!({ "namePrefix": "P" })), "namePrefix"),
        (metal3(json!({ "dnsServers": ["dns"] })), "dnsServers[0]"),
        (metal3(json!({ "preAllocations": { "a": "fd01::5" } })), "preAllocations.a"),
        (
            metal3(json!({ "preAllocations": { "a": "fd00::5", "b": "FD00:0::05" } })),
            "pre-allocated to a too",
        ),
        (range(json!({ "end": "10.0.0.2" })), "pools[0]: needs a start or a subnet"),
        (range(json!({ "start": "10.0.0.3", "end": "10.0.0.2" })), "pools[0]: starts at 10.0.0.3"),
        (range(json!({ "start": "10.0.0.3", "end": "fd00::2" })), "pools[0].end"),
        (range(json!({ "start": "10.0.1.3", "subnet": "10.0.0.0/24" })), "is outside the subnet"),
    ] {
        assert!(kind.layout(&spec).is_ok());
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let refusal = kind.layout(&spec).unwrap_err().to_string();
        assert!(refusal.contains(expected), "wanted {expected}, got {refusal}");
    }
}

proptest! {
    #[test]
    fn the_next_free_block_is_what_a_search_of_every_address_finds(
        changes in prop::collection::vec((0..64_u128, 0..3_u8), 0..60),
        host_bits in 0..3_u8,
    ) {
        let (mut allocated, mut model) = (AllocatedBlocks::default(), BTreeSet::new());
        for (address, bits) in changes {
            let block = Block::around(address, bits);
            if model.remove(&block) {
                allocated.remove(block, &());
            } else {
                model.insert(block);
                allocated.add(block, ());
            }
            let is_taken = |address| model.iter().any(|held| held.span().contains(address));
            let wanted = (3..=60).map(|address| Block::around(address, host_bits)).find(|block| {
                let Span { first, last } = block.span();
                first >= 3 && last <= 60 && !(first..=last).any(is_taken)
            });
            prop_assert_eq!(allocated.first_free(Span { first: 3, last: 60 }, host_bits), wanted);
        }
    }

    #[test]
    fn the_random_strategy_starts_anywhere_and_gives_out_every_address(seed in any::<[u128; 9]>()) {
        let layout = Metal3.layout(&json!({
            "namePrefix": "p", "allocationStrategy": "random", "preAllocations": { "a": "10.0.0.4" },
            "pools": [{ "start": "10.0.0.1", "end": "10.0.0.9" }],
        })).unwrap();
        let (mut allocated, mut given) = (AllocatedBlocks::default(), Vec::new());
        for seed in seed {
            given.extend(layout.next_free(&allocated, seed).inspect(|block| allocated.add(*block, ())));
        }
        let open = [1, 2, 3, 5, 6, 7, 8, 9].map(|host| block(&format!("10.0.0.{host}")));
        prop_assert_eq!(given[0], open[(seed[0] % 8) as usize]);
        given.sort();
        prop_assert_eq!(given, open);
    }
}

#[test]
fn a_gateway_may_lie_outside_the_network() {
    let routed = json!({ "addresses": ["192.0.2.7"], "prefix": 32, "gateway": "198.51.100.1", "allocateReservedIPAddresses": true });
    let range = json!({ "namePrefix": "p", "prefix": 24, "gateway": "198.51.100.1", "pools": [{ "start": "192.0.2.7", "end": "192.0.2.7" }] });
    for layout in [
        Layout::of_addresses(&serde_json::from_value(routed).unwrap()),
        Layout::of_metal3(&serde_json::from_value(range).unwrap()),
    ] {
        assert_eq!(
            layout.unwrap().network_of(block("192.0.2.7")).unwrap().gateway.as_deref(),
            Some("198.51.100.1")
        );
    }
}
