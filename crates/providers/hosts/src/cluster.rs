//! The HostCluster controller: the endpoint and the failure domains. It makes nothing, and so has nothing to delete.

use std::collections::BTreeSet;
use std::convert::Infallible;

use ipnet::Ipv4Net;
use keelwright_api::annotations;
use keelwright_api::cluster::{Cluster, MachineDeployment};
use keelwright_api::condition_types::READY;
use keelwright_api::hosts::{HostCluster, HostMachine, HostMachineTemplate, PodNetwork};
use keelwright_api::meta::{ApiEndpoint, Condition, ContractRef, FailureDomain};
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_engine::state::{Declared, Field};
use keelwright_engine::{Context, Controller, Effects, Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Kind, Resource};

use crate::inventory::{Inventory, Topic};
use crate::reasons;

/// The schema's limit.
const MOST_FAILURE_DOMAINS: usize = 100;
/// There were once enough Hosts for it.
const BEGUN: Field<bool> = Field::text("begun");

pub(crate) struct ClusterController;

pub(crate) struct Observed {
    failure_domains: BTreeSet<String>,
    /// Whether there are enough Hosts to begin.
    supply: Result<(), Wait>,
}

pub(crate) fn refers_to<K: Kind>(reference: &ContractRef) -> bool {
    let wanted = Resource::of::<K>();
    reference.api_group == wanted.group && reference.kind == wanted.kind
}

impl Controller for ClusterController {
    type Object = HostCluster;
    type Observed = Observed;
    type Action = Infallible;

    const STATE: &'static [&'static dyn Declared] = &[&BEGUN];

    fn concerns(object: &keelwright_object::Object) -> bool {
        object.annotation(annotations::MANAGED_BY).is_none()
    }

    async fn observe(&self, object: &HostCluster, context: &Context, view: &View) -> Result<Observed, Error> {
        let namespace = object.namespace();
        let topic = [Topic::FailureDomains(namespace.into())];
        let failure_domains =
            view.read_index(&topic, |all: &Inventory| all.of(namespace).failure_domains())?;
        let mut supply = Ok(());
        if let (Some(cluster), None) = (&context.cluster, BEGUN.of(object)) {
            let wanted = hosts_wanted(cluster, view).await?;
            let topic = [Topic::Unclaimed(namespace.into())];
            supply = view.read_index(&topic, |all: &Inventory| all.of(namespace).require(wanted))?;
        }
        Ok(Observed { failure_domains, supply })
    }

    fn plan(object: &HostCluster, observed: &Observed, context: &Context) -> Plan<HostCluster> {
        let mut plan = Plan::new(object, context);
        let Some(cluster) = &context.cluster else { return plan };
        let outcome = endpoint(object, cluster).and_then(|endpoint| {
            pod_range(object, cluster)?;
            observed.supply.clone().map(|()| endpoint)
        });
        let ready = match outcome {
            Ok(endpoint) => {
                plan.set_state(&BEGUN, &true);
                plan.object.spec.control_plane_endpoint = endpoint;
                plan.object.status.get_or_insert_default().initialization.provisioned = Some(true);
                Condition::new(READY, true, READY)
            }
            Err(Wait { reason, message }) => {
                plan.wait(reason, &message);
                Condition::new(READY, false, reason).with_message(message)
            }
        };
        let domain = |name: &String| FailureDomain {
            name: name.clone(),
            control_plane: Some(true),
            ..Default::default()
        };
        let status = plan.object.status.get_or_insert_default();
        status.failure_domains =
            observed.failure_domains.iter().take(MOST_FAILURE_DOMAINS).map(domain).collect();
        status.conditions.set(ready);
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

/// How many Hosts a new cluster takes. None if it has some already, as an imported one does.
async fn hosts_wanted(cluster: &Cluster, view: &View) -> Result<usize, Error> {
    let namespace = cluster.namespace();
    let machines: Vec<HostMachine> = view.in_cluster(namespace, cluster.name()).await?;
    if machines.iter().any(|machine| machine.spec.host_ref.is_some()) {
        return Ok(0);
    }
    let mut replicas = Vec::new();
    if let Some(reference) = &cluster.spec.control_plane_ref
        && let Ok(found) = view.provider(namespace, reference).await?
    {
        let template = found.object.field("/spec/machineTemplate/spec/infrastructureRef");
        replicas.extend(template.zip(found.object.field::<i32>("/spec/replicas")));
    }
    for workers in view.in_cluster::<MachineDeployment>(namespace, cluster.name()).await? {
        replicas.push((workers.spec.template.spec.infrastructure_ref, workers.spec.replicas.unwrap_or(0)));
    }
    let ours = replicas.into_iter().filter(|(template, _)| refers_to::<HostMachineTemplate>(template));
    Ok(ours.filter_map(|(_, count)| usize::try_from(count).ok()).sum())
}

fn endpoint(object: &HostCluster, cluster: &Cluster) -> Result<ApiEndpoint, Wait> {
    let given = [&object.spec.control_plane_endpoint, &cluster.spec.control_plane_endpoint];
    let host = given.iter().find_map(|endpoint| endpoint.host.as_ref()).or(object.spec.virtual_ip.as_ref());
    let host = host.ok_or_else(|| {
        Wait::new(reasons::INVALID_ENDPOINT, "Set spec.virtualIP or spec.controlPlaneEndpoint.host")
    })?;
    Ok(ApiEndpoint::new(
        host,
        given.iter().find_map(|endpoint| endpoint.port).unwrap_or(DEFAULT_API_PORT.into()),
    ))
}

/// The range of the pod network, if it is ours to route.
pub(crate) fn pod_range(object: &HostCluster, cluster: &Cluster) -> Result<Option<Ipv4Net>, Wait> {
    if object.spec.pod_network != Some(PodNetwork::Routed) {
        return Ok(None);
    }
    match cluster.spec.cluster_network.pods.as_ref().map(|pods| &pods.cidr_blocks[..]) {
        Some([only]) if let Ok(range) = only.parse::<Ipv4Net>() => Ok(Some(range.trunc())),
        _ => Err(Wait::new(
            reasons::INVALID_SPEC,
            format!(
                "With podNetwork Routed, spec.clusterNetwork.pods.cidrBlocks of Cluster {} must be one IPv4 range",
                cluster.name()
            ),
        )),
    }
}
