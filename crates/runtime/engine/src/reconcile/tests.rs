use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::cluster::{Cluster, MachineDeployment};
use keelwright_api::condition_types::WAITING;
use keelwright_client::KubeConnector;
use parking_lot::Mutex;
use serde_json::json;
use tracing::span::{Attributes, Id, Record};

use super::*;
use crate::fake_server::{FakeServer, refusal, sleep_seconds};
use crate::{Clock, Effects, Engine};

/// Labels the Node that the Cluster's label `target` names, and counts its MachineDeployments.
struct Labeller;

impl Controller for Labeller {
    type Object = Cluster;
    type Observed = (Option<Node>, usize);
    type Action = Infallible;

    const FINALIZER: Option<&'static str> = Some("test");

    async fn observe(&self, cluster: &Cluster, _: &Context, view: &View) -> Result<Self::Observed, Error> {
        let deployments = view.in_cluster::<MachineDeployment>("ns", cluster.name()).await?;
        Ok((view.get("ns", cluster.label("target").unwrap_or_default()).await?, deployments.len()))
    }

    fn plan(cluster: &Cluster, (node, deployments): &Self::Observed, context: &Context) -> Plan<Cluster> {
        let mut plan = Plan::new(cluster, context);
        if let Some(node) = node {
            plan.update(node, |node| node.set_label("seen", "yes"));
        }
        plan.object.set_label("deployments", deployments.to_string());
        if cluster.is_deleting() {
            plan.release();
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

async fn run_on(server: &FakeServer) {
    let clock = Clock::simulated(Timestamp::UNIX_EPOCH);
    let mut engine = Engine::with(Arc::new(server.clone()), Arc::new(KubeConnector), clock);
    engine.register(Labeller);
    tokio::spawn(engine.run());
    sleep_seconds(10).await;
}

fn set_target(server: &FakeServer, target: &str) {
    server.put::<Cluster>("demo", json!({ "metadata": { "labels": { "target": target } }, "spec": {} }));
}

fn waiting(server: &FakeServer) -> String {
    let cluster = server.stored::<Cluster>("demo");
    let mut conditions = cluster["status"]["conditions"].as_array().into_iter().flatten();
    let waiting = conditions.find(|condition| condition["type"] == WAITING);
    waiting.and_then(|waiting| waiting["message"].as_str()).unwrap_or_default().to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_whose_target_cannot_be_read_holds_up_only_plans_that_need_it() {
    let server = FakeServer::default();
    for name in ["broken", "sound"] {
        server.put::<Node>(name, json!({}));
    }
    set_target(&server, "broken");
    server.fail("patch Node", refusal(500, "the webhook is down"));
    server.fail("get Node", refusal(500, "conversion is down"));
    run_on(&server).await;
    assert_eq!(waiting(&server), "cannot read Node ns/broken: conversion is down");
    assert_eq!(server.count("patch Node"), 1);

    server.recover();
    server.fail("get Node", refusal(500, "conversion is down"));
    let reads = server.count("get Node");
    set_target(&server, "sound");
    sleep_seconds(2).await;
    assert_eq!(server.stored::<Node>("sound")["metadata"]["labels"]["seen"], "yes");
    assert_eq!((waiting(&server).as_str(), server.count("get Node")), ("", reads));

    server.recover();
    set_target(&server, "broken");
    sleep_seconds(2).await;
    assert_eq!(server.stored::<Node>("broken")["metadata"]["labels"]["seen"], "yes");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_parsed_is_still_counted_and_can_be_deleted() {
    let server = FakeServer::default();
    let mut spec = json!(MachineDeployment::new("odd", Default::default()).spec);
    json_patch::merge(
        &mut spec,
        &json!({ "clusterName": "demo", "rollout": { "after": "9999-12-31T23:59:59Z" } }),
    );
    server.put::<MachineDeployment>("odd", json!({ "spec": spec }));
    set_target(&server, "nothing");
    run_on(&server).await;
    assert_eq!(server.stored::<Cluster>("demo")["metadata"]["labels"]["deployments"], "1");

    server.put::<Cluster>("demo", json!({ "spec": { "controlPlaneEndpoint": { "port": 1_u64 << 40 } } }));
    sleep_seconds(2).await;
    assert!(
        waiting(&server).contains("is malformed: spec.controlPlaneEndpoint.port: "),
        "{}",
        waiting(&server)
    );
    server.put::<Cluster>("demo", json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }));
    sleep_seconds(2).await;
    assert_eq!(server.stored::<Cluster>("demo")["metadata"]["finalizers"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_reference_at_an_old_api_version_is_renewed_once_though_the_planner_does_not_adopt() {
    let server = FakeServer::default();
    let owner = |version: &str| {
        let api_version = format!("cluster.x-k8s.io/{version}");
        json!([{ "apiVersion": api_version, "kind": "Cluster", "name": "demo", "uid": "demo", "controller": true }])
    };
    let metadata = json!({ "labels": { "seen": "yes" }, "ownerReferences": owner("v1alpha3") });
    server.put::<Node>("a", json!({ "metadata": metadata }));
    set_target(&server, "a");
    run_on(&server).await;
    assert_eq!(server.stored::<Node>("a")["metadata"]["ownerReferences"], owner("v1beta2"));
    assert_eq!(server.count("patch Node"), 1);
}

/// The warnings of every test in this process.
struct Warnings(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() == tracing::Level::WARN
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            self.0.lock().push(format!("{value:?}"));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test(start_paused = true)]
async fn a_404_that_repeats_is_logged_and_named() {
    let warnings = Arc::<Mutex<Vec<String>>>::default();
    tracing::subscriber::set_global_default(Warnings(warnings.clone())).unwrap();
    for (requests, message) in
        [("patch Node", "namespace one not found"), ("patch", "namespace two not found")]
    {
        let server = FakeServer::default();
        server.put::<Node>("a", json!({}));
        set_target(&server, "a");
        server.fail(requests, refusal(404, message));
        run_on(&server).await;
        assert!(warnings.lock().iter().any(|warning| warning.ends_with(message)), "{message}");
        assert_eq!(waiting(&server).ends_with(message), requests == "patch Node");
    }
}
