//! Admission of KubeadmControlPlanes and their templates.
//!
//! The rules on replicas are in the schema, because `kubectl scale` bypasses these hooks.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    Draft, Field, Refusal, Subject,
    checks::{self, Role},
    kubeadm_config,
};
use crate::{
    annotations::SKIP_COREDNS,
    bootstrap::{ClusterConfiguration, KubeadmConfigSpec},
    control_plane::{
        ControlPlaneRollout, KubeadmControlPlaneSpec as Spec, KubeadmControlPlaneTemplateResourceSpec,
        KubeadmControlPlaneTemplateSpec as TemplateSpec,
    },
    version::KubernetesVersion,
};

const CLUSTER: &str = "kubeadmConfigSpec.clusterConfiguration";

pub(super) fn default(draft: &mut Draft) -> Result<(), Refusal> {
    draft.prefix_version("spec.version");
    draft.keep_replicas();
    draft.set_if_absent("spec.rollout.strategy.type", "RollingUpdate");
    draft.set_if_absent("spec.rollout.strategy.rollingUpdate.maxSurge", 1);
    Ok(())
}

pub(super) fn check(root: &Field, Subject { metadata, spec }: &Subject<Spec>, old: Option<&Spec>) {
    let config = &spec.kubeadm_config_spec;
    checks::version(&root.at("spec.version"), &spec.version);
    checks::machine_naming(&root.at("spec"), &spec.machine_naming, "kubeadmControlPlane");
    checks::template_meta(&root.at("spec.machineTemplate.metadata"), &spec.machine_template.metadata);
    checks::taints(
        root.at("spec.machineTemplate.spec.taints"),
        &spec.machine_template.spec.taints,
        Role::ControlPlane,
    );
    check_settings(&root.at("spec"), config, &spec.rollout);

    let Some(old) = old else { return };
    let (before, after) = (&old.kubeadm_config_spec.cluster_configuration, &config.cluster_configuration);
    check_upgrade(&root.at("spec.version"), &old.version, &spec.version);
    check_fixed_settings(&root.at("spec").at(CLUSTER), before, after);
    let manages_dns = !metadata.annotations.as_ref().is_some_and(|all| all.contains_key(SKIP_COREDNS));
    let dns = |cluster: &ClusterConfiguration| cluster.dns.image_tag.as_deref().and_then(release_of_tag);
    if manages_dns && dns(before).zip(dns(after)).is_some_and(|(from, to)| to < from) {
        let cause =
            format!("CoreDNS cannot be downgraded, unless you manage it and say so with {SKIP_COREDNS}");
        root.at("spec").at(CLUSTER).at("dns.imageTag").refuse(cause);
    }
}

pub(super) fn check_template(root: &Field, template: &Subject<TemplateSpec>, old: Option<&TemplateSpec>) {
    let template = &template.spec.template;
    let (field, spec) = (root.at("spec.template.spec"), &template.spec);
    checks::template_meta(&root.at("spec.template.metadata"), &template.metadata);
    checks::machine_naming(&field, &spec.machine_naming, "kubeadmControlPlane");
    checks::template_meta(&field.at("machineTemplate.metadata"), &spec.machine_template.metadata);
    checks::taints(
        field.at("machineTemplate.spec.taints"),
        &spec.machine_template.spec.taints,
        Role::ControlPlane,
    );
    check_settings(&field, &spec.kubeadm_config_spec, &spec.rollout);
    let meaning = |spec: &KubeadmControlPlaneTemplateResourceSpec| {
        let mut spec = spec.clone();
        spec.kubeadm_config_spec = spec.kubeadm_config_spec.without_defaults();
        spec.remediation.retry_period_seconds.take_if(|seconds| *seconds == 0);
        // The schema of v1beta1 fills this in.
        spec.rollout.strategy.take_if(|strategy| {
            strategy.rolling_update.max_surge.as_ref().is_none_or(|surge| *surge == IntOrString::Int(1))
        });
        spec
    };
    checks::template_spec_is_kept(root, &meaning(spec), old.map(|old| meaning(&old.template.spec)).as_ref());
}

fn check_settings(spec: &Field, config: &KubeadmConfigSpec, rollout: &ControlPlaneRollout) {
    kubeadm_config::check_spec(&spec.at("kubeadmConfigSpec"), config);
    check_surge(spec, rollout);
    check_validity(spec, &config.cluster_configuration, rollout);
    check_image_tags(&spec.at(CLUSTER), &config.cluster_configuration);

    // v1beta1 has one field for both, so different values could not be converted.
    let (init, join) = (&config.init_configuration.timeouts, &config.join_configuration.timeouts);
    if init.control_plane_component_health_check_seconds != join.control_plane_component_health_check_seconds
    {
        spec.at("kubeadmConfigSpec").refuse(
            "timeouts.controlPlaneComponentHealthCheckSeconds must be the same in initConfiguration and \
             joinConfiguration",
        );
    }
}

fn check_surge(spec: &Field, rollout: &ControlPlaneRollout) {
    let field = spec.at("rollout.strategy.rollingUpdate.maxSurge");
    if !matches!(rollout.max_surge(), 0 | 1) {
        field.refuse("must be 0 or 1");
    } else if let Some(IntOrString::String(text)) = rollout.given_max_surge()
        && text.parse::<i32>().is_err()
    {
        field.warn(format!(
            "{text:?} is no number and counts as 0, so each Machine is deleted before it is replaced"
        ));
    }
}

fn check_validity(spec: &Field, cluster: &ClusterConfiguration, rollout: &ControlPlaneRollout) {
    let Some(days) = cluster.certificate_validity_period_days else { return };
    if let Some(ca_days) = cluster.ca_certificate_validity_period_days.filter(|ca_days| days > *ca_days) {
        let cause = format!("cannot exceed caCertificateValidityPeriodDays ({ca_days})");
        spec.at(CLUSTER).at("certificateValidityPeriodDays").refuse(cause);
    }
    if rollout.before.certificates_expiry_days.is_some_and(|margin| margin >= days) {
        spec.at("rollout.before.certificatesExpiryDays").refuse(format!(
            "must be less than certificateValidityPeriodDays ({days}), or rollouts would never end"
        ));
    }
}

fn check_image_tags(field: &Field, cluster: &ClusterConfiguration) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    for (path, tag) in
        [("dns.imageTag", &cluster.dns.image_tag), ("etcd.local.imageTag", &cluster.etcd.local.image_tag)]
    {
        if tag.as_ref().is_some_and(|tag| !tag.chars().all(allowed)) {
            field.at(path).refuse("an image tag takes only letters, digits, '-', '_' and '.'");
        }
    }
    if cluster.dns.image_tag.as_deref().is_some_and(|tag| release_of_tag(tag).is_none()) {
        field.at("dns.imageTag").refuse("must start with a CoreDNS version, as in v1.12.1");
    }
}

/// The numbers in a tag such as `v1.12` or `1.12.1_vendor.2`.
fn release_of_tag(tag: &str) -> Option<[u64; 3]> {
    let mut numbers = tag.trim_start_matches('v').split(['-', '_']).next()?.splitn(3, '.');
    let mut next = || numbers.next().map_or(Some(0), |number| number.parse().ok());
    Some([next()?, next()?, next()?])
}

fn check_upgrade(field: &Field, from: &str, to: &str) {
    if let (Ok(from), Ok(to)) = (KubernetesVersion::parse(from), KubernetesVersion::parse(to))
        && to.minor_skew(&from) > 1
    {
        let next = format!("v{}.{}", from.major(), from.minor().saturating_add(1));
        field
            .refuse(format!("going from {from} to {to} would skip a minor release: upgrade to {next} first"));
    }
}

fn check_fixed_settings(field: &Field, old: &ClusterConfiguration, new: &ClusterConfiguration) {
    for (path, same) in [
        ("controlPlaneEndpoint", old.control_plane_endpoint == new.control_plane_endpoint),
        ("certificatesDir", old.certificates_dir == new.certificates_dir),
        (
            "caCertificateValidityPeriodDays",
            old.ca_certificate_validity_period_days == new.ca_certificate_validity_period_days,
        ),
    ] {
        if !same {
            field.at(path).refuse("cannot be changed");
        }
    }
    if old.etcd.external.is_some() != new.etcd.external.is_some() {
        field.at("etcd.external").refuse("a cluster cannot switch between local and external etcd");
    }
}
