//! kubeadm's settings for one node.

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time};

use super::{Arg, Discovery, cluster_configuration::arguments};
use crate::schema::*;

objects! {
    /// kubeadm's InitConfiguration.
    pub struct InitConfiguration where (not_empty()) {
        optional {
            /// Tokens for kubeadm init to create. Machines get their own, so this is rarely needed.
            bootstrap_tokens: Vec<BootstrapToken> where list(100),
            /// How the host registers as a Node.
            node_registration: NodeRegistration,
            /// Where this host's own API server listens.
            #[serde(rename = "localAPIEndpoint")]
            local_api_endpoint: LocalApiEndpoint,
            /// The phases of kubeadm init to leave out, such as addon/kube-proxy.
            skip_phases: Vec<String> where list(50).of(text(256)),
            /// Patches for what kubeadm generates.
            patches: Patches,
            /// How long kubeadm waits for things.
            timeouts: Timeouts,
        }
    }

    /// kubeadm's JoinConfiguration.
    pub struct JoinConfiguration where (not_empty()) {
        optional {
            /// How the host registers as a Node.
            node_registration: NodeRegistration,
            /// Where the cluster's CA certificate is stored. /etc/kubernetes/pki/ca.crt if left out.
            ca_cert_path: Option<String> where text(512),
            /// How the host finds and trusts the cluster. A token is made for it if left out.
            discovery: Discovery,
            /// Present when the host joins the control plane.
            control_plane: Option<JoinControlPlane>,
            /// The phases of kubeadm join to leave out.
            skip_phases: Vec<String> where list(50).of(text(256)),
            /// Patches for what kubeadm generates.
            patches: Patches,
            /// How long kubeadm waits for things.
            timeouts: Timeouts,
        }
    }

    /// Settings for a host that joins the control plane.
    pub struct JoinControlPlane {
        optional {
            /// Where this host's own API server listens.
            #[serde(rename = "localAPIEndpoint")]
            local_api_endpoint: LocalApiEndpoint,
        }
    }

    /// Where one API server listens.
    pub struct LocalApiEndpoint where (not_empty()) {
        optional {
            /// The IP address that it announces. That of the default route's interface if left out.
            advertise_address: Option<String> where text(39),
            /// The port that it binds. 6443 if left out, whatever the Cluster's apiServerPort says.
            bind_port: Option<i32> where port(),
        }
    }

    /// How a host registers as a Node.
    pub struct NodeRegistration where (not_empty()) {
        optional {
            /// The Node's name. The host name if left out.
            name: Option<String> where text(253),
            /// The container runtime's socket. Detected if left out.
            cri_socket: Option<String> where text(512),
            /// The Node's first taints. If left out, a control plane Node gets kubeadm's usual taint; an
            /// empty list gives it none.
            taints: Option<Vec<Taint>> where list(100).or_empty(),
            /// Flags to add to this host's kubelet.
            kubelet_extra_args: Vec<Arg> where arguments(),
            /// Preflight checks whose failure is only a warning, or "all".
            ignore_preflight_errors: Vec<String> where list(50).of(text(512)),
            /// When kubeadm pulls the control plane's images. IfNotPresent if left out.
            image_pull_policy: Option<PullPolicy>,
            /// Pulls one image at a time. True if left out.
            image_pull_serial: Option<bool>,
        }
    }

    /// A token with which nodes can join.
    pub struct BootstrapToken {
        required {
            /// Six lowercase letters or digits, a dot, and sixteen more.
            token: String where text(23),
        }
        optional {
            /// What the token is for.
            description: Option<String> where text(512),
            /// How long it is valid. A day if left out. Give either this or expires.
            ttl_seconds: Option<i32> where at_least(0),
            /// When it stops being valid.
            expires: Option<Time>,
            /// What it may be used for: signing, authentication, or both if left out.
            usages: Vec<String> where list(100).of(text(256)),
            /// Further groups that its holder authenticates as.
            groups: Vec<String> where list(100).of(text(256)),
        }
    }

    /// Patches for the static Pods and the kubelet configuration that kubeadm generates.
    pub struct Patches where (not_empty()) {
        optional {
            /// A directory on the host with files named as kubeadm expects, such as etcd+merge.yaml.
            directory: Option<String> where text(512),
        }
    }

    /// How long kubeadm waits for things. What is left out is kubeadm's default.
    pub struct Timeouts where (not_empty()) {
        optional {
            /// For a control plane component to become healthy.
            control_plane_component_health_check_seconds: Option<i32> where at_least(0),
            /// For the kubelet to become healthy.
            kubelet_health_check_seconds: Option<i32> where at_least(0),
            /// For a call to the Kubernetes API.
            #[serde(rename = "kubernetesAPICallSeconds")]
            kubernetes_api_call_seconds: Option<i32> where at_least(0),
            /// For a call to etcd.
            #[serde(rename = "etcdAPICallSeconds")]
            etcd_api_call_seconds: Option<i32> where at_least(0),
            /// For the kubelet to get its client certificate.
            tls_bootstrap_seconds: Option<i32> where at_least(0),
            /// For a joining host to verify the cluster's identity.
            discovery_seconds: Option<i32> where at_least(0),
        }
    }
}

choices! {
    /// When an image is pulled.
    pub enum PullPolicy { IfNotPresent, Always, Never }
}
