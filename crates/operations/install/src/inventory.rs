//! Telling `clusterctl` which providers our controllers stand for.

use keelwright_client::Scope;
use keelwright_contract::inventory::{self, BUILT_IN};
use keelwright_object::{ApiObject, Object};

use crate::{Error, Target};

impl Target {
    /// Lists the providers of these groups of controllers. If they are `all_that_run`, it takes out our others.
    pub async fn publish(&self, groups: &[&str], all_that_run: bool) -> Result<(), Error> {
        let (added, removed) = changes(&self.inventory().await?, groups, all_that_run);
        for entry in &added {
            self.apply(entry).await?;
        }
        for entry in &removed {
            self.delete(entry).await?;
        }
        Ok(())
    }

    pub(crate) async fn inventory(&self) -> Result<Vec<Object>, Error> {
        self.list(&inventory::resource(), &Scope::default()).await
    }
}

/// The entries to apply, and those to delete.
fn changes(entries: &[Object], groups: &[&str], all_that_run: bool) -> (Vec<Object>, Vec<Object>) {
    let mut added = Vec::new();
    let mut removed = Vec::new();
    for provider in BUILT_IN.iter().filter(|provider| provider.is_listed()) {
        let named = entries.iter().filter(|entry| entry.name() == provider.name);
        let (ours, others): (Vec<_>, Vec<_>) = named.partition(|entry| inventory::is_ours(entry));
        let wanted = provider.entry();
        // clusterctl refuses to work with two entries for one provider.
        if others.is_empty() && groups.contains(&provider.group) {
            added.extend(ours.iter().all(|entry| entry.body != wanted.body).then_some(wanted));
        } else if all_that_run || !others.is_empty() {
            removed.extend(ours.into_iter().cloned());
        }
    }
    (added, removed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(entries: &[Object], groups: &[&str], all_that_run: bool) -> [String; 2] {
        let (added, removed) = changes(entries, groups, all_that_run);
        [added, removed].map(|entries| entries.iter().map(ApiObject::name).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn each_running_group_is_listed_once_and_only_who_knows_them_all_takes_any_out() {
        assert_eq!(
            names(&[], &["topology", "kubeadm"], false),
            ["bootstrap-kubeadm control-plane-kubeadm", ""]
        );
        let core = [BUILT_IN[0].entry()];
        assert_eq!(names(&core, &["fleet"], true), ["", ""]);
        assert_eq!(names(&core, &["dev"], false), ["infrastructure-docker", ""]);
        assert_eq!(names(&core, &["dev"], true), ["infrastructure-docker", "cluster-api"]);
    }

    #[test]
    fn a_provider_that_clusterctl_has_listed_gets_no_second_entry() {
        let mut entries = [BUILT_IN[0].entry(), BUILT_IN[0].entry()];
        entries[0].metadata.namespace = Some("capi-system".into());
        assert_eq!(names(&entries[..1], &["fleet"], true), ["", ""]);
        assert_eq!(changes(&entries, &["fleet"], false).1, entries[1..]);
    }
}
