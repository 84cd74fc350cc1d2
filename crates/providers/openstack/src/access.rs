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
use crate::client::{Cloud, Clouds, Profile, ProfileError, ProjectScope};
use crate::{finalizers, reasons, state};

/// Working credentials of the object's own project.
pub(crate) struct Access {
    pub(crate) cloud: Cloud,
    scope: ProjectScope,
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
                return Ok(Err(Wait::new(reasons::CREDENTIALS_INVALID, format!("Secret {key}: {cause}"))));
            }
        };
        let scope = match cloud.scope().await {
            Err(error) if error.is_refusal() => {
                let message = format!("The credentials in Secret {key} do not work: {error}");
                return Ok(Err(Wait::new(reasons::OPEN_STACK_AUTHENTICATION_FAILED, message)));
            }
            scope => scope?,
        };
        let cloud_name = reference.cloud_name.clone();
        let of_others = if has_connected(object) {
            Vec::new()
        } else {
            view.read_index(std::slice::from_ref(&key), |users: &Users| users.projects(&key, &cloud_name))?
        };
        Ok(check_scope(object, &scope, &of_others, &key).map(|()| Self { cloud, scope, secret, cloud_name }))
    }

    /// Records the project, and keeps the Secret for as long as the object exists. Both come before any request.
    pub(crate) fn hold<K: Kind, A>(&self, plan: &mut Plan<K, A>) {
        plan.set_state(&state::PROJECT, &self.scope.project);
        plan.set_state(&state::REGION, &self.scope.region);
        plan.set_state(&state::SECRET, &self.secret.key());
        plan.set_state(&state::CLOUD, &self.cloud_name);
        if !self.secret.has_finalizer(FINALIZER) && !self.secret.is_deleting() {
            let is_local = self.secret.namespace() == plan.object.namespace();
            plan.update(&self.secret, |secret| {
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
