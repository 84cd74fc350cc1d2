//! Why a reconcile could not observe or act.

use keelwright_client::ServerError;
use keelwright_client::redaction::without_values;
use keelwright_contract::provider::NoContract;

/// The text of an error goes into the `Waiting` condition, so it must hold no secret value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The reconcile ends without a write or a report, and runs again once the cache is filled.
    #[error("a cache is still loading")]
    Loading,
    #[error("cannot {action}: {source}")]
    Server { action: String, source: ServerError },
    #[error("{object} is malformed: {cause}")]
    Malformed { object: String, cause: String },
    #[error(transparent)]
    NoContract(#[from] NoContract),
    #[error("the workload cluster is not connected")]
    NotConnected,
    #[error("{0} took too long")]
    Deadline(String),
    #[error("{0}")]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps a controller's own error.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    pub(crate) fn server(action: impl ToString, source: ServerError) -> Self {
        let source = match source {
            ServerError::Refused { code, message } => {
                ServerError::Refused { code, message: without_values(&message) }
            }
            unanswered @ ServerError::Unanswered(_) => unanswered,
        };
        Self::Server { action: action.to_string(), source }
    }

    /// Whether other calls to the same endpoint would be likely to fail too.
    pub(crate) fn is_outage(&self) -> bool {
        use ServerError::{Refused, Unanswered};
        matches!(
            self,
            Self::Deadline(_) | Self::Server { source: Unanswered(_) | Refused { code: 429 | 503, .. }, .. }
        )
    }

    /// Whether the reconcile only acted on an outdated view, which the next reconcile corrects.
    pub(crate) fn is_stale_view(&self) -> bool {
        matches!(self, Self::Server { source: ServerError::Refused { code: 404 | 409, .. }, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_loses_the_values_that_it_quotes() {
        let message = r#"spec.password: Invalid value: "hunter2": too short"#.into();
        let error = Error::server("create Vm a", ServerError::Refused { code: 422, message });
        assert_eq!(error.to_string(), "cannot create Vm a: spec.password: Invalid value: too short");
    }
}
