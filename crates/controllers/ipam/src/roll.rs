//! Promise 4 for pools: a pool notes whom it serves before they note their addresses, so that after a
//! restore it can tell whether a holder is still to come.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_engine::state;
use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};

use crate::book::Stage;
use crate::names::ClaimId;
use crate::nodes::Waiters;

pub(crate) const ROLL_NOTE: &str = "roll";

/// Keeps the note within the 256 KiB that an object's annotations may take, even with the longest names.
const MOST_ADMITTED: usize = 500;

/// Every claim that has noted an address is either counted or named here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roll {
    held: usize,
    /// The claims that may note an address now. A backup does not say which of them have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) admitted: BTreeSet<String>,
    /// The Clusters for whose Nodes some claim is not admitted yet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) unread: BTreeMap<String, Waiters>,
}

impl Roll {
    pub(crate) fn of(pool: &impl ApiObject) -> Option<Self> {
        serde_json::from_str(&state::note(pool, ROLL_NOTE)?).ok()
    }

    pub(crate) fn to_note(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Counts the holders, and admits claims that have a reservation. An admitted one stays so until it holds.
    pub(crate) fn next(&self, stages: &BTreeMap<ClaimId, Stage>) -> Self {
        let at = |wanted| stages.iter().filter(move |(_, stage)| **stage == wanted).map(|(claim, _)| claim);
        let (earlier, new): (Vec<_>, Vec<_>) =
            at(Stage::Reserved).map(ToString::to_string).partition(|claim| self.admitted.contains(claim));
        Self {
            held: at(Stage::Holding).count(),
            admitted: earlier.into_iter().chain(new).take(MOST_ADMITTED).collect(),
            unread: BTreeMap::new(),
        }
    }

    /// How many of the claims on the roll are here, and how many are on it.
    pub(crate) fn attendance(&self, stages: &BTreeMap<ClaimId, Stage>) -> (usize, usize) {
        let (named, others): (Vec<_>, Vec<_>) =
            stages.iter().partition(|(claim, _)| self.admitted.contains(&claim.to_string()));
        let holders = others.into_iter().filter(|(_, stage)| **stage == Stage::Holding).count();
        (named.len() + holders.min(self.held), self.admitted.len().saturating_add(self.held))
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Key;

    use super::*;
    use crate::dialect::Dialect;

    fn stages(claims: &[(&str, Stage)]) -> BTreeMap<ClaimId, Stage> {
        let id = |name: &str| ClaimId { dialect: Dialect::Metal3, key: Key::new("ns", name) };
        claims.iter().map(|(name, stage)| (id(name), *stage)).collect()
    }

    #[test]
    fn neither_a_new_claim_nor_an_admitted_one_stands_in_for_a_holder() {
        let roll = Roll::default().next(&stages(&[("old", Stage::Holding), ("next", Stage::Reserved)]));
        assert_eq!(roll.to_note(), r#"{"held":1,"admitted":["IPClaim ns/next"]}"#);
        assert_eq!(roll.attendance(&stages(&[("next", Stage::Holding), ("new", Stage::Waiting)])), (1, 2));
        assert_eq!(roll.attendance(&stages(&[("next", Stage::Waiting), ("old", Stage::Holding)])), (2, 2));
    }

    #[test]
    fn a_crowd_does_not_push_an_admitted_claim_off_the_roll() {
        let roll = Roll::default().next(&stages(&[("z", Stage::Reserved)]));
        let names: Vec<_> = (0..MOST_ADMITTED).map(|index| format!("a{index}")).chain(["z".into()]).collect();
        let crowd: Vec<_> = names.iter().map(|name| (name.as_str(), Stage::Reserved)).collect();
        let admitted = roll.next(&stages(&crowd)).admitted;
        assert!(admitted.len() == MOST_ADMITTED && admitted.contains("IPClaim ns/z"));
    }
}
