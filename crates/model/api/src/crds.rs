//! The CustomResourceDefinitions of all our kinds.

mod columns;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod unread_fields;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceScale, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

use self::columns::Column;
use crate::{
    addons::*, bootstrap::*, cluster::*, control_plane::*, dev::*, hosts::*, ipam::*, labels, openstack::*,
};

// `clusterctl` knows providers by these names.
const CORE: &str = "cluster-api";
const BOOTSTRAP: &str = "bootstrap-kubeadm";
const CONTROL_PLANE: &str = "control-plane-kubeadm";
const DEV: &str = "infrastructure-docker";
const HOSTS: &str = "infrastructure-hosts";
const OPENSTACK: &str = "infrastructure-openstack";
const IN_CLUSTER: &str = "ipam-in-cluster";
const METAL3: &str = "ipam-metal3";

/// Every CRD, ready to install. A kind's own `crd()` lacks the labels, columns and scale subresource.
pub fn crds() -> Vec<CustomResourceDefinition> {
    each_crd().collect()
}

/// The [`crds`], each made when it is asked for. Together they take tens of megabytes.
pub fn each_crd() -> impl Iterator<Item = CustomResourceDefinition> {
    makers().map(Maker::make)
}

/// Those of [`each_crd`] that define a kind of this name. The others are not made.
pub fn crds_of_kind(kind: &str) -> impl Iterator<Item = CustomResourceDefinition> {
    makers().filter(move |maker| maker.kind == kind).map(Maker::make)
}

struct Maker {
    kind: String,
    plain: fn() -> CustomResourceDefinition,
    finish: fn(CustomResourceDefinition) -> CustomResourceDefinition,
}

impl Maker {
    fn make(self) -> CustomResourceDefinition {
        (self.finish)((self.plain)())
    }
}

fn maker<K: CustomResourceExt>(finish: fn(CustomResourceDefinition) -> CustomResourceDefinition) -> Maker {
    Maker { kind: K::api_resource().kind, plain: K::crd, finish }
}

fn makers() -> impl Iterator<Item = Maker> {
    let makers = [
        maker::<Cluster>(|crd| finish(crd, CORE, columns::CLUSTER)),
        maker::<ClusterClass>(|crd| finish(crd, CORE, columns::CLUSTER_CLASS)),
        maker::<Machine>(|crd| finish(crd, CORE, columns::MACHINE)),
        maker::<MachineSet>(|crd| scalable(finish(crd, CORE, columns::MACHINE_SET))),
        maker::<MachineDeployment>(|crd| scalable(finish(crd, CORE, columns::MACHINE_DEPLOYMENT))),
        maker::<MachinePool>(|crd| scalable(finish(crd, CORE, columns::MACHINE_POOL))),
        maker::<MachineHealthCheck>(|crd| finish(crd, CORE, columns::MACHINE_HEALTH_CHECK)),
        maker::<MachineDrainRule>(|crd| finish(crd, CORE, columns::MACHINE_DRAIN_RULE)),
        maker::<ClusterResourceSet>(|crd| finish(crd, CORE, columns::RESOURCE_SET)),
        maker::<ClusterResourceSetBinding>(|crd| finish(crd, CORE, columns::RESOURCE_SET_BINDING)),
        maker::<KubeadmConfig>(|crd| finish(crd, BOOTSTRAP, columns::KUBEADM_CONFIG)),
        maker::<KubeadmConfigTemplate>(|crd| finish(crd, BOOTSTRAP, columns::KUBEADM_CONFIG_TEMPLATE)),
        maker::<KubeadmControlPlane>(|crd| {
            scalable(finish(crd, CONTROL_PLANE, columns::KUBEADM_CONTROL_PLANE))
        }),
        maker::<KubeadmControlPlaneTemplate>(|crd| finish(crd, CONTROL_PLANE, columns::CLASS_TEMPLATE)),
        maker::<DevCluster>(|crd| finish(crd, DEV, columns::DEV_CLUSTER)),
        maker::<DevClusterTemplate>(|crd| finish(crd, DEV, columns::CLASS_TEMPLATE)),
        maker::<DevMachine>(|crd| finish(crd, DEV, columns::DEV_MACHINE)),
        maker::<DevMachineTemplate>(|crd| finish(crd, DEV, columns::DEV_MACHINE_TEMPLATE)),
        maker::<DevMachinePool>(|crd| finish(crd, DEV, columns::DEV_MACHINE_POOL)),
        maker::<DevMachinePoolTemplate>(|crd| finish(crd, DEV, columns::CLASS_TEMPLATE)),
        maker::<Host>(|crd| always_moved(finish(crd, HOSTS, columns::HOST))),
        maker::<HostCluster>(|crd| finish(crd, HOSTS, columns::HOST_CLUSTER)),
        maker::<HostClusterTemplate>(|crd| finish(crd, HOSTS, columns::CLASS_TEMPLATE)),
        maker::<HostMachine>(|crd| finish(crd, HOSTS, columns::HOST_MACHINE)),
        maker::<HostMachineTemplate>(|crd| finish(crd, HOSTS, columns::CLASS_TEMPLATE)),
        maker::<OpenStackCluster>(|crd| finish(crd, OPENSTACK, columns::OPENSTACK_CLUSTER)),
        maker::<OpenStackClusterTemplate>(|crd| finish(crd, OPENSTACK, columns::CLASS_TEMPLATE)),
        maker::<OpenStackClusterIdentity>(|crd| finish(crd, OPENSTACK, columns::OPENSTACK_IDENTITY)),
        maker::<OpenStackMachine>(|crd| finish(crd, OPENSTACK, columns::OPENSTACK_MACHINE)),
        maker::<OpenStackMachineTemplate>(|crd| finish(crd, OPENSTACK, columns::CLASS_TEMPLATE)),
        maker::<OpenStackServer>(|crd| finish(crd, OPENSTACK, columns::OPENSTACK_SERVER)),
        maker::<OpenStackFloatingIPPool>(|crd| always_moved(finish(crd, OPENSTACK, columns::OPENSTACK_POOL))),
        maker::<IPAddressClaim>(|crd| finish(crd, CORE, columns::IP_ADDRESS_CLAIM)),
        maker::<IPAddress>(|crd| finish(crd, CORE, columns::IP_ADDRESS)),
        maker::<InClusterIPPool>(|crd| always_moved(finish(crd, IN_CLUSTER, columns::ADDRESS_POOL))),
        maker::<GlobalInClusterIPPool>(|crd| always_moved(finish(crd, IN_CLUSTER, columns::ADDRESS_POOL))),
        maker::<InClusterPrefixPool>(|crd| always_moved(finish(crd, IN_CLUSTER, columns::PREFIX_POOL))),
        maker::<GlobalInClusterPrefixPool>(|crd| always_moved(finish(crd, IN_CLUSTER, columns::PREFIX_POOL))),
        maker::<metal3::IPPool>(|crd| finish(crd, METAL3, columns::METAL3_POOL)),
        maker::<metal3::IPClaim>(|crd| finish(crd, METAL3, columns::METAL3_CLAIM)),
        maker::<metal3::IPAddress>(|crd| finish(crd, METAL3, columns::METAL3_ADDRESS)),
        // With no label, so that no tool moves it.
        maker::<AddressReservation>(|crd| presentable(crd, columns::ADDRESS_RESERVATION)),
    ];
    makers.into_iter()
}

fn finish(mut crd: CustomResourceDefinition, provider: &str, columns: &[Column]) -> CustomResourceDefinition {
    let stored = crd.spec.versions.iter().find(|version| version.storage);
    let stored = stored.map_or("", |version| &version.name);
    let labels = [(labels::CONTRACT_V1BETA2, stored), (labels::PROVIDER, provider), (labels::CLUSTERCTL, "")];
    crd.metadata.labels = Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    crd.spec.names.categories.get_or_insert_default().push("cluster-api".to_owned());
    presentable(crd, columns)
}

/// No Cluster owns a pool or a Host, so `clusterctl move` must be told to take them and what they own along.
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
