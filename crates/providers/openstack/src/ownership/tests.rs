use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelwright_api::openstack::OpenStackCluster;
use keelwright_engine::Context;

use super::*;
use crate::client::Refusal;
use crate::entities::{FloatingIp, LoadBalancer};
use crate::plan::RequestHistory;
use crate::testing::{NOW, owned, plan_after, plan_for, reasons, record, requests, steps};

fn owner() -> OpenStackCluster {
    let mut owner = OpenStackCluster::new("a", Default::default());
    owner.metadata.uid = Some("id".into());
    owner
}

fn plan(owner: &OpenStackCluster) -> CloudPlan<OpenStackCluster> {
    plan_for(owner, &Context::new(owner, None, NOW))
}

#[test]
fn what_a_create_call_makes_is_recognised_whatever_the_user_wrote() {
    for text in ["", "the user's own", "keelwright:other:api", &"€".repeat(200)] {
        let role = ResourceRole::new("api").described(text);
        let mut sent = plan(&owner()).creation::<FloatingIp>(&role, json!({ "id": "f" })).body.unwrap();
        let made = record::<FloatingIp>(sent["floatingip"].take());
        assert!(made.description.len() <= 255 && made.description.starts_with(&text[..text.len().min(6)]));
        assert_eq!(
            searches::<FloatingIp>("id", std::slice::from_ref(&role)),
            [[("description", made.description.clone())]]
        );
        assert!(Owned::among([made.clone()], "id").chosen(&owner(), &role).is_some(), "{text}");
        assert!(Owned::among([made], "other").is_empty(), "{text}");
    }
}

#[test]
fn a_name_or_a_similar_identity_proves_nothing() {
    let others = [
        json!({ "id": "1", "name": "keelwright:id:api" }),
        json!({ "id": "2", "description": "keelwright:id2:api" }),
        json!({ "id": "3", "description": "like keelwright:id:api but mine" }),
        json!({ "id": "4", "tags": ["keelwright:id"] }),
    ];
    assert!(Owned::among(others.map(record::<FloatingIp>), "id").is_empty());
}

/// Plans for one floating IP, and leaves the owner as the next reconcile sees it.
fn reconcile(
    owner: &mut OpenStackCluster,
    found: &[(&str, Value)],
    seconds: i64,
) -> CloudPlan<OpenStackCluster> {
    let context = Context::new(owner, None, NOW + jiff::SignedDuration::from_secs(seconds));
    // Each reconcile is another process's, so nothing is known of how a create ended.
    let mut plan = plan_after(owner, &context, RequestHistory::default());
    let found = owned::<FloatingIp>("id", found).without_copies(owner);
    plan.record(&found);
    if !owner.is_deleting() {
        plan.ensure(&found, &ResourceRole::new("api"), json!({}));
    } else if plan.remove(&found) {
        plan.release();
    }
    *owner = plan.outcome();
    plan
}

fn ip(id: &str, seconds: i64) -> (&'static str, Value) {
    ("api", json!({ "id": id, "created_at": (NOW + jiff::SignedDuration::from_secs(seconds)).to_string() }))
}

/// Its first create never showed, and its second made `b`.
fn owner_that_tried_twice() -> OpenStackCluster {
    let mut owner = owner();
    let sent = [0, 1, 120, 121].map(|seconds| steps(&reconcile(&mut owner, &[], seconds)).len());
    assert_eq!(sent, [1, 0, 0, 1]);
    assert!(steps(&reconcile(&mut owner, &[ip("b", 121)], 122)).is_empty());
    owner
}

#[test]
fn a_duplicate_that_lands_late_is_deleted_and_neither_the_one_in_use_nor_a_further_one() {
    let mut owner = owner_that_tried_twice();
    for _failed_deletion in 0..2 {
        let plan = reconcile(&mut owner, &[ip("a", 0), ip("b", 121), ip("copy", 200)], 300);
        assert_eq!(steps(&plan), ["delete floating IP a"]);
        assert_eq!(plan.copies, ["floating IP copy"]);
    }
}

#[test]
fn a_create_that_never_showed_does_not_account_for_what_is_made_days_later() {
    let plan = reconcile(&mut owner_that_tried_twice(), &[ip("b", 121), ip("copy", 200_000)], 200_001);
    assert_eq!((steps(&plan).len(), plan.copies.len()), (0, 1));
}

#[test]
fn a_copy_is_reported_and_outlives_the_original_and_its_owner() {
    let (mut owner, both) = (owner(), [ip("copy", -5), ip("ours", 0)]);
    reconcile(&mut owner, &[], 0);
    reconcile(&mut owner, &both[1..], 1);
    let settled = reconcile(&mut owner, &both, 2);
    assert_eq!((steps(&settled).len(), reasons(&settled).len()), (0, 0));
    assert!(settled.copies_condition().unwrap().message.ends_with("floating IP copy"));
    assert_eq!(json!(reconcile(&mut owner.clone(), &both, 600).outcome()), json!(owner), "it is not at rest");

    let mut moved = owner.clone();
    moved.metadata.uid = Some("another".into());
    assert_eq!(reconcile(&mut moved, &both[..1], 3).copies, ["floating IP copy"]);

    owner.metadata.deletion_timestamp = Some(Time(NOW));
    assert_eq!(steps(&reconcile(&mut owner, &both, 3)), ["delete floating IP ours"]);
    let last = reconcile(&mut owner, &both[..1], 4);
    assert!(last.releases() && steps(&last).is_empty());
}

#[test]
fn an_owner_from_an_older_backup_takes_the_replacement_of_what_it_recorded() {
    let mut owner = owner();
    reconcile(&mut owner, &[ip("first", 0)], 0);
    assert_eq!(reconcile(&mut owner.clone(), &[ip("second", 9)], 10).copies.len(), 1);
    owner.metadata.uid = Some("restored".into());
    let plan = reconcile(&mut owner, &[ip("second", 9)], 10);
    assert_eq!(
        (plan.last_kept::<FloatingIp>(&ResourceRole::new("api")).as_deref(), steps(&plan).len()),
        (Some("second"), 0)
    );
}

#[test]
fn a_recorded_resource_must_stay_missing_before_it_is_replaced_or_its_owner_goes() {
    for is_deleting in [false, true] {
        let mut owner = owner();
        reconcile(&mut owner, &[ip("ours", 0)], 0);
        reconcile(&mut owner, &[], 1);
        reconcile(&mut owner, &[ip("ours", 0)], 2);
        owner.metadata.deletion_timestamp = is_deleting.then_some(Time(NOW));
        for seconds in [100, 129] {
            let plan = reconcile(&mut owner, &[], seconds);
            assert_eq!((steps(&plan).len(), plan.releases()), (0, false));
            assert!(reasons(&plan) == ["ConfirmingAbsence"] && plan.recheck().is_some());
        }
        let plan = reconcile(&mut owner, &[], 130);
        assert_eq!((steps(&plan).is_empty(), plan.releases()), (is_deleting, is_deleting));
    }
}

#[test]
fn a_load_balancer_is_deleted_once_and_with_its_parts() {
    let in_state = |state: &str| {
        let mut plan = plan(&owner());
        let found =
            owned::<LoadBalancer>("id", &[("api", json!({ "id": "l", "provisioning_status": state }))]);
        assert!(!plan.remove(&found));
        plan
    };
    assert_eq!(requests(&in_state("ERROR"))[0].query, [("cascade", "true")]);
    assert!(steps(&in_state("PENDING_DELETE")).is_empty());
}

#[test]
fn a_refused_request_is_reported_and_retried_slowly() {
    let (owner, role) = (owner(), ResourceRole::new("api"));
    let request = plan(&owner).creation::<FloatingIp>(&role, json!({}));
    let after = |error: &CloudError, seconds| {
        let mut history = RequestHistory::default();
        history.record(&request, error, NOW);
        let context = Context::new(&owner, None, NOW + jiff::SignedDuration::from_secs(seconds));
        let mut plan = plan_after(&owner, &context, history);
        plan.ensure(&Owned::<FloatingIp>::default(), &role, json!({}));
        plan
    };
    let answer = |status, kind: &str, message: &str| {
        CloudError::Answered(Service::Network, Refusal { status, kind: kind.into(), message: message.into() })
    };
    for (error, reason) in [
        (answer(404, "ExternalGatewayForFloatingIPNotFound", ""), "NoRouteToExternalNetwork"),
        (answer(409, "OverQuota", "Quota exceeded"), "QuotaExceeded"),
        (answer(409, "IpAddressGenerationFailure", ""), "AddressesExhausted"),
        (answer(403, "PolicyNotAuthorized", ""), "RequestRefused"),
    ] {
        assert_eq!((reasons(&after(&error, 59)), steps(&after(&error, 59))), (vec![reason], vec![]));
        assert_eq!(requests(&after(&error, 60)), std::slice::from_ref(&request));
    }
}
