//! The kind Host.

use kube::CustomResource;

use crate::{meta::*, schema::*};

impl Host {
    pub const FINALIZER: &str = "infrastructure.cluster.x-k8s.io/host";
}

fn public_key() -> Bounds {
    text(4096).matching(r"[a-z0-9@.-]+ [A-Za-z0-9+/=]+( .*)?\s*")
}

objects! {
    /// How the machine is reached.
    #[derive(CustomResource)]
    #[kube(group = "keelwright.io", version = "v1alpha1", kind = "Host")]
    #[kube(namespaced, status = "HostStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A Linux machine that you own. At most one HostMachine uses it at a time.")]
    pub struct HostSpec {
        required {
            /// Its SSH server. The user must be root, or be allowed sudo without a password.
            ssh: SshServer,
            /// A Secret in this namespace whose key ssh-privatekey logs in to it, and to any bastion.
            ssh_key_secret_name: String where dns_name(253),
        }
        optional {
            /// An SSH server through which it is reached.
            bastion: Option<SshServer>,
            /// The IP address by which other nodes reach it. If left out, the one at which SSH arrives.
            node_address: Option<String> where text(45),
            /// The rack or site that it is in.
            failure_domain: Option<String> where text(256),
            /// Checks that it need not pass.
            ignored_checks: Vec<HostCheck> where list(8),
        }
    }

    /// An SSH server, and the account on it.
    pub struct SshServer {
        required {
            /// Its DNS name or IP address.
            address: String where text(253),
            /// The account's name.
            user: String where text(64),
            /// The server's public key, as in /etc/ssh/ssh_host_ed25519_key.pub. No other is accepted.
            host_key: String where public_key(),
        }
        optional {
            /// The TCP port. 22 if left out.
            port: Option<i32> where port(),
        }
    }

    /// The machine as last observed.
    pub struct HostStatus {
        optional {
            /// What is known about the machine. Ready is true while it answers and nothing is wrong with it.
            conditions: Conditions,
            /// Whether it is free for a HostMachine.
            phase: Option<HostPhase>,
            /// The number of its processors.
            cpus: Option<i64> where at_least(0),
            /// Its memory, in MiB.
            #[serde(rename = "memoryMiB")]
            memory_mib: Option<i64> where at_least(0),
            /// The generation of the spec that this status is about.
            observed_generation: Option<i64> where at_least(1),
        }
    }
}

choices! {
    /// Where a Host is in its life.
    pub enum HostPhase { Available, Claimed, Cleaning, SetAside, Occupied }

    /// A check that a Host can be excused from.
    pub enum HostCheck { Cgroups, Clock, Disk, Memory, Ports, Swap }
}
