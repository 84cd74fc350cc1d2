//! The end of the Machines' certificates.

use jiff::SignedDuration;
use keelwright_api::annotations::CERTIFICATES_EXPIRY;
use keelwright_api::replicas;

use super::*;

fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[test]
fn expiry_is_shown_and_a_machine_is_replaced_as_long_before_it_as_configured() {
    let mut scene = Scene::running(1);
    let (name, expiry) = (scene.replica("m1").machine.name().to_owned(), scene.now + days(365));
    scene.workload().expiries.insert(name, Ok(expiry));
    scene.control_plane.spec.rollout = parse("before: {certificatesExpiryDays: 30}");
    assert_eq!(scene.stays(), "");
    let config = scene.replica("m1").parts.config.clone().unwrap();
    assert_eq!(config.annotation(CERTIFICATES_EXPIRY), Some(expiry.to_string().as_str()));

    scene.now = expiry - days(30) - SignedDuration::from_mins(1);
    scene.now = scene.plan().recheck().unwrap();
    assert_eq!(scene.now, expiry - days(30));
    scene.pass();
    let up_to_date = replicas::condition(&scene.replica("m1").machine, "UpToDate").unwrap();
    assert_has(&up_to_date.message, "expire within spec.rollout.before.certificatesExpiryDays");
    assert_eq!(scene.settle().0, "create m2, m2 joins, delete m1, m2 leads, m1 leaves etcd, m1 is gone");
}

#[test]
fn expiry_replaces_nothing_unasked_or_renewed_by_hand_or_without_end() {
    for (margin, renewed, wait) in
        [(None, false, ""), (Some(30), true, ""), (Some(365), false, "InvalidConfiguration")]
    {
        let mut scene = Scene::running(1);
        let now = scene.now;
        scene.control_plane.spec.rollout.before.certificates_expiry_days = margin;
        let replica = scene.replica("m1");
        replica.parts.config.as_mut().unwrap().set_annotation(CERTIFICATES_EXPIRY, now.to_string());
        if renewed {
            replica.machine.set_annotation(CERTIFICATES_EXPIRY, (now + days(365)).to_string());
        }
        assert_eq!(scene.stays().split(':').next(), Some(wait));
    }
}

#[test]
fn a_certificate_that_cannot_be_read_is_named_and_asked_for_again() {
    let mut scene = Scene::running(1);
    let name = scene.replica("m1").machine.name().to_owned();
    scene.workload().expiries.insert(name.clone(), Err("no route".into()));
    assert_has(&scene.stays(), &format!("Machine {name} does not show its certificate: no route"));
    assert_eq!(scene.time_to_recheck().as_secs(), 30);
}
