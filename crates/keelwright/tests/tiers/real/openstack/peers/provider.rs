//! Cluster API's own managers and its OpenStack provider make a cluster, and we go on with it.

use keelwright_harness::fleet::{items, move_to};
use keelwright_harness::upstream::{Upstream, stand_in_for_kind, with_upstream};
use keelwright_harness::{BareCluster, TestPlane, Tethered, peer, wait_for};
use serde_json::json;

use super::Servers;
use crate::manual::blocks_of;
use crate::plane::install::node::Node;
use crate::plane::peers::{VERSIONS, names, set_versions};
use crate::plane::providers::list;
use crate::real::openstack::cluster_templates::from_template;
use crate::real::openstack::in_lab;
use crate::real::openstack::project::{Inventory, Project};
use crate::real::openstack::scene::shape;

const PARTS: &str = "machines,openstackclusters,openstackmachines,openstackservers";

fn install(upstream: &Upstream, cluster: &BareCluster) -> Vec<Tethered> {
    let mut managers = upstream.install(cluster);
    // The provider watches this kind of the OpenStack Resource Controller, whether or not it is used.
    stand_in_for_kind(cluster.plane(), "openstack.k-orc.cloud", "v1alpha1", "Image");
    managers.push(upstream.add_provider(cluster.plane(), "openstack", &[], ""));
    managers
}

/// The provider's default template, with a bastion, trunks and root volumes.
fn manifests(plane: &TestPlane, project: &Project) -> String {
    let values =
        [("CLUSTER_NAME", "east"), ("KUBERNETES_VERSION", VERSIONS[0]), ("CONTROL_PLANE_MACHINE_COUNT", "1")];
    let mut objects =
        from_template(plane, project, &peer("openstack/templates/cluster-template.yaml"), &values);
    let bastion = json!({ "spec": { "flavor": "m1.small", "image": { "filter": { "name": "node" } } } });
    let machine = json!({ "template": { "spec": { "trunk": true, "rootVolume": { "sizeGiB": 1 } } } });
    for object in &mut objects {
        match object["kind"].as_str().unwrap() {
            "OpenStackCluster" => object["spec"]["bastion"] = bastion.clone(),
            "OpenStackMachineTemplate" => json_patch::merge(&mut object["spec"], &machine),
            _ => {}
        }
    }
    list(objects)
}

/// `switch` returns the plane that has the cluster afterwards, and the node of an installation that it has made.
fn goes_on_after(
    switch: impl for<'a> FnOnce(
        &Upstream,
        &'a BareCluster,
        Vec<Tethered>,
        &'a TestPlane,
    ) -> (&'a TestPlane, Option<Node<'a>>),
) {
    in_lab(|| {
        with_upstream(|upstream| {
            let (project, theirs, spare) = (&Project::new(), &BareCluster::start(), &TestPlane::start());
            let (empty, managers) = (project.inventory(), install(upstream, theirs));
            let [old, new] = VERSIONS;
            // kubectl would check it by itself, without defaults, while the new schemas are not yet published.
            theirs.kubectl("apply --validate=false -f -").stdin(&manifests(theirs.plane(), project)).ok();
            let servers = Servers::of(project, theirs.plane());
            servers.become_available(theirs.plane(), 2, old);
            theirs.plane().writes_at_rest(|| true);

            let holdings = |plane| (names(plane, PARTS), project.inventory());
            let (before, sent) = (holdings(theirs.plane()), project.proxy.mutations().len());
            let (ours, node) = switch(upstream, theirs, managers, spare);
            wait_for("every resource to be taken over", || {
                let all = items(ours, "openstackclusters,openstackmachines,openstackservers");
                all.iter().all(|object| object["metadata"]["annotations"]["keelwright.io/notes"].is_string())
            });
            servers.become_available(ours, 2, old);
            ours.writes_at_rest(|| !ours.get(PARTS).to_string().contains(r#""type":"Waiting""#));
            assert_eq!(Vec::from_iter(project.proxy.mutations()[sent..].iter().map(shape)), [""; 0]);
            assert_eq!(holdings(ours), before);

            set_versions(ours, new);
            servers.become_available(ours, 2, new);
            let (upgraded, last) = (holdings(ours), &TestPlane::start());
            let counts =
                |(_, all): &(_, Inventory)| Vec::from_iter(all.iter().map(|(kind, ids)| (*kind, ids.len())));
            assert_eq!(counts(&upgraded), counts(&before));

            move_to(ours, last, "").arg("--kubeconfig").arg(ours.kubeconfig()).ok();
            servers.become_available(last, 2, new);
            assert_eq!(holdings(last), upgraded);

            last.kubectl("delete clusters --all --wait=false").ok();
            servers.run_until("the deletion", last, || items(last, &format!("clusters,{PARTS}")).is_empty());
            assert_eq!(project.inventory(), empty);
            node.iter().for_each(Node::assert_nothing_was_forbidden);
        });
    });
}

#[test]
#[ignore = "long, peers, real, upstream"]
fn a_cluster_of_the_openstack_provider_is_taken_over_upgraded_moved_and_deleted() {
    goes_on_after(|_, theirs, managers, _| {
        let plane = theirs.plane();
        plane.shell(&blocks_of("openstack", "sh")[0]).env("KUBECONFIG", plane.kubeconfig()).ok();
        wait_for("their pods to go", || theirs.names("pods -A -l cluster.x-k8s.io/provider").is_empty());
        drop(managers);
        (plane, Some(Node::with_keelwright(theirs)))
    });
}

#[test]
#[ignore = "long, peers, real, upstream"]
fn a_cluster_of_the_openstack_provider_comes_with_clusterctl_move_and_is_upgraded_moved_and_deleted() {
    goes_on_after(|upstream, theirs, _managers, ours| {
        upstream.clusterctl(theirs.plane(), "move --to-kubeconfig").arg(ours.kubeconfig()).ok();
        (ours, None)
    });
}
