//! An update in place: the drain, the request to the provider, and the Node's return to service.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::EXCLUDE_NODE_DRAINING;
use keelwright_api::cluster::Machine;
use keelwright_api::condition_types::UPDATING;
use keelwright_api::meta::Condition;
use keelwright_api::version::KubernetesVersion;
use keelwright_client::Scope;
use keelwright_contract::in_place::{self, APPLIED, REQUESTED, Request};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::state::Field;
use keelwright_engine::{Context, Error, Reason, View, Wait, Workload, Write};
use keelwright_object::{ApiObject, Object};

use super::drain::{self, NodeContents, Rules};
use super::node::NodeLookup;
use super::{MachinePlan, Observed};
use crate::nodes::{is_silent, node_condition};
use crate::provider::Part;
use crate::reasons;
use crate::timing::{has_elapsed, whole_seconds};

pub(super) const DRAIN_BEGAN: Field<Timestamp> = Field::text("updateDrainBegan");
/// On a Node that an update has cordoned. One that the user had cordoned stays so.
const CORDONED: &str = "keelwright.io/cordoned-for-update";

/// What is on the Node of a Machine that is being updated. `None` if there is nothing to drain.
pub(super) async fn observe_contents(
    machine: &Machine,
    (workload, node): (&Workload<'_>, &Node),
    view: &View,
) -> Result<Option<NodeContents>, Error> {
    // The pods of a cluster's only Node have nowhere to go, and one of them may be this controller.
    if is_control_plane(machine) && workload.list::<Node>(&Scope::default())?.len() == 1 {
        return Ok(None);
    }
    NodeContents::observe(workload, node, view.in_namespace(machine.namespace()).await?).map(Some)
}

pub(super) fn plan(plan: &mut MachinePlan, observed: &Observed, node: &NodeLookup<'_>, context: &Context) {
    let is_due = in_place::is_updating(&plan.object) && !plan.object.is_deleting();
    let outcome = if is_due { advance(plan, observed, node, context) } else { Ok(()) };
    let condition = match outcome {
        Ok(()) => {
            plan.clear_state(&DRAIN_BEGAN);
            Condition::new(UPDATING, false, "NotUpdating")
        }
        Err(Wait { reason, message }) => {
            plan.wait(reason, &message);
            let has_failed = reason == reasons::IN_PLACE_UPDATE_FAILED;
            let reason = if has_failed { reason } else { reasons::IN_PLACE_UPDATING };
            Condition::new(UPDATING, true, reason).with_message(message)
        }
    };
    plan.object.status.get_or_insert_default().conditions.set(condition);
}

fn waiting<T>(reason: Reason, message: impl ToString) -> Result<T, Wait> {
    Err(Wait::new(reason, message))
}

fn advance(
    plan: &mut MachinePlan,
    observed: &Observed,
    node: &NodeLookup<'_>,
    context: &Context,
) -> Result<(), Wait> {
    let Observed { infrastructure, bootstrap, .. } = observed;
    if let Some(absence) = bootstrap.iter().chain([infrastructure]).find_map(Part::absence) {
        return waiting(reasons::IN_PLACE_UPDATING, absence);
    }
    let request = Request::of(&plan.object, bootstrap.as_ref().and_then(Part::object))
        .filter(|_| in_place::is_prepared(&plan.object));
    let (Some(request), Some(host)) = (request, infrastructure.object()) else {
        return waiting(reasons::IN_PLACE_UPDATING, "Its owner has yet to give it the new spec");
    };
    if Request::on(host, REQUESTED).as_ref() != Some(&request) {
        evacuate(plan, observed, require(node)?, context)?;
        plan.update(host, |host| host.set_annotation(REQUESTED, request.to_string()));
    }
    require_applied(infrastructure, host, &request)?;

    let node = require(node)?;
    if !runs(node, &request.version) {
        let message = format!("Node {} has yet to be Ready at {}", node.name(), request.version);
        return waiting(reasons::IN_PLACE_UPDATING, message);
    }
    if node.annotation(CORDONED).is_some() {
        plan.in_workload(Write::update(node, |node| {
            node.remove_annotation(CORDONED);
            node.spec.get_or_insert_default().unschedulable = None;
        }));
        return waiting(reasons::IN_PLACE_UPDATING, format!("Node {} is being uncordoned", node.name()));
    }
    in_place::end(&mut plan.object);
    Ok(())
}

fn require<'a>(node: &NodeLookup<'a>) -> Result<&'a Node, Wait> {
    let message = match node {
        NodeLookup::Found(node) => return Ok(node),
        NodeLookup::Absent => "It has no Node to update. Delete the Machine to get another".to_owned(),
        NodeLookup::Ambiguous(message) => message.clone(),
        NodeLookup::Unreachable(cause) => format!("The Node is out of reach, because {cause}"),
    };
    waiting(reasons::IN_PLACE_UPDATING, message)
}

/// Drains the Node, under the same rules and time limit as before a deletion.
fn evacuate(plan: &mut MachinePlan, observed: &Observed, node: &Node, context: &Context) -> Result<(), Wait> {
    let machine = plan.object.clone();
    let (Some(contents), None) = (&observed.update_contents, machine.annotation(EXCLUDE_NODE_DRAINING))
    else {
        return Ok(());
    };
    let began = plan.state(&DRAIN_BEGAN).unwrap_or(whole_seconds(context.now));
    plan.set_state(&DRAIN_BEGAN, &began);
    if node.spec.as_ref().is_none_or(|spec| spec.unschedulable != Some(true)) {
        plan.in_workload(Write::update(node, |node| {
            node.set_annotation(CORDONED, "");
            node.spec.get_or_insert_default().unschedulable = Some(true);
        }));
        return waiting(reasons::DRAINING_NODE, format!("Node {} is being cordoned", node.name()));
    }
    let limit = machine.spec.deletion.node_drain_timeout_seconds.filter(|seconds| *seconds > 0);
    if limit
        .is_some_and(|limit| has_elapsed(plan, began, SignedDuration::from_secs(limit.into()), context.now))
    {
        return Ok(());
    }
    drain::evict(plan, contents, &Rules::new(&machine, context.cluster.as_ref(), contents), is_silent(node))
}

fn require_applied(part: &Part, host: &Object, request: &Request) -> Result<(), Wait> {
    if [REQUESTED, APPLIED].iter().all(|name| Request::on(host, name).as_ref() == Some(request)) {
        return Ok(());
    }
    match part.condition(in_place::CONDITION).filter(|report| report.reason == in_place::FAILED) {
        Some(failure) => waiting(reasons::IN_PLACE_UPDATE_FAILED, format!("{part}: {}", failure.message)),
        None => {
            waiting(reasons::IN_PLACE_UPDATING, format!("{part} is being updated to {}", request.version))
        }
    }
}

/// A build's suffix does not count, since a kubelet need not report it.
fn runs(node: &Node, version: &KubernetesVersion) -> bool {
    let numbers = |version: &KubernetesVersion| (version.major(), version.minor(), version.patch());
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let running = info.and_then(|info| KubernetesVersion::parse(&info.kubelet_version).ok());
    running.is_some_and(|running| numbers(&running) == numbers(version))
        && node_condition(node, "Ready").is_some_and(|ready| ready.status == "True")
}
