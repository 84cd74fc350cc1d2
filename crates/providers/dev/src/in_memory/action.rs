//! Changes to the [`World`](super::World). A `site` is the identity of a DevCluster.

use std::fmt;

use keelwright_api::cluster::Machine;
use keelwright_object::{ApiObject, Key};
use keelwright_pki::KeyPair;
use keelwright_simulator::{Host, Service};

#[derive(Debug)]
pub(crate) enum Action {
    Build {
        site: String,
        key: Key,
        residents: Vec<Resident>,
    },
    Trust {
        site: String,
        service: Service,
        secret: String,
        authority: KeyPair,
    },
    /// On this port, or on any that is free.
    Listen {
        site: String,
        port: Option<u16>,
    },
    Destroy {
        site: String,
    },
    PutHost {
        site: String,
        resident: Resident,
    },
    RemoveHost(Key),
}

/// A machine to put into a cluster.
#[derive(Clone, Debug)]
pub(crate) struct Resident {
    pub(super) host: Host,
    /// Its Machine is being deleted. If it must be made again, it stays out of etcd, which it may have left.
    pub(super) is_leaving: bool,
}

impl Resident {
    pub(super) fn new(host: Host, machine: Option<&Machine>) -> Self {
        Self { host, is_leaving: machine.is_some_and(ApiObject::is_deleting) }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Build { residents, .. } => {
                write!(f, "build the simulated cluster with {} machines", residents.len())
            }
            Self::Trust { secret, .. } => write!(f, "serve under the CA in Secret {secret}"),
            Self::Listen { port: Some(port), .. } => write!(f, "listen on port {port}"),
            Self::Listen { port: None, .. } => f.write_str("listen on a free port"),
            Self::Destroy { .. } => f.write_str("remove the simulated cluster"),
            Self::PutHost { resident: Resident { host, .. }, .. } if host.is_powered => {
                write!(f, "run the simulated machine at stage {:?}", host.stage)
            }
            Self::PutHost { .. } => f.write_str("power off the simulated machine"),
            Self::RemoveHost(_) => f.write_str("remove the simulated machine"),
        }
    }
}
