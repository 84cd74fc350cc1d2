//! Failure domains: Nova's availability zones.
//!
//! They are recorded when first seen. A zone that is down for a while, or one that shows while a host is being
//! enrolled, would otherwise change where control plane machines go.

use keelwright_api::meta::FailureDomain;
use keelwright_api::openstack::{OpenStackCluster, OpenStackClusterSpec};

use super::{ClusterPlan, Observed, status};
use crate::client::{Cloud, CloudError, Service};
use crate::{reasons, state};

/// Those that are available now. Nova is asked only if that can change anything.
pub(super) async fn read(object: &OpenStackCluster, cloud: &Cloud) -> Result<Vec<String>, CloudError> {
    let known = state::ZONES.of(object).unwrap_or_default();
    if !known.is_empty()
        && object.spec.control_plane_availability_zones.iter().all(|zone| known.contains(zone))
    {
        return Ok(Vec::new());
    }
    let answer = cloud.read(Service::Compute, &["os-availability-zone"], &[]).await?.unwrap_or_default();
    let zones = answer["availabilityZoneInfo"].as_array().into_iter().flatten();
    let available = zones.filter(|zone| zone["zoneState"]["available"] == true);
    Ok(available.filter_map(|zone| zone["zoneName"].as_str().map(str::to_owned)).collect())
}

pub(super) fn plan(plan: &mut ClusterPlan, spec: &OpenStackClusterSpec, observed: &Observed) -> Option<()> {
    let mut zones = plan.state(&state::ZONES).unwrap_or_default();
    let listed = &spec.control_plane_availability_zones;
    let is_first_sight = zones.is_empty();
    zones.extend(observed.zones.iter().filter(|zone| is_first_sight || listed.contains(zone)).cloned());
    plan.set_state(&state::ZONES, &zones);
    let domain = |name: &String| {
        let by_default = spec.control_plane_omit_availability_zone != Some(true);
        let control_plane = Some(if listed.is_empty() { by_default } else { listed.contains(name) });
        FailureDomain { name: name.clone(), control_plane, ..FailureDomain::default() }
    };
    status(plan).failure_domains = zones.iter().map(domain).collect();
    let Some(unknown) = listed.iter().find(|zone| !zones.contains(*zone)) else { return Some(()) };
    let message =
        format!("spec.controlPlaneAvailabilityZones names {unknown}, which Nova does not offer; take it out");
    plan.blocked(reasons::UNKNOWN_AVAILABILITY_ZONE, message);
    None
}
