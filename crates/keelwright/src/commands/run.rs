//! `run`: the controllers, in the foreground.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use futures::future::join_all;
use keelwright_admission::{Guard, WebhookServer};
use keelwright_client::KubeServer;
use keelwright_engine::{Candidate, Engine, Shard};
use keelwright_install::Target;
use keelwright_metrics::{METRICS_PORT, MetricsServer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::groups::{Controllers, Group, Without};
use super::node_sync::NodeSyncFlags;
use crate::connection::{Connection, Purpose};
use crate::takeover;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Look after this namespace only [default: all]")))]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    controllers: Controllers,
    #[command(flatten)]
    without: Without,
    #[command(flatten)]
    filter: WatchFilter,
    #[command(flatten)]
    node_sync: NodeSyncFlags,
    /// Serve the webhooks at this https://HOST:PORT, and register them with the API server
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// Answer admission requests only to callers with a client certificate from this authority
    #[arg(long, value_name = "FILE", requires = "webhook_url")]
    webhook_client_ca: Option<PathBuf>,
    /// Run as a pod of `keelwright install`: serve its Service and probes, and leave the CRDs as they are
    #[arg(long, conflicts_with_all = ["webhook_url", "no_leader_election"])]
    installed: bool,
    /// Let such a pod serve new in-memory clusters, as any other `run` does
    #[arg(long)]
    simulated_clusters: bool,
    /// The one address on which such a pod listens [default: all]
    #[arg(long, value_name = "IP", requires = "installed")]
    listen: Option<IpAddr>,
    /// This process's name in leader election [default: a random one]
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Run at once, even if another process runs the same controllers
    #[arg(long, conflicts_with = "identity")]
    no_leader_election: bool,
    /// Serve /metrics and /healthz here, over plain HTTP [default: nowhere, or port 8080 with --installed]
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", env = "KEELWRIGHT_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    takeover: takeover::TakeoverFlags,
    /// The least severe messages to log
    #[arg(long, value_name = "LEVEL", env = "KEELWRIGHT_LOG", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(clap::Args)]
pub(super) struct WatchFilter {
    /// Look after only what has, or whose Cluster has, this value in the label cluster.x-k8s.io/watch-filter
    #[arg(long, value_name = "VALUE")]
    pub(super) watch_filter: Option<String>,
}

impl WatchFilter {
    pub(super) fn shard(&self, namespace: Option<String>) -> Shard {
        Shard { namespace, watch_filter: self.watch_filter.clone().filter(|value| !value.is_empty()) }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

impl Args {
    /// The groups of controllers to run.
    fn chosen(&self) -> Vec<&'static Group> {
        self.controllers.chosen(&self.without)
    }

    fn shard(&self) -> Shard {
        self.filter.shard(self.connection.namespace.clone())
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    // The client logs each failed request with no hint of its target. Its callers report them properly.
    let filter = Targets::new()
        .with_default(args.log_level)
        .with_target("kube_client::client::builder", LevelFilter::OFF);
    let log = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let log = match args.log_format {
        LogFormat::Text => log.boxed(),
        LogFormat::Json => log.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(log).with(filter).init();
    raise_open_file_limit();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let on_signal = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stop.cancel();
        std::future::pending().await
    };
    tokio::select! {
        outcome = serve(args, &stop) => outcome,
        never = on_signal => never,
    }
}

/// Each workload cluster takes several connections, and the usual soft limit is 1024.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

async fn serve(args: Args, stop: &CancellationToken) -> anyhow::Result<()> {
    let choice = args.connection.choose(Purpose::Other).await?.announced(|choice| tracing::info!("{choice}"));
    let client = kube::Client::try_from(choice.config().await?)?;
    let given = args.metrics_address.map(|address| (Some(address.ip()), address.port()));
    if let Some((address, port)) = given.or(args.installed.then_some((args.listen, METRICS_PORT))) {
        tokio::spawn(MetricsServer::bind(address, port).await?.run());
    }
    let Some(webhooks) = stop.run_until_cancelled(set_up(&args, &client)).await.transpose()? else {
        return Ok(());
    };

    let identity = match args.identity.clone() {
        Some(identity) => identity,
        None => format!("keelwright-{}", keelwright_pki::hex(&keelwright_pki::random_bytes::<8>()?)),
    };
    let mut candidate = Candidate::new(client.clone(), identity, args.shard());
    // In one pod the groups share their caches, and simulated clusters listen on its loopback.
    if args.installed
        && let Some(first) = args.chosen().first()
    {
        candidate = candidate.anchored_to(first.name);
    }
    let shared = Engine::new(Arc::new(KubeServer::new(client))).within(args.shard());
    let node_sync = args.node_sync.selection();
    let groups = args.chosen().into_iter().map(async |group| {
        let engine = || {
            let mut engine = shared.sibling();
            (group.register)(&mut engine, &node_sync);
            engine
        };
        if args.no_leader_election {
            stop.run_until_cancelled(engine().run()).await;
        } else {
            candidate.lead(group.name, engine, stop).await;
        }
    });
    let webhooks: tokio::task::JoinSet<_> =
        webhooks.into_iter().map(|server| server.run(stop.clone())).collect();
    tokio::join!(join_all(groups), webhooks.join_all(), stop.cancelled());
    Ok(())
}

async fn set_up(args: &Args, client: &kube::Client) -> anyhow::Result<Option<WebhookServer>> {
    let groups: Vec<_> = args.chosen().iter().map(|group| group.name).collect();
    let shard = args.shard();
    let target = Target::new(client.clone(), Duration::ZERO, |line| tracing::info!("{line}"));
    let webhooks = match &args.webhook_url {
        Some(url) => {
            let guards = args.without.guards();
            let flags = args.node_sync.arguments();
            let takeover = args.takeover.prepare(&target, &groups, &shard, &guards, &flags).await?;
            target.begin_takeover(&takeover, Some(url)).await?;
            let webhooks = register(args, client).await?;
            target.finish_takeover(&takeover).await?;
            webhooks
        }
        None if args.installed => {
            let guards = guards_of_a_pod(args, &target).await;
            let left_out = args.without.left_out_kinds();
            Some(WebhookServer::behind_service(client.clone(), args.listen, guards, left_out).await?)
        }
        None => {
            target.find_predecessors(&groups, &shard).await?.check_without_webhooks()?;
            register(args, client).await?
        }
    };
    // Only clusterctl reads the inventory, so no cluster need wait for it.
    let runs_all = webhooks.is_some() && groups == args.without.kept_names();
    if let Err(error) = target.publish(&groups, runs_all).await {
        tracing::warn!("clusterctl will not find our providers: {error}");
    }
    Ok(webhooks)
}

/// Printed manifests are made without a look at the cluster, so a pod looks for simulated clusters itself.
async fn guards_of_a_pod(args: &Args, target: &Target) -> Vec<Guard> {
    let serves_them =
        args.simulated_clusters || (args.without.keeps_dev() && target.has_served_simulated_clusters().await);
    if serves_them { args.without.guards() } else { args.without.guards_refusing_simulated_clusters() }
}

/// Installs the CRDs, and registers the webhooks if they have a URL.
async fn register(args: &Args, client: &kube::Client) -> anyhow::Result<Option<WebhookServer>> {
    let guards = args.without.guards();
    let left_out = args.without.left_out_kinds();
    keelwright_admission::install(client, args.webhook_url.as_deref(), &left_out).await?;
    let Some(url) = &args.webhook_url else { return Ok(None) };
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let client_ca = args.webhook_client_ca.as_ref().map(read).transpose()?;
    Ok(Some(WebhookServer::at_url(client.clone(), url, client_ca, guards, &left_out).await?))
}
