//! Whether a Cluster can be made from a class, variables aside. Paths in refusals start at the Cluster.

use keelwright_api::admission::{Field, Refusal};
use keelwright_api::annotations::{AUTOSCALER_MAX_SIZE, AUTOSCALER_MIN_SIZE};
use keelwright_api::cluster::{
    ClassTemplate, Cluster, ClusterClassSpec, ControlPlaneClass, ControlPlaneTopologyHealthCheck,
    MachineDeploymentClass, MachineDeploymentTopology, MachinePoolTopology,
};
use keelwright_api::meta::TemplateMeta;

const NO_HEALTH_CHECK: &str = "is true, but neither the Cluster nor the class defines a check";

/// Admission asks this, and so does the controller, because a Cluster may arrive before its class.
pub(crate) fn check_compatible(cluster: &Cluster, class: &ClusterClassSpec) -> Result<(), Refusal> {
    let Some(topology) = &cluster.spec.topology else { return Ok(()) };
    let refusal = Refusal::collect(|root| {
        for (path, existing, template) in [
            ("spec.infrastructureRef", &cluster.spec.infrastructure_ref, &class.infrastructure.template_ref),
            ("spec.controlPlaneRef", &cluster.spec.control_plane_ref, &class.control_plane.template_ref),
        ] {
            let wanted = format!("{}.{}", template.kind.trim_end_matches("Template"), template.group());
            let existing =
                existing.as_ref().map(|existing| format!("{}.{}", existing.kind, existing.api_group));
            if let Some(existing) = existing.filter(|existing| *existing != wanted) {
                root.at(path).refuse(format!("is a {existing}, and cannot become the class's {wanted}"));
            }
        }

        let field = root.at("spec.topology");
        let versions = &class.kubernetes_versions;
        if !versions.is_empty() && !versions.contains(&topology.version) {
            field
                .at("version")
                .refuse(format!("{} is not among the class's kubernetesVersions", topology.version));
        }
        let health_check = &topology.control_plane.health_check;
        check_control_plane_health(&field.at("controlPlane.healthCheck"), health_check, &class.control_plane);
        for (field, entry) in
            field.at("workers.machineDeployments").items(&topology.workers.machine_deployments)
        {
            match class.machine_deployment_class(&entry.class) {
                Some(offered) => check_workers(&field, entry, offered),
                None => field
                    .at("class")
                    .refuse(format!("{:?} is not among the class's machineDeployments", entry.class)),
            }
        }
        for (field, entry) in field.at("workers.machinePools").items(&topology.workers.machine_pools) {
            match class.machine_pool_class(&entry.class) {
                Some(offered) => check_replicas(&field, entry.replicas, [&entry.metadata, &offered.metadata]),
                None => field
                    .at("class")
                    .refuse(format!("{:?} is not among the class's machinePools", entry.class)),
            }
        }
    });
    refusal.into_result()
}

fn check_control_plane_health(
    field: &Field,
    own: &ControlPlaneTopologyHealthCheck,
    class: &ControlPlaneClass,
) {
    if own.is_defined() && class.machine_infrastructure.is_none() {
        field.refuse("the class's control plane has no Machines to check");
    }
    if own.enabled == Some(true) && !own.is_defined() && class.health_check == Default::default() {
        field.at("enabled").refuse(NO_HEALTH_CHECK);
    }
}

fn check_workers(field: &Field, entry: &MachineDeploymentTopology, class: &MachineDeploymentClass) {
    let own = &entry.health_check;
    if own.enabled == Some(true) && !own.is_defined() && class.health_check == Default::default() {
        field.at("healthCheck.enabled").refuse(NO_HEALTH_CHECK);
    }
    check_replicas(field, entry.replicas, [&entry.metadata, &class.metadata]);
}

fn check_replicas(field: &Field, replicas: Option<i32>, metadata: [&TemplateMeta; 2]) {
    let is_set = |name: &&str| metadata.iter().any(|meta| meta.annotations.contains_key(*name));
    if replicas.is_some()
        && let Some(name) = [AUTOSCALER_MIN_SIZE, AUTOSCALER_MAX_SIZE].into_iter().find(is_set)
    {
        field
            .at("replicas")
            .refuse(format!("would undo the autoscaler's work: leave it out, or drop {name}"));
    }
}

/// Whether a running Cluster can go from one class to another, or from one revision of its class to the next.
///
/// A group of Machines stays with its kind of infrastructure. How workers are bootstrapped may change.
pub(crate) fn check_class_change(
    (before, old_class): (&Cluster, &ClusterClassSpec),
    (after, new_class): (&Cluster, &ClusterClassSpec),
) -> Result<(), Refusal> {
    // Until an object is created from it, a class may be corrected in any way.
    if !has_objects(before) {
        return Ok(());
    }
    let (Some(old), Some(new)) = (&before.spec.topology, &after.spec.topology) else { return Ok(()) };
    let refusal = Refusal::collect(|root| {
        let [from, to] =
            [old_class, new_class].map(|class| class.control_plane.machine_infrastructure.as_ref());
        require_same_kind(&root.at("spec.topology.controlPlane"), from, to);

        let infrastructure = |class: &'_ ClusterClassSpec, entry: &MachineDeploymentTopology| {
            class.machine_deployment_class(&entry.class).map(|class| class.infrastructure.clone())
        };
        for (field, entry) in
            root.at("spec.topology.workers.machineDeployments").items(&new.workers.machine_deployments)
        {
            let earlier = old.workers.machine_deployments.iter().find(|earlier| earlier.name == entry.name);
            if let Some((from, to)) = earlier
                .and_then(|earlier| infrastructure(old_class, earlier))
                .zip(infrastructure(new_class, entry))
            {
                require_same_kind(&field, Some(&from), Some(&to));
            }
        }

        let infrastructure = |class: &'_ ClusterClassSpec, entry: &MachinePoolTopology| {
            class.machine_pool_class(&entry.class).map(|class| class.infrastructure.clone())
        };
        for (field, entry) in root.at("spec.topology.workers.machinePools").items(&new.workers.machine_pools)
        {
            let earlier = old.workers.machine_pools.iter().find(|earlier| earlier.name == entry.name);
            if let Some((from, to)) = earlier
                .and_then(|earlier| infrastructure(old_class, earlier))
                .zip(infrastructure(new_class, entry))
            {
                require_same_kind(&field, Some(&from), Some(&to));
            }
        }
    });
    refusal.into_result()
}

fn require_same_kind(field: &Field, from: Option<&ClassTemplate>, to: Option<&ClassTemplate>) {
    let [from, to] = [from, to].map(|template| match template {
        Some(ClassTemplate { template_ref }) => format!("{}.{}", template_ref.kind, template_ref.group()),
        None => "no machine template".to_owned(),
    });
    if from != to {
        field.refuse(format!("cannot change from {from} to {to}"));
    }
}

/// Whether anything has been made for the Cluster, here or in the management cluster that it came from.
pub(crate) fn has_objects(cluster: &Cluster) -> bool {
    cluster.spec.infrastructure_ref.is_some() || cluster.spec.control_plane_ref.is_some()
}
