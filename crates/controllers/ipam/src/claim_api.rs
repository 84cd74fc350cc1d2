//! The Rust types behind each [`ClaimApi`], and how each kind of claim reports its status.

use keelwright_api::ipam::{IPAddress, IPAddressClaim, NameRef, metal3};
use keelwright_api::meta::Condition;
use keelwright_object::{ApiObject, Kind, Resource};

use crate::ids::ClaimApi;
use crate::reasons;

pub(crate) fn reference(namespace: &str, name: &str) -> metal3::Reference {
    metal3::Reference { name: Some(name.into()), namespace: Some(namespace.into()), ..Default::default() }
}

pub(crate) trait Claim: Kind {
    /// Sets the Ready condition and, if there is one, the name of the IPAddress.
    fn report(&mut self, ready: Condition, address: Option<&str>);

    /// A field that asks for something which no pool can do.
    fn unsupported_field(&self) -> Option<&'static str> {
        None
    }
}

impl Claim for IPAddressClaim {
    fn report(&mut self, ready: Condition, address: Option<&str>) {
        let status = self.status.get_or_insert_default();
        status.conditions.set(ready);
        status.address_ref = address.map(|name| NameRef { name: name.into() }).or(status.address_ref.take());
    }
}

impl Claim for metal3::IPClaim {
    fn report(&mut self, ready: Condition, address: Option<&str>) {
        let address = address.map(|name| reference(self.namespace(), name));
        let status = self.status.get_or_insert_default();
        // Metal3's infrastructure provider takes any message here for a failure, so a wait must not set one.
        let has_failed =
            ready.reason == reasons::POOL_EXHAUSTED || ready.reason == reasons::ALLOCATION_FAILED;
        status.error_message = has_failed.then(|| ready.message.clone());
        status.conditions.set(ready);
        status.address = address.or(status.address.take());
    }

    fn unsupported_field(&self) -> Option<&'static str> {
        let pool = &self.spec.pool;
        let kind = Resource::of::<metal3::IPPool>();
        let fields = [
            ("spec.pool.namespace", &pool.namespace, self.namespace()),
            ("spec.pool.kind", &pool.kind, &kind.kind),
            ("spec.pool.apiVersion", &pool.api_version, &kind.api_version()),
            ("spec.pool.uid", &pool.uid, ""),
            ("spec.pool.resourceVersion", &pool.resource_version, ""),
            ("spec.pool.fieldPath", &pool.field_path, ""),
        ];
        fields.into_iter().find_map(|(path, given, usual)| {
            given.as_deref().is_some_and(|given| !given.is_empty() && given != usual).then_some(path)
        })
    }
}

/// A [`ClaimApi`] as a type. Each has its own finalizers, and so needs its own controllers.
pub(crate) trait ClaimApiTypes: Send + Sync + 'static {
    type Claim: Claim;
    type Address: Kind;
    const API: ClaimApi;
}

pub(crate) struct InCluster;
pub(crate) struct Metal3Contract;
pub(crate) struct Metal3;

impl ClaimApiTypes for InCluster {
    type Claim = IPAddressClaim;
    type Address = IPAddress;
    const API: ClaimApi = ClaimApi::InCluster;
}

impl ClaimApiTypes for Metal3Contract {
    type Claim = IPAddressClaim;
    type Address = IPAddress;
    const API: ClaimApi = ClaimApi::Metal3Contract;
}

impl ClaimApiTypes for Metal3 {
    type Claim = metal3::IPClaim;
    type Address = metal3::IPAddress;
    const API: ClaimApi = ClaimApi::Metal3;
}
