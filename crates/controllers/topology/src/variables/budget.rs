//! Limits on size and work, in one unit: a value, or 16 bytes of text.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

/// Of a Cluster's variables, and of what patches add to one template. The API server stores less.
pub(crate) const MAX_SIZE: usize = 250_000;
/// For checking one Cluster's variables, or one class's defaults, examples and enums.
pub(super) const MAX_WORK: usize = 2_000_000;

pub(super) fn text_size(bytes: usize) -> usize {
    1 + bytes / 16
}

pub(crate) fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text_size(text.len()),
        Value::Array(items) => 1 + items.iter().map(size).sum::<usize>(),
        Value::Object(fields) => 1 + fields.iter().map(|(key, it)| key.len() / 16 + size(it)).sum::<usize>(),
        _ => 1,
    }
}

/// The work done so far. Clones share it, since CEL's functions must own what they use.
#[derive(Clone, Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    /// Whether this much more work may be done. Once the answer is no, it stays no.
    pub(super) fn allows(&self, work: usize) -> bool {
        let spent = self.0.load(Ordering::Relaxed).saturating_add(work);
        self.0.store(spent, Ordering::Relaxed);
        spent <= MAX_WORK
    }

    pub(super) fn is_spent(&self) -> bool {
        !self.allows(0)
    }
}
