//! The warnings that admission sends with an answer, which the Kubernetes client does not pass on.

use std::sync::mpsc::{self, Receiver};

use http::header::WARNING;
use kube::Client;

/// A client that also puts each answer's warnings into the receiver.
pub(super) fn collecting(client: Client) -> (Client, Receiver<String>) {
    let (sender, receiver) = mpsc::channel();
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let (client, sender) = (client.clone(), sender.clone());
        async move {
            let response = client.send(request).await?;
            for warning in response.headers().get_all(WARNING).iter().filter_map(text) {
                let _ = sender.send(warning);
            }
            Ok::<_, kube::Error>(response)
        }
    });
    (Client::new(service, namespace), receiver)
}

/// An API server sends `299 - "TEXT"`. It escapes only quotes and backslashes there, as JSON does.
fn text(header: &http::HeaderValue) -> Option<String> {
    serde_json::from_slice(header.as_bytes().strip_prefix(b"299 - ")?).ok()
}
