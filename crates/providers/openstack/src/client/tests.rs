//! The client against a scripted server on loopback, for the answers that real services rarely give.

mod profiles;

use std::convert::Infallible;

use hyper::Response;
use hyper_util::rt::TokioIo;
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::entities::Network;

const PASSWORD: &str = "correct-horse";

struct MockCloud {
    url: String,
    /// The target and the token of each request.
    seen: Arc<Mutex<Vec<String>>>,
}

fn reply(status: u16, body: Value) -> Response<String> {
    Response::builder().status(status).body(body.to_string()).unwrap()
}

impl MockCloud {
    /// `script` gets each request's target and token. Where it has no answer, Keystone gives the next token.
    async fn start(
        tls: Option<TlsAcceptor>,
        script: impl Fn(&str) -> Option<Response<String>> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let mock = Self { url: url.clone(), seen: Arc::default() };
        let (seen, script) = (mock.seen.clone(), Arc::new(script));
        let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
            let token = request.headers().get("x-auth-token").map_or("", |token| token.to_str().unwrap());
            let line = format!("{} {token}", request.uri());
            seen.lock().push(line.clone());
            let issued = seen.lock().iter().filter(|line| line.contains("tokens")).count();
            std::future::ready(Ok::<_, Infallible>(
                script(&line).unwrap_or_else(|| token_reply(&url, issued)),
            ))
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (service, http) = (service.clone(), hyper::server::conn::http1::Builder::new());
                match &tls {
                    None => drop(tokio::spawn(http.serve_connection(TokioIo::new(stream), service))),
                    Some(tls) => {
                        if let Ok(stream) = tls.accept(stream).await {
                            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
                        }
                    }
                }
            }
        });
        mock
    }

    async fn neutron(script: impl Fn(&str) -> Response<String> + Send + Sync + 'static) -> (Self, Cloud) {
        let mock = Self::start(None, move |line| (!line.contains("tokens")).then(|| script(line))).await;
        let cloud = mock.cloud("region_name: one", None);
        (mock, cloud)
    }

    fn cloud(&self, settings: &str, authority: Option<&str>) -> Cloud {
        let auth = json!({ "auth_url": self.url, "user_id": "u", "password": PASSWORD, "project_id": "p" });
        let file = format!("clouds: {{c: {{auth: {auth}, {settings}}}}}");
        Cloud::new(Profile::parse(file.as_bytes(), "c", None, authority.map(str::as_bytes)).unwrap(), None)
            .unwrap()
    }

    fn requests(&self) -> Vec<String> {
        self.seen.lock().clone()
    }
}

fn token_reply(url: &str, serial: usize) -> Response<String> {
    let endpoints = [("one", "public"), ("one", "internal"), ("two", "public")].map(|(region, interface)| {
        json!({ "region_id": region, "interface": interface, "url": format!("{url}/{region}-{interface}") })
    });
    let token = json!({
        "project": { "id": "p" },
        "issued_at": "2001-01-01T00:00:00.000000Z",
        "expires_at": "2001-01-01T01:00:00.000000Z",
        "catalog": [{ "type": "network", "endpoints": endpoints }],
    });
    let mut response = reply(201, json!({ "token": token }));
    response.headers_mut().insert("x-subject-token", serial.into());
    response
}

fn page(ids: &[&str], next: Option<&str>) -> Response<String> {
    let link = |id| json!([{ "rel": "next", "href": format!("http://127.0.0.1:1/elsewhere?marker={id}") }]);
    let networks: Vec<_> = ids.iter().map(|id| json!({ "id": id })).collect();
    reply(200, json!({ "networks": networks, "networks_links": next.map(link) }))
}

async fn ids(cloud: &Cloud) -> Result<Vec<String>, String> {
    let networks = cloud.list::<Network>(&[("name", "a&b")]).await.map_err(|error| error.to_string())?;
    Ok(networks.into_iter().map(|network| network.id).collect())
}

/// Time is stopped only in between requests, since it would otherwise run on to their deadlines.
async fn advance_clock(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn pages_are_followed_on_our_own_endpoint_with_our_filters_up_to_an_empty_one() {
    let (mock, cloud) = MockCloud::neutron(|line| match line {
        _ if line.contains("marker=b") => page(&["c"], Some("c")),
        _ if line.contains("marker=c") => page(&[], None),
        _ => page(&["a", "b"], Some("b")),
    })
    .await;
    assert_eq!(ids(&cloud).await.unwrap(), ["a", "b", "c"]);
    assert_eq!(mock.requests()[3], "/one-public/v2.0/networks?name=a%26b&marker=c 1");
}

#[tokio::test]
async fn an_answer_that_is_not_the_whole_list_is_never_taken_for_an_empty_one() {
    let redirect =
        || Response::builder().status(302).header("location", "/other").body(String::new()).unwrap();
    type Answer = fn() -> Response<String>;
    let answers: [(Answer, &str); 6] = [
        (|| page(&["a"], Some("a")), "changed while it was read"),
        (|| reply(200, json!({})), "is missing"),
        (|| reply(404, json!({ "NeutronError": { "message": "No such marker." } })), "404: No such marker"),
        (|| Response::new("<html>".into()), "not a JSON object"),
        (|| Response::new(" ".repeat((transport::MOST_MEBIBYTES << 20) + 1)), "larger than 16 MiB"),
        (redirect, "302"),
    ];
    for (answer, cause) in answers {
        let error = ids(&MockCloud::neutron(move |_| answer()).await.1).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_token_is_reused_renewed_before_it_expires_and_replaced_when_revoked() {
    let (mock, cloud) =
        MockCloud::neutron(|line| if line.ends_with(" 2") { reply(401, json!({})) } else { page(&[], None) })
            .await;
    for seconds in [0, 600, 2700] {
        advance_clock(seconds).await;
        ids(&cloud).await.unwrap();
    }
    let tokens: Vec<_> =
        mock.requests().iter().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect();
    assert_eq!(tokens, ["", "1", "1", "", "2", "", "3"]);
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_a_minute_and_never_repeated_in_an_error() {
    let echo = json!({ "error": { "message": format!("Invalid input: {{'password': '{PASSWORD}'}}") } });
    let mock = MockCloud::start(None, move |_| Some(reply(401, echo.clone()))).await;
    let cloud = mock.cloud("", None);
    for (seconds, attempts) in [(0, 1), (0, 1), (61, 2)] {
        advance_clock(seconds).await;
        let error = ids(&cloud).await.unwrap_err();
        assert!(error.starts_with("Keystone answered 401") && !error.contains("horse"), "{error}");
        assert_eq!(mock.requests().len(), attempts);
    }
}

#[tokio::test]
async fn nothing_is_sent_to_a_service_until_its_retry_after_has_passed() {
    let busy = || Response::builder().status(429).header("retry-after", "600").body(String::new()).unwrap();
    let (mock, cloud) = MockCloud::neutron(move |_| busy()).await;
    for (seconds, sent) in [(0, 1), (300, 1), (301, 2)] {
        advance_clock(seconds).await;
        assert_eq!(ids(&cloud).await.unwrap_err(), "Neutron answered 429: Too Many Requests");
        assert_eq!(mock.requests().len() - 1, sent);
    }
    let now = "2026-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(transport::delay("Thu, 01 Jan 2026 00:02:00 GMT", now), Some(Duration::from_mins(2)));
}

#[tokio::test]
async fn only_a_request_that_reached_its_service_and_was_not_refused_is_unconfirmed() {
    let create = Request::create_child::<Network>("network", json!({}));
    let is_unconfirmed =
        async |cloud: &Cloud| cloud.send(&create).await.unwrap_err().may_have_taken_effect(Service::Network);
    for (status, expected) in
        [(500, true), (502, true), (504, true), (400, false), (409, false), (429, false)]
    {
        let (_, cloud) = MockCloud::neutron(move |_| reply(status, json!({}))).await;
        assert_eq!(is_unconfirmed(&cloud).await, expected, "{status}");
    }
    let busy = || Response::builder().status(503).header("retry-after", "600").body(String::new()).unwrap();
    let (_, cloud) = MockCloud::neutron(move |_| busy()).await;
    assert_eq!(
        [is_unconfirmed(&cloud).await, is_unconfirmed(&cloud).await],
        [true, false],
        "the second is not sent"
    );
    let without_keystone = MockCloud::start(None, |_| Some(reply(500, json!({})))).await;
    assert!(!is_unconfirmed(&without_keystone.cloud("", None)).await);
}

#[tokio::test]
async fn the_region_and_interface_choose_the_endpoint_and_are_never_guessed() {
    let (mock, _) = MockCloud::neutron(|_| page(&[], None)).await;
    for (settings, prefix) in
        [("region_name: two", "/two-public/"), ("interface: internal", "/one-internal/")]
    {
        ids(&mock.cloud(settings, None)).await.unwrap();
        assert!(mock.requests().pop().unwrap().starts_with(prefix));
    }
    for (settings, cause) in [("", "regions one, two"), ("region_name: three", "Neutron in region \"three\"")]
    {
        assert!(ids(&mock.cloud(settings, None)).await.unwrap_err().contains(cause));
    }
}

#[tokio::test]
async fn an_id_stays_one_segment_of_the_path() {
    let (mock, cloud) = MockCloud::neutron(|_| reply(404, json!({}))).await;
    assert!(cloud.get::<Network>("../ports?x").await.unwrap().is_none());
    assert!(cloud.get::<Network>("..").await.is_err() && cloud.get::<Network>("").await.is_err());
    assert_eq!(mock.requests()[1..], ["/one-public/v2.0/networks/..%2Fports%3Fx 1"]);
}

#[tokio::test]
async fn a_cloud_is_trusted_by_the_authority_that_the_secret_names() {
    let (algorithm, validity) = (KeyAlgorithm::EcdsaP256, Duration::from_hours(1));
    let [ours, another] =
        ["ours", "another"].map(|name| Authority::generate(name, algorithm, validity).unwrap());
    let leaf = Leaf {
        common_name: "cloud",
        organizations: &[],
        hosts: &["127.0.0.1"],
        usage: Usage::Server,
        algorithm,
        validity,
    };
    let config = keelwright_pki::server_config(&ours.issue(&leaf).unwrap(), None).unwrap();
    let mock = MockCloud::start(Some(Arc::new(config).into()), |_| None).await;
    for (settings, authority, is_trusted) in [
        ("region_name: one", Some(&ours), true),
        ("region_name: one", Some(&another), false),
        ("region_name: one", None, false),
        ("region_name: one, verify: false", None, true),
    ] {
        let cloud =
            mock.cloud(settings, authority.map(|authority| authority.key_pair().certificate.as_str()));
        assert_eq!(cloud.scope().await.is_ok(), is_trusted, "{settings}");
    }
}
