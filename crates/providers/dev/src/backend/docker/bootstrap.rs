//! Turns cloud-init data into scripts that run inside a node container, and reads how they ended.

mod kubeadm;
mod outcome;
#[cfg(test)]
mod tests;

use std::fmt;

use keelwright_cloud_config::{CloudConfig, Error};
use keelwright_node_image::Tree;

pub(super) use self::outcome::Outcome;

/// Where the scripts, their log and their outcome are, on the container's volume.
pub(super) const FOLDER: &str = "/var/lib/keelwright/bootstrap";

/// What bootstrap data may ask about its node.
pub(super) struct Instance<'a> {
    pub(super) hostname: &'a str,
    pub(super) id: &'a str,
    pub(super) address: std::net::Ipv4Addr,
    pub(super) provider_id: &'a str,
    /// Whether the image is one of kind's, whose kubelet runs under systemd.
    pub(super) systemd: bool,
}

#[derive(Clone)]
pub(crate) struct Scripts {
    /// To be unpacked at the container's root.
    pub(super) files: Tree,
    /// The parts of the data that have no effect in a container.
    pub(super) skipped: Vec<String>,
}

impl fmt::Debug for Scripts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripts").finish_non_exhaustive()
    }
}

pub(super) fn scripts(data: &[u8], instance: &Instance) -> Result<Scripts, Error> {
    let Instance { hostname, id, address, provider_id, .. } = *instance;
    let node = keelwright_cloud_config::Instance { hostname, id, address: address.into(), provider_id };
    let mut config = CloudConfig::read(data, &node)?;
    for file in &mut config.files {
        kubeadm::fit_to_container(file, instance)?;
    }

    let skipped = config.skipped.clone();
    let mut files = Tree::default();
    files.file(format!("{FOLDER}/run.sh"), 0o600, include_bytes!("bootstrap/run.sh"));
    for (name, content) in config.into_scripts() {
        files.file(format!("{FOLDER}/{name}"), 0o600, content);
    }
    files.folder(FOLDER, 0o700);
    Ok(Scripts { files, skipped })
}
