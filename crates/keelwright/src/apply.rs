//! Server-side apply of manifests: all of them are tried before any is written.

mod check;
mod mode;
mod refusal;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use keelwright_api::cluster::Cluster;
use keelwright_api::labels;
use keelwright_manifest::{Document, Problems};
use keelwright_object::{ApiObject, Key, Object, Resource};
use keelwright_preview::Edit;
use kube::api::PatchParams;
use kube::core::Status;
use serde_json::Value;

pub(crate) use self::check::{OWN_SCHEMAS, Reapply};
pub(crate) use self::mode::Applier;
use self::mode::{ApplyMode, FIELD_MANAGER};
use crate::management::{Management, explain};
use crate::output;

const NEW_KIND_TIMEOUT: Duration = Duration::from_secs(60);
const NEW_KIND_POLL: Duration = Duration::from_millis(50);

/// Objects that the server has accepted in a dry run, in the order in which to apply them.
pub(crate) struct Batch<'a> {
    management: &'a Management,
    items: Vec<Item<'a>>,
    /// For each item, what would become of it.
    edits: Vec<Edit>,
}

struct Item<'a> {
    document: &'a Document,
    resource: Resource,
    key: Key,
    live: Option<Object>,
    /// What to send. Absent for an object that is to be left as it is.
    body: Option<Value>,
    mode: ApplyMode,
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

/// The objects in files, folders and standard input. The inner error has all that is wrong with them.
pub(crate) fn read(files: &[PathBuf]) -> Result<Result<Vec<Document>, Problems>> {
    let documents = keelwright_manifest::read(files, |document| OWN_SCHEMAS.check(document));
    if documents.as_ref().is_ok_and(Vec::is_empty) {
        bail!("there is no object in {}", output::some_of(files.iter().map(|file| file.display())));
    }
    Ok(documents)
}

impl Batch<'_> {
    pub(crate) fn into_edits(self) -> Vec<Edit> {
        self.edits
    }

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
        named.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Gives each object as it is stored now.
    pub(crate) async fn apply(&self, report: impl Fn(&Document, Outcome)) -> Result<Vec<(Object, Outcome)>> {
        let mut served = BTreeSet::new();
        let mut stored = Vec::new();
        for item in &self.items {
            if served.insert(&item.resource) {
                let wait =
                    tokio::time::timeout(NEW_KIND_TIMEOUT, self.wait_until_served(item.document)).await;
                wait.with_context(|| format!("the server does not serve {}", item.document.kind()))??;
            }
            match item.send(self.management, &item.key.namespace, PatchParams::default()).await? {
                Ok(applied) => {
                    let outcome = item.outcome(&applied);
                    report(item.document, outcome);
                    stored.push((applied, outcome));
                }
                Err(status) => Problems::check(refusal::problems(item.document, &status))
                    .map_err(|problems| anyhow!("only the objects above were applied\n{problems}"))?,
            }
        }
        Ok(stored)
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
    ) -> Result<Result<Object, Box<Status>>> {
        let Some(mut body) = self.body.clone() else { return self.estimate().map(Ok) };
        if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("namespace");
        }
        let (patch, params) = self.mode.request(body, params);
        match management.api(&self.resource, namespace).patch(&self.key.name, &params, &patch).await {
            Ok(applied) => self.object(serde_json::to_value(applied)?).map(Ok),
            Err(kube::Error::Api(status)) => Ok(Err(status)),
            Err(error) => Err(explain(error).context(format!("cannot apply {}", self.document))),
        }
    }

    /// What the object would be, as far as that can be told without the server.
    fn estimate(&self) -> Result<Object> {
        match &self.body {
            Some(body) => self.object(self.mode.estimate(self.live.as_ref(), body)),
            None => self.live.clone().with_context(|| format!("{} does not exist", self.document)),
        }
    }

    /// In the item's own namespace, wherever it was tried.
    fn object(&self, json: Value) -> Result<Object> {
        let mut object = Object::from_json(self.resource.clone(), json)?;
        object.metadata.namespace = Some(self.key.namespace.clone()).filter(|name| !name.is_empty());
        Ok(object)
    }

    /// Controllers write statuses and annotations at any time, so the resource version cannot tell.
    fn outcome(&self, applied: &Object) -> Outcome {
        let comparable = |object: &Object| {
            let mut entries = object.metadata.managed_fields.iter().flatten();
            let ours = entries.find(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER)).cloned();
            let mut body = object.body.clone();
            body.as_object_mut().map(|fields| fields.remove("status"));
            (ours, body)
        };
        match &self.live {
            None => Outcome::Created,
            Some(live) if comparable(live) == comparable(applied) => Outcome::Unchanged,
            Some(_) => Outcome::Configured,
        }
    }
}
