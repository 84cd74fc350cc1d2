use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::record::judge;
use super::recorder::Observed;
use super::*;
use crate::{Context, Controller};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The Cluster `ours`, created at second 100, with a claim by the Cluster of that UID.
fn cluster(claim: Option<(&str, u64, State)>) -> Cluster {
    let mut cluster = Cluster::new("c", Default::default());
    if let Some((uid, term, state)) = claim {
        cluster.metadata.uid = Some(uid.into());
        Claim::store(&mut cluster, term, state);
    }
    (cluster.metadata.uid, cluster.metadata.creation_timestamp) = (Some("ours".into()), Some(Time(at(100))));
    cluster
}

fn record(uid: &str, term: u64, created: i64) -> Record {
    let (management_cluster, since) = ("there".into(), "noon".into());
    Record { format: 1, uid: uid.into(), created: Some(at(created)), term, management_cluster, since }
}

fn stored(data: &[(&str, &str)]) -> ConfigMap {
    let data = data.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    ConfigMap { data: Some(data), ..ConfigMap::default() }
}

fn after_a_reconcile(cluster: &Cluster, record: Option<Record>) -> Cluster {
    let observed = record.map(|record| Observed {
        stored: Some(ConfigMap { data: Some(record.data()), ..ConfigMap::default() }),
        management_cluster: String::new(),
    });
    Recorder::plan(cluster, &observed, &Context::new(cluster, None, at(0))).object
}

#[test]
fn the_latest_copy_of_a_cluster_is_its_manager() {
    let write = |term| Verdict::Write { term };
    let here = || Some(("ours", 2, State::Here));
    let newer = Record { format: 2, ..record("theirs", 0, 0) };
    for (case, claim, record, verdict) in [
        ("a new cluster", None, None, write(1)),
        (
            "a crash before the claim was stored",
            None,
            Some(record("ours", 1, 100)),
            Verdict::Ours { term: 1 },
        ),
        ("at rest", here(), Some(record("ours", 2, 100)), Verdict::Ours { term: 2 }),
        ("a deleted record", here(), None, write(2)),
        ("a record from an etcd snapshot", here(), Some(record("theirs", 1, 0)), write(2)),
        ("a takeover", here(), Some(record("theirs", 3, 0)), Verdict::Theirs),
        ("two that claimed at once", here(), Some(record("theirs", 2, 0)), Verdict::Theirs),
        (
            "a copy, on a slow clock",
            Some(("theirs", 2, State::Here)),
            Some(record("theirs", 2, 900)),
            write(3),
        ),
        (
            "a backup from before a move",
            Some(("first", 1, State::Here)),
            Some(record("theirs", 2, 50)),
            write(3),
        ),
        ("a backup without a claim", None, Some(record("theirs", 1, 100)), write(2)),
        ("an original that was upgraded late", None, Some(record("theirs", 1, 101)), Verdict::Theirs),
        ("a newer format", None, Some(newer.clone()), Verdict::Theirs),
        ("the user's word", Some(("ours", 3, State::TakingOver)), Some(newer), write(4)),
    ] {
        assert_eq!(judge(&cluster(claim), record.as_ref()), verdict, "{case}");
    }
}

#[test]
fn a_superseded_cluster_stays_paused_until_it_is_taken_back() {
    let mut stopped =
        after_a_reconcile(&cluster(Some(("ours", 1, State::Here))), Some(record("theirs", 2, 200)));
    assert_eq!(stopped.spec.paused, Some(true));
    stopped.spec.paused = Some(false);
    let mut stopped = after_a_reconcile(&stopped, None);
    assert!(stopped.spec.paused == Some(true) && Superseded::of(&stopped).is_some());

    stopped.set_annotation(TAKE_OVER, "true");
    let back = after_a_reconcile(&stopped, None);
    assert_eq!((back.spec.paused, back.annotation(TAKE_OVER), Superseded::of(&back)), (None, None, None));
}

#[test]
fn the_first_format_stays_readable_and_a_damaged_record_counts_as_none() {
    let first = stored(&[
        ("format", "1"),
        ("clusterUID", "theirs"),
        ("clusterCreated", "1970-01-01T00:03:20Z"),
        ("term", "2"),
        ("managementCluster", "there"),
        ("since", "no\non"),
    ]);
    assert_eq!(Record::parse(&first), Some(record("theirs", 2, 200)));
    assert_eq!(Record::parse(&stored(&[("format", "1")])), None);
    assert!(Record::parse(&stored(&[("format", "2")])).is_some());

    let mut superseded = cluster(None);
    let claim = r#"{"format":1,"uid":"ours","term":2,"state":"Elsewhere","managementCluster":"there","since":"noon"}"#;
    superseded.set_annotation(SUPERSEDED, claim);
    assert!(Superseded::of(&superseded).unwrap().problem.contains("over at noon"));
    superseded.metadata.uid = Some("a copy".into());
    assert_eq!(Superseded::of(&superseded), None);
}
