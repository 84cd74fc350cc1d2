//! What one object says about who holds what.

use jiff::Timestamp;
use keelwright_api::cluster::Cluster;
use keelwright_api::ipam::{AddressReservation, AddressReservationSpec, IPAddress, IPAddressClaim, metal3};
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_engine::restore::{self, restored_at};
use keelwright_engine::state::{self, STATE_ANNOTATION};
use keelwright_object::{ApiObject, Key, Object};

use crate::allocator::Block;
use crate::arrivals::created_at;
use crate::dialect::Dialect;
use crate::names::{ClaimId, PoolId, PoolKind};

/// The notes in which a claim keeps its address, and the pool that it is from.
pub(crate) const ADDRESS_NOTE: &str = "address";
pub(crate) const POOL_NOTE: &str = "pool";
/// The UIDs of reservations that the claim will never use, separated by spaces. Only this note makes it safe to
/// delete them while the claim has no address: a pass that still sees them cannot write past it.
pub(crate) const RENOUNCED_NOTE: &str = "renounced";
/// On a reservation: the name of the claim's Cluster, which the claim may show only through its owners.
pub(crate) const CLUSTER_ANNOTATION: &str = "keelwright.io/claim-cluster";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fact {
    pub(crate) pool: PoolId,
    pub(crate) claim: ClaimId,
    pub(crate) sign: Sign,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Sign {
    Claim {
        uid: String,
        noted: Option<Block>,
        renounced: Vec<String>,
        is_deleting: bool,
        /// Another controller has worked on it, so it may hold an address that it does not tell.
        is_foreign: bool,
        /// When it was created here, if it was served elsewhere.
        arrived_at: Option<Timestamp>,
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

impl Sign {
    /// The address that the claim has for good.
    pub(crate) fn held(&self) -> Option<Block> {
        match self {
            Self::Claim { noted, .. } => *noted,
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
        if let Self::Reservation { block, .. } = self { Some(*block) } else { self.held() }
    }
}

impl Fact {
    /// `None` for an object that has nothing to do with our pools.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        let resource = &object.resource;
        let text = |pointer: &str| object.body.pointer(pointer)?.as_str();
        if resource.is::<AddressReservation>() {
            return Self::of_reservation(object, &object.field("/spec")?);
        }
        let (dialect, kind, pool, claim) = if resource.group == metal3::GROUP {
            (Dialect::Metal3, PoolKind::Metal3, text("/spec/pool/name")?, text("/spec/claim/name"))
        } else {
            let kind = PoolKind::named(text("/spec/poolRef/apiGroup")?, text("/spec/poolRef/kind")?)?;
            (Dialect::of_contract(kind), kind, text("/spec/poolRef/name")?, text("/spec/claimRef/name"))
        };
        let pool = PoolId::new(kind, object.namespace(), pool);
        let (name, sign) = if resource.is::<IPAddressClaim>() || resource.is::<metal3::IPClaim>() {
            (object.name(), sign_of_claim(object, dialect, &pool))
        } else {
            let mut block = text("/spec/address")?.to_owned();
            if resource.is::<IPAddress>() && kind.gives_prefixes() {
                block += &format!("/{}", object.field::<i64>("/spec/prefix")?);
            }
            let sign = Sign::Address {
                name: object.name().into(),
                block: Block::parse(&block)?,
                created_at: created_at(object),
                cluster: cluster_of(object),
            };
            (claim.unwrap_or_default(), sign)
        };
        Some(Self { pool, claim: ClaimId { dialect, key: Key::new(object.namespace(), name) }, sign })
    }

    fn of_reservation(object: &Object, spec: &AddressReservationSpec) -> Option<Self> {
        let kind = PoolKind::called(&spec.pool.kind)?;
        let is_metal3 = spec.claim.kind == Dialect::Metal3.claim_kind().kind;
        let dialect = if is_metal3 { Dialect::Metal3 } else { Dialect::of_contract(kind) };
        Some(Self {
            pool: PoolId::new(kind, &spec.pool.namespace, &spec.pool.name),
            claim: ClaimId { dialect, key: Key::new(&spec.claim.namespace, &spec.claim.name) },
            sign: Sign::Reservation {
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
    let names = [object.body["spec"]["clusterName"].as_str(), object.label(labels::CLUSTER_NAME)];
    let name = names.into_iter().flatten().find(|name| !name.is_empty());
    name.map(Into::into).or_else(|| owners::name_of::<Cluster>(object))
}

fn sign_of_claim(claim: &Object, dialect: Dialect, pool: &PoolId) -> Sign {
    let is_foreign = claim.has_finalizer(dialect.claim_finalizer())
        && claim.annotation(STATE_ANNOTATION).is_none()
        && !restore::is_overridden(claim);
    let is_from_this_pool = |_: &String| state::note(claim, POOL_NOTE) == Some(pool.to_string());
    Sign::Claim {
        uid: claim.uid().into(),
        noted: state::note(claim, ADDRESS_NOTE)
            .filter(is_from_this_pool)
            .and_then(|text| Block::parse(&text)),
        renounced: state::note(claim, RENOUNCED_NOTE)
            .unwrap_or_default()
            .split_whitespace()
            .map(Into::into)
            .collect(),
        is_deleting: claim.is_deleting(),
        is_foreign,
        arrived_at: if is_foreign { created_at(claim) } else { restored_at(claim) },
        cluster: cluster_of(claim),
    }
}
