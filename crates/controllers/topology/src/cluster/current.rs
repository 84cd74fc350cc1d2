//! The objects that a class-based cluster has now.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::cluster::{
    Cluster, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet, MachineSpec,
};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Error, View};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::inventory::{self, GroupKind};
use super::resolved_class::{ResolvedClass, instance_resource};

/// The objects that are found by the Cluster's name, without its class.
#[derive(Default)]
pub(super) struct ClusterObjects {
    /// Also those that the topology does not manage: they too may use its templates.
    pub(super) deployments: Vec<MachineDeployment>,
    pub(super) sets: Vec<MachineSet>,
    /// Also those that the topology does not manage.
    pub(super) pools: Vec<MachinePool>,
    /// The providers' pools and the bootstrap configs that were made for the topology's MachinePools.
    pub(super) pool_parts: Vec<Object>,
    /// Only the topology's.
    pub(super) health_checks: Vec<MachineHealthCheck>,
    /// Only the topology's.
    pub(super) templates: Vec<Object>,
}

/// The objects that the Cluster refers to, at the API versions that its class names.
#[derive(Default)]
pub(super) struct ReferencedObjects {
    pub(super) infrastructure: Option<Object>,
    pub(super) control_plane: Option<Object>,
    /// The control plane's machine template.
    pub(super) machine_template: Option<ContractRef>,
}

/// The cluster's objects of each kind that its class can render, at the API version of the rendering.
pub(super) struct LiveObjects(BTreeMap<(Resource, String), Object>);

impl ClusterObjects {
    pub(super) async fn observe(cluster: &Cluster, view: &View) -> Result<Self, Error> {
        let (namespace, name) = (cluster.namespace(), cluster.name());
        let mut objects = Self {
            deployments: view.in_cluster(namespace, name).await?,
            sets: view.in_cluster(namespace, name).await?,
            pools: view.in_cluster(namespace, name).await?,
            pool_parts: Vec::new(),
            health_checks: view.in_cluster(namespace, name).await?,
            templates: Vec::new(),
        };
        let used = objects
            .managed_deployments()
            .flat_map(|(_, deployment)| templates_of(&deployment.spec.template.spec));
        let kinds: BTreeSet<GroupKind> =
            inventory::template_kinds(cluster).chain(used.map(GroupKind::of)).collect();
        for GroupKind { group, kind } in kinds {
            objects.templates.extend(view.provided_in_cluster(&group, &kind, &cluster.key()).await?);
        }
        let used = objects.managed_pools().flat_map(|(_, pool)| templates_of(&pool.spec.template.spec));
        let kinds: BTreeSet<GroupKind> =
            inventory::pool_part_kinds(cluster).chain(used.map(GroupKind::of)).collect();
        for GroupKind { group, kind } in kinds {
            objects.pool_parts.extend(view.provided_in_cluster(&group, &kind, &cluster.key()).await?);
        }
        objects
            .pool_parts
            .retain(|part| is_managed(part) && part.label(labels::TOPOLOGY_POOL_NAME).is_some());
        objects.health_checks.retain(is_managed);
        objects.templates.retain(is_managed);
        Ok(objects)
    }

    /// The topology's MachineDeployments, each with the name of its entry.
    pub(super) fn managed_deployments(&self) -> impl Iterator<Item = (&str, &MachineDeployment)> {
        let managed_deployments = self.deployments.iter().filter(|deployment| is_managed(*deployment));
        managed_deployments
            .filter_map(|deployment| Some((deployment.label(labels::TOPOLOGY_DEPLOYMENT_NAME)?, deployment)))
    }

    pub(super) fn deployment(&self, entry: &str) -> Option<&MachineDeployment> {
        self.managed_deployments().find_map(|(name, deployment)| (name == entry).then_some(deployment))
    }

    /// The topology's MachinePools, each with the name of its entry.
    pub(super) fn managed_pools(&self) -> impl Iterator<Item = (&str, &MachinePool)> {
        let managed_deployments = self.pools.iter().filter(|pool| is_managed(*pool));
        managed_deployments.filter_map(|pool| Some((pool.label(labels::TOPOLOGY_POOL_NAME)?, pool)))
    }

    pub(super) fn pool(&self, entry: &str) -> Option<&MachinePool> {
        self.managed_pools().find_map(|(name, pool)| (name == entry).then_some(pool))
    }

    pub(super) fn pool_parts_in_use(&self) -> impl Iterator<Item = &ContractRef> {
        self.pools.iter().flat_map(|pool| templates_of(&pool.spec.template.spec))
    }

    /// The templates that a MachineDeployment or MachineSet refers to.
    pub(super) fn templates_in_use(&self) -> impl Iterator<Item = &ContractRef> {
        let deployments = self.deployments.iter().map(|deployment| &deployment.spec.template.spec);
        deployments.chain(self.sets.iter().map(|set| &set.spec.template.spec)).flat_map(templates_of)
    }

    /// The topology's objects that exist and are not being deleted.
    pub(super) fn present(&self, current: &ReferencedObjects) -> BTreeSet<ContractRef> {
        fn staying(object: &impl ApiObject) -> Option<ContractRef> {
            (!object.is_deleting()).then(|| reference_to(object))
        }
        let of_providers = current
            .infrastructure
            .iter()
            .chain(&current.control_plane)
            .chain(&self.templates)
            .chain(&self.pool_parts);
        of_providers
            .filter_map(staying)
            .chain(self.managed_pools().filter_map(|(_, pool)| staying(pool)))
            .chain(self.managed_deployments().filter_map(|(_, deployment)| staying(deployment)))
            .chain(self.health_checks.iter().filter_map(staying))
            .collect()
    }
}

impl ReferencedObjects {
    pub(super) async fn observe(
        cluster: &Cluster,
        resolved: &ResolvedClass,
        view: &View,
    ) -> Result<Self, Error> {
        let class = resolved.class();
        let spec = &cluster.spec;
        let parts = [
            (&spec.infrastructure_ref, &class.infrastructure.template_ref),
            (&spec.control_plane_ref, &class.control_plane.template_ref),
        ];
        let mut found = [None, None];
        for ((reference, template), found) in parts.into_iter().zip(&mut found) {
            if let Some(reference) = reference {
                let key = Key::new(cluster.namespace(), &reference.name);
                *found = view.custom(&instance_resource(template), &key).await?;
            }
        }
        let [infrastructure, control_plane] = found;
        let machine_template = control_plane
            .as_ref()
            .and_then(|control_plane| machine_template(control_plane, resolved.contract));
        Ok(Self { infrastructure, control_plane, machine_template })
    }
}

impl LiveObjects {
    pub(super) async fn observe(
        cluster: &Cluster,
        resolved: &ResolvedClass,
        view: &View,
    ) -> Result<Self, Error> {
        let class = resolved.class();
        let mut kinds = BTreeSet::from([
            Resource::of::<MachineDeployment>(),
            Resource::of::<MachinePool>(),
            Resource::of::<MachineHealthCheck>(),
        ]);
        let of_pools = class.workers.machine_pools.iter();
        let instantiated =
            of_pools.flat_map(|pool| [&pool.infrastructure.template_ref, &pool.bootstrap.template_ref]);
        let instantiated =
            instantiated.chain([&class.infrastructure.template_ref, &class.control_plane.template_ref]);
        kinds.extend(instantiated.map(instance_resource));
        kinds.extend(resolved.templates.values().map(ApiObject::resource));
        let mut live = BTreeMap::new();
        for kind in kinds {
            for object in view.custom_in_cluster(&kind, &cluster.key()).await? {
                live.insert((kind.clone(), object.name().to_owned()), object);
            }
        }
        Ok(Self(live))
    }

    /// An object that lacks the cluster's label is not here, although it may exist.
    pub(super) fn get(&self, desired: &Object) -> Option<&Object> {
        self.0.get(&(desired.resource(), desired.name().to_owned()))
    }
}

fn machine_template(control_plane: &Object, contract: Contract) -> Option<ContractRef> {
    if contract == Contract::V1Beta2 {
        return control_plane.field("/spec/machineTemplate/spec/infrastructureRef");
    }
    let text =
        |name| control_plane.field::<String>(&format!("/spec/machineTemplate/infrastructureRef/{name}"));
    let resource = Resource::named(&text("apiVersion")?, &text("kind")?);
    Some(ContractRef { api_group: resource.group.into(), kind: resource.kind.into(), name: text("name")? })
}

pub(super) fn templates_of(spec: &MachineSpec) -> impl Iterator<Item = &ContractRef> {
    [&spec.infrastructure_ref].into_iter().chain(&spec.bootstrap.config_ref)
}

pub(super) fn is_managed(object: &impl ApiObject) -> bool {
    object.label(labels::TOPOLOGY_OWNED).is_some()
}

pub(super) fn reference_to(object: &impl ApiObject) -> ContractRef {
    let Resource { group, kind, .. } = object.resource();
    ContractRef { api_group: group.into(), kind: kind.into(), name: object.name().to_owned() }
}
