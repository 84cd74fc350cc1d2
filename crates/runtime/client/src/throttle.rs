//! Honouring `Retry-After`.

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::jittered;

const LONGEST_WAIT: Duration = Duration::from_mins(1);

/// Until when each sort of request waits. They wait apart, because a server also sends the header for a single kind
/// whose conversion webhook is down.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<BTreeMap<Sort, (Instant, Duration)>>);

/// A method and a kind, and whether the request names one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sort(String, bool);

impl Sort {
    /// `None` for an eviction, whose refusal is about one disruption budget, and for what is not about objects.
    pub(crate) fn of(method: &Method, url: &str) -> Option<Self> {
        let segments: Vec<&str> = url.split('?').next()?.split('/').skip(1).collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        match rest {
            [] | ["namespaces", _, "pods", _, "eviction"] => None,
            ["namespaces", _, plural, name @ ..] | [plural, name @ ..] => {
                Some(Self(format!("{method} {plural}.{group}"), !name.is_empty()))
            }
        }
    }

    pub(crate) fn names_an_object(&self) -> bool {
        self.1
    }
}

impl Throttle {
    /// The requests that wait do not all set off at the same moment.
    pub(crate) async fn wait(&self, sort: Option<&Sort>, url: &str) {
        while let Some((until, delay)) = sort.and_then(|sort| self.in_force(sort)) {
            tokio::time::sleep_until(until + delay - jittered(delay, &url)).await;
        }
    }

    fn in_force(&self, sort: &Sort) -> Option<(Instant, Duration)> {
        self.0.lock().get(sort).copied().filter(|(until, _)| Instant::now() < *until)
    }

    pub(crate) fn record<B>(&self, sort: Option<Sort>, refusal: &Response<B>) {
        let seconds = refusal.headers().get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        if let (Some(sort), Some(seconds)) = (sort, seconds) {
            let delay = Duration::from_secs(seconds).min(LONGEST_WAIT);
            let mut waits = self.0.lock();
            let wait = waits.entry(sort).or_insert((Instant::now(), delay));
            *wait = (*wait).max((Instant::now() + delay, delay));
        }
    }
}
