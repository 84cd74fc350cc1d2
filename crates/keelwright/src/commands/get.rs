use anyhow::{Result, bail};
use keelwright_api::cluster::Cluster;
use keelwright_object::Resource;

use crate::connection::{self, Connection};
use crate::{output, saved_kubeconfigs};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the kubeconfig of a cluster's administrator
    Kubeconfig {
        /// The cluster
        #[arg(value_parser = connection::name)]
        name: String,
        #[command(flatten)]
        connection: Connection,
    },
}

pub(crate) async fn run(Command::Kubeconfig { name, connection }: Command) -> Result<()> {
    let management = connection.connect().await?;
    let key = management.key(&name);
    if let Some(kubeconfig) = saved_kubeconfigs::fetch(&management, &key).await? {
        return output::print(kubeconfig);
    }
    management.require(&Resource::of::<Cluster>(), &key).await?;
    let place = format!("-n {}{}", key.namespace, connection.choice_as_flags());
    bail!(
        "cluster {name} has no kubeconfig yet; `keelwright describe cluster {name} {place}` shows what it is waiting for"
    )
}
