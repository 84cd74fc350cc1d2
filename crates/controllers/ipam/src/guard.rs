//! Admission of pools: no bad spec, no change that orphans an address, no deletion while in use.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Namespace;
use keelwright_admission::{Guard, Verdict};
use keelwright_api::admission::{Operation, Request};
use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_api::cluster::Cluster;
use keelwright_client::Scope;
use keelwright_object::{ApiObject, Key, Object, Resource};

use crate::allocator::{Block, Layout};
use crate::ids::{ClaimApi, ClaimId, PoolId, PoolKind, in_use};
use crate::index::IndexEntry;

const FORCE: &str = "ipam.cluster.x-k8s.io/skip-validate-delete-webhook";
const FORCE_METAL3: &str = "ipclaim.ipam.metal3.io/allow-force-delete";
/// The API server cuts off warnings beyond 4 KiB in all.
const MOST_WARNINGS: usize = 10;

pub fn guards() -> Vec<Guard> {
    PoolKind::ALL.map(|kind| Guard::new(kind.resource(), reads, validate)).into()
}

/// The pool as it would be stored or, for a deletion, as it is.
fn subject(request: &Request) -> Option<(PoolId, Object)> {
    let json = request.object.or(request.old)?;
    let pool = Object::from_json(PoolKind::of_kind(json["kind"].as_str()?)?.resource(), json.clone()).ok()?;
    Some((PoolId::of(&pool)?, pool))
}

fn reads(request: &Request, _: &[Object]) -> Vec<(Resource, Scope)> {
    let Some((id, pool)) = subject(request) else { return Vec::new() };
    let same_namespace = Scope { namespace: pool.metadata.namespace.clone(), ..Scope::default() };
    let mut lists = Vec::new();
    if request.operation != Operation::Create {
        let mut apis = vec![ClaimApi::of_contract(id.kind)];
        if id.kind == PoolKind::Metal3 {
            apis.push(ClaimApi::Metal3);
        }
        for api in apis {
            lists.extend([api.claim_kind(), api.address_kind()].map(|kind| (kind, same_namespace.clone())));
        }
    }
    if request.operation != Operation::Delete {
        lists.extend(PoolKind::ALL.map(|kind| (kind.resource(), Scope::default())));
    } else if !id.kind.is_global() {
        let namespace = Guard::one(Resource::of::<Namespace>(), Key::new("", pool.namespace()));
        lists.extend([namespace, (Resource::of::<Cluster>(), same_namespace)]);
    }
    lists
}

fn validate(request: &Request, others: &[Object]) -> Verdict {
    let (id, pool) = subject(request).ok_or("the pool cannot be read")?;
    let entries = others.iter().filter_map(IndexEntry::of).filter(|entry| entry.pool == id);
    let holders: BTreeSet<(Block, ClaimId)> =
        entries.filter_map(|entry| Some((entry.record.allocated()?, entry.claim))).collect();
    if request.operation == Operation::Delete {
        return if holders.is_empty() || may_delete_while_in_use(&pool, others) {
            Ok(Vec::new())
        } else {
            Err(format!("{id} has {}. Delete these claims first", in_use(holders.iter())))
        };
    }
    let layout = id.kind.layout(&pool.body["spec"]).map_err(|error| error.to_string())?;
    let before = request.old.and_then(|old| id.kind.layout(&old["spec"]).ok());
    let mut warnings = check_holders(&layout, before.as_ref(), &holders)?;
    warnings.extend(others.iter().filter_map(|other| overlap(&id, &layout, other)));
    warnings.truncate(MOST_WARNINGS);
    Ok(warnings)
}

/// Such a pool is still held by its finalizer, unless a move strips that.
fn may_delete_while_in_use(pool: &Object, others: &[Object]) -> bool {
    let is_alive = |uid: &str| others.iter().any(|other| other.uid() == uid && !other.is_deleting());
    let mut owners = pool.metadata.owner_references.iter().flatten();
    pool.is_deleting()
        || [DELETE_FOR_MOVE, FORCE, FORCE_METAL3].iter().any(|name| pool.annotation(name).is_some())
        || others.iter().any(|other| other.resource.is::<Namespace>() && other.is_deleting())
        || owners.any(|owner| owner.kind == Resource::of::<Cluster>().kind && !is_alive(&owner.uid))
}

/// Refuses only what the change itself breaks.
fn check_holders(layout: &Layout, before: Option<&Layout>, holders: &BTreeSet<(Block, ClaimId)>) -> Verdict {
    let is_orphaned = |(block, _): &&(Block, ClaimId)| {
        !layout.covers(*block) && before.is_some_and(|before| before.covers(*block))
    };
    let orphaned: Vec<_> = holders.iter().filter(is_orphaned).collect();
    if !orphaned.is_empty() {
        return Err(format!("spec: would no longer cover {}", in_use(orphaned.into_iter())));
    }
    let mut warnings = Vec::new();
    for (name, pre_allocated) in layout.pre_allocated.iter().filter(|(name, pre_allocated)| {
        before.and_then(|old| old.pre_allocated.get(*name)) != Some(pre_allocated)
    }) {
        for (held, claim) in holders {
            match (held == pre_allocated, claim.key.name == *name) {
                (true, false) => {
                    return Err(format!("spec.preAllocations.{name}: {pre_allocated} is held by {claim}"));
                }
                (false, true) => warnings.push(format!(
                    "{claim} keeps {held}, and gets {pre_allocated} only when it is made anew"
                )),
                _ => {}
            }
        }
    }
    Ok(warnings)
}

fn overlap(id: &PoolId, layout: &Layout, other: &Object) -> Option<String> {
    let other_id = PoolId::of(other).filter(|other_id| other_id != id)?;
    let shared = layout.shared_with(&other_id.kind.layout(&other.body["spec"]).ok()?)?;
    Some(format!(
        "{id} overlaps {other_id}, as at {shared}. That is safe only if they serve separate networks"
    ))
}
