//! Answers ConversionReviews.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use keelwright_client::Server;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::ReferenceVersions;

pub(crate) const CONVERT: &str = "/convert";

/// How long the versions of providers' kinds are believed, and how long the absence of a kind is.
const FRESH: Duration = Duration::from_mins(1);
const FRESH_ABSENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub(crate) struct Review {
    request: ReviewRequest,
}

#[derive(Deserialize)]
struct ReviewRequest {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    api_version: String,
    objects: Vec<Value>,
}

#[derive(Default)]
pub(crate) struct Converter {
    known: Mutex<Option<(Instant, Arc<ReferenceVersions>)>>,
}

impl Converter {
    pub(crate) async fn answer(&self, Review { request }: Review, server: &dyn Server) -> Value {
        let response = match self.convert(&request, server).await {
            Ok(objects) => {
                json!({ "uid": request.uid, "result": { "status": "Success" }, "convertedObjects": objects })
            }
            Err(message) => {
                json!({ "uid": request.uid, "result": { "status": "Failure", "message": message } })
            }
        };
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response })
    }

    async fn convert(&self, request: &ReviewRequest, server: &dyn Server) -> Result<Vec<Value>, String> {
        match request.convert(&*self.versions(FRESH, server).await?) {
            (converted, false) => converted,
            (_, true) => request.convert(&*self.versions(FRESH_ABSENCE, server).await?).0,
        }
    }

    async fn versions(
        &self,
        max_age: Duration,
        server: &dyn Server,
    ) -> Result<Arc<ReferenceVersions>, String> {
        let mut known = self.known.lock().await;
        if let Some((_, versions)) = known.as_ref().filter(|(read_at, _)| read_at.elapsed() < max_age) {
            return Ok(versions.clone());
        }
        let versions = ReferenceVersions::read(server).await;
        let versions = versions.map_err(|error| format!("cannot list the providers' CRDs: {error}"))?;
        Ok(known.insert((Instant::now(), Arc::new(versions))).1.clone())
    }
}

impl ReviewRequest {
    /// Also says whether an object refers to a kind that `versions` lacks.
    fn convert(&self, versions: &ReferenceVersions) -> (Result<Vec<Value>, String>, bool) {
        let has_missed = Cell::new(false);
        let look_up = |group: &str, kind: &str| {
            let version = versions.of(group, kind);
            has_missed.set(has_missed.get() || version.is_none());
            version
        };
        let convert =
            |object: &Value| keelwright_conversion::convert(object.clone(), &self.api_version, &look_up);
        let converted = self.objects.iter().map(convert).collect::<Result<_, _>>();
        (converted.map_err(|error| error.to_string()), has_missed.get())
    }
}
