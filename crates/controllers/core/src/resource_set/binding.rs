//! ClusterResourceSetBinding: applies the sets that match one cluster, and records what it has applied.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::addons::{
    ClusterResourceSet, ClusterResourceSetBinding as Binding, ResourceRecord, ResourceRef, SetRecord,
};
use keelwright_api::cluster::Cluster;
use keelwright_contract::owners;
use keelwright_engine::state::{Declared, Family, Field};
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, restore};
use keelwright_object::{ApiObject, Key, Object};
use parking_lot::Mutex;

use super::delivery::{Address, Delivery};
use super::selects;
use super::source::{Contents, ManifestError, Source};

/// Why a resource is not applied, by `SET/RESOURCE`. A binding has no status, so the sets read it from here.
const OBSTACLES: Family<String> = Family::new(Field::text("obstacle/"));
/// The UID of the Cluster that the records are about.
const CLUSTER_UID: Field<String> = Field::text("cluster");
/// On a Cluster: the UID that it had when it last had its binding.
const BINDING_SEEN: &str = "keelwright.io/binding-seen";
const FIRST_RETRY: SignedDuration = SignedDuration::from_secs(5);
const SLOWEST_RETRY: SignedDuration = SignedDuration::from_mins(5);
const LONGEST_OBSTACLE: usize = 500;

/// Why a resource that is due has not been applied.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("its API server does not answer yet")]
    Unreachable,
    #[error("{0}")]
    Refused(String),
}

#[derive(Default)]
pub(crate) struct BindingController {
    /// What the next reconcile is to record. Losing it only repeats a delivery.
    attempts: Mutex<BTreeMap<Key, BTreeMap<Address, Attempt>>>,
}

#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) hash: String,
    pub(super) outcome: Result<(), String>,
    pub(super) at: Timestamp,
    /// How many before it failed, with the same contents.
    pub(super) failures: u32,
}

#[derive(Default)]
pub(crate) struct Observed {
    /// Every set of the namespace, with its sources if it is to be applied here.
    pub(super) sets: Vec<(ClusterResourceSet, Vec<Source>)>,
    pub(super) is_reachable: bool,
    pub(super) attempts: BTreeMap<Address, Attempt>,
}

pub(super) fn record_of<'a>(binding: &'a Binding, set: &ClusterResourceSet) -> Option<&'a SetRecord> {
    binding.spec.bindings.iter().find(|record| record.cluster_resource_set_name == set.name())
}

pub(super) fn lists(binding: &Binding, set: &ClusterResourceSet) -> bool {
    let mut references = binding.metadata.owner_references.iter().flatten();
    record_of(binding, set).is_some() || references.any(|owner| owner.uid == set.uid())
}

/// Whether a Cluster without a binding had one before it was restored. A new binding would apply everything again.
pub(super) fn is_still_to_be_restored(cluster: &Cluster) -> bool {
    restore::was_restored(cluster) && cluster.annotation(BINDING_SEEN).is_some_and(|uid| uid != cluster.uid())
}

pub(super) fn obstacle(
    binding: &Binding,
    set: &ClusterResourceSet,
    resource: &ResourceRef,
) -> Option<String> {
    obstacle_field(set.name(), resource).of(binding)
}

fn obstacle_field(set: &str, resource: &ResourceRef) -> Field<String> {
    OBSTACLES.at(format!("{set}/{resource}"))
}

impl Controller for BindingController {
    type Object = Binding;
    type Observed = Observed;
    type Action = Delivery;

    const HAS_STATUS: bool = false;
    const STATE: &'static [&'static dyn Declared] = &[&OBSTACLES, &CLUSTER_UID];

    async fn observe(&self, binding: &Binding, context: &Context, view: &View) -> Result<Observed, Error> {
        let mut seen = Observed::default();
        let Some(cluster) = &context.cluster else { return Ok(seen) };
        for set in view.in_namespace::<ClusterResourceSet>(binding.namespace()).await? {
            let is_active = selects(&set, cluster) && view.pause_of(&Object::of(&set)).await?.is_none();
            let sources = if is_active && !set.is_deleting() {
                Source::read_all(&set, view).await?
            } else {
                Vec::new()
            };
            seen.sets.push((set, sources));
        }
        seen.is_reachable = view.workload(cluster.namespace(), cluster.name()).await?.is_ok();
        seen.attempts = self.attempts.lock().get(&binding.key()).cloned().unwrap_or_default();
        Ok(seen)
    }

    fn plan(binding: &Binding, seen: &Observed, context: &Context) -> Plan<Binding, Delivery> {
        let mut plan = Plan::new(binding, context);
        let Some(cluster) = &context.cluster else { return plan };
        if is_of_a_namesake(binding, cluster) {
            plan.delete(binding);
            return plan;
        }
        plan.update(cluster, |cluster| cluster.set_annotation(BINDING_SEEN, cluster.uid().to_owned()));
        if cluster.annotation(BINDING_SEEN).is_some() {
            plan.set_state(&CLUSTER_UID, &cluster.uid().to_owned());
        }
        for suffix in OBSTACLES.of(binding).keys() {
            plan.clear_state(&OBSTACLES.at(suffix));
        }
        for (set, sources) in &seen.sets {
            if set.is_deleting() {
                owners::remove(&mut plan.object, set);
                plan.object.spec.bindings.retain(|record| record.cluster_resource_set_name != set.name());
            } else if selects(set, cluster) || record_of(binding, set).is_some() {
                owners::add(&mut plan.object, set);
            }
            for source in sources {
                if let Some(contents) = source.due(set, record_of(binding, set)) {
                    let address = Address {
                        binding: binding.key(),
                        set: set.name().into(),
                        uids: [binding.uid().into(), set.uid().into()],
                        resource: source.reference.clone(),
                    };

                    if let Err(why) = deliver(set, address, contents, seen, context.now, &mut plan) {
                        let mut why = why.to_string();
                        why.truncate(why.floor_char_boundary(LONGEST_OBSTACLE));
                        plan.set_state(&obstacle_field(set.name(), &source.reference), &why);
                    }
                }
            }
        }
        if owners::name_of::<ClusterResourceSet>(&plan.object).is_some() {
            owners::remove(&mut plan.object, cluster);
        } else {
            owners::add(&mut plan.object, cluster);
        }
        plan
    }

    /// A failure is an outcome like any other, so that one resource holds back no other.
    async fn act(&self, delivery: Delivery, effects: &Effects) -> Result<(), Error> {
        let outcome = delivery.send(&*effects.workload()?).await;
        let Delivery { address, hash, planned_at, .. } = delivery;
        let mut attempts = self.attempts.lock();
        let attempts = attempts.entry(address.binding.clone()).or_default();
        let earlier =
            attempts.get(&address).filter(|earlier| earlier.hash == hash && earlier.outcome.is_err());
        let failures = earlier.map_or(0, |earlier| earlier.failures.saturating_add(1));
        attempts.insert(address, Attempt { hash, outcome, at: planned_at, failures });
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.attempts.lock().remove(key);
    }
}

/// Whether the binding belongs to an earlier Cluster of the same name. That is never true of a restored binding: a
/// stale owner is set aside, and its Cluster has had a binding.
fn is_of_a_namesake(binding: &Binding, cluster: &Cluster) -> bool {
    let mut references = binding.metadata.owner_references.iter().flatten();
    references.any(|owner| owner.kind == "Cluster" && owner.uid != cluster.uid())
        || (cluster.annotation(BINDING_SEEN).is_none()
            && CLUSTER_UID.of(binding).is_some_and(|uid| uid != cluster.uid()))
}

/// Takes the next step towards a resource that is due. The error is what stands in the way.
fn deliver(
    set: &ClusterResourceSet,
    address: Address,
    contents: &Contents,
    seen: &Observed,
    now: Timestamp,
    plan: &mut Plan<Binding, Delivery>,
) -> Result<(), Obstacle> {
    let attempt = seen.attempts.get(&address).filter(|attempt| attempt.hash == contents.hash);
    let mut outcome = Ok(());
    if let Some(attempt) = attempt {
        record(&mut plan.object, &address, attempt);
        let Err(failure) = &attempt.outcome else { return Ok(()) };
        outcome = Err(Obstacle::Refused(failure.clone()));
        let delay = SLOWEST_RETRY.min(FIRST_RETRY * (1 << attempt.failures.min(6)));
        let retry_at = attempt.at.saturating_add(delay).unwrap_or(now);
        if retry_at > now {
            plan.recheck_at(retry_at);
            return outcome;
        }
    }
    let objects = contents.objects()?;
    if !seen.is_reachable {
        return Err(Obstacle::Unreachable);
    }
    let strategy = set.spec.strategy.unwrap_or_default();
    plan.act(Delivery { address, hash: contents.hash.clone(), strategy, objects, planned_at: now });
    outcome
}

fn record(binding: &mut Binding, address: &Address, attempt: &Attempt) {
    let records = &mut binding.spec.bindings;
    if records.iter().all(|record| record.cluster_resource_set_name != address.set) {
        records.push(SetRecord { cluster_resource_set_name: address.set.clone(), resources: Vec::new() });
    }
    let ResourceRef { kind, name } = address.resource.clone();
    let applied = attempt.outcome.is_ok();
    let last_applied_time = applied.then_some(Time(attempt.at));
    let entry = ResourceRecord { kind, name, applied, hash: Some(attempt.hash.clone()), last_applied_time };
    for record in records.iter_mut().filter(|record| record.cluster_resource_set_name == address.set) {
        match record.resources.iter_mut().find(|old| (old.kind, &old.name) == (entry.kind, &entry.name)) {
            Some(old) => old.clone_from(&entry),
            None => record.resources.push(entry.clone()),
        }
    }
}
