//! The Secrets that belong to a Cluster by their name alone. Those that users supply often have no label or owner.

/// What one of a cluster's key pairs is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Cluster,
    FrontProxy,
    ServiceAccount,
    Etcd,
    /// The API server's identity towards an external etcd.
    EtcdClient,
}

impl Purpose {
    pub const ALL: [Self; 5] =
        [Self::Cluster, Self::Etcd, Self::ServiceAccount, Self::FrontProxy, Self::EtcdClient];

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Cluster => "ca",
            Self::FrontProxy => "proxy",
            Self::ServiceAccount => "sa",
            Self::Etcd => "etcd",
            Self::EtcdClient => "apiserver-etcd-client",
        }
    }

    pub fn secret_name(self, cluster: &str) -> String {
        format!("{cluster}-{}", self.suffix())
    }

    /// The Cluster and the purpose that a Secret of this name would be the key pair of.
    pub fn of_secret(name: &str) -> Option<(&str, Self)> {
        let cluster_of = |purpose: Self| name.strip_suffix(purpose.suffix())?.strip_suffix('-');
        Self::ALL.into_iter().find_map(|purpose| Some((cluster_of(purpose)?, purpose)))
    }
}

const KUBECONFIG_SUFFIX: &str = "-kubeconfig";

pub fn kubeconfig_name(cluster: &str) -> String {
    format!("{cluster}{KUBECONFIG_SUFFIX}")
}

/// The Cluster that a Secret of this name would be the kubeconfig of.
pub fn cluster_of_kubeconfig(name: &str) -> Option<&str> {
    name.strip_suffix(KUBECONFIG_SUFFIX)
}

/// The Cluster that a Secret of this name would be a key pair or the kubeconfig of.
pub fn cluster_of(name: &str) -> Option<&str> {
    Purpose::of_secret(name).map(|(cluster, _)| cluster).or_else(|| cluster_of_kubeconfig(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_leads_back_to_its_cluster_even_if_that_ends_like_a_key_pair() {
        for cluster in ["east", "east-ca", "etcd", "east-apiserver"] {
            for purpose in Purpose::ALL {
                assert_eq!(Purpose::of_secret(&purpose.secret_name(cluster)), Some((cluster, purpose)));
            }
            assert_eq!(cluster_of(&kubeconfig_name(cluster)), Some(cluster));
        }
        assert_eq!(["africa", "ca", "east-etcd-client"].map(cluster_of), [None; 3]);
    }
}
