//! Resolves a new server's references and checks its quota, before anything is created.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::openstack::{OpenStackServer, OpenStackServerSpec, PortSpec, ResolvedFixedIp};
use keelwright_engine::{Reason, Wait};
use serde_json::json;

use super::resolved_spec::{PortTarget, ResolvedSpec};
use super::{Cached, Observed, ports, quota, volumes};
use crate::client::{Cloud, CloudError, Record, Service};
use crate::compute::{Flavor, Image, ServerGroup, find_image};
use crate::entities::{Network, SecurityGroup, Subnet};
use crate::lookup::Found;
use crate::reasons;

/// Nova's limit, after encoding.
const LONGEST_USER_DATA: usize = 65_535;

/// Every problem is gathered, so that the user does not meet them one by one.
#[derive(Default)]
pub(super) struct Problems(pub(super) Vec<Wait>);

impl Problems {
    pub(super) fn add(&mut self, reason: Reason, message: impl Into<String>) {
        self.0.push(Wait { reason, message: message.into() });
    }

    fn take<T>(&mut self, found: Found<T>) -> Option<Record<T>> {
        found.map_err(|wait| self.0.push(wait)).ok()
    }

    pub(super) fn image(&mut self, found: Found<Image>) -> String {
        let Some(image) = self.take(found) else { return String::new() };
        if image.status != "active" {
            self.add(
                reasons::IMAGE_NOT_ACTIVE,
                format!("The {image} is {}; only an active image can boot", image.status),
            );
        }
        image.id
    }

    pub(super) fn key_pair(&mut self, name: &str, exists: bool) {
        if !exists {
            let message =
                format!("sshKeyName: the OpenStack user has no key pair {name}; create it as that user");
            self.add(reasons::KEY_PAIR_NOT_FOUND, message);
        }
    }

    pub(super) fn user_data(&mut self, name: &str, secret: Option<Secret>) -> Option<String> {
        let Some(data) = secret.and_then(|secret| secret.data?.remove("value")) else {
            self.add(reasons::WAITING_FOR_USER_DATA, format!("Waiting for the key value in Secret {name}"));
            return None;
        };
        let encoded = BASE64_STANDARD.encode(data.0);
        if encoded.len() > LONGEST_USER_DATA {
            let size = format!("{} bytes in base64, and Nova takes {LONGEST_USER_DATA}", encoded.len());
            self.add(
                reasons::USER_DATA_TOO_LARGE,
                format!("The user data in Secret {name} has {size}; shorten it"),
            );
        }
        Some(encoded)
    }
}

pub(super) fn user_data_name(object: &OpenStackServer) -> Option<&str> {
    object.spec.user_data_ref.as_ref()?.name.as_deref()
}

impl ResolvedSpec {
    pub(super) async fn read(
        object: &OpenStackServer,
        cached: &Cached,
        observed: &Observed,
        cloud: &Cloud,
    ) -> Result<Result<Self, Vec<Wait>>, CloudError> {
        let spec = &object.spec;
        let options = &spec.options;
        let mut resolved_spec = Self::default();
        let mut problems = Problems::default();
        if let Some(name) = user_data_name(object) {
            resolved_spec.user_data = problems.user_data(name, cached.user_data.clone());
        }
        resolved_spec.image =
            problems.image(find_image(&options.image, cached.referenced_image.as_deref(), cloud).await?);
        let flavor = json!({ "id": spec.flavor_id, "filter": { "name": spec.flavor } });
        let flavor = problems.take::<Flavor>(cloud.find("flavor", &flavor, &[]).await?);
        if let Some(name) = options.ssh_key_name.as_ref().filter(|name| !name.is_empty()) {
            problems
                .key_pair(name, cloud.read(Service::Compute, &["os-keypairs", name], &[]).await?.is_some());
        }
        if let Some(group) = &options.server_group {
            let group = problems.take::<ServerGroup>(cloud.find("serverGroup", group, &[]).await?);
            resolved_spec.server_group = group.map(|group| group.id);
        }
        for (index, port) in options.ports.iter().enumerate() {
            resolved_spec.ports.push(PortTarget::observe(spec, index, port, cloud, &mut problems).await?);
        }
        if options.ports.is_empty() {
            problems.add(reasons::INVALID_SPEC, "ports is empty, and a server needs at least one");
        }
        if options.ports.iter().any(|port| port.options.profile.trusted_vf == Some(true)) {
            resolved_spec.has_trusted_attribute = ports::has_extension(cloud, "port-trusted-vif").await?;
        }
        if ports::wants_trunks(object) && !ports::has_extension(cloud, ports::TRUNKS).await? {
            problems.add(
                reasons::NOT_OFFERED,
                "trunk needs Neutron's extension of that name, which this cloud lacks",
            );
        }
        if !volumes::wanted(object).is_empty() && !cloud.offers(Service::Volume).await? {
            problems.add(reasons::NOT_OFFERED, "Volumes need Cinder, which is not in this cloud's catalog");
        }
        if let Some(flavor) = flavor
            && problems.0.is_empty()
        {
            let demands = quota::demands(object, &flavor, observed);
            problems.0 = quota::shortfalls(&demands, &quota::observe(&demands, cloud).await?);
            resolved_spec.flavor = flavor.id;
        }
        Ok(if problems.0.is_empty() { Ok(resolved_spec) } else { Err(problems.0) })
    }
}

impl PortTarget {
    async fn observe(
        server: &OpenStackServerSpec,
        index: usize,
        port: &PortSpec,
        cloud: &Cloud,
        problems: &mut Problems,
    ) -> Result<Self, CloudError> {
        let mut target = Self::default();
        let field = format!("ports[{index}]");
        match &port.network {
            Some(network) => {
                let found = cloud.find::<Network>(&format!("{field}.network"), network, &[]).await?;
                let Some(network) = problems.take(found) else { return Ok(target) };
                target.network = network.id;
            }
            None if port.fixed_ips.iter().any(|ip| ip.subnet.is_some()) => {}
            None => problems
                .add(reasons::INVALID_SPEC, format!("{field} needs a network, or a subnet in fixedIPs")),
        }
        for (index, ip) in port.fixed_ips.iter().enumerate() {
            let mut resolved = ResolvedFixedIp { subnet: None, ip_address: ip.ip_address.clone() };
            if let Some(subnet) = &ip.subnet {
                let within = Some(("network_id", target.network.as_str())).filter(|(_, id)| !id.is_empty());
                let field = format!("{field}.fixedIPs[{index}].subnet");
                if let Some(subnet) =
                    problems.take::<Subnet>(cloud.find(&field, subnet, within.as_slice()).await?)
                {
                    if target.network.is_empty() {
                        target.network.clone_from(&subnet.network_id);
                    }
                    resolved.subnet = Some(subnet.id);
                }
            }
            target.fixed_ips.push(resolved);
        }
        let (field, groups) = match &port.security_groups[..] {
            _ if port.options.enable_port_security == Some(false) => return Ok(target),
            [] => ("securityGroups".to_owned(), &server.options.security_groups),
            _ => (format!("{field}.securityGroups"), &port.security_groups),
        };
        for (index, group) in groups.iter().enumerate() {
            // A filter may select several groups. Without a project it would select other projects' too.
            let project = cloud.scope().await?.project;
            let names_project = group.filter.as_ref().is_some_and(|filter| filter.project_id.is_some());
            let within = (!names_project).then_some(("project_id", project.as_str()));
            let found = cloud.find_all::<SecurityGroup>(group, within.as_slice()).await?;
            if found.is_empty() {
                problems.take::<SecurityGroup>(crate::lookup::only(&format!("{field}[{index}]"), Vec::new()));
            }
            target.security_groups.extend(found.into_iter().map(|group| group.id));
        }
        target.security_groups.sort_unstable();
        target.security_groups.dedup();
        Ok(target)
    }
}
