//! Checks that a child works. Each fails with the reason why it does not yet.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::POLL;
use crate::component::Component;
use crate::credentials::{CA, SUPERVISOR};
use crate::error::Result;
use crate::etcd::Etcd;
use crate::home::Home;
use crate::https::{CallError, CallResult, client, send, succeed};
use crate::ports::{self, Ports};

const MAX_PAUSE: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// With the time that each waits for its answer, these take over two minutes. Counting them, and not
/// the time, keeps a host that was suspended from killing its children.
const MISSED_PINGS: u32 = 6;

/// The name of the objects that probes use.
const NAME: &str = "keelwright-probe";
const MACHINES: &str = "apis/cluster.x-k8s.io/v1beta2/namespaces/kube-system/machines";
const CONFIG_MAPS: &str = "api/v1/namespaces/kube-system/configmaps";

pub(crate) struct Probes {
    pub(crate) etcd: Etcd,
    api: reqwest::Client,
    ports: Ports,
}

impl Probes {
    pub(crate) fn new(home: &Home, ports: Ports) -> Result<Self> {
        Ok(Self { etcd: Etcd::new(home, ports)?, api: client(home, CA, SUPERVISOR)?, ports })
    }

    /// Returns once the child works. Until then it reports each reason why not.
    pub(crate) async fn until_ready(&self, component: Component, report: impl Fn(String)) {
        match component {
            Component::Etcd => retry(async || self.etcd.serves().await, &report).await,
            Component::ApiServer => retry(async || self.api_server_is_ready().await, &report).await,
            Component::Controllers => retry(async || self.webhooks_answer().await, &report).await,
            Component::ControllerManager => {
                retry(async || self.create_garbage().await, &report).await;
                retry(async || self.garbage_is_gone().await, &report).await;
            }
        }
    }

    /// Whether a child that was ready still does its job. The controller manager has no port to ask.
    pub(crate) async fn still_works(&self, component: Component) -> CallResult {
        match component {
            Component::Etcd => self.etcd.is_healthy().await,
            Component::ApiServer => self.api_server_is_ready().await,
            Component::Controllers => self.webhooks_answer().await,
            Component::ControllerManager => Ok(()),
        }
    }

    /// Returns if a child with a port has stopped answering altogether. The requests need
    /// neither the disk nor another child, and any answer will do.
    pub(crate) async fn until_frozen(&self, component: Component) {
        let ping = || match component {
            Component::Etcd => Some(self.etcd.get("version")),
            Component::ApiServer => Some(self.api.get(self.url("livez/ping"))),
            // We do not know the webhooks' authority, but only a live server gets far enough to be refused.
            Component::Controllers => Some(self.api.get(ports::url(self.ports.webhooks))),
            Component::ControllerManager => None,
        };
        until_silent(async || match ping() {
            Some(ping) => ping.send().await.is_err_and(|error| error.is_timeout()),
            None => std::future::pending().await,
        })
        .await;
    }

    async fn api_server_is_ready(&self) -> CallResult {
        succeed(self.api.get(self.url("readyz"))).await.map(drop)
    }

    /// The webhooks are registered after the CRDs are established, so a defaulted Machine proves both.
    ///
    /// This applies rather than creates, because the API server holds back creates of a new kind for two seconds.
    pub(crate) async fn webhooks_answer(&self) -> CallResult {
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
        let answer: Value = serde_json::from_str(&answer)?;
        match answer.pointer("/metadata/labels/cluster.x-k8s.io~1cluster-name") {
            Some(_) => Ok(()),
            None => Err(CallError::NoDefaults),
        }
    }

    async fn create_garbage(&self) -> CallResult {
        let absent_owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": NAME});
        let garbage = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": NAME, "ownerReferences": [absent_owner]},
        });
        succeed(self.apply(CONFIG_MAPS, "", &garbage)).await.map(drop)
    }

    async fn garbage_is_gone(&self) -> CallResult {
        match send(self.api.get(self.url(&format!("{CONFIG_MAPS}/{NAME}")))).await? {
            (StatusCode::NOT_FOUND, _) => Ok(()),
            _ => Err(CallError::NoGarbageCollector),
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

/// Pauses for a small share of the time so far: success is seen at once, and lasting failure costs little.
async fn retry(probe: impl AsyncFn() -> CallResult, report: &impl Fn(String)) {
    let began = Instant::now();
    while let Err(reason) = probe().await {
        report(reason.to_string());
        sleep((began.elapsed() / 30).clamp(POLL, MAX_PAUSE)).await;
    }
}

async fn until_silent(is_silent: impl AsyncFn() -> bool) {
    let mut missed = 0;
    while missed < MISSED_PINGS {
        sleep(PING_INTERVAL).await;
        missed = if is_silent().await { missed + 1 } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_unbroken_silence_counts() {
        let pings = Cell::new(0);
        until_silent(async || {
            pings.set(pings.get() + 1);
            pings.get() != MISSED_PINGS
        })
        .await;
        assert_eq!(pings.get(), 2 * MISSED_PINGS);
    }
}
