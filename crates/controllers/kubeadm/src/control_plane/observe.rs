//! Reading a control plane's Machines, Secrets, workload cluster and etcd.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::ContractRef;
use keelwright_client::Scope;
use keelwright_client::redaction::log_tail;
use keelwright_contract::owners;
use keelwright_contract::provider::Missing;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::machine_parts::UnfinishedMachine;
use keelwright_engine::{Context, Error, Unreachable, View, Workload, kubeconfig};
use keelwright_object::{ApiObject, Object};

use super::assessment::Assessment;
use super::observed::{
    Addons, EtcdHistory, Observed, Parts, Replica, WorkloadState, is_orphan_of, named, part_source,
    workers_matter,
};
use super::versions::is_upgrading;
use super::{etcd, expiry, health, settings};
use crate::key_pairs::KeyPairs;
use crate::{KUBE_SYSTEM, history};

/// A component that cannot start says why just before it exits.
const CRASH_LOG_LINES: u16 = 3;

impl Observed {
    /// The Machines, their parts and their template. Everything else is as if it did not exist.
    pub(super) async fn read_machines(
        control_plane: &KubeadmControlPlane,
        etcd_history: EtcdHistory,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let (own, others) = machines(control_plane, context, view).await?;
        let mut observed = Self {
            replicas: Vec::new(),
            others,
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
            etcd_history,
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
        etcd_history: EtcdHistory,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let mut observed = Self::read_machines(control_plane, etcd_history, context, view).await?;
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
            Ok(workload) => {
                observed.read_workload(control_plane, &workload)?;
                observed.read_crash_logs(&workload).await;
                let assessment = Assessment::new(control_plane, cluster, &observed, context.now);
                let expiries = read_expiries(&assessment, &workload).await;
                let asks_etcd = assessment.needs_etcd_reading();
                if let Ok(state) = &mut observed.workload {
                    state.expiries = expiries;
                }
                if asks_etcd {
                    observed.read_etcd(cluster, &workload).await?;
                }
            }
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

    async fn read_crash_logs(&mut self, workload: &Workload<'_>) {
        let Ok(state) = &mut self.workload else { return };
        let staying = self.replicas.iter().filter(|replica| !replica.machine.is_deleting());
        let crashed = staying.flat_map(|replica| health::crashed_pods(replica, &state.static_pods));
        let logs = join_all(crashed.map(|pod| async move {
            let log = workload.server().previous_log(&pod.key(), CRASH_LOG_LINES).await.ok()?;
            Some((pod.name().to_owned(), log_tail(&log)))
        }));
        state.crash_logs = logs.await.into_iter().flatten().collect();
    }

    async fn read_etcd(&mut self, cluster: &Cluster, workload: &Workload<'_>) -> Result<(), Error> {
        let Ok(state) = &mut self.workload else { return Ok(()) };
        let nodes = self.replicas.iter().filter_map(Replica::node_name);
        let nodes: Vec<_> = nodes.filter(|node| health::runs_etcd(&state.static_pods, node)).collect();
        let membership = match self.key_pairs.key_pair(Purpose::Etcd, cluster) {
            Ok(authority) => {
                etcd::read(&nodes, workload.server(), &authority).await.map_err(|error| error.to_string())
            }
            Err(wait) => Err(wait.message),
        };
        for member in membership.iter().flat_map(|membership| &membership.members) {
            if workload.get::<Node>("", &member.name)?.is_some() {
                state.member_nodes.insert(member.name.clone());
            }
        }
        state.etcd = Some(membership);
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

async fn read_expiries(
    assessment: &Assessment<'_>,
    workload: &Workload<'_>,
) -> BTreeMap<String, Result<Timestamp, String>> {
    let authority = assessment.observed.key_pairs.certificate(Purpose::Cluster, assessment.cluster);
    let (Ok(state), Ok(authority)) = (assessment.workload(), authority) else { return BTreeMap::new() };
    let mut readings = Vec::new();
    for replica in &assessment.replicas {
        let Some(pod) = expiry::pod_to_ask(replica, &state.static_pods) else { continue };
        readings.push(async move {
            let expiry = expiry::read(pod, &*workload.server(), authority).await;
            (replica.name().to_owned(), expiry.map_err(|error| error.to_string()))
        });
    }
    join_all(readings).await.into_iter().collect()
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
