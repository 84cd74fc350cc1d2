//! The OpenStackServer controller: one Nova server, with its ports, trunks, volumes and floating IP.
//!
//! Until the server exists, each pass resolves the spec and checks the quotas, and makes nothing unless all is
//! well. From then on the spec's references no longer matter: an image may be deleted under a running server.

mod blueprint;
mod estate;
mod floating_ip;
mod instance;
mod plan;
mod ports;
mod quota;
#[cfg(test)]
mod tests;
mod volumes;

use keelwright_api::meta::Conditions;
use keelwright_api::openstack::{IdentityRef, OpenStackServer};
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::ApiObject;

use self::blueprint::Blueprint;
pub(crate) use self::plan::INSTANCE_READY;
use crate::client::{Cloud, CloudError, Record};
use crate::compute::{Server, Volume};
use crate::controller::CloudController;
use crate::entities::{FloatingIp, Port, Trunk};
use crate::estate::Estate;
use crate::ownership::Owned;
use crate::plan::CloudPlan;

type ServerPlan = CloudPlan<OpenStackServer>;

pub(crate) struct ServerController;

#[derive(Default)]
pub(crate) struct Observed {
    servers: Owned<Server>,
    ports: Owned<Port>,
    trunks: Owned<Trunk>,
    volumes: Owned<Volume>,
    /// Those on its ports, whoever put them there.
    floating_ips: Vec<Record<FloatingIp>>,
    claim: floating_ip::Claim,
    /// Present only while the server is still to be made.
    blueprint: Option<Result<Blueprint, Vec<Wait>>>,
}

impl CloudController for ServerController {
    type Object = OpenStackServer;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackServer::FINALIZER);
    const NEEDS_CLUSTER: bool = false;

    async fn credentials(
        object: &OpenStackServer,
        _: &Context,
        _: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        Ok(Ok(object.spec.identity_ref.clone()))
    }

    async fn estate(object: &OpenStackServer, cloud: &Cloud) -> Result<Estate, CloudError> {
        estate::read(object, cloud).await
    }

    async fn observe(
        object: &OpenStackServer,
        _: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> Result<Observed, Error> {
        let mut seen = Observed {
            servers: cloud.owned(object, &[instance::role()]).await?,
            ports: cloud.owned(object, &ports::roles(object)).await?,
            trunks: ports::observe_trunks(object, cloud).await?,
            volumes: volumes::observe(object, cloud).await?,
            ..Observed::default()
        };
        seen.claim = floating_ip::Claim::observe(object, &seen.ports, view, cloud).await?;
        if object.is_deleting() {
            return Ok(seen);
        }
        let on_ports: Vec<_> = seen.ports.iter().map(|(_, port)| ("port_id", port.id.as_str())).collect();
        if !seen.servers.is_empty() && !on_ports.is_empty() {
            seen.floating_ips = cloud.list(&on_ports).await?;
        }
        if seen.servers.is_empty() {
            seen.blueprint = Some(Blueprint::observe(object, &seen, view, cloud).await?);
        }
        Ok(seen)
    }

    fn plan(object: &OpenStackServer, seen: &Observed, context: &Context, plan: &mut ServerPlan) {
        plan::plan(object, seen, context.now, plan);
    }

    fn conditions(object: &mut OpenStackServer) -> &mut Conditions {
        &mut object.status.get_or_insert_default().conditions
    }
}
