//! Deleting clusters, and waiting until nothing of them is left.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_client::Scope;
use keelwright_engine::manager::Superseded;
use keelwright_object::{ApiObject, Object, Resource};
use kube::api::{DeleteParams, Preconditions};

use crate::management::{GroupKind, Management, Snapshot, Watcher, found};
use crate::progress::{self, Deadline};
use crate::{output, saved_kubeconfigs, tree};

pub(crate) const REMEDY: &str = "The deletion goes on in the background. Repeat the command to follow it.";

/// The deletion of exactly the clusters that the user was asked about.
pub(crate) struct Deletion<'a> {
    management: &'a Management,
    clusters: &'a [Object],
    watcher: Watcher,
}

impl<'a> Deletion<'a> {
    /// Fails if the server would refuse any of the deletions, as it does for a protected cluster.
    pub(crate) async fn prepare(management: &'a Management, clusters: &'a [Object]) -> Result<Self> {
        let mut refusals = String::new();
        for cluster in clusters {
            // The server would accept the deletion, which could then never end.
            if let Some(superseded) = Superseded::of(cluster) {
                refusals += &format!("\n{superseded}");
            } else if let Err(refusal) = delete(management, cluster, true).await {
                refusals += &format!("\n{refusal:#}");
            }
        }
        if !refusals.is_empty() {
            bail!("nothing was deleted{refusals}");
        }
        let mut watcher =
            Watcher::start(management, &clusters.iter().map(Object::key).collect::<Vec<_>>()).await?;
        if let Some(own) = own_cluster(management, watcher.snapshot(), clusters).await {
            bail!(
                "nothing was deleted: cluster {} runs its own controllers, so the deletion would end them and leave its \
                 machines behind; first hand it to another management cluster with `keelwright move`",
                own.name()
            );
        }
        let own_kinds = keelwright_api::crds().into_iter().filter_map(|crd| {
            let stored = crd.spec.versions.iter().find(|version| version.storage)?;
            Some((format!("{}/{}", crd.spec.group, stored.name), crd.spec.names.kind))
        });
        for (api_version, kind) in own_kinds {
            if let Some((resource, true)) = management.discover(&api_version, &kind).await? {
                watcher.add_metadata(resource).await?;
            }
        }
        watcher.add_metadata(Resource::of::<Secret>()).await?;
        Ok(Self { management, clusters, watcher })
    }

    /// Such as "cluster east and its machines from the local plane in /a", for a question.
    pub(crate) fn subject(&self) -> String {
        let names = output::some_of(self.titles());
        let place = &self.management.name;
        match self.clusters {
            [_] => format!("cluster {names} and its machines from {place}"),
            _ => format!("the clusters {names} and their machines from {place}"),
        }
    }

    fn titles(&self) -> Vec<String> {
        let trees =
            tree::build(self.watcher.snapshot(), &self.clusters.iter().map(Object::key).collect::<Vec<_>>());
        let with_namespace = |tree: &tree::Tree| match tree.namespace.as_str() {
            namespace if namespace == self.management.namespace() => tree.title(),
            namespace => format!("{namespace}/{}", tree.title()),
        };
        trees.iter().map(with_namespace).collect()
    }

    pub(crate) async fn run(mut self, timeout: Duration) -> Result<()> {
        let titles = self.titles();
        for cluster in self.clusters {
            // The copy goes at once, since whoever repeats an interrupted command may find no cluster to compare it
            // with.
            let kubeconfig =
                saved_kubeconfigs::fetch(self.management, &cluster.key()).await.unwrap_or_default();
            delete(self.management, cluster, false).await?;
            if let Some((plane, kubeconfig)) = self.management.plane.as_ref().zip(kubeconfig) {
                saved_kubeconfigs::remove(plane, &cluster.key(), &kubeconfig)?;
            }
        }
        // Templates and Secrets outlive their Cluster until the garbage collector gets to them. A new
        // cluster of the same name would adopt them, and then lose them.
        let mut deleted_uids: HashSet<_> =
            self.clusters.iter().map(|cluster| cluster.uid().to_owned()).collect();
        let keys: Vec<_> = self.clusters.iter().map(Object::key).collect();
        let mut left = Vec::new();
        let is_gone = async |snapshot: &Snapshot, trees: &[tree::Tree]| {
            let remaining = keelwright_status::remaining(snapshot, &mut deleted_uids);
            left = if trees.is_empty() {
                remaining.iter().map(|object| format!("{object:?}")).collect()
            } else {
                vec![]
            };
            Ok(remaining.is_empty())
        };
        match progress::follow(&mut self.watcher, &keys, Deadline::after(timeout), REMEDY, is_gone).await {
            Ok(_) => {
                titles.iter().try_for_each(|title| output::print(format_args!("Cluster {title} is deleted.")))
            }
            Err(error) if left.is_empty() => Err(error),
            Err(error) => {
                Err(error
                    .context(format!("the garbage collector has yet to remove {}", output::some_of(left))))
            }
        }
    }
}

/// The one of `clusters` that is the management cluster itself, if any: a Machine of it is a Node there.
async fn own_cluster<'a>(
    management: &Management,
    snapshot: &Snapshot,
    clusters: &'a [Object],
) -> Option<&'a Object> {
    // Whoever may delete a Cluster need not have the right to see Nodes.
    let (nodes, _) = management.list(&Resource::of::<Node>(), &Scope::default()).await.ok()?;
    let provider_id =
        |object: &Object| object.field::<String>("/spec/providerID").filter(|id| !id.is_empty());
    let hosts: HashSet<String> = nodes.iter().filter_map(provider_id).collect();
    let machines = snapshot.of_kind(&GroupKind::core("Machine"));
    let mut own = machines.filter(|machine| provider_id(machine).is_some_and(|id| hosts.contains(&id)));
    own.find_map(|machine| {
        let name: String = machine.field("/spec/clusterName")?;
        clusters.iter().find(|cluster| cluster.namespace() == machine.namespace() && cluster.name() == name)
    })
}

async fn delete(management: &Management, cluster: &Object, dry_run: bool) -> Result<()> {
    let preconditions = Some(Preconditions { uid: cluster.metadata.uid.clone(), resource_version: None });
    let params = DeleteParams { dry_run, preconditions, ..DeleteParams::background() };
    let reply = management.api(&cluster.resource, cluster.namespace()).delete(cluster.name(), &params).await;
    found(reply).map(drop).map_err(|error| error.context(format!("cannot delete {cluster:?}")))
}
