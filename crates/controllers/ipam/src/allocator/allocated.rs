//! Who holds which addresses of one pool.

use std::collections::{BTreeMap, BTreeSet};

use super::block::{Block, Span};
use super::spans::Spans;

/// Each change, and finding the next free block, takes time logarithmic in the number of blocks.
#[derive(Debug)]
pub struct AllocatedBlocks<H> {
    /// A holder is listed once for each time that it was added.
    holders: BTreeMap<Block, Vec<H>>,
    /// The union of all blocks, so that one look-up skips a whole run of them.
    taken: Spans,
    /// Every size of block that was ever added. Nearly always there is one.
    sizes: BTreeSet<u8>,
}

impl<H> Default for AllocatedBlocks<H> {
    fn default() -> Self {
        Self { holders: BTreeMap::new(), taken: Spans::default(), sizes: BTreeSet::new() }
    }
}

impl<H: PartialEq> AllocatedBlocks<H> {
    pub fn add(&mut self, block: Block, holder: H) {
        self.holders.entry(block).or_default().push(holder);
        self.taken.insert(block.span());
        self.sizes.insert(block.host_bits);
    }

    pub fn remove(&mut self, block: Block, holder: &H) {
        let Some(holders) = self.holders.get_mut(&block) else { return };
        if let Some(position) = holders.iter().position(|other| other == holder) {
            holders.swap_remove(position);
        }
        if holders.is_empty() {
            self.holders.remove(&block);
            self.taken.remove(block.span());
            let remaining: Vec<Block> = self.overlapping(block).map(|(other, _)| other).collect();
            for other in remaining {
                self.taken.insert(other.span());
            }
        }
    }

    /// The allocated blocks that share an address with `block`: those around it, and those within it.
    pub(crate) fn overlapping(&self, block: Block) -> impl Iterator<Item = (Block, &H)> {
        let larger = self.sizes.iter().map(move |bits| Block::around(block.first, *bits));
        let around = larger
            .filter(move |other| other.first < block.first)
            .filter_map(|other| self.holders.get_key_value(&other));
        let Span { first, last } = block.span();
        let within =
            self.holders.range(Block { first, host_bits: 0 }..=Block { first: last, host_bits: u8::MAX });
        around.chain(within).flat_map(|(block, holders)| holders.iter().map(|holder| (*block, holder)))
    }

    /// The lowest block of this size in `span` that nobody holds any part of.
    pub(super) fn first_free(&self, span: Span, host_bits: u8) -> Option<Block> {
        let mut rest = span.whole_blocks(host_bits)?;
        loop {
            let block = Block::around(rest.first, host_bits);
            let Some(run) = self.taken.touching(block.span()) else { return Some(block) };
            rest = Span { first: run.last.checked_add(1)?, ..rest }.whole_blocks(host_bits)?;
        }
    }
}
