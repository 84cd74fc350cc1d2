//! Who gets data, when, and with which token.

use jiff::SignedDuration;
use keelwright_contract::secrets::Purpose;
use keelwright_engine::restore::RESTORE_COMPLETE;
use keelwright_engine::{Step, Unreachable, Verb};
use keelwright_object::ApiObject;

use super::*;
use crate::bootstrap::{Action, init_lock};
use crate::key_pairs::KeyPairs;
use crate::testing::{assert_has, control_plane_machine};

const STARTS: [&str; 2] = ["create ConfigMap ns/c-lock", "create Secret ns/m"];

fn booted(mut machine: Machine) -> Machine {
    machine.spec.bootstrap.data_secret_name = Some(machine.name().to_owned());
    machine
}

/// The data has been made, and the Machine has not joined yet.
fn joining(spec: &str) -> Scene {
    let mut scene = Scene::worker(spec);
    scene.observed.data = Some(scene.data_secret());
    scene.machine().spec.bootstrap.data_secret_name = Some("m".into());
    scene
}

#[test]
fn every_obstacle_is_named_and_nothing_is_made() {
    let cases: [(Edit<Scene>, &str); _] = [
        (|scene| scene.observed.machine = None, "Its owner, Machine m, does not exist"),
        (|scene| scene.cluster.status = None, "infrastructure of Cluster c"),
        (|scene| scene.cluster.spec.control_plane_endpoint.host = None, "spec.controlPlaneEndpoint"),
        (|scene| scene.machine().spec.version = None, "needs a spec.version"),
        (|scene| scene.machine().spec.version = Some("v1.30.9".into()), "only v1.31 and newer"),
        (
            |scene| scene.config.spec = parse("ignition: {containerLinuxConfig: {strict: true}}"),
            "format must be ignition",
        ),
        (|scene| scene.observed.machine = Some(testing::worker("m")), "is not initialized yet"),
        (|scene| scene.observed.key_pairs = KeyPairs::default(), "Secret c-ca does not exist"),
        (|scene| scene.observed.data = Some(testing::secret("m", &[("value", "x")])), "holds something else"),
        (
            |scene| scene.config.spec = parse("joinConfiguration: {controlPlane: {}}"),
            "is not initialized yet",
        ),
        (
            |scene| {
                scene.config.spec = parse("files: [{path: /a, contentFrom: {secret: {name: s, key: k}}}]")
            },
            "Secret s does not exist",
        ),
    ];
    for (obstruct, expected) in cases {
        let mut scene = Scene::first("{}");
        obstruct(&mut scene);
        assert_has(&scene.blocker(), expected);
        assert_has(&scene.plan().object.status.unwrap().conditions.get("Ready").unwrap().message, expected);
    }
}

#[test]
fn the_first_machine_takes_the_lock_before_its_data_and_reports_that_only_once_it_exists() {
    let mut scene = Scene::first("{}");
    let plan = scene.plan();
    assert_eq!(steps(&plan), STARTS);
    assert_eq!(plan.object.status.unwrap().data_secret_name, None);

    scene.observed.data = Some(scene.data_secret());
    let status = scene.plan().object.status.unwrap();
    assert_eq!(status.data_secret_name.as_deref(), Some("m"));
    assert_eq!(status.initialization.data_secret_created, Some(true));
    assert!(status.conditions.is_true("Ready"));
}

#[test]
fn the_lock_holds_while_its_machine_exists() {
    let mut scene = Scene::first("{}");
    let holder = control_plane_machine("holder");
    scene.observed.lock = Some(init_lock::lock(&scene.cluster, &holder));
    scene.observed.peers = vec![holder];
    assert_has(&scene.blocker(), "Machine holder goes first");

    scene.config = scene.plan().outcome();
    scene.observed.peers.clear();
    assert_eq!(steps(&scene.plan()), [&["delete ConfigMap ns/c-lock"][..], &STARTS].concat());
}

#[test]
fn the_holder_goes_on_after_a_crash_and_releases_the_lock_once_initialized() {
    let mut scene = Scene::first("{}");
    scene.observed.lock = Some(created(&scene.plan()));
    assert_eq!(steps(&scene.plan()), ["create Secret ns/m"]);

    scene.observed.data = Some(scene.data_secret());
    assert_eq!(steps(&scene.initialized().plan()), ["delete ConfigMap ns/c-lock"]);
}

#[test]
fn a_cluster_without_status_is_not_started_again_if_any_machine_has_booted() {
    for peer in [control_plane_machine("peer"), testing::worker("peer")] {
        let mut scene = Scene::first("{}");
        scene.cluster.spec.control_plane_ref = None;
        scene.observed.key_pairs = KeyPairs::default();
        scene.observed.peers = vec![booted(peer)];
        assert_has(&scene.blocker(), "Machine peer goes first");
    }
}

#[test]
fn a_restored_config_that_was_not_first_waits_for_the_first_or_for_a_waiver() {
    let mut scene = Scene::first("{}");
    scene.observed.peers = vec![booted(control_plane_machine("peer"))];
    scene.config = scene.plan().outcome();

    scene.config.metadata.uid = Some("restored".into());
    scene.observed.peers.clear();
    assert_has(&scene.blocker(), "has not been restored");
    scene.config.set_annotation(RESTORE_COMPLETE, "true");
    assert_eq!(steps(&scene.plan()), STARTS);
}

#[test]
fn a_machine_that_has_had_data_gets_none_again() {
    let mut scene = Scene::first("{}");
    scene.observed.machine = Some(booted(control_plane_machine("m")));
    assert_has(&scene.blocker(), "Secret m is missing");

    // A running Machine has no more use for it.
    scene.machine().spec.provider_id = Some("vm://m".into());
    assert_eq!(scene.blocker(), "");
    assert_eq!(scene.plan().object.status.unwrap().data_secret_name.as_deref(), Some("m"));

    scene.machine().spec.bootstrap.data_secret_name = None;
    assert_has(&scene.blocker(), "Secret m is missing");
}

#[test]
fn data_of_a_deleted_namesake_is_dropped_and_restored_data_is_adopted() {
    let mut scene = Scene::first("{}");
    scene.observed.data = Some(scene.data_secret());
    let with_notes = scene.plan().outcome();

    scene.config.metadata.uid = Some("new".into());
    assert_eq!(steps(&scene.plan()), ["delete Secret ns/m"]);
    scene.config.metadata.annotations = with_notes.metadata.annotations;
    assert_eq!(steps(&scene.plan()), ["adopt Secret ns/m"]);
}

#[test]
fn without_a_control_plane_object_the_lock_holder_makes_the_missing_key_pairs() {
    let mut scene = Scene::first(
        "clusterConfiguration: {encryptionAlgorithm: ECDSA-P384, caCertificateValidityPeriodDays: 20}",
    );
    scene.cluster.spec.control_plane_ref = None;
    scene.observed.key_pairs.0.retain(|purpose, _| *purpose == Purpose::Cluster);
    let plan = scene.plan();
    assert_eq!(steps(&plan), [STARTS[0], "generate key pairs for Secrets c-etcd, c-proxy, c-sa"]);

    let Some(Step::Act(Action::Mint(mint))) = plan.steps().last() else { panic!("no action") };
    let etcd = &mint.generate().unwrap().0[&Purpose::Etcd];
    assert!(secrets::is_managed(etcd, &scene.cluster));
    assert_eq!(owners::name_of::<Cluster>(etcd).as_deref(), Some("c"));
    let expiry = keelwright_pki::expiry(secrets::text(etcd, "tls.crt").unwrap()).unwrap();
    assert_eq!((expiry.duration_since(jiff::Timestamp::now()).as_hours() + 12) / 24, 20);
}

#[test]
fn a_join_makes_its_token_first_and_always_under_one_id() {
    let mut scene = Scene::worker("{}");
    scene.observed.token = Some(Err(Unreachable::NoKubeconfig));
    assert_has(&scene.blocker(), "A bootstrap token is needed");

    scene.see_token(None);
    let create =
        format!("create the bootstrap token with ID {} in the workload cluster", token::own_id("uid-m"));
    assert_eq!(steps(&scene.plan()), [create.as_str()]);
    scene.config = scene.plan().outcome();
    scene.config.metadata.uid = Some("restored".into());
    assert_eq!(steps(&scene.plan()), [create.as_str()]);
}

#[test]
fn the_token_is_in_the_data_and_nowhere_in_the_config() {
    let scene = Scene::worker("{}");
    let token =
        scene.join_configuration()["discovery"]["bootstrapToken"]["token"].as_str().unwrap().to_owned();
    let (id, secret) = token.split_once('.').unwrap();
    assert_eq!((id, secret.len()), (token::own_id("uid-m").as_str(), 16));
    let plan = scene.plan();
    assert!(!format!("{:?} {:?}", plan.outcome(), steps(&plan)).contains(secret));
}

#[test]
fn a_token_is_refreshed_until_the_node_joins() {
    let mut scene = joining("{}");
    let due = NOW + SignedDuration::from_mins(5);
    assert_eq!((scene.blocker().as_str(), scene.plan().recheck()), ("", Some(due)));

    let late = scene.plan_at(NOW + SignedDuration::from_hours(1));
    let [Step::Workload(write)] = late.steps() else { panic!("{:?}", steps(&late)) };
    let Verb::Patch(_, patch) = &write.verb else { panic!("{write}") };
    let patched: Secret = serde_json::from_value(patch.clone()).unwrap();
    assert_eq!(secrets::text(&patched, "expiration"), Some("2027-01-15T09:15:00Z"));

    scene.observed.token = Some(Ok(token::Observed { secret: None, has_joined: true }));
    assert_eq!((scene.blocker().as_str(), scene.plan().recheck()), ("", None));
}

#[test]
fn a_missing_token_comes_back_with_the_same_secret() {
    let mut scene = joining("{}");
    let original = scene.observed.token.take().unwrap().unwrap().secret.unwrap();
    scene.see_token(None);
    assert_eq!(created::<Secret, _, _>(&scene.plan()), original);
}

#[test]
fn a_token_from_the_spec_is_used_and_never_created() {
    let mut scene =
        joining("joinConfiguration: {discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}}");
    let data = scene.observed.data.as_ref().unwrap();
    assert_has(secrets::text(data, "value").unwrap(), "token: abcdef.0123456789abcdef");
    assert_eq!(token::id_in_use(&scene.config.spec, data).as_deref(), Some("abcdef"));
    scene.see_token(None);
    assert_has(&scene.blocker(), "BootstrapTokenMissing");
}
