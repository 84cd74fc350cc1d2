use anyhow::Result;
use keelwright_engine::registration;

use crate::output;

pub(crate) fn run() -> Result<()> {
    output::print_documents(&registration::installed_crds())
}
