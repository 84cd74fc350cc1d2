//! Connections to workload clusters. Each is probed in the background, so no pass waits for a dead one.

mod cause;
mod link;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::Cluster;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::link::Prober;
pub(crate) use self::link::{Link, Lost, Reachability};
use keelwright_client::{Connector, Scope, Server};
use keelwright_object::{Key, Kind, Resource};

use crate::store::{Query, Store};
use crate::view::parse_all;
use crate::wake::{Source, Subscription, Ticket};
use crate::{Clock, Error, View, Waker};

/// For this long into an outage, a pass that finds the cluster unreachable writes no status.
pub const OUTAGE_GRACE: SignedDuration = SignedDuration::from_secs(50);
/// For this long into an outage, what was last known of each Node stands.
const NODE_GRACE: SignedDuration = SignedDuration::from_mins(5);

/// The Cluster's condition that says whether its API server answers.
pub(crate) const CONNECTED: &str = "RemoteConnectionProbe";

/// A planner reports this as it is. The engine keeps a short outage out of every status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("the cluster has no kubeconfig Secret yet")]
    NoKubeconfig,
    #[error("the cluster's kubeconfig cannot be used: {0}")]
    BadKubeconfig(String),
    /// `since` is when this process first noticed, and `cause` is why the latest probes failed.
    #[error("the cluster's API server does not answer: {cause}")]
    NoAnswer { since: Timestamp, cause: String },
}

impl Unreachable {
    /// Until when a Node is taken to be as it was last seen. Nodes run on without their API server.
    pub fn nodes_stand_until(&self) -> Option<Timestamp> {
        let Self::NoAnswer { since, .. } = self else { return None };
        since.checked_add(NODE_GRACE).ok()
    }
}

/// A workload cluster that answered its last probe.
pub struct Workload<'a> {
    view: &'a View,
    store: Arc<Store>,
}

impl<'a> Workload<'a> {
    pub(crate) fn new(view: &'a View, store: Arc<Store>) -> Self {
        Self { view, store }
    }

    /// The objects in a scope, from a watch. One with a selector ends when no pass reads it any more.
    pub fn list<K: Kind>(&self, scope: &Scope) -> Result<Vec<K>, Error> {
        self.read(scope, Query::All)
    }

    /// One object, from a watch on all of its kind in that namespace. Meant for Nodes and other small sets.
    pub fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        let scope =
            Scope { namespace: (!namespace.is_empty()).then(|| namespace.to_owned()), ..Scope::default() };
        self.get_among(&scope, name)
    }

    /// One object, from the watch that [`list`](Self::list) uses. Changes to the others wake nobody.
    pub fn get_among<K: Kind>(&self, scope: &Scope, name: &str) -> Result<Option<K>, Error> {
        let key = Key::new(scope.namespace.as_deref().unwrap_or_default(), name);
        Ok(self.read(scope, Query::Name(key))?.pop())
    }

    pub fn nodes_with_provider_id(&self, provider_id: &str) -> Result<Vec<Node>, Error> {
        self.read(&Scope::default(), Query::ProviderId(provider_id.to_owned()))
    }

    /// One object, by a request of its own. A change to it wakes nobody.
    pub async fn fetch<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        self.begin_request();
        let resource = Resource::of::<K>();
        let entry = self.store.fetch(&resource, &Key::new(namespace, name)).await?;
        entry.map(|entry| entry.parse(&resource)).transpose()
    }

    /// For requests that are not about objects, such as a port-forward.
    pub fn server(&self) -> Arc<dyn Server> {
        self.begin_request();
        self.store.server.clone()
    }

    fn begin_request(&self) {
        self.view.give_up_seat();
        self.view.may_have_missed_workload();
    }

    fn read<K: Kind>(&self, scope: &Scope, query: Query) -> Result<Vec<K>, Error> {
        let resource = Resource::of::<K>();
        let entries = self.view.read(&self.store, &resource, scope, query);
        parse_all(&resource, &entries.inspect_err(|_| self.view.may_have_missed_workload())?)
    }
}

pub(crate) fn has_answered(cluster: &Cluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| status.conditions.is_true(CONNECTED))
}

pub(crate) struct Connections {
    connector: Arc<dyn Connector>,
    clock: Clock,
    start: Instant,
    /// The subscriptions of passes keep a connection alive.
    open: Mutex<BTreeMap<Key, Weak<Connection>>>,
}

struct Connection {
    kubeconfig: Vec<u8>,
    link: Arc<Link>,
    _prober: JoinSet<()>,
}

impl Source for Connection {
    fn unsubscribe(&self, ticket: Ticket) {
        self.link.unsubscribe(ticket);
    }
}

impl Connections {
    pub(crate) fn new(connector: Arc<dyn Connector>, clock: Clock) -> Self {
        Self { connector, clock, start: Instant::now(), open: Mutex::default() }
    }

    /// `has_answered` says that the cluster answered an earlier process, or under an earlier kubeconfig.
    pub(crate) fn get(
        &self,
        cluster: Key,
        kubeconfig: Vec<u8>,
        has_answered: bool,
        waker: &Waker,
    ) -> (Option<Subscription>, Arc<Link>, Reachability) {
        let connection = self.connection(cluster, kubeconfig, has_answered);
        let link = connection.link.clone();
        let (ticket, reachability) = link.subscribe(waker);
        (ticket.map(|ticket| Subscription::new(connection, ticket)), link, reachability)
    }

    fn connection(&self, cluster: Key, kubeconfig: Vec<u8>, has_answered: bool) -> Arc<Connection> {
        let mut open = self.open.lock();
        if let Some(current) =
            open.get(&cluster).and_then(Weak::upgrade).filter(|open| open.kubeconfig == kubeconfig)
        {
            return current;
        }
        let link = Arc::new(Link::default());
        let prober = Prober {
            link: link.clone(),
            connector: self.connector.clone(),
            cluster: cluster.clone(),
            kubeconfig: kubeconfig.clone(),
            clock: self.clock,
            start: self.start,
        };
        let mut task = JoinSet::new();
        task.spawn(prober.run(has_answered));
        let connection = Arc::new(Connection { kubeconfig, link, _prober: task });
        open.retain(|_, connection| connection.strong_count() > 0);
        open.insert(cluster, Arc::downgrade(&connection));
        connection
    }
}
