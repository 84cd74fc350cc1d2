//! Arithmetic on addresses, which are 128-bit numbers and are never enumerated.

mod allocated;
mod block;
mod layout;
mod spans;
mod spec;
#[cfg(test)]
mod tests;

pub use self::allocated::AllocatedBlocks;
pub use self::block::Block;
pub use self::layout::Layout;
pub(crate) use self::layout::Network;
pub use self::spec::SpecError;
