//! Which of the objects that a journal names may be taken out of the target again.

use std::collections::BTreeSet;

use keelwright_object::ApiObject;

use crate::Id;
use crate::graph::{Graph, Node, Nodes};
use crate::hold::{self, HELD_BY};

/// A name is entered before it is used, so it does not prove that the object is a copy. What belongs to a Cluster
/// that the transfer does not hold stays, and so does what the target's own objects have begun to use.
pub(crate) fn removable(target: &Graph, named: &BTreeSet<Id>, transfer: &str) -> Nodes {
    let is_copy = |node: &Node| {
        let mut clusters = target[*node].clusters.iter();
        named.contains(&target[*node].id)
            && clusters.all(|cluster| hold::is_held_by(&target[*cluster].object, transfer))
    };
    let must_go =
        |node: Node| target[node].is_exclusive() || target[node].object.annotation(HELD_BY).is_some();
    let kept = Graph::spread(target.nodes().filter(|node| !is_copy(node)), |node| {
        target[node].referents.iter().copied().filter(|other| !must_go(*other)).collect()
    });
    target.nodes().filter(|node| !kept.contains(node)).collect()
}
