//! What the planners' tests share.

use jiff::Timestamp;
use keelwright_engine::{Context, Plan, Step};
use keelwright_object::Kind;
use serde_json::Value;

use crate::client::{Cloud, CloudError, Entity, Profile, Record, Refusal, Request, Service};
use crate::ownership::Owned;
use crate::plan::{CloudPlan, RequestHistory};

pub(crate) const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// An empty plan for a cloud that is never spoken to, so no create of an earlier such plan is unconfirmed.
pub(crate) fn plan_for<K: Kind>(object: &K, context: &Context) -> CloudPlan<K> {
    plan_after(object, context, RequestHistory::of_sender(0))
}

pub(crate) fn plan_after<K: Kind>(object: &K, context: &Context, history: RequestHistory) -> CloudPlan<K> {
    CloudPlan::new(Plan::new(object, context), context, offline_cloud(), history)
}

pub(crate) fn offline_cloud() -> Cloud {
    static CLOUD: std::sync::LazyLock<Cloud> = std::sync::LazyLock::new(|| {
        let file =
            "clouds: {c: {auth: {auth_url: 'http://127.0.0.1:1', user_id: u, password: p, project_id: p}}}";
        Cloud::new(Profile::parse(file.as_bytes(), "c", None, None).unwrap(), None).unwrap()
    });
    CLOUD.clone()
}

pub(crate) fn record<T: Entity>(json: Value) -> Record<T> {
    Record::parse(json).unwrap()
}

/// Resources that bear the mark of `identity`, each given with its role.
pub(crate) fn owned<T: Entity>(identity: &str, records: &[(&str, Value)]) -> Owned<T> {
    let marked = records.iter().cloned().map(|(role, mut json)| {
        json["description"] = format!("keelwright:{identity}:{role}").into();
        json["metadata"]["keelwright-owner"] = json["description"].clone();
        record(json)
    });
    Owned::among(marked, identity)
}

/// What this process knows once it has sent the plan's requests, and each has ended in `error`, if any.
pub(crate) fn after_sending<K: Kind>(plan: &CloudPlan<K>, error: Option<&CloudError>) -> RequestHistory {
    let mut history = plan.history.clone();
    for request in requests(plan) {
        history.sending(&request, plan.now);
        if let Some(error) = error {
            history.record(&request, error, plan.now);
        }
    }
    history
}

pub(crate) fn answered(service: Service, status: u16) -> CloudError {
    CloudError::Answered(service, Refusal { status, kind: String::new(), message: "No".into() })
}

pub(crate) fn requests<K: Kind>(plan: &CloudPlan<K>) -> Vec<Request> {
    let request = |step: &Step<crate::plan::Action>| match step {
        Step::Act(action) => Some(action.request.clone()),
        _ => None,
    };
    plan.steps().iter().filter_map(request).collect()
}

/// Every step as text.
pub(crate) fn steps<K: Kind>(plan: &CloudPlan<K>) -> Vec<String> {
    plan.steps().iter().map(ToString::to_string).collect()
}

pub(crate) fn reasons<K: Kind>(plan: &CloudPlan<K>) -> Vec<&'static str> {
    plan.waits().iter().map(|wait| wait.reason.as_str()).collect()
}
