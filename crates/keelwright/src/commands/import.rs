//! `import cluster`.

use std::path::PathBuf;

use anyhow::Result;
use keelwright_client::KubeServer;
use keelwright_import::{Import, Request, Survey};

use crate::connection::{self, Connection};
use crate::{management, output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Take over a running kubeadm cluster whose nodes are Hosts, and leave it paused
    Cluster(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name that the Cluster is to have
    #[arg(value_parser = connection::name)]
    name: String,
    /// An administrator's kubeconfig for the cluster. It is not stored
    #[arg(long, value_name = "FILE")]
    from_kubeconfig: PathBuf,
    /// A mirror of the programs for upgrades and new nodes [default: their projects' own sites]
    #[arg(long, value_name = "URL", env = "HOST_SOFTWARE_SOURCE")]
    software_source: Option<String>,
    /// Print what was found and the manifests that describe it, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(Command::Cluster(args): Command) -> Result<()> {
    let source = Connection { kubeconfig: Some(args.from_kubeconfig), ..Connection::default() };
    let workload = KubeServer::new(management::client(
        source.choose(connection::Purpose::Other).await?.config().await?,
    )?);
    let management = args.connection.connect().await?;
    let cluster = management.key(&args.name);
    let survey = Survey::read(&*management.server, &cluster.namespace, &workload).await?;
    let software_source = args.software_source.filter(|url| !url.is_empty());
    let import = Import::plan(&survey, &Request { cluster: cluster.clone(), software_source })?;
    let sections = [("Found:", &import.found), ("Not preserved:", &import.not_preserved)];
    let lines = sections.into_iter().flat_map(|(title, lines)| {
        // Names come from the cluster, and must not end a comment.
        [title.to_owned()]
            .into_iter()
            .chain(lines.iter().map(|line| format!("  {}", line.replace(char::is_control, " "))))
    });
    if args.dry_run {
        import.missing(&*management.server).await?;
        let comments: String = lines.map(|line| format!("# {line}\n")).collect();
        return output::print(format_args!("{comments}{}", output::documents(&import.manifests)?));
    }
    lines.for_each(output::note);
    if import.create(&*management.server).await? == 0 {
        return output::print(format_args!("Cluster {} has been imported already.", cluster.name));
    }
    output::print(format_args!(
        "Cluster {0} is imported, paused, and protected from deletion. To let Keelwright manage it:\n  \
         kubectl patch cluster {0} -n {1} --type merge -p '{{\"spec\": {{\"paused\": false}}}}'",
        cluster.name, cluster.namespace
    ))
}
