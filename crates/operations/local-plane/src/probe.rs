//! Proofs that a child does its job. Each fails with the reason why it does not yet.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::POLL;
use crate::credentials::{CA, SUPERVISOR};
use crate::error::Result;
use crate::etcd::Etcd;
use crate::home::Home;
use crate::https::{Verdict, client, send, succeed};
use crate::ports::{self, Ports};
use crate::role::Role;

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
    pub(crate) async fn until_ready(&self, role: Role, report: impl Fn(String)) {
        match role {
            Role::Etcd => retry(async || self.etcd.serves().await, &report).await,
            Role::ApiServer => retry(async || self.api_server_is_ready().await, &report).await,
            Role::Controllers => retry(async || self.webhooks_answer().await, &report).await,
            Role::ControllerManager => {
                retry(async || self.leave_garbage().await, &report).await;
                retry(async || self.garbage_is_gone().await, &report).await;
            }
        }
    }

    /// Whether a child that was ready still does its job. The controller manager has no port to ask.
    pub(crate) async fn still_works(&self, role: Role) -> Verdict {
        match role {
            Role::Etcd => self.etcd.is_healthy().await,
            Role::ApiServer => self.api_server_is_ready().await,
            Role::Controllers => self.webhooks_answer().await,
            Role::ControllerManager => Ok(()),
        }
    }

    /// Returns if a child with a port has stopped answering altogether. The requests need
    /// neither the disk nor another child, and any answer will do.
    pub(crate) async fn until_frozen(&self, role: Role) {
        let ping = || match role {
            Role::Etcd => Some(self.etcd.get("version")),
            Role::ApiServer => Some(self.api.get(self.url("livez/ping"))),
            // We do not know the webhooks' authority, but only a live server gets far enough to be refused.
            Role::Controllers => Some(self.api.get(ports::url(self.ports.webhooks))),
            Role::ControllerManager => None,
        };
        until_silent(async || match ping() {
            Some(ping) => ping.send().await.is_err_and(|error| error.is_timeout()),
            None => std::future::pending().await,
        })
        .await;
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

/// Pauses for a small share of the time so far: success is seen at once, and lasting failure costs little.
async fn retry(probe: impl AsyncFn() -> Verdict, report: &impl Fn(String)) {
    let began = Instant::now();
    while let Err(reason) = probe().await {
        report(reason);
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
