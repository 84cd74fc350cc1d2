//! `host add`. All machines are checked before any is changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::hosts::{Host, HostCheck, HostSpec, SshServer};
use keelwright_api::naming;
use keelwright_client::{Part, Scope};
use keelwright_object::json::{merge_patch, to_json};
use keelwright_object::{ApiObject, Kind, Resource};
use keelwright_provider_hosts::ssh::OverSsh;
use keelwright_provider_hosts::{Remote, Report, checks, login};
use keelwright_ssh::{DEFAULT_PORT, HostKey, Identity, Login, Server, Session};

use super::destination::Destination;
use super::trust::Trust;
use crate::commands::plane::LaunchFlags;
use crate::connection::{self, Choice, Connection, Purpose};
use crate::management::Management;
use crate::output::{self, Consent};

/// sshd drops some connections once ten wait for their login, and a bastion sees them all.
const AT_ONCE: usize = 8;
const REPORT_TIMEOUT: Duration = Duration::from_secs(60);
const REPORT_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(mut_arg("yes", |flag| flag.help("Trust host keys that are not in known_hosts, without asking")))]
pub(crate) struct Args {
    /// The machines. The user must be root, or be allowed sudo without a password
    #[arg(required = true, value_name = "USER@ADDRESS[:PORT]", value_parser = Destination::parse)]
    machines: Vec<Destination>,
    /// Your private key, which is used once and not stored [default: the keys of ssh-agent]
    #[arg(short, long, value_name = "FILE")]
    identity_file: Option<PathBuf>,
    /// An SSH server through which the machines are reached
    #[arg(long, value_name = "USER@ADDRESS[:PORT]", value_parser = Destination::parse)]
    bastion: Option<Destination>,
    /// Where their host keys are [default: ~/.ssh/known_hosts and /etc/ssh/ssh_known_hosts]
    #[arg(long, value_name = "FILE", env = "KEELWRIGHT_KNOWN_HOSTS")]
    known_hosts: Option<PathBuf>,
    /// The name of the Host and its Node, for one machine [default: its hostname]
    #[arg(long, value_parser = connection::name)]
    name: Option<String>,
    /// The address by which other nodes reach it, for one machine [default: the one at which SSH arrives]
    #[arg(long, value_name = "IP")]
    node_address: Option<std::net::IpAddr>,
    /// A label for hostSelector to go by; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// The rack or site that they are in
    #[arg(long, value_name = "NAME", value_parser = connection::name)]
    failure_domain: Option<String>,
    /// Checks that they need not pass: Cgroups, Clock, Disk, Memory, Ports or Swap
    #[arg(long = "ignore-check", value_name = "LIST", value_delimiter = ',', value_parser = check)]
    ignored_checks: Vec<HostCheck>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    connection: Connection,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .split_once('=')
        .filter(|(key, value)| naming::is_label_key(key) && naming::is_label_value(value));
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("write a valid label, as KEY=VALUE")
}

fn check(text: &str) -> Result<HostCheck, serde_json::Error> {
    serde_json::from_value(text.into())
}

/// A machine that has passed the checks.
struct Candidate {
    login: Login,
    stored: Option<Host>,
    host: Host,
    report: Report,
}

struct Adding<'a> {
    args: &'a Args,
    management: Management,
    hosts: Vec<Host>,
    identity: Identity,
    trust: Trust<'a>,
    ssh: OverSsh,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let is_for_one = args.name.is_some() || args.node_address.is_some();
    ensure!(!is_for_one || args.machines.len() == 1, "--name and --node-address are for one machine");
    let identity = match &args.identity_file {
        Some(file) => {
            let text = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            Identity::of_file(&String::from_utf8_lossy(&text))
                .with_context(|| format!("cannot use {}", file.display()))?
        }
        None => Identity::Agent(None),
    };
    let trust = Trust::read(args.known_hosts.as_deref(), &args.consent)?;
    let choice = args.connection.choose(Purpose::Manifests).await?;
    let management = match &choice {
        Choice::Local { plane, .. } => {
            args.launch.start(plane, true).await?;
            choice.connect().await?
        }
        Choice::Other { .. } => choice.announced(output::note).connect().await?,
    };
    let scope = Scope { namespace: Some(management.namespace().into()), ..Scope::default() };
    let (hosts, _) = management.list(&Resource::of::<Host>(), &scope).await?;
    let hosts = hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
    let adding = Adding { args: &args, management, hosts, identity, trust, ssh: OverSsh::default() };

    let candidates =
        adding.check_all().await.map_err(|problems| anyhow!("nothing was changed\n{problems}"))?;
    let added = stream::iter(&candidates).map(|candidate| adding.add(candidate)).buffered(AT_ONCE);
    all(added.collect().await).map_err(|problems| {
        anyhow!("some machines were not added; repeat the command for them\n{problems}")
    })?;
    Ok(())
}

/// All values, or a line for each error.
fn all<T>(outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
    let problems: Vec<_> =
        outcomes.iter().filter_map(|outcome| Some(format!("  {:#}", outcome.as_ref().err()?))).collect();
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    outcomes.into_iter().collect()
}

fn described(Server { address, port, user, host_key }: &Server) -> SshServer {
    let port = (*port != DEFAULT_PORT).then_some((*port).into());
    SshServer { address: address.clone(), user: user.clone(), host_key: host_key.to_string(), port }
}

fn is_at(server: &SshServer, destination: &Destination) -> bool {
    server.address == destination.address
        && server.port.unwrap_or(DEFAULT_PORT.into()) == i32::from(destination.port)
}

fn has_key(host: &Host, key: &HostKey) -> bool {
    HostKey::parse(&host.spec.ssh.host_key).is_ok_and(|stored| stored == *key)
}

impl Adding<'_> {
    async fn check_all(&self) -> Result<Vec<Candidate>> {
        let mut bastion = None;
        if let Some(destination) = &self.args.bastion {
            let stored = self
                .hosts
                .iter()
                .filter_map(|host| host.spec.bastion.as_ref())
                .find(|known| is_at(known, destination));
            let server = self
                .trust
                .server(destination, None, stored.and_then(|known| HostKey::parse(&known.host_key).ok()))
                .await?;
            let session = Session::open(&Login {
                server: server.clone(),
                bastion: None,
                identity: self.identity.clone(),
            })
            .await?;
            bastion = Some((server, session));
        }
        let checked = stream::iter(&self.args.machines).map(|machine| self.check(machine, bastion.as_ref()));
        let candidates = all(checked.buffered(AT_ONCE).collect().await)?;

        let mut names: BTreeMap<&str, &str> = BTreeMap::new();
        let others =
            self.hosts.iter().filter(|host| candidates.iter().all(|one| one.stored.as_ref() != Some(*host)));
        for host in others.chain(candidates.iter().map(|candidate| &candidate.host)) {
            let address = &host.spec.ssh.address;
            if let Some(other) = names.insert(host.name(), address) {
                bail!(
                    "  {other} and {address} would both be Host {0}. If they are two machines, give one another --name. \
                     If the Host has a new address, port or bastion, give --name {0}",
                    host.name()
                );
            }
        }
        Ok(candidates)
    }

    async fn check(&self, machine: &Destination, bastion: Option<&(Server, Session)>) -> Result<Candidate> {
        let via = |host: &Host| host.spec.bastion.as_ref().map(|known| known.address.clone());
        let is_same = |host: &&Host| {
            is_at(&host.spec.ssh, machine) && via(host) == bastion.map(|(server, _)| server.address.clone())
        };
        let stored = self.hosts.iter().find(is_same).cloned();
        let stored_key = stored.as_ref().and_then(|host| HostKey::parse(&host.spec.ssh.host_key).ok());
        let server = self.trust.server(machine, bastion.map(|(_, session)| session), stored_key).await?;
        let has_moved =
            |host: &&Host| self.args.name.as_deref() == Some(host.name()) && has_key(host, &server.host_key);
        let stored = stored.or_else(|| self.hosts.iter().find(has_moved).cloned());
        let login = Login {
            server,
            bastion: bastion.map(|(server, _)| server.clone()),
            identity: self.identity.clone(),
        };
        let report = self.ssh.inspect(&login).await?;

        let mut host = stored.clone().unwrap_or_else(|| {
            let name = self.args.name.clone().unwrap_or_else(|| report.hostname.to_lowercase());
            let mut host = Host::new(
                &name,
                HostSpec { ssh_key_secret_name: format!("{name}-ssh-key"), ..HostSpec::default() },
            );
            host.metadata.namespace = Some(self.management.namespace().into());
            host
        });
        let name = host.name().to_owned();
        ensure!(
            self.args.name.as_ref().is_none_or(|wanted| *wanted == name),
            "{machine} is Host {name} already"
        );
        ensure!(
            naming::is_dns_subdomain(&name) && naming::is_label_value(&name),
            "{machine}: {name:?} cannot name a Node; give --name"
        );
        self.configure(&mut host, &login);
        let is_occupied = checks::occupant(&report).is_some();
        let problems = if is_occupied { Vec::new() } else { checks::problems(&host.spec, &report) };
        ensure!(problems.is_empty(), "{machine} cannot be used, because {}", problems.join(", and "));
        if stored.is_none()
            && let Some(twin) = self.host_of(&login, &report).await?
        {
            bail!("{machine} is Host {twin} already. To change that Host's address, give --name {twin}");
        }
        Ok(Candidate { login, stored, host, report })
    }

    /// The Host that reaches the same machine by another address or name. Clones may share their host key.
    async fn host_of(&self, login: &Login, report: &Report) -> Result<Option<&str>> {
        for host in self.hosts.iter().filter(|host| has_key(host, &login.server.host_key)) {
            let key = self.management.key(&host.spec.ssh_key_secret_name);
            let secret = self.management.get(&Resource::of::<Secret>(), &key).await?;
            let secret: Option<Secret> = secret.map(|secret| secret.parse()).transpose()?;
            if let Ok(login) = login::of(&host.spec, secret.as_ref())
                && let Ok(other) = self.ssh.inspect(&login).await
                && (&other.machine_id, &other.addresses) == (&report.machine_id, &report.addresses)
            {
                return Ok(Some(host.name()));
            }
        }
        Ok(None)
    }

    /// What the flags leave out stays as it is.
    fn configure(&self, host: &mut Host, login: &Login) {
        let Args { labels, node_address, failure_domain, ignored_checks, .. } = self.args;
        labels.iter().for_each(|(key, value)| host.set_label(key, value));
        let spec = &mut host.spec;
        spec.ssh = described(&login.server);
        spec.bastion = login.bastion.as_ref().map(described);
        spec.node_address = node_address.map(|address| address.to_string()).or(spec.node_address.take());
        spec.failure_domain = failure_domain.clone().or(spec.failure_domain.take());
        spec.ignored_checks.extend(ignored_checks);
        spec.ignored_checks.sort();
        spec.ignored_checks.dedup();
    }

    /// The key is stored before it is installed, so that a repeated command leaves no second one on the machine.
    async fn add(&self, Candidate { login, stored, host, report }: &Candidate) -> Result<()> {
        let key = self.management.key(&host.spec.ssh_key_secret_name);
        let secret = match self.management.get(&Resource::of::<Secret>(), &key).await? {
            Some(secret) => secret.parse()?,
            None => self.store(None, &login::generate_secret(host)?).await?,
        };
        let pair = login::key_pair(&secret).with_context(|| format!("cannot use Secret {key}"))?;
        self.ssh.authorize(login, &pair, &host.key().to_string()).await?;
        let own = Login { identity: Identity::Key(pair), ..login.clone() };
        self.ssh
            .inspect(&own)
            .await
            .context("the key that was added to ~/.ssh/authorized_keys has no effect")?;

        let host = self.store(stored.as_ref(), host).await?;
        let is_reported = tokio::time::timeout(REPORT_TIMEOUT, self.report_on(&host)).await;
        is_reported
            .with_context(|| format!("Host {} is stored, but no controller has reached it", host.name()))??;
        let verb = if stored.is_some() { "updated" } else { "added" };
        let remark = checks::occupant(report)
            .filter(|_| stored.is_none())
            .map(|why| format!(" It is not available for a new cluster, because {why}. `keelwright import cluster` takes a running one over."));
        output::print(format_args!(
            "Host {} is {verb}, with a key of its own in Secret {}.{}",
            host.name(),
            key.name,
            remark.unwrap_or_default()
        ))
    }

    /// Waits until the controllers have reached the machine too.
    async fn report_on(&self, host: &Host) -> Result<()> {
        loop {
            let now: Host = self.management.require(&host.resource(), &host.key()).await?.parse()?;
            let status = now.status.unwrap_or_default();
            if status.conditions.is_true("Paused")
                || (status.observed_generation >= host.metadata.generation && status.phase.is_some())
            {
                return Ok(());
            }
            tokio::time::sleep(REPORT_POLL).await;
        }
    }

    async fn store<K: Kind>(&self, old: Option<&K>, new: &K) -> Result<K> {
        let (server, resource, json) = (&self.management.server, new.resource(), to_json(new));
        let stored = match old.map(|old| merge_patch(&to_json(old), &json)) {
            None => server.create(&resource, &json).await,
            Some(Some(patch)) => server.patch(&resource, &new.key(), Part::Main, &patch).await,
            Some(None) => Ok(json),
        };
        Ok(serde_json::from_value(
            stored.with_context(|| format!("cannot store {} {}", resource.kind, new.key()))?,
        )?)
    }
}
