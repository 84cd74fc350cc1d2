//! Taking a request about objects apart.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderName;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use keelwright_client::Scope;
use keelwright_object::{Key, Resource};
use serde_json::Value;

use super::protobuf;
use crate::Refusal;
use crate::cluster::{SERVED, Served};

/// The same as kube-apiserver's.
const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;

pub(super) struct Request {
    pub(super) head: Parts,
    pub(super) resource: Resource,
    /// The name is empty for a collection, and the namespace for all namespaces.
    pub(super) key: Key,
    pub(super) subresource: String,
    query: BTreeMap<String, String>,
    body: Bytes,
}

/// Where a kind's group and version are served, without the leading slash.
pub(super) fn root(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version())
}

impl Request {
    pub(super) async fn read(request: http::Request<Incoming>) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|_| Refusal::too_large("a request", MAX_BODY_BYTES))?.to_bytes();
        let target = SERVED.iter().find_map(|served| target(served, head.uri.path()));
        let (resource, key, subresource) = target.ok_or_else(Refusal::no_such_path)?;
        let query =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok(Self { head, resource, key, subresource, query, body })
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    pub(super) fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn content_type(&self) -> &str {
        self.header(CONTENT_TYPE).split(';').next().unwrap_or_default()
    }

    pub(super) fn scope(&self) -> Scope {
        Scope {
            namespace: Some(self.key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            labels: self.query.get("labelSelector").cloned(),
            fields: self.query.get("fieldSelector").cloned(),
            ..Scope::default()
        }
    }

    /// Null if there is no body. The parser refuses nesting deeper than 128.
    pub(super) fn json(&self) -> Result<Value, Refusal> {
        if self.body.is_empty() {
            return Ok(Value::Null);
        }
        if !self.content_type().is_empty() && !self.content_type().ends_with("json") {
            let decoded =
                (self.content_type() == protobuf::CONTENT_TYPE).then(|| protobuf::decode(&self.body));
            let refusal = || unsupported("this encoding", "use kubectl apply -f, without --server-side");
            return decoded.flatten().ok_or_else(refusal);
        }
        serde_json::from_slice(&self.body)
            .map_err(|cause| Refusal::bad_request(format!("the body is not JSON: {cause}")))
    }
}

pub(super) fn unsupported(what: &str, remedy: &str) -> Refusal {
    Refusal::bad_request(format!("a simulated cluster cannot take {what}; {remedy}"))
}

fn target(served: &Served, path: &str) -> Option<(Resource, Key, String)> {
    let resource = &served.resource;
    let rest = path.strip_prefix(&format!("/{}/", root(resource)))?;
    let segments: Vec<&str> = rest.split('/').collect();
    let (namespace, plural, rest) = match segments.as_slice() {
        ["namespaces", namespace, plural, rest @ ..] if served.is_namespaced => (*namespace, *plural, rest),
        // Any other path below a namespace belongs to a kind in it.
        [plural, rest @ ..] if matches!(rest, [] | [_] | [_, "status"]) => ("", *plural, rest),
        _ => return None,
    };
    let (name, subresource) =
        rest.split_first().map_or(("", String::new()), |(name, rest)| (*name, rest.join("/")));
    // Of the characters that a name may have, a colon alone is ever escaped.
    let key = Key::new(namespace, name.replace("%3A", ":"));
    (plural == resource.plural).then(|| (resource.clone(), key, subresource))
}
