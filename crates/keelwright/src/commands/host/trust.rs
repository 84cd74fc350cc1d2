//! Which host keys are accepted: those in `known_hosts`, those of existing Hosts, and those that the user confirms.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use keelwright_ssh::{HostKey, KnownHosts, Server, Session};
use tokio::sync::Mutex;

use super::destination::Destination;
use crate::output::{self, Consent};

const SYSTEM_FILE: &str = "/etc/ssh/ssh_known_hosts";

pub(super) struct Trust<'a> {
    known: KnownHosts,
    /// Locked for each question, so that one is asked at a time.
    consent: Mutex<&'a Consent>,
}

impl<'a> Trust<'a> {
    pub(super) fn read(file: Option<&Path>, consent: &'a Consent) -> Result<Self> {
        let text = match file {
            Some(file) => std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?,
            None => {
                let usual = std::env::home_dir()
                    .map(|home| home.join(".ssh/known_hosts"))
                    .into_iter()
                    .chain([PathBuf::from(SYSTEM_FILE)]);
                usual.filter_map(|file| std::fs::read(file).ok()).collect::<Vec<_>>().join(&b'\n')
            }
        };
        Ok(Self { known: KnownHosts::parse(&String::from_utf8_lossy(&text)), consent: Mutex::new(consent) })
    }

    /// The server with the key that it shows, if that can be trusted. `stored` is the key of its Host, if it has one.
    pub(super) async fn server(
        &self,
        destination: &Destination,
        bastion: Option<&Session>,
        stored: Option<HostKey>,
    ) -> Result<Server> {
        let Destination { user, address, port } = destination.clone();
        let listed = self.known.keys_of(&address, port);
        let likely: Vec<_> = stored.iter().chain(&listed).cloned().collect();
        let host_key = Session::host_key((&address, port), bastion, &likely).await?;
        let fingerprint = host_key.fingerprint();
        ensure!(
            !self.known.revokes(&host_key),
            "{destination} has the host key {fingerprint}, which known_hosts revokes"
        );
        match (likely.contains(&host_key), listed.first(), stored) {
            (true, ..) => {}
            (false, Some(expected), _) => bail!(
                "{destination} has the host key {fingerprint}, and known_hosts says {}. If you have changed that key \
                 yourself, correct known_hosts",
                expected.fingerprint()
            ),
            // --yes must not accept a change.
            (false, None, Some(expected)) => bail!(
                "{destination} has the host key {fingerprint}, and its Host says {}. If you have changed that key \
                 yourself, add the new one to known_hosts",
                expected.fingerprint()
            ),
            (false, None, None) => {
                let action =
                    format!("trust the host key {fingerprint} of {destination}, which is not in known_hosts");
                self.consent.lock().await.obtain(&action).await?;
                output::note(format_args!("Trusting the host key {fingerprint} of {destination}"));
            }
        }
        Ok(Server { address, port, user, host_key })
    }
}
