//! What the controllers of one engine have in common.

use std::sync::Arc;

use keelwright_client::{Connector, Server};
use tokio::sync::Semaphore;

use crate::endpoint::Endpoints;
use crate::events::EventRecorder;
use crate::store::Store;
use crate::workload::Connections;
use crate::{Clock, Shard};

#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) store: Arc<Store>,
    pub(crate) connections: Arc<Connections>,
    pub(crate) endpoints: Arc<Endpoints>,
    pub(crate) clock: Clock,
    pub(crate) shard: Arc<Shard>,
    pub(crate) events: EventRecorder,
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
            endpoints: Arc::default(),
            clock,
            shard: Arc::default(),
            events: EventRecorder::default(),
            reaches_workloads: true,
            cores,
        }
    }
}
