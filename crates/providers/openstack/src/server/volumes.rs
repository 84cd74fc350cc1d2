//! A server's disks.

use keelwright_api::openstack::{
    BlockDevice, BlockDeviceType, OpenStackServer, RootVolume, VolumeOptions, VolumeZoneSource,
};
use keelwright_object::ApiObject;
use serde_json::{Value, json};

use super::ServerPlan;
use crate::client::{Cloud, CloudError, Record, Service};
use crate::compute::{Snapshot, Volume};
use crate::ownership::{Owned, ResourceRole};
use crate::reasons;
use crate::state::{self, VolumeFailure};

/// How long a volume that Cinder failed to make must stay so before it is replaced.
const RETRY_SECONDS: i64 = 300;

/// A disk that Cinder keeps.
pub(super) struct WantedVolume<'a> {
    pub(super) role: ResourceRole,
    pub(super) size_gib: i32,
    name: &'a str,
    options: &'a VolumeOptions,
}

impl<'a> WantedVolume<'a> {
    fn root(root: &'a RootVolume) -> Self {
        let name = RootVolume::NAME;
        let options = &root.options;
        Self { role: ResourceRole::new(name), size_gib: root.size_gib, name, options }
    }

    fn additional((index, device): (usize, &'a BlockDevice)) -> Option<Self> {
        (device.storage.type_ == BlockDeviceType::Volume).then(|| Self {
            role: ResourceRole::new(format!("disk-{index}")),
            size_gib: device.size_gib,
            name: &device.name,
            options: &device.storage.volume,
        })
    }

    /// The volume's ID, once it can be attached.
    fn ensure(
        &self,
        object: &OpenStackServer,
        image: Option<&str>,
        volumes: &Owned<Volume>,
        plan: &mut ServerPlan,
    ) -> Option<String> {
        let zone = self.options.availability_zone.as_ref().and_then(|zone| match zone.from {
            Some(VolumeZoneSource::Machine) => object.spec.availability_zone.as_ref(),
            _ => zone.name.as_ref(),
        });
        let fields = json!({
            "name": format!("{}-{}", object.name(), self.name),
            "size": self.size_gib,
            "imageRef": image,
            "volume_type": self.options.type_.as_ref().filter(|name| !name.is_empty()),
            "availability_zone": zone,
        });
        let volume = plan.ensure(volumes, &self.role, fields)?;
        if volume.status != "error" {
            plan.clear_state(&state::VOLUME_FAILURES.at(self.role.name()));
        }
        match volume.status.as_str() {
            "available" => return Some(volume.id.clone()),
            "error" => self.retry(volume, volumes, plan),
            failed if failed.starts_with("error") => plan.blocked(
                reasons::VOLUME_FAILED,
                format!("The {volume} is in the state {failed}; delete it to have it made again"),
            ),
            other => plan.poll(reasons::WAITING_FOR_VOLUME, format!("The {volume} is {other}")),
        }
        None
    }

    /// No server has run from it, so it holds nothing yet. It stays for a while, to be looked at.
    fn retry(&self, volume: &Record<Volume>, volumes: &Owned<Volume>, plan: &mut ServerPlan) {
        let field = state::VOLUME_FAILURES.at(self.role.name());
        let now = plan.now.as_second();
        let known = plan.state(&field).filter(|failure| failure.volume == volume.id);
        let since = known.map_or(now, |failure| failure.since);
        plan.set_state(&field, &VolumeFailure { volume: volume.id.clone(), since });
        let message =
            format!("Cinder could not make the {volume}. It will be replaced; delete it to retry sooner");
        plan.blocked(reasons::VOLUME_FAILED, message);
        if now.saturating_sub(since) >= RETRY_SECONDS {
            plan.remove_role(volumes, &self.role);
        }
    }
}

pub(super) fn wanted(object: &OpenStackServer) -> Vec<WantedVolume<'_>> {
    let options = &object.spec.options;
    let additional = options.additional_block_devices.iter().enumerate().filter_map(WantedVolume::additional);
    options.root_volume.iter().map(WantedVolume::root).chain(additional).collect()
}

pub(super) async fn observe(object: &OpenStackServer, cloud: &Cloud) -> Result<Owned<Volume>, CloudError> {
    let roles: Vec<_> = wanted(object).into_iter().map(|volume| volume.role).collect();
    // Once creation has begun there may be volumes, even if Cinder has since left the catalog.
    if state::FLAVOR.of(object).is_some() || cloud.offers(Service::Volume).await? {
        cloud.owned(object, &roles).await
    } else {
        Ok(Owned::default())
    }
}

/// The IDs of the detached volumes that have a snapshot.
pub(super) async fn with_snapshots(
    volumes: &Owned<Volume>,
    cloud: &Cloud,
) -> Result<Vec<String>, CloudError> {
    let mut ids = Vec::new();
    for (_, volume) in volumes.iter().filter(|(_, volume)| volume.status == "available") {
        if !cloud.list::<Snapshot>(&[("volume_id", &volume.id)]).await?.is_empty() {
            ids.push(volume.id.clone());
        }
    }
    Ok(ids)
}

/// Makes the volumes. Returns Nova's list of all disks, once each can be attached.
pub(super) fn plan(
    object: &OpenStackServer,
    image: &str,
    volumes: &Owned<Volume>,
    plan: &mut ServerPlan,
) -> Option<Vec<Value>> {
    let disk = |source: &str, destination: &str, id: Option<&str>, boot_index: i32| {
        json!({
            "source_type": source,
            "destination_type": destination,
            "uuid": id,
            "boot_index": boot_index,
            "delete_on_termination": true,
        })
    };
    let mut attach = |wanted: WantedVolume, image, boot_index| {
        Some(disk("volume", "volume", Some(&wanted.ensure(object, image, volumes, plan)?), boot_index))
    };
    let options = &object.spec.options;
    let mut disks = vec![match &options.root_volume {
        Some(root) => attach(WantedVolume::root(root), Some(image), 0),
        None => Some(disk("image", "local", Some(image), 0)),
    }];
    for (index, device) in options.additional_block_devices.iter().enumerate() {
        let mut next = match WantedVolume::additional((index, device)) {
            Some(wanted) => attach(wanted, None, -1),
            None => Some(disk("blank", "local", None, -1)),
        };
        if let Some(next) = &mut next {
            next["tag"] = device.name.clone().into();
            if device.storage.type_ == BlockDeviceType::Local {
                next["volume_size"] = device.size_gib.into();
            }
        }
        disks.push(next);
    }
    disks.into_iter().collect()
}
