//! What a Machine that others made was built from. It has no record of its intent, so that is worked out from
//! its parts.

use keelwright_api::annotations::CLONED_FROM_NAME;
use keelwright_api::bootstrap::{ClusterConfiguration, KubeadmConfig, KubeadmConfigSpec};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_object::{ApiObject, Object};

use crate::control_plane::intent::{ANNOTATION, record};

/// Cluster API's controller adds this feature gate to the configs that it makes.
pub(in crate::control_plane) const LOCAL_KUBELET_GATE: &str = "ControlPlaneKubeletLocalMode";

/// On an infrastructure machine that was made by hand: the template that it was adopted under.
const ADOPTED_UNDER: &str = "keelwright.io/adopted-under-template";

/// Gives a config that others made its record now, because working it out needs `init_config`, which may be
/// deleted.
pub(in crate::control_plane) fn record_inherited(
    config: &mut KubeadmConfig,
    init_config: Option<&KubeadmConfig>,
    wanted: &KubeadmConfigSpec,
) {
    if config.annotation(ANNOTATION).is_none() {
        record(config, &as_built(config, init_config, wanted));
    }
}

fn joined(config: &KubeadmConfig) -> bool {
    config.spec.join_configuration.control_plane.is_some()
}

fn has_cluster_configuration(config: &KubeadmConfig) -> bool {
    config.spec.cluster_configuration != ClusterConfiguration::default()
}

fn may_have_run_init(config: &KubeadmConfig) -> bool {
    let spec = &config.spec;
    !joined(config)
        && (spec.join_configuration == Default::default() || spec.init_configuration != Default::default())
}

/// The config that started the cluster: one with settings of its own, or else one that took the defaults.
pub(in crate::control_plane) fn find_init_config<'a>(
    mut configs: impl Iterator<Item = &'a KubeadmConfig> + Clone,
) -> Option<&'a KubeadmConfig> {
    let with_settings = configs.clone().find(|config| !joined(config) && has_cluster_configuration(config));
    with_settings.or_else(|| configs.find(|config| may_have_run_init(config)))
}

/// A config that only joins may omit the cluster's settings, and then runs with those of `init_config`. If
/// that is gone, they count as the `wanted` ones.
pub(in crate::control_plane) fn cluster_configuration<'a>(
    config: &'a KubeadmConfig,
    init_config: Option<&'a KubeadmConfig>,
    wanted: &'a KubeadmConfigSpec,
) -> &'a ClusterConfiguration {
    let source = if has_cluster_configuration(config) { Some(config) } else { init_config };
    &source.map_or(wanted, |source| &source.spec).cluster_configuration
}

/// The `kubeadmConfigSpec` that would have led to a config that has no record. Where the config cannot
/// tell, that is what is `wanted`.
pub(in crate::control_plane) fn as_built(
    config: &KubeadmConfig,
    init_config: Option<&KubeadmConfig>,
    wanted: &KubeadmConfigSpec,
) -> KubeadmConfigSpec {
    let cluster_configuration = cluster_configuration(config, init_config, wanted).clone();
    let mut built = KubeadmConfigSpec { cluster_configuration, ..config.spec.clone() };
    let KubeadmConfigSpec {
        cluster_configuration: cluster,
        init_configuration: init,
        join_configuration: join,
        ..
    } = &mut built;

    // Other Cluster API controllers fill these in.
    cluster.control_plane_endpoint.clone_from(&wanted.cluster_configuration.control_plane_endpoint);
    cluster.feature_gates.remove(LOCAL_KUBELET_GATE);
    let gate = wanted.cluster_configuration.feature_gates.get(LOCAL_KUBELET_GATE);
    cluster.feature_gates.extend(gate.map(|is_on| (LOCAL_KUBELET_GATE.to_owned(), *is_on)));
    join.discovery = Default::default();

    // The first node was set up by initConfiguration, so that may match either of the two.
    if !joined(config) && (*join == Default::default() || *init != Default::default()) {
        *join = wanted.join_configuration.clone();
        let wanted = &wanted.init_configuration;
        if init.node_registration.without_defaults() != wanted.node_registration.without_defaults() {
            join.node_registration = init.node_registration.clone();
        }
        if init.patches != wanted.patches {
            join.patches = init.patches.clone();
        }
    }
    join.discovery = wanted.join_configuration.discovery.clone();
    built
}

/// An infrastructure machine that does not say where it came from matches the present template, and no later one.
pub(in crate::control_plane) fn record_template(
    infrastructure: &mut Object,
    control_plane: &KubeadmControlPlane,
) {
    if [CLONED_FROM_NAME, ADOPTED_UNDER].iter().all(|name| infrastructure.annotation(name).is_none()) {
        infrastructure.set_annotation(ADOPTED_UNDER, template_path(control_plane));
    }
}

fn template_path(control_plane: &KubeadmControlPlane) -> String {
    let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
    format!("{}.{}/{}", template.kind, template.api_group, template.name)
}

pub(in crate::control_plane) fn was_adopted_under_another_template(
    control_plane: &KubeadmControlPlane,
    infrastructure: &Object,
) -> bool {
    infrastructure.annotation(ADOPTED_UNDER).is_some_and(|was| was != template_path(control_plane))
}
