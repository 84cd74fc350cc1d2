use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use keelwright_object::{Key, Object, Resource};
use serde_json::{Value, json};

use crate::Survey;
use crate::survey::{FirstRead, Unread};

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
    let earlier = FirstRead {
        interval: Duration::from_secs(5),
        generations: [("restless".into(), 100), ("edited".into(), 100)].into(),
    };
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
        survey(addresses.chain([pool.clone()]).collect::<Vec<_>>())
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
    all.unread.push(Unread { plural: Some("openstackservers".into()), cause: "forbidden".into() });
    finds(&all, &["unread: The openstackservers…forbidden"]);
}

fn condition(type_: &str, holds: bool, reason: &str, minutes: i64) -> Value {
    status(type_, holds, reason, minutes)["conditions"][0].take()
}

/// The Cluster `c`, with a control plane of the same name.
fn cluster(initialized_minutes_ago: i64, other: Value) -> Object {
    let conditions =
        json!([condition("ControlPlaneInitialized", true, "Initialized", initialized_minutes_ago), other]);
    let reference = json!({ "apiGroup": "cluster.x-k8s.io", "kind": "ControlPlane", "name": "c" });
    object(
        "Cluster",
        "c",
        json!({ "spec": { "controlPlaneRef": reference }, "status": { "conditions": conditions } }),
    )
}

fn member(name: &str, mut status: Value, conditions: Value) -> Object {
    status["conditions"] = conditions;
    let metadata = json!({ "labels": { "cluster.x-k8s.io/control-plane": "" } });
    let host = json!({ "apiGroup": "cluster.x-k8s.io", "kind": "Host", "name": name });
    let spec = json!({ "clusterName": "c", "infrastructureRef": host });
    object("Machine", name, json!({ "metadata": metadata, "spec": spec, "status": status }))
}

#[test]
fn a_cluster_is_unavailable_at_once_if_it_has_worked_and_otherwise_when_it_is_overdue() {
    let down = |initialized, since| {
        survey([cluster(initialized, condition("ControlPlaneAvailable", false, "Any", since))])
    };
    finds(&down(1, 0), &["unavailable-cluster: Cluster ns/c: Its control plane is not available: the cause"]);
    finds(&down(4, 9), &[]);
    finds(&down(6, 9), &["unavailable-cluster"]);
}

#[test]
fn the_remedy_for_an_outage_follows_its_cause() {
    let with = |control_plane: Value| {
        let down = cluster(9, condition("RemoteConnectionProbe", false, "Any", 0));
        survey([down, object("ControlPlane", "c", control_plane)])
    };
    finds(&with(json!({})), &["unavailable-cluster…Start the control plane hosts"]);
    let deleted = json!({ "metadata": { "deletionTimestamp": Survey::default().now } });
    let remedies = |all: &Survey| crate::clusters::unavailable(all).remove(0).remedy;
    assert!(remedies(&with(deleted)).contains("is being deleted, which cannot be taken back"));
    let lost = json!({ "status": status("Waiting", true, "ControlPlaneLost", 0) });
    assert!(remedies(&with(lost)).starts_with("the cause"));
}

#[test]
fn a_failed_replacement_that_runs_may_go_and_the_only_member_may_not() {
    let joined = |name, is_healthy| {
        let etcd = condition("EtcdMemberHealthy", is_healthy, "NotHealthy", 2);
        member(
            name,
            json!({ "nodeRef": { "name": name } }),
            json!([condition("NodeReady", true, "NodeReady", 9), etcd]),
        )
    };
    let all = [cluster(9, Value::Null), joined("new", false), joined("old", true)];
    finds(&survey(all[..2].to_vec()), &["unhealthy-machine: Machine ns/new…Keep the Machine"]);
    finds(&survey(all), &["unhealthy-machine: Machine ns/new…kubectl delete machine"]);
}

#[test]
fn a_host_that_never_becomes_ready_is_found_after_ten_minutes() {
    let starting = |name, minutes| {
        let data = condition("BootstrapConfigReady", true, "Ready", minutes);
        member(name, json!({}), json!([data, condition("InfrastructureReady", false, "NotReady", 20)]))
    };
    let all = [cluster(0, Value::Null), starting("late", 11), starting("new", 9)];
    finds(&survey(all), &["failed-bootstrap: Machine ns/late…has not become ready"]);
}

#[test]
fn a_lost_quorum_is_named_and_no_member_is_to_be_deleted() {
    let joined = |name, is_ready: bool| {
        let reason = if is_ready { "NodeReady" } else { "NodeDeleted" };
        member(
            name,
            json!({ "nodeRef": { "name": name } }),
            json!([condition("NodeReady", is_ready, reason, 0)]),
        )
    };
    let with_etcd = |reason| {
        let control_plane =
            object("ControlPlane", "c", json!({ "status": status("EtcdClusterHealthy", false, reason, 0) }));
        let cluster = cluster(9, condition("RemoteConnectionProbe", reason != "QuorumLost", "Any", 0));
        survey([cluster, control_plane, joined("a", true), joined("b", true), joined("c", false)])
    };
    finds(&with_etcd("NotHealthy"), &["unhealthy-machine: Machine ns/c…kubectl delete machine"]);
    finds(
        &with_etcd("QuorumLost"),
        &[
            "lost-quorum: Cluster ns/c: the cause…Keep every",
            "unhealthy-machine: Machine ns/c…Keep the Machine",
        ],
    );
}

#[test]
fn a_bootstrap_has_failed_when_its_provider_says_so_or_no_node_comes() {
    let host = |name, reason| {
        object("Host", name, json!({ "status": status("BootstrapCompleted", false, reason, 0) }))
    };
    let running = |name, minutes| {
        member(name, json!({}), json!([condition("InfrastructureReady", true, "Ready", minutes)]))
    };
    let all = [
        cluster(0, Value::Null),
        running("failed", 0),
        host("failed", "Failed"),
        running("busy", 9),
        host("busy", "Running"),
        running("silent", 11),
    ];
    finds(
        &survey(all),
        &[
            "failed-bootstrap: Machine ns/failed: Host ns/failed…the cause",
            "failed-bootstrap: Machine ns/silent…no Node",
        ],
    );
}

#[test]
fn an_object_that_cannot_be_read_is_found_at_once() {
    let damaged = object("Machine", "m", json!({ "status": status("Waiting", true, "NotesUnreadable", 0) }));
    finds(&survey([damaged]), &["long-wait: Machine ns/m"]);
}
