//! The engine's own client against the front. The plane tier does the same with kubectl.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::{
    Connector, KubeConnector, Part, Preconditions, Scope, Server, ServerError, WatchEvent,
};
use keelwright_etcd::MemberListRequest;
use keelwright_object::{Key, Resource};
use keelwright_pki::Authority;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::cluster::tests::{authority, client_of, cluster, etcd, powered_off, web_budget, web_pod};

struct Served {
    cluster: SimulatedCluster,
    authority: Authority,
    port: u16,
    _front: Front,
}

impl Served {
    fn new() -> Self {
        let (cluster, authority) = (cluster(&["cp1", "w1"]), authority());
        cluster.trust(Service::Api, authority.key_pair()).unwrap();
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        Self { _front: Front::on(listener, cluster.clone()).unwrap(), cluster, authority, port }
    }

    async fn client_from(&self, issuer: &Authority) -> Arc<dyn Server> {
        connect(&self.kubeconfig(self.port, issuer)).await
    }

    fn kubeconfig(&self, port: u16, issuer: &Authority) -> Value {
        let (url, ca) = (format!("https://127.0.0.1:{port}"), &self.authority.key_pair().certificate);
        keelwright_pki::kubeconfig("test", &url, ca, "admin", &client_of(issuer))
    }

    async fn relayed_client(&self) -> (Relay, Arc<dyn Server>) {
        let relay = Relay::to(self.port).await;
        let client = connect(&self.kubeconfig(relay.port, &self.authority)).await;
        (relay, client)
    }

    async fn client(&self) -> Arc<dyn Server> {
        self.client_from(&self.authority).await
    }
}

async fn connect(kubeconfig: &Value) -> Arc<dyn Server> {
    KubeConnector.connect(kubeconfig.to_string().as_bytes()).await.unwrap()
}

/// Passes connections on to a port. Each has a switch, which makes it fall silent without closing.
struct Relay {
    port: u16,
    switches: Arc<parking_lot::Mutex<Vec<CancellationToken>>>,
}

impl Relay {
    async fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), switches: Arc::default() };
        let switches = relay.switches.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let switch = CancellationToken::new();
                switches.lock().push(switch.clone());
                tokio::spawn(async move {
                    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await.unwrap();
                    if switch
                        .run_until_cancelled(tokio::io::copy_bidirectional(&mut near, &mut far))
                        .await
                        .is_none()
                    {
                        std::future::pending::<()>().await;
                    }
                });
            }
        });
        relay
    }
}

#[tokio::test]
async fn a_few_watches_share_one_connection_and_many_do_not_crowd_out_requests() {
    let served = Served::new();
    let ((relay, client), nodes, all) =
        (served.relayed_client().await, Resource::of::<Node>(), Scope::default());
    let version = client.list(&nodes, &all, None).await.unwrap().resource_version;
    let mut watches = Vec::new();
    for count in [8, 0, 8, MAX_STREAMS as usize + 1] {
        watches.truncate(count);
        assert_eq!(relay.switches.lock().len(), 1, "before {count} watches");
        while watches.len() < count {
            watches.push(client.watch(&nodes, &all, &version).await.unwrap());
        }
        assert_eq!(client.ping().await, Ok(()));
    }
    assert_eq!(client.delete(&nodes, &Key::new("", "w1"), &Preconditions::default()).await, Ok(None));
    for watch in &mut watches {
        assert!(matches!(watch.next().await, Some(Ok(WatchEvent::Deleted(_)))));
    }
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_replaced() {
    let served = Served::new();
    let ((relay, client), nodes, all) =
        (served.relayed_client().await, Resource::of::<Node>(), Scope::default());
    let version = client.list(&nodes, &all, None).await.unwrap().resource_version;
    let mut changes = client.watch(&nodes, &all, &version).await.unwrap();

    relay.switches.lock()[0].cancel();
    tokio::time::pause();
    // The watch's own lifetime would end it without an error.
    assert!(matches!(changes.next().await, Some(Err(ServerError::Unanswered(_)))));
    tokio::time::resume();
    assert_eq!(client.ping().await, Ok(()));
    assert_eq!(relay.switches.lock().len(), 2);
}

#[tokio::test]
async fn a_kind_that_is_only_stored_reads_back() {
    let served = Served::new();
    let client = served.client().await;
    for (api_version, kind, namespace) in
        [("v1", "ServiceAccount", "default"), ("storage.k8s.io/v1", "StorageClass", "")]
    {
        let resource = Resource::named(api_version, kind);
        let object = json!({ "metadata": { "name": "a", "namespace": namespace }, "anything": 1 });
        client.create(&resource, &object).await.unwrap();
        assert_eq!(client.get(&resource, &Key::new(namespace, "a")).await.unwrap().unwrap()["anything"], 1);
    }
}

#[tokio::test]
async fn the_server_must_have_the_name_that_the_kubeconfig_asks_for() {
    let served = Served::new();
    let mut kubeconfig = served.kubeconfig(served.port, &served.authority);
    for (name, is_accepted) in [("kubernetes", true), ("another", false)] {
        kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = name.into();
        assert_eq!(connect(&kubeconfig).await.ping().await.is_ok(), is_accepted, "{name}");
    }
}

#[tokio::test]
async fn only_clients_of_the_clusters_authority_get_an_answer() {
    let served = Served::new();
    assert_eq!(served.client().await.ping().await, Ok(()));
    assert!(matches!(served.client_from(&authority()).await.ping().await, Err(ServerError::Unanswered(_))));
}

#[tokio::test]
async fn a_watch_follows_a_list_and_breaks_when_the_cluster_goes_down() {
    let served = Served::new();
    let (client, nodes, worker) = (served.client().await, Resource::of::<Node>(), Key::new("", "w1"));
    let workers = Scope { labels: Some("!node-role.kubernetes.io/control-plane".into()), ..Scope::default() };
    let page = client.list(&nodes, &workers, None).await.unwrap();
    assert_eq!(page.items, [client.get(&nodes, &worker).await.unwrap().unwrap()]);

    let cordon = json!({ "spec": { "unschedulable": true } });
    let cordoned = client.patch(&nodes, &worker, Part::Main, &cordon).await.unwrap();
    let mut changes = client.watch(&nodes, &workers, &page.resource_version).await.unwrap();
    assert!(matches!(changes.next().await, Some(Ok(WatchEvent::Applied(node))) if node == cordoned));
    assert_eq!(client.delete(&nodes, &worker, &Preconditions::default()).await, Ok(None));
    assert!(matches!(changes.next().await, Some(Ok(WatchEvent::Deleted(_)))));

    served.cluster.put_host(powered_off("cp1"));
    assert!(!matches!(changes.next().await, Some(Ok(_))));
    assert!(client.ping().await.is_err());
}

#[tokio::test]
async fn a_budget_refuses_an_eviction_with_code_429() {
    let served = Served::new();
    let client = served.client().await;
    let pod = client.create(&Resource::of::<Pod>(), &web_pod("a")).await.unwrap();
    client.create(&Resource::of::<PodDisruptionBudget>(), &web_budget()).await.unwrap();
    let refusal = client.evict(&Key::new("default", "a"), pod["metadata"]["uid"].as_str().unwrap()).await;
    assert!(matches!(refusal, Err(ServerError::Refused { code: 429, .. })), "{refusal:?}");
}

#[tokio::test]
async fn etcd_is_reached_through_a_port_forward() {
    let (served, etcd_authority) = (Served::new(), authority());
    served.cluster.trust(Service::Etcd, etcd_authority.key_pair()).unwrap();
    let mut etcd = etcd(&*served.client().await, "cp1", &etcd_authority).await;
    assert_eq!(etcd.call(&MemberListRequest::default()).await.unwrap().members[0].name, "cp1");
}

#[tokio::test]
async fn an_object_that_is_too_large_is_refused() {
    let served = Served::new();
    let object =
        json!({ "metadata": { "namespace": "default", "name": "a" }, "data": { "a": "a".repeat(2 << 20) } });
    let refusal = served.client().await.create(&Resource::of::<ConfigMap>(), &object).await;
    assert!(matches!(refusal, Err(ServerError::Refused { code: 413, .. })));
}
