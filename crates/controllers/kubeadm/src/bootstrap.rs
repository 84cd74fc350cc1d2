//! The KubeadmConfig controller: first-boot data with which a Machine starts or joins its cluster, or a pool joins it.

mod checks;
mod cloud_init;
mod data;
mod data_secret;
mod ignition;
mod init_lock;
mod jinja;
mod kubeadm_config;
mod plan;
mod pool;
mod render;
mod sources;
#[cfg(test)]
mod tests;
mod token;

use std::fmt;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::Machine;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Unreachable, View};
use keelwright_object::ApiObject;

pub use self::checks::objection;
pub(crate) use self::checks::supported_version;
use self::sources::Sources;
use crate::history;
use crate::key_pairs::{self, GenerateKeyPairs, KeyPairs};

pub(crate) struct BootstrapController;

type ConfigPlan = Plan<KubeadmConfig, Action>;

/// Most of this matters only until the data is made, and is read only until then.
#[derive(Default)]
pub(crate) struct Observed {
    machine: Option<Machine>,
    data: Option<Secret>,
    lock: Option<ConfigMap>,
    key_pairs: KeyPairs,
    /// The cluster's Machines, while this one might be the first.
    peers: Vec<Machine>,
    sources: Sources,
    /// `None` if no token is wanted.
    token: Option<Result<token::Observed, Unreachable>>,
    /// In place of all the above, if the owner is a MachinePool.
    pool: Option<pool::Observed>,
}

pub(crate) enum Action {
    GenerateKeyPairs(GenerateKeyPairs),
    CreateToken(token::Create),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::GenerateKeyPairs(generation) => generation.fmt(f),
            Self::CreateToken(create) => create.fmt(f),
        }
    }
}

impl Controller for BootstrapController {
    type Object = KubeadmConfig;
    type Observed = Observed;
    type Action = Action;

    const STATE: &'static [&'static dyn Declared] = &[&init_lock::PRECEDED, &key_pairs::GENERATION_BEGUN];

    async fn observe(
        &self,
        config: &KubeadmConfig,
        context: &Context,
        view: &View,
    ) -> Result<Observed, Error> {
        let namespace = config.namespace();
        let mut observed = Observed::default();
        if let Some(owner) = owners::name_of::<Machine>(config) {
            observed.machine = view.get(namespace, &owner).await?;
        } else if let Some(cluster) = &context.cluster {
            observed.pool = pool::Observed::read(config, cluster, view).await?;
        }
        let (Some(cluster), Some(machine)) = (&context.cluster, &observed.machine) else {
            return Ok(observed);
        };
        observed.data = view.get(namespace, config.name()).await?;
        let needs_data = !history::has_had_data(machine);
        let is_initialized = history::is_initialized(cluster);

        if is_control_plane(machine) {
            observed.lock = view.get(namespace, &init_lock::name(cluster)).await?;
            observed.key_pairs = KeyPairs::observe(cluster, &Purpose::ALL, view).await?;
            if needs_data && !is_initialized {
                observed.peers = view.in_cluster(namespace, cluster.name()).await?;
            }
        } else if needs_data {
            observed.key_pairs = KeyPairs::observe(cluster, &[Purpose::Cluster], view).await?;
        }
        if needs_data {
            observed.sources = Sources::observe(&config.spec, cluster, view).await?;
        }
        let is_joining = !machine.is_deleting() && history::node_name(machine).is_none();
        let id = match &observed.data {
            Some(data) => token::id_in_use(&config.spec, data),
            None => (needs_data && is_initialized).then(|| token::own_id(&context.identity)),
        };
        if is_joining && let Some(id) = id {
            observed.token = Some(token::Observed::read(&id, machine, cluster, view).await?);
        }
        Ok(observed)
    }

    fn plan(config: &KubeadmConfig, observed: &Observed, context: &Context) -> ConfigPlan {
        plan::plan(config, observed, context)
    }

    async fn act(&self, action: Action, effects: &Effects) -> Result<(), Error> {
        match action {
            Action::GenerateKeyPairs(generation) => generation.run(effects).await,
            Action::CreateToken(create) => create.run(effects).await,
        }
    }
}
