//! Running a scenario under faults.

use anyhow::{Context, Result, ensure};
use tracing_subscriber::filter::LevelFilter;

use crate::Scenario;
use crate::fault::{self, Fault};
use crate::promises::Tally;
use crate::random::Random;
use crate::run::Run;
use crate::world::Failure;

/// How many of a scenario's disturbed runs a plain `cargo test` makes.
const QUICK_RUNS: usize = 2;

impl Scenario {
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
            None if is_long() || std::env::var_os("KEELWRIGHT_EVERY_FAULT").is_some() => {
                choose(writes, &mut Random(seed))
            }
            None => {
                let mut runs = choose(writes, &mut Random(seed));
                Random(seed ^ writes).shuffle(&mut runs);
                runs.truncate(QUICK_RUNS);
                runs
            }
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
