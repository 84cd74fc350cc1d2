use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{Node, Pod};
use keelwright_object::{Key, Resource};
use keelwright_pki::{Authority, KeyAlgorithm};
use parking_lot::Mutex;
use serde_json::Value;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::*;

struct Reply {
    code: u16,
    retry_after: Option<u32>,
    body: String,
    /// How long the body stays open.
    lasts: Duration,
}

fn ok(body: impl ToString) -> Reply {
    Reply { code: 200, retry_after: None, body: body.to_string(), lasts: Duration::ZERO }
}

/// The second of each request, and its URL.
type Log = Arc<Mutex<Vec<(u64, String)>>>;

fn management(reply: impl Fn(&str) -> Reply + Send + 'static) -> (KubeServer, Log) {
    let (log, start) = (Log::default(), Instant::now());
    let requests = log.clone();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let url = request.uri().to_string();
        let Reply { code, retry_after, body, lasts } = reply(&url);
        requests.lock().push((start.elapsed().as_secs(), url));
        let end = stream::once(sleep(lasts)).map(|()| Bytes::new());
        let frames =
            stream::iter([Bytes::from(body)]).chain(end).map(|data| Ok::<_, Infallible>(Frame::data(data)));
        let mut response = Response::builder().status(code).body(StreamBody::new(frames)).unwrap();
        response.headers_mut().extend(retry_after.map(|seconds| (http::header::RETRY_AFTER, seconds.into())));
        async { Ok::<_, Infallible>(response) }
    });
    (KubeServer::new(kube::Client::new(service, "default")), log)
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_goes_on_from_its_bookmark_and_a_dead_one_fails_within_45_seconds() {
    let (server, log) = management(|url| {
        if url.contains("resourceVersion=1&timeoutSeconds=30") {
            let bookmark =
                json!({ "type": "BOOKMARK", "object": { "metadata": { "resourceVersion": "7" } } });
            Reply { lasts: Duration::from_secs(30), ..ok(format!("{bookmark}\n")) }
        } else {
            Reply { lasts: Duration::from_hours(1), ..ok("") }
        }
    });
    let start = Instant::now();
    let mut changes = server.watch(&Resource::of::<Node>(), &Scope::default(), "1").await.unwrap();
    assert!(matches!(changes.next().await, Some(Ok(WatchEvent::Bookmark(_)))));
    assert!(matches!(changes.next().await, Some(Err(ServerError::Unanswered(_)))));
    let (second, url) = log.lock()[1].clone();
    assert!(url.contains("resourceVersion=7"), "{url}");
    assert_eq!((second, start.elapsed().as_secs()), (30, 70));
}

#[tokio::test(start_paused = true)]
async fn retry_after_delays_requests_of_that_sort_and_a_disruption_budget_delays_none() {
    let (server, log) = management(|_| Reply { code: 429, retry_after: Some(8), ..ok("{}") });
    let (nodes, pods, all) = (Resource::of::<Node>(), Resource::of::<Pod>(), Scope::default());
    server.list(&nodes, &all, None).await.unwrap_err();
    server.list(&pods, &all, None).await.unwrap_err();
    for name in ["a", "b"] {
        server.evict(&Key::new("ns", name), "uid").await.unwrap_err();
    }
    assert!(server.watch(&nodes, &all, "1").await.is_err());
    let seconds = log.lock().iter().map(|(second, _)| *second).collect::<Vec<_>>();
    assert!(matches!(seconds[..], [0, 0, 0, 0, 8..=12]), "{seconds:?}");
}

#[tokio::test(start_paused = true)]
async fn a_whole_list_waits_for_a_cache_that_is_being_filled_but_not_for_ever() {
    for (seconds, is_served) in [(3, true), (600, false)] {
        let filled = Instant::now() + Duration::from_secs(seconds);
        let (server, _) = management(move |_| {
            let list = ok(r#"{"items":[]}"#);
            if Instant::now() < filled { Reply { code: 429, retry_after: Some(1), ..list } } else { list }
        });
        assert_eq!(server.list_all(&Resource::of::<Node>(), &Scope::default()).await.is_ok(), is_served);
    }
}

/// Resumes no watch, and writes down what it is told.
struct Journal(Arc<Mutex<Vec<String>>>);

impl reflector::Sink for Journal {
    type List = Vec<Value>;

    const LONGEST_STALENESS: Duration = Duration::ZERO;
    const SLOWEST_RETRY: Duration = Duration::from_secs(1);

    fn add_page(&self, list: &mut Vec<Value>, objects: Vec<Value>) -> Result<(), ServerError> {
        list.extend(objects);
        Ok(())
    }

    async fn listed(&self, list: Vec<Value>, version: &str) {
        self.0.lock().push(format!("listed {} at {version}", list.len()));
    }

    async fn applied(&self, _: Value) -> Result<(), ServerError> {
        self.0.lock().push("applied".into());
        Ok(())
    }

    async fn deleted(&self, _: Value) -> Result<(), ServerError> {
        self.0.lock().push("deleted".into());
        Ok(())
    }

    async fn failed(&self, failure: reflector::Failure) {
        self.0.lock().push(if failure.is_of_list { "list failed" } else { "watch failed" }.into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_allows_no_staleness_gets_a_whole_list_after_every_failure() {
    let recovers = Instant::now() + Duration::from_secs(10);
    let (server, log) = management(move |url| match url {
        _ if Instant::now() < recovers => Reply { code: 503, ..ok("{}") },
        _ if url.contains("watch=true") => {
            Reply { lasts: Duration::from_secs(30), ..ok("{\"type\":\"DELETED\",\"object\":{}}\n") }
        }
        _ if url.contains("continue=more") => {
            ok(json!({ "metadata": { "resourceVersion": "9" }, "items": [{}] }))
        }
        _ => ok(json!({ "metadata": { "continue": "more" }, "items": [{}] })),
    });
    let told = Arc::<Mutex<Vec<String>>>::default();
    let reflector = reflector::Reflector {
        server: Arc::new(server),
        resource: Resource::of::<Node>(),
        scope: Scope::default(),
        sink: Journal(told.clone()),
    };
    tokio::time::timeout(Duration::from_secs(12), reflector.run(Some("5".into()))).await.unwrap_err();

    told.lock().dedup();
    assert_eq!(*told.lock(), ["watch failed", "list failed", "listed 2 at 9", "deleted"]);
    assert!(log.lock()[0].1.contains("resourceVersion=5"));
}

#[tokio::test]
async fn an_object_too_deep_to_parse_fails_no_list_watch_or_read() {
    let deep = format!(r#"{{"metadata":{{"name":"deep"}},"spec":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    let (server, _) = management(move |url| match url {
        _ if url.contains("watch=true") => ok(format!("{{\"type\":\"ADDED\",\"object\":{deep}}}\n")),
        _ if url.ends_with("/deep") => ok(&deep),
        _ => ok(format!(r#"{{"items":[{deep},{{}}]}}"#)),
    });
    let (nodes, all) = (Resource::of::<Node>(), Scope::default());
    let read = server.get(&nodes, &Key::new("", "deep")).await.unwrap().unwrap();
    assert_eq!(server.list_all(&nodes, &all).await.unwrap(), [read.clone(), json!({})]);
    let change = server.watch(&nodes, &all, "1").await.unwrap().next().await;
    assert!(matches!(change, Some(Ok(WatchEvent::Applied(watched))) if watched == read));
}

/// The URL of a server on loopback that answers every request with this object.
async fn serving(object: Value) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let body = Bytes::from(object.to_string());
            let service = hyper::service::service_fn(move |_| {
                std::future::ready(Ok::<_, Infallible>(Response::new(Full::new(body.clone()))))
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
        }
    });
    url
}

#[tokio::test]
async fn only_the_cluster_that_we_run_in_is_reached_at_the_in_cluster_address() {
    let kubeconfig = |url: &str, authority: &Authority| {
        let pair = authority.key_pair();
        keelwright_pki::kubeconfig("demo", url, &pair.certificate, "admin", pair).to_string()
    };
    let [ours, other] = [(); 2]
        .map(|()| Authority::generate("ca", KeyAlgorithm::EcdsaP256, Duration::from_hours(1)).unwrap());
    for (case, authority, is_published, uid, route) in [
        ("a balancer that does not lead back", &ours, true, None, "in-cluster"),
        ("a cluster that kubeadm did not make", &ours, false, Some("self"), "in-cluster"),
        ("another cluster with the same authority", &ours, false, Some("other"), "endpoint"),
        ("another cluster that does not answer", &ours, false, None, "endpoint"),
        ("another authority", &other, true, Some("self"), "endpoint"),
    ] {
        let endpoint = serving(json!({ "route": "endpoint", "metadata": { "uid": uid } })).await;
        let published = kubeconfig(if is_published { &endpoint } else { "http://127.0.0.1:1" }, &ours);
        let data = json!({ "kubeconfig": published });
        let service =
            serving(json!({ "route": "in-cluster", "metadata": { "uid": "self" }, "data": data })).await;
        let pod = kube::config::Kubeconfig::from_yaml(&kubeconfig(&service, &ours)).unwrap();
        let pod = kube::Config::from_custom_kubeconfig(pod, &Default::default()).await.unwrap();

        let client =
            connector::connect(kubeconfig(&endpoint, authority).as_bytes(), Some(pod)).await.unwrap();
        let answer = client.get(&Resource::of::<Node>(), &Key::new("", "a")).await.unwrap().unwrap();
        assert_eq!(answer["route"], route, "{case}");
    }
}
