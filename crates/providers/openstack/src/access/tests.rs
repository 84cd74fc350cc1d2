use jiff::SignedDuration;
use keelwright_api::openstack::OpenStackCluster;
use keelwright_engine::{Context, Controller, Index};
use keelwright_object::Object;
use serde_json::{Value, from_value, json};

use super::*;
use crate::testing::{NOW, offline_cloud};

fn secret(metadata: Value) -> Secret {
    let mut secret: Secret = from_value(json!({ "metadata": metadata })).unwrap();
    (secret.metadata.namespace, secret.metadata.name) = (Some("ns".into()), Some("cloud".into()));
    secret
}

fn scope(project: &str, region: &str) -> ProjectScope {
    ProjectScope { project: project.into(), region: region.into() }
}

fn cluster() -> OpenStackCluster {
    from_value(json!({ "metadata": { "namespace": "ns", "name": "a", "uid": "id" }, "spec": { "identityRef": { "name": "cloud", "cloudName": "c" } } })).unwrap()
}

fn first_use() -> Plan<OpenStackCluster> {
    let mut plan = Plan::new(&cluster(), &Context::new(&cluster(), None, NOW));
    let (scope, secret) = (scope("p", "r"), secret(json!({})));
    let credentials = Credentials {
        cloud: offline_cloud(),
        secret,
        cloud_name: "c".into(),
        projects_of_others: Vec::new(),
    };
    Access { credentials: &credentials, scope: &scope }.hold(&mut plan);
    plan
}

#[test]
fn credentials_of_another_project_or_region_stop_old_objects_and_new_ones() {
    let (old, new) = (first_use().outcome(), cluster());
    for (object, found, of_others, reason) in [
        (&old, scope("p", "r"), &[][..], None),
        (&old, scope("q", "r"), &[], Some("ProjectChanged")),
        (&old, scope("p", "s"), &[], Some("RegionChanged")),
        (&new, scope("q", "r"), &[], None),
        (&new, scope("p", "r"), &["p".to_owned()], None),
        (&new, scope("q", "r"), &["p".to_owned()], Some("ProjectChanged")),
    ] {
        let checked = check_scope(object, &found, of_others, &Key::new("ns", "cloud"));
        assert_eq!(checked.err().map(|wait| wait.reason.as_str()), reason, "{found:?} {of_others:?}");
    }
}

#[test]
fn an_object_that_another_controller_has_worked_on_is_told_from_our_own() {
    let with_finalizer = |mut object: OpenStackCluster| {
        object.metadata.finalizers = Some(vec![OpenStackCluster::FINALIZER.into()]);
        crate::adoption::is_inherited(&object, Some(OpenStackCluster::FINALIZER))
    };
    assert!(with_finalizer(cluster()));
    assert!(!with_finalizer(first_use().outcome()));
}

#[test]
fn a_secret_is_held_from_its_first_user_to_its_last() {
    let held =
        "update Secret ns/cloud (metadata.finalizers, metadata.labels.clusterctl.cluster.x-k8s.io/move)";
    assert_eq!(first_use().steps()[0].to_string(), held);

    let (user, key, mut users) =
        (Object::of(&first_use().outcome()), Key::new("ns", "cloud"), Users::default());
    let changes = [
        (None, Some(&user)),
        (None, Some(&user)),
        (Some(&user), Some(&user)),
        (Some(&user), None),
        (Some(&user), None),
    ];
    let seen = changes.map(|(old, new)| (users.replace(old, new).len(), users.has_any(&key)));
    assert_eq!(seen, [(1, true), (0, true), (0, true), (0, true), (1, false)]);
}

#[test]
fn an_unused_secret_is_released_when_deleted_or_once_its_users_have_had_time_to_arrive() {
    let is_released = |is_used, is_deleted: bool, minutes| {
        let times = (NOW - SignedDuration::from_mins(minutes), is_deleted.then_some(NOW));
        let secret = secret(
            json!({ "finalizers": [FINALIZER], "creationTimestamp": times.0, "deletionTimestamp": times.1 }),
        );
        let plan = SecretController::plan(&secret, &is_used, &Context::new(&secret, None, NOW));
        plan.releases() || !plan.object.has_finalizer(FINALIZER)
    };
    assert!(!is_released(true, true, 60) && !is_released(true, false, 60) && !is_released(false, false, 1));
    assert!(is_released(false, true, 1) && is_released(false, false, 60));
}

#[test]
fn an_identity_serves_only_the_namespaces_that_it_selects() {
    let lookup = |selector: Value, labels: Option<Value>| {
        let spec =
            json!({ "secretRef": { "namespace": "vault", "name": "cloud" }, "namespaceSelector": selector });
        let identity = from_value(json!({ "metadata": {}, "spec": spec })).unwrap();
        let namespace = labels.map(|labels| from_value(json!({ "metadata": { "labels": labels } })).unwrap());
        secret_of("shared", Some(&identity), "ns", namespace).map_err(|wait| wait.reason.as_str())
    };
    let (team, not_guests) = (
        json!({ "matchLabels": { "team": "a" } }),
        json!({ "matchExpressions": [{ "key": "guest", "operator": "DoesNotExist" }] }),
    );
    assert_eq!(lookup(Value::Null, None), Ok(Key::new("vault", "cloud")));
    assert_eq!(lookup(team.clone(), Some(json!({ "team": "a" }))), Ok(Key::new("vault", "cloud")));
    assert_eq!(lookup(team, Some(json!({ "team": "b" }))), Err("IdentityNotAllowed"));
    assert_eq!(lookup(not_guests, None), Err("IdentityNotAllowed"));
}
