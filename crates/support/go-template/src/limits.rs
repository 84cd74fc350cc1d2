//! Far above what real templates need, and low enough that a runaway one is stopped at once.

/// A template's source, its output, and any string on the way.
pub const MAX_TEXT: usize = 1 << 20;
/// Blocks, parentheses and `template` calls within each other; lists and dictionaries likewise.
pub const MAX_DEPTH: usize = 100;
/// Variables that are in scope at one time.
pub const MAX_VARIABLES: usize = 1000;
/// Actions, operands and turns of a loop.
pub const MAX_STEPS: usize = 200_000;
/// All that functions read and make, which bounds both their time and their memory.
pub const MAX_BYTES: usize = 64 << 20;
