//! Admission of Clusters.

use ipnet::IpNet;
use serde_json::Value;

use super::{Draft, Field, Operation, Refusal, Request, Subject, checks, topology};
use crate::{
    annotations::{DELETE_FOR_MOVE, DELETION_PROTECTION},
    cluster::ClusterSpec,
};

pub(super) fn default(draft: &mut Draft) -> Result<(), Refusal> {
    draft.prefix_version("spec.topology.version");
    Ok(())
}

pub(super) fn validate(request: &Request) -> Result<Vec<String>, Refusal> {
    match request.operation {
        Operation::Delete => request.old.map_or(Ok(()), allow_deletion).map(|()| Vec::new()),
        Operation::Create | Operation::Update => {
            let warnings = request.check(check)?;
            topology::check_upgrade_concurrency(request).map(|()| warnings)
        }
    }
}

fn allow_deletion(cluster: &Value) -> Result<(), Refusal> {
    let metadata = &cluster["metadata"];
    let has = |key| metadata["annotations"].get(key).is_some();
    if !has(DELETION_PROTECTION) || has(DELETE_FOR_MOVE) {
        return Ok(());
    }
    let [namespace, name] = ["namespace", "name"].map(|part| metadata[part].as_str().unwrap_or_default());
    let lift =
        format!("kubectl annotate -n {namespace} clusters.cluster.x-k8s.io {name} {DELETION_PROTECTION}-");
    let cause =
        format!("{DELETION_PROTECTION} protects this Cluster from deletion. To lift that, run: {lift}");
    Err(Refusal::of("metadata.annotations", cause))
}

fn check(root: &Field, Subject { metadata, spec }: &Subject<ClusterSpec>, old: Option<&ClusterSpec>) {
    checks::name_fits_a_label(root, metadata);
    topology::check_cluster(root, metadata, spec, old);
    if spec.topology.is_none() && spec.control_plane_ref.is_none() && spec.infrastructure_ref.is_none() {
        root.at("spec").refuse("needs a topology, a controlPlaneRef or an infrastructureRef");
    }

    if let Some(old) = old {
        for (name, before, after) in [
            ("controlPlaneRef", &old.control_plane_ref, &spec.control_plane_ref),
            ("infrastructureRef", &old.infrastructure_ref, &spec.infrastructure_ref),
        ] {
            if before.is_some() && after.is_none() {
                root.at("spec").at(name).refuse("cannot be removed");
            }
        }
    }

    for (name, ranges) in [("pods", &spec.cluster_network.pods), ("services", &spec.cluster_network.services)]
    {
        let Some(ranges) = ranges else { continue };
        for (field, block) in
            root.at("spec.clusterNetwork").at(name).at("cidrBlocks").items(&ranges.cidr_blocks)
        {
            if block.parse::<IpNet>().is_err() {
                field.refuse(format!("{block:?} is not a range in CIDR notation, such as 192.168.0.0/16"));
            }
        }
    }
}
