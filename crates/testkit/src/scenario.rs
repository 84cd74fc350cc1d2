//! A scenario, and the sweep that runs it under faults.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use keelwright_engine::{Kind, Resource};
use tracing_subscriber::filter::LevelFilter;

use crate::Lab;
use crate::fault::{self, Fault};
use crate::promises::Tally;
use crate::random::Random;
use crate::run::{Run, Transfer};

/// Something that the user does, or that must be true.
pub(crate) type Check = Arc<dyn Fn(&Lab) -> Result<()> + Send + Sync>;

/// A fleet at rest, one change to it, and what must come of that.
pub struct Scenario {
    pub(crate) given: Vec<Check>,
    pub(crate) restarts_after_each_given: bool,
    pub(crate) when: Check,
    pub(crate) transfer: Option<Transfer>,
    pub(crate) always: Option<Check>,
    pub(crate) slow_cache: Option<Resource>,
    pub(crate) waiting_for: Option<&'static str>,
    pub(crate) turnover: (usize, usize),
    pub(crate) most_writes: Option<u64>,
    pub(crate) then: Check,
}

impl Default for Scenario {
    fn default() -> Self {
        let nothing: Check = Arc::new(|_| Ok(()));
        Self {
            given: Vec::new(),
            restarts_after_each_given: false,
            when: nothing.clone(),
            transfer: None,
            always: None,
            slow_cache: None,
            waiting_for: None,
            turnover: (0, 0),
            most_writes: None,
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

    /// The change is a move of one cluster, or of all, to a second management cluster with controllers of its
    /// own. The faults strike the command, and the final checks see the target.
    pub fn when_moved(self, cluster: Option<&'static str>) -> Self {
        Self { transfer: Some(Transfer::Move { cluster }), ..self }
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
        Self { turnover: (machines, self.turnover.1), ..self }
    }

    /// How many Machines the controllers must delete for the change. By default none.
    pub fn deleting(self, machines: usize) -> Self {
        Self { turnover: (self.turnover.0, machines), ..self }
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

    /// Runs once, with no fault.
    pub fn holds(&self) -> Result<()> {
        let seed = seed()?;
        self.run(seed, None, None).map(drop).with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed}"))
    }

    /// Runs undisturbed, and then under each kind of fault. Every run must end as the first did.
    ///
    /// `KEELWRIGHT_SEED` varies the timing and the sample, and `KEELWRIGHT_FAULT` picks the runs.
    pub fn survives_faults(&self) -> Result<()> {
        self.survives(if self.transfer.is_some() { &fault::OF_COMMANDS } else { &fault::OF_CONTROLLERS })
    }

    /// As [`survives_faults`](Self::survives_faults), with a move in the middle of the change as the only fault.
    pub fn survives_a_move(&self) -> Result<()> {
        self.survives(&[fault::Kind::Move])
    }

    /// As [`survives_faults`](Self::survives_faults), but outside the long tier only with an aborted command.
    pub fn survives_an_abort(&self) -> Result<()> {
        self.survives(if is_long() { &fault::OF_COMMANDS } else { &[fault::Kind::Abort] })
    }

    fn survives(&self, kinds: &[fault::Kind]) -> Result<()> {
        let seed = seed()?;
        let (tally, writes) =
            self.run(seed, None, None).with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed}"))?;
        ensure!(writes > 0, "the change caused no write, so no fault can strike");
        let faults = match std::env::var("KEELWRIGHT_FAULT").ok().as_deref() {
            Some("none") => Vec::new(),
            Some(only) => only.split(',').map(str::parse).collect::<Result<_>>()?,
            None => Fault::all(kinds, writes, is_long(), &mut Random(seed)),
        };
        for fault in faults {
            let outcome = self.run(seed, Some(fault), Some(tally.clone()));
            outcome
                .with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed} KEELWRIGHT_FAULT={fault}"))?;
        }
        Ok(())
    }

    fn run(&self, seed: u64, fault: Option<Fault>, budget: Option<Tally>) -> Result<(Tally, u64)> {
        if let Some(level) =
            std::env::var("KEELWRIGHT_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok())
        {
            // Only the first run installs it.
            let _ =
                tracing_subscriber::fmt().with_max_level(level).without_time().with_test_writer().try_init();
        }
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(async { Run::new(self, seed)?.complete(fault, budget).await })
    }
}

pub(crate) fn is_long() -> bool {
    std::env::var_os("KEELWRIGHT_LONG").is_some()
}

fn seed() -> Result<u64> {
    std::env::var("KEELWRIGHT_SEED")
        .map_or(Ok(1), |text| text.parse().context("KEELWRIGHT_SEED is not a number"))
}
