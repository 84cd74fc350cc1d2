//! The kind that a CustomResourceDefinition defines.

use serde_json::Value;

use crate::{Object, Resource};

impl Resource {
    /// At the stored version, which can be read while the conversion webhook is down. `None` if that is not served.
    pub fn stored_by(crd: &Object) -> Option<Self> {
        let mut versions = crd.body["spec"]["versions"].as_array()?.iter();
        Self::defined_by(
            crd,
            versions.find(|version| version["storage"] == true && version["served"] == true)?,
        )
    }

    /// `version` is an entry of the CRD's `spec.versions`.
    pub fn defined_by(crd: &Object, version: &Value) -> Option<Self> {
        let text = |pointer| crd.field::<String>(pointer);
        Some(Self {
            group: text("/spec/group")?.into(),
            version: version["name"].as_str()?.to_owned().into(),
            kind: text("/spec/names/kind")?.into(),
            plural: text("/spec/names/plural")?.into(),
        })
    }
}
