//! Deleting an object whose restore is not complete.
//!
//! A Cluster, Machine or MachinePool may be deleted before its parts are back. A part that came back
//! afterwards would never be deleted: a running host, or a Secret with the cluster's keys. So the deletion
//! waits for the parts.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Bootstrap;
use keelwright_contract::owners;
use keelwright_engine::restore::{self, RESTORE_COMPLETE};
use keelwright_engine::state::Field;
use keelwright_engine::{Context, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind};

use crate::provider::Part;
use crate::reasons;
use crate::timing::has_elapsed;

/// The wait is over. Without this, the parts that the deletion removes would be awaited again.
pub(crate) const PARTS_AWAITED: Field<bool> = Field::text("partsAwaited");
/// The user has said that no more will come. This outlasts their annotation, which the engine removes.
pub(crate) const OVERRIDDEN: Field<bool> = Field::text("partsWaived");

/// For an owner that is not being deleted. A restore may bring one back with the persisted state of a deletion.
pub(crate) fn reset<K: Kind, A>(plan: &mut Plan<K, A>) {
    plan.clear_state(&PARTS_AWAITED);
    plan.clear_state(&OVERRIDDEN);
}

/// The bootstrap data Secret of a restored owner that is being deleted, while that Secret is missing or has
/// no owner. Deleting the bootstrap config would then not delete it.
pub(crate) struct UnownedData {
    name: String,
    secret: Option<Secret>,
}

pub(crate) async fn unowned_data(
    owner: &impl Kind,
    bootstrap: &Bootstrap,
    view: &View,
) -> Result<Option<UnownedData>, Error> {
    if bootstrap.config_ref.is_none() || !owner.is_deleting() || !restore::was_restored(owner) {
        return Ok(None);
    }
    let Some(name) = &bootstrap.data_secret_name else { return Ok(None) };
    let secret = view.get::<Secret>(owner.namespace(), name).await?;
    let has_owner =
        secret.iter().flat_map(|secret| &secret.metadata.owner_references).any(|all| !all.is_empty());
    Ok((!has_owner).then(|| UnownedData { name: name.clone(), secret }))
}

/// For hosts that may still run although the provider's object for them is not here. Going on would delete their
/// Nodes and leave them running, so no timer ends this wait.
pub(crate) fn await_running_hosts<K: Kind, A>(
    plan: &mut Plan<K, A>,
    infrastructure: &Part,
) -> Result<(), Wait> {
    if is_overridden(plan) {
        return Ok(());
    }
    Err(Wait::new(
        reasons::WAITING_FOR_RESTORE,
        format!(
            "{}, and what it stands for may still run. Restore it, or else annotate this {} with \
         {RESTORE_COMPLETE}=true and remove the hosts yourself",
            infrastructure.blocker("is not back"),
            plan.object.resource().kind
        ),
    ))
}

/// As [`await_parts`], for the parts and the bootstrap data of a Machine or MachinePool.
pub(crate) fn await_all<K: Kind, A>(
    plan: &mut Plan<K, A>,
    infrastructure: &Part,
    bootstrap: Option<&Part>,
    unowned_data: Option<&UnownedData>,
    context: &Context,
) -> Result<(), Wait> {
    // A config that came back without its owner never learns of that owner, and so never adopts its data.
    let data = unowned_data.and_then(|data| data.secret.as_ref());
    if let Some((data, config)) = data.zip(bootstrap.and_then(Part::object))
        && data.name() == config.name()
        && plan.state(&PARTS_AWAITED).is_none()
    {
        plan.update(data, |data| owners::set_controller(data, config));
    }
    let missing = first_missing([infrastructure].into_iter().chain(bootstrap));
    await_missing(plan, missing.or_else(|| unowned_data.map(|data| format!("Secret {}", data.name))), context)
}

/// Waits a while for the parts of a restored owner. A backup may lack them altogether.
pub(crate) fn await_parts<'a, K: Kind, A>(
    plan: &mut Plan<K, A>,
    parts: impl Iterator<Item = &'a Part>,
    context: &Context,
) -> Result<(), Wait> {
    await_missing(plan, first_missing(parts), context)
}

fn first_missing<'a>(mut parts: impl Iterator<Item = &'a Part>) -> Option<String> {
    parts.find(|part| part.object().is_none() && !part.is_foreign).map(Part::to_string)
}

fn await_missing<K: Kind, A>(
    plan: &mut Plan<K, A>,
    missing: Option<String>,
    context: &Context,
) -> Result<(), Wait> {
    if is_overridden(plan) || !restore::was_restored(&plan.object) || plan.state(&PARTS_AWAITED).is_some() {
        return Ok(());
    }
    if let Some((part, restored_at)) = missing.zip(restore::restored_at(&plan.object))
        && !has_elapsed(plan, restored_at, restore::TIMEOUT, context.now)
    {
        return Err(Wait::new(
            reasons::WAITING_FOR_RESTORE,
            format!(
                "It was restored, and {part} is not back yet. The wait ends 10 minutes after the restore"
            ),
        ));
    }
    plan.set_state(&PARTS_AWAITED, &true);
    Ok(())
}

fn is_overridden<K: Kind, A>(plan: &mut Plan<K, A>) -> bool {
    if restore::is_overridden(&plan.object) {
        plan.set_state(&OVERRIDDEN, &true);
    }
    plan.state(&OVERRIDDEN).is_some()
}
