//! One manager for each workload cluster.
//!
//! A workload cluster holds a record that names one Cluster object by its UID. Every move or restore, by whichever
//! tool, gives the copy a new UID, and the copy then takes the record over. A Cluster that finds another named there
//! stores that in an annotation, so that it stays stopped when the workload cluster is out of reach.

mod record;
mod recorder;
#[cfg(test)]
mod tests;

use keelwright_api::cluster::Cluster;
use keelwright_object::{ApiObject, Object};
use serde::{Deserialize, Serialize};

use self::record::{Record, Verdict};
pub use self::recorder::Recorder;
use crate::workload::has_answered;
use crate::{View, Wait, reasons};

/// On a Cluster that manages its workload cluster: its claim, as JSON.
pub const MANAGER: &str = "keelwright.io/manager";
/// In place of [`MANAGER`] on one that was taken over. It has a name of its own so that admission can match on it.
pub const SUPERSEDED: &str = "keelwright.io/superseded";
/// Set by the user on a Cluster, to make it the manager whatever the record says.
pub const TAKE_OVER: &str = "keelwright.io/take-over";

/// The format version of the record and the annotation.
const FORMAT: u32 = 1;

/// The content of [`MANAGER`] or [`SUPERSEDED`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Claim {
    format: u32,
    /// Of the Cluster that this is about. On a copy, it names the original.
    uid: String,
    /// The record's term when it was last seen.
    term: u64,
    #[serde(flatten)]
    state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all_fields = "camelCase")]
enum State {
    Here,
    /// The user has asked for it, and the record does not say so yet.
    TakingOver,
    Elsewhere {
        management_cluster: String,
        since: String,
        /// What `spec.paused` was before it was set for this.
        was_paused: Option<bool>,
    },
}

impl Claim {
    fn stored(cluster: &impl ApiObject) -> Option<Self> {
        serde_json::from_str(cluster.annotation(SUPERSEDED).or(cluster.annotation(MANAGER))?).ok()
    }

    fn own(cluster: &impl ApiObject) -> Option<Self> {
        Self::stored(cluster).filter(|claim| claim.uid == cluster.uid())
    }

    fn store(cluster: &mut Cluster, term: u64, state: State) {
        let (name, other) = if matches!(state, State::Elsewhere { .. }) {
            (SUPERSEDED, MANAGER)
        } else {
            (MANAGER, SUPERSEDED)
        };
        cluster.remove_annotation(other);
        let claim = Self { format: FORMAT, uid: cluster.uid().to_owned(), term, state };
        cluster.set_annotation(name, serde_json::to_string(&claim).unwrap_or_default());
    }
}

/// Undoes the pause that a takeover has set. The user did not ask for it, so a backup must not restore it.
pub fn lift_pause(cluster: &mut Object) {
    if let Some(Claim { state: State::Elsewhere { was_paused, .. }, .. }) = Claim::own(cluster)
        && let Some(spec) = cluster.body["spec"].as_object_mut()
    {
        spec.remove("paused");
        spec.extend(was_paused.map(|paused| ("paused".to_owned(), paused.into())));
    }
}

/// What to tell the user about a Cluster that another management cluster has taken over.
#[derive(Debug, PartialEq, Eq)]
pub struct Superseded {
    pub problem: String,
    pub remedy: String,
}

impl Superseded {
    /// `None` unless this Cluster, and not the original of which it is a copy, has recorded a takeover.
    pub fn of(cluster: &impl ApiObject) -> Option<Self> {
        match Claim::own(cluster)?.state {
            State::Elsewhere { management_cluster, since, .. } => {
                Some(Self::new(cluster, &management_cluster, &since))
            }
            State::Here | State::TakingOver => None,
        }
    }

    /// Why a pool that serves this Cluster must not change, if it was taken over. The other side has the pool too.
    pub fn of_pool_serving(cluster: &Cluster) -> Option<Wait> {
        Self::of(cluster)?;
        let message = format!(
            "Another management cluster has taken over Cluster {}, and gives out this pool's addresses too. Take \
             that Cluster back, or drop the pool and its clusters with `keelwright move --forget -n {}`",
            cluster.key(),
            cluster.namespace()
        );
        Some(Wait::new(reasons::MANAGED_ELSEWHERE, message))
    }

    /// Reads the workload cluster's record, which the Cluster's annotation may not reflect yet after a restart.
    ///
    /// A cluster that cannot be asked holds nothing up. While the first answer is awaited, the view is incomplete.
    pub(crate) async fn by_the_record(cluster: &Cluster, view: &View) -> Option<Self> {
        // One that has never answered is still being made, and its address may hang.
        if Claim::own(cluster).is_none() && !has_answered(cluster) {
            return None;
        }
        let workload = view.reach(cluster.namespace(), cluster.name()).await.ok()?.ok()?;
        let record = Record::parse(&record::watched(&workload, cluster).ok()??)?;
        (record::judge(cluster, Some(&record)) == Verdict::Theirs)
            .then(|| Self::new(cluster, &record.management_cluster, &record.since))
    }

    fn new(cluster: &impl ApiObject, management_cluster: &str, since: &str) -> Self {
        let (namespace, name) = (cluster.namespace(), cluster.name());
        let effect = if cluster.is_deleting() { "take it back and destroy it" } else { "take it back" };
        Self {
            problem: format!(
                "Another management cluster took Cluster {name} over at {since}, so nothing is done for it here. \
                 That one's namespace kube-system has the UID {management_cluster}"
            ),
            remedy: format!(
                "To drop its objects here and leave it running, run `keelwright move --forget -n {namespace} \
                 --cluster {name}`. To {effect}, run `kubectl annotate cluster -n {namespace} {name} {TAKE_OVER}=true`"
            ),
        }
    }
}

impl std::fmt::Display for Superseded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}. {}", self.problem, self.remedy)
    }
}
