//! Promise 4 for pools: a pool records a claim before the claim stores its address, so that after a restore the pool
//! can tell whether a claim with an address is still missing.

use std::collections::BTreeMap;

use crate::ids::ClaimId;
use crate::index::ClaimPhase;
use crate::state::ExpectedClaims;

/// Keeps the state within the 256 KiB that an object's annotations may take, even with the longest names.
const MOST_ADMITTED: usize = 500;

impl ExpectedClaims {
    /// Counts the claims with an address, and admits those with a reservation. One that was admitted keeps its place.
    pub(super) fn next(&self, phases: &BTreeMap<ClaimId, ClaimPhase>) -> Self {
        let at = |wanted| phases.iter().filter(move |(_, phase)| **phase == wanted).map(|(claim, _)| claim);
        let (earlier, new): (Vec<_>, Vec<_>) = at(ClaimPhase::Reserved)
            .map(ToString::to_string)
            .partition(|claim| self.admitted.contains(claim));
        Self {
            allocated: at(ClaimPhase::Allocated).count(),
            admitted: earlier.into_iter().chain(new).take(MOST_ADMITTED).collect(),
            awaited_clusters: BTreeMap::new(),
        }
    }

    /// How many of the expected claims are here, and how many are expected.
    pub(super) fn count_present(&self, phases: &BTreeMap<ClaimId, ClaimPhase>) -> (usize, usize) {
        let (named, others): (Vec<_>, Vec<_>) =
            phases.iter().partition(|(claim, _)| self.admitted.contains(&claim.to_string()));
        let holders = others.into_iter().filter(|(_, phase)| **phase == ClaimPhase::Allocated).count();
        (named.len() + holders.min(self.allocated), self.admitted.len().saturating_add(self.allocated))
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Key;

    use super::*;
    use crate::ids::ClaimApi;

    fn phases(claims: &[(&str, ClaimPhase)]) -> BTreeMap<ClaimId, ClaimPhase> {
        let id = |name: &str| ClaimId { api: ClaimApi::Metal3, key: Key::new("ns", name) };
        claims.iter().map(|(name, phase)| (id(name), *phase)).collect()
    }

    #[test]
    fn neither_a_new_nor_an_admitted_claim_counts_as_an_allocated_one() {
        let expected = ExpectedClaims::default()
            .next(&phases(&[("old", ClaimPhase::Allocated), ("next", ClaimPhase::Reserved)]));
        assert_eq!(serde_json::to_string(&expected).unwrap(), r#"{"held":1,"admitted":["IPClaim ns/next"]}"#);
        assert_eq!(
            expected.count_present(&phases(&[("next", ClaimPhase::Allocated), ("new", ClaimPhase::Pending)])),
            (1, 2)
        );
        assert_eq!(
            expected.count_present(&phases(&[("next", ClaimPhase::Pending), ("old", ClaimPhase::Allocated)])),
            (2, 2)
        );
    }

    #[test]
    fn many_new_claims_do_not_displace_an_admitted_one() {
        let expected = ExpectedClaims::default().next(&phases(&[("z", ClaimPhase::Reserved)]));
        let names: Vec<_> = (0..MOST_ADMITTED).map(|index| format!("a{index}")).chain(["z".into()]).collect();
        let many: Vec<_> = names.iter().map(|name| (name.as_str(), ClaimPhase::Reserved)).collect();
        let admitted = expected.next(&phases(&many)).admitted;
        assert!(admitted.len() == MOST_ADMITTED && admitted.contains("IPClaim ns/z"));
    }
}
