use std::time::Duration;

use anyhow::{Result, ensure};
use keelwright_api::cluster::Cluster;
use keelwright_api::duration;
use keelwright_client::Scope;
use keelwright_local_plane::Plane;
use keelwright_object::{ApiObject, Resource};

use super::plane::LaunchFlags;
use crate::connection::{Connection, Purpose};
use crate::deletion::Deletion;
use crate::output::{self, Consent};
use crate::{progress, saved_kubeconfigs};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to wait for the clusters to go
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = duration::parse)]
    timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    launch: LaunchFlags,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let plane = Plane::from_env()?;
    if !plane.home().exists() {
        return output::print(format_args!("There is no local plane in {}.", plane.home().display()));
    }
    let _operation = plane.lock_operation()?;
    let down = async {
        if plane.has_data() {
            delete_clusters(&plane, &args).await?;
        }
        Ok(plane.stop().await?)
    };
    progress::interruptible("Run `keelwright down` again to finish.", down).await?;
    let kept = saved_kubeconfigs::folder(&plane);
    if kept.exists() {
        output::note(format_args!(
            "The kubeconfigs in {} are kept: this command did not delete their clusters.",
            kept.display()
        ));
    }
    output::print("The local plane has no clusters, and is stopped.")
}

async fn delete_clusters(plane: &Plane, args: &Args) -> Result<()> {
    // Until the user agrees, no controller may go on with its work because of this command.
    let before = plane.status()?;
    args.launch.start(plane, before.controllers).await?;
    let management = Connection::local().choose(Purpose::Other).await?.connect().await?;
    let (clusters, _) = management.list(&Resource::of::<Cluster>(), &Scope::default()).await?;
    if clusters.is_empty() {
        return Ok(());
    }
    let agreed = async {
        let deletion = Deletion::prepare(&management, &clusters).await?;
        args.consent.obtain(&format!("delete {}", deletion.subject())).await.map(|()| deletion)
    };
    let agreed = agreed.await;
    if agreed.is_err() && !before.running {
        plane.stop().await?;
    }
    let deletion = agreed?;
    if !before.controllers {
        args.launch.start(plane, true).await?;
    }
    deletion.run(args.timeout).await?;
    // Nobody was asked about these, and stopping the plane would leave them without controllers.
    let (later, _) = management.list(&Resource::of::<Cluster>(), &Scope::default()).await?;
    ensure!(
        later.is_empty(),
        "the plane keeps running, because it has gained clusters meanwhile: {}; run `keelwright down` again to delete them",
        output::some_of(later.iter().map(ApiObject::key))
    );
    Ok(())
}
