//! Which clusters the edits reach, and so how much there is to read.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use keelwright_api::cluster::{
    ClassTemplateRef, Cluster, ClusterClass, MachineDeployment, MachineSet, MachineSpec,
};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::ContractRef;
use keelwright_client::{Scope, Server, ServerError};
use keelwright_object::{ApiObject, Key, Kind, Object, Resource};
use serde_json::json;

use crate::sandbox::cluster_of;
use crate::{Edit, Environment, Error};

#[derive(Default)]
pub(crate) struct Reach {
    pub(crate) clusters: BTreeMap<Key, Route>,
    pub(crate) unforeseen: Vec<String>,
}

/// How the edits reach a cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    ThroughItsClass,
    Directly,
}

/// The namespaces to read, or `None` for all: a class may be used from anywhere.
pub(crate) async fn namespaces(
    server: &dyn Server,
    edits: &[Edit],
) -> Result<Option<BTreeSet<String>>, Error> {
    let edited = || edits.iter().map(|edit| &edit.after);
    if edited().any(|object| object.resource.is::<ClusterClass>()) {
        return Ok(None);
    }
    let own: BTreeSet<_> =
        edited().map(ApiObject::namespace).filter(|namespace| !namespace.is_empty()).collect();
    let mut clusters: Vec<_> =
        edited().filter(|object| object.resource.is::<Cluster>()).flat_map(Object::parse).collect();
    for namespace in &own {
        if edited().any(|object| is_template(object) && object.namespace() == *namespace) {
            let classes: Vec<ClusterClass> = stored(server, namespace).await?;
            if classes.iter().any(|class| edited().any(|object| reference_in(class, object).is_some())) {
                return Ok(None);
            }
        }
        clusters.extend(stored::<Cluster>(server, namespace).await?);
    }
    let of_classes = clusters.iter().filter_map(|cluster| Some(cluster.class()?.0));
    Ok(Some(own.into_iter().chain(of_classes).map(str::to_owned).collect()))
}

pub(crate) async fn stored<K: Kind>(server: &dyn Server, namespace: &str) -> Result<Vec<K>, Error> {
    list(server, Some(namespace)).await.map_err(unlisted::<K>)
}

/// Those of all namespaces, or else of `at_least` for a user who may not see all.
pub(crate) async fn stored_anywhere<K: Kind>(
    server: &dyn Server,
    at_least: BTreeSet<&str>,
) -> Result<Vec<K>, Error> {
    match list(server, None).await {
        Err(ServerError::Refused { code: 403, .. }) => {
            let lists = try_join_all(at_least.into_iter().map(|namespace| stored(server, namespace))).await?;
            Ok(lists.into_iter().flatten().collect())
        }
        listed => listed.map_err(unlisted::<K>),
    }
}

/// An object that cannot be parsed is left out: no controller acts on it either.
async fn list<K: Kind>(server: &dyn Server, namespace: Option<&str>) -> Result<Vec<K>, ServerError> {
    let scope = Scope { namespace: namespace.map(str::to_owned), may_lag: true, ..Scope::default() };
    let items = server.list_all(&Resource::of::<K>(), &scope).await?;
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}

fn unlisted<K: Kind>(error: ServerError) -> Error {
    Error(format!("cannot list {}: {error}", Resource::of::<K>().plural))
}

/// Also files each edit that only one cluster uses under that cluster.
pub(crate) async fn of(
    edits: &[Edit],
    Environment { engine, sandbox, .. }: &Environment,
) -> Result<Reach, Error> {
    let edited = || edits.iter().map(|edit| &edit.after);
    let clusters: Vec<Cluster> = engine.all().await?;
    let mut users = Users::default();
    for cluster in &clusters {
        let references = cluster.spec.infrastructure_ref.iter().chain(&cluster.spec.control_plane_ref);
        for reference in references {
            users.add(reference, cluster.key());
        }
    }
    let mut reach = Reach::default();
    let mut classes: BTreeSet<_> =
        edited().filter(|object| object.resource.is::<ClusterClass>()).map(ApiObject::key).collect();
    let mut shared = BTreeSet::new();
    if edited().any(is_template) {
        for class in engine.all::<ClusterClass>().await? {
            for (template, reference) in
                edited().filter_map(|object| Some((object, reference_in(&class, object)?)))
            {
                classes.insert(class.key());
                shared.insert((&template.resource, template.key()));
                reach.unforeseen.extend(other_version(&class, reference, template));
            }
        }
    }
    if edited().any(|object| is_template(object) && !shared.contains(&(&object.resource, object.key()))) {
        users.add_machine_owners(engine.all().await?, engine.all().await?, engine.all().await?);
    }

    for cluster in &clusters {
        if cluster.class().is_some_and(|(namespace, name)| classes.contains(&Key::new(namespace, name))) {
            reach.clusters.insert(cluster.key(), Route::ThroughItsClass);
        }
    }
    for object in edited() {
        let mut reached = users.of(object);
        if let (Some(only), 1) = (reached.first(), reached.len()) {
            sandbox.assign(&object.resource, &object.key(), only.clone());
        }
        reached.extend(cluster_of(&object.resource, &json!(object)));
        reach.clusters.extend(reached.into_iter().map(|cluster| (cluster, Route::Directly)));
    }
    Ok(reach)
}

pub(crate) fn is_template(object: &Object) -> bool {
    object.resource.kind.ends_with("Template")
}

pub(crate) fn reference_in<'a>(class: &'a ClusterClass, object: &Object) -> Option<&'a ClassTemplateRef> {
    let mut references = class.spec.template_refs().into_iter().map(|(_, reference)| reference);
    let Resource { group, kind, .. } = &object.resource;
    references.find(|named| {
        (class.namespace(), named.group(), &*named.kind, &*named.name)
            == (object.namespace(), group, kind, object.name())
    })
}

/// Only storing an object of another provider's kind has it converted.
fn other_version(class: &ClusterClass, reference: &ClassTemplateRef, template: &Object) -> Option<String> {
    let given = template.resource.api_version();
    let named = &reference.api_version;
    let is_ours = keelwright_conversion::stored_version(named, &template.resource.kind).is_some();
    (given != *named && !is_ours).then(|| {
        format!(
            "{template:?} is given as {given}, and ClusterClass {} reads it as {named}. It was taken to have the \
             same fields in both; give it as {named} to be sure",
            class.name()
        )
    })
}

/// The clusters that refer to each object, by group, kind, namespace and name.
#[derive(Default)]
struct Users(BTreeMap<(String, String, Key), BTreeSet<Key>>);

impl Users {
    fn add(&mut self, ContractRef { api_group, kind, name }: &ContractRef, cluster: Key) {
        let target = (api_group.clone(), kind.clone(), Key::new(&cluster.namespace, name));
        self.0.entry(target).or_default().insert(cluster);
    }

    fn add_machine_owners(
        &mut self,
        control_planes: Vec<KubeadmControlPlane>,
        deployments: Vec<MachineDeployment>,
        sets: Vec<MachineSet>,
    ) {
        for control_plane in &control_planes {
            for cluster in self.of(control_plane) {
                self.add(&control_plane.spec.machine_template.spec.infrastructure_ref, cluster);
            }
        }
        let mut add = |namespace: &str, cluster: &str, machine: &MachineSpec| {
            for reference in machine.bootstrap.config_ref.iter().chain([&machine.infrastructure_ref]) {
                self.add(reference, Key::new(namespace, cluster));
            }
        };
        deployments
            .iter()
            .for_each(|one| add(one.namespace(), &one.spec.cluster_name, &one.spec.template.spec));
        for one in sets.iter() {
            add(one.namespace(), &one.spec.cluster_name, &one.spec.template.spec);
        }
    }

    fn of(&self, object: &impl ApiObject) -> BTreeSet<Key> {
        let Resource { group, kind, .. } = object.resource();
        self.0.get(&(group.into_owned(), kind.into_owned(), object.key())).cloned().unwrap_or_default()
    }
}
