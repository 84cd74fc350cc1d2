//! Releases a credentials Secret that nothing uses. Its users add the finalizer, and only this controller removes it.

use std::collections::BTreeMap;
use std::convert::Infallible;

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::openstack::{
    OpenStackCluster, OpenStackFloatingIPPool, OpenStackMachine, OpenStackServer,
};
use keelwright_engine::{Context, Controller, Effects, Error, Index, Plan, View, restore};
use keelwright_object::{ApiObject, Key, Object, Resource};

use crate::{finalizers, state};

pub(super) const FINALIZER: &str = "keelwright.io/openstack-credentials";

/// For each Secret, how many objects use which of its clouds and found which project there.
#[derive(Default)]
pub(super) struct Users(BTreeMap<Key, BTreeMap<(String, String), usize>>);

impl Users {
    pub(super) fn has_any(&self, secret: &Key) -> bool {
        self.0.contains_key(secret)
    }

    pub(super) fn projects(&self, secret: &Key, cloud: &str) -> Vec<String> {
        let uses = self.0.get(secret).into_iter().flat_map(BTreeMap::keys);
        uses.filter(|(name, _)| name == cloud).map(|(_, project)| project.clone()).collect()
    }
}

fn use_of(object: &Object) -> Option<(Key, (String, String))> {
    Some((state::SECRET.of(object)?, (state::CLOUD.of(object)?, state::PROJECT.of(object)?)))
}

impl Index for Users {
    type Topic = Key;

    fn kinds() -> Vec<Resource> {
        vec![
            Resource::of::<OpenStackCluster>(),
            Resource::of::<OpenStackMachine>(),
            Resource::of::<OpenStackServer>(),
            Resource::of::<OpenStackFloatingIPPool>(),
        ]
    }

    /// Reports a Secret only when one of its clouds and projects gains its first user or loses its last.
    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Key> {
        let mut changed = Vec::new();
        if let Some((secret, usage)) = new.and_then(use_of) {
            let count = self.0.entry(secret.clone()).or_default().entry(usage).or_default();
            *count += 1;
            changed.extend((*count == 1).then_some(secret));
        }
        if let Some((secret, usage)) = old.and_then(use_of)
            && let Some(usages) = self.0.get_mut(&secret)
            && let Some(count) = usages.get_mut(&usage)
        {
            *count -= 1;
            if *count == 0 {
                usages.remove(&usage);
                self.0.retain(|_, usages| !usages.is_empty());
                changed.push(secret);
            }
        }
        changed
    }
}

pub(crate) struct SecretController;

impl Controller for SecretController {
    type Object = Secret;
    /// Whether it is in use.
    type Observed = bool;
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);
    const NEEDS_CLUSTER: bool = false;
    const HAS_STATUS: bool = false;
    const IN_EVERY_SHARD: bool = true;

    fn concerns(secret: &Object) -> bool {
        secret.has_finalizer(FINALIZER)
    }

    async fn observe(&self, secret: &Secret, _: &Context, view: &View) -> Result<bool, Error> {
        view.read_index(&[secret.key()], |users: &Users| users.has_any(&secret.key()))
    }

    fn plan(secret: &Secret, is_used: &bool, context: &Context) -> Plan<Secret> {
        let mut plan = Plan::new(secret, context);
        plan.defer_finalizer_and_state();
        let created = secret.metadata.creation_timestamp.as_ref().map_or(context.now, |time| time.0);

        if *is_used {
            return plan;
        } else if secret.is_deleting() {
            plan.release();
        } else if let Some(deadline) = restore::deadline(created, context.now) {
            // A Secret that was just moved or restored may be here before its users.
            plan.recheck_at(deadline);
        } else {
            finalizers::remove(&mut plan.object, FINALIZER);
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}
