//! What kubelets and the pod collector do to pods.

use k8s_openapi::api::core::v1::{Node, Pod};
use keelwright_client::Part;
use keelwright_object::{Key, Resource};
use serde_json::{Value, json};

use super::scheduler::{self, Nodes};
use super::state::State;
use super::{Defect, Host, objects};
use crate::json::{self, is_deleting, is_ready, text};
use crate::{Deletion, MemoryServer, Refusal};

/// A pod that cannot be written keeps its state, and holds up no other.
pub(super) fn settle(api: &MemoryServer, state: &State) {
    let nodes: Nodes =
        api.shared(&Resource::of::<Node>()).into_iter().map(|node| (json::key(&node).name, node)).collect();
    let pods = Resource::of::<Pod>();
    for pod in api.shared(&pods) {
        let node = text(&pod, "/spec/nodeName");
        let is_over = nodes.get(node).map_or(!node.is_empty(), |node| is_deleting(&pod) && is_ready(node));
        if is_over {
            let _ = api.delete_with(
                &pods,
                &json::key(&pod),
                &Deletion { grace_seconds: Some(0), ..Deletion::default() },
            );
            // A finalizer may keep the pod after its containers have ended.
            let _ = api.patch_now(
                &pods,
                &json::key(&pod),
                Part::Status,
                &json!({ "status": { "phase": "Succeeded" } }),
            );
        }
    }
    let control_plane =
        state.hosts.values().filter(|host| host.is_control_plane && nodes.contains_key(&host.name));
    let crashed: Vec<Key> = control_plane.flat_map(|host| mirror(api, state, host)).collect();
    for pod in api.shared(&pods) {
        let _ = run(api, &pod, &nodes, &crashed);
    }
}

/// Mirrors a machine's static pods, and returns those that have crashed.
fn mirror(api: &MemoryServer, state: &State, host: &Host) -> Vec<Key> {
    let is_member = state.members.iter().any(|member| member.identity == host.identity);
    let pods = Resource::of::<Pod>();
    let mut crashed = Vec::new();
    for (component, _) in objects::COMPONENTS.into_iter().filter(|(_, stage)| *stage <= host.stage) {
        let key = Key::new(objects::SYSTEM, objects::static_pod_name(component, &host.name));
        if api.existing(&pods, &key).is_err() {
            let _ = api.create_now(&pods, &objects::static_pod(component, host));
        }
        let crashes = match component {
            objects::ETCD => !is_member,
            objects::API_SERVER => !is_member || host.has(Defect::ApiServerCrashes),
            objects::SCHEDULER => host.has(Defect::SchedulerCrashes),
            _ => false,
        };
        if crashes {
            crashed.push(key);
        }
    }
    crashed
}

fn run(api: &MemoryServer, pod: &Value, nodes: &Nodes, crashed: &[Key]) -> Result<(), Refusal> {
    let (pods, key, phase) = (Resource::of::<Pod>(), json::key(pod), text(pod, "/status/phase"));
    let node = match nodes.get(text(pod, "/spec/nodeName")) {
        Some(node) => node,
        None => {
            let Some(node) = scheduler::schedule(api, pod, nodes)? else { return Ok(()) };
            node
        }
    };
    let ready = is_ready(node) && !crashed.contains(&key);
    if (phase == "Pending" && is_ready(node)) || (phase == "Running" && ready != is_ready(pod)) {
        let conditions = json!([
            { "type": "PodScheduled", "status": "True" },
            { "type": "Initialized", "status": "True" },
            { "type": "Ready", "status": if ready { "True" } else { "False" } },
        ]);
        let container = &pod["spec"]["containers"][0];
        let containers = crashed.contains(&key).then(|| {
            json!([{
                "name": container["name"], "image": container["image"], "imageID": "", "ready": false,
                "restartCount": 3, "state": { "waiting": { "reason": "CrashLoopBackOff" } },
            }])
        });
        let status = json!({ "phase": "Running", "conditions": conditions, "containerStatuses": containers });
        api.patch_now(&pods, &key, Part::Status, &json!({ "status": status }))?;
    }
    Ok(())
}
