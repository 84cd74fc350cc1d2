//! What we make in Docker, as plain data, and the labels by which we find it again.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use ipnet::Ipv4Net;
use keelwright_object::Key;

/// The stored identity of the DevCluster or DevMachine that the thing was made for.
pub(super) const IDENTITY: &str = "keelwright.io/identity";
/// The stored identity of the DevCluster.
pub(super) const CLUSTER: &str = "keelwright.io/cluster";
/// The DevCluster's or DevMachine's namespace and name.
const OBJECT: &str = "keelwright.io/object";
const ROLE: &str = "keelwright.io/role";
/// Docker reports no address for a container that is not running.
const ADDRESS: &str = "keelwright.io/address";

/// A DNS label's limit, which Docker's resolver and a Node's hostname label share.
const MAX_NAME: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ContainerRole {
    LoadBalancer,
    ControlPlane,
    Worker,
}

impl ContainerRole {
    pub(super) fn of(labels: &HashMap<String, String>) -> Option<Self> {
        let label = labels.get(ROLE)?;
        [Self::LoadBalancer, Self::ControlPlane, Self::Worker].into_iter().find(|role| role.label() == label)
    }

    fn label(self) -> &'static str {
        match self {
            Self::LoadBalancer => "load-balancer",
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        }
    }
}

/// Whom a network, container or volume is made for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Owner {
    pub(super) identity: String,
    pub(super) cluster: String,
    pub(super) object: Key,
}

impl Owner {
    pub(super) fn labels(&self) -> HashMap<String, String> {
        let labels =
            [(IDENTITY, &self.identity), (CLUSTER, &self.cluster), (OBJECT, &self.object.to_string())];
        labels.into_iter().map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }

    /// `stem`, made unique among all namespaces and all management clusters that share one Docker.
    pub(super) fn name(&self, stem: &str) -> String {
        let suffix: String = self.identity.chars().filter(char::is_ascii_alphanumeric).take(10).collect();
        let stem: String = stem.chars().take(MAX_NAME - 1 - suffix.len()).collect();
        format!("{}-{suffix}", stem.replace('.', "-"))
    }

    /// The Machine's name where that can be a host's name.
    pub(super) fn hostname(&self, machine: &str) -> String {
        if machine.len() <= MAX_NAME { machine.to_owned() } else { self.name(machine) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network {
    pub(super) name: String,
    pub(super) subnet: Ipv4Net,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    pub(super) name: String,
    pub(super) owner: Owner,
    pub(super) role: ContainerRole,
    pub(super) address: Ipv4Addr,
    pub(super) state: ContainerState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ContainerState {
    /// Never started.
    Created,
    Running,
    Paused,
    Stopped,
    /// Being removed, or left half removed. Reading or writing its files now can wedge Docker's removal.
    Removing,
}

impl Container {
    pub(super) fn labels(&self) -> HashMap<String, String> {
        let mut labels = self.owner.labels();
        labels.insert(ROLE.to_owned(), self.role.label().to_owned());
        labels.insert(ADDRESS.to_owned(), self.address.to_string());
        labels
    }

    /// `None` for a container that we did not make.
    pub(super) fn read(summary: ContainerSummary) -> Option<Self> {
        let mut labels = summary.labels?;
        let (namespace, name) = labels.get(OBJECT)?.split_once('/')?;
        let object = Key::new(namespace, name);
        Some(Self {
            name: summary.names?.first()?.trim_start_matches('/').to_owned(),
            role: ContainerRole::of(&labels)?,
            address: labels.get(ADDRESS)?.parse().ok()?,
            owner: Owner { identity: labels.remove(IDENTITY)?, cluster: labels.remove(CLUSTER)?, object },
            state: match summary.state {
                Some(ContainerSummaryStateEnum::CREATED) => ContainerState::Created,
                Some(ContainerSummaryStateEnum::RUNNING) => ContainerState::Running,
                Some(ContainerSummaryStateEnum::PAUSED) => ContainerState::Paused,
                Some(ContainerSummaryStateEnum::REMOVING | ContainerSummaryStateEnum::DEAD) => {
                    ContainerState::Removing
                }
                _ => ContainerState::Stopped,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_a_dns_label_and_differ_by_identity() {
        let owner = |identity: &str| Owner {
            identity: identity.into(),
            cluster: "c".into(),
            object: Key::new("a", "b"),
        };
        let (first, second) = (owner("0f3a9c1e-77aa-4c1b"), owner("5d2b8e40-1c9f-4e02"));
        assert_eq!(first.name("web.1"), "web-1-0f3a9c1e77");
        assert_eq!(first.hostname("web.1"), "web.1");
        let long = "x".repeat(200);
        assert_eq!(first.hostname(&long).len(), MAX_NAME);
        assert_ne!(first.hostname(&long), second.hostname(&long));
    }
}
