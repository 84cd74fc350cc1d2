//! The one thing that a restore puts back into a Cluster that still exists: a key that nothing can make again.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::cluster::SECRET_TYPE;
use keelwright_contract::secrets::{self, Purpose};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use crate::Id;
use crate::graph::{Graph, Position};

/// Whether the object is one of the Cluster's key pairs, or a kubeconfig that the user supplied.
pub(crate) fn is_irreplaceable(object: &Object, cluster: &Id) -> bool {
    let is_generated_kubeconfig =
        secrets::cluster_of_kubeconfig(object.name()).is_some() && object.body["type"] == SECRET_TYPE;
    object.resource.is::<Secret>()
        && !object.is_deleting()
        && secrets::cluster_of(object.name()) == Some(&cluster.name)
        && !is_generated_kubeconfig
}

/// Why the saved keys may not be those that the existing Cluster's machines trust. A wrong one would split it.
pub(crate) fn obstacle(graph: &Graph, cluster: Position, live: &BTreeMap<Id, Object>) -> Option<String> {
    let (id, saved) = (&graph[cluster].id, &graph[cluster].object);
    let there = live.get(id)?;
    if there.is_deleting() {
        return Some(format!("{id} is being deleted"));
    }
    // Keelwright's own Clusters have an identity, which the caller compares.
    let mut is_the_same = saved.annotation(STATE_ANNOTATION).is_some() || saved.uid() == there.uid();
    // Client certificates are renewed under the same authority, so they show nothing.
    let lasting = Purpose::ALL.into_iter().filter(|purpose| *purpose != Purpose::EtcdClient);
    let kubeconfig = secrets::kubeconfig_name(&id.name);
    for name in [kubeconfig.clone()].into_iter().chain(lasting.map(|purpose| purpose.secret_name(&id.name))) {
        let secret = Id::new(&Resource::of::<Secret>(), &id.namespace, &name);
        let (Some(position), Some(now)) = (graph.find(&secret), live.get(&secret)) else { continue };
        let then = &graph[position].object;
        let is_unchanged = if name == kubeconfig {
            let (Some(then), Some(now)) = (authority(then), authority(now)) else { continue };
            then == now
        } else {
            then.body.get("data") == now.body.get("data")
        };
        if !is_unchanged {
            return Some(format!("{secret} has changed since the backup, so {id} may have other keys now"));
        }
        is_the_same = true;
    }
    (!is_the_same).then(|| format!("nothing shows that {id} is the cluster that was saved"))
}

fn authority(secret: &Object) -> Option<Value> {
    let ByteString(text) = secret.field("/data/value")?;
    let kubeconfig = keelwright_manifest::yaml::parse(str::from_utf8(&text).ok()?).ok()?;
    kubeconfig.pointer("/clusters/0/cluster/certificate-authority-data").cloned()
}
