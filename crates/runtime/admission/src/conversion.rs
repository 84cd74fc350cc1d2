//! Answers ConversionReviews.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use keelwright_client::{Server, ServerError};
use keelwright_object::json::to_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::ReferenceVersions;

pub(crate) const CONVERT: &str = "/convert";

/// How long the versions of providers' kinds are cached.
const MAX_AGE: Duration = Duration::from_mins(1);
const MAX_AGE_IF_KIND_IS_UNKNOWN: Duration = Duration::from_secs(1);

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    converted_objects: Option<Vec<Value>>,
}

#[derive(Serialize)]
#[serde(tag = "status")]
enum Status {
    Success,
    Failure { message: String },
}

#[derive(Debug, thiserror::Error)]
enum ConversionError {
    #[error("cannot list the providers' CRDs: {0}")]
    ListCrds(#[from] ServerError),
    #[error(transparent)]
    Convert(#[from] keelwright_conversion::Error),
}

struct Attempt {
    objects: Result<Vec<Value>, keelwright_conversion::Error>,
    /// Whether an object refers to a kind whose version is not known.
    met_unknown_kind: bool,
}

#[derive(Default)]
pub(crate) struct Converter {
    known: Mutex<Option<(Instant, Arc<ReferenceVersions>)>>,
}

impl Converter {
    pub(crate) async fn answer(&self, Review { request }: Review, server: &dyn Server) -> Value {
        let (result, converted_objects) = match self.convert(&request, server).await {
            Ok(objects) => (Status::Success, Some(objects)),
            Err(error) => (Status::Failure { message: error.to_string() }, None),
        };
        let response = Response { uid: request.uid, result, converted_objects };
        to_json(&Answer { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response })
    }

    async fn convert(
        &self,
        request: &ReviewRequest,
        server: &dyn Server,
    ) -> Result<Vec<Value>, ConversionError> {
        let mut attempt = request.convert(&*self.versions(MAX_AGE, server).await?);
        if attempt.met_unknown_kind {
            // The provider may have been installed since the versions were read.
            attempt = request.convert(&*self.versions(MAX_AGE_IF_KIND_IS_UNKNOWN, server).await?);
        }
        Ok(attempt.objects?)
    }

    async fn versions(
        &self,
        max_age: Duration,
        server: &dyn Server,
    ) -> Result<Arc<ReferenceVersions>, ServerError> {
        let mut known = self.known.lock().await;
        if let Some((_, versions)) = known.as_ref().filter(|(read_at, _)| read_at.elapsed() < max_age) {
            return Ok(versions.clone());
        }
        let versions = ReferenceVersions::read(server).await?;
        Ok(known.insert((Instant::now(), Arc::new(versions))).1.clone())
    }
}

impl ReviewRequest {
    fn convert(&self, versions: &ReferenceVersions) -> Attempt {
        let met_unknown_kind = Cell::new(false);
        let look_up = |group: &str, kind: &str| {
            let version = versions.of(group, kind);
            met_unknown_kind.set(met_unknown_kind.get() || version.is_none());
            version
        };
        let convert =
            |object: &Value| keelwright_conversion::convert(object.clone(), &self.api_version, &look_up);
        let objects = self.objects.iter().map(convert).collect();
        Attempt { objects, met_unknown_kind: met_unknown_kind.get() }
    }
}
