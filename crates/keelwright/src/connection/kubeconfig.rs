//! Reading kubeconfigs, and asking their clusters what they serve.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use keelwright_api::cluster::Cluster;
use keelwright_client::KubeServer;
use keelwright_local_plane::Plane;
use keelwright_object::Resource;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::rule::Source;
use crate::management::explain;

const FIRST_ANSWER: Duration = Duration::from_secs(10);
/// The name of the local plane's entry among the clusters of its kubeconfig.
const PLANE_ENTRY: &str = "keelwright";

/// The cluster that kubectl would use.
pub(super) struct Configured {
    pub(super) source: Source,
    /// Where it is configured, within a sentence.
    pub(super) origin: String,
    pub(super) config: Result<Config>,
}

impl Configured {
    /// As for kubectl, a file that does not exist or has no current context names no cluster.
    pub(super) async fn find(context: Option<&str>) -> Option<Self> {
        let (source, origin, mut paths) = match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
            Some(paths) => (Source::Variable, "KUBECONFIG", env::split_paths(&paths).collect()),
            None => {
                let file = env::home_dir().map(|home| home.join(".kube/config"));
                (Source::Home, "~/.kube/config", file.into_iter().collect::<Vec<PathBuf>>())
            }
        };
        paths.retain(|path| !matches!(path.try_exists(), Ok(false)));
        if paths.is_empty() && source == Source::Home && context.is_none() {
            let config = Ok(KubeServer::adjust(Config::incluster().ok()?));
            return Some(Self { source: Source::Pod, origin: "this pod's service account".into(), config });
        }
        let merged =
            paths.iter().try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?));
        let lacks_context = |merged: &Kubeconfig| merged.current_context.as_deref().is_none_or(str::is_empty);
        if context.is_none() && merged.as_ref().is_ok_and(lacks_context) {
            return None;
        }
        let config = load(merged, context).await.with_context(|| format!("cannot use {origin}"));
        Some(Self { source, origin: origin.into(), config })
    }

    /// Whether it serves Cluster API, at any version.
    pub(super) async fn serves_cluster_api(&self) -> Result<bool> {
        let config = self.config.as_ref().map_err(|cause| anyhow!("{cause:#}"))?.clone();
        // Making a client may run a credential plugin, which blocks its thread for as long as it likes.
        let asking = tokio::spawn(async { Client::try_from(config)?.list_api_groups().await });
        let answer = tokio::time::timeout(FIRST_ANSWER, asking).await.context("no answer in time")??;
        let wanted = Resource::of::<Cluster>().group;
        Ok(answer.map_err(explain)?.groups.iter().any(|group| group.name == wanted))
    }
}

pub(super) async fn of_file(path: &Path, context: Option<&str>) -> Result<Config> {
    let config = load(Kubeconfig::read_from(path), context).await;
    config.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// Other tools add their clusters to the file that `KUBECONFIG` names, and make them current.
/// The plane's may be that file.
pub(super) async fn of_plane(plane: &Plane) -> Result<Config> {
    let path = plane.kubeconfig_path();
    let config = async {
        let file = Kubeconfig::read_from(&path).map_err(without_contents)?;
        let own = file
            .contexts
            .iter()
            .filter(|named| named.context.as_ref().is_some_and(|context| context.cluster == PLANE_ENTRY));
        let preferred = own.min_by_key(|named| file.current_context.as_ref() != Some(&named.name));
        let name = preferred.context("it has no context for the local plane")?.name.clone();
        load(Ok(file), Some(&name)).await
    };
    config.await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// Whether `config` leads to `plane`, from whichever file it came.
pub(super) async fn is_of_plane(config: &Config, plane: &Plane) -> bool {
    let is_same = |own: Config| own.cluster_url == config.cluster_url && own.root_cert == config.root_cert;
    plane.has_data() && of_plane(plane).await.is_ok_and(is_same)
}

async fn load(read: Result<Kubeconfig, KubeconfigError>, context: Option<&str>) -> Result<Config> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    match Config::from_custom_kubeconfig(read.map_err(without_contents)?, &options).await {
        Ok(config) => Ok(KubeServer::adjust(config)),
        Err(KubeconfigError::LoadContext(context)) => bail!("it has no context {context:?}"),
        Err(error) => Err(without_contents(error)),
    }
}

fn without_contents(error: KubeconfigError) -> anyhow::Error {
    match error {
        // The parser's own message quotes the file, keys and all.
        KubeconfigError::Parse(_) => anyhow!("it is not a valid kubeconfig"),
        KubeconfigError::ReadConfig(cause, _) => cause.into(),
        other => anyhow!("{other}"),
    }
}
