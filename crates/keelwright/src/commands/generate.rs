use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use keelwright_manifest::{Source, variables};
use serde_json::Value;

use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Fill in a template's ${VARIABLES} from the environment and clusterctl's configuration file
    Yaml(Yaml),
}

#[derive(clap::Args)]
pub(crate) struct Yaml {
    /// The template; `-` is standard input
    #[arg(long, value_name = "FILE", default_value = "-")]
    from: PathBuf,
    /// Print the names of the template's variables instead
    #[arg(long)]
    list_variables: bool,
    /// A file of `NAME: value` lines [default: ~/.config/cluster-api/clusterctl.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) fn run(Command::Yaml(args): Command) -> Result<()> {
    let template = Source::read(&args.from)?;
    if args.list_variables {
        let names = variables::names(&template)?.into_iter().map(|name| format!("\n  - {name}"));
        return output::print(format!("Variables:{}", String::from_iter(names)));
    }
    let configured = args.config.or_else(default_config).map(|path| read_config(&path)).transpose()?;
    // As in clusterctl, the case in which a template spells a name does not matter.
    let lookup = |name: &str| {
        let name_in_capitals = name.to_uppercase();
        let from_environment = env::var(&name_in_capitals).or_else(|_| env::var(name)).ok();
        from_environment.or_else(|| configured.as_ref()?.get(&name_in_capitals).cloned())
    };
    let documents = variables::substitute(&template, lookup)?.values()?;
    if documents.is_empty() {
        bail!("there is no document in {}", template.name);
    }
    output::print_documents(&documents)
}

fn default_config() -> Option<PathBuf> {
    let in_home = |folder| Some(env::home_dir()?.join(folder));
    let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folders =
        [xdg.or_else(|| in_home(".config")).map(|base| base.join("cluster-api")), in_home(".cluster-api")];
    let files =
        folders.into_iter().flatten().flat_map(|f| ["clusterctl.yaml", "clusterctl.yml"].map(|n| f.join(n)));
    files.into_iter().find(|file| file.is_file())
}

/// The file's scalars by upper-case name. Its lists and maps configure other things.
fn read_config(path: &Path) -> Result<HashMap<String, String>> {
    let mut variables = HashMap::new();
    for document in Source::read(path)?.values()? {
        let Value::Object(settings) = document else {
            bail!("{}: expected lines of the form `NAME: value`", path.display());
        };
        variables.extend(settings.into_iter().filter_map(|(name, value)| match value {
            Value::String(text) => Some((name.to_uppercase(), text)),
            Value::Bool(_) | Value::Number(_) => Some((name.to_uppercase(), value.to_string())),
            _ => None,
        }));
    }
    Ok(variables)
}
