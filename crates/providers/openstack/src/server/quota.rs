//! Whether the project has room for what is still to be made. The services may still refuse.

use std::collections::BTreeMap;

use keelwright_api::openstack::OpenStackServer;
use keelwright_engine::Wait;
use serde_json::Value;

use super::{Observed, ports, volumes};
use crate::client::Service::{self, Compute, Network, Volume};
use crate::client::{Cloud, CloudError};
use crate::compute::Flavor;
use crate::reasons;

/// An amount of one resource, and where its service reports the limit and the use.
pub(super) struct Demand {
    service: Service,
    unit: &'static str,
    amount: i64,
    limit: String,
    used: String,
}

pub(super) fn demands(object: &OpenStackServer, flavor: &Flavor, observed: &Observed) -> Vec<Demand> {
    let absolute = |service, unit, amount, limit: &str, used: &str| {
        let pointer = |name| format!("/limits/absolute/{name}");
        Demand { service, unit, amount, limit: pointer(limit), used: pointer(used) }
    };
    let ports = ports::roles(object).into_iter().filter(|role| observed.ports.chosen(object, role).is_none());
    let mut volumes = volumes::wanted(object);
    volumes.retain(|volume| observed.volumes.chosen(object, &volume.role).is_none());
    let gib = volumes.iter().map(|volume| i64::from(volume.size_gib)).sum();
    let (limit, used) = ("/quota/port/limit".into(), "/quota/port/used".into());
    let mut demands = vec![
        absolute(Compute, "servers", 1, "maxTotalInstances", "totalInstancesUsed"),
        absolute(Compute, "cores", flavor.vcpus, "maxTotalCores", "totalCoresUsed"),
        absolute(Compute, "MiB of memory", flavor.ram, "maxTotalRAMSize", "totalRAMUsed"),
        absolute(Volume, "volumes", volumes.len() as i64, "maxTotalVolumes", "totalVolumesUsed"),
        absolute(Volume, "GiB of volumes", gib, "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
        Demand { service: Network, unit: "ports", amount: ports.count() as i64, limit, used },
    ];
    demands.retain(|demand| demand.amount > 0);
    demands
}

/// Each service's report. It is null if the service refuses to give it.
pub(super) async fn observe(
    demands: &[Demand],
    cloud: &Cloud,
) -> Result<BTreeMap<Service, Value>, CloudError> {
    let project = cloud.scope().await?.project;
    let mut reports = BTreeMap::new();
    for &Demand { service, .. } in demands {
        if reports.contains_key(&service) {
            continue;
        }
        let path: &[&str] = if service == Network { &["quotas", &project, "details"] } else { &["limits"] };
        let report = match cloud.read(service, path, &[]).await {
            Err(error) if error.is_refusal() => None,
            report => report?,
        };
        reports.insert(service, report.unwrap_or_default());
    }
    Ok(reports)
}

pub(super) fn shortfalls(demands: &[Demand], reports: &BTreeMap<Service, Value>) -> Vec<Wait> {
    let shortfall = |Demand { service, unit, amount, limit, used }: &Demand| {
        let number = |pointer| reports.get(service)?.pointer(pointer)?.as_i64();
        // A negative limit is none. With unified limits, Nova reports that as 0, so it has the last word then.
        let lowest = i64::from(*service == Compute);
        let (limit, used) = (number(limit).filter(|limit| *limit >= lowest)?, number(used)?);
        (used.saturating_add(*amount) > limit).then(|| Wait {
            reason: reasons::QUOTA_EXCEEDED,
            message: format!(
                "The project uses {used} of its {limit} {unit}, and the server needs {amount}. Free some, or have \
                 the quota in {service} raised"
            ),
        })
    };
    demands.iter().filter_map(shortfall).collect()
}
