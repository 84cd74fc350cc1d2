//! What planner tables cannot show: that a deletion reads the right objects, and that they wake it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::labels;
use keelwright_client::{Connector, KubeconfigError, Part, Preconditions, Server};
use keelwright_engine::{Clock, Engine};
use keelwright_object::{Key, Kind, Resource};
use keelwright_simulator::{Deletion, MemoryServer};
use serde_json::{Value, json};

use crate::machine::fixture::healthy_node;
use crate::samples::{at, condition, reference};

struct Direct(MemoryServer);

#[async_trait]
impl Connector for Direct {
    async fn connect(&self, _: &[u8]) -> Result<Arc<dyn Server>, KubeconfigError> {
        Ok(Arc::new(self.0.clone()))
    }
}

fn key(text: &str) -> Key {
    text.split_once('/').map_or(Key::new("", text), |(namespace, name)| Key::new(namespace, name))
}

fn put(server: &MemoryServer, resource: &Resource, name: &str, mut json: Value) {
    let key = key(name);
    json["metadata"]["name"] = key.name.as_str().into();
    json["metadata"]["namespace"] = json!(Some(&key.namespace).filter(|namespace| !namespace.is_empty()));
    server.create_now(resource, &json).unwrap();
    if !json["status"].is_null() {
        server.patch_now(resource, &key, Part::Status, &json!({ "status": json["status"] })).unwrap();
    }
}

fn add<K: Kind>(server: &MemoryServer, name: &str, json: Value) {
    put(server, &Resource::of::<K>(), name, json);
}

fn delete<K: Kind>(server: &MemoryServer, name: &str) {
    server.delete_now(&Resource::of::<K>(), &key(name), &Preconditions::default()).unwrap();
}

/// Under the paused clock, time moves only once every task is idle. It is too short for any timer of ours.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

async fn blocker(management: &MemoryServer) -> String {
    settle().await;
    let machine: Machine =
        serde_json::from_value(management.get_now(&Resource::of::<Machine>(), &key("ns/m")).unwrap())
            .unwrap();
    machine
        .status
        .unwrap()
        .conditions
        .get("Waiting")
        .map(|waiting| waiting.message.clone())
        .unwrap_or_default()
}

fn add_worker(management: &MemoryServer, host: &Resource) {
    let contract = json!({ "metadata": { "labels": { labels::CONTRACT_V1BETA2: "v1" } } });
    add::<CustomResourceDefinition>(management, "hosts.provider.test", contract);
    add::<Cluster>(management, "ns/demo", json!({ "spec": { "paused": false } }));
    add::<Secret>(management, "ns/demo-kubeconfig", json!({ "data": { "value": "eA==" } }));
    let status = json!({ "initialization": { "provisioned": true } });
    put(management, host, "ns/a", json!({ "spec": { "providerID": "test://1" }, "status": status }));
    let spec = json!({ "clusterName": "demo", "bootstrap": { "dataSecretName": "data" }, "infrastructureRef": reference("Host") });
    add::<Machine>(management, "ns/m", json!({ "spec": spec }));
}

fn add_pod(workload: &MemoryServer, name: &str, node: &str) {
    let status = json!({ "phase": "Running", "conditions": [condition("Ready", "True", "")] });
    let spec = json!({ "nodeName": node, "containers": [] });
    add::<Pod>(workload, name, json!({ "spec": spec, "status": status }));
}

#[tokio::test(start_paused = true)]
async fn each_wait_of_a_deletion_ends_as_soon_as_its_blocker_goes() {
    let clock = Clock::simulated(at(0));
    let management = MemoryServer::new("m", clock);
    let workload = MemoryServer::new("w", clock);
    let host = Resource::named("provider.test/v1", "Host");
    add_worker(&management, &host);
    let mut engine = Engine::with(Arc::new(management.clone()), Arc::new(Direct(workload.clone())), clock);
    crate::register(&mut engine);
    tokio::spawn(engine.run());
    // Without a Node, its status is interim.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(blocker(&management).await, "No Node has the provider ID test://1 yet");

    let node = json!(healthy_node("n"));
    add::<Node>(&workload, "n", json!({ "spec": node["spec"], "status": node["status"] }));
    assert_eq!(blocker(&management).await, "");

    add_pod(&workload, "shop/here", "n");
    add_pod(&workload, "shop/elsewhere", "other");
    let status =
        json!({ "observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 2, "desiredHealthy": 2 });
    add::<PodDisruptionBudget>(
        &workload,
        "shop/all",
        json!({ "spec": { "selector": {} }, "status": status }),
    );
    add::<PersistentVolume>(
        &workload,
        "v",
        json!({ "spec": { "claimRef": { "namespace": "shop", "name": "data" } } }),
    );
    let spec = json!({ "attacher": "disk", "nodeName": "n", "source": { "persistentVolumeName": "v" } });
    add::<VolumeAttachment>(&workload, "v-n", json!({ "spec": spec, "status": { "attached": true } }));
    delete::<Machine>(&management, "ns/m");
    assert_eq!(
        blocker(&management).await,
        "Pod shop/here cannot be evicted until PodDisruptionBudget shop/all allows a disruption"
    );

    let allowance = json!({ "status": { "disruptionsAllowed": 1 } });
    workload
        .patch_now(&Resource::of::<PodDisruptionBudget>(), &key("shop/all"), Part::Status, &allowance)
        .unwrap();
    assert_eq!(blocker(&management).await, "Pod shop/here must terminate first");

    let at_once = Deletion { grace_seconds: Some(0), ..Deletion::default() };
    workload.delete_with(&Resource::of::<Pod>(), &key("shop/here"), &at_once).unwrap();
    assert_eq!(
        blocker(&management).await,
        "PersistentVolumeClaim shop/data must be detached from Node n first"
    );

    delete::<VolumeAttachment>(&workload, "v-n");
    settle().await;
    let left = [
        management.objects(&Resource::of::<Machine>()),
        management.objects(&host),
        workload.objects(&Resource::of::<Node>()),
    ];
    assert_eq!(json!(left), json!([[], [], []]));
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_crd_is_missing_does_not_count_as_gone() {
    let clock = Clock::simulated(at(0));
    let management = MemoryServer::new("m", clock);
    let workload = MemoryServer::new("w", clock);
    add_worker(&management, &Resource::named("provider.test/v1", "Host"));
    let node = json!(healthy_node("n"));
    add::<Node>(&workload, "n", json!({ "spec": node["spec"], "status": node["status"] }));
    let mut engine = Engine::with(Arc::new(management.clone()), Arc::new(Direct(workload.clone())), clock);
    crate::register(&mut engine);
    tokio::spawn(engine.run());
    tokio::time::sleep(Duration::from_secs(2)).await;

    delete::<CustomResourceDefinition>(&management, "hosts.provider.test");
    delete::<Machine>(&management, "ns/m");
    tokio::time::sleep(Duration::from_hours(1)).await;
    assert!(blocker(&management).await.contains("no installed provider serves Host"));
    assert_eq!(workload.objects(&Resource::of::<Node>()).len(), 1);
}
