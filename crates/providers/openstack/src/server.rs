//! The OpenStackServer controller: one Nova server, with its ports, trunks, volumes and floating IP.
//!
//! Until the server exists, each reconcile resolves the spec and checks the quotas, and makes nothing unless all is
//! well. From then on the spec's references no longer matter: an image may be deleted under a running server.

mod floating_ip;
pub(crate) mod instance;
mod plan;
pub(crate) mod ports;
mod preflight;
mod quota;
mod resolved_spec;
#[cfg(test)]
mod tests;
mod volumes;

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::meta::Conditions;
use keelwright_api::openstack::{IdentityRef, OpenStackServer};
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::ApiObject;

pub(crate) use self::plan::INSTANCE_READY;
use self::resolved_spec::ResolvedSpec;
use crate::client::{Cloud, CloudError, Record};
use crate::compute::{Server, Volume, referenced_image};
use crate::controller::CloudController;
use crate::entities::{FloatingIp, Port, Trunk};
use crate::ownership::Owned;
use crate::plan::CloudPlan;
use crate::state;

type ServerPlan = CloudPlan<OpenStackServer>;

pub(crate) struct ServerController;

#[derive(Default)]
pub(crate) struct Cached {
    claim: floating_ip::Claim,
    // Read only until the server has run.
    user_data: Option<Secret>,
    referenced_image: Option<String>,
}

#[derive(Default)]
pub(crate) struct Observed {
    servers: Owned<Server>,
    ports: Owned<Port>,
    trunks: Owned<Trunk>,
    volumes: Owned<Volume>,
    /// Read only for a deletion: the IDs of the volumes that Cinder would refuse to delete.
    with_snapshots: Vec<String>,
    /// Those on its ports, whoever put them there.
    floating_ips: Vec<Record<FloatingIp>>,
    claim: floating_ip::Claim,
    /// Present only while the server is still to be made.
    resolved_spec: Option<Result<ResolvedSpec, Vec<Wait>>>,
}

impl CloudController for ServerController {
    type Object = OpenStackServer;
    type Cached = Cached;
    type Observed = Observed;

    const FINALIZER: Option<&'static str> = Some(OpenStackServer::FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    const STATE: &'static [&'static dyn Declared] = &[
        &state::FLAVOR,
        &state::IMAGE,
        &state::SERVER_GROUP,
        &state::STARTED,
        &state::BUILD_FAILURE,
        &state::ADDRESS_PAIRS,
        &state::VOLUME_FAILURES,
    ];

    async fn credentials(
        object: &OpenStackServer,
        _: &Context,
        _: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        Ok(Ok(object.spec.identity_ref.clone()))
    }

    async fn observe(object: &OpenStackServer, _: &Context, view: &View) -> Result<Cached, Error> {
        let mut cached =
            Cached { claim: floating_ip::Claim::observe(object, view).await?, ..Cached::default() };
        if object.is_deleting() || state::STARTED.of(object).is_some() {
            return Ok(cached);
        }
        if let Some(name) = preflight::user_data_name(object) {
            cached.user_data = view.get(object.namespace(), name).await?;
        }
        cached.referenced_image =
            referenced_image(&object.spec.options.image, object.namespace(), view).await?;
        Ok(cached)
    }

    async fn read(object: &OpenStackServer, cached: &Cached, cloud: &Cloud) -> Result<Observed, CloudError> {
        let mut observed = Observed {
            servers: cloud.owned(object, &[instance::role()]).await?,
            ports: cloud.owned(object, &ports::roles(object)).await?,
            trunks: ports::observe_trunks(object, cloud).await?,
            volumes: volumes::observe(object, cloud).await?,
            ..Observed::default()
        };
        observed.claim = cached.claim.clone().read(object, &observed.ports, cloud).await?;
        if object.is_deleting() {
            observed.with_snapshots = volumes::with_snapshots(&observed.volumes, cloud).await?;
            return Ok(observed);
        }
        let on_ports: Vec<_> = observed.ports.iter().map(|(_, port)| ("port_id", port.id.as_str())).collect();
        if !observed.servers.is_empty() && !on_ports.is_empty() {
            observed.floating_ips = cloud.list(&on_ports).await?;
        }
        if observed.servers.is_empty() {
            observed.resolved_spec = Some(ResolvedSpec::read(object, cached, &observed, cloud).await?);
        }
        Ok(observed)
    }

    fn plan(object: &OpenStackServer, observed: &Observed, context: &Context, plan: &mut ServerPlan) {
        plan::plan(object, observed, context.now, plan);
    }

    fn conditions(object: &mut OpenStackServer) -> &mut Conditions {
        &mut object.status.get_or_insert_default().conditions
    }
}
