//! The KubeadmControlPlane controller: key pairs, the kubeconfig, control plane Machines and their etcd.

mod addons;
mod adoption;
mod assessment;
mod corefile;
mod deletion;
mod drift;
mod etcd;
mod etcd_polling;
mod evidence;
mod expiry;
mod health;
mod in_place;
mod intent;
mod labels_and_taints;
mod machines;
mod membership;
mod observe;
mod observed;
mod plan;
pub(crate) mod preview;
mod questions;
mod quorum;
mod remediation;
mod removal;
mod scaling;
mod settings;
mod skew;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod timing;
mod versions;

use std::fmt;

use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, kubeconfig, machine_parts};
use keelwright_pki::KeyPair;

use self::membership::Change;
use self::observed::Observed;
use crate::key_pairs::{self, GenerateKeyPairs};

pub(crate) struct ControlPlaneController;

type ControlPlanePlan = Plan<KubeadmControlPlane, Action>;

pub(crate) enum Action {
    GenerateKeyPairs(GenerateKeyPairs),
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
            Self::GenerateKeyPairs(generation) => generation.fmt(f),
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
    const STATE: &'static [&'static dyn Declared] = &[
        &state::INITIALIZED,
        &state::FIRST_MACHINE,
        &state::HAS_GROWN,
        &state::KEY_PAIRS_COMPLETE,
        &key_pairs::GENERATION_BEGUN,
        &machine_parts::TEMPLATES_IN_USE,
    ];

    async fn observe(
        &self,
        object: &KubeadmControlPlane,
        context: &Context,
        view: &View,
    ) -> Result<Observed, Error> {
        Observed::read(object, context, view).await
    }

    fn plan(object: &KubeadmControlPlane, observed: &Observed, context: &Context) -> ControlPlanePlan {
        let observed = match questions::complete(object, observed, context) {
            Ok(observed) => observed,
            Err(questions) => return Plan::asking(questions, object, context),
        };
        let mut plan = plan::plan(object, &observed, context);
        if let Some(history) = etcd_polling::next_history(&observed, context.now) {
            plan.remember(history);
        }
        plan
    }

    async fn act(&self, action: Action, effects: &Effects) -> Result<(), Error> {
        match action {
            Action::GenerateKeyPairs(generation) => generation.run(effects).await,
            Action::IssueKubeconfig(issue) => issue.run(effects).await,
            Action::ChangeEtcd { change, authority } => {
                let applied = etcd::apply(&change, effects.workload()?, &authority).await;
                applied.map_err(|error| Error::other(format!("cannot {change}: {error}")))
            }
        }
    }
}

fn desired_replicas(control_plane: &KubeadmControlPlane) -> usize {
    usize::try_from(control_plane.spec.replicas.unwrap_or(1)).unwrap_or(0)
}

/// Whether etcd runs on the control plane's own Machines.
fn has_stacked_etcd(control_plane: &KubeadmControlPlane) -> bool {
    control_plane.spec.kubeadm_config_spec.cluster_configuration.etcd.external.is_none()
}
