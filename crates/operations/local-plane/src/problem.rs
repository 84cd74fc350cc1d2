//! What is wrong with the plane's own storage and certificates, and what to do about it. No I/O.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::error::Error;
use crate::storage::{Storage, mebibytes, wanted_disk};

/// A running plane renews its certificates a month before this.
const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(60 * 24);
const START: &str = "Run `keelwright plane start`";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub subject: Subject,
    /// One sentence, without its full stop. So is the remedy.
    pub problem: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Storage,
    Certificates,
}

impl Problem {
    pub(crate) fn of_etcd(storage: Storage, is_supervised: bool) -> Option<Self> {
        let state = if storage.full {
            "full and refuses writes"
        } else if storage.is_nearly_full() {
            "nearly full"
        } else {
            return None;
        };
        let (in_use, quota) = (mebibytes(storage.in_use), mebibytes(storage.quota));
        let remedy = if is_supervised {
            "The plane drops etcd's history by itself. If this lasts more than two minutes, \
             delete objects that you do not need with kubectl, and the plane frees their space"
        } else {
            START
        };
        let problem = format!("Its etcd is {state}, with {in_use} of {quota} in use");
        Some(Self { subject: Subject::Storage, problem, remedy: remedy.into() })
    }

    pub(crate) fn of_disk(free: u64, storage: Option<Storage>) -> Option<Self> {
        let wanted = wanted_disk(storage);
        (free < wanted).then(|| Self {
            subject: Subject::Storage,
            problem: format!("Its disk has {} free, and etcd stops when that runs out", mebibytes(free)),
            remedy: format!(
                "Make room on that disk until {} are free",
                mebibytes(wanted.saturating_add(1 << 20))
            ),
        })
    }

    /// From the earliest end among the certificates, or the reason why one cannot be used.
    pub(crate) fn of_certificates(expiry: Result<Timestamp, &Error>, now: Timestamp) -> Option<Self> {
        let problem = match expiry {
            Ok(expiry) if expiry < now => format!("Its certificates ended at {expiry}"),
            Ok(expiry) if expiry.duration_since(now) < CERTIFICATE_NOTICE => {
                format!("Its certificates end at {expiry}")
            }
            Ok(_) => return None,
            Err(cause) => format!("One of its certificates cannot be used: {}", Error::describe(cause)),
        };
        let remedy = format!("{START}, which issues new ones and keeps all data");
        Some(Self { subject: Subject::Certificates, problem, remedy })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.problem, self.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::tests::storage;

    #[test]
    fn etcd_is_reported_from_four_fifths_of_its_quota() {
        let text =
            |storage, is_supervised| Problem::of_etcd(storage, is_supervised).map(|found| found.to_string());
        assert_eq!(text(storage(99, 79, false), true), None);
        assert!(
            text(storage(80, 80, false), true).unwrap().contains("nearly full, with 1600 MiB of 2000 MiB")
        );
        assert!(text(storage(100, 3, true), true).unwrap().contains("refuses writes"));
        assert!(text(storage(100, 3, true), false).unwrap().ends_with(START));
    }

    #[test]
    fn the_disk_must_have_room_for_a_second_copy_of_the_data() {
        assert_eq!(Problem::of_disk(300 << 20, None), None);
        let found = Problem::of_disk(300 << 20, Some(storage(10, 10, false))).unwrap();
        assert_eq!(found.remedy, "Make room on that disk until 457 MiB are free");
    }

    #[test]
    fn certificates_are_reported_once_their_renewal_is_overdue() {
        let now = Timestamp::UNIX_EPOCH;
        let after =
            |days: i64| Problem::of_certificates(Ok(now + SignedDuration::from_hours(days * 24)), now);
        assert_eq!(after(61), None);
        assert!(after(59).unwrap().problem.contains("end at"));
        assert!(after(-1).unwrap().problem.contains("ended at"));
    }
}
