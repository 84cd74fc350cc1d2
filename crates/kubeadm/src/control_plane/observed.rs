//! What a pass reads about a control plane.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::ContractRef;
use keelwright_api::{labels, naming};
use keelwright_engine::contract::{self, Missing};
use keelwright_engine::{
    ApiObject, Context, Error, Object, Scope, Unreachable, View, Workload, kubeconfig, notes, owners,
};

use super::membership::Membership;
use super::survey::Survey;
use super::{etcd, health};
use crate::key_pairs::{KeyPairs, Purpose};
use crate::{KUBE_SYSTEM, history};

pub(crate) struct Observed {
    pub(super) replicas: Vec<Replica>,
    /// The cluster's other Machines. Those with a controller matter only at the start and at the end, and
    /// are left out in between, so that a large cluster's workers cause no passes.
    pub(super) others: Vec<Machine>,
    /// What exists for each name that is reserved for a Machine.
    pub(super) unfinished: Vec<(String, Parts)>,
    pub(super) template: Result<Object, Missing>,
    pub(super) key_pairs: KeyPairs,
    pub(super) kubeconfig: kubeconfig::Secrets,
    pub(super) workload: Result<WorkloadState, Unreachable>,
}

/// One of the control plane's Machines.
pub(super) struct Replica {
    pub(super) machine: Machine,
    pub(super) parts: Parts,
    pub(super) node: Option<Node>,
}

/// The objects that a Machine refers to.
#[derive(Default)]
pub(super) struct Parts {
    pub(super) config: Option<KubeadmConfig>,
    pub(super) infrastructure: Option<Object>,
}

#[derive(Default)]
pub(super) struct WorkloadState {
    /// `kubeadm init` has come far enough for others to join.
    pub(super) has_kubeadm_config: bool,
    pub(super) static_pods: Vec<Pod>,
    /// `None` if there was no reason to ask.
    pub(super) etcd: Option<Result<Membership, String>>,
    /// The names of the etcd members that have a Node.
    pub(super) member_nodes: BTreeSet<String>,
}

impl Replica {
    /// The Node may be gone while its name still identifies an etcd member.
    pub(super) fn node_name(&self) -> Option<&str> {
        self.node.as_ref().map(ApiObject::name).or_else(|| history::node_name(&self.machine))
    }
}

impl Observed {
    pub(super) async fn read(
        control_plane: &KubeadmControlPlane,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
        let (own, others) = machines(control_plane, context, view).await?;
        let mut observed = Self {
            replicas: Vec::new(),
            others,
            unfinished: Vec::new(),
            template: view.provider(namespace, template).await?.map(|found| found.object),
            key_pairs: KeyPairs::default(),
            kubeconfig: kubeconfig::Secrets::default(),
            workload: Err(Unreachable::NoKubeconfig),
        };
        for machine in own {
            let config = machine.spec.bootstrap.config_ref.as_ref().map(|config| config.name.as_str());
            let parts = Parts::read(namespace, config, &machine.spec.infrastructure_ref, view).await?;
            observed.replicas.push(Replica { machine, parts, node: None });
        }
        for name in notes::unfinished(control_plane) {
            let parts =
                Parts::read(namespace, Some(&name), &contract::instance_of(template, &name), view).await?;
            observed.unfinished.push((name, parts));
        }

        let Some(cluster) = context.cluster.as_ref().filter(|_| !control_plane.is_deleting()) else {
            return Ok(observed);
        };
        observed.key_pairs = KeyPairs::observe(cluster, &Purpose::ALL, view).await?;
        observed.kubeconfig = kubeconfig::Secrets::observe(cluster, view).await?;
        match view.workload(namespace, cluster.name()).await? {
            Ok(workload) => {
                observed.read_workload(&workload)?;
                if Survey::new(control_plane, cluster, &observed, context.now).has_questions_for_etcd() {
                    observed.read_etcd(cluster, &workload).await?;
                }
            }
            Err(unreachable) => observed.workload = Err(unreachable),
        }
        Ok(observed)
    }

    fn read_workload(&mut self, workload: &Workload) -> Result<(), Error> {
        let kube_system = Scope { namespace: Some(KUBE_SYSTEM.to_owned()), ..Scope::default() };
        let settings =
            Scope { fields: Some("metadata.name=kubeadm-config".to_owned()), ..kube_system.clone() };
        let static_pods = Scope { labels: Some("tier=control-plane".to_owned()), ..kube_system };
        // Both watches start before either can end the pass for still loading.
        let (settings, static_pods) = (workload.list::<ConfigMap>(&settings), workload.list(&static_pods));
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
            has_kubeadm_config: !settings?.is_empty(),
            static_pods: static_pods?,
            ..WorkloadState::default()
        });
        Ok(())
    }

    async fn read_etcd(&mut self, cluster: &Cluster, workload: &Workload<'_>) -> Result<(), Error> {
        let Ok(state) = &mut self.workload else { return Ok(()) };
        let nodes = self.replicas.iter().filter_map(Replica::node_name);
        let nodes = Vec::from_iter(nodes.filter(|node| health::runs_etcd(&state.static_pods, node)));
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
        Some(cluster) if own.is_empty() || control_plane.is_deleting() => {
            view.in_cluster(cluster.namespace(), cluster.name()).await?
        }
        Some(cluster) => view.orphans(cluster.namespace(), cluster.name()).await?,
    };
    others.retain(|other| !own.iter().any(|machine| machine.name() == other.name()));
    if !control_plane.is_deleting() {
        own.extend(others.extract_if(.., |machine| is_stray(machine, control_plane)));
    }
    Ok((own, others))
}

/// Whether the Machine was made for this control plane and has lost its owner reference.
pub(super) fn is_stray(machine: &Machine, control_plane: &KubeadmControlPlane) -> bool {
    owners::controller(machine).is_none()
        && machine.label(labels::CONTROL_PLANE_NAME) == Some(&naming::label_value(control_plane.name()))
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
