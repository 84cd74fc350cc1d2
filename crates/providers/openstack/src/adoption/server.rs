//! The inherited resources of a server. Its volumes are not among them: Nova deletes them with the server.

use keelwright_api::openstack::OpenStackServer;

use super::{Adoptable, InheritedResources};
use crate::client::{Cloud, CloudError};
use crate::compute::Server;
use crate::entities::{Port, Trunk};
use crate::server::{instance, ports};
use crate::state;

impl Adoptable for OpenStackServer {
    async fn inherited_resources(&self, cloud: &Cloud) -> Result<InheritedResources, CloudError> {
        let mut inherited = InheritedResources::default();
        let reported = self.status.clone().unwrap_or_default().instance;
        inherited
            .look_up::<Server>(&instance::role(), "status.instanceID", reported.instance_id.as_ref(), cloud)
            .await?;
        let resolved = reported.resolved.unwrap_or_default();
        if resolved.flavor_id.is_none() {
            inherited.lacks("status.resolved.flavorID");
        }
        for (field, id) in [
            (state::FLAVOR, resolved.flavor_id),
            (state::IMAGE, resolved.image_id),
            (state::SERVER_GROUP, resolved.server_group_id),
        ] {
            if let Some(id) = id {
                inherited.add_id(field, &id);
            }
        }
        for (index, role) in ports::roles(self).iter().enumerate() {
            let id = reported.resources.ports.get(index).map(|port| &port.id);
            inherited.look_up::<Port>(role, &format!("status.resources.ports[{index}]"), id, cloud).await?;
            if let Some(id) = id
                && ports::wants_trunks(self)
            {
                let trunks = cloud.list::<Trunk>(&[("port_id", id)]).await?;
                trunks.iter().for_each(|trunk| inherited.include(role, trunk));
            }
        }
        Ok(inherited)
    }
}
