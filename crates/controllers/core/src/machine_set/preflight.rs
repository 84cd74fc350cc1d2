//! Checks that keep a set from making Machines that could not join.

use keelwright_api::cluster::{Cluster, MachineTemplate};
use keelwright_api::meta::VersionCount;
use keelwright_api::version::KubernetesVersion;
use keelwright_api::{annotations, bootstrap};
use keelwright_contract::skew::KUBELET_LAG;
use keelwright_object::{ApiObject, Object};

use crate::provider::Found;

const STABLE: &str = "ControlPlaneIsStable";
const KUBERNETES_SKEW: &str = "KubernetesVersionSkew";
const KUBEADM_SKEW: &str = "KubeadmVersionSkew";
const TOPOLOGY_SKEW: &str = "ControlPlaneVersionSkew";

/// A sentence for each check that fails and is not skipped.
pub(super) fn failures(
    owner: &impl ApiObject,
    template: &MachineTemplate,
    control_plane: Option<&Found>,
    templates: &[Found],
    cluster: &Cluster,
) -> Vec<String> {
    let failed = match control_plane {
        None => Vec::new(),
        Some(Err(missing)) => vec![(STABLE, missing.to_string())],
        Some(Ok(control_plane)) => check(control_plane, template, cluster),
    };
    let bootstrap_template = template.spec.bootstrap.config_ref.as_ref().and(templates.first());
    let skipped = (owner.annotation(annotations::SKIP_PREFLIGHT_CHECKS).filter(|list| !list.is_empty()))
        .or_else(|| bootstrap_template?.as_ref().ok()?.annotation(annotations::SKIP_PREFLIGHT_CHECKS))
        .unwrap_or_default();
    let runs = |check: &str| !skipped.split(',').any(|name| ["All", check].contains(&name.trim()));
    let failed = failed.into_iter().filter(|(check, _)| runs(check));
    failed.map(|(check, problem)| format!("{problem} (preflight check {check})")).collect()
}

fn check(
    control_plane: &Object,
    template: &MachineTemplate,
    cluster: &Cluster,
) -> Vec<(&'static str, String)> {
    // The contract leaves versions optional.
    let Some(theirs) = control_plane.field::<String>("/spec/version") else { return Vec::new() };
    let name = format!("{} {}", control_plane.resource.kind, control_plane.name());
    let mut failed: Vec<_> = instability(control_plane, &theirs, cluster)
        .map(|why| (STABLE, format!("{name} {why}")))
        .into_iter()
        .collect();

    let Some(ours) = &template.spec.version else { return failed };
    let Some(skew) = parse(ours).zip(parse(&theirs)).map(|(ours, theirs)| ours.minor_skew(&theirs)) else {
        failed.push((KUBERNETES_SKEW, format!("Version {ours} cannot be compared with {theirs} of {name}")));
        return failed;
    };
    let uses_kubeadm = (template.spec.bootstrap.config_ref.as_ref())
        .is_some_and(|config| config.api_group == bootstrap::GROUP && config.kind == "KubeadmConfigTemplate");
    let rules = [
        (KUBERNETES_SKEW, skew > 0, "a kubelet may not be newer than the API server"),
        (KUBERNETES_SKEW, skew < -KUBELET_LAG, "a kubelet may be at most three minor releases behind"),
        (
            KUBEADM_SKEW,
            uses_kubeadm && skew != 0,
            "kubeadm joins only a control plane of its own minor release",
        ),
        (
            TOPOLOGY_SKEW,
            cluster.spec.topology.is_some() && *ours != theirs,
            "the topology has yet to pass it on",
        ),
    ];
    for (check, _, rule) in rules.into_iter().filter(|(_, is_broken, _)| *is_broken) {
        failed.push((check, format!("Machines would run {ours}, but {name} has {theirs}, and {rule}")));
    }
    failed
}

/// Why the control plane is not at rest.
fn instability(control_plane: &Object, wanted: &str, cluster: &Cluster) -> Option<String> {
    if let Some(topology) = &cluster.spec.topology {
        let next = cluster
            .annotation(annotations::UPGRADE_STEP)
            .filter(|step| !step.is_empty())
            .unwrap_or(&topology.version);
        if wanted != next && wanted != topology.version {
            return Some(format!("is about to be upgraded to {next}"));
        }
    }
    let counts: Vec<VersionCount> = control_plane.field("/status/versions").unwrap_or_default();
    let mut running: Vec<String> = counts.into_iter().map(|count| count.version).collect();
    if running.is_empty() {
        running
            .extend(control_plane.field::<String>("/status/version").filter(|version| !version.is_empty()));
    }
    if running.is_empty() {
        return Some("is still being provisioned".into());
    }
    let is_behind =
        |version: &String| parse(version).zip(parse(wanted)).is_some_and(|(is, wanted)| is < wanted);
    running.iter().any(is_behind).then(|| format!("is being upgraded to {wanted}"))
}

/// Managed control planes often leave out the patch number.
fn parse(version: &str) -> Option<KubernetesVersion> {
    KubernetesVersion::parse(version).or_else(|_| KubernetesVersion::parse(&format!("{version}.0"))).ok()
}
