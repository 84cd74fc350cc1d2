//! What the index keeps of one claim, IPAddress or AddressReservation.

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_api::ipam::{AddressReservation, AddressReservationSpec, IPAddress, IPAddressClaim, metal3};
use keelwright_contract::{membership, owners};
use keelwright_engine::restore::restored_at;
use keelwright_object::{ApiObject, Key, Object};

use crate::allocator::Block;
use crate::ids::{ClaimApi, ClaimId, PoolId, PoolKind};
use crate::restore::created_at;
use crate::{adoption, state};
/// On an AddressReservation: the name of the claim's Cluster, which the claim may show only through its owners.
pub(crate) const CLUSTER_ANNOTATION: &str = "keelwright.io/claim-cluster";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexEntry {
    pub(crate) pool: PoolId,
    pub(crate) claim: ClaimId,
    pub(crate) record: Record,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    Claim {
        uid: String,
        /// The address in its persisted state.
        stored_address: Option<Block>,
        /// The UIDs of the reservations that it will never use.
        abandoned: Vec<String>,
        is_deleting: bool,
        /// Another controller has worked on it, so it may have an address that it has not stored.
        is_foreign: bool,
        /// When it was created here, if it is foreign or was restored.
        restored_at: Option<Timestamp>,
        cluster: Option<String>,
    },
    Address {
        name: String,
        block: Block,
        created_at: Option<Timestamp>,
        cluster: Option<String>,
    },
    Reservation {
        uid: String,
        claim_uid: String,
        block: Block,
        created_at: Option<Timestamp>,
        cluster: Option<String>,
    },
}

impl Record {
    /// The claim's final address. A reservation alone is not final.
    pub(crate) fn allocated(&self) -> Option<Block> {
        match self {
            Self::Claim { stored_address, .. } => *stored_address,
            Self::Address { block, .. } => Some(*block),
            Self::Reservation { .. } => None,
        }
    }

    /// The name of the claim's Cluster.
    pub(super) fn cluster(&self) -> Option<&str> {
        let (Self::Claim { cluster, .. } | Self::Address { cluster, .. } | Self::Reservation { cluster, .. }) =
            self;
        cluster.as_deref()
    }

    /// The address that no other claim may take.
    pub(super) fn taken(&self) -> Option<Block> {
        if let Self::Reservation { block, .. } = self { Some(*block) } else { self.allocated() }
    }
}

impl IndexEntry {
    /// `None` for an object that has nothing to do with our pools.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        let resource = &object.resource;
        let text = |pointer: &str| object.body.pointer(pointer)?.as_str();
        if resource.is::<AddressReservation>() {
            return Self::of_reservation(object, &object.field("/spec")?);
        }
        let (api, kind, pool, claim) = if resource.group == metal3::GROUP {
            (ClaimApi::Metal3, PoolKind::Metal3, text("/spec/pool/name")?, text("/spec/claim/name"))
        } else {
            let kind = PoolKind::named(text("/spec/poolRef/apiGroup")?, text("/spec/poolRef/kind")?)?;
            (ClaimApi::of_contract(kind), kind, text("/spec/poolRef/name")?, text("/spec/claimRef/name"))
        };
        let pool = PoolId::new(kind, object.namespace(), pool);
        let (name, record) = if resource.is::<IPAddressClaim>() || resource.is::<metal3::IPClaim>() {
            (object.name(), claim_record(object, api, &pool))
        } else {
            let mut block = text("/spec/address")?.to_owned();
            if resource.is::<IPAddress>() && kind.gives_prefixes() {
                block += &format!("/{}", object.field::<i64>("/spec/prefix")?);
            }
            let record = Record::Address {
                name: object.name().into(),
                block: Block::parse(&block)?,
                created_at: created_at(object),
                cluster: cluster_of(object),
            };
            (claim.unwrap_or_default(), record)
        };
        Some(Self { pool, claim: ClaimId { api, key: Key::new(object.namespace(), name) }, record })
    }

    fn of_reservation(object: &Object, spec: &AddressReservationSpec) -> Option<Self> {
        let kind = PoolKind::of_kind(&spec.pool.kind)?;
        let is_metal3 = spec.claim.kind == ClaimApi::Metal3.claim_kind().kind;
        let api = if is_metal3 { ClaimApi::Metal3 } else { ClaimApi::of_contract(kind) };
        Some(Self {
            pool: PoolId::new(kind, &spec.pool.namespace, &spec.pool.name),
            claim: ClaimId { api, key: Key::new(&spec.claim.namespace, &spec.claim.name) },
            record: Record::Reservation {
                uid: object.uid().into(),
                claim_uid: spec.claim_uid.clone(),
                block: Block::parse(&spec.address)?,
                created_at: created_at(object),
                cluster: object.annotation(CLUSTER_ANNOTATION).map(Into::into),
            },
        })
    }
}

fn cluster_of(object: &Object) -> Option<String> {
    let name = membership::cluster_named_by(&object.metadata, &object.body["spec"]);
    name.map(Into::into).or_else(|| owners::name_of::<Cluster>(object))
}

fn claim_record(claim: &Object, api: ClaimApi, pool: &PoolId) -> Record {
    let is_foreign = adoption::is_foreign_claim(claim, api);
    let is_from_this_pool = state::POOL.of(claim) == Some(pool.to_string());
    Record::Claim {
        uid: claim.uid().into(),
        stored_address: if is_from_this_pool { state::ADDRESS.of(claim) } else { None },
        abandoned: state::ABANDONED_RESERVATIONS.of(claim).unwrap_or_default(),
        is_deleting: claim.is_deleting(),
        is_foreign,
        restored_at: if is_foreign { created_at(claim) } else { restored_at(claim) },
        cluster: cluster_of(claim),
    }
}
