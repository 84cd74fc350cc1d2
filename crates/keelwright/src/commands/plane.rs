use std::path::PathBuf;

use anyhow::{Result, bail};
use indicatif::HumanBytes;
use keelwright_local_plane::{ChildStatus, Error, Examination, Plane, StartOptions, Status};

use super::groups::Without;
use super::node_sync::NodeSyncFlags;
use crate::output::{self, Report};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start the plane in the background, and return once its CRDs and webhooks answer
    Start {
        /// Serve the CRDs and webhooks, but run no controller
        #[arg(long)]
        no_controllers: bool,
        #[command(flatten)]
        without: Without,
        #[command(flatten)]
        node_sync: NodeSyncFlags,
        #[command(flatten)]
        launch: LaunchFlags,
    },
    /// Stop the plane. Its data stays, and real clusters keep running
    Stop,
    /// Show the plane's processes, storage and certificates. Fails unless all processes work
    Status(Report),
    /// Print the path of the plane's kubeconfig
    Kubeconfig,
    /// Run the plane's processes in the foreground, as `start` does in the background
    #[command(hide = true)]
    Supervise,
}

/// The flag of every command that may start the plane.
#[derive(clap::Args)]
pub(crate) struct LaunchFlags {
    /// A folder with etcd, kube-apiserver and kube-controller-manager, to use instead of downloads
    #[arg(long, value_name = "FOLDER", env = "KEELWRIGHT_BINARIES")]
    binaries: Option<PathBuf>,
}

impl LaunchFlags {
    pub(super) async fn start(&self, plane: &Plane, controllers: bool) -> Result<()> {
        self.start_with(plane, StartOptions { controllers, ..StartOptions::default() }).await
    }

    async fn start_with(&self, plane: &Plane, options: StartOptions) -> Result<()> {
        let verb = if plane.is_running() { "Using" } else { "Starting" };
        output::note(format_args!("{verb} the local plane in {}", plane.home().display()));
        Ok(plane.start(StartOptions { binaries: self.binaries.clone(), ..options }).await?)
    }
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let plane = Plane::from_env()?;
    let kubeconfig = plane.kubeconfig_path();
    match command {
        Command::Start { no_controllers, without, node_sync, launch } => {
            let without =
                without.is_given().then(|| without.left_out_names().into_iter().map(Into::into).collect());
            let given =
                node_sync.values().into_iter().filter_map(|(flag, value)| Some((flag.into(), value?)));
            let options = StartOptions {
                controllers: !no_controllers,
                without,
                flags: given.collect(),
                binaries: None,
            };
            launch.start_with(&plane, options).await?;
            let path = output::shell_word(kubeconfig.display());
            output::print(format_args!("The local plane is ready. To reach it:\n  export KUBECONFIG={path}"))
        }
        Command::Stop => {
            plane.stop().await?;
            output::print("The local plane is stopped. Its data is kept.")
        }
        Command::Status(report) => {
            let found = plane.examine().await?;
            report.print(describe(&found.status) + &describe_storage(&found), &found)?;
            if !found.is_ready() {
                match &found.problems[..] {
                    [problem, ..] if found.status.running => bail!("the local plane is not ready. {problem}"),
                    _ => bail!("the local plane is not ready; run `keelwright plane start`"),
                }
            }
            Ok(())
        }
        Command::Kubeconfig if kubeconfig.exists() => output::print(kubeconfig.display()),
        Command::Kubeconfig => Err(Error::NeverStarted(plane.home().into()).into()),
        Command::Supervise => Ok(plane.supervise().await?),
    }
}

fn describe(status: &Status) -> String {
    let state = match (status.running, status.controllers, &status.server) {
        (true, true, Some(server)) => format!("running at {server}"),
        (true, false, Some(server)) => format!("running at {server}, without controllers"),
        _ => "stopped".into(),
    };
    // A supervisor that was killed leaves its children running.
    let children = status.children.iter().filter(|child| status.running || child.pid.is_some());
    let children: String = children.map(describe_child).collect();
    let without = match &status.without[..] {
        [] => String::new(),
        providers => format!(" It leaves out {}.", providers.join(", ")),
    };
    format!("The local plane in {} is {state}.{without}{children}", status.home.display())
}

fn describe_storage(found: &Examination) -> String {
    let storage = found.storage.iter().map(|storage| {
        format!("\netcd has {} of {} in use.", HumanBytes(storage.in_use), HumanBytes(storage.quota))
    });
    storage.chain(found.problems.iter().map(|problem| format!("\n{problem}."))).collect()
}

fn describe_child(child: &ChildStatus) -> String {
    let mut facts = vec![if child.ready { "ready" } else { "not ready" }.to_owned()];
    facts.extend(child.pid.map(|pid| format!("pid {pid}")));
    facts.extend((child.restarts > 0).then(|| format!("restarts: {}", child.restarts)));
    facts.extend(child.problem.clone());
    facts.extend((!child.ready).then(|| format!("see {}", child.log.display())));
    format!("\n  {:24} {}", child.name, facts.join(", "))
}
