//! Reads the spec of each kind of pool into a [`Layout`], or names the entry that is wrong.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;

use keelwright_api::ipam::metal3::{AddressRange, AllocationStrategy, IPPoolSpec};
use keelwright_api::ipam::{InClusterIPPoolSpec, InClusterPrefixPoolSpec};
use keelwright_api::naming::is_dns_subdomain;

use super::block::{Block, IPV4, Span, is_ipv4, parse_address, parse_cidr};
use super::spans::Spans;
use super::{Layout, Network};

const DEFAULT_PREFIX_LENGTH: i64 = 64;
/// Leaves room for a hyphen and an IPv6 address in an object's name.
const LONGEST_NAME_PREFIX: usize = 213;
/// Bounds the work for one claim, which grows with the entries and not with the addresses.
const MOST_ENTRIES: usize = 10_000;
const MOST_RANGES: usize = 256;

/// Why a pool's spec is invalid.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("spec: cannot be read: {0}")]
    Unreadable(String),
    #[error("spec.{path}: needs at least one entry")]
    NoEntries { path: &'static str },
    #[error("spec.{path}: has {count} entries, and at most {limit} are allowed")]
    TooManyEntries { path: String, count: usize, limit: usize },
    #[error("spec.{path}: {text:?} {cause}")]
    InvalidEntry { path: String, text: String, cause: String },
    #[error("spec.{path}: {length} is no prefix length for {address}")]
    InvalidPrefixLength { path: String, length: i64, address: IpAddr },
    #[error("spec.{path}: needs a start or a subnet")]
    RangeWithoutStart { path: String },
    #[error("spec.{path}: starts at {first}, after its end {last}")]
    ReversedRange { path: String, first: IpAddr, last: IpAddr },
}

/// A value in a spec, with the path that a message names it by.
struct Entry<'a> {
    path: String,
    text: &'a str,
}

fn entry(path: impl Display, text: &str) -> Entry<'_> {
    Entry { path: path.to_string(), text }
}

fn optional(path: impl Display, text: &Option<String>) -> Option<Entry<'_>> {
    text.as_deref().filter(|text| !text.is_empty()).map(|text| entry(path, text))
}

fn entries<'a>(path: &str, texts: &'a [String]) -> Result<Vec<Entry<'a>>, SpecError> {
    at_most(MOST_ENTRIES, path, texts.len())?;
    Ok(texts.iter().enumerate().map(|(index, text)| entry(format_args!("{path}[{index}]"), text)).collect())
}

fn at_most(limit: usize, path: &str, count: usize) -> Result<(), SpecError> {
    if count > limit {
        Err(SpecError::TooManyEntries { path: path.to_owned(), count, limit })
    } else {
        Ok(())
    }
}

impl Entry<'_> {
    fn invalid(&self, cause: impl Display) -> SpecError {
        SpecError::InvalidEntry {
            path: self.path.clone(),
            text: self.text.to_owned(),
            cause: cause.to_string(),
        }
    }

    fn require(&self, holds: bool, otherwise: impl Display) -> Result<(), SpecError> {
        if holds { Ok(()) } else { Err(self.invalid(otherwise)) }
    }

    fn address(&self) -> Result<u128, SpecError> {
        parse_address(self.text).ok_or_else(|| self.invalid("is not an IP address"))
    }

    fn cidr(&self) -> Result<(u128, Block), SpecError> {
        parse_cidr(self.text).ok_or_else(|| self.invalid("is not a CIDR, such as 10.0.0.0/24 or fd00::/48"))
    }

    fn span(&self) -> Result<Span, SpecError> {
        Span::parse(self.text).ok_or_else(|| {
            self.invalid("is not an address, a CIDR or a rising range such as 10.0.0.5-10.0.0.9")
        })
    }
}

/// The IP version of a pool, which its first address decides.
#[derive(Default)]
struct IpFamily {
    is_ipv4: Option<bool>,
}

impl IpFamily {
    fn check(&mut self, entry: &Entry, address: u128) -> Result<u128, SpecError> {
        let wanted = *self.is_ipv4.get_or_insert(is_ipv4(address));
        let name = if wanted { "IPv4" } else { "IPv6" };
        entry.require(is_ipv4(address) == wanted, format_args!("is not {name}, and this pool is"))?;
        Ok(address)
    }

    fn address(&mut self, entry: &Entry) -> Result<u128, SpecError> {
        self.check(entry, entry.address()?)
    }

    fn span(&mut self, entry: &Entry) -> Result<Span, SpecError> {
        let span = entry.span()?;
        self.check(entry, span.first).map(|_| span)
    }

    /// It may lie outside the network, as it does for routed hosts.
    fn gateway(&mut self, entry: &Entry) -> Result<Span, SpecError> {
        self.address(entry).map(Span::at)
    }
}

fn network_at(address: u128, path: &str, length: i64) -> Result<Block, SpecError> {
    Block::network(address, length).ok_or_else(|| SpecError::InvalidPrefixLength {
        path: path.to_owned(),
        length,
        address: Block::around(address, 0).address(),
    })
}

impl Layout {
    pub fn of_addresses(spec: &InClusterIPPoolSpec) -> Result<Self, SpecError> {
        let mut family = IpFamily::default();
        let mut spans = Spans::default();
        let addresses = entries("addresses", &spec.addresses)?;
        let first = addresses.first().ok_or(SpecError::NoEntries { path: "addresses" })?;
        let network = network_at(first.span()?.first, "prefix", spec.prefix)?;
        for entry in &addresses {
            let span = family.span(entry)?;
            entry
                .require(network.span().covers(span), format_args!("is not within the network {network}"))?;
            spans.insert(span);
        }
        for entry in entries("excludedAddresses", &spec.excluded_addresses)? {
            spans.remove(family.span(&entry)?);
        }
        let gateway = optional("gateway", &spec.gateway);
        if let Some(entry) = &gateway {
            spans.remove(family.gateway(entry)?);
        }
        if spec.allocate_reserved_ip_addresses != Some(true) {
            spans.remove(Span::at(network.first));
            if is_ipv4(network.first) {
                spans.remove(Span::at(network.span().last));
            }
        }
        let mut layout = Self::of_blocks(0);
        layout.grace_seconds = spec.address_reuse_grace_period_seconds.unwrap_or(0);
        let gateway = gateway.map(|entry| entry.text.to_owned());
        layout.add_range(spans, Network { prefix: Some(spec.prefix), gateway, ..Network::default() });
        Ok(layout)
    }

    pub(crate) fn of_prefixes(spec: &InClusterPrefixPoolSpec) -> Result<Self, SpecError> {
        let mut family = IpFamily { is_ipv4: Some(false) };
        let mut spans = Spans::default();
        let length = spec.allocation_prefix_length.unwrap_or(DEFAULT_PREFIX_LENGTH);
        let host_bits = network_at(0, "allocationPrefixLength", length)?.host_bits;
        if spec.prefixes.is_empty() {
            return Err(SpecError::NoEntries { path: "prefixes" });
        }
        for entry in entries("prefixes", &spec.prefixes)? {
            let (written, network) = entry.cidr()?;
            family.check(&entry, written)?;
            entry.require(written == network.first, format_args!("must be written as {network}"))?;
            entry.require(network.host_bits >= host_bits, format_args!("has no room for a /{length}"))?;
            spans.insert(network.span());
        }
        for entry in entries("excludedPrefixes", &spec.excluded_prefixes)? {
            spans.remove(family.span(&entry)?);
        }
        let gateway = optional("gateway", &spec.gateway);
        if let Some(entry) = &gateway {
            family.address(entry)?;
        }
        let mut layout = Self::of_blocks(host_bits);
        let gateway = gateway.map(|entry| entry.text.to_owned());
        layout.add_range(spans, Network { prefix: Some(length), gateway, ..Network::default() });
        Ok(layout)
    }

    pub fn of_metal3(spec: &IPPoolSpec) -> Result<Self, SpecError> {
        let name = &spec.name_prefix;
        entry("namePrefix", name).require(
            name.len() <= LONGEST_NAME_PREFIX && is_dns_subdomain(&format!("{name}-0")),
            format_args!("cannot start a name: use up to {LONGEST_NAME_PREFIX} of a-z, 0-9, '-' and '.'"),
        )?;
        at_most(MOST_RANGES, "pools", spec.pools.len())?;
        at_most(MOST_ENTRIES, "preAllocations", spec.pre_allocations.len())?;
        entries("dnsServers", &spec.dns_servers)?.iter().try_for_each(|entry| entry.address().map(drop))?;

        let mut family = IpFamily::default();
        let mut gateways = Vec::new();
        let mut ranges = Vec::new();
        for (index, range) in spec.pools.iter().enumerate() {
            let path = format!("pools[{index}]");
            let span = span_of(range, &path, &mut family)?;
            let own_prefix = range.prefix.map(|length| (format!("{path}.prefix"), length));
            let shared_prefix = spec.prefix.map(|length| ("prefix".to_owned(), length));
            let prefix = own_prefix.into_iter().chain(shared_prefix).find(|(_, length)| *length != 0);
            if let Some((path, length)) = &prefix {
                network_at(span.first, path, *length)?;
            }
            let gateway = optional(format_args!("{path}.gateway"), &range.gateway)
                .or(optional("gateway", &spec.gateway));
            gateways.extend(gateway.as_ref().map(|entry| family.gateway(entry)).transpose()?);
            let servers = entries(&format!("{path}.dnsServers"), &range.dns_servers)?;
            servers.iter().try_for_each(|entry| entry.address().map(drop))?;
            let network = Network {
                prefix: prefix.map(|(_, length)| length),
                gateway: gateway.map(|entry| entry.text.to_owned()),
                dns_servers: if servers.is_empty() { &spec.dns_servers } else { &range.dns_servers }.clone(),
            };
            ranges.push((span, network));
        }
        if let Some(entry) = optional("gateway", &spec.gateway) {
            family.address(&entry)?;
        }

        let mut layout = Self::of_blocks(0);
        layout.name_prefix.clone_from(name);
        layout.is_random = spec.allocation_strategy == Some(AllocationStrategy::Random);
        for (span, network) in ranges {
            let mut spans = Spans::from_iter([span]);
            gateways.iter().for_each(|gateway| spans.remove(*gateway));
            layout.add_range(spans, network);
        }
        let mut claims = BTreeMap::new();
        for (claim, text) in &spec.pre_allocations {
            let entry = entry(format_args!("preAllocations.{claim}"), text);
            let block = Block::around(entry.address()?, 0);
            entry.require(layout.covers(block), "is in none of the pool's ranges, or is a gateway")?;
            if let Some(other) = claims.insert(block, claim) {
                return Err(entry.invalid(format_args!("is pre-allocated to {other} too")));
            }
            layout.pre_allocate(claim, block);
        }
        Ok(layout)
    }
}

fn span_of(range: &AddressRange, path: &str, family: &mut IpFamily) -> Result<Span, SpecError> {
    let [start, end, subnet] = [("start", &range.start), ("end", &range.end), ("subnet", &range.subnet)]
        .map(|(name, text)| optional(format_args!("{path}.{name}"), text));
    let mut span = match (&subnet, &start) {
        (Some(entry), _) => {
            let (written, network) = entry.cidr()?;
            let has_broadcast = is_ipv4(family.check(entry, written)?) && network.host_bits > 1;
            for bound in [&start, &end].into_iter().flatten() {
                let is_within = network.span().contains(family.address(bound)?);
                bound.require(is_within, format_args!("is outside the subnet {network}"))?;
            }
            Span { first: written.saturating_add(1), last: network.span().last - u128::from(has_broadcast) }
        }
        (None, Some(entry)) => {
            let first = family.address(entry)?;
            Span { first, last: if is_ipv4(first) { IPV4.last } else { u128::MAX } }
        }
        (None, None) => return Err(SpecError::RangeWithoutStart { path: path.to_owned() }),
    };
    span.first = start.map_or(Ok(span.first), |entry| family.address(&entry))?;
    span.last = end.map_or(Ok(span.last), |entry| family.address(&entry))?;
    let [first, last] = [span.first, span.last].map(|address| Block::around(address, 0));
    if first <= last {
        Ok(span)
    } else {
        Err(SpecError::ReversedRange { path: path.to_owned(), first: first.address(), last: last.address() })
    }
}
