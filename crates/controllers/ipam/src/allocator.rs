//! Arithmetic on addresses, which are 128-bit numbers and are never enumerated.

mod block;
mod holdings;
mod layout;
mod spans;
mod spec;
#[cfg(test)]
mod tests;

pub use self::block::Block;
pub use self::holdings::Holdings;
pub use self::layout::Layout;
pub(crate) use self::layout::Network;
