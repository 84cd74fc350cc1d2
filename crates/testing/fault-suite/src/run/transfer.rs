//! `move`, `release` and `restore` within a run: the real commands, with controllers at work on every side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelwright_api::annotations::PAUSED;
use keelwright_api::cluster::Cluster;
use keelwright_api::ipam::{InClusterIPPool, metal3};
use keelwright_api::labels;
use keelwright_client::ServerError;
use keelwright_object::{Key, Object, Resource};
use keelwright_simulator::MemoryServer;
use keelwright_transfer::{Backup, Error, Move, Outcome, Report, Restore, Session, Subject};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Run, Shared};
use crate::Lab;
use crate::fault::{Fault, Kind};
use crate::lab::NAMESPACE;
use crate::scenario::Transfer;
use crate::wire::{Fate, Passing, Weather, Wire};

const PATIENCE: Duration = Duration::from_mins(10);
/// How long the user takes to notice that a command has died. Controllers retry at least every 30 s.
const NOTICE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Commands {
    /// From the first run of a command until one has finished the transfer.
    pub(super) is_under_way: bool,
    /// Which run is alive.
    life: u32,
    /// Of that run.
    writes: u64,
    fault: Option<Fault>,
}

/// What the user types.
enum Command {
    Move(Subject),
    Release(Subject),
    Restore(Backup),
}

#[derive(Clone, Copy, PartialEq)]
enum Flag {
    None,
    Abort,
}

impl Run<'_> {
    /// Sees a transfer through, and returns how many writes its first run made.
    pub(super) async fn transfer(&mut self, transfer: Transfer, fault: Option<Fault>) -> Result<u64> {
        let command = self.prepare(transfer).await?;
        let before = essentials(&self.lab());
        let mut outcome = self.command(&command, Flag::None, fault).await?;
        let writes = self.shared.state.lock().commands.writes;
        if outcome.is_none() {
            sleep(NOTICE).await;
            if fault.is_some_and(|fault| fault.kind == Kind::Abort) {
                self.abort(&command, &before, writes).await?;
            }
            outcome = self.command(&command, Flag::None, None).await?;
        }
        outcome.context("the command died unasked")??;
        {
            let mut state = self.shared.state.lock();
            state.lab = state.lab.peer().unwrap_or_else(|_| state.lab.clone());
            (state.commands.is_under_way, state.auditor.is_restoring) = (false, false);
        }
        self.repeat(&command).await?;
        Ok(writes)
    }

    async fn prepare(&mut self, transfer: Transfer) -> Result<Command> {
        let old = self.lab();
        let (lab, command) = match transfer {
            Transfer::Move { cluster } => (
                Lab { peer: Some(old.fresh("target")?.server), ..old },
                Command::Move(Subject { namespace: NAMESPACE.into(), cluster: cluster.map(Into::into) }),
            ),
            Transfer::Release => {
                (old, Command::Release(Subject { namespace: NAMESPACE.into(), cluster: Some("lab".into()) }))
            }
            Transfer::Restore => {
                let backup = Backup::take(&old.server, None, &Session::new(PATIENCE, |_| {})?).await?;
                (old.fresh("restored")?, Command::Restore(backup))
            }
        };
        {
            let mut state = self.shared.state.lock();
            (state.lab, state.commands.is_under_way) = (lab, true);
            state.auditor.is_restoring = matches!(transfer, Transfer::Restore);
        }
        self.restart();
        Ok(command)
    }

    /// Before the commit, an abort must leave both sides as they were. After it, it must be refused.
    async fn abort(&mut self, command: &Command, before: &Essentials, writes_to_undo: u64) -> Result<()> {
        let write = 1 + self.shared.state.lock().random.below(writes_to_undo);
        let mut outcome = self.command(command, Flag::Abort, Some(Fault { kind: Kind::Kill, write })).await?;
        if outcome.is_none() {
            outcome = self.command(command, Flag::Abort, None).await?;
        }
        let lab = self.lab();
        match outcome.context("the abort died unasked")? {
            Err(Error::Refused(why)) if why.concat().contains("it is committed") => return Ok(()),
            // The first run died after its very last write.
            Ok(report) if report.outcome == Outcome::NothingToDo && has_ended(command, &lab) => return Ok(()),
            outcome => outcome?,
        };
        sleep(NOTICE).await;
        let after = essentials(&lab);
        let changed =
            Vec::from_iter(before.keys().chain(after.keys()).filter(|id| before.get(*id) != after.get(*id)));
        ensure!(changed.is_empty(), "after the abort, these are not as before: {changed:?}");
        let left = lab.peer().map(|target| target.objects()).unwrap_or_default();
        ensure!(left.is_empty(), "after the abort, the target still has {left:?}");
        Ok(())
    }

    async fn repeat(&mut self, command: &Command) -> Result<()> {
        let report = self.command(command, Flag::None, None).await?.context("the command died unasked")??;
        let writes = self.shared.state.lock().commands.writes;
        ensure!(report.outcome == Outcome::NothingToDo && writes == 0, "repeating it took {writes} writes");
        Ok(())
    }

    /// One run of a command, as a process of its own. `None` if the fault has killed it.
    async fn command(
        &mut self,
        command: &Command,
        flag: Flag,
        fault: Option<Fault>,
    ) -> Result<Option<Result<Report, Error>>> {
        let (life, is_under_way) = {
            let commands = &mut self.shared.state.lock().commands;
            *commands = Commands { life: commands.life + 1, writes: 0, fault, ..*commands };
            (commands.life, commands.is_under_way)
        };
        let weather = Arc::new(Life { shared: self.shared.clone(), number: life });
        let wire = |server: MemoryServer| Wire {
            server: Arc::new(server),
            weather: weather.clone(),
            in_workload: false,
        };
        let Lab { server, peer, .. } = self.lab();
        let (here, there) = (wire(server), peer.map(wire));
        let session = &Session::new(PATIENCE, |_| {})?;
        let mut work = std::pin::pin!(async {
            match (command, &there) {
                (Command::Move(subject), Some(there)) => {
                    let (source, target) = if is_under_way { (&here, there) } else { (there, &here) };
                    let moving = Move { source, subject: subject.clone(), session };
                    Ok(if flag == Flag::Abort {
                        moving.abort(Some(target)).await
                    } else {
                        moving.run(target).await
                    })
                }
                (Command::Move(_), None) => bail!("a move needs two management clusters"),
                (Command::Release(subject), _) => {
                    let releasing = Move { source: &here, subject: subject.clone(), session };
                    Ok(if flag == Flag::Abort {
                        releasing.abort(None).await
                    } else {
                        releasing.release(false).await
                    })
                }
                (Command::Restore(backup), _) => {
                    let restore = Restore { target: &here, session };
                    Ok(if flag == Flag::Abort {
                        restore.abort().await
                    } else {
                        restore.run(backup.clone()).await
                    })
                }
            }
        });
        loop {
            let due = tokio::select! {
                biased;
                due = self.next_fault() => due?,
                outcome = &mut work => return outcome.map(Some),
            };
            match due.context("the command hangs")? {
                Kind::Crash => self.restart(),
                _ => return Ok(None),
            }
        }
    }
}

fn has_ended(command: &Command, lab: &Lab) -> bool {
    lab.peer().as_ref().unwrap_or(lab).objects().is_empty() == matches!(command, Command::Release(_))
}

type Essentials = BTreeMap<String, Value>;

/// Each object, as far as a user or a controller would miss any part of it.
fn essentials(lab: &Lab) -> Essentials {
    let essence = |mut object: Object| {
        let metadata = &mut object.metadata;
        (metadata.resource_version, metadata.generation, metadata.managed_fields) = (None, None, None);
        let conditions = object.body["status"]["conditions"].as_array().into_iter().flatten();
        let conditions =
            Vec::from_iter(conditions.map(|condition| json!([condition["type"], condition["status"]])));
        object.body["status"] = conditions.into();
        (format!("{}: {object:?}", object.resource.group), json!(object))
    };
    lab.objects().into_iter().map(essence).collect()
}

fn is_active(object: &Value) -> bool {
    object["spec"]["paused"] != true && object["metadata"]["annotations"].get(PAUSED).is_none()
}

/// No Cluster and no pool is ever unpaused in both management clusters.
pub(super) fn one_side_is_active(lab: &Lab, peer: &Lab) -> Result<()> {
    for kind in
        [Resource::of::<Cluster>(), Resource::of::<InClusterIPPool>(), Resource::of::<metal3::IPPool>()]
    {
        for object in lab.server.objects(&kind).iter().filter(|object| is_active(object)) {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let twin = peer.server.get_now(&kind, &Key::new(NAMESPACE, name));
            ensure!(
                !twin.is_some_and(|twin| is_active(&twin)),
                "{} {name} is active on both sides",
                kind.kind
            );
        }
    }
    Ok(())
}

/// Once the other side has a Cluster, the controllers of a side where it is paused or gone only write status.
pub(super) fn pause_is_a_barrier(lab: &Lab, peer: &Lab, write: &Passing) -> Result<()> {
    let clusters = Resource::of::<Cluster>();
    let written = lab.server.get_now(write.resource, &write.key).unwrap_or_default();
    let member_of = written["metadata"]["labels"][labels::CLUSTER_NAME].as_str();
    let Some(name) = member_of.or(write.resource.is::<Cluster>().then_some(&*write.key.name)) else {
        return Ok(());
    };
    let key = Key::new(NAMESPACE, name);
    let is_ours = lab.server.get_now(&clusters, &key).is_some_and(|cluster| is_active(&cluster));
    let may_write =
        is_ours || write.body.get("status").is_some() || peer.server.get_now(&clusters, &key).is_none();
    ensure!(may_write, "Cluster {name} is not this side's to work on, yet: {write}");
    Ok(())
}

/// One run of a command.
struct Life {
    shared: Arc<Shared>,
    number: u32,
}

impl Weather for Life {
    fn latency(&self) -> Duration {
        self.shared.state.lock().random.millis(4)
    }

    fn lag(&self, _: &Resource) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn of_request(&self, _: &Passing) -> Fate {
        let commands = &mut self.shared.state.lock().commands;
        let next = commands.writes + 1;
        if commands.life != self.number {
            Fate::Vanishes
        } else if commands.fault.take_if(|fault| fault.kind == Kind::Refusal && fault.write == next).is_some()
        {
            Fate::Fails(ServerError::Refused { code: 500, message: "injected failure".into() })
        } else {
            Fate::Arrives
        }
    }

    fn of_reply(&self, write: &Passing) -> Fate {
        let state = &mut *self.shared.state.lock();
        (state.commands.writes, state.last_write) = (state.commands.writes + 1, Instant::now());
        let writes = state.commands.writes;
        state.remember(format!("{writes} of the command: {write}"));
        let lab = state.lab.clone();
        let audit = state.auditor.still_hold(&lab).and_then(|()| {
            lab.peer()
                .iter()
                .try_for_each(|peer| state.auditor.still_hold(peer).and(one_side_is_active(&lab, peer)))
        });
        state.broken = state.broken.take().or(audit.err());
        let fault =
            state.commands.fault.take_if(|fault| fault.kind != Kind::Refusal && fault.write <= writes);
        let kind = fault.map(|fault| fault.kind);
        state.are_caches_stale |= kind == Some(Kind::StaleCaches);
        state.due = kind.filter(|kind| matches!(kind, Kind::Kill | Kind::Abort | Kind::Crash)).or(state.due);
        self.shared.alarm.notify_one();
        match kind {
            Some(Kind::LostReply) => {
                Fate::Fails(ServerError::Unanswered("injected loss of the reply".into()))
            }
            Some(Kind::Kill | Kind::Abort) => {
                state.commands.life += 1;
                Fate::Vanishes
            }
            _ => Fate::Arrives,
        }
    }
}
