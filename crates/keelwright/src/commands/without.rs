//! The flag that leaves built-in providers out, so that someone else's can take their place.

use keelwright_contract::LeftOut;

/// The groups of controllers that are providers.
const PROVIDERS: [&str; 4] = ["kubeadm", "dev", "ipam", "openstack"];

#[derive(Clone, Default, clap::Args)]
pub(crate) struct Without {
    /// Built-in providers to leave out, with their CRDs and webhooks, separated by commas
    #[arg(long = "without", value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::builder::PossibleValuesParser::new(PROVIDERS.into_iter().chain(["none"])))]
    providers: Vec<String>,
}

impl Without {
    pub(super) fn is_given(&self) -> bool {
        !self.providers.is_empty()
    }

    /// In a fixed order.
    pub(super) fn groups(&self) -> Vec<&'static str> {
        PROVIDERS.into_iter().filter(|group| self.providers.iter().any(|given| given == group)).collect()
    }

    pub(super) fn kinds(&self) -> LeftOut {
        LeftOut::groups(&self.groups())
    }
}
