//! What an API server asks us before it stores an object, and the webhooks through which it asks.

mod authority;
pub mod chain;
mod conversion;
mod error;
mod guard;
mod protection;
mod reference_versions;
pub mod registration;
mod review;
mod server;
mod setup;
mod stale_owners;
mod trust;

pub use error::SetupError;
pub use guard::{Guard, Verdict};
pub use reference_versions::ReferenceVersions;
pub use server::WebhookServer;
pub use setup::{install, is_managed_by_controllers, is_own_crd};
pub use stale_owners::set_stale_owners_aside;
