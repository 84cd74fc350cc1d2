//! The stages of admission. An API server calls each through a webhook; previews and simulations call them directly.

use std::sync::LazyLock;

use keelwright_api::admission::{self, Operation, Request, Rules};
use keelwright_client::{Server, ServerError};
use keelwright_object::{Object, Resource};
use serde_json::Value;

use crate::Guard;
use crate::protection::judge_deletion;

static RULES: LazyLock<Vec<Rules>> = LazyLock::new(admission::rules);

/// Why a write is not admitted.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot look at related objects: {0}")]
    Unread(#[from] ServerError),
}

impl Denial {
    fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

/// The create, update or deletion that leads from `old` to `new`.
pub fn request<'a>(old: Option<&'a Value>, new: Option<&'a Value>) -> Request<'a> {
    let operation = match (old, new) {
        (None, _) => Operation::Create,
        (Some(_), Some(_)) => Operation::Update,
        (Some(_), None) => Operation::Delete,
    };
    Request { operation, object: new, old }
}

/// Runs every stage, with the defaults first as an API server does. It edits `new`, and returns the warnings.
pub async fn admit(
    guards: &[Guard],
    resource: &Resource,
    old: Option<&Value>,
    mut new: Option<&mut Value>,
    server: &dyn Server,
) -> Result<Vec<String>, Denial> {
    if let Some(new) = new.as_deref_mut() {
        if let Some(defaulted) = defaults(resource, &request(old, Some(new)))? {
            *new = defaulted;
        }
        if let Some(defaulted) = guard_defaults(guards, resource, &request(old, Some(new)), server).await? {
            *new = defaulted;
        }
    }
    let request = request(old, new.as_deref());
    let mut warnings = validate(resource, &request)?;
    check_protection(resource, &request, server).await?;
    warnings.extend(check_guards(guards, resource, &request, server).await?);
    Ok(warnings)
}

/// Runs the two stages that read no other object, and edits `new`.
pub fn admit_alone(resource: &Resource, old: Option<&Value>, new: &mut Value) -> Result<(), Denial> {
    if let Some(defaulted) = defaults(resource, &request(old, Some(new)))? {
        *new = defaulted;
    }
    validate(resource, &request(old, Some(new))).map(drop)
}

fn rules_for(resource: &Resource) -> Option<&'static Rules> {
    RULES.iter().find(|rules| rules.group == resource.group && rules.kind == resource.kind)
}

/// The object with its kind's defaults, if the kind has any.
pub fn defaults(resource: &Resource, request: &Request) -> Result<Option<Value>, Denial> {
    let mutate = rules_for(resource).and_then(|rules| rules.mutate);
    mutate.map(|mutate| mutate(request)).transpose().map_err(Denial::invalid)
}

/// Returns the warnings.
pub fn validate(resource: &Resource, request: &Request) -> Result<Vec<String>, Denial> {
    let rules =
        rules_for(resource).filter(|rules| rules.guards_deletion || request.operation != Operation::Delete);
    match rules.and_then(|rules| rules.validate) {
        Some(validate) => validate(request).map_err(Denial::invalid),
        None => Ok(Vec::new()),
    }
}

/// The object with the defaults that come from other objects, if there are any.
pub async fn guard_defaults(
    guards: &[Guard],
    resource: &Resource,
    request: &Request<'_>,
    server: &dyn Server,
) -> Result<Option<Value>, Denial> {
    let mut filled = None;
    for guard in guards.iter().filter(|guard| guard.applies_to(&resource.group, &resource.kind, request)) {
        let so_far = Request { object: filled.as_ref().or(request.object), ..*request };
        filled = guard.fill(&so_far, server).await?.or(filled);
    }
    Ok(filled)
}

/// Returns the warnings.
pub async fn check_guards(
    guards: &[Guard],
    resource: &Resource,
    request: &Request<'_>,
    server: &dyn Server,
) -> Result<Vec<String>, Denial> {
    let mut warnings = Vec::new();
    for guard in guards.iter().filter(|guard| guard.applies_to(&resource.group, &resource.kind, request)) {
        warnings.extend(guard.ask(request, server).await?.map_err(Denial::Invalid)?);
    }
    Ok(warnings)
}

/// Refuses the deletion of what a protected Cluster needs.
pub async fn check_protection(
    resource: &Resource,
    request: &Request<'_>,
    server: &dyn Server,
) -> Result<(), Denial> {
    let (Operation::Delete, Some(old)) = (request.operation, request.old) else { return Ok(()) };
    let object = Object::from_json(resource.clone(), old.clone()).map_err(Denial::invalid)?;
    judge_deletion(&object, server).await?.map(drop).map_err(Denial::Invalid)
}
