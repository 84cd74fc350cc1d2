//! Taking an installation out again. No object of the user's goes with it.

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::registration::{AUTHORITY_SECRET, NAME};
use keelwright_api::cluster::Cluster;
use keelwright_api::labels::PROVIDER;
use keelwright_client::Scope;
use keelwright_contract::{SYSTEM_NAMESPACE, inventory};
use keelwright_object::{ApiObject, Key, Object, Resource};
use kube::discovery::{self, Discovery, verbs};

use crate::error::some_of;
use crate::install::{check_is_ours, check_not_served_from_outside};
use crate::manifests::{NAME_LABEL, is_webhook_configuration};
use crate::target::{is_among, last_install};
use crate::{Error, Installation, Takeover, Target};

/// What there is to remove.
pub struct Removal {
    leases: Vec<String>,
    /// In the order of removal.
    parts: Vec<Object>,
    crds: Vec<Object>,
    /// CRDs that stay, for Cluster API's providers.
    handed_back: Vec<Object>,
    namespace: Option<Object>,
    /// The user's objects of our kinds, such as address pools and templates.
    users_objects: Vec<String>,
}

impl Removal {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
            && self.crds.is_empty()
            && self.handed_back.is_empty()
            && self.namespace.is_none()
    }

    /// The objects for whose sake the CRDs stay, if there are any.
    pub fn kept(&self) -> Option<String> {
        (!self.users_objects.is_empty()).then(|| some_of(&self.users_objects))
    }
}

impl Target {
    /// Changes nothing, and fails while clusters exist. Only the names in `installation` matter.
    pub async fn prepare_removal(&self, installation: &Installation) -> Result<Removal, Error> {
        let manifests = installation.manifests();
        // A provider's CRDs may be those of another, that took the place of ours.
        let is_core =
            |object: &&Object| object.label(PROVIDER).is_none_or(|provider| provider == "cluster-api");
        check_is_ours(
            &self.compare(manifests.iter().filter(is_core).cloned().collect()).await?,
            &Takeover::default(),
        )?;
        let names_only = Scope { metadata_only: true, ..Scope::default() };
        let clusters = self.list(&Resource::of::<Cluster>(), &names_only).await?;
        if !clusters.is_empty() {
            let names: Vec<_> = clusters.iter().map(|cluster| cluster.key().to_string()).collect();
            return Err(Error::ClustersExist(some_of(&names)));
        }
        self.find_installed(installation, &manifests).await
    }

    /// As [`Self::prepare_removal`], but the clusters and the CRDs are to stay. It also serves after `run`.
    pub async fn prepare_hand_back(&self, installation: &Installation) -> Result<Removal, Error> {
        let manifests = installation.manifests();
        let mut removal = self.find_installed(installation, &manifests).await?;
        let webhooks = self.compare(manifests.into_iter().filter(is_webhook_configuration).collect()).await?;
        for lease in &removal.leases {
            if self.is_held(lease).await? {
                check_not_served_from_outside(&webhooks)?;
            }
        }
        // Those of `run` have no label.
        let webhooks = webhooks.into_iter().filter_map(|comparison| comparison.live);
        removal.parts.extend(webhooks.filter(|live| live.label(NAME_LABEL).is_none()));
        Ok(Removal { crds: Vec::new(), handed_back: self.marked_crds().await?, ..removal })
    }

    async fn find_installed(
        &self,
        installation: &Installation,
        manifests: &[Object],
    ) -> Result<Removal, Error> {
        let ours = self.labelled().await?.into_iter();
        let ours = ours.filter(|object| is_among(object, manifests) || last_install(object).is_some());
        let (crds, parts): (Vec<_>, Vec<_>) =
            ours.partition(|object| object.resource.is::<CustomResourceDefinition>());
        let namespace = self.get(&Resource::of::<Namespace>(), &Key::new("", SYSTEM_NAMESPACE)).await?;
        Ok(Removal {
            leases: installation.leases(),
            users_objects: self.users_objects(&crds).await?,
            namespace: namespace.filter(|namespace| namespace.label(NAME_LABEL) == Some(NAME)),
            parts,
            crds,
            handed_back: Vec::new(),
        })
    }

    /// It is safe to interrupt and to repeat.
    pub async fn uninstall(&self, removal: &Removal) -> Result<(), Error> {
        for part in &removal.parts {
            self.delete(part).await?;
        }
        self.wait(|| async {
            Ok(self.pods().await?.iter().find(|pod| is_replica(pod)).map(|pod| format!("{pod:?} to go")))
        })
        .await?;
        let leases = removal.leases.iter().map(|name| (Resource::of::<Lease>(), name.clone()));
        for (resource, name) in leases.chain([(Resource::of::<Secret>(), AUTHORITY_SECRET.to_owned())]) {
            if let Some(made_by_pods) = self.get(&resource, &Key::new(SYSTEM_NAMESPACE, name)).await? {
                self.delete(&made_by_pods).await?;
            }
        }
        self.publish(&[], true).await?;
        if !removal.handed_back.is_empty() {
            self.hand_back(&removal.handed_back).await?;
        }

        // A CRD takes its objects along, and some may have come since the first look.
        let mut going = Vec::new();
        if self.users_objects(&removal.crds).await?.is_empty() {
            going.extend(&removal.crds);
        }
        if let Some(namespace) = &removal.namespace {
            match self.foreign_object_in_namespace().await {
                Ok(None) => going.push(namespace),
                Ok(Some(foreign_object)) => {
                    self.report(namespace, &format!("is kept, because it holds {foreign_object:?}"))
                }
                Err(error) => {
                    self.report(namespace, &format!("is kept, because it may not be empty: {error}"))
                }
            }
        }
        for object in &going {
            self.delete(object).await?;
        }
        // An install that came sooner would find them in the way.
        for object in going {
            self.wait(|| async { Ok(self.find(object).await?.map(|left| format!("{left:?} to go"))) })
                .await?;
        }
        Ok(())
    }

    async fn users_objects(&self, crds: &[Object]) -> Result<Vec<String>, Error> {
        let objects = try_join_all(crds.iter().map(|crd| self.instances(crd))).await?;
        Ok(objects
            .iter()
            .flatten()
            .filter(|object| !inventory::is_ours(object))
            .map(|object| format!("{object:?}"))
            .collect())
    }

    /// An object in our namespace that neither we nor Kubernetes put there.
    async fn foreign_object_in_namespace(&self) -> Result<Option<Object>, Error> {
        let discovery = Discovery::new(self.client.clone()).run().await;
        let discovery = discovery.map_err(Error::client("discover the cluster's kinds"))?;
        let scope =
            Scope { namespace: Some(SYSTEM_NAMESPACE.into()), metadata_only: true, ..Scope::default() };
        for (kind, abilities) in discovery.groups().flat_map(|group| group.resources_by_stability()) {
            let is_stored =
                abilities.supports_operation(verbs::LIST) && abilities.supports_operation(verbs::DELETE);
            if abilities.scope == discovery::Scope::Namespaced && is_stored {
                let resource =
                    Resource { plural: kind.plural.into(), ..Resource::named(&kind.api_version, &kind.kind) };
                let mut objects = self.list(&resource, &scope).await?.into_iter();
                if let Some(foreign_object) = objects.find(|object| !is_made_by_kubernetes(object)) {
                    return Ok(Some(foreign_object));
                }
            }
        }
        Ok(None)
    }
}

fn is_replica(pod: &Object) -> bool {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.name.rsplit_once('-').is_some_and(|(deployment, _hash)| deployment == NAME))
}

fn has_owner(object: &Object) -> bool {
    object.metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty())
}

/// Whether Kubernetes made it for the namespace, or for one of our objects.
fn is_made_by_kubernetes(object: &Object) -> bool {
    match (&*object.resource.kind, object.name()) {
        ("Event", _) | ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => true,
        ("Endpoints", name) => name == NAME,
        _ => has_owner(object) && object.label(NAME_LABEL) == Some(NAME),
    }
}
