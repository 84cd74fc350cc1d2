//! One management cluster, as a transfer talks to it.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_client::{Part, Preconditions, Scope, Server, ServerError};
use keelwright_engine::{Verb, Write};
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::{Value, json};

use crate::catalog::Catalog;
use crate::error::Result;

use crate::{Error, Id, Session, hold, journal_format};

/// How often an edit is tried while controllers keep writing to its object.
pub(crate) const MOST_CONFLICTS: usize = 20;

pub(crate) struct Side<'a> {
    /// Such as "the source".
    pub(crate) name: &'static str,
    pub(crate) session: &'a Session,
    pub(crate) catalog: Catalog,
    /// Tells this cluster from every other, by whichever address it is reached.
    pub(crate) identity: String,
    server: &'a dyn Server,
}

impl<'a> Side<'a> {
    pub(crate) async fn open(
        name: &'static str,
        server: &'a dyn Server,
        session: &'a Session,
    ) -> Result<Self> {
        let mut side = Self { name, session, server, catalog: Catalog::of(&[]), identity: String::new() };
        let system = Key::new("", journal_format::key().namespace);
        let namespace = side.get(&Resource::of::<Namespace>(), &system).await?;
        let namespace =
            namespace.ok_or_else(|| Error::refused(format!("{name} has no namespace {system}")))?;
        side.identity = namespace.uid().into();
        let crds = side.list(&Resource::of::<CustomResourceDefinition>(), &Scope::default()).await?;
        side.catalog = Catalog::of(&crds);
        Ok(side)
    }

    async fn ask<T>(
        &self,
        action: impl FnOnce() -> String,
        request: impl Future<Output = Result<T, ServerError>>,
    ) -> Result<T> {
        self.session.count_request();
        request
            .await
            .map_err(|cause| Error::Request { action: format!("{} in {}", action(), self.name), cause })
    }

    fn parse(&self, resource: &Resource, json: Value) -> Result<Object> {
        let malformed = |_| Error::refused(format!("{} sent a malformed {}", self.name, resource.kind));
        Object::from_json(resource.clone(), json).map_err(malformed)
    }

    /// Page by page, because the report counts each request.
    pub(crate) async fn list(&self, resource: &Resource, scope: &Scope) -> Result<Vec<Object>> {
        let (mut objects, mut next) = (Vec::new(), None);
        loop {
            let request = self.server.list(resource, scope, next.as_deref());
            let page = self.ask(|| format!("list {}", resource.plural), request).await?;
            for json in page.items {
                objects.push(self.parse(resource, json)?);
            }
            next = page.next;
            if next.is_none() {
                return Ok(objects);
            }
        }
    }

    /// The resource version of the latest write, of whichever kind, and the journal as it was then.
    pub(crate) async fn revision(&self) -> Result<(String, Option<Object>)> {
        let (kind, scope) = (Resource::of::<ConfigMap>(), Scope::named(journal_format::key()));
        let mut page = self.ask(|| "list configmaps".into(), self.server.list(&kind, &scope, None)).await?;
        Ok((page.resource_version, page.items.pop().map(|json| self.parse(&kind, json)).transpose()?))
    }

    pub(crate) async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        let found =
            self.ask(|| format!("read {} {key}", resource.kind), self.server.get(resource, key)).await?;
        found.map(|json| self.parse(resource, json)).transpose()
    }

    pub(crate) async fn find(&self, id: &Id) -> Result<Option<Object>> {
        match self.catalog.resource_of(id) {
            Some(resource) => self.get(resource, &id.key()).await,
            None => Ok(None),
        }
    }

    pub(crate) async fn create(&self, resource: &Resource, key: &Key, object: &Value) -> Result<Object> {
        let request = self.server.create(resource, object);
        self.parse(resource, self.ask(|| format!("create {} {key}", resource.kind), request).await?)
    }

    pub(crate) async fn patch(&self, resource: &Resource, key: &Key, patch: &Value) -> Result<Object> {
        let part = if patch.get("status").is_some() && self.has_status_subresource(resource) {
            Part::Status
        } else {
            Part::Main
        };
        let request = self.server.patch(resource, key, part, patch);
        self.parse(resource, self.ask(|| format!("update {} {key}", resource.kind), request).await?)
    }

    pub(crate) fn has_status_subresource(&self, resource: &Resource) -> bool {
        let kind = self.catalog.find(&resource.group, &resource.kind);
        kind.is_some_and(|kind| kind.has_status_subresource(&resource.version))
    }

    /// Returns whether a finalizer keeps the object for now.
    pub(crate) async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<bool> {
        let request = self.server.delete(resource, key, only_if);
        let kept = unless_gone(self.ask(|| format!("delete {} {key}", resource.kind), request).await)?;
        Ok(kept.flatten().is_some())
    }

    /// Changes the metadata or spec of an object that is still as it was seen, and returns it as it then is.
    pub(crate) async fn update(&self, seen: Object, edit: impl FnOnce(&mut Object)) -> Result<Object> {
        let Some(Write { verb: Verb::Patch(_, mut patch), .. }) = Write::update(&seen, edit) else {
            return Ok(seen);
        };
        patch["metadata"]["resourceVersion"] = seen.metadata.resource_version.clone().into();
        self.patch(&seen.resource, &seen.key(), &patch).await
    }

    /// Changes the metadata or spec of an object as it is now, if it is there.
    pub(crate) async fn edit(&self, id: &Id, edit: impl Fn(&mut Object)) -> Result<()> {
        let mut conflicts = 0;
        loop {
            let Some(seen) = self.find(id).await? else { return Ok(()) };
            match unless_gone(self.update(seen, &edit).await) {
                Err(error) if error.has_code(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Lifts the transfer's holds. Clusters go last, so that they find their classes and pools running.
    pub(crate) async fn release(&self, held: impl IntoIterator<Item = &Id>, transfer: &str) -> Result<()> {
        let (clusters, others): (Vec<_>, Vec<_>) = held.into_iter().partition(|id| id.kind == "Cluster");
        let name = format!("Resuming {}", self.name);
        let mut step = self.session.step(&name, clusters.len() + others.len());
        for ids in [others, clusters] {
            step.run(ids.into_iter().map(|id| self.edit(id, |object| hold::lift(object, transfer)))).await?;
        }
        Ok(())
    }

    /// Deletes an object, but not the machine or other resource that it represents.
    pub(crate) async fn remove(&self, id: &Id) -> Result<()> {
        let Some(resource) = self.catalog.resource_of(id) else { return Ok(()) };
        self.mark_for_removal(resource, &id.key()).await?;
        self.delete_marked(resource, &id.key(), &Preconditions::default()).await
    }

    /// Tells controllers and admission to let the object go, and returns it as it then is.
    pub(crate) async fn mark_for_removal(&self, resource: &Resource, key: &Key) -> Result<Option<Object>> {
        let mark = json!({ "metadata": { "annotations": { DELETE_FOR_MOVE: "" }, "finalizers": null } });
        unless_gone(self.patch(resource, key, &mark).await)
    }

    pub(crate) async fn delete_marked(
        &self,
        resource: &Resource,
        key: &Key,
        only_if: &Preconditions,
    ) -> Result<()> {
        // Some providers put their finalizer back even while paused, which they cannot once it is deleted.
        if self.delete(resource, key, only_if).await? {
            self.mark_for_removal(resource, key).await?;
        }
        Ok(())
    }
}

fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.has_code(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}
