//! Which hosts a pool makes and removes. Outdated ones are replaced one at a time, each after a spare has been added.

use keelwright_api::cluster::MachinePool;
use keelwright_api::dev::{
    DevMachine, DevMachineBackend, DevMachinePool, DevMachineSpec, DockerMachine, InMemoryMachine,
};
use keelwright_api::replicas::{counted, listed};
use keelwright_api::{labels, naming};
use keelwright_contract::owners;
use keelwright_engine::{Wait, Write};
use keelwright_object::ApiObject;
use serde_json::json;

use super::member::{Member, is_named_by};
use super::{Observed, PoolPlan};
use crate::annotations::{FAILURE_DOMAIN, VERSION};
use crate::reasons;

/// Keeps the state small and a reconcile short, whatever `spec.replicas` says.
const MOST_NEW_PER_RECONCILE: usize = 20;

/// The hosts that are wanted.
pub(super) struct DesiredHosts<'a> {
    pool: &'a MachinePool,
    replicas: usize,
    backend: DevMachineBackend,
}

impl<'a> DesiredHosts<'a> {
    pub(super) fn of(object: &DevMachinePool, observed: &'a Observed) -> Result<Self, Wait> {
        let pool = observed.pool.as_ref().filter(|pool| is_named_by(object, pool)).ok_or_else(|| {
            Wait::new(
                reasons::WAITING_FOR_MACHINE_POOL,
                "No MachinePool names it in spec.template.spec.infrastructureRef",
            )
        })?;
        if pool.is_deleting() {
            return Err(Wait::new(
                reasons::DELETING,
                format!("MachinePool {} is being deleted", pool.name()),
            ));
        }
        let replicas = pool.spec.replicas.and_then(|count| usize::try_from(count).ok()).ok_or_else(|| {
            Wait::new(
                reasons::INVALID_SPEC,
                format!("spec.replicas of MachinePool {} must be 0 or more", pool.name()),
            )
        })?;
        let dev_cluster = observed.dev_cluster.as_ref().ok_or_else(|| {
            let message = format!("Waiting for the DevCluster of Cluster {}", pool.spec.cluster_name);
            Wait::new(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY, message)
        })?;
        let backend = match (&dev_cluster.spec.backend.docker, object.spec.backend.docker.clone()) {
            (None, None) => DevMachineBackend { docker: None, in_memory: Some(InMemoryMachine::default()) },
            (None, Some(_)) => {
                let message =
                    format!("DevCluster {} is in memory, so leave out spec.backend", dev_cluster.name());
                return Err(Wait::new(reasons::BACKEND_MISMATCH, message));
            }
            (Some(_), own) => {
                let own = own.unwrap_or_default();
                let docker = DockerMachine {
                    custom_image: own.custom_image,
                    pre_load_images: own.pre_load_images,
                    extra_mounts: own.extra_mounts,
                    bootstrap_timeout: None,
                };
                DevMachineBackend { docker: Some(docker), in_memory: None }
            }
        };
        Ok(Self { pool, replicas, backend })
    }

    /// The error says what keeps the pool from having the wanted hosts.
    pub(super) fn reconcile(&self, plan: &mut PoolPlan, members: &[Member]) -> Result<(), Wait> {
        let staying: Vec<_> = members.iter().filter(|member| !member.is_leaving()).collect();
        let shrunk = self.shrink(plan, staying.clone());
        self.grow(plan, members, &staying)?;
        shrunk?;
        let named = |test: fn(&&Member) -> bool| {
            let names: Vec<_> = members.iter().filter(test).map(Member::name).collect();
            (!names.is_empty()).then(|| listed("DevMachine", names))
        };
        if let Some(leaving) = named(|member| member.is_leaving()) {
            return Err(Wait::new(
                reasons::MACHINES_DELETING,
                format!("The deletion of {leaving} has not finished"),
            ));
        }
        match named(|member| member.host.spec.provider_id.is_none()) {
            Some(starting) => {
                Err(Wait::new(reasons::WAITING_FOR_MACHINES, format!("Not provisioned: {starting}")))
            }
            None => Ok(()),
        }
    }

    /// A host that another controller made has only the version that its Node has reported, if any.
    fn is_outdated(&self, member: &Member) -> bool {
        let wanted = self.pool.spec.template.spec.version.as_deref();
        member.version().zip(wanted).is_some_and(|(made, wanted)| made != wanted)
            || docker_settings(&member.host.spec.backend) != docker_settings(&self.backend)
    }

    fn shrink(&self, plan: &mut PoolPlan, mut staying: Vec<&Member>) -> Result<(), Wait> {
        let excess = staying.len().saturating_sub(self.replicas);
        if excess == 0 {
            return Ok(());
        }
        // Hosts are ranked and removed through their Machines, so each must have one.
        let unknown: Vec<_> =
            staying.iter().filter(|one| one.machine.is_none()).map(|one| one.name()).collect();
        if !unknown.is_empty() {
            return Err(Wait::new(
                reasons::WAITING_FOR_MACHINES,
                format!("No Machine stands for {} yet", listed("DevMachine", unknown)),
            ));
        }
        staying.sort_by_key(|one| {
            (!one.has_delete_annotation(), !self.is_outdated(one), !one.is_idle(), one.is_available())
        });
        let mut available = staying.iter().filter(|member| member.is_available()).count();
        let successors_are_available =
            staying.iter().all(|member| self.is_outdated(member) || member.is_available());
        for member in staying.iter().take(excess) {
            available -= usize::from(member.is_available());
            let awaits_successor = self.is_outdated(member) && available < self.replicas;
            // A Node that is down may be back in a moment.
            let is_no_loss = member.has_never_joined() || (member.is_idle() && successors_are_available);
            if awaits_successor && !is_no_loss && !member.has_delete_annotation() {
                let lacking = staying.iter().filter(|other| !other.is_available()).map(|other| other.name());
                let message = format!(
                    "Machine {} stays while not available: {}",
                    member.name(),
                    listed("Machine", lacking)
                );
                return Err(Wait::new(reasons::ROLLING_OUT, message));
            }
            if let Some(machine) = &member.machine {
                plan.delete(machine);
            }
        }
        Err(Wait::new(
            reasons::SCALING_DOWN,
            format!("Scaling down from {} to {} hosts", staying.len(), self.replicas),
        ))
    }

    fn grow(&self, plan: &mut PoolPlan, members: &[Member], staying: &[&Member]) -> Result<(), Wait> {
        let current = staying.iter().filter(|member| !self.is_outdated(member)).count();
        let spare = usize::from(members.iter().any(|member| self.is_outdated(member)));
        // A host that is being deleted still counts, so that Docker never runs more than one spare.
        let room = self.replicas.saturating_add(spare).saturating_sub(members.len());
        let room = room.min(self.replicas.saturating_sub(current)).min(MOST_NEW_PER_RECONCILE);
        let (taken, mut names): (Vec<_>, Vec<_>) =
            plan.unfinished().into_iter().partition(|name| plan.may_be_in_use(name));
        taken.iter().for_each(|name| plan.abandon(name));
        names.drain(room.min(names.len())..).for_each(|name| plan.abandon(&name));
        if room == 0 {
            return Ok(());
        }
        if self.pool.spec.template.spec.bootstrap.data_secret_name.is_none() {
            let message = format!("Waiting for the bootstrap data of MachinePool {}", self.pool.name());
            return Err(Wait::new(reasons::WAITING_FOR_BOOTSTRAP_DATA, message));
        }
        while names.len() < room {
            let name = plan.reserve(|random| {
                naming::render(
                    "{{ .pool }}-{{ .random }}",
                    &json!({ "pool": self.pool.name(), "random": random }),
                )
            });
            names.push(name.map_err(|error| Wait::new(reasons::INVALID_SPEC, error.to_string()))?);
        }
        let mut taken: Vec<_> =
            staying.iter().filter_map(|one| one.host.annotation(FAILURE_DOMAIN)).collect();
        for name in &names {
            let domain = self.emptiest_domain(&taken);
            taken.extend(domain);
            let mut host = self.host(name, domain);
            // Not as its controller, which is to be its Machine.
            owners::add(&mut host, &plan.object);
            plan.write(Write::create(&host));
        }
        Err(Wait::new(reasons::SCALING_UP, format!("Creating {}", counted(names.len(), "DevMachine"))))
    }

    fn emptiest_domain(&self, taken: &[&str]) -> Option<&'a str> {
        let spec = &self.pool.spec;
        let offered = spec.failure_domains.iter().map(String::as_str);
        let emptiest = offered.min_by_key(|domain| taken.iter().filter(|other| *other == domain).count());
        emptiest.or(spec.template.spec.failure_domain.as_deref())
    }

    fn host(&self, name: &str, domain: Option<&str>) -> DevMachine {
        let pool = self.pool;
        let mut host =
            DevMachine::new(name, DevMachineSpec { backend: self.backend.clone(), provider_id: None });
        host.metadata.namespace.clone_from(&pool.metadata.namespace);
        host.set_label(labels::CLUSTER_NAME, &pool.spec.cluster_name);
        host.set_label(labels::POOL_NAME, naming::label_value(pool.name()));
        for (annotation, value) in
            [(VERSION, pool.spec.template.spec.version.as_deref()), (FAILURE_DOMAIN, domain)]
        {
            if let Some(value) = value {
                host.set_annotation(annotation, value);
            }
        }
        host
    }
}

/// The settings of a host that come from its pool. The rest is the user's to edit.
fn docker_settings(backend: &DevMachineBackend) -> Option<DockerMachine> {
    let docker = backend.docker.clone()?;
    let custom_image = docker.custom_image.filter(|image| !image.is_empty());
    Some(DockerMachine { custom_image, bootstrap_timeout: None, ..docker })
}
