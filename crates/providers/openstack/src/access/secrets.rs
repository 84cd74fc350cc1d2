//! Letting go of a credentials Secret. Its users put the finalizer on, and only this controller takes it off.

use std::collections::BTreeMap;
use std::convert::Infallible;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::openstack::{
    OpenStackCluster, OpenStackFloatingIPPool, OpenStackMachine, OpenStackServer,
};
use keelwright_engine::{Context, Controller, Effects, Error, Index, Plan, View, state};
use keelwright_object::{ApiObject, Key, Object, Resource};

use super::{CLOUD, PROJECT, SECRET};

pub(super) const FINALIZER: &str = "keelwright.io/openstack-credentials";

/// A Secret that has just been moved or restored may be here before its users.
const TIME_TO_ARRIVE: SignedDuration = SignedDuration::from_mins(10);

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
    let secret = state::note(object, SECRET)?;
    let (namespace, name) = secret.split_once('/')?;
    Some((Key::new(namespace, name), (state::note(object, CLOUD)?, state::note(object, PROJECT)?)))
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

    /// Only the first and the last user of a sort are news.
    fn replace(&mut self, old: Option<&Object>, new: Option<&Object>) -> Vec<Key> {
        let mut changed = Vec::new();
        if let Some((secret, sort)) = new.and_then(use_of) {
            let count = self.0.entry(secret.clone()).or_default().entry(sort).or_default();
            *count += 1;
            changed.extend((*count == 1).then_some(secret));
        }
        if let Some((secret, sort)) = old.and_then(use_of)
            && let Some(sorts) = self.0.get_mut(&secret)
            && let Some(count) = sorts.get_mut(&sort)
        {
            *count -= 1;
            if *count == 0 {
                sorts.remove(&sort);
                self.0.retain(|_, sorts| !sorts.is_empty());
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
        plan.provisional();
        let created = secret.metadata.creation_timestamp.as_ref().map_or(context.now, |time| time.0);
        let settled = created.saturating_add(TIME_TO_ARRIVE).unwrap_or(created);
        if *is_used {
            return plan;
        } else if secret.is_deleting() {
            plan.release();
        } else if context.now < settled {
            plan.recheck_at(settled);
        } else {
            plan.object.metadata.finalizers.iter_mut().for_each(|all| all.retain(|name| name != FINALIZER));
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}
