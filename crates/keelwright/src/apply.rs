//! Server-side apply of manifests: all of them are tried before any is written.

mod check;
mod refusal;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use keelwright_api::cluster::Cluster;
use keelwright_api::labels;
use keelwright_engine::{ApiObject, Key, Object, Resource};
use keelwright_manifest::{Document, Problem, Problems};
use kube::api::{Patch, PatchParams};
use serde_json::Value;

pub(crate) use self::check::{OWN_SCHEMAS, Reapply};
use crate::management::{Management, explain};

const FIELD_MANAGER: &str = "keelwright-cli";
const NEW_KIND_TIMEOUT: Duration = Duration::from_secs(60);
const NEW_KIND_POLL: Duration = Duration::from_millis(50);

/// Objects that the server has accepted in a dry run, in the order in which to apply them.
pub(crate) struct Batch<'a> {
    management: &'a Management,
    items: Vec<Item<'a>>,
}

struct Item<'a> {
    document: &'a Document,
    resource: Resource,
    key: Key,
    live: Option<Object>,
    /// What to send. Absent for an object that is to be left as it is.
    body: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Created,
    Configured,
    Unchanged,
}

/// The error for input that was refused as a whole.
pub(crate) fn rejected(problems: impl Into<Problems>) -> anyhow::Error {
    anyhow!("nothing was applied\n{}", problems.into())
}

impl Batch<'_> {
    /// The clusters in the batch, and those that its other objects belong to.
    pub(crate) fn clusters(&self) -> Vec<Key> {
        let named = self.items.iter().filter_map(|item| {
            let name = match item.document.text("/spec/clusterName") {
                _ if item.resource.is::<Cluster>() => &item.key.name,
                "" => item.live.as_ref()?.label(labels::CLUSTER_NAME)?,
                name => name,
            };
            Some(Key::new(&item.key.namespace, name))
        });
        BTreeSet::from_iter(named).into_iter().collect()
    }

    pub(crate) async fn apply(&self, mut report: impl FnMut(&Document, Outcome)) -> Result<()> {
        let mut served = BTreeSet::new();
        for item in &self.items {
            if served.insert(&item.resource) {
                let wait =
                    tokio::time::timeout(NEW_KIND_TIMEOUT, self.wait_until_served(item.document)).await;
                wait.with_context(|| format!("the server does not serve {}", item.document.kind()))??;
            }
            match item.send(self.management, &item.key.namespace, PatchParams::default()).await? {
                Ok(outcome) => report(item.document, outcome),
                Err(problems) => Problems::check(problems)
                    .map_err(|problems| anyhow!("only the objects above were applied\n{problems}"))?,
            }
        }
        Ok(())
    }

    /// A kind whose CRD was just applied takes a moment to appear, and discovery cannot be watched.
    async fn wait_until_served(&self, document: &Document) -> Result<()> {
        while self.management.discover(document.api_version(), document.kind()).await?.is_none() {
            tokio::time::sleep(NEW_KIND_POLL).await;
        }
        Ok(())
    }
}

impl Item<'_> {
    /// The inner error is the server's refusal; the outer one is a failure to ask it.
    async fn send(
        &self,
        management: &Management,
        namespace: &str,
        params: PatchParams,
    ) -> Result<Result<Outcome, Vec<Problem>>> {
        let Some(mut body) = self.body.clone() else { return Ok(Ok(Outcome::Unchanged)) };
        if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("namespace");
        }
        // The manifest wins over other writers, as with plain `kubectl apply`.
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..params }.force().validation_strict();
        let api = management.api(&self.resource, namespace);
        match api.patch(&self.key.name, &params, &Patch::Apply(body)).await {
            Ok(applied) => {
                let applied = Object::from_json(self.resource.clone(), serde_json::to_value(applied)?)?;
                Ok(Ok(self.outcome(&applied)))
            }
            Err(kube::Error::Api(status)) => Ok(Err(refusal::problems(self.document, &status))),
            Err(error) => Err(explain(error).context(format!("cannot apply {}", self.document))),
        }
    }

    /// Controllers write statuses and annotations at any time, so the resource version cannot tell.
    fn outcome(&self, applied: &Object) -> Outcome {
        let essence = |object: &Object| {
            let mut entries = object.metadata.managed_fields.iter().flatten();
            let ours = entries.find(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER)).cloned();
            let mut body = object.body.clone();
            body.as_object_mut().map(|fields| fields.remove("status"));
            (ours, body)
        };
        match &self.live {
            None => Outcome::Created,
            Some(live) if essence(live) == essence(applied) => Outcome::Unchanged,
            Some(_) => Outcome::Configured,
        }
    }
}
