//! From a HostMachine with no Host to a node. Nothing is changed on the host before all that can be checked has been.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use keelwright_api::version::KubernetesVersion;
use keelwright_cloud_config::kubeadm::{self, default_flag, field};
use keelwright_cloud_config::{CloudConfig, Instance};
use keelwright_contract::DEFAULT_API_PORT;
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::restore::was_restored;
use keelwright_engine::{Wait, Write};
use keelwright_object::{ApiObject, Key};
use serde_json::{Value, json};

use super::claiming;
use super::observed::READY_AT;
use super::planner::{MachinePlan, Planner, Reached, Stop, waits};
use crate::action::Change;
use crate::claim::Claim;
use crate::remote::{AddressUse, Probe};
use crate::step::{self, Next, Settings, State, Step, Task};
use crate::{cluster, host, reasons};

pub(super) fn plan(plan: &mut MachinePlan, planner: Planner) -> Result<(), Stop> {
    let reached = &host_to_use(plan, planner)?;
    let (name, report) = (reached.host.name(), reached.report);
    let address = report.node_address(&reached.host.spec);
    let address = address.ok_or_else(|| {
        Wait::new(reasons::HOST_CHECK_FAILED, format!("Host {name} has lost its node address"))
    })?;
    let running = |plan: &mut MachinePlan| {
        plan.mark_status_interim();
        waits(
            reasons::NOT_COMPLETED,
            format!("The bootstrap is running on Host {name}, with its log in /var/lib/keelwright/steps"),
        )
    };
    // kubeadm cannot simply be run again, so a bootstrap has one attempt.
    if let Some(record) =
        report.latest(&Task::Bootstrap).filter(|it| matches!(it.state, State::Failed | State::Interrupted))
    {
        return waits(reasons::FAILED, format!("On Host {name}, the bootstrap {}", record.failure()));
    }
    // A backup may be older than an update.
    let is_past = report.step.as_ref().is_some_and(|record| matches!(record.task, Task::Update(_)));
    match step::next(&Task::Bootstrap, report.step.as_ref(), planner.context.now) {
        Next::Start { serial, attempt } if !is_past => {
            start(plan, planner, reached, address, (serial, attempt))?;
            running(plan)
        }
        Next::Running(time) if !is_past => {
            plan.recheck_at(time);
            running(plan)
        }
        _ => {
            plan.object.spec.provider_id = Some(provider_id(&planner.object.key()));
            plan.set_state(&READY_AT, &address);
            Ok(())
        }
    }
}

/// The claimed Host, if it is ours already or fit to be taken. One that is not is given back while nothing has begun.
fn host_to_use<'a>(plan: &mut MachinePlan, planner: Planner<'a>) -> Result<Reached<'a>, Stop> {
    let (.., machine) = planner.related()?;
    let has_begun = planner.object.spec.provider_id.is_some();
    if machine.is_deleting() {
        return waits(reasons::WAITING_FOR_MACHINE, format!("Machine {} is being deleted", machine.name()));
    }
    // After a restore, its Host may be yet to come.
    let is_missing = planner.object.spec.host_ref.is_some()
        && planner.observed.host.is_none()
        && was_restored(planner.object);
    if planner.observed.own_host(planner.context).is_none() && !has_begun && !is_missing {
        return match &planner.observed.choice {
            Some(Ok(host)) => claiming::claim(plan, planner, host),
            Some(Err(wait)) if wait.reason == reasons::WAITING_FOR_HOST => planner.retry(plan, wait.clone()),
            Some(Err(wait)) => Err(wait.clone().into()),
            None => Err(no_data(planner).into()),
        };
    }
    let host = planner.own_host()?;
    let outcome = planner.reach(plan, host).and_then(|reached| {
        if !reached.report.is_owned_by(&planner.context.identity) {
            host::check(host, reached.report).or_else(|wait| planner.retry(plan, wait))?;
        }
        Ok(reached)
    });
    if matches!(outcome, Err(Stop::Waits(_))) && !has_begun && planner.observed.key.is_some() {
        plan.update(host, Claim::set_aside);
    }
    outcome
}

fn no_data(planner: Planner) -> Wait {
    let machine = planner.observed.machine.as_ref().map_or("", ApiObject::name);
    Wait::new(reasons::WAITING_FOR_BOOTSTRAP_DATA, format!("Machine {machine} has no bootstrap data yet"))
}

/// It names the HostMachine and not the Host, which later serves other Machines.
pub fn provider_id(host_machine: &Key) -> String {
    format!("keelwright://{host_machine}")
}

fn start(
    plan: &mut MachinePlan,
    planner: Planner,
    reached: &Reached,
    address: IpAddr,
    (serial, attempt): (u32, u32),
) -> Result<(), Stop> {
    let (cluster, host_cluster, machine) = planner.related()?;
    let name = reached.host.name();
    let version = machine.spec.version.as_deref().and_then(|version| KubernetesVersion::parse(version).ok());
    let version = version.ok_or_else(|| {
        Wait::new(reasons::INVALID_SPEC, format!("Set spec.version on Machine {}", machine.name()))
    })?;
    if let Some(node) = &planner.observed.node {
        let remark = if reached.report.has_left_behind(node) {
            plan.in_workload(Write::delete(node));
            "is left over from this machine and is being deleted"
        } else {
            "is another machine. If that is gone, delete the Node"
        };
        return waits(
            reasons::NODE_NAME_TAKEN,
            format!("The cluster has a Node {name} already, which {remark}"),
        );
    }
    let instance = Instance {
        hostname: name,
        id: &planner.context.identity,
        address,
        provider_id: &provider_id(&planner.object.key()),
    };
    let data = planner.observed.bootstrap_data.as_ref().ok_or_else(|| no_data(planner))?;
    let (config, role) = cloud_config(data, &instance)?;
    // The kubelet would take over a Node of its name, with another Machine's provider ID.
    if role.joins && planner.object.spec.provider_id.is_none() && !planner.observed.has_read_nodes {
        let message = format!("Cluster {} cannot be asked yet whether it has a Node {name}", cluster.name());
        return waits(reasons::WAITING_FOR_NODE_LIST, message);
    }
    let virtual_ip = host_cluster
        .spec
        .virtual_ip
        .as_ref()
        .filter(|_| is_control_plane(machine))
        .and_then(|text| text.parse().ok());
    let pod_range = cluster::pod_range(host_cluster, cluster)?;
    if let Some(range) = pod_range.filter(|range| IpNet::from(*range).contains(&address)) {
        return waits(
            reasons::INVALID_SPEC,
            format!("The pod range {range} contains {address}, the address of Host {name}"),
        );
    }
    let artifacts = planner.software(plan, reached, &version)?;
    if let Some(virtual_ip) = virtual_ip {
        check_virtual_ip(plan, planner, reached, virtual_ip, role.starts_cluster)?;
    }

    plan.object.spec.provider_id = Some(provider_id(&planner.object.key()));
    if reached.report.owner.is_none() {
        planner.take(plan, reached);
    }
    let settings = Settings {
        version: version.to_string(),
        files: planner.upload(plan, reached, artifacts),
        image_repository: planner.observed.image_repository.clone(),
        patches: None,
        node_name: name.to_owned(),
        node_address: Some(address),
        starts_cluster: role.starts_cluster,
        virtual_ip: virtual_ip.map(|address| (address, role.api_port.unwrap_or(DEFAULT_API_PORT.into()))),
        pod_range: pod_range.map(|range| range.to_string()),
        written_files: config.files.iter().map(|file| file.path.clone()).collect(),
    };
    let step = Step { serial, task: Task::Bootstrap, attempt, settings, bootstrap: config.into_scripts() };
    planner.change(plan, reached, Change::Start(step.into()));
    Ok(())
}

fn check_virtual_ip(
    plan: &mut MachinePlan,
    planner: Planner,
    reached: &Reached,
    address: Ipv4Addr,
    starts_cluster: bool,
) -> Result<(), Stop> {
    let problem =
        match planner.ask(plan, Probe(planner.observed.remote.clone(), reached.login.clone(), address))? {
            AddressUse::Distant => format!("is on no network of Host {}", reached.host.name()),
            AddressUse::Used if starts_cluster => "is in use, by some machine or for broadcasts".to_owned(),
            _ => return Ok(()),
        };
    planner.retry(plan, Wait::new(reasons::INVALID_ENDPOINT, format!("The virtual IP {address} {problem}")))
}

/// What kubeadm's configuration says about the node.
#[derive(Default)]
struct Role {
    starts_cluster: bool,
    joins: bool,
    api_port: Option<i32>,
}

fn cloud_config(data: &[u8], instance: &Instance) -> Result<(CloudConfig, Role), Wait> {
    let invalid = |cause: String| {
        Wait::new(reasons::INVALID_BOOTSTRAP_DATA, format!("The bootstrap data cannot be run: {cause}"))
    };
    let mut config = CloudConfig::read(data, instance).map_err(|cause| invalid(cause.to_string()))?;
    if !config.skipped.is_empty() {
        return Err(invalid(format!(
            "a Host takes files and commands, and not {}",
            config.skipped.join(", ")
        )));
    }
    let mut role = Role::default();
    for file in &mut config.files {
        let fit = |documents: &mut Vec<Value>| {
            documents.iter_mut().try_for_each(|document| fit(document, instance, &mut role))
        };
        kubeadm::edit(file, fit).map_err(|cause| invalid(cause.to_string()))?;
    }
    Ok((config, role))
}

/// Left to themselves, kubeadm and the kubelet would take the address of the default route.
fn fit(document: &mut Value, instance: &Instance, role: &mut Role) -> Option<()> {
    let document = document.as_object_mut()?;
    let starts_cluster = match document.get("kind")?.as_str()? {
        "InitConfiguration" => true,
        "JoinConfiguration" => false,
        _ => return Some(()),
    };
    let address = instance.address.to_string();
    let node = field(document, "nodeRegistration", json!({})).as_object_mut()?;
    field(node, "name", json!(instance.hostname));
    let flags = field(node, "kubeletExtraArgs", json!([])).as_array_mut()?;
    flags.retain(|flag| flag["name"] != "provider-id");
    default_flag(flags, "provider-id", instance.provider_id);
    default_flag(flags, "node-ip", &address);
    let control_plane = if starts_cluster {
        Some(document)
    } else {
        document.get_mut("controlPlane").and_then(Value::as_object_mut)
    };
    if let Some(control_plane) = control_plane {
        let endpoint = field(control_plane, "localAPIEndpoint", json!({})).as_object_mut()?;
        field(endpoint, "advertiseAddress", json!(address));
        role.api_port = endpoint.get("bindPort").and_then(|port| port.as_i64()?.try_into().ok());
    }
    (role.starts_cluster, role.joins) = (starts_cluster, !starts_cluster);
    Some(())
}
