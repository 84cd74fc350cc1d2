//! Promise 5, checked on the objects alone and with none of the allocator's code.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use keelwright_api::ipam::{AddressReservation, IPAddress, IPAddressClaim, metal3};
use keelwright_engine::state::{self, Field};
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use crate::Lab;

// The stored format is declared again here, so that a change of it in the allocator fails these checks. The fields
// are read as text, because a value that does not decode would count as absent.
const ADDRESS: Field<String> = Field::text("address");
const POOL: Field<String> = Field::text("pool");
const EXPECTED_CLAIMS: Field<String> = Field::text("roll");

#[derive(Default)]
pub(crate) struct Holders {
    /// The address of each claim that ever had one, by the claim's identity.
    given: BTreeMap<String, String>,
}

impl Holders {
    pub(crate) fn one_address_one_holder(&mut self, lab: &Lab) -> Result<()> {
        let mut records = Vec::new();
        for claim in claims(lab)? {
            let Some(address) = ADDRESS.of(&claim) else { continue };
            let first = self.given.entry(state::identity(&claim)).or_insert_with(|| address.clone());
            ensure!(
                *first == address,
                "promise 4: the address of {claim:?} changed from {first} to {address}"
            );
            let pool = claim.field("/spec/poolRef/name").or_else(|| claim.field("/spec/pool/name"));
            records.push((pool, address, claim.resource.group.to_string(), Some(claim.name().to_owned())));
        }
        for IPAddress { spec, .. } in lab.list()? {
            let group = keelwright_api::ipam::GROUP.to_owned();
            records.push((Some(spec.pool_ref.name), spec.address, group, Some(spec.claim_ref.name)));
        }
        for metal3::IPAddress { spec, .. } in lab.list()? {
            records.push((spec.pool.name, spec.address, metal3::GROUP.to_owned(), spec.claim.name));
        }
        let (mut holders, mut addresses) = (BTreeMap::new(), BTreeMap::new());
        for (pool, text, group, name) in records {
            let address: std::net::IpAddr = text.split('/').next().unwrap_or_default().parse()?;
            let claim = (group, name);
            let holder = holders.entry((pool, address)).or_insert_with(|| claim.clone());
            ensure!(*holder == claim, "promise 5: {holder:?} and {claim:?} both hold {address}");
            let first = *addresses.entry(claim.clone()).or_insert(address);
            ensure!(first == address, "promise 1: {claim:?} holds both {first} and {address}");
        }
        Ok(())
    }
}

/// At rest, the ledger says exactly what the claims do.
pub(crate) fn ledger_matches_claims(lab: &Lab) -> Result<()> {
    let stored = |claim: &Object| Some((claim.uid().to_owned(), ADDRESS.of(claim)?));
    let mut stored: Vec<_> = claims(lab)?.iter().filter_map(stored).collect();
    let ledger = lab.list::<AddressReservation>()?.into_iter();
    let mut reserved: Vec<_> = ledger.map(|entry| (entry.spec.claim_uid, entry.spec.address)).collect();
    stored.sort();
    reserved.sort();
    ensure!(stored == reserved, "promise 5: the claims hold {stored:?}, and the ledger has {reserved:?}");
    Ok(())
}

/// Whether the object is a pool that was backed up after a claim went and before it recorded that.
pub(crate) fn counts_a_released_claim(pool: &Object, backup: &[Object]) -> Result<bool> {
    let Some(expected) = EXPECTED_CLAIMS.of(pool) else { return Ok(false) };
    let held = serde_json::from_str::<Value>(&expected)?["held"]
        .as_u64()
        .context("the expected claims have no count")?;
    let name = format!("{} {}", pool.resource.kind, pool.key());
    let saved = backup.iter().filter(|claim| POOL.of(*claim).as_ref() == Some(&name)).count();
    Ok(held > saved as u64)
}

pub(crate) fn claims(lab: &Lab) -> Result<Vec<Object>> {
    let mut claims = Vec::new();
    for kind in [Resource::of::<IPAddressClaim>(), Resource::of::<metal3::IPClaim>()] {
        for json in lab.server.objects(&kind) {
            claims.push(Object::from_json(kind.clone(), json)?);
        }
    }
    Ok(claims)
}
