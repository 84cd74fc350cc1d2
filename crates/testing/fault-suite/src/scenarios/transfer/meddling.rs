//! What others do in the middle of a move. These need no controllers, since they move only Secrets.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, Service};
use keelwright_engine::Clock;
use keelwright_object::ApiObject;
use keelwright_provider_dev::in_memory::World;
use keelwright_transfer::{Error, Move, Outcome, Progress, Report, Session, Subject};
use serde_json::json;

use crate::Lab;
use crate::lab::NAMESPACE;

fn secret(name: &str) -> String {
    let labels = "{clusterctl.cluster.x-k8s.io/move: ''}";
    format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, labels: {labels}, finalizers: [example.test/guard]}}, data: {{old: YQ==}}}}"
    )
}

/// Simulated servers answer at once, so this needs no runtime and can be called from within a move.
fn finish<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return outcome;
        }
    }
}

fn moving<'a>(source: &'a Lab, session: &'a Session) -> Move<'a> {
    Move { source: &source.server, subject: Subject { namespace: NAMESPACE.into(), cluster: None }, session }
}

/// Moves the Secrets `a` and `b`, and calls `meddle` with both sides when the move first comes to `step`.
fn move_despite(
    step: &'static str,
    meddle: fn(&Lab, &Lab) -> Result<()>,
) -> Result<(Result<Report, Error>, Lab, Lab)> {
    let source = Lab::new("source", World::detached(Clock::System), Clock::System)?;
    let target = source.fresh("target")?;
    source.create(&secret("a")).and(source.create(&secret("b")))?;
    let (sides, has_meddled) = ((source.clone(), target.clone()), AtomicBool::new(false));
    let session = Session::new(Duration::ZERO, move |progress| {
        if matches!(progress, Progress::Step { name, .. } if name == step)
            && !has_meddled.swap(true, Ordering::Relaxed)
        {
            meddle(&sides.0, &sides.1).unwrap();
        }
    })?;
    let outcome = finish(moving(&source, &session).run(&target.server));
    Ok((outcome, source, target))
}

fn force_out(lab: &Lab, name: &str) -> Result<()> {
    lab.patch::<Secret>(name, json!({ "metadata": { "finalizers": null } }))?;
    lab.delete::<Secret>(name)
}

fn names(lab: &Lab) -> Vec<String> {
    lab.objects()
        .iter()
        .filter(|object| object.namespace() == NAMESPACE)
        .map(|object| object.name().to_owned())
        .collect()
}

#[test]
fn what_changes_in_the_source_after_it_was_copied_is_copied_again() -> Result<()> {
    let (outcome, source, target) = move_despite("Verifying the target", |source, _| {
        source.patch::<Secret>("a", json!({ "data": { "old": null, "new": "Yg==" } }))?;
        force_out(source, "b").and(source.create(&secret("c")))
    })?;
    outcome?;
    ensure!(names(&source).is_empty() && names(&target) == ["a", "c"], "{:?}", target.objects());
    ensure!(json!(target.get::<Secret>("a")?.data) == json!({ "new": "Yg==" }));
    Ok(())
}

#[test]
fn an_edit_that_reaches_the_source_after_its_last_copy_goes_along() -> Result<()> {
    for step in ["Committing", "Cleaning up the source"] {
        let (outcome, source, target) = move_despite(step, |source, _| {
            source.annotate::<Secret>("b", "team", "east")?;
            source.patch::<Secret>("a", json!({ "data": { "old": null, "new": "Yg==" } }))
        })?;
        outcome?;
        ensure!(target.get::<Secret>("b")?.annotation("team") == Some("east"), "{step}");
        ensure!(json!(target.get::<Secret>("a")?.data) == json!({ "new": "Yg==" }), "{step}");
        ensure!(names(&source).is_empty(), "{step}");
    }
    Ok(())
}

/// A ConfigMap gets no mark, so only the precondition of its deletion can show the edit.
#[test]
fn an_edit_just_before_the_deletion_goes_along() -> Result<()> {
    let source = Lab::new("source", World::detached(Clock::System), Clock::System)?;
    let target = source.fresh("target")?;
    source.create(
        &secret("a").replace("Secret", "ConfigMap").replace(", finalizers: [example.test/guard]", ""),
    )?;
    let edited = source.clone();
    let session = Session::new(Duration::ZERO, move |progress| {
        if matches!(progress, Progress::Step { name: "Cleaning up the source", done: 0, .. }) {
            edited.patch::<ConfigMap>("a", json!({ "data": { "old": "edited" } })).unwrap();
        }
    })?;
    finish(moving(&source, &session).run(&target.server))?;
    ensure!(
        names(&source).is_empty() && json!(target.get::<ConfigMap>("a")?.data) == json!({ "old": "edited" })
    );
    Ok(())
}

#[test]
fn a_built_in_object_that_a_moved_object_owns_is_not_collected_with_it() -> Result<()> {
    let source = Lab::new("source", World::detached(Clock::System), Clock::System)?;
    source.create(&secret("a"))?;
    let owner =
        json!({ "apiVersion": "v1", "kind": "Secret", "name": "a", "uid": source.get::<Secret>("a")?.uid() });
    let metadata = json!({ "name": "endpoint", "ownerReferences": [owner] });
    for kind in ["Service", "Pod"] {
        source.create(&json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata }).to_string())?;
    }
    let report =
        finish(moving(&source, &Session::new(Duration::ZERO, |_| {})?).run(&source.fresh("target")?.server))?;
    ensure!(report.left_behind.iter().any(|left| left.object.name == "endpoint"), "{report:?}");
    source.get::<Service>("endpoint").and(source.get::<Pod>("endpoint")).map(drop)
}

#[test]
fn a_copy_that_is_lost_before_the_commit_is_made_again() -> Result<()> {
    let (outcome, _, target) = move_despite("Verifying the target", |_, target| force_out(target, "a"))?;
    outcome?;
    ensure!(names(&target) == ["a", "b"]);
    Ok(())
}

#[test]
fn a_run_that_another_has_overtaken_stops_without_touching_the_target() -> Result<()> {
    for step in ["Pausing the source", "Copying", "Verifying the target", "Cleaning up the source"] {
        let (outcome, source, target) = move_despite(step, |source, target| {
            finish(moving(source, &Session::new(Duration::ZERO, |_| {})?).run(&target.server))?;
            target.patch::<Secret>("a", json!({ "data": { "old": "Yg==" } }))
        })?;
        ensure!(matches!(outcome, Err(Error::Superseded)), "{step}: {outcome:?}");
        ensure!(names(&source).is_empty() && names(&target) == ["a", "b"], "{step}");
        ensure!(json!(target.get::<Secret>("a")?.data) == json!({ "old": "Yg==" }), "{step}");
    }
    Ok(())
}

#[test]
fn an_abort_without_the_target_frees_the_source_and_a_later_one_removes_the_copies() -> Result<()> {
    let (outcome, source, target) = move_despite("Verifying the target", |source, _| {
        Ok(finish(moving(source, &Session::new(Duration::ZERO, |_| {})?).abort(None)).map(drop)?)
    })?;
    ensure!(matches!(outcome, Err(Error::Superseded)), "{outcome:?}");
    ensure!(names(&source) == ["a", "b"] && names(&target) == ["a", "b"]);

    let session = Session::new(Duration::ZERO, |_| {})?;
    let refusal = finish(moving(&source, &session).run(&target.server)).unwrap_err().to_string();
    ensure!(refusal.contains("in the target") && refusal.contains("--abort"), "{refusal}");
    ensure!(finish(moving(&source, &session).abort(Some(&target.server)))?.outcome == Outcome::Aborted);
    ensure!(names(&source) == ["a", "b"] && names(&target).is_empty());
    Ok(())
}

#[test]
fn a_copy_has_no_finalizer_until_an_abort_is_sure_to_find_it() -> Result<()> {
    let (outcome, _, target) = move_despite("Restoring finalizers and field ownership", |source, _| {
        Ok(finish(moving(source, &Session::new(Duration::ZERO, |_| {})?).abort(None)).map(drop)?)
    })?;
    ensure!(matches!(outcome, Err(Error::Superseded)), "{outcome:?}");
    ensure!(target.get::<Secret>("a")?.metadata.finalizers.is_none());
    Ok(())
}
