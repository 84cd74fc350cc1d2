//! Writes that failed, and may have happened all the same. No plan rests on their targets until those are read afresh.

use std::collections::BTreeSet;

use keelwright_object::{Key, Resource};

use crate::{Error, View};

#[derive(Default)]
pub(super) struct UnconfirmedWrites {
    pub(super) recent: Vec<(Resource, Key)>,
    /// Targets that could not be read either. They hold up only a pass that needs them.
    unreadable: BTreeSet<(Resource, Key)>,
}

impl UnconfirmedWrites {
    /// Comes before a pass reads anything.
    pub(super) async fn read_back(&mut self, view: &View) {
        while let Some(target @ (resource, key)) = self.recent.last() {
            if view.refresh(resource, key).await.is_err() {
                self.unreadable.insert(target.clone());
            }
            self.recent.pop();
        }
        view.distrust(self.unreadable.iter().cloned());
    }

    /// Fails if the pass has read a target that is still unconfirmed.
    pub(super) async fn check_reads(&mut self, view: &View) -> Result<(), Error> {
        let needed = view.unconfirmed_reads();
        for target @ (resource, key) in &needed {
            view.refresh(resource, key).await?;
            self.unreadable.remove(target);
        }
        if needed.is_empty() { Ok(()) } else { Err(view.start_over()) }
    }
}
