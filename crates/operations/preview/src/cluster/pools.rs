//! MachinePools. Their providers choose which hosts come and go, so a preview says only which pools it disturbs.

use std::collections::BTreeSet;

use keelwright_api::cluster::MachinePool;
use keelwright_engine::preview::{Change, Forecast};
use keelwright_object::ApiObject;
use serde_json::json;

use crate::{Action, ObjectChange};

/// The provider is taken to do as it is asked, so that the rest of an upgrade can follow.
pub(super) fn assume_converged(pool: &MachinePool) -> Forecast {
    let versions: Vec<_> =
        pool.spec.template.spec.version.iter().map(|version| json!({ "version": version })).collect();
    let status = json!({ "status": { "versions": versions, "observedGeneration": pool.metadata.generation.unwrap_or(1) } });
    let change = if pool.is_deleting() { Change::Deleted } else { Change::Patched(status) };
    Forecast { changes: vec![(pool.resource(), pool.key(), change)], ..Forecast::default() }
}

/// The names of the pools whose spec changes, or that of their infrastructure or bootstrap config.
pub(super) fn disturbed(pools: &[MachinePool], changes: &[ObjectChange]) -> Vec<String> {
    let is_material = |change: &&ObjectChange| {
        change.action != Action::Change || change.fields.iter().any(|field| field.path.starts_with("spec"))
    };
    let changed: BTreeSet<_> =
        changes.iter().filter(is_material).map(|one| (&*one.kind, &*one.name)).collect();
    let through_parts = pools.iter().filter(|pool| {
        let spec = &pool.spec.template.spec;
        let mut parts = spec.bootstrap.config_ref.iter().chain([&spec.infrastructure_ref]);
        parts.any(|part| changed.contains(&(&part.kind, &part.name)))
    });
    let directly = changed.iter().filter(|(kind, _)| *kind == "MachinePool").map(|(_, name)| *name);
    let names: BTreeSet<_> = directly.chain(through_parts.map(ApiObject::name)).collect();
    names.into_iter().map(str::to_owned).collect()
}
