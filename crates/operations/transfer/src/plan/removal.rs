//! Which of the objects that a journal names may be taken out of the target again.

use std::collections::BTreeSet;

use keelwright_object::ApiObject;

use crate::Id;
use crate::graph::{Graph, Position, Positions};
use crate::hold::{self, HELD_BY};

/// A name is entered before it is used, so it does not prove that the object is a copy. What belongs to a Cluster
/// that the transfer does not hold stays, and so does what the target's own objects have begun to use.
pub(crate) fn removable(target: &Graph, named: &BTreeSet<Id>, transfer: &str) -> Positions {
    let is_copy = |position: &Position| {
        let mut clusters = target[*position].clusters.iter();
        named.contains(&target[*position].id)
            && clusters.all(|cluster| hold::is_held_by(&target[*cluster].object, transfer))
    };
    let must_go = |position: Position| {
        target[position].is_exclusive() || target[position].object.annotation(HELD_BY).is_some()
    };
    let kept = Graph::reachable(target.positions().filter(|position| !is_copy(position)), |position| {
        target[position].referents.iter().copied().filter(|other| !must_go(*other)).collect()
    });
    target.positions().filter(|position| !kept.contains(position)).collect()
}
