//! Keeps the API server trusting this process's certificate.
//!
//! Replicas never talk to each other. When the authorities change, each adds the new ones to the `caBundle`s
//! at once, serves a certificate from them a little later, and drops the old ones only well after that. So
//! at every moment the bundle covers what any replica serves.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{ready, try_join_all};
use futures::stream::select_all;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::authority::Authorities;
use super::registration::{AUTHORITY_SECRET, NAME};
use crate::object::to_json;
use crate::{
    Change, Key, KubeServer, Part, Resource, SYSTEM_NAMESPACE, Scope, Server, ServerError, SetupError,
};

/// How long API servers get to learn of a new authority before it signs.
const SETTLING: Duration = Duration::from_secs(5);
/// How long other replicas get to leave an old authority.
const OVERLAP: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_hours(1);
const RETRY: Duration = Duration::from_secs(1);
const PUBLISH_DEADLINE: Duration = Duration::from_mins(1);

pub(super) struct Trust {
    client: Client,
    server: KubeServer,
    host: String,
    client_ca: Option<String>,
    /// The authorities' certificates that were last published, and since when.
    published: (Vec<String>, Instant),
}

/// What one look at the API server found and left.
struct Publication {
    authorities: Authorities,
    /// Whether this look added to a bundle that was already in use.
    extended_a_bundle: bool,
    sources: Vec<Source>,
}

/// One object, and the resource version at which it was read.
struct Source {
    resource: Resource,
    scope: Scope,
    version: String,
}

impl Trust {
    pub(super) fn new(client: Client, host: String, client_ca: Option<String>) -> Self {
        let server = KubeServer::new(client.clone());
        Self { client, server, host, client_ca, published: (Vec::new(), Instant::now()) }
    }

    /// The first certificate, once the API server has been told to trust it.
    pub(super) async fn establish(&mut self) -> Result<TlsAcceptor, SetupError> {
        let publication = self.publish().await?;
        if publication.extended_a_bundle {
            sleep(SETTLING).await;
        }
        self.issue(&publication.authorities)
    }

    pub(super) async fn maintain(mut self, tls: watch::Sender<TlsAcceptor>) -> Infallible {
        let mut issued = (self.published.0.clone(), Instant::now());
        loop {
            if let Err(error) = self.refresh(&tls, &mut issued).await {
                let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
                tracing::warn!(
                    "the webhooks' certificates are not kept up: {error}{}",
                    cause.unwrap_or_default()
                );
                sleep(RETRY).await;
            }
        }
    }

    /// Does what is due, and waits until more may be.
    async fn refresh(
        &mut self,
        tls: &watch::Sender<TlsAcceptor>,
        issued: &mut (Vec<String>, Instant),
    ) -> Result<(), SetupError> {
        let began = Instant::now();
        let Publication { authorities, sources, .. } = self.publish().await?;
        let (certificates, since) = &self.published;
        if began >= *since + SETTLING && (issued.0 != *certificates || began >= issued.1 + RENEWAL) {
            tls.send_replace(self.issue(&authorities)?);
            *issued = (certificates.clone(), began);
        }
        let moments = [*since + SETTLING, *since + OVERLAP, issued.1 + RENEWAL];
        let next = moments.into_iter().filter(|moment| *moment > began).min().unwrap_or(began);
        timeout_at(next, self.any_changes(&sources)).await.unwrap_or(Ok(()))
    }

    fn issue(&self, authorities: &Authorities) -> Result<TlsAcceptor, SetupError> {
        let identity = authorities.issue(&self.host, Timestamp::now())?;
        Ok(Arc::new(keelwright_pki::server_config(&identity, self.client_ca.as_deref())?).into())
    }

    async fn publish(&mut self) -> Result<Publication, SetupError> {
        let attempts = async {
            loop {
                match self.try_to_publish().await {
                    // Another replica was quicker.
                    Err(SetupError::Server { source: ServerError::Refused { code: 409, .. }, .. }) => {}
                    outcome => return outcome,
                }
            }
        };
        let late = |_| {
            SetupError::server("publish the webhooks' authority")(ServerError::Unanswered("no answer".into()))
        };
        let publication = timeout(PUBLISH_DEADLINE, attempts).await.map_err(late)??;
        let certificates = publication.authorities.certificates();
        if self.published.0 != certificates {
            self.published = (certificates, Instant::now());
        }
        Ok(publication)
    }

    /// The configurations are read before the Secret and written conditionally, so that an outdated view of
    /// the Secret cannot take out an authority that another replica has just put in.
    async fn try_to_publish(&self) -> Result<Publication, SetupError> {
        let configurations = [
            self.read(Resource::of::<ValidatingWebhookConfiguration>(), None, NAME).await?,
            self.read(Resource::of::<MutatingWebhookConfiguration>(), None, NAME).await?,
        ];
        let (secret, _) =
            self.read(Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), AUTHORITY_SECRET).await?;
        let authorities = Authorities::ensure(&self.client, Timestamp::now()).await?;
        let own = authorities.certificates();
        let keeps_others = self.published.0 != own || self.published.1.elapsed() < OVERLAP;

        let mut publication = Publication { authorities, extended_a_bundle: false, sources: vec![secret] };
        for (source, configuration) in configurations {
            let mut hooks = configuration["webhooks"].clone();
            for hook in hooks.as_array_mut().into_iter().flatten() {
                let live = ByteString::deserialize(&hook["clientConfig"]["caBundle"]).unwrap_or_default().0;
                let live = String::from_utf8_lossy(&live);
                let wanted = bundle(if keeps_others { &live } else { "" }, &own);
                publication.extended_a_bundle |= !live.is_empty() && wanted != live;
                hook["clientConfig"]["caBundle"] = to_json(&ByteString(wanted.into()));
            }
            if hooks != configuration["webhooks"] {
                let version = &configuration["metadata"]["resourceVersion"];
                let patch = json!({ "metadata": { "resourceVersion": version }, "webhooks": hooks });
                let written =
                    self.server.patch(&source.resource, &Key::new("", NAME), Part::Main, &patch).await;
                written.map_err(SetupError::server(format!("write {} {NAME}", source.resource.kind)))?;
            }
            publication.sources.push(source);
        }
        Ok(publication)
    }

    /// Null if the object is absent. A list, unlike the object, has a version from which a watch can start.
    async fn read(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<(Source, Value), SetupError> {
        let (namespace, fields) = (namespace.map(str::to_owned), Some(format!("metadata.name={name}")));
        let scope = Scope { namespace, fields, ..Scope::default() };
        let page = self.server.list(&resource, &scope, None).await;
        let mut page = page.map_err(SetupError::server(format!("read {} {name}", resource.kind)))?;
        Ok((Source { resource, scope, version: page.resource_version }, page.items.pop().unwrap_or_default()))
    }

    /// Returns when a source has changed, or may have.
    async fn any_changes(&self, sources: &[Source]) -> Result<(), SetupError> {
        let began = Instant::now();
        let watches =
            sources.iter().map(|source| self.server.watch(&source.resource, &source.scope, &source.version));
        let watches =
            try_join_all(watches).await.map_err(SetupError::server("watch the webhooks' objects"))?;
        let until_ended = watches.into_iter().map(|changes| {
            let news = changes.filter(|change| ready(!matches!(change, Ok(Change::Bookmark(_)))));
            news.map(drop).chain(futures::stream::iter([()]))
        });
        select_all(until_ended).next().await;
        // Neither a watch that ends at once nor a writer that undoes ours may make us spin.
        sleep_until(began + RETRY).await;
        Ok(())
    }
}

/// `kept`, followed by those of `own` that it lacks.
fn bundle(kept: &str, own: &[String]) -> String {
    let mut bundle = kept.to_owned();
    for certificate in own.iter().filter(|certificate| !kept.contains(*certificate)) {
        if !bundle.is_empty() && !bundle.ends_with('\n') {
            bundle.push('\n');
        }
        bundle.push_str(certificate);
    }
    bundle
}

#[cfg(test)]
mod tests {
    use super::bundle;

    #[test]
    fn a_bundle_changes_only_to_gain_what_it_lacks() {
        let own = ["new\n".to_owned()];
        assert_eq!(bundle("", &own), "new\n");
        assert_eq!(bundle("old", &own), "old\nnew\n");
        assert_eq!(bundle("new\nold\n", &own), "new\nold\n");
    }
}
