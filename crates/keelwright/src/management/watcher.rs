//! Keeps a [`Snapshot`] current, through restarts of the API server.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use keelwright_client::{Change, Scope};
use keelwright_object::{Key, Object, Resource};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{GroupKind, Management, Snapshot, object};
use crate::{output, tree};

/// The pause after a failure, which is the only time that anything is polled.
const RETRY: Duration = Duration::from_secs(1);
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
        let mut namespaces = BTreeSet::from_iter(clusters.iter().map(|key| key.namespace.clone()));
        let namespace = namespaces.pop_first().filter(|_| namespaces.is_empty());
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

    /// Waits for a change, and takes in all that have arrived.
    pub(crate) async fn changed(&mut self) {
        let mut updates = Vec::new();
        self.updates.recv_many(&mut updates, BACKLOG).await;
        updates.into_iter().for_each(|update| self.take_in(update));
        if !self.is_cut_off
            && let Err(error) = self.add_tree_kinds().await
        {
            self.take_in(Update::Failed(error));
        }
    }

    fn take_in(&mut self, update: Update) {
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

    /// A kind that is not served is passed over for good.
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
        let feed = Feed { management: self.management.clone(), resource, scope, sender: self.sender.clone() };
        self.tasks.spawn(feed.run(version));
        Ok(())
    }
}

/// The changes to one kind.
struct Feed {
    management: Management,
    resource: Resource,
    scope: Scope,
    sender: mpsc::Sender<Update>,
}

impl Feed {
    async fn run(self, mut version: String) {
        loop {
            // Whatever ends a watch, a new list repairs it. Only a list that fails is worth a word.
            let (_, ()) = tokio::join!(self.watch(&version), tokio::time::sleep(RETRY));
            version = loop {
                match self.management.list(&self.resource, &self.scope).await {
                    Ok((objects, version)) => {
                        self.send(Update::Listed((&self.resource).into(), objects)).await;
                        break version;
                    }
                    Err(error) => self.send(Update::Failed(error)).await,
                }
                tokio::time::sleep(RETRY).await;
            };
        }
    }

    async fn watch(&self, since: &str) -> Result<()> {
        let mut changes = self.management.server.watch(&self.resource, &self.scope, since).await?;
        while let Some(change) = changes.try_next().await? {
            match change {
                Change::Applied(json) => self.send(Update::Applied(object(&self.resource, json)?)).await,
                Change::Deleted(json) => self.send(Update::Deleted(object(&self.resource, json)?)).await,
                Change::Bookmark(_) => {}
            }
        }
        Ok(())
    }

    async fn send(&self, update: Update) {
        // The receiver goes only with the watcher, which ends this task too.
        let _ = self.sender.send(update).await;
    }
}
