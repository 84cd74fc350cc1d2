//! Reading a workload cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelwright_client::Scope;
use keelwright_object::{Key, Kind, Resource};

use super::{View, parse_all};
use crate::Error;
use crate::store::{Query, Store};

/// A workload cluster that answered its last probe.
pub struct Workload<'a> {
    view: &'a View,
    store: Arc<Store>,
}

impl<'a> Workload<'a> {
    pub(super) fn new(view: &'a View, store: Arc<Store>) -> Self {
        Self { view, store }
    }

    /// The objects in a scope, from a watch. One with a selector ends when no reconcile reads it any more.
    pub fn list<K: Kind>(&self, scope: &Scope) -> Result<Vec<K>, Error> {
        self.read(scope, Query::All)
    }

    /// One object, from a watch on all of its kind in that namespace. Meant for Nodes and other small sets.
    pub fn get<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        let scope =
            Scope { namespace: (!namespace.is_empty()).then(|| namespace.to_owned()), ..Scope::default() };
        self.get_among(&scope, name)
    }

    /// One object, from the watch that [`list`](Self::list) uses. Changes to the others wake nobody.
    pub fn get_among<K: Kind>(&self, scope: &Scope, name: &str) -> Result<Option<K>, Error> {
        let key = Key::new(scope.namespace.as_deref().unwrap_or_default(), name);
        Ok(self.read(scope, Query::Name(key))?.pop())
    }

    pub fn nodes_with_provider_id(&self, provider_id: &str) -> Result<Vec<Node>, Error> {
        self.read(&Scope::default(), Query::ProviderId(provider_id.to_owned()))
    }

    /// One object, by a request of its own. A change to it wakes nobody.
    pub(crate) async fn fetch<K: Kind>(&self, namespace: &str, name: &str) -> Result<Option<K>, Error> {
        self.view.release_permit();
        self.view.may_have_missed_workload();
        let resource = Resource::of::<K>();
        let entry = self.store.fetch(&resource, &Key::new(namespace, name)).await?;
        entry.map(|entry| entry.parse(&resource)).transpose()
    }

    fn read<K: Kind>(&self, scope: &Scope, query: Query) -> Result<Vec<K>, Error> {
        let resource = Resource::of::<K>();
        let entries = self.view.read(&self.store, &resource, scope, query);
        parse_all(&resource, &entries.inspect_err(|_| self.view.may_have_missed_workload())?)
    }
}
