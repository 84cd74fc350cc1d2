//! What a host says about itself, through `inspect.sh`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::hosts::HostSpec;
use keelwright_client::redaction::log_tail;

use crate::step::{Record, Task};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub hostname: String,
    pub machine_id: String,
    /// As `uname -m` prints it.
    pub architecture: String,
    pub cpus: i64,
    /// This and the next three are in MiB.
    pub memory: i64,
    pub swap: i64,
    /// In `/var/lib`.
    pub free: i64,
    /// In `/usr/local`.
    pub free_for_programs: i64,
    pub has_cgroup_v2: bool,
    pub cgroup_controllers: BTreeSet<String>,
    /// The TCP ports that something listens on.
    pub ports: BTreeSet<u16>,
    /// The programs that it lacks.
    pub missing: Vec<String>,
    pub addresses: BTreeSet<IpAddr>,
    /// The one at which SSH arrived.
    pub ssh_address: Option<IpAddr>,
    /// How far its clock is ahead of ours.
    pub clock_offset: SignedDuration,
    /// A file that shows that a cluster runs there.
    pub cluster_trace: Option<String>,
    /// Whether it has a container runtime that we did not install.
    pub has_own_runtime: bool,
    pub owner: Option<Owner>,
    /// The Kubernetes version that we last installed in full.
    pub software: Option<String>,
    /// The digests of the files that have been uploaded.
    pub staged: BTreeSet<String>,
    /// The latest.
    pub step: Option<Record>,
}

/// The HostMachine that has taken a host. No other may change it, whichever namespace or management cluster it is in.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub identity: String,
    /// Its namespace and name, for people.
    pub name: String,
}

impl Report {
    pub(crate) fn parse(text: &str, now: Timestamp) -> Self {
        let (mut report, mut log) = (Self::default(), String::new());
        for (name, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            if name == "log" {
                log.extend([value, "\n"]);
            } else if !value.is_empty() {
                // A host's words end up in conditions and on terminals.
                let value: String = value.chars().filter(|c| !c.is_control()).take(512).collect();
                report.take(name, value, now);
            }
        }
        if let Some(step) = &mut report.step {
            step.output = log_tail(&log);
        }
        report
    }

    fn take(&mut self, name: &str, value: String, now: Timestamp) {
        let number = value.parse::<i64>().unwrap_or(0).max(0);
        match name {
            "hostname" => self.hostname = value,
            "machine-id" => self.machine_id = value,
            "architecture" => self.architecture = value,
            "cpus" => self.cpus = number,
            "memory" => self.memory = number,
            "swap" => self.swap = number,
            "free" => self.free = number,
            "free-for-programs" => self.free_for_programs = number,
            "cgroups" => {
                self.has_cgroup_v2 = value.starts_with('2');
                self.cgroup_controllers = value.split([' ', ',']).skip(1).map(Into::into).collect();
            }
            "port" => self.ports.extend(u16::try_from(number).ok()),
            "missing" => self.missing.push(value),
            "address" => self.addresses.extend(value.parse::<IpAddr>().ok()),
            "ssh-address" => {
                self.ssh_address = value.parse().ok().map(|address: IpAddr| address.to_canonical())
            }
            "time" => self.clock_offset = SignedDuration::from_secs(number - now.as_second()),
            "cluster" => self.cluster_trace = Some(value),
            "runtime" => self.has_own_runtime = true,
            "owner" => {
                // One in another format is nobody's that we know, and keeps the host as it is.
                let (identity, name) =
                    value.strip_prefix("1 ").and_then(|rest| rest.split_once(' ')).unwrap_or(("?", "?"));
                self.owner = Some(Owner { identity: identity.into(), name: name.into() });
            }
            "software" => self.software = Some(value),
            "staged" => drop(self.staged.insert(value)),
            "step" => self.step = Record::parse(&value),
            _ => {}
        }
    }

    pub fn is_owned_by(&self, identity: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.identity == identity)
    }

    /// The address that its Node is to have, if the host has that.
    pub fn node_address(&self, spec: &HostSpec) -> Option<IpAddr> {
        let address = spec.node_address.as_ref().map_or(self.ssh_address, |text| text.parse().ok())?;
        (self.addresses.contains(&address) && !address.is_loopback()).then_some(address)
    }

    /// The Node's address, if the Node is this machine. Clones of a virtual machine may share their machine ID.
    pub fn address_of(&self, node: &Node) -> Option<IpAddr> {
        let status = node.status.as_ref()?;
        status.node_info.as_ref().filter(|info| info.machine_id == self.machine_id)?;
        let internal = status.addresses.iter().flatten().filter(|address| address.type_ == "InternalIP");
        internal
            .filter_map(|address| address.address.parse().ok())
            .find(|address| self.addresses.contains(address))
    }

    /// Whether the Node is this machine's, though the machine runs no cluster. The kubelet of a host that was down
    /// while its Machine was deleted registers again before the host is cleaned.
    pub(crate) fn has_left_behind(&self, node: &Node) -> bool {
        self.cluster_trace.is_none() && self.address_of(node).is_some()
    }

    /// As Go spells it. `None` if there are no programs for it.
    pub(crate) fn go_architecture(&self) -> Option<&'static str> {
        match self.architecture.as_str() {
            "x86_64" => Some("amd64"),
            "aarch64" => Some("arm64"),
            _ => None,
        }
    }

    pub(crate) fn latest(&self, task: &Task) -> Option<&Record> {
        self.step.as_ref().filter(|step| step.task == *task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::step::State;

    #[test]
    fn a_failed_step_is_quoted_without_its_tokens_and_nonsense_is_skipped() {
        let text = "step 3 1 70 2 update v1.34.3/0f\nlog join --token abc123.0123456789abcdef\nport 99999\ncpus many\n\
                    owner 2 later\nhostname a\u{1b}[2J\ntime -9223372036854775808\ncluster \n";
        let report = Report::parse(text, Timestamp::from_second(5).unwrap());
        let step = report.step.clone().unwrap();
        assert_eq!((step.serial, step.attempt, step.state, step.age.as_secs()), (3, 2, State::Failed, 70));
        assert_eq!(
            (step.task.to_string(), step.output),
            ("update v1.34.3/0f".into(), "join --token [redacted]".into())
        );
        assert_eq!((report.hostname.as_str(), report.cpus, report.ports.len()), ("a[2J", 0, 0));
        assert!(report.owner.is_some() && !report.is_owned_by("later") && report.cluster_trace.is_none());
    }
}
