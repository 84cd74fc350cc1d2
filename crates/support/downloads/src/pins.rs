//! The packages that we use, for x86-64 Linux.
//!
//! `micromamba search --json NAME` and `apt-cache show NAME` print the file name, size and digest of a new pin.

use std::fmt;

/// One exact archive, and the programs that we take from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    pub sha256: &'static str,
    /// Files in the archive's folder of programs.
    pub programs: &'static [&'static str],
    pub(crate) build: &'static str,
    pub(crate) format: Format,
    pub(crate) size: Option<u64>,
    /// Another build of the same programs, for a host that cannot get or run this one.
    pub(crate) substitute: Option<&'static Package>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// conda-forge's newer format.
    Conda,
    /// conda-forge's older format.
    TarBz2,
    /// A Debian package, in this folder of a mirror.
    Deb { pool: &'static str },
    /// A project's own `.tar.gz`, among the releases of this repository.
    Release { repository: &'static str },
}

impl Package {
    pub(crate) fn stem(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.build)
    }

    pub(crate) fn file_name(&self) -> String {
        let Self { name, version, build, .. } = self;
        match self.format {
            Format::Conda => format!("{}.conda", self.stem()),
            Format::TarBz2 => format!("{}.tar.bz2", self.stem()),
            Format::Deb { .. } => format!("{name}_{version}-{build}_amd64.deb"),
            Format::Release { .. } => format!("{}.tar.gz", self.program_folder()),
        }
    }

    /// Where the programs are in the archive.
    pub(crate) fn program_folder(&self) -> String {
        match self.format {
            Format::Conda | Format::TarBz2 => "bin".into(),
            Format::Deb { .. } => "./usr/bin".into(),
            Format::Release { .. } => format!("{}-v{}-{}", self.name, self.version, self.build),
        }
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
pub(crate) const RELEASES: [Kubernetes; 2] = [V1_33, V1_34];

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

const ETCD_VERSION: &str = "3.5.16";

/// Debian 13's build, which needs glibc 2.34. conda-forge has no etcd that is still supported.
pub const ETCD: Package = Package {
    name: "etcd-server",
    version: ETCD_VERSION,
    build: "4",
    format: Format::Deb { pool: "pool/main/e/etcd" },
    size: Some(11_302_964),
    sha256: "0875921bb0d023f2af9b8e15cdfbe417a03e65731345fb832c40f9c2dd72967b",
    programs: &["etcd"],
    substitute: Some(&ETCD_RELEASE),
};

/// etcd's own build of the same version. It needs no C library, and stays when Debian replaces its package.
const ETCD_RELEASE: Package = Package {
    name: "etcd",
    version: ETCD_VERSION,
    build: "linux-amd64",
    format: Format::Release { repository: "etcd-io/etcd" },
    size: None,
    sha256: "b414b27a5ad05f7cb01395c447c85d3227e3fb1c176e51757a283b817f645ccc",
    programs: &["etcd"],
    substitute: None,
};

/// The minor version before [`ETCD`]. Only tests run it, to write data that a plane must then upgrade.
pub const PREVIOUS_ETCD: Package = Package {
    name: "etcd",
    version: "3.4.16",
    build: "ha8f183a_0",
    format: Format::TarBz2,
    size: Some(23_939_076),
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd", "etcdctl"],
    substitute: None,
};

pub const COREDNS: Package = Package {
    name: "coredns",
    version: "1.8.4",
    build: "ha8f183a_0",
    format: Format::TarBz2,
    size: Some(13_820_267),
    sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    programs: &["coredns"],
    substitute: None,
};

/// A release from the size and digest of its server, node and client packages.
const fn release(version: &'static str, build: &'static str, pins: [(u64, &'static str); 3]) -> Kubernetes {
    let [server, node, client] = pins;
    let server = Package {
        name: "kubernetes-server",
        version: version.split_at(1).1,
        build,
        format: Format::Conda,
        size: Some(server.0),
        sha256: server.1,
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
        substitute: None,
    };
    let node = Package {
        name: "kubernetes-node",
        size: Some(node.0),
        sha256: node.1,
        programs: &["kubeadm", "kubelet", "kube-proxy"],
        ..server
    };
    let client = Package {
        name: "kubernetes-client",
        size: Some(client.0),
        sha256: client.1,
        programs: &["kubectl"],
        ..server
    };
    Kubernetes { version, server, node, client }
}
