//! What every OpenStack controller does around its own observing and planning.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use jiff::SignedDuration;
use keelwright_api::condition_types::READY;
use keelwright_api::meta::Condition;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, Reason, View, Wait};
use keelwright_object::{ApiObject, Key, Object};
use parking_lot::Mutex;

use crate::access::Credentials;
use crate::adoption::{Adopting, is_inherited};
use crate::client::Clouds;
use crate::controller::CloudController;
use crate::plan::{Action, COPIES_FOUND, CloudPlan, RequestHistory, SLOW_RETRY};
use crate::questions::{ReadInherited, ReadResources, SignIn};
use crate::state::SHARED;

const AUTHENTICATED: &str = "OpenStackAuthenticationSucceeded";

/// How often a settled object is compared with the cloud, by reading only.
const RESYNC: SignedDuration = SignedDuration::from_mins(10);

/// The size of the array in which a controller's fields and the shared ones are joined. More do not compile.
const MOST_FIELDS: usize = 24;

/// A [`CloudController`] as the engine runs it.
pub(crate) struct Connected<C> {
    clouds: Clouds,
    histories: Mutex<BTreeMap<Key, RequestHistory>>,
    controller: PhantomData<C>,
}

pub(crate) enum Observation<O> {
    /// It is not known yet which credentials to use.
    Waiting(Wait),
    /// The credentials are missing or cannot be read.
    Denied(Wait),
    Found(Box<Credentials>, RequestHistory, Arc<O>),
}

impl<C> Connected<C> {
    pub(crate) fn new(clouds: &Clouds) -> Self {
        Self { clouds: clouds.clone(), histories: Mutex::default(), controller: PhantomData }
    }
}

impl<C: Adopting> Controller for Connected<C> {
    type Object = C::Object;
    type Observed = Observation<C::Cached>;
    type Action = Action;

    const FINALIZER: Option<&'static str> = C::FINALIZER;
    const NEEDS_CLUSTER: bool = C::NEEDS_CLUSTER;
    const WARNINGS: &'static [Reason] = crate::reasons::WARNINGS;
    const EVENT_API_VERSION: Option<&'static str> = C::EVENT_API_VERSION;
    const STATE: &'static [&'static dyn Declared] = &with_shared_fields(C::STATE);

    fn concerns(object: &Object) -> bool {
        C::concerns(object)
    }

    async fn observe(
        &self,
        object: &C::Object,
        context: &Context,
        view: &View,
    ) -> Result<Self::Observed, Error> {
        let reference = match C::credentials(object, context, view).await? {
            Ok(reference) => reference,
            Err(wait) => return Ok(Observation::Waiting(wait)),
        };
        let credentials = match Credentials::observe(object, &reference, &self.clouds, view).await? {
            Ok(credentials) => credentials,
            Err(wait) => return Ok(Observation::Denied(wait)),
        };
        let cached = C::observe(object, context, view).await?;
        let history = self.histories.lock().entry(object.key()).or_default().clone();
        Ok(Observation::Found(credentials.into(), history, cached.into()))
    }

    fn plan(object: &C::Object, observed: &Self::Observed, context: &Context) -> Plan<C::Object, Action> {
        let mut plan = Plan::new(object, context);
        let (credentials, history, cached) = match observed {
            Observation::Found(credentials, history, cached) => (credentials, history, cached.clone()),
            Observation::Waiting(wait) => return without_cloud::<C>(plan, wait),
            Observation::Denied(wait) => return denied::<C>(plan, wait),
        };
        let cloud = credentials.cloud.clone();
        let Some(scope) = plan.ask(SignIn(cloud.clone()), context) else { return plan };
        let access = match credentials.check(object, scope) {
            Ok(access) => access,
            Err(wait) => return denied::<C>(plan, &wait),
        };
        if is_inherited(object, C::FINALIZER) {
            let question = ReadInherited::<C> { cloud, object: object.clone(), cached };
            let Some(inherited) = plan.ask(question, context) else {
                return plan;
            };
            if let Err(wait) = inherited.take_over(&mut plan) {
                return retry_slowly::<C>(plan, &wait);
            }
            access.hold(&mut plan);
            return plan;
        }
        let question = ReadResources::<C> { cloud: cloud.clone(), object: object.clone(), cached };
        let Some(observed) = plan.ask(question, context) else { return plan };
        C::conditions(&mut plan.object).set(Condition::new(AUTHENTICATED, true, READY));
        if C::FINALIZER.is_some() {
            access.hold(&mut plan);
        }
        let mut plan = CloudPlan::new(plan, context, cloud, history.clone());
        plan.recheck_in(RESYNC);
        C::plan(object, observed, context, &mut plan);
        match plan.copies_condition() {
            Some(report) => C::conditions(&mut plan.object).set(report),
            None => C::conditions(&mut plan.object).remove(COPIES_FOUND),
        }
        plan.into_plan()
    }

    async fn act(&self, action: Action, effects: &Effects) -> Result<(), Error> {
        let Action { cloud, object, request, planned_at } = action;
        self.histories.lock().entry(object.clone()).or_default().sending(&request, planned_at);
        cloud.send(&request).await.map_err(|error| {
            self.histories.lock().entry(object).or_default().record(&request, &error, effects.now());
            Error::other(format!("Cannot {request}: {error}"))
        })
    }

    fn forget(&self, key: &Key) {
        self.histories.lock().remove(key);
    }
}

/// The credentials are missing, do not work, or lead to another project.
fn denied<C: CloudController>(mut plan: Plan<C::Object, Action>, wait: &Wait) -> Plan<C::Object, Action> {
    let denied = Condition::new(AUTHENTICATED, false, wait.reason).with_message(&wait.message);
    C::conditions(&mut plan.object).set(denied);
    retry_slowly::<C>(plan, wait)
}

fn retry_slowly<C: CloudController>(
    mut plan: Plan<C::Object, Action>,
    wait: &Wait,
) -> Plan<C::Object, Action> {
    plan.recheck_in(SLOW_RETRY);
    without_cloud::<C>(plan, wait)
}

/// Nothing is known about the cloud, so the status keeps what it last said: no machine is reported lost.
fn without_cloud<C: CloudController>(
    mut plan: Plan<C::Object, Action>,
    wait: &Wait,
) -> Plan<C::Object, Action> {
    plan.wait(wait.reason, &wait.message);
    let conditions = C::conditions(&mut plan.object);
    if C::FINALIZER.is_some() && !conditions.is_true(READY) {
        conditions.set(Condition::new(READY, false, wait.reason).with_message(&wait.message));
    }
    // No finalizer is added, and an object that was restored goes on waiting for its children.
    plan.defer_finalizer_and_state();
    plan
}

/// A constant cannot have a length that depends on a type, so the rest of the array repeats the first field.
const fn with_shared_fields(own: &[&'static dyn Declared]) -> [&'static dyn Declared; MOST_FIELDS] {
    let mut all = [SHARED[0]; MOST_FIELDS];
    let (shared, rest) = all.split_at_mut(SHARED.len());
    shared.copy_from_slice(SHARED);
    rest.split_at_mut(own.len()).0.copy_from_slice(own);
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cluster, machine, pool, server, template};

    #[test]
    fn the_engine_checks_each_controller_s_own_fields_and_the_shared_ones() {
        let shared = ["openstack/secret", "openstack/creates", "openstack/missing/port/port-0"];
        for (fields, own) in [
            (Connected::<cluster::ClusterController>::STATE, &["openstack/zones"][..]),
            (
                Connected::<machine::MachineController>::STATE,
                &["inherited-credentials", "had-server", "membership"],
            ),
            (
                Connected::<server::ServerController>::STATE,
                &["started", "failure", "address-pairs/0", "volume-failure/root"],
            ),
            (Connected::<pool::PoolController>::STATE, &["holders", "last-arrival"]),
            (Connected::<template::TemplateController>::STATE, &[]),
        ] {
            let refuses = |name, text| fields.iter().any(|field| field.covers(name) && !field.accepts(text));
            for name in shared.iter().chain(own) {
                assert!(refuses(name, "damaged"), "{name}");
            }
            assert!(!refuses("openstack/port/port-0", "any-id"));
        }
    }
}
