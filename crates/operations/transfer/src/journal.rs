//! The record of a transfer that is under way. Each cluster has room for one, so transfers never overlap.
//!
//! Every write is conditional. A move is decided by the one write that takes its source's journal out of
//! [`Phase::Copying`], to commit or to abort.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_client::Preconditions;
use keelwright_object::{Key, Object, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Result;
use crate::side::Side;
use crate::{Error, Id, Report, Subject};

/// How many objects a run writes before it asks again whether another has taken over.
pub(crate) const WRITES_PER_CONFIRMATION: usize = 64;

const FORMAT: u32 = 1;
const LARGEST_LISTS: u64 = 64 << 20;

/// The one namespace that every cluster has, whoever runs its controllers.
pub fn key() -> Key {
    Key::new("kube-system", "keelwright-transfer")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase")]
pub(crate) enum Role {
    /// Of a move. Clusters are known by the UID of their namespace `kube-system`. A move that only forgets has an
    /// empty `target`.
    Source {
        target: String,
        subject: Subject,
    },
    Target {
        source: String,
    },
    /// The target of a restore, whose ID is the backup's digest.
    Restore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Copying,
    Committed,
    /// The source has deleted what has moved, so those names may be in use again.
    CleanedUp,
    Aborting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) id: String,
    #[serde(flatten)]
    pub(crate) role: Role,
    pub(crate) phase: Phase,
    /// The run of the command that wrote last.
    runner: String,
}

/// What the steps after a commit or an abort need to know, once the objects can no longer tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lists {
    /// On a target: what the transfer may have created. A name is entered before it is used.
    pub(crate) made: BTreeSet<Id>,
    /// What is to be released on this side after the commit.
    pub(crate) held: BTreeSet<Id>,
    /// On a target: the copies whose originals were being deleted, owners first.
    pub(crate) deleting: Vec<Id>,
    /// On a source: what has moved, in waves with owners first.
    pub(crate) moved: Vec<Vec<Id>>,
    /// On a source: what stays, and has an owner that has moved.
    pub(crate) bereaved: BTreeSet<Id>,
    /// On a source: a resource version from before the last look, so that later edits can be told.
    pub(crate) copied_at: Option<u64>,
    /// Without the objects that `moved` names.
    pub(crate) report: Report,
}

pub(crate) struct Journal<'a> {
    pub(crate) side: &'a Side<'a>,
    version: Option<String>,
    pub(crate) entry: Entry,
    pub(crate) lists: Lists,
}

impl Entry {
    pub(crate) fn of(journal: &Object) -> Result<Self, String> {
        let text = |name: &str| journal.body["data"][name].as_str().unwrap_or_default();
        match text("format").parse::<u32>() {
            Ok(format) if format > FORMAT => {
                Err(format!("the journal in ConfigMap {} has format {format}; use a newer Keelwright", key()))
            }
            _ => serde_json::from_str(text("entry")).map_err(damaged),
        }
    }

    pub(crate) fn forgets(&self) -> bool {
        matches!(&self.role, Role::Source { target, .. } if target.is_empty())
    }

    pub(crate) fn must_stand_still(&self) -> bool {
        match self.role {
            Role::Source { .. } => matches!(self.phase, Phase::Copying | Phase::Committed),
            Role::Target { .. } | Role::Restore => self.phase != Phase::Committed,
        }
    }

    /// What is going on in the journal's cluster, and how to end it.
    pub(crate) fn situation(&self) -> String {
        let (what, command) = match &self.role {
            Role::Source { subject, .. } if self.forgets() => {
                (format!("the removal of {subject} from this management cluster"), "move --forget")
            }
            Role::Source { subject, .. } => {
                (format!("a move of {subject} out of this management cluster"), "move")
            }
            Role::Target { .. } => ("a move into this management cluster".into(), "move"),
            Role::Restore => ("a restore into this management cluster".into(), "restore"),
        };
        let remedy = match self.phase {
            Phase::Copying => "to finish it, or add --abort to undo it",
            Phase::Committed | Phase::CleanedUp => "to finish it; it is committed and cannot be undone",
            Phase::Aborting => "with --abort to finish undoing it",
        };
        format!("{what} is unfinished. Repeat that `keelwright {command}` {remedy}")
    }
}

/// What a stored journal says is unfinished, and how to end that.
pub fn situation(journal: &Object) -> String {
    Entry::of(journal).map_or_else(|unreadable| unreadable, |entry| entry.situation())
}

fn damaged(cause: impl std::fmt::Display) -> String {
    format!("the journal in ConfigMap {} is damaged: {cause}", key())
}

impl<'a> Journal<'a> {
    pub(crate) async fn read(side: &'a Side<'a>) -> Result<Option<Self>> {
        let Some(stored) = side.get(&Resource::of::<ConfigMap>(), &key()).await? else { return Ok(None) };
        let unreadable = |cause| Error::refused(format!("in {}, {cause}", side.name));
        let entry = Entry::of(&stored).map_err(unreadable)?;
        let lists = unpack(&stored).map_err(|cause| unreadable(damaged(cause)))?;
        Ok(Some(Self { side, version: stored.metadata.resource_version, entry, lists }))
    }

    pub(crate) async fn begin(side: &'a Side<'a>, id: &str, role: Role) -> Result<Self> {
        let entry = Entry { id: id.into(), role, phase: Phase::Copying, runner: String::new() };
        let mut journal = Self { side, version: None, entry, lists: Lists::default() };
        journal.save().await?;
        Ok(journal)
    }

    /// The refusal of any other transfer.
    pub(crate) fn is_in_the_way(&self) -> Error {
        Error::refused(format!("in {}, {}", self.side.name, self.entry.situation()))
    }

    /// Makes this run the one that drives the transfer. Only a run that has just started may displace another.
    pub(crate) async fn take_over(&mut self) -> Result<()> {
        if self.entry.runner == self.side.session.runner {
            // The answer to its own write may have been lost.
            self.side.session.lead();
            return Ok(());
        }
        if self.side.session.has_led() {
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
        let (resource, key) = (Resource::of::<ConfigMap>(), key());
        let lists = pack(&self.lists).map_err(|cause| Error::refused(damaged(cause)))?;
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
        self.side.session.lead();
        Ok(())
    }

    pub(crate) async fn close(self) -> Result<()> {
        let only_if = Preconditions { uid: None, resource_version: self.version };
        self.side.delete(&Resource::of::<ConfigMap>(), &key(), &only_if).await.map(drop)
    }
}

fn pack(lists: &Lists) -> std::io::Result<ByteString> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(&serde_json::to_vec(lists)?)?;
    packer.finish().map(ByteString)
}

fn unpack(journal: &Object) -> std::io::Result<Lists> {
    let ByteString(packed) = journal.field("/binaryData/lists").unwrap_or_default();
    let mut text = Vec::new();
    GzDecoder::new(&packed[..]).take(LARGEST_LISTS).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MOST_OBJECTS;
    use crate::testing::objects;

    #[test]
    fn the_first_format_stays_readable_and_a_newer_one_is_refused() {
        let journal = |format| {
            let entry = r#"{"id":"1f","role":"source","target":"uid","subject":{"namespace":"ns","cluster":"a"},"phase":"Committed","runner":"2e"}"#;
            Entry::of(&objects(&format!("ConfigMap j {{data: {{format: '{format}', entry: '{entry}'}}}}"))[0])
        };
        let entry = journal(1).unwrap();
        assert!(entry.must_stand_still());
        assert!(entry.situation().starts_with("a move of Cluster ns/a out of"));
        assert!(journal(2).unwrap_err().contains("has format 2"));
    }

    #[test]
    fn the_largest_transfer_fits_in_a_config_map() {
        let id = |index: usize| {
            let suffix = keelwright_pki::sha256_hex(index.to_le_bytes());
            let name = format!("production-{:04}-workers-{suffix:.12}", index / 30);
            Id::new(&Resource::of::<ConfigMap>(), "fleet", &name)
        };
        let lists = Lists { made: (0..MOST_OBJECTS).map(id).collect(), ..Lists::default() };
        assert!(pack(&lists).unwrap().0.len() < 1 << 20);
    }
}
