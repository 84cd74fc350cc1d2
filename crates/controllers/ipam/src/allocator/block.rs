//! Addresses as numbers. IPv4 takes its place within IPv6, at `::ffff:0:0/96`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

pub(super) const IPV4: Span = Span { first: 0xffff << 32, last: (0xffff << 32) | 0xffff_ffff };

/// What a claim holds: one address, or all addresses of one prefix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub(super) first: u128,
    pub(super) host_bits: u8,
}

/// Consecutive addresses, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) first: u128,
    pub(super) last: u128,
}

pub(super) fn mask(host_bits: u8) -> u128 {
    u128::MAX.checked_shr(128_u32.saturating_sub(host_bits.into())).unwrap_or(0)
}

pub(super) fn is_ipv4(address: u128) -> bool {
    IPV4.contains(address)
}

pub(super) fn parse_address(text: &str) -> Option<u128> {
    Some(match text.parse().ok()? {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    })
}

/// The address as written, and its network.
pub(super) fn parse_cidr(text: &str) -> Option<(u128, Block)> {
    let (address, length) = text.split_once('/')?;
    if !length.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let address = parse_address(address)?;
    Some((address, Block::network(address, length.parse().ok()?)?))
}

impl Block {
    pub(super) fn around(address: u128, host_bits: u8) -> Self {
        Self { first: address & !mask(host_bits), host_bits }
    }

    /// `None` if the address's family has no prefix of that length.
    pub(super) fn network(address: u128, length: i64) -> Option<Self> {
        let width: u8 = if is_ipv4(address) { 32 } else { 128 };
        Some(Self::around(address, width.checked_sub(length.try_into().ok()?)?))
    }

    /// One address, however it is spelled.
    pub(crate) fn single(text: &str) -> Option<Self> {
        Some(Self::around(parse_address(text)?, 0))
    }

    /// An address or a CIDR.
    pub fn parse(text: &str) -> Option<Self> {
        Self::single(text).or_else(|| Some(parse_cidr(text)?.1))
    }

    pub(crate) fn address(self) -> IpAddr {
        Ipv6Addr::from_bits(self.first).to_canonical()
    }

    pub(super) fn span(self) -> Span {
        Span { first: self.first, last: self.first | mask(self.host_bits) }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.address(), self.host_bits) {
            (address, 0) => write!(f, "{address}"),
            (IpAddr::V4(address), bits) => write!(f, "{address}/{}", 32_u8.saturating_sub(bits)),
            (IpAddr::V6(address), bits) => write!(f, "{address}/{}", 128_u8.saturating_sub(bits)),
        }
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Span {
    pub(super) fn at(address: u128) -> Self {
        Self { first: address, last: address }
    }

    /// An address, a CIDR, or two addresses of one family with a hyphen between them.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let Some((first, last)) = text.split_once('-') else { return Block::parse(text).map(Block::span) };
        let (first, last) = (parse_address(first)?, parse_address(last)?);
        (first <= last && is_ipv4(first) == is_ipv4(last)).then_some(Self { first, last })
    }

    pub(super) fn contains(self, address: u128) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// The part that consists of whole blocks of this size.
    pub(super) fn whole_blocks(self, host_bits: u8) -> Option<Self> {
        let mask = mask(host_bits);
        let first = self.first.checked_add(mask)? & !mask;
        let last = if self.last & mask == mask { self.last } else { (self.last & !mask).checked_sub(1)? };
        (first <= last).then_some(Self { first, last })
    }
}
