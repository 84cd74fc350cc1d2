//! All that the cluster's planner needs to know.

use futures::try_join;
use keelwright_api::labels;
use keelwright_api::openstack::{OpenStackCluster, OpenStackMachine, OpenStackServer};
use keelwright_engine::{Context, Error, View};
use keelwright_object::ApiObject;

use super::network::{self, Site};
use super::{ClusterPlan, balancer, checks, endpoint, floating, groups, zones};
use crate::client::{Cloud, CloudError, Record, Service};
use crate::entities::{FloatingIp, LoadBalancer, Network, Port, Router, SecurityGroup, Subnet};
use crate::ownership::{Owned, Role};

#[derive(Default)]
pub(crate) struct Observed {
    /// The Cluster's namespace and name.
    pub(super) full_name: String,
    pub(super) bastion_name: String,
    pub(super) project: String,
    pub(super) made: Made,
    pub(super) bastion: Option<OpenStackServer>,

    // Read unless the object is being deleted: no reference has to resolve for a deletion to finish.
    pub(super) references: network::References,
    pub(super) balancer: balancer::Observed,
    pub(super) routes: floating::Routes,
    pub(super) api_address: floating::Request,
    pub(super) bastion_address: floating::Request,
    pub(super) quota: checks::Quota,
    pub(super) zones: Vec<String>,

    // Read only while it is.
    pub(super) machines: Vec<String>,
    /// Those on the networks that we made.
    pub(super) ports: Vec<Record<Port>>,
}

/// What bears the object's mark.
#[derive(Default)]
pub(super) struct Made {
    pub(super) networks: Owned<Network>,
    pub(super) subnets: Owned<Subnet>,
    pub(super) routers: Owned<Router>,
    pub(super) groups: Owned<SecurityGroup>,
    pub(super) balancers: Owned<LoadBalancer>,
    pub(super) floating_ips: Owned<FloatingIp>,
    pub(super) probes: Owned<Port>,
}

/// The role of the network, subnet and router.
pub(super) fn nodes() -> Role {
    Role::new("nodes")
}

/// The role of the load balancer, and of the endpoint's floating IP.
pub(super) fn api() -> Role {
    Role::new("api")
}

pub(super) fn bastion() -> Role {
    Role::new("bastion")
}

/// The role of the port that tries out a route.
pub(super) fn probe() -> Role {
    Role::new("route-probe")
}

impl Observed {
    pub(super) async fn read(
        object: &OpenStackCluster,
        context: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> Result<Self, Error> {
        let cluster = context.cluster.as_ref().map(ApiObject::name);
        let cluster = cluster.or(object.label(labels::CLUSTER_NAME)).unwrap_or(object.name());
        let bastion_name = format!("{cluster}-bastion");
        let bastion = view.children::<OpenStackServer>(object).await?.pop();
        let mut observed = Self {
            full_name: format!("{}-{cluster}", object.namespace()),
            project: cloud.scope().await?.project,
            bastion: match bastion {
                Some(child) => Some(child),
                // A restore may have left it without owners.
                None => view
                    .get::<OpenStackServer>(object.namespace(), &bastion_name)
                    .await?
                    .filter(super::bastion::is_one),
            },
            bastion_name,
            made: Made::read(object, cloud).await?,
            ..Self::default()
        };
        if object.is_deleting() {
            let machines = view.in_cluster::<OpenStackMachine>(object.namespace(), cluster).await?;
            observed.machines = machines.iter().map(|machine| machine.name().to_owned()).collect();
            for (_, network) in observed.made.networks.iter() {
                observed.ports.extend(cloud.list(&[("network_id", &network.id)]).await?);
            }
        } else {
            observed.read_surroundings(object, cloud).await?;
        }
        Ok(observed)
    }

    async fn read_surroundings(
        &mut self,
        object: &OpenStackCluster,
        cloud: &Cloud,
    ) -> Result<(), CloudError> {
        (self.references, self.balancer, self.zones) = try_join!(
            network::References::read(object, cloud),
            balancer::Observed::read(object, &self.made, cloud),
            zones::read(object, cloud),
        )?;
        let site = Site::of(object, self);
        let networks = site.iter().map(|site| site.network).chain(self.balancer.own_network());
        let routes = floating::Routes::read(networks.collect(), cloud).await?;
        self.routes = routes;
        self.api_address = endpoint::read_address(object, self, cloud).await?;
        let given = object.spec.enabled_bastion().and_then(|bastion| super::set(&bastion.floating_ip));
        self.bastion_address = floating::Request::read(given, cloud).await?;
        if self.made.is_nothing() {
            self.quota = checks::Quota::read(&object.spec, self, cloud).await?;
        }
        Ok(())
    }
}

impl Made {
    async fn read(object: &OpenStackCluster, cloud: &Cloud) -> Result<Self, CloudError> {
        let (nodes, probe, addresses) = ([nodes()], [probe()], [api(), bastion()]);
        // Where Octavia is not wanted, its being down must not matter. Admission keeps that choice fixed.
        let may_have_balancer = object.spec.load_balancer().is_some()
            && (cloud.offers(Service::LoadBalancer).await?
                || Owned::<LoadBalancer>::was_kept(object, &api()));
        let balancer = Vec::from_iter(may_have_balancer.then(api));
        let groups = groups::ALL.map(groups::role);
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

    pub(super) fn is_nothing(&self) -> bool {
        self.networks.is_empty()
            && self.subnets.is_empty()
            && self.routers.is_empty()
            && self.groups.is_empty()
            && self.balancers.is_empty()
            && self.floating_ips.is_empty()
            && self.probes.is_empty()
    }
}
