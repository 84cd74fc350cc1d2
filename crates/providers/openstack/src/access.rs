//! From an object's `identityRef` to a cloud, and to the same project every time.

mod secrets;
#[cfg(test)]
mod tests;

use crate::reasons;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use keelwright_api::openstack::{IdentityRef, IdentityType, OpenStackClusterIdentity};
use keelwright_api::{labels, selector};
use keelwright_engine::Reason;
use keelwright_engine::{Error, Plan, View, Wait, state};
use keelwright_object::{ApiObject, Key, Kind};

pub(crate) use self::secrets::SecretController;
use self::secrets::{FINALIZER, Users};
use crate::client::{Cloud, Clouds, Profile, Scope};

const PROJECT: &str = "openstack/project";
const REGION: &str = "openstack/region";
const SECRET: &str = "openstack/secret";
const CLOUD: &str = "openstack/cloud";

/// Working credentials of the object's own project.
pub(crate) struct Access {
    pub(crate) cloud: Cloud,
    scope: Scope,
    secret: Secret,
    cloud_name: String,
}

impl Access {
    pub(crate) async fn observe(
        object: &impl Kind,
        reference: &IdentityRef,
        clouds: &Clouds,
        view: &View,
    ) -> Result<Result<Self, Wait>, Error> {
        let secret = match find_secret(object.namespace(), reference, view).await? {
            Ok(secret) => secret,
            Err(wait) => return Ok(Err(wait)),
        };
        let key = secret.key();
        let cloud = match profile(&secret, reference).and_then(|profile| clouds.open(profile)) {
            Ok(cloud) => cloud,
            Err(cause) => {
                return Ok(Err(wait(reasons::CREDENTIALS_INVALID, format!("Secret {key}: {cause}"))));
            }
        };
        let scope = match cloud.scope().await {
            Err(error) if error.is_refusal() => {
                let message = format!("The credentials in Secret {key} do not work: {error}");
                return Ok(Err(wait(reasons::OPEN_STACK_AUTHENTICATION_FAILED, message)));
            }
            scope => scope?,
        };
        let cloud_name = reference.cloud_name.clone();
        let of_others = match has_connected(object) {
            true => Vec::new(),
            false => view
                .read_index(std::slice::from_ref(&key), |users: &Users| users.projects(&key, &cloud_name))?,
        };
        Ok(check_scope(object, &scope, &of_others, &key).map(|()| Self { cloud, scope, secret, cloud_name }))
    }

    /// Records the project, and keeps the Secret for as long as the object exists. Both come before any request.
    pub(crate) fn hold<K: Kind, A>(&self, plan: &mut Plan<K, A>) {
        plan.set_note(PROJECT, &self.scope.project);
        plan.set_note(REGION, &self.scope.region);
        plan.set_note(SECRET, self.secret.key().to_string());
        plan.set_note(CLOUD, &self.cloud_name);
        if !self.secret.has_finalizer(FINALIZER) && !self.secret.is_deleting() {
            let is_local = self.secret.namespace() == plan.object.namespace();
            plan.update(&self.secret, |secret| {
                secret.metadata.finalizers.get_or_insert_default().push(FINALIZER.into());
                // `clusterctl move` follows no references.
                if is_local && secret.label(labels::MOVE).is_none() {
                    secret.set_label(labels::MOVE, "true");
                }
            });
        }
    }
}

/// An object that never has cannot have made anything.
pub(crate) fn has_connected(object: &impl ApiObject) -> bool {
    state::note(object, PROJECT).is_some()
}

/// A new object is held to the project of the others that use the same credentials.
fn check_scope(
    object: &impl ApiObject,
    found: &Scope,
    of_others: &[String],
    secret: &Key,
) -> Result<(), Wait> {
    let differs = |what: &str, recorded: &str, found: &str| {
        let message = format!(
            "Secret {secret} now leads to {what} {found}, but {what} {recorded} is in use. Nothing is done until \
             it leads there again"
        );
        Err(wait(if what == "project" { reasons::PROJECT_CHANGED } else { reasons::REGION_CHANGED }, message))
    };
    let project = state::note(object, PROJECT);
    let expected = project.as_ref().or(of_others.first().filter(|_| !of_others.contains(&found.project)));
    match (expected, state::note(object, REGION)) {
        (Some(project), _) if *project != found.project => differs("project", project, &found.project),
        (_, Some(region)) if region != found.region => differs("region", &region, &found.region),
        _ => Ok(()),
    }
}

async fn find_secret(
    namespace: &str,
    reference: &IdentityRef,
    view: &View,
) -> Result<Result<Secret, Wait>, Error> {
    let mut key = Key::new(namespace, &reference.name);
    if reference.type_ == Some(IdentityType::ClusterIdentity) {
        let identity = view.get::<OpenStackClusterIdentity>("", &reference.name).await?;
        let has_selector = identity.as_ref().is_some_and(|found| found.spec.namespace_selector.is_some());
        let labelled = if has_selector { view.get::<Namespace>("", namespace).await? } else { None };
        key = match secret_of(&reference.name, identity.as_ref(), namespace, labelled) {
            Ok(key) => key,
            Err(wait) => return Ok(Err(wait)),
        };
    }
    let secret = view.get(&key.namespace, &key.name).await?;
    Ok(secret.ok_or_else(|| wait(reasons::CREDENTIALS_MISSING, format!("Secret {key} does not exist"))))
}

fn secret_of(
    name: &str,
    identity: Option<&OpenStackClusterIdentity>,
    namespace: &str,
    labelled: Option<Namespace>,
) -> Result<Key, Wait> {
    let missing =
        || wait(reasons::CREDENTIALS_MISSING, format!("OpenStackClusterIdentity {name} does not exist"));
    let spec = &identity.ok_or_else(missing)?.spec;
    let labels = labelled.map(|namespace| namespace.metadata.labels.unwrap_or_default());
    // A namespace that the cache has not seen yet matches nothing, not even a selector that only excludes.
    let admits = |selector| labels.is_some_and(|labels| selector::matches(selector, &labels));
    if !spec.namespace_selector.as_ref().is_none_or(admits) {
        let message = format!(
            "The namespaceSelector of OpenStackClusterIdentity {name} excludes namespace {namespace}"
        );
        return Err(wait(reasons::IDENTITY_NOT_ALLOWED, message));
    }
    Ok(Key::new(&spec.secret_ref.namespace, &spec.secret_ref.name))
}

fn profile(secret: &Secret, reference: &IdentityRef) -> Result<Profile, String> {
    let value = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.as_slice());
    let file = value("clouds.yaml").ok_or("it has no key clouds.yaml")?;
    Profile::parse(file, &reference.cloud_name, reference.region.as_deref(), value("cacert"))
}

fn wait(reason: Reason, message: String) -> Wait {
    Wait { reason, message }
}
