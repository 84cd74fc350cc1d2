//! Calls to the plane's etcd, through its JSON gateway.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::credentials::{ETCD_CA, ETCD_CLIENT};
use crate::error::Result;
use crate::home::Home;
use crate::https::{self, CallError, CallResult, succeed};
use crate::ports::{self, Ports};
use crate::storage::Storage;

/// Compacting and defragmenting go through the whole database.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_mins(10);
const NO_SPACE: &str = "NOSPACE";
/// etcd's refusal to compact where it already has. Its code is also that of other refusals.
const ALREADY_COMPACTED: &str = "required revision has been compacted";

pub(crate) struct Etcd {
    client: reqwest::Client,
    url: String,
}

impl Etcd {
    pub(crate) fn new(home: &Home, ports: Ports) -> Result<Self> {
        Ok(Self { client: https::client(home, ETCD_CA, ETCD_CLIENT)?, url: ports::url(ports.etcd) })
    }

    /// Whether it answers reads, and takes writes.
    pub(crate) async fn is_healthy(&self) -> CallResult {
        succeed(self.get("health")).await.map(drop)
    }

    /// Whether it answers reads, though it may be full.
    pub(crate) async fn serves(&self) -> CallResult {
        succeed(self.get(&format!("health?exclude={NO_SPACE}"))).await.map(drop)
    }

    /// Fixed for as long as the process lives, and published only among its metrics.
    pub(crate) async fn quota(&self) -> CallResult<u64> {
        let metrics = succeed(self.get("metrics")).await?;
        let quota = metrics.lines().find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "));
        let quota: f64 = quota.and_then(|text| text.parse().ok()).ok_or(CallError::NoQuota)?;
        // A negative quota is none.
        Ok(if quota > 0.0 { quota as u64 } else { u64::MAX })
    }

    /// The storage and the current revision. Unlike a list of alarms, this adds nothing to etcd's log.
    pub(crate) async fn storage(&self, quota: u64) -> CallResult<(Storage, u64)> {
        let status = answer(self.post("maintenance/status", &json!({}))).await?;
        // The gateway writes 64-bit numbers as strings.
        let number = |pointer: &'static str| {
            let number = status.pointer(pointer).and_then(|value| value.as_str()?.parse::<u64>().ok());
            number.ok_or(CallError::IncompleteStatus(pointer))
        };
        let mut errors = status["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let full = errors.any(|error| error.contains(NO_SPACE));
        let storage = Storage { size: number("/dbSize")?, in_use: number("/dbSizeInUse")?, quota, full };
        Ok((storage, number("/header/revision")?))
    }

    /// Drops the history before `revision`. No object is lost.
    pub(crate) async fn compact(&self, revision: u64) -> CallResult {
        let request =
            self.post("kv/compaction", &json!({"revision": revision.to_string(), "physical": true}));
        match succeed(request.timeout(MAINTENANCE_TIMEOUT)).await {
            Err(CallError::Refused { reason, .. }) if reason.contains(ALREADY_COMPACTED) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub(crate) async fn defragment(&self) -> CallResult {
        succeed(self.post("maintenance/defragment", &json!({})).timeout(MAINTENANCE_TIMEOUT)).await.map(drop)
    }

    /// Lifts the alarm for lack of space. One for corruption stays.
    pub(crate) async fn disarm(&self) -> CallResult {
        let listed = answer(self.post("maintenance/alarm", &json!({"action": "GET"}))).await?;
        for alarm in
            listed["alarms"].as_array().into_iter().flatten().filter(|alarm| alarm["alarm"] == NO_SPACE)
        {
            let request = json!({"action": "DEACTIVATE", "memberID": alarm["memberID"], "alarm": NO_SPACE});
            succeed(self.post("maintenance/alarm", &request)).await?;
        }
        Ok(())
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}/{path}", self.url))
    }

    fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.client.post(format!("{}/v3/{path}", self.url)).body(body.to_string())
    }
}

async fn answer(request: RequestBuilder) -> CallResult<Value> {
    Ok(serde_json::from_str(&succeed(request).await?)?)
}
