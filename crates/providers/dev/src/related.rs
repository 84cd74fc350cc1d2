//! The objects that a DevMachine depends on, in either backend.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::{Cluster, Machine, MachinePool};
use keelwright_api::dev::{DevCluster, DevMachine};
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Resource};

use crate::{annotations, reasons};

#[derive(Default)]
pub(crate) struct RelatedObjects {
    pub(crate) machine: Option<Machine>,
    pub(crate) dev_cluster: Option<DevCluster>,
    pub(crate) bootstrap_data: Option<Vec<u8>>,
    /// The Machine's MachinePool, whose bootstrap data it boots from.
    pub(crate) pool: Option<MachinePool>,
}

/// All that must exist before a host is made.
pub(crate) struct Prerequisites<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) machine: &'a Machine,
    pub(crate) dev_cluster: &'a DevCluster,
    pub(crate) bootstrap_data: &'a [u8],
}

impl RelatedObjects {
    pub(crate) async fn observe(object: &DevMachine, context: &Context, view: &View) -> Result<Self, Error> {
        let namespace = object.namespace();
        let mut found = Self::default();
        if let Some(name) = owners::name_of::<Machine>(object) {
            found.machine = view.get(namespace, &name).await?;
        }
        if let Some(name) = context.cluster.as_ref().and_then(dev_cluster_name) {
            found.dev_cluster = view.get(namespace, name).await?;
        }
        if let Some(name) = found.machine.as_ref().and_then(owners::name_of::<MachinePool>) {
            found.pool = view.get(namespace, &name).await?;
        }
        if let Some(name) = found.data_secret_name() {
            let secret = view.get::<Secret>(namespace, name).await?;
            found.bootstrap_data = secret.and_then(|secret| Some(secret.data?.remove("value")?.0));
        }
        Ok(found)
    }

    fn data_secret_name(&self) -> Option<&str> {
        let of_pool = self.pool.as_ref().map(|pool| &pool.spec.template.spec);
        let spec = of_pool.or(self.machine.as_ref().map(|machine| &machine.spec))?;
        spec.bootstrap.data_secret_name.as_deref().filter(|name| !name.is_empty())
    }

    /// The Kubernetes version that the host is to run.
    pub(crate) fn version<'a>(&'a self, object: &'a DevMachine) -> Option<&'a str> {
        self.machine.as_ref()?.spec.version.as_deref().or_else(|| object.annotation(annotations::VERSION))
    }

    /// What a new host needs, or the first thing that it must wait for.
    pub(crate) fn prerequisites<'a>(
        &'a self,
        object: &DevMachine,
        context: &'a Context,
    ) -> Result<Prerequisites<'a>, Wait> {
        let (Some(cluster), Some(machine)) = (&context.cluster, &self.machine) else {
            return Err(Wait::new(
                reasons::WAITING_FOR_MACHINE,
                format!("No Machine owns DevMachine {} yet", object.name()),
            ));
        };
        let initialization =
            cluster.status.as_ref().map(|status| status.initialization.clone()).unwrap_or_default();
        let (Some(dev_cluster), Some(true)) = (&self.dev_cluster, initialization.infrastructure_provisioned)
        else {
            let message = match dev_cluster_name(cluster) {
                Some(name) => format!("Waiting for DevCluster {name} to be provisioned"),
                None => {
                    format!("Cluster {} must name a DevCluster in spec.infrastructureRef", cluster.name())
                }
            };
            return Err(Wait::new(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY, message));
        };
        if dev_cluster.spec.backend.docker.is_some() != object.spec.backend.docker.is_some() {
            let message =
                format!("spec.backend must be of the same sort as that of DevCluster {}", dev_cluster.name());
            return Err(Wait::new(reasons::BACKEND_MISMATCH, message));
        }
        if machine.is_deleting() {
            return Err(Wait::new(reasons::DELETING, format!("Machine {} is being deleted", machine.name())));
        }
        let Some(bootstrap_data) = &self.bootstrap_data else {
            return Err(match self.data_secret_name() {
                Some(name) => Wait::new(
                    reasons::WAITING_FOR_BOOTSTRAP_DATA,
                    format!("Waiting for the key value in Secret {name}"),
                ),
                None if !is_control_plane(machine)
                    && initialization.control_plane_initialized != Some(true) =>
                {
                    let message = format!(
                        "Waiting for the control plane of Cluster {} to be initialized",
                        cluster.name()
                    );
                    Wait::new(reasons::WAITING_FOR_CONTROL_PLANE_INITIALIZED, message)
                }
                None => {
                    let message = format!("Waiting for the bootstrap data of Machine {}", machine.name());
                    Wait::new(reasons::WAITING_FOR_BOOTSTRAP_DATA, message)
                }
            });
        };
        Ok(Prerequisites { cluster, machine, dev_cluster, bootstrap_data })
    }
}

pub(crate) fn dev_cluster_name(cluster: &Cluster) -> Option<&str> {
    let reference = cluster.spec.infrastructure_ref.as_ref()?;
    let wanted = Resource::of::<DevCluster>();
    (reference.api_group == wanted.group && reference.kind == wanted.kind).then_some(&reference.name)
}
