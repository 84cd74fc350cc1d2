//! Keeps a [`Snapshot`] current, through restarts of the API server.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use keelwright_client::reflector::{Failure, Reflector, Sink};
use keelwright_client::{Scope, ServerError};
use keelwright_object::{Key, Object, Resource};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{GroupKind, Management, Snapshot, object};
use crate::{output, tree};

const BACKLOG: usize = 1024;

/// Watches the kinds that make up the trees of some clusters, and any others on request.
pub(crate) struct Watcher {
    management: Management,
    scope: Scope,
    snapshot: Snapshot,
    watched: BTreeSet<GroupKind>,
    sender: mpsc::Sender<Update>,
    updates: mpsc::Receiver<Update>,
    tasks: JoinSet<()>,
    is_cut_off: bool,
}

enum Update {
    Listed(GroupKind, Vec<Object>),
    Applied(Object),
    Deleted(Object),
    Failed(anyhow::Error),
}

impl Watcher {
    /// Returns with a snapshot that holds every write made before the call.
    pub(crate) async fn start(management: &Management, clusters: &[Key]) -> Result<Self> {
        let mut namespaces = clusters.iter().map(|key| key.namespace.clone()).collect::<BTreeSet<_>>();
        let namespace = if namespaces.len() == 1 { namespaces.pop_first() } else { None };
        let (sender, updates) = mpsc::channel(BACKLOG);
        let mut watcher = Self {
            management: management.clone(),
            scope: Scope { namespace, ..Scope::default() },
            snapshot: Snapshot::default(),
            watched: BTreeSet::new(),
            sender,
            updates,
            tasks: JoinSet::new(),
            is_cut_off: false,
        };
        // The first round finds the objects whose references name the providers' kinds.
        for _ in 0..2 {
            watcher.add_tree_kinds().await?;
        }
        Ok(watcher)
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Also watches the metadata of `resource`, if it is not watched yet.
    pub(crate) async fn add_metadata(&mut self, resource: Resource) -> Result<()> {
        self.add(resource, Scope { metadata_only: true, ..self.scope.clone() }).await
    }

    /// Waits for a change, and records all that have arrived.
    pub(crate) async fn changed(&mut self) {
        let mut updates = Vec::new();
        self.updates.recv_many(&mut updates, BACKLOG).await;
        for update in updates {
            self.record(update);
        }
        if !self.is_cut_off
            && let Err(error) = self.add_tree_kinds().await
        {
            self.record(Update::Failed(error));
        }
    }

    fn record(&mut self, update: Update) {
        let was_cut_off = std::mem::replace(&mut self.is_cut_off, matches!(update, Update::Failed(_)));
        match update {
            Update::Listed(kind, objects) => {
                self.snapshot.clear(&kind);
                self.snapshot.extend(objects);
            }
            Update::Applied(object) => self.snapshot.extend([object]),
            Update::Deleted(object) => self.snapshot.remove(&object),
            Update::Failed(_) if was_cut_off => {}
            Update::Failed(error) => output::note(format_args!("Still trying: {error:#}")),
        }
    }

    /// A kind that is not served is never asked for again.
    async fn add_tree_kinds(&mut self) -> Result<()> {
        for kind in &tree::kinds(&self.snapshot) - &self.watched {
            if let Some(resource) = self.management.resolve(&kind).await? {
                self.add(resource, self.scope.clone()).await?;
            }
            self.watched.insert(kind);
        }
        Ok(())
    }

    async fn add(&mut self, resource: Resource, scope: Scope) -> Result<()> {
        if self.watched.contains(&(&resource).into()) {
            return Ok(());
        }
        let (objects, version) = self.management.list(&resource, &scope).await?;
        self.snapshot.extend(objects);
        self.watched.insert((&resource).into());
        let sink = Feed { resource: resource.clone(), sender: self.sender.clone() };
        let reflector = Reflector { server: self.management.server.clone(), resource, scope, sink };
        self.tasks.spawn(reflector.run(Some(version)));
        Ok(())
    }
}

/// Sends the changes to one kind to the [`Watcher`].
struct Feed {
    resource: Resource,
    sender: mpsc::Sender<Update>,
}

impl Sink for Feed {
    type List = Vec<Object>;

    /// Every failure leads to a list, which also tells the watcher that an outage is over.
    const LONGEST_STALENESS: Duration = Duration::ZERO;
    /// A user is waiting.
    const SLOWEST_RETRY: Duration = Duration::from_secs(1);

    fn add_page(&self, list: &mut Vec<Object>, objects: Vec<Value>) -> Result<(), ServerError> {
        for json in objects {
            list.push(self.parse(json)?);
        }
        Ok(())
    }

    async fn listed(&self, list: Vec<Object>, _: &str) {
        self.send(Update::Listed((&self.resource).into(), list)).await;
    }

    async fn applied(&self, json: Value) -> Result<(), ServerError> {
        self.send(Update::Applied(self.parse(json)?)).await;
        Ok(())
    }

    async fn deleted(&self, json: Value) -> Result<(), ServerError> {
        self.send(Update::Deleted(self.parse(json)?)).await;
        Ok(())
    }

    async fn failed(&self, failure: Failure) {
        // A broken watch is routine. The user hears of it only if the list after it fails too.
        if failure.is_of_list {
            let error =
                anyhow::Error::new(failure.error).context(format!("cannot list {}", self.resource.plural));
            self.send(Update::Failed(error)).await;
        }
    }
}

impl Feed {
    fn parse(&self, json: Value) -> Result<Object, ServerError> {
        object(&self.resource, json).map_err(|error| ServerError::Unanswered(format!("{error:#}")))
    }

    async fn send(&self, update: Update) {
        // The receiver goes only with the watcher, which ends this task too.
        let _ = self.sender.send(update).await;
    }
}
