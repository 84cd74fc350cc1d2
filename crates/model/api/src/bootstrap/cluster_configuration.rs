//! kubeadm's settings for the whole cluster.

use std::collections::BTreeMap;

use super::EnvVar;
use crate::schema::*;

pub(super) fn arguments() -> Bounds {
    list(100)
        .keyed_by(&["name", "value"])
        .rule("self.all(x, self.exists_one(y, x.name == y.name))", "each flag may be named only once")
}

fn alternative_names() -> Bounds {
    list(100).of(text(253))
}

objects! {
    /// kubeadm's ClusterConfiguration, without what comes from the Cluster and the Machine.
    pub struct ClusterConfiguration where (not_empty()) {
        optional {
            /// Where the cluster keeps its data. On the control plane Machines if left out.
            etcd: Etcd,
            /// The stable address of the API servers, as host or host:port. The Cluster's if left out.
            control_plane_endpoint: Option<String> where text(512),
            /// Settings for kube-apiserver.
            api_server: ApiServer,
            /// Settings for kube-controller-manager.
            controller_manager: ControlPlaneComponent,
            /// Settings for kube-scheduler.
            scheduler: ControlPlaneComponent,
            /// The image of CoreDNS.
            dns: Dns,
            /// The directory for certificates and keys. /etc/kubernetes/pki if left out.
            certificates_dir: Option<String> where text(512),
            /// The registry and path that the control plane's images come from. kubeadm's if left out.
            image_repository: Option<String> where text(512),
            /// kubeadm's own feature gates.
            feature_gates: BTreeMap<String, bool>,
            /// How long certificates other than CAs are valid. 365 if left out.
            certificate_validity_period_days: Option<i32> where at_least(1).at_most(1095),
            /// How long generated CAs are valid. 3650 if left out.
            ca_certificate_validity_period_days: Option<i32> where at_least(1).at_most(36500),
            /// The sort of keys to generate. RSA-2048 if left out.
            encryption_algorithm: Option<EncryptionAlgorithm>,
        }
    }

    /// Settings for kube-apiserver.
    pub struct ApiServer where (not_empty()) {
        optional {
            /// Flags to add, or to override kubeadm's with.
            extra_args: Vec<Arg> where arguments(),
            /// Paths of the host to mount into the Pod.
            extra_volumes: Vec<HostPathMount> where list(100),
            /// Environment variables to add.
            extra_envs: Vec<EnvVar> where list(100),
            /// Further DNS names and IP addresses for the serving certificate.
            #[serde(rename = "certSANs")]
            cert_sans: Vec<String> where alternative_names(),
        }
    }

    /// Settings for one static Pod of the control plane.
    pub struct ControlPlaneComponent where (not_empty()) {
        optional {
            /// Flags to add, or to override kubeadm's with.
            extra_args: Vec<Arg> where arguments(),
            /// Paths of the host to mount into the Pod.
            extra_volumes: Vec<HostPathMount> where list(100),
            /// Environment variables to add.
            extra_envs: Vec<EnvVar> where list(100),
        }
    }

    /// A command-line flag.
    pub struct Arg {
        required {
            /// The flag, without its leading dashes.
            name: String where text(256),
            /// Its value, which may be empty.
            value: String where text(1024).or_empty(),
        }
    }

    /// A path of the host that is mounted into a Pod.
    pub struct HostPathMount {
        required {
            /// The name of the volume.
            name: String where text(512),
            /// The path on the host.
            host_path: String where text(512),
            /// The path in the Pod.
            mount_path: String where text(512),
        }
        optional {
            /// Forbids writing to it.
            read_only: Option<bool>,
            /// The type of the hostPath volume, such as DirectoryOrCreate.
            path_type: Option<String>,
        }
    }

    /// The image of CoreDNS.
    pub struct Dns where (not_empty()) {
        optional {
            /// Where the image comes from. The cluster's imageRepository if left out.
            image_repository: Option<String> where text(512),
            /// The image's tag. If set, upgrades leave the version to you.
            image_tag: Option<String> where text(256),
        }
    }

    /// Where a cluster keeps its data. Give at most one of the two.
    pub struct Etcd where (not_empty().either("local", "external")) {
        optional {
            /// Settings for the etcd members that run on the control plane Machines.
            local: LocalEtcd,
            /// An etcd cluster that you run yourself.
            external: Option<ExternalEtcd>,
        }
    }

    /// etcd on the control plane Machines.
    pub struct LocalEtcd where (not_empty()) {
        optional {
            /// Where the image comes from. The cluster's imageRepository if left out.
            image_repository: Option<String> where text(512),
            /// The image's tag. If set, upgrades leave the version to you.
            image_tag: Option<String> where text(256),
            /// The directory for etcd's data. /var/lib/etcd if left out.
            data_dir: Option<String> where text(512),
            /// Flags to add, or to override kubeadm's with.
            extra_args: Vec<Arg> where arguments(),
            /// Environment variables to add.
            extra_envs: Vec<EnvVar> where list(100),
            /// Further DNS names and IP addresses for the certificate that clients see.
            #[serde(rename = "serverCertSANs")]
            server_cert_sans: Vec<String> where alternative_names(),
            /// Further DNS names and IP addresses for the certificate that other members see.
            #[serde(rename = "peerCertSANs")]
            peer_cert_sans: Vec<String> where alternative_names(),
        }
    }

    /// An etcd cluster outside the control plane.
    pub struct ExternalEtcd {
        required {
            /// The URLs of its members.
            endpoints: Vec<String> where list(50).of(text(512)),
            /// The path on the host of the CA that signed the members' certificates.
            ca_file: String where text(512),
            /// The path on the host of the API server's client certificate.
            cert_file: String where text(512),
            /// The path on the host of that certificate's key.
            key_file: String where text(512),
        }
    }
}

choices! {
    /// The sort of keys to generate.
    pub enum EncryptionAlgorithm {
        Rsa2048 = "RSA-2048",
        Rsa3072 = "RSA-3072",
        Rsa4096 = "RSA-4096",
        EcdsaP256 = "ECDSA-P256",
        EcdsaP384 = "ECDSA-P384",
    }
}
