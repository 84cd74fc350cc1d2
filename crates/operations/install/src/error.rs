use keelwright_client::ServerError;

/// Why a cluster was not brought to the state asked for.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Request { action: String, cause: String },
    #[error(
        "another installation of Cluster API or of one of its providers owns the CRDs {0}. Nothing was changed. \
         They lack the label cluster.x-k8s.io/provider of a provider that Keelwright takes over from, or were handed \
         back. Install into another cluster and `keelwright move` there, or remove that installation with its CRDs"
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
    #[error(
        "Cluster API's controllers still run: {0}. Nothing was changed. Stop them, as with `kubectl scale deployment \
         NAME --namespace NAMESPACE --replicas 0`, and keep any GitOps tool or operator from starting them again"
    )]
    StillRunning(String),
    #[error(
        "Keelwright does not support all that is in use. Nothing was changed. Do without what is listed above, or \
         accept the loss with --allow-unsupported"
    )]
    Unsupported,
    #[error(
        "the CRD {crd} may have objects stored as {version}, which Keelwright does not serve. Nothing was changed. \
         If that version is old, upgrade the provider with clusterctl first"
    )]
    UnknownStoredVersion { crd: String, version: String },
    #[error(
        "Cluster API's {0} is still there. Nothing was changed. To take over, add --webhook-url or use \
         `keelwright install`. To run beside it, name other controllers with --controllers"
    )]
    WebhooksNeeded(String),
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
