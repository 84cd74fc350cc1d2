//! The changes that planners ask for on a host.

use std::fmt;

use keelwright_ssh::Login;

use crate::software::Artifact;
use crate::step::Step;

/// The host itself refuses a change unless it belongs to `owner`.
pub struct Action {
    pub login: Login,
    /// The identity of a HostMachine.
    pub owner: String,
    pub change: Change,
}

pub enum Change {
    /// Records the owner on the host. Unless it is imported, it must have no other and run no cluster.
    Take {
        name: String,
        is_imported: bool,
    },
    Upload(Artifact),
    Start(Box<Step>),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = &self.login.server;
        match &self.change {
            Change::Take { .. } => write!(f, "take the host {server}"),
            Change::Upload(artifact) => write!(f, "send {} to {server}", artifact.url),
            Change::Start(step) => write!(f, "start step {} ({}) on {server}", step.serial, step.task),
        }
    }
}
