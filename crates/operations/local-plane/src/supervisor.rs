//! The process that keeps the children running.
//!
//! SIGTERM stops the plane. SIGHUP makes the supervisor read the settings again.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::lock::{self, Lock};
use crate::logs::{self, note};
use crate::probe::Probes;
use crate::process::Process;
use crate::role::Role;
use crate::roster::{CHILD_GRACE, Child, Roster};
use crate::settings::Settings;
use crate::upkeep::Upkeep;
use crate::{credentials, ports};

const MIN_BACK_OFF: Duration = Duration::from_millis(100);
/// A child that has lived longer than this is restarted after the minimum again.
const MAX_BACK_OFF: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// Between looks at etcd's storage, and at the certificates.
pub(crate) const UPKEEP: Duration = Duration::from_secs(5);

/// Holds a child back until it is in the roster. If the supervisor dies first, the pipe closes and the
/// program never runs, so there can be no orphan that nobody knows of.
const GATE: &str = r#"read -r go && exec "$@""#;

pub(crate) async fn run(home: &Home) -> Result<()> {
    // Leaves the terminal and its Ctrl-C behind. It fails only for a job that a shell started.
    let _ = rustix::process::setsid();
    let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut reload = listen(SignalKind::hangup())?;

    let mut settings = Settings::load(home)?.ok_or_else(|| Error::NeverStarted(home.0.clone()))?;
    let lock_path = home.lock(lock::SUPERVISOR);
    let lock = Lock::try_take(&lock_path)?.ok_or(Error::Supervised(lock_path))?;
    Roster::clear(home).await?;
    let process = identify(Some(std::process::id()))?;
    Roster::new(home, process, settings.controllers)?.save(home)?;

    // Each turn runs the children with one set of certificates.
    loop {
        let supervisor = Supervisor {
            home,
            probes: Probes::new(home, settings.ports)?,
            roster: watch::Sender::new(Roster::new(home, process, settings.controllers)?),
            settings: watch::Sender::new(settings),
        };
        let renewal = tokio::select! {
            _ = futures::future::join_all(Role::ALL.map(|role| supervisor.keep_running(role))) => None,
            () = supervisor.follow_settings(&mut reload) => None,
            () = supervisor.keep_house(&lock) => None,
            turn = supervisor.renew_certificates() => Some(turn),
            _ = terminate.recv() => None,
            _ = interrupt.recv() => None,
        };
        note(if renewal.is_some() { "restarting the children with new certificates" } else { "stopping" });
        let roster = supervisor.roster.borrow().clone();
        roster.stop_children().await?;
        if renewal.is_none() {
            return Ok(());
        }
        settings = supervisor.settings.borrow().clone();
    }
}

struct Supervisor<'a> {
    home: &'a Home,
    probes: Probes,
    settings: watch::Sender<Settings>,
    roster: watch::Sender<Roster>,
}

impl Supervisor<'_> {
    async fn keep_running(&self, role: Role) {
        let mut back_off = MIN_BACK_OFF;
        loop {
            let earlier_are_ready =
                |roster: &Roster| roster.children.range(..role).all(|(_, child)| child.ready);
            let _ = self.roster.subscribe().wait_for(earlier_are_ready).await;

            let began = Instant::now();
            let outcome = match self.run_once(role).await {
                Ok(Some(outcome)) => outcome,
                Ok(None) => continue,
                Err(error) => format!("could not run: {}", Error::describe(&error)),
            };
            if began.elapsed() > MAX_BACK_OFF {
                back_off = MIN_BACK_OFF;
            }
            note(&format!("{} {outcome}; restarting it in {back_off:?}", role.name()));
            self.record(role, |child| {
                let failure = (!child.ready).then_some(outcome);
                *child = Child { restarts: child.restarts.saturating_add(1), failure, ..Child::default() };
            });
            sleep(back_off).await;
            back_off = (back_off * 2).min(MAX_BACK_OFF);
        }
    }

    /// Runs the child until it fails, and says how; or (`None`) until new settings call for another command line.
    async fn run_once(&self, role: Role) -> Result<Option<String>> {
        if !self.settings.borrow().programs.has(role) {
            self.restore_programs().await?;
        }
        let settings = self.settings.borrow().clone();
        let (mut child, process) = self.spawn(role, &settings).await?;
        note(&format!("started {} as pid {}", role.name(), process.pid));

        let outdated = async {
            let arguments = role.arguments(self.home, &settings);
            let _ =
                self.settings.subscribe().wait_for(|new| role.arguments(self.home, new) != arguments).await;
        };
        let probe = async {
            self.probes
                .until_ready(role, |reason| self.record(role, |child| child.blocker = Some(reason)))
                .await;
            let become_ready = |blocker| {
                note(&format!("{} is ready", role.name()));
                self.record(role, |child| {
                    (child.ready, child.blocker, child.failure) = (true, blocker, None)
                });
            };
            let serve = async {
                match role {
                    Role::Etcd => self.keep_storage(become_ready).await,
                    _ => become_ready(None),
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = serve => {}
                () = self.probes.until_frozen(role) => {}
            }
        };
        tokio::select! {
            status = child.wait() => Ok(Some(format!("ended with {}", status.map_err(Error::system("wait for it"))?))),
            () = probe => {
                process.stop(CHILD_GRACE).await?;
                Ok(Some("stopped answering".into()))
            }
            () = outdated => {
                self.record(role, |child| child.ready = false);
                process.stop(CHILD_GRACE).await?;
                Ok(None)
            }
        }
    }

    /// etcd becomes ready after the first round, so that the API server finds room if any can be made.
    async fn keep_storage(&self, become_ready: impl FnOnce(Option<String>)) {
        let mut upkeep = Upkeep::new(self.home, &self.probes.etcd);
        let (mut become_ready, mut blocker, mut last_failure) = (Some(become_ready), None, None);
        loop {
            let began = Instant::now();
            match upkeep.round().await {
                Ok(problem) => (blocker, last_failure) = (problem.map(|problem| problem.to_string()), None),
                Err(reason) if last_failure.as_ref() == Some(&reason) => {}
                Err(reason) => {
                    note(&format!("cannot look after etcd's storage: {}", last_failure.insert(reason)))
                }
            }
            match become_ready.take() {
                Some(become_ready) => become_ready(blocker.clone()),
                None => self.record(Role::Etcd, |child| child.blocker = blocker.clone()),
            }
            // etcd answers nothing while it is defragmented, so it gets at least as long to do its job.
            sleep(UPKEEP.max(began.elapsed())).await;
        }
    }

    /// Returns once it has issued new certificates, with the lock that keeps `start` from judging the old children.
    async fn renew_certificates(&self) -> Lock {
        let mut was_due = false;
        loop {
            sleep(UPKEEP).await;
            // One look is not enough: the folder may be in the middle of its deletion.
            let is_due = !credentials::are_current(self.home);
            if is_due
                && was_due
                && let Some(turn) = tolerate(self.try_renewal().await).flatten()
            {
                return turn;
            }
            was_due = is_due;
        }
    }

    async fn try_renewal(&self) -> Result<Option<Lock>> {
        // No child that works is stopped unless it can be started again.
        self.restore_programs().await?;
        let Some(turn) = Lock::try_take(&self.home.lock(lock::CONTROL))? else { return Ok(None) };
        let server = ports::url(self.settings.borrow().ports.api_server);
        credentials::issue(self.home, &server)?;
        Ok(Some(turn))
    }

    async fn restore_programs(&self) -> Result<()> {
        let programs = self.settings.borrow().programs.clone();
        let programs = programs.restored().await?;
        self.settings.send_modify(|settings| settings.programs = programs);
        Ok(())
    }

    async fn spawn(&self, role: Role, settings: &Settings) -> Result<(tokio::process::Child, Process)> {
        let log = self.home.log(role.name());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GATE, role.name()]).arg(settings.programs.path(role));
        command.args(role.arguments(self.home, settings));
        command.stdin(Stdio::piped()).stdout(home::open(&log)?).stderr(home::open(&log)?);
        if !role.inherits_environment() {
            command.env_clear();
        }
        let mut child = command.spawn().map_err(Error::system("start /bin/sh"))?;

        let process = identify(child.id())?;
        self.roster.send_modify(|roster| {
            roster.children.entry(role).or_default().process = Some(process);
            if role == Role::Controllers {
                (roster.controllers, roster.without) = (settings.controllers, settings.without.clone());
                roster.flags.clone_from(&settings.flags);
            }
        });
        self.roster.borrow().save(self.home)?;
        if let Some(mut gate) = child.stdin.take() {
            gate.write_all(b"\n").await.map_err(Error::system("release it"))?;
        }
        Ok((child, process))
    }

    /// Changes a child's entry. The plane carries on if the file cannot be written.
    fn record(&self, role: Role, change: impl FnOnce(&mut Child)) {
        let changed = self.roster.send_if_modified(|roster| {
            let child = roster.children.entry(role).or_default();
            let before = child.clone();
            change(child);
            *child != before
        });
        if changed {
            tolerate(self.roster.borrow().save(self.home));
        }
    }

    async fn follow_settings(&self, reload: &mut Signal) {
        while reload.recv().await.is_some() {
            if let Some(settings) = tolerate(Settings::load(self.home)).flatten() {
                self.settings.send_replace(settings);
            }
        }
    }

    /// Bounds the logs. Returns if the folder is deleted or moved. The children would go on writing to its old
    /// path, which may be another plane's by then.
    async fn keep_house(&self, lock: &Lock) {
        while !lock.has_left(&self.home.lock(lock::SUPERVISOR)) {
            for name in Role::ALL.map(Role::name).into_iter().chain([logs::SUPERVISOR]) {
                tolerate(logs::rotate(&self.home.log(name)));
            }
            sleep(HOUSEKEEPING).await;
        }
        note("the plane's folder was deleted or moved");
    }
}

fn identify(pid: Option<u32>) -> Result<Process> {
    pid.and_then(Process::find)
        .ok_or_else(|| Error::system("find a process in /proc")(io::ErrorKind::NotFound.into()))
}

fn tolerate<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| note(&Error::describe(error))).ok()
}
