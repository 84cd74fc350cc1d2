//! One run of a scenario, with the faults that are to strike it.

mod transfer;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelwright_api::cluster::Cluster;
use keelwright_api::dev::DevMachine;
use keelwright_client::{Part, ServerError};
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::{Clock, state};
use keelwright_object::{ApiObject, Key, Object, Resource};
use keelwright_provider_dev::in_memory::World;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use self::transfer::{Commands, one_side_is_active, pause_is_a_barrier};
use crate::fault::{Fault, Kind};
use crate::holders::{counts_a_released_claim, ledger_matches_claims};
use crate::lab::{Check, Script};
use crate::promises::{Auditor, Tally};
use crate::random::Random;
use crate::scenario::Transfer;
use crate::wire::{Fate, Passing, Weather};
use crate::{Lab, Scenario, controllers, restore};

/// With no write for this long, the fleet is at rest. It is longer than any timeout in a scenario.
const QUIET: Duration = Duration::from_mins(40);
const MOST_WRITES: u64 = 3_000;
/// Setting pause is no barrier: requests that are under way still land.
const PAUSE_NOTICE: Duration = Duration::from_millis(15);
const WRITES_IN_REPORT: usize = 25;

pub(crate) struct Run<'a> {
    scenario: &'a Scenario,
    shared: Arc<Shared>,
    controllers: JoinSet<()>,
}

struct Shared {
    state: Mutex<State>,
    /// The run must step in: a fault is due, or a promise is broken.
    alarm: Notify,
}

struct State {
    lab: Lab,
    random: Random,
    auditor: Auditor,
    always: Option<Check>,
    slow_cache: Option<Resource>,
    /// The faults that are still to come.
    faults: Vec<Fault>,
    /// When the last step of any script is due.
    scripted_until: Instant,
    /// A fault that the run must now carry out.
    due: Option<Kind>,
    broken: Option<anyhow::Error>,
    /// Which controller process is alive.
    process: u32,
    commands: Commands,
    are_caches_stale: bool,
    writes: u64,
    attempts: u64,
    token_refreshes: BTreeMap<Key, Instant>,
    last_write: Instant,
    recent: VecDeque<String>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(scenario: &'a Scenario, seed: u64) -> Result<Self> {
        // Certificates are made and checked by the real clock, so the simulated one starts from it.
        let clock = Clock::simulated(jiff::Timestamp::now());
        let state = State {
            lab: Lab::new("first", World::detached(clock), clock)?,
            random: Random(seed),
            auditor: Auditor::default(),
            always: None,
            slow_cache: None,
            faults: Vec::new(),
            scripted_until: Instant::now(),
            due: None,
            broken: None,
            process: 0,
            commands: Commands::default(),
            are_caches_stale: false,
            writes: 0,
            attempts: 0,
            token_refreshes: BTreeMap::new(),
            last_write: Instant::now(),
            recent: VecDeque::new(),
        };
        Ok(Self {
            scenario,
            shared: Arc::new(Shared { state: Mutex::new(state), alarm: Notify::new() }),
            controllers: JoinSet::new(),
        })
    }

    /// Returns the tally, and how many writes the scenario's change took.
    pub(crate) async fn complete(mut self, faults: &[Fault], budget: Option<Tally>) -> Result<(Tally, u64)> {
        let outcome = self.play(faults, budget).await;
        outcome.with_context(|| self.report())
    }

    async fn play(&mut self, faults: &[Fault], budget: Option<Tally>) -> Result<(Tally, u64)> {
        self.restart();
        let mut backup = None;
        for (done, step) in self.scenario.given.iter().enumerate() {
            if self.scenario.backup_after == Some(done) {
                backup = Some(self.lab().objects());
            }
            step(&self.lab())?;
            if self.scenario.restarts_after_each_given {
                self.restart();
            }
            self.settle().await.context("while setting the scene")?;
        }
        if let Some(backup) = backup {
            self.restore_older(backup).await?;
        }
        {
            let mut state = self.shared.state.lock();
            (state.faults, state.writes, state.auditor.budget) = (faults.to_vec(), 0, budget);
            state.auditor.count_machines_from_here();
            state.auditor.may_lose_quorum = self.scenario.loses_quorum;
            state.lab.changed_at = state.lab.clock.now();
            state.always.clone_from(&self.scenario.always);
            state.slow_cache.clone_from(&self.scenario.slow_cache);
        }
        let attempts_before = self.shared.state.lock().attempts;
        (self.scenario.when)(&self.lab())?;
        self.shared.state.lock().perform(&self.shared, self.scenario.afterwards.clone());
        let mut writes_of_command = None;
        if let Some(transfer) = self.scenario.transfer {
            let fault = self.shared.state.lock().faults.pop();
            writes_of_command = Some(self.transfer(transfer, fault).await?);
        }
        self.settle().await?;
        let (left_over, writes) = {
            let mut state = self.shared.state.lock();
            (std::mem::take(&mut state.faults), writes_of_command.unwrap_or(state.writes))
        };
        // A restore waits for deletions to end, and so may come only now.
        if left_over.iter().any(|fault| fault.kind == Kind::Restore) {
            self.restore().await?;
            self.settle().await?;
        }

        let lab = self.lab();
        lab.peer().iter().try_for_each(ledger_matches_claims)?;
        let is_expected =
            |wait: &str| self.scenario.waiting_for.is_some_and(|expected| wait.contains(expected));
        let waits = lab.waits();
        let is_as_expected = if self.scenario.waiting_for.is_some() {
            waits.iter().any(|(_, wait)| is_expected(wait))
        } else {
            waits.is_empty()
        };
        ensure!(
            is_as_expected,
            "promise 7: at rest, the waits should be for {:?}",
            self.scenario.waiting_for
        );
        (self.scenario.then)(&lab)?;
        let tally = self.shared.state.lock().auditor.at_rest(&lab)?;
        let turnover = (tally.machines_created, tally.machines_deleted);
        ensure!(
            self.scenario.turnover.is_none_or(|wanted| wanted == turnover),
            "promise 6: {turnover:?} Machines were created and deleted"
        );

        let before = self.shared.state.lock().attempts;
        if let Some(most) = self.scenario.most_writes.filter(|_| faults.is_empty()) {
            let cost = before - attempts_before;
            ensure!(cost <= most, "the change cost {cost} writes, and may cost {most}");
        }
        self.restart();
        self.settle().await?;
        ensure!(
            self.shared.state.lock().attempts == before,
            "promise 2: restarting the controllers caused writes"
        );
        Ok((tally, writes))
    }

    fn lab(&self) -> Lab {
        self.shared.state.lock().lab.clone()
    }

    fn restart(&mut self) {
        let lab = self.lab();
        let process = {
            let mut state = self.shared.state.lock();
            state.process += 1;
            state.process
        };
        self.controllers = JoinSet::new();
        for lab in lab.peer().into_iter().chain([lab]) {
            self.start_controllers(lab, process);
        }
    }

    fn start_controllers(&mut self, lab: Lab, process: u32) {
        let weather = Arc::new(Process { shared: self.shared.clone(), number: process, lab: lab.clone() });
        self.controllers.spawn(controllers::engine(lab, weather).run());
    }

    /// Runs until nothing is written any more, and carries out the fault on the way.
    async fn settle(&mut self) -> Result<()> {
        while let Some(kind) = self.next_fault().await? {
            match kind {
                Kind::Crash => self.restart(),
                Kind::Restore => self.restore().await?,
                Kind::Move => drop(self.transfer(Transfer::Move { cluster: None }, None).await?),
                _ => self.pause().await?,
            }
        }
        Ok(())
    }

    /// `None` once the fleet is at rest.
    async fn next_fault(&self) -> Result<Option<Kind>> {
        let start = Instant::now();
        loop {
            let rest = {
                let mut state = self.shared.state.lock();
                state.broken.take().map_or(Ok(()), Err)?;
                if let Some(kind) = state.due.take() {
                    return Ok(Some(kind));
                }
                state.last_write.max(start).max(state.scripted_until) + QUIET
            };
            if Instant::now() >= rest {
                return Ok(None);
            }
            let _ = timeout_at(rest, self.shared.alarm.notified()).await;
        }
    }

    async fn pause(&mut self) -> Result<()> {
        let lab = self.lab();
        if lab.list::<Cluster>()?.is_empty() {
            return Ok(());
        }
        let set_paused = |paused: bool| {
            lab.list::<Cluster>()?.iter().try_for_each(|cluster| {
                lab.patch::<Cluster>(cluster.name(), json!({ "spec": { "paused": paused } }))
            })
        };
        set_paused(true)?;
        sleep(PAUSE_NOTICE).await;
        self.shared.state.lock().auditor.freeze(&lab);
        let hosts = lab.hosts();
        // Shorter than the timeouts of health checks, which a pause does not stop.
        sleep(Duration::from_mins(1)).await;
        self.restart();
        sleep(Duration::from_mins(1)).await;
        ensure!(lab.hosts() == hosts, "promise 3: the machines changed while the Cluster was paused");
        self.shared.state.lock().auditor.thaw();
        set_paused(false)
    }

    async fn restore(&mut self) -> Result<()> {
        self.restore_from(self.lab().objects()).await
    }

    /// The hosts that were made since the backup run on, and nothing remembers them.
    async fn restore_older(&mut self, backup: Vec<Object>) -> Result<()> {
        let is_saved =
            |name: &str| backup.iter().any(|saved| saved.resource.is::<DevMachine>() && saved.name() == name);
        let orphans = self.lab().hosts().into_iter().filter(|host| !is_saved(&host.name));
        self.shared.state.lock().auditor.orphans = orphans.map(|host| host.identity).collect();
        self.restore_from(backup).await?;
        self.settle().await
    }

    async fn restore_from(&mut self, backup: Vec<Object>) -> Result<()> {
        let lab = self.lab().fresh("restored")?;
        let mut random = {
            let mut state = self.shared.state.lock();
            (state.lab, state.auditor.is_restoring) = (lab.clone(), true);
            Random(state.random.below(u64::MAX))
        };
        self.restart();
        restore::restore(backup.clone(), &lab, &mut random).await?;
        sleep(Duration::from_secs(10)).await;
        self.shared.state.lock().auditor.is_restoring = false;

        // A backup taken between reserving a name and using it lacks a child, and one taken right after a
        // release lacks a claim that its pool still counts. Only the user can know that.
        for (owner, _) in lab.waits().iter().filter(|(_, wait)| wait.starts_with("RestoreIncomplete")) {
            let is_saved = |saved: &&Object| saved.resource == owner.resource && saved.key() == owner.key();
            let saved = backup.iter().find(is_saved).context("an object that was not restored waits")?;
            if state::unfinished(saved).is_empty() && !counts_a_released_claim(saved, &backup)? {
                bail!("promise 7: {owner:?} still waits, though everything has arrived");
            }
            let waiver = json!({ "metadata": { "annotations": { RESTORE_COMPLETE: "true" } } });
            lab.server.patch_now(&owner.resource, &owner.key(), Part::Main, &waiver)?;
        }
        Ok(())
    }

    fn report(&self) -> String {
        let state = self.shared.state.lock();
        let waits = state.lab.waits().into_iter().map(|(object, wait)| format!("\n  {object:?}: {wait}"));
        let writes = state.recent.iter().map(|write| format!("\n  {write}"));
        format!("The last writes:{}\nWaiting:{}", writes.collect::<String>(), waits.collect::<String>())
    }
}

/// One life of a management cluster's controllers.
struct Process {
    shared: Arc<Shared>,
    number: u32,
    lab: Lab,
}

impl Weather for Process {
    fn latency(&self) -> Duration {
        self.shared.state.lock().random.millis(4)
    }

    fn lag(&self, resource: &Resource) -> Option<Duration> {
        let mut state = self.shared.state.lock();
        if state.slow_cache.as_ref() == Some(resource) {
            return Some(Duration::from_secs(5));
        }
        if !state.are_caches_stale {
            return Some(state.random.millis(4));
        }
        (state.random.below(20) > 0).then(|| state.random.millis(5_000))
    }

    fn of_request(&self, write: &Passing) -> Fate {
        let mut state = self.shared.state.lock();
        if state.process == self.number && state.broken.is_none() {
            state.broken = state.audit_attempt(write).err();
            self.shared.alarm.notify_one();
        }
        let next = state.writes + 1;
        if state.process != self.number || state.broken.is_some() {
            Fate::Vanishes
        } else if state.take_fault(|fault| fault.kind == Kind::Refusal && fault.write == next).is_some() {
            Fate::Fails(ServerError::Refused { code: 500, message: "injected failure".into() })
        } else {
            Fate::Arrives
        }
    }

    fn of_reply(&self, write: &Passing) -> Fate {
        let mut state = self.shared.state.lock();
        let broken = state.audit(&self.lab, write).err();
        state.broken = state.broken.take().or(broken);
        let kind = state.take_due_fault();
        state.due = kind
            .filter(|kind| matches!(kind, Kind::Crash | Kind::Restore | Kind::Pause | Kind::Move))
            .or(state.due);
        state.are_caches_stale |= kind == Some(Kind::StaleCaches);
        if state.broken.is_some() || state.due.is_some() {
            self.shared.alarm.notify_one();
        }
        match kind {
            Some(Kind::LostReply) => {
                Fate::Fails(ServerError::Unanswered("injected loss of the reply".into()))
            }
            Some(Kind::World(failure)) => {
                state.perform(&self.shared, failure.script());
                Fate::Arrives
            }
            Some(Kind::Crash | Kind::Restore) => {
                state.process += 1;
                Fate::Vanishes
            }
            _ => Fate::Arrives,
        }
    }
}

impl State {
    /// A write that keeps being refused is unrest too. Keeping a token alive for a node that may still join is not.
    fn audit_attempt(&mut self, write: &Passing) -> Result<()> {
        let now = Instant::now();
        let is_upkeep = write.refreshes_token()
            && self
                .token_refreshes
                .insert(write.key.clone(), now)
                .is_none_or(|last| now - last >= Duration::from_mins(1));
        if !is_upkeep && !self.is_rotation(write) {
            (self.attempts, self.last_write) = (self.attempts + 1, now);
        }
        ensure!(self.attempts <= MOST_WRITES, "promise 2: the writes do not end");
        // An action may have come just before.
        self.auditor.nothing_leaks(&self.lab)
    }

    /// A pool's token is replaced for ever. That is the only token made while nothing else happens.
    fn is_rotation(&self, write: &Passing) -> bool {
        write.renews_token() && self.last_write.elapsed() >= Duration::from_mins(1)
    }

    fn audit(&mut self, lab: &Lab, write: &Passing) -> Result<()> {
        self.writes += u64::from(!write.refreshes_token() && !self.is_rotation(write));
        self.remember(format!("{} at {}: {write}", self.writes, lab.clock.now().strftime("%T%.3f")));
        self.auditor.after_write(lab, write)?;
        if let Ok(peer) = lab.peer() {
            one_side_is_active(lab, &peer)?;
            pause_is_a_barrier(lab, &peer, write)?;
        }
        let is_whole = !self.auditor.is_restoring && !self.commands.is_under_way;
        self.always.as_ref().filter(|_| is_whole).map_or(Ok(()), |always| always(&self.lab))
    }

    fn remember(&mut self, write: String) {
        if self.recent.len() == WRITES_IN_REPORT {
            self.recent.pop_front();
        }
        self.recent.push_back(write);
    }

    fn take_due_fault(&mut self) -> Option<Kind> {
        let (lab, writes) = (self.lab.clone(), self.writes);
        self.take_fault(|fault| match fault.kind {
            _ if fault.write > writes => false,
            Kind::Refusal => false,
            // Backup tools skip objects that are being deleted, which no controller can make up for.
            Kind::Restore => !lab.objects().iter().any(ApiObject::is_deleting),
            _ => true,
        })
    }

    fn take_fault(&mut self, is_due: impl Fn(&Fault) -> bool) -> Option<Kind> {
        let index = self.faults.iter().position(is_due)?;
        Some(self.faults.remove(index).kind)
    }

    /// Plays a script beside the controllers. The fleet is not at rest before its end.
    fn perform(&mut self, shared: &Arc<Shared>, script: Script) {
        let length: Duration = script.iter().map(|(delay, _)| *delay).sum();
        self.scripted_until = self.scripted_until.max(Instant::now() + length);
        let shared = shared.clone();
        tokio::spawn(async move {
            for (delay, step) in script {
                sleep(delay).await;
                let lab = shared.state.lock().lab.clone();
                if let Err(error) = step(&lab) {
                    shared.state.lock().broken.get_or_insert(error);
                    return shared.alarm.notify_one();
                }
            }
        });
    }
}
