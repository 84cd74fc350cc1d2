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
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, WebhookClientConfig,
};
use keelwright_client::{KubeServer, Part, Scope, Server, ServerError, WatchEvent};
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE};
use keelwright_conversion::CONVERTED_LABEL;
use keelwright_object::json::{merge_patch, to_json};
use keelwright_object::{Key, Resource};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use crate::SetupError;
use crate::authority::Authorities;
use crate::registration::{AUTHORITY_SECRET, NAME};

/// How long API servers get to learn of a new authority before it signs.
const SETTLING: Duration = Duration::from_secs(5);
/// How long other replicas get to leave an old authority.
const OVERLAP: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_hours(1);
const RETRY: Duration = Duration::from_secs(1);
const PUBLISH_DEADLINE: Duration = Duration::from_mins(1);

pub(crate) struct Trust {
    client: Client,
    server: KubeServer,
    host: String,
    converter: WebhookClientConfig,
    client_ca: Option<String>,
    /// Their CRDs may still have our label, from before they were left out.
    left_out: LeftOut,
    /// The authorities that were last published.
    published: AuthoritiesInUse,
}

struct AuthoritiesInUse {
    certificates: Vec<String>,
    since: Instant,
}

impl AuthoritiesInUse {
    fn from_now(certificates: Vec<String>) -> Self {
        Self { certificates, since: Instant::now() }
    }
}

/// The result of bringing the `caBundle`s up to date.
struct Publication {
    authorities: Authorities,
    /// Whether it added an authority to a bundle that was already in use.
    extended_a_bundle: bool,
    sources: Vec<Source>,
}

/// Some objects, and the resource version at which they were read.
struct Source {
    resource: Resource,
    scope: Scope,
    version: String,
}

impl Trust {
    pub(crate) fn new(
        client: Client,
        host: String,
        converter: WebhookClientConfig,
        client_ca: Option<String>,
        left_out: LeftOut,
    ) -> Self {
        let server = KubeServer::new(client.clone());
        Self {
            client,
            server,
            host,
            converter,
            client_ca,
            left_out,
            published: AuthoritiesInUse::from_now(Vec::new()),
        }
    }

    /// The first certificate, once the API server has been told to trust it.
    pub(crate) async fn establish(&mut self) -> Result<TlsAcceptor, SetupError> {
        let publication = self.publish().await?;
        if publication.extended_a_bundle {
            sleep(SETTLING).await;
        }
        self.issue(&publication.authorities)
    }

    pub(crate) async fn maintain(mut self, tls: watch::Sender<TlsAcceptor>) -> Infallible {
        let mut issued = AuthoritiesInUse::from_now(self.published.certificates.clone());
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
        issued: &mut AuthoritiesInUse,
    ) -> Result<(), SetupError> {
        let began = Instant::now();
        let Publication { authorities, sources, .. } = self.publish().await?;
        let AuthoritiesInUse { certificates, since } = &self.published;
        if began >= *since + SETTLING
            && (issued.certificates != *certificates || began >= issued.since + RENEWAL)
        {
            tls.send_replace(self.issue(&authorities)?);
            *issued = AuthoritiesInUse { certificates: certificates.clone(), since: began };
        }
        let moments = [*since + SETTLING, *since + OVERLAP, issued.since + RENEWAL];
        let next = moments.into_iter().filter(|moment| *moment > began).min().unwrap_or(began);
        timeout_at(next, self.any_changes(&sources)).await.unwrap_or(Ok(()))
    }

    fn issue(&self, authorities: &Authorities) -> Result<TlsAcceptor, SetupError> {
        let identity = authorities.issue(&self.host, Timestamp::now())?;
        let config = match &self.client_ca {
            Some(client_ca) => keelwright_pki::server_config_open_to_anonymous(&identity, client_ca),
            None => keelwright_pki::server_config(&identity, None),
        };
        Ok(Arc::new(config?).into())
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
        if self.published.certificates != certificates {
            self.published = AuthoritiesInUse::from_now(certificates);
        }
        Ok(publication)
    }

    /// The holders of bundles are read before the Secret and written conditionally, so that an outdated view of
    /// the Secret cannot take out an authority that another replica has just put in.
    async fn try_to_publish(&self) -> Result<Publication, SetupError> {
        let named = |name: &str| Scope { fields: Some(format!("metadata.name={name}")), ..Scope::default() };
        let holders = [
            self.read(Resource::of::<ValidatingWebhookConfiguration>(), named(NAME)).await?,
            self.read(Resource::of::<MutatingWebhookConfiguration>(), named(NAME)).await?,
            self.read_converted_crds().await?,
        ];
        let secret = Scope { namespace: Some(SYSTEM_NAMESPACE.into()), ..named(AUTHORITY_SECRET) };
        let (secret, _) = self.read(Resource::of::<Secret>(), secret).await?;
        let authorities = Authorities::ensure(&self.client, Timestamp::now()).await?;
        let own = authorities.certificates();
        let keeps_others = self.published.certificates != own || self.published.since.elapsed() < OVERLAP;

        let mut publication = Publication { authorities, extended_a_bundle: false, sources: vec![secret] };
        for (source, objects) in holders {
            let mut bundle_for = |client: &Value| {
                let live = ByteString::deserialize(&client["caBundle"]).unwrap_or_default().0;
                let live = String::from_utf8_lossy(&live);
                let wanted = bundle(if keeps_others { &live } else { "" }, &own);
                publication.extended_a_bundle |= !live.is_empty() && wanted != live;
                to_json(&ByteString(wanted.into()))
            };
            let patches = objects.iter().filter_map(|object| {
                let mut patch = if source.resource.is::<CustomResourceDefinition>() {
                    self.patch_for_crd(object, &mut bundle_for)?
                } else {
                    patch_for_configuration(object, &mut bundle_for)?
                };
                patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
                Some((Key::new("", object["metadata"]["name"].as_str()?), patch))
            });
            for (key, patch) in patches.collect::<Vec<_>>() {
                let written = self.server.patch(&source.resource, &key, Part::Main, &patch).await;
                written.map_err(SetupError::server(format!("write {} {key}", source.resource.kind)))?;
            }
            publication.sources.push(source);
        }
        Ok(publication)
    }

    /// It also sets the destination, since CRDs that were applied by hand name an installation's Service.
    fn patch_for_crd(&self, crd: &Value, bundle_for: &mut impl FnMut(&Value) -> Value) -> Option<Value> {
        crd["metadata"]["name"].as_str().filter(|name| !self.left_out.has(name))?;
        let live = crd.pointer("/spec/conversion/webhook/clientConfig")?;
        let mut wanted = to_json(&self.converter);
        wanted["caBundle"] = bundle_for(live);
        Some(
            json!({ "spec": { "conversion": { "webhook": { "clientConfig": merge_patch(live, &wanted)? } } } }),
        )
    }

    /// A list, unlike an object, has a version from which a watch can start. These fit on one page.
    async fn read(&self, resource: Resource, scope: Scope) -> Result<(Source, Vec<Value>), SetupError> {
        let page = self.server.list(&resource, &scope, None).await;
        let page = page.map_err(SetupError::server(format!("read the webhooks' {}", resource.plural)))?;
        Ok((Source { resource, scope, version: page.resource_version }, page.items))
    }

    /// One at a time, and without their schemas, which together take tens of megabytes.
    async fn read_converted_crds(&self) -> Result<(Source, Vec<Value>), SetupError> {
        let scope = Scope { labels: Some(CONVERTED_LABEL.into()), metadata_only: true, ..Scope::default() };
        let (source, listed) = self.read(Resource::of::<CustomResourceDefinition>(), scope).await?;
        let mut crds = Vec::new();
        for name in listed.iter().filter_map(|crd| crd["metadata"]["name"].as_str()) {
            let crd = self.server.get(&source.resource, &Key::new("", name)).await;
            let crd = crd.map_err(SetupError::server(format!("read the CRD {name}")))?;
            let is_still_ours = |crd: &Value| crd["metadata"]["labels"].get(CONVERTED_LABEL).is_some();
            crds.extend(crd.filter(is_still_ours).map(|crd| {
                json!({ "metadata": crd["metadata"], "spec": { "conversion": crd["spec"]["conversion"] } })
            }));
        }
        Ok((source, crds))
    }

    /// Returns when a source has changed, or may have.
    async fn any_changes(&self, sources: &[Source]) -> Result<(), SetupError> {
        let began = Instant::now();
        let watches =
            sources.iter().map(|source| self.server.watch(&source.resource, &source.scope, &source.version));
        let watches =
            try_join_all(watches).await.map_err(SetupError::server("watch the webhooks' objects"))?;
        let until_ended = watches.into_iter().map(|changes| {
            let events = changes.filter(|change| ready(!matches!(change, Ok(WatchEvent::Bookmark(_)))));
            events.map(drop).chain(futures::stream::iter([()]))
        });
        select_all(until_ended).next().await;
        // Neither a watch that ends at once nor a writer that undoes ours may make us spin.
        sleep_until(began + RETRY).await;
        Ok(())
    }
}

fn patch_for_configuration(
    configuration: &Value,
    bundle_for: &mut impl FnMut(&Value) -> Value,
) -> Option<Value> {
    let mut hooks = configuration["webhooks"].clone();
    for hook in hooks.as_array_mut().into_iter().flatten() {
        hook["clientConfig"]["caBundle"] = bundle_for(&hook["clientConfig"]);
    }
    (hooks != configuration["webhooks"]).then(|| json!({ "webhooks": hooks }))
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
