//! What a reconcile reads about a HostMachine. One whose node runs reads little, so that little wakes it.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::Machine;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::hosts::{Host, HostCluster, HostMachine};
use keelwright_contract::in_place::{APPLIED, REQUESTED};
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_engine::state::Field;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::ApiObject;

use crate::claim::Claim;
use crate::cluster::refers_to;
use crate::inventory::{Demand, Inventory, Topic};
use crate::remote::Remote;

/// The Node's address, from when the host has been bootstrapped or imported.
pub(super) const READY_AT: Field<IpAddr> = Field::text("ready-at");

pub(crate) struct Observed {
    pub(super) remote: Arc<dyn Remote>,
    /// The one in `spec.hostRef`.
    pub(super) host: Option<Host>,
    pub(super) key: Option<Secret>,
    pub(super) machine: Option<Machine>,
    pub(super) host_cluster: Option<HostCluster>,
    pub(super) config: Option<KubeadmConfig>,
    pub(super) bootstrap_data: Option<Vec<u8>>,
    pub(super) image_repository: Option<String>,
    /// The Host to claim, if one is wanted now.
    pub(super) choice: Option<Result<Host, Wait>>,
    /// The Node with the name that this one has or will have.
    pub(super) node: Option<Node>,
    /// Whether the cluster could be asked for that Node.
    pub(super) has_read_nodes: bool,
}

impl Observed {
    pub(super) async fn read(
        remote: Arc<dyn Remote>,
        object: &HostMachine,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = object.namespace();
        let mut found = Self {
            remote,
            host: None,
            key: None,
            machine: None,
            host_cluster: None,
            config: None,
            bootstrap_data: None,
            image_repository: None,
            choice: None,
            node: None,
            has_read_nodes: false,
        };
        if let Some(reference) = &object.spec.host_ref {
            found.host = view.get(namespace, &reference.name).await?;
        }
        let is_ready = READY_AT.of(object).is_some();
        if object.is_deleting() || (is_ready && object.annotation(REQUESTED) == object.annotation(APPLIED)) {
            return Ok(found);
        }
        if let Some(host) = &found.host {
            found.key = view.get(namespace, &host.spec.ssh_key_secret_name).await?;
        }
        found.read_cluster(object, context, view).await?;
        if !is_ready {
            found.read_for_bootstrap(object, context, view).await?;
        }
        Ok(found)
    }

    async fn read_cluster(
        &mut self,
        object: &HostMachine,
        context: &Context,
        view: &View,
    ) -> Result<(), Error> {
        let namespace = object.namespace();
        let cluster = context.cluster.as_ref().map(|cluster| &cluster.spec);
        if let Some(reference) = cluster
            .and_then(|spec| spec.infrastructure_ref.as_ref())
            .filter(|it| refers_to::<HostCluster>(it))
        {
            self.host_cluster = view.get(namespace, &reference.name).await?;
        }
        if let Some(name) = owners::name_of::<Machine>(object) {
            self.machine = view.get(namespace, &name).await?;
        }
        let config = self.machine.as_ref().and_then(|machine| machine.spec.bootstrap.config_ref.as_ref());
        if let Some(reference) = config.filter(|it| refers_to::<KubeadmConfig>(it)) {
            self.config = view.get(namespace, &reference.name).await?;
        }
        Ok(())
    }

    async fn read_for_bootstrap(
        &mut self,
        object: &HostMachine,
        context: &Context,
        view: &View,
    ) -> Result<(), Error> {
        let namespace = object.namespace();
        let (Some(cluster), Some(machine)) = (&context.cluster, &self.machine) else { return Ok(()) };
        if let Some(name) = &machine.spec.bootstrap.data_secret_name {
            let secret = view.get::<Secret>(namespace, name).await?;
            self.bootstrap_data = secret.and_then(|secret| Some(secret.data?.remove("value")?.0));
        }
        let has_begun = object.spec.provider_id.is_some();
        if self.own_host(context).is_none() && !has_begun {
            if self.bootstrap_data.is_some() {
                self.choice = Some(choose(object, machine, view).await?);
            }
            return Ok(());
        }
        if let Some(reference) =
            cluster.spec.control_plane_ref.as_ref().filter(|it| refers_to::<KubeadmControlPlane>(it))
        {
            let control_plane = view.get::<KubeadmControlPlane>(namespace, &reference.name).await?;
            self.image_repository = control_plane
                .and_then(|it| it.spec.kubeadm_config_spec.cluster_configuration.image_repository);
        }
        let is_running = cluster
            .status
            .as_ref()
            .is_some_and(|it| it.initialization.control_plane_initialized == Some(true));
        let to_be = self.host.as_ref().map(Host::name).filter(|_| is_running && !has_begun);
        if let Some(name) = object.spec.imported_node.as_deref().or(to_be)
            && let Ok(workload) = view.workload(namespace, cluster.name()).await?
        {
            (self.node, self.has_read_nodes) = (workload.get("", name)?, true);
        }
        Ok(())
    }

    /// The Host, if its claim is this HostMachine's and not released.
    pub(super) fn own_host(&self, context: &Context) -> Option<&Host> {
        let is_ours = |claim: Claim| claim.identity == context.identity && !claim.released;
        self.host.as_ref().filter(|host| Claim::of(*host).is_some_and(is_ours))
    }
}

async fn choose(object: &HostMachine, machine: &Machine, view: &View) -> Result<Result<Host, Wait>, Error> {
    let namespace = object.namespace();
    // Otherwise all would choose the same Host, and all but one would fail.
    view.lock(&format!("choose a Host in {namespace}")).await;
    let demand = Demand {
        selector: object.spec.host_selector.as_ref(),
        failure_domain: machine.spec.failure_domain.as_deref(),
        is_control_plane: is_control_plane(machine),
        preferred: object.spec.host_ref.as_ref().map(|reference| reference.name.as_str()),
    };
    match view.read_index(&[Topic::Unclaimed(namespace.into())], |all: &Inventory| {
        all.of(namespace).choose(&demand)
    })? {
        Ok(name) => {
            let host = view.get(namespace, &name).await?.filter(|host: &Host| Claim::of(host).is_none());
            Ok(host.ok_or_else(|| {
                Wait::new(crate::reasons::WAITING_FOR_HOST, format!("Host {name} has just been taken"))
            }))
        }
        Err(wait) => Ok(Err(wait)),
    }
}
