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
use super::action::Resident;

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
pub struct Site {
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
    sites: BTreeMap<String, Site>,
    /// The site on each port, and its socket unless the world is detached.
    listeners: BTreeMap<u16, (String, Option<Front>)>,
    /// For each DevMachine, the identities of its site and of its host.
    homes: BTreeMap<Key, (String, String)>,
    /// The DevMachines that wait for each site to be built.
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
    pub fn sites(&self) -> Vec<Site> {
        self.registry.lock().sites.values().cloned().collect()
    }

    pub(super) fn site(&self, identity: &str) -> Option<Site> {
        self.registry.lock().sites.get(identity).cloned()
    }

    /// If the site is not built yet, the DevMachine is woken once it is.
    pub(super) fn site_for(&self, identity: &str, machine: Key, waker: Waker) -> Option<Site> {
        let mut registry = self.registry.lock();
        let site = registry.sites.get(identity).cloned();
        if site.is_none() {
            registry.waiting.entry(identity.to_owned()).or_default().insert(machine, waker);
        }
        site
    }

    pub(super) fn at_port(&self, port: u16) -> Option<SimulatedCluster> {
        let registry = self.registry.lock();
        Some(registry.sites.get(&registry.listeners.get(&port)?.0)?.cluster.clone())
    }

    pub(super) fn has_host(&self, machine: &Key) -> bool {
        self.registry.lock().homes.contains_key(machine)
    }

    pub(crate) fn perform(&self, action: Action) -> Result<(), Error> {
        match action {
            Action::Build { site, key, residents } => self.build(site, key, residents),
            Action::Trust { site, service, secret, authority } => {
                let cluster = self.site(&site).ok_or(Error::Gone)?.cluster;
                cluster.trust(service, &authority).map_err(|source| Error::Trust { secret, source })?;
            }
            Action::Listen { site, port: Some(port) } => self.listen(&site, port)?,
            Action::Listen { site, port: None } => self.listen_anywhere(&site)?,
            Action::Destroy { site } => self.registry.lock().remove_sites(|other| other.identity == site),
            Action::PutHost { site, resident } => {
                self.put_hosts(&self.site(&site).ok_or(Error::Gone)?, &[resident])
            }
            Action::RemoveHost(machine) => self.remove_host(&machine),
        }
        Ok(())
    }

    pub(crate) fn forget_cluster(&self, key: &Key) {
        if !self.is_detached {
            self.registry.lock().remove_sites(|site| site.key == *key);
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

    fn build(&self, identity: String, key: Key, residents: Vec<Resident>) {
        // An object can be replaced so quickly that no pass sees it missing.
        self.forget_cluster(&key);
        let site = Site { key, cluster: SimulatedCluster::new(&identity, self.clock), identity, port: None };
        self.put_hosts(&site, &residents);
        let mut registry = self.registry.lock();
        registry.waiting.remove(&site.identity).unwrap_or_default().values().for_each(Waker::wake);
        registry.sites.insert(site.identity.clone(), site);
    }

    fn put_hosts(&self, site: &Site, residents: &[Resident]) {
        let mut leavers = Vec::new();
        for Resident { host, is_leaving } in residents {
            if *is_leaving && site.cluster.host(&host.identity).is_none() {
                leavers.push(&host.identity);
            }
            site.cluster.put_host(host.clone());
            let home = (site.identity.clone(), host.identity.clone());
            self.registry.lock().homes.insert(Key::new(&site.key.namespace, &host.name), home);
        }
        leavers.into_iter().for_each(|identity| site.cluster.leave_etcd(identity));
    }

    fn remove_host(&self, machine: &Key) {
        let Some((site, host)) = self.registry.lock().homes.remove(machine) else { return };
        if let Some(site) = self.site(&site) {
            if site.cluster.has_external_etcd() {
                site.cluster.leave_etcd(&host);
            }
            site.cluster.remove_host(&host);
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
        let Registry { sites, listeners, .. } = &mut *self.registry.lock();
        let site = sites.get_mut(identity).ok_or(Error::Gone)?;
        if listeners.contains_key(&port) {
            return Err(Error::PortTaken(port));
        }
        let front = (!self.is_detached).then(|| Front::listen(port, site.cluster.clone())).transpose();
        let front = front.map_err(|source| match source.kind() {
            io::ErrorKind::AddrInUse => Error::PortTaken(port),
            _ => Error::Listen { port, source },
        })?;
        if let Some(earlier) = site.port.replace(port) {
            listeners.remove(&earlier);
        }
        listeners.insert(port, (identity.to_owned(), front));
        Ok(())
    }
}

impl Registry {
    fn remove_sites(&mut self, is_doomed: impl Fn(&Site) -> bool) {
        for (_, site) in self.sites.extract_if(.., |_, site| is_doomed(site)) {
            if let Some(port) = site.port {
                self.listeners.remove(&port);
            }
            self.homes.retain(|_, (home, _)| *home != site.identity);
        }
    }
}
