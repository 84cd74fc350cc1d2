//! Reconciling one object: gate, observe, plan and answer its questions, apply, report.

mod apply;
mod gate;
mod loops;
#[cfg(test)]
mod tests;
mod unconfirmed;

use std::time::Duration;

use jiff::Timestamp;
use keelwright_contract::owners;
use keelwright_metrics::Presence;
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};

use self::apply::Applier;
use self::gate::{ClusterLookup, Gate};
use self::loops::LoopBreaker;
use self::unconfirmed::UnconfirmedWrites;
use crate::context::Remembered;
use crate::shared::Shared;
use crate::state::State;
use crate::store::{Entry, OwnerVersion};
use crate::wake::Subscription;
use crate::{Context, Controller, Error, Plan, View, Wait, reasons};

const OBSERVE_DEADLINE: Duration = Duration::from_secs(90);
/// Far more than any planner needs, so that one whose questions never repeat cannot call for ever.
const MOST_ROUNDS_OF_QUESTIONS: usize = 32;
/// A conflict ends by itself once the cache has caught up. One that does not, like the 404 for a namespace that is
/// missing, is a failure like any other.
const MOST_UNREPORTED_CONFLICTS: u32 = 8;

/// What is kept in memory between the reconciles of one object. Losing it is harmless.
#[derive(Default)]
pub(crate) struct Memory {
    subscriptions: Vec<Subscription>,
    pub(crate) objects_read: usize,
    unconfirmed: UnconfirmedWrites,
    loops: LoopBreaker,
    remembered: Remembered,
    /// Reconciles in a row that left the status to the next one.
    unreported: u32,
    /// Since when an interim status has been held back.
    withheld_since: Option<Timestamp>,
    /// Reconciles in a row that were refused as if they had acted on an outdated view.
    conflicts: u32,
    /// Counts the object in the metric of waiting objects.
    waiting: Option<Presence>,
}

impl Memory {
    pub(crate) fn sweep(&mut self, now: Timestamp) {
        self.loops.sweep(now);
    }

    /// Whether the next reconcile is likely to fix the error, so that it is neither logged nor reported.
    fn is_transient_conflict(&self, error: &Error) -> bool {
        error.is_stale_view() && self.conflicts < MOST_UNREPORTED_CONFLICTS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The object no longer exists, or is not for this controller.
    Gone,
    Done {
        again_in: Option<Duration>,
    },
    /// It is retried with back-off.
    Failed,
}

/// What a reconcile decides before it writes anything.
enum Decision<C: Controller> {
    Nothing,
    Paused(String),
    Blocked(Wait),
    Apply { stored: C::Object, plan: Box<Plan<C::Object, C::Action>> },
}

/// Reconciles [`once`], logs a failure, and keeps the subscriptions that trigger the next reconcile.
pub(crate) async fn run<C: Controller>(
    controller: &C,
    shared: &Shared,
    key: &Key,
    view: View,
    memory: &mut Memory,
) -> Outcome {
    tracing::trace!("pass over {} {key}", Resource::of::<C::Object>().kind);
    let outcome = match once(controller, shared, key, &view, memory).await {
        Ok(outcome) => {
            memory.conflicts = 0;
            outcome
        }
        // A read came too early. Its subscription triggers the next reconcile.
        Err(_) if view.is_incomplete() => Outcome::Done { again_in: None },
        Err(error) => {
            if !memory.is_transient_conflict(&error) {
                tracing::warn!("{} {key}: {error}", Resource::of::<C::Object>().kind);
            }
            memory.conflicts = if error.is_stale_view() { memory.conflicts.saturating_add(1) } else { 0 };
            Outcome::Failed
        }
    };
    memory.objects_read = view.objects_read();
    memory.subscriptions = view.into_subscriptions();
    outcome
}

/// Gates, observes, plans and applies. If the view is incomplete afterwards, the result means nothing.
pub(crate) async fn once<C: Controller>(
    controller: &C,
    shared: &Shared,
    key: &Key,
    view: &View,
    memory: &mut Memory,
) -> Result<Outcome, Error> {
    memory.unconfirmed.read_back(view).await;
    let resource = Resource::of::<C::Object>();
    // The cached metadata comes first, so that unrelated Secrets cost no request.
    if let Some(partial) = view.partial(&resource, key)?
        && !C::concerns(&partial)
    {
        return Ok(Outcome::Gone);
    }
    let Some(entry) = view.entry(&resource, key).await? else {
        controller.forget(key);
        return Ok(Outcome::Gone);
    };
    let object = entry.object(&resource)?;
    let decision = decide(controller, shared, &entry, &object, view, memory).await;
    if view.is_incomplete() {
        return Err(Error::Loading);
    }
    let applier = Applier::new::<C>(shared, view, object, memory);
    match decision {
        Ok(Decision::Nothing) => Ok(applier.leave_alone()),
        Ok(Decision::Paused(why)) => applier.only_report(Some(&why), &[]).await,
        Ok(Decision::Blocked(wait)) => applier.only_report(None, &[wait]).await,
        Ok(Decision::Apply { stored, plan }) => applier.apply(controller, &stored, *plan).await,
        Err(error) => {
            applier.only_report(None, &[Wait::new(reasons::OBSERVE_FAILED, &error)]).await.and(Err(error))
        }
    }
}

async fn decide<C: Controller>(
    controller: &C,
    shared: &Shared,
    entry: &Entry,
    object: &Object,
    view: &View,
    memory: &mut Memory,
) -> Result<Decision<C>, Error> {
    if !C::concerns(object) {
        return Ok(Decision::Nothing);
    }
    let lookup = ClusterLookup::of(object, view).await?;
    if !C::IN_EVERY_SHARD && !shared.shard.includes(object, lookup.cluster()) {
        controller.forget(&object.key());
        return Ok(Decision::Nothing);
    }
    match gate::of::<C>(object, &lookup) {
        Gate::Open => {}
        Gate::Blocked(_) if !C::NEEDS_CLUSTER && matches!(lookup, ClusterLookup::Unknown) => {}
        Gate::HandsOff => return Ok(Decision::Nothing),
        Gate::Paused(why) => return Ok(Decision::Paused(why)),
        Gate::Blocked(wait) => return Ok(Decision::Blocked(wait)),
    }
    if let Err(unreadable) =
        State::stored(object).and_then(|state| state.map_or(Ok(()), |state| state.check(C::STATE)))
    {
        return Ok(Decision::Blocked(Wait::new(reasons::NOTES_UNREADABLE, unreadable)));
    }
    let stored: C::Object = match entry.parse(&object.resource) {
        Ok(stored) => stored,
        Err(error) => {
            return Ok(Decision::Blocked(Wait::new(reasons::MALFORMED, error)));
        }
    };
    view.subject.get_or_init(|| OwnerVersion::new(object.uid(), &object.resource.api_version()));
    let mut context = Context::new(&stored, lookup.into_cluster(), shared.clock.now());
    context.remembered.clone_from(&memory.remembered);
    let observed = tokio::time::timeout(OBSERVE_DEADLINE, controller.observe(&stored, &context, view)).await;
    let observed = observed.map_err(|_| Error::Deadline("observing".into()))?;
    view.confirm_workload().await?;
    let observed = observed?;
    let mut rounds = 0;
    let mut plan = loop {
        memory.unconfirmed.check_reads(view).await?;
        context.now = shared.clock.now();
        let plan = Box::new(C::plan(&stored, &observed, &context));
        if plan.questions.is_empty() {
            break plan;
        }
        if rounds > 0 {
            check_worth_asking(object, rounds, view).await?;
        }
        let answered = plan.questions.answer(view, &shared.endpoints, &mut context.answers).await;
        view.confirm_workload().await?;
        answered?;
        rounds += 1;
    };
    memory.remembered = plan.remembered.take().or(memory.remembered.take());
    debug_assert!(plan.state.changes_only(&State::of(&stored), C::STATE), "a field is missing from STATE");
    if shared.reaches_workloads
        && let Some(why) = gate::superseded::<C>(&plan, &context, view).await
    {
        return Ok(Decision::Paused(why));
    }
    restore_owner_references(&mut plan.object, view).await?;
    if plan.steps.is_empty() && !stored.is_deleting() && !view.outdated_dependents.lock().is_empty() {
        update_owner_api_versions(&mut plan, view)?;
    }
    Ok(Decision::Apply { stored, plan })
}

/// Further calls would be wasted on an object that has been edited meanwhile, because its plan could not be written.
async fn check_worth_asking(object: &Object, rounds: usize, view: &View) -> Result<(), Error> {
    if rounds == MOST_ROUNDS_OF_QUESTIONS {
        return Err(Error::other("its planner does not stop asking"));
    }
    let entry = view.entry(&object.resource, &object.key()).await?.ok_or_else(|| view.start_over())?;
    let (now, before) = (entry.object(&object.resource)?.metadata, &object.metadata);
    if now.generation != before.generation || now.finalizers != before.finalizers {
        return Err(view.start_over());
    }
    Ok(())
}

/// Updates the API version in the owner references that point to the reconciled object, where its planner has not.
fn update_owner_api_versions<K: Kind, A>(plan: &mut Plan<K, A>, view: &View) -> Result<(), Error> {
    let owner = plan.object.clone();
    for ((resource, _), entry) in view.outdated_dependents.lock().iter() {
        plan.update(&entry.object(resource)?, |dependent| owners::add(dependent, &owner));
    }
    Ok(())
}

/// Puts back the owner references that admission moved into an annotation, once their owners exist. Other providers'
/// controllers do not read that annotation, so each child must restore its own references.
async fn restore_owner_references(object: &mut impl ApiObject, view: &View) -> Result<(), Error> {
    for mut reference in owners::set_aside(object.metadata()) {
        let owner = view.owner(object.namespace(), &reference).await?;
        if let Some(owner) = owner.filter(|owner| !owner.is_deleting()) {
            (reference.api_version, reference.uid) = (owner.resource.api_version(), owner.uid().to_owned());
            owners::set(object.metadata_mut(), reference);
        }
    }
    Ok(())
}
