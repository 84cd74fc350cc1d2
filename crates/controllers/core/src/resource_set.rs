//! ClusterResourceSet: manifests for every matching cluster.
//!
//! A set only makes bindings and reports on them. Each cluster's binding does the applying, so that it is paused
//! with its Cluster and a cluster that does not answer holds up no other.

mod binding;
mod delivery;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use keelwright_api::addons::{ClusterResourceSet, ClusterResourceSetBinding, ClusterResourceSetBindingSpec};
use keelwright_api::cluster::Cluster;
use keelwright_api::meta::Condition;
use keelwright_api::selector;
use keelwright_contract::owners;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Write};
use keelwright_object::{ApiObject, Object};

pub(crate) use self::binding::BindingController;
use self::source::Source;
use crate::reasons;

const APPLIED: &str = "ResourcesApplied";
const MOST_NAMED_CLUSTERS: usize = 5;

pub(crate) struct SetController;

#[derive(Default)]
pub(crate) struct Observed {
    /// Those that match, unless they are being deleted.
    clusters: Vec<Member>,
    /// By the name of their Cluster, if that exists.
    bindings: BTreeMap<String, ClusterResourceSetBinding>,
    sources: Vec<Source>,
}

struct Member {
    cluster: Cluster,
    is_paused: bool,
}

fn selects(set: &ClusterResourceSet, cluster: &Cluster) -> bool {
    let selector = &set.spec.cluster_selector;
    !selector::is_empty(selector)
        && !cluster.is_deleting()
        && selector::matches(selector, &cluster.metadata.labels.clone().unwrap_or_default())
}

impl Controller for SetController {
    type Object = ClusterResourceSet;
    type Observed = Observed;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(ClusterResourceSet::FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    /// Every change to a Cluster of the namespace wakes it.
    const MIN_INTERVAL: Duration = Duration::from_secs(1);

    async fn observe(&self, set: &ClusterResourceSet, _: &Context, view: &View) -> Result<Observed, Error> {
        let mut seen = Observed { sources: Source::read_all(set, view).await?, ..Observed::default() };
        for cluster in view.in_namespace::<Cluster>(set.namespace()).await? {
            let binding = view.get(set.namespace(), cluster.name()).await?;
            seen.bindings.extend(binding.map(|binding| (cluster.name().to_owned(), binding)));
            if selects(set, &cluster) {
                let is_paused = view.pause_of(&Object::of(&cluster)).await?.is_some();
                seen.clusters.push(Member { cluster, is_paused });
            }
        }
        Ok(seen)
    }

    fn plan(set: &ClusterResourceSet, seen: &Observed, context: &Context) -> Plan<ClusterResourceSet> {
        let mut plan = Plan::new(set, context);
        if set.is_deleting() {
            // The bindings must drop their entries first, or a later set of the same name would take them for
            // its own. The garbage collector would also delete a binding that only this set owns.
            match seen.bindings.iter().find(|(_, binding)| binding::lists(binding, set)) {
                Some((name, _)) => {
                    plan.wait(
                        reasons::DELETING,
                        format!("The binding of Cluster {name} still lists it; is that paused?"),
                    );
                }
                None => plan.release(),
            }
            return plan;
        }
        for source in &seen.sources {
            match &source.found {
                Ok(found) => plan.share(&found.holder),
                Err(wait) => plan.wait(wait.reason, &wait.message),
            }
        }
        let mut behind = Vec::new();
        let mut awaited = Vec::new();
        for Member { cluster, is_paused } in &seen.clusters {
            let binding = seen.bindings.get(cluster.name());
            if binding.is_none() && !is_paused {
                if binding::is_still_to_be_restored(cluster) && !restore::is_overridden(set) {
                    awaited.push(cluster.name());
                    continue;
                }
                plan.write(Write::create(&new_binding(cluster, set)));
            }
            behind.extend(lack(set, &seen.sources, binding).map(|lack| {
                if *is_paused {
                    format!("Cluster {} is paused, and lacks {lack}", cluster.name())
                } else {
                    format!("Cluster {} lacks {lack}", cluster.name())
                }
            }));
        }
        for name in awaited.iter().take(MOST_NAMED_CLUSTERS) {
            let message = format!(
                "Cluster {name} was restored, and its ClusterResourceSetBinding is not back. To apply the resources \
                 again, annotate this set with {RESTORE_COMPLETE}=true"
            );
            plan.wait(reasons::RESTORE_INCOMPLETE, message);
        }
        for message in behind.iter().take(MOST_NAMED_CLUSTERS) {
            plan.wait(reasons::NOT_APPLIED, message);
        }
        let condition = match plan.waits().first() {
            Some(wait) => Condition::new(APPLIED, false, wait.reason).with_message(&wait.message),
            None => Condition::new(APPLIED, true, "Applied"),
        };
        plan.object.status.get_or_insert_default().conditions.set(condition);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

fn new_binding(cluster: &Cluster, set: &ClusterResourceSet) -> ClusterResourceSetBinding {
    let spec = ClusterResourceSetBindingSpec { cluster_name: cluster.name().into(), bindings: Vec::new() };
    let mut binding = ClusterResourceSetBinding::new(cluster.name(), spec);
    binding.metadata.namespace = Some(cluster.namespace().into());
    owners::add(&mut binding, set);
    binding
}

/// The first resource that a cluster is still to get, and why if that is known.
fn lack(
    set: &ClusterResourceSet,
    sources: &[Source],
    binding: Option<&ClusterResourceSetBinding>,
) -> Option<String> {
    let record = binding.and_then(|binding| binding::record_of(binding, set));
    let due = sources.iter().find(|source| source.due(set, record).is_some())?;
    let why = binding.and_then(|binding| binding::obstacle(binding, set, &due.reference));
    Some(format!("{}{}", due.reference, why.map(|why| format!(": {why}")).unwrap_or_default()))
}
