//! What a takeover would involve, and whether it may go ahead. No I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::is_own_crd;
use keelwright_api::labels::PROVIDER;
use keelwright_contract::inventory;
use keelwright_engine::Shard;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use super::{items, unsupported};
use crate::Error;
use crate::error::some_of;
use crate::hand_back::is_marked_as_ours;
use crate::manifests::is_webhook_configuration;

pub(super) const CA_INJECTION: &str = "cert-manager.io/inject-ca-from";
const MOST_SHOWN: usize = 50;

/// What there is of the providers that we replace.
#[derive(Default)]
pub struct Takeover {
    providers: BTreeSet<String>,
    pub(super) crds: Vec<CrdToTake>,
    pub(super) webhooks: Vec<Object>,
    /// In `clusterctl`'s inventory.
    pub(super) entries: Vec<Object>,
    /// What must stop first.
    pub(super) running: Vec<String>,
    /// How many objects there are of each kind.
    pub(super) counts: Vec<(String, usize)>,
    pub(super) unsupported: Vec<String>,
    /// All that was found of the replaced providers, apart from their CRDs.
    parts: Vec<Object>,
}

pub(super) struct CrdToTake {
    pub(super) live: Object,
    /// `None` for a kind that we lack. Its CRD is left as it is.
    pub(super) defined: Option<CustomResourceDefinition>,
}

/// If their manifests were applied over ours, our labels are still there. Their cert-manager annotation reveals that.
pub(super) fn is_not_marked_as_ours(crd: &Object) -> bool {
    crd.annotation(CA_INJECTION).is_some() || !is_marked_as_ours(crd)
}

impl Takeover {
    /// `parts` and `crds` have the label of a provider that we replace.
    pub(super) fn of(
        mut parts: Vec<Object>,
        crds: Vec<Object>,
        defined: &[CustomResourceDefinition],
        shard: &Shard,
    ) -> Self {
        parts.retain(|part| !inventory::is_ours(part));
        let handovers = crds.into_iter().map(|live| CrdToTake {
            defined: defined.iter().find(|crd| crd.name() == live.name()).cloned(),
            live,
        });
        let mut crds: Vec<_> = handovers.filter(|crd| !crd.was_applied_by_hand()).collect();
        let those =
            |is: fn(&Object) -> bool| parts.iter().filter(|part| is(part)).cloned().collect::<Vec<_>>();
        let webhooks = those(is_webhook_configuration);
        let running = those(is_running);
        let entries = those(|part| part.resource == inventory::resource());

        // A takeover leaves the stopped Deployments and the kinds that we lack, so those alone call for none.
        let taken = crds.iter().filter(|crd| crd.defined.is_some()).map(|crd| &crd.live);
        let evidence = taken.chain(&webhooks).chain(&entries).chain(&running);
        let providers: BTreeSet<_> =
            evidence.filter_map(|part| part.label(PROVIDER)).map(str::to_owned).collect();
        let is_replaced = |part: &Object| part.label(PROVIDER).is_some_and(|name| providers.contains(name));
        crds.retain(|crd| is_replaced(&crd.live));
        parts.retain(is_replaced);
        let unsupported = parts.iter().flat_map(|part| unsupported::flags(part, shard)).collect();
        let running = running.iter().map(|part| format!("{part:?}")).collect();
        Self { providers, crds, webhooks, entries, running, counts: Vec::new(), unsupported, parts }
    }

    /// Adds the labels and annotations that their manager carries to Nodes, and ours with these flags would not.
    pub fn compare_node_sync(&mut self, flags: &[String]) {
        self.unsupported.extend(self.parts.iter().flat_map(|part| unsupported::node_sync(part, flags)));
    }

    pub fn is_empty(&self) -> bool {
        self.providers.is_empty()
    }

    pub(crate) fn covers(&self, crd: &Object) -> bool {
        self.crds.iter().any(|taken| taken.live.name() == crd.name())
    }

    pub fn check(&self, allow_unsupported: bool) -> Result<(), Error> {
        if let Some((crd, version)) =
            self.crds.iter().find_map(|crd| Some((crd, crd.unknown_stored_version()?)))
        {
            return Err(Error::UnknownStoredVersion { crd: crd.live.name().into(), version });
        }
        self.check_stopped()?;
        match self.unsupported.len() {
            0 => Ok(()),
            _ if allow_unsupported => Ok(()),
            _ => Err(Error::Unsupported),
        }
    }

    /// For controllers that serve no webhooks, and so take nothing over.
    pub fn check_without_webhooks(&self) -> Result<(), Error> {
        self.check_stopped()?;
        match self.webhooks.first() {
            Some(webhooks) => Err(Error::WebhooksNeeded(format!("{webhooks:?}"))),
            None => Ok(()),
        }
    }

    fn check_stopped(&self) -> Result<(), Error> {
        if self.running.is_empty() { Ok(()) } else { Err(Error::StillRunning(some_of(&self.running))) }
    }
}

impl CrdToTake {
    fn was_applied_by_hand(&self) -> bool {
        let comparison = self.live.parse().ok().zip(self.defined.as_ref());
        self.live.annotation(CA_INJECTION).is_none()
            && comparison.is_some_and(|(live, own)| is_own_crd(&live, own))
    }

    /// The API server refuses a CRD that lacks a version in which objects may be stored.
    fn unknown_stored_version(&self) -> Option<String> {
        let known = &self.defined.as_ref()?.spec.versions;
        let stored: Vec<String> = self.live.field("/status/storedVersions")?;
        stored.into_iter().find(|stored| known.iter().all(|version| version.name != *stored))
    }
}

fn is_running(part: &Object) -> bool {
    let has_ended = || matches!(part.body["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    (part.resource.is::<Deployment>() && part.body["spec"]["replicas"] != 0)
        || (part.resource.is::<Pod>() && !has_ended())
}

/// Whether no update of this kind succeeds unless one of the configuration's webhooks answers.
pub(super) fn must_call(configuration: &Object, kind: &Resource) -> bool {
    let has = |list: &Value, wanted: &str| items(list).any(|item| item == wanted);
    let covers = |rule: &Value| {
        has(&rule["apiGroups"], &kind.group)
            && has(&rule["apiVersions"], &kind.version)
            && has(&rule["resources"], &kind.plural)
            && has(&rule["operations"], "UPDATE")
    };
    let selects_all = |selector: &Value| selector.as_object().is_none_or(|terms| terms.is_empty());
    items(&configuration.body["webhooks"]).any(|hook| {
        hook["failurePolicy"] == "Fail"
            && hook["matchConditions"].is_null()
            && selects_all(&hook["namespaceSelector"])
            && selects_all(&hook["objectSelector"])
            && items(&hook["rules"]).any(covers)
    })
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let with_version = |name: &String| {
            let entry = self.entries.iter().find(|entry| entry.name() == name);
            let version = entry.and_then(|entry| entry.field::<String>("/version"));
            version.map_or_else(|| name.clone(), |version| format!("{name} {version}"))
        };
        let providers: Vec<_> = self.providers.iter().map(with_version).collect();
        write!(f, "To take over from {}:", providers.join(", "))?;
        write!(f, "\n  CRDs to replace: {}", self.crds.iter().filter(|crd| crd.defined.is_some()).count())?;
        let counts: Vec<_> = self.counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        write!(
            f,
            "\n  Objects to adopt: {}",
            if counts.is_empty() { "none".into() } else { counts.join(", ") }
        )?;
        for part in self.webhooks.iter().chain(&self.entries) {
            write!(f, "\n  To delete: {part:?}")?;
        }
        for finding in self.unsupported.iter().take(MOST_SHOWN) {
            write!(f, "\n  Not supported: {finding}")?;
        }
        match self.unsupported.len().saturating_sub(MOST_SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  Not supported: {more} more"),
        }
    }
}
