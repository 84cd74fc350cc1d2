//! Machines that exist already, as the scripts of the provider for Hosts leave them.
//!
//! Their nodes form the one workload cluster `lab`. A step takes effect when its host is next looked at after its end.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keelwright_engine::Error;
use keelwright_object::Key;
use keelwright_pki::KeyPair;
use keelwright_provider_dev::in_memory::World;
use keelwright_provider_hosts::step::{Record, State, Step, Task};
use keelwright_provider_hosts::{
    Action, AddressUse, Artifact, Change, Owner, Release, Remote, Report, SourceError,
};
use keelwright_simulator::{Host, Service, SimulatedCluster, Stage};
use keelwright_ssh::Login;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::lab::NAMESPACE;
use crate::wire::{Weather, change_outside};

const STEP_TIME: Duration = Duration::from_secs(5);
const API_PORT: u16 = 6443;

/// Clones are handles on the same machines.
#[derive(Clone, Default)]
pub(crate) struct SimulatedHosts(Arc<Mutex<BTreeMap<String, SimulatedHost>>>);

pub(crate) struct SimulatedHost {
    pub(crate) report: Report,
    pub(crate) is_reachable: bool,
    pub(crate) do_steps_fail: bool,
    /// The task of every step that it has ever begun.
    pub(crate) history: Vec<Task>,
    /// How often it has been logged in to.
    pub(crate) calls: usize,
    /// The latest, and when it began.
    step: Option<(Box<Step>, Instant)>,
}

impl SimulatedHosts {
    /// Its name is its address for SSH too.
    pub(crate) fn add(&self, name: &str) {
        let address = node(name, "", false).address().into();
        let report = Report {
            hostname: name.into(),
            machine_id: name.into(),
            architecture: "x86_64".into(),
            cpus: 2,
            memory: 4096,
            free: 20_000,
            free_for_programs: 20_000,
            has_cgroup_v2: true,
            cgroup_controllers: ["cpu", "cpuset", "memory", "pids"].map(Into::into).into(),
            addresses: [address].into(),
            ssh_address: Some(address),
            ..Report::default()
        };
        let host = SimulatedHost {
            report,
            is_reachable: true,
            do_steps_fail: false,
            history: Vec::new(),
            calls: 0,
            step: None,
        };
        self.0.lock().insert(name.into(), host);
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    /// In the order of their names.
    pub(crate) fn each<T>(&self, visit: impl FnMut(&mut SimulatedHost) -> T) -> Vec<T> {
        self.0.lock().values_mut().map(visit).collect()
    }

    pub(crate) fn with<T>(&self, name: &str, visit: impl FnOnce(&mut SimulatedHost) -> T) -> Option<T> {
        self.0.lock().get_mut(name).map(visit)
    }

    pub(crate) fn remote(&self, world: World, weather: Arc<dyn Weather>) -> Arc<dyn Remote> {
        Arc::new(Connection { hosts: self.clone(), world, weather })
    }
}

pub(crate) fn node(name: &str, version: &str, is_control_plane: bool) -> Host {
    Host {
        identity: name.into(),
        name: name.into(),
        provider_id: String::new(),
        version: version.into(),
        is_control_plane,
        stage: if is_control_plane { Stage::ApiServer } else { Stage::Node },
        is_powered: true,
        defect: None,
    }
}

fn cluster(world: &World) -> SimulatedCluster {
    world.run_at(Key::new(NAMESPACE, "lab"), API_PORT)
}

impl SimulatedHost {
    /// What kubeadm does. `file` gives the text at a path.
    pub(crate) fn join(&mut self, world: &World, node: Host, file: impl Fn(&str) -> Option<String>) {
        let cluster = cluster(world);
        for (service, stem) in [(Service::Api, "ca"), (Service::Etcd, "etcd/ca")] {
            let part = |extension| file(&format!("/etc/kubernetes/pki/{stem}.{extension}"));
            if let Some((certificate, key)) = part("crt").zip(part("key")) {
                // With unusable keys the cluster does not answer, as a real one would not.
                let _ = cluster.trust(service, &KeyPair { certificate, key });
            }
        }
        self.report.cluster_trace = Some("/etc/kubernetes/kubelet.conf".into());
        cluster.put_host(node);
    }

    fn change(&mut self, identity: String, change: Change) -> Result<(), &'static str> {
        let is_owner = self.report.is_owned_by(&identity);
        match change {
            Change::Take { .. } if is_owner => {}
            Change::Take { is_imported: false, .. }
                if self.report.owner.is_some() || self.report.cluster_trace.is_some() =>
            {
                return Err("it is taken");
            }
            Change::Take { name, .. } => {
                (self.report.owner, self.report.step, self.step) =
                    (Some(Owner { identity, name }), None, None);
            }
            _ if !is_owner => return Err("it belongs to another"),
            Change::Upload(artifact) => drop(self.report.staged.insert(artifact.sha256)),
            Change::Start(step) if self.step.as_ref().is_some_and(|(last, _)| last.serial >= step.serial) => {
            }
            Change::Start(step) => {
                self.history.push(step.task.clone());
                self.report.step = Some(Record {
                    serial: step.serial,
                    task: step.task.clone(),
                    attempt: step.attempt,
                    state: State::Running,
                    age: jiff::SignedDuration::ZERO,
                    output: String::new(),
                });
                self.step = Some((step, Instant::now()));
            }
        }
        Ok(())
    }

    fn catch_up(&mut self, world: &World) {
        let (Some((step, began)), Some(record)) = (self.step.clone(), &mut self.report.step) else { return };
        let Some(age) = began.elapsed().checked_sub(STEP_TIME) else { return };
        record.age = age.try_into().unwrap_or_default();
        if record.state != State::Running {
            return;
        }
        let lacks_files = step.settings.files.iter().any(|(_, digest)| !self.report.staged.contains(digest));
        if self.do_steps_fail || lacks_files {
            (record.state, record.output) = (State::Failed, "no space left on device".into());
            return;
        }
        record.state = State::Succeeded;
        self.report.staged.clear();
        self.report.software = Some(step.settings.version.clone());
        match step.task {
            Task::Bootstrap => self.bootstrap(world, &step),
            Task::Update(_) => cluster(world).upgrade_host(&self.report.hostname, &step.settings.version),
            Task::Clean | Task::Unknown => {
                cluster(world).remove_host(&self.report.hostname);
                let Report { owner, cluster_trace, software, step, .. } = &mut self.report;
                (*owner, *cluster_trace, *software, *step, self.step) = (None, None, None, None, None);
            }
        }
    }

    fn bootstrap(&mut self, world: &World, Step { settings, bootstrap, .. }: &Step) {
        let file = |path: &str| {
            let index = settings.written_files.iter().position(|written| written == path)?;
            let (_, content) = bootstrap.iter().find(|(name, _)| *name == format!("files/{index}"))?;
            Some(String::from_utf8_lossy(content).into_owned())
        };
        let config =
            file("/run/kubeadm/kubeadm.yaml").or_else(|| file("/run/kubeadm/kubeadm-join-config.yaml"));
        let provider_id = config
            .iter()
            .flat_map(|text| text.split([' ', '"', '\n']))
            .find(|word| word.starts_with("keelwright://"));
        let node = node(&settings.node_name, &settings.version, file("/etc/kubernetes/pki/ca.key").is_some());
        self.join(world, Host { provider_id: provider_id.unwrap_or_default().into(), ..node }, file);
    }
}

struct Connection {
    hosts: SimulatedHosts,
    world: World,
    weather: Arc<dyn Weather>,
}

impl Connection {
    fn log_in<T>(
        &self,
        login: &Login,
        visit: impl FnOnce(&mut SimulatedHost) -> T,
    ) -> Result<T, keelwright_ssh::Error> {
        let outcome = self.hosts.with(&login.server.address, |host| {
            host.calls += 1;
            host.catch_up(&self.world);
            host.is_reachable.then(|| visit(host))
        });
        let cause = "no route to host".into();
        outcome
            .flatten()
            .ok_or_else(|| keelwright_ssh::Error::Unreachable { server: login.server.to_string(), cause })
    }
}

#[async_trait]
impl Remote for Connection {
    async fn inspect(&self, login: &Login) -> Result<Report, keelwright_ssh::Error> {
        let report = self.log_in(login, |host| host.report.clone());
        sleep(self.weather.latency()).await;
        report
    }

    async fn probe(&self, login: &Login, _: Ipv4Addr) -> Result<AddressUse, keelwright_ssh::Error> {
        let is_held = self.world.simulations().iter().any(|it| !it.cluster.hosts().is_empty());
        self.log_in(login, |_| if is_held { AddressUse::Used } else { AddressUse::Free })
    }

    async fn resolve(&self, Release { version, .. }: &Release) -> Result<Vec<Artifact>, SourceError> {
        Ok(vec![Artifact {
            name: "kubeadm",
            url: format!("file:///{version}/kubeadm"),
            sha256: version.clone(),
        }])
    }

    async fn perform(&self, action: Action) -> Result<(), Error> {
        let what = action.to_string();
        let Action { login, owner, change } = action;
        let request = async { Ok(self.log_in(&login, |host| host.change(owner, change))) };
        let failed = |cause: String| Error::other(format!("cannot {what}: {cause}"));
        let reply = change_outside(&*self.weather, "SSH", &what, request).await;
        let outcome =
            reply.map_err(|lost| failed(lost.to_string()))?.map_err(|cut| failed(cut.to_string()))?;
        outcome.map_err(|refusal| failed(refusal.into()))
    }
}
