//! What the resources of all services have in common.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use keelwright_object::json::drop_nulls;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{CloudError, Service};

/// Where the resources of one type live, and what they are called.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    pub(crate) service: Service,
    pub(crate) path: &'static str,
    /// The keys that wrap one record and a list.
    pub(crate) singular: &'static str,
    pub(crate) plural: &'static str,
    /// For messages.
    pub(crate) noun: &'static str,
    /// Whether whole records are listed under `detail`.
    pub(crate) has_detail: bool,
}

impl Collection {
    /// A collection whose path is its plural.
    pub(crate) const fn new(service: Service, singular: &'static str, plural: &'static str) -> Self {
        Self { service, path: plural, singular, plural, noun: singular, has_detail: false }
    }

    pub(crate) const fn at(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    pub(crate) const fn called(self, noun: &'static str) -> Self {
        Self { noun, ..self }
    }

    pub(crate) const fn with_detail(self) -> Self {
        Self { has_detail: true, ..self }
    }
}

/// The fields that are particular to one type of resource. A null is read as an absent field.
pub(crate) trait Entity: DeserializeOwned + Clone + Send + Sync {
    const COLLECTION: Collection;
    const DELETION_QUERY: &'static [(&'static str, &'static str)] = &[];

    /// The state that keeps it from being deleted now, if any. A deletion that is under way is such a state.
    fn busy_with(&self) -> Option<&str> {
        None
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Record<T> {
    pub(crate) id: String,
    #[serde(default)]
    pub(crate) name: String,
    #[serde(default)]
    pub(crate) description: String,
    #[serde(default)]
    pub(crate) project_id: String,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) metadata: BTreeMap<String, Value>,
    #[serde(default, alias = "created")]
    pub(crate) created_at: String,
    #[serde(flatten)]
    pub(crate) fields: T,
}

impl<T: Entity> Record<T> {
    /// To address a resource of which nothing else is known.
    pub(crate) fn with_id(id: &str) -> Self
    where
        T: Default,
    {
        Self { id: id.to_owned(), ..Self::default() }
    }

    pub(crate) fn parse(mut json: Value) -> Result<Self, CloudError> {
        drop_nulls(&mut json);
        let Collection { service, noun, .. } = T::COLLECTION;
        serde_json::from_value(json)
            .map_err(|error| CloudError::Malformed(service, format!("a {noun}: {error}")))
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<T: Entity> fmt::Display for Record<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{} {}", T::COLLECTION.noun, self.id),
            name => write!(f, "{} {name} ({})", T::COLLECTION.noun, self.id),
        }
    }
}
