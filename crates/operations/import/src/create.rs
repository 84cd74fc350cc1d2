//! Creating an import's objects.

use keelwright_client::Server;
use keelwright_object::{Key, Resource};
use serde_json::Value;

use crate::error::Error;
use crate::plan::Import;

impl Import {
    /// The objects that do not exist yet. Fails if one that does is not this import's, or if the server would refuse one.
    pub async fn missing(&self, management: &dyn Server) -> Result<Vec<&Value>, Error> {
        let (mut missing, mut obstacles) = (Vec::new(), Vec::new());
        for object in &self.objects {
            let (resource, key) = identify(object);
            let what = format!("{} {key}", resource.kind);
            match management.get(&resource, &key).await.map_err(Error::request(format!("read {what}")))? {
                Some(stored) if is_same(&stored, object) => {}
                Some(_) => obstacles.push(format!("{what} exists already, and is not about this cluster")),
                None => missing.push(object),
            }
        }
        Error::unless_empty(obstacles)?;
        for manifest in self
            .manifests
            .iter()
            .filter(|manifest| missing.iter().any(|object| identify(object) == identify(manifest)))
        {
            let (resource, key) = identify(manifest);
            let tried = management.apply(&resource, &key, manifest, true).await;
            tried.map_err(|cause| {
                Error::refused(format!("{} {key} would be refused: {cause}", resource.kind))
            })?;
        }
        Ok(missing)
    }

    /// Returns how many objects it has created.
    pub async fn create(&self, management: &dyn Server) -> Result<usize, Error> {
        let missing = self.missing(management).await?;
        for object in &missing {
            let (resource, key) = identify(object);
            management
                .create(&resource, object)
                .await
                .map_err(Error::request(format!("create {} {key}", resource.kind)))?;
        }
        Ok(missing.len())
    }
}

fn identify(object: &Value) -> (Resource, Key) {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    (
        Resource::named(text("/apiVersion"), text("/kind")),
        Key::new(text("/metadata/namespace"), text("/metadata/name")),
    )
}

/// By the fields that say which cluster or node an object is about.
fn is_same(stored: &Value, wanted: &Value) -> bool {
    let fields = [
        "/data",
        "/metadata/labels/cluster.x-k8s.io~1cluster-name",
        "/spec/controlPlaneEndpoint",
        "/spec/providerID",
    ];
    fields.iter().all(|field| stored.pointer(field) == wanted.pointer(field))
}
