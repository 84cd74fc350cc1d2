//! Secrets and ConfigMaps that a restore brought with stale owners, and that no controller adopts. Without its owner
//! references, such an object would outlive its cluster.

use std::convert::Infallible;
use std::marker::PhantomData;

use keelwright_contract::owners;
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View};
use keelwright_object::{Kind, Object};

/// It plans nothing, because the engine puts back the owners of whatever it reconciles.
pub(crate) struct OwnerRestorer<K>(pub(crate) PhantomData<K>);

impl<K: Kind> Controller for OwnerRestorer<K> {
    type Object = K;
    type Observed = ();
    type Action = Infallible;

    const HAS_STATUS: bool = false;

    fn concerns(object: &Object) -> bool {
        !owners::set_aside(&object.metadata).is_empty()
    }

    async fn observe(&self, _: &K, _: &Context, _: &View) -> Result<(), Error> {
        Ok(())
    }

    fn plan(object: &K, (): &(), context: &Context) -> Plan<K> {
        let mut plan = Plan::new(object, context);
        plan.defer_finalizer_and_state();
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}
