//! The CustomResourceDefinitions of all our kinds.

mod columns;
#[cfg(test)]
mod tests;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceScale, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

use self::columns::Column;
use crate::{addons::*, bootstrap::*, cluster::*, control_plane::*, dev::*, ipam::*, labels, openstack::*};

// `clusterctl` knows providers by these names.
const CORE: &str = "cluster-api";
const BOOTSTRAP: &str = "bootstrap-kubeadm";
const CONTROL_PLANE: &str = "control-plane-kubeadm";
const DEV: &str = "infrastructure-docker";
const OPENSTACK: &str = "infrastructure-openstack";
const IN_CLUSTER: &str = "ipam-in-cluster";
const METAL3: &str = "ipam-metal3";

/// Every CRD, ready to install. A kind's own `crd()` lacks the labels, columns and scale subresource.
pub fn crds() -> Vec<CustomResourceDefinition> {
    each_crd().collect()
}

/// The [`crds`], each made when it is asked for. Together they take tens of megabytes.
pub fn each_crd() -> impl Iterator<Item = CustomResourceDefinition> {
    let makers: [fn() -> CustomResourceDefinition; _] = [
        || finish(Cluster::crd(), CORE, columns::CLUSTER),
        || finish(ClusterClass::crd(), CORE, columns::CLUSTER_CLASS),
        || finish(Machine::crd(), CORE, columns::MACHINE),
        || scalable(finish(MachineSet::crd(), CORE, columns::MACHINE_SET)),
        || scalable(finish(MachineDeployment::crd(), CORE, columns::MACHINE_DEPLOYMENT)),
        || scalable(finish(MachinePool::crd(), CORE, columns::MACHINE_POOL)),
        || finish(MachineHealthCheck::crd(), CORE, columns::MACHINE_HEALTH_CHECK),
        || finish(MachineDrainRule::crd(), CORE, columns::MACHINE_DRAIN_RULE),
        || finish(ClusterResourceSet::crd(), CORE, columns::RESOURCE_SET),
        || finish(ClusterResourceSetBinding::crd(), CORE, columns::RESOURCE_SET_BINDING),
        || finish(KubeadmConfig::crd(), BOOTSTRAP, columns::KUBEADM_CONFIG),
        || finish(KubeadmConfigTemplate::crd(), BOOTSTRAP, columns::KUBEADM_CONFIG_TEMPLATE),
        || scalable(finish(KubeadmControlPlane::crd(), CONTROL_PLANE, columns::KUBEADM_CONTROL_PLANE)),
        || finish(KubeadmControlPlaneTemplate::crd(), CONTROL_PLANE, columns::CLASS_TEMPLATE),
        || finish(DevCluster::crd(), DEV, columns::DEV_CLUSTER),
        || finish(DevClusterTemplate::crd(), DEV, columns::CLASS_TEMPLATE),
        || finish(DevMachine::crd(), DEV, columns::DEV_MACHINE),
        || finish(DevMachineTemplate::crd(), DEV, columns::DEV_MACHINE_TEMPLATE),
        || finish(DevMachinePool::crd(), DEV, columns::DEV_MACHINE_POOL),
        || finish(DevMachinePoolTemplate::crd(), DEV, columns::CLASS_TEMPLATE),
        || finish(OpenStackCluster::crd(), OPENSTACK, columns::OPENSTACK_CLUSTER),
        || finish(OpenStackClusterTemplate::crd(), OPENSTACK, columns::CLASS_TEMPLATE),
        || finish(OpenStackClusterIdentity::crd(), OPENSTACK, columns::OPENSTACK_IDENTITY),
        || finish(OpenStackMachine::crd(), OPENSTACK, columns::OPENSTACK_MACHINE),
        || finish(OpenStackMachineTemplate::crd(), OPENSTACK, columns::CLASS_TEMPLATE),
        || finish(OpenStackServer::crd(), OPENSTACK, columns::OPENSTACK_SERVER),
        || always_moved(finish(OpenStackFloatingIPPool::crd(), OPENSTACK, columns::OPENSTACK_POOL)),
        || finish(IPAddressClaim::crd(), CORE, columns::IP_ADDRESS_CLAIM),
        || finish(IPAddress::crd(), CORE, columns::IP_ADDRESS),
        || always_moved(finish(InClusterIPPool::crd(), IN_CLUSTER, columns::ADDRESS_POOL)),
        || always_moved(finish(GlobalInClusterIPPool::crd(), IN_CLUSTER, columns::ADDRESS_POOL)),
        || always_moved(finish(InClusterPrefixPool::crd(), IN_CLUSTER, columns::PREFIX_POOL)),
        || always_moved(finish(GlobalInClusterPrefixPool::crd(), IN_CLUSTER, columns::PREFIX_POOL)),
        || finish(metal3::IPPool::crd(), METAL3, columns::METAL3_POOL),
        || finish(metal3::IPClaim::crd(), METAL3, columns::METAL3_CLAIM),
        || finish(metal3::IPAddress::crd(), METAL3, columns::METAL3_ADDRESS),
        // With no label, so that no tool moves it.
        || presentable(AddressReservation::crd(), columns::ADDRESS_RESERVATION),
    ];
    makers.into_iter().map(|make| make())
}

fn finish(mut crd: CustomResourceDefinition, provider: &str, columns: &[Column]) -> CustomResourceDefinition {
    let stored = crd.spec.versions.iter().find(|version| version.storage);
    let stored = stored.map_or("", |version| &version.name);
    let labels = [(labels::CONTRACT_V1BETA2, stored), (labels::PROVIDER, provider), (labels::CLUSTERCTL, "")];
    crd.metadata.labels = Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    crd.spec.names.categories.get_or_insert_default().push("cluster-api".to_owned());
    presentable(crd, columns)
}

/// No Cluster owns these pools, so `clusterctl move` must be told to take them and their addresses along.
fn always_moved(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd.metadata.labels.get_or_insert_default().insert(labels::MOVE_HIERARCHY.to_owned(), String::new());
    crd
}

fn presentable(mut crd: CustomResourceDefinition, columns: &[Column]) -> CustomResourceDefinition {
    for version in &mut crd.spec.versions {
        version.additional_printer_columns = Some(columns.iter().map(Column::definition).collect());
        if let Some(root) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
            // An optional `spec` has a default in Rust, which the API server must not apply.
            root.properties.iter_mut().flatten().for_each(|(_, part)| part.default = None);
            tidy(root);
        }
    }
    crd
}

fn scalable(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    // The provider chooses a pool's hosts, so no selector finds them.
    let has_selector = crd.spec.names.kind != "MachinePool";
    for version in &mut crd.spec.versions {
        version.subresources.get_or_insert_default().scale = Some(CustomResourceSubresourceScale {
            spec_replicas_path: ".spec.replicas".to_owned(),
            status_replicas_path: ".status.replicas".to_owned(),
            label_selector_path: has_selector.then(|| ".status.selector".to_owned()),
        });
    }
    crd
}

/// Removes what only reflects the Rust source: `nullable`, type names, and the line breaks in doc comments.
fn tidy(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    schema.title = None;
    if let Some(description) = &mut schema.description {
        let paragraphs: Vec<_> = description.split("\n\n").map(|lines| lines.replace('\n', " ")).collect();
        *description = paragraphs.join("\n\n");
    }
    schema.properties.iter_mut().flatten().for_each(|(_, field)| tidy(field));
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        tidy(items);
    }
}
