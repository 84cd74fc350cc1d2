//! Dry runs: what the API server would make of a rendering.

use keelwright_api::bootstrap::KubeadmConfigTemplate;
use keelwright_client::ServerError;
use keelwright_client::redaction::without_values;
use keelwright_engine::{Error, Intent, View};
use keelwright_object::{ApiObject, Object};
use serde_json::Value;

use super::render::Site;
use super::{Stop, failed, title};

const TRIAL_SUFFIX: &str = "-trial";

/// Older releases of Cluster API stored these in every KubeadmConfigTemplate. Nobody fills them in now.
const KUBEADM_DEFAULTS: [(&[&str], &str); 3] = [
    (&["template", "spec", "format"], "cloud-config"),
    (&["template", "spec", "initConfiguration", "nodeRegistration", "imagePullPolicy"], "IfNotPresent"),
    (&["template", "spec", "joinConfiguration", "nodeRegistration", "imagePullPolicy"], "IfNotPresent"),
];

/// The object that the server would store, or a sentence on why it refuses.
pub(super) async fn try_out(intent: &Intent, view: &View) -> Result<Result<Object, String>, Error> {
    let answer = match view.dry_run(intent).await {
        // An unknown or mistyped field comes back as an internal error.
        Err(Error::Server { source: ServerError::Refused { code: 500, message }, .. })
            if message.contains("failed to create typed patch object") =>
        {
            Err(message)
        }
        answer => answer?,
    };
    Ok(answer.map_err(|why| {
        format!("The API server refuses {}: {}", title(intent.object()), without_values(&why))
    }))
}

/// Whether two templates at one API version would be the same if both were created today.
///
/// Both are creates, under a name as long as `like`: providers refuse even a dry run that changes a template.
pub(super) async fn mean_the_same(
    site: &Site<'_>,
    wanted: &Object,
    live: &Object,
    like: &str,
    view: &View,
) -> Result<bool, Stop> {
    if meaning(wanted) == meaning(live) {
        return Ok(true);
    }
    let stem = &like[..like.floor_char_boundary(like.len().saturating_sub(TRIAL_SUFFIX.len()))];
    let trial = |template: &Object| {
        let mut trial = wanted.clone();
        trial.metadata.name = Some(format!("{stem}{TRIAL_SUFFIX}"));
        trial.body["spec"] = template.body["spec"].clone();
        Intent::new(trial)
    };
    let answer = try_out(&trial(wanted), view).await?;
    let wanted_today = meaning(&answer.map_err(|refusal| failed(site.explain(wanted, refusal)))?);
    if wanted_today == meaning(live) {
        return Ok(true);
    }
    // The provider may have gained a default since the live one was made.
    Ok(try_out(&trial(live), view).await?.is_ok_and(|live_today| meaning(&live_today) == wanted_today))
}

fn meaning(template: &Object) -> Value {
    let mut spec = template.body["spec"].clone();
    if template.resource().is::<KubeadmConfigTemplate>() {
        KUBEADM_DEFAULTS.iter().for_each(|(path, default)| drop_default(&mut spec, path, default));
    }
    spec
}

/// Along with the objects that this leaves empty.
fn drop_default(value: &mut Value, path: &[&str], default: &str) {
    let (Some(members), [name, rest @ ..]) = (value.as_object_mut(), path) else { return };
    let Some(member) = members.get_mut(*name) else { return };
    drop_default(member, rest, default);
    if *member == default || member.as_object().is_some_and(|inner| inner.is_empty()) {
        members.remove(*name);
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_defaults_that_older_controllers_stored_mean_nothing() {
        let of = |spec| {
            let json = json!({ "spec": { "template": { "spec": spec } } });
            meaning(&Object::from_json(Resource::of::<KubeadmConfigTemplate>(), json).unwrap())
        };
        let pulling = |policy| json!({ "format": "cloud-config", "joinConfiguration": { "nodeRegistration": { "imagePullPolicy": policy } } });
        assert_eq!(of(pulling("IfNotPresent")), of(json!({})));
        assert_ne!(of(pulling("Always")), of(json!({})));
        assert_ne!(of(json!({ "format": "ignition" })), of(json!({})));
    }
}
