//! `generate`: manifests from templates.

mod cluster;
mod settings;
mod template;

use std::path::PathBuf;

use anyhow::{Result, bail};
use keelwright_manifest::{Source, variables};
use serde_json::Value;

use self::settings::Settings;
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print the manifests of a new cluster
    Cluster(Box<cluster::Args>),
    /// Fill in a template's ${VARIABLES} from the environment and clusterctl's configuration file
    Yaml(Yaml),
}

#[derive(clap::Args)]
pub(crate) struct Yaml {
    /// The template; `-` is standard input
    #[arg(long, value_name = "FILE", default_value = "-")]
    from: PathBuf,
    #[command(flatten)]
    filling: TemplateFlags,
}

/// The flags that both commands share.
#[derive(clap::Args)]
struct TemplateFlags {
    /// Print the names of the template's variables instead
    #[arg(long)]
    list_variables: bool,
    /// A file of `NAME: value` lines [default: ~/.config/cluster-api/clusterctl.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let args = match command {
        Command::Cluster(args) => return cluster::run(*args).await,
        Command::Yaml(args) => args,
    };
    let template = Source::read(&args.from)?;
    if args.filling.list_variables {
        return list_variables(&template);
    }
    output::print_documents(&fill(&template, &Settings::read(args.filling.config)?)?)
}

fn list_variables(template: &Source) -> Result<()> {
    let names = variables::names(template)?.into_iter().map(|name| format!("\n  - {name}"));
    output::print(format!("Variables:{}", names.collect::<String>()))
}

fn fill(template: &Source, settings: &Settings) -> Result<Vec<Value>> {
    let documents = variables::substitute(template, |name| settings.variable(name))?.values()?;
    if documents.is_empty() {
        bail!("there is no document in {}", template.name);
    }
    Ok(documents)
}
