//! Reading all that the checks need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_admission::registration::GROUPS;
use keelwright_api::labels;
use keelwright_api::openstack::OpenStackCluster;
use keelwright_client::{Connector, Scope, Server, ServerError};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_engine::{Clock, kubeconfig};
use keelwright_object::{ApiObject, Key, Object, Resource};

use crate::index::Index;

#[derive(Debug, thiserror::Error)]
#[error("cannot list the CustomResourceDefinitions")]
pub struct Error(#[from] ServerError);

/// What a survey may read besides the management cluster.
pub struct Reach<'a> {
    pub openstack: bool,
    pub workloads: Option<&'a dyn Connector>,
    pub clock: Clock,
}

#[derive(Default)]
pub struct Survey {
    /// What could not be looked at from this machine, which says nothing about its health.
    pub notes: Vec<String>,
    pub(crate) now: Timestamp,
    /// Those of Cluster API's kinds and its providers'.
    pub(crate) objects: Vec<Object>,
    pub(crate) index: OnceLock<Index>,
    /// The kinds whose objects could be read.
    pub(crate) kinds: Vec<Resource>,
    /// The name of every Secret, if those could be read. A key pair that the user supplied has no label.
    pub(crate) secrets: Option<BTreeSet<Key>>,
    /// By Cluster, without their status.
    pub(crate) nodes: BTreeMap<Key, Vec<Object>>,
    pub(crate) earlier: FirstRead,
    /// When the certificate in each of the clusters' Secrets ends. No key is kept.
    pub(crate) expiries: Vec<(Key, Timestamp)>,
    pub(crate) journal: Option<Object>,
    /// The cloud's resources that are marked as ours: the identity in the mark, and a description.
    pub(crate) marked: Vec<(String, String)>,
    pub(crate) unread: Vec<Unread>,
}

/// What is kept of the first of the two reads.
#[derive(Default)]
pub(crate) struct FirstRead {
    /// How long before the second it was.
    pub(crate) interval: Duration,
    /// By UID.
    pub(crate) generations: BTreeMap<String, i64>,
}

/// Something that could not be read.
pub(crate) struct Unread {
    /// The kind's plural. `None` for an OpenStack project.
    pub(crate) plural: Option<String>,
    pub(crate) cause: String,
}

impl Unread {
    pub(crate) fn subject(&self) -> String {
        match &self.plural {
            Some(plural) => format!("The {plural}"),
            None => "An OpenStack project".into(),
        }
    }
}

impl Survey {
    /// Reads twice, `interval` apart, to see what keeps changing.
    pub async fn take(server: Arc<dyn Server>, interval: Duration, reach: Reach<'_>) -> Result<Self, Error> {
        let mut survey = Self::default();
        let kinds = kinds(&*server).await?;
        let start = tokio::time::Instant::now();
        let names_only = Scope { metadata_only: true, ..Scope::default() };
        let mut uses_openstack = false;
        for kind in &kinds {
            // The second read reports a failure.
            for object in list(&*server, kind, &names_only).await.unwrap_or_default() {
                survey
                    .earlier
                    .generations
                    .insert(object.uid().into(), object.metadata.generation.unwrap_or_default());
                uses_openstack |=
                    kind.kind.starts_with("OpenStack") && object.annotation(STATE_ANNOTATION).is_some();
            }
        }
        // An object is stored before its resources are made, so the cloud must be read before the objects.
        if reach.openstack && uses_openstack && kinds.contains(&Resource::of::<OpenStackCluster>()) {
            survey.read_cloud(server.clone()).await;
        }
        if let Some(connector) = reach.workloads {
            survey.read_nodes(&*server, connector).await;
        }
        tokio::time::sleep_until(start + interval).await;
        survey.earlier.interval = start.elapsed();
        for kind in &kinds {
            if let Some(objects) = survey.read(&*server, kind, &Scope::default()).await {
                survey.objects.extend(objects);
                survey.kinds.push(kind.clone());
            }
        }

        let of_clusters = Scope { labels: Some(labels::CLUSTER_NAME.into()), ..Scope::default() };
        for secret in survey.read(&*server, &Resource::of::<Secret>(), &of_clusters).await.unwrap_or_default()
        {
            let expiry = secret.parse().ok().and_then(|secret| kubeconfig::expiry(&secret));
            survey.expiries.extend(expiry.map(|expiry| (secret.key(), expiry)));
        }
        let secrets = list(&*server, &Resource::of::<Secret>(), &names_only).await;
        survey.secrets = secrets.ok().map(|all| all.iter().map(Object::key).collect());
        let resource = Resource::of::<ConfigMap>();
        let scope = Scope::named(keelwright_transfer::journal_key());
        survey.journal = survey.read(&*server, &resource, &scope).await.and_then(|mut all| all.pop());
        survey.now = reach.clock.now();
        if let Some(connector) = reach.workloads {
            survey.confirm_nodes(&*server, connector).await;
        }
        Ok(survey)
    }

    pub(crate) fn has_lasted(&self, since: Option<&Time>, span: SignedDuration) -> bool {
        since.is_some_and(|since| self.now.duration_since(since.0) > span)
    }

    /// Whether a kind whose plural starts with `prefix` could not be read.
    pub(crate) fn has_unread_kind(&self, prefix: &str) -> bool {
        self.unread
            .iter()
            .filter_map(|unread| unread.plural.as_ref())
            .any(|plural| plural.starts_with(prefix))
    }

    pub(crate) fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.objects))
    }

    async fn read(&mut self, server: &dyn Server, kind: &Resource, scope: &Scope) -> Option<Vec<Object>> {
        let objects = list(server, kind, scope).await;
        objects
            .map_err(|cause| {
                self.unread.push(Unread { plural: Some(kind.plural.to_string()), cause: cause.to_string() })
            })
            .ok()
    }

    async fn read_cloud(&mut self, server: Arc<dyn Server>) {
        let failures = match keelwright_provider_openstack::list_marked_resources(server).await {
            Ok(found) => {
                self.marked = found.marked;
                found.failures.into_iter().collect()
            }
            Err(error) => vec![error.to_string()],
        };
        self.unread.extend(failures.into_iter().map(|cause| Unread { plural: None, cause }));
    }
}

/// Each at its stored version, which needs no conversion webhook.
async fn kinds(server: &dyn Server) -> Result<Vec<Resource>, ServerError> {
    let crds = list(server, &Resource::of::<CustomResourceDefinition>(), &Scope::default()).await?;
    let of_providers = crds.iter().filter(|crd| {
        let contracts = [labels::CONTRACT_V1BETA1, labels::CONTRACT_V1BETA2];
        GROUPS.iter().any(|group| crd.body["spec"]["group"] == *group)
            || contracts.iter().any(|label| crd.label(label).is_some())
    });

    Ok(of_providers.filter_map(Resource::stored_by).collect())
}

pub(crate) async fn list(
    server: &dyn Server,
    kind: &Resource,
    scope: &Scope,
) -> Result<Vec<Object>, ServerError> {
    let parse = |json| {
        // The parser would quote a Secret's value.
        let malformed = |_| ServerError::Unanswered("the server sent a malformed object".into());
        let mut object = Object::from_json(kind.clone(), json).map_err(malformed)?;
        object.metadata.managed_fields.iter_mut().flatten().for_each(|entry| entry.fields_v1 = None);
        Ok(object)
    };
    server.list_all(kind, scope).await?.into_iter().map(parse).collect()
}
