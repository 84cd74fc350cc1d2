//! Admission rules between Clusters and their classes.
//!
//! They read a class's spec and never its status, so there is nothing to wait for. Two writes that race can
//! both be admitted, which is why the topology controller checks a Cluster against its class again.

mod class;
mod cluster;
mod replacement;
mod stored_defaults;
#[cfg(test)]
mod tests;
mod upgrade;

use keelwright_admission::Guard;
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_object::{Kind, Object, Resource};
use serde_json::Value;

pub fn guards() -> Vec<Guard> {
    vec![
        Guard::new(Resource::of::<ClusterClass>(), class::reads, class::validate),
        Guard::new(Resource::of::<Cluster>(), cluster::reads, cluster::validate)
            .with_defaults(cluster::reads_for_defaults, cluster::fill_defaults),
    ]
}

fn parse<K: Kind>(json: Option<&Value>) -> Option<K> {
    K::deserialize(json?).ok()
}

/// The objects of one kind among those that a guard has read.
fn of_kind<K: Kind>(found: &[Object]) -> impl Iterator<Item = K> {
    found.iter().filter(|object| object.resource.is::<K>()).filter_map(|object| object.parse().ok())
}
