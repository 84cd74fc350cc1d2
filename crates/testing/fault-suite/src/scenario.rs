//! A scenario: a fleet at rest, one change, and the right result.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelwright_object::{Kind, Resource};

use crate::lab::{Check, Lab, Script};

#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Move { cluster: Option<&'static str> },
    Release,
    Restore,
}

/// A fleet at rest, one change to it, and what must come of that.
pub struct Scenario {
    pub(crate) given: Vec<Check>,
    pub(crate) restarts_after_each_given: bool,
    /// After how many of those steps the backup is taken that is restored just before the change.
    pub(crate) backup_after: Option<usize>,
    pub(crate) when: Check,
    pub(crate) afterwards: Script,
    pub(crate) transfer: Option<Transfer>,
    pub(crate) always: Option<Check>,
    pub(crate) slow_cache: Option<Resource>,
    pub(crate) waiting_for: Option<&'static str>,
    pub(crate) turnover: Option<(usize, usize)>,
    pub(crate) most_writes: Option<u64>,
    pub(crate) loses_quorum: bool,
    pub(crate) then: Check,
}

impl Default for Scenario {
    fn default() -> Self {
        let nothing: Check = Arc::new(|_| Ok(()));
        Self {
            given: Vec::new(),
            restarts_after_each_given: false,
            backup_after: None,
            when: nothing.clone(),
            afterwards: Vec::new(),
            transfer: None,
            always: None,
            slow_cache: None,
            waiting_for: None,
            turnover: Some((0, 0)),
            most_writes: None,
            loses_quorum: false,
            then: nothing,
        }
    }
}

impl Scenario {
    /// Adds a step that sets the scene. The fleet comes to rest after each, with no faults.
    pub fn given(mut self, step: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static) -> Self {
        self.given.push(Arc::new(step));
        self
    }

    /// The controllers see all that one step has written at once, and not in the order of their watches.
    pub fn seeing_each_step_whole(self) -> Self {
        Self { restarts_after_each_given: true, ..self }
    }

    /// The change whose consequences meet the faults.
    pub fn when(self, change: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { when: Arc::new(change), ..self }
    }

    /// Something more that happens, this long after the change or the step before, whether or not the fleet is at rest.
    pub fn later(
        mut self,
        delay: Duration,
        step: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.afterwards.push((delay, Arc::new(step)));
        self
    }

    /// A backup is taken at this point. Just before the change the management cluster is lost, and the backup restored.
    pub fn going_back_to_here(self) -> Self {
        Self { backup_after: Some(self.given.len()), ..self }
    }

    /// The change is a move of one cluster, or of all, to a second management cluster with controllers of its
    /// own. The faults strike the command, and the final checks see the target.
    pub fn when_moved(self, cluster: Option<&'static str>) -> Self {
        Self { transfer: Some(Transfer::Move { cluster }), ..self }
    }

    /// The change is `release cluster lab`, and the faults strike that command.
    pub fn when_released(self) -> Self {
        Self { transfer: Some(Transfer::Release), ..self }
    }

    /// The change is a backup, the loss of the management cluster, and a restore into a new one. The faults
    /// strike the restore.
    pub fn when_restored(self) -> Self {
        Self { transfer: Some(Transfer::Restore), ..self }
    }

    /// From the change on, the controllers hear of this kind 5 s later than of any other.
    pub fn with_a_slow_cache_of<K: Kind>(self) -> Self {
        Self { slow_cache: Some(Resource::of::<K>()), ..self }
    }

    /// A check beside the promises, made after every write that follows the change.
    pub fn always(self, check: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { always: Some(Arc::new(check)), ..self }
    }

    /// At rest, some object must wait with this text in its reason or message. Otherwise none may wait.
    pub fn waiting_for(self, text: &'static str) -> Self {
        Self { waiting_for: Some(text), ..self }
    }

    /// How many Machines the controllers must create for the change. By default none.
    pub fn creating(self, machines: usize) -> Self {
        Self { turnover: self.turnover.map(|(_, deleted)| (machines, deleted)), ..self }
    }

    /// How many Machines the controllers must delete for the change. By default none.
    pub fn deleting(self, machines: usize) -> Self {
        Self { turnover: self.turnover.map(|(created, _)| (created, machines)), ..self }
    }

    /// The scenario leaves open how many Machines are created and deleted.
    pub fn with_any_turnover(self) -> Self {
        Self { turnover: None, ..self }
    }

    /// The scenario itself stops a majority of etcd's members.
    pub fn losing_the_quorum(self) -> Self {
        Self { loses_quorum: true, ..self }
    }

    /// The most writes that the change may cost when no fault strikes. Refused ones count, and so do those of the
    /// in-memory provider and those to the workload cluster.
    pub fn costing_at_most(self, writes: u64) -> Self {
        Self { most_writes: Some(writes), ..self }
    }

    /// What must be true at rest.
    pub fn then(self, check: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { then: Arc::new(check), ..self }
    }
}
