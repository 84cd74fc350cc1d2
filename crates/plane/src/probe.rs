//! Proofs that a child does its job. Each fails with the reason why it does not yet.

use std::io;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::POLL;
use crate::credentials::{self, CA, ETCD_CA, ETCD_CLIENT, SUPERVISOR};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::ports::{self, Ports};
use crate::role::Role;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAUSE: Duration = Duration::from_secs(5);
const MAX_REASON_CHARS: usize = 500;

/// The name of the objects that probes use.
const NAME: &str = "keelwright-probe";
const MACHINES: &str = "apis/cluster.x-k8s.io/v1beta2/namespaces/kube-system/machines";
const CONFIG_MAPS: &str = "api/v1/namespaces/kube-system/configmaps";

type Verdict<T = ()> = std::result::Result<T, String>;

pub(crate) struct Probes {
    etcd: reqwest::Client,
    api: reqwest::Client,
    ports: Ports,
}

impl Probes {
    pub(crate) fn new(home: &Home, ports: Ports) -> Result<Self> {
        Ok(Self { etcd: client(home, ETCD_CA, ETCD_CLIENT)?, api: client(home, CA, SUPERVISOR)?, ports })
    }

    /// Returns once the child works. Until then it reports each reason why not.
    pub(crate) async fn until_ready(&self, role: Role, report: impl Fn(String)) {
        match role {
            Role::Etcd => retry(async || self.etcd_is_healthy().await, &report).await,
            Role::ApiServer => retry(async || self.api_server_is_ready().await, &report).await,
            Role::Controllers => retry(async || self.webhooks_answer().await, &report).await,
            Role::ControllerManager => {
                retry(async || self.leave_garbage().await, &report).await;
                retry(async || self.garbage_is_gone().await, &report).await;
            }
        }
    }

    async fn etcd_is_healthy(&self) -> Verdict {
        succeed(self.etcd.get(format!("{}/health", ports::url(self.ports.etcd)))).await.map(drop)
    }

    async fn api_server_is_ready(&self) -> Verdict {
        succeed(self.api.get(self.url("readyz"))).await.map(drop)
    }

    /// The webhooks are registered after the CRDs are established, so a defaulted Machine proves both.
    ///
    /// This applies rather than creates, because the API server holds back creates of a new kind for two seconds.
    pub(crate) async fn webhooks_answer(&self) -> Verdict {
        let machine = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Machine",
            "metadata": {"name": NAME},
            "spec": {
                "clusterName": NAME,
                "bootstrap": {"dataSecretName": NAME},
                "infrastructureRef": {"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "DevMachine", "name": NAME},
            },
        });
        let answer = succeed(self.apply(MACHINES, "&dryRun=All", &machine)).await?;
        let answer: Value = serde_json::from_str(&answer).map_err(|error| error.to_string())?;
        match answer.pointer("/metadata/labels/cluster.x-k8s.io~1cluster-name") {
            Some(_) => Ok(()),
            None => Err("no webhook sets the defaults of a Machine".into()),
        }
    }

    async fn leave_garbage(&self) -> Verdict {
        let absent_owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": NAME});
        let garbage = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "ownerReferences": [absent_owner]},
        });
        succeed(self.apply(CONFIG_MAPS, "", &garbage)).await.map(drop)
    }

    async fn garbage_is_gone(&self) -> Verdict {
        match send(self.api.get(self.url(&format!("{CONFIG_MAPS}/{NAME}")))).await? {
            (StatusCode::NOT_FOUND, _) => Ok(()),
            _ => Err("the garbage collector has not begun".into()),
        }
    }

    fn apply(&self, collection: &str, options: &str, object: &Value) -> RequestBuilder {
        let url = self.url(&format!("{collection}/{NAME}?fieldManager={NAME}{options}"));
        self.api.patch(url).header(CONTENT_TYPE, "application/apply-patch+yaml").body(object.to_string())
    }

    fn url(&self, path: &str) -> String {
        format!("{}/{path}", ports::url(self.ports.api_server))
    }
}

fn client(home: &Home, authority: &str, identity: &str) -> Result<reqwest::Client> {
    let (authority, identity) = (credentials::load(home, authority)?, credentials::load(home, identity)?);
    reqwest::Client::builder()
        .tls_backend_preconfigured(keelwright_pki::client_config(&authority.certificate, Some(&identity))?)
        .no_proxy()
        .timeout(REQUEST_TIMEOUT)
        .build()
        .map_err(|error| Error::system("make an HTTPS client")(io::Error::other(error)))
}

/// Pauses for a small share of the time so far: success is seen at once, and lasting failure costs little.
async fn retry(probe: impl AsyncFn() -> Verdict, report: &impl Fn(String)) {
    let began = Instant::now();
    while let Err(reason) = probe().await {
        report(reason);
        sleep((began.elapsed() / 30).clamp(POLL, MAX_PAUSE)).await;
    }
}

async fn send(request: RequestBuilder) -> Verdict<(StatusCode, String)> {
    let exchange = async {
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    };
    exchange.await.map_err(|error: reqwest::Error| Error::describe(&error.without_url()))
}

async fn succeed(request: RequestBuilder) -> Verdict<String> {
    let (status, body) = send(request).await?;
    if status.is_success() {
        return Ok(body);
    }
    // The body is a Status, or a list of health checks in which those that pass begin with [+].
    let refusal: Value = serde_json::from_str(&body).unwrap_or_default();
    let message = refusal.get("message").and_then(Value::as_str).unwrap_or(&body);
    let reason = message.lines().filter(|line| !line.starts_with("[+]")).collect::<Vec<_>>().join("; ");
    Err(format!("the answer is {status}: {reason:.MAX_REASON_CHARS$}"))
}
