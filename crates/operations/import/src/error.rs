//! Why a cluster was not imported.

use keelwright_client::ServerError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: ServerError },
    #[error("{0} cannot be read")]
    Malformed(String),
    #[error("the cluster cannot be imported, and nothing was changed:\n  {}", .0.join("\n  "))]
    Refused(Vec<String>),
}

impl Error {
    pub(crate) fn request(action: impl ToString) -> impl Fn(ServerError) -> Self {
        move |cause| Self::Request { action: action.to_string(), cause }
    }

    pub(crate) fn refused(reason: impl ToString) -> Self {
        Self::Refused(vec![reason.to_string()])
    }

    pub(crate) fn unless_empty(reasons: Vec<String>) -> Result<(), Self> {
        if reasons.is_empty() { Ok(()) } else { Err(Self::Refused(reasons)) }
    }
}
