//! Each check is a function from the survey to what it finds.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use keelwright_api::annotations::DELETE_FOR_MOVE;
use keelwright_api::cluster::{ClusterClass, Machine};
use keelwright_api::condition_types::{DELETING, PAUSED, WAITING};
use keelwright_api::openstack::OpenStackFloatingIPPool;
use keelwright_contract::secrets::{Purpose, cluster_of_kubeconfig};
use keelwright_engine::{Reason, reasons, state};
use keelwright_object::{ApiObject, Object};

use crate::conditions::{conditions, true_condition};
use crate::finding::{Found, about};
use crate::survey::FirstRead;
use crate::{Finding, Survey, clusters, machines, nodes};

/// Longer than a drain or a boot usually takes.
const LONG_WAIT: SignedDuration = SignedDuration::from_mins(30);
const LEAF_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Replacing an authority means replacing every machine.
const AUTHORITY_NOTICE: SignedDuration = SignedDuration::from_hours(180 * 24);
/// So many changes to one spec between the two reads suggest a loop.
const LOOP_THRESHOLD: i64 = 5;
/// The reasons of waits that only a person can end.
const UNREADABLE: [Reason; 2] = [reasons::MALFORMED, reasons::NOTES_UNREADABLE];

/// Each check's name and function.
#[expect(clippy::type_complexity, reason = "a name for the pair would say no more")]
pub const CHECKS: [(&str, fn(&Survey) -> Vec<Found>); 18] = [
    ("managed-elsewhere", clusters::managed_elsewhere),
    ("lost-quorum", clusters::lost_quorums),
    ("missing-part", clusters::missing_parts),
    ("missing-key-pair", clusters::missing_key_pairs),
    ("class-not-applied", clusters::classes_not_applied),
    ("unavailable-cluster", clusters::unavailable),
    ("failed-bootstrap", machines::failed_bootstraps),
    ("unhealthy-machine", machines::unhealthy),
    ("node-without-machine", nodes::without_machines),
    ("stuck-deletion", stuck_deletions),
    ("long-wait", long_waits),
    ("loop", loops),
    ("unfinished-move", unfinished_moves),
    ("expiring-certificate", expiring_certificates),
    ("full-pool", full_pools),
    ("overlapping-pools", overlapping_pools),
    ("outdated-api-version", outdated_versions),
    ("unclaimed-resource", unclaimed_resources),
];

impl Survey {
    pub fn findings(&self) -> Vec<Finding> {
        let unread = self.unread.iter().map(|unread| Finding {
            check: "unread",
            subject: unread.subject(),
            problem: format!("Could not be read: {}", unread.cause),
            remedy: "Put that right, and run this again".into(),
        });
        let found =
            CHECKS.iter().flat_map(|(name, check)| check(self).into_iter().map(|found| found.of_check(name)));
        unread.chain(found).collect()
    }
}

/// Leaves out each one that owns another of them: it only waits for that.
fn deepest<'a>(objects: impl Iterator<Item = &'a Object>) -> impl Iterator<Item = &'a Object> {
    let objects: Vec<_> = objects.collect();
    let owners = objects.iter().flat_map(|object| object.metadata.owner_references.iter().flatten());
    let owners: BTreeSet<_> = owners.map(|owner| owner.uid.as_str()).collect();
    objects.into_iter().filter(move |object| !owners.contains(object.uid()))
}

fn stuck_deletions(survey: &Survey) -> Vec<Found> {
    let since = |object: &Object| object.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    let stuck = survey
        .objects
        .iter()
        .filter(|object| survey.has_lasted(object.metadata.deletion_timestamp.as_ref(), LONG_WAIT));
    let describe = |object: &Object| {
        let finalizers = object.metadata.finalizers.clone().unwrap_or_default().join(", ");
        let problem = format!(
            "Its deletion began at {}, and is held by {finalizers}",
            since(object).unwrap_or_default()
        );
        let mut reports =
            [PAUSED, WAITING, DELETING].into_iter().filter_map(|type_| true_condition(object, type_));
        match reports.find(|report| !report.message.is_empty() || report.type_ == PAUSED) {
            Some(paused) if paused.type_ == PAUSED && survey.is_superseded(object) => about(
                object,
                problem + ". Another management cluster has its Cluster",
                "Follow the remedy of that Cluster's finding managed-elsewhere",
            ),
            Some(paused) if paused.type_ == PAUSED => {
                about(object, problem + ". It is paused", "Resume it, or its Cluster")
            }
            Some(report) => about(
                object,
                format!("{problem}: {}", report.message),
                "Remove that blocker, and it ends by itself",
            ),
            None => about(
                object,
                problem,
                "Start that finalizer's controller. Removing a finalizer by hand leaves behind what it guards",
            ),
        }
    };
    deepest(stuck).map(describe).collect()
}

fn long_waits(survey: &Survey) -> Vec<Found> {
    let long_wait = |object: &Object| {
        let wait =
            true_condition(object, WAITING).filter(|wait| wait.reason != reasons::WRITE_LOOP.as_str())?;
        let since = wait.last_transition_time.as_ref()?.0;
        let is_due = UNREADABLE.iter().any(|reason| wait.reason == reason.as_str())
            || survey.has_lasted(wait.last_transition_time.as_ref(), LONG_WAIT);
        let counts = is_due && !object.is_deleting() && true_condition(object, PAUSED).is_none();
        counts.then(|| format!("It has waited since {since}: {}", wait.message))
    };
    let waiting = deepest(survey.objects.iter().filter(|object| long_wait(object).is_some()));
    waiting
        .filter_map(|object| {
            Some(about(object, long_wait(object)?, "Remove that blocker, and it goes on by itself"))
        })
        .collect()
}

/// Our controllers report their loops. Anyone else's show in the generation.
fn loops(survey: &Survey) -> Vec<Found> {
    let FirstRead { interval, generations } = &survey.earlier;
    let keeps_changing = |object: &Object| {
        let changes = object.metadata.generation? - generations.get(object.uid())?;
        let writers =
            object.metadata.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
        let last = writers.max_by_key(|entry| entry.time.as_ref()).and_then(|entry| entry.manager.as_deref());
        let by = last.map(|name| format!(", last by the field manager \"{name}\"")).unwrap_or_default();
        (changes >= LOOP_THRESHOLD)
            .then(|| format!("Its spec changed {changes} times in {} s{by}", interval.as_secs()))
    };
    let remedy = "Let only one writer set that field. If it is made from a ClusterClass, name its template at the provider's current API version";
    let looping = |object: &Object| {
        let reported = conditions(object).find(|condition| condition.reason == reasons::WRITE_LOOP.as_str());
        Some(about(object, reported.map(|report| report.message).or_else(|| keeps_changing(object))?, remedy))
    };
    survey.objects.iter().filter_map(looping).collect()
}

fn unfinished_moves(survey: &Survey) -> Vec<Found> {
    if let Some(journal) = &survey.journal {
        let situation = keelwright_transfer::situation(journal);
        let (problem, remedy) =
            situation.split_once(". ").unwrap_or((&situation, "Use the release that wrote it"));
        return vec![about(journal, format!("It says that {problem}"), remedy)];
    }
    let remedy = "Do not resume it here. Check that the target has all of its cluster, and then delete it here and remove its finalizers";
    let marked = survey.objects.iter().filter(|object| object.annotation(DELETE_FOR_MOVE).is_some());
    marked
        .map(|object| {
            about(object, "A `clusterctl move` has copied it, and has not finished deleting it", remedy)
        })
        .collect()
}

fn expiring_certificates(survey: &Survey) -> Vec<Found> {
    let ending = |what: &str, expiry: Timestamp, notice| {
        let verb = if expiry < survey.now { "ended" } else { "will end" };
        (expiry.duration_since(survey.now) < notice).then(|| format!("Its {what} {verb} at {expiry}"))
    };
    let of_machines = survey.objects.iter().filter(|object| object.resource.is::<Machine>()).filter_map(|machine| {
        let problem = ending("certificates", machine.field("/status/certificatesExpiryDate")?, LEAF_NOTICE)?;
        Some(about(machine, problem, "Replace it: `keelwright rollout restart` its control plane, and set spec.rollout.before.certificatesExpiryDays there"))
    });
    let of_secrets = survey.expiries.iter().filter_map(|(key, expiry)| {
        let (notice, remedy) = match Purpose::of_secret(&key.name) {
            Some((_, Purpose::Cluster | Purpose::Etcd | Purpose::FrontProxy)) => (AUTHORITY_NOTICE, "Issue a longer certificate for the same key, store it there, and replace the cluster's machines"),
            None if cluster_of_kubeconfig(&key.name).is_some() => (LEAF_NOTICE, "Resume its cluster, whose controllers renew it. One that you supplied is yours to replace"),
            _ => (LEAF_NOTICE, "Replace it"),
        };
        let problem = ending("certificate", *expiry, notice)?;
        Some(Found { subject: format!("Secret {key}"), problem, remedy: remedy.into() })
    });
    of_machines.chain(of_secrets).collect()
}

fn full_pools(survey: &Survey) -> Vec<Found> {
    let ranges =
        keelwright_ipam::inspect(&survey.objects).into_iter().map(|seen| (seen.pool, seen.used, seen.total));
    let floating =
        survey.objects.iter().filter(|object| object.resource.is::<OpenStackFloatingIPPool>()).filter_map(
            |pool| {
                Some((
                    pool,
                    pool.field::<Vec<String>>("/status/claimedIPs")?.len() as u128,
                    pool.field::<u64>("/spec/maxIPs")?.into(),
                ))
            },
        );
    let nearly_full = ranges
        .chain(floating)
        .filter(|(_, used, total)| *used > 0 && total.saturating_sub(*used) <= total / 10);
    let remedy = "Let it give out more. A rollout needs an address for each extra machine";
    nearly_full
        .map(|(pool, used, total)| about(pool, format!("{used} of its {total} addresses are in use"), remedy))
        .collect()
}

fn overlapping_pools(survey: &Survey) -> Vec<Found> {
    let remedy = "Take the shared addresses out of one, unless the two serve separate networks";
    let of_one = |seen: keelwright_ipam::Inspection| {
        let pairs = seen.overlaps.iter();
        pairs
            .map(|(other, shared)| about(seen.pool, format!("It overlaps {other:?}, as at {shared}"), remedy))
            .collect::<Vec<_>>()
    };
    keelwright_ipam::inspect(&survey.objects).into_iter().flat_map(of_one).collect()
}

fn outdated_versions(survey: &Survey) -> Vec<Found> {
    let remedy =
        "Change that apiVersion, together with the selectors and paths of the patches to that template";
    let outdated = |class: &Object| {
        let report = conditions(class)
            .find(|report| report.type_ == ClusterClass::REF_VERSIONS_UP_TO_DATE && report.is_false())?;
        Some(about(
            class,
            format!("It names templates at outdated API versions:\n{}", report.message),
            remedy,
        ))
    };
    survey.objects.iter().filter(|object| object.resource.is::<ClusterClass>()).filter_map(outdated).collect()
}

fn unclaimed_resources(survey: &Survey) -> Vec<Found> {
    // With a kind unread, its objects' resources would seem to be nobody's.
    if survey.has_unread_kind("openstack") {
        return Vec::new();
    }
    let identities: BTreeSet<_> = survey.objects.iter().map(state::identity).collect();
    let remedy = "Delete it in OpenStack, unless another management cluster uses that project or a restore is to come. If it is a copy of yours, such as a restored volume, remove its mark instead";
    let unclaimed = survey.marked.iter().filter(|(identity, _)| !identities.contains(identity));
    unclaimed
        .map(|(identity, resource)| Found {
            subject: format!("The {resource}"),
            problem: format!(
                "It was made for an object with the identity {identity}, and none here has that"
            ),
            remedy: remedy.into(),
        })
        .collect()
}
