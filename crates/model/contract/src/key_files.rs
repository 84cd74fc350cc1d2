//! Where kubeadm looks for a cluster's key pairs on a control plane machine.

use keelwright_api::bootstrap::ClusterConfiguration;

use crate::secrets::Purpose;

const DEFAULT_DIRECTORY: &str = "/etc/kubernetes/pki";

/// A key pair that control plane machines need, and where kubeadm looks for it.
pub struct KeyFiles {
    pub purpose: Purpose,
    pub certificate_path: String,
    /// `None` if the machines get only the certificate.
    pub key_path: Option<String>,
    /// It belongs to an external etcd, so only the user can supply it.
    pub is_external: bool,
}

pub fn directory(config: &ClusterConfiguration) -> &str {
    config.certificates_dir.as_deref().unwrap_or(DEFAULT_DIRECTORY).trim_end_matches('/')
}

pub fn key_files(config: &ClusterConfiguration) -> Vec<KeyFiles> {
    let directory = directory(config);
    let own = |purpose, stem: &str, extension: &str| KeyFiles {
        purpose,
        certificate_path: format!("{directory}/{stem}.{extension}"),
        key_path: Some(format!("{directory}/{stem}.key")),
        is_external: false,
    };
    let external = |purpose, certificate: &String, key: Option<&String>| KeyFiles {
        purpose,
        certificate_path: certificate.clone(),
        key_path: key.cloned(),
        is_external: true,
    };
    let mut all = vec![
        own(Purpose::Cluster, "ca", "crt"),
        own(Purpose::FrontProxy, "front-proxy-ca", "crt"),
        own(Purpose::ServiceAccount, "sa", "pub"),
    ];
    match &config.etcd.external {
        None => all.push(own(Purpose::Etcd, "etcd/ca", "crt")),
        Some(etcd) => all.extend([
            external(Purpose::Etcd, &etcd.ca_file, None),
            external(Purpose::EtcdClient, &etcd.cert_file, Some(&etcd.key_file)),
        ]),
    }
    all
}
