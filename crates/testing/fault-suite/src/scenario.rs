//! A scenario, and the sweep that runs it under faults.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelwright_object::{Kind, Resource};
use tracing_subscriber::filter::LevelFilter;

use crate::Lab;
use crate::fault::{self, Fault};
use crate::promises::Tally;
use crate::random::Random;
use crate::run::{Run, Transfer};
use crate::world::Failure;

/// Something that the user does, or that must be true.
pub(crate) type Check = Arc<dyn Fn(&Lab) -> Result<()> + Send + Sync>;
/// Steps that happen while the controllers work, each some time after the one before.
pub(crate) type Script = Vec<(Duration, Check)>;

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

    /// Runs once, with no fault.
    pub fn holds(&self) -> Result<()> {
        let seed = seed()?;
        self.run(seed, &[], None).map(drop).with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed}"))
    }

    /// Runs undisturbed, and then under each kind of fault. Every run must end as the first did.
    ///
    /// `KEELWRIGHT_SEED` varies the timing and the sample, and `KEELWRIGHT_FAULT` picks the runs.
    pub fn survives_faults(&self) -> Result<()> {
        if self.transfer.is_some() {
            return self.survives(&fault::OF_COMMANDS);
        }
        self.survives_each(|writes, random| {
            let mut runs = singly(&fault::OF_CONTROLLERS, writes, random);
            // Scenarios share a seed, and should not all meet the same failure.
            let sample = [*Random(writes ^ random.below(u64::MAX)).pick(&Failure::ALL)];
            let failures = if is_long() { &Failure::ALL[..] } else { &sample };
            runs.extend(failures.iter().map(|failure| Fault::pair(*failure, writes, random)));
            runs
        })
    }

    /// As [`survives_faults`](Self::survives_faults), under each failure of the world alone.
    pub fn survives_the_world(&self) -> Result<()> {
        self.survives(&Failure::ALL.map(fault::Kind::World))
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
        self.survives_each(|writes, random| singly(kinds, writes, random))
    }

    /// `choose` gets the number of writes, and gives the faults of each run.
    fn survives_each(&self, choose: impl FnOnce(u64, &mut Random) -> Vec<Vec<Fault>>) -> Result<()> {
        let seed = seed()?;
        let (tally, writes) =
            self.run(seed, &[], None).with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed}"))?;
        ensure!(writes > 0, "the change caused no write, so no fault can strike");
        let runs = match std::env::var("KEELWRIGHT_FAULT").ok().as_deref() {
            Some("none") => Vec::new(),
            Some(only) => {
                only.split(',').map(|run| run.split('+').map(str::parse).collect()).collect::<Result<_>>()?
            }
            None => choose(writes, &mut Random(seed)),
        };
        for faults in runs {
            let names = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("+");
            let outcome = self.run(seed, &faults, Some(tally.clone()));
            outcome
                .with_context(|| format!("Repeat with KEELWRIGHT_SEED={seed} KEELWRIGHT_FAULT={names}"))?;
        }
        Ok(())
    }

    pub(crate) fn run(&self, seed: u64, faults: &[Fault], budget: Option<Tally>) -> Result<(Tally, u64)> {
        if let Some(level) =
            std::env::var("KEELWRIGHT_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok())
        {
            // Only the first run installs it.
            let _ =
                tracing_subscriber::fmt().with_max_level(level).without_time().with_test_writer().try_init();
        }
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        runtime.block_on(async { Run::new(self, seed)?.complete(faults, budget).await })
    }
}

fn singly(kinds: &[fault::Kind], writes: u64, random: &mut Random) -> Vec<Vec<Fault>> {
    Fault::all(kinds, writes, is_long(), random).into_iter().map(|fault| vec![fault]).collect()
}

pub(crate) fn is_long() -> bool {
    std::env::var_os("KEELWRIGHT_LONG").is_some()
}

fn seed() -> Result<u64> {
    std::env::var("KEELWRIGHT_SEED")
        .map_or(Ok(1), |text| text.parse().context("KEELWRIGHT_SEED is not a number"))
}
