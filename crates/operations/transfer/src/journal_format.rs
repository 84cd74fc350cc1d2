//! What a journal's ConfigMap holds. It is a released format: a newer release must be able to finish any transfer.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use keelwright_object::{Key, Object};
use serde::{Deserialize, Serialize};

use crate::{Id, Report, Subject};

pub(crate) const FORMAT: u32 = 1;
const LARGEST_LISTS: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum JournalError {
    #[error("the journal in ConfigMap {key} has format {0}; use a newer Keelwright", key = key())]
    NewerFormat(u32),
    #[error("the journal in ConfigMap {key} is damaged: {0}", key = key())]
    Damaged(std::io::Error),
}

/// The journal is in the one namespace that every cluster has, whoever runs its controllers.
pub fn key() -> Key {
    Key::new("kube-system", "keelwright-transfer")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "camelCase")]
pub(crate) enum JournalRole {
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
    pub(crate) role: JournalRole,
    pub(crate) phase: Phase,
    /// The run of the command that wrote last.
    pub(crate) runner: String,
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
    #[serde(rename = "bereaved")]
    pub(crate) orphaned: BTreeSet<Id>,
    /// On a source: a resource version from before the last read, so that later edits can be told.
    pub(crate) copied_at: Option<u64>,
    /// Without the objects that `moved` names.
    pub(crate) report: Report,
}

impl Entry {
    pub(crate) fn of(journal: &Object) -> Result<Self, JournalError> {
        let text = |name: &str| journal.body["data"][name].as_str().unwrap_or_default();
        match text("format").parse::<u32>() {
            Ok(format) if format > FORMAT => Err(JournalError::NewerFormat(format)),
            _ => serde_json::from_str(text("entry")).map_err(|cause| JournalError::Damaged(cause.into())),
        }
    }

    pub(crate) fn forgets(&self) -> bool {
        matches!(&self.role, JournalRole::Source { target, .. } if target.is_empty())
    }

    /// Whether this side's objects must stay paused in the current phase.
    pub(crate) fn must_stay_paused(&self) -> bool {
        match self.role {
            JournalRole::Source { .. } => matches!(self.phase, Phase::Copying | Phase::Committed),
            JournalRole::Target { .. } | JournalRole::Restore => self.phase != Phase::Committed,
        }
    }

    /// What is going on in the journal's cluster, and how to end it.
    pub(crate) fn situation(&self) -> String {
        let (what, command) = match &self.role {
            JournalRole::Source { subject, .. } if self.forgets() => {
                (format!("the removal of {subject} from this management cluster"), "move --forget")
            }
            JournalRole::Source { subject, .. } => {
                (format!("a move of {subject} out of this management cluster"), "move")
            }
            JournalRole::Target { .. } => ("a move into this management cluster".into(), "move"),
            JournalRole::Restore => ("a restore into this management cluster".into(), "restore"),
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
    Entry::of(journal).map_or_else(|error| error.to_string(), |entry| entry.situation())
}

pub(crate) fn pack(lists: &Lists) -> std::io::Result<ByteString> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(&serde_json::to_vec(lists)?)?;
    packer.finish().map(ByteString)
}

pub(crate) fn unpack(journal: &Object) -> std::io::Result<Lists> {
    let ByteString(packed) = journal.field("/binaryData/lists").unwrap_or_default();
    let mut text = Vec::new();
    GzDecoder::new(&packed[..]).take(LARGEST_LISTS).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use keelwright_object::Resource;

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
        assert!(entry.must_stay_paused());
        assert!(entry.situation().starts_with("a move of Cluster ns/a out of"));
        assert!(journal(2).unwrap_err().to_string().contains("has format 2"));
    }

    #[test]
    fn the_lists_keep_their_stored_names() {
        let stored = serde_json::json!(Lists::default());
        let names: Vec<_> = stored.as_object().unwrap().keys().collect();
        assert_eq!(names, ["bereaved", "copied_at", "deleting", "held", "made", "moved", "report"]);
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
