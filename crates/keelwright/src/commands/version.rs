use anyhow::Result;
use keelwright_downloads::KUBERNETES_VERSIONS;
use serde_json::json;

use crate::output::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    report: Report,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let data = json!({"version": version, "kubernetesVersions": KUBERNETES_VERSIONS});
    args.report.print(format!("keelwright {version}"), &data)
}
