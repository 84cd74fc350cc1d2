//! Reading all that the checks need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::registration::GROUPS;
use keelwright_api::labels;
use keelwright_api::openstack::OpenStackCluster;
use keelwright_client::{Connector, Scope, Server, ServerError};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_engine::{Clock, kubeconfig};
use keelwright_object::{ApiObject, Key, Object, Resource};

use crate::clusters::Index;

#[derive(Debug, thiserror::Error)]
#[error("cannot list the CustomResourceDefinitions")]
pub struct Error(#[from] ServerError);

/// What a survey may ask beside the management cluster.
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
    /// How long the two looks were apart, and each object's generation at the first, by its UID.
    pub(crate) earlier: (Duration, BTreeMap<String, i64>),
    /// When the certificate in each of the clusters' Secrets ends. No key is kept.
    pub(crate) expiries: Vec<(Key, Timestamp)>,
    pub(crate) journal: Option<Object>,
    /// The cloud's resources that bear a mark, each after the identity in it.
    pub(crate) marked: Vec<(String, String)>,
    /// What could not be read, and why.
    pub(crate) unread: Vec<(String, String)>,
}

impl Survey {
    /// Looks twice, `interval` apart, to see what keeps changing.
    pub async fn take(server: Arc<dyn Server>, interval: Duration, reach: Reach<'_>) -> Result<Self, Error> {
        let (mut survey, kinds) = (Self::default(), kinds(&*server).await?);
        let start = tokio::time::Instant::now();
        let names_only = Scope { metadata_only: true, ..Scope::default() };
        let mut uses_openstack = false;
        for kind in &kinds {
            // The second look reports a failure.
            for object in list(&*server, kind, &names_only).await.unwrap_or_default() {
                survey.earlier.1.insert(object.uid().into(), object.metadata.generation.unwrap_or_default());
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
        survey.earlier.0 = start.elapsed();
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
        let (resource, scope) =
            (Resource::of::<ConfigMap>(), Scope::named(keelwright_transfer::journal_key()));
        survey.journal = survey.read(&*server, &resource, &scope).await.and_then(|mut all| all.pop());
        survey.now = reach.clock.now();
        if let Some(connector) = reach.workloads {
            survey.confirm_nodes(&*server, connector).await;
        }
        Ok(survey)
    }

    async fn read(&mut self, server: &dyn Server, kind: &Resource, scope: &Scope) -> Option<Vec<Object>> {
        let objects = list(server, kind, scope).await;
        objects.map_err(|cause| self.unread.push((format!("The {}", kind.plural), cause.to_string()))).ok()
    }

    async fn read_cloud(&mut self, server: Arc<dyn Server>) {
        let failures = match keelwright_provider_openstack::census(server).await {
            Ok(census) => {
                self.marked = census.marked;
                Vec::from_iter(census.failures)
            }
            Err(error) => vec![error.to_string()],
        };
        self.unread.extend(failures.into_iter().map(|cause| ("An OpenStack project".into(), cause)));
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
    let stored = |crd: &Object| {
        let text = |pointer: &str| crd.field::<String>(pointer).map(Into::into);
        let mut versions = crd.body["spec"]["versions"].as_array()?.iter();
        let version = versions.find(|version| version["storage"] == true && version["served"] == true)?;
        Some(Resource {
            group: text("/spec/group")?,
            version: version["name"].as_str()?.to_owned().into(),
            kind: text("/spec/names/kind")?,
            plural: text("/spec/names/plural")?,
        })
    };
    Ok(of_providers.filter_map(stored).collect())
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
