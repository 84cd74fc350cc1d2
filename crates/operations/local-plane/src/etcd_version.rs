//! Which data an etcd can read.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::error::{Error, Result};

const VERSION_TIMEOUT: Duration = Duration::from_mins(1);

/// The part of a version that decides which data an etcd reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EtcdVersion {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl EtcdVersion {
    pub(crate) async fn of(program: &Path) -> Result<Self> {
        let mut command = Command::new(program);
        command.arg("--version").env_clear().stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(VERSION_TIMEOUT, command.output()).await.map_err(io::Error::from);
        let output = output.flatten().map_err(Error::file("run", program))?;
        Self::parse(&String::from_utf8_lossy(&output.stdout)).ok_or_else(|| Error::UnknownEtcd {
            program: program.into(),
            said: String::from_utf8_lossy(&output.stderr).trim().into(),
        })
    }

    pub(crate) fn parse(output: &str) -> Option<Self> {
        let mut numbers = output.lines().find_map(|line| line.strip_prefix("etcd Version: "))?.split('.');
        Some(Self { major: numbers.next()?.parse().ok()?, minor: numbers.next()?.parse().ok()? })
    }

    /// etcd reads the data of its own minor version, and of the one before.
    pub(crate) fn reads(self, data: Self) -> bool {
        self.major == data.major && matches!(self.minor.checked_sub(data.minor), Some(0 | 1))
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
