//! A management cluster and its simulated infrastructure, as a user sees them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use jiff::Timestamp;
use keelwright_admission::chain;
use keelwright_api::condition_types::WAITING;
use keelwright_api::meta::Conditions;
use keelwright_client::{Part, Preconditions};
use keelwright_engine::Clock;
use keelwright_engine::state::{self, STATE_ANNOTATION};
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};
use keelwright_provider_dev::in_memory::World;
use keelwright_simulator::{Deletion, Host, MemoryServer, SimulatedCluster};
use serde_json::{Value, json};

use crate::outside::Outside;
use crate::schemas;

pub(crate) const NAMESPACE: &str = "default";
/// Where objects go that have nothing to do with the scenario. The lab does not show them.
pub(crate) const OTHER_NAMESPACE: &str = "other";

/// Something that the user does, or that must be true.
pub(crate) type Check = Arc<dyn Fn(&Lab) -> Result<()> + Send + Sync>;
/// Steps that happen while the controllers work, each some time after the one before.
pub(crate) type Script = Vec<(Duration, Check)>;

/// Every object is in one namespace. Clones are handles on the same lab.
#[derive(Clone)]
pub struct Lab {
    pub(crate) server: MemoryServer,
    /// The other management cluster of a move, which shares the infrastructure.
    pub(crate) peer: Option<MemoryServer>,
    pub(crate) world: World,
    pub(crate) outside: Outside,
    pub(crate) clock: Clock,
    /// When the scenario's change was made, by the simulated clock.
    pub changed_at: Timestamp,
}

impl Lab {
    /// An empty management cluster with our CRDs, schemas and admission rules, and a garbage collector.
    pub(crate) fn new(uid_prefix: &str, world: World, clock: Clock) -> Result<Self> {
        let stored = MemoryServer::new(uid_prefix, clock);
        let guards =
            [keelwright_ipam::guards(), keelwright_topology::guards(), keelwright_transfer::guards()]
                .concat();
        let server = stored.clone().with_garbage_collector().with_schemas(schemas::enforce).with_admission(
            move |resource, old, new| {
                let verdict = chain::admit(&guards, resource, old, new, &stored).now_or_never();
                verdict
                    .ok_or("the server did not answer at once")?
                    .map(drop)
                    .map_err(|denial| denial.to_string())
            },
        );
        for (resource, object) in FURNITURE.iter() {
            server.create_now(resource, object)?;
        }
        Ok(Self { server, peer: None, world, outside: Outside::default(), clock, changed_at: clock.now() })
    }

    /// The other management cluster of a move. Once the move is finished, that is its source.
    pub fn peer(&self) -> Result<Self> {
        let server = self.peer.clone().context("there is only one management cluster")?;
        Ok(Self { server, peer: Some(self.server.clone()), ..self.clone() })
    }

    /// Another management cluster on the same infrastructure.
    pub(crate) fn fresh(&self, uid_prefix: &str) -> Result<Self> {
        let server = Self::new(uid_prefix, self.world.clone(), self.clock)?.server;
        Ok(Self { server, peer: None, ..self.clone() })
    }

    /// Creates the objects of a YAML manifest.
    pub fn create(&self, manifest: &str) -> Result<()> {
        for mut object in keelwright_manifest::yaml::parse_all(manifest)? {
            object["metadata"]["namespace"] = NAMESPACE.into();
            self.server.create_now(&resource_of(&object), &object)?;
        }
        Ok(())
    }

    /// Applies a JSON merge patch.
    pub fn patch<K: Kind>(&self, name: &str, patch: Value) -> Result<()> {
        self.server.patch_now(&Resource::of::<K>(), &Key::new(NAMESPACE, name), Part::Main, &patch)?;
        Ok(())
    }

    pub fn annotate<K: Kind>(&self, name: &str, annotation: &str, value: &str) -> Result<()> {
        self.patch::<K>(name, json!({ "metadata": { "annotations": { annotation: value } } }))
    }

    pub fn delete<K: Kind>(&self, name: &str) -> Result<()> {
        self.server.delete_now(
            &Resource::of::<K>(),
            &Key::new(NAMESPACE, name),
            &Preconditions::default(),
        )?;
        Ok(())
    }

    /// As `kubectl delete --cascade=orphan`.
    pub fn delete_orphaning<K: Kind>(&self, name: &str) -> Result<()> {
        let deletion = Deletion { orphan: true, ..Deletion::default() };
        self.server.delete_with(&Resource::of::<K>(), &Key::new(NAMESPACE, name), &deletion)?;
        Ok(())
    }

    pub fn get<K: Kind>(&self, name: &str) -> Result<K> {
        let resource = Resource::of::<K>();
        let object = self.server.get_now(&resource, &Key::new(NAMESPACE, name));
        Ok(serde_json::from_value(object.with_context(|| format!("there is no {} {name}", resource.kind))?)?)
    }

    pub fn list<K: Kind>(&self) -> Result<Vec<K>> {
        let mut objects = self.server.objects(&Resource::of::<K>());
        objects.retain(|object| object["metadata"]["namespace"] != OTHER_NAMESPACE);
        Ok(serde_json::from_value(objects.into())?)
    }

    /// The workload cluster of a DevCluster.
    pub fn workload(&self, name: &str) -> Result<SimulatedCluster> {
        let simulation = self.world.simulations().into_iter().find(|simulation| simulation.key.name == name);
        Ok(simulation.with_context(|| format!("no simulated cluster {name} is running"))?.cluster)
    }

    /// The machines that the infrastructure runs, whatever the management cluster says.
    pub fn hosts(&self) -> Vec<Host> {
        self.world.simulations().iter().flat_map(|simulation| simulation.cluster.hosts()).collect()
    }

    /// Each object that reports a blocker, with its reason and message.
    pub fn waits(&self) -> Vec<(Object, String)> {
        let wait_of = |object: Object| {
            let waiting = object.field::<Conditions>("/status/conditions")?.get(WAITING)?.clone();
            Some((object, format!("{}: {}", waiting.reason, waiting.message)))
        };
        self.objects().into_iter().filter_map(wait_of).collect()
    }

    /// The identities that objects have stored, and that a restore would therefore bring back.
    pub(crate) fn stored_identities(&self) -> Vec<String> {
        let identity = |(resource, json): (Resource, Arc<Value>)| {
            let Value::Object(metadata) = &json["metadata"] else { return None };
            metadata.get("annotations")?.get(STATE_ANNOTATION)?;
            let mut object = Object::from_json(resource, json!({ "metadata": metadata })).ok()?;
            object.metadata.uid = None;
            Some(state::identity(&object))
        };
        self.server.snapshot().into_iter().filter_map(identity).collect()
    }

    /// Everything but the CRDs.
    pub(crate) fn objects(&self) -> Vec<Object> {
        let objects = self
            .server
            .dump()
            .into_iter()
            .filter_map(|(resource, json)| Object::from_json(resource, json).ok());
        objects.filter(|object| !["", OTHER_NAMESPACE].contains(&object.namespace())).collect()
    }
}

/// What a management cluster starts with: the namespace that identifies it, and CRDs without their schemas.
static FURNITURE: LazyLock<Vec<(Resource, Value)>> = LazyLock::new(|| {
    let crds = schemas::CRDS.iter().cloned().map(|mut crd| {
        for version in &mut crd.spec.versions {
            (version.schema, version.additional_printer_columns) = (None, None);
        }
        (crd.resource(), json!(crd))
    });
    crds.chain([(Resource::named("v1", "Namespace"), json!({ "metadata": { "name": "kube-system" } }))])
        .collect()
});

fn resource_of(object: &Value) -> Resource {
    Resource::named(
        object["apiVersion"].as_str().unwrap_or_default(),
        object["kind"].as_str().unwrap_or_default(),
    )
}
