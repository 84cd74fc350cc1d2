//! Stands between the controllers and the services, records the requests, and strikes those that a test picks.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use http::HeaderMap;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// Each look starts kubectl, which would take the cores from the lab.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1500);
/// A deletion waits five minutes for a create that is in doubt.
const PATIENCE: Duration = Duration::from_mins(8);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// It keeps no connection, since the services close idle ones at any moment.
static CLIENT: LazyLock<reqwest::Client> =
    LazyLock::new(|| reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap());

/// The lab's services, with their ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Service {
    Keystone = 15000,
    Neutron = 15001,
    Glance = 15002,
    Nova = 15004,
    Octavia = 15005,
    Cinder = 15006,
}

impl Service {
    const ALL: [Self; 6] =
        [Self::Keystone, Self::Neutron, Self::Glance, Self::Nova, Self::Octavia, Self::Cinder];

    pub(super) fn url(self) -> String {
        format!("http://127.0.0.1:{}", self as u16)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Request {
    pub(super) method: String,
    pub(super) service: Service,
    /// With the query.
    pub(super) path: String,
    pub(super) body: Value,
}

#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: String,
}

impl Request {
    pub(super) fn new(method: &str, service: Service, path: &str, body: Value) -> Self {
        Self { method: method.into(), service, path: path.into(), body }
    }

    /// Asking for a token changes nothing in a project.
    pub(super) fn is_mutating(&self) -> bool {
        !matches!(&*self.method, "GET" | "HEAD") && self.service != Service::Keystone
    }

    /// The same for each attempt at one change.
    pub(super) fn intent(&self) -> String {
        let mut request = self.clone();
        for fields in request.body.as_object_mut().into_iter().flat_map(|body| body.values_mut()) {
            if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("keelwright-attempt");
            }
        }
        format!("{request:?}")
    }

    pub(super) fn send(&self, headers: &[(&'static str, &str)]) -> Reply {
        let pairs = [&[("content-type", "application/json")], headers].concat().into_iter();
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        RUNTIME.block_on(self.carry_out(headers.collect()))
    }

    async fn carry_out(&self, headers: HeaderMap) -> Reply {
        let url = format!("{}{}", self.service.url(), self.path);
        let body = if self.body.is_null() { String::new() } else { self.body.to_string() };
        let request = CLIENT.request(self.method.parse().unwrap(), url).headers(end_to_end(headers));
        let response = request.body(body).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), end_to_end(response.headers().clone()));
        Reply { status, headers, body: response.text().await.unwrap() }
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [HOST, CONTENT_LENGTH, CONNECTION, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}

pub(super) enum Fate {
    Passes,
    /// The service never sees it.
    IsAnswered(Reply),
    /// The service carries it out, and the connection breaks.
    LosesReply,
}

impl Fate {
    pub(super) fn fails(status: u16) -> Self {
        Self::IsAnswered(Reply { status, body: "injected failure".into(), ..Reply::default() })
    }
}

type Judge = Box<dyn FnMut(&Request) -> Fate + Send>;

#[derive(Default)]
struct Record {
    judge: Option<Judge>,
    requests: Vec<Request>,
}

/// One port, with a path for each service. The addresses in answers, such as the catalog, lead back to it.
#[derive(Clone)]
pub(super) struct Proxy {
    port: u16,
    record: Arc<Mutex<Record>>,
}

impl Proxy {
    pub(super) fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), record: Arc::default() };
        RUNTIME.spawn(proxy.clone().serve(listener));
        proxy
    }

    pub(super) fn url(&self, service: Service) -> String {
        format!("http://127.0.0.1:{}/{service:?}", self.port)
    }

    /// From now on, `judge` decides about each request, one at a time.
    pub(super) fn strike(&self, judge: impl FnMut(&Request) -> Fate + Send + 'static) {
        self.record.lock().unwrap().judge = Some(Box::new(judge));
    }

    /// The mutating requests so far, whatever their fate.
    pub(super) fn mutations(&self) -> Vec<Request> {
        self.record.lock().unwrap().requests.iter().filter(|request| request.is_mutating()).cloned().collect()
    }

    /// Waits until `is_done`. The lab is slow, so patience starts afresh with each new mutating request.
    #[track_caller]
    pub(super) fn follow(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        let (mut so_far, mut since) = (0, Instant::now());
        while !is_done() {
            let progress = BTreeSet::from_iter(self.mutations().iter().map(Request::intent)).len();
            if progress > so_far {
                (so_far, since) = (progress, Instant::now());
            }
            assert!(since.elapsed() < PATIENCE, "gave up waiting for {what}");
            std::thread::sleep(BETWEEN_LOOKS);
        }
    }

    /// Sends a request as the controllers do. Returns the status, unless the connection broke.
    pub(super) fn send(&self, request: &Request, token: &str) -> Option<u16> {
        let url = format!("{}{}", self.url(request.service), request.path);
        let sending = CLIENT.request(request.method.parse().unwrap(), url).body(request.body.to_string());
        let sending = sending.header("content-type", "application/json").header("x-auth-token", token);
        RUNTIME.block_on(async { Some(sending.send().await.ok()?.status().as_u16()) })
    }

    async fn serve(self, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let proxy = self.clone();
            // A task of its own carries a request to its end even if the sender dies.
            let service = hyper::service::service_fn(move |request| {
                let answer = tokio::spawn(proxy.clone().answer(request));
                async { answer.await.unwrap() }
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
            );
        }
    }

    async fn answer(self, request: http::Request<Incoming>) -> Result<http::Response<String>, &'static str> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(|_| "the sender went away")?.to_bytes();
        let target = head.uri.to_string();
        let route = |service| Some((service, target.strip_prefix(&format!("/{service:?}"))?));
        let (service, path) = Service::ALL.into_iter().find_map(route).unwrap();
        let request = Request::new(
            head.method.as_str(),
            service,
            path,
            serde_json::from_slice(&body).unwrap_or_default(),
        );
        let fate = tokio::task::block_in_place(|| {
            let mut record = self.record.lock().unwrap();
            record.requests.push(request.clone());
            record.judge.as_mut().map_or(Fate::Passes, |judge| judge(&request))
        });
        let reply = match fate {
            Fate::IsAnswered(reply) => reply,
            Fate::Passes => request.carry_out(head.headers).await,
            Fate::LosesReply => {
                request.carry_out(head.headers).await;
                return Err("injected loss of the reply");
            }
        };
        let lead_here = |body: String, service: Service| body.replace(&service.url(), &self.url(service));
        let mut response = http::Response::new(Service::ALL.into_iter().fold(reply.body, lead_here));
        (*response.status_mut(), *response.headers_mut()) = (reply.status.try_into().unwrap(), reply.headers);
        Ok(response)
    }
}
