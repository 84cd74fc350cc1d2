//! Creates, starts and bootstraps a DevMachine's container, and removes it.

use std::time::Duration;

use ipnet::Ipv4Net;
use jiff::SignedDuration;
use keelwright_api::cluster::Cluster;
use keelwright_api::dev::{DevMachine, DockerMachine, Mount};
use keelwright_api::duration;
use keelwright_api::meta::{Condition, MachineAddress, MachineAddressType};
use keelwright_contract::membership::is_control_plane;
use keelwright_engine::Context;
use keelwright_object::ApiObject;

use super::{BOOTSTRAP_COMPLETED, CONTAINER_PROVISIONED, Observed, cluster_identity, custom_image};
use crate::backend::docker::bootstrap::{self, Instance, Outcome, Scripts};
use crate::backend::docker::container_spec::{Bind, ContainerSpec, Node};
use crate::backend::docker::inspect::ImageKind;
use crate::backend::docker::launch::Launch;
use crate::backend::docker::objects::{Container, ContainerRole, ContainerState, Owner};
use crate::backend::docker::{
    Action, Pending, USED_DOCKER, Unreachable, addresses, blocked, deletion, haproxy, missing_node_image,
};
use crate::backend::{MachinePlan, machine_status};
use crate::reasons;
use crate::related::{Prerequisites, RelatedObjects};

const DEFAULT_BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const KUBEADM_SERVICES: &str = "10.96.0.0/12";
/// No event tells when a static pod crashes.
const CRASH_CHECK_INTERVAL: SignedDuration = SignedDuration::from_secs(15);

pub(crate) fn plan(
    plan: &mut MachinePlan,
    related: &RelatedObjects,
    observed: &Result<Observed, Unreachable>,
    context: &Context,
) {
    let object = plan.object.clone();
    let spec = object.spec.backend.docker.clone().unwrap_or_default();
    if object.is_deleting() {
        if let Some(pending) = deletion(plan, observed.as_ref().map(leftover)) {
            let condition = pending.add_to(plan, CONTAINER_PROVISIONED, "Deleting");
            machine_status(plan).conditions.set(condition);
        }
        return;
    }

    let running = observed.as_ref().map_err(Pending::from).and_then(|observed| {
        let planner = Planner { object: &object, spec: &spec, related, observed, context };
        planner.running_container().map(|container| (planner, container))
    });
    let (planner, container) = match running {
        Ok(running) => running,
        Err(pending) => {
            let condition = pending.add_to(plan, CONTAINER_PROVISIONED, "NotProvisioned");
            let conditions = &mut machine_status(plan).conditions;
            conditions.set(condition);
            if !conditions.is_true(BOOTSTRAP_COMPLETED) {
                conditions.remove(BOOTSTRAP_COMPLETED);
            }
            return;
        }
    };

    // Stored before the bootstrap starts. From here on the container may hold the cluster's data, so it is
    // never made again, and a Node that a failed bootstrap leaves behind can be found.
    plan.object.spec.provider_id = Some(provider_id(container));
    plan.set_state(&USED_DOCKER, &true);
    if planner.observed.bootstrap == Outcome::Running {
        plan.recheck_in(CRASH_CHECK_INTERVAL);
    }
    let bootstrap = match planner.bootstrap(container) {
        Ok(remark) => Condition::new(BOOTSTRAP_COMPLETED, true, "Completed").with_message(remark),
        Err(pending) => pending.add_to(plan, BOOTSTRAP_COMPLETED, "NotCompleted"),
    };
    let status = machine_status(plan);
    status.conditions.extend([Condition::new(CONTAINER_PROVISIONED, true, "Provisioned"), bootstrap]);
    status.addresses = vec![
        MachineAddress { type_: MachineAddressType::Hostname, address: planner.hostname(&container.owner) },
        MachineAddress { type_: MachineAddressType::InternalIp, address: container.address.to_string() },
        MachineAddress { type_: MachineAddressType::ExternalIp, address: container.address.to_string() },
    ];
}

fn leftover(observed: &Observed) -> Option<Pending> {
    let container =
        observed.container.iter().map(|container| Action::RemoveContainer(container.name.clone()));
    container.chain(observed.volumes.iter().cloned().map(Action::RemoveVolume)).next().map(Pending::from)
}

fn provider_id(container: &Container) -> String {
    format!("docker:////{}", container.name)
}

#[derive(Clone, Copy)]
struct Planner<'a> {
    object: &'a DevMachine,
    spec: &'a DockerMachine,
    related: &'a RelatedObjects,
    observed: &'a Observed,
    context: &'a Context,
}

impl<'a> Planner<'a> {
    fn running_container(self) -> Result<&'a Container, Pending> {
        let Some(container) = &self.observed.container else {
            if let Some(id) = &self.object.spec.provider_id {
                let message = format!("The container of {id} is gone. {}", self.how_to_replace());
                return Err(blocked(reasons::CONTAINER_DELETED, message));
            }
            return Err(self.create()?.into());
        };
        let name = &container.name;
        match container.state {
            ContainerState::Running => Ok(container),
            ContainerState::Created => Err(self.start(container)?.into()),
            ContainerState::Paused => Err(blocked(
                reasons::CONTAINER_PAUSED,
                format!("The container is paused; run `docker unpause {name}`"),
            )),
            ContainerState::Removing => Err(Action::RemoveContainer(name.clone()).into()),
            ContainerState::Stopped => {
                let mut message = format!("The container has stopped; run `docker start {name}`");
                if self.observed.bootstrap != Outcome::Succeeded {
                    message = format!("{message}. Its log ends:\n{}", self.observed.recent_output);
                }
                Err(blocked(reasons::CONTAINER_STOPPED, message))
            }
        }
    }

    /// A control plane Machine cannot leave an etcd that has no quorum.
    fn how_to_replace(self) -> &'static str {
        if self.related.machine.as_ref().is_some_and(is_control_plane) {
            "If its control plane is still available, delete the Machine to get another"
        } else {
            "Delete the Machine to get another"
        }
    }

    fn create(self) -> Result<Action, Pending> {
        let Prerequisites { cluster, machine, dev_cluster, .. } = self.prerequisites()?;
        let environment = &self.observed.environment;
        self.timeout()?;
        let binds = self.spec.extra_mounts.iter().enumerate().map(bind).collect::<Result<_, _>>()?;
        let image = match (custom_image(self.object), self.related.version(self.object), environment.image) {
            (Some(image), _, Some(_)) => image.to_owned(),
            (Some(image), _, None) => return Ok(Action::PullImage(image.to_owned())),
            (None, Some(version), Some(_)) => keelwright_node_image::image_name(version),
            (None, Some(version), None) => return Err(missing_image(version)),
            (None, None, _) => {
                return Err(invalid(format!(
                    "Set spec.version on Machine {}, or customImage here",
                    machine.name()
                )));
            }
        };
        let ranges = cluster.spec.cluster_network.services.iter();
        let services = ranges.flat_map(|ranges| &ranges.cidr_blocks).find_map(|block| block.parse().ok());
        let pods =
            (environment.image == Some(ImageKind::Keelwright)).then(|| pod_range(cluster)).transpose()?;
        let has_load_balancer =
            environment.neighbours.iter().any(|other| other.role == ContainerRole::LoadBalancer);
        let (Some(network), true) = (&environment.network, has_load_balancer) else {
            let message =
                format!("Docker has no network and load balancer for DevCluster {}", dev_cluster.name());
            return Err(blocked(reasons::WAITING_FOR_CLUSTER_INFRASTRUCTURE_READY, message));
        };

        let owner = Owner {
            identity: self.context.identity.clone(),
            cluster: cluster_identity(self.related),
            object: self.object.key(),
        };
        let taken: Vec<_> = environment.neighbours.iter().map(|other| other.address).collect();
        let address = addresses::free_host(network.subnet, &taken, &owner.identity).ok_or_else(|| {
            blocked(reasons::NO_FREE_ADDRESS, format!("Every address in {} is in use", network.subnet))
        })?;
        let no_proxy = no_proxy(cluster, network.subnet);
        let node = Some(Node { hostname: self.hostname(&owner), pods, services, no_proxy, binds });
        let role =
            if is_control_plane(machine) { ContainerRole::ControlPlane } else { ContainerRole::Worker };
        let container = Container {
            name: owner.name(machine.name()),
            owner,
            role,
            address,
            state: ContainerState::Created,
        };
        Ok(Action::CreateContainer(ContainerSpec { container, image, network: network.name.clone(), node }))
    }

    fn start(self, container: &Container) -> Result<Action, Pending> {
        // Two DevMachines may choose one address at the same moment. Docker lets only one of them start.
        let has_priority =
            |other: &Container| other.state != ContainerState::Created || other.name < container.name;
        if self
            .observed
            .environment
            .neighbours
            .iter()
            .any(|other| other.address == container.address && has_priority(other))
        {
            return Ok(Action::RemoveContainer(container.name.clone()));
        }
        let scripts = self.scripts(container, self.prerequisites()?.bootstrap_data)?;
        Ok(Action::StartNode { container: container.name.clone(), scripts })
    }

    /// Once the bootstrap has succeeded, a remark on what it left out.
    fn bootstrap(self, container: &Container) -> Result<String, Pending> {
        let log = format!("{}/log", bootstrap::FOLDER);
        let failed = |what: &str| blocked(reasons::FAILED, format!("The bootstrap {what}"));
        match &self.observed.bootstrap {
            Outcome::NotStarted => {
                let config = self.observed.environment.load_balancer_config.as_deref().unwrap_or_default();
                if container.role == ContainerRole::ControlPlane && !haproxy::lists(config, &container.name) {
                    return Err(blocked(
                        reasons::WAITING_FOR_LOAD_BALANCER,
                        "Waiting for the load balancer to list this node",
                    ));
                }
                let images = self.spec.pre_load_images.clone();
                let timeout = self.timeout()?;
                Err(Action::Bootstrap(Launch { container: container.name.clone(), images, timeout }).into())
            }
            Outcome::Running if !self.observed.recent_output.is_empty() => Err(blocked(
                reasons::NOT_COMPLETED,
                format!("The bootstrap is running, but {}", self.observed.recent_output),
            )),
            Outcome::Running => Err(blocked(
                reasons::NOT_COMPLETED,
                format!("The bootstrap is running; `docker exec {} cat {log}` shows it", container.name),
            )),
            Outcome::Interrupted => {
                Err(failed("was cut short by a restart of the container; delete the Machine to get another"))
            }
            Outcome::Failed { timed_out: false, output } => {
                Err(failed(&format!("failed. Its output ends:\n{output}")))
            }
            Outcome::Failed { timed_out: true, output } => {
                Err(failed(&format!("took longer than bootstrapTimeout allows. Its output ends:\n{output}")))
            }
            Outcome::Succeeded => {
                let scripts =
                    self.related.bootstrap_data.as_ref().and_then(|data| self.scripts(container, data).ok());
                let skipped = scripts.map(|scripts| scripts.skipped).filter(|skipped| !skipped.is_empty());
                let remark =
                    skipped.map(|skipped| format!("Not applied in a container: {}", skipped.join(", ")));
                Ok(remark.unwrap_or_default())
            }
        }
    }

    fn prerequisites(self) -> Result<Prerequisites<'a>, Pending> {
        self.related
            .prerequisites(self.object, self.context)
            .map_err(|wait| blocked(wait.reason, wait.message))
    }

    fn scripts(self, container: &Container, data: &[u8]) -> Result<Scripts, Pending> {
        let instance = Instance {
            hostname: &self.hostname(&container.owner),
            id: &container.name,
            address: container.address,
            provider_id: &provider_id(container),
            systemd: self.observed.environment.image == Some(ImageKind::Kind),
        };
        bootstrap::scripts(data, &instance).map_err(|error| {
            blocked(reasons::INVALID_BOOTSTRAP_DATA, format!("The bootstrap data cannot be run: {error}"))
        })
    }

    fn hostname(self, owner: &Owner) -> String {
        owner.hostname(self.related.machine.as_ref().map_or(self.object.name(), |machine| machine.name()))
    }

    fn timeout(self) -> Result<Duration, Pending> {
        let timeout = self.spec.bootstrap_timeout.as_deref().map(duration::parse).transpose();
        let timeout = timeout.map_err(|error| invalid(format!("bootstrapTimeout: {error}")))?;
        Ok(timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_BOOTSTRAP_TIMEOUT))
    }
}

fn invalid(message: String) -> Pending {
    blocked(reasons::INVALID_SPEC, message)
}

fn missing_image(version: &str) -> Pending {
    match keelwright_downloads::kubernetes(version) {
        Ok(release) => missing_node_image(release.version),
        Err(error) => invalid(format!("{error}, or set customImage to one of kind's node images")),
    }
}

fn bind((index, mount): (usize, &Mount)) -> Result<Bind, Pending> {
    let absolute = |path: &Option<String>, field| {
        let path = path.clone().filter(|path| path.starts_with('/'));
        path.ok_or_else(|| invalid(format!("extraMounts[{index}].{field} must be an absolute path")))
    };
    Ok(Bind {
        host_path: absolute(&mount.host_path, "hostPath")?,
        path: absolute(&mount.container_path, "containerPath")?,
        read_only: mount.read_only == Some(true),
    })
}

/// kubeadm hands the proxy variables on to the control plane's pods, which must reach these directly.
fn no_proxy(cluster: &Cluster, nodes: Ipv4Net) -> Vec<String> {
    let network = &cluster.spec.cluster_network;
    let services = network.services.as_ref().map(|services| services.cidr_blocks.join(","));
    let mut direct = vec![nodes.to_string()];
    direct.extend(pod_range(cluster).ok().map(|pods| pods.to_string()));
    direct.push(services.unwrap_or_else(|| KUBEADM_SERVICES.into()));
    direct.extend([
        ".svc".into(),
        format!(".{}", network.service_domain.as_deref().unwrap_or("cluster.local")),
    ]);
    direct
}

fn pod_range(cluster: &Cluster) -> Result<Ipv4Net, Pending> {
    let blocks = cluster.spec.cluster_network.pods.as_ref().map(|pods| pods.cidr_blocks.as_slice());
    addresses::pod_range(blocks.unwrap_or_default()).ok_or_else(|| {
        invalid(format!(
            "spec.clusterNetwork.pods.cidrBlocks of Cluster {} must be one IPv4 range, a /20 or wider, for Docker nodes",
            cluster.name()
        ))
    })
}
