//! The Nova server itself. One that never started is replaced; one that has is never made again.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use keelwright_api::openstack::{HintType, OpenStackServer};
use keelwright_object::ApiObject;
use reqwest::Method;
use serde_json::{Value, json};

use super::ServerPlan;
use super::resolved_spec::ResolvedSpec;
use crate::client::{Entity, Record, Request};
use crate::compute::Server;
use crate::entities::Port;
use crate::ownership::{Owned, ResourceRole};
use crate::plan::SLOW_RETRY;
use crate::reasons;
use crate::state::{self, BuildFailure};

const LONGEST_RETRY: SignedDuration = SignedDuration::from_mins(15);

fn last_failure(plan: &ServerPlan) -> BuildFailure {
    plan.state(&state::BUILD_FAILURE).unwrap_or_default()
}

fn has_started(plan: &ServerPlan) -> bool {
    plan.state(&state::STARTED) == Some(true)
}

pub(crate) fn role() -> ResourceRole {
    ResourceRole::new("server")
}

/// Called when no server is found. Returns the ID of the recorded one, unless that failed to build and can be replaced.
pub(super) fn lost(servers: &Owned<Server>, plan: &mut ServerPlan) -> Option<String> {
    let last = plan.last_kept::<Server>(&role())?;
    if has_started(plan) || last_failure(plan).server != last {
        return Some(last);
    }
    plan.remove_role(servers, &role());
    None
}

pub(super) fn create(
    object: &OpenStackServer,
    resolved_spec: &ResolvedSpec,
    ports: &[&Record<Port>],
    disks: Vec<Value>,
    plan: &mut ServerPlan,
) {
    // Either Nova has not freed the port yet, or it belongs to a server that we cannot find and must not duplicate.
    if let Some(port) = ports.iter().find(|port| !port.device_id.is_empty()) {
        let has_failed_server = port.device_id == last_failure(plan).server;
        if has_failed_server && plan.last_kept::<Server>(&role()).is_none() {
            // That server is gone for certain, and Nova does not try again to free its ports.
            return plan.send(Request::update(port, json!({ "device_id": "", "device_owner": "" })));
        }
        return plan.poll(
            reasons::PORT_IN_USE,
            format!("The {port} still belongs to the device {}", port.device_id),
        );
    }
    let options = &object.spec.options;
    let metadata: BTreeMap<_, _> =
        options.server_metadata.iter().map(|entry| (&entry.key, &entry.value)).collect();
    let fields = json!({
        "name": object.name(),
        "flavorRef": resolved_spec.flavor,
        "imageRef": options.root_volume.is_none().then_some(&resolved_spec.image),
        "networks": ports.iter().map(|port| json!({ "port": port.id })).collect::<Vec<_>>(),
        "block_device_mapping_v2": disks,
        "availability_zone": object.spec.availability_zone.as_ref().filter(|zone| !zone.is_empty()),
        "key_name": options.ssh_key_name.as_ref().filter(|name| !name.is_empty()),
        "user_data": resolved_spec.user_data,
        "config_drive": options.config_drive,
        "metadata": metadata,
        "tags": options.tags,
    });
    let mut request = plan.creation::<Server>(&role(), fields);
    if let Some(body) = &mut request.body {
        for hint in &options.scheduler_hint_additional_properties {
            body["os:scheduler_hints"][&hint.name] = match hint.value.type_ {
                HintType::Bool => json!(hint.value.bool),
                HintType::Number => json!(hint.value.number),
                HintType::String => json!(hint.value.string),
            };
        }
        if let Some(group) = &resolved_spec.server_group {
            body["os:scheduler_hints"]["group"] = group.clone().into();
        }
    }
    plan.send(request);
}

/// Returns whether the server runs.
pub(super) fn follow(
    server: &Record<Server>,
    servers: &Owned<Server>,
    now: Timestamp,
    plan: &mut ServerPlan,
) -> bool {
    let is_running = matches!(server.status.as_str(), "ACTIVE" | "MIGRATING" | "PASSWORD");
    if is_running || server.launched_at.is_some() {
        plan.set_state(&state::STARTED, &true);
        plan.clear_state(&state::BUILD_FAILURE);
    }
    let fault = server.fault.message.trim().trim_end_matches('.');
    let has_never_started = !has_started(plan);
    match server.status.as_str() {
        _ if is_running => {}
        "ERROR" if has_never_started => retry(server, fault, servers, now, plan),
        "SOFT_DELETED" | "DELETED" if has_never_started && last_failure(plan).server == server.id => {
            retry(server, fault, servers, now, plan);
        }
        "BUILD" | "REBUILD" | "REBOOT" | "HARD_REBOOT" | "RESIZE" | "REVERT_RESIZE" => {
            plan.poll(reasons::INSTANCE_NOT_READY, format!("The {server} is in the state {}", server.status));
        }
        "ERROR" => plan.blocked(
            reasons::INSTANCE_STATE_ERROR,
            format!("The {server} has failed: {fault}. Repair it, or replace the machine"),
        ),
        other => plan.blocked(
            reasons::INSTANCE_STOPPED,
            format!("The {server} is in the state {other}. Bring it back, or replace the machine"),
        ),
    }
    is_running
}

/// Its user data never ran, so another server can take its place. The failed one stays until then, to be looked at.
fn retry(
    server: &Record<Server>,
    fault: &str,
    servers: &Owned<Server>,
    now: Timestamp,
    plan: &mut ServerPlan,
) {
    let mut failure = last_failure(plan);
    if failure.server != server.id {
        let delay = LONGEST_RETRY.min(SLOW_RETRY * (1 << failure.count.min(4)));
        let retry_at = now.as_second() + delay.as_secs();
        failure =
            BuildFailure { server: server.id.clone(), count: failure.count.saturating_add(1), retry_at };
        plan.set_state(&state::BUILD_FAILURE, &failure);
    }
    let fault = if fault.is_empty() { "no reason was given" } else { fault };
    plan.wait(
        reasons::INSTANCE_CREATE_FAILED,
        format!(
            "Nova could not build the {server}: {fault}. It will be replaced; delete it to retry at once"
        ),
    );
    match failure.retry_at.saturating_sub(now.as_second()) {
        left if left > 0 => plan.recheck_in(SignedDuration::from_secs(left).min(SLOW_RETRY)),
        _ => drop(remove(servers, plan)),
    }
}

/// Returns whether none is left.
pub(super) fn remove(servers: &Owned<Server>, plan: &mut ServerPlan) -> bool {
    // Some clouds keep deleted servers for days, along with their ports and volumes.
    let Some((_, kept)) = servers.iter().find(|(_, server)| server.status == "SOFT_DELETED") else {
        return plan.remove(servers);
    };
    plan.expect_deletion(servers);
    if kept.busy_with().is_some() {
        plan.poll(reasons::DELETING, format!("The {kept} is still being deleted"));
    } else {
        let mut request =
            Request::put(kept, "action", json!({ "forceDelete": null }), format!("delete {kept} for good"));
        request.method = Method::POST;
        plan.send(request);
    }
    false
}
