//! Leaving the CRDs and their objects so that Cluster API's own providers can be installed over them.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::is_managed_by_controllers;
use keelwright_admission::registration::NAME;
use keelwright_api::ipam::AddressReservation;
use keelwright_client::{FIELD_MANAGER, Scope};
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_conversion::CONVERTED_LABEL;
use keelwright_object::json::merge_patch;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::json;

use crate::manifests::{NAME_LABEL, VERSION_LABEL};
use crate::target::{INSTALLER, stored_resource};
use crate::{Error, Target};

const OWN_PREFIX: &str = "keelwright.io/";

pub(crate) fn is_marked_as_ours(crd: &Object) -> bool {
    crd.label(NAME_LABEL) == Some(NAME)
        || crd.label(CONVERTED_LABEL).is_some()
        || is_managed_by_controllers(crd)
}

impl Target {
    pub(crate) async fn marked_crds(&self) -> Result<Vec<Object>, Error> {
        let mut crds = self.list(&Resource::of::<CustomResourceDefinition>(), &Scope::default()).await?;
        crds.retain(is_marked_as_ours);
        Ok(crds)
    }

    /// Our controllers must have stopped. A CRD is released after its objects, so a repetition finds what is left.
    pub(crate) async fn hand_back(&self, crds: &[Object]) -> Result<(), Error> {
        let names_only = Scope { metadata_only: true, ..Scope::default() };
        self.release_all(&Resource::of::<Secret>(), &names_only, without_finalizers).await?;
        for crd in crds {
            let kind = stored_resource(crd)?;
            // It would go stale, and is rebuilt from the claims.
            if kind.is::<AddressReservation>() {
                self.delete(crd).await?;
                continue;
            }
            self.release_all(&kind, &names_only, without_field_ownership).await?;
            let only_this =
                Scope { fields: Some(format!("metadata.name={}", crd.name())), ..Scope::default() };
            self.release_all(&crd.resource, &only_this, without_marks).await?;
        }
        Ok(())
    }

    /// Other providers' controllers still run, so a write may meet a newer version and need another look.
    async fn release_all(
        &self,
        kind: &Resource,
        scope: &Scope,
        release: fn(&mut Object),
    ) -> Result<(), Error> {
        self.wait(|| async {
            for object in self.list(kind, scope).await? {
                let mut released = object.clone();
                release(&mut released);
                if let Some(mut patch) = merge_patch(&json!(object), &json!(released)) {
                    patch["metadata"]["resourceVersion"] = json!(object.metadata.resource_version);
                    self.patch(&object, &patch).await?;
                }
            }
            Ok(None)
        })
        .await
    }
}

/// Removes our finalizers, which nobody else would.
fn without_finalizers(object: &mut Object) {
    if let Some(names) = &mut object.metadata.finalizers {
        names.retain(|name| !name.starts_with(OWN_PREFIX));
    }
}

/// Cluster API takes a label or a taint off a Machine by no longer applying it, which needs it to be the sole owner.
fn without_field_ownership(object: &mut Object) {
    let Some(writers) = &mut object.metadata.managed_fields else { return };
    let mut others = writers.clone();
    others.retain(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER) || entry.subresource.is_some());
    // The API server takes an empty list for no change.
    if !others.is_empty() {
        *writers = others;
    }
}

fn without_marks(crd: &mut Object) {
    let is_mark = |name: &str| [NAME_LABEL, VERSION_LABEL].contains(&name) || name.starts_with(OWN_PREFIX);
    for map in [&mut crd.metadata.labels, &mut crd.metadata.annotations].into_iter().flatten() {
        map.retain(|name, _| !is_mark(name));
    }
    if let Some(writers) = &mut crd.metadata.managed_fields {
        writers.retain(|entry| !matches!(entry.manager.as_deref(), Some(FIELD_MANAGER | INSTALLER)));
    }
    // Their manifests are merged into this, and would keep a URL or a port of ours.
    if let Some(destination) = crd.body.pointer_mut("/spec/conversion/webhook/clientConfig") {
        *destination = json!({ "service": { "namespace": SYSTEM_NAMESPACE, "name": NAME } });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifests::cluster_scoped;

    #[test]
    fn only_our_own_finalizers_go() {
        let mut secret = cluster_scoped::<Secret>("cloud", json!({}));
        secret.metadata.finalizers =
            Some(vec!["keelwright.io/openstack-credentials".into(), "a.test/b".into()]);
        without_finalizers(&mut secret);
        assert_eq!(secret.metadata.finalizers, Some(vec!["a.test/b".into()]));
    }
}
