//! The simulated clusters of one process.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use keelwright_engine::{Clock, Waker};
use keelwright_object::Key;
use keelwright_simulator::{Front, SimulatedCluster, digest};
use parking_lot::Mutex;

use super::Action;
use super::action::HostToRun;

/// Below the ports that the kernel hands out, so that no connection takes one while we are stopped.
const PORTS: Range<u16> = 20_000..32_000;

/// What the in-memory backend has made. Clones are handles on one world.
#[derive(Clone)]
pub struct World {
    clock: Clock,
    is_detached: bool,
    registry: Arc<Mutex<Registry>>,
}

/// One simulated cluster.
#[derive(Clone)]
pub struct Simulation {
    /// The DevCluster that it was made for.
    pub key: Key,
    /// That object's stored identity.
    pub identity: String,
    pub port: Option<u16>,
    pub cluster: SimulatedCluster,
}

#[derive(Default)]
struct Registry {
    /// By identity.
    simulations: BTreeMap<String, Simulation>,
    /// The simulation on each port, and its socket unless the world is detached.
    listeners: BTreeMap<u16, (String, Option<Front>)>,
    /// For each DevMachine, the identities of its simulation and of its host.
    locations: BTreeMap<Key, (String, String)>,
    /// The DevMachines that wait for each simulation to be built.
    waiting: BTreeMap<String, BTreeMap<Key, Waker>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the simulated cluster is gone")]
    Gone,
    #[error(
        "cannot listen on 127.0.0.1:{0}, because the port is taken. Stop the program or the plane that holds it"
    )]
    PortTaken(u16),
    #[error("cannot listen on 127.0.0.1:{port}: {source}")]
    Listen { port: u16, source: io::Error },
    #[error("no port from {} to {} is free", PORTS.start, PORTS.end - 1)]
    NoFreePort,
    #[error(
        "a simulated cluster needs tls.crt and tls.key of Secret {secret} to sign its certificate: {source}"
    )]
    Trust { secret: String, source: keelwright_pki::Error },
}

impl World {
    /// A world whose clusters listen on loopback ports, and last only as long as their objects.
    pub fn on_loopback(clock: Clock) -> Self {
        Self { clock, is_detached: false, registry: Arc::default() }
    }

    /// A world for simulations. It opens no socket, and is itself the
    /// [`Connector`](keelwright_client::Connector) to its clusters. Like a cloud it keeps whatever no
    /// controller deletes, so that leaks show.
    pub fn detached(clock: Clock) -> Self {
        Self { is_detached: true, ..Self::on_loopback(clock) }
    }

    /// Every cluster, ordered by identity. [`SimulatedCluster::hosts`] gives its machines.
    pub fn simulations(&self) -> Vec<Simulation> {
        self.registry.lock().simulations.values().cloned().collect()
    }

    /// The cluster on this port, which is begun if there is none. It is for another provider's machines, in a
    /// detached world.
    pub fn run_at(&self, key: Key, port: u16) -> SimulatedCluster {
        let Registry { simulations, listeners, .. } = &mut *self.registry.lock();
        let (identity, _) = listeners.entry(port).or_insert_with(|| (key.to_string(), None));
        let simulation = simulations.entry(identity.clone()).or_insert_with(|| {
            let cluster = SimulatedCluster::new(identity, self.clock);
            Simulation { key, identity: identity.clone(), port: Some(port), cluster }
        });
        simulation.cluster.clone()
    }

    pub(super) fn simulation(&self, identity: &str) -> Option<Simulation> {
        self.registry.lock().simulations.get(identity).cloned()
    }

    /// If the simulation is not built yet, the DevMachine is woken once it is.
    pub(super) fn simulation_for(&self, identity: &str, machine: Key, waker: Waker) -> Option<Simulation> {
        let mut registry = self.registry.lock();
        let simulation = registry.simulations.get(identity).cloned();
        if simulation.is_none() {
            registry.waiting.entry(identity.to_owned()).or_default().insert(machine, waker);
        }
        simulation
    }

    pub(super) fn at_port(&self, port: u16) -> Option<SimulatedCluster> {
        let registry = self.registry.lock();
        Some(registry.simulations.get(&registry.listeners.get(&port)?.0)?.cluster.clone())
    }

    pub(super) fn has_host(&self, machine: &Key) -> bool {
        self.registry.lock().locations.contains_key(machine)
    }

    pub(crate) fn perform(&self, action: Action) -> Result<(), Error> {
        match action {
            Action::Build { simulation, key, hosts } => self.build(simulation, key, hosts),
            Action::Trust { simulation, service, secret, authority } => {
                let cluster = self.simulation(&simulation).ok_or(Error::Gone)?.cluster;
                cluster.trust(service, &authority).map_err(|source| Error::Trust { secret, source })?;
            }
            Action::Listen { simulation, port: Some(port) } => self.listen(&simulation, port)?,
            Action::Listen { simulation, port: None } => self.listen_anywhere(&simulation)?,
            Action::Destroy { simulation } => {
                self.registry.lock().remove_simulations(|other| other.identity == simulation)
            }
            Action::PutHost { simulation, to_run } => {
                self.put_hosts(&self.simulation(&simulation).ok_or(Error::Gone)?, &[to_run])
            }
            Action::RemoveHost(machine) => self.remove_host(&machine),
        }
        Ok(())
    }

    pub(crate) fn forget_cluster(&self, key: &Key) {
        if !self.is_detached {
            self.registry.lock().remove_simulations(|simulation| simulation.key == *key);
        }
    }

    pub(crate) fn forget_machine(&self, key: &Key) {
        self.registry.lock().waiting.retain(|_, machines| {
            machines.remove(key);
            !machines.is_empty()
        });
        if !self.is_detached {
            self.remove_host(key);
        }
    }

    fn build(&self, identity: String, key: Key, hosts: Vec<HostToRun>) {
        // An object can be replaced so quickly that no reconcile sees it missing.
        self.forget_cluster(&key);
        let simulation =
            Simulation { key, cluster: SimulatedCluster::new(&identity, self.clock), identity, port: None };
        self.put_hosts(&simulation, &hosts);
        let mut registry = self.registry.lock();
        registry.waiting.remove(&simulation.identity).unwrap_or_default().values().for_each(Waker::wake);
        registry.simulations.insert(simulation.identity.clone(), simulation);
    }

    fn put_hosts(&self, simulation: &Simulation, hosts: &[HostToRun]) {
        let mut leaving = Vec::new();
        for HostToRun { host, is_leaving } in hosts {
            if *is_leaving && simulation.cluster.host(&host.identity).is_none() {
                leaving.push(&host.identity);
            }
            simulation.cluster.put_host(host.clone());
            let location = (simulation.identity.clone(), host.identity.clone());
            self.registry.lock().locations.insert(Key::new(&simulation.key.namespace, &host.name), location);
        }
        for identity in leaving {
            simulation.cluster.leave_etcd(identity);
        }
    }

    fn remove_host(&self, machine: &Key) {
        let Some((simulation, host)) = self.registry.lock().locations.remove(machine) else { return };
        if let Some(simulation) = self.simulation(&simulation) {
            if simulation.cluster.has_external_etcd() {
                simulation.cluster.leave_etcd(&host);
            }
            simulation.cluster.remove_host(&host);
        }
    }

    fn listen_anywhere(&self, identity: &str) -> Result<(), Error> {
        // Planes on one host start their searches far apart, so that each finds its ports free again.
        let first = digest(identity) % PORTS.len() as u64;
        for port in PORTS.cycle().skip(first as usize).take(PORTS.len()) {
            match self.listen(identity, port) {
                Err(Error::PortTaken(_)) => {}
                result => return result,
            }
        }
        Err(Error::NoFreePort)
    }

    fn listen(&self, identity: &str, port: u16) -> Result<(), Error> {
        let Registry { simulations, listeners, .. } = &mut *self.registry.lock();
        let simulation = simulations.get_mut(identity).ok_or(Error::Gone)?;
        if listeners.contains_key(&port) {
            return Err(Error::PortTaken(port));
        }
        let front = (!self.is_detached).then(|| Front::listen(port, simulation.cluster.clone())).transpose();
        let front = front.map_err(|source| match source.kind() {
            io::ErrorKind::AddrInUse => Error::PortTaken(port),
            _ => Error::Listen { port, source },
        })?;
        if let Some(earlier) = simulation.port.replace(port) {
            listeners.remove(&earlier);
        }
        listeners.insert(port, (identity.to_owned(), front));
        Ok(())
    }
}

impl Registry {
    fn remove_simulations(&mut self, should_remove: impl Fn(&Simulation) -> bool) {
        for (_, simulation) in self.simulations.extract_if(.., |_, simulation| should_remove(simulation)) {
            if let Some(port) = simulation.port {
                self.listeners.remove(&port);
            }
            self.locations.retain(|_, (location, _)| *location != simulation.identity);
        }
    }
}
