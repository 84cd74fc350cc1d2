//! What cannot be compared with a real server. The plane tier compares the rest.

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::json;

use super::storage::HISTORY;
use super::*;

fn server() -> MemoryServer {
    MemoryServer::new("test", Clock::simulated(Timestamp::UNIX_EPOCH))
}

fn widgets() -> Resource {
    Resource::named("example.com/v1", "Widget")
}

fn key(name: &str) -> Key {
    Key::new("ns", name)
}

fn create(server: &MemoryServer, name: &str, owners: &[&Value]) -> Value {
    let owners: Vec<_> = owners.iter().map(|owner| json!({ "uid": owner["metadata"]["uid"] })).collect();
    let object = json!({ "metadata": { "namespace": "ns", "name": name, "ownerReferences": owners } });
    server.create_now(&widgets(), &object).unwrap()
}

fn delete(server: &MemoryServer, name: &str) {
    server.delete_now(&widgets(), &key(name), &Preconditions::default()).unwrap();
}

fn names(server: &MemoryServer) -> Vec<String> {
    server.dump().iter().map(|(_, object)| json::key(object).name).collect()
}

async fn first_change(server: &MemoryServer, since: u64) -> Option<Result<WatchEvent, ServerError>> {
    let mut changes = server.watch(&widgets(), &Scope::default(), &since.to_string()).await.unwrap();
    changes.next().now_or_never().flatten()
}

#[tokio::test(start_paused = true)]
async fn the_same_requests_give_the_same_objects() {
    let run = || {
        let server = server();
        let owner = create(&server, "b", &[]);
        create(&server, "a", &[&owner]);
        server.dump()
    };
    assert_eq!(run(), run());
    assert_eq!(run()[0].1["metadata"]["creationTimestamp"], "1970-01-01T00:00:00Z");
}

#[tokio::test]
async fn a_watch_outside_the_history_is_told_to_list_again() {
    let server = server();
    let start = server.version();
    (0..HISTORY).for_each(|index| drop(create(&server, &format!("w{index}"), &[])));
    assert!(matches!(first_change(&server, start).await, Some(Ok(WatchEvent::Applied(_)))));

    create(&server, "one-more", &[]);
    for since in [start, server.version() + 1] {
        assert!(matches!(
            first_change(&server, since).await,
            Some(Err(ServerError::Refused { code: 410, .. }))
        ));
    }

    server.compact();
    assert!(matches!(first_change(&server, server.version() - 1).await, Some(Err(_))));
    assert!(first_change(&server, server.version()).await.is_none());
}

#[tokio::test]
async fn a_waiting_watch_wakes_for_a_change() {
    let server = server();
    let mut changes = server.watch(&widgets(), &Scope::default(), "").await.unwrap();
    let (change, created) = tokio::join!(biased; changes.next(), async { create(&server, "a", &[]) });
    assert!(matches!(change, Some(Ok(WatchEvent::Applied(object))) if object == created));
}

#[tokio::test]
async fn the_collector_deletes_down_the_chain_and_spares_what_has_another_owner() {
    let server = server().with_garbage_collector();
    let (root, other) = (create(&server, "root", &[]), create(&server, "other", &[]));
    let child = create(&server, "child", &[&root]);
    create(&server, "grandchild", &[&child]);
    create(&server, "shared", &[&root, &other]);

    delete(&server, "root");
    assert_eq!(names(&server), ["other", "shared"]);
    let shared = server.get_now(&widgets(), &key("shared")).unwrap();
    assert_eq!(collector::owners(&shared), [json!({ "uid": other["metadata"]["uid"] })]);

    create(&server, "born-with-a-stale-owner", &[&root]);
    assert_eq!(names(&server), ["other", "shared"]);
}

#[tokio::test]
async fn orphans_outlive_their_owner() {
    let server = server().with_garbage_collector();
    create(&server, "child", &[&create(&server, "root", &[])]);
    server.delete_with(&widgets(), &key("root"), &Deletion { orphan: true, ..Deletion::default() }).unwrap();
    assert_eq!(names(&server), ["child"]);
}

#[tokio::test]
async fn admission_defaults_and_refuses_and_may_read() {
    let plain = server();
    let server = plain.clone().with_admission(move |resource, _, new| {
        new.ok_or("it is protected")?["spec"] = json!({ "others": plain.objects(resource).len() });
        Ok(())
    });
    assert_eq!(create(&server, "a", &[])["spec"]["others"], 0);
    let refusal = server.delete_now(&widgets(), &key("a"), &Preconditions::default()).unwrap_err();
    assert_eq!(refusal.to_string(), r#"Widget.example.com "a" is invalid: it is protected"#);
}

#[tokio::test]
async fn a_body_of_any_shape_is_refused_or_stored() {
    let server = server();
    let stored = create(&server, "a", &[]);
    for body in [json!(1), json!([]), json!({ "metadata": 1 }), json!({ "metadata": { "labels": [1] } })] {
        assert_eq!(server.create_now(&widgets(), &body).unwrap_err().code, 400);
        assert_eq!(server.patch_now(&widgets(), &key("a"), Part::Main, &body).unwrap_err().code, 400);
    }
    assert_eq!(server.objects(&widgets()), [stored]);
}
