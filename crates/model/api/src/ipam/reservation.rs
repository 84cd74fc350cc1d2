//! The ledger that makes addresses unique.

use kube::CustomResource;

use crate::schema::*;

objects! {
    /// Which claim has which address.
    #[derive(CustomResource)]
    #[kube(group = "keelwright.io", version = "v1alpha1", kind = "AddressReservation")]
    #[kube(derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Keeps one address of one pool for one claim. Its name follows from the pool and the \
                  address, so no second one can exist. It is rebuilt from claims: do not move or back it up.")]
    pub struct AddressReservationSpec where (Bounds::default().immutable()) {
        required {
            /// The address, or the prefix as a CIDR.
            address: String where text(43),
            /// The pool that it comes from.
            pool: Party,
            /// The claim that it is kept for.
            claim: Party,
            /// That claim's UID. The reservation ends when no claim has it any more.
            #[serde(rename = "claimUID")]
            claim_uid: String where text(128),
        }
    }

    /// A pool or a claim.
    pub struct Party {
        required {
            /// Its kind.
            kind: String where kind_name(),
            /// Its name.
            name: String where text(253),
        }
        optional {
            /// Its namespace, unless it is a global pool.
            namespace: String where text(63),
        }
    }
}
