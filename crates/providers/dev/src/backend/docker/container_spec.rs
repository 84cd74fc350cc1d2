//! How each kind of container is configured.

use bollard::models::{
    ContainerCreateBody, DeviceMapping, EndpointIpamConfig, EndpointSettings, HostConfig,
    HostConfigCgroupnsModeEnum, Mount, MountType, MountVolumeOptions, NetworkingConfig, RestartPolicy,
    RestartPolicyNameEnum,
};
use ipnet::Ipv4Net;
use keelwright_node_image::proxy_variables;

use super::haproxy;
use super::objects::Container;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ContainerSpec {
    pub(super) container: Container,
    pub(super) image: String,
    pub(super) network: String,
    /// `None` for a load balancer.
    pub(super) node: Option<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Node {
    pub(super) hostname: String,
    /// `None` for one of kind's images, which has no pod network of its own.
    pub(super) pods: Option<Ipv4Net>,
    pub(super) services: Option<Ipv4Net>,
    /// The ranges and domains that are not reached through a proxy.
    pub(super) no_proxy: Vec<String>,
    pub(super) binds: Vec<Bind>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Bind {
    pub(super) host_path: String,
    pub(super) path: String,
    pub(super) read_only: bool,
}

impl ContainerSpec {
    pub(super) fn body(&self, drops_sys_resource: bool) -> ContainerCreateBody {
        let address = EndpointIpamConfig {
            ipv4_address: Some(self.container.address.to_string()),
            ..Default::default()
        };
        let endpoint = EndpointSettings { ipam_config: Some(address), ..Default::default() };
        let host = HostConfig {
            network_mode: Some(self.network.clone()),
            // This outlives a reboot of the host. A container that was killed, or keeps failing, stays down.
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::ON_FAILURE),
                maximum_retry_count: Some(1),
            }),
            // haproxy and systemd must be the first process, whatever the daemon's default.
            init: Some(false),
            ..Default::default()
        };
        let body = ContainerCreateBody {
            image: Some(self.image.clone()),
            labels: Some(self.container.labels()),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(self.network.clone(), endpoint)].into()),
            }),
            ..Default::default()
        };
        let Some(node) = &self.node else {
            let entrypoint = strings(&["haproxy", "-W", "-db", "-f", haproxy::CONFIG]);
            return ContainerCreateBody { entrypoint, host_config: Some(host), ..body };
        };
        let ranges = [("POD_CIDR", node.pods), ("SERVICE_CIDR", node.services)];
        let ranges = ranges.into_iter().filter_map(|(name, range)| Some(format!("{name}={}", range?)));
        let variables = ranges.chain(["KUBECONFIG=/etc/kubernetes/admin.conf".to_owned()]);
        ContainerCreateBody {
            hostname: Some(node.hostname.clone()),
            env: Some(variables.chain(proxy_variables(&node.no_proxy)).collect()),
            // systemd reports its progress only to a terminal.
            tty: Some(true),
            host_config: Some(self.node_host_config(node, host, drops_sys_resource)),
            ..body
        }
    }

    fn node_host_config(&self, node: &Node, host: HostConfig, drops_sys_resource: bool) -> HostConfig {
        // On a volume, so that containerd's overlays are not stacked on Docker's.
        let var = Mount {
            typ: Some(MountType::VOLUME),
            source: Some(self.container.name.clone()),
            target: Some("/var".to_owned()),
            volume_options: Some(MountVolumeOptions {
                labels: Some(self.container.owner.labels()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let binds = node.binds.iter().map(|bind| Mount {
            typ: Some(MountType::BIND),
            source: Some(bind.host_path.clone()),
            target: Some(bind.path.clone()),
            read_only: Some(bind.read_only),
            ..Default::default()
        });
        let host = HostConfig {
            mounts: Some(binds.chain([var]).collect()),
            tmpfs: Some(["/run", "/tmp"].map(|path| (path.to_owned(), "exec".to_owned())).into()),
            security_opt: strings(&["seccomp=unconfined", "apparmor=unconfined", "label=disable"]),
            cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
            userns_mode: Some("host".to_owned()),
            ..host
        };
        if node.pods.is_none() {
            return HostConfig {
                privileged: Some(true),
                binds: strings(&["/lib/modules:/lib/modules:ro"]),
                ..host
            };
        }
        // As powerful as a privileged container, which an older Docker cannot start on a host that lacks CAP_SYS_RESOURCE.
        HostConfig {
            cap_add: strings(&["ALL"]),
            cap_drop: strings(&["SYS_RESOURCE"]).filter(|_| drops_sys_resource),
            masked_paths: strings(&[]),
            readonly_paths: strings(&[]),
            device_cgroup_rules: strings(&["a *:* rwm"]),
            // The kubelet insists on opening the kernel's log.
            devices: Some(vec![DeviceMapping {
                path_on_host: Some("/dev/null".to_owned()),
                path_in_container: Some("/dev/kmsg".to_owned()),
                cgroup_permissions: Some("rw".to_owned()),
            }]),
            ..host
        }
    }
}

fn strings(words: &[&str]) -> Option<Vec<String>> {
    Some(words.iter().map(ToString::to_string).collect())
}
