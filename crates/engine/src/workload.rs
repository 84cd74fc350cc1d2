//! Connections to workload clusters. Each is probed in the background, so no pass waits for a dead one.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::Cluster;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::store::{Query, Store};
use crate::view::parse_all;
use crate::wake::{Source, Subscribers, Subscription, Ticket};
use crate::{Clock, Connector, Error, Key, Kind, Resource, Scope, Server, View, Waker};

const HEALTHY_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// Failed probes in a row after which a connection that worked counts as lost.
const TOLERATED_FAILURES: u32 = 5;
/// How long a cluster that answered an earlier process has to answer this one. Whatever restarted with us,
/// such as a tunnel or a simulated cluster, would otherwise make every condition flap.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

/// The Cluster's condition that says whether its API server answers.
pub(crate) const CONNECTED: &str = "RemoteConnectionProbe";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("the cluster has no kubeconfig Secret yet")]
    NoKubeconfig,
    #[error("the cluster's kubeconfig cannot be used: {0}")]
    BadKubeconfig(String),
    /// `since` is when this process first noticed, and `cause` is that first failure.
    #[error("the cluster's API server does not answer: {cause}")]
    NoAnswer { since: Timestamp, cause: String },
}

/// A workload cluster that answered its last probes.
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
        self.view.give_up_seat();
        let resource = Resource::of::<K>();
        let entry = self.store.fetch(&resource, &Key::new(namespace, name)).await?;
        entry.map(|entry| entry.parse(&resource)).transpose()
    }

    /// For requests that are not about objects, such as a port-forward.
    pub fn server(&self) -> Arc<dyn Server> {
        self.view.give_up_seat();
        self.store.server.clone()
    }

    fn read<K: Kind>(&self, scope: &Scope, query: Query) -> Result<Vec<K>, Error> {
        let resource = Resource::of::<K>();
        parse_all(&resource, &self.view.read(&self.store, &resource, scope, query)?)
    }
}

pub(crate) fn has_answered(cluster: &Cluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| status.conditions.is_true(CONNECTED))
}

/// `None` until the first verdict.
type Reachability = Option<Result<Arc<Store>, Unreachable>>;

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
        self.link.state.lock().1.remove(ticket);
    }
}

#[derive(Default)]
struct Link {
    state: Mutex<(Reachability, Subscribers)>,
    probe_now: Notify,
}

impl Connections {
    pub(crate) fn new(connector: Arc<dyn Connector>, clock: Clock) -> Self {
        Self { connector, clock, start: Instant::now(), open: Mutex::default() }
    }

    pub(crate) fn get(
        &self,
        cluster: Key,
        kubeconfig: Vec<u8>,
        has_answered: bool,
        waker: &Waker,
    ) -> (Option<Subscription>, Reachability) {
        let connection = self.connection(cluster, kubeconfig, has_answered);
        let mut state = connection.link.state.lock();
        let (ticket, reachability) = (state.1.add(&(), waker), state.0.clone());
        drop(state);
        if matches!(reachability, Some(Err(_))) {
            // Something in this cluster changed, and it may be that its API server has come up.
            connection.link.probe_now.notify_waiters();
        }
        (ticket.map(|ticket| Subscription::new(connection, ticket)), reachability)
    }

    fn connection(&self, cluster: Key, kubeconfig: Vec<u8>, has_answered: bool) -> Arc<Connection> {
        let mut open = self.open.lock();
        if let Some(current) =
            open.get(&cluster).and_then(Weak::upgrade).filter(|open| open.kubeconfig == kubeconfig)
        {
            return current;
        }
        let link = Arc::new(Link::default());
        let mut prober = JoinSet::new();
        let patient_until = Instant::now() + if has_answered { RESTART_PATIENCE } else { Duration::ZERO };
        prober.spawn(link.clone().probe(
            self.connector.clone(),
            kubeconfig.clone(),
            self.clock,
            self.start,
            patient_until,
        ));
        let connection = Arc::new(Connection { kubeconfig, link, _prober: prober });
        open.retain(|_, connection| connection.strong_count() > 0);
        open.insert(cluster, Arc::downgrade(&connection));
        connection
    }
}

impl Link {
    async fn probe(
        self: Arc<Self>,
        connector: Arc<dyn Connector>,
        kubeconfig: Vec<u8>,
        clock: Clock,
        start: Instant,
        patient_until: Instant,
    ) {
        let server = match connector.connect(&kubeconfig).await {
            Ok(server) => server,
            Err(cause) => return self.publish(Err(Unreachable::BadKubeconfig(cause))),
        };
        let mut reachable = None;
        let mut failures = 0_u32;
        loop {
            let Err(error) = server.ping().await else {
                failures = 0;
                if reachable.replace(true) != Some(true) {
                    self.publish(Ok(Arc::new(Store::for_workload(server.clone()))));
                }
                // On a whole second, because waking up for a probe costs more than the probe.
                tokio::time::sleep_until(
                    start + Duration::from_secs(start.elapsed().as_secs()) + HEALTHY_INTERVAL,
                )
                .await;
                continue;
            };
            failures = failures.saturating_add(1);
            let is_lost = match reachable {
                None => Instant::now() >= patient_until,
                Some(worked) => worked && failures >= TOLERATED_FAILURES,
            };
            if is_lost {
                reachable = Some(false);
                self.publish(Err(Unreachable::NoAnswer { since: clock.now(), cause: error.to_string() }));
            }
            let delay = FIRST_RETRY.saturating_mul(failures).min(SLOWEST_RETRY);
            let _ = tokio::time::timeout(delay, self.probe_now.notified()).await;
        }
    }

    fn publish(&self, reachability: Result<Arc<Store>, Unreachable>) {
        let mut state = self.state.lock();
        state.0 = Some(reachability);
        state.1.wake_all();
    }
}
