//! Builds the container image that Docker nodes run, from Debian's packages and pinned Kubernetes programs.
//!
//! [`controllers`] packs Keelwright itself.
//!
//! Both need no container registry and no privileges beyond access to Docker.

mod components;
pub mod controllers;
mod debian;
mod docker;
mod error;
mod host;
mod oci;
mod packages;
mod proxy;
mod recipe;
mod tree;

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek};
use std::time::Duration;

pub use bollard::Docker;
use bollard::query_parameters::CreateImageOptions;
use futures::TryStreamExt;
use keelwright_downloads::{COREDNS, Cache};
use tokio_util::io::ReaderStream;

pub use docker::{connect, found, pull};
pub use error::Error;
pub use host::check_host;
pub use proxy::proxy_variables;
pub use tree::Tree;

/// A busybox image that every node holds, so that a pod can run with no registry.
pub const TEST_IMAGE: &str = "keelwright.invalid/busybox:local";

const REPOSITORY: &str = "keelwright/node";
/// The label on every image that [`build`] makes, and on images derived from one.
pub const RECIPE_LABEL: &str = "keelwright.io/recipe";
const IMPORT_TIMEOUT: Duration = Duration::from_secs(3600);
const CHUNK: usize = 1 << 20;

/// The name of the image for a Kubernetes version, such as `keelwright/node:v1.34.3`.
pub fn image_name(version: &str) -> String {
    // A tag cannot hold the `+` of a version's build metadata.
    format!("{REPOSITORY}:v{}", version.trim_start_matches('v').replace('+', "_"))
}

/// Whether Docker has the image for `version`. One made by another recipe counts as missing.
pub async fn exists(docker: &Docker, version: &str) -> Result<bool, Error> {
    let name = image_name(version);
    let image = found(docker.inspect_image(&name).await).map_err(Error::docker(format!("inspect {name}")))?;
    Ok(image.and_then(|image| image.config?.labels?.remove(RECIPE_LABEL)) == Some(recipe::hash()))
}

/// Builds the image for `version`, telling `progress` of each stage.
///
/// The image appears whole or not at all, so this is safe to cancel and the process safe to kill.
pub async fn build(
    docker: &Docker,
    cache: &Cache,
    version: &str,
    progress: impl Fn(&str),
) -> Result<(), Error> {
    let kubernetes = keelwright_downloads::kubernetes(version)?;
    let version = kubernetes.version;
    let server = cache.fetch(&kubernetes.server).await?;
    let node = cache.fetch(&kubernetes.node).await?;
    let client = cache.fetch(&kubernetes.client).await?;
    let coredns = cache.fetch(&COREDNS).await?;

    let work = cache.root().join("node-image");
    let _lock = cache.lock(&"Debian's packages", &work.with_extension("lock")).await?;
    let clear = || if work.exists() { fs::remove_dir_all(&work) } else { Ok(()) };
    clear().and_then(|()| fs::create_dir(&work)).map_err(Error::io("make a work folder"))?;
    let assembled = async {
        progress("Downloading Debian's packages");
        let debian = packages::fetch(docker, &work).await?;
        progress("Assembling the node's file system");
        let ingredients = recipe::Ingredients { debian, server, node, client, coredns };
        let archive = tempfile::tempfile_in(&work).map_err(Error::io("make a work file"))?;
        let written = tokio::task::spawn_blocking(move || {
            let output = BufWriter::with_capacity(CHUNK, archive);
            let mut archive = recipe::root(version, &ingredients)?.write_tar(output)?.into_inner()?;
            archive.rewind().map(|()| archive)
        });
        written.await.map_err(io::Error::other).flatten().map_err(Error::io("assemble the file system"))
    };
    let assembled = assembled.await;
    clear().map_err(Error::io("remove the work folder"))?;
    let archive = assembled?;

    let name = image_name(version);
    progress(&format!("Loading {name} into Docker"));
    let settings = vec![
        format!("ENV PATH={}", oci::PATH),
        r#"ENTRYPOINT ["/usr/bin/catatonit", "--", "/usr/local/bin/entrypoint"]"#.to_owned(),
        format!("LABEL {RECIPE_LABEL}={}", recipe::hash()),
    ];
    import(docker, &name, archive, settings).await
}

/// `settings` are lines of a Dockerfile.
async fn import(docker: &Docker, name: &str, archive: File, settings: Vec<String>) -> Result<(), Error> {
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(name.to_owned()),
        changes: settings,
        ..Default::default()
    };
    let body =
        bollard::body_try_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(archive), CHUNK));
    let replies = docker.clone().with_timeout(IMPORT_TIMEOUT).create_image(Some(options), Some(body), None);
    replies.try_for_each(|_| async { Ok(()) }).await.map_err(Error::docker(format!("import {name}")))
}
