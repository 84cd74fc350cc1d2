//! The bastion: an OpenStackServer, and a floating IP that outlives its replacements.

use keelwright_api::labels;
use keelwright_api::openstack::{
    Bastion, BastionStatus, ManagedGroup, OpenStackClusterSpec, OpenStackServer,
};
use keelwright_engine::Wait;
use keelwright_object::ApiObject;
use serde_json::json;

use super::floating::WantedFloatingIp;
use super::network::NetworkPlacement;
use super::roles::{self, bastion};
use super::{ClusterPlan, Observed, non_empty, status};
use crate::reasons;
use crate::server_spec::server_spec;

/// A digest of what the user asked for when the server was made. Only a change in that replaces it.
const INTENT: &str = "keelwright.io/bastion";

pub(super) fn is_bastion(server: &OpenStackServer) -> bool {
    server.annotation(INTENT).is_some()
}

pub(super) fn plan(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
    placement: &NetworkPlacement,
) -> Option<()> {
    status(plan).bastion = None;
    let Some(wanted) = spec.enabled_bastion() else {
        plan.remove_role(&observed.owned.floating_ips, &bastion());
        match &observed.bastion {
            Some(server) => delete_server(plan, server),
            None => _ = plan.remove_role(&observed.owned.groups, &roles::group(ManagedGroup::Bastion)),
        }
        return None;
    };
    let desired = desired(plan, wanted, observed);
    let desired = plan.require(&desired)?;
    let alternative = "disable the bastion";
    let address =
        WantedFloatingIp { role: bastion(), request: &observed.bastion_address, placement, alternative };
    let is_public =
        matches!(observed.references.external, Ok(Some(_))) || non_empty(&wanted.floating_ip).is_some();
    let Some(server) = &observed.bastion else {
        if is_public {
            address.check(plan, observed)?;
        }
        plan.create(desired.clone());
        return None;
    };
    // One that another controller made has no digest, and is taken to be what the spec asks for.
    let intent = desired.annotation(INTENT)?;
    if server.is_deleting() || server.annotation(INTENT).is_some_and(|recorded| recorded != intent) {
        delete_server(plan, server);
        return None;
    }
    plan.update(server, |server| {
        server.set_annotation(INTENT, intent);
        server.spec.identity_ref.clone_from(&desired.spec.identity_ref);
    });

    let (is_ready, instance) =
        server.status.clone().map(|status| (status.ready == Some(true), status.instance)).unwrap_or_default();
    let port = if is_ready { instance.resources.ports.first() } else { None };
    if port.is_none() {
        plan.wait(reasons::WAITING_FOR_BASTION, format!("OpenStackServer {} is not ready", server.name()));
    }
    let ours = observed.owned.floating_ips.chosen(&plan.object, &bastion());
    let is_outdated =
        ours.zip(non_empty(&wanted.floating_ip)).is_some_and(|(ours, given)| ours.address != given);
    if is_outdated {
        plan.remove_role(&observed.owned.floating_ips, &bastion());
    }
    let floating_ip = match port {
        Some(port) if is_public && !is_outdated => address.ensure(plan, observed, Some(&port.id)),
        _ => None,
    };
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

fn delete_server(plan: &mut ClusterPlan, server: &OpenStackServer) {
    plan.delete(server);
    plan.wait(reasons::WAITING_FOR_BASTION, format!("OpenStackServer {} is being deleted", server.name()));
}

fn desired(plan: &ClusterPlan, wanted: &Bastion, observed: &Observed) -> Result<OpenStackServer, Wait> {
    let group = plan.object.status.as_ref().and_then(|status| status.bastion_security_group.as_ref());
    let group = group.map(|group| group.id.as_str());
    let mut machine = wanted.spec.clone().unwrap_or_default();
    let mut spec = server_spec(&machine, &plan.object, group).map_err(|cause| Wait {
        reason: reasons::INVALID_SPEC,
        message: format!("spec.bastion.spec: {cause}"),
    })?;
    spec.availability_zone = non_empty(&wanted.availability_zone).map(str::to_owned);
    machine.identity_ref = None;
    let intent = json!([machine, spec.availability_zone, group]).to_string();

    let mut server = OpenStackServer::new(&observed.names.bastion(), spec);
    server.metadata.namespace = Some(plan.object.namespace().to_owned());
    server.set_annotation(INTENT, keelwright_pki::sha256_hex(intent));
    if let Some(cluster) = plan.object.label(labels::CLUSTER_NAME) {
        server.set_label(labels::CLUSTER_NAME, cluster);
    }
    Ok(server)
}
