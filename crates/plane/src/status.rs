use std::path::PathBuf;

use serde::Serialize;

use crate::error::Result;
use crate::home::Home;
use crate::ports;
use crate::role::Role;
use crate::roster::Roster;
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Whether the supervisor is alive. Children can outlive one that was killed.
    pub running: bool,
    /// False for a plane that is stopped, or serves only the CRDs and webhooks.
    pub controllers: bool,
    /// The built-in providers that are left out.
    pub without: Vec<String>,
    pub home: PathBuf,
    pub kubeconfig: PathBuf,
    /// The API server's URL, once the plane has been started for the first time.
    pub server: Option<String>,
    pub supervisor_pid: Option<u32>,
    /// In the order of starting.
    pub children: Vec<ChildStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildStatus {
    pub name: &'static str,
    /// Present while the process is alive.
    pub pid: Option<u32>,
    pub ready: bool,
    /// How often it has died since the plane started.
    pub restarts: u32,
    /// Why it is not ready, where that is known.
    pub problem: Option<String>,
    pub log: PathBuf,
}

impl Status {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        let settings = Settings::load(home)?;
        let roster = Roster::load(home);
        let supervised = roster.as_ref().filter(|roster| roster.supervisor.is_alive());
        let child_status = |role: Role| {
            let child =
                roster.as_ref().and_then(|roster| roster.children.get(&role)).cloned().unwrap_or_default();
            ChildStatus {
                name: role.name(),
                pid: child.live_pid(),
                ready: child.is_ready(),
                restarts: child.restarts,
                problem: child.failure.or(child.blocker),
                log: home.log(role.name()),
            }
        };
        Ok(Self {
            running: supervised.is_some(),
            controllers: supervised.is_some_and(|roster| roster.controllers),
            without: settings.as_ref().map(|settings| settings.without.clone()).unwrap_or_default(),
            home: home.0.clone(),
            kubeconfig: home.kubeconfig(),
            server: settings.map(|settings| ports::url(settings.ports.api_server)),
            supervisor_pid: supervised.map(|roster| roster.supervisor.pid),
            children: Role::ALL.map(child_status).into(),
        })
    }
}
