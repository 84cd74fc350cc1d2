//! Admission rules that look at other objects.

use std::collections::BTreeSet;

use keelwright_api::admission::{Operation, Request};
use keelwright_client::{Scope, Server, ServerError};
use keelwright_object::{Key, Object, Resource};
use serde_json::Value;

/// The warnings to allow a write with, or why it is refused.
pub type Verdict = Result<Vec<String>, String>;

/// Names the lists that a guard needs, given the objects found so far. It is asked again until it names no new
/// list, so one answer can lead to the next. They come from the API server, never from our caches.
type Reads = fn(&Request, &[Object]) -> Vec<(Resource, Scope)>;

/// Returns the whole object with its defaults, or `None` to leave it as it is. It runs before the schema is
/// checked, so any value may have the wrong type.
type Fill = fn(&Request, &[Object]) -> Option<Value>;

/// Judges each create, change of spec and deletion of one kind. Like a planner, it does no I/O, and so it
/// cannot wait for anything.
#[derive(Clone, Debug)]
pub struct Guard {
    pub resource: Resource,
    reads: Reads,
    judge: fn(&Request, &[Object]) -> Verdict,
    defaults: Option<(Reads, Fill)>,
    pub(crate) trigger_annotation: Option<&'static str>,
}

impl Guard {
    pub fn new(resource: Resource, reads: Reads, judge: fn(&Request, &[Object]) -> Verdict) -> Self {
        Self { resource, reads, judge, defaults: None, trigger_annotation: None }
    }

    /// Also fills in defaults that come from other objects.
    #[must_use]
    pub fn with_defaults(self, reads: Reads, fill: Fill) -> Self {
        Self { defaults: Some((reads, fill)), ..self }
    }

    /// Also judges each update of a stored object with this annotation, whatever the update changes.
    #[must_use]
    pub fn on_any_update_with(self, annotation: &'static str) -> Self {
        Self { trigger_annotation: Some(annotation), ..self }
    }

    /// The read of a single object.
    pub fn one(resource: Resource, key: Key) -> (Resource, Scope) {
        (resource, Scope::named(key))
    }

    pub(crate) fn has_defaults(&self) -> bool {
        self.defaults.is_some()
    }

    /// Refusing an update that leaves the spec alone could keep a finalizer in place for ever.
    pub fn applies_to(&self, group: &str, kind: &str, request: &Request) -> bool {
        let is_triggered = self
            .trigger_annotation
            .zip(request.old)
            .is_some_and(|(name, old)| old["metadata"]["annotations"].get(name).is_some());
        self.resource.group == group
            && self.resource.kind == kind
            && (request.operation != Operation::Update || !request.keeps_spec() || is_triggered)
    }

    /// The object with its defaults, if this guard has any for it. That comes before [`ask`](Self::ask).
    pub async fn fill(
        &self,
        request: &Request<'_>,
        server: &dyn Server,
    ) -> Result<Option<Value>, ServerError> {
        let (Some((reads, fill)), Some(_)) = (self.defaults, request.object) else { return Ok(None) };
        Ok(fill(request, &look_up(reads, request, server).await?))
    }

    pub async fn ask(&self, request: &Request<'_>, server: &dyn Server) -> Result<Verdict, ServerError> {
        Ok((self.judge)(request, &look_up(self.reads, request, server).await?))
    }
}

async fn look_up(
    reads: Reads,
    request: &Request<'_>,
    server: &dyn Server,
) -> Result<Vec<Object>, ServerError> {
    let mut found = Vec::new();
    let mut asked = BTreeSet::new();
    loop {
        let mut lists = reads(request, &found);
        lists.retain(|list| asked.insert(list.clone()));
        if lists.is_empty() {
            return Ok(found);
        }
        for (resource, scope) in lists {
            for json in server.list_all(&resource, &scope).await? {
                let object = Object::from_json(resource.clone(), json);
                found.push(object.map_err(|error| ServerError::Unanswered(error.to_string()))?);
            }
        }
    }
}
