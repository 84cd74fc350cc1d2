//! A Machine or MachinePool may be deleted while a restore is still bringing its parts. Whatever came after it
//! had gone would stay for ever: a running host, or a Secret with the cluster's keys.

use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Bootstrap;
use keelwright_engine::{ApiObject, Context, Error, Kind, Plan, View, owners};

use crate::provider::Part;
use crate::waiting::has_elapsed;

/// The note that the wait is over, since the deletion itself then removes the parts.
pub(crate) const AWAITED: &str = "partsAwaited";

/// A restored and deleted owner's bootstrap data, while that would not go with its config.
pub(crate) struct UnownedData {
    name: String,
    secret: Option<Secret>,
}

pub(crate) async fn unowned_data(
    owner: &impl Kind,
    bootstrap: &Bootstrap,
    context: &Context,
    view: &View,
) -> Result<Option<UnownedData>, Error> {
    let is_awaited = bootstrap.config_ref.is_some() && owner.is_deleting() && context.was_restored(owner);
    let Some(name) = bootstrap.data_secret_name.as_ref().filter(|_| is_awaited) else { return Ok(None) };
    let secret = view.get::<Secret>(owner.namespace(), name).await?;
    let has_owner =
        secret.iter().flat_map(|secret| &secret.metadata.owner_references).any(|all| !all.is_empty());
    Ok((!has_owner).then(|| UnownedData { name: name.clone(), secret }))
}

pub(crate) fn await_all<K: Kind, A>(
    plan: &mut Plan<K, A>,
    infrastructure: &Part,
    bootstrap: Option<&Part>,
    unowned_data: Option<&UnownedData>,
    context: &Context,
) -> Result<(), String> {
    let restored_at =
        plan.object.metadata().creation_timestamp.clone().filter(|_| context.was_restored(&plan.object));
    let Some(restored_at) = restored_at.filter(|_| plan.note(AWAITED).is_none()) else { return Ok(()) };
    // A config that came back without its owner never learns of that owner, and so never adopts its data.
    let data = unowned_data.and_then(|data| data.secret.as_ref());
    let config = bootstrap.and_then(Part::object);
    if let Some((data, config)) = data.zip(config).filter(|(data, config)| data.name() == config.name()) {
        plan.update(data, |data| owners::set_controller(data, config));
    }
    let mut parts = [infrastructure].into_iter().chain(bootstrap);
    let missing = parts.find(|part| part.object().is_none() && !part.is_foreign).map(Part::to_string);
    match missing.or_else(|| unowned_data.map(|data| format!("Secret {}", data.name))) {
        Some(part) if !has_elapsed(plan, restored_at.0, Context::RESTORE_PATIENCE, context.now) => {
            Err(format!(
                "It was restored, and {part} is not back yet. The wait ends 10 minutes after the restore"
            ))
        }
        _ => {
            plan.set_note(AWAITED, "true");
            Ok(())
        }
    }
}
