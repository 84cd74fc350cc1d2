//! The way to the hosts and to the source of their programs, and the questions that planners ask through it.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;

use async_trait::async_trait;
use keelwright_engine::{Caller, Endpoint, Error, Question, Wait};
use keelwright_ssh::Login;

use crate::action::Action;
use crate::report::Report;
use crate::software::{Artifact, Release, SourceError};
use crate::{login, reasons};

#[async_trait]
pub trait Remote: Send + Sync {
    async fn inspect(&self, login: &Login) -> Result<Report, keelwright_ssh::Error>;
    async fn probe(&self, login: &Login, address: Ipv4Addr) -> Result<AddressUse, keelwright_ssh::Error>;
    async fn resolve(&self, release: &Release) -> Result<Vec<Artifact>, SourceError>;
    async fn perform(&self, action: Action) -> Result<(), Error>;
}

/// What a host finds out about an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AddressUse {
    Free,
    Used,
    /// It is on none of the host's networks.
    Distant,
}

pub(crate) struct Inspect(pub(crate) Arc<dyn Remote>, pub(crate) Login);
pub(crate) struct Probe(pub(crate) Arc<dyn Remote>, pub(crate) Login, pub(crate) Ipv4Addr);
pub(crate) struct Resolve(pub(crate) Arc<dyn Remote>, pub(crate) Release);

/// Each host is an endpoint of its own, so that one that hangs delays no other.
fn endpoint(login: &Login) -> Option<Endpoint> {
    Some(Endpoint(format!("ssh {}", login.server)))
}

impl Question for Inspect {
    type Answer = Result<Report, Wait>;

    fn endpoint(&self) -> Option<Endpoint> {
        endpoint(&self.1)
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        Ok(self.0.inspect(&self.1).await.map_err(|error| login::failure(&error)))
    }
}

impl Question for Probe {
    type Answer = Result<AddressUse, Wait>;

    fn endpoint(&self) -> Option<Endpoint> {
        endpoint(&self.1)
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        Ok(self.0.probe(&self.1, self.2).await.map_err(|error| login::failure(&error)))
    }
}

impl Question for Resolve {
    type Answer = Result<Vec<Artifact>, Wait>;

    fn endpoint(&self) -> Option<Endpoint> {
        Some(Endpoint(format!("software {}", self.1.source.as_deref().unwrap_or_default())))
    }

    async fn call(&self, _: &Caller<'_>) -> Result<Self::Answer, Error> {
        let message = |cause| format!("The programs for {} are not available: {cause}", self.1.version);
        Ok(self
            .0
            .resolve(&self.1)
            .await
            .map_err(|cause| Wait::new(reasons::SOFTWARE_UNAVAILABLE, message(cause))))
    }
}

impl fmt::Display for Inspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "inspect the host {}", self.1.server)
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "look for {} from the host {}", self.2, self.1.server)
    }
}

impl fmt::Display for Resolve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read the checksums of the programs for {}", self.1.version)
    }
}
