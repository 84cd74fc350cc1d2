//! What a [`Question`](crate::Question) may use, and `observe` may not.

use std::sync::Arc;

use keelwright_client::{Server, ServerError};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::{View, Workload};
use crate::{Error, Intent};

/// The clusters of one reconcile, for the calls that answer its questions.
pub struct Caller<'a>(&'a View);

impl<'a> Caller<'a> {
    pub(crate) fn new(view: &'a View) -> Self {
        Self(view)
    }

    /// What the API server would store for an intent, converted and defaulted, or why it refuses it. Under a
    /// name that no object has, that is a create. Nothing wakes a reconcile when the answer would change.
    pub async fn dry_run(&self, intent: &Intent) -> Result<Result<Object, String>, Error> {
        let (resource, key) = (&intent.object().resource, intent.object().key());
        match self.0.store.server.apply(resource, &key, &intent.request(), true).await {
            Ok(answer) => Object::from_json(resource.clone(), answer).map(Ok).map_err(Error::other),
            Err(ServerError::Refused { code: 400 | 403 | 404 | 413 | 422, message }) => Ok(Err(message)),
            Err(source) => Err(Error::server(format!("try out {} {key}", resource.kind), source)),
        }
    }

    /// As [`View::custom`], for an object whose name only the planner knows.
    pub async fn custom(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        self.0.custom(resource, key).await
    }

    /// The caches of the workload cluster that the reconcile observed.
    pub fn workload(&self) -> Result<Workload<'a>, Error> {
        Ok(Workload::new(self.0, self.0.workload_store().ok_or(Error::NotConnected)?))
    }

    /// That cluster's API server, for requests that are not about objects, such as a port-forward.
    pub fn workload_server(&self) -> Result<Arc<dyn Server>, Error> {
        self.0.may_have_missed_workload();
        Ok(self.0.workload_store().ok_or(Error::NotConnected)?.server.clone())
    }
}
