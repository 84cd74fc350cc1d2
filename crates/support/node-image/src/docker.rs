//! Reaching Docker, and the calls that both the builder and the Docker backend make.

use bollard::Docker;
use bollard::errors::Error as ClientError;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;

use crate::Error;
use crate::error::root_cause;

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

/// Connects to the engine at `DOCKER_HOST`, or at the default socket, in an API version that it speaks.
pub async fn connect() -> Result<Docker, Error> {
    let address = std::env::var("DOCKER_HOST").ok().filter(|address| !address.is_empty());
    connect_to(address.as_deref().unwrap_or(DEFAULT_ADDRESS)).await
}

async fn connect_to(address: &str) -> Result<Docker, Error> {
    let attempt = async { Docker::connect_with_host(address)?.negotiate_version().await };
    attempt.await.map_err(|error| {
        let reason = root_cause(&error);
        let remedy = match error {
            ClientError::UnsupportedURISchemeError { .. } => "Set DOCKER_HOST to a unix:// or tcp:// address",
            _ if reason.contains("Permission denied") => "Add your user to the docker group and log in again",
            _ => "Install and start Docker Engine, or point DOCKER_HOST at its socket",
        };
        Error::NoDocker { address: address.to_owned(), reason, remedy }
    })
}

/// Turns Docker's "no such object" into `None`.
pub fn found<T>(reply: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match reply {
        Err(ClientError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        reply => reply.map(Some),
    }
}

/// Pulls `image` unless Docker has it.
pub async fn pull(docker: &Docker, image: &str) -> Result<(), Error> {
    let pulled = async {
        if found(docker.inspect_image(image).await)?.is_some() {
            return Ok(());
        }
        let options = CreateImageOptions { from_image: Some(with_tag(image)), ..Default::default() };
        docker.create_image(Some(options), None, None).try_for_each(|_| async { Ok(()) }).await
    };
    pulled.await.map_err(Error::docker(format!("pull the image {image}")))
}

/// Given a name with no tag, the Engine API pulls every tag.
fn with_tag(image: &str) -> String {
    let last = image.rsplit('/').next().unwrap_or(image);
    if last.contains(':') { image.to_owned() } else { format!("{image}:latest") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_missing_or_dead_socket_is_named_with_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        drop(std::os::unix::net::UnixListener::bind(folder.path().join("dead")).unwrap());
        for socket in ["missing", "dead"] {
            let address = format!("unix://{}/{socket}", folder.path().display());
            let message = connect_to(&address).await.unwrap_err().to_string();
            assert!(message.starts_with(&format!("cannot reach Docker at {address}: ")), "{message}");
            assert!(message.contains("start Docker Engine"), "{message}");
        }
    }

    #[test]
    fn only_an_untagged_name_means_latest() {
        assert_eq!(with_tag("images.example:5000/node"), "images.example:5000/node:latest");
        assert_eq!(with_tag("kindest/node:v1.34.0"), "kindest/node:v1.34.0");
        assert_eq!(with_tag("node@sha256:00"), "node@sha256:00");
    }
}
