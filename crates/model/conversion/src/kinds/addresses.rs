//! The IPAM contract, and the in-cluster pools.

use ipnet::{IpAdd, IpNet, IpSub};
use serde_json::{Value, json};

use super::History;
use super::common::{atomic, of_type, status};
use crate::change::Change::{self, Added, Computed, Declared, Needed, Optional, Removed};
use crate::change::within;
use crate::{Direction, path, text};

const IPAM: &str = "ipam.cluster.x-k8s.io";

pub(super) fn all() -> Vec<History> {
    let alpha =
        |kind, changes: Vec<Change>| History { version: "v1alpha1", ..History::v1beta1(IPAM, kind, changes) };
    let newer_fields = vec![Added("spec.clusterName"), Added("status.v1beta2")];
    vec![
        History::v1beta1(IPAM, "IPAddressClaim", claim()),
        alpha("IPAddressClaim", [newer_fields, claim()].concat()),
        History::v1beta1(IPAM, "IPAddress", address()),
        alpha("IPAddress", address()),
        alpha("InClusterIPPool", pool()),
        alpha("GlobalInClusterIPPool", pool()),
    ]
}

fn pool_reference() -> Vec<Change> {
    vec![Optional(&["spec"]), Needed("spec.poolRef.apiGroup"), atomic("spec.poolRef")]
}

/// The schema of Kubernetes' own reference by name.
fn by_name(path: &'static str) -> Change {
    let name = json!({ "default": "", "minLength": null, "pattern": null });
    Declared(
        path,
        json!({ "x-kubernetes-map-type": "atomic", "required": null, "properties": { "name": name } }),
    )
}

fn claim() -> Vec<Change> {
    [pool_reference(), vec![status([by_name("addressRef")])]].concat()
}

fn address() -> Vec<Change> {
    [pool_reference(), vec![by_name("spec.claimRef")]].concat()
}

fn pool() -> Vec<Change> {
    let spec = [
        Computed(Direction::Up, list_the_range),
        Removed("subnet", of_type("string")),
        Removed("start", of_type("string")),
        Removed("end", of_type("string")),
        Added("excludedAddresses"),
        Added("allocateReservedIPAddresses"),
        Added("addressReuseGracePeriodSeconds"),
        Optional(&["addresses", "prefix"]),
    ];
    vec![within("spec", spec)]
}

/// A subnet stands for its prefix length, and for all its addresses but the first and the last.
fn list_the_range(spec: &mut Value) -> Result<(), String> {
    let given = |name: &str| Some(text(&spec[name]).to_owned()).filter(|text| !text.is_empty());
    let (mut start, mut end) = (given("start"), given("end"));
    if let Some(subnet) = given("subnet") {
        let subnet: IpNet = subnet.parse().map_err(|_| format!("the subnet {subnet:?} is not a CIDR"))?;
        let (first, last) = match subnet {
            IpNet::V4(net) => {
                (net.network().saturating_add(1).to_string(), net.broadcast().saturating_sub(1).to_string())
            }
            IpNet::V6(net) => {
                (net.network().saturating_add(1).to_string(), net.broadcast().saturating_sub(1).to_string())
            }
        };
        start = start.or(Some(first));
        end = end.or(Some(last));
        if spec["prefix"].is_null() || spec["prefix"] == 0 {
            path::put(spec, "prefix", subnet.prefix_len().into());
        }
    }
    match (start, end) {
        (None, None) => Ok(()),
        (Some(start), Some(end)) => {
            let listed = spec["addresses"].as_array().into_iter().flatten().cloned();
            let addresses = listed.chain([format!("{start}-{end}").into()]).collect();
            path::put(spec, "addresses", addresses);
            Ok(())
        }
        _ => Err("give both start and end, or a subnet".into()),
    }
}
