//! Whether one workload cluster answers, and the task that finds out.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use keelwright_client::{Connector, Server, ServerError, jittered};
use keelwright_object::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::cause::Cause;
use super::{OUTAGE_GRACE, Unreachable};
use crate::store::Store;
use crate::wake::{Subscribers, SubscriptionId};
use crate::{Clock, Waker};

const HEALTHY_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// Failed probes in a row after which a connection that worked counts as lost.
const TOLERATED_FAILURES: u32 = 5;
/// The same for probes that take long to fail.
const TOLERATED_SILENCE: SignedDuration = SignedDuration::from_secs(15);
/// How long a connection is kept whose probes succeed while its watches fail.
const TOLERATED_WATCH_FAILURE: Duration = Duration::from_mins(1);

#[derive(Clone, Default)]
pub(crate) enum Reachability {
    /// The caches may be stale, and no outage is confirmed. Reconciles wait for the next probe.
    #[default]
    Undecided,
    Connected(Arc<Store>),
    Lost(Lost),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Lost {
    pub(crate) why: Unreachable,
    /// Until when no status shows it. A cluster that has never answered has no grace.
    pub(crate) grace_ends: Option<Timestamp>,
}

/// What a [`Prober`] and the reconciles that use its cluster share.
#[derive(Default)]
pub(crate) struct Link {
    state: Mutex<LinkState>,
    /// Cuts the wait between failing probes short.
    retry_now: Notify,
    /// Cuts the wait after a good probe short.
    check_now: Notify,
}

#[derive(Default)]
struct LinkState {
    reachability: Reachability,
    subscribers: Subscribers,
}

impl Link {
    pub(super) fn subscribe(&self, waker: &Waker) -> (Option<SubscriptionId>, Reachability) {
        let mut state = self.state.lock();
        if matches!(state.reachability, Reachability::Lost(_)) {
            // Something in this cluster changed, and it may be that its API server has come up.
            self.retry_now.notify_waiters();
        }
        (state.subscribers.add(&(), waker), state.reachability.clone())
    }

    pub(super) fn unsubscribe(&self, id: SubscriptionId) {
        self.state.lock().subscribers.remove(id);
    }

    /// Asks for a probe at once, because a request through `store` had no answer. Its result wakes the subscribers.
    /// If `store` is no longer current, a later probe has woken them already.
    pub(crate) fn probe_again(&self, store: &Arc<Store>) {
        let mut state = self.state.lock();
        if matches!(&state.reachability, Reachability::Connected(current) if Arc::ptr_eq(current, store)) {
            state.reachability = Reachability::Undecided;
            self.check_now.notify_one();
        }
    }

    fn publish(&self, reachability: Reachability) {
        let mut state = self.state.lock();
        let has_changed = match (&state.reachability, &reachability) {
            (_, Reachability::Undecided) => false,
            (Reachability::Connected(old), Reachability::Connected(new)) => !Arc::ptr_eq(old, new),
            (Reachability::Lost(old), Reachability::Lost(new)) => old != new,
            _ => true,
        };
        state.reachability = reachability;
        if has_changed {
            state.subscribers.wake_all();
        }
    }
}

pub(super) struct Prober {
    pub(super) link: Arc<Link>,
    pub(super) connector: Arc<dyn Connector>,
    pub(super) cluster: Key,
    pub(super) kubeconfig: Vec<u8>,
    pub(super) clock: Clock,
    /// Probes of healthy clusters fall on whole seconds from here, because waking up costs more than a probe.
    pub(super) start: Instant,
}

/// Failed probes in a row.
struct Outage {
    since: Timestamp,
    failures: u32,
    cause: Cause,
}

/// How the use of one connection ended.
struct Ending {
    has_answered: bool,
    /// When the probe that failed was sent, and why it failed.
    failure: Option<(Timestamp, ServerError)>,
}

impl Prober {
    /// Each failure leads to a new connection, which a load balancer may give to a better API server.
    pub(super) async fn run(self, mut has_answered: bool) {
        let mut ongoing: Option<Outage> = None;
        loop {
            let ending = match self.connector.connect(&self.kubeconfig).await {
                Ok(server) => self.keep_using(server).await,
                Err(cause) => {
                    let why = Unreachable::BadKubeconfig(cause);
                    return self.link.publish(Reachability::Lost(Lost { why, grace_ends: None }));
                }
            };
            if ending.has_answered {
                has_answered = true;
                ongoing = None;
            }
            let Some((sent, error)) = ending.failure else { continue };
            let outage = ongoing.get_or_insert(Outage { since: sent, failures: 0, cause: Cause::default() });
            outage.failures = outage.failures.saturating_add(1);
            outage.cause.record(error.to_string());
            self.link.publish(outage.verdict(has_answered, self.clock.now()));

            let delay = FIRST_RETRY.saturating_mul(outage.failures).min(SLOWEST_RETRY);
            let delay = jittered(delay, &(&self.cluster, outage.failures));
            let _ = timeout(delay, self.link.retry_now.notified()).await;
        }
    }

    async fn keep_using(&self, server: Arc<dyn Server>) -> Ending {
        let dialled = Instant::now();
        let mut caches = None;
        loop {
            let sent = self.clock.now();
            if let Err(error) = server.ping().await {
                return Ending { has_answered: caches.is_some(), failure: Some((sent, error)) };
            }
            let store = caches.get_or_insert_with(|| Arc::new(Store::for_workload(server.clone())));
            // An API server that has lost its etcd still answers probes.
            if dialled.elapsed() >= TOLERATED_WATCH_FAILURE && store.has_failing_watch() {
                return Ending { has_answered: true, failure: None };
            }
            self.link.publish(Reachability::Connected(store.clone()));
            let next = self.start + Duration::from_secs(self.start.elapsed().as_secs()) + HEALTHY_INTERVAL;
            let _ = timeout_at(next, self.link.check_now.notified()).await;
        }
    }
}

impl Outage {
    fn verdict(&self, has_answered: bool, now: Timestamp) -> Reachability {
        let has_lasted =
            self.failures >= TOLERATED_FAILURES || now.duration_since(self.since) >= TOLERATED_SILENCE;
        if has_answered && !has_lasted {
            return Reachability::Undecided;
        }
        Reachability::Lost(Lost {
            why: Unreachable::NoAnswer { since: self.since, cause: self.cause.shown().to_owned() },
            grace_ends: if has_answered { self.since.checked_add(OUTAGE_GRACE).ok() } else { None },
        })
    }
}
