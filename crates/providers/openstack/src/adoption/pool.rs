//! The inherited resources of a pool: the floating IPs in its status that are not pre-allocated.

use keelwright_api::openstack::OpenStackFloatingIPPool;

use super::{Adopting, InheritedResources};
use crate::client::{Cloud, CloudError};
use crate::entities::FloatingIp;
use crate::pool::{self, PoolController};

impl Adopting for PoolController {
    async fn inherited_resources(
        object: &OpenStackFloatingIPPool,
        _: &Self::Cached,
        cloud: &Cloud,
    ) -> Result<InheritedResources, CloudError> {
        let mut inherited = InheritedResources::default();
        let Some(status) = &object.status else {
            inherited.lacks("status");
            return Ok(inherited);
        };
        let listed = || status.claimed_ips.iter().chain(&status.available_ips).flatten();
        let mut allocated = cloud.list_in_project::<FloatingIp>(&[]).await?;
        allocated.retain(|ip| {
            listed().any(|address| *address == ip.address)
                && !object.spec.pre_allocated_floating_ips.contains(&ip.address)
        });
        for (index, ip) in allocated.iter().enumerate() {
            inherited.include(&pool::role(index), ip);
        }
        Ok(inherited)
    }
}
