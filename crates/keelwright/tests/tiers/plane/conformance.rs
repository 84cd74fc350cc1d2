//! The API server in memory, on which the fault suite rests, against the real one: the same requests must
//! get the same answers.

use std::collections::BTreeMap;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::{KubeServer, Part, Preconditions, Scope, Server, ServerError, WatchEvent};
use keelwright_engine::Clock;
use keelwright_harness::TestPlane;
use keelwright_object::{Key, Resource};
use keelwright_simulator::MemoryServer;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

const PRELUDE: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties: {net: {type: object, properties: {a: {type: integer}, b: {type: integer}}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default}
";

/// Makes requests about the objects of one kind, and records the answers.
struct Script<'a> {
    server: &'a dyn Server,
    resource: Resource,
    transcript: Vec<String>,
    /// Numbers for UIDs and resource versions, so that it shows which of them are equal.
    aliases: BTreeMap<String, usize>,
}

fn key(name: &str) -> Key {
    Key::new("default", name)
}

fn metadata(metadata: Value) -> Value {
    json!({ "metadata": metadata })
}

impl Script<'_> {
    fn record(&mut self, request: &str, answer: Result<Value, ServerError>) -> Value {
        let shown = match &answer {
            Ok(object) => self.comparable(object.clone()).to_string(),
            Err(ServerError::Refused { code: code @ (404 | 429), message }) => format!("{code} {message}"),
            Err(ServerError::Refused { code, .. }) => code.to_string(),
            Err(error) => panic!("{request}: {error}"),
        };
        self.transcript.push(format!("{} {request}: {shown}", self.resource.kind));
        answer.unwrap_or_default()
    }

    fn comparable(&mut self, mut object: Value) -> Value {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return object };
        metadata.remove("managedFields");
        for (name, value) in metadata {
            if name.ends_with("Timestamp") {
                *value = "a time".into();
            } else if name == "uid" || name == "resourceVersion" {
                let next = self.aliases.len();
                *value = (*self.aliases.entry(value.to_string()).or_insert(next)).into();
            }
        }
        if self.resource.is::<Pod>() {
            // A real server fills in many defaults, on which no controller relies.
            object = json!([object["metadata"], object["status"]["phase"]]);
        }
        object
    }

    async fn create(&mut self, name: &str, mut object: Value) -> Value {
        let request = format!("create {name} {}", self.comparable(object.clone()));
        (object["apiVersion"], object["kind"]) =
            (json!(self.resource.api_version()), json!(self.resource.kind));
        (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!("default"), json!(name));
        self.record(&request, self.server.create(&self.resource, &object).await)
    }

    async fn get(&mut self, name: &str) -> Value {
        let answer = self.server.get(&self.resource, &key(name)).await;
        self.record(&format!("get {name}"), answer.map(Option::unwrap_or_default))
    }

    async fn patch(&mut self, name: &str, part: Part, patch: Value) -> Value {
        let request = format!("patch {name} {part:?} {}", self.comparable(patch.clone()));
        self.record(&request, self.server.patch(&self.resource, &key(name), part, &patch).await)
    }

    async fn apply(&mut self, name: &str, dry_run: bool, mut object: Value) -> Value {
        let request = format!("apply {name} dry_run={dry_run} {}", self.comparable(object.clone()));
        (object["apiVersion"], object["kind"]) =
            (json!(self.resource.api_version()), json!(self.resource.kind));
        (object["metadata"]["namespace"], object["metadata"]["name"]) = (json!("default"), json!(name));
        self.record(&request, self.server.apply(&self.resource, &key(name), &object, dry_run).await)
    }

    async fn delete(&mut self, name: &str, only_if: Value) {
        let only_if: Preconditions = serde_json::from_value(only_if).unwrap();
        let answer = self.server.delete(&self.resource, &key(name), &only_if).await;
        self.record(&format!("delete {name}"), answer.map(Option::unwrap_or_default));
    }

    async fn evict(&mut self, name: &str, uid: &Value) {
        let answer = self.server.evict(&key(name), uid.as_str().unwrap()).await;
        self.record(&format!("evict {name}"), answer.map(|()| Value::Null));
    }

    async fn list(&mut self, scope: &Scope) -> String {
        let page = self.server.list(&self.resource, scope, None).await.unwrap();
        page.items.into_iter().for_each(|item| drop(self.record(&format!("list {scope:?}"), Ok(item))));
        page.resource_version
    }

    /// Up to the first change to the object named `last`.
    async fn watch(&mut self, scope: &Scope, since: &str) {
        let mut changes = self.server.watch(&self.resource, scope, since).await.unwrap();
        loop {
            let (what, object) = match changes.next().await.unwrap().unwrap() {
                WatchEvent::Applied(object) => ("applied", object),
                WatchEvent::Deleted(object) => ("deleted", object),
                WatchEvent::Bookmark(_) => continue,
            };
            if self.record(&format!("watch {what}"), Ok(object))["metadata"]["name"] == "last" {
                return;
            }
        }
    }

    async fn writes(&mut self) {
        let sent = json!({
            "metadata": { "labels": {}, "finalizers": [], "uid": "mine", "generation": 7 },
            "spec": { "size": 1 },
            "status": { "ready": true },
        });
        let first = self.create("a", sent).await["metadata"].take();
        self.create("a", json!({})).await;
        self.create("Not_A_Name", json!({})).await;
        self.create("b", metadata(json!({ "resourceVersion": first["resourceVersion"] }))).await;
        self.create("b", metadata(json!({ "labels": { "long": "x".repeat(64) } }))).await;
        self.get("b").await;
        let patches = [
            json!({ "spec": { "size": 1 } }),
            json!({ "spec": { "size": 2, "empty": {} }, "status": { "ready": false } }),
            json!({ "status": { "ready": true }, "metadata": { "labels": { "a": "b" } } }),
            metadata(json!({ "labels": { "a": null }, "annotations": {}, "generation": 9 })),
            metadata(json!({ "resourceVersion": first["resourceVersion"] })),
            metadata(json!({ "uid": "another" })),
            json!({ "status": null }),
        ];
        for patch in patches {
            for part in [Part::Main, Part::Status] {
                self.patch("a", part, patch.clone()).await;
            }
        }
        self.patch("b", Part::Main, json!({ "spec": {} })).await;
        self.delete("a", json!({ "uid": "another" })).await;
        self.delete("a", json!({ "resourceVersion": first["resourceVersion"] })).await;
        self.delete("a", json!({ "uid": first["uid"] })).await;
        self.delete("a", json!({})).await;
    }

    async fn finalizers_and_scopes(&mut self) {
        let finalizers = |names: &[&str]| metadata(json!({ "finalizers": names }));
        let tier = |tier| metadata(json!({ "labels": { "tier": tier } }));
        let scopes = [
            Scope { namespace: Some("default".into()), ..Scope::default() },
            Scope { labels: Some("tier in (gold),!other".into()), ..Scope::default() },
            Scope { fields: Some("metadata.name!=b".into()), metadata_only: true, ..Scope::default() },
        ];
        let since = self.list(&scopes[0]).await;
        self.create("b", tier("gold")).await;
        self.patch("b", Part::Main, tier("silver")).await;
        self.patch("b", Part::Main, tier("gold")).await;
        self.create("c", finalizers(&["example.test/one", "example.test/two"])).await;
        self.delete("c", json!({})).await;
        self.delete("c", json!({})).await;
        self.patch("c", Part::Main, finalizers(&["example.test/three"])).await;
        self.patch("c", Part::Main, finalizers(&["example.test/two"])).await;
        self.patch("c", Part::Main, finalizers(&[])).await;
        self.get("c").await;
        self.create("last", tier("gold")).await;
        for scope in &scopes {
            self.watch(scope, &since).await;
            self.list(scope).await;
        }
    }

    async fn applies(&mut self) {
        let spec = |spec: Value| json!({ "spec": spec });
        let owned_by =
            |name: &str| json!({ "apiVersion": "v1", "kind": "Unknown", "name": name, "uid": name });
        let full = json!({
            "metadata": { "labels": { "ours": "a" }, "ownerReferences": [owned_by("first")] },
            "spec": { "size": 1, "count": 1, "disks": [1, 2], "net": { "a": 1 }, "gone": { "a": 1 } },
        });
        self.apply("x", true, full.clone()).await;
        self.get("x").await;
        self.apply("x", false, metadata(json!({ "uid": "another" }))).await;
        let first = self.apply("x", false, full.clone()).await["metadata"].take();
        self.apply("x", false, full.clone()).await;
        let theirs = json!({
            "metadata": { "labels": { "theirs": "b" }, "ownerReferences": [owned_by("first"), owned_by("second")] },
            "spec": { "size": 2, "count": 2, "net": { "b": 2 }, "zone": "a" },
        });
        self.patch("x", Part::Main, theirs).await;
        self.apply("x", false, metadata(json!({ "resourceVersion": first["resourceVersion"] }))).await;
        self.apply("x", false, metadata(json!({ "uid": "another" }))).await;
        self.apply("x", true, spec(json!({ "size": 9 }))).await;
        self.get("x").await;
        // This takes `size` back, leaves `count` to its new owner, and drops what was ours alone.
        self.apply("x", false, spec(json!({ "size": 1, "disks": [3] }))).await;
        self.apply("x", false, spec(json!({ "disks": [3] }))).await;
        self.apply("Not_A_Name", true, full).await;
    }

    async fn secrets(&mut self) {
        self.resource = Resource::of::<Secret>();
        self.create("a", json!({ "stringData": { "key": "value" } })).await;
        self.patch("a", Part::Main, json!({ "data": { "key": "b3RoZXI=" } })).await;
        self.patch("a", Part::Status, json!({ "status": {} })).await;
        self.delete("a", json!({})).await;
    }

    async fn evictions(&mut self) {
        let budgets = Resource::of::<PodDisruptionBudget>();
        let budget = json!({
            "metadata": { "namespace": "default", "name": "all" },
            "spec": { "minAvailable": 1, "selector": {} },
        });
        self.server.create(&budgets, &budget).await.unwrap();
        self.resource = Resource::of::<Pod>();
        let mut uids = Vec::new();
        for (name, node, ready) in
            [("a", "n", "True"), ("b", "n", "True"), ("c", "n", "False"), ("d", "", "")]
        {
            let spec = json!({ "nodeName": node, "containers": [{ "name": "a", "image": "a" }] });
            uids.push(self.create(name, json!({ "spec": spec })).await["metadata"]["uid"].take());
            if !ready.is_empty() {
                let status =
                    json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": ready }] });
                self.patch(name, Part::Status, json!({ "status": status })).await;
            }
        }
        let status = json!({ "observedGeneration": 1, "currentHealthy": 2, "desiredHealthy": 1, "disruptionsAllowed": 1 });
        self.server.patch(&budgets, &key("all"), Part::Status, &json!({ "status": status })).await.unwrap();
        self.evict("d", &json!("another")).await;
        for (name, uid) in
            ["a", "b", "c", "d", "a", "d"].into_iter().zip(uids.iter().chain([&uids[0], &uids[3]]))
        {
            self.evict(name, uid).await;
            self.get(name).await;
        }
        self.delete("b", json!({})).await;
    }
}

async fn transcript(server: &dyn Server) -> Vec<String> {
    let resource = Resource::named("example.test/v1", "Widget");
    let mut script = Script { server, resource, transcript: Vec::new(), aliases: BTreeMap::new() };
    script.writes().await;
    script.finalizers_and_scopes().await;
    script.applies().await;
    script.secrets().await;
    script.evictions().await;
    script.transcript
}

#[test]
fn the_server_in_memory_answers_as_the_real_one_does() {
    let plane = TestPlane::new();
    plane.keelwright("plane start --no-controllers").ok();
    plane.apply(PRELUDE);
    plane.kubectl("wait --for condition=Established crd/widgets.example.test").ok();

    let (real, simulated) = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let kubeconfig = Kubeconfig::read_from(plane.status().kubeconfig).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.default_retry = false;
        let real = KubeServer::new(config.try_into().unwrap());
        (transcript(&real).await, transcript(&MemoryServer::new("memory", Clock::System)).await)
    });
    let differences = real.iter().zip(&simulated).filter(|(real, simulated)| real != simulated);
    let differences: String = differences
        .map(|(real, simulated)| format!("\nreal:      {real}\nsimulated: {simulated}\n"))
        .collect();
    assert!(differences.is_empty(), "{differences}");
    assert_eq!(real.len(), simulated.len());
}
