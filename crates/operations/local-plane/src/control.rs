//! Starting and stopping, from outside the supervisor.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use crate::component::Component;
use crate::error::{Error, Result};
use crate::etcd_version::EtcdVersion;
use crate::home::{self, Home};
use crate::lock::{self, Lock};
use crate::ports::{self, Ports};
use crate::probe::Probes;
use crate::process::Process;
use crate::process_table::{CHILD_GRACE, Child, ProcessTable};
use crate::programs::Programs;
use crate::settings::Settings;
use crate::supervisor::MAINTENANCE_INTERVAL;
use crate::{HOME_VARIABLE, POLL, credentials, logs, upgrade};

/// A start takes seconds. This allows for a machine that is very busy.
const START_TIMEOUT: Duration = Duration::from_mins(3);
/// How long a running plane gets to answer before it is restarted.
const RESUME_TIMEOUT: Duration = Duration::from_mins(1);
const SUPERVISOR_GRACE: Duration = CHILD_GRACE.saturating_mul(Component::ALL.len() as u32 + 1);
/// The supervisor looks at a full etcd again within this time, and finds any room that was made just now.
const FULL_TIMEOUT: Duration = MAINTENANCE_INTERVAL.saturating_mul(2);
const LAUNCH_ATTEMPTS: usize = 3;

#[derive(Clone, Debug)]
pub struct StartOptions {
    /// Without controllers the plane still serves the CRDs and their webhooks.
    pub controllers: bool,
    /// The built-in providers to leave out. `None` keeps the last choice.
    pub without: Option<Vec<String>>,
    /// Further flags for the controllers, with their values. One that is not here keeps its last value.
    pub flags: BTreeMap<String, String>,
    /// A folder with etcd, kube-apiserver and kube-controller-manager, to use instead of downloads.
    pub binaries: Option<PathBuf>,
}

impl Default for StartOptions {
    fn default() -> Self {
        Self { controllers: true, without: None, flags: BTreeMap::new(), binaries: None }
    }
}

pub(crate) async fn start(home: &Home, options: &StartOptions) -> Result<()> {
    // A folder in a newer format is refused before anything in it changes.
    Settings::load(home)?;
    home.claim()?;
    let _control_lock = Lock::take(&home.lock(lock::CONTROL)).await?;
    if resume(home, options).await? {
        return Ok(());
    }

    let programs = Programs::find(options.binaries.as_deref()).await?;
    let etcd_version = EtcdVersion::of(&programs.path(Component::Etcd)).await?;
    upgrade::check(home, etcd_version).await?;
    let mut attempt = 1;
    loop {
        let settings = prepare(home, programs.clone(), etcd_version, options).await?;
        let result = launch(home, &settings).await;
        // A plane that is merely not ready stays up, so that the user can reach what blocks it.
        if !matches!(result, Err(Error::ChildFailed { .. })) {
            return result;
        }
        drop(stop_all(home).await?);
        // Someone else can take a port between our choosing it and the child's binding it.
        if settings.ports.are_free() || attempt == LAUNCH_ATTEMPTS {
            return result;
        }
        attempt += 1;
    }
}

pub(crate) async fn stop(home: &Home) -> Result<()> {
    // Damaged settings do not stand in the way, since only the process table is needed.
    if let Err(newer @ Error::NewerFormat { .. }) = Settings::load(home) {
        return Err(newer);
    }
    if !home.is_claimed() {
        return Ok(());
    }
    let _control_lock = Lock::take(&home.lock(lock::CONTROL)).await?;
    stop_all(home).await.map(drop)
}

/// Brings a running plane in line with the options. False if that takes a launch.
async fn resume(home: &Home, options: &StartOptions) -> Result<bool> {
    let (Some(process_table), Some(mut settings)) = (ProcessTable::load_live(home), Settings::load(home)?)
    else {
        return Ok(false);
    };
    if !settings.programs.satisfy(options.binaries.as_deref()) || !credentials::are_current(home) {
        return Ok(false);
    }
    let without = options.without.clone().unwrap_or_else(|| settings.without.clone());
    let flags = settings.flags.clone().into_iter().chain(options.flags.clone()).collect();
    if settings.controllers != options.controllers || settings.without != without || settings.flags != flags {
        settings.controllers = options.controllers;
        settings.without = without;
        settings.flags = flags;
        settings.save(home)?;
    }
    process_table.supervisor.signal(Signal::HUP);
    match wait_until_ready(home, &settings, process_table.supervisor, RESUME_TIMEOUT).await {
        // A restart would free nothing.
        Err(full @ Error::Full(_)) => Err(full),
        outcome => Ok(outcome.is_ok()),
    }
}

/// Ends whatever runs, and puts in place all that a supervisor needs.
async fn prepare(
    home: &Home,
    programs: Programs,
    etcd_version: EtcdVersion,
    options: &StartOptions,
) -> Result<Settings> {
    let _no_supervisor = stop_all(home).await?;
    upgrade::keep_copy(home, etcd_version)?;
    let (previous, without) =
        Settings::load(home)?.map(|settings| (settings.ports, settings.without)).unzip();
    let without = options.without.clone().or(without).unwrap_or_default();
    let mut flags = Settings::load(home)?.map(|settings| settings.flags).unwrap_or_default();
    flags.extend(options.flags.clone());
    let ports = Ports::choose(previous)?;
    if previous.is_none_or(|previous| previous.api_server != ports.api_server) {
        credentials::invalidate(home)?;
    }
    let settings = Settings {
        ports,
        programs,
        etcd_version: Some(etcd_version),
        controllers: options.controllers,
        without,
        flags,
    };
    settings.save(home)?;
    if !credentials::are_current(home) {
        credentials::issue(home, &ports::url(ports.api_server))?;
    }
    Ok(settings)
}

async fn launch(home: &Home, settings: &Settings) -> Result<()> {
    let (program, log) = (settings.programs.keelwright(), home.log(logs::SUPERVISOR));
    let child = Command::new(program)
        .args(["plane", "supervise"])
        .env(HOME_VARIABLE, &home.0)
        .current_dir(&home.0)
        .stdin(Stdio::null())
        .stdout(home::open(&log)?)
        .stderr(home::open(&log)?)
        .spawn()
        .map_err(Error::file("run", program))?;
    let supervisor = child.id().and_then(Process::find).ok_or_else(|| supervisor_ended(home))?;
    wait_until_ready(home, settings, supervisor, START_TIMEOUT).await
}

async fn wait_until_ready(
    home: &Home,
    settings: &Settings,
    supervisor: Process,
    limit: Duration,
) -> Result<()> {
    let probes = Probes::new(home, settings.ports)?;
    let deadline = Instant::now() + limit;
    let mut full_since = None;
    loop {
        if !supervisor.is_alive() {
            return Err(supervisor_ended(home));
        }
        let unready = match unready_child(home, settings) {
            Err(Error::Full(problem))
                if full_since.get_or_insert_with(Instant::now).elapsed() < FULL_TIMEOUT =>
            {
                Some((Component::Etcd.name(), problem))
            }
            unready => unready?,
        };
        let (child, blocker) = match unready {
            Some(unready) => unready,
            // The process table tells that each child was ready once. This tells that they answer now.
            None => match tokio::join!(
                probes.still_works(Component::Etcd),
                probes.still_works(Component::Controllers)
            ) {
                (Ok(()), Ok(())) => return Ok(()),
                (Err(reason), _) => (Component::Etcd.name(), reason.to_string()),
                (_, Err(reason)) => (Component::Controllers.name(), reason.to_string()),
            },
        };
        if Instant::now() > deadline {
            return Err(Error::NotReady {
                child,
                seconds: limit.as_secs(),
                blocker,
                log: logs::tail(&home.log(child)),
            });
        }
        sleep(POLL).await;
    }
}

/// The first child that is not ready, and why. One that failed to start is an error.
fn unready_child(home: &Home, settings: &Settings) -> Result<Option<(&'static str, String)>> {
    let starting = || "it is starting".to_owned();
    let Some(process_table) = ProcessTable::load(home) else {
        return Ok(Some((logs::SUPERVISOR, starting())));
    };
    let is_outdated = process_table.controllers != settings.controllers
        || process_table.without != settings.without
        || process_table.flags != settings.flags;
    let has_api_server = process_table.children.get(&Component::ApiServer).is_some_and(Child::is_ready);
    for (component, child) in process_table.children {
        let name = component.name();
        if let Some(outcome) = child.failure {
            return Err(Error::ChildFailed { child: name, outcome, log: logs::tail(&home.log(name)) });
        }
        // Only the user can make room now, and that takes the API server.
        if let (Component::Etcd, true, Some(problem)) =
            (component, child.ready && has_api_server, &child.blocker)
        {
            return Err(Error::Full(problem.clone()));
        }
        if !child.is_ready() || component == Component::Controllers && is_outdated {
            return Ok(Some((name, child.blocker.unwrap_or_else(starting))));
        }
    }
    Ok(None)
}

fn supervisor_ended(home: &Home) -> Error {
    let log = logs::tail(&home.log(logs::SUPERVISOR));
    Error::ChildFailed { child: logs::SUPERVISOR, outcome: "ended".into(), log }
}

/// Ends the supervisor and any orphans. No other supervisor can begin while the returned lock is held.
async fn stop_all(home: &Home) -> Result<Lock> {
    let path = home.lock(lock::SUPERVISOR);
    let deadline = Instant::now() + SUPERVISOR_GRACE;
    loop {
        // A supervisor takes its lock a moment before it enters the process table.
        if let Some(process_table) = ProcessTable::load(home) {
            process_table.supervisor.stop(SUPERVISOR_GRACE).await?;
        }
        if let Some(lock) = Lock::try_take(&path)? {
            ProcessTable::clear(home).await?;
            return Ok(lock);
        }
        if Instant::now() > deadline {
            return Err(Error::Supervised(path));
        }
        sleep(POLL).await;
    }
}
