//! Kubernetes objects of any kind: their names, their metadata and their JSON.

mod definition;
mod fingerprint;
pub mod json;
mod object;
mod resource;

pub use fingerprint::fingerprint;
pub use object::Object;
pub use resource::{ApiObject, Key, Kind, Resource, plural_of};
