use std::io;
use std::path::{Path, PathBuf};

/// Why the plane could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Download(#[from] keelwright_downloads::Error),
    #[error("cannot prepare the plane's certificates")]
    Certificates(#[from] keelwright_pki::Error),
    #[error("{} {reason}", .path.display())]
    UnusableCertificate { path: PathBuf, reason: &'static str },
    #[error("cannot {action} {}", .path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot {action}")]
    System { action: &'static str, source: io::Error },
    #[error("cannot keep a plane in {}: {reason}; set KEELWRIGHT_HOME to a new or empty folder", .path.display())]
    UnsuitableHome { path: PathBuf, reason: &'static str },
    #[error(
        "{} has format {found}, and this Keelwright reads formats up to {supported}; \
         use a newer Keelwright, or set KEELWRIGHT_HOME to another folder",
        .path.display()
    )]
    NewerFormat { path: PathBuf, found: u64, supported: u64 },
    #[error("{} is damaged ({cause}); delete it and start the plane again, which keeps all data", .path.display())]
    DamagedSettings { path: PathBuf, cause: serde_json::Error },
    #[error(
        "{} is not an executable file; the folder of binaries must hold etcd, kube-apiserver and \
         kube-controller-manager",
        .0.display()
    )]
    MissingProgram(PathBuf),
    #[error("{} is gone; run `keelwright plane start`", .0.display())]
    MissingExecutable(PathBuf),
    #[error("{} does not tell its version as etcd does: {said}", .program.display())]
    UnknownEtcd { program: PathBuf, said: String },
    #[error(
        "etcd {offered} cannot read the plane's data, which is of etcd {data}; \
         use --binaries with etcd {data}, or with the minor version after it"
    )]
    WrongEtcd { data: String, offered: String },
    #[error(
        "cannot copy the plane's data before etcd {version} upgrades it, so the plane is stopped and its data \
         is unchanged; remove the cause and start it again"
    )]
    Copy { version: String, source: Box<Error> },
    #[error("the plane runs, but takes no writes. {0}")]
    Full(String),
    #[error(
        "another `keelwright up` or `keelwright down` is running on this plane{}; \
         wait for it to finish, or interrupt it",
        .pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    )]
    Busy { pid: Option<u32> },
    #[error("another process holds {}; end it, or set KEELWRIGHT_HOME to another folder", .0.display())]
    Supervised(PathBuf),
    #[error("the plane in {} has never been started; run `keelwright plane start`", .0.display())]
    NeverStarted(PathBuf),
    #[error("the plane did not start: {child} {outcome}\n{log}")]
    ChildFailed { child: &'static str, outcome: String, log: String },
    #[error(
        "the plane is not ready after {seconds} s: waiting for {child}: {blocker}; \
         it keeps trying until `keelwright plane stop`\n{log}"
    )]
    NotReady { child: &'static str, seconds: u64, blocker: String, log: String },
    #[error("cannot stop the process {0}: it outlives SIGKILL")]
    Unstoppable(u32),
}

impl Error {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::File { action, path: path.into(), source }
    }

    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::System { action, source }
    }

    /// The message with its causes, for places that keep text only.
    pub(crate) fn describe(error: &dyn std::error::Error) -> String {
        let causes = std::iter::successors(Some(error), |error| error.source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
