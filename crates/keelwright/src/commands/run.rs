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

use super::node_sync::NodeSyncFlags;
use super::without::Without;
use crate::connection::{Connection, Purpose};
use crate::takeover;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.help("Look after this namespace only [default: all]")))]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
    /// The controllers to run, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "fleet,topology,kubeadm,dev,ipam,openstack"
    )]
    controllers: Vec<Group>,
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
    takeover: takeover::Terms,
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Group {
    /// Cluster, Machine, MachineSet, MachineDeployment, MachinePool, MachineHealthCheck and ClusterResourceSet
    Fleet,
    /// ClusterClass, and the Clusters that name one
    Topology,
    /// KubeadmConfig and KubeadmControlPlane
    Kubeadm,
    /// DevCluster and DevMachine
    Dev,
    /// Address pools and their claims
    Ipam,
    /// OpenStackCluster, OpenStackMachine and the kinds that go with them
    Openstack,
    /// No controller, to serve only the webhooks
    None,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

type Register = fn(&mut Engine, &Args);

const GROUPS: [(Group, &str, Register); 6] = [
    (Group::Fleet, "fleet", |engine, args| {
        keelwright_core::register_with(engine, args.node_sync.selection())
    }),
    (Group::Topology, "topology", |engine, _| keelwright_topology::register(engine)),
    (Group::Kubeadm, "kubeadm", |engine, _| keelwright_kubeadm::register(engine)),
    (Group::Dev, "dev", |engine, _| keelwright_provider_dev::register(engine)),
    (Group::Ipam, "ipam", |engine, _| keelwright_ipam::register(engine)),
    (Group::Openstack, "openstack", |engine, _| keelwright_provider_openstack::register(engine)),
];

/// The names of the groups of controllers that are not left out.
pub(super) fn groups(without: &Without) -> Vec<&'static str> {
    GROUPS.iter().map(|(_, name, _)| *name).filter(|name| !without.groups().contains(name)).collect()
}

pub(super) fn guards(without: &Without) -> Vec<Guard> {
    let of_pools = groups(without).contains(&"ipam").then(keelwright_ipam::guards);
    [of_pools.unwrap_or_default(), keelwright_topology::guards(), keelwright_transfer::guards()].concat()
}

impl Args {
    /// The groups of controllers to run.
    fn chosen(&self) -> impl Iterator<Item = (&'static str, Register)> {
        let is_chosen = |(group, name, _): &(Group, &str, Register)| {
            self.controllers.contains(group) && groups(&self.without).contains(name)
        };
        GROUPS.into_iter().filter(is_chosen).map(|(_, name, register)| (name, register))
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
    if let Some((first, _)) = args.chosen().next().filter(|_| args.installed) {
        candidate = candidate.anchored_to(first);
    }
    let shared = Engine::new(Arc::new(KubeServer::new(client))).within(args.shard());
    let terms = args.chosen().map(async |(name, register)| {
        let engine = || {
            let mut engine = shared.sibling();
            register(&mut engine, &args);
            engine
        };
        if args.no_leader_election {
            stop.run_until_cancelled(engine().run()).await;
        } else {
            candidate.lead(name, engine, stop).await;
        }
    });
    let webhooks: tokio::task::JoinSet<_> =
        webhooks.into_iter().map(|server| server.run(stop.clone())).collect();
    tokio::join!(join_all(terms), webhooks.join_all(), stop.cancelled());
    Ok(())
}

async fn set_up(args: &Args, client: &kube::Client) -> anyhow::Result<Option<WebhookServer>> {
    let (groups, shard) = (Vec::from_iter(args.chosen().map(|(name, _)| name)), args.shard());
    let target = Target::new(client.clone(), Duration::ZERO, |line| tracing::info!("{line}"));
    let webhooks = match &args.webhook_url {
        Some(url) => {
            let (guards, flags) = (guards(&args.without), args.node_sync.arguments());
            let takeover = args.takeover.prepare(&target, &groups, &shard, &guards, &flags).await?;
            target.begin_takeover(&takeover, Some(url)).await?;
            let webhooks = register(args, client).await?;
            target.finish_takeover(&takeover).await?;
            webhooks
        }
        None if args.installed => register(args, client).await?,
        None => {
            target.find_predecessors(&groups, &shard).await?.check_without_webhooks()?;
            register(args, client).await?
        }
    };
    // Only clusterctl reads the inventory, so no cluster need wait for it.
    let runs_all = webhooks.is_some() && groups == self::groups(&args.without);
    if let Err(error) = target.publish(&groups, runs_all).await {
        tracing::warn!("clusterctl will not find our providers: {error}");
    }
    Ok(webhooks)
}

async fn register(args: &Args, client: &kube::Client) -> anyhow::Result<Option<WebhookServer>> {
    let (guards, left_out) = (guards(&args.without), args.without.kinds());
    if args.installed {
        return Ok(Some(WebhookServer::behind_service(client.clone(), args.listen, guards, left_out).await?));
    }
    keelwright_admission::install(client, args.webhook_url.as_deref(), &left_out).await?;
    let Some(url) = &args.webhook_url else { return Ok(None) };
    let read = |path: &PathBuf| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let client_ca = args.webhook_client_ca.as_ref().map(read).transpose()?;
    Ok(Some(WebhookServer::at_url(client.clone(), url, client_ca, guards, &left_out).await?))
}
