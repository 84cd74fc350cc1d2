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
    let mut fixture = Fixture::running(1);
    let name = fixture.replica("m1").machine.name().to_owned();
    let expiry = fixture.now + days(365);
    fixture.workload().expiries.insert(name, Ok(expiry));
    fixture.control_plane.spec.rollout = parse("before: {certificatesExpiryDays: 30}");
    assert_eq!(fixture.stays(), "");
    let config = fixture.replica("m1").parts.config.clone().unwrap();
    assert_eq!(config.annotation(CERTIFICATES_EXPIRY), Some(expiry.to_string().as_str()));

    fixture.now = expiry - days(30) - SignedDuration::from_mins(1);
    fixture.now = fixture.plan().recheck().unwrap();
    assert_eq!(fixture.now, expiry - days(30));
    fixture.reconcile();
    let up_to_date = replicas::condition(&fixture.replica("m1").machine, "UpToDate").unwrap();
    assert_has(&up_to_date.message, "expire within spec.rollout.before.certificatesExpiryDays");
    assert_eq!(fixture.settle().0, "create m2, m2 joins, delete m1, m2 leads, m1 leaves etcd, m1 is gone");
}

#[test]
fn expiry_replaces_nothing_unasked_or_renewed_by_hand_or_without_end() {
    for (margin, renewed, wait) in
        [(None, false, ""), (Some(30), true, ""), (Some(365), false, "InvalidConfiguration")]
    {
        let mut fixture = Fixture::running(1);
        let now = fixture.now;
        fixture.control_plane.spec.rollout.before.certificates_expiry_days = margin;
        let replica = fixture.replica("m1");
        replica.parts.config.as_mut().unwrap().set_annotation(CERTIFICATES_EXPIRY, now.to_string());
        if renewed {
            replica.machine.set_annotation(CERTIFICATES_EXPIRY, (now + days(365)).to_string());
        }
        assert_eq!(fixture.stays().split(':').next(), Some(wait));
    }
}

#[test]
fn a_certificate_that_cannot_be_read_is_named_and_asked_for_again() {
    let mut fixture = Fixture::running(1);
    let name = fixture.replica("m1").machine.name().to_owned();
    fixture.workload().expiries.insert(name.clone(), Err("no route".into()));
    assert_has(&fixture.stays(), &format!("Machine {name} does not show its certificate: no route"));
    assert_eq!(fixture.time_to_recheck().as_secs(), 30);
}
