//! kube-proxy and CoreDNS, whose images follow the spec once every Machine does.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
use keelwright_api::annotations::{SKIP_COREDNS, SKIP_KUBE_PROXY};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_engine::{Error, Wait, Workload, Write};
use keelwright_object::ApiObject;

use super::assessment::Assessment;
use super::observed::{Addons, WorkloadState, named};
use super::{ControlPlanePlan, corefile, settings, versions};
use crate::{KUBE_SYSTEM, reasons};

/// Each is the name of the workload and of its container.
const KUBE_PROXY: &str = "kube-proxy";
const COREDNS: &str = "coredns";
const COREFILE: &str = "Corefile";
const COREFILE_BACKUP: &str = "Corefile-backup";

impl Addons {
    pub(super) fn read(control_plane: &KubeadmControlPlane, workload: &Workload) -> Result<Self, Error> {
        let has_proxy = manages_kube_proxy(control_plane);
        let has_dns = manages_coredns(control_plane);
        let kube_proxy = has_proxy.then(|| named(workload, Some(KUBE_SYSTEM), KUBE_PROXY));
        let coredns = has_dns.then(|| named(workload, Some(KUBE_SYSTEM), COREDNS));
        let corefile = has_dns.then(|| named(workload, Some(KUBE_SYSTEM), COREDNS));
        Ok(Self {
            kube_proxy: kube_proxy.transpose()?.flatten(),
            coredns: coredns.transpose()?.flatten(),
            corefile: corefile.transpose()?.flatten(),
        })
    }
}

fn manages_kube_proxy(control_plane: &KubeadmControlPlane) -> bool {
    control_plane.annotation(SKIP_KUBE_PROXY).is_none()
}

fn manages_coredns(control_plane: &KubeadmControlPlane) -> bool {
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    let names_an_image = config.dns != Default::default() || config.image_repository.is_some();
    names_an_image && control_plane.annotation(SKIP_COREDNS).is_none()
}

pub(super) fn update(plan: &mut ControlPlanePlan, assessment: &Assessment) -> Result<(), Wait> {
    let Assessment { control_plane, .. } = *assessment;
    // kube-proxy must not be newer than any API server.
    let is_settled = assessment.replicas.iter().all(|replica| {
        versions::has_wanted_version(replica.machine(), control_plane) && !replica.is_joining()
    });
    if !is_settled {
        return Ok(());
    }
    let Ok(WorkloadState { addons, .. }) = assessment.workload() else { return Ok(()) };
    if manages_kube_proxy(control_plane)
        && let Some(kube_proxy) = &addons.kube_proxy
    {
        update_kube_proxy(plan, control_plane, kube_proxy);
    }
    match &addons.coredns {
        Some(coredns) if manages_coredns(control_plane) => {
            update_coredns(plan, assessment, coredns, addons.corefile.as_ref())
        }
        _ => Ok(()),
    }
}

fn update_kube_proxy(plan: &mut ControlPlanePlan, control_plane: &KubeadmControlPlane, live: &DaemonSet) {
    let repository = &control_plane.spec.kubeadm_config_spec.cluster_configuration.image_repository;
    // A tag cannot hold the plus sign of build metadata.
    let tag = control_plane.spec.version.replace('+', "_");
    plan.in_workload(Write::update(live, |edited| {
        if let Some(image) = edited.spec.as_mut().and_then(|spec| image_in(&mut spec.template, KUBE_PROXY)) {
            *image = changed(image, repository.as_deref(), Some(&tag));
        }
    }));
}

fn update_coredns(
    plan: &mut ControlPlanePlan,
    assessment: &Assessment,
    live: &Deployment,
    corefile: Option<&ConfigMap>,
) -> Result<(), Wait> {
    let config = &assessment.control_plane.spec.kubeadm_config_spec.cluster_configuration;
    let mut edited = live.clone();
    let Some(image) = edited.spec.as_mut().and_then(|spec| image_in(&mut spec.template, COREDNS)) else {
        return Ok(());
    };
    let repository = config.dns.image_repository.as_deref().or(config.image_repository.as_deref());
    let wanted = coredns_image(image, repository, config.dns.image_tag.as_deref());
    if wanted == *image {
        return Ok(());
    }
    let text = corefile.and_then(|config_map| config_map.data.as_ref()?.get(COREFILE));
    let migrated = corefile::migrate(text.map(String::as_str), split(image).1, split(&wanted).1);
    let migrated = migrated.map_err(|cause| {
        let message = format!(
            "CoreDNS is not changed to {wanted}, because {cause}. Check the Corefile and set that image on \
             Deployment {KUBE_SYSTEM}/{COREDNS} yourself, or add the annotation {SKIP_COREDNS}"
        );
        Wait::new(reasons::CANNOT_MIGRATE_COREFILE, message)
    })?;
    *image = wanted;
    settings::publish(plan, assessment)?;
    // First, because the image tells whether the Corefile has been migrated.
    if let (Some(config_map), Some(migrated)) = (corefile, migrated) {
        plan.in_workload(Write::update(config_map, |config_map| {
            let data = config_map.data.get_or_insert_default();
            let earlier = data.insert(COREFILE.into(), migrated).unwrap_or_default();
            data.insert(COREFILE_BACKUP.into(), earlier);
        }));
    }
    plan.in_workload(Write::update(live, |live| *live = edited));
    Ok(())
}

/// Kubernetes' own registries have kept CoreDNS in a folder since its release 1.8.
fn coredns_image(live: &str, repository: Option<&str>, tag: Option<&str>) -> String {
    let wanted = changed(live, repository, tag);
    match wanted.split_once('/') {
        Some((registry, name))
            if wanted != live
                && !name.contains('/')
                && (registry.ends_with(".k8s.io") || registry == "k8s.gcr.io") =>
        {
            format!("{registry}/{COREDNS}/{name}")
        }
        _ => wanted,
    }
}

fn image_in<'a>(template: &'a mut PodTemplateSpec, container: &str) -> Option<&'a mut String> {
    template.spec.as_mut()?.containers.iter_mut().find(|found| found.name == container)?.image.as_mut()
}

/// An image's name and tag, without any digest.
fn split(image: &str) -> (&str, Option<&str>) {
    let tagged = image.split_once('@').map_or(image, |(tagged, _)| tagged);
    match tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
        Some((name, tag)) => (name, Some(tag)),
        None => (tagged, None),
    }
}

/// A digest stays for as long as the tag does: it would overrule a new one.
fn changed(image: &str, repository: Option<&str>, tag: Option<&str>) -> String {
    let (old_name, old_tag) = split(image);
    let base = old_name.rsplit_once('/').map_or(old_name, |(_, base)| base);
    let name = match repository {
        Some(repository) => format!("{}/{base}", repository.trim_end_matches('/')),
        None => old_name.to_owned(),
    };
    match tag.filter(|tag| Some(*tag) != old_tag) {
        Some(tag) => format!("{name}:{tag}"),
        None => image.replacen(old_name, &name, 1),
    }
}

#[cfg(test)]
mod tests {
    use super::{changed, coredns_image};

    #[test]
    fn coredns_moves_into_its_folder_only_when_its_image_changes() {
        for (image, repository, tag, expected) in [
            ("a.k8s.io/coredns:1.7.0", None, None, "a.k8s.io/coredns:1.7.0"),
            ("a.k8s.io/coredns:1.7.0", None, Some("v1.9"), "a.k8s.io/coredns/coredns:v1.9"),
            ("a.k8s.io/coredns/coredns:v1.9", Some("a.k8s.io"), None, "a.k8s.io/coredns/coredns:v1.9"),
            ("a.k8s.io/coredns/coredns:v1.9", Some("b.test"), None, "b.test/coredns:v1.9"),
        ] {
            assert_eq!(coredns_image(image, repository, tag), expected);
        }
    }

    #[test]
    fn only_the_named_parts_of_an_image_change() {
        for (image, repository, tag, expected) in [
            ("a.test:5000/b/dns:v1", None, Some("v2"), "a.test:5000/b/dns:v2"),
            ("a.test:5000/dns", None, Some("v2"), "a.test:5000/dns:v2"),
            ("a.test/b/dns:v1", Some("c.test/"), None, "c.test/dns:v1"),
            ("dns:v1@sha256:00", Some("c.test"), Some("v1"), "c.test/dns:v1@sha256:00"),
            ("dns:v1@sha256:00", None, Some("v2"), "dns:v2"),
        ] {
            assert_eq!(changed(image, repository, tag), expected);
        }
    }
}
