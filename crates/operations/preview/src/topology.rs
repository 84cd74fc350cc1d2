//! Which Clusters a class reaches, and whether their controller has caught up with it.
//!
//! A Cluster's status does not say which state of its class and templates it answers to. So the topology
//! controller's planner is asked whether it has anything left to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_client::Server;
use keelwright_engine::preview::{SimulatedEngine, SimulatedReconcile};
use keelwright_object::{ApiObject, Key, Object};
use keelwright_topology::{TopologyController, needs_correction};

use crate::reach::{is_template, reference_in, stored, stored_anywhere};
use crate::sandbox::Sandbox;
use crate::{Blocker, CLUSTERS_AT_ONCE, Environment, Error, cluster, diff};

/// One records the names, one writes, and one finds nothing more. A few are to spare.
const MOST_RECONCILES: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub enum TopologyState {
    /// The controller has yet to write or to report something.
    Behind,
    /// It has done what it can for now. Machines may still be rolling.
    Applied,
    /// The class cannot be applied until the user corrects something.
    Blocked(Blocker),
    /// The Cluster is paused, being deleted or gone, so it follows no class.
    Suspended(String),
}

/// The Clusters whose class is among `objects`, or has a template among them.
pub async fn clusters_of_classes(server: &dyn Server, objects: &[&Object]) -> Result<Vec<Key>, Error> {
    let given = objects.iter().filter(|object| object.resource.is::<ClusterClass>());
    let mut classes: BTreeSet<Key> = given.map(|class| class.key()).collect();
    let templates: Vec<&Object> = objects.iter().copied().filter(|object| is_template(object)).collect();
    for namespace in templates.iter().map(|template| template.namespace()).collect::<BTreeSet<_>>() {
        let near: Vec<ClusterClass> = stored(server, namespace).await?;
        let has_one = |class: &&ClusterClass| templates.iter().any(|one| reference_in(class, one).is_some());
        classes.extend(near.iter().filter(has_one).map(ApiObject::key));
    }
    if classes.is_empty() {
        return Ok(Vec::new());
    }
    let clusters: Vec<Cluster> =
        stored_anywhere(server, classes.iter().map(|class| class.namespace.as_str()).collect()).await?;
    let is_reached = |cluster: &&Cluster| {
        cluster.class().is_some_and(|(namespace, name)| classes.contains(&Key::new(namespace, name)))
    };
    Ok(clusters.iter().filter(is_reached).map(ApiObject::key).collect())
}

/// Compares each Cluster with its class. It sees every write that was made before the call, and makes none.
pub async fn topology_states(
    server: Arc<dyn Server>,
    clusters: &[Key],
    now: Timestamp,
) -> Result<BTreeMap<Key, TopologyState>, Error> {
    let mut namespaces: BTreeSet<String> = clusters.iter().map(|key| key.namespace.clone()).collect();
    for namespace in namespaces.clone() {
        let near: Vec<Cluster> = stored(&*server, &namespace).await?;
        namespaces.extend(near.iter().filter_map(|cluster| Some(cluster.class()?.0.to_owned())));
    }
    // One request for each kind is quicker than one for each of many namespaces.
    let namespaces = (namespaces.len() <= CLUSTERS_AT_ONCE).then_some(namespaces);
    let sandbox = Arc::new(Sandbox::new(server, namespaces, now).without_lag());
    let engine = SimulatedEngine::new(sandbox.clone(), now);
    let environment = &Environment { sandbox, engine, topology: TopologyController::default(), now };
    let states = futures::stream::iter(clusters)
        .map(|key| async move { Ok((key.clone(), state(environment, key).await?)) });
    let states = states.buffered(CLUSTERS_AT_ONCE).try_collect().await;
    environment.sandbox.check().and(states)
}

async fn state(environment: &Environment, key: &Key) -> Result<TopologyState, Error> {
    let reported = match report(environment, key).await? {
        Ok(blocker) => blocker,
        Err(why) => return Ok(TopologyState::Suspended(why)),
    };
    let mut simulated = SimulatedReconcile::new(key.clone());
    for _ in 0..MOST_RECONCILES {
        if !cluster::follow_topology(environment, key, &mut simulated).await? {
            break;
        }
    }
    let has_writes = || {
        environment
            .sandbox
            .local_writes(Some(key))
            .iter()
            .any(|local_write| diff::of_local_write(local_write).is_some())
    };
    // Either may have seen half of a change, so only a blocker that both have met counts.
    Ok(match (reported, report(environment, key).await?.unwrap_or_default()) {
        (Some(_), Some(blocker)) => TopologyState::Blocked(blocker),
        (None, None) if !has_writes() => TopologyState::Applied,
        _ => TopologyState::Behind,
    })
}

/// What the Cluster's condition asks the user to correct. The inner error says why no controller works on it.
async fn report(environment: &Environment, key: &Key) -> Result<Result<Option<Blocker>, String>, Error> {
    let reading = environment.engine.read(|view| async move {
        let cluster = view.get::<Cluster>(&key.namespace, &key.name).await?;
        let Some(cluster) = cluster.filter(|cluster| !cluster.is_deleting()) else {
            return Ok(Err("It is being deleted".to_owned()));
        };
        if let Some(why) = view.pause_of(&Object::of(&cluster)).await? {
            return Ok(Err(why));
        }
        let condition =
            cluster.status.as_ref().and_then(|status| status.conditions.get(Cluster::TOPOLOGY_RECONCILED));
        let unmet = condition.filter(|condition| needs_correction(&condition.reason));
        Ok(Ok(unmet.map(|unmet| Blocker::new("Cluster", &key.name, &unmet.reason, &unmet.message))))
    });
    Ok(reading.await?)
}
