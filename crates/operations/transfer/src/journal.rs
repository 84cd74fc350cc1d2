//! The record of a transfer that is under way. Each cluster has room for one, so transfers never overlap.
//!
//! Every write is conditional. A move is decided by the one write that takes its source's journal out of
//! [`Phase::Copying`], to commit or to abort.

use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_client::Preconditions;
use keelwright_object::Resource;
use serde_json::{Value, json};

use crate::error::Result;
use crate::journal_format::{Entry, FORMAT, JournalError, JournalRole, Lists, Phase, key, pack, unpack};
use crate::session::Step;
use crate::side::Side;
use crate::{Error, Id};

/// How many objects a run writes before it asks again whether another has taken over.
pub(crate) const WRITES_PER_CONFIRMATION: usize = 64;

pub(crate) struct Journal<'a> {
    pub(crate) side: &'a Side<'a>,
    version: Option<String>,
    pub(crate) entry: Entry,
    pub(crate) lists: Lists,
}

impl<'a> Journal<'a> {
    pub(crate) async fn read(side: &'a Side<'a>) -> Result<Option<Self>> {
        let Some(stored) = side.get(&Resource::of::<ConfigMap>(), &key()).await? else { return Ok(None) };
        let unreadable = |cause: JournalError| Error::refused(format!("in {}, {cause}", side.name));
        let entry = Entry::of(&stored).map_err(unreadable)?;
        let lists = unpack(&stored).map_err(|cause| unreadable(JournalError::Damaged(cause)))?;
        Ok(Some(Self { side, version: stored.metadata.resource_version, entry, lists }))
    }

    pub(crate) async fn begin(side: &'a Side<'a>, id: &str, role: JournalRole) -> Result<Self> {
        let entry = Entry { id: id.into(), role, phase: Phase::Copying, runner: String::new() };
        let mut journal = Self { side, version: None, entry, lists: Lists::default() };
        journal.save().await?;
        Ok(journal)
    }

    /// The error for any other transfer that finds this journal.
    pub(crate) fn blocking_error(&self) -> Error {
        Error::refused(format!("in {}, {}", self.side.name, self.entry.situation()))
    }

    /// Makes this run the one that drives the transfer. Only a run that has just started may displace another.
    pub(crate) async fn take_over(&mut self) -> Result<()> {
        if self.entry.runner == self.side.session.runner {
            // The answer to its own write may have been lost.
            self.side.session.set_journal_written();
            return Ok(());
        }
        if self.side.session.has_written_journal() {
            return Err(Error::Superseded);
        }
        self.save().await
    }

    /// Fails if another run has written the journal since this one did.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let stored = self.side.get(&Resource::of::<ConfigMap>(), &key()).await?;
        let is_ours = stored.is_some_and(|stored| stored.metadata.resource_version == self.version);
        if is_ours { Ok(()) } else { Err(Error::Superseded) }
    }

    pub(crate) async fn enter(&mut self, phase: Phase) -> Result<()> {
        if std::mem::replace(&mut self.entry.phase, phase) == phase { Ok(()) } else { self.save().await }
    }

    pub(crate) async fn save(&mut self) -> Result<()> {
        self.entry.runner.clone_from(&self.side.session.runner);
        let resource = Resource::of::<ConfigMap>();
        let key = key();
        let lists = pack(&self.lists).map_err(|cause| Error::refused(JournalError::Damaged(cause)))?;
        let mut journal = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "namespace": key.namespace, "name": key.name },
            "data": { "format": FORMAT.to_string(), "entry": json!(self.entry).to_string() },
            "binaryData": { "lists": lists },
        });
        let stored = match &self.version {
            None => self.side.create(&resource, &key, &journal).await?,
            Some(version) => {
                journal["metadata"]["resourceVersion"] = Value::from(version.as_str());
                self.side.patch(&resource, &key, &journal).await?
            }
        };
        self.version = stored.metadata.resource_version;
        self.side.session.set_journal_written();
        Ok(())
    }

    /// Runs `remove` for each object, dependents first, for as long as this run has the journal. The waves have owners
    /// first.
    pub(crate) async fn remove_in_waves<'w, T, F: Future<Output = Result<T>>>(
        &self,
        waves: &'w [Vec<Id>],
        mut step: Step<'_>,
        remove: impl Fn(&'w Id) -> F,
    ) -> Result<Vec<T>> {
        let mut outcomes = Vec::new();
        for batch in waves.iter().rev().flat_map(|wave| wave.chunks(WRITES_PER_CONFIRMATION)) {
            self.confirm().await?;
            outcomes.extend(step.run(batch.iter().map(&remove)).await?);
        }
        Ok(outcomes)
    }

    pub(crate) async fn close(self) -> Result<()> {
        let only_if = Preconditions { uid: None, resource_version: self.version };
        self.side.delete(&Resource::of::<ConfigMap>(), &key(), &only_if).await.map(drop)
    }
}
