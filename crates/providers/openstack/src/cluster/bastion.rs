//! The bastion: an OpenStackServer, and a floating IP that outlives its replacements.

use crate::reasons;
use keelwright_api::labels;
use keelwright_api::openstack::{
    Bastion, BastionStatus, ManagedGroup, OpenStackClusterSpec, OpenStackServer,
};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;
use serde_json::json;

use super::floating::Need;
use super::network::Site;
use super::observe::{Observed, bastion};
use super::{ClusterPlan, groups, set, status};
use crate::machine::server_spec;

/// A digest of what the user asked for when the server was made. Only a change in that replaces it.
const INTENT: &str = "keelwright.io/bastion";

pub(super) fn is_one(server: &OpenStackServer) -> bool {
    server.annotation(INTENT).is_some()
}

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    site: &Site,
) -> Option<()> {
    status(plan).bastion = None;
    let Some(wanted) = spec.enabled_bastion() else {
        plan.remove_role(&observed.made.floating_ips, &bastion());
        match &observed.bastion {
            Some(server) => retire(plan, server),
            None => _ = plan.remove_role(&observed.made.groups, &groups::role(ManagedGroup::Bastion)),
        }
        return None;
    };
    let draft = draft(plan, wanted, observed);
    let draft = plan.require(&draft)?;
    let alternative = "disable the bastion";
    let address = Need { role: bastion(), request: &observed.bastion_address, site, alternative };
    let is_public = matches!(observed.references.external, Ok(Some(_))) || set(&wanted.floating_ip).is_some();
    let Some(server) = &observed.bastion else {
        if is_public {
            address.check(plan, observed)?;
        }
        plan.create(draft.clone());
        return None;
    };
    // One that another controller made has no digest, and is taken to be what the spec asks for.
    let intent = draft.annotation(INTENT)?;
    if server.is_deleting() || server.annotation(INTENT).is_some_and(|recorded| recorded != intent) {
        retire(plan, server);
        return None;
    }
    plan.update(server, |server| {
        server.set_annotation(INTENT, intent);
        server.spec.identity_ref.clone_from(&draft.spec.identity_ref);
    });

    let (is_ready, instance) =
        server.status.clone().map(|status| (status.ready == Some(true), status.instance)).unwrap_or_default();
    let port = instance.resources.ports.first().filter(|_| is_ready);
    if port.is_none() {
        plan.wait(reasons::WAITING_FOR_BASTION, format!("OpenStackServer {} is not ready", server.name()));
    }
    let ours = observed.made.floating_ips.chosen(&plan.object, &bastion());
    let is_outdated = ours.zip(set(&wanted.floating_ip)).is_some_and(|(ours, given)| ours.address != given);
    if is_outdated {
        plan.remove_role(&observed.made.floating_ips, &bastion());
    }
    let port = port.filter(|_| is_public && !is_outdated);
    let floating_ip = port.and_then(|port| address.ensure(plan, observed, Some(&port.id)));
    let internal = instance.addresses.iter().find(|address| address.type_ == "InternalIP");
    status(plan).bastion = Some(BastionStatus {
        id: instance.instance_id.clone(),
        name: Some(server.name().to_owned()),
        ssh_key_name: server.spec.options.ssh_key_name.clone(),
        state: instance.instance_state.clone(),
        ip: internal.map(|address| address.address.clone()),
        floating_ip,
        resolved: instance.resolved,
        resources: instance.resources,
    });
    Some(())
}

fn retire(plan: &mut ClusterPlan, server: &OpenStackServer) {
    plan.delete(server);
    plan.wait(reasons::WAITING_FOR_BASTION, format!("OpenStackServer {} is being deleted", server.name()));
}

fn draft(plan: &ClusterPlan, wanted: &Bastion, observed: &Observed) -> Result<OpenStackServer, Wait> {
    let group = plan.object.status.as_ref().and_then(|status| status.bastion_security_group.as_ref());
    let (group, mut machine) =
        (group.map(|group| group.id.as_str()), wanted.spec.clone().unwrap_or_default());
    let mut spec = server_spec(&machine, &plan.object, group).map_err(|cause| Wait {
        reason: reasons::INVALID_SPEC,
        message: format!("spec.bastion.spec: {cause}"),
    })?;
    spec.availability_zone = set(&wanted.availability_zone).map(str::to_owned);
    machine.identity_ref = None;
    let intent = json!([machine, spec.availability_zone, group]).to_string();

    let mut server = OpenStackServer::new(&observed.bastion_name, spec);
    server.metadata.namespace = Some(plan.object.namespace().to_owned());
    server.set_annotation(INTENT, keelwright_pki::sha256_hex(intent));
    if let Some(cluster) = plan.object.label(labels::CLUSTER_NAME) {
        server.set_label(labels::CLUSTER_NAME, cluster);
    }
    Ok(server)
}
