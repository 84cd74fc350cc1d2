use std::io;

/// Why Docker cannot be used, or an image cannot be built.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Docker at {address}: {reason}. {remedy}")]
    NoDocker { address: String, reason: String, remedy: &'static str },
    #[error(
        "this host cannot reach the networks of {0}, so no cluster in it would answer. Install Docker Engine, run it \
         as root, and point DOCKER_HOST at its socket"
    )]
    UnreachableNetworks(&'static str),
    #[error("Docker cannot {action}: {reason}")]
    Docker { action: String, reason: String },
    #[error(transparent)]
    Download(#[from] keelwright_downloads::Error),
    #[error(
        "cannot download Debian's packages for the node image; check the network and apt's proxy settings, \
         then try again. apt said:\n{output}"
    )]
    Packages { output: String },
    #[error(
        "the node image needs Debian's packages, but on this host {host}, and {container}. \
         Check the network, or `docker load` that image, then try again"
    )]
    NoPackageSource { host: String, container: Box<Error> },
    #[error("cannot {action} for the node image: {reason}")]
    Io { action: &'static str, reason: io::Error },
    #[error("cannot pack this program into an image: {0}")]
    Pack(io::Error),
}

impl Error {
    /// For `map_err` on a call to Docker. `action` completes "Docker cannot ...".
    pub fn docker(action: impl Into<String>) -> impl FnOnce(bollard::errors::Error) -> Self {
        move |error| Self::Docker { action: action.into(), reason: root_cause(&error) }
    }

    pub(crate) fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |reason| Self::Io { action, reason }
    }
}

/// The part of a client error that tells a user something.
pub(crate) fn root_cause(error: &bollard::errors::Error) -> String {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    if let DockerResponseServerError { message, .. } | DockerStreamError { error: message } = error {
        return message.trim().to_owned();
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
