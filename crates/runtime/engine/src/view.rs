//! Reading during a reconcile. Every read is also a subscription, so every wait has a wake-up.

mod caller;
mod workload;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use keelwright_api::cluster::Cluster;
use keelwright_api::meta::ContractRef;
use keelwright_client::Scope;
use keelwright_contract::owners;
use keelwright_contract::provider::{self, Contract, Definition, Missing, Provider};
use keelwright_contract::secrets::kubeconfig_name;
use keelwright_object::{ApiObject, Key, Kind, Object, Resource, plural_of};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;

pub use self::caller::Caller;
pub use self::workload::Workload;
use crate::locks::LockGuard;
use crate::shared::Shared;
use crate::store::{Entry, Index, Leniency, OwnerVersion, Query, SharedIndex, Store};
use crate::wake::Subscription;
use crate::workload::{Connections, Link, Lost, Reachability, Subscribed, Unreachable, has_answered};
use crate::{Error, Waker};

/// The management cluster as cached, including all that this process has written.
///
/// Lists are ordered by namespace and name. They never omit an object, but one that cannot be parsed is there without
/// the fields at fault, so that it holds up no other. Such an object is an error to [`get`](Self::get).
pub struct View {
    pub(crate) store: Arc<Store>,
    connections: Arc<Connections>,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
    waker: Waker,
    subscriptions: Mutex<Vec<Subscription>>,
    objects_read: AtomicUsize,
    incomplete: AtomicBool,
    held_locks: Mutex<Vec<LockGuard>>,
    /// The workload cluster that this reconcile reached.
    workload: Mutex<Option<(Arc<Link>, Arc<Store>)>>,
    /// Whether something that this reconcile asked of that cluster may have gone unanswered.
    may_have_missed_workload: AtomicBool,
    /// When the grace ends, if this reconcile found a workload cluster unreachable.
    grace_ends: Mutex<Option<Timestamp>>,
    /// Objects that the caches may be wrong about, and whether this reconcile has read each.
    unconfirmed: Mutex<BTreeMap<(Resource, Key), bool>>,
    /// The reconcile's object.
    pub(crate) subject: OnceLock<OwnerVersion>,
    /// Those of its dependents that this reconcile has read, and that name it at another API version.
    pub(crate) outdated_dependents: Mutex<BTreeMap<(Resource, Key), Arc<Entry>>>,
}

impl View {
    pub(crate) fn new(shared: &Shared, waker: Waker, permit: OwnedSemaphorePermit) -> Self {
        Self {
            store: shared.store.clone(),
            connections: shared.connections.clone(),
            permit: Mutex::new(Some(permit)),
            waker,
            subscriptions: Mutex::default(),
            objects_read: AtomicUsize::default(),
            incomplete: AtomicBool::default(),
            held_locks: Mutex::default(),
            workload: Mutex::default(),
            may_have_missed_workload: AtomicBool::default(),
            grace_ends: Mutex::default(),
            unconfirmed: Mutex::default(),
            subject: OnceLock::new(),
            outdated_dependents: Mutex::default(),
        }
    }

    pub async fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        let resource = Resource::of::<K>();
        let entry = self.entry(&resource, &Key::new(namespace, name)).await?;
        entry.map(|entry| entry.parse(&resource)).transpose()
    }

    /// The objects that `owner` owns, matched by group, kind and name.
    pub async fn children<K: Kind>(&self, owner: &impl ApiObject) -> Result<Vec<K>, Error> {
        let Resource { group, kind, .. } = owner.resource();
        self.typed(Query::Owner { group: group.into(), kind: kind.into(), key: owner.key() }).await
    }

    /// The objects that name this Cluster in `spec.clusterName` or in the cluster label.
    pub async fn in_cluster<K: Kind>(&self, namespace: &str, cluster: &str) -> Result<Vec<K>, Error> {
        self.typed(Query::Cluster(Key::new(namespace, cluster))).await
    }

    /// Those [`in_cluster`](Self::in_cluster) that have no controller. Changes to the rest wake nobody.
    pub async fn orphans<K: Kind>(&self, namespace: &str, cluster: &str) -> Result<Vec<K>, Error> {
        self.typed(Query::Orphans(Key::new(namespace, cluster))).await
    }

    pub async fn in_namespace<K: Kind>(&self, namespace: &str) -> Result<Vec<K>, Error> {
        self.typed(Query::Namespace(namespace.to_owned())).await
    }

    /// In all namespaces.
    pub async fn all<K: Kind>(&self) -> Result<Vec<K>, Error> {
        self.typed(Query::All).await
    }

    /// Reads an [`Index`]. Only a change to one of `topics` wakes this reconcile's object.
    pub fn read_index<I: Index, T>(
        &self,
        topics: &[I::Topic],
        read: impl FnOnce(&I) -> T,
    ) -> Result<T, Error> {
        let index = self.store.index::<I>();
        if !index.lock().is_complete {
            for resource in I::kinds() {
                let nothing = Query::Name(Key::new("", ""));
                self.read(&self.store, &resource, &Store::usual_scope(&resource), nothing)?;
            }
            index.lock().is_complete = true;
        }
        for ((resource, _), is_read) in self.unconfirmed.lock().iter_mut() {
            *is_read |= I::kinds().contains(resource);
        }
        let (subscriptions, answer) = SharedIndex::read(index, topics, &self.waker, read);
        self.subscriptions.lock().extend(subscriptions);
        Ok(answer)
    }

    /// Asks the API server about one object, so that later reads are at least that recent. It is for the
    /// rare step that rests on an object's absence.
    pub async fn refresh(&self, resource: &Resource, key: &Key) -> Result<(), Error> {
        self.store.fetch(resource, key).await.map(drop)
    }

    /// Takes the lock called `name`, and keeps it until this reconcile ends. That avoids conflicts between reconciles
    /// that would all pick the same thing. Correctness must not depend on it, because other processes do not see the
    /// lock.
    pub async fn lock(&self, name: &str) {
        let guard = self.store.locks.lock(name).await;
        self.held_locks.lock().push(guard);
    }

    /// Follows a reference to a provider's kind, at the API version that its CRD names for the contract.
    pub async fn provider(
        &self,
        namespace: &str,
        reference: &ContractRef,
    ) -> Result<Result<Provider, Missing>, Error> {
        let missing = |kind_is_installed| Missing { reference: reference.clone(), kind_is_installed };
        let Some(crd) = self.crd(&reference.api_group, &reference.kind)? else {
            return Ok(Err(missing(false)));
        };
        let (resource, contract) = provider::resolve(reference, &crd)?;
        let object = self.object(&resource, &Key::new(namespace, &reference.name)).await?;
        Ok(object.map(|object| Provider { object, contract }).ok_or_else(|| missing(true)))
    }

    /// As [`provider`](Self::provider), but the API server has confirmed that a missing object or CRD is missing.
    pub async fn confirmed_provider(
        &self,
        namespace: &str,
        reference: &ContractRef,
    ) -> Result<Result<Provider, Missing>, Error> {
        let ContractRef { api_group, kind, name } = reference;
        match self.provider(namespace, reference).await? {
            Ok(found) => return Ok(Ok(found)),
            Err(Missing { kind_is_installed: true, .. }) => {}
            Err(_) => {
                let crd = Key::new("", format!("{}.{api_group}", plural_of(kind)));
                self.refresh(&Resource::of::<CustomResourceDefinition>(), &crd).await?;
            }
        }
        if let Some(crd) = self.crd(api_group, kind)? {
            self.refresh(&provider::resolve(reference, &crd)?.0, &Key::new(namespace, name)).await?;
        }
        self.provider(namespace, reference).await
    }

    /// An owner, at a version that is served whichever the reference names.
    pub(crate) async fn owner(
        &self,
        namespace: &str,
        owner: &OwnerReference,
    ) -> Result<Option<Object>, Error> {
        let reference = ContractRef {
            api_group: owners::group_of(owner).to_owned(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
        };
        match self.provider(namespace, &reference).await {
            Err(Error::NoContract(_)) => {
                self.custom(
                    &Resource::named(&owner.api_version, &owner.kind),
                    &Key::new(namespace, &owner.name),
                )
                .await
            }
            found => Ok(found?.ok().map(|provider| provider.object)),
        }
    }

    /// An object of a kind that has no Rust type. `None` also if no CRD defines the kind.
    pub async fn custom(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        if self.crd(&resource.group, &resource.kind)?.is_none() {
            return Ok(None);
        }
        self.object(resource, key).await
    }

    /// As [`in_cluster`](Self::in_cluster), for a provider's kind at the version that its CRD names for the
    /// contract. Empty if no CRD defines the kind.
    pub async fn provided_in_cluster(
        &self,
        group: &str,
        kind: &str,
        cluster: &Key,
    ) -> Result<Vec<Object>, Error> {
        let Some(crd) = self.crd(group, kind)? else { return Ok(Vec::new()) };
        let reference = ContractRef { api_group: group.into(), kind: kind.into(), name: String::new() };
        let (resource, _) = provider::resolve(&reference, &crd)?;
        self.untyped(&resource, Query::Cluster(cluster.clone())).await
    }

    /// As [`provided_in_cluster`](Self::provided_in_cluster), at a given API version.
    pub async fn custom_in_cluster(&self, resource: &Resource, cluster: &Key) -> Result<Vec<Object>, Error> {
        if self.crd(&resource.group, &resource.kind)?.is_none() {
            return Ok(Vec::new());
        }
        self.untyped(resource, Query::Cluster(cluster.clone())).await
    }

    /// The contract that a kind follows at this API version, if its CRD names one.
    pub fn contract_of(&self, resource: &Resource) -> Result<Option<Contract>, Error> {
        let crd = self.crd(&resource.group, &resource.kind)?;
        Ok(crd.and_then(|crd| provider::of_version(&resource.version, &crd)))
    }

    /// The cluster's own API server, through its kubeconfig Secret. This never waits for the network.
    pub async fn workload(
        &self,
        namespace: &str,
        cluster: &str,
    ) -> Result<Result<Workload<'_>, Unreachable>, Error> {
        Ok(self.reach(namespace, cluster).await?.map_err(|Lost { why, grace_ends }| {
            *self.grace_ends.lock() = grace_ends;
            why
        }))
    }

    /// As [`workload`](Self::workload), for the engine's own reads. An outage that they meet holds back no status.
    pub(crate) async fn reach(
        &self,
        namespace: &str,
        cluster: &str,
    ) -> Result<Result<Workload<'_>, Lost>, Error> {
        let secret = self.get::<Secret>(namespace, &kubeconfig_name(cluster)).await?;
        let Some(kubeconfig) = secret.and_then(|secret| secret.data?.remove("value")) else {
            return Ok(Err(Lost { why: Unreachable::NoKubeconfig, grace_ends: None }));
        };
        let key = Key::new(namespace, cluster);
        let has_answered = self.cluster(key.clone())?.as_ref().is_some_and(has_answered);
        let Subscribed { subscription, link, reachability } =
            self.connections.get(key, kubeconfig.0, has_answered, &self.waker);
        self.subscriptions.lock().extend(subscription);
        match reachability {
            Reachability::Undecided => Err(self.loading()),
            Reachability::Connected(store) => {
                *self.workload.lock() = Some((link, store.clone()));
                Ok(Ok(Workload::new(self, store)))
            }
            Reachability::Lost(lost) => Ok(Err(lost)),
        }
    }

    pub(crate) fn workload_store(&self) -> Option<Arc<Store>> {
        self.workload.lock().as_ref().map(|(_, store)| store.clone())
    }

    fn may_have_missed_workload(&self) {
        self.may_have_missed_workload.store(true, Ordering::Relaxed);
    }

    /// Drops the reconcile if it may have met an outage before the probes did. Otherwise it would report the outage
    /// as a failure of whatever it was reading, such as etcd.
    pub(crate) async fn confirm_workload(&self) -> Result<(), Error> {
        if !self.may_have_missed_workload.load(Ordering::Relaxed) || self.is_incomplete() {
            return Ok(());
        }
        let Some((link, store)) = self.workload.lock().clone() else { return Ok(()) };
        self.release_permit();
        store.server.ping().await.map_err(|_| {
            link.probe_again(&store);
            self.loading()
        })
    }

    pub(crate) fn grace_ends(&self) -> Option<Timestamp> {
        *self.grace_ends.lock()
    }

    /// Marks objects that the caches may be wrong about, for [`unconfirmed_reads`](Self::unconfirmed_reads).
    pub(crate) fn track_unconfirmed(&self, objects: impl IntoIterator<Item = (Resource, Key)>) {
        self.unconfirmed.lock().extend(objects.into_iter().map(|object| (object, false)));
    }

    /// The unconfirmed objects that were, or might have been, in the answer to a read.
    pub(crate) fn unconfirmed_reads(&self) -> Vec<(Resource, Key)> {
        let unconfirmed = self.unconfirmed.lock();
        unconfirmed.iter().filter(|(_, is_read)| **is_read).map(|(object, _)| object.clone()).collect()
    }

    /// Drops the reconcile, and asks for another.
    pub(crate) fn start_over(&self) -> Error {
        self.waker.wake();
        self.loading()
    }

    /// The objects of one kind in a workload cluster that the reconcile can do without, so that its outage neither
    /// drops the reconcile nor holds back the status. The reconcile goes on after any error, even [`Error::Loading`],
    /// and another follows when the answer changes. No other read may run at the same time.
    pub async fn list_if_reachable<K: Kind>(
        &self,
        cluster: &Key,
    ) -> Result<Result<Vec<K>, Unreachable>, Error> {
        let flags = [&self.incomplete, &self.may_have_missed_workload];
        let before = flags.map(|flag| flag.load(Ordering::Relaxed));
        let workload = self.workload.lock().clone();
        let answer = self.reach(&cluster.namespace, &cluster.name).await.and_then(|reached| match reached {
            Ok(workload) => workload.list(&Scope::default()).map(Ok),
            Err(lost) => Ok(Err(lost.why)),
        });
        for (flag, value) in flags.into_iter().zip(before) {
            flag.store(value, Ordering::Relaxed);
        }
        *self.workload.lock() = workload;
        answer
    }

    /// Asks for another reconcile when something changes that the engine cannot watch.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// A Cluster as [`Context::cluster`](crate::Context::cluster) describes it.
    pub(crate) fn cluster(&self, key: Key) -> Result<Option<Cluster>, Error> {
        let entry =
            self.read(&self.store, &Resource::of::<Cluster>(), &Scope::default(), Query::Outline(key))?.pop();
        entry.map(|entry| entry.outlined_cluster()).transpose()
    }

    /// The object as cached, if the cache holds only its metadata.
    pub(crate) fn partial(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        let scope = Store::usual_scope(resource);
        if !scope.metadata_only {
            return Ok(None);
        }
        let entry = self.read(&self.store, resource, &scope, Query::Name(key.clone()))?.pop();
        entry.map(|entry| entry.object(resource)).transpose()
    }

    pub(crate) async fn entry(&self, resource: &Resource, key: &Key) -> Result<Option<Arc<Entry>>, Error> {
        Ok(self.whole(resource, Query::Name(key.clone())).await?.pop())
    }

    async fn object(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        self.entry(resource, key).await?.map(|entry| entry.object(resource)).transpose()
    }

    fn crd(&self, group: &str, kind: &str) -> Result<Option<Definition>, Error> {
        #[derive(serde::Deserialize)]
        struct Crd {
            metadata: Definition,
        }
        let resource = Resource::of::<CustomResourceDefinition>();
        let name = Query::Name(Key::new("", format!("{}.{group}", plural_of(kind))));
        let entry = self.read(&self.store, &resource, &Store::usual_scope(&resource), name)?.pop();
        entry.map(|entry| Ok(entry.parse::<Crd>(&resource)?.metadata)).transpose()
    }

    async fn typed<K: Kind>(&self, query: Query) -> Result<Vec<K>, Error> {
        let resource = Resource::of::<K>();
        parse_all(&resource, &self.whole(&resource, query).await?)
    }

    async fn untyped(&self, resource: &Resource, query: Query) -> Result<Vec<Object>, Error> {
        self.whole(resource, query).await?.iter().map(|entry| entry.object(resource)).collect()
    }

    async fn whole(&self, resource: &Resource, query: Query) -> Result<Vec<Arc<Entry>>, Error> {
        let mut entries = Vec::new();
        for entry in self.read(&self.store, resource, &Store::usual_scope(resource), query)? {
            entries.extend(self.store.complete(resource, entry).await?);
        }
        if let Some(subject) = self.subject.get() {
            for entry in entries.iter().filter(|entry| entry.names_at_another_version(*subject)) {
                self.outdated_dependents.lock().insert((resource.clone(), entry.key.clone()), entry.clone());
            }
        }
        Ok(entries)
    }

    pub(crate) fn read(
        &self,
        store: &Store,
        resource: &Resource,
        scope: &Scope,
        query: Query,
    ) -> Result<Vec<Arc<Entry>>, Error> {
        for ((written, key), is_read) in self.unconfirmed.lock().iter_mut() {
            *is_read |= written == resource && query.may_find(key);
        }
        let (subscription, entries) = store.table(resource, scope).read(&query, &self.waker);
        if let (Some(_), Some(Ok(entries))) = (&subscription, &entries) {
            self.objects_read.fetch_add(entries.len(), Ordering::Relaxed);
        }
        self.subscriptions.lock().extend(subscription);
        entries
            .ok_or_else(|| self.loading())?
            .map_err(|source| Error::server(format!("list {}", resource.plural), source))
    }

    /// Lets another reconcile start, because this one is about to wait for something that may hang.
    pub(crate) fn release_permit(&self) {
        self.permit.lock().take();
    }

    fn loading(&self) -> Error {
        self.incomplete.store(true, Ordering::Relaxed);
        Error::Loading
    }

    /// Whether a read came too early. The reconcile must then be dropped, even if the controller went on.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.incomplete.load(Ordering::Relaxed)
    }

    /// Repeating a read does not add to the count.
    pub(crate) fn objects_read(&self) -> usize {
        self.objects_read.load(Ordering::Relaxed)
    }

    pub(crate) fn into_subscriptions(self) -> Vec<Subscription> {
        self.subscriptions.into_inner()
    }
}

pub(crate) fn parse_all<K: DeserializeOwned>(
    resource: &Resource,
    entries: &[Arc<Entry>],
) -> Result<Vec<K>, Error> {
    entries.iter().map(|entry| entry.parse_with(resource, Leniency::AnyField)).collect()
}
