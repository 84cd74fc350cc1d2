//! Unconfirmed creates, and volumes that bear a server's mark.

use super::*;
use crate::client::CloudError;
use crate::plan::RequestHistory;
use crate::testing::{after_sending, answered, plan_after};

/// The reconcile that follows `last`, by a process that has this `history`.
fn next(last: &ServerPlan, history: RequestHistory, observed: Observed, seconds: i64) -> ServerPlan {
    let object = last.outcome();
    let context = Context::new(&object, None, NOW + SignedDuration::from_secs(seconds));
    let observed = Observed {
        servers: observed.servers.without_copies(&object),
        volumes: observed.volumes.without_copies(&object),
        ..observed
    };
    let mut plan = plan_after(&object, &context, history);
    ServerController::plan(&object, &observed, &context, &mut plan);
    plan
}

fn after_restart(last: &ServerPlan, observed: Observed, seconds: i64) -> ServerPlan {
    next(last, RequestHistory::default(), observed, seconds)
}

fn then_deleted(mut plan: ServerPlan) -> ServerPlan {
    plan.object.metadata.deletion_timestamp = Some(Time(NOW));
    plan
}

#[test]
fn a_create_that_was_not_refused_is_not_repeated_for_two_minutes_whoever_plans_next() {
    let first = reconcile(&mut server(json!({})), &with_port());
    let failed = |error| after_sending(&first, Some(&error));
    for history in [
        failed(answered(Service::Compute, 500)),
        failed(answered(Service::Compute, 502)),
        failed(CloudError::Interrupted(Service::Compute, "reset".into())),
        failed(CloudError::Unanswered(Service::Compute)),
        // Accepted, and not listed yet.
        after_sending(&first, None),
        // After a crash or a move.
        RequestHistory::default(),
    ] {
        let waiting = next(&first, history, with_port(), 1);
        assert_eq!((steps(&waiting).len(), reasons(&waiting)), (0, vec!["RequestInDoubt"]));
        assert!(waiting.waits()[0].message.contains("create the server") && waiting.recheck().is_some());
        assert_eq!(steps(&after_restart(&waiting, with_port(), 120)), [""; 0]);
        assert_eq!(steps(&after_restart(&waiting, with_port(), 121)), ["create server a"]);
        let landed = after_restart(&waiting, with_server("s", "ACTIVE"), 2);
        assert_eq!((steps(&landed).len(), reasons(&landed).len()), (0, 0));
    }
}

#[test]
fn a_create_that_was_refused_or_never_sent_can_be_repeated() {
    let first = reconcile(&mut server(json!({})), &with_port());
    for history in [
        after_sending(&first, Some(&answered(Service::Compute, 400))),
        after_sending(&first, Some(&CloudError::Unreachable(Service::Compute, "refused".into()))),
        // An earlier step failed.
        first.history.clone(),
    ] {
        assert_eq!(requests(&next(&first, history, with_port(), 60)), requests(&first));
    }
}

#[test]
fn deletion_keeps_the_ports_until_an_unconfirmed_server_has_appeared_or_cannot_any_more() {
    let first = then_deleted(reconcile(&mut server(json!({})), &with_port()));
    let waiting = after_restart(&first, with_port(), 0);
    assert_eq!((steps(&waiting).len(), reasons(&waiting)), (0, vec!["RequestInDoubt"]));
    assert_eq!(steps(&after_restart(&waiting, with_server("s", "BUILD"), 200)), ["delete server s"]);
    assert_eq!(steps(&after_restart(&waiting, with_port(), 299)), [""; 0]);
    let given_up = after_restart(&waiting, with_port(), 300);
    assert_eq!(steps(&given_up), ["delete port p"]);
    assert!(after_restart(&given_up, blank(), 301).releases());
}

#[test]
fn a_volume_from_a_backup_is_kept_and_one_from_a_late_create_is_deleted() {
    let first = reconcile(&mut server(json!({ "rootVolume": { "sizeGiB": 1 } })), &with_port());
    let second = after_restart(&after_restart(&first, with_port(), 0), with_port(), 120);
    let made_by = |plan: &ServerPlan, id: &str| {
        let metadata = body(plan, 0)["volume"]["metadata"].take();
        ("root", json!({ "id": id, "status": "available", "metadata": metadata }))
    };
    let [ours, copy, late] = [made_by(&second, "ours"), made_by(&second, "copy"), made_by(&first, "late")];
    let running = |volumes: &[&(&str, Value)]| {
        let volumes: Vec<_> = volumes.iter().copied().cloned().collect();
        Observed { volumes: owned("me", &volumes), ..with_server("s", "ACTIVE") }
    };
    let settled = after_restart(&second, running(&[&ours]), 130);

    let crowded = after_restart(&settled, running(&[&ours, &copy, &late]), 140);
    assert_eq!(steps(&crowded), ["delete volume late"]);
    assert_eq!(crowded.copies, ["volume copy"]);

    // The copy is first seen when Nova has deleted the original with the server.
    let deleting = after_restart(&then_deleted(settled), running(&[&ours]), 1000);
    let only_copy = |observed| Observed { volumes: running(&[&copy]).volumes, ..observed };
    let bare = after_restart(&deleting, only_copy(with_port()), 1001);
    assert_eq!(steps(&bare), ["delete port p"]);
    let last = after_restart(&bare, only_copy(blank()), 1002);
    assert!(last.releases() && steps(&last).is_empty());
}

#[test]
fn a_volume_that_cinder_restored_is_not_ours_even_where_none_was_recorded() {
    let object = deleted(server(json!({ "rootVolume": { "sizeGiB": 1 } })));
    let restored = json!({ "id": "v", "status": "available", "metadata": { "src_backup_id": "b" } });
    let observed =
        Observed { volumes: owned("me", &[("root", restored)]).without_copies(&object), ..blank() };
    let plan = reconcile(&mut object.clone(), &observed);
    assert!(plan.releases() && steps(&plan).is_empty());
}
