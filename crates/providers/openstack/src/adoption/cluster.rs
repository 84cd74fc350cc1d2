//! The inherited resources of a cluster. Its status also names what the user provided, which the spec tells apart.

use keelwright_api::openstack::{
    ManagedGroup, OpenStackCluster, OpenStackClusterSpec, OpenStackClusterStatus,
};

use super::{ALLOCATED, Adopting, InheritedResources, named};
use crate::client::{Cloud, CloudError};
use crate::cluster::names::Names;
use crate::cluster::roles::{self, api, bastion, nodes};
use crate::cluster::{ClusterController, non_empty};
use crate::entities::{FloatingIp, LoadBalancer, Network, Port, Router, SecurityGroup, Subnet};
use crate::state;

impl Adopting for ClusterController {
    async fn inherited_resources(
        object: &OpenStackCluster,
        cached: &Self::Cached,
        cloud: &Cloud,
    ) -> Result<InheritedResources, CloudError> {
        let (spec, names) = (&object.spec, &cached.names);
        let status = object.status.clone().unwrap_or_default();
        let mut inherited = InheritedResources::default();
        let mut endpoint = non_empty(&spec.control_plane_endpoint.host).map(str::to_owned);
        // The other provider sets it last, and until then a floating IP of the cluster is known by nothing.
        if endpoint.is_none() {
            inherited.lacks("spec.controlPlaneEndpoint");
            return Ok(inherited);
        }
        if let (None, Some(external)) = (&spec.external_network, &status.external_network) {
            inherited.add_id(state::CHOSEN_EXTERNAL, &external.id);
        }
        if !spec.managed_subnets.is_empty() {
            let network = status.network.as_ref();
            let subnet = network.and_then(|network| network.subnets.first()).map(|subnet| &subnet.id);
            let network = network.map(|network| &network.id);
            inherited.look_up::<Network>(&nodes(), network, &names.network(), cloud).await?;
            inherited.look_up::<Subnet>(&nodes(), subnet, &names.network(), cloud).await?;
            inherited.look_up_router(spec, &status, names, cloud).await?;
        }
        for group in roles::wanted_groups(spec) {
            let reported = match group {
                ManagedGroup::ControlPlane => &status.control_plane_security_group,
                ManagedGroup::Worker => &status.worker_security_group,
                ManagedGroup::Bastion => &status.bastion_security_group,
            };
            let id = reported.as_ref().map(|group| &group.id);
            inherited.look_up::<SecurityGroup>(&roles::group(group), id, &names.group(group), cloud).await?;
        }
        if spec.load_balancer().is_some() {
            let id = status.api_server_managed_load_balancer.as_ref().map(|balancer| &balancer.id);
            let balancer = inherited.look_up::<LoadBalancer>(&api(), id, &names.balancer(), cloud).await?;
            let port = balancer.map(|balancer| balancer.fields.vip_port_id).filter(|id| !id.is_empty());
            // The endpoint may be a DNS name.
            if let Some(port) = port
                && let Some(attached) =
                    cloud.list_in_project::<FloatingIp>(&[("port_id", &port)]).await?.pop()
            {
                endpoint = Some(attached.fields.address);
            }
        }
        // An address that the spec names is the user's, whoever allocated it.
        if non_empty(&spec.api_server.floating_ip).is_none()
            && spec.api_server.enable_floating_ip != Some(false)
        {
            inherited.look_up_address(&api(), endpoint.as_deref(), cloud).await?;
        }
        if spec.bastion.as_ref().is_none_or(|bastion| non_empty(&bastion.floating_ip).is_none()) {
            match status.bastion.as_ref().and_then(|bastion| non_empty(&bastion.floating_ip)) {
                Some(address) => inherited.look_up_address(&bastion(), Some(address), cloud).await?,
                None if spec.enabled_bastion().is_some() => {
                    inherited.find_bastion_address(names, cloud).await?
                }
                None => {}
            }
        }
        Ok(inherited)
    }
}

impl InheritedResources {
    async fn look_up_router(
        &mut self,
        spec: &OpenStackClusterSpec,
        status: &OpenStackClusterStatus,
        names: &Names,
        cloud: &Cloud,
    ) -> Result<(), CloudError> {
        match (&spec.router, &status.router) {
            (Some(_), Some(given)) => self.add_id(state::JOINED_ROUTER, &given.id),
            (Some(reference), None) => match cloud.find::<Router>("spec.router", reference, &[]).await? {
                Ok(given) => self.add_id(state::JOINED_ROUTER, &given.id),
                Err(wait) => self.gaps.push(wait.message),
            },
            (None, Some(router)) => _ = self.look_up_id::<Router>(&nodes(), &router.id, cloud).await?,
            (None, None) => {
                let found = named::<Router>(&names.network(), cloud).await?;
                // A cluster without an external network has none.
                if !found.is_empty()
                    && let Some(router) =
                        self.include_only(&nodes(), &format!("named {}", names.network()), found)
                    && spec.external_network.is_none()
                    && !router.gateway.network_id.is_empty()
                {
                    self.add_id(state::CHOSEN_EXTERNAL, &router.gateway.network_id);
                }
            }
        }
        Ok(())
    }

    /// It is the floating IP that was allocated for the cluster and is attached to a port of the bastion.
    async fn find_bastion_address(&mut self, names: &Names, cloud: &Cloud) -> Result<(), CloudError> {
        let description = format!("{ALLOCATED}{}", names.cluster());
        let mut found = Vec::new();
        for ip in cloud.list_in_project::<FloatingIp>(&[("description", &description)]).await? {
            if let Some(port) = &ip.port_id
                && let Some(port) = cloud.get::<Port>(port).await?
                && port.name.starts_with(&format!("{}-", names.bastion()))
            {
                found.push(ip);
            }
        }
        if !found.is_empty() {
            self.include_only(&bastion(), &format!("on ports of {}", names.bastion()), found);
        }
        Ok(())
    }
}
