//! `install`: Keelwright into a cluster.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::duration;
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_engine::Shard;
use keelwright_install::{DockerSocket, Installation, Takeover, Target, simulated_clusters};
use keelwright_node_image::controllers;
use keelwright_object::ApiObject;
use keelwright_provider_dev::self_hosting::{self, Hosts};
use kube::api::ListParams;
use kube::{Api, Client};

use super::groups::Without;
use super::node_sync::NodeSyncFlags;
use super::run::WatchFilter;
use crate::connection::{Connection, Purpose};
use crate::management::{self, explain};
use crate::{output, progress, takeover};

const WITHOUT: &str = "--without";
pub(super) const WATCH_FILTER: &str = "--watch-filter";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The image that the pods run [default: the one that `keelwright image build` makes]
    #[arg(long, value_name = "NAME", value_parser = super::image::name)]
    image: Option<String>,
    /// For a Docker cluster that is to manage itself: give the pods the host's Docker, and the nodes the image
    #[arg(long)]
    docker_socket: bool,
    /// Serve in-memory clusters, whose API servers run inside the pods [default: only where they are in use]
    #[arg(long)]
    simulated_clusters: bool,
    /// Say what would be taken over from Cluster API, print the manifests, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replace a newer release
    #[arg(long, conflicts_with = "dry_run")]
    allow_downgrade: bool,
    #[command(flatten)]
    without: Without,
    #[command(flatten)]
    filter: WatchFilter,
    #[command(flatten)]
    node_sync: NodeSyncFlags,
    #[command(flatten)]
    takeover: takeover::TakeoverFlags,
    #[command(flatten)]
    choice: TargetChoice,
}

/// The flags that `install` and `uninstall` share.
#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.hide(true)))]
pub(super) struct TargetChoice {
    /// How long to wait for each step
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

impl TargetChoice {
    fn check(&self) -> Result<()> {
        let is_usable = self.connection.namespace.as_deref().is_none_or(|name| name == SYSTEM_NAMESPACE);
        ensure!(is_usable, "an installation is always in {SYSTEM_NAMESPACE}; leave out --namespace");
        Ok(())
    }

    /// The cluster, and its name within a sentence.
    pub(super) async fn connect(&self) -> Result<(Client, String)> {
        self.check()?;
        let choice = self.connection.choose(Purpose::Other).await?.announced(output::note);
        Ok((management::client(choice.config().await?)?, choice.to_string()))
    }

    pub(super) fn target(&self, client: Client) -> Target {
        Target::new(client, self.timeout, |line| output::note(line))
    }
}

pub(super) fn installation(image: String, without: &Without, shard: Shard) -> Installation {
    let left_out = Some(without.left_out_names().join(",")).filter(|list| !list.is_empty());
    let flags = [(WITHOUT, left_out), (WATCH_FILTER, shard.watch_filter.clone())];
    Installation {
        image,
        docker_socket: None,
        groups: without.kept_names(),
        // The webhooks are the same with or without simulated clusters, so that the pods' flag alone decides.
        guards: without.guards_refusing_simulated_clusters(),
        left_out: without.left_out_kinds(),
        shard,
        flags: flags.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect(),
    }
}

/// Forgetting a flag would set our controllers to work on what others look after, or leave new Nodes unlabelled.
async fn check_limits_are_kept(args: &Args, target: &Target) -> Result<()> {
    let flags = [
        (WITHOUT, args.without.is_given(), "none"),
        (WATCH_FILTER, args.filter.watch_filter.is_some(), "\"\""),
    ];
    let node_sync = args.node_sync.values().map(|(name, value)| (name, value.is_some(), "\"\""));
    for (name, _, nothing) in flags.into_iter().chain(node_sync).filter(|(_, is_given, _)| !is_given) {
        if let Some(value) = target.installed_flag(name).await? {
            bail!(
                "it was installed with {name} {value}. Nothing was changed. Repeat that, or end it with {name} {nothing}"
            );
        }
    }
    Ok(())
}

async fn prepare_takeover(args: &Args, target: &Target, installation: &Installation) -> Result<Takeover> {
    let Installation { groups, shard, flags, .. } = installation;
    // A simulated cluster that exists is no obstacle: the installation will serve it.
    args.takeover.prepare(target, groups, shard, &args.without.guards(), flags).await
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let image = args.image.clone().map_or_else(controllers::name, Ok)?;
    let group = args.docker_socket.then(self_hosting::socket_group).transpose()?;
    let mut installation = Installation {
        docker_socket: group.map(|group| DockerSocket { path: self_hosting::SOCKET, group }),
        ..installation(image, &args.without, args.filter.shard(None))
    };
    installation.flags.extend(args.node_sync.arguments());
    if args.simulated_clusters {
        installation.flags.push(simulated_clusters::FLAG.into());
    }
    if args.dry_run {
        args.choice.check()?;
        if let Some(client) = takeover::cluster_to_look_at(&args.choice.connection).await? {
            prepare_takeover(&args, &args.choice.target(client), &installation).await?;
        }
        return output::print_documents(&installation.manifests());
    }

    let (client, place) = args.choice.connect().await?;
    let target = args.choice.target(client.clone());
    let install = async {
        check_limits_are_kept(&args, &target).await?;
        let takeover = prepare_takeover(&args, &target, &installation).await?;
        if !args.simulated_clusters && args.without.keeps_dev() && target.keeps_simulated_clusters().await? {
            installation.flags.push(simulated_clusters::FLAG.into());
        }
        if args.docker_socket {
            target.check(&installation, &takeover, args.allow_downgrade).await?;
            load_image_into_nodes(client, &installation.image, args.image.is_none()).await?;
        }
        anyhow::Ok(target.install(&installation, &takeover, args.allow_downgrade).await?)
    };
    let outcome = progress::interruptible("Repeat the command to continue.", install).await;
    outcome.with_context(|| format!("cannot install into {place}"))?;
    output::print(format_args!(
        "Keelwright {} is installed in {place}, and answers.",
        env!("CARGO_PKG_VERSION")
    ))
}

async fn load_image_into_nodes(client: Client, image: &str, is_own: bool) -> Result<()> {
    let nodes = Api::<Node>::all(client).list(&ListParams::default().limit(1)).await;
    let node =
        nodes.map_err(explain).context("cannot list its nodes")?.items.pop().context("it has no nodes")?;
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    let docker = keelwright_node_image::connect().await?;
    let hosts = Hosts::of(&docker, node.name(), provider_id).await?;
    if is_own && keelwright_node_image::found(docker.inspect_image(image).await)?.is_none() {
        output::note(format_args!("Building {image}"));
        controllers::build(&docker, image).await?;
    }
    Ok(hosts.preload(&docker, image, |stage| output::note(stage)).await?)
}
