//! The API versions that references in v1beta1 objects name.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_api::labels;
use keelwright_client::{Scope, Server, ServerError};
use keelwright_contract::provider::newest;
use keelwright_object::{Resource, plural_of};

/// The version at which a v1beta1 object refers to each provider's kind, by the name of its CRD.
#[derive(Debug, Default)]
pub struct ReferenceVersions(BTreeMap<String, String>);

impl ReferenceVersions {
    /// Whoever reads v1beta1 expects that contract, so its version wins where a kind still has one.
    pub async fn read(server: &dyn Server) -> Result<Self, ServerError> {
        let mut versions = BTreeMap::new();
        for label in [labels::CONTRACT_V1BETA2, labels::CONTRACT_V1BETA1] {
            let scope = Scope { labels: Some(label.into()), metadata_only: true, ..Scope::default() };
            for crd in server.list_all(&Resource::of::<CustomResourceDefinition>(), &scope).await? {
                let (name, listed) =
                    (crd["metadata"]["name"].as_str(), crd["metadata"]["labels"][label].as_str());
                versions.extend(name.map(str::to_owned).zip(listed.and_then(newest).map(str::to_owned)));
            }
        }
        Ok(Self(versions))
    }

    pub fn of(&self, group: &str, kind: &str) -> Option<String> {
        self.0.get(&format!("{}.{group}", plural_of(kind))).cloned()
    }
}
