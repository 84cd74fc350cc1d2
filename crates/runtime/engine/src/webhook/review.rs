//! Answers one AdmissionReview.

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use keelwright_api::admission::{self, Operation, Request, Rules};
use keelwright_api::annotations::OLDER_SPELLING;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::object::to_json;
use crate::server::nesting;
use crate::{Guard, Key, Object, Resource, Server, ServerError, judge_deletion, owners};

pub(super) const MUTATE: &str = "/mutate";
pub(super) const VALIDATE: &str = "/validate";
pub(super) const GUARD: &str = "/guard";
pub(super) const GUARD_DEFAULTS: &str = "/guard-defaults";
pub(super) const OWNERS: &str = "/owners";
pub(super) const PROTECTION: &str = "/protection";

#[derive(Deserialize)]
pub(super) struct Review {
    request: ReviewRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReviewRequest {
    uid: String,
    kind: GroupKind,
    operation: String,
    #[serde(default)]
    namespace: String,
    object: Option<Value>,
    old_object: Option<Value>,
}

#[derive(Deserialize)]
struct GroupKind {
    group: String,
    kind: String,
}

struct Denial {
    code: u16,
    message: String,
}

impl Denial {
    fn invalid(cause: impl ToString) -> Self {
        Self { code: 400, message: cause.to_string() }
    }

    fn unread(error: ServerError) -> Self {
        Self { code: 503, message: format!("cannot look at related objects: {error}") }
    }
}

impl Review {
    /// `None` for a path that is no webhook.
    pub(super) async fn answer(self, path: &str, server: &dyn Server, guards: &[Guard]) -> Option<Value> {
        let request = self.request;
        let mut warnings = Vec::new();
        let verdict = match path {
            MUTATE => request.with_rules(|rules, asked| {
                rules.mutate.map(|mutate| mutate(asked)).transpose().map_err(Denial::invalid)
            }),
            VALIDATE => {
                warnings = request.ineffective_fields();
                request.with_rules(|rules, asked| {
                    let verdict = rules.validate.map_or(Ok(()), |validate| validate(asked));
                    verdict.map(|()| None).map_err(Denial::invalid)
                })
            }
            GUARD => request.with_guards(guards, server).await.map(|found| {
                warnings = found;
                None
            }),
            GUARD_DEFAULTS => request.with_defaults_of(guards, server).await,
            OWNERS => request.with_stale_owners_set_aside(server).await,
            PROTECTION => request.with_protection(server).await.map(|()| None),
            _ => return None,
        };
        let mut response = json!({ "uid": request.uid, "allowed": verdict.is_ok(), "warnings": warnings });
        match (verdict, &request.object) {
            (Err(Denial { code, message }), _) => {
                response["status"] = json!({ "code": code, "message": message })
            }
            (Ok(Some(changed)), Some(object)) if changed != *object => {
                let patch = nesting::print(&to_json(&json_patch::diff(object, &changed)));
                response["patchType"] = "JSONPatch".into();
                response["patch"] = to_json(&ByteString(patch.into()));
            }
            _ => {}
        }
        Some(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
    }
}

impl ReviewRequest {
    fn asked(&self) -> Request<'_> {
        let operation = match self.operation.as_str() {
            "CREATE" => Operation::Create,
            "DELETE" => Operation::Delete,
            _ => Operation::Update,
        };
        Request { operation, object: self.object.as_ref(), old: self.old_object.as_ref() }
    }

    /// A warning for each field of an older API version that this request sets in vain.
    fn ineffective_fields(&self) -> Vec<String> {
        let [new, old] = [&self.object, &self.old_object].map(|object| {
            object.as_ref().and_then(|object| object["metadata"]["annotations"].get(OLDER_SPELLING))
        });
        let fields =
            self.object.iter().filter(|_| new != old).flat_map(keelwright_conversion::ineffective_fields);
        fields.map(|field| format!("{field} is accepted in older API versions, but has no effect")).collect()
    }

    async fn with_guards(&self, guards: &[Guard], server: &dyn Server) -> Result<Vec<String>, Denial> {
        let (asked, GroupKind { group, kind }) = (self.asked(), &self.kind);
        let mut warnings = Vec::new();
        for guard in guards.iter().filter(|guard| guard.applies_to(group, kind, &asked)) {
            warnings
                .extend(guard.ask(&asked, server).await.map_err(Denial::unread)?.map_err(Denial::invalid)?);
        }
        Ok(warnings)
    }

    async fn with_protection(&self, server: &dyn Server) -> Result<(), Denial> {
        let Some(old) = self.old_object.clone() else { return Ok(()) };
        let resource = Resource::named(old["apiVersion"].as_str().unwrap_or_default(), &self.kind.kind);
        let object = Object::from_json(resource, old).map_err(Denial::invalid)?;
        judge_deletion(&object, server).await.map_err(Denial::unread)?.map(drop).map_err(Denial::invalid)
    }

    async fn with_defaults_of(&self, guards: &[Guard], server: &dyn Server) -> Result<Option<Value>, Denial> {
        let (asked, GroupKind { group, kind }) = (self.asked(), &self.kind);
        let mut filled = None;
        for guard in guards.iter().filter(|guard| guard.applies_to(group, kind, &asked)) {
            let so_far = Request { object: filled.as_ref().or(asked.object), ..asked };
            filled = guard.fill(&so_far, server).await.map_err(Denial::unread)?.or(filled);
        }
        Ok(filled)
    }

    fn with_rules(
        &self,
        judge: impl Fn(&Rules, &Request) -> Result<Option<Value>, Denial>,
    ) -> Result<Option<Value>, Denial> {
        let asked = self.asked();
        let all = admission::rules();
        let rules = all.iter().find(|rules| rules.group == self.kind.group && rules.kind == self.kind.kind);
        rules.map_or(Ok(None), |rules| judge(rules, &asked))
    }

    async fn with_stale_owners_set_aside(&self, server: &dyn Server) -> Result<Option<Value>, Denial> {
        let Some(mut object) = self.object.clone() else { return Ok(None) };
        let result = set_stale_owners_aside(&mut object, &self.namespace, server).await;
        result
            .map_err(|error| Denial { code: 503, message: format!("cannot look up its owners: {error}") })?;
        Ok(Some(object))
    }
}

/// Moves a new object's references to Cluster API owners that are not there, or not under that UID, into an
/// annotation. The garbage collector would otherwise delete a restored object before its owner could adopt it.
pub async fn set_stale_owners_aside(
    object: &mut Value,
    namespace: &str,
    server: &dyn Server,
) -> Result<(), ServerError> {
    let Ok(mut metadata) = ObjectMeta::deserialize(&object["metadata"]) else { return Ok(()) };
    let (mut kept, mut stale) = (Vec::new(), Vec::new());
    for reference in metadata.owner_references.take().unwrap_or_default() {
        let is_stale = owners::is_cluster_api_group(owners::group_of(&reference))
            && is_gone(&reference, namespace, server).await?;
        if is_stale { stale.push(reference) } else { kept.push(reference) }
    }
    if !stale.is_empty() {
        stale.extend(owners::set_aside(&metadata));
        owners::store_set_aside(&mut metadata, &stale);
        object["metadata"]["ownerReferences"] = to_json(&kept);
        object["metadata"]["annotations"] = to_json(&metadata.annotations);
    }
    Ok(())
}

async fn is_gone(
    reference: &OwnerReference,
    namespace: &str,
    server: &dyn Server,
) -> Result<bool, ServerError> {
    let resource = Resource::named(&reference.api_version, &reference.kind);
    let mut owner = match server.get(&resource, &Key::new(namespace, &reference.name)).await {
        // We could never put back a reference to a kind that we may not read.
        Err(ServerError::Refused { code: 403, .. }) => return Ok(false),
        answer => answer?,
    };
    if owner.is_none() {
        // The reference does not say whether its kind has namespaces.
        owner = server.get(&resource, &Key::new("", &reference.name)).await.unwrap_or_default();
    }
    Ok(owner.is_none_or(|owner| owner["metadata"]["uid"] != *reference.uid))
}
