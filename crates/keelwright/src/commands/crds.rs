use anyhow::Result;
use keelwright_admission::registration;
use keelwright_object::ApiObject;

use super::without::Without;
use crate::output;

pub(crate) fn run(without: &Without) -> Result<()> {
    let (mut crds, left_out) = (registration::installed_crds(), without.kinds());
    crds.retain(|crd| !left_out.has(crd.name()));
    output::print_documents(&crds)
}
