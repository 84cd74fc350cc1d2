//! Why the CRDs or the webhooks could not be set up.

use keelwright_client::ServerError;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot {action}")]
    Request { action: String, source: Box<kube::Error> },
    #[error("cannot {action}")]
    Server { action: String, source: ServerError },
    #[error(transparent)]
    Listen(#[from] keelwright_listener::BindError),
    #[error("the API server did not establish the CRD {0}")]
    NotEstablished(String),
    #[error("the webhook URL {url} cannot be used: {cause}")]
    WebhookUrl { url: String, cause: String },
    #[error("cannot make the webhooks' certificates")]
    Certificates(#[from] keelwright_pki::Error),
}

impl SetupError {
    pub(crate) fn request(action: impl ToString) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Request { action: action.to_string(), source: source.into() }
    }

    pub(crate) fn server(action: impl ToString) -> impl FnOnce(ServerError) -> Self {
        move |source| Self::Server { action: action.to_string(), source }
    }
}
