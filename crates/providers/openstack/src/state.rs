//! Everything that this provider stores on its objects. The names and the text of the values are a released format:
//! a value that is misread leaks a server or a floating IP.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use jiff::Timestamp;
use keelwright_api::openstack::{AddressPair, IdentityRef};
use keelwright_engine::state::{Declared, Family, Field};
use keelwright_object::{ApiObject, Key};
use serde::{Deserialize, Serialize};

use crate::client::Entity;

// Every kind.

/// The fields that every controller has, beside those that it lists itself.
pub(crate) const SHARED: &[&dyn Declared] =
    &[&PROJECT, &REGION, &SECRET, &CLOUD, &RESOURCE_IDS, &COPIES, &ABSENCES, &CREATES];

pub(crate) const PROJECT: Field<String> = Field::text("openstack/project");
pub(crate) const REGION: Field<String> = Field::text("openstack/region");
/// The Secret with the credentials.
pub(crate) const SECRET: Field<Key> = Field::new("openstack/secret", Key::to_string, |text| {
    text.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
});
/// The entry of that Secret's `clouds.yaml`.
pub(crate) const CLOUD: Field<String> = Field::text("openstack/cloud");

/// By [slot](slot_of). The prefix also matches other fields, so it is only read for one type at a time.
const RESOURCE_IDS: Family<String> = Family::new(Field::text("openstack/"));
/// By type of resource.
const COPIES: Family<BTreeSet<String>> = Family::new(Field::new(
    "openstack/copies/",
    |ids| ids.iter().map(String::as_str).collect::<Vec<_>>().join(" "),
    |text| Some(text.split(' ').map(str::to_owned).collect()),
));
/// By [slot](slot_of).
pub(crate) const ABSENCES: Family<Absence> = Family::new(Field::text("openstack/missing/"));
/// Oldest first.
pub(crate) const CREATES: Field<Vec<UnconfirmedCreate>> = Field::sorted_json("openstack/creates");

// OpenStackCluster.

/// The external network that was the only one when first looked for, so that a second one changes nothing.
pub(crate) const CHOSEN_EXTERNAL: Field<String> = Field::text("openstack/external-network");
/// The user's router to which we added our subnet, and from which we must remove it again.
pub(crate) const JOINED_ROUTER: Field<String> = Field::text("openstack/joined-router");
/// The availability zones that are the cluster's failure domains.
pub(crate) const ZONES: Field<BTreeSet<String>> = Field::sorted_json("openstack/zones");

// OpenStackMachine.

/// The cluster's credentials as last used, so that a machine can be deleted after its OpenStackCluster.
pub(crate) const CLUSTER_CREDENTIALS: Field<IdentityRef> = Field::sorted_json("inherited-credentials");
/// Set once the OpenStackServer was seen, so that it is never created again.
pub(crate) const HAD_SERVER: Field<bool> = Field::text("had-server");
/// A digest of the template's allowed address pairs when they were last copied to the machine.
pub(crate) const TEMPLATE_PAIRS: Field<String> = Field::text("template-address-pairs");
pub(crate) const MEMBERSHIP: Field<Membership> = Field::sorted_json("membership");

// OpenStackServer.

/// This ID and the next two are stored before anything is created for the server.
pub(crate) const FLAVOR: Field<String> = Field::text("flavor");
pub(crate) const IMAGE: Field<String> = Field::text("image");
pub(crate) const SERVER_GROUP: Field<String> = Field::text("server-group");
/// Set once the server has run, so that it is never created again.
pub(crate) const STARTED: Field<bool> = Field::text("started");
pub(crate) const BUILD_FAILURE: Field<BuildFailure> = Field::sorted_json("failure");
/// The allowed address pairs that we put on a port, by the port's index.
pub(crate) const ADDRESS_PAIRS: Family<Vec<AddressPair>> = Family::new(Field::sorted_json("address-pairs/"));
/// By the volume's role.
pub(crate) const VOLUME_FAILURES: Family<VolumeFailure> = Family::new(Field::new(
    "volume-failure/",
    |failure| format!("{} {}", failure.volume, failure.since),
    |text| {
        let (volume, since) = text.rsplit_once(' ')?;
        Some(VolumeFailure { volume: volume.to_owned(), since: since.parse().ok()? })
    },
));

// OpenStackFloatingIPPool.

pub(crate) const HOLDERS: Field<Holders> = Field::sorted_json("holders");
/// When the newest holder was created that the pool had no record of.
pub(crate) const LAST_UNKNOWN_HOLDER: Field<Timestamp> = Field::seconds("last-arrival");
/// The identities of the pools that allocated those holders' floating IPs, until their other ones are taken over too.
pub(crate) const PREDECESSORS: Field<BTreeSet<String>> = Field::sorted_json("predecessors");

/// A slot is a type and a role, such as `port/port-0`, and names one resource among all that an object has.
/// An empty role gives the prefix of all slots of the type.
pub(crate) fn slot_of<T: Entity>(role: &str) -> String {
    format!("{}/{role}", T::COLLECTION.singular)
}

/// The ID of the resource that is in use in this role.
pub(crate) fn resource_id<T: Entity>(role: &str) -> Field<String> {
    RESOURCE_IDS.at(slot_of::<T>(role))
}

/// Each [`resource_id`] of one type, by role.
pub(crate) fn resource_ids<T: Entity>(owner: &impl ApiObject) -> BTreeMap<String, String> {
    let prefix = slot_of::<T>("");
    let by_slot = RESOURCE_IDS.of(owner).into_iter();
    by_slot.filter_map(|(slot, id)| Some((slot.strip_prefix(&prefix)?.to_owned(), id))).collect()
}

/// The IDs of resources with a copied mark, so that none is taken for ours once the original has gone.
pub(crate) fn copy_ids<T: Entity>() -> Field<BTreeSet<String>> {
    COPIES.at(T::COLLECTION.singular)
}

/// Why a recorded resource is not found, or soon will not be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Absence {
    /// We asked for its deletion.
    Expected,
    /// It was first missed at this time, in seconds since 1970.
    Since(i64),
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expected => f.write_str("expected"),
            Self::Since(second) => write!(f, "{second}"),
        }
    }
}

impl FromStr for Absence {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        if text == "expected" { Ok(Self::Expected) } else { text.parse().map(Self::Since) }
    }
}

/// A create request whose effect has not been seen. Times are in seconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UnconfirmedCreate {
    pub(crate) slot: String,
    /// Tells it from the other creates for the slot. The first is 1.
    pub(crate) number: u32,
    /// When it was planned.
    pub(crate) at: i64,
    /// Identifies the in-memory request history that knows whether it was sent.
    pub(crate) sender: u64,
    /// The time of the first reconcile after the request had ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) since: Option<i64>,
    /// The duplicate that it turned out to have created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<String>,
}

/// Identifies a machine's load balancer members. It is stored before they are created, so that deletion needs no
/// status.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) balancer: String,
    pub(crate) address: String,
    pub(crate) subnet: String,
}

/// The latest server that Nova could not build.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BuildFailure {
    pub(crate) server: String,
    /// How many have failed so far.
    pub(crate) count: u32,
    /// In seconds since 1970.
    pub(crate) retry_at: i64,
}

/// A volume that Cinder could not create.
pub(crate) struct VolumeFailure {
    pub(crate) volume: String,
    /// In seconds since 1970.
    pub(crate) since: i64,
}

/// The address of each IPAddressClaim that has one, by the claim's name.
pub(crate) type Holders = BTreeMap<String, String>;
