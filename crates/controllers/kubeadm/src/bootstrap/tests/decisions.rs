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
fn joining(spec: &str) -> Fixture {
    let mut fixture = Fixture::worker(spec);
    fixture.observed.data = Some(fixture.data_secret());
    fixture.machine().spec.bootstrap.data_secret_name = Some("m".into());
    fixture
}

#[test]
fn every_obstacle_is_named_and_nothing_is_made() {
    let cases: [(Edit<Fixture>, &str); _] = [
        (|fixture| fixture.observed.machine = None, "Its owner, Machine m, does not exist"),
        (|fixture| fixture.cluster.status = None, "infrastructure of Cluster c"),
        (|fixture| fixture.cluster.spec.control_plane_endpoint.host = None, "spec.controlPlaneEndpoint"),
        (|fixture| fixture.machine().spec.version = None, "needs a spec.version"),
        (|fixture| fixture.machine().spec.version = Some("v1.30.9".into()), "only v1.31 and newer"),
        (
            |fixture| fixture.config.spec = parse("ignition: {containerLinuxConfig: {strict: true}}"),
            "format must be ignition",
        ),
        (|fixture| fixture.observed.machine = Some(testing::worker("m")), "is not initialized yet"),
        (|fixture| fixture.observed.key_pairs = KeyPairs::default(), "Secret c-ca does not exist"),
        (
            |fixture| fixture.observed.data = Some(testing::secret("m", &[("value", "x")])),
            "holds something else",
        ),
        (
            |fixture| fixture.config.spec = parse("joinConfiguration: {controlPlane: {}}"),
            "is not initialized yet",
        ),
        (
            |fixture| {
                fixture.config.spec = parse("files: [{path: /a, contentFrom: {secret: {name: s, key: k}}}]")
            },
            "Secret s does not exist",
        ),
    ];
    for (obstruct, expected) in cases {
        let mut fixture = Fixture::first("{}");
        obstruct(&mut fixture);
        assert_has(&fixture.blocker(), expected);
        assert_has(&fixture.plan().object.status.unwrap().conditions.get("Ready").unwrap().message, expected);
    }
}

#[test]
fn the_first_machine_takes_the_lock_before_its_data_and_reports_that_only_once_it_exists() {
    let mut fixture = Fixture::first("{}");
    let plan = fixture.plan();
    assert_eq!(steps(&plan), STARTS);
    assert_eq!(plan.object.status.unwrap().data_secret_name, None);

    fixture.observed.data = Some(fixture.data_secret());
    let status = fixture.plan().object.status.unwrap();
    assert_eq!(status.data_secret_name.as_deref(), Some("m"));
    assert_eq!(status.initialization.data_secret_created, Some(true));
    assert!(status.conditions.is_true("Ready"));
}

#[test]
fn the_lock_holds_while_its_machine_exists() {
    let mut fixture = Fixture::first("{}");
    let holder = control_plane_machine("holder");
    fixture.observed.lock = Some(init_lock::lock(&fixture.cluster, &holder));
    fixture.observed.peers = vec![holder];
    assert_has(&fixture.blocker(), "Machine holder goes first");

    fixture.config = fixture.plan().outcome();
    fixture.observed.peers.clear();
    assert_eq!(steps(&fixture.plan()), [&["delete ConfigMap ns/c-lock"][..], &STARTS].concat());
}

#[test]
fn the_holder_goes_on_after_a_crash_and_releases_the_lock_once_initialized() {
    let mut fixture = Fixture::first("{}");
    fixture.observed.lock = Some(created(&fixture.plan()));
    assert_eq!(steps(&fixture.plan()), ["create Secret ns/m"]);

    fixture.observed.data = Some(fixture.data_secret());
    assert_eq!(steps(&fixture.initialized().plan()), ["delete ConfigMap ns/c-lock"]);
}

#[test]
fn a_cluster_without_status_is_not_started_again_if_any_machine_has_booted() {
    for peer in [control_plane_machine("peer"), testing::worker("peer")] {
        let mut fixture = Fixture::first("{}");
        fixture.cluster.spec.control_plane_ref = None;
        fixture.observed.key_pairs = KeyPairs::default();
        fixture.observed.peers = vec![booted(peer)];
        assert_has(&fixture.blocker(), "Machine peer goes first");
    }
}

#[test]
fn a_restored_config_that_was_not_first_waits_for_the_first_or_for_a_waiver() {
    let mut fixture = Fixture::first("{}");
    fixture.observed.peers = vec![booted(control_plane_machine("peer"))];
    fixture.config = fixture.plan().outcome();

    fixture.config.metadata.uid = Some("restored".into());
    fixture.observed.peers.clear();
    assert_has(&fixture.blocker(), "has not been restored");
    fixture.config.set_annotation(RESTORE_COMPLETE, "true");
    assert_eq!(steps(&fixture.plan()), STARTS);
}

#[test]
fn a_machine_that_has_had_data_gets_none_again() {
    let mut fixture = Fixture::first("{}");
    fixture.observed.machine = Some(booted(control_plane_machine("m")));
    assert_has(&fixture.blocker(), "Secret m is missing");

    // A running Machine has no more use for it.
    fixture.machine().spec.provider_id = Some("vm://m".into());
    assert_eq!(fixture.blocker(), "");
    assert_eq!(fixture.plan().object.status.unwrap().data_secret_name.as_deref(), Some("m"));

    fixture.machine().spec.bootstrap.data_secret_name = None;
    assert_has(&fixture.blocker(), "Secret m is missing");
}

#[test]
fn data_of_a_deleted_namesake_is_dropped_and_restored_data_is_adopted() {
    let mut fixture = Fixture::first("{}");
    fixture.observed.data = Some(fixture.data_secret());
    let with_notes = fixture.plan().outcome();

    fixture.config.metadata.uid = Some("new".into());
    assert_eq!(steps(&fixture.plan()), ["delete Secret ns/m"]);
    fixture.config.metadata.annotations = with_notes.metadata.annotations;
    assert_eq!(steps(&fixture.plan()), ["adopt Secret ns/m"]);
}

#[test]
fn without_a_control_plane_object_the_lock_holder_makes_the_missing_key_pairs() {
    let mut fixture = Fixture::first(
        "clusterConfiguration: {encryptionAlgorithm: ECDSA-P384, caCertificateValidityPeriodDays: 20}",
    );
    fixture.cluster.spec.control_plane_ref = None;
    fixture.observed.key_pairs.0.retain(|purpose, _| *purpose == Purpose::Cluster);
    let plan = fixture.plan();
    assert_eq!(steps(&plan), [STARTS[0], "generate key pairs for Secrets c-etcd, c-proxy, c-sa"]);

    let Some(Step::Act(Action::GenerateKeyPairs(generation))) = plan.steps().last() else {
        panic!("no action")
    };
    let etcd = &generation.generate().unwrap().0[&Purpose::Etcd];
    assert!(secrets::is_managed(etcd, &fixture.cluster));
    assert_eq!(owners::name_of::<Cluster>(etcd).as_deref(), Some("c"));
    let expiry = keelwright_pki::expiry(secrets::text(etcd, "tls.crt").unwrap()).unwrap();
    assert_eq!((expiry.duration_since(jiff::Timestamp::now()).as_hours() + 12) / 24, 20);
}

#[test]
fn a_join_makes_its_token_first_and_always_under_one_id() {
    let mut fixture = Fixture::worker("{}");
    fixture.observed.token = Some(Err(Unreachable::NoKubeconfig));
    assert_has(&fixture.blocker(), "A bootstrap token is needed");

    fixture.see_token(None);
    let create =
        format!("create the bootstrap token with ID {} in the workload cluster", token::own_id("uid-m"));
    assert_eq!(steps(&fixture.plan()), [create.as_str()]);
    fixture.config = fixture.plan().outcome();
    fixture.config.metadata.uid = Some("restored".into());
    assert_eq!(steps(&fixture.plan()), [create.as_str()]);
}

#[test]
fn the_token_is_in_the_data_and_nowhere_in_the_config() {
    let fixture = Fixture::worker("{}");
    let token =
        fixture.join_configuration()["discovery"]["bootstrapToken"]["token"].as_str().unwrap().to_owned();
    let (id, secret) = token.split_once('.').unwrap();
    assert_eq!((id, secret.len()), (token::own_id("uid-m").as_str(), 16));
    let plan = fixture.plan();
    assert!(!format!("{:?} {:?}", plan.outcome(), steps(&plan)).contains(secret));
}

#[test]
fn a_token_is_refreshed_until_the_node_joins() {
    let mut fixture = joining("{}");
    let due = NOW + SignedDuration::from_mins(5);
    assert_eq!((fixture.blocker().as_str(), fixture.plan().recheck()), ("", Some(due)));

    let late = fixture.plan_at(NOW + SignedDuration::from_hours(1));
    let [Step::Workload(write)] = late.steps() else { panic!("{:?}", steps(&late)) };
    let Verb::Patch(_, patch) = &write.verb else { panic!("{write}") };
    let patched: Secret = serde_json::from_value(patch.clone()).unwrap();
    assert_eq!(secrets::text(&patched, "expiration"), Some("2027-01-15T09:15:00Z"));

    fixture.observed.token = Some(Ok(token::Observed { secret: None, has_joined: true }));
    assert_eq!((fixture.blocker().as_str(), fixture.plan().recheck()), ("", None));
}

#[test]
fn a_missing_token_comes_back_with_the_same_secret() {
    let mut fixture = joining("{}");
    let original = fixture.observed.token.take().unwrap().unwrap().secret.unwrap();
    fixture.see_token(None);
    assert_eq!(created::<Secret, _, _>(&fixture.plan()), original);
}

#[test]
fn a_token_from_the_spec_is_used_and_never_created() {
    let mut fixture =
        joining("joinConfiguration: {discovery: {bootstrapToken: {token: abcdef.0123456789abcdef}}}");
    let data = fixture.observed.data.as_ref().unwrap();
    assert_has(secrets::text(data, "value").unwrap(), "token: abcdef.0123456789abcdef");
    assert_eq!(token::id_in_use(&fixture.config.spec, data).as_deref(), Some("abcdef"));
    fixture.see_token(None);
    assert_has(&fixture.blocker(), "BootstrapTokenMissing");
}
