//! Connections to workload clusters. Each is probed in the background, so no reconcile waits for a dead one.

mod cause;
mod link;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use jiff::{SignedDuration, Timestamp};
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::REMOTE_CONNECTION_PROBE;
use keelwright_client::Connector;
use keelwright_client::KubeconfigError;
use keelwright_object::Key;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use self::link::Prober;
pub(crate) use self::link::{Link, Lost, Reachability};
use crate::wake::{Source, Subscription, SubscriptionId};
use crate::{Clock, Waker};

/// For this long into an outage, a reconcile that finds the cluster unreachable writes no status.
pub const OUTAGE_GRACE: SignedDuration = SignedDuration::from_secs(50);
/// For this long into an outage, each Node is taken to be as it was last seen.
const NODE_GRACE: SignedDuration = SignedDuration::from_mins(5);

/// A planner reports this as it is. The engine keeps a short outage out of every status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreachable {
    #[error("the cluster has no kubeconfig Secret yet")]
    NoKubeconfig,
    #[error("the cluster's kubeconfig cannot be used: {0}")]
    BadKubeconfig(KubeconfigError),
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

pub(crate) fn has_answered(cluster: &Cluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| status.conditions.is_true(REMOTE_CONNECTION_PROBE))
}

pub(crate) struct Connections {
    connector: Arc<dyn Connector>,
    clock: Clock,
    start: Instant,
    /// The subscriptions of reconciles keep a connection alive.
    open: Mutex<BTreeMap<Key, Weak<Connection>>>,
}

/// A workload cluster's connection, as a reconcile finds it.
pub(crate) struct Subscribed {
    /// `None` if the reconcile has subscribed before.
    pub(crate) subscription: Option<Subscription>,
    pub(crate) link: Arc<Link>,
    pub(crate) reachability: Reachability,
}

struct Connection {
    kubeconfig: Vec<u8>,
    link: Arc<Link>,
    _prober: JoinSet<()>,
}

impl Source for Connection {
    fn unsubscribe(&self, id: SubscriptionId) {
        self.link.unsubscribe(id);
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
    ) -> Subscribed {
        let connection = self.connection(cluster, kubeconfig, has_answered);
        let link = connection.link.clone();
        let (id, reachability) = link.subscribe(waker);
        let subscription = id.map(|id| Subscription::new(connection, id));
        Subscribed { subscription, link, reachability }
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
