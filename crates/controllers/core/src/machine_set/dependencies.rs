//! The objects that new Machines depend on: two templates and a control plane.

use keelwright_api::cluster::{Cluster, MachineSpec, MachineTemplate};
use keelwright_api::meta::ContractRef;
use keelwright_contract::owners;
use keelwright_engine::{Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind};

use super::preflight;
use crate::provider::{Found, Unavailable};
use crate::reasons;

#[derive(Clone, Debug, Default)]
pub(crate) struct MachineDependencies {
    /// One for each of [`part_refs`].
    pub(crate) templates: Vec<Found>,
    /// `None` if the Cluster has none.
    pub(crate) control_plane: Option<Found>,
}

impl MachineDependencies {
    /// An owner that is being deleted makes no Machines, so a provider that is down must not hold it up.
    pub(crate) async fn observe(
        view: &View,
        owner: &impl ApiObject,
        template: &MachineTemplate,
        cluster: Option<&Cluster>,
    ) -> Result<Self, Error> {
        let mut dependencies = Self::default();
        let namespace = owner.namespace();
        if owner.is_deleting() {
            return Ok(dependencies);
        }
        for reference in part_refs(&template.spec) {
            dependencies.templates.push(find(view, namespace, reference).await?);
        }
        if let Some(reference) = cluster.and_then(|cluster| cluster.spec.control_plane_ref.as_ref()) {
            dependencies.control_plane = Some(find(view, namespace, reference).await?);
        }
        Ok(dependencies)
    }

    /// Makes the Cluster an owner of the templates, so that they move and go with it.
    pub(crate) fn add_cluster_as_owner(&self, plan: &mut Plan<impl Kind>, cluster: Option<&Cluster>) {
        let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting()) else { return };
        for template in self.templates.iter().flatten().filter(|template| !template.is_deleting()) {
            plan.update(template, |template| owners::add(template, cluster));
        }
    }

    pub(crate) fn missing_templates(&self) -> Vec<Wait> {
        let missing = self.templates.iter().filter_map(|template| template.as_ref().err());
        missing.map(|why| Wait { reason: reasons::TEMPLATE_MISSING, message: why.to_string() }).collect()
    }

    /// All that keeps `owner` from making a Machine from `template` now.
    pub(crate) fn blockers(
        &self,
        owner: &impl ApiObject,
        template: &MachineTemplate,
        cluster: Option<&Cluster>,
    ) -> Vec<Wait> {
        let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting()) else {
            return vec![Wait {
                reason: reasons::CLUSTER_DELETING,
                message: "The Cluster is being deleted".into(),
            }];
        };
        let failed =
            preflight::failures(owner, template, self.control_plane.as_ref(), &self.templates, cluster)
                .into_iter();
        let failed = failed.map(|message| Wait { reason: reasons::PREFLIGHT_CHECK_FAILED, message });
        self.missing_templates().into_iter().chain(failed).collect()
    }
}

/// The bootstrap config, if there is one, and then the infrastructure machine; or their templates.
pub(crate) fn part_refs(spec: &MachineSpec) -> impl Iterator<Item = &ContractRef> {
    spec.bootstrap.config_ref.iter().chain([&spec.infrastructure_ref])
}

/// A CRD without a contract is as good as missing: it must not keep a set from shrinking.
pub(super) async fn find(view: &View, namespace: &str, reference: &ContractRef) -> Result<Found, Error> {
    match view.provider(namespace, reference).await {
        Ok(found) => Ok(found.map(|provider| provider.object).map_err(Unavailable::Missing)),
        Err(Error::NoContract(cause)) => {
            Ok(Err(Unavailable::Unreadable { kind: reference.kind.clone(), cause: cause.to_string() }))
        }
        Err(error) => Err(error),
    }
}
