//! The requests that controllers and guards make of a sandbox.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_client::{
    APPLY_MANAGER, Page, Part, Preconditions, Scope, Server, ServerError, Tunnel, WatchEvents,
};
use keelwright_conversion::respell;
use keelwright_engine::preview::placeholder_uid;
use keelwright_object::{Key, Resource};
use serde_json::{Value, json};

use super::{Author, LocalWrite, Sandbox, admission, key_of, refused};
use crate::versions;

#[async_trait]
impl Server for Sandbox {
    async fn list(
        &self,
        resource: &Resource,
        scope: &Scope,
        _next: Option<&str>,
    ) -> Result<Page, ServerError> {
        if let Some(stored) = versions::stored(resource) {
            let Page { items, resource_version, next } = self.list(&stored, scope, None).await?;
            self.state.lock().listed.insert(resource.clone());
            let items = items.into_iter().map(|object| respell(object, &resource.api_version())).collect();
            return Ok(Page { items, resource_version, next });
        }
        let is_narrowed = scope.namespace.is_none() && !resource.is::<CustomResourceDefinition>();
        let namespaces = match &self.namespaces {
            Some(namespaces) if is_narrowed => namespaces.iter().cloned().map(Some).collect(),
            _ => vec![scope.namespace.clone()],
        };
        let mut objects = BTreeMap::new();
        for namespace in namespaces {
            let answer = self
                .real
                .list_all(resource, &Scope { namespace, may_lag: self.may_lag, ..scope.clone() })
                .await;
            for mut object in answer.map_err(|error| self.fail(format!("list {}", resource.plural), error))? {
                if !scope.metadata_only {
                    self.remember(resource, &object);
                }
                object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
                objects.insert(key_of(&object), object);
            }
        }
        let local_writes: Vec<LocalWrite> = {
            let mut state = self.state.lock();
            if *scope == Scope::default() {
                state.listed.insert(resource.clone());
            }
            let of_kind = state
                .local_writes
                .iter()
                .filter(|(id, _)| id.group == resource.group && id.kind == resource.kind);
            of_kind.map(|(_, local_write)| local_write.clone()).collect()
        };
        for local_write in local_writes {
            if objects.remove(&local_write.key).is_some() || is_surely_in(scope, &local_write.key) {
                objects.extend(local_write.after().map(|object| (local_write.key.clone(), object)));
            }
        }
        // No watch goes on from this version.
        Ok(Page { items: objects.into_values().collect(), resource_version: "0".into(), next: None })
    }

    /// Nothing is ever sent: whoever writes to the sandbox refreshes the caches.
    async fn watch(&self, _: &Resource, _: &Scope, _since: &str) -> Result<WatchEvents, ServerError> {
        Ok(futures::stream::pending().boxed())
    }

    async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Value>, ServerError> {
        self.current(resource, key).await
    }

    async fn create(&self, resource: &Resource, object: &Value) -> Result<Value, ServerError> {
        let key = key_of(object);
        match self.current(resource, &key).await? {
            Some(_) => Err(refused(409, format!("{} {key} exists already", resource.kind))),
            None => self.apply(resource, &key, object, false).await,
        }
    }

    async fn patch(
        &self,
        resource: &Resource,
        key: &Key,
        part: Part,
        patch: &Value,
    ) -> Result<Value, ServerError> {
        let old = self.existing(resource, key).await?;
        let mut new = old.clone();
        json_patch::merge(&mut new, patch);
        if part == Part::Main {
            admission::admit(resource, Some(&old), &mut new)?;
            self.stamp(Some(&old), &mut new);
        }
        Ok(self.write(resource, key, Some(new), Author::Controller).unwrap_or_default())
    }

    async fn apply(
        &self,
        resource: &Resource,
        key: &Key,
        config: &Value,
        dry_run: bool,
    ) -> Result<Value, ServerError> {
        let old = self.current(resource, key).await?;
        let mut new = keelwright_simulator::applied(old.as_ref(), config, APPLY_MANAGER);
        let admitted = admission::admit(resource, old.as_ref(), &mut new);
        // The real server checks the schema before our rules, and its refusal is the one that the controller would get.
        self.try_out(resource, old.as_ref(), config, &mut new).await?;
        admitted?;
        self.stamp(old.as_ref(), &mut new);
        Ok(if dry_run {
            new
        } else {
            self.write(resource, key, Some(new), Author::Controller).unwrap_or_default()
        })
    }

    async fn delete(
        &self,
        resource: &Resource,
        key: &Key,
        _: &Preconditions,
    ) -> Result<Option<Value>, ServerError> {
        let mut object = self.existing(resource, key).await?;
        object["metadata"]["deletionTimestamp"] = json!(Time(self.now));
        next_generation(&mut object);
        let is_held = object["metadata"]["finalizers"].as_array().is_some_and(|names| !names.is_empty());
        Ok(self.write(resource, key, is_held.then_some(object), Author::Controller))
    }

    async fn evict(&self, _pod: &Key, _uid: &str) -> Result<(), ServerError> {
        Err(no_pods())
    }

    async fn ping(&self) -> Result<(), ServerError> {
        Ok(())
    }

    async fn port_forward(&self, _pod: &Key, _port: u16) -> Result<Box<dyn Tunnel>, ServerError> {
        Err(no_pods())
    }
}

impl Sandbox {
    async fn existing(&self, resource: &Resource, key: &Key) -> Result<Value, ServerError> {
        self.current(resource, key)
            .await?
            .ok_or_else(|| refused(404, format!("{} {key} does not exist", resource.kind)))
    }

    /// Sets the metadata that only a server sets.
    fn stamp(&self, old: Option<&Value>, new: &mut Value) {
        match old {
            Some(old) if old["spec"] == new["spec"] => {}
            Some(_) => next_generation(new),
            None => {
                let uid = placeholder_uid(&key_of(new).name);
                let first = json!({ "uid": uid, "generation": 1, "creationTimestamp": Time(self.now) });
                json_patch::merge(&mut new["metadata"], &first);
            }
        }
    }
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = generation.as_i64().unwrap_or(0).saturating_add(1).into();
}

/// Of selectors, only that for one name is understood here.
fn is_surely_in(scope: &Scope, key: &Key) -> bool {
    scope.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
        && scope.labels.is_none()
        && scope.fields.as_ref().is_none_or(|fields| fields.strip_prefix("metadata.name=") == Some(&key.name))
}

fn no_pods() -> ServerError {
    refused(405, "a preview reaches no pod".into())
}
