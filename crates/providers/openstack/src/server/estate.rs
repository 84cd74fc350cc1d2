//! The [`Estate`] of a server. Its volumes are no part of it: Nova deletes them with the server.

use keelwright_api::openstack::OpenStackServer;

use super::instance::{self, FLAVOR, IMAGE, SERVER_GROUP};
use super::ports;
use crate::client::{Cloud, CloudError};
use crate::compute::Server;
use crate::entities::{Port, Trunk};
use crate::estate::Estate;

pub(super) async fn read(object: &OpenStackServer, cloud: &Cloud) -> Result<Estate, CloudError> {
    let (mut estate, reported) = (Estate::default(), object.status.clone().unwrap_or_default().instance);
    estate
        .look_up::<Server>(&instance::role(), "status.instanceID", reported.instance_id.as_ref(), cloud)
        .await?;
    let resolved = reported.resolved.unwrap_or_default();
    if resolved.flavor_id.is_none() {
        estate.lacks("status.resolved.flavorID");
    }
    for (note, id) in
        [(FLAVOR, resolved.flavor_id), (IMAGE, resolved.image_id), (SERVER_GROUP, resolved.server_group_id)]
    {
        id.into_iter().for_each(|id| estate.note(note, &id));
    }
    for (index, role) in ports::roles(object).iter().enumerate() {
        let id = reported.resources.ports.get(index).map(|port| &port.id);
        estate.look_up::<Port>(role, &format!("status.resources.ports[{index}]"), id, cloud).await?;
        if let Some(id) = id.filter(|_| ports::wants_trunks(object)) {
            let trunks = cloud.list::<Trunk>(&[("port_id", id)]).await?;
            trunks.iter().for_each(|trunk| estate.include(role, trunk));
        }
    }
    Ok(estate)
}
