//! The plane's state, as recorded and as the processes report it.

use std::path::PathBuf;

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::component::Component;
use crate::error::{Error, Result};
use crate::home::Home;
use crate::probe::Probes;
use crate::problem::Problem;
use crate::process_table::ProcessTable;
use crate::settings::Settings;
use crate::storage::Storage;
use crate::{credentials, ports};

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

/// The status as the processes themselves give it now, and the state of what the plane keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Examination {
    #[serde(flatten)]
    pub status: Status,
    /// Present while etcd answers.
    pub storage: Option<Storage>,
    /// When the first of the plane's certificates ends.
    pub certificates_expire: Option<Timestamp>,
    pub problems: Vec<Problem>,
}

impl Examination {
    pub(crate) async fn take(home: &Home) -> Result<Self> {
        let mut status = Status::read(home)?;
        let Some(settings) = Settings::load(home)? else {
            return Ok(Self { status, storage: None, certificates_expire: None, problems: Vec::new() });
        };
        let probes = Probes::new(home, settings.ports).map_err(|error| Error::describe(&error));
        // The port of a process that has ended may be anyone's by now.
        let etcd_runs =
            status.children.iter().any(|child| child.name == Component::Etcd.name() && child.pid.is_some());
        let measure = async {
            if !etcd_runs {
                return None;
            }
            let etcd = &probes.as_ref().ok()?.etcd;
            Some(etcd.storage(etcd.quota().await.ok()?).await.ok()?.0)
        };
        let ready = Component::ALL.into_iter().zip(&mut status.children).filter(|(_, child)| child.ready);
        let ask = ready.map(async |(component, child)| {
            child.problem = match &probes {
                Ok(probes) => probes.still_works(component).await.err().map(|error| error.to_string()),
                Err(reason) => Some(format!("it cannot be asked: {reason}")),
            };
            child.ready = child.problem.is_none();
        });
        let (storage, _) = tokio::join!(measure, join_all(ask));

        let expiry = credentials::expiry(home);
        let problems = [
            storage.and_then(|storage| Problem::of_etcd(storage, status.running)),
            Problem::of_disk(home.free_space()?, storage),
            Problem::of_certificates(expiry.as_ref().copied(), Timestamp::now()),
        ];
        Ok(Self {
            status,
            storage,
            certificates_expire: expiry.ok(),
            problems: problems.into_iter().flatten().collect(),
        })
    }

    /// Whether the API server is ready, which it also is while etcd is full.
    pub fn serves_reads(&self) -> bool {
        self.status.children.iter().any(|child| child.name == Component::ApiServer.name() && child.ready)
    }

    pub fn is_ready(&self) -> bool {
        let is_full = self.storage.is_some_and(|storage| storage.full);
        self.status.running && self.status.children.iter().all(|child| child.ready) && !is_full
    }
}

impl Status {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        let settings = Settings::load(home)?;
        let process_table = ProcessTable::load(home);
        let supervised = process_table.as_ref().filter(|process_table| process_table.supervisor.is_alive());
        let child_status = |component: Component| {
            let child = process_table
                .as_ref()
                .and_then(|process_table| process_table.children.get(&component))
                .cloned()
                .unwrap_or_default();
            ChildStatus {
                name: component.name(),
                pid: child.live_pid(),
                ready: child.is_ready(),
                restarts: child.restarts,
                problem: child.failure.or(child.blocker),
                log: home.log(component.name()),
            }
        };
        Ok(Self {
            running: supervised.is_some(),
            controllers: supervised.is_some_and(|process_table| process_table.controllers),
            without: settings.as_ref().map(|settings| settings.without.clone()).unwrap_or_default(),
            home: home.0.clone(),
            kubeconfig: home.kubeconfig(),
            server: settings.map(|settings| ports::url(settings.ports.api_server)),
            supervisor_pid: supervised.map(|process_table| process_table.supervisor.pid),
            children: Component::ALL.map(child_status).into(),
        })
    }
}
