//! `uninstall`: Keelwright out of a cluster.

use anyhow::{Context, Result};
use keelwright_engine::Shard;
use keelwright_install::{Installation, Target};

use super::groups::Without;
use super::install::{TargetChoice, WATCH_FILTER, installation};
use crate::output::{self, Consent};
use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Keep the clusters and the CRDs, ready for `clusterctl init`
    #[arg(long)]
    hand_back: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    choice: TargetChoice,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (client, place) = args.choice.connect().await?;
    let target = args.choice.target(client);
    let uninstall = async {
        let shard = Shard { watch_filter: target.installed_flag(WATCH_FILTER).await?, namespace: None };
        let installation = installation(String::new(), &Without::default(), shard);
        if args.hand_back {
            return hand_back(&target, &installation, &args.consent, &place).await;
        }
        let removal = target.prepare_removal(&installation).await?;
        if removal.is_empty() {
            return Ok(format!("Keelwright is not installed in {place}."));
        }
        let crds = removal
            .kept()
            .map_or("with its CRDs".into(), |kept| format!("but not its CRDs, which hold {kept}"));
        args.consent.obtain(&format!("remove Keelwright from {place}, {crds}")).await?;
        // The question may have been open for long enough that a cluster was created.
        let removal = target.prepare_removal(&installation).await?;
        target.uninstall(&removal).await?;
        let kept = removal.kept().map(|kept| format!(" Its CRDs stay, because they hold {kept}."));
        Ok(format!("Keelwright is removed from {place}.{}", kept.unwrap_or_default()))
    };
    let outcome = progress::interruptible("Repeat the command to continue.", uninstall).await;
    output::print(outcome.with_context(|| format!("cannot uninstall from {place}"))?)
}

async fn hand_back(
    target: &Target,
    installation: &Installation,
    consent: &Consent,
    place: &str,
) -> Result<String> {
    let removal = target.prepare_hand_back(installation).await?;
    if removal.is_empty() {
        return Ok(format!("Keelwright is not installed in {place}."));
    }
    consent
        .obtain(&format!("remove Keelwright from {place}, and leave its clusters without controllers"))
        .await?;
    target.uninstall(&removal).await?;
    Ok(format!("Keelwright is removed from {place}. Its clusters and CRDs stay: run `clusterctl init` next."))
}
