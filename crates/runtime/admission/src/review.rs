//! Answers one AdmissionReview.

use k8s_openapi::ByteString;
use keelwright_api::admission::{Operation, Request};
use keelwright_api::annotations::OLDER_SPELLING;
use keelwright_client::{Server, nesting};
use keelwright_object::Resource;
use keelwright_object::json::to_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chain::{self, Denial};
use crate::{Guard, set_stale_owners_aside};

pub(crate) const MUTATE: &str = "/mutate";
pub(crate) const VALIDATE: &str = "/validate";
pub(crate) const GUARD: &str = "/guard";
pub(crate) const GUARD_DEFAULTS: &str = "/guard-defaults";
pub(crate) const OWNERS: &str = "/owners";
pub(crate) const PROTECTION: &str = "/protection";

#[derive(Deserialize)]
pub(crate) struct Review {
    request: ReviewRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReviewRequest {
    uid: String,
    kind: GroupVersionKind,
    operation: String,
    #[serde(default)]
    namespace: String,
    object: Option<Value>,
    old_object: Option<Value>,
}

#[derive(Deserialize)]
struct GroupVersionKind {
    group: String,
    version: String,
    kind: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<ByteString>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    message: String,
}

impl Review {
    /// `None` for a path that is no webhook.
    pub(crate) async fn answer(self, path: &str, server: &dyn Server, guards: &[Guard]) -> Option<Value> {
        let request = self.request;
        let resource = &request.resource();
        let asked = &request.asked();
        let mut warnings = Vec::new();
        let verdict = match path {
            MUTATE => chain::defaults(resource, asked),
            VALIDATE => {
                warnings = request.ineffective_fields();
                chain::validate(resource, asked).map(|found| {
                    warnings.extend(found);
                    None
                })
            }
            GUARD => chain::check_guards(guards, resource, asked, server).await.map(|found| {
                warnings = found;
                None
            }),
            GUARD_DEFAULTS => chain::guard_defaults(guards, resource, asked, server).await,
            OWNERS => request.with_stale_owners_set_aside(server).await,
            PROTECTION => chain::check_protection(resource, asked, server).await.map(|()| None),
            _ => return None,
        };
        let mut response =
            Response { uid: request.uid.clone(), allowed: verdict.is_ok(), warnings, ..Response::default() };
        match (verdict, &request.object) {
            (Err(denial), _) => {
                let code = match denial {
                    Denial::Invalid(_) => 400,
                    Denial::Unread(_) => 503,
                };
                response.status = Some(Status { code, message: denial.to_string() });
            }
            (Ok(Some(changed)), Some(object)) if changed != *object => {
                let patch = nesting::print(&to_json(&json_patch::diff(object, &changed)));
                response.patch_type = Some("JSONPatch");
                response.patch = Some(ByteString(patch.into()));
            }
            _ => {}
        }
        Some(to_json(&Answer { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response }))
    }
}

impl ReviewRequest {
    fn resource(&self) -> Resource {
        let GroupVersionKind { group, version, kind } = &self.kind;
        Resource::named(&format!("{group}/{version}"), kind)
    }

    fn asked(&self) -> Request<'_> {
        let operation = match self.operation.as_str() {
            "CREATE" => Operation::Create,
            "DELETE" => Operation::Delete,
            _ => Operation::Update,
        };
        Request { operation, object: self.object.as_ref(), old: self.old_object.as_ref() }
    }

    /// A warning for each field of an older API version that this request sets and that has no effect.
    fn ineffective_fields(&self) -> Vec<String> {
        let [new, old] = [&self.object, &self.old_object].map(|object| {
            object.as_ref().and_then(|object| object["metadata"]["annotations"].get(OLDER_SPELLING))
        });
        if new == old {
            return Vec::new();
        }
        let fields = self.object.iter().flat_map(keelwright_conversion::ineffective_fields);
        fields.map(|field| format!("{field} is accepted in older API versions, but has no effect")).collect()
    }

    async fn with_stale_owners_set_aside(&self, server: &dyn Server) -> Result<Option<Value>, Denial> {
        let Some(mut object) = self.object.clone() else { return Ok(None) };
        set_stale_owners_aside(&mut object, &self.namespace, server).await?;
        Ok(Some(object))
    }
}
