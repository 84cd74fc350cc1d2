//! Nodes whose Machine or MachinePool was deleted while the cluster was out of reach.
//!
//! `nodeDeletionTimeoutSeconds` lets such an owner go. It leaves its name on the Cluster, which deletes the Nodes
//! once it can.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use keelwright_api::annotations::{MACHINE, OWNER_KIND, OWNER_NAME};
use keelwright_api::cluster::{Cluster, Machine, MachinePool};
use keelwright_client::Scope;
use keelwright_engine::{Context, Error, Plan, Reason, View, Wait, Write};
use keelwright_object::{ApiObject, Kind};

use crate::nodes::{BestEffortWrite, is_silent};

/// On a Cluster: the deleted owners, each as `KIND/NAME`, separated by commas.
pub(crate) const LEFT_BY: &str = "keelwright.io/nodes-left-by";
/// Keeps the annotation far below the API server's limit.
const MOST_OWNERS: usize = 500;

/// Leaves the Nodes of the plan's object to its Cluster. The error says why the object must wait instead.
pub(crate) fn hand_over<K: Kind, A>(
    plan: &mut Plan<K, A>,
    context: &Context,
    reason: Reason,
) -> Result<(), Wait> {
    let Some(cluster) = &context.cluster else { return Ok(()) };
    let mut owners = listed_on(cluster);
    owners.insert(entry(&plan.object));
    if owners.len() > MOST_OWNERS {
        return Err(Wait::new(
            reason,
            format!(
                "The cluster's Nodes are out of reach, and the annotation {LEFT_BY} of Cluster {} is full",
                cluster.name()
            ),
        ));
    }
    plan.update(cluster, |cluster| store(cluster, owners));
    Ok(())
}

/// The cluster's Nodes, if some were left to it and they are in reach.
pub(crate) async fn observe(cluster: &Cluster, view: &View) -> Result<Option<Vec<Node>>, Error> {
    if cluster.annotation(LEFT_BY).is_none() || cluster.is_deleting() {
        return Ok(None);
    }
    let Ok(workload) = view.workload(cluster.namespace(), cluster.name()).await? else { return Ok(None) };
    match workload.list(&Scope::default()) {
        Err(Error::Loading) => Err(Error::Loading),
        listed => Ok(listed.ok()),
    }
}

/// A Node goes once its kubelet is silent. An owner is forgotten when none of its Nodes still reports, or when
/// another has been made under its name.
pub(crate) fn plan<'a, A: From<BestEffortWrite>>(
    plan: &mut Plan<Cluster, A>,
    nodes: &[Node],
    machines: impl Iterator<Item = &'a Machine>,
    pools: &[MachinePool],
) {
    let mut living: BTreeSet<String> = machines.filter(|each| !each.is_deleting()).map(entry).collect();
    living.extend(pools.iter().filter(|each| !each.is_deleting()).map(entry));
    let gone = &listed_on(&plan.object) - &living;
    let mut awaited = BTreeSet::new();
    for node in nodes {
        let Some(owner) = owner_of(node).filter(|owner| gone.contains(owner)) else { continue };
        if !is_silent(node) {
            awaited.insert(owner);
        } else if let Some(write) = Write::delete(node) {
            plan.act(BestEffortWrite(write).into());
        }
    }
    store(&mut plan.object, awaited);
}

fn entry(owner: &impl ApiObject) -> String {
    format!("{}/{}", owner.resource().kind, owner.name())
}

fn owner_of(node: &Node) -> Option<String> {
    match node.annotation(MACHINE) {
        Some(machine) => Some(format!("Machine/{machine}")),
        None => Some(format!("{}/{}", node.annotation(OWNER_KIND)?, node.annotation(OWNER_NAME)?)),
    }
}

fn listed_on(cluster: &Cluster) -> BTreeSet<String> {
    cluster.annotation(LEFT_BY).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
}

fn store(cluster: &mut Cluster, owners: BTreeSet<String>) {
    if owners.is_empty() {
        cluster.remove_annotation(LEFT_BY);
    } else {
        cluster.set_annotation(LEFT_BY, owners.into_iter().collect::<Vec<_>>().join(","));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::samples::{at, condition, object, steps};

    fn node(name: &str, annotations: Value, ready: &str) -> Node {
        let metadata = json!({ "namespace": "", "annotations": annotations });
        object(
            name,
            json!({ "metadata": metadata, "status": { "conditions": [condition("Ready", ready, "")] } }),
        )
    }

    #[test]
    fn an_owner_that_no_longer_fits_on_the_list_waits() {
        let mut cluster: Cluster = object("c", json!({ "spec": {} }));
        store(&mut cluster, (0..MOST_OWNERS).map(|index| format!("Machine/m{index}")).collect());
        for (name, may_go) in [("m7", true), ("another", false)] {
            let machine: Machine = object(name, json!({ "spec": Machine::default().spec }));
            let context = Context::new(&machine, Some(cluster.clone()), at(0));
            let mut plan: Plan<Machine> = Plan::new(&machine, &context);
            assert_eq!(
                hand_over(&mut plan, &context, crate::reasons::DELETING_NODE).is_ok(),
                may_go,
                "{name}"
            );
        }
    }

    #[test]
    fn only_the_silent_nodes_of_listed_owners_that_are_gone_are_deleted() {
        let mut cluster: Cluster = object("c", json!({ "spec": {} }));
        cluster.set_annotation(LEFT_BY, "Machine/again,Machine/gone,Machine/late,Machine/none,MachinePool/p");
        let nodes = [
            node("again", json!({ MACHINE: "again" }), "Unknown"),
            node("gone", json!({ MACHINE: "gone" }), "Unknown"),
            node("late", json!({ MACHINE: "late" }), "True"),
            node("pooled", json!({ OWNER_KIND: "MachinePool", OWNER_NAME: "p" }), "Unknown"),
            node("unlisted", json!({ MACHINE: "unlisted" }), "Unknown"),
        ];
        let again: Machine = object("again", json!({ "spec": Machine::default().spec }));
        let mut planned: Plan<Cluster, BestEffortWrite> =
            Plan::new(&cluster, &Context::new(&cluster, None, at(0)));
        plan(&mut planned, &nodes, [&again].into_iter(), &[]);
        assert_eq!(
            steps(&planned),
            ["gone", "pooled"].map(|name| format!("try once more to delete Node {name}"))
        );
        assert_eq!(planned.object.annotation(LEFT_BY), Some("Machine/late"));
    }
}
