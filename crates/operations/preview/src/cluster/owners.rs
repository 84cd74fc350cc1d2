//! A Cluster and the owners of its Machines, as they stand between two rounds.

use std::sync::Arc;

use jiff::Timestamp;
use keelwright_api::cluster::{Cluster, MachineDeployment, MachinePool, MachineSet};
use keelwright_api::condition_types::{PAUSED, ROLLING_OUT, SCALING_DOWN, SCALING_UP, WAITING};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::{Conditions, ContractRef};
use keelwright_contract::provider::Missing;
use keelwright_engine::preview::{Change, Forecast};
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::json;

use super::pools;
use crate::{Blocker, reasons};

pub(super) struct ClusterOwners {
    /// With its infrastructure provisioned, unless that is missing.
    pub(super) cluster: Cluster,
    /// The control plane first.
    pub(super) owners: Vec<Owner>,
    /// The Cluster's own.
    pub(super) blockers: Vec<Blocker>,
}

pub(super) struct Owner {
    /// Only the kind and the metadata.
    pub(super) object: Object,
    pub(super) conditions: Conditions,
    kind: OwnerKind,
}

enum OwnerKind {
    ControlPlane(Box<KubeadmControlPlane>),
    /// Another provider's, with the version that it is to have.
    ForeignControlPlane(Option<String>),
    Deployment(Box<MachineDeployment>),
    Set(Box<MachineSet>),
    Pool(Box<MachinePool>),
}

impl ClusterOwners {
    /// The inner error says why no controller works on this cluster.
    pub(super) async fn read(key: &Key, view: &View) -> Result<Result<Self, Blocker>, Error> {
        let Key { namespace, name } = key;
        let blocker = |reason: &str, message: &str| Blocker::new("Cluster", name, reason, message);
        let Some(mut cluster) = view.get::<Cluster>(namespace, name).await? else {
            return Ok(Err(blocker("ClusterMissing", &format!("Cluster {name} does not exist"))));
        };
        if let Some(why) = view.pause_of(&outline(&cluster)).await? {
            return Ok(Err(blocker(PAUSED, &why)));
        }
        if cluster.is_deleting() {
            return Ok(Err(blocker("ClusterDeleting", &format!("Cluster {name} is being deleted"))));
        }

        let mut blockers = Vec::new();
        let mut owners = Vec::new();
        let topology =
            cluster.status.as_ref().and_then(|status| status.conditions.get(Cluster::TOPOLOGY_RECONCILED));
        if let Some(unmet) = topology.filter(|found| found.is_false() && cluster.spec.topology.is_some()) {
            blockers.push(blocker(&unmet.reason, &unmet.message));
        }
        if let Err(missing) = provision(&mut cluster, view).await? {
            blockers.push(blocker("InfrastructureMissing", &missing.to_string()));
        }
        if let Some(reference) = &cluster.spec.control_plane_ref {
            match control_plane(namespace, reference, view).await? {
                Ok(owner) => owners.push(owner),
                Err(missing) => blockers.push(blocker("ControlPlaneMissing", &missing.to_string())),
            }
        }
        for deployment in view.in_cluster::<MachineDeployment>(namespace, name).await? {
            let conditions = deployment.status.as_ref().map(|status| status.conditions.clone());
            owners.push(Owner::new(
                outline(&deployment),
                conditions,
                OwnerKind::Deployment(deployment.into()),
            ));
        }
        let sets = view.in_cluster::<MachineSet>(namespace, name).await?;
        for set in sets.into_iter().filter(keelwright_core::is_standalone) {
            let conditions = set.status.as_ref().map(|status| status.conditions.clone());
            owners.push(Owner::new(outline(&set), conditions, OwnerKind::Set(set.into())));
        }
        for pool in view.in_cluster::<MachinePool>(namespace, name).await? {
            let conditions = pool.status.as_ref().map(|status| status.conditions.clone());
            owners.push(Owner::new(outline(&pool), conditions, OwnerKind::Pool(pool.into())));
        }
        Ok(Ok(Self { cluster, owners, blockers }))
    }

    pub(super) fn pools(&self) -> Vec<MachinePool> {
        let pool = |owner: &Owner| {
            if let OwnerKind::Pool(pool) = &owner.kind { Some((**pool).clone()) } else { None }
        };
        self.owners.iter().filter_map(pool).collect()
    }
}

/// Does for a new Cluster what its infrastructure provider would, or says what is missing for that.
async fn provision(cluster: &mut Cluster, view: &View) -> Result<Result<(), Missing>, Error> {
    if cluster
        .status
        .as_ref()
        .is_some_and(|status| status.initialization.infrastructure_provisioned == Some(true))
    {
        return Ok(Ok(()));
    }
    if let Some(reference) = &cluster.spec.infrastructure_ref {
        if let Err(missing) = view.provider(cluster.namespace(), reference).await? {
            return Ok(Err(missing));
        }
        let endpoint = &mut cluster.spec.control_plane_endpoint;
        endpoint.host.get_or_insert_with(|| "preview.invalid".into());
        endpoint.port.get_or_insert(6443);
    }
    cluster.status.get_or_insert_default().initialization.infrastructure_provisioned = Some(true);
    Ok(Ok(()))
}

async fn control_plane(
    namespace: &str,
    reference: &ContractRef,
    view: &View,
) -> Result<Result<Owner, Missing>, Error> {
    let ours = Resource::of::<KubeadmControlPlane>();
    if (&*reference.api_group, &*reference.kind) == (&*ours.group, &*ours.kind)
        && let Some(found) = view.get::<KubeadmControlPlane>(namespace, &reference.name).await?
    {
        let conditions = found.status.as_ref().map(|status| status.conditions.clone());
        return Ok(Ok(Owner::new(outline(&found), conditions, OwnerKind::ControlPlane(found.into()))));
    }
    let found = view.provider(namespace, reference).await?;
    Ok(found.map(|found| {
        let kind = OwnerKind::ForeignControlPlane(found.object.field("/spec/version"));
        Owner::new(outline(&found.object), None, kind)
    }))
}

fn outline(object: &impl ApiObject) -> Object {
    Object { resource: object.resource(), metadata: object.metadata().clone(), body: json!({}) }
}

impl Owner {
    fn new(object: Object, conditions: Option<Conditions>, kind: OwnerKind) -> Self {
        Self { object, conditions: conditions.unwrap_or_default(), kind }
    }

    /// Whether it last said that it had nothing to do.
    pub(super) fn is_at_rest(&self) -> bool {
        ![WAITING, ROLLING_OUT, SCALING_UP, SCALING_DOWN].iter().any(|type_| self.conditions.is_true(type_))
    }

    pub(super) fn is_foreign(&self) -> bool {
        matches!(self.kind, OwnerKind::ForeignControlPlane(_))
    }

    pub(super) async fn forecast(&self, context: &Context, view: Arc<View>) -> Result<Forecast, Error> {
        if let Some(message) = view.pause_of(&self.object).await? {
            return Ok(Forecast {
                waits: vec![Wait { reason: reasons::PAUSED, message }],
                ..Forecast::default()
            });
        }
        let (mut forecast, after) = match &self.kind {
            OwnerKind::ControlPlane(control_plane) => (
                keelwright_kubeadm::preview_control_plane(control_plane, context, &view).await?,
                control_plane.spec.rollout.after.as_ref(),
            ),
            OwnerKind::Deployment(deployment) => (
                keelwright_core::preview_deployment(deployment, context, &view).await?,
                deployment.spec.rollout.after.as_ref(),
            ),
            OwnerKind::Set(set) => (keelwright_core::preview_set(set, context, &view).await?, None),
            OwnerKind::Pool(pool) => (pools::assume_converged(pool), None),
            OwnerKind::ForeignControlPlane(version) => (self.reaching(version.as_deref()), None),
        };
        forecast.waits.extend(after.and_then(|after| scheduled(after.0, context.now)));
        Ok(forecast)
    }

    /// Another provider's control plane is taken to reach its version, so that the workers can follow.
    fn reaching(&self, version: Option<&str>) -> Forecast {
        let arrival = |version| {
            let patch = json!({ "status": { "version": version, "versions": null } });
            (self.object.resource(), self.object.key(), Change::Patched(patch))
        };
        Forecast { changes: version.map(arrival).into_iter().collect(), ..Forecast::default() }
    }
}

fn scheduled(after: Timestamp, now: Timestamp) -> Option<Wait> {
    let message = format!("At {after}, spec.rollout.after will have all Machines replaced");
    (after > now).then_some(Wait { reason: reasons::ROLLOUT_SCHEDULED, message })
}
