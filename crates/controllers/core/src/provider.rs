//! What the core reads from providers' objects, under either revision of the contract.

use std::collections::BTreeMap;
use std::fmt;

use keelwright_api::cluster::ClusterReplicas;
use keelwright_api::condition_types::{READY, WAITING};
use keelwright_api::labels;
use keelwright_api::meta::{
    ApiEndpoint, Condition, Conditions, ContractRef, FailureDomain, LegacyCondition, MachineAddress,
};
use keelwright_contract::owners;
use keelwright_contract::provider::{Contract, Missing, Provider};
use keelwright_engine::{Error, Plan, Reason, View, Wait};
use keelwright_object::{ApiObject, Kind, Object};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::waiting::first_point;

/// The reason of a mirrored condition whose object has not been seen in this management cluster, or not
/// since its CRD was missing.
pub(crate) const NEVER_SEEN: &str = "ObjectDoesNotExist";
/// The reason of a mirrored condition whose object was here, and is gone.
pub(crate) const WAS_DELETED: &str = "ObjectDeleted";

/// A provider's object, or why it cannot be had.
pub(crate) type Found = Result<Object, Unavailable>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("{0}")]
    Missing(Missing),
    #[error("{kind} cannot be read: {cause}")]
    Unreadable { kind: String, cause: String },
    #[error("{part} belongs to {owner}")]
    Foreign { part: String, owner: String },
}

/// The object of a provider that a Cluster or Machine refers to.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    reference: ContractRef,
    /// Or why there is none that the referring object may use.
    found: Result<Provider, Unavailable>,
    /// Whether it belongs to another Cluster or Machine than the referring one.
    pub(crate) is_foreign: bool,
    kind_is_installed: bool,
}

/// What a provider reports once, when its object has done its first job.
#[derive(Clone, Copy)]
pub(crate) enum Milestone {
    DataSecretCreated,
    Provisioned,
    PoolProvisioned,
    ControlPlaneInitialized,
}

impl Milestone {
    fn pointer(self, contract: Contract) -> &'static str {
        match (self, contract) {
            (Self::DataSecretCreated, Contract::V1Beta2) => "/status/initialization/dataSecretCreated",
            (Self::Provisioned | Self::PoolProvisioned, Contract::V1Beta2) => {
                "/status/initialization/provisioned"
            }
            (Self::ControlPlaneInitialized, Contract::V1Beta2) => {
                "/status/initialization/controlPlaneInitialized"
            }
            (Self::DataSecretCreated | Self::Provisioned | Self::PoolProvisioned, Contract::V1Beta1) => {
                "/status/ready"
            }
            (Self::ControlPlaneInitialized, Contract::V1Beta1) => "/status/initialized",
        }
    }
}

impl Part {
    pub(crate) async fn observe<K: Kind>(
        owner: &K,
        reference: &ContractRef,
        view: &View,
    ) -> Result<Self, Error> {
        // Deletions go on from a part's absence, and a cache may only be late.
        Ok(Self::new(owner, reference, view.confirmed_provider(owner.namespace(), reference).await?))
    }

    pub(crate) async fn observe_optional<K: Kind>(
        owner: &K,
        reference: Option<&ContractRef>,
        view: &View,
    ) -> Result<Option<Self>, Error> {
        let Some(reference) = reference else { return Ok(None) };
        Self::observe(owner, reference, view).await.map(Some)
    }

    pub(crate) fn new<K: Kind>(
        owner: &K,
        reference: &ContractRef,
        lookup: Result<Provider, Missing>,
    ) -> Self {
        let exists = lookup.is_ok();
        let kind_is_installed = lookup.as_ref().err().is_none_or(|missing| missing.kind_is_installed);
        let found = lookup.map_err(Unavailable::Missing).and_then(|provider| {
            // A copied manifest must neither take over the original's infrastructure nor delete it.
            match owners::name_of::<K>(&provider.object).filter(|other| other != owner.name()) {
                Some(other) => Err(Unavailable::Foreign {
                    part: format!("{} {}", reference.kind, reference.name),
                    owner: format!("{} {other}", owner.resource().kind),
                }),
                None => Ok(provider),
            }
        });
        Self { reference: reference.clone(), is_foreign: exists && found.is_err(), found, kind_is_installed }
    }

    pub(crate) fn object(&self) -> Option<&Object> {
        self.found.as_ref().ok().map(|provider| &provider.object)
    }

    /// Why there is no object, if there is none.
    pub(crate) fn absence(&self) -> Option<String> {
        self.found.as_ref().err().map(Unavailable::to_string)
    }

    /// Why the object is not yet as wanted: its absence, or else its name followed by `state`.
    pub(crate) fn blocker(&self, state: &str) -> String {
        self.absence().unwrap_or_else(|| format!("{self} {state}"))
    }

    /// As [`blocker`](Self::blocker), with what the provider says in its condition `source`. An object with a `Waiting`
    /// condition speaks for itself.
    pub(crate) fn quoted_blocker(&self, state: &str, source: &str) -> String {
        let blocker = self.blocker(state);
        if self.condition(WAITING).is_some() {
            return blocker;
        }
        let unmet = self.condition(source).or_else(|| self.condition(READY)).filter(|found| !found.is_true());
        let words = unmet.into_iter().flat_map(|found| [found.reason, first_point(&found.message)]);
        let words = words.chain(self.text("/status/failureMessage")).filter(|text| !text.is_empty());
        [blocker].into_iter().chain(words).collect::<Vec<_>>().join(": ")
    }

    /// Puts the cluster label on the object.
    pub(crate) fn label<K: Kind, A>(&self, plan: &mut Plan<K, A>, cluster: &str) {
        if let Some(object) = self.object().filter(|object| !object.is_deleting()) {
            plan.update(object, |object| object.set_label(labels::CLUSTER_NAME, cluster));
        }
    }

    /// Deletes the object. The error says what to wait for until it is gone.
    pub(crate) fn delete<K: Kind, A>(&self, plan: &mut Plan<K, A>, reason: Reason) -> Result<(), Wait> {
        let Some(object) = self.object() else { return Ok(()) };
        plan.delete(object);
        Err(Wait::new(reason, format!("{self} is being deleted")))
    }

    pub(crate) fn field<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        self.object()?.field(pointer)
    }

    /// A string field, unless it is empty.
    pub(crate) fn text(&self, pointer: &str) -> Option<String> {
        self.field(pointer).filter(|text: &String| !text.is_empty())
    }

    /// The readable items of a list, so that one odd item hides no other.
    fn items<T: DeserializeOwned>(&self, pointer: &str) -> impl Iterator<Item = T> {
        let items: Vec<Value> = self.field(pointer).unwrap_or_default();
        items.into_iter().filter_map(|item| serde_json::from_value(item).ok())
    }

    fn contract(&self) -> Option<Contract> {
        self.found.as_ref().ok().map(|provider| provider.contract)
    }

    pub(crate) fn has_reached(&self, milestone: Milestone) -> bool {
        let says = |contract| self.field(milestone.pointer(contract)) == Some(true);
        match milestone {
            // Under the newer contract too, many pools have only the older field.
            Milestone::PoolProvisioned => says(Contract::V1Beta2) || says(Contract::V1Beta1),
            _ => self.contract().is_some_and(says),
        }
    }

    /// A provider on the older contract may keep the newer conditions apart, and those say more.
    pub(crate) fn condition(&self, type_: &str) -> Option<Condition> {
        let mut all = self.items("/status/v1beta2/conditions").chain(self.items("/status/conditions"));
        all.find(|condition: &Condition| condition.type_ == type_)
    }

    /// With its severity, which only a provider on the older contract gives.
    pub(crate) fn legacy_condition(&self, type_: &str) -> Option<LegacyCondition> {
        self.items("/status/conditions").find(|condition: &LegacyCondition| condition.type_ == type_)
    }

    /// The provider's condition `source` under the name `target`. The contract makes conditions optional, so
    /// without one, `passed` decides: whether the object's milestone was ever reached.
    pub(crate) fn mirror(&self, source: &str, target: &str, passed: bool, earlier: &Conditions) -> Condition {
        if let Some(absence) = self.absence() {
            // Not `passed`: that can follow from a restored spec while the object is still on its way.
            let was_seen = earlier.get(target).is_some_and(|earlier| earlier.reason != NEVER_SEEN);
            // Objects that vanish with their CRD say nothing about what the provider had made for them.
            let reason =
                if was_seen && !self.is_foreign && self.kind_is_installed { WAS_DELETED } else { NEVER_SEEN };
            return Condition::new(target, false, reason).with_message(absence);
        }
        let Condition { status, mut reason, mut message, .. } =
            self.condition(source).unwrap_or_else(|| Condition::new(source, passed, ""));
        let holds = status == true.into();
        if !is_valid_reason(&reason) {
            reason = if holds { source.to_owned() } else { format!("Not{source}") };
        }
        if !holds && message.is_empty() {
            message =
                self.text("/status/failureMessage").unwrap_or_else(|| format!("{self} is not {source}"));
        }
        Condition::new(target, status, reason).with_message(message)
    }

    pub(crate) fn endpoint(&self) -> Option<ApiEndpoint> {
        let port = self.field("/spec/controlPlaneEndpoint/port").filter(|port| *port > 0)?;
        Some(ApiEndpoint::new(self.text("/spec/controlPlaneEndpoint/host")?, port))
    }

    pub(crate) fn addresses(&self) -> Vec<MachineAddress> {
        self.items("/status/addresses").filter(|each: &MachineAddress| !each.address.is_empty()).collect()
    }

    /// In order of name, because providers list them in any order.
    pub(crate) fn failure_domains(&self) -> Vec<FailureDomain> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Unnamed {
            control_plane: Option<bool>,
            #[serde(default)]
            attributes: BTreeMap<String, String>,
        }

        const POINTER: &str = "/status/failureDomains";
        let by_name: BTreeMap<String, Unnamed> = self.field(POINTER).unwrap_or_default();
        let older = by_name.into_iter().map(|(name, Unnamed { control_plane, attributes })| FailureDomain {
            name,
            control_plane,
            attributes,
        });
        let mut domains: Vec<FailureDomain> = self.items(POINTER).chain(older).collect();
        domains.sort_by(|a, b| a.name.cmp(&b.name));
        domains
    }

    /// A control plane's counters. All are optional in the contract.
    pub(crate) fn replicas(&self) -> ClusterReplicas {
        let desired_replicas: Option<i32> = self.field("/spec/replicas");
        let (up_to_date_replicas, available_replicas) = if self.contract() == Some(Contract::V1Beta1) {
            let counts = desired_replicas.zip(self.field::<i32>("/status/unavailableReplicas"));
            let available = counts.map(|(desired, unavailable)| desired.saturating_sub(unavailable).max(0));
            (self.field("/status/updatedReplicas"), available)
        } else {
            (self.field("/status/upToDateReplicas"), self.field("/status/availableReplicas"))
        };
        ClusterReplicas {
            desired_replicas,
            replicas: self.field("/status/replicas"),
            ready_replicas: self.field("/status/readyReplicas"),
            up_to_date_replicas,
            available_replicas,
            versions: self.items("/status/versions").collect(),
            upgrade_plan: Vec::new(),
        }
    }
}

/// The older contract allows any reason, and our schema would refuse a whole status for one that is no word.
fn is_valid_reason(reason: &str) -> bool {
    reason.len() <= 1024
        && reason.starts_with(|first: char| first.is_ascii_alphabetic())
        && reason.chars().all(|each| each.is_ascii_alphanumeric() || each == '_')
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.reference.kind, self.reference.name)
    }
}
