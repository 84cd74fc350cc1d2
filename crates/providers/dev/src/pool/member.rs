//! One host of a pool, with its Machine.

use keelwright_api::cluster::{Machine, MachinePool};
use keelwright_api::condition_types::{AVAILABLE, NODE_READY, READY};
use keelwright_api::dev::{DevInstance, DevMachine, DevMachinePool};
use keelwright_api::{annotations, labels, naming, replicas};
use keelwright_contract::owners;
use keelwright_engine::{Error, View};
use keelwright_object::ApiObject;

use crate::annotations::VERSION;

/// The reasons of a Machine's `NodeReady` that are about the Node, and not about our connection to it.
const NODE_IS_DOWN: [&str; 3] = ["NodeNotReady", "NodeReadyUnknown", "NodeDeleted"];

pub(super) struct Member {
    pub(super) host: DevMachine,
    pub(super) machine: Option<Machine>,
}

/// The DevMachines that `object` owns, and those of its MachinePool that have lost that owner in a restore.
pub(super) async fn observe(
    object: &DevMachinePool,
    pool: Option<&MachinePool>,
    view: &View,
) -> Result<Vec<Member>, Error> {
    let mut hosts: Vec<DevMachine> = match pool {
        Some(pool) => view.in_cluster(object.namespace(), &pool.spec.cluster_name).await?,
        None => view.children(object).await?,
    };
    let pool_label =
        pool.filter(|pool| is_named_by(object, pool)).map(|pool| naming::label_value(pool.name()));
    hosts.retain(|host| match owners::name_of::<DevMachinePool>(host) {
        Some(owner) => owner == object.name(),
        None => pool_label.is_some() && host.label(labels::POOL_NAME) == pool_label.as_deref(),
    });
    let mut members = Vec::new();
    for host in hosts {
        let machine: Option<Machine> = view.get(host.namespace(), host.name()).await?;
        let machine = machine.filter(|machine| machine.spec.infrastructure_ref.name == host.name());
        members.push(Member { host, machine });
    }
    Ok(members)
}

pub(super) fn is_named_by(object: &DevMachinePool, pool: &MachinePool) -> bool {
    let reference = &pool.spec.template.spec.infrastructure_ref;
    reference.kind == object.resource().kind && reference.name == object.name()
}

impl Member {
    pub(super) fn name(&self) -> &str {
        self.host.name()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.host.is_deleting() || self.machine.as_ref().is_some_and(Machine::is_deleting)
    }

    pub(super) fn has_delete_annotation(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.annotation(annotations::DELETE_MACHINE).is_some())
    }

    pub(super) fn is_available(&self) -> bool {
        self.machine.as_ref().is_some_and(|machine| replicas::is_true(machine, AVAILABLE))
    }

    /// Whether it is known to run no workloads. A Machine that has merely lost its status is not.
    pub(super) fn is_idle(&self) -> bool {
        let node = self.machine.as_ref().and_then(|machine| replicas::condition(machine, NODE_READY));
        self.has_never_joined() || node.is_some_and(|found| NODE_IS_DOWN.contains(&found.reason.as_str()))
    }

    pub(super) fn has_never_joined(&self) -> bool {
        self.machine
            .as_ref()
            .is_some_and(|machine| machine.spec.version.is_none() && !replicas::is_true(machine, NODE_READY))
    }

    pub(super) fn version(&self) -> Option<&str> {
        self.host.annotation(VERSION).or_else(|| self.machine.as_ref()?.spec.version.as_deref())
    }

    pub(super) fn instance(&self) -> DevInstance {
        let status = self.host.status.as_ref();
        DevInstance {
            instance_name: Some(self.name().to_owned()),
            provider_id: self.host.spec.provider_id.clone(),
            version: self.version().map(str::to_owned),
            addresses: status.map(|status| status.addresses.clone()).unwrap_or_default(),
            ready: Some(status.is_some_and(|status| status.conditions.is_true(READY))),
        }
    }
}
