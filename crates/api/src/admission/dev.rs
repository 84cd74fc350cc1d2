//! Admission of the development provider's kinds.

use serde_json::{Value, json};

use super::{Draft, Field, Refusal, Subject, checks};
use crate::dev::*;

fn default_backend(draft: &mut Draft, backend: &str) {
    if draft.get(backend)["inMemory"].is_null() {
        draft.set_if_absent(&format!("{backend}.docker"), json!({}));
    }
}

pub(super) fn default_cluster(draft: &mut Draft) -> Result<(), Refusal> {
    default_backend(draft, "spec.backend");
    if draft.get("spec.backend.docker").is_object() {
        draft.set_if_absent("spec.controlPlaneEndpoint.port", 6443);
        draft.edit("spec.backend.docker.failureDomains", |domains| {
            for domain in domains.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
                domain.entry("controlPlane").or_insert(false.into());
            }
        });
    }
    Ok(())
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
    let Some(docker) = &spec.backend.docker else { return };
    if !docker.failure_domains.is_sorted_by_key(|domain| &domain.name) {
        root.at("spec.backend.docker.failureDomains").refuse("must be sorted by name");
    }
}

pub(super) fn check_template(
    root: &Field,
    Subject { spec, .. }: &Subject<DevMachineTemplateSpec>,
    old: Option<&DevMachineTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    if old.is_some_and(|old| old.template.spec != spec.template.spec) {
        root.at("spec.template.spec").refuse("cannot be changed: create a new template and refer to that");
    }
}
