//! What can only be asked once an object is rendered.

use std::fmt;

use keelwright_client::ServerError;
use keelwright_client::redaction::without_values;
use keelwright_engine::{Caller, Endpoint, Error, Intent, Question};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::title;

/// The object that has a rendered one's name, if there is any.
pub(super) struct Lookup(pub(super) Resource, pub(super) Key);

impl Question for Lookup {
    type Answer = Option<Object>;

    fn endpoint(&self) -> Option<Endpoint> {
        None
    }

    async fn call(&self, caller: &Caller<'_>) -> Result<Self::Answer, Error> {
        caller.custom(&self.0, &self.1).await
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "look for {} {} of {}", self.0.kind, self.1, self.0.api_version())
    }
}

/// What the API server would store.
pub(super) struct DryRun(pub(super) Intent);

/// The API server would not store an object.
#[derive(Debug, thiserror::Error)]
#[error("The API server refuses {object}: {cause}")]
pub(super) struct Rejection {
    object: String,
    /// Without the values that the server quoted, which may be secrets.
    cause: String,
}

impl Question for DryRun {
    type Answer = Result<Object, Rejection>;

    /// A dry run waits for the webhooks of its kind, and those of one provider may be slow.
    fn endpoint(&self) -> Option<Endpoint> {
        let Resource { kind, group, .. } = &self.0.object().resource;
        Some(Endpoint(format!("dry runs of {kind}.{group}")))
    }

    fn key(&self) -> String {
        format!("{} {}", self.0.object().name(), self.0.spec_digest())
    }

    async fn call(&self, caller: &Caller<'_>) -> Result<Self::Answer, Error> {
        let answer = match caller.dry_run(&self.0).await {
            // An unknown or mistyped field comes back as an internal error, which only its message tells from others.
            Err(Error::Server { source: ServerError::Refused { code: 500, message }, .. })
                if message.contains("failed to create typed patch object") =>
            {
                Err(message)
            }
            answer => answer?,
        };
        Ok(answer.map_err(|why| Rejection { object: title(self.0.object()), cause: without_values(&why) }))
    }
}

impl fmt::Display for DryRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "try out {}", title(self.0.object()))
    }
}
