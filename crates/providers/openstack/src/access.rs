//! Finds the credentials that an object's `identityRef` names, and checks that they still lead to the same project.

mod secrets;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use keelwright_api::openstack::{IdentityRef, IdentityType, OpenStackClusterIdentity};
use keelwright_api::{labels, selector};
use keelwright_engine::{Error, Plan, View, Wait};
use keelwright_object::{ApiObject, Key, Kind};

pub(crate) use self::secrets::SecretController;
use self::secrets::{FINALIZER, Users};
use crate::client::{Cloud, CloudError, Clouds, Profile, ProfileError, ProjectScope};
use crate::{finalizers, reasons, state};

/// Credentials that have not been tried yet.
pub(crate) struct Credentials {
    pub(crate) cloud: Cloud,
    secret: Secret,
    cloud_name: String,
    /// For an object that has never connected: the projects of the others that use these credentials.
    projects_of_others: Vec<String>,
}

/// Working credentials of the object's own project.
pub(crate) struct Access<'a> {
    credentials: &'a Credentials,
    scope: &'a ProjectScope,
}

impl Credentials {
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
                return Ok(Err(Wait::new(reasons::CREDENTIALS_INVALID, format!("Secret {key}: {cause}"))));
            }
        };
        let cloud_name = reference.cloud_name.clone();
        let projects_of_others = if has_connected(object) {
            Vec::new()
        } else {
            view.read_index(std::slice::from_ref(&key), |users: &Users| users.projects(&key, &cloud_name))?
        };
        Ok(Ok(Self { cloud, secret, cloud_name, projects_of_others }))
    }

    /// `scope` is what Keystone has answered to them.
    pub(crate) fn check<'a>(
        &'a self,
        object: &impl Kind,
        scope: &'a Result<ProjectScope, CloudError>,
    ) -> Result<Access<'a>, Wait> {
        let key = self.secret.key();
        let scope = scope.as_ref().map_err(|error| {
            let message = format!("The credentials in Secret {key} do not work: {error}");
            Wait::new(reasons::OPEN_STACK_AUTHENTICATION_FAILED, message)
        })?;
        check_scope(object, scope, &self.projects_of_others, &key)?;
        Ok(Access { credentials: self, scope })
    }
}

impl Access<'_> {
    /// Records the project, and keeps the Secret for as long as the object exists. Both come before any request.
    pub(crate) fn hold<K: Kind, A>(&self, plan: &mut Plan<K, A>) {
        let Credentials { secret, cloud_name, .. } = self.credentials;
        plan.set_state(&state::PROJECT, &self.scope.project);
        plan.set_state(&state::REGION, &self.scope.region);
        plan.set_state(&state::SECRET, &secret.key());
        plan.set_state(&state::CLOUD, cloud_name);
        if !secret.has_finalizer(FINALIZER) && !secret.is_deleting() {
            let is_local = secret.namespace() == plan.object.namespace();
            plan.update(secret, |secret| {
                finalizers::add(secret, FINALIZER);
                // `clusterctl move` follows no references.
                if is_local && secret.label(labels::MOVE).is_none() {
                    secret.set_label(labels::MOVE, "true");
                }
            });
        }
    }
}

/// Whether the object's credentials have ever worked. If not, we have created nothing for it.
pub(crate) fn has_connected(object: &impl ApiObject) -> bool {
    state::PROJECT.of(object).is_some()
}

/// An object stays in its project and region. A new one must be in the project of the others that use its credentials.
fn check_scope(
    object: &impl ApiObject,
    found: &ProjectScope,
    of_others: &[String],
    secret: &Key,
) -> Result<(), Wait> {
    let differs = |what: &str, recorded: &str, found: &str| {
        let message = format!(
            "Secret {secret} now leads to {what} {found}, but {what} {recorded} is in use. Nothing is done until \
             it leads there again"
        );
        Err(Wait::new(
            if what == "project" { reasons::PROJECT_CHANGED } else { reasons::REGION_CHANGED },
            message,
        ))
    };
    let project = state::PROJECT.of(object);
    let of_others = if of_others.contains(&found.project) { None } else { of_others.first() };
    let expected = project.as_ref().or(of_others);
    match (expected, state::REGION.of(object)) {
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
    Ok(secret.ok_or_else(|| Wait::new(reasons::CREDENTIALS_MISSING, format!("Secret {key} does not exist"))))
}

fn secret_of(
    name: &str,
    identity: Option<&OpenStackClusterIdentity>,
    namespace: &str,
    labelled: Option<Namespace>,
) -> Result<Key, Wait> {
    let missing =
        || Wait::new(reasons::CREDENTIALS_MISSING, format!("OpenStackClusterIdentity {name} does not exist"));
    let spec = &identity.ok_or_else(missing)?.spec;
    let labels = labelled.map(|namespace| namespace.metadata.labels.unwrap_or_default());
    // A namespace that the cache has not seen yet matches nothing, not even a selector that only excludes.
    let admits = |selector| labels.is_some_and(|labels| selector::matches(selector, &labels));
    if !spec.namespace_selector.as_ref().is_none_or(admits) {
        let message = format!(
            "The namespaceSelector of OpenStackClusterIdentity {name} excludes namespace {namespace}"
        );
        return Err(Wait::new(reasons::IDENTITY_NOT_ALLOWED, message));
    }
    Ok(Key::new(&spec.secret_ref.namespace, &spec.secret_ref.name))
}

fn profile(secret: &Secret, reference: &IdentityRef) -> Result<Profile, ProfileError> {
    let value = |key: &str| Some(secret.data.as_ref()?.get(key)?.0.as_slice());
    let file = value("clouds.yaml").ok_or(ProfileError::NoFile)?;
    Profile::parse(file, &reference.cloud_name, reference.region.as_deref(), value("cacert"))
}
