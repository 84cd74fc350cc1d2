//! The choice of a management cluster: its flags, the facts that the [`rule`] needs, and what comes of it.

mod kubeconfig;
mod rule;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use keelwright_local_plane::Plane;
use kube::Config;

use self::kubeconfig::Configured;
pub(crate) use self::rule::Purpose;
use self::rule::{Cluster, Decision, Facts, Flag};
use crate::management::Management;
use crate::output::{self, shell_word};

/// The flags of every command that talks to a management cluster.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Connection {
    /// The management cluster [default: the local plane or that of KUBECONFIG, unless it could be either]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The context within that file, or else within KUBECONFIG or ~/.kube/config [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub(crate) kubeconfig_context: Option<String>,
    /// Use the local plane, whatever KUBECONFIG names
    #[arg(long, conflicts_with_all = ["kubeconfig", "kubeconfig_context"])]
    pub(crate) local: bool,
    /// The namespace [default: that of the context]
    #[arg(short, long, value_name = "NAME", value_parser = name)]
    pub(crate) namespace: Option<String>,
    /// Whether the flags are spelled `--to-kubeconfig` and `--to-kubeconfig-context`.
    #[arg(skip)]
    pub(crate) is_destination: bool,
}

pub(crate) enum Choice {
    /// The plane need not exist yet, nor run.
    Local { plane: Plane, namespace: Option<String> },
    /// `origin` says where the cluster is configured, unless `--kubeconfig` names it.
    Other { config: Box<Config>, origin: Option<String> },
}

/// There is no management cluster at all, which some commands can do without.
#[derive(Debug)]
pub(crate) struct NoManagementCluster(String);

impl fmt::Display for NoManagementCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NoManagementCluster {}

impl Connection {
    pub(crate) fn local() -> Self {
        Self { local: true, ..Self::default() }
    }

    pub(crate) async fn connect(&self) -> Result<Management> {
        self.choose(Purpose::Other).await?.announced(output::note).connect().await
    }

    /// The flags that choose the same cluster in another command, each after a space.
    pub(crate) fn choice_as_flags(&self) -> String {
        let file = self.kubeconfig.iter().map(|path| format!(" --kubeconfig {}", shell_word(path.display())));
        let context =
            self.kubeconfig_context.iter().map(|name| format!(" --kubeconfig-context {}", shell_word(name)));
        file.chain(context).chain(self.local.then(|| " --local".to_owned())).collect()
    }

    pub(crate) async fn choose(&self, purpose: Purpose) -> Result<Choice> {
        let flag = if self.kubeconfig.is_some() || self.kubeconfig_context.is_some() {
            Some(Flag::Kubeconfig)
        } else {
            self.local.then_some(Flag::Local)
        };
        let plane = Plane::from_env();
        let has_local_plane = plane.as_ref().is_ok_and(Plane::has_data);
        let configured = if flag.is_none() { Configured::find(None).await } else { None };
        let config = configured.as_ref().and_then(|configured| configured.config.as_ref().ok());
        let mut cluster = match (config, &plane) {
            (Some(config), Ok(plane)) if kubeconfig::is_of_plane(config, plane).await => Cluster::LocalPlane,
            _ => Cluster::NotAsked,
        };
        let decide = |cluster| {
            let configured = configured.as_ref().map(|configured| (configured.source, cluster));
            rule::decide(Facts { flag, purpose, has_local_plane, configured })
        };
        let mut finding = "there is no kubeconfig".to_owned();
        if let (Decision::Ask, Some(configured)) = (decide(cluster), &configured) {
            (cluster, finding) = ask(configured).await;
        }
        let by_file = if self.is_destination { "--to-kubeconfig" } else { "--kubeconfig" };
        match decide(cluster) {
            Decision::Named => self.named().await,
            Decision::Local => {
                let of_context = match config {
                    Some(config) if cluster == Cluster::LocalPlane => Some(config.default_namespace.clone()),
                    _ => None,
                };
                Ok(Choice::Local { plane: plane?, namespace: self.namespace.clone().or(of_context) })
            }
            Decision::Configured => {
                let Configured { config, origin, .. } = configured.context(finding)?;
                Ok(self.other(config?, Some(origin)))
            }
            Decision::Ambiguous | Decision::Ask => {
                let local = if has_local_plane { "there is a" } else { "`keelwright up` would make a" };
                bail!(
                    "cannot tell which management cluster you mean: {local} local plane in {}, and {finding}; \
                     give --local for the one, or {by_file} FILE or {by_file}-context NAME for the other",
                    plane?.home().display()
                )
            }
            Decision::Nothing => bail!(NoManagementCluster(format!(
                "the local plane is not running and has never been started, and {finding}; \
                 run `keelwright up` or `keelwright plane start`, or give {by_file}"
            ))),
        }
    }

    async fn named(&self) -> Result<Choice> {
        let context = self.kubeconfig_context.as_deref();
        if let Some(path) = &self.kubeconfig {
            return Ok(self.other(kubeconfig::of_file(path, context).await?, None));
        }
        let Configured { config, origin, .. } =
            Configured::find(context).await.context("there is no kubeconfig")?;
        Ok(self.other(config?, Some(origin)))
    }

    fn other(&self, mut config: Config, origin: Option<String>) -> Choice {
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Choice::Other { config: config.into(), origin }
    }
}

/// What the cluster serves, and a clause that says so.
async fn ask(configured: &Configured) -> (Cluster, String) {
    let (cluster, verdict) = match configured.serves_cluster_api().await {
        Ok(true) => (Cluster::ServesClusterApi, "serves Cluster API".into()),
        Ok(false) => (Cluster::LacksClusterApi, "does not serve Cluster API".into()),
        Err(cause) => (Cluster::Unknown, format!("cannot be asked what it serves ({cause})")),
    };
    let address = configured.config.as_ref().map_or("a cluster".into(), address);
    (cluster, format!("{} names {address}, which {verdict}", configured.origin))
}

impl Choice {
    /// Says which cluster it is, unless `--kubeconfig` named it.
    pub(crate) fn announced(self, tell: fn(String)) -> Self {
        match &self {
            Self::Local { plane, .. } if plane.is_running() => tell(format!("Using {self}")),
            Self::Other { origin: Some(origin), .. } => tell(format!("Using {self}, from {origin}")),
            _ => {}
        }
        self
    }

    /// Fails for a local plane that is stopped: no other cluster stands in for it.
    pub(crate) async fn config(&self) -> Result<Config> {
        match self {
            Self::Other { config, .. } => Ok((**config).clone()),
            Self::Local { plane, namespace } => {
                ensure!(
                    plane.is_running(),
                    "{self} is not running; run `keelwright plane start`, or choose another cluster with --kubeconfig"
                );
                let mut config = kubeconfig::of_plane(plane).await?;
                config.default_namespace = namespace.clone().unwrap_or(config.default_namespace);
                Ok(config)
            }
        }
    }

    /// The namespace of whatever names none. No cluster is asked.
    pub(crate) async fn namespace(&self) -> String {
        match self {
            Self::Other { config, .. } => config.default_namespace.clone(),
            Self::Local { namespace: Some(namespace), .. } => namespace.clone(),
            Self::Local { plane, .. } => {
                kubeconfig::of_plane(plane).await.map_or("default".into(), |config| config.default_namespace)
            }
        }
    }

    pub(crate) async fn connect(&self) -> Result<Management> {
        Management::connect(self.config().await?, self.to_string(), self.plane().await).await
    }

    /// The local plane, if that is the cluster, however it was named.
    pub(crate) async fn plane(&self) -> Option<Plane> {
        match (self, Plane::from_env()) {
            (Self::Local { plane, .. }, _) => Some(plane.clone()),
            (Self::Other { config, .. }, Ok(plane)) if kubeconfig::is_of_plane(config, &plane).await => {
                Some(plane)
            }
            _ => None,
        }
    }
}

/// Its name within a sentence.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local { plane, .. } => write!(f, "the local plane in {}", plane.home().display()),
            Self::Other { config, .. } => write!(f, "the management cluster at {}", address(config)),
        }
    }
}

fn address(config: &Config) -> String {
    config.cluster_url.to_string().trim_end_matches('/').to_owned()
}

/// Parses an object's name, which becomes part of URLs and file names.
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let is_name = keelwright_api::naming::is_dns_subdomain(text);
    is_name.then(|| text.to_owned()).ok_or("a name has only lower-case letters, digits, `-` and `.`")
}
