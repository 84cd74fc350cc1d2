mod classes;
pub(super) mod docker;
mod quick_start;

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelwright_api::cluster::Cluster;
use keelwright_api::duration;
use keelwright_downloads::{Cache, DEFAULT_KUBERNETES_VERSION};
use keelwright_local_plane::Plane;
use keelwright_manifest::Document;
use keelwright_object::{ApiObject, Key, Object};

use self::classes::BlockerCheck;
use self::docker::Needs;
use super::plane::LaunchFlags;
use crate::apply::{self, Batch, Outcome, Reapply};
use crate::connection::{Choice, Connection, Purpose};
use crate::management::{Management, Watcher};
use crate::output::{self, shell_word};
use crate::progress::{self, Deadline};
use crate::saved_kubeconfigs;
use crate::tree::{self, Tree};

#[derive(clap::Args)]
#[command(mut_arg("kubeconfig", |flag| flag.help("A cluster that runs Keelwright, to use instead of the local plane")))]
pub(crate) struct Args {
    /// A manifest, a folder of manifests, or `-` for standard input; may be repeated [default: the quick start]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How long to wait for the clusters, once the manifests are applied
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = duration::parse)]
    timeout: Duration,
    /// The Kubernetes version of the quick start
    #[arg(long, value_name = "VERSION", conflicts_with = "files")]
    kubernetes_version: Option<String>,
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    connection: Connection,
}

const FAILURE_REMEDY: &str = "Correct the cause, then delete that Machine to get another.";
const REMEDY: &str = "Repeat the command to continue, or use `keelwright delete cluster` to give up.";

/// What to apply, and how to treat what exists already.
struct Input {
    documents: Vec<Document>,
    reapply: Reapply,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let input = read(&args)?;
    let purpose = if args.files.is_empty() { Purpose::QuickStart } else { Purpose::Manifests };
    let choice = args.connection.choose(purpose).await?;
    match &choice {
        Choice::Local { plane, .. } => {
            progress::interruptible(REMEDY, on_local_plane(&args, &input, plane, &choice)).await
        }
        Choice::Other { .. } => progress::interruptible(REMEDY, on_installation(&args, &input, choice)).await,
    }
}

fn read(args: &Args) -> Result<Input> {
    if args.files.is_empty() {
        return quick_start::input(args.kubernetes_version.as_deref(), args.connection.namespace.as_deref());
    }
    let documents = apply::read(&args.files)?.map_err(apply::rejected)?;
    Ok(Input { documents, reapply: |body, _| Some(body) })
}

async fn on_local_plane(args: &Args, input: &Input, plane: &Plane, choice: &Choice) -> Result<()> {
    let documents = docker::as_stored(&input.documents);
    let needs = Needs::of(&documents).map_err(apply::rejected)?;
    let docker = needs.docker().await?;
    let _operation = plane.share_operation()?;

    let connected = tokio::sync::OnceCell::new();
    let checked = async {
        args.launch.start(plane, true).await?;
        let management = connected.get_or_try_init(|| choice.connect()).await?;
        anyhow::Ok((management, check(management, args, input).await?))
    };
    let ((), (management, batch)) = tokio::try_join!(needs.build_images(docker.as_ref()), checked)?;
    let further = Needs::of_applied_templates(&documents, management).await?.map_err(apply::rejected)?;
    let docker = if docker.is_some() { docker } else { further.docker().await? };
    further.build_images(docker.as_ref()).await?;

    let trees = bring_up(management, &batch, args.timeout).await?;
    let kubectl = kubectl().await;
    for tree in trees {
        let saved = saved_kubeconfigs::fetch(management, &tree.key()).await?;
        let saved = saved.map(|kubeconfig| saved_kubeconfigs::save(plane, &tree.key(), &kubeconfig));
        let command =
            |path: PathBuf| format!("{kubectl} --kubeconfig {} get nodes", shell_word(path.display()));
        announce(&tree, saved.transpose()?.map(command))?;
    }
    Ok(())
}

/// An installation's controllers use their own Docker, if any, so ours is of no concern.
async fn on_installation(args: &Args, input: &Input, choice: Choice) -> Result<()> {
    let management = choice.announced(output::note).connect().await?;
    let batch = check(&management, args, input).await?;
    for tree in bring_up(&management, &batch, args.timeout).await? {
        let Key { namespace, name } = tree.key();
        let flags = args.connection.choice_as_flags();
        announce(
            &tree,
            Some(format!("keelwright get kubeconfig {name} -n {namespace}{flags} > {name}.kubeconfig")),
        )?;
    }
    Ok(())
}

async fn check<'a>(management: &'a Management, args: &Args, input: &'a Input) -> Result<Batch<'a>> {
    Batch::check(management, &input.documents, args.connection.namespace.as_deref(), input.reapply).await
}

/// Applies the batch, and waits until its clusters are settled.
async fn bring_up(management: &Management, batch: &Batch<'_>, timeout: Duration) -> Result<Vec<Tree>> {
    let report = |document: &Document, outcome: Outcome| {
        output::note(format_args!("{document} {}", format!("{outcome:?}").to_lowercase()));
    };
    let stored = batch.apply(report).await?;
    let deadline = Deadline::after(timeout);
    let is_changed = stored.iter().any(|(_, outcome)| *outcome != Outcome::Unchanged);

    let named = batch.clusters();
    // An input without clusters is about its classes, and repeating it must go on waiting for theirs.
    let relevant = stored.iter().filter(|(_, outcome)| *outcome != Outcome::Unchanged || named.is_empty());
    let relevant: Vec<&Object> = relevant.map(|(object, _)| object).collect();
    let of_classes = keelwright_preview::clusters_of_classes(&*management.server, &relevant).await;
    let mut of_classes =
        of_classes.context("the objects are applied, but the clusters of their class cannot be found")?;
    // A new Cluster has no earlier status that could be mistaken for the answer.
    let is_new = |key: &Key| {
        let mut created = stored.iter().filter(|(_, outcome)| *outcome == Outcome::Created);
        created.any(|(object, _)| object.resource.is::<Cluster>() && object.key() == *key)
    };
    of_classes.retain(|key| !is_new(key));
    let following = classes::catch_up(management, of_classes, deadline, REMEDY).await?;

    let reached: BTreeSet<Key> = named.iter().cloned().chain(following).collect();
    let reached: Vec<Key> = reached.into_iter().collect();
    let mut watcher = Watcher::start(management, &reached).await?;
    let trees = tree::build(watcher.snapshot(), &reached);
    let clusters: Vec<_> = trees.iter().map(Tree::key).collect();
    if clusters.is_empty() {
        output::print(
            "The objects are applied. None belongs to an existing Cluster, so there is nothing to wait for.",
        )?;
        return Ok(Vec::new());
    }
    // The change may be the very fix for an earlier failure, whose machine is yet to be replaced.
    let earlier_failures: BTreeSet<Key> =
        if is_changed { trees.iter().flat_map(Tree::failures).collect() } else { BTreeSet::new() };
    let mut blocker_check = BlockerCheck::default();
    progress::follow(&mut watcher, &clusters, deadline, REMEDY, async |_, trees| {
        let present: BTreeSet<_> = trees.iter().map(Tree::key).collect();
        if let Some(gone) = clusters.iter().find(|key| !present.contains(key) && named.contains(key)) {
            bail!("cluster {gone} has been deleted, moved or released");
        }
        if let Some(failed) =
            trees.iter().find(|tree| tree.failures().any(|failure| !earlier_failures.contains(&failure)))
        {
            bail!(
                "a machine has failed to bootstrap\n{}\n{FAILURE_REMEDY}\n{REMEDY}",
                tree::waiting_summary(failed)
            );
        }
        if let Some(short) = trees.iter().find(|tree| lacks_hosts(tree)) {
            bail!("there are too few Hosts\n{}\n{REMEDY}", tree::waiting_summary(short));
        }
        blocker_check.run(management, trees).await?;
        Ok(trees.iter().all(|tree| tree.settled))
    })
    .await
}

fn lacks_hosts(tree: &Tree) -> bool {
    tree.waiting_for.iter().any(|blocker| blocker.reason == keelwright_provider_hosts::reasons::TOO_FEW_HOSTS)
}

fn announce(tree: &Tree, command: Option<String>) -> Result<()> {
    let hint = command.map(|command| format!(" To reach it:\n  {command}")).unwrap_or_default();
    output::print(format_args!("Cluster {} is available.{hint}", tree.title()))
}

/// How to call kubectl: the user's own if there is one, or else the pinned one.
async fn kubectl() -> String {
    const KUBECTL: &str = "kubectl";
    if env::var_os("PATH")
        .is_some_and(|all| env::split_paths(&all).any(|folder| folder.join(KUBECTL).is_file()))
    {
        return KUBECTL.into();
    }
    let fetch = async {
        Cache::from_env()?.fetch(&keelwright_downloads::kubernetes(DEFAULT_KUBERNETES_VERSION)?.client).await
    };
    // The clusters are up, so a failed download is no reason to fail.
    fetch
        .await
        .inspect_err(|error| output::note(error))
        .map_or(KUBECTL.into(), |f| shell_word(f.join(KUBECTL).display()))
}
