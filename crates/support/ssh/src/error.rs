//! Why a script did not run to its end.

/// The texts hold no secret, and nothing that changes from one attempt to the next.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{server} cannot be reached over SSH: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{server} has the host key {found}, and not {expected}")]
    HostKeyChanged { server: String, expected: String, found: String },
    #[error("{server} does not accept the SSH key for the user {user}")]
    KeyRefused { server: String, user: String },
    #[error("the user {user} cannot run bash {manner} on {server}: {said}")]
    NotAllowed { server: String, user: String, manner: &'static str, said: String },
    #[error("a command failed on {server}: {said}")]
    Failed { server: String, said: String },
    #[error("what was to be sent to {server} could not be read: {cause}")]
    Input { server: String, cause: String },
    #[error("{0}")]
    UnusableKey(String),
}

impl Error {
    pub(crate) fn unreachable<E: ToString>(server: &str) -> impl Fn(E) -> Self + '_ {
        move |cause| Self::Unreachable { server: server.to_owned(), cause: cause.to_string() }
    }
}
