//! The flag that leaves built-in providers out, so that someone else's can take their place.

use clap::ValueEnum;
use keelwright_engine::LeftOut;

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Without {
    /// Built-in providers to leave out, with their CRDs and webhooks, separated by commas
    #[arg(long = "without", value_name = "LIST", value_delimiter = ',')]
    providers: Vec<Provider>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Provider {
    Kubeadm,
    Dev,
    Ipam,
    Openstack,
    /// Undoes an earlier choice
    None,
}

/// Each one's group of controllers, and its names in the label of its CRDs.
const PROVIDERS: [(Provider, &str, &[&str]); 4] = [
    (Provider::Kubeadm, "kubeadm", &["bootstrap-kubeadm", "control-plane-kubeadm"]),
    (Provider::Dev, "dev", &["infrastructure-docker"]),
    (Provider::Ipam, "ipam", &["ipam-in-cluster", "ipam-metal3"]),
    (Provider::Openstack, "openstack", &["infrastructure-openstack"]),
];

impl Without {
    pub(super) fn is_given(&self) -> bool {
        !self.providers.is_empty()
    }

    /// The groups of controllers that do not run, which the flag calls by the same names.
    pub(super) fn groups(&self) -> Vec<&'static str> {
        self.chosen().map(|(_, group, _)| group).collect()
    }

    pub(super) fn kinds(&self) -> LeftOut {
        LeftOut::providers(&Vec::from_iter(self.chosen().flat_map(|(.., labels)| labels.iter().copied())))
    }

    fn chosen(&self) -> impl Iterator<Item = (Provider, &'static str, &'static [&'static str])> {
        PROVIDERS.into_iter().filter(|(provider, ..)| self.providers.contains(provider))
    }
}
