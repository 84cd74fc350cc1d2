//! Built-in providers that are left out, so that someone else's can be installed in their place.

use std::collections::BTreeSet;

use keelwright_api::labels;
use keelwright_object::ApiObject;

use crate::inventory;

/// The kinds that we neither define, convert nor admit. By default, none.
#[derive(Clone, Debug, Default)]
pub struct LeftOut {
    crds: BTreeSet<String>,
}

impl LeftOut {
    /// The kinds of these groups of controllers.
    pub fn groups(groups: &[&str]) -> Self {
        let replaced = inventory::BUILT_IN.iter().filter(|provider| groups.contains(&provider.group));
        let providers = replaced.map(|provider| provider.name).collect::<Vec<_>>();
        if providers.is_empty() {
            return Self::default();
        }
        let crds = keelwright_api::each_crd()
            .filter(|crd| crd.label(labels::PROVIDER).is_some_and(|provider| providers.contains(&provider)));
        Self { crds: crds.map(|crd| crd.name().to_owned()).collect() }
    }

    pub fn has(&self, crd: &str) -> bool {
        self.crds.contains(crd)
    }
}
