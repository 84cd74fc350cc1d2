//! Reading and writing objects over HTTP.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::header::{ACCEPT, WARNING};
use http::{HeaderValue, Method};
use http_body_util::StreamBody;
use hyper::body::Frame;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_client::{Part, Preconditions};
use keelwright_engine::Clock;
use keelwright_object::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Request, unsupported};
use super::{Response, json, port_forward, reply, table};
use crate::json::{items, text};
use crate::server::{Event, metadata_of};
use crate::{Deletion, Refusal, SimulatedCluster};

const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
const DEFAULT_WATCH_SECONDS: u32 = 1800;
/// The lists that a strategic merge patch merges by a key, where a JSON merge patch would replace them.
const MERGED_LISTS: [&str; 7] =
    ["containers", "initContainers", "volumes", "conditions", "addresses", "finalizers", "ownerReferences"];

pub(super) fn respond(cluster: &SimulatedCluster, mut request: Request) -> Result<Response, Refusal> {
    if request.resource.is::<Pod>() && request.subresource == "portforward" {
        return port_forward::accept(cluster, &mut request);
    }
    if !request.parameter("dryRun").is_empty() {
        return Err(no_dry_run());
    }
    let Request { resource, key, .. } = &request;
    let form = Form::of(&request, cluster.clock());
    let part = if request.subresource == "status" { Part::Status } else { Part::Main };
    match (&request.head.method, key.name.as_str(), request.subresource.as_str()) {
        (&Method::GET, "", "") if matches!(request.parameter("watch"), "true" | "1") => {
            watch(cluster, &request, form)
        }
        (&Method::GET, "", "") => {
            let (objects, version) = cluster.api().select(resource, &request.scope())?;
            Ok(json(200, &form.list(resource, objects, &version.to_string())))
        }
        (&Method::GET, _, "" | "status") => {
            Ok(json(200, &form.one(resource, Value::clone(&*cluster.api().existing(resource, key)?))))
        }
        (&Method::POST, "", "") => create(cluster, &request),
        (&Method::POST, _, "eviction") if resource.is::<Pod>() => {
            let deletion = deletion(&request.json()?["deleteOptions"])?;
            cluster.write(|api| api.evict_now(key, &deletion))?;
            Ok(success(201))
        }
        (&Method::PUT, _, "" | "status") => {
            let sent = request.json()?;
            Ok(json(
                200,
                &cluster.write(|api| api.update(resource, key, part, |object| object.clone_from(&sent)))?,
            ))
        }
        (&Method::PATCH, _, "" | "status") => {
            let patch = merge_patch(&request)?;
            let replaces_selector = request.content_type() == STRATEGIC_MERGE
                && resource.is::<PodDisruptionBudget>()
                && patch["spec"]["selector"].is_object();
            let edit = |object: &mut Value| {
                if replaces_selector {
                    json_patch::merge(object, &json!({ "spec": { "selector": null } }));
                }
                json_patch::merge(object, &patch);
            };
            Ok(json(200, &cluster.write(|api| api.update(resource, key, part, edit))?))
        }
        (&Method::DELETE, name, "") if !name.is_empty() => {
            let deletion = deletion(&request.json()?)?;
            let remaining = cluster.write(|api| api.delete_with(resource, key, &deletion))?;
            Ok(remaining.map_or_else(|| success(200), |object| json(200, &object)))
        }
        _ => Err(Refusal::new(405, "MethodNotAllowed", "a simulated cluster does not serve this request")),
    }
}

fn create(cluster: &SimulatedCluster, request: &Request) -> Result<Response, Refusal> {
    let mut object = request.json()?;
    let namespace = request.key.namespace.as_str();
    if !namespace.is_empty() && !["", namespace].contains(&text(&object, "/metadata/namespace")) {
        return Err(Refusal::bad_request("the namespace of the object does not match the URL"));
    }
    json_patch::merge(&mut object, &json!({ "metadata": { "namespace": namespace } }));
    let mut response = json(201, &cluster.write(|api| api.create_now(&request.resource, &object))?);
    if matches!(&*request.resource.group, "apps" | "batch") {
        let warning = r#"299 - "a simulated cluster stores this object but makes no pods for it""#;
        response.headers_mut().insert(WARNING, HeaderValue::from_static(warning));
    }
    Ok(response)
}

fn watch(cluster: &SimulatedCluster, request: &Request, form: Form) -> Result<Response, Refusal> {
    if request.parameter("sendInitialEvents") == "true" {
        return Err(unsupported("a streamed list", "list and then watch"));
    }
    let resource = request.resource.clone();
    let events = cluster.api().events(&resource, &request.scope(), request.parameter("resourceVersion"))?;
    let lines = events.map(move |event| {
        let (type_, object) = match event {
            Ok(Event::Added(object)) => ("ADDED", form.one(&resource, object)),
            Ok(Event::Modified(object)) => ("MODIFIED", form.one(&resource, object)),
            Ok(Event::Deleted(object)) => ("DELETED", form.one(&resource, object)),
            Err(refusal) => ("ERROR", refusal.status()),
        };
        Ok::<_, Infallible>(Frame::data(Bytes::from(format!(
            "{}\n",
            json!({ "type": type_, "object": object })
        ))))
    });
    let seconds = request.parameter("timeoutSeconds").parse().ok().filter(|seconds| *seconds > 0);
    let end = tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(DEFAULT_WATCH_SECONDS).into()));
    Ok(reply(200, "application/json", StreamBody::new(lines.take_until(end))))
}

/// A strategic merge patch is taken where it means the same as a JSON merge patch, as for a cordon or a label.
fn merge_patch(request: &Request) -> Result<Value, Refusal> {
    fn is_plain(patch: &Value) -> bool {
        patch.as_object().into_iter().flatten().all(|(name, member)| {
            let is_merged = member.is_array() && MERGED_LISTS.contains(&name.as_str());
            !is_merged && !name.starts_with('$') && is_plain(member)
        })
    }
    let patch = request.json()?;
    match request.content_type() {
        "application/merge-patch+json" => Ok(patch),
        STRATEGIC_MERGE if is_plain(&patch) => Ok(patch),
        _ => Err(unsupported("this patch", "use a merge patch or kubectl replace")),
    }
}

fn deletion(options: &Value) -> Result<Deletion, Refusal> {
    if !items(options, "/dryRun").is_empty() {
        return Err(no_dry_run());
    }
    let only_if =
        Option::<Preconditions>::deserialize(&options["preconditions"]).map_err(Refusal::bad_request)?;
    Ok(Deletion {
        only_if: only_if.unwrap_or_default(),
        orphan: options["propagationPolicy"] == "Orphan",
        grace_seconds: options["gracePeriodSeconds"].as_i64(),
    })
}

fn no_dry_run() -> Refusal {
    unsupported("a dry run", "use --dry-run=client")
}

fn success(code: u16) -> Response {
    json(
        code,
        &json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": code }),
    )
}

/// How the client wants objects to be shown.
#[derive(Clone, Copy)]
enum Form {
    Whole,
    Metadata,
    Table(Clock),
}

impl Form {
    fn of(request: &Request, clock: Clock) -> Self {
        match request.header(ACCEPT) {
            accept if accept.contains("as=Table") => Self::Table(clock),
            accept if accept.contains("as=PartialObjectMetadata") => Self::Metadata,
            _ => Self::Whole,
        }
    }

    fn one(self, resource: &Resource, object: Value) -> Value {
        match self {
            Self::Whole => object,
            Self::Metadata => metadata_of(&object),
            Self::Table(_) => {
                let version = text(&object, "/metadata/resourceVersion").to_owned();
                self.list(resource, vec![object], &version)
            }
        }
    }

    fn list(self, resource: &Resource, objects: Vec<Value>, version: &str) -> Value {
        let mut list = match self {
            Self::Whole => {
                json!({ "apiVersion": resource.api_version(), "kind": format!("{}List", resource.kind), "items": objects })
            }
            Self::Metadata => {
                let items: Vec<_> = objects.iter().map(metadata_of).collect();
                json!({ "apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "items": items })
            }
            Self::Table(clock) => table::of(resource, &objects, clock.now()),
        };
        list["metadata"] = json!({ "resourceVersion": version });
        list
    }
}
