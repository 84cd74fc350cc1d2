//! The process that keeps the children running.
//!
//! SIGTERM stops the plane. SIGHUP makes the supervisor read the settings again.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::lock::{self, Lock};
use crate::logs;
use crate::probe::Probes;
use crate::process::Process;
use crate::role::Role;
use crate::roster::{CHILD_GRACE, Child, Roster};
use crate::settings::Settings;

const MIN_BACK_OFF: Duration = Duration::from_millis(100);
/// A child that has lived longer than this is restarted after the minimum again.
const MAX_BACK_OFF: Duration = Duration::from_secs(10);
const HOUSEKEEPING: Duration = Duration::from_secs(2);

/// Holds a child back until it is in the roster. If the supervisor dies first, the pipe closes and the
/// program never runs, so there can be no orphan that nobody knows of.
const GATE: &str = r#"read -r go && exec "$@""#;

pub(crate) async fn run(home: &Home) -> Result<()> {
    // Leaves the terminal and its Ctrl-C behind. It fails only for a job that a shell started.
    let _ = rustix::process::setsid();
    let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let reload = listen(SignalKind::hangup())?;

    let settings = Settings::load(home)?.ok_or_else(|| Error::NeverStarted(home.0.clone()))?;
    let lock_path = home.lock(lock::SUPERVISOR);
    let lock = Lock::try_take(&lock_path)?.ok_or(Error::Supervised(lock_path))?;
    Roster::clear(home).await?;
    let roster = Roster::new(home, identify(Some(std::process::id()))?, settings.controllers)?;
    roster.save(home)?;

    let supervisor = Supervisor {
        home,
        probes: Probes::new(home, settings.ports)?,
        settings: watch::Sender::new(settings),
        roster: watch::Sender::new(roster),
    };
    tokio::select! {
        _ = futures::future::join_all(Role::ALL.map(|role| supervisor.keep_running(role))) => {}
        () = supervisor.follow_settings(reload) => {}
        () = supervisor.keep_house(&lock) => note("the plane's folder was deleted"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    note("stopping");
    let roster = supervisor.roster.borrow().clone();
    roster.stop_children().await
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
                Ok(Some(status)) => format!("ended with {status}"),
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

    /// Runs the child until it exits by itself, or (`None`) until new settings call for another command line.
    async fn run_once(&self, role: Role) -> Result<Option<std::process::ExitStatus>> {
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
            note(&format!("{} is ready", role.name()));
            self.record(role, |child| (child.ready, child.blocker, child.failure) = (true, None, None));
            std::future::pending().await
        };
        tokio::select! {
            status = child.wait() => return status.map(Some).map_err(Error::system("wait for it")),
            () = outdated => {}
            () = probe => {}
        }
        self.record(role, |child| child.ready = false);
        process.stop(CHILD_GRACE).await?;
        Ok(None)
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

    async fn follow_settings(&self, mut reload: Signal) {
        while reload.recv().await.is_some() {
            if let Some(settings) = tolerate(Settings::load(self.home)).flatten() {
                self.settings.send_replace(settings);
            }
        }
    }

    /// Bounds the logs. Returns if the folder is deleted, after which nobody could stop the plane.
    async fn keep_house(&self, lock: &Lock) {
        while !lock.is_deleted() {
            for name in Role::ALL.map(Role::name).into_iter().chain([logs::SUPERVISOR]) {
                tolerate(logs::rotate(&self.home.log(name)));
            }
            sleep(HOUSEKEEPING).await;
        }
    }
}

fn identify(pid: Option<u32>) -> Result<Process> {
    pid.and_then(Process::find)
        .ok_or_else(|| Error::system("find a process in /proc")(io::ErrorKind::NotFound.into()))
}

fn tolerate<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| note(&Error::describe(error))).ok()
}

/// Writes to the supervisor's log, which is its stderr.
fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{:.3} {text}", Timestamp::now());
}
