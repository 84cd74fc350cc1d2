//! Reads all that the cluster's planner needs to know.

use futures::try_join;
use keelwright_api::labels;
use keelwright_api::openstack::{OpenStackCluster, OpenStackMachine, OpenStackServer};
use keelwright_engine::{Context, Error, View};
use keelwright_object::ApiObject;

use super::names::Names;
use super::network::{self, NetworkPlacement};
use super::owned::OwnedResources;
use super::{Observed, balancer, checks, endpoint, floating, non_empty, zones};
use crate::client::{Cloud, CloudError};

/// The fields of [`Observed`] that come from the management cluster.
#[derive(Clone)]
pub(crate) struct Cached {
    pub(crate) names: Names,
    bastion: Option<OpenStackServer>,
    machines: Vec<String>,
}

impl Cached {
    pub(super) async fn observe(
        object: &OpenStackCluster,
        context: &Context,
        view: &View,
    ) -> Result<Self, Error> {
        let namespace = object.namespace();
        let cluster = context.cluster.as_ref().map(ApiObject::name);
        let cluster = cluster.or(object.label(labels::CLUSTER_NAME)).unwrap_or(object.name());
        let names = Names::new(namespace, cluster);
        let bastion = match view.children::<OpenStackServer>(object).await?.pop() {
            Some(child) => Some(child),
            // A restore may have left it without owners.
            None => view.get(namespace, &names.bastion()).await?.filter(super::bastion::is_bastion),
        };
        let machines: Vec<OpenStackMachine> =
            if object.is_deleting() { view.in_cluster(namespace, cluster).await? } else { Vec::new() };
        let machines = machines.iter().map(|machine| machine.name().to_owned()).collect();
        Ok(Self { names, bastion, machines })
    }
}

impl Observed {
    pub(super) async fn read(
        object: &OpenStackCluster,
        cached: Cached,
        cloud: &Cloud,
    ) -> Result<Self, CloudError> {
        let Cached { names, bastion, machines } = cached;
        let mut observed = Self {
            names,
            bastion,
            machines,
            project: cloud.scope().await?.project,
            owned: OwnedResources::read(object, cloud).await?,
            ..Self::default()
        };
        if object.is_deleting() {
            for (_, network) in observed.owned.networks.iter() {
                observed.ports.extend(cloud.list(&[("network_id", &network.id)]).await?);
            }
        } else {
            observed.read_references(object, cloud).await?;
        }
        Ok(observed)
    }

    async fn read_references(&mut self, object: &OpenStackCluster, cloud: &Cloud) -> Result<(), CloudError> {
        (self.references, self.balancer, self.zones) = try_join!(
            network::References::read(object, cloud),
            balancer::Observed::read(object, &self.owned, cloud),
            zones::read(object, cloud),
        )?;
        let placement = NetworkPlacement::of(object, self);
        let networks = placement.iter().map(|placement| placement.network).chain(self.balancer.own_network());
        let routes = floating::Routes::read(networks.collect(), cloud).await?;
        self.routes = routes;
        self.api_address = endpoint::read_address(object, self, cloud).await?;
        let given = object.spec.enabled_bastion().and_then(|bastion| non_empty(&bastion.floating_ip));
        self.bastion_address = floating::RequestedAddress::read(given, cloud).await?;
        if self.owned.is_empty() {
            self.quota = checks::Quota::read(&object.spec, self, cloud).await?;
        }
        Ok(())
    }
}
