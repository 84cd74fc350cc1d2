//! The KubeadmControlPlane controller: key pairs, the kubeconfig, control plane Machines and their etcd.

mod addons;
mod adoption;
mod checkup;
mod corefile;
mod deletion;
mod departure;
mod etcd;
mod evidence;
mod expiry;
mod health;
mod intent;
mod labels_and_taints;
mod machines;
mod membership;
mod observed;
mod plan;
mod quorum;
pub(crate) mod rehearsal;
mod remediation;
mod scaling;
mod settings;
mod skew;
mod status;
mod survey;
#[cfg(test)]
mod tests;

use std::fmt;

use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, kubeconfig};
use keelwright_object::{ApiObject, Key};
use keelwright_pki::KeyPair;

use self::checkup::Checkups;
use self::membership::Change;
use self::observed::Observed;
use crate::key_pairs::Mint;

#[derive(Default)]
pub(crate) struct ControlPlaneController {
    checkups: Checkups,
}

type ControlPlanePlan = Plan<KubeadmControlPlane, Action>;

pub(crate) enum Action {
    Mint(Mint),
    IssueKubeconfig(kubeconfig::Issue),
    ChangeEtcd { change: Change, authority: KeyPair },
}

impl From<kubeconfig::Issue> for Action {
    fn from(issue: kubeconfig::Issue) -> Self {
        Self::IssueKubeconfig(issue)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mint(mint) => mint.fmt(f),
            Self::IssueKubeconfig(issue) => issue.fmt(f),
            Self::ChangeEtcd { change, .. } => change.fmt(f),
        }
    }
}

impl Controller for ControlPlaneController {
    type Object = KubeadmControlPlane;
    type Observed = Observed;
    type Action = Action;

    const FINALIZER: Option<&'static str> = Some(KubeadmControlPlane::FINALIZER);

    async fn observe(
        &self,
        object: &KubeadmControlPlane,
        context: &Context,
        view: &View,
    ) -> Result<Observed, Error> {
        let observed = Observed::read(object, self.checkups.get(&object.key()), context, view).await?;
        self.checkups.record(object.key(), &observed, context.now);
        Ok(observed)
    }

    fn plan(object: &KubeadmControlPlane, observed: &Observed, context: &Context) -> ControlPlanePlan {
        plan::plan(object, observed, context)
    }

    async fn act(&self, action: Action, effects: &Effects) -> Result<(), Error> {
        match action {
            Action::Mint(mint) => mint.run(effects).await,
            Action::IssueKubeconfig(issue) => issue.run(effects).await,
            Action::ChangeEtcd { change, authority } => {
                let applied = etcd::apply(&change, effects.workload()?, &authority).await;
                applied.map_err(|error| Error::other(format!("cannot {change}: {error}")))
            }
        }
    }

    fn forget(&self, key: &Key) {
        self.checkups.forget(key);
    }
}

fn desired_replicas(control_plane: &KubeadmControlPlane) -> usize {
    usize::try_from(control_plane.spec.replicas.unwrap_or(1)).unwrap_or(0)
}

/// Whether etcd runs on the control plane's own Machines.
fn has_stacked_etcd(control_plane: &KubeadmControlPlane) -> bool {
    control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd.external.is_none()
}
