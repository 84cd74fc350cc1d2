//! What an installation still lacks. Each answer completes "waiting for".

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::registration::NAME;
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::READY;
use keelwright_api::labels;
use keelwright_client::Scope;
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_object::{ApiObject, Key, Object, Resource};
use serde_json::{Value, json};

use crate::manifests::{NAME_LABEL, namespaced};
use crate::{Error, Installation, Target};

// Kubernetes' own condition types.
const ESTABLISHED: &str = "Established";
const REPLICA_FAILURE: &str = "ReplicaFailure";
const POD_SCHEDULED: &str = "PodScheduled";

impl Target {
    pub(crate) async fn pods(&self) -> Result<Vec<Object>, Error> {
        let namespace = Some(SYSTEM_NAMESPACE.into());
        let labels = Some(format!("{NAME_LABEL}={NAME}"));
        self.list(&Resource::of::<Pod>(), &Scope { namespace, labels, ..Scope::default() }).await
    }

    pub(crate) async fn pending_pods(&self) -> Result<Option<String>, Error> {
        Ok(match self.get(&Resource::of::<Deployment>(), &Key::new(SYSTEM_NAMESPACE, NAME)).await? {
            Some(deployment) => rollout(&deployment, &self.pods().await?),
            None => Some("the Deployment, which someone has deleted".into()),
        })
    }

    pub(crate) async fn pending_crds(&self, wanted: &[Object]) -> Result<Option<String>, Error> {
        for crd in wanted.iter().filter(|object| object.resource.is::<CustomResourceDefinition>()) {
            if self.find(crd).await?.is_none_or(|live| condition(&live, ESTABLISHED, "True").is_none()) {
                return Ok(Some(format!("{crd:?} to be established")));
            }
        }
        Ok(None)
    }

    pub(crate) async fn pending_webhooks(&self) -> Result<Option<String>, Error> {
        // The defaults and the validation of a Machine pass through both webhook configurations.
        let machine = namespaced::<Machine>(json!({ "spec": {
            "clusterName": NAME,
            "bootstrap": { "dataSecretName": NAME },
            "infrastructureRef": { "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevMachine", "name": NAME },
        } }));
        Ok(match self.dry_run(&machine).await {
            Ok(stored) if stored.label(labels::CLUSTER_NAME).is_some() => None,
            Ok(_) => Some("the API server to call the webhooks".into()),
            Err(error) => Some(format!("the webhooks to answer a dry run: {error}")),
        })
    }

    pub(crate) async fn pending_leaders(&self, installation: &Installation) -> Result<Option<String>, Error> {
        for (group, lease) in installation.groups.iter().zip(installation.leases()) {
            if !self.is_held(&lease).await? {
                return Ok(Some(format!("a leader of the {group} controllers")));
            }
        }
        Ok(None)
    }

    pub(crate) async fn is_held(&self, lease: &str) -> Result<bool, Error> {
        let lease = self.get(&Resource::of::<Lease>(), &Key::new(SYSTEM_NAMESPACE, lease)).await?;
        Ok(lease
            .and_then(|lease| lease.field::<String>("/spec/holderIdentity"))
            .is_some_and(|holder| !holder.is_empty()))
    }
}

fn rollout(deployment: &Object, pods: &[Object]) -> Option<String> {
    let count = |pointer: &str| deployment.field::<i64>(pointer).unwrap_or(0);
    if Some(count("/status/observedGeneration")) < deployment.metadata.generation {
        return Some("Kubernetes to act on the Deployment".into());
    }
    let wanted = count("/spec/replicas");
    let counts =
        ["replicas", "updatedReplicas", "availableReplicas"].map(|name| count(&format!("/status/{name}")));
    if counts == [wanted; 3] {
        return None;
    }
    let refusal =
        condition(deployment, REPLICA_FAILURE, "True").map(|found| text(&found["message"]).to_owned());
    let unready = pods.iter().filter(|pod| !pod.is_deleting() && condition(pod, READY, "True").is_none());
    let details =
        refusal.into_iter().chain(unready.map(|pod| format!("{} {}", pod.name(), why_not_ready(pod))));
    Some(details.fold(format!("{wanted} ready, up-to-date pods"), |all, detail| format!("{all}\n  {detail}")))
}

/// Why a pod is not ready.
fn why_not_ready(pod: &Object) -> String {
    let container = &pod.body["status"]["containerStatuses"][0];
    let waiting = &container["state"]["waiting"];
    let ended = &container["lastState"]["terminated"];
    if let Some(unscheduled) = condition(pod, POD_SCHEDULED, "False") {
        format!("has no node: {}", text(&unscheduled["message"]))
    } else if ended.is_object() {
        let last_line = text(&ended["message"]).lines().next_back().unwrap_or(text(&ended["reason"]));
        format!("has exited with status {}: {last_line}", ended["exitCode"])
    } else if text(&waiting["reason"]).contains("Image") {
        let image = text(&container["image"]);
        format!("cannot get the image {image}; put it where the nodes can pull it, and name it with --image")
    } else if waiting["message"].is_string() {
        format!("cannot start: {}", text(&waiting["message"]))
    } else {
        "is starting".into()
    }
}

fn condition<'a>(object: &'a Object, type_: &str, status: &str) -> Option<&'a Value> {
    let mut conditions = object.body["status"]["conditions"].as_array()?.iter();
    conditions.find(|condition| condition["type"] == type_ && condition["status"] == status)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awaited(observed: i64, [replicas, updated, available]: [i64; 3], pod_status: Value) -> Option<String> {
        let mut deployment = namespaced::<Deployment>(json!({ "spec": { "replicas": 2 }, "status": {
            "observedGeneration": observed, "replicas": replicas, "updatedReplicas": updated, "availableReplicas": available,
        } }));
        deployment.metadata.generation = Some(2);
        rollout(&deployment, &[namespaced::<Pod>(json!({ "status": pod_status }))])
    }

    #[test]
    fn the_old_pods_do_not_pass_for_the_new() {
        assert_eq!(awaited(2, [2, 2, 2], Value::Null), None);
        for (observed, counts) in [(1, [2, 2, 2]), (2, [2, 0, 2]), (2, [3, 2, 2]), (2, [2, 2, 1])] {
            assert!(awaited(observed, counts, Value::Null).is_some(), "{observed} {counts:?}");
        }
    }

    #[test]
    fn a_pod_that_is_not_ready_is_named_with_the_cause() {
        let container = |status: Value| json!({ "containerStatuses": [status] });
        let crash = json!({ "terminated": { "exitCode": 1, "message": "starting\nerror: no route\n" } });
        for (status, cause) in [
            (
                json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "message": "full" }] }),
                "has no node: full",
            ),
            (container(json!({ "lastState": crash })), "has exited with status 1: error: no route"),
            (
                container(json!({ "image": "a:1", "state": { "waiting": { "reason": "ErrImagePull" } } })),
                "cannot get the image a:1",
            ),
            (container(json!({ "state": { "waiting": { "reason": "ContainerCreating" } } })), "is starting"),
        ] {
            let awaited = awaited(2, [2, 2, 1], status).unwrap();
            assert!(awaited.contains(&format!("\n  keelwright {cause}")), "{awaited}");
        }
    }
}
