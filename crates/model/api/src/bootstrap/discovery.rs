//! How a joining host finds and trusts its cluster.

use std::collections::BTreeMap;

use crate::schema::*;

objects! {
    /// How a joining host finds and trusts its cluster. Give either bootstrapToken or file.
    pub struct Discovery where (not_empty()) {
        optional {
            /// Discovery with a shared token. What is left out is filled in.
            bootstrap_token: BootstrapTokenDiscovery,
            /// Discovery with a kubeconfig file.
            file: Option<FileDiscovery>,
            /// The token with which the kubelet asks for its certificate. The discovery token if left out.
            tls_bootstrap_token: Option<String> where text(512),
        }
    }

    /// Discovery with a shared token.
    pub struct BootstrapTokenDiscovery where (not_empty()) {
        optional {
            /// The token that the cluster's public information is signed with.
            token: Option<String> where text(512),
            /// The API server to ask, as host:port.
            api_server_endpoint: Option<String> where text(512),
            /// Hashes of the public keys that the cluster's CA may have, each as sha256:<hex>.
            ca_cert_hashes: Vec<String> where list(100).of(text(512)),
            /// Trusts any CA, so that whoever has the token can pose as the cluster.
            #[serde(rename = "unsafeSkipCAVerification")]
            unsafe_skip_ca_verification: Option<bool>,
        }
    }

    /// Discovery with a kubeconfig file.
    pub struct FileDiscovery {
        required {
            /// The file's path on the host, or an HTTPS URL.
            kube_config_path: String where text(512),
        }
        optional {
            /// Generates the file at that path. If left out, the file must be there already.
            kube_config: Option<DiscoveryKubeconfig>,
        }
    }

    /// The content of a generated kubeconfig file.
    pub struct DiscoveryKubeconfig {
        required {
            /// How the host proves who it is.
            user: KubeconfigUser,
        }
        optional {
            /// How to reach the cluster. What is left out comes from the Cluster.
            cluster: KubeconfigCluster,
        }
    }

    /// The cluster entry of a kubeconfig file.
    pub struct KubeconfigCluster where (not_empty()) {
        optional {
            /// The API server's URL.
            server: Option<String> where text(512),
            /// The name to expect in the server's certificate, if not that in the URL.
            tls_server_name: Option<String> where text(512),
            /// Accepts any server certificate, so that anyone on the path can pose as the cluster.
            #[serde(rename = "insecureSkipTLSVerify")]
            insecure_skip_tls_verify: Option<bool>,
            /// The CA certificates to trust: PEM, encoded in base64.
            certificate_authority_data: Option<String> where text(51200).format("byte"),
            /// An http, https or socks5 proxy to connect through.
            #[serde(rename = "proxyURL")]
            proxy_url: Option<String> where text(512),
        }
    }

    /// The user entry of a kubeconfig file. Give one of the two.
    pub struct KubeconfigUser where (not_empty().either("authProvider", "exec")) {
        optional {
            /// An authentication plugin that is built into the client.
            auth_provider: Option<KubeconfigAuthProvider>,
            /// A program that prints credentials.
            exec: Option<KubeconfigExec>,
        }
    }

    /// An authentication plugin that is built into the client.
    pub struct KubeconfigAuthProvider {
        required {
            /// The plugin's name.
            name: String where text(256),
        }
        optional {
            /// The plugin's settings.
            config: BTreeMap<String, String>,
        }
    }

    /// A program that prints credentials.
    pub struct KubeconfigExec {
        required {
            /// The program.
            command: String where text(1024),
        }
        optional {
            /// Its arguments.
            args: Vec<String> where list(100).of(text(512)),
            /// Environment variables to add.
            env: Vec<KubeconfigExecEnv> where list(100),
            /// The version of ExecCredential that it speaks. client.authentication.k8s.io/v1 if left out.
            api_version: Option<String> where text(512),
            /// Passes it the cluster entry in KUBERNETES_EXEC_INFO.
            provide_cluster_info: Option<bool>,
        }
    }

    /// An environment variable of a credential program.
    pub struct KubeconfigExecEnv {
        required {
            /// The variable's name.
            name: String where text(512),
            /// Its value.
            value: String where text(512),
        }
    }
}

/// Whether the text has the form `abcdef.0123456789abcdef`.
pub fn is_bootstrap_token(text: &str) -> bool {
    let is_part = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
    };
    text.split_once('.').is_some_and(|(id, secret)| is_part(id, 6) && is_part(secret, 16))
}
