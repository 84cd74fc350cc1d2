//! Deletion protection for the objects that a protected Cluster cannot do without.
//!
//! They carry no annotation of their own. The Cluster is read for each deletion, so its annotation takes effect as
//! soon as it is set, even while the Cluster is paused.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_api::annotations::{DELETE_FOR_MOVE, DELETION_PROTECTION, PRE_TERMINATE_HOOK_PREFIX};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment, MachinePool, MachineSet};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_client::{Scope, Server, ServerError};
use keelwright_contract::membership::{cluster_named_by, is_control_plane};
use keelwright_contract::owners;
use keelwright_contract::secrets::Purpose;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::Value;

use crate::Verdict;

/// Whether `object` may be deleted.
pub(crate) async fn judge_deletion(object: &Object, server: &dyn Server) -> Result<Verdict, ServerError> {
    let is_ours = if object.resource.is::<CustomResourceDefinition>() {
        object.name().ends_with("cluster.x-k8s.io")
    } else {
        !object.resource.is::<Namespace>() && object.label(labels::CLUSTER_NAME).is_some()
    };
    match protected_cluster_needing(object, server).await {
        Ok(Some(cluster)) => Ok(Err(refusal(object, &cluster))),
        Err(error) if is_ours => Err(error),
        // A failed read must not block the deletion of an object that may not be Cluster API's.
        Ok(None) | Err(_) => Ok(Ok(Vec::new())),
    }
}

fn refusal(object: &Object, cluster: &Object) -> String {
    let (namespace, name) = (cluster.namespace(), cluster.name());
    format!(
        "{} {} is needed by Cluster {name}, which {DELETION_PROTECTION} protects from deletion. To lift that, \
         run: kubectl annotate -n {namespace} clusters.cluster.x-k8s.io {name} {DELETION_PROTECTION}-",
        object.resource.kind,
        object.name()
    )
}

/// The protected Cluster that needs the object, if there is one.
async fn protected_cluster_needing(
    object: &Object,
    server: &dyn Server,
) -> Result<Option<Object>, ServerError> {
    if object.is_deleting() || object.annotation(DELETE_FOR_MOVE).is_some() {
        return Ok(None);
    }
    if object.resource.is::<Namespace>() {
        return Ok(protected_clusters(object.name(), None, server).await?.pop());
    }
    if object.resource.is::<CustomResourceDefinition>() {
        return protected_cluster_using_kind(object, server).await;
    }
    let named = key_pair_of(object).or_else(|| cluster_named_by(&object.metadata, &object.body["spec"]));
    let mut clusters = protected_clusters(object.namespace(), named, server).await?;
    if clusters.is_empty() {
        return Ok(None);
    }
    // A namespace can be deleted while our webhooks are down. Nothing can be created again in it, so everything that
    // is left there is protected.
    let namespace = get(Resource::of::<Namespace>(), &Key::new("", object.namespace()), server).await?;
    if !namespace.is_some_and(|namespace| namespace.is_deleting()) {
        let owner = owner(object, server).await?;
        clusters.retain(|cluster| is_needed(object, owner.as_ref(), cluster));
    }
    Ok(clusters.pop())
}

/// Deleting a CRD deletes all of its objects, and admission is not asked about those.
async fn protected_cluster_using_kind(
    crd: &Object,
    server: &dyn Server,
) -> Result<Option<Object>, ServerError> {
    let mut versions = crd.body["spec"]["versions"].as_array().into_iter().flatten();
    let stored = versions.find(|version| version["storage"] == true);
    let Some(kind) = stored.and_then(|version| Resource::defined_by(crd, version)) else { return Ok(None) };
    let mut clusters = protected_among(Scope::default(), server).await?;
    if clusters.is_empty() || kind.is::<Cluster>() {
        return Ok(clusters.pop());
    }
    let of_clusters =
        Scope { labels: Some(labels::CLUSTER_NAME.into()), metadata_only: true, ..Scope::default() };
    let mut affected = BTreeSet::new();
    for json in server.list_all(&kind, &of_clusters).await? {
        let member = parse(kind.clone(), json)?;
        let is_part = kind.group.ends_with("cluster.x-k8s.io")
            || owners::name_of::<Cluster>(&member).is_some()
            || owners::name_of::<Machine>(&member).is_some();
        if is_part && let Some(cluster) = member.label(labels::CLUSTER_NAME) {
            affected.insert(Key::new(member.namespace(), cluster));
        }
    }
    Ok(clusters.into_iter().find(|cluster| affected.contains(&cluster.key())))
}

/// `owner` is the object's controller, if that is a Machine, MachineDeployment or MachinePool that exists.
fn is_needed(object: &Object, owner: Option<&Object>, cluster: &Object) -> bool {
    let kind = &object.resource;
    let owner_is_needed =
        || owner.is_some_and(|owner| !owner.is_deleting() && is_needed(owner, None, cluster));
    let is_member = object.body["spec"]["clusterName"] == cluster.name();
    if kind.is::<Secret>() {
        key_pair_of(object) == Some(cluster.name())
    } else if kind.is::<MachineDeployment>() {
        is_member && is_in_topology(object, labels::TOPOLOGY_DEPLOYMENT_NAME, "machineDeployments", cluster)
    } else if kind.is::<MachinePool>() {
        is_member && is_in_topology(object, labels::TOPOLOGY_POOL_NAME, "machinePools", cluster)
    } else if kind.is::<MachineSet>() {
        let is_standalone = owners::controller(object).is_none();
        is_member && object.body["spec"]["replicas"] != 0 && (is_standalone || owner_is_needed())
    } else if kind.is::<Machine>() {
        // Nothing would replace it.
        is_member && is_control_plane(object) && owners::controller(object).is_none()
    } else {
        let refers = |pointer| {
            cluster.field::<ContractRef>(pointer).is_some_and(|named| {
                named.api_group == kind.group && named.kind == kind.kind && named.name == object.name()
            })
        };
        refers("/spec/controlPlaneRef")
            || refers("/spec/infrastructureRef")
            || owner_is_needed()
            || owner.is_some_and(is_in_control_plane)
    }
}

/// Whether it is a control plane Machine that has not yet left etcd. Deleting its host directly would bypass the
/// checks of quorum.
fn is_in_control_plane(owner: &Object) -> bool {
    let mut annotations = owner.metadata.annotations.iter().flatten();
    owner.resource.is::<Machine>()
        && is_control_plane(owner)
        && (!owner.is_deleting() || annotations.any(|(key, _)| key.starts_with(PRE_TERMINATE_HOOK_PREFIX)))
}

/// False only for workers that were made from an entry that the user has since taken out of the topology.
fn is_in_topology(workers: &Object, label: &str, list: &str, cluster: &Object) -> bool {
    let topology = &cluster.body["spec"]["topology"];
    if !topology.is_object() {
        return true;
    }
    let Some(entry) = workers.label(label) else { return true };
    topology["workers"][list].as_array().into_iter().flatten().any(|listed| listed["name"] == entry)
}

/// The name of the Cluster whose key pair a Secret of this name would be.
fn key_pair_of(object: &Object) -> Option<&str> {
    if !object.resource.is::<Secret>() {
        return None;
    }
    Purpose::of_secret(object.name()).map(|(cluster, _)| cluster)
}

/// Those in the namespace, or only the named one.
async fn protected_clusters(
    namespace: &str,
    name: Option<&str>,
    server: &dyn Server,
) -> Result<Vec<Object>, ServerError> {
    match name {
        _ if namespace.is_empty() || name == Some("") => Ok(Vec::new()),
        Some(name) => {
            let cluster = get(Resource::of::<Cluster>(), &Key::new(namespace, name), server).await?;
            Ok(cluster.into_iter().filter(is_protected).collect())
        }
        None => {
            protected_among(Scope { namespace: Some(namespace.to_owned()), ..Scope::default() }, server).await
        }
    }
}

async fn protected_among(scope: Scope, server: &dyn Server) -> Result<Vec<Object>, ServerError> {
    let resource = Resource::of::<Cluster>();
    let listed = server.list_all(&resource, &scope).await?;
    let clusters: Vec<_> =
        listed.into_iter().map(|json| parse(resource.clone(), json)).collect::<Result<_, _>>()?;
    Ok(clusters.into_iter().filter(is_protected).collect())
}

fn is_protected(cluster: &Object) -> bool {
    cluster.annotation(DELETION_PROTECTION).is_some() && cluster.annotation(DELETE_FOR_MOVE).is_none()
}

async fn owner(object: &Object, server: &dyn Server) -> Result<Option<Object>, ServerError> {
    let Some(owner) = owners::controller(object) else { return Ok(None) };
    let kinds =
        [Resource::of::<Machine>(), Resource::of::<MachineDeployment>(), Resource::of::<MachinePool>()];
    match kinds.into_iter().find(|kind| kind.group == owners::group_of(&owner) && kind.kind == owner.kind) {
        Some(kind) => get(kind, &Key::new(object.namespace(), &owner.name), server).await,
        None => Ok(None),
    }
}

async fn get(resource: Resource, key: &Key, server: &dyn Server) -> Result<Option<Object>, ServerError> {
    server.get(&resource, key).await?.map(|json| parse(resource, json)).transpose()
}

fn parse(resource: Resource, json: Value) -> Result<Object, ServerError> {
    Object::from_json(resource, json).map_err(|error| ServerError::Unanswered(error.to_string()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Object {
        let json = json!({ "metadata": { "namespace": "ns", "name": name }, "spec": spec });
        Object::from_json(Resource::named(api_version, kind), json).unwrap()
    }

    fn member(kind: &str, replicas: u32) -> Object {
        object("cluster.x-k8s.io/v1beta2", kind, "w", json!({ "clusterName": "a", "replicas": replicas }))
    }

    fn labelled(mut object: Object, label: &str, value: &str) -> Object {
        object.set_label(label, value);
        object
    }

    fn cluster() -> Object {
        let spec = json!({
            "controlPlaneRef": { "apiGroup": "other.test", "kind": "Plane", "name": "p" },
            "infrastructureRef": { "apiGroup": "other.test", "kind": "Network", "name": "n" },
            "topology": { "workers": { "machineDeployments": [{ "name": "d" }], "machinePools": [{ "name": "p" }] } },
        });
        object("cluster.x-k8s.io/v1beta2", "Cluster", "a", spec)
    }

    #[test]
    fn a_cluster_needs_its_parts_its_key_pairs_and_its_groups_of_workers() {
        let theirs = |kind, name| object("other.test/v1", kind, name, json!({}));
        let secret = |name| object("v1", "Secret", name, Value::Null);
        for (object, wanted) in [
            (theirs("Plane", "p"), true),
            (theirs("Plane", "spare"), false),
            (theirs("Network", "n"), true),
            (theirs("NetworkTemplate", "n"), false),
            (secret("a-ca"), true),
            (secret("a-apiserver-etcd-client"), true),
            (secret("a-kubeconfig"), false),
            (secret("a-webhook-ca"), false),
            (member("MachineDeployment", 0), true),
            (labelled(member("MachineDeployment", 1), labels::TOPOLOGY_DEPLOYMENT_NAME, "d"), true),
            (labelled(member("MachineDeployment", 1), labels::TOPOLOGY_DEPLOYMENT_NAME, "removed"), false),
            (labelled(member("MachinePool", 1), labels::TOPOLOGY_POOL_NAME, "p"), true),
            (labelled(member("MachinePool", 1), labels::TOPOLOGY_POOL_NAME, "removed"), false),
            (member("MachineSet", 1), true),
            (member("MachineSet", 0), false),
            (member("Machine", 0), false),
            (labelled(member("Machine", 0), labels::CONTROL_PLANE, ""), true),
        ] {
            assert_eq!(is_needed(&object, None, &cluster()), wanted, "{}", json!(object));
        }
    }

    #[test]
    fn the_host_of_a_control_plane_machine_is_needed_until_that_machine_has_left_etcd() {
        let hook = keelwright_api::annotations::KCP_CLEANUP_HOOK;
        let [host, plane] = ["Host", "Plane"].map(|kind| object("other.test/v1", kind, "w", json!({})));
        let mut machine = labelled(member("Machine", 0), labels::CONTROL_PLANE, "");
        owners::set_controller(&mut machine, &plane);
        assert!(is_needed(&host, Some(&machine), &cluster()));
        machine.set_annotation(hook, "");
        machine.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        assert!(is_needed(&host, Some(&machine), &cluster()));
        machine.remove_annotation(hook);
        assert!(!is_needed(&host, Some(&machine), &cluster()));
    }

    #[test]
    fn what_a_needed_owner_controls_is_needed_until_that_owner_is_deleted() {
        let theirs = |kind| object("other.test/v1", kind, "w", json!({}));
        let control_plane_machine = labelled(member("Machine", 0), labels::CONTROL_PLANE, "");
        for (mut child, mut owner, wanted) in [
            (member("MachineSet", 1), member("MachineDeployment", 1), true),
            (theirs("Group"), member("MachinePool", 1), true),
            (theirs("Host"), control_plane_machine.clone(), true),
            (theirs("Host"), member("Machine", 0), false),
            (member("Machine", 0), member("MachinePool", 1), false),
            (control_plane_machine, theirs("Plane"), false),
        ] {
            owners::set_controller(&mut child, &owner);
            assert_eq!(is_needed(&child, Some(&owner), &cluster()), wanted, "{child:?} of {owner:?}");
            owner.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
            assert!(!is_needed(&child, Some(&owner), &cluster()) && !is_needed(&child, None, &cluster()));
        }
    }
}
