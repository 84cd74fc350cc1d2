//! Bounds on input, far above real use, so that a wrong or hostile file is refused quickly.

/// The most text in one file, before and after its aliases and variables are expanded.
pub const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
pub(crate) const MAX_MEBIBYTES: usize = 16;

/// The most scalars, lists and maps in one file, after its aliases are expanded.
pub const MAX_VALUES: usize = 1_000_000;

/// The deepest nesting of lists and maps, and of variables within defaults.
pub const MAX_DEPTH: usize = 100;
