//! The trait that each OpenStack controller implements.

use keelwright_api::meta::Conditions;
use keelwright_api::openstack::IdentityRef;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{Kind, Object};

use crate::client::{Cloud, CloudError};
use crate::plan::CloudPlan;

/// A controller that is called only with working credentials of the object's own project.
pub(crate) trait CloudController: Send + Sync + 'static {
    type Object: Kind;
    /// What the management cluster says.
    type Cached: Send + Sync;
    /// The same, with what the cloud says.
    type Observed: Send + Sync;

    /// If set, the object's project is recorded, and its credentials Secret gets a finalizer too.
    const FINALIZER: Option<&'static str>;
    const EVENT_API_VERSION: Option<&'static str> = None;
    const NEEDS_CLUSTER: bool = true;
    /// The fields that the planner stores, beside the [shared](crate::state::SHARED) ones.
    const STATE: &'static [&'static dyn Declared];

    fn concerns(_object: &Object) -> bool {
        true
    }

    /// The credentials to use, or why that is not known yet.
    fn credentials(
        object: &Self::Object,
        context: &Context,
        view: &View,
    ) -> impl Future<Output = Result<Result<IdentityRef, Wait>, Error>> + Send;

    fn observe(
        object: &Self::Object,
        context: &Context,
        view: &View,
    ) -> impl Future<Output = Result<Self::Cached, Error>> + Send;

    fn read(
        object: &Self::Object,
        cached: &Self::Cached,
        cloud: &Cloud,
    ) -> impl Future<Output = Result<Self::Observed, CloudError>> + Send;

    fn plan(
        object: &Self::Object,
        observed: &Self::Observed,
        context: &Context,
        plan: &mut CloudPlan<Self::Object>,
    );

    fn conditions(object: &mut Self::Object) -> &mut Conditions;
}
