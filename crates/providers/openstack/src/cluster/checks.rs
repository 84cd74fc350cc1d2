//! What is checked before the first resource is made, so that a cluster that cannot work costs nothing.

use std::collections::BTreeMap;

use ipnet::IpNet;
use keelwright_api::openstack::OpenStackClusterSpec;
use keelwright_engine::Wait;
use serde_json::Value;

use super::floating::{RequestedAddress, WantedFloatingIp, no_external_network};
use super::roles::{self, api};
use super::{ClusterPlan, Observed, balancer, endpoint, endpoint_spec, rules};
use crate::client::{Cloud, CloudError, Service};
use crate::entities::LoadBalancer;
use crate::reasons;

/// How many more the project may have of each thing that is limited, by the quota's name.
#[derive(Default)]
pub(super) struct Quota(pub(super) BTreeMap<String, i64>);

impl Quota {
    /// A cloud may hide its quotas. A shortage then shows later, as a refused request.
    pub(super) async fn read(
        spec: &OpenStackClusterSpec,
        observed: &Observed,
        cloud: &Cloud,
    ) -> Result<Self, CloudError> {
        let read = |service, path: &'static [&'static str]| async move {
            let path = [&["quotas", observed.project.as_str()], path].concat();
            match cloud.read(service, &path, &[]).await {
                Err(error) if error.is_refusal() => Ok(Value::Null),
                answer => answer.map(|answer| answer.unwrap_or_default()["quota"].take()),
            }
        };
        let mut left = BTreeMap::new();
        for (name, quota) in read(Service::Network, &["details"]).await?.as_object().into_iter().flatten() {
            let [limit, used, reserved] = ["limit", "used", "reserved"].map(|field| quota[field].as_i64());
            if let Some(limit) = limit.filter(|limit| *limit >= 0) {
                left.insert(
                    name.clone(),
                    limit.saturating_sub(used.unwrap_or(0)).saturating_sub(reserved.unwrap_or(0)),
                );
            }
        }
        if spec.load_balancer().is_some()
            && let Some(limit @ 0..) = read(Service::LoadBalancer, &[]).await?["load_balancer"].as_i64()
        {
            left.insert(
                "load_balancer".into(),
                limit - cloud.list_in_project::<LoadBalancer>(&[]).await?.len() as i64,
            );
        }
        Ok(Self(left))
    }
}

pub(super) fn preflight(
    plan: &mut ClusterPlan,
    spec: &OpenStackClusterSpec,
    observed: &Observed,
) -> Option<()> {
    plan.require(&consistent(spec))?;
    let references = &observed.references;
    let external = plan.require(&references.external)?;
    let existing = plan.require(&references.existing)?;
    plan.require(&references.router)?;
    plan.require(&references.router_ips)?;
    let own = plan.require(&observed.balancer.own)?;
    plan.require(&observed.balancer.flavor_id)?;
    let wants_floating_ip = endpoint_spec::wants_floating_ip(&plan.object);
    let is_attached = matches!(&observed.api_address, RequestedAddress::Held(held) if held.port_id.is_some());
    if let Some(wanted) = spec.load_balancer() {
        plan.require(&balancer::given_cidrs(wanted))?;
        plan.require(&balancer::can_restrict(wanted, wanted.provider.as_deref().unwrap_or_default()))?;
    } else if !wants_floating_ip {
        plan.require(&endpoint::given_host(spec))?;
    }
    if wants_floating_ip && !is_attached {
        let alternative = endpoint::WITHOUT_FLOATING_IP;
        if let Some(placement) = own.as_ref().or(existing.as_ref()).map(|existing| existing.placement()) {
            WantedFloatingIp {
                role: api(),
                request: &observed.api_address,
                placement: &placement,
                alternative,
            }
            .check(plan, observed)?;
        } else if external.is_none() {
            plan.blocked(reasons::NO_EXTERNAL_NETWORK, no_external_network(alternative));
            return None;
        }
    }

    // The groups' names stand in for their IDs, which is enough to check the rules and to count them.
    let ids = roles::wanted_groups(spec)
        .map(|group| (roles::group_name(group), roles::group_name(group)))
        .collect();
    let subnets: Vec<&str> = spec.managed_subnets.iter().map(|subnet| subnet.cidr.as_str()).collect();
    let rules =
        roles::wanted_groups(spec).map(|group| Ok(rules::of(group, spec, &ids, &subnets)?.len())).sum();
    let allocates = |request: &RequestedAddress| !matches!(request, RequestedAddress::Held(_));
    let for_api = wants_floating_ip && allocates(&observed.api_address);
    let for_bastion =
        spec.enabled_bastion().is_some() && external.is_some() && allocates(&observed.bastion_address);
    let needs = [
        ("network", subnets.len()),
        ("subnet", subnets.len()),
        ("router", usize::from(!subnets.is_empty() && spec.router.is_none() && external.is_some())),
        ("security_group", ids.len()),
        ("security_group_rule", *plan.require(&rules)?),
        ("floatingip", usize::from(for_api) + usize::from(for_bastion)),
        ("load_balancer", usize::from(spec.load_balancer().is_some())),
    ];
    plan.require(&fits(&needs, &observed.quota)).copied()
}

fn fits(needs: &[(&str, usize)], quota: &Quota) -> Result<(), Wait> {
    let shortage = |(name, needed): &(&str, usize)| {
        let left = (*quota.0.get(*name)?).max(0);
        (*needed as i64 > left).then(|| format!("{name} ({needed} needed, {left} left)"))
    };
    let short: Vec<String> = needs.iter().filter_map(shortage).collect();
    if short.is_empty() {
        return Ok(());
    }
    let message =
        format!("The project's quota is too small for {}. Free some, or have it raised", short.join(", "));
    Err(Wait { reason: reasons::QUOTA_EXCEEDED, message })
}

fn consistent(spec: &OpenStackClusterSpec) -> Result<(), Wait> {
    let is_managed = !spec.managed_subnets.is_empty();
    let is_given = spec.network.is_some() || !spec.subnets.is_empty();
    let cause = if is_managed == is_given {
        "Set either spec.managedSubnets, or else spec.network or spec.subnets"
    } else if spec.managed_subnets.iter().any(|subnet| subnet.cidr.parse::<IpNet>().is_err()) {
        "spec.managedSubnets[0].cidr is not a range such as 10.6.0.0/24"
    } else if spec.managed_network.is_some() && !is_managed {
        "spec.managedNetwork has no effect without spec.managedSubnets; take it out"
    } else if spec.managed_router.is_some() && (!is_managed || spec.router.is_some()) {
        "spec.managedRouter has no effect, since no router is made; take it out"
    } else {
        return Ok(());
    };
    Err(Wait { reason: reasons::INVALID_SPEC, message: cause.into() })
}
