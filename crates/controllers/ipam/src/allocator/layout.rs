//! What a pool can give out, whichever API describes it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::allocated::AllocatedBlocks;
use super::block::{Block, IPV4, Span};
use super::spans::Spans;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// In the order in which they are used up.
    ranges: Vec<Range>,
    /// All ranges together.
    covered: Spans,
    host_bits: u8,
    pub(super) is_random: bool,
    /// Pre-allocations, by the claim's name.
    pub(crate) pre_allocated: BTreeMap<String, Block>,
    pub(crate) grace_seconds: i32,
    pub(crate) name_prefix: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Range {
    covered: Spans,
    /// What is not pre-allocated to a particular claim.
    open: Spans,
    network: Network,
}

/// What a holder must know besides its address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Network {
    pub(crate) prefix: Option<i64>,
    pub(crate) gateway: Option<String>,
    pub(crate) dns_servers: Vec<String>,
}

impl Layout {
    pub(super) fn of_blocks(host_bits: u8) -> Self {
        Self { host_bits, ..Self::default() }
    }

    pub(super) fn add_range(&mut self, mut spans: Spans, network: Network) {
        // In an IPv6 range, these would be taken for IPv4 addresses.
        if !spans.iter().all(|span| IPV4.covers(span)) {
            spans.remove(IPV4);
        }
        let covered: Spans = spans.iter().filter_map(|span| span.whole_blocks(self.host_bits)).collect();
        covered.iter().for_each(|span| self.covered.insert(span));
        self.ranges.push(Range { open: covered.clone(), covered, network });
    }

    pub(super) fn pre_allocate(&mut self, claim: &str, block: Block) {
        self.ranges.iter_mut().for_each(|range| range.open.remove(block.span()));
        self.pre_allocated.insert(claim.to_owned(), block);
    }

    /// This layout, with these blocks given to no claim.
    pub(crate) fn without(&self, blocks: &BTreeSet<Block>) -> Cow<'_, Self> {
        let mut layout = Cow::Borrowed(self);
        for block in blocks {
            layout.to_mut().ranges.iter_mut().for_each(|range| range.open.remove(block.span()));
        }
        layout
    }

    /// The pool's block that contains an address.
    pub(crate) fn block_with(&self, address: Block) -> Option<Block> {
        Some(Block::around(address.first, self.host_bits)).filter(|block| self.covers(*block))
    }

    pub(crate) fn total(&self) -> u128 {
        self.covered.count(self.host_bits)
    }

    pub(crate) fn covers(&self, block: Block) -> bool {
        block.host_bits == self.host_bits && self.covered.covers(block.span())
    }

    /// Whether any claim may have the block.
    pub(crate) fn is_open(&self, block: Block) -> bool {
        self.covers(block) && self.ranges.iter().any(|range| range.open.covers(block.span()))
    }

    pub(crate) fn network_of(&self, block: Block) -> Option<&Network> {
        let range = self.ranges.iter().find(|range| range.covered.covers(block.span()))?;
        self.covers(block).then_some(&range.network)
    }

    /// An address that both pools can give out.
    pub(crate) fn shared_with(&self, other: &Self) -> Option<Block> {
        let shared = |span: Span| Some(other.covered.touching(span)?.first.max(span.first));
        self.covered.iter().find_map(shared).map(|address| Block::around(address, 0))
    }

    /// A free block from the first range that has one: the lowest, or with the random strategy the first at
    /// or after an address that `seed` picks.
    pub fn next_free<H: PartialEq>(&self, allocated: &AllocatedBlocks<H>, seed: u128) -> Option<Block> {
        self.ranges.iter().find_map(|Range { open, .. }| {
            let start = if self.is_random { random_address(open, seed)? } else { 0 };
            let onwards = open.iter().map(|span| Span { first: span.first.max(start), ..span });
            let before = open.iter().take_while(|span| span.first < start);
            onwards.chain(before).find_map(|span| allocated.first_free(span, self.host_bits))
        })
    }
}

/// Each address of `spans` is as likely as any other.
fn random_address(spans: &Spans, seed: u128) -> Option<u128> {
    let mut offset = seed.checked_rem(spans.count(0))?;
    spans.iter().find_map(|span| {
        let found = span.first.checked_add(offset).filter(|address| *address <= span.last);
        offset = offset.saturating_sub(span.last - span.first).saturating_sub(1);
        found
    })
}
