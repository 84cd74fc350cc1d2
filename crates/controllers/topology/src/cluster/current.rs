//! The objects that a class-based cluster has now.

use std::collections::BTreeSet;

use keelwright_api::cluster::{
    Cluster, MachineDeployment, MachineHealthCheck, MachinePool, MachineSet, MachineSpec,
};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Error, View};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::blueprint::{Blueprint, instance_resource};
use super::ledger;

/// What is found by the Cluster's name, without its class.
#[derive(Default)]
pub(super) struct Members {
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

/// What the Cluster refers to, at the API versions that its class names.
#[derive(Default)]
pub(super) struct Current {
    pub(super) infrastructure: Option<Object>,
    pub(super) control_plane: Option<Object>,
    /// The control plane's machine template.
    pub(super) machine_template: Option<ContractRef>,
}

impl Members {
    pub(super) async fn observe(cluster: &Cluster, view: &View) -> Result<Self, Error> {
        let (namespace, name) = (cluster.namespace(), cluster.name());
        let mut members = Self {
            deployments: view.in_cluster(namespace, name).await?,
            sets: view.in_cluster(namespace, name).await?,
            pools: view.in_cluster(namespace, name).await?,
            pool_parts: Vec::new(),
            health_checks: view.in_cluster(namespace, name).await?,
            templates: Vec::new(),
        };
        let used = members.managed().flat_map(|(_, deployment)| templates_of(&deployment.spec.template.spec));
        let used = used.map(|template| (template.api_group.clone(), template.kind.clone()));
        let kinds: BTreeSet<(String, String)> =
            ledger::template_kinds(cluster).into_iter().chain(used).collect();
        for (group, kind) in kinds {
            members.templates.extend(view.provided_in_cluster(&group, &kind, &cluster.key()).await?);
        }
        let used = members.managed_pools().flat_map(|(_, pool)| templates_of(&pool.spec.template.spec));
        let used = used.map(|part| (part.api_group.clone(), part.kind.clone()));
        for (group, kind) in BTreeSet::from_iter(ledger::pool_part_kinds(cluster).into_iter().chain(used)) {
            members.pool_parts.extend(view.provided_in_cluster(&group, &kind, &cluster.key()).await?);
        }
        members
            .pool_parts
            .retain(|part| is_managed(part) && part.label(labels::TOPOLOGY_POOL_NAME).is_some());
        members.health_checks.retain(is_managed);
        members.templates.retain(is_managed);
        Ok(members)
    }

    /// The topology's MachineDeployments, each with the name of its entry.
    pub(super) fn managed(&self) -> impl Iterator<Item = (&str, &MachineDeployment)> {
        let managed = self.deployments.iter().filter(|deployment| is_managed(*deployment));
        managed
            .filter_map(|deployment| Some((deployment.label(labels::TOPOLOGY_DEPLOYMENT_NAME)?, deployment)))
    }

    pub(super) fn deployment(&self, entry: &str) -> Option<&MachineDeployment> {
        self.managed().find_map(|(name, deployment)| (name == entry).then_some(deployment))
    }

    /// The topology's MachinePools, each with the name of its entry.
    pub(super) fn managed_pools(&self) -> impl Iterator<Item = (&str, &MachinePool)> {
        let managed = self.pools.iter().filter(|pool| is_managed(*pool));
        managed.filter_map(|pool| Some((pool.label(labels::TOPOLOGY_POOL_NAME)?, pool)))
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
}

impl Current {
    pub(super) async fn observe(
        cluster: &Cluster,
        blueprint: &Blueprint,
        view: &View,
    ) -> Result<Self, Error> {
        let (class, spec) = (blueprint.class(), &cluster.spec);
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
            .and_then(|control_plane| machine_template(control_plane, blueprint.contract));
        Ok(Self { infrastructure, control_plane, machine_template })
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
