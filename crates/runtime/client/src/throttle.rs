//! Honouring `Retry-After`.

use std::collections::BTreeMap;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, Response};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::jittered;

const LONGEST_WAIT: Duration = Duration::from_mins(1);

/// Until when each class of request waits. Classes wait separately, because a server also sends the header for a
/// single kind whose conversion webhook is down.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<BTreeMap<RequestClass, (Instant, Duration)>>);

/// Requests that one `Retry-After` delays together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestClass {
    method_and_kind: String,
    pub(crate) names_an_object: bool,
}

impl RequestClass {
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
            ["namespaces", _, plural, name @ ..] | [plural, name @ ..] => Some(Self {
                method_and_kind: format!("{method} {plural}.{group}"),
                names_an_object: !name.is_empty(),
            }),
        }
    }
}

impl Throttle {
    /// The requests that wait are released at different moments.
    pub(crate) async fn wait(&self, class: Option<&RequestClass>, url: &str) {
        while let Some((until, delay)) = class.and_then(|class| self.in_force(class)) {
            tokio::time::sleep_until(until + delay - jittered(delay, &url)).await;
        }
    }

    fn in_force(&self, class: &RequestClass) -> Option<(Instant, Duration)> {
        self.0.lock().get(class).copied().filter(|(until, _)| Instant::now() < *until)
    }

    pub(crate) fn record<B>(&self, class: Option<RequestClass>, refusal: &Response<B>) {
        let seconds = refusal.headers().get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        if let (Some(class), Some(seconds)) = (class, seconds) {
            let delay = Duration::from_secs(seconds).min(LONGEST_WAIT);
            let mut waits = self.0.lock();
            let wait = waits.entry(class).or_insert((Instant::now(), delay));
            *wait = (*wait).max((Instant::now() + delay, delay));
        }
    }
}
