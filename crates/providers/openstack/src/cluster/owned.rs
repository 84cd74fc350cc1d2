//! The resources that were made for a cluster.

use futures::try_join;
use keelwright_api::openstack::OpenStackCluster;

use super::ClusterPlan;
use super::roles::{self, api, bastion, nodes, probe};
use crate::client::{Cloud, CloudError, Service};
use crate::entities::{FloatingIp, LoadBalancer, Network, Port, Router, SecurityGroup, Subnet};
use crate::ownership::Owned;

#[derive(Default)]
pub(super) struct OwnedResources {
    pub(super) networks: Owned<Network>,
    pub(super) subnets: Owned<Subnet>,
    pub(super) routers: Owned<Router>,
    pub(super) groups: Owned<SecurityGroup>,
    pub(super) balancers: Owned<LoadBalancer>,
    pub(super) floating_ips: Owned<FloatingIp>,
    pub(super) probes: Owned<Port>,
}

impl OwnedResources {
    pub(super) async fn read(object: &OpenStackCluster, cloud: &Cloud) -> Result<Self, CloudError> {
        let nodes = [nodes()];
        let probe = [probe()];
        let addresses = [api(), bastion()];
        // Where Octavia is not wanted, its being down must not matter. Admission keeps that choice fixed.
        let may_have_balancer = object.spec.load_balancer().is_some()
            && (cloud.offers(Service::LoadBalancer).await?
                || Owned::<LoadBalancer>::was_kept(object, &api()));
        let balancer = if may_have_balancer { vec![api()] } else { Vec::new() };
        let groups = roles::GROUPS.map(roles::group);
        let (networks, subnets, routers, groups, balancers, floating_ips, probes) = try_join!(
            cloud.owned(object, &nodes),
            cloud.owned(object, &nodes),
            cloud.owned(object, if object.spec.managed_subnets.is_empty() { &[] } else { &nodes }),
            cloud.owned(object, &groups),
            cloud.owned(object, &balancer),
            cloud.owned(object, &addresses),
            cloud.owned(object, &probe),
        )?;
        Ok(Self { networks, subnets, routers, groups, balancers, floating_ips, probes })
    }

    pub(super) fn record(&self, plan: &mut ClusterPlan) {
        let Self { networks, subnets, routers, groups, balancers, floating_ips, probes } = self;
        plan.record(networks);
        plan.record(subnets);
        plan.record(routers);
        plan.record(groups);
        plan.record(balancers);
        plan.record(floating_ips);
        plan.record(probes);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.networks.is_empty()
            && self.subnets.is_empty()
            && self.routers.is_empty()
            && self.groups.is_empty()
            && self.balancers.is_empty()
            && self.floating_ips.is_empty()
            && self.probes.is_empty()
    }
}
