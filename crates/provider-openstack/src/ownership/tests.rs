use keelwright_api::openstack::OpenStackCluster;
use keelwright_engine::Context;

use super::*;
use crate::client::Refusal;
use crate::entities::{FloatingIp, LoadBalancer};
use crate::refusals::Setbacks;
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
        let role = Role::new("api").described(text);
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

#[test]
fn a_duplicate_that_lands_late_is_deleted_and_not_the_one_in_use() {
    let in_use = ("api", json!({ "id": "b", "created_at": "2" }));
    let mut first = plan(&owner());
    first.ensure(&owned::<FloatingIp>("id", std::slice::from_ref(&in_use)), &Role::new("api"), json!({}));
    assert!(steps(&first).is_empty());

    let both = owned::<FloatingIp>("id", &[("api", json!({ "id": "a", "created_at": "1" })), in_use]);
    let mut second = plan(&first.outcome());
    assert_eq!(second.ensure(&both, &Role::new("api"), json!({})).unwrap().id, "b");
    assert_eq!(steps(&second), ["delete floating IP a"]);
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
fn a_refused_request_is_reported_and_retried_slowly_and_a_failed_one_at_once() {
    let (owner, role) = (owner(), Role::new("api"));
    let request = plan(&owner).creation::<FloatingIp>(&role, json!({}));
    let after = |error: &CloudError, seconds| {
        let mut setbacks = Setbacks::default();
        setbacks.record(&request, error, NOW);
        let context = Context::new(&owner, None, NOW + jiff::SignedDuration::from_secs(seconds));
        let mut plan = plan_after(&owner, &context, setbacks);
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
        (CloudError::Unanswered(Service::Network), "RequestInDoubt"),
    ] {
        assert_eq!((reasons(&after(&error, 59)), steps(&after(&error, 59))), (vec![reason], vec![]));
        assert_eq!(requests(&after(&error, 60)), std::slice::from_ref(&request));
    }
    assert_eq!(steps(&after(&answer(500, "", ""), 0)).len(), 1);

    let mut in_doubt = after(&CloudError::Unanswered(Service::Network), 1);
    in_doubt.release();
    assert!(!in_doubt.releases(), "the floating IP may yet appear");
}
