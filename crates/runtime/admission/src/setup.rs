//! What the controllers need in a management cluster before they start.

use std::fmt::Debug;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_client::FIELD_MANAGER;
use keelwright_contract::{LeftOut, SYSTEM_NAMESPACE, inventory};
use keelwright_conversion::CONVERTED_LABEL;
use keelwright_object::json::to_json;
use keelwright_object::{ApiObject, Kind};
use kube::api::{Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use serde_json::Value;

use crate::authority::Authorities;
use crate::{SetupError, registration};

/// A CRD takes megabytes while it is compared, and the allocator keeps what it was once given.
const CRDS_AT_ONCE: usize = 2;
const ESTABLISH_DEADLINE: Duration = Duration::from_secs(60);
const BETWEEN_WATCHES: Duration = Duration::from_secs(1);

/// Installs the system namespace and the CRDs, or brings them up to date, and returns once they are served.
/// A CRD that someone else installed is left as it is.
///
/// Older API versions are served only with a webhook to convert them. Without its URL, a CRD that has one already is
/// left to the process that serves it.
pub async fn install(
    client: &Client,
    webhook_url: Option<&str>,
    left_out: &LeftOut,
) -> Result<(), SetupError> {
    let metadata = ObjectMeta { name: Some(SYSTEM_NAMESPACE.into()), ..ObjectMeta::default() };
    ensure(&Api::all(client.clone()), &Namespace { metadata, ..Namespace::default() }, |_| true).await?;
    let crds: Box<dyn Iterator<Item = CustomResourceDefinition> + Send> = match webhook_url {
        Some(url) => {
            // Adding the bundle afterwards would make the API server build each kind's storage twice.
            let bundle = Authorities::ensure(client, Timestamp::now()).await?.certificates().concat();
            let converter = registration::converter(Some(url));
            Box::new(keelwright_conversion::crds(WebhookClientConfig {
                ca_bundle: Some(ByteString(bundle.into())),
                ..converter
            }))
        }
        None => Box::new(keelwright_api::each_crd()),
    };
    let crds = crds.chain([inventory::crd()]).filter(|crd| !left_out.has(crd.name()));
    let may_change = |live: &CustomResourceDefinition| {
        is_managed_by_controllers(live) && (webhook_url.is_some() || live.label(CONVERTED_LABEL).is_none())
    };
    let api = Api::all(client.clone());
    let apply = async |crd| {
        let live = ensure(&api, &crd, may_change).await?;
        Ok::<_, SetupError>((!is_established(&live)).then_some(live.metadata))
    };
    let pending: Vec<_> = stream::iter(crds).map(apply).buffered(CRDS_AT_ONCE).try_collect().await?;
    for crd in pending.into_iter().flatten() {
        until_established(&api, crd).await?;
    }
    Ok(())
}

async fn until_established(api: &Api<CustomResourceDefinition>, crd: ObjectMeta) -> Result<(), SetupError> {
    let (name, mut since) = (crd.name.unwrap_or_default(), crd.resource_version.unwrap_or_default());
    let only_this = WatchParams::default().fields(&format!("metadata.name={name}"));
    let establishes = async |event| matches!(event, Ok(WatchEvent::Modified(live)) if is_established(&live));
    let wait = async {
        // A watch may expire or break, and the change would then go unseen.
        while !api.watch(&only_this, &since).await?.any(establishes).await {
            tokio::time::sleep(BETWEEN_WATCHES).await;
            let live = api.get(&name).await?;
            if is_established(&live) {
                break;
            }
            since = live.metadata.resource_version.unwrap_or_default();
        }
        Ok(())
    };
    match tokio::time::timeout(ESTABLISH_DEADLINE, wait).await {
        Ok(outcome) => outcome.map_err(SetupError::request(format!("watch the CRD {name}"))),
        Err(_) => Err(SetupError::NotEstablished(name)),
    }
}

/// Whether the CRD came from [`install`].
pub fn is_managed_by_controllers(crd: &impl ApiObject) -> bool {
    // Keeping the bundle of someone else's CRD up to date is an update, not an apply.
    let mut writers = crd.metadata().managed_fields.iter().flatten();
    writers.any(|entry| {
        entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
    })
}

/// Whether `live` came from [`install`], or was applied by hand as this release defines it.
pub fn is_own_crd(live: &CustomResourceDefinition, defined: &CustomResourceDefinition) -> bool {
    is_managed_by_controllers(live) || contains(&to_json(&live.spec), &to_json(&defined.spec))
}

fn is_established(crd: &CustomResourceDefinition) -> bool {
    let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
}

/// Applies `wanted`, unless the live object has all of it already or `may_change` refuses.
pub(crate) async fn ensure<K: Kind + Debug>(
    api: &Api<K>,
    wanted: &K,
    may_change: impl Fn(&K) -> bool,
) -> Result<K, SetupError> {
    // What the live object has beyond `wanted` may be a default, or something that this release has dropped.
    let hash = keelwright_pki::sha256_hex(to_json(wanted).to_string().as_bytes());
    let mut wanted = wanted.clone();
    wanted.set_annotation("keelwright.io/definition-hash", hash);
    let failed =
        |verb: &str| SetupError::request(format!("{verb} {} {}", wanted.resource().kind, wanted.name()));
    match api.get_opt(wanted.name()).await.map_err(failed("read"))? {
        Some(live) if !may_change(&live) || contains(&to_json(&live), &to_json(&wanted)) => Ok(live),
        _ => {
            let parameters = PatchParams::apply(FIELD_MANAGER).force();
            api.patch(wanted.name(), &parameters, &Patch::Apply(&wanted)).await.map_err(failed("apply"))
        }
    }
}

/// Equality, apart from the fields that the server adds as defaults and the empty values that it drops.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(wanted)) => wanted.iter().all(|(name, value)| contains(&live[name], value)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http::{Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    fn crd(established: &str) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": "widgets", "resourceVersion": "9" },
            "status": { "conditions": [{ "type": "Established", "status": established }] },
        })
    }

    /// Waits from resource version 1, which has expired. A read finds `live`, and a watch from there brings `next`.
    async fn wait(live: Value, next: Value) -> Result<(), SetupError> {
        let server = tower::service_fn(move |request: Request<Body>| {
            let answer = match request.uri().query().unwrap_or_default() {
                "" => live.clone(),
                query if query.contains("resourceVersion=9") => json!({ "type": "MODIFIED", "object": next }),
                _ => {
                    json!({ "type": "ERROR", "object": { "status": "Failure", "reason": "Expired", "code": 410 } })
                }
            };
            async move { Ok::<_, Infallible>(Response::new(Body::from(format!("{answer}\n").into_bytes()))) }
        });
        let seen = ObjectMeta {
            name: Some("widgets".into()),
            resource_version: Some("1".into()),
            ..ObjectMeta::default()
        };
        until_established(&Api::all(Client::new(server, "default")), seen).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_a_crd_outlives_an_expired_watch_but_not_its_deadline() {
        wait(crd("True"), crd("False")).await.unwrap();
        wait(crd("False"), crd("True")).await.unwrap();
        assert!(matches!(wait(crd("False"), crd("False")).await, Err(SetupError::NotEstablished(_))));
    }
}
