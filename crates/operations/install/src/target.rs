//! The cluster that is installed into, and the requests made of it.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use keelwright_admission::registration::{CONVERTED_LABEL, NAME};
use keelwright_client::{KubeServer, Part, Scope, Server};
use keelwright_contract::SYSTEM_NAMESPACE;
use keelwright_object::{ApiObject, Key, Object, Resource};
use kube::Client;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::manifests::{self, NAME_LABEL};

pub(crate) const INSTALLER: &str = "keelwright-install";
const POLL: Duration = Duration::from_millis(500);

pub struct Target {
    pub(crate) client: Client,
    pub(crate) server: KubeServer,
    step_timeout: Duration,
    report: fn(&str),
}

impl Target {
    /// Each wait lasts `step_timeout` at most. `report` is told of each change and each wait.
    pub fn new(client: Client, step_timeout: Duration, report: fn(&str)) -> Self {
        Self { server: KubeServer::new(client.clone()), client, step_timeout, report }
    }

    pub(crate) fn report(&self, object: &Object, what: &str) {
        self.say(&format!("{object:?} {what}"));
    }

    pub(crate) fn say(&self, line: &str) {
        (self.report)(line);
    }

    pub(crate) async fn get(&self, resource: &Resource, key: &Key) -> Result<Option<Object>, Error> {
        let read = self.server.get(resource, key).await;
        let read = read.map_err(Error::server(format!("read {} {key}", resource.kind)))?;
        read.map(|json| parse(resource, json)).transpose()
    }

    /// The value with which the installed pods run, if they have that flag.
    pub async fn installed_flag(&self, name: &str) -> Result<Option<String>, Error> {
        let arguments = self.installed_arguments().await?;
        Ok(arguments.iter().find_map(|flag| Some(flag.strip_prefix(name)?.strip_prefix('=')?.to_owned())))
    }

    /// The command line of the installed pods. Empty if there is no installation.
    pub(crate) async fn installed_arguments(&self) -> Result<Vec<String>, Error> {
        let deployment = self.get(&Resource::of::<Deployment>(), &Key::new(SYSTEM_NAMESPACE, NAME)).await?;
        Ok(deployment
            .and_then(|found| found.field("/spec/template/spec/containers/0/args"))
            .unwrap_or_default())
    }

    /// The live form of `object`.
    pub(crate) async fn find(&self, object: &Object) -> Result<Option<Object>, Error> {
        self.get(&object.resource, &object.key()).await
    }

    /// Empty for a kind that is not served.
    pub(crate) async fn list(&self, resource: &Resource, scope: &Scope) -> Result<Vec<Object>, Error> {
        let listed = self.server.list_all(resource, scope).await;
        let listed = listed.map_err(Error::server(format!("list {}", resource.plural)))?;
        listed.into_iter().map(|json| parse(resource, json)).collect()
    }

    /// What carries an installation's label, in the order of removal.
    pub(crate) async fn labelled(&self) -> Result<Vec<Object>, Error> {
        let scope = Scope { labels: Some(format!("{NAME_LABEL}={NAME}")), ..Scope::default() };
        let kinds = manifests::kinds();
        Ok(try_join_all(kinds.iter().map(|kind| self.list(kind, &scope))).await?.concat())
    }

    /// The objects of the kind that a live CRD defines, without their content.
    pub(crate) async fn instances(&self, crd: &Object) -> Result<Vec<Object>, Error> {
        self.list(&stored_resource(crd)?, &Scope { metadata_only: true, ..Scope::default() }).await
    }

    pub(crate) async fn apply(&self, object: &Object) -> Result<Object, Error> {
        self.apply_as(INSTALLER, object).await
    }

    pub(crate) async fn apply_as(&self, manager: &str, object: &Object) -> Result<Object, Error> {
        self.send(object, PatchParams::apply(manager).force()).await
    }

    /// A merge patch. Its field manager is not one by which we know our own objects.
    pub(crate) async fn patch(&self, object: &Object, patch: &Value) -> Result<(), Error> {
        let parameters =
            PatchParams { field_manager: Some("keelwright-switch".into()), ..PatchParams::default() };
        let patched = self.api(object).patch(object.name(), &parameters, &Patch::Merge(patch)).await;
        patched.map(drop).map_err(Error::client(format!("change {object:?}")))
    }

    /// Whether a dry run that changes nothing gets past the webhooks.
    pub(crate) async fn admits_an_update(&self, object: &Object) -> bool {
        let parameters = PatchParams::default().dry_run();
        let nothing = Patch::Merge(json!({}));
        self.api(object).patch(object.name(), &parameters, &nothing).await.is_ok()
    }

    /// What the server would store.
    pub(crate) async fn dry_run(&self, object: &Object) -> Result<Object, Error> {
        self.send(object, PatchParams::apply(INSTALLER).force().dry_run()).await
    }

    async fn send(&self, object: &Object, parameters: PatchParams) -> Result<Object, Error> {
        let stored = self.api(object).patch(object.name(), &parameters, &Patch::Apply(object)).await;
        let DynamicObject { metadata, data, .. } =
            stored.map_err(Error::client(format!("apply {object:?}")))?;
        Ok(Object { resource: object.resource(), metadata, body: data })
    }

    /// Leaves a CRD to its next owner: neither the pods nor a later `install` or `uninstall` will touch it.
    pub(crate) async fn disown(&self, crd: &Object) -> Result<(), Error> {
        let patch = json!({ "metadata": { "labels": { NAME_LABEL: null, CONVERTED_LABEL: null } } });
        let patched = self.server.patch(&crd.resource, &crd.key(), Part::Main, &patch).await;
        patched.map(drop).map_err(Error::server(format!("give up {crd:?}")))
    }

    /// Deletes a live object, and leaves its dependents to the garbage collector.
    pub(crate) async fn delete(&self, object: &Object) -> Result<(), Error> {
        let only_this = Preconditions { uid: object.metadata.uid.clone(), resource_version: None };
        match self
            .api(object)
            .delete(object.name(), &DeleteParams::background().preconditions(only_this))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            answer => answer.map(drop).map_err(Error::client(format!("delete {object:?}")))?,
        }
        self.report(object, "deleted");
        Ok(())
    }

    /// Polls until nothing is awaited. A failed poll is a wait too: the API server may be restarting.
    pub(crate) async fn wait<Poll>(&self, poll: impl Fn() -> Poll) -> Result<(), Error>
    where
        Poll: Future<Output = Result<Option<String>, Error>>,
    {
        let mut last = "the API server".to_owned();
        let polls = async {
            while let Some(awaited) =
                poll().await.unwrap_or_else(|error| Some(format!("the API server: {error}")))
            {
                if awaited != last {
                    self.say(&format!("Waiting for {awaited}"));
                    last = awaited;
                }
                sleep(POLL).await;
            }
        };
        let outcome = timeout(self.step_timeout, polls).await;
        outcome.map_err(|_| Error::Timeout(last))
    }

    fn api(&self, object: &Object) -> Api<DynamicObject> {
        let resource = &object.resource;
        let resource = ApiResource {
            api_version: resource.api_version(),
            group: resource.group.to_string(),
            version: resource.version.to_string(),
            kind: resource.kind.to_string(),
            plural: resource.plural.to_string(),
        };
        match object.namespace() {
            "" => Api::all_with(self.client.clone(), &resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }
}

/// What `install` has applied, and when that last changed anything. Labels alone do not tell whether it has, since
/// users copy them along with a manifest.
pub(crate) fn last_install(object: &Object) -> Option<&ManagedFieldsEntry> {
    let mut writers = object.metadata.managed_fields.iter().flatten();
    writers.find(|entry| entry.manager.as_deref() == Some(INSTALLER))
}

/// The kind that a live CRD defines, at the version that it stores.
pub(crate) fn stored_resource(crd: &Object) -> Result<Resource, Error> {
    Resource::stored_by(crd).ok_or_else(|| Error::Request {
        action: format!("list the objects of {crd:?}"),
        cause: "its stored version is not served".into(),
    })
}

pub(crate) fn is_among(object: &Object, others: &[Object]) -> bool {
    others.iter().any(|other| other.resource == object.resource && other.key() == object.key())
}

fn parse(resource: &Resource, json: Value) -> Result<Object, Error> {
    Object::from_json(resource.clone(), json).map_err(|error| Error::Request {
        action: format!("read a {}", resource.kind),
        cause: error.to_string(),
    })
}
