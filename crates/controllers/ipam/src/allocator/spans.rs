//! A set of addresses, as intervals.

use std::collections::BTreeMap;

use super::block::Span;

/// The last address of each interval, by its first. Intervals neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Spans(BTreeMap<u128, u128>);

impl Spans {
    pub(super) fn insert(&mut self, mut span: Span) {
        while let Some(other) =
            self.touching(Span { first: span.first.saturating_sub(1), last: span.last.saturating_add(1) })
        {
            self.0.remove(&other.first);
            span = Span { first: span.first.min(other.first), last: span.last.max(other.last) };
        }
        self.0.insert(span.first, span.last);
    }

    pub(super) fn remove(&mut self, span: Span) {
        while let Some(other) = self.touching(span) {
            self.0.remove(&other.first);
            if other.first < span.first {
                self.0.insert(other.first, span.first - 1);
            }
            if span.last < other.last {
                self.0.insert(span.last + 1, other.last);
            }
        }
    }

    /// The highest interval that shares an address with `span`.
    pub(super) fn touching(&self, span: Span) -> Option<Span> {
        let (&first, &last) = self.0.range(..=span.last).next_back()?;
        (last >= span.first).then_some(Span { first, last })
    }

    pub(super) fn covers(&self, span: Span) -> bool {
        self.touching(span).is_some_and(|found| found.covers(span))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().map(|(&first, &last)| Span { first, last })
    }

    /// How many blocks of this size there are, if all intervals consist of whole ones.
    pub(super) fn count(&self, host_bits: u8) -> u128 {
        let blocks = |span: Span| (span.last - span.first).checked_shr(host_bits.into()).unwrap_or(0);
        self.iter().fold(0, |sum: u128, span| sum.saturating_add(blocks(span)).saturating_add(1))
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut all = Self::default();
        for span in spans {
            all.insert(span);
        }
        all
    }
}
