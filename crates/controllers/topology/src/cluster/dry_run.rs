//! Dry runs: what the API server would store for a rendered object.

use keelwright_client::ServerError;
use keelwright_client::redaction::without_values;
use keelwright_engine::{Error, Intent, View};
use keelwright_object::Object;

use super::adoption::normalized_spec;
use super::render::ClusterRenderer;
use super::{ObserveError, failed, title};

const NAME_SUFFIX: &str = "-trial";

/// The API server would not store an object.
#[derive(Debug, thiserror::Error)]
#[error("The API server refuses {object}: {cause}")]
pub(super) struct Rejection {
    object: String,
    /// Without the values that the server quoted, which may be secrets.
    cause: String,
}

/// The object that the API server would store.
pub(super) async fn apply(intent: &Intent, view: &View) -> Result<Result<Object, Rejection>, Error> {
    let answer = match view.dry_run(intent).await {
        // An unknown or mistyped field comes back as an internal error, which only its message tells from others.
        Err(Error::Server { source: ServerError::Refused { code: 500, message }, .. })
            if message.contains("failed to create typed patch object") =>
        {
            Err(message)
        }
        answer => answer?,
    };
    Ok(answer.map_err(|why| Rejection { object: title(intent.object()), cause: without_values(&why) }))
}

/// Whether two templates at one API version would be the same if both were created today.
///
/// Providers refuse to change a template even in a dry run, so both are dry-run as creates. They get an unused name
/// as long as `like`.
pub(super) async fn are_equivalent(
    renderer: &ClusterRenderer<'_>,
    desired: &Object,
    live: &Object,
    like: &str,
    view: &View,
) -> Result<bool, ObserveError> {
    if normalized_spec(desired) == normalized_spec(live) {
        return Ok(true);
    }
    let stem = &like[..like.floor_char_boundary(like.len().saturating_sub(NAME_SUFFIX.len()))];
    let as_new = |template: &Object| {
        let mut object = desired.clone();
        object.metadata.name = Some(format!("{stem}{NAME_SUFFIX}"));
        object.body["spec"] = template.body["spec"].clone();
        Intent::new(object)
    };
    let answer = apply(&as_new(desired), view).await?;
    let desired_today =
        normalized_spec(&answer.map_err(|refusal| failed(renderer.explain(desired, refusal.to_string())))?);
    if desired_today == normalized_spec(live) {
        return Ok(true);
    }
    // The provider may have gained a default since the live one was made.
    Ok(apply(&as_new(live), view)
        .await?
        .is_ok_and(|live_today| normalized_spec(&live_today) == desired_today))
}
