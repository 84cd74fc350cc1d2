//! The conda-forge packages that we use, for `linux-64`.
//!
//! `micromamba search --json NAME` prints the file name, size and digest of a new pin.

use std::fmt;

use crate::error::{Error, Result};

/// One exact archive, and the programs that we take from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    pub sha256: &'static str,
    /// Files in the archive's `bin` folder.
    pub programs: &'static [&'static str],
    pub(crate) build: &'static str,
    pub(crate) format: Format,
    pub(crate) size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Conda,
    TarBz2,
}

impl Package {
    pub(crate) fn stem(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.build)
    }

    pub(crate) fn file_name(&self) -> String {
        let extension = match self.format {
            Format::Conda => "conda",
            Format::TarBz2 => "tar.bz2",
        };
        format!("{}.{extension}", self.stem())
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

/// The packages of one Kubernetes release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kubernetes {
    /// As Kubernetes writes it, with a leading `v`.
    pub version: &'static str,
    /// kube-apiserver, kube-controller-manager and kube-scheduler.
    pub server: Package,
    /// kubeadm, kubelet and kube-proxy.
    pub node: Package,
    /// kubectl.
    pub client: Package,
}

/// The release of the local plane, and of clusters whose maker names none.
pub const DEFAULT_KUBERNETES_VERSION: &str = V1_34.version;
pub const KUBERNETES_VERSIONS: [&str; RELEASES.len()] = [V1_33.version, V1_34.version];
const RELEASES: [Kubernetes; 2] = [V1_33, V1_34];

/// The release with this version, which may lack the leading `v`.
pub fn kubernetes(version: &str) -> Result<Kubernetes> {
    RELEASES
        .into_iter()
        .find(|release| release.version == version || release.server.version == version)
        .ok_or_else(|| Error::UnavailableVersion(version.into()))
}

const V1_33: Kubernetes = release(
    "v1.33.4",
    "hc050d84_0",
    [
        (73_267_196, "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9"),
        (49_436_300, "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa"),
        (26_160_218, "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1"),
    ],
);

const V1_34: Kubernetes = release(
    "v1.34.3",
    "h6950dcc_0",
    [
        (62_080_794, "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907"),
        (41_702_021, "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16"),
        (26_335_888, "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e"),
    ],
);

pub const ETCD: Package = Package {
    name: "etcd",
    version: "3.4.16",
    build: "ha8f183a_0",
    format: Format::TarBz2,
    size: 23_939_076,
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd", "etcdctl"],
};

pub const COREDNS: Package = Package {
    name: "coredns",
    version: "1.8.4",
    build: "ha8f183a_0",
    format: Format::TarBz2,
    size: 13_820_267,
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    programs: &["coredns"],
};

/// A release from the size and digest of its server, node and client packages.
const fn release(version: &'static str, build: &'static str, pins: [(u64, &'static str); 3]) -> Kubernetes {
    let [server, node, client] = pins;
    let server = Package {
        name: "kubernetes-server",
        version: version.split_at(1).1,
        build,
        format: Format::Conda,
        size: server.0,
        sha256: server.1,
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    };
    let node = Package {
        name: "kubernetes-node",
        size: node.0,
        sha256: node.1,
        programs: &["kubeadm", "kubelet", "kube-proxy"],
        ..server
    };
    let client = Package {
        name: "kubernetes-client",
        size: client.0,
        sha256: client.1,
        programs: &["kubectl"],
        ..server
    };
    Kubernetes { version, server, node, client }
}
