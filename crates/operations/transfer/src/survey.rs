//! Reading what the planners need to know of a management cluster.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use keelwright_api::cluster::Cluster;
use keelwright_client::Scope;
use keelwright_contract::{SYSTEM_NAMESPACE, inventory};
use keelwright_engine::lease_name;
use keelwright_object::{ApiObject, Object, Resource};

use crate::catalog::Definition;
use crate::error::Result;
use crate::plan::preflight::{Providers, TOPOLOGY};
use crate::session::concurrently;
use crate::side::Side;
use crate::{Error, kinds, references};

impl Side<'_> {
    /// Whatever a transfer of one namespace, or of all, may take or must take into account. With `at`, all of it
    /// is as it was at that revision.
    pub(crate) async fn survey(&self, namespace: Option<&str>, at: Option<&str>) -> Result<Vec<Object>> {
        // Clusters and claims in any namespace may share a class or a pool with this one.
        let is_read_everywhere = |Definition { resource, is_namespaced, .. }: &Definition| {
            let is_always = !is_namespaced || resource.is::<Cluster>() || kinds::is_claim(resource);
            !kinds::is_built_in(resource) && (is_always || namespace.is_none())
        };
        let transferable = self.catalog.all().filter(|kind| kind.is_transferable);
        let (wide, narrow): (Vec<_>, Vec<_>) = transferable.partition(|kind| is_read_everywhere(kind));
        let mut objects = self.list_all(wide.iter().map(|kind| (&kind.resource, "")), at).await?;

        let mut namespaces = BTreeSet::new();
        namespaces.extend(namespace.map(str::to_owned));
        for object in &objects {
            if namespace.is_none_or(|namespace| ["", namespace].contains(&object.namespace())) {
                namespaces.insert(object.namespace().to_owned());
                namespaces.extend(references::of(object).into_iter().map(|reference| reference.namespace));
            }
        }
        // A cluster-scoped identity keeps its Secret with its provider.
        let inventory = self.inventory().await?;
        let infrastructure =
            inventory.iter().filter(|provider| provider.body["type"] == "InfrastructureProvider");
        namespaces.extend(infrastructure.map(|provider| provider.namespace().to_owned()));
        namespaces.remove("");
        let places =
            namespaces.iter().flat_map(|name| narrow.iter().map(move |kind| (&kind.resource, &**name)));
        objects.extend(self.list_all(places, at).await?);
        Ok(objects)
    }

    /// The objects of each kind in the namespace that goes with it, or in all if that is empty.
    pub(crate) async fn list_all<'r>(
        &self,
        places: impl IntoIterator<Item = (&'r Resource, &'r str)>,
        at: Option<&str>,
    ) -> Result<Vec<Object>> {
        let lists = places.into_iter().map(|(resource, namespace)| async move {
            let namespace = (!namespace.is_empty()).then(|| namespace.to_owned());
            self.list(resource, &Scope { namespace, at: at.map(str::to_owned), ..Scope::default() }).await
        });
        Ok(concurrently(lists).await?.into_iter().flatten().collect())
    }

    /// The metadata of a namespace's objects of all other kinds. The garbage collector would delete those that a
    /// moved object owns, so a kind that cannot be listed is a refusal, or a warning if the user allows it.
    pub(crate) async fn unmoved_objects(&self, namespace: &str) -> Result<(Vec<Object>, Vec<String>)> {
        let scope = &Scope { namespace: Some(namespace.into()), metadata_only: true, ..Scope::default() };
        let others = self.catalog.all().filter(|kind| !kind.is_transferable && kind.is_namespaced);
        let lists = others.map(|kind| async move { Ok(self.list(&kind.resource, scope).await) });
        join_lists(concurrently(lists).await?, self.session.ignores_unreadable_kinds)
    }

    /// The providers that `clusterctl` has installed, and those for which a controller of ours leads.
    pub(crate) async fn providers(&self) -> Result<Providers> {
        let scope = Scope { namespace: Some(SYSTEM_NAMESPACE.into()), ..Scope::default() };
        let leases = self.list(&Resource::of::<Lease>(), &scope).await?;
        let is_led = |group| {
            let is_held = |lease: &Object| {
                lease.field::<String>("/spec/holderIdentity").is_some_and(|id| !id.is_empty())
            };
            // A shard's Lease has a suffix.
            leases
                .iter()
                .any(|lease| lease.name().split('.').next() == Some(&lease_name(group)) && is_held(lease))
        };
        let ours = inventory::BUILT_IN.iter().filter(|provider| is_led(provider.group));
        let ours = ours.map(|provider| provider.name).chain(is_led("topology").then_some(TOPOLOGY));
        let mut providers = BTreeMap::new();
        for provider in self.inventory().await? {
            let version = provider.body["version"].as_str().unwrap_or_default().trim_start_matches('v');
            providers.insert(provider.name().to_owned(), version.parse().ok());
        }
        if providers.contains_key("cluster-api") {
            providers.insert(TOPOLOGY.into(), None);
        }
        providers.extend(ours.map(|name| (name.to_string(), None)));
        Ok(providers)
    }

    /// Without our own entries, which stay while our controllers are stopped.
    async fn inventory(&self) -> Result<Vec<Object>> {
        let kind = self.catalog.find(inventory::GROUP, "Provider");
        let mut entries = self.list_all(kind.map(|kind| (&kind.resource, "")), None).await?;
        entries.retain(|entry| !inventory::is_ours(entry));
        Ok(entries)
    }
}

/// The objects, and a warning for each list that failed.
fn join_lists(lists: Vec<Result<Vec<Object>>>, ignores_failures: bool) -> Result<(Vec<Object>, Vec<String>)> {
    let (mut objects, mut warnings) = (Vec::new(), Vec::new());
    for list in lists {
        match list {
            Ok(list) => objects.extend(list),
            Err(error) if error.is_overload() => return Err(error),
            Err(error) if error.has_code(404) => {}
            Err(error) => {
                warnings.push(format!("{error}. Any that a moved object owns would be deleted with it"))
            }
        }
    }
    if !ignores_failures {
        let remedy = |warning| format!("{warning}. Put that right, or add --ignore-unreadable-kinds");
        Error::unless_empty(warnings.iter().map(remedy).collect())?;
    }
    Ok((objects, warnings))
}

#[cfg(test)]
mod tests {
    use keelwright_client::ServerError;

    use super::*;

    #[test]
    fn a_kind_that_cannot_be_searched_for_dependents_stops_a_move_unless_the_user_says_otherwise() {
        let warnings = |code, ignores_failures| {
            let cause = ServerError::Refused { code, message: "no".into() };
            let failure = Error::Request { action: "list widgets".into(), cause };
            join_lists(vec![Err(failure)], ignores_failures).map(|(_, warnings)| warnings.len())
        };
        assert!(warnings(403, false).unwrap_err().to_string().contains("--ignore-unreadable-kinds"));
        assert_eq!([warnings(403, true).unwrap(), warnings(404, false).unwrap()], [1, 0]);
    }
}
