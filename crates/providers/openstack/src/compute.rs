//! The resources of Nova, Glance and Cinder, with the fields that planners read.

use keelwright_api::openstack::ImageParam;
use keelwright_engine::{Error, View, Wait};
use keelwright_object::{Key, Resource};
use serde::Deserialize;
use serde_json::json;

use crate::client::Service::{Compute as Nova, Image as Glance, Volume as Cinder};
use crate::client::{Cloud, CloudError, Collection, Entity};
use crate::lookup::Found;
use crate::reasons;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Server {
    pub(crate) status: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub(crate) task: String,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    pub(crate) launched_at: Option<String>,
    pub(crate) fault: Fault,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Fault {
    pub(crate) message: String,
}

impl Entity for Server {
    const COLLECTION: Collection = Collection::new(Nova, "server", "servers").with_detail();

    fn busy_with(&self) -> Option<&str> {
        matches!(self.task.as_str(), "deleting" | "soft-deleting").then_some("being deleted")
    }
}

/// Memory is in MiB, disks are in GiB.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Flavor {
    pub(crate) vcpus: i64,
    pub(crate) ram: i64,
    pub(crate) disk: i64,
    #[serde(rename = "OS-FLV-EXT-DATA:ephemeral")]
    pub(crate) ephemeral: i64,
}

impl Entity for Flavor {
    const COLLECTION: Collection = Collection::new(Nova, "flavor", "flavors").with_detail();
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct ServerGroup {}

impl Entity for ServerGroup {
    const COLLECTION: Collection =
        Collection::new(Nova, "server_group", "server_groups").at("os-server-groups").called("server group");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Image {
    pub(crate) status: String,
    pub(crate) os_type: Option<String>,
}

impl Entity for Image {
    const COLLECTION: Collection = Collection::new(Glance, "image", "images");
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Volume {
    pub(crate) status: String,
}

impl Entity for Volume {
    const COLLECTION: Collection = Collection::new(Cinder, "volume", "volumes").with_detail();

    fn busy_with(&self) -> Option<&str> {
        Some(self.status.as_str()).filter(|status| *status != "available" && !status.starts_with("error"))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Snapshot {}

impl Entity for Snapshot {
    const COLLECTION: Collection = Collection::new(Cinder, "snapshot", "snapshots");
}

/// The ID that the OpenStack Resource Controller has given the Image that `imageRef` names.
pub(crate) async fn referenced_image(
    image: &ImageParam,
    namespace: &str,
    view: &View,
) -> Result<Option<String>, Error> {
    let Some(reference) = &image.image_ref else { return Ok(None) };
    let kind = Resource::named("openstack.k-orc.cloud/v1alpha1", "Image");
    let object = view.custom(&kind, &Key::new(namespace, &reference.name)).await?;
    Ok(object.and_then(|object| object.field("/status/id")))
}

/// `referenced` is the [`referenced_image`].
pub(crate) async fn find_image(
    image: &ImageParam,
    referenced: Option<&str>,
    cloud: &Cloud,
) -> Result<Found<Image>, CloudError> {
    match (&image.image_ref, referenced) {
        (None, _) => cloud.find("image", image, &[]).await,
        (Some(_), Some(id)) => cloud.find("image.imageRef", &json!({ "id": id }), &[]).await,
        (Some(reference), None) => Ok(Err(Wait {
            reason: reasons::REFERENCE_NOT_FOUND,
            message: format!(
                "image.imageRef needs the OpenStack Resource Controller to give Image {} an ID",
                reference.name
            ),
        })),
    }
}
