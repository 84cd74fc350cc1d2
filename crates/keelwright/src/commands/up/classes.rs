//! Waiting for Clusters to follow their class, and telling when they cannot.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelwright_api::meta::Condition;
use keelwright_object::Key;
use keelwright_preview::{TopologyState, topology_states};

use crate::management::Management;
use crate::output;
use crate::progress::Deadline;
use crate::tree::Tree;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const REMEDY: &str =
    "These clusters stay as they are. Correct the class or the Cluster, and repeat the command.";

/// Returns once the controller has acted on the class of each Cluster, which until then looks as settled as before.
/// Gives the Clusters that follow their class now.
pub(super) async fn catch_up(
    management: &Management,
    clusters: Vec<Key>,
    deadline: Deadline,
    remedy: &str,
) -> Result<Vec<Key>> {
    let mut behind = clusters;
    let mut states = BTreeMap::new();
    let mut pause = FIRST_PAUSE;
    if !behind.is_empty() {
        output::note(format_args!("Waiting for the clusters of the class: {}", output::some_of(&behind)));
    }
    while !behind.is_empty() {
        tokio::select! {
            biased;
            () = deadline.passed() => bail!(
                "{deadline}\nNo controller has applied the class to {} yet.\n{remedy}",
                output::some_of(&behind)
            ),
            found = async { tokio::time::sleep(pause).await; examine(management, &behind).await } => states.extend(found?),
        }
        behind.retain(|key| states.get(key) == Some(&TopologyState::Behind));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    none_is_blocked(&states)?;
    let mut following = Vec::new();
    for (key, state) in states {
        match state {
            TopologyState::Suspended(why) => {
                output::note(format_args!("Not waiting for cluster {key}: {why}"))
            }
            _ => following.push(key),
        }
    }
    Ok(following)
}

/// Ends a wait for Clusters whose class cannot be applied.
#[derive(Default)]
pub(super) struct BlockerCheck {
    /// The conditions that were found to be out of date.
    outdated: BTreeMap<Key, Condition>,
}

impl BlockerCheck {
    /// A condition may reflect an earlier class or spec, so it counts only if the stored objects confirm it.
    pub(super) async fn run(&mut self, management: &Management, trees: &[Tree]) -> Result<()> {
        let reported = trees.iter().filter_map(|tree| Some((tree.key(), tree.topology_blocker()?.clone())));
        let new: BTreeMap<Key, Condition> =
            reported.filter(|(key, condition)| self.outdated.get(key) != Some(condition)).collect();
        if !new.is_empty() {
            none_is_blocked(&examine(management, &new.keys().cloned().collect::<Vec<_>>()).await?)?;
            self.outdated.extend(new);
        }
        Ok(())
    }
}

async fn examine(management: &Management, clusters: &[Key]) -> Result<BTreeMap<Key, TopologyState>> {
    let states = topology_states(management.server.clone(), clusters, Timestamp::now()).await;
    states.with_context(|| {
        format!(
            "the objects are applied, but {} cannot be compared with the class",
            output::some_of(clusters)
        )
    })
}

fn none_is_blocked(states: &BTreeMap<Key, TopologyState>) -> Result<()> {
    let describe = |(key, state): (&Key, &TopologyState)| match state {
        TopologyState::Blocked(blocker) => Some(format!(
            "\n  Cluster {key} ({}): {}",
            blocker.reason,
            blocker.message.replace('\n', "\n    ")
        )),
        _ => None,
    };
    let blocked: String = states.iter().filter_map(describe).collect();
    if !blocked.is_empty() {
        bail!("the objects are stored, but a class cannot be applied to its clusters:{blocked}\n{REMEDY}");
    }
    Ok(())
}
