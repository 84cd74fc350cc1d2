mod selection;
mod target;

use super::selection::{Selection, for_move};
use crate::graph::Graph;
use crate::testing::{catalog, objects};
use crate::{Id, Subject};

fn select(text: &str, cluster: Option<&str>) -> Selection {
    let subject = Subject { namespace: "ns".into(), cluster: cluster.map(Into::into) };
    for_move(&Graph::new(objects(text)), &catalog(), &subject)
}

fn names<'a>(ids: impl IntoIterator<Item = &'a Id>) -> String {
    let mut names: Vec<_> = ids.into_iter().map(|id| id.name.as_str()).collect();
    names.sort();
    names.join(" ")
}
