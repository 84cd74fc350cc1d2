//! Changes to the [`World`](super::World). A `simulation` is named by the identity of its DevCluster.

use std::fmt;

use keelwright_api::cluster::Machine;
use keelwright_object::{ApiObject, Key};
use keelwright_pki::KeyPair;
use keelwright_simulator::{Host, Service};

#[derive(Debug)]
pub(crate) enum Action {
    Build {
        simulation: String,
        key: Key,
        hosts: Vec<HostToRun>,
    },
    Trust {
        simulation: String,
        service: Service,
        secret: String,
        authority: KeyPair,
    },
    /// On this port, or on any that is free.
    Listen {
        simulation: String,
        port: Option<u16>,
    },
    Destroy {
        simulation: String,
    },
    PutHost {
        simulation: String,
        to_run: HostToRun,
    },
    RemoveHost(Key),
}

/// A machine to put into a cluster.
#[derive(Clone, Debug)]
pub(crate) struct HostToRun {
    pub(super) host: Host,
    /// Its Machine is being deleted. If it must be made again, it stays out of etcd, which it may have left.
    pub(super) is_leaving: bool,
}

impl HostToRun {
    pub(super) fn new(host: Host, machine: Option<&Machine>) -> Self {
        Self { host, is_leaving: machine.is_some_and(ApiObject::is_deleting) }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Build { hosts, .. } => {
                write!(f, "build the simulated cluster with {} machines", hosts.len())
            }
            Self::Trust { secret, .. } => write!(f, "serve under the CA in Secret {secret}"),
            Self::Listen { port: Some(port), .. } => write!(f, "listen on port {port}"),
            Self::Listen { port: None, .. } => f.write_str("listen on a free port"),
            Self::Destroy { .. } => f.write_str("remove the simulated cluster"),
            Self::PutHost { to_run: HostToRun { host, .. }, .. } if host.is_powered => {
                write!(f, "run the simulated machine at stage {:?}", host.stage)
            }
            Self::PutHost { .. } => f.write_str("power off the simulated machine"),
            Self::RemoveHost(_) => f.write_str("remove the simulated machine"),
        }
    }
}
