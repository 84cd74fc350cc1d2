//! The documents from which kubectl learns what a server offers.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use keelwright_object::Resource;
use serde_json::{Map, Value, json};

use super::request::root;
use crate::cluster::SERVED;
use crate::{SimulatedCluster, Stage};

pub(super) fn document(cluster: &SimulatedCluster, path: &str) -> Option<Value> {
    let path = path.trim_matches('/');
    match path {
        // Cluster API's controllers probe a cluster here.
        "" => Some(
            json!({ "paths": ["/api", "/apis", "/healthz", "/livez", "/openapi/v3", "/readyz", "/version"] }),
        ),
        "version" => version(cluster),
        "api" => Some(json!({ "kind": "APIVersions", "versions": ["v1"] })),
        "apis" => Some(groups()),
        "openapi/v3" => {
            let entry =
                |root: String| (root.clone(), json!({ "serverRelativeURL": format!("/openapi/v3/{root}") }));
            Some(
                json!({ "paths": resources().map(|resource| entry(root(&resource))).collect::<Map<_, _>>() }),
            )
        }
        _ => path.strip_prefix("openapi/v3/").map(open_api).or_else(|| resource_list(path)),
    }
}

fn resources() -> impl Iterator<Item = Resource> {
    SERVED.iter().map(|served| served.resource.clone())
}

fn version(cluster: &SimulatedCluster) -> Option<Value> {
    let host = cluster.hosts().into_iter().find(|host| host.stage == Stage::ApiServer && host.is_powered)?;
    let mut numbers = host.version.trim_start_matches('v').split('.');
    Some(json!({
        "major": numbers.next(), "minor": numbers.next(), "gitVersion": host.version, "platform": "simulated",
        "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "",
    }))
}

fn groups() -> Value {
    let named = resources().filter(|resource| !resource.group.is_empty());
    let groups: BTreeSet<_> = named.map(|resource| (resource.group, resource.version)).collect();
    let groups = groups.into_iter().map(|(group, version)| {
        let version = json!({ "groupVersion": format!("{group}/{version}"), "version": version });
        json!({ "name": group, "versions": [version], "preferredVersion": version })
    });
    json!({ "apiVersion": "v1", "kind": "APIGroupList", "groups": groups.collect::<Value>() })
}

fn resource_list(path: &str) -> Option<Value> {
    let api_version = resources().find(|resource| root(resource) == path)?.api_version();
    let mut entries = Vec::new();
    for (served, resource) in SERVED.iter().zip(resources()).filter(|(_, resource)| root(resource) == path) {
        entries.push(json!({
            "name": resource.plural, "singularName": resource.kind.to_lowercase(), "kind": resource.kind,
            "namespaced": served.is_namespaced, "shortNames": served.short_names,
            "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
        }));
        if resource.is::<Pod>() {
            entries.push(json!({
                "name": "pods/eviction", "singularName": "", "group": "policy", "version": "v1", "kind": "Eviction",
                "namespaced": true, "verbs": ["create"],
            }));
        }
    }
    Some(
        json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": entries }),
    )
}

/// Says only that the server checks fields itself, so that kubectl asks for no schema.
fn open_api(path: &str) -> Value {
    let paths = resources().filter(|resource| root(resource) == path).map(|resource| {
        let patch = json!({
            "parameters": [{ "name": "fieldValidation", "in": "query" }],
            "x-kubernetes-group-version-kind":
                { "group": resource.group, "version": resource.version, "kind": resource.kind },
        });
        (format!("/{path}/{}/{{name}}", resource.plural), json!({ "patch": patch }))
    });
    json!({ "openapi": "3.0.0", "paths": paths.collect::<Map<_, _>>() })
}
