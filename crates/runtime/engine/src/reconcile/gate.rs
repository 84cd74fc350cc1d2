//! Promise 3: the one place that decides whether an object may be worked on.

use std::borrow::Cow;

use keelwright_api::annotations;
use keelwright_api::cluster::Cluster;
use keelwright_contract::membership::cluster_named_by;
use keelwright_contract::owners;
use keelwright_object::{ApiObject, Key, Object};

use crate::manager::Superseded;
use crate::{Context, Controller, Error, Plan, View, Wait, reasons};

/// Longer than any real chain, such as infrastructure machine, Machine, MachineSet, MachineDeployment, Cluster.
const LONGEST_OWNER_CHAIN: usize = 8;

#[derive(Debug, PartialEq)]
pub(super) enum Gate {
    Open,
    /// Not even a condition is written.
    HandsOff,
    Paused(String),
    Blocked(Wait),
}

/// The Cluster that an object belongs to.
pub(super) enum ClusterLookup {
    Unknown,
    Missing(String),
    Found(Box<Cluster>),
}

impl ClusterLookup {
    pub(super) async fn of(object: &Object, view: &View) -> Result<Self, Error> {
        let Some(name) = cluster_name(object, view).await? else { return Ok(Self::Unknown) };
        let cluster = view.cluster(Key::new(object.namespace(), &name))?;
        Ok(cluster.map_or(Self::Missing(name), |cluster| Self::Found(cluster.into())))
    }

    pub(super) fn cluster(&self) -> Option<&Cluster> {
        if let Self::Found(cluster) = self { Some(cluster) } else { None }
    }

    pub(super) fn into_cluster(self) -> Option<Cluster> {
        if let Self::Found(cluster) = self { Some(*cluster) } else { None }
    }
}

async fn cluster_name(object: &Object, view: &View) -> Result<Option<String>, Error> {
    let mut chain = vec![Cow::Borrowed(object)];
    for _ in 0..LONGEST_OWNER_CHAIN {
        let Some(link) = chain.pop() else { break };
        if link.resource.is::<Cluster>() {
            return Ok(Some(link.name().to_owned()));
        }
        let named = cluster_named_by(&link.metadata, &link.body["spec"]).map(str::to_owned);
        if let Some(name) = named.or_else(|| owners::name_of::<Cluster>(&*link)) {
            return Ok(Some(name));
        }
        for owner in owners::all(&link.metadata) {
            if owners::is_cluster_api_group(owners::group_of(&owner)) {
                chain.extend(view.owner(object.namespace(), &owner).await?.map(Cow::Owned));
            }
        }
    }
    Ok(None)
}

/// Whether this controller may work on the object.
pub(super) fn of<C: Controller>(object: &Object, lookup: &ClusterLookup) -> Gate {
    if !C::RECORDS_MANAGER {
        return decide(object, lookup, C::FINALIZER);
    }
    let cluster = lookup.cluster();
    let is_paused_by_others = Superseded::of(object).is_none() && pause(object, cluster).is_some();
    if is_moving(object, cluster) || is_paused_by_others { Gate::HandsOff } else { Gate::Open }
}

/// Why a plan may not run although the gate was open: the workload cluster names another manager, and the Cluster
/// does not record that yet. Only plans with effects ask, so a fleet at rest makes no requests.
pub(super) fn superseded<'a, C: Controller>(
    plan: &Plan<C::Object, C::Action>,
    context: &'a Context,
    view: &'a View,
) -> impl Future<Output = Option<String>> + use<'a, C> {
    let has_effects = (!plan.steps.is_empty() || plan.releases) && !C::simulates_cluster(&plan.object);
    let cluster = if has_effects && !C::RECORDS_MANAGER { context.cluster.as_ref() } else { None };
    async move { Superseded::by_the_record(cluster?, view).await.map(|why| why.to_string()) }
}

fn decide(object: &impl ApiObject, lookup: &ClusterLookup, finalizer: Option<&str>) -> Gate {
    let cluster = lookup.cluster();
    // While `orphan` is there, the garbage collector is still detaching children that must survive.
    let is_not_ours_to_finalize =
        object.has_finalizer("orphan") || !finalizer.is_some_and(|ours| object.has_finalizer(ours));
    if is_moving(object, cluster) || (object.is_deleting() && is_not_ours_to_finalize) {
        return Gate::HandsOff;
    }
    if let Some(why) = pause(object, cluster) {
        let will_end = object.is_deleting() && cluster.and_then(Superseded::of).is_none();
        return Gate::Paused(if will_end { format!("{why}; deletion waits until that ends") } else { why });
    }
    match lookup {
        ClusterLookup::Unknown if !object.is_deleting() => {
            Gate::Blocked(Wait::new(reasons::NO_CLUSTER, "No Cluster or Machine refers to it yet"))
        }
        ClusterLookup::Missing(name) if !object.is_deleting() => {
            Gate::Blocked(Wait::new(reasons::CLUSTER_MISSING, format!("Cluster {name} does not exist")))
        }
        _ => Gate::Open,
    }
}

impl View {
    /// The Cluster that another object belongs to, as [`Context::cluster`] shows it.
    pub async fn cluster_of(&self, object: &Object) -> Result<Option<Cluster>, Error> {
        Ok(ClusterLookup::of(object, self).await?.into_cluster())
    }

    /// Why the gate keeps controllers away from another object, if that is paused or being moved.
    pub async fn pause_of(&self, object: &Object) -> Result<Option<String>, Error> {
        let cluster = self.cluster_of(object).await?;
        if is_moving(object, cluster.as_ref()) {
            return Ok(Some(format!("{} {} is being moved", object.resource.kind, object.name())));
        }
        Ok(pause(object, cluster.as_ref()))
    }
}

fn is_moving(object: &impl ApiObject, cluster: Option<&Cluster>) -> bool {
    object.annotation(annotations::DELETE_FOR_MOVE).is_some()
        || cluster.is_some_and(|cluster| cluster.annotation(annotations::DELETE_FOR_MOVE).is_some())
}

fn pause(object: &impl ApiObject, cluster: Option<&Cluster>) -> Option<String> {
    let annotated =
        |kind: &str, name: &str| format!("{kind} {name} has the annotation {}", annotations::PAUSED);
    if let Some(superseded) = cluster.and_then(Superseded::of) {
        return Some(superseded.to_string());
    }
    match cluster {
        Some(cluster) if cluster.spec.paused == Some(true) => {
            Some(format!("Cluster {} has spec.paused set", cluster.name()))
        }
        Some(cluster) if cluster.annotation(annotations::PAUSED).is_some() => {
            Some(annotated("Cluster", cluster.name()))
        }
        _ => {
            object.annotation(annotations::PAUSED).map(|_| annotated(&object.resource().kind, object.name()))
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::testing::object;

    fn cluster(paused: bool) -> ClusterLookup {
        let mut cluster = Cluster::new("c", Default::default());
        cluster.spec.paused = Some(paused);
        ClusterLookup::Found(cluster.into())
    }

    fn deleted(finalizers: &[&str]) -> ConfigMap {
        let mut deleted = object("a", "uid");
        deleted.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        deleted.metadata.finalizers = Some(finalizers.iter().map(|name| name.to_string()).collect());
        deleted
    }

    #[test]
    fn pause_is_never_consent_to_delete() {
        let why = "Cluster c has spec.paused set; deletion waits until that ends";
        assert_eq!(decide(&deleted(&["ours"]), &cluster(true), Some("ours")), Gate::Paused(why.into()));
        assert_eq!(decide(&deleted(&["ours"]), &cluster(false), Some("ours")), Gate::Open);
    }

    #[test]
    fn an_object_can_be_paused_by_itself() {
        let mut paused = object("a", "uid");
        paused.set_annotation(annotations::PAUSED, "");
        assert!(matches!(decide(&paused, &cluster(false), None), Gate::Paused(_)));
    }

    #[test]
    fn a_missing_cluster_blocks_creation_and_not_release() {
        let missing = ClusterLookup::Missing("c".into());
        let wait = Wait::new(reasons::CLUSTER_MISSING, "Cluster c does not exist");
        assert_eq!(decide(&object("a", "uid"), &missing, Some("ours")), Gate::Blocked(wait));
        assert_eq!(decide(&deleted(&["ours"]), &missing, Some("ours")), Gate::Open);
    }

    #[test]
    fn nothing_is_cleaned_up_for_an_object_that_a_move_deletes() {
        let mut moved = deleted(&["ours"]);
        moved.set_annotation(annotations::DELETE_FOR_MOVE, "");
        assert_eq!(decide(&moved, &ClusterLookup::Missing("c".into()), Some("ours")), Gate::HandsOff);
    }

    #[test]
    fn nothing_is_cleaned_up_while_children_are_being_orphaned() {
        assert_eq!(decide(&deleted(&["ours", "orphan"]), &cluster(false), Some("ours")), Gate::HandsOff);
    }
}
