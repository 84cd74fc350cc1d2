//! The machines of a simulated cluster.

use std::net::Ipv4Addr;

/// A simulated machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Unique to the machine, as a cloud's ID is.
    pub identity: String,
    /// Also the name of its Node and of its etcd member.
    pub name: String,
    pub provider_id: String,
    /// The Kubernetes version, such as `v1.34.3`.
    pub version: String,
    pub is_control_plane: bool,
    pub stage: Stage,
    pub is_powered: bool,
    pub defect: Option<Defect>,
}

/// What is wrong with a control plane machine that runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// Its etcd member raises the alarm `NOSPACE`.
    EtcdFull,
    /// Its etcd member votes, and takes longer to answer than any client waits.
    EtcdSlow,
    /// Its kubelet talks to that API server, so a machine that starts like this joins etcd and gets no Node.
    ApiServerCrashes,
    SchedulerCrashes,
}

/// How far a machine has started. Each stage includes those before it, and a worker's last is `Node`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The machine exists and is booting.
    Created,
    Vm,
    Node,
    Etcd,
    ApiServer,
}

impl Host {
    pub(super) fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }

    /// Follows from the identity. It lies in a reserved block, and is never dialled.
    pub fn address(&self) -> Ipv4Addr {
        let [b, c, d, ..] = digest(&self.identity).to_be_bytes();
        Ipv4Addr::new(240, b, c, d)
    }
}

/// An evenly spread number that is the same for the same text, in every process.
pub fn digest(text: &str) -> u64 {
    let hash = keelwright_pki::sha256(text.as_bytes());
    hash.first_chunk().copied().map_or(0, u64::from_be_bytes)
}
