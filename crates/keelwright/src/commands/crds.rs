use anyhow::Result;
use keelwright_admission::registration;
use keelwright_object::ApiObject;

use super::groups::Without;
use crate::output;

pub(crate) fn run(without: &Without) -> Result<()> {
    let mut crds = registration::installed_crds();
    let left_out = without.left_out_kinds();
    crds.retain(|crd| !left_out.has(crd.name()));
    output::print_documents(&crds)
}
