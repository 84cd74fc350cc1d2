use anyhow::Result;

use crate::output;

pub(crate) fn run() -> Result<()> {
    output::print_documents(&keelwright_api::crds())
}
