use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::{Preconditions, Scope, Server, ServerError};
use keelwright_etcd::{
    AlarmRequest, Client, MemberListRequest, MemberRemoveRequest, MoveLeaderRequest, StatusRequest,
};
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use serde_json::Value;
use tokio_rustls::TlsConnector;

use super::*;
use crate::json::{self, is_deleting, is_ready};

const DAY: Duration = Duration::from_hours(24);

pub(crate) fn authority() -> Authority {
    Authority::generate("test", KeyAlgorithm::EcdsaP256, DAY).unwrap()
}

pub(crate) fn client_of(authority: &Authority) -> KeyPair {
    let algorithm = KeyAlgorithm::EcdsaP256;
    let leaf = Leaf {
        common_name: "admin",
        organizations: &[],
        hosts: &[],
        usage: Usage::Client,
        algorithm,
        validity: DAY,
    };
    authority.issue(&leaf).unwrap()
}

/// Of the control plane if its name starts with `cp`.
pub(crate) fn host(name: &str) -> Host {
    let is_control_plane = name.starts_with("cp");
    Host {
        identity: format!("id-{name}"),
        name: name.into(),
        provider_id: format!("test:///{name}"),
        version: "v1.34.3".into(),
        is_control_plane,
        stage: if is_control_plane { Stage::ApiServer } else { Stage::Node },
        is_powered: true,
        defect: None,
    }
}

pub(crate) fn powered_off(name: &str) -> Host {
    Host { is_powered: false, ..host(name) }
}

pub(crate) fn cluster(names: &[&str]) -> SimulatedCluster {
    let cluster = SimulatedCluster::new("test", Clock::System);
    names.iter().for_each(|name| cluster.put_host(host(name)));
    cluster
}

pub(crate) fn web_pod(name: &str) -> Value {
    json!({
        "metadata": { "namespace": "default", "name": name, "labels": { "app": "web" } },
        "spec": { "containers": [{ "name": "web" }] },
    })
}

pub(crate) fn web_budget() -> Value {
    json!({
        "metadata": { "namespace": "default", "name": "web" },
        "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "web" } } },
    })
}

pub(crate) async fn etcd(server: &dyn Server, node: &str, authority: &Authority) -> Client {
    let tunnel = server.port_forward(&Key::new("kube-system", format!("etcd-{node}")), 2379).await.unwrap();
    let config =
        keelwright_pki::client_config(&authority.key_pair().certificate, Some(&client_of(authority)));
    let tls = TlsConnector::from(Arc::new(config.unwrap())).connect("localhost".try_into().unwrap(), tunnel);
    Client::over(tls.await.unwrap()).await.unwrap()
}

fn pod(cluster: &SimulatedCluster, namespace: &str, name: &str) -> Option<Value> {
    cluster.api().get_now(&Resource::of::<Pod>(), &Key::new(namespace, name))
}

async fn evict(cluster: &SimulatedCluster, name: &str) -> Result<(), ServerError> {
    let pod = pod(cluster, "default", name).unwrap();
    cluster.evict(&json::key(&pod), json::text(&pod, "/metadata/uid")).await
}

#[tokio::test]
async fn a_cluster_answers_while_an_api_server_runs_and_etcd_has_a_quorum() {
    let cluster = cluster(&[]);
    cluster.put_host(Host { stage: Stage::Etcd, ..host("cp1") });
    assert!(cluster.ping().await.is_err());
    ["cp1", "cp2", "cp3"].into_iter().for_each(|name| cluster.put_host(host(name)));
    cluster.put_host(powered_off("cp1"));
    assert_eq!(cluster.ping().await, Ok(()));

    let mut changes =
        cluster.watch(&Resource::of::<PodDisruptionBudget>(), &Scope::default(), "").await.unwrap();
    cluster.remove_host("id-cp2");
    assert!(matches!(cluster.ping().await, Err(ServerError::Unanswered(_))));
    assert!(changes.next().await.is_none());
    cluster.put_host(host("cp1"));
    assert_eq!(cluster.ping().await, Ok(()));
}

#[tokio::test]
async fn a_request_hangs_until_the_network_is_back() {
    let cluster = cluster(&["cp1"]);
    cluster.set_network(Network::Hangs);
    let mut ping = cluster.ping();
    assert_eq!((&mut ping).now_or_never(), None);
    cluster.set_network(Network::Works);
    assert_eq!(ping.await, Ok(()));
}

#[tokio::test]
async fn pods_are_spread_and_evicted_until_their_budget_is_spent() {
    let cluster = cluster(&["cp1", "w1", "w2"]);
    cluster.create(&Resource::of::<PodDisruptionBudget>(), &web_budget()).await.unwrap();
    for (name, node) in [("a", "w1"), ("b", "w2"), ("c", "w1")] {
        cluster.create(&Resource::of::<Pod>(), &web_pod(name)).await.unwrap();
        assert_eq!(pod(&cluster, "default", name).unwrap()["spec"]["nodeName"], node);
    }
    for name in ["a", "b"] {
        assert_eq!((evict(&cluster, name).await, pod(&cluster, "default", name)), (Ok(()), None));
    }
    assert!(matches!(evict(&cluster, "c").await, Err(ServerError::Refused { code: 429, .. })));
}

#[tokio::test]
async fn a_pod_that_fits_nowhere_says_so_until_a_node_comes() {
    let cluster = cluster(&["cp1", "w1"]);
    let cases = [
        ("a", "cpu", "3.9"),
        ("b", "cpu", "100m"),
        ("c", "memory", "16Gi"),
        ("d", "cpu", "1m"),
        ("e", "memory", "1k"),
    ];
    let reasons = || {
        cases.map(|(name, ..)| {
            pod(&cluster, "default", name).unwrap()["status"]["conditions"][0]["reason"].take()
        })
    };
    for (name, resource, amount) in cases {
        let mut pod = web_pod(name);
        pod["spec"]["containers"][0]["resources"] = json!({ "requests": { resource: amount } });
        cluster.create(&Resource::of::<Pod>(), &pod).await.unwrap();
    }
    assert_eq!(json!(reasons()), json!([null, null, null, "Unschedulable", "Unschedulable"]));
    cluster.put_host(host("w2"));
    assert_eq!(reasons(), [const { Value::Null }; 5]);
}

#[tokio::test]
async fn an_evicted_pod_that_a_finalizer_keeps_has_ended_and_says_why() {
    let (cluster, mut kept) = (cluster(&["cp1", "w1"]), web_pod("a"));
    kept["metadata"]["finalizers"] = json!(["example.test/keep"]);
    cluster.create(&Resource::of::<Pod>(), &kept).await.unwrap();
    evict(&cluster, "a").await.unwrap();
    let status = pod(&cluster, "default", "a").unwrap()["status"].take();
    assert_eq!([&status["phase"], &status["conditions"][3]["type"]], ["Succeeded", "DisruptionTarget"]);
}

#[tokio::test]
async fn a_pod_on_an_unreachable_node_stays_until_the_node_is_deleted() {
    let cluster = cluster(&["cp1", "w1"]);
    cluster.create(&Resource::of::<Pod>(), &web_pod("a")).await.unwrap();
    cluster.remove_host("id-w1");
    evict(&cluster, "a").await.unwrap();
    let stuck = pod(&cluster, "default", "a").unwrap();
    assert!(is_deleting(&stuck) && !is_ready(&stuck));

    cluster.delete(&Resource::of::<Node>(), &Key::new("", "w1"), &Preconditions::default()).await.unwrap();
    assert_eq!(pod(&cluster, "default", "a"), None);
}

#[tokio::test]
async fn an_object_that_controllers_could_not_read_is_refused() {
    let cluster = cluster(&["cp1"]);
    let cases = [
        (json!({ "spec": { "containers": [{ "name": "a", "imag": "b" }] } }), "spec.containers[0].imag"),
        (json!({ "spec": { "nodeName": 1 } }), "expected a string"),
        (json!({ "metadata": { "namespace": "other" } }), "does not exist"),
    ];
    for (mistake, cause) in cases {
        let mut pod = web_pod("a");
        json_patch::merge(&mut pod, &mistake);
        let refusal = cluster.create(&Resource::of::<Pod>(), &pod).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test(start_paused = true)]
async fn etcd_moves_its_leader_and_removes_members_while_the_quorum_holds() {
    let (cluster, authority) = (cluster(&["cp1", "cp2", "cp3"]), authority());
    cluster.trust(Service::Etcd, authority.key_pair()).unwrap();
    let (mut first, mut second) =
        (etcd(&cluster, "cp1", &authority).await, etcd(&cluster, "cp2", &authority).await);
    let members = first.call(&MemberListRequest { linearizable: true }).await.unwrap().members;
    let [one, two, three] =
        ["cp1", "cp2", "cp3"].map(|name| members.iter().find(|m| m.name == name).unwrap().id);

    let refusal = second.call(&MoveLeaderRequest { target_id: two }).await.unwrap_err();
    assert!(refusal.to_string().contains("not leader"), "{refusal}");
    first.call(&MoveLeaderRequest { target_id: two }).await.unwrap();
    assert_eq!(first.call(&StatusRequest {}).await.unwrap().leader, two);

    cluster.put_host(powered_off("cp3"));
    let refusal = second.call(&MemberRemoveRequest { id: one }).await.unwrap_err();
    assert!(refusal.to_string().contains("unhealthy cluster"), "{refusal}");
    for id in [three, one] {
        second.call(&MemberRemoveRequest { id }).await.unwrap();
    }
    cluster.put_host(host("cp3"));
    assert_eq!(cluster.etcd_members(), [EtcdMember { name: "cp2".into(), is_alive: true, is_leader: true }]);
    assert!(first.call(&StatusRequest {}).await.is_err());
    assert!(!is_ready(&pod(&cluster, "kube-system", "etcd-cp1").unwrap()));

    cluster.put_host(Host { defect: Some(Defect::EtcdFull), ..host("cp2") });
    assert_eq!(second.call(&AlarmRequest {}).await.unwrap().alarms[0].member_id, two);
}
