//! The infrastructure that the providers for Docker, Hosts and OpenStack call.

pub(crate) mod hosts;
pub(crate) mod openstack;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use keelwright_provider_dev::simulated_docker::SimulatedDocker;

use self::hosts::SimulatedHosts;
use self::openstack::SimulatedOpenStack;

/// Clones are handles on the same infrastructure, which outlives a management cluster.
#[derive(Clone, Default)]
pub(crate) struct Outside {
    pub(crate) docker: SimulatedDocker,
    pub(crate) hosts: SimulatedHosts,
    pub(crate) openstack: SimulatedOpenStack,
    /// Whether every question of a planner fails.
    pub(crate) are_calls_failing: Arc<AtomicBool>,
}

/// Something that a provider has made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Made {
    pub(crate) kind: String,
    pub(crate) identity: String,
    pub(crate) role: String,
}

impl Outside {
    pub(crate) fn inventory(&self) -> Vec<Made> {
        let in_docker = self.docker.inventory().into_iter();
        let in_docker =
            in_docker.map(|(kind, identity)| Made { kind: kind.into(), identity, role: String::new() });
        in_docker.chain(self.openstack.inventory()).collect()
    }

    /// The kinds of all that exists, sorted.
    pub(crate) fn kinds(&self) -> Vec<String> {
        let mut kinds: Vec<_> = self.inventory().into_iter().map(|made| made.kind).collect();
        kinds.sort();
        kinds
    }

    pub(crate) fn made_ever(&self) -> usize {
        self.docker.made() + self.openstack.made()
    }
}
