//! The inherited resources of a server. Its volumes are not among them: Nova deletes them with the server.

use keelwright_api::openstack::OpenStackServer;
use keelwright_object::ApiObject;

use super::{Adopting, InheritedResources, named};
use crate::client::{Cloud, CloudError};
use crate::compute::Server;
use crate::entities::{Port, Trunk};
use crate::server::{ServerController, instance, ports};
use crate::state;

impl Adopting for ServerController {
    async fn inherited_resources(
        object: &OpenStackServer,
        _: &Self::Cached,
        cloud: &Cloud,
    ) -> Result<InheritedResources, CloudError> {
        let mut inherited = InheritedResources::default();
        let reported = object.status.clone().unwrap_or_default().instance;
        let resolved = reported.resolved.unwrap_or_default();
        for (field, id) in [
            (state::FLAVOR, resolved.flavor_id),
            (state::IMAGE, resolved.image_id),
            (state::SERVER_GROUP, resolved.server_group_id),
        ] {
            if let Some(id) = id {
                inherited.add_id(field, &id);
            }
        }
        let mut devices = Vec::new();
        for (index, (spec, role)) in object.spec.options.ports.iter().zip(ports::roles(object)).enumerate() {
            let port = match reported.resources.ports.get(index) {
                Some(port) => inherited.look_up_id::<Port>(&role, &port.id, cloud).await?,
                None => {
                    // Objects in two namespaces can have one name, as the bastions of two clusters do.
                    let name = ports::name(object, index, spec);
                    let network = spec.network.as_ref().and_then(|network| network.id.as_ref());
                    let mut found = named::<Port>(&name, cloud).await?;
                    found.retain(|port| network.is_none_or(|id| *id == port.network_id));
                    inherited.include_only(&role, &format!("named {name}"), found)
                }
            };
            let Some(port) = port else { continue };
            if ports::wants_trunks(object) {
                let trunks = cloud.list::<Trunk>(&[("port_id", &port.id)]).await?;
                trunks.iter().for_each(|trunk| inherited.include(&role, trunk));
            }
            devices.push(port.fields.device_id);
        }
        match &reported.instance_id {
            Some(id) => _ = inherited.look_up_id::<Server>(&instance::role(), id, cloud).await?,
            None => {
                let mut found = named::<Server>(object.name(), cloud).await?;
                found.retain(|server| !devices.is_empty() && devices.iter().all(|id| *id == server.id));
                inherited.include_only(
                    &instance::role(),
                    &format!("named {} on its ports", object.name()),
                    found,
                );
            }
        }
        Ok(inherited)
    }
}
