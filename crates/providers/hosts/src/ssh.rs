//! Real hosts: which script does what, and what it is given.

use std::io;
use std::net::Ipv4Addr;

use async_trait::async_trait;
use jiff::Timestamp;
use keelwright_ssh::{Error, KeyPair, Login, Pool, Script, Server, User};
use shell_words::quote;
use tokio::io::{AsyncRead, empty};

use crate::action::{Action, Change};
use crate::remote::{AddressUse, Remote};
use crate::report::Report;
use crate::software::{self, Artifact, Release, SourceError};
use crate::step::{Settings, Step, Task};

macro_rules! scripts {
    ($($name:literal),+) => { concat!($(include_str!(concat!("../scripts/", $name, ".sh"))),+) };
}

const CLEAN: &str = scripts!("common", "clean");

#[derive(Default)]
pub struct OverSsh(Pool);

impl OverSsh {
    /// Runs a script as root.
    pub async fn run(
        &self,
        login: &Login,
        text: &str,
        arguments: &[&str],
        input: impl AsyncRead + Send + Unpin,
    ) -> Result<String, Error> {
        self.0.run(login, &Script { user: User::Root, text, arguments }, input).await
    }

    /// Lets the key in, on the host and on any bastion. There it may do nothing but pass on to the host.
    pub async fn authorize(&self, login: &Login, key: &KeyPair, label: &str) -> Result<(), Error> {
        let Server { address, port, .. } = &login.server;
        let address = if address.contains(':') { format!("[{address}]") } else { address.clone() };
        let line = format!("{} keelwright:{label}", key.public_text());
        if let Some(bastion) = bastion_of(login) {
            let line =
                format!(r#"restrict,port-forwarding,permitopen="{address}:{port}",command="false" {line}"#);
            self.edit_keys(&bastion, scripts!("authorize"), &line).await?;
        }
        self.edit_keys(login, scripts!("authorize"), &format!("restrict {line}")).await
    }

    /// Takes the login's own key off the host, if [`authorize`](Self::authorize) has put it there.
    pub async fn revoke(&self, login: &Login, key: &KeyPair) -> Result<(), Error> {
        self.edit_keys(login, scripts!("revoke"), &key.public_text()).await
    }

    async fn edit_keys(&self, login: &Login, text: &str, argument: &str) -> Result<(), Error> {
        self.0
            .run(login, &Script { user: User::LoggedIn, text, arguments: &[argument] }, empty())
            .await
            .map(drop)
    }

    async fn change(
        &self,
        Action { login, owner, change }: &Action,
    ) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
        Ok(match change {
            Change::Take { name, is_imported } => {
                let sort = if *is_imported { "imported" } else { "empty" };
                self.run(login, scripts!("common", "take"), &[owner, name, sort], CLEAN.as_bytes()).await?
            }
            Change::Upload(Artifact { url, sha256, .. }) => {
                let file = software::open(url).await?;
                self.run(login, scripts!("common", "upload"), &[owner, sha256], file).await?
            }
            Change::Start(step) => {
                let (serial, archive) = (step.serial.to_string(), archive(step)?);
                self.run(login, scripts!("common", "start"), &[owner, &serial], &archive[..]).await?
            }
        })
    }
}

fn bastion_of(login: &Login) -> Option<Login> {
    Some(Login { server: login.bastion.clone()?, bastion: None, identity: login.identity.clone() })
}

#[async_trait]
impl Remote for OverSsh {
    async fn inspect(&self, login: &Login) -> Result<Report, Error> {
        Ok(Report::parse(
            &self.run(login, scripts!("common", "inspect"), &[], empty()).await?,
            Timestamp::now(),
        ))
    }

    async fn probe(&self, login: &Login, address: Ipv4Addr) -> Result<AddressUse, Error> {
        Ok(
            match self.run(login, scripts!("common", "probe"), &[&address.to_string()], empty()).await?.trim()
            {
                "free" => AddressUse::Free,
                "distant" => AddressUse::Distant,
                _ => AddressUse::Used,
            },
        )
    }

    async fn resolve(&self, release: &Release) -> Result<Vec<Artifact>, SourceError> {
        release.resolve().await
    }

    async fn perform(&self, action: Action) -> Result<(), keelwright_engine::Error> {
        let outcome = self.change(&action).await;
        outcome
            .map(drop)
            .map_err(|cause| keelwright_engine::Error::other(format!("cannot {action}: {cause}")))
    }
}

/// The folder of a step, as `start.sh` unpacks it.
fn archive(step: &Step) -> io::Result<Vec<u8>> {
    let settings = format!("{}{}", scripts!("common"), variables(&step.settings));
    let script = match step.task {
        Task::Bootstrap => format!("{settings}{}", scripts!("software", "bootstrap")),
        Task::Update(_) => format!("{settings}{}", scripts!("software", "update")),
        Task::Clean => CLEAN.to_owned(),
        Task::Unknown => return Err(io::Error::other("the task is unknown")),
    };
    let task = format!("{} {}\n", step.attempt, step.task);
    let own = [
        ("task", &*task),
        ("run", scripts!("run")),
        ("script", &script),
        ("settings", &settings),
        ("virtual-ip", scripts!("virtual-ip")),
        ("pod-network", scripts!("pod-network")),
    ];
    let own = own.map(|(name, text)| (name.to_owned(), text.as_bytes()));
    let of_bootstrap =
        step.bootstrap.iter().map(|(name, content)| (format!("bootstrap/{name}"), &content[..]));
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in own.into_iter().chain(of_bootstrap) {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, content)?;
    }
    archive.into_inner()
}

fn variables(settings: &Settings) -> String {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let plain = [
        ("version", settings.version.clone()),
        ("image_repository", text(settings.image_repository.as_ref())),
        ("patches", text(settings.patches.as_ref())),
        ("node_name", settings.node_name.clone()),
        ("node_address", text(settings.node_address)),
        ("starts_cluster", text(settings.starts_cluster.then_some("yes"))),
        ("virtual_ip", text(settings.virtual_ip.map(|(address, _)| address))),
        ("api_port", text(settings.virtual_ip.map(|(_, port)| port))),
        ("pod_range", text(settings.pod_range.as_ref())),
    ];
    let plain: String = plain.iter().map(|(name, value)| format!("{name}={}\n", quote(value))).collect();
    let files: String =
        settings.files.iter().map(|(name, digest)| format!(" [{name}]={}", quote(digest))).collect();
    format!(
        "{plain}declare -A files=({files})\nwritten_files=({})\n",
        shell_words::join(&settings.written_files)
    )
}
