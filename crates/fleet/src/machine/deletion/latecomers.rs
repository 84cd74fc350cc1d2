//! A Machine may be deleted while a restore is still bringing its parts. Whatever came after it had gone
//! would stay for ever: a running host, or a Secret with the cluster's keys.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::Machine;
use keelwright_engine::{ApiObject, Context, Error, View, owners};

use crate::machine::{MachinePlan, Observed};
use crate::waiting::has_elapsed;

/// From the Machine's own arrival. A backup may lack a part altogether, so the wait must end.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// The note that the wait is over, since the deletion itself then removes the parts.
pub(super) const AWAITED: &str = "partsAwaited";

pub(super) fn was_restored(machine: &Machine, context: &Context) -> bool {
    context.identity != machine.uid()
}

/// A restored and deleted Machine's bootstrap data, while that would not go with its config.
pub(in crate::machine) struct UnownedData {
    name: String,
    secret: Option<Secret>,
}

pub(in crate::machine) async fn unowned_data(
    machine: &Machine,
    context: &Context,
    view: &View,
) -> Result<Option<UnownedData>, Error> {
    let bootstrap = &machine.spec.bootstrap;
    let is_awaited =
        bootstrap.config_ref.is_some() && machine.is_deleting() && was_restored(machine, context);
    let Some(name) = bootstrap.data_secret_name.as_ref().filter(|_| is_awaited) else { return Ok(None) };
    let secret = view.get::<Secret>(machine.namespace(), name).await?;
    let has_owner =
        secret.iter().flat_map(|secret| &secret.metadata.owner_references).any(|all| !all.is_empty());
    Ok((!has_owner).then(|| UnownedData { name: name.clone(), secret }))
}

pub(super) fn await_all(
    plan: &mut MachinePlan,
    observed: &Observed,
    context: &Context,
) -> Result<(), String> {
    let restored_at =
        plan.object.metadata.creation_timestamp.clone().filter(|_| was_restored(&plan.object, context));
    let Some(restored_at) = restored_at.filter(|_| plan.note(AWAITED).is_none()) else { return Ok(()) };
    // A config that came back without its owner never learns of this Machine, and so never adopts its data.
    let data = observed.unowned_data.as_ref().and_then(|data| data.secret.as_ref());
    let config = observed.bootstrap.as_ref().and_then(|part| part.object());
    if let Some((data, config)) = data.zip(config).filter(|(data, config)| data.name() == config.name()) {
        plan.update(data, |data| owners::set_controller(data, config));
    }
    let spec = &plan.object.spec;
    let parts = [
        (Some(&spec.infrastructure_ref), Some(&observed.infrastructure)),
        (spec.bootstrap.config_ref.as_ref(), observed.bootstrap.as_ref()),
    ];
    let missing = parts.into_iter().find_map(|(reference, part)| {
        let is_missing = part.is_some_and(|part| part.object().is_none() && !part.is_foreign);
        reference.filter(|_| is_missing).map(|reference| format!("{} {}", reference.kind, reference.name))
    });
    let missing =
        missing.or_else(|| observed.unowned_data.as_ref().map(|data| format!("Secret {}", data.name)));
    match missing {
        Some(part) if !has_elapsed(plan, restored_at.0, PATIENCE, context.now) => Err(format!(
            "It was restored, and {part} is not back yet. The wait ends 10 minutes after the restore"
        )),
        _ => {
            plan.set_note(AWAITED, "true");
            Ok(())
        }
    }
}
