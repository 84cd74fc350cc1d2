//! The three ways to ask for an address, behind one set of steps and checks.

use anyhow::{Context, Result, ensure};
use keelwright_api::ipam::{IPAddress, IPAddressClaim, InClusterIPPool, metal3};
use keelwright_api::meta::Conditions;
use keelwright_client::{Part, Preconditions};
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::{Value, json};

use crate::lab::NAMESPACE;
use crate::{Lab, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    InCluster,
    /// An IPAddressClaim on an IPPool.
    Metal3Contract,
    Metal3,
}

pub(super) fn for_each_api(test: impl Fn(Api) -> Result<()>) -> Result<()> {
    let all = [Api::InCluster, Api::Metal3Contract, Api::Metal3];
    all.into_iter().try_for_each(|api| test(api).with_context(|| format!("with {api:?}")))
}

/// Creates an object, after applying a merge patch to it.
pub(super) fn create(lab: &Lab, (kind, mut object): (Resource, Value), patch: Value) -> Result<()> {
    object["metadata"]["namespace"] = NAMESPACE.into();
    json_patch::merge(&mut object, &patch);
    Ok(lab.server.create_now(&kind, &object).map(drop)?)
}

pub(super) fn edit(lab: &Lab, kind: &Resource, name: &str, patch: Value) -> Result<()> {
    Ok(lab.server.patch_now(kind, &Key::new(NAMESPACE, name), Part::Main, &patch).map(drop)?)
}

pub(super) fn delete(lab: &Lab, kind: &Resource, name: &str) -> Result<()> {
    Ok(lab.server.delete_now(kind, &Key::new(NAMESPACE, name), &Preconditions::default()).map(drop)?)
}

fn get(lab: &Lab, kind: Resource, name: &str) -> Result<Object> {
    let json = lab.server.get_now(&kind, &Key::new(NAMESPACE, name));
    let json = json.with_context(|| format!("there is no {} {name}", kind.kind))?;
    Ok(Object::from_json(kind, json)?)
}

/// The Cluster `bare`, which has no parts and so is quick to delete.
pub(super) fn create_bare_cluster(lab: &Lab) -> Result<()> {
    let infrastructure =
        json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevCluster", "name": "bare" });
    let cluster = json!({ "metadata": { "name": "bare" }, "spec": { "infrastructureRef": infrastructure } });
    create(lab, (Resource::of::<keelwright_api::cluster::Cluster>(), cluster), json!({}))
}

/// The auditor checks the ledger.
pub(super) fn no_address_is_left(lab: &Lab) -> Result<()> {
    let left: Vec<_> =
        lab.objects().into_iter().filter(|object| !object.resource.kind.ends_with("Pool")).collect();
    ensure!(left.is_empty(), "left behind: {left:?}");
    Ok(())
}

impl Api {
    pub(super) fn pool_kind(self) -> Resource {
        if self == Self::InCluster {
            Resource::of::<InClusterIPPool>()
        } else {
            Resource::of::<metal3::IPPool>()
        }
    }

    pub(super) fn claim_kind(self) -> Resource {
        if self == Self::Metal3 {
            Resource::of::<metal3::IPClaim>()
        } else {
            Resource::of::<IPAddressClaim>()
        }
    }

    pub(super) fn address_kind(self) -> Resource {
        if self == Self::Metal3 { Resource::of::<metal3::IPAddress>() } else { Resource::of::<IPAddress>() }
    }

    pub(super) fn pool_name(self) -> &'static str {
        if self == Self::InCluster { "in-cluster" } else { "metal3" }
    }

    /// The spec of a pool of these hosts in 10.0.0.0/24.
    pub(super) fn range(self, first: u8, last: u8) -> Value {
        let [first, last] = [first, last].map(|host| format!("10.0.0.{host}"));
        let (prefix, gateway) = (24, "10.0.0.1");
        if self == Self::InCluster {
            json!({ "addresses": [format!("{first}-{last}")], "prefix": prefix, "gateway": gateway })
        } else {
            json!({ "namePrefix": "p", "pools": [{ "start": first, "end": last }], "prefix": prefix, "gateway": gateway })
        }
    }

    /// A pool of the four hosts 10 to 13.
    pub(super) fn pool(self) -> (Resource, Value) {
        (self.pool_kind(), json!({ "metadata": { "name": self.pool_name() }, "spec": self.range(10, 13) }))
    }

    pub(super) fn claim_named(self, name: &str) -> (Resource, Value) {
        let (Resource { group, kind, .. }, pool) = (self.pool_kind(), self.pool_name());
        let spec = match self {
            Self::Metal3 => json!({ "pool": { "name": pool, "namespace": NAMESPACE } }),
            _ => json!({ "poolRef": { "apiGroup": group, "kind": kind, "name": pool } }),
        };
        (self.claim_kind(), json!({ "metadata": { "name": name }, "spec": spec }))
    }

    /// The claims are made one after another, so they hold the hosts from 10 on.
    pub(super) fn a_pool_with(self, claims: &[&'static str]) -> Scenario {
        let pool = Scenario::default().given(move |lab| create(lab, self.pool(), json!({})));
        claims.iter().fold(pool, |scenario, &name| scenario.given(move |lab| self.claim(lab, name)))
    }

    pub(super) fn an_exhausted_pool(self) -> Scenario {
        self.a_pool_with(&["a", "b", "c", "d", "late"]).given(move |lab| {
            let claim = self.get_claim(lab, "late")?;
            let conditions: Conditions = claim.field("/status/conditions").unwrap_or_default();
            let ready = conditions.get("Ready").context("no Ready condition")?;
            ensure!(
                ready.is_false()
                    && ready.reason == "PoolExhausted"
                    && ready.message.contains(self.pool_name())
            );
            ensure!(
                claim.field("/status/errorMessage") == (self == Self::Metal3).then(|| ready.message.clone())
            );
            Ok(())
        })
    }

    pub(super) fn claim(self, lab: &Lab, name: &str) -> Result<()> {
        create(lab, self.claim_named(name), json!({}))
    }

    pub(super) fn get_claim(self, lab: &Lab, name: &str) -> Result<Object> {
        get(lab, self.claim_kind(), name)
    }

    pub(super) fn delete_claim(self, lab: &Lab, name: &str) -> Result<()> {
        delete(lab, &self.claim_kind(), name)
    }

    pub(super) fn edit_pool(self, lab: &Lab, patch: Value) -> Result<()> {
        edit(lab, &self.pool_kind(), self.pool_name(), patch)
    }

    pub(super) fn delete_pool(self, lab: &Lab) -> Result<()> {
        delete(lab, &self.pool_kind(), self.pool_name())
    }

    /// The IPAddress of a ready claim, found as an infrastructure provider finds it.
    pub(super) fn address(self, lab: &Lab, claim: &str) -> Result<Object> {
        let claim = self.get_claim(lab, claim)?;
        let is_ready =
            claim.field::<Conditions>("/status/conditions").is_some_and(|all| all.is_true("Ready"));
        let status = &claim.body["status"];
        ensure!(is_ready && status["errorMessage"].is_null(), "{claim:?} is not ready: {status}");
        let reference = &status[if self == Self::Metal3 { "address" } else { "addressRef" }];
        get(lab, self.address_kind(), reference["name"].as_str().unwrap_or_default())
    }

    pub(super) fn host(self, lab: &Lab, claim: &str) -> Result<u8> {
        let address: String = self.address(lab, claim)?.field("/spec/address").unwrap_or_default();
        Ok(address.trim_start_matches("10.0.0.").parse()?)
    }

    pub(super) fn expect(self, lab: &Lab, hosts: &[(&str, u8)]) -> Result<()> {
        for (claim, wanted) in hosts {
            let host = self.host(lab, claim)?;
            ensure!(host == *wanted, "{claim} has host {host} and not {wanted}");
        }
        Ok(())
    }

    /// The claim or pool of this name waits, with `text` in its reason or message.
    pub(super) fn waits(self, lab: &Lab, name: &str, text: &str) -> Result<()> {
        let does = lab.waits().iter().any(|(object, wait)| object.name() == name && wait.contains(text));
        ensure!(does, "{name} does not wait for {text:?}");
        Ok(())
    }
}
