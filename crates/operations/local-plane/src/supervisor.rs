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

use crate::component::Component;
use crate::error::{Error, Result};
use crate::home::{self, Home};
use crate::lock::{self, Lock};
use crate::logs::{self, note};
use crate::maintenance::Maintenance;
use crate::probe::Probes;
use crate::process::Process;
use crate::process_table::{CHILD_GRACE, Child, ProcessTable};
use crate::settings::Settings;
use crate::{credentials, ports};

const MIN_BACK_OFF: Duration = Duration::from_millis(100);
/// A child that has lived longer than this is restarted after the minimum again.
const MAX_BACK_OFF: Duration = Duration::from_secs(10);
const LOG_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Between checks of etcd's storage, and at the certificates.
pub(crate) const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);

/// Holds a child back until it is in the process table. If the supervisor dies first, the pipe closes and the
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
    ProcessTable::clear(home).await?;
    let process = identify(Some(std::process::id()))?;
    ProcessTable::new(home, process, settings.controllers)?.save(home)?;

    // Each iteration runs the children with one set of certificates.
    loop {
        let supervisor = Supervisor {
            home,
            probes: Probes::new(home, settings.ports)?,
            process_table: watch::Sender::new(ProcessTable::new(home, process, settings.controllers)?),
            settings: watch::Sender::new(settings),
        };
        let renewal = tokio::select! {
            _ = futures::future::join_all(Component::ALL.map(|component| supervisor.keep_running(component))) => None,
            () = supervisor.follow_settings(&mut reload) => None,
            () = supervisor.rotate_logs_until_moved(&lock) => None,
            control_lock = supervisor.renew_certificates() => Some(control_lock),
            _ = terminate.recv() => None,
            _ = interrupt.recv() => None,
        };
        note(if renewal.is_some() { "restarting the children with new certificates" } else { "stopping" });
        let process_table = supervisor.process_table.borrow().clone();
        process_table.stop_children().await?;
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
    process_table: watch::Sender<ProcessTable>,
}

impl Supervisor<'_> {
    async fn keep_running(&self, component: Component) {
        let mut back_off = MIN_BACK_OFF;
        loop {
            let earlier_are_ready = |process_table: &ProcessTable| {
                process_table.children.range(..component).all(|(_, child)| child.ready)
            };
            let _ = self.process_table.subscribe().wait_for(earlier_are_ready).await;

            let began = Instant::now();
            let outcome = match self.run_once(component).await {
                Ok(Some(outcome)) => outcome,
                Ok(None) => continue,
                Err(error) => format!("could not run: {}", Error::describe(&error)),
            };
            if began.elapsed() > MAX_BACK_OFF {
                back_off = MIN_BACK_OFF;
            }
            note(&format!("{} {outcome}; restarting it in {back_off:?}", component.name()));
            self.record(component, |child| {
                let failure = (!child.ready).then_some(outcome);
                *child = Child { restarts: child.restarts.saturating_add(1), failure, ..Child::default() };
            });
            sleep(back_off).await;
            back_off = (back_off * 2).min(MAX_BACK_OFF);
        }
    }

    /// Runs the child until it fails, and says how; or (`None`) until new settings call for another command line.
    async fn run_once(&self, component: Component) -> Result<Option<String>> {
        if !self.settings.borrow().programs.has(component) {
            self.restore_programs().await?;
        }
        let settings = self.settings.borrow().clone();
        let (mut child, process) = self.spawn(component, &settings).await?;
        note(&format!("started {} as pid {}", component.name(), process.pid));

        let outdated = async {
            let arguments = component.arguments(self.home, &settings);
            let _ = self
                .settings
                .subscribe()
                .wait_for(|new| component.arguments(self.home, new) != arguments)
                .await;
        };
        let probe = async {
            self.probes
                .until_ready(component, |reason| self.record(component, |child| child.blocker = Some(reason)))
                .await;
            let become_ready = |blocker| {
                note(&format!("{} is ready", component.name()));
                self.record(component, |child| {
                    child.ready = true;
                    child.blocker = blocker;
                    child.failure = None;
                });
            };
            let serve = async {
                match component {
                    Component::Etcd => self.maintain_storage(become_ready).await,
                    _ => become_ready(None),
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = serve => {}
                () = self.probes.until_frozen(component) => {}
            }
        };
        tokio::select! {
            status = child.wait() => Ok(Some(format!("ended with {}", status.map_err(Error::system("wait for it"))?))),
            () = probe => {
                process.stop(CHILD_GRACE).await?;
                Ok(Some("stopped answering".into()))
            }
            () = outdated => {
                self.record(component, |child| child.ready = false);
                process.stop(CHILD_GRACE).await?;
                Ok(None)
            }
        }
    }

    /// etcd becomes ready after the first round, so that the API server finds room if any can be made.
    async fn maintain_storage(&self, become_ready: impl FnOnce(Option<String>)) {
        let mut maintenance = Maintenance::new(self.home, &self.probes.etcd);
        let mut become_ready = Some(become_ready);
        let mut blocker = None;
        let mut last_failure = None;
        loop {
            let began = Instant::now();
            match maintenance.round().await.map_err(|error| error.to_string()) {
                Ok(problem) => {
                    blocker = problem.map(|problem| problem.to_string());
                    last_failure = None;
                }
                Err(reason) if last_failure.as_ref() == Some(&reason) => {}
                Err(reason) => {
                    note(&format!("cannot look after etcd's storage: {}", last_failure.insert(reason)))
                }
            }
            match become_ready.take() {
                Some(become_ready) => become_ready(blocker.clone()),
                None => self.record(Component::Etcd, |child| child.blocker = blocker.clone()),
            }
            // etcd answers nothing while it is defragmented, so it gets at least as long to do its job.
            sleep(MAINTENANCE_INTERVAL.max(began.elapsed())).await;
        }
    }

    /// Returns once it has issued new certificates, with the lock that keeps `start` from judging the old children.
    async fn renew_certificates(&self) -> Lock {
        let mut was_due = false;
        loop {
            sleep(MAINTENANCE_INTERVAL).await;
            // One check is not enough: the folder may be in the middle of its deletion.
            let is_due = !credentials::are_current(self.home);
            if is_due
                && was_due
                && let Some(control_lock) = log_failure(self.try_renewal().await).flatten()
            {
                return control_lock;
            }
            was_due = is_due;
        }
    }

    async fn try_renewal(&self) -> Result<Option<Lock>> {
        // No child that works is stopped unless it can be started again.
        self.restore_programs().await?;
        let Some(control_lock) = Lock::try_take(&self.home.lock(lock::CONTROL))? else { return Ok(None) };
        let server = ports::url(self.settings.borrow().ports.api_server);
        credentials::issue(self.home, &server)?;
        Ok(Some(control_lock))
    }

    async fn restore_programs(&self) -> Result<()> {
        let programs = self.settings.borrow().programs.clone();
        let programs = programs.restored().await?;
        self.settings.send_modify(|settings| settings.programs = programs);
        Ok(())
    }

    async fn spawn(
        &self,
        component: Component,
        settings: &Settings,
    ) -> Result<(tokio::process::Child, Process)> {
        let log = self.home.log(component.name());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GATE, component.name()]).arg(settings.programs.path(component));
        command.args(component.arguments(self.home, settings));
        command.stdin(Stdio::piped()).stdout(home::open(&log)?).stderr(home::open(&log)?);
        if !component.inherits_environment() {
            command.env_clear();
        }
        let mut child = command.spawn().map_err(Error::system("start /bin/sh"))?;

        let process = identify(child.id())?;
        self.process_table.send_modify(|process_table| {
            process_table.children.entry(component).or_default().process = Some(process);
            if component == Component::Controllers {
                process_table.controllers = settings.controllers;
                process_table.without.clone_from(&settings.without);
                process_table.flags.clone_from(&settings.flags);
            }
        });
        self.process_table.borrow().save(self.home)?;
        if let Some(mut gate) = child.stdin.take() {
            gate.write_all(b"\n").await.map_err(Error::system("release it"))?;
        }
        Ok((child, process))
    }

    /// Changes a child's entry. The plane carries on if the file cannot be written.
    fn record(&self, component: Component, change: impl FnOnce(&mut Child)) {
        let changed = self.process_table.send_if_modified(|process_table| {
            let child = process_table.children.entry(component).or_default();
            let before = child.clone();
            change(child);
            *child != before
        });
        if changed {
            log_failure(self.process_table.borrow().save(self.home));
        }
    }

    async fn follow_settings(&self, reload: &mut Signal) {
        while reload.recv().await.is_some() {
            if let Some(settings) = log_failure(Settings::load(self.home)).flatten() {
                self.settings.send_replace(settings);
            }
        }
    }

    /// Rotates the logs. Returns if the folder is deleted or moved. The children would go on writing to its old
    /// path, which may be another plane's by then.
    async fn rotate_logs_until_moved(&self, lock: &Lock) {
        while !lock.has_left(&self.home.lock(lock::SUPERVISOR)) {
            for name in Component::ALL.map(Component::name).into_iter().chain([logs::SUPERVISOR]) {
                log_failure(logs::rotate(&self.home.log(name)));
            }
            sleep(LOG_CHECK_INTERVAL).await;
        }
        note("the plane's folder was deleted or moved");
    }
}

fn identify(pid: Option<u32>) -> Result<Process> {
    pid.and_then(Process::find)
        .ok_or_else(|| Error::system("find a process in /proc")(io::ErrorKind::NotFound.into()))
}

fn log_failure<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| note(&Error::describe(error))).ok()
}
