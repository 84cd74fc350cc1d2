//! Runs controllers against one management cluster.

use std::sync::Arc;

use futures::future::BoxFuture;
use keelwright_client::{Connector, KubeConnector, Server};
use tokio::task::JoinSet;

use crate::endpoint::Endpoints;
use crate::events::EventRecorder;
use crate::shared::Shared;
use crate::{Clock, Controller, Endpoint, Error, Shard, queue};

/// A set of controllers that share caches and workload connections.
pub struct Engine {
    shared: Shared,
    controllers: Vec<BoxFuture<'static, ()>>,
}

impl Engine {
    pub fn new(server: Arc<dyn Server>) -> Self {
        let mut engine = Self::with(server.clone(), Arc::new(KubeConnector), Clock::System);
        engine.shared.events = EventRecorder::sending_to(server);
        engine
    }

    /// An engine with other ways to reach workload clusters and to tell the time, for simulations. It records no
    /// events.
    pub fn with(server: Arc<dyn Server>, connector: Arc<dyn Connector>, clock: Clock) -> Self {
        Self { shared: Shared::new(server, connector, clock), controllers: Vec::new() }
    }

    /// Reconciles only the objects in `shard`. It applies to the controllers that are registered afterwards.
    #[must_use]
    pub fn within(mut self, shard: Shard) -> Self {
        self.shared.shard = shard.into();
        self
    }

    /// Lets a simulation fail the calls of the controllers that are registered afterwards.
    #[must_use]
    pub fn intercepting_calls(
        mut self,
        intercept: impl Fn(&Endpoint) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        self.shared.endpoints = Endpoints::intercepted_by(Arc::new(intercept)).into();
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

    /// Runs until dropped, which stops every reconcile wherever it is. That is safe, as a crash is.
    pub async fn run(self) {
        self.controllers.into_iter().collect::<JoinSet<()>>().join_all().await;
        std::future::pending().await
    }
}
