//! Admission of ClusterResourceSets.

use super::{Draft, Field, Refusal, Subject, checks};
use crate::{addons::*, selector};

pub(super) fn default(draft: &mut Draft) -> Result<(), Refusal> {
    draft.set_if_absent("spec.strategy", ResourceStrategy::ApplyOnce.as_str());
    Ok(())
}

pub(super) fn check(
    root: &Field,
    Subject { spec, .. }: &Subject<ClusterResourceSetSpec>,
    old: Option<&ClusterResourceSetSpec>,
) {
    let field = root.at("spec.clusterSelector");
    checks::selector(&field, &spec.cluster_selector);
    if selector::is_empty(&spec.cluster_selector) {
        field.refuse("must not be empty: give the Clusters a label, and select that");
    }
    let Some(old) = old else { return };
    if old.cluster_selector != spec.cluster_selector {
        field.refuse("cannot be changed");
    }
    if old.strategy.unwrap_or_default() != spec.strategy.unwrap_or_default() {
        root.at("spec.strategy").refuse("cannot be changed");
    }
}
