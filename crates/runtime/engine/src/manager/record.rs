//! The ConfigMap in a workload cluster that names its manager, and who may write it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::cluster::Cluster;
use keelwright_client::Scope;
use keelwright_contract::MANAGER_RECORD_PREFIX;
use keelwright_object::{ApiObject, Key};

use super::{Claim, FORMAT, State};
use crate::{Error, Workload};

pub(super) const NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    pub(super) format: u32,
    /// Of the Cluster object that manages this cluster.
    pub(super) uid: String,
    /// When that object was created, moved or restored.
    pub(super) created: Option<Timestamp>,
    /// Grows with each takeover, so that a record from an etcd snapshot is known to be outdated.
    pub(super) term: u64,
    /// The UID of its namespace `kube-system`. This and `since` are only for people.
    pub(super) management_cluster: String,
    pub(super) since: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Ours { term: u64 },
    Write { term: u64 },
    Theirs,
}

/// It has the Cluster's name, so that a copy of another cluster's `kube-system` means nothing here.
pub(super) fn key(cluster: &Cluster) -> Key {
    Key::new(NAMESPACE, format!("{MANAGER_RECORD_PREFIX}{}", cluster.name()))
}

pub(super) fn watched(workload: &Workload, cluster: &Cluster) -> Result<Option<ConfigMap>, Error> {
    let scope = Scope::named(key(cluster));
    Ok(workload.list(&scope)?.pop())
}

pub(super) fn created(cluster: &Cluster) -> Option<Timestamp> {
    cluster.metadata.creation_timestamp.as_ref().map(|time| time.0)
}

impl Record {
    /// `None` if it is damaged. A newer format counts, whatever can be read of it.
    pub(super) fn parse(stored: &ConfigMap) -> Option<Self> {
        let data = stored.data.as_ref()?;
        // Whoever administers the workload cluster writes these, and they end up in conditions.
        let text = |name: &str| -> String {
            data.get(name)
                .iter()
                .flat_map(|text| text.chars())
                .filter(char::is_ascii_graphic)
                .take(64)
                .collect()
        };
        let record = Self {
            format: text("format").parse().ok()?,
            uid: text("clusterUID"),
            created: text("clusterCreated").parse().ok(),
            term: text("term").parse().unwrap_or_default(),
            management_cluster: text("managementCluster"),
            since: text("since"),
        };
        (record.format > FORMAT || !record.uid.is_empty()).then_some(record)
    }

    pub(super) fn data(&self) -> BTreeMap<String, String> {
        let fields = [
            ("format", self.format.to_string()),
            ("clusterUID", self.uid.clone()),
            ("clusterCreated", self.created.map(|time| time.to_string()).unwrap_or_default()),
            ("term", self.term.to_string()),
            ("managementCluster", self.management_cluster.clone()),
            ("since", self.since.clone()),
        ];
        fields.map(|(name, value)| (name.to_owned(), value)).into()
    }
}

pub(super) fn judge(cluster: &Cluster, record: Option<&Record>) -> Verdict {
    let stored = Claim::stored(cluster);
    let known = stored.as_ref().map_or(0, |claim| claim.term);
    let state = Claim::own(cluster).map(|claim| claim.state);
    let next = Verdict::Write { term: known.max(record.map_or(0, |record| record.term)).saturating_add(1) };
    let Some(record) = record else {
        return if state == Some(State::Here) { Verdict::Write { term: known } } else { next };
    };
    if record.uid == cluster.uid() && record.term >= known {
        return Verdict::Ours { term: record.term };
    }
    match state {
        Some(State::TakingOver) => next,
        _ if record.format > FORMAT => Verdict::Theirs,
        Some(State::Here) if record.term < known => Verdict::Write { term: known },
        Some(State::Here | State::Elsewhere { .. }) => Verdict::Theirs,
        // A copy replaces its original, whatever the two clocks say.
        None if stored.is_some_and(|original| original.uid == record.uid) => next,
        // It was stopped, cut off or run by a release without records while a later copy took over.
        None if record.created > created(cluster) => Verdict::Theirs,
        None => next,
    }
}
