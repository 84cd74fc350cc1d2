use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use keelwright_engine::{Key, Object, Resource};
use serde_json::{Value, json};

use crate::Survey;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn minutes_ago(minutes: i64) -> Timestamp {
    NOW - SignedDuration::from_mins(minutes)
}

fn in_days(days: i64) -> Timestamp {
    minutes_ago(-days * 24 * 60)
}

/// Its name is its UID too.
fn object(kind: &str, name: &str, mut json: Value) -> Object {
    let version = match kind {
        "ConfigMap" => "v1",
        "InClusterIPPool" | "IPAddress" => "ipam.cluster.x-k8s.io/v1alpha2",
        "IPPool" => "ipam.metal3.io/v1alpha1",
        "OpenStackFloatingIPPool" => "infrastructure.cluster.x-k8s.io/v1alpha1",
        _ => "cluster.x-k8s.io/v1beta2",
    };
    for (field, value) in [("name", name), ("uid", name), ("namespace", "ns")] {
        json["metadata"][field] = value.into();
    }
    Object::from_json(Resource::named(version, kind), json).unwrap()
}

fn status(type_: &str, holds: bool, reason: &str, minutes: i64) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({ "conditions": [{ "type": type_, "status": status, "reason": reason, "message": "the cause", "lastTransitionTime": minutes_ago(minutes) }] })
}

fn survey(objects: impl Into<Vec<Object>>) -> Survey {
    Survey { now: NOW, objects: objects.into(), ..Survey::default() }
}

/// Each finding must start with its line's text before `…`, and contain the rest.
#[track_caller]
fn finds(survey: &Survey, expected: &[&str]) {
    let findings = survey.findings();
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
    for (found, expected) in findings.iter().zip(expected) {
        let text = format!("{}: {}: {}. {}", found.check, found.subject, found.problem, found.remedy);
        let mut parts = expected.split('…');
        assert!(text.starts_with(parts.next().unwrap()) && parts.all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn a_deletion_is_stuck_after_half_an_hour_and_only_its_deepest_part_is_named() {
    let deleted = |kind, name, minutes, owner: &str, status: Value| {
        let owners = json!([{ "apiVersion": "v1", "kind": "Any", "name": owner, "uid": owner }]);
        let metadata = json!({ "deletionTimestamp": minutes_ago(minutes), "finalizers": ["theirs"], "ownerReferences": owners });
        object(kind, name, json!({ "metadata": metadata, "status": status }))
    };
    let all = survey([
        deleted("Cluster", "top", 60, "nobody", status("Waiting", true, "Deleting", 60)),
        deleted("Machine", "draining", 60, "top", status("Deleting", true, "DrainingNode", 60)),
        deleted("Machine", "paused", 31, "top", status("Paused", true, "Paused", 60)),
        deleted("Machine", "silent", 31, "top", Value::Null),
        deleted("Machine", "recent", 29, "top", Value::Null),
    ]);
    finds(
        &all,
        &[
            "stuck-deletion: Machine ns/draining…held by theirs: the cause. Remove that blocker",
            "stuck-deletion: Machine ns/paused…Resume it",
            "stuck-deletion: Machine ns/silent…Start that finalizer's controller",
        ],
    );
}

#[test]
fn a_wait_is_a_finding_once_it_has_lasted() {
    let waiting =
        |name, minutes| object("Machine", name, json!({ "status": status("Waiting", true, "Any", minutes) }));
    finds(&survey([waiting("long", 31), waiting("short", 29)]), &["long-wait: Machine ns/long…the cause"]);
}

#[test]
fn a_loop_is_found_by_its_condition_or_by_a_generation_that_keeps_growing() {
    let at = |name, generation: i64| {
        let writers = json!([{ "manager": "capi-topology", "time": NOW }, { "manager": "kubectl", "time": minutes_ago(9) }]);
        object("Cluster", name, json!({ "metadata": { "generation": generation, "managedFields": writers } }))
    };
    let reported =
        object("Cluster", "ours", json!({ "status": status("TopologyReconciled", false, "WriteLoop", 0) }));
    let earlier = (Duration::from_secs(5), [("restless".into(), 100), ("edited".into(), 100)].into());
    finds(
        &Survey { earlier, ..survey([reported, at("restless", 105), at("edited", 104), at("new", 50)]) },
        &[
            "loop: Cluster ns/ours: the cause",
            "loop: Cluster ns/restless…5 times in 5 s, last by the field manager \"capi-topology\"",
        ],
    );
}

#[test]
fn an_unfinished_move_is_found_whichever_tool_began_it() {
    let annotations = json!({ "clusterctl.cluster.x-k8s.io/delete-for-move": "" });
    let theirs = survey([object("Machine", "m", json!({ "metadata": { "annotations": annotations } }))]);
    finds(&theirs, &["unfinished-move: Machine ns/m…clusterctl move…Do not resume it"]);
    let entry = json!({ "id": "1", "role": "target", "source": "uid", "phase": "Copying", "runner": "2" });
    let journal =
        object("ConfigMap", "journal", json!({ "data": { "format": "1", "entry": entry.to_string() } }));
    finds(
        &Survey { journal: Some(journal), ..theirs },
        &["unfinished-move: ConfigMap…a move into…Repeat that `keelwright move`"],
    );
}

#[test]
fn an_authority_gets_more_notice_than_other_certificates() {
    let machine = |name, days| {
        object("Machine", name, json!({ "status": { "certificatesExpiryDate": in_days(days) } }))
    };
    let secrets = [("a-ca", 179), ("b-ca", 181), ("a-kubeconfig", -1), ("b-kubeconfig", 31)];
    let expiries = secrets.map(|(name, days)| (Key::new("ns", name), in_days(days))).into();
    finds(
        &Survey { expiries, ..survey([machine("old", 29), machine("young", 31)]) },
        &[
            "expiring-certificate: Machine ns/old…will end…rollout restart",
            "expiring-certificate: Secret ns/a-ca…the same key",
            "expiring-certificate: Secret ns/a-kubeconfig…ended",
        ],
    );
}

#[test]
fn a_pool_is_nearly_full_at_nine_tenths_and_overlaps_across_apis() {
    let pool = object(
        "InClusterIPPool",
        "ten",
        json!({ "spec": { "addresses": ["10.0.0.1-10.0.0.10"], "prefix": 24 } }),
    );
    let with_addresses = |count: u8| {
        let addresses = (1..=count).map(|last| {
            let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "ten" });
            let spec = json!({ "address": format!("10.0.0.{last}"), "poolRef": pool, "claimRef": { "name": last.to_string() } });
            object("IPAddress", &last.to_string(), json!({ "spec": spec }))
        });
        survey(Vec::from_iter(addresses.chain([pool.clone()])))
    };
    finds(&with_addresses(8), &[]);
    finds(&with_addresses(9), &["full-pool: InClusterIPPool ns/ten: 9 of its 10"]);

    let metal3 = |start: &str| {
        let spec =
            json!({ "namePrefix": "m", "prefix": 24, "pools": [{ "start": start, "end": "10.0.0.20" }] });
        object("IPPool", "metal", json!({ "spec": spec }))
    };
    finds(&survey([pool.clone(), metal3("10.0.0.11")]), &[]);
    finds(
        &survey([pool, metal3("10.0.0.10")]),
        &["overlapping-pools: InClusterIPPool ns/ten…IPPool ns/metal, as at 10.0.0.10"],
    );

    let floating = |most: u8| {
        object(
            "OpenStackFloatingIPPool",
            "f",
            json!({ "spec": { "maxIPs": most }, "status": { "claimedIPs": ["a"] } }),
        )
    };
    finds(&survey([floating(1), floating(2)]), &["full-pool: OpenStackFloatingIPPool ns/f: 1 of its 1"]);
}

#[test]
fn a_class_with_an_outdated_version_is_named() {
    let class = |name, is_current| {
        object("ClusterClass", name, json!({ "status": status("RefVersionsUpToDate", is_current, "Any", 0) }))
    };
    finds(
        &survey([class("old", false), class("new", true)]),
        &["outdated-api-version: ClusterClass ns/old…the cause"],
    );
}

#[test]
fn a_resource_is_unclaimed_only_if_every_object_that_could_claim_it_was_read() {
    let marked = vec![("pool".into(), "port 1".into()), ("gone".into(), "port 2".into())];
    let mut all = Survey { marked, ..survey([object("OpenStackFloatingIPPool", "pool", json!({}))]) };
    finds(&all, &["unclaimed-resource: The port 2…identity gone"]);
    all.unread.push(("The openstackservers".into(), "forbidden".into()));
    finds(&all, &["unread: The openstackservers…forbidden"]);
}
