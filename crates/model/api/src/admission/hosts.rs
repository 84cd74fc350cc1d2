//! Admission of Hosts and the kinds that use them.

use std::net::IpAddr;

use super::{Field, Subject, checks};
use crate::hosts::*;

pub(super) fn check_host(root: &Field, Subject { metadata, spec }: &Subject<HostSpec>, _: Option<&HostSpec>) {
    // It becomes the name of a Node, and the value of kubernetes.io/hostname.
    checks::name_fits_a_label(root, metadata);
    if spec.node_address.as_ref().is_some_and(|address| address.parse::<IpAddr>().is_err()) {
        root.at("spec.nodeAddress").refuse("must be an IP address");
    }
}

pub(super) fn check_cluster_template(
    root: &Field,
    Subject { spec, .. }: &Subject<HostClusterTemplateSpec>,
    old: Option<&HostClusterTemplateSpec>,
) {
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    checks::template_spec_is_kept(root, &spec.template.spec, old.map(|old| &old.template.spec));
}

pub(super) fn check_machine(
    root: &Field,
    Subject { spec, .. }: &Subject<HostMachineSpec>,
    old: Option<&HostMachineSpec>,
) {
    check_selector(&root.at("spec"), spec);
    let Some(old) = old else { return };
    if old.provider_id.is_some() && (old.host_ref != spec.host_ref || old.provider_id != spec.provider_id) {
        root.at("spec").refuse("hostRef and providerID cannot be changed once the Host is in use");
    }
    if old.imported_node != spec.imported_node {
        root.at("spec.importedNode").refuse("cannot be changed");
    }
}

pub(super) fn check_machine_template(
    root: &Field,
    Subject { spec, .. }: &Subject<HostMachineTemplateSpec>,
    old: Option<&HostMachineTemplateSpec>,
) {
    let (field, inner) = (root.at("spec.template.spec"), &spec.template.spec);
    checks::template_meta(&root.at("spec.template.metadata"), &spec.template.metadata);
    check_selector(&field, inner);
    if inner.host_ref.is_some() || inner.provider_id.is_some() || inner.imported_node.is_some() {
        field.refuse("hostRef, providerID and importedNode belong to one HostMachine; use hostSelector");
    }
    checks::template_spec_is_kept(root, inner, old.map(|old| &old.template.spec));
}

fn check_selector(field: &Field, spec: &HostMachineSpec) {
    if let Some(selector) = &spec.host_selector {
        checks::selector(&field.at("hostSelector"), selector);
    }
}
