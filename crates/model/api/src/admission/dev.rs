//! Admission of the development provider's kinds.

use serde_json::{Value, json};

use super::{Draft, Field, Refusal, Subject, checks};
use crate::dev::*;

fn default_backend(draft: &mut Draft, backend: &str) {
    if draft.get(backend)["inMemory"].is_null() {
        draft.set_if_absent(&format!("{backend}.docker"), json!({}));
    }
}

fn default_cluster_spec(draft: &mut Draft, spec: &str) -> Result<(), Refusal> {
    default_backend(draft, &format!("{spec}.backend"));
    if draft.get(spec)["backend"]["docker"].is_object() {
        draft.set_if_absent(&format!("{spec}.controlPlaneEndpoint.port"), 6443);
        draft.edit(&format!("{spec}.backend.docker.failureDomains"), |domains| {
            for domain in domains.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                domain.entry("controlPlane").or_insert(false.into());
            }
        });
    }
    Ok(())
}

pub(super) fn default_cluster(draft: &mut Draft) -> Result<(), Refusal> {
    default_cluster_spec(draft, "spec")
}

pub(super) fn default_cluster_template(draft: &mut Draft) -> Result<(), Refusal> {
    default_cluster_spec(draft, "spec.template.spec")
}

pub(super) fn default_machine(draft: &mut Draft) -> Result<(), Refusal> {
    default_backend(draft, "spec.backend");
    Ok(())
}

pub(super) fn default_template(draft: &mut Draft) -> Result<(), Refusal> {
    default_backend(draft, "spec.template.spec.backend");
    Ok(())
}

pub(super) fn check_cluster(
    root: &Field,
    Subject { spec, .. }: &Subject<DevClusterSpec>,
    _: Option<&DevClusterSpec>,
) {
    check_cluster_spec(&root.at("spec"), spec);
}

pub(super) fn check_cluster_template(
    root: &Field,
    Subject { spec, .. }: &Subject<DevClusterTemplateSpec>,
    old: Option<&DevClusterTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    check_cluster_spec(&root.at("spec.template.spec"), &spec.template.spec);
    checks::template_spec_is_kept(root, &spec.template.spec, old.map(|old| &old.template.spec));
}

fn check_cluster_spec(field: &Field, spec: &DevClusterSpec) {
    let Some(docker) = &spec.backend.docker else { return };
    if !docker.failure_domains.is_sorted_by_key(|domain| &domain.name) {
        field.at("backend.docker.failureDomains").refuse("must be sorted by name");
    }
}

pub(super) fn check_template(
    root: &Field,
    Subject { spec, .. }: &Subject<DevMachineTemplateSpec>,
    old: Option<&DevMachineTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    checks::template_spec_is_kept(root, &spec.template.spec, old.map(|old| &old.template.spec));
}

pub(super) fn check_pool_template(
    root: &Field,
    Subject { spec, .. }: &Subject<DevMachinePoolTemplateSpec>,
    _: Option<&DevMachinePoolTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
}
