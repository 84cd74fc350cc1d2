//! The choice of a management cluster.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use keelwright_engine::KubeServer;
use keelwright_plane::Plane;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::management::Management;
use crate::output::{self, shell_word};

/// The flags of every command that talks to a management cluster.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Connection {
    /// The management cluster [default: the local plane if it runs, else KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The context within the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) kubeconfig_context: Option<String>,
    /// The namespace [default: that of the context]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    pub(crate) namespace: Option<String>,
}

impl Connection {
    /// Chooses a cluster. Unless `--kubeconfig` names it, says on stderr which.
    pub(crate) async fn config(&self) -> Result<Config> {
        self.config_telling(output::note).await
    }

    /// As [`config`](Self::config), with another way to say it.
    pub(crate) async fn config_telling(&self, tell: fn(String)) -> Result<Config> {
        if let Some(path) = &self.kubeconfig {
            return self.load_file(path).await;
        }
        if let Some(plane) = Plane::from_env().ok().filter(Plane::is_running) {
            tell(format!("Using the local plane in {}", plane.home().display()));
            return self.load_file(&plane.kubeconfig_path()).await;
        }
        let listed = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let in_home = env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists());
        let (config, origin) = if listed.is_some() {
            let merged = Kubeconfig::from_env().map(Option::unwrap_or_default);
            (self.load(merged).await.context("cannot use the files in KUBECONFIG")?, "KUBECONFIG".into())
        } else if let Some(path) = in_home {
            (self.load_file(&path).await?, path.display().to_string())
        } else if let Ok(config) = Config::incluster() {
            (self.adjust(config), "this pod's service account".into())
        } else {
            bail!(
                "the local plane is not running, and there is no kubeconfig; \
                 run `keelwright up` or `keelwright plane start`, or give --kubeconfig"
            );
        };
        tell(format!("Using {} from {origin}; the local plane is not running", config.cluster_url));
        Ok(config)
    }

    pub(crate) async fn connect(&self) -> Result<Management> {
        Management::connect(self.config().await?).await
    }

    /// Connects to `plane`, whatever else is configured.
    pub(crate) async fn connect_to(&self, plane: &Plane) -> Result<Management> {
        Management::connect(self.load_file(&plane.kubeconfig_path()).await?).await
    }

    /// The flags that choose the same cluster in another command, each after a space.
    pub(crate) fn choice_as_flags(&self) -> String {
        let file = self.kubeconfig.iter().map(|path| format!(" --kubeconfig {}", shell_word(path.display())));
        let context =
            self.kubeconfig_context.iter().map(|name| format!(" --kubeconfig-context {}", shell_word(name)));
        file.chain(context).collect()
    }

    async fn load_file(&self, path: &Path) -> Result<Config> {
        let config = self.load(Kubeconfig::read_from(path)).await;
        config.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    async fn load(&self, read: Result<Kubeconfig, KubeconfigError>) -> Result<Config> {
        let options = KubeConfigOptions { context: self.kubeconfig_context.clone(), ..Default::default() };
        match async { Config::from_custom_kubeconfig(read?, &options).await }.await {
            Ok(config) => Ok(self.adjust(config)),
            // The parser's own message quotes the file, keys and all.
            Err(KubeconfigError::Parse(_)) => bail!("it is not a valid kubeconfig"),
            Err(KubeconfigError::ReadConfig(cause, _)) => Err(cause.into()),
            Err(KubeconfigError::LoadContext(context)) => bail!("it has no context {context:?}"),
            Err(error) => Err(anyhow!("{error}")),
        }
    }

    fn adjust(&self, mut config: Config) -> Config {
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        KubeServer::adjust(config)
    }
}

/// Parses an object's name, which becomes part of URLs and file names.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let is_name = keelwright_api::naming::is_dns_subdomain(text);
    is_name.then(|| text.to_owned()).ok_or("a name has only lower-case letters, digits, `-` and `.`")
}
