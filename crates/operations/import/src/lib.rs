//! Takes a running kubeadm cluster, whose nodes are Hosts, under management.
//!
//! A [`Survey`] reads the cluster and its hosts, and changes nothing. A pure planner turns that into an [`Import`]:
//! objects that describe the cluster as it is. They are created with the Cluster paused, and the controllers adopt
//! them once the user lifts that. Repeating an import creates what is still missing.

mod create;
mod error;
mod objects;
mod plan;
mod settings;
mod static_pods;
mod survey;

pub use self::error::Error;
pub use self::objects::Request;
pub use self::plan::Import;
pub use self::survey::{NodeSurvey, Survey};
