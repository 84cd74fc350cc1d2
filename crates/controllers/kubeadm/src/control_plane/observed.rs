//! What a pass reads about a control plane.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::ContractRef;
use keelwright_api::{labels, naming};
use keelwright_client::Scope;
use keelwright_client::redaction::log_tail;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_contract::provider::{self, Missing};
use keelwright_contract::secrets::Purpose;
use keelwright_engine::{Context, Error, Unreachable, View, Workload, kubeconfig, state};
use keelwright_object::{ApiObject, Kind, Object};

use super::addons::Addons;
use super::checkup::Checkup;
use super::membership::Membership;
use super::survey::{INITIALIZED, Survey};
use super::{etcd, expiry, health, intent, settings, skew};
use crate::key_pairs::KeyPairs;
use crate::{KUBE_SYSTEM, history};

/// A component that cannot start says why just before it exits.
const CRASH_LOG_LINES: u16 = 3;

pub(crate) struct Observed {
    pub(super) replicas: Vec<Replica>,
    /// The cluster's other Machines. Those with a controller matter only at the start, in an upgrade and at
    /// the end. They are left out otherwise, so that a large cluster's workers cause no passes.
    pub(super) others: Vec<Machine>,
    /// The configs of the [foreign](Self::foreign) Machines.
    pub(super) foreign_configs: Vec<KubeadmConfig>,
    /// What exists for each name that is reserved for a Machine.
    pub(super) unfinished: Vec<(String, Parts)>,
    pub(super) template: Result<Object, Missing>,
    pub(super) key_pairs: KeyPairs,
    pub(super) kubeconfig: kubeconfig::Secrets,
    pub(super) workload: Result<WorkloadState, Unreachable>,
    /// What the readings of etcd before this pass have shown.
    pub(super) checkup: Checkup,
}

/// One of the control plane's Machines.
#[derive(Clone)]
pub(super) struct Replica {
    pub(super) machine: Machine,
    pub(super) parts: Parts,
    pub(super) node: Option<Node>,
}

/// The objects that a Machine refers to.
#[derive(Clone, Default)]
pub(super) struct Parts {
    pub(super) config: Option<KubeadmConfig>,
    pub(super) infrastructure: Option<Object>,
}

#[derive(Default)]
pub(super) struct WorkloadState {
    /// With it, `kubeadm init` has come far enough for others to join.
    pub(super) kubeadm_config: Option<ConfigMap>,
    /// Whether [`settings::KUBELET_ACCESS`] exists. It is looked for only in an upgrade.
    pub(super) has_kubelet_access: bool,
    pub(super) addons: Addons,
    /// By Machine: the ends of the certificates that were read in this pass.
    pub(super) expiries: BTreeMap<String, Result<Timestamp, String>>,
    pub(super) static_pods: Vec<Pod>,
    /// By pod: how the log of a component that has crashed ends, if that could be read.
    pub(super) crash_logs: BTreeMap<String, String>,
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
    /// The cluster's control plane Machines that are not ours.
    pub(super) fn foreign(&self) -> impl Iterator<Item = &Machine> {
        self.others.iter().filter(|machine| is_control_plane(*machine))
    }

    /// The config that started the cluster, if it is still there.
    pub(super) fn founder(&self) -> Option<&KubeadmConfig> {
        let own = self.replicas.iter().filter_map(|replica| replica.parts.config.as_ref());
        intent::founder(own.chain(&self.foreign_configs))
    }

    /// The Machines, their parts and their template. Everything else is as if it did not exist.
    pub(super) async fn read_machines(
        control_plane: &KubeadmControlPlane,
        checkup: Checkup,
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
            unfinished: Vec::new(),
            // A provider that cannot serve the template must not hold up a deletion.
            template: if control_plane.is_deleting() {
                Err(Missing { reference: template.clone(), kind_is_installed: true })
            } else {
                view.provider(namespace, template).await?.map(|found| found.object)
            },
            key_pairs: KeyPairs::default(),
            kubeconfig: kubeconfig::Secrets::default(),
            workload: Err(Unreachable::NoKubeconfig),
            checkup,
        };
        for machine in own {
            let config = machine.spec.bootstrap.config_ref.as_ref().map(|config| config.name.as_str());
            let parts = Parts::read(namespace, config, &machine.spec.infrastructure_ref, view).await?;
            observed.replicas.push(Replica { machine, parts, node: None });
        }
        for name in state::unfinished(control_plane) {
            let parts =
                Parts::read(namespace, Some(&name), &provider::instance_of(template, &name), view).await?;
            observed.unfinished.push((name, parts));
        }
        Ok(observed)
    }

    pub(super) async fn read(
        control_plane: &KubeadmControlPlane,
        checkup: Checkup,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = control_plane.namespace();
        let mut observed = Self::read_machines(control_plane, checkup, context, view).await?;
        let Some(cluster) = &context.cluster else { return Ok(observed) };
        observed.key_pairs = KeyPairs::observe(cluster, &Purpose::ALL, view).await?;
        observed.kubeconfig = kubeconfig::Secrets::observe(cluster, view).await?;
        if control_plane.is_deleting() {
            return Ok(observed);
        }
        let mut foreign_configs = Vec::new();
        for name in Vec::from_iter(observed.foreign().filter_map(history::kubeadm_config_name)) {
            foreign_configs.extend(view.get::<KubeadmConfig>(namespace, name).await?);
        }
        observed.foreign_configs = foreign_configs;
        match view.workload(namespace, cluster.name()).await? {
            Ok(workload) => {
                observed.read_workload(control_plane, &workload)?;
                observed.read_crash_logs(&workload).await;
                let survey = Survey::new(control_plane, cluster, &observed, context.now);
                let (expiries, asks_etcd) =
                    (read_expiries(&survey, &workload).await, survey.has_questions_for_etcd());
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
        // All watches start before any can end the pass for still loading.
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

/// One object, from a watch on it alone.
pub(super) fn named<K: Kind>(
    workload: &Workload,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<K>, Error> {
    let fields = Some(format!("metadata.name={name}"));
    Ok(workload.list(&Scope { namespace: namespace.map(str::to_owned), fields, ..Scope::default() })?.pop())
}

async fn read_expiries(
    survey: &Survey<'_>,
    workload: &Workload<'_>,
) -> BTreeMap<String, Result<Timestamp, String>> {
    let authority = survey.observed.key_pairs.certificate(Purpose::Cluster, survey.cluster);
    let (Ok(state), Ok(authority)) = (survey.workload(), authority) else { return BTreeMap::new() };
    let mut readings = Vec::new();
    for replica in &survey.replicas {
        let Some(pod) = expiry::pod_to_ask(replica, &state.static_pods) else { continue };
        readings.push(async move {
            let expiry = expiry::read(pod, &*workload.server(), authority).await;
            (replica.name().to_owned(), expiry.map_err(|error| error.to_string()))
        });
    }
    join_all(readings).await.into_iter().collect()
}

pub(super) fn is_upgrading<'a>(
    own: impl IntoIterator<Item = &'a Machine>,
    control_plane: &KubeadmControlPlane,
) -> bool {
    !own.into_iter().all(|machine| skew::has_wanted_version(machine, control_plane))
}

/// Until the cluster has answered, its workers may be the only sign that it has run.
pub(super) fn workers_matter(own: &[Machine], control_plane: &KubeadmControlPlane) -> bool {
    own.is_empty()
        || state::note(control_plane, INITIALIZED).is_none()
        || control_plane.is_deleting()
        || is_upgrading(own, control_plane)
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
