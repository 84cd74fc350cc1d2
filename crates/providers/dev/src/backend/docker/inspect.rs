//! Reading from Docker.

use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddrV4;
use std::time::Duration;

use async_trait::async_trait;
use bollard::Docker;
use bollard::query_parameters::{
    DownloadFromContainerOptions, ListContainersOptions, ListVolumesOptions, LogsOptions,
};
use futures::{StreamExt, TryStreamExt};
use ipnet::Ipv4Net;
use keelwright_node_image::{Error, RECIPE_LABEL, found};

use super::addresses;
use super::objects::{CLUSTER, Container, IDENTITY, Network};

/// Far above any file that we keep in a container, whose root user could put anything there.
const MAX_FILE_BYTES: usize = 2 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// What kind of node image Docker has under some name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ImageKind {
    Keelwright,
    /// Any other is taken for one of kind's, which boot systemd.
    Kind,
}

fn labelled(label: &str, value: &str) -> Option<HashMap<String, Vec<String>>> {
    Some([("label".to_owned(), vec![format!("{label}={value}")])].into())
}

/// What the planners can ask of a Docker engine and its host.
#[async_trait]
pub(crate) trait Inspect: Send + Sync {
    /// The containers, running or not, whose `label` has this value, by name.
    async fn containers(&self, label: &str, value: &str) -> Result<Vec<Container>, Error>;

    async fn volumes(&self, label: &str, value: &str) -> Result<Vec<String>, Error>;

    /// The cluster's own networks, and the ranges of all others.
    async fn networks(&self, cluster: &str) -> Result<(Vec<Network>, Vec<Ipv4Net>), Error>;

    /// Where this host routes to. A subnet over one of them would cut the host off from it.
    async fn host_routes(&self) -> Vec<Ipv4Net>;

    async fn image(&self, name: &str) -> Result<Option<ImageKind>, Error>;

    /// When the container last started, in Docker's own notation.
    async fn start_time(&self, container: &str) -> Result<String, Error>;

    /// A text file in a container, which need not be running.
    async fn file(&self, container: &str, path: &str) -> Result<Option<String>, Error>;

    /// The end of what the container's first process printed. Empty where Docker keeps no logs.
    async fn recent_output(&self, container: &str) -> String;

    /// Whether Docker has our current node image of this Kubernetes version.
    async fn has_node_image(&self, version: &str) -> Result<bool, Error>;

    /// Whether this host can open a connection to one of our containers.
    async fn answers(&self, address: SocketAddrV4) -> bool;
}

#[async_trait]
impl Inspect for Docker {
    async fn containers(&self, label: &str, value: &str) -> Result<Vec<Container>, Error> {
        let options =
            ListContainersOptions { all: true, filters: labelled(label, value), ..Default::default() };
        let summaries =
            self.list_containers(Some(options)).await.map_err(Error::docker("list containers"))?;
        let mut containers: Vec<_> = summaries.into_iter().filter_map(Container::read).collect();
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(containers)
    }

    async fn volumes(&self, label: &str, value: &str) -> Result<Vec<String>, Error> {
        let options = ListVolumesOptions { filters: labelled(label, value) };
        let list = self.list_volumes(Some(options)).await.map_err(Error::docker("list volumes"))?;
        Ok(list.volumes.into_iter().flatten().map(|volume| volume.name).collect())
    }

    async fn networks(&self, cluster: &str) -> Result<(Vec<Network>, Vec<Ipv4Net>), Error> {
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for network in self.list_networks(None).await.map_err(Error::docker("list networks"))? {
            let ranges = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
            let subnets = ranges.filter_map(|range| range.subnet?.parse::<Ipv4Net>().ok());
            let labels = network.labels.unwrap_or_default();
            if [IDENTITY, CLUSTER]
                .iter()
                .all(|label| labels.get(*label).is_some_and(|value| value == cluster))
            {
                let name = network.name.unwrap_or_default();
                own.extend(subnets.take(1).map(|subnet| Network { name: name.clone(), subnet }));
            } else {
                others.extend(subnets);
            }
        }
        Ok((own, others))
    }

    async fn host_routes(&self) -> Vec<Ipv4Net> {
        addresses::routed(&tokio::fs::read_to_string("/proc/net/route").await.unwrap_or_default())
    }

    async fn image(&self, name: &str) -> Result<Option<ImageKind>, Error> {
        let image = found(self.inspect_image(name).await)
            .map_err(Error::docker(format!("inspect the image {name}")))?;
        Ok(image.map(|image| {
            let labels = image.config.and_then(|config| config.labels).unwrap_or_default();
            if labels.contains_key(RECIPE_LABEL) { ImageKind::Keelwright } else { ImageKind::Kind }
        }))
    }

    async fn start_time(&self, container: &str) -> Result<String, Error> {
        let details = found(self.inspect_container(container, None).await);
        let details = details.map_err(Error::docker(format!("inspect the container {container}")))?;
        Ok(details.and_then(|details| details.state?.started_at).unwrap_or_default())
    }

    async fn file(&self, container: &str, path: &str) -> Result<Option<String>, Error> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let download = async {
            let mut chunks = self.download_from_container(container, Some(options));
            let mut archive = Vec::new();
            while archive.len() < MAX_FILE_BYTES
                && let Some(chunk) = chunks.try_next().await?
            {
                archive.extend(chunk);
            }
            Ok(archive)
        };
        let archive = found(download.await).map_err(Error::docker(format!("read {path} in {container}")))?;
        Ok(archive.and_then(|archive| {
            let mut content = Vec::new();
            tar::Archive::new(archive.as_slice())
                .entries()
                .ok()?
                .next()?
                .ok()?
                .read_to_end(&mut content)
                .ok()?;
            Some(String::from_utf8_lossy(&content).into_owned())
        }))
    }

    async fn recent_output(&self, container: &str) -> String {
        let options = LogsOptions { stdout: true, stderr: true, tail: "5".to_owned(), ..Default::default() };
        let lines = self
            .logs(container, Some(options))
            .map(|line| line.map(|line| line.to_string()).unwrap_or_default());
        keelwright_client::redaction::log_tail(&lines.collect::<String>().await)
    }

    async fn has_node_image(&self, version: &str) -> Result<bool, Error> {
        keelwright_node_image::exists(self, version).await
    }

    async fn answers(&self, address: SocketAddrV4) -> bool {
        matches!(
            tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(address)).await,
            Ok(Ok(_))
        )
    }
}
