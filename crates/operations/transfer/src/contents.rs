//! What a backup holds that cannot be made again, and what would be lost if another took its place.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_contract::secrets::Purpose;
use keelwright_engine::manager::Superseded;
use keelwright_object::{ApiObject, Object};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It holds names and digests of public values, and no secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    objects: usize,
    /// The Clusters with their key pairs, the classes and the address pools.
    entries: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    kind: String,
    namespace: String,
    name: String,
    uid: String,
    /// Tells the object from another of the same name, and survives a move or a restore.
    digest: String,
    /// For a key pair, the name of its Cluster.
    cluster: Option<String>,
    /// Another management cluster has taken this Cluster over, so the copy here no longer follows it.
    is_superseded: bool,
}

impl Contents {
    pub fn of(objects: &[Object]) -> Self {
        Self { objects: objects.len(), entries: objects.iter().filter_map(Entry::of).collect() }
    }

    /// What only this backup would still have. `new` was taken of `namespace`, or of all.
    ///
    /// What has been deleted or moved since is no loss, as long as `new` proves that: it is of the same
    /// management cluster, it covers the namespace, and it is not empty.
    pub fn lost_to(&self, new: &Self, namespace: Option<&str>) -> Vec<String> {
        if self.entries.is_empty() && self.objects > 0 && new.objects == 0 {
            return vec![format!("{} objects", self.objects)];
        }
        let uids: BTreeSet<&str> = new.entries.iter().map(|entry| entry.uid.as_str()).collect();
        let is_emptied = self.has_clusters() && !new.has_clusters();
        let is_successor = !is_emptied && self.entries.iter().any(|entry| uids.contains(entry.uid.as_str()));
        let before = self.by_name();
        let after = new.by_name();
        let is_lost = |entry: &&Entry| {
            let same_name = after.get(&(entry.kind.as_str(), entry.namespace.as_str(), entry.name.as_str()));
            if same_name.is_some_and(|same_name| same_name.is_superseded && !entry.is_superseded) {
                return true;
            }
            if same_name.is_some_and(|same_name| same_name.digest == entry.digest) {
                return false;
            }
            // A Cluster that still exists needs the keys that it had.
            let still_exists = entry.cluster.as_deref().is_some_and(|cluster| {
                let cluster = before.get(&("Cluster", entry.namespace.as_str(), cluster));
                cluster.is_some_and(|cluster| uids.contains(cluster.uid.as_str()))
            });
            let is_covered = same_name.is_some() || namespace.is_none_or(|only| only == entry.namespace);
            still_exists || !is_successor || !is_covered
        };
        let mut lost: Vec<&Entry> = self.entries.iter().filter(is_lost).collect();
        lost.sort_by_key(|entry| entry.kind != "Cluster");
        lost.into_iter().map(Entry::title).collect()
    }

    fn has_clusters(&self) -> bool {
        self.entries.iter().any(|entry| entry.kind == "Cluster")
    }

    fn by_name(&self) -> BTreeMap<(&str, &str, &str), &Entry> {
        self.entries.iter().map(|entry| ((&*entry.kind, &*entry.namespace, &*entry.name), entry)).collect()
    }
}

impl Entry {
    fn of(object: &Object) -> Option<Self> {
        let resource = &object.resource;
        let key_pair = if resource.kind == "Secret" { Purpose::of_secret(object.name()) } else { None };
        let cluster = key_pair.map(|(cluster, _)| cluster);
        let is_pool = resource.group.starts_with("ipam.") && resource.kind.ends_with("Pool");
        let identifying = if object.is_deleting() {
            return None;
        } else if let Some((_, Purpose::EtcdClient)) = key_pair {
            // A client certificate is renewed as a matter of routine, so only its absence is a loss.
            &Value::Null
        } else if cluster.is_some() {
            &object.body["data"]["tls.crt"]
        } else if resource.is::<Cluster>() {
            &object.body["spec"]["controlPlaneEndpoint"]
        } else if resource.is::<ClusterClass>() || is_pool {
            &object.body["spec"]
        } else {
            return None;
        };
        Some(Self {
            kind: resource.kind.to_string(),
            namespace: object.namespace().into(),
            name: object.name().into(),
            uid: object.uid().into(),
            digest: keelwright_pki::sha256_hex(identifying.to_string()),
            cluster: cluster.map(str::to_owned),
            is_superseded: Superseded::of(object).is_some(),
        })
    }

    fn title(&self) -> String {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        format!("{} {}{separator}{}", self.kind, self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;
    use serde_json::json;

    use super::*;

    /// Objects of the management cluster `home`, each as `KIND NAMESPACE/NAME [VALUE]`.
    fn contents(home: &str, objects: &str) -> Contents {
        let object = |text: &str| {
            let words: Vec<&str> = text.split([' ', '/']).collect();
            let (kind, value) = (words[0], words.get(3));
            let resource = match kind {
                "Cluster" => Resource::of::<Cluster>(),
                "ClusterClass" => Resource::of::<ClusterClass>(),
                "IPPool" => Resource::named("ipam.metal3.io/v1alpha1", kind),
                _ => Resource::named("v1", kind),
            };
            let uid = format!("{home} {:?}", &words[..3]);
            let metadata = json!({"namespace": words[1], "name": words[2], "uid": uid});
            let json = json!({"metadata": metadata, "spec": {"controlPlaneEndpoint": value}, "data": {"tls.crt": value}});
            Object::from_json(resource, json).unwrap()
        };
        Contents::of(&objects.split_terminator(", ").map(object).collect::<Vec<_>>())
    }

    #[test]
    fn a_backup_does_not_give_way_to_that_of_a_manager_that_was_taken_over() {
        let (good, mut stale) = (contents("here", "Cluster x/a"), contents("here", "Cluster x/a"));
        stale.entries[0].is_superseded = true;
        assert_eq!(good.lost_to(&stale, None), ["Cluster x/a"]);
        assert!(stale.lost_to(&stale, None).is_empty() && stale.lost_to(&good, None).is_empty());
    }

    #[test]
    fn a_backup_gives_way_only_to_one_that_proves_what_became_of_its_clusters() {
        const A: &str = "Cluster x/a, Secret x/a-ca";
        const BOTH: &str = "Cluster x/a, Secret x/a-ca, Cluster y/b, Secret y/b-ca";
        for (case, old, home, new, namespace, lost) in [
            ("the same again", BOTH, "here", BOTH, None, ""),
            ("a cluster was added", A, "here", BOTH, None, ""),
            ("a cluster was deleted", BOTH, "here", A, None, ""),
            ("a cluster was edited", "Cluster x/a", "here", "Cluster x/a new", Some("x"), ""),
            ("all was restored elsewhere", BOTH, "there", BOTH, None, ""),
            ("both are empty", "", "here", "", None, ""),
            ("empty", A, "here", "", None, A),
            ("empty over templates", "ConfigMap x/t", "here", "", None, "1 objects"),
            ("empty over pools", "IPPool x/p", "here", "", None, "IPPool x/p"),
            (
                "only a class is left",
                "ClusterClass x/c, Cluster x/a",
                "here",
                "ClusterClass x/c",
                None,
                "Cluster x/a",
            ),
            ("one namespace", BOTH, "here", A, Some("x"), "Cluster y/b, Secret y/b-ca"),
            ("another management cluster", A, "there", "Cluster y/b", None, A),
            ("a part was restored elsewhere", BOTH, "there", A, None, "Cluster y/b, Secret y/b-ca"),
            ("a namesake elsewhere", A, "there", "Cluster x/a, Secret x/a-ca other", None, "Secret x/a-ca"),
            ("a CA has gone", A, "here", "Cluster x/a", None, "Secret x/a-ca"),
            (
                "the client certificate for an external etcd has gone",
                "Cluster x/a, Secret x/a-apiserver-etcd-client",
                "here",
                "Cluster x/a",
                None,
                "Secret x/a-apiserver-etcd-client",
            ),
            (
                "that certificate was renewed",
                "Cluster x/a, Secret x/a-apiserver-etcd-client",
                "here",
                "Cluster x/a, Secret x/a-apiserver-etcd-client other",
                None,
                "",
            ),
            ("a CA was overwritten", A, "here", "Cluster x/a, Secret x/a-ca other", None, "Secret x/a-ca"),
        ] {
            assert_eq!(
                contents("here", old).lost_to(&contents(home, new), namespace).join(", "),
                lost,
                "{case}"
            );
        }
    }
}
