//! Which one Machine runs `kubeadm init`.
//!
//! A ConfigMap decides between Machines that are present. After a restore the ConfigMap, or the Machine that
//! started the cluster, may be still to come, so a config also remembers that it was not the first.

use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::bootstrap::{ClusterConfiguration, InitConfiguration, KubeadmConfigSpec};
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_contract::membership::is_control_plane;
use keelwright_contract::owners;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::Field;
use keelwright_engine::{Wait, Write};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::{ConfigPlan, Observed};
use crate::{history, reasons, secrets};

const KEY: &str = "lock-information";

/// On a config that could have started the cluster: what it saw go first.
pub(super) const PRECEDED: Field<Preceded> = Field::new("preceded", Preceded::encode, Preceded::decode);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preceded {
    /// Another Machine held the lock or had booted.
    ByPeer,
    /// The cluster was initialized.
    ByCluster,
}

impl Preceded {
    fn text(self) -> &'static str {
        match self {
            Self::ByPeer => "by-a-peer",
            Self::ByCluster => "by-the-cluster",
        }
    }

    fn encode(value: &Self) -> String {
        value.text().to_owned()
    }

    fn decode(text: &str) -> Option<Self> {
        [Self::ByPeer, Self::ByCluster].into_iter().find(|value| value.text() == text)
    }
}

pub(super) fn name(cluster: &Cluster) -> String {
    format!("{}-lock", cluster.name())
}

/// The right to start the cluster, subject to a write that only one Machine can win.
#[must_use]
pub(super) struct Claim(Vec<Write>);

impl Claim {
    /// Steps that follow run only if the lock was won.
    pub(super) fn take(self, plan: &mut ConfigPlan) {
        for write in self.0 {
            plan.write(write);
        }
    }
}

/// Records that the cluster was seen initialized, so that this config never starts it.
pub(super) fn record_cluster_started(plan: &mut ConfigPlan, machine: &Machine) {
    if could_be_first(&plan.object.spec, machine) {
        plan.set_state(&PRECEDED, &Preceded::ByCluster);
    }
}

pub(super) fn claim(
    plan: &mut ConfigPlan,
    machine: &Machine,
    cluster: &Cluster,
    observed: &Observed,
) -> Result<Claim, Wait> {
    let waiting = |detail: String| {
        let message =
            format!("The control plane of Cluster {} is not initialized yet{detail}", cluster.name());
        Err(Wait::new(reasons::WAITING_FOR_CONTROL_PLANE_INITIALIZATION, message))
    };
    if !could_be_first(&plan.object.spec, machine) {
        return waiting(String::new());
    }

    let holder = observed.lock.as_ref().and_then(holder);
    let is_ahead = |peer: &&Machine| history::has_booted(peer) || holder.as_deref() == Some(peer.name());
    if let Some(peer) = observed.peers.iter().filter(|peer| peer.name() != machine.name()).find(is_ahead) {
        if plan.state(&PRECEDED).is_none() {
            plan.set_state(&PRECEDED, &Preceded::ByPeer);
        }
        return waiting(format!("; Machine {} goes first", peer.name()));
    }
    // Unless this config was restored, a peer that is not here any more has been deleted.
    let was_restored = restore::was_restored(&plan.object);
    let is_preceded = plan.state(&PRECEDED).is_some_and(|by| by == Preceded::ByCluster || was_restored);
    if is_preceded && !restore::is_overridden(&plan.object) {
        return waiting(format!(
            ", or the Machine that started it has not been restored. To start it anew from Machine {}, \
             annotate this KubeadmConfig with {RESTORE_COMPLETE}=true",
            machine.name()
        ));
    }
    plan.clear_state(&PRECEDED);

    if holder.as_deref() == Some(machine.name()) {
        return Ok(Claim(Vec::new()));
    }
    let release = observed.lock.as_ref().and_then(Write::delete);
    Ok(Claim(release.into_iter().chain([Write::create(&lock(cluster, machine))]).collect()))
}

/// A control plane provider marks each Machine but the first as joining, and so may a user.
fn could_be_first(spec: &KubeadmConfigSpec, machine: &Machine) -> bool {
    let describes_a_cluster = spec.cluster_configuration != ClusterConfiguration::default()
        || spec.init_configuration != InitConfiguration::default();
    let only_joins = spec.join_configuration.control_plane.is_some()
        && (!describes_a_cluster || owners::controller(machine).is_some());
    is_control_plane(machine) && !only_joins
}

fn holder(lock: &ConfigMap) -> Option<String> {
    let information: Value = serde_json::from_str(lock.data.as_ref()?.get(KEY)?).ok()?;
    Some(information.get("machineName")?.as_str()?.to_owned())
}

pub(super) fn lock(cluster: &Cluster, holder: &Machine) -> ConfigMap {
    let mut lock = ConfigMap {
        metadata: secrets::metadata_in(cluster, &name(cluster)),
        data: Some([(KEY.to_owned(), json!({ "machineName": holder.name() }).to_string())].into()),
        ..ConfigMap::default()
    };
    owners::add(&mut lock, cluster);
    lock
}
