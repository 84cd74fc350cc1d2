//! What every OpenStack controller does around its own observing and planning.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use jiff::{SignedDuration, Timestamp};
use keelwright_api::meta::{Condition, Conditions};
use keelwright_api::openstack::IdentityRef;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Key, Kind, Object};
use parking_lot::Mutex;

use crate::access::Access;
use crate::client::{Cloud, CloudError, Clouds};
use crate::estate::{Estate, is_inherited};
use crate::plan::{Action, COPIES_FOUND, CloudPlan, SLOW_RETRY};
use crate::refusals::Setbacks;

pub(crate) const READY: &str = "Ready";
const AUTHENTICATED: &str = "OpenStackAuthenticationSucceeded";

/// How often a settled object is compared with the cloud, by reading only.
const RESYNC: SignedDuration = SignedDuration::from_mins(10);

/// A controller that is called only with working credentials of the object's own project.
pub(crate) trait CloudController: Send + Sync + 'static {
    type Object: Kind;
    type Observed: Send;

    /// With one, the object's project is recorded and its credentials are held.
    const FINALIZER: Option<&'static str>;
    const NEEDS_CLUSTER: bool = true;

    fn concerns(_object: &Object) -> bool {
        true
    }

    /// The credentials to use, or why that is not known yet.
    fn credentials(
        object: &Self::Object,
        context: &Context,
        view: &View,
    ) -> impl Future<Output = Result<Result<IdentityRef, Wait>, Error>> + Send;

    /// Asked in place of `observe` about an object that another controller has worked on.
    fn estate(_: &Self::Object, _: &Cloud) -> impl Future<Output = Result<Estate, CloudError>> + Send {
        async { Ok(Estate::default()) }
    }

    fn observe(
        object: &Self::Object,
        context: &Context,
        view: &View,
        cloud: &Cloud,
    ) -> impl Future<Output = Result<Self::Observed, Error>> + Send;

    fn plan(
        object: &Self::Object,
        observed: &Self::Observed,
        context: &Context,
        plan: &mut CloudPlan<Self::Object>,
    );

    fn conditions(object: &mut Self::Object) -> &mut Conditions;
}

/// A [`CloudController`] as the engine runs it.
pub(crate) struct Connected<C> {
    clouds: Clouds,
    setbacks: Mutex<BTreeMap<Key, Setbacks>>,
    controller: PhantomData<C>,
}

pub(crate) enum State<O> {
    Waiting(Wait),
    Denied(Wait),
    Inheriting(Box<Access>, Estate),
    Connected(Box<Access>, Setbacks, O),
}

impl<C> Connected<C> {
    pub(crate) fn new(clouds: &Clouds) -> Self {
        Self { clouds: clouds.clone(), setbacks: Mutex::default(), controller: PhantomData }
    }
}

impl<C: CloudController> Controller for Connected<C> {
    type Object = C::Object;
    type Observed = State<C::Observed>;
    type Action = Action;

    const FINALIZER: Option<&'static str> = C::FINALIZER;
    const NEEDS_CLUSTER: bool = C::NEEDS_CLUSTER;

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
            Err(wait) => return Ok(State::Waiting(wait)),
        };
        let access = match Access::observe(object, &reference, &self.clouds, view).await? {
            Ok(access) => access,
            Err(wait) => return Ok(State::Denied(wait)),
        };
        if is_inherited(object, C::FINALIZER) {
            let estate = C::estate(object, &access.cloud).await?;
            return Ok(State::Inheriting(access.into(), estate));
        }
        let observed = C::observe(object, context, view, &access.cloud).await?;
        let setbacks = self.setbacks.lock().entry(object.key()).or_default().clone();
        Ok(State::Connected(access.into(), setbacks, observed))
    }

    fn plan(object: &C::Object, observed: &Self::Observed, context: &Context) -> Plan<C::Object, Action> {
        let mut plan = Plan::new(object, context);
        let (access, setbacks, seen) = match observed {
            State::Connected(access, setbacks, seen) => (access, setbacks, seen),
            State::Waiting(wait) => return stopped::<C>(plan, wait),
            State::Inheriting(access, estate) => {
                if let Err(wait) = estate.take_over(&mut plan) {
                    plan.recheck_at(context.now.saturating_add(SLOW_RETRY).unwrap_or(context.now));
                    return stopped::<C>(plan, &wait);
                }
                access.hold(&mut plan);
                return plan;
            }
            State::Denied(wait) => {
                let denied = Condition::new(AUTHENTICATED, false, wait.reason).with_message(&wait.message);
                C::conditions(&mut plan.object).set(denied);
                plan.recheck_at(context.now.saturating_add(SLOW_RETRY).unwrap_or(context.now));
                return stopped::<C>(plan, wait);
            }
        };
        C::conditions(&mut plan.object).set(Condition::new(AUTHENTICATED, true, READY));
        if C::FINALIZER.is_some() {
            access.hold(&mut plan);
        }
        let mut plan = CloudPlan::new(plan, context, access.cloud.clone(), setbacks.clone());
        plan.recheck_in(RESYNC);
        C::plan(object, seen, context, &mut plan);
        match plan.report_of_copies() {
            Some(report) => C::conditions(&mut plan.object).set(report),
            None => C::conditions(&mut plan.object).remove(COPIES_FOUND),
        }
        plan.into_plan()
    }

    async fn act(&self, action: Action, _: &Effects) -> Result<(), Error> {
        let Action { cloud, object, request, planned_at } = action;
        self.setbacks.lock().entry(object.clone()).or_default().sending(&request, planned_at);
        cloud.send(&request).await.map_err(|error| {
            self.setbacks.lock().entry(object).or_default().record(&request, &error, Timestamp::now());
            Error::other(format!("Cannot {request}: {error}"))
        })
    }

    fn forget(&self, key: &Key) {
        self.setbacks.lock().remove(key);
    }
}

/// Nothing is known about the cloud, so the status keeps what it last said: no machine is reported lost.
fn stopped<C: CloudController>(mut plan: Plan<C::Object, Action>, wait: &Wait) -> Plan<C::Object, Action> {
    plan.wait(wait.reason, &wait.message);
    let conditions = C::conditions(&mut plan.object);
    if C::FINALIZER.is_some() && !conditions.is_true(READY) {
        conditions.set(Condition::new(READY, false, wait.reason).with_message(&wait.message));
    }
    // No finalizer is added, and an object that was restored goes on waiting for its children.
    plan.provisional();
    plan
}
