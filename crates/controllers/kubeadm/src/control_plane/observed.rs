//! What a reconcile reads about a control plane.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::cluster::{Machine, MachinePool};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::{labels, naming};
use keelwright_client::Scope;
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_contract::provider::Missing;
use keelwright_engine::machine_parts::{PartSource, UnfinishedMachine};
use keelwright_engine::{Error, Unreachable, Workload, kubeconfig};
use keelwright_object::{ApiObject, Kind, Object};

use super::membership::Membership;
use super::state::INITIALIZED;
use super::versions::is_upgrading;
use crate::history;
use crate::key_pairs::KeyPairs;

#[derive(Clone)]
pub(crate) struct Observed {
    pub(super) replicas: Vec<Replica>,
    /// The cluster's other Machines. Those with a controller matter only at the start, in an upgrade and at
    /// the end. They are left out otherwise, so that a large cluster's workers cause no reconciles.
    pub(super) others: Vec<Machine>,
    /// Read only in an upgrade. Their hosts may have no Machines.
    pub(super) pools: Vec<MachinePool>,
    /// The configs of the [foreign](Self::foreign) Machines.
    pub(super) foreign_configs: Vec<KubeadmConfig>,
    /// What exists for each name that is reserved for a Machine.
    pub(super) unfinished: Vec<UnfinishedMachine>,
    pub(super) template: Result<Object, Missing>,
    pub(super) key_pairs: KeyPairs,
    pub(super) kubeconfig: kubeconfig::Secrets,
    pub(super) workload: Result<WorkloadState, Unreachable>,
    /// What the readings of etcd before this reconcile have shown.
    pub(super) etcd_history: EtcdHistory,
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

#[derive(Clone, Default)]
pub(super) struct WorkloadState {
    /// With it, `kubeadm init` has come far enough for others to join.
    pub(super) kubeadm_config: Option<ConfigMap>,
    /// Whether the binding `settings::KUBELET_ACCESS` exists. It is looked for only in an upgrade.
    pub(super) has_kubelet_access: bool,
    pub(super) addons: Addons,
    pub(super) static_pods: Vec<Pod>,

    // The rest are answers to [questions](super::questions).
    /// By Machine: the ends of the certificates that were read in this reconcile.
    pub(super) expiries: BTreeMap<String, Result<Timestamp, String>>,
    /// By pod: how the log of a component that has crashed ends, if that could be read.
    pub(super) crash_logs: BTreeMap<String, String>,
    /// `None` if there was no reason to ask.
    pub(super) etcd: Option<Result<Membership, String>>,
    /// The names of the etcd members that have a Node.
    pub(super) member_nodes: BTreeSet<String>,
}

/// The add-ons that exist and that the spec manages.
#[derive(Clone, Default)]
pub(super) struct Addons {
    pub(super) kube_proxy: Option<DaemonSet>,
    pub(super) coredns: Option<Deployment>,
    pub(super) corefile: Option<ConfigMap>,
}

/// What the earlier readings of etcd have shown.
#[derive(Clone, Default)]
pub(super) struct EtcdHistory {
    /// Until when etcd's last answer stands, if that was a good one.
    pub(super) next: Option<Timestamp>,
    /// By Node: the first of the readings in a row that its member has not answered.
    pub(super) silent_since: BTreeMap<String, Timestamp>,
}

impl EtcdHistory {
    pub(super) fn silent_since(&self, node: &str, now: Timestamp) -> Timestamp {
        self.silent_since.get(node).copied().unwrap_or(now)
    }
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
}

pub(super) fn part_source(control_plane: &KubeadmControlPlane) -> PartSource {
    let template = control_plane.spec.machine_template.spec.infrastructure_ref.clone();
    PartSource { templates: vec![template], owner_label: labels::CONTROL_PLANE_NAME }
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

/// Until the cluster has answered, its workers may be the only sign that it has run.
pub(super) fn workers_matter(own: &[Machine], control_plane: &KubeadmControlPlane) -> bool {
    own.is_empty()
        || INITIALIZED.of(control_plane).is_none()
        || control_plane.is_deleting()
        || is_upgrading(own, control_plane)
}

/// Whether the Machine was made for this control plane and has lost its owner reference.
pub(super) fn is_orphan_of(machine: &Machine, control_plane: &KubeadmControlPlane) -> bool {
    owners::controller(machine).is_none()
        && machine.label(labels::CONTROL_PLANE_NAME) == Some(&naming::label_value(control_plane.name()))
}
