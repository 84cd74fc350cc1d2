//! `generate cluster`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use keelwright_api::version::KubernetesVersion;
use keelwright_manifest::Source;
use keelwright_object::Resource;
use serde_json::Value;

use super::settings::Settings;
use super::{TemplateFlags, fill, list_variables, template};
use crate::connection::{self, Connection, NoManagementCluster, Purpose};
use crate::{files, output};

/// Kinds without a namespace that turn up in cluster templates. The API server drops the namespace of any other.
const GLOBAL_KINDS: [&str; 10] = [
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "GlobalInClusterIPPool",
    "GlobalInClusterPrefixPool",
    "MutatingWebhookConfiguration",
    "OpenStackClusterIdentity",
    "PriorityClass",
    "StorageClass",
    "ValidatingWebhookConfiguration",
];

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.visible_alias("target-namespace")))]
pub(crate) struct Args {
    #[arg(value_parser = connection::name)]
    name: String,
    /// docker, hosts, in-memory, openstack, or a provider with a folder in the configuration file
    #[arg(short, long, value_name = "NAME[:VERSION]", default_value = "docker", group = "source")]
    infrastructure: String,
    /// Another of that provider's templates
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["from", "from_config_map"])]
    flavor: Option<String>,
    /// A template of your own; `-` is standard input
    #[arg(long, value_name = "FILE", group = "source")]
    from: Option<PathBuf>,
    /// A ConfigMap in the management cluster that holds the template
    #[arg(long, value_name = "NAME", value_parser = connection::name, group = "source")]
    from_config_map: Option<String>,
    /// That ConfigMap's namespace [default: that of the context]
    #[arg(long, value_name = "NAME", value_parser = connection::name, requires = "from_config_map")]
    from_config_map_namespace: Option<String>,
    /// The template's key in that ConfigMap
    #[arg(long, value_name = "KEY", default_value = "template", requires = "from_config_map")]
    from_config_map_key: String,
    /// Sets KUBERNETES_VERSION
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Sets CONTROL_PLANE_MACHINE_COUNT [default: that variable, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    control_plane_machine_count: Option<u32>,
    /// Sets WORKER_MACHINE_COUNT [default: that variable, or 0]
    #[arg(long, value_name = "N")]
    worker_machine_count: Option<u32>,
    /// Write to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    write_to: Option<PathBuf>,
    #[command(flatten)]
    filling: TemplateFlags,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let mut settings = Settings::read(args.filling.config.clone())?;
    let template = match (&args.from, &args.from_config_map) {
        (Some(path), _) => Source::read(path)?,
        (_, Some(name)) => args.template_in(name).await?,
        _ => template::of_provider(&args.infrastructure, args.flavor.as_deref(), &settings)?,
    };
    if args.filling.list_variables {
        return list_variables(&template);
    }
    let namespace = args.namespace().await?;
    settings.set("CLUSTER_NAME", &args.name);
    settings.set("NAMESPACE", &namespace);
    if let Some(version) = &args.kubernetes_version {
        let version = format!("v{}", version.trim_start_matches('v'));
        KubernetesVersion::parse(&version).context("--kubernetes-version")?;
        settings.set("KUBERNETES_VERSION", version);
    }
    for (name, given, least) in [
        ("CONTROL_PLANE_MACHINE_COUNT", args.control_plane_machine_count, 1),
        ("WORKER_MACHINE_COUNT", args.worker_machine_count, 0),
    ] {
        let count =
            given.or_else(|| settings.variable(name).map_or(Some(least), |text| text.trim().parse().ok()));
        let count = count.filter(|count| *count >= least);
        settings
            .set(name, count.with_context(|| format!("{name} must be a whole number, at least {least}"))?);
    }
    let mut documents = fill(&template, &settings)?;
    documents.iter_mut().for_each(|document| place(document, &namespace));
    match args.write_to.as_deref().filter(|path| *path != "-") {
        Some(path) => save(path, &documents).with_context(|| format!("cannot write {}", path.display())),
        None => output::print_documents(&documents),
    }
}

impl Args {
    /// Manifests can be made before there is any management cluster.
    async fn namespace(&self) -> Result<String> {
        if let Some(namespace) = &self.connection.namespace {
            return Ok(namespace.clone());
        }
        match self.connection.choose(Purpose::Other).await {
            Ok(choice) => Ok(choice.namespace().await),
            Err(error) if error.is::<NoManagementCluster>() => Ok("default".into()),
            Err(error) => {
                Err(error.context("the namespace is that of the management cluster, unless -n gives it"))
            }
        }
    }

    async fn template_in(&self, name: &str) -> Result<Source> {
        let namespace = self.from_config_map_namespace.clone();
        let management = Connection { namespace, ..self.connection.clone() }.connect().await?;
        let (key, entry) = (management.key(name), &self.from_config_map_key);
        let map = management.get(&Resource::of::<ConfigMap>(), &key).await?;
        let text = map.as_ref().and_then(|map| map.body["data"][entry].as_str());
        let text = text.with_context(|| format!("there is no ConfigMap {key} with the key {entry}"))?;
        Ok(Source { name: format!("ConfigMap {key}"), text: text.into() })
    }
}

fn place(document: &mut Value, namespace: &str) {
    let field = match document["kind"].as_str().unwrap_or_default() {
        "Namespace" => "name",
        kind if GLOBAL_KINDS.contains(&kind) => return,
        _ => "namespace",
    };
    if let Some(metadata) = document.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.insert(field.into(), namespace.into());
    }
}

/// Templates often hold credentials.
fn save(path: &Path, documents: &[Value]) -> Result<()> {
    Ok(files::replace(path, output::documents(documents)?.as_bytes())?)
}
