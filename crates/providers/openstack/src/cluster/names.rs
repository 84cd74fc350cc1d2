//! The names of a cluster's resources. They are upstream's, because users' filters and cloud controller settings
//! refer to them.

use keelwright_api::openstack::ManagedGroup;

use super::roles;

#[derive(Clone, Default)]
pub(crate) struct Names {
    namespace: String,
    cluster: String,
}

impl Names {
    pub(super) fn new(namespace: &str, cluster: &str) -> Self {
        Self { namespace: namespace.to_owned(), cluster: cluster.to_owned() }
    }

    /// What stands for the Cluster in names and descriptions.
    pub(crate) fn cluster(&self) -> String {
        format!("{}-{}", self.namespace, self.cluster)
    }

    /// It is also the name of the subnet and the router.
    pub(crate) fn network(&self) -> String {
        format!("k8s-clusterapi-cluster-{}", self.cluster())
    }

    pub(crate) fn balancer(&self) -> String {
        format!("{}-kubeapi", self.network())
    }

    pub(crate) fn group(&self, group: ManagedGroup) -> String {
        format!("k8s-cluster-{}-secgroup-{}", self.cluster(), roles::group_name(group))
    }

    pub(crate) fn bastion(&self) -> String {
        format!("{}-bastion", self.cluster)
    }
}
