//! OpenStack's APIs in memory: one project, and as much of each service as the provider uses. The real tier runs the
//! same manifests against the real services.

mod changes;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use keelwright_client::ServerError;
use keelwright_provider_openstack::Responder;
use parking_lot::Mutex;
use reqwest::{Method, Request, Response, Url};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Made;
use crate::wire::{self, Weather};

/// The services at this host take [`SLOW_ANSWER`] over each request.
pub(crate) const SLOW_HOST: &str = "slow.test";
const SLOW_ANSWER: Duration = Duration::from_secs(30);
const PROJECT: &str = "project";
/// The parts of a path that come before its collection.
const ROOTS: [&str; 11] = [
    "identity",
    "network",
    "load-balancer",
    "compute",
    "image",
    "volumev3",
    "v2",
    "v2.0",
    "v2.1",
    "v3",
    "lbaas",
];

/// Clones are handles on the same cloud.
#[derive(Clone, Default)]
pub(crate) struct SimulatedOpenStack(Arc<Mutex<Cloud>>);

struct Cloud {
    records: Vec<Record>,
    made: usize,
}

struct Record {
    collection: String,
    fields: Value,
    /// It is deleted with the resource of this ID.
    parent: Value,
    created: Instant,
}

/// A status code and its message.
type Refusal = (u16, &'static str);

const NOT_FOUND: Refusal = (404, "It could not be found");

impl Default for Cloud {
    fn default() -> Self {
        let given = [
            ("networks", json!({ "id": "public", "name": "public", "router:external": true })),
            ("images", json!({ "id": "node", "name": "node", "status": "active" })),
            ("flavors", json!({ "id": "small", "name": "small", "vcpus": 1, "ram": 2048, "disk": 20 })),
        ];
        let records = given.map(|(collection, fields)| Record::new(collection, fields, Value::Null));
        Self { records: records.into(), made: 0 }
    }
}

impl Record {
    fn new(collection: &str, fields: Value, parent: Value) -> Self {
        Self { collection: collection.into(), fields, parent, created: Instant::now() }
    }

    fn made(&self) -> Option<Made> {
        let mark =
            self.fields["metadata"]["keelwright-owner"].as_str().or(self.fields["description"].as_str())?;
        let (identity, role) = mark.split_once("keelwright:")?.1.split_once(':')?;
        Some(Made { kind: singular(&self.collection).into(), identity: identity.into(), role: role.into() })
    }

    fn matches(&self, name: &str, wanted: &str) -> bool {
        match (name, &self.fields[name]) {
            ("load_balancer_id", _) => self.parent == wanted,
            ("tags", Value::Array(tags)) => tags.iter().any(|tag| tag == wanted),
            ("metadata", metadata) => serde_json::from_str::<Value>(wanted)
                .is_ok_and(|wanted| wanted["keelwright-owner"] == metadata["keelwright-owner"]),
            (_, Value::Bool(flag)) => wanted.parse() == Ok(*flag),
            (_, value) => value == wanted,
        }
    }
}

impl SimulatedOpenStack {
    pub(crate) fn inventory(&self) -> Vec<Made> {
        self.0.lock().records.iter().filter_map(Record::made).collect()
    }

    /// How many resources were ever made, with or without a mark.
    pub(crate) fn made(&self) -> usize {
        self.0.lock().made
    }

    #[cfg(test)]
    pub(crate) fn all(&self, collection: &str) -> Vec<Value> {
        self.0.lock().of(collection).map(|record| record.fields.clone()).collect()
    }

    pub(crate) fn responder(&self, weather: Arc<dyn Weather>) -> Responder {
        let cloud = self.clone();
        Arc::new(move |request| {
            let (cloud, weather) = (cloud.clone(), weather.clone());
            async move { response(cloud.answer(&request, &*weather).await) }.boxed()
        })
    }

    async fn answer(&self, request: &Request, weather: &dyn Weather) -> Result<Value, Refusal> {
        let (method, url) = (request.method(), request.url());
        tokio::time::sleep(if url.host_str() == Some(SLOW_HOST) { SLOW_ANSWER } else { weather.latency() })
            .await;
        let path: Vec<_> =
            url.path_segments().into_iter().flatten().skip_while(|part| ROOTS.contains(part)).collect();
        if path == ["auth", "tokens"] {
            return Ok(token(url));
        }
        if method == Method::GET {
            return self.0.lock().read(&path, url);
        }
        let body = request.body().and_then(|body| serde_json::from_slice(body.as_bytes()?).ok());
        let change = async { Ok(self.0.lock().change(method, &path, body.unwrap_or_default())) };
        match wire::change_outside(weather, "OpenStack", &format!("{method} {}", path.join("/")), change)
            .await
        {
            Ok(answer) => answer.map(|()| json!({})),
            Err(ServerError::Refused { code, .. }) => Err((code, "The service failed")),
            Err(ServerError::Unanswered(_)) => Err((502, "The gateway lost the reply")),
        }
    }
}

impl Cloud {
    fn of<'a>(&'a self, collection: &str) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(move |record| record.collection == collection)
    }

    fn read(&self, path: &[&str], url: &Url) -> Result<Value, Refusal> {
        let collection = path.first().ok_or(NOT_FOUND)?.replace('-', "_");
        match path {
            ["os-availability-zone"] => Ok(
                json!({ "availabilityZoneInfo": [{ "zoneName": "nova", "zoneState": { "available": true } }] }),
            ),
            ["pools", pool, "members"] => {
                let members = self.of("members").filter(|member| member.parent == *pool);
                Ok(json!({ "members": members.map(|member| self.show(member)).collect::<Value>() }))
            }
            [_] | [_, "detail"] => {
                // A repeated filter means "any of".
                let meets = |record: &Record, name: &str| {
                    url.query_pairs().any(|(other, wanted)| other == name && record.matches(name, &wanted))
                };
                let found = self
                    .of(&collection)
                    .filter(|record| url.query_pairs().all(|(name, _)| meets(record, &name)));
                Ok(json!({ &collection: found.map(|record| self.show(record)).collect::<Value>() }))
            }
            [_, id] => {
                let found = self
                    .show(self.of(&collection).find(|record| record.fields["id"] == *id).ok_or(NOT_FOUND)?);
                Ok(if collection == "images" { found } else { json!({ singular(&collection): found }) })
            }
            _ => Err(NOT_FOUND),
        }
    }

    /// A record with the fields that follow from others, or from the time.
    fn show(&self, record: &Record) -> Value {
        let mut fields = record.fields.clone();
        let children = |collection| self.of(collection).filter(|child| child.parent == record.fields["id"]);
        let child = |collection| json!(children(collection).next().map(|child| &child.fields["id"]));
        let is_new = record.created.elapsed() < Duration::from_secs(5);
        let state = |new, ready| json!(if is_new { new } else { ready });
        match record.collection.as_str() {
            "security_groups" => {
                fields["security_group_rules"] =
                    children("security_group_rules").map(|rule| rule.fields.clone()).collect();
            }
            "listeners" => fields["default_pool_id"] = child("pools"),
            "pools" => fields["healthmonitor_id"] = child("healthmonitors"),
            "loadbalancers" => fields["provisioning_status"] = state("PENDING_CREATE", "ACTIVE"),
            "servers" => fields["status"] = state("BUILD", "ACTIVE"),
            "volumes" if record.parent.is_null() => fields["status"] = state("creating", "available"),
            "volumes" => fields["status"] = "in-use".into(),
            _ => {}
        }
        fields
    }
}

fn singular(collection: &str) -> &str {
    collection.trim_end_matches('s')
}

fn token(url: &Url) -> Value {
    let entry = |type_: &str| {
        let url = format!("{}/{type_}", url.origin().ascii_serialization());
        json!({ "type": type_, "endpoints": [{ "interface": "public", "region_id": "one", "url": url }] })
    };
    let catalog = ["network", "load-balancer", "compute", "image", "volumev3"].map(entry);
    json!({ "token": { "project": { "id": PROJECT }, "catalog": catalog } })
}

fn response(answer: Result<Value, Refusal>) -> Response {
    let (status, body) = match answer {
        Ok(body) => (200, body),
        Err((status, message)) => (status, json!({ "message": message })),
    };
    let mut response = http::Response::new(body.to_string());
    *response.status_mut() = status.try_into().unwrap_or_default();
    response.headers_mut().insert("x-subject-token", http::HeaderValue::from_static("token"));
    response.into()
}
