//! An API server's refusals, with kube-apiserver's codes and wording.

use keelwright_client::ServerError;
use keelwright_object::Resource;
use serde_json::{Value, json};

/// A request that was refused, and so changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    reason: &'static str,
    message: String,
    /// What a disruption budget adds to the message.
    budget_cause: Option<String>,
}

impl Refusal {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl ToString) -> Self {
        Self { code, reason, message: message.to_string(), budget_cause: None }
    }

    pub(crate) fn bad_request(message: impl ToString) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource")
    }

    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{} {name:?} not found", qualified(&resource.plural, resource)))
    }

    pub(crate) fn already_exists(resource: &Resource, name: &str) -> Self {
        let plural = qualified(&resource.plural, resource);
        Self::new(409, "AlreadyExists", format!("{plural} {name:?} already exists"))
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, cause: &str) -> Self {
        let plural = qualified(&resource.plural, resource);
        Self::new(409, "Conflict", format!("Operation cannot be fulfilled on {plural} {name:?}: {cause}"))
    }

    pub(crate) fn invalid(resource: &Resource, name: &str, cause: &str) -> Self {
        Self::new(
            422,
            "Invalid",
            format!("{} {name:?} is invalid: {cause}", qualified(&resource.kind, resource)),
        )
    }

    pub(crate) fn too_large(what: &str, limit: usize) -> Self {
        Self::new(413, "RequestEntityTooLarge", format!("{what} may have at most {limit} bytes"))
    }

    pub(crate) fn budget(cause: String) -> Self {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        Self { budget_cause: Some(cause), ..Self::new(429, "TooManyRequests", message) }
    }

    pub(crate) fn internal(message: impl ToString) -> Self {
        Self::new(500, "InternalError", message)
    }

    /// The `Status` object that carries this refusal over HTTP.
    pub(crate) fn status(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code, "reason": self.reason, "message": self.message,
        });
        if let Some(cause) = &self.budget_cause {
            status["details"] = json!({ "causes": [{ "reason": "DisruptionBudget", "message": cause }] });
        }
        status
    }
}

fn qualified(name: &str, resource: &Resource) -> String {
    if resource.group.is_empty() { name.to_owned() } else { format!("{name}.{}", resource.group) }
}

impl From<Refusal> for ServerError {
    fn from(Refusal { code, message, .. }: Refusal) -> Self {
        Self::Refused { code, message }
    }
}
