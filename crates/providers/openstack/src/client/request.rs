//! A change to a cloud, as data.

use std::fmt;

use keelwright_object::json::drop_nulls;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Collection, Entity, Record, Service};

/// Its text is an imperative phrase. Its body may hold user data, and is never printed.
#[derive(Clone, PartialEq)]
pub(crate) struct Request {
    pub(crate) service: Service,
    pub(crate) method: Method,
    pub(crate) path: Vec<String>,
    pub(crate) query: &'static [(&'static str, &'static str)],
    pub(crate) body: Option<Value>,
    /// The [slot](crate::state::slot_of) that it fills, if that must not happen twice.
    pub(crate) slot: Option<String>,
    text: String,
}

impl Request {
    fn to<T: Entity>(method: Method, rest: &[&str], body: Option<Value>, text: String) -> Self {
        let Collection { service, path, .. } = T::COLLECTION;
        let path = path.split('/').chain(rest.iter().copied()).map(str::to_owned).collect();
        Self { service, method, path, query: &[], body, slot: None, text }
    }

    /// Creates something that is owned through its parent and a natural key, such as a rule or a member.
    /// Anything else comes from [`ensure`](crate::plan::CloudPlan::ensure). Null fields are left out, and a
    /// list makes several at once.
    pub(crate) fn create_child<T: Entity>(what: impl fmt::Display, mut fields: Value) -> Self {
        let Collection { singular, plural, .. } = T::COLLECTION;
        drop_nulls(&mut fields);
        let key = if fields.is_array() { plural } else { singular };
        Self::to::<T>(Method::POST, &[], Some(json!({ key: fields })), format!("create {what}"))
    }

    /// Sets fields. A null clears one.
    pub(crate) fn update<T: Entity>(record: &Record<T>, fields: Value) -> Self {
        let names: Vec<&str> =
            fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        let text = format!("set {} of {record}", names.join(", "));
        Self::to::<T>(Method::PUT, &[&record.id], Some(json!({ T::COLLECTION.singular: fields })), text)
    }

    /// Puts to a path below a resource, such as its `tags`.
    pub(crate) fn put<T: Entity>(record: &Record<T>, below: &str, body: Value, text: String) -> Self {
        Self::to::<T>(Method::PUT, &[&record.id, below], Some(body), text)
    }

    /// It succeeds if the resource is gone already.
    pub(crate) fn delete<T: Entity>(record: &Record<T>) -> Self {
        let request = Self::to::<T>(Method::DELETE, &[&record.id], None, format!("delete {record}"));
        Self { query: T::DELETION_QUERY, ..request }
    }

    /// For a collection that lies under a parent, as members do under their pool.
    pub(crate) fn under<P: Entity>(mut self, parent: &Record<P>) -> Self {
        self.path.splice(..0, [P::COLLECTION.path.to_owned(), parent.id.clone()]);
        self
    }

    /// For a create that is not repeated while it is [unconfirmed](crate::state::UnconfirmedCreate).
    pub(crate) fn for_slot(self, slot: String) -> Self {
        Self { slot: Some(slot), ..self }
    }

    pub(crate) fn digest(&self) -> String {
        keelwright_pki::sha256_hex(json!([self.method.as_str(), self.path, self.body]).to_string())
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
