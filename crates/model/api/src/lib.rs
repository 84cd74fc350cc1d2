//! Cluster API types, schemas, defaults and validation.

pub mod addons;
pub mod admission;
pub mod annotations;
pub mod bootstrap;
pub mod cluster;
pub mod condition_types;
pub mod control_plane;
mod crds;
pub mod dev;
pub mod duration;
pub mod hosts;
pub mod ipam;
pub mod labels;
pub mod meta;
pub mod naming;
pub mod openstack;
pub mod replicas;
mod schema;
pub mod selector;
pub mod taints;
pub mod version;

pub use crds::{crds, crds_of_kind, each_crd};
