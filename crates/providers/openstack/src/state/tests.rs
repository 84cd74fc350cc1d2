//! The samples are text that released versions have stored. Never change one: add another.

use keelwright_api::openstack::OpenStackCluster;
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_engine::{Context, Plan};
use serde_json::{Value, json};

use super::*;
use crate::compute::{Server, Volume};
use crate::entities::{
    FloatingIp, LoadBalancer, Member, Network, Port, Router, SecurityGroup, Subnet, Trunk,
};
use crate::testing::NOW;

fn storing(values: Value) -> OpenStackCluster {
    let state = json!({ "format": 1, "of": "OpenStackCluster/ns/a", "identity": "id", "uid": "id", "values": values });
    let mut object = OpenStackCluster::new("a", Default::default());
    object.metadata.namespace = Some("ns".into());
    object.metadata.uid = Some("id".into());
    object.set_annotation(STATE_ANNOTATION, state.to_string());
    object
}

/// Reads `text` under `name`, and checks that writing the value to another object gives the same name and text.
#[track_caller]
fn round_trip<T>(field: &Field<T>, name: &str, text: &str) -> T {
    let value = field.of(&storing(json!({ name: text }))).unwrap();
    let blank = storing(json!({}));
    let mut plan: Plan<_> = Plan::new(&blank, &Context::new(&blank, None, NOW));
    plan.set_state(field, &value);
    let written: Value = serde_json::from_str(plan.outcome().annotation(STATE_ANNOTATION).unwrap()).unwrap();
    assert_eq!(written["values"], json!({ name: text }));
    value
}

#[test]
fn the_credentials_keep_their_stored_form() {
    round_trip(&PROJECT, "openstack/project", "0123");
    round_trip(&REGION, "openstack/region", "RegionOne");
    round_trip(&REGION, "openstack/region", "");
    round_trip(&CLOUD, "openstack/cloud", "lab");
    assert_eq!(round_trip(&SECRET, "openstack/secret", "ns/cloud"), Key::new("ns", "cloud"));
}

#[test]
fn resource_ids_keep_their_stored_form() {
    for (field, name) in [
        (resource_id::<Network>("nodes"), "openstack/network/nodes"),
        (resource_id::<Subnet>("nodes"), "openstack/subnet/nodes"),
        (resource_id::<Router>("nodes"), "openstack/router/nodes"),
        (resource_id::<SecurityGroup>("worker"), "openstack/security_group/worker"),
        (resource_id::<LoadBalancer>("api"), "openstack/loadbalancer/api"),
        (resource_id::<FloatingIp>("ip-0"), "openstack/floatingip/ip-0"),
        (resource_id::<Port>("port-0"), "openstack/port/port-0"),
        (resource_id::<Trunk>("port-0"), "openstack/trunk/port-0"),
        (resource_id::<Server>("server"), "openstack/server/server"),
        (resource_id::<Volume>("root"), "openstack/volume/root"),
    ] {
        assert_eq!(round_trip(&field, name, "6f1c-9a"), "6f1c-9a");
    }
    assert_eq!(round_trip(&copy_ids::<Volume>(), "openstack/copies/volume", "a b").len(), 2);
}

#[test]
fn the_ids_of_one_type_include_no_other_value() {
    let owner = storing(json!({
        "openstack/port/port-0": "a", "openstack/port/port-1": "b", "openstack/trunk/port-0": "c",
        "openstack/project": "p", "openstack/copies/port": "d", "openstack/missing/port/port-0": "expected",
    }));
    assert_eq!(json!(resource_ids::<Port>(&owner)), json!({ "port-0": "a", "port-1": "b" }));
}

#[test]
fn absences_and_unconfirmed_creates_keep_their_stored_form() {
    let (field, name) = (ABSENCES.at(slot_of::<Member>("all")), "openstack/missing/member/all");
    assert_eq!(round_trip(&field, name, "expected"), Absence::Expected);
    assert_eq!(round_trip(&field, name, "1800000000"), Absence::Since(1_800_000_000));
    let creates = concat!(
        r#"[{"at":1800000000,"id":"a","number":1,"sender":18446744073709551615,"since":1800000001,"slot":"port/port-0"},"#,
        r#"{"at":1800000121,"number":2,"sender":7,"slot":"port/port-0"}]"#
    );
    assert_eq!(round_trip(&CREATES, "openstack/creates", creates).len(), 2);
}

#[test]
fn a_cluster_s_fields_keep_their_stored_form() {
    round_trip(&CHOSEN_EXTERNAL, "openstack/external-network", "public-id");
    round_trip(&JOINED_ROUTER, "openstack/joined-router", "router-id");
    round_trip(&ZONES, "openstack/zones", "[]");
    assert_eq!(round_trip(&ZONES, "openstack/zones", r#"["az1","nova"]"#).len(), 2);
}

#[test]
fn a_machine_s_fields_keep_their_stored_form() {
    for text in [
        r#"{"cloudName":"lab","name":"cloud"}"#,
        r#"{"cloudName":"lab","name":"cloud","region":"west","type":"ClusterIdentity"}"#,
    ] {
        assert_eq!(round_trip(&CLUSTER_CREDENTIALS, "inherited-credentials", text).name, "cloud");
    }
    assert!(round_trip(&HAD_SERVER, "had-server", "true"));
    round_trip(&TEMPLATE_PAIRS, "template-address-pairs", &"0f".repeat(32));
    let membership = r#"{"address":"10.0.0.5","balancer":"lb","subnet":"v4"}"#;
    assert_eq!(round_trip(&MEMBERSHIP, "membership", membership).address, "10.0.0.5");
}

#[test]
fn a_server_s_fields_keep_their_stored_form() {
    round_trip(&FLAVOR, "flavor", "01");
    round_trip(&IMAGE, "image", "image-id");
    round_trip(&SERVER_GROUP, "server-group", "group-id");
    assert!(round_trip(&STARTED, "started", "true"));
    let failure = round_trip(&BUILD_FAILURE, "failure", r#"{"count":2,"retry_at":1800000120,"server":"s"}"#);
    assert_eq!((failure.server.as_str(), failure.count, failure.retry_at), ("s", 2, 1_800_000_120));
    let pairs = r#"[{"ipAddress":"10.1.0.0/16"},{"ipAddress":"10.0.0.9","macAddress":"fa:16"}]"#;
    assert_eq!(round_trip(&ADDRESS_PAIRS.at(0), "address-pairs/0", pairs).len(), 2);
    let failure = round_trip(&VOLUME_FAILURES.at("root"), "volume-failure/root", "v 1800000000");
    assert_eq!((failure.volume.as_str(), failure.since), ("v", 1_800_000_000));
}

#[test]
fn a_pool_s_fields_keep_their_stored_form() {
    round_trip(&HOLDERS, "holders", "{}");
    assert_eq!(
        round_trip(&HOLDERS, "holders", r#"{"a":"203.0.113.7","b":"203.0.113.8"}"#)["b"],
        "203.0.113.8"
    );
    assert_eq!(round_trip(&LAST_UNKNOWN_HOLDER, "last-arrival", "1800000000"), NOW);
}
