//! Promise 5: the annotation that gives a Host to one HostMachine. It is written only to the version that was read.

use keelwright_api::hosts::Host;
use keelwright_api::labels;
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "keelwright.io/claim";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    format: u32,
    /// The HostMachine's name.
    pub machine: String,
    /// Its stored identity.
    pub identity: String,
    /// Its Cluster's name, which outlasts the Host's label.
    pub cluster: String,
    /// It is done with the Host, which is to be cleaned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
}

impl Claim {
    /// One that cannot be read counts as held, by nobody who could release it.
    pub fn of(host: &impl ApiObject) -> Option<Self> {
        let claim = serde_json::from_str::<Self>(host.annotation(ANNOTATION)?).ok();
        Some(claim.filter(|claim| claim.format == FORMAT).unwrap_or_default())
    }

    /// The label makes the Host pause and move with its cluster.
    pub(crate) fn place(host: &mut Host, machine: &str, identity: &str, cluster: &str) {
        Self {
            format: FORMAT,
            machine: machine.into(),
            identity: identity.into(),
            cluster: cluster.into(),
            released: false,
        }
        .store(host);
        host.set_label(labels::CLUSTER_NAME, cluster);
    }

    pub(crate) fn release(host: &mut Host) {
        if let Some(claim) = Self::of(host) {
            Self { released: true, ..claim }.store(host);
        }
    }

    /// Releases the Host, and takes it out of the cluster without waiting for it to be cleaned.
    pub(crate) fn set_aside(host: &mut Host) {
        Self::release(host);
        leave_cluster(host);
    }

    pub(crate) fn remove(host: &mut Host) {
        host.remove_annotation(ANNOTATION);
        leave_cluster(host);
    }

    fn store(&self, host: &mut Host) {
        host.set_annotation(ANNOTATION, serde_json::json!(self).to_string());
    }
}

fn leave_cluster(host: &mut Host) {
    if let Some(all) = &mut host.metadata.labels {
        all.remove(labels::CLUSTER_NAME);
    }
}
