use keelwright_engine::ServerError;

/// Why a cluster was not brought to the state asked for.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: String },
    #[error(
        "another installation of Cluster API or of one of its providers owns the CRDs {0}. Nothing was changed. \
         Install into another cluster and `keelwright move` there, or remove that installation with its CRDs"
    )]
    AnotherInstallation(String),
    #[error(
        "this cluster is served from outside, by the Keelwright at {0}. Nothing was changed. If it is the local \
         plane, choose another cluster with --kubeconfig. Otherwise stop that process, and delete the \
         MutatingWebhookConfiguration and ValidatingWebhookConfiguration named keelwright"
    )]
    ServedFromOutside(String),
    #[error(
        "Keelwright {0} is installed, which is newer. Nothing was changed. An older release drops the fields \
         that it does not know; to accept that, add --allow-downgrade"
    )]
    Downgrade(semver::Version),
    #[error(
        "the installed controllers use the Docker socket, and would lose it. Nothing was changed. Add \
         --docker-socket, or `keelwright uninstall` first"
    )]
    NeedsDockerSocket,
    #[error(
        "it still manages the clusters {0}. Nothing was changed. Delete them, or `keelwright move` them away"
    )]
    ClustersExist(String),
    #[error("timed out waiting for {0}")]
    Timeout(String),
}

impl Error {
    pub(crate) fn server(action: impl ToString) -> impl FnOnce(ServerError) -> Self {
        move |error| Self::Request { action: action.to_string(), cause: error.to_string() }
    }

    pub(crate) fn client(action: impl ToString) -> impl FnOnce(kube::Error) -> Self {
        move |error| {
            let cause = match error {
                kube::Error::Api(status) => status.message,
                other => other.to_string(),
            };
            Self::Request { action: action.to_string(), cause }
        }
    }
}

/// The first few names, and how many more there are.
pub(crate) fn some_of(names: &[String]) -> String {
    match names.split_at_checked(5) {
        Some((shown, more)) if !more.is_empty() => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}
