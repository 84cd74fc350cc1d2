use k8s_openapi::api::core::v1::Node;

use super::*;
use crate::fake_server::{FakeServer, refusal, sleep_seconds};

async fn watching_two_nodes() -> (FakeServer, Arc<Table>) {
    let server = FakeServer::default();
    ["a", "b"].into_iter().for_each(|name| server.put::<Node>(name, json!({})));
    let table =
        Store::for_management(Arc::new(server.clone())).table(&Resource::of::<Node>(), &Scope::default());
    sleep_seconds(1).await;
    (server, table)
}

fn names(table: &Table) -> Vec<String> {
    let entries = table.cache.lock().read(&Query::All).unwrap().unwrap();
    entries.iter().map(|entry| entry.key.name.clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_broken_watch_resumes_and_only_an_expired_one_lists_again() {
    let cut = ServerError::Unanswered("reset".into());
    for (error, lists) in
        [(cut, 1), (refusal(429, "busy"), 1), (refusal(503, "away"), 1), (refusal(410, "old"), 2)]
    {
        let (server, table) = watching_two_nodes().await;
        server.fail("watch", error.clone());
        server.break_watches(&error);
        server.put::<Node>("c", json!({}));
        if error.is_transient() {
            sleep_seconds(10).await;
        }
        server.recover();
        sleep_seconds(6).await;
        assert_eq!((names(&table).join(" ").as_str(), server.count("list")), ("a b c", lists), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_does_not_resume_on_a_server_whose_etcd_was_restored() {
    let (server, table) = watching_two_nodes().await;
    server.break_watches(&ServerError::Unanswered("reset".into()));
    server.go_back_to(1);
    sleep_seconds(1).await;
    assert_eq!(names(&table), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_was_cut_off_for_long_says_so_and_then_serves_again() {
    let (server, table) = watching_two_nodes().await;
    let cut = ServerError::Unanswered("refused".into());
    server.fail("", cut.clone());
    server.break_watches(&cut);
    sleep_seconds(40).await;
    assert_eq!(table.cache.lock().failure(), Some(&cut));
    server.recover();
    sleep_seconds(6).await;
    assert_eq!(names(&table), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_with_a_selector_sees_our_own_create_at_once_if_it_is_sure_to_match() {
    let metadata = json!({ "name": "a", "resourceVersion": "99", "labels": { "team": "east" } });
    let node = json!({ "metadata": metadata, "spec": { "podCIDR": "x" } });
    for (labels, fields, is_seen) in [
        (Some("team"), None, true),
        (Some("team=east"), Some("spec.podCIDR=x,metadata.name=a"), true),
        (Some("team=west"), None, false),
        (Some("team!=east"), None, false),
        (Some("!team"), None, false),
        (Some("team notin (east,team)"), None, false),
        (None, Some("spec.podCIDR=y"), false),
        (None, Some("spec.podCIDR!=x"), false),
    ] {
        let scope =
            Scope { labels: labels.map(Into::into), fields: fields.map(Into::into), ..Scope::default() };
        let store = Store::for_management(Arc::new(FakeServer::default()));
        let table = store.table(&Resource::of::<Node>(), &scope);
        sleep_seconds(1).await;
        store.record(&Resource::of::<Node>(), node.clone());
        assert_eq!(names(&table).len(), usize::from(is_seen), "{scope:?}");
    }
}
