//! Reading a control plane's Machines, Secrets and workload cluster.

use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::Machine;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::ContractRef;
use keelwright_client::Scope;
use keelwright_contract::owners;
use keelwright_contract::provider::Missing;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::machine_parts::UnfinishedMachine;
use keelwright_engine::{Context, Error, Unreachable, View, Workload, kubeconfig};
use keelwright_object::{ApiObject, Object};

use super::observed::{
    Addons, Observed, Parts, Replica, WorkloadState, is_orphan_of, named, part_source, workers_matter,
};
use super::settings;
use super::versions::is_upgrading;
use crate::key_pairs::KeyPairs;
use crate::{KUBE_SYSTEM, history};

impl Observed {
    /// The Machines, their parts and their template. Everything else is as if it did not exist.
    pub(super) async fn read_machines(
        control_plane: &KubeadmControlPlane,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let (own, others) = machines(control_plane, context, view).await?;
        let pools = match &context.cluster {
            Some(cluster) if is_upgrading(&own, control_plane) => {
                view.in_cluster(namespace, cluster.name()).await?
            }
            _ => Vec::new(),
        };
        let mut observed = Self {
            replicas: Vec::new(),
            others,
            pools,
            foreign_configs: Vec::new(),
            unfinished: read_unfinished(control_plane, &own, view).await?,
            // A provider that cannot serve the template must not hold up a deletion.
            template: if control_plane.is_deleting() {
                Err(Missing { reference: template.clone(), kind_is_installed: true })
            } else {
                view.provider(namespace, template).await?.map(|found| found.object)
            },
            key_pairs: KeyPairs::default(),
            kubeconfig: kubeconfig::Secrets::default(),
            workload: Err(Unreachable::NoKubeconfig),
            etcd_history: context.recall().cloned().unwrap_or_default(),
        };
        for machine in own {
            let config = machine.spec.bootstrap.config_ref.as_ref().map(|config| config.name.as_str());
            let parts = Parts::read(namespace, config, &machine.spec.infrastructure_ref, view).await?;
            observed.replicas.push(Replica { machine, parts, node: None });
        }

        Ok(observed)
    }

    pub(super) async fn read(
        control_plane: &KubeadmControlPlane,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let mut observed = Self::read_machines(control_plane, context, view).await?;
        let Some(cluster) = &context.cluster else { return Ok(observed) };
        observed.key_pairs = KeyPairs::observe(cluster, &Purpose::ALL, view).await?;
        observed.kubeconfig = kubeconfig::Secrets::observe(cluster, view).await?;
        if control_plane.is_deleting() {
            return Ok(observed);
        }
        let mut foreign_configs = Vec::new();
        for name in observed.foreign().filter_map(history::kubeadm_config_name).collect::<Vec<_>>() {
            foreign_configs.extend(view.get::<KubeadmConfig>(namespace, name).await?);
        }
        observed.foreign_configs = foreign_configs;
        match view.workload(namespace, cluster.name()).await? {
            Ok(workload) => observed.read_workload(control_plane, &workload)?,
            Err(unreachable) => observed.workload = Err(unreachable),
        }
        Ok(observed)
    }

    fn read_workload(
        &mut self,
        control_plane: &KubeadmControlPlane,
        workload: &Workload,
    ) -> Result<(), Error> {
        // All watches start before any can end the reconcile for still loading.
        let kubeadm_config = named(workload, Some(KUBE_SYSTEM), settings::KUBEADM_CONFIG);
        let static_pods = workload.list(&Scope {
            namespace: Some(KUBE_SYSTEM.to_owned()),
            labels: Some("tier=control-plane".to_owned()),
            ..Scope::default()
        });
        let addons = Addons::read(control_plane, workload);
        let kubelet_access =
            is_upgrading(self.replicas.iter().map(|replica| &replica.machine), control_plane)
                .then(|| named::<ClusterRoleBinding>(workload, None, settings::KUBELET_ACCESS));
        for replica in &mut self.replicas {
            // By provider ID first, because a restored Machine has no status.
            if let Some(provider_id) = &replica.machine.spec.provider_id {
                replica.node = workload.nodes_with_provider_id(provider_id)?.pop();
            }
            if let (None, Some(name)) = (&replica.node, history::node_name(&replica.machine)) {
                replica.node = workload.get("", name)?;
            }
        }
        self.workload = Ok(WorkloadState {
            kubeadm_config: kubeadm_config?,
            has_kubelet_access: kubelet_access.transpose()?.flatten().is_some(),
            addons: addons?,
            static_pods: static_pods?,
            ..WorkloadState::default()
        });
        Ok(())
    }
}

async fn read_unfinished(
    control_plane: &KubeadmControlPlane,
    own: &[Machine],
    view: &View,
) -> Result<Vec<UnfinishedMachine>, Error> {
    let mut unfinished = part_source(control_plane).observe(view, control_plane, own).await?;
    for machine in &mut unfinished {
        // No template leads to the config.
        if let Some(config) = view.get::<KubeadmConfig>(control_plane.namespace(), &machine.name).await? {
            machine.parts.insert(0, Object::of(&config));
        }
    }
    Ok(unfinished)
}

/// The control plane's own Machines, and the rest of the cluster's.
async fn machines(
    control_plane: &KubeadmControlPlane,
    context: &Context,
    view: &View,
) -> Result<(Vec<Machine>, Vec<Machine>), Error> {
    let mut own: Vec<Machine> = view.children(control_plane).await?;
    own.retain(|machine| owners::is_controlled_by(machine, control_plane));
    let mut others: Vec<Machine> = match &context.cluster {
        None => Vec::new(),
        Some(cluster) if workers_matter(&own, control_plane) => {
            view.in_cluster(cluster.namespace(), cluster.name()).await?
        }
        Some(cluster) => view.orphans(cluster.namespace(), cluster.name()).await?,
    };
    others.retain(|other| !own.iter().any(|machine| machine.name() == other.name()));
    if !control_plane.is_deleting() {
        own.extend(others.extract_if(.., |machine| is_orphan_of(machine, control_plane)));
    }
    Ok((own, others))
}

impl Parts {
    async fn read(
        namespace: &str,
        config: Option<&str>,
        infrastructure: &ContractRef,
        view: &View,
    ) -> Result<Self, Error> {
        let config = match config {
            Some(name) => view.get(namespace, name).await?,
            None => None,
        };
        let infrastructure = view.provider(namespace, infrastructure).await?.ok().map(|found| found.object);
        Ok(Self { config, infrastructure })
    }
}
