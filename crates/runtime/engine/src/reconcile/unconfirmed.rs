//! Writes that failed, and may have happened all the same. Their targets are read from the API server again before a
//! plan may depend on them.

use std::collections::BTreeSet;

use keelwright_object::{Key, Resource};

use crate::{Error, View};

#[derive(Default)]
pub(super) struct UnconfirmedWrites {
    pub(super) recent: Vec<(Resource, Key)>,
    /// Targets that could not be read either. They hold up only a reconcile that needs them.
    unreadable: BTreeSet<(Resource, Key)>,
}

impl UnconfirmedWrites {
    /// Reads the targets of the latest failed writes. Call it before a reconcile reads anything.
    pub(super) async fn read_back(&mut self, view: &View) {
        while let Some(target @ (resource, key)) = self.recent.last() {
            if view.refresh(resource, key).await.is_err() {
                self.unreadable.insert(target.clone());
            }
            self.recent.pop();
        }
        view.track_unconfirmed(self.unreadable.iter().cloned());
    }

    /// Fails if the reconcile has read a target that is still unconfirmed.
    pub(super) async fn check_reads(&mut self, view: &View) -> Result<(), Error> {
        let needed = view.unconfirmed_reads();
        for target @ (resource, key) in &needed {
            view.refresh(resource, key).await?;
            self.unreadable.remove(target);
        }
        if needed.is_empty() { Ok(()) } else { Err(view.start_over()) }
    }
}
