//! Runs controllers against one management cluster.

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use keelwright_client::{Connector, KubeConnector, Server};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::events::Recorder;
use crate::store::Store;
use crate::workload::Connections;
use crate::{Controller, Shard, queue};

/// A set of controllers that share caches and workload connections.
pub struct Engine {
    shared: Shared,
    controllers: Vec<BoxFuture<'static, ()>>,
}

#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) store: Arc<Store>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) clock: Clock,
    pub(crate) shard: Arc<Shard>,
    pub(crate) events: Recorder,
    /// False in a preview, which must not read kubeconfigs.
    pub(crate) reaches_workloads: bool,
    /// For [`Effects::compute`](crate::Effects::compute).
    pub(crate) cores: Arc<Semaphore>,
}

impl Shared {
    pub(crate) fn new(server: Arc<dyn Server>, connector: Arc<dyn Connector>, clock: Clock) -> Self {
        let store = Arc::new(Store::for_management(server));
        let connections = Arc::new(Connections::new(connector, clock));
        let cores = Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
        Self {
            store,
            connections,
            clock,
            shard: Arc::default(),
            events: Recorder::default(),
            reaches_workloads: true,
            cores,
        }
    }
}

impl Engine {
    pub fn new(server: Arc<dyn Server>) -> Self {
        let mut engine = Self::with(server.clone(), Arc::new(KubeConnector), Clock::System);
        engine.shared.events = Recorder::sending_to(server);
        engine
    }

    /// An engine with other ways to reach workload clusters and to tell the time, for simulations. It records no
    /// events.
    pub fn with(server: Arc<dyn Server>, connector: Arc<dyn Connector>, clock: Clock) -> Self {
        Self { shared: Shared::new(server, connector, clock), controllers: Vec::new() }
    }

    /// Gives no pass to objects outside `shard`. It holds for the controllers that are registered afterwards.
    #[must_use]
    pub fn within(mut self, shard: Shard) -> Self {
        self.shared.shard = shard.into();
        self
    }

    /// An engine with no controllers yet that shares this one's caches and connections.
    pub fn sibling(&self) -> Self {
        Self { shared: self.shared.clone(), controllers: Vec::new() }
    }

    pub fn clock(&self) -> Clock {
        self.shared.clock
    }

    pub fn register(&mut self, controller: impl Controller) {
        self.controllers.push(Box::pin(queue::run(Arc::new(controller), self.shared.clone())));
    }

    /// Runs until dropped, which stops every pass wherever it is. That is safe, as a crash is.
    pub async fn run(self) {
        self.controllers.into_iter().collect::<JoinSet<()>>().join_all().await;
        std::future::pending().await
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows Tokio's clock, which a test can pause and advance.
    Simulated {
        epoch: Timestamp,
        start: Instant,
    },
}

impl Clock {
    pub fn simulated(epoch: Timestamp) -> Self {
        Self::Simulated { epoch, start: Instant::now() }
    }

    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Simulated { epoch, start } => {
                epoch.saturating_add(start.elapsed()).unwrap_or(Timestamp::MAX)
            }
        }
    }
}
