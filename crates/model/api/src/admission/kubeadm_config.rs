//! Admission of KubeadmConfigs and their templates.

use std::collections::BTreeSet;

use super::{Field, Subject, checks};
use crate::bootstrap::*;

pub(super) fn check_config(root: &Field, config: &Subject<KubeadmConfigSpec>, _: Option<&KubeadmConfigSpec>) {
    check_spec(&root.at("spec"), &config.spec);
}

pub(super) fn check_template(
    root: &Field,
    Subject { spec, .. }: &Subject<KubeadmConfigTemplateSpec>,
    _: Option<&KubeadmConfigTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    check_spec(&root.at("spec.template.spec"), &spec.template.spec);
}

pub(super) fn check_spec(field: &Field, spec: &KubeadmConfigSpec) {
    for (path, cause) in spec.format_conflicts() {
        field.at(&path).refuse(cause);
    }
    let tokens = field.at("initConfiguration.bootstrapTokens");
    for (field, _) in tokens
        .items(&spec.init_configuration.bootstrap_tokens)
        .filter(|(_, each)| !is_bootstrap_token(&each.token))
    {
        field.at("token").refuse("must have 6 lower-case letters or digits, a dot, and 16 more");
    }
    let mut paths = BTreeSet::new();
    for (field, file) in field.at("files").items(&spec.files) {
        if !paths.insert(&file.path) {
            field.at("path").refuse(format!("{:?} is also the path of an earlier file", file.path));
        }
    }
}
