use anyhow::Result;
use keelwright_downloads::{Cache, DEFAULT_KUBERNETES_VERSION};

use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Build the image, replacing any of the same version, and print its name
    Build {
        /// The Kubernetes version of the nodes
        #[arg(long, value_name = "VERSION", default_value = DEFAULT_KUBERNETES_VERSION)]
        kubernetes_version: String,
    },
}

pub(crate) async fn run(Command::Build { kubernetes_version }: Command) -> Result<()> {
    let version = keelwright_downloads::kubernetes(&kubernetes_version)?.version;
    let docker = keelwright_node_image::connect().await?;
    keelwright_node_image::build(&docker, &Cache::from_env()?, version, |stage| output::note(stage)).await?;
    output::print(keelwright_node_image::image_name(version))
}
