//! What this process counts, for Prometheus. No label names an object, so a larger fleet has no more series.

mod server;

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub use self::server::{METRICS_PORT, MetricsServer};

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    registry: Registry,
    reconciles: Family<Labels, Counter>,
    durations: Timings,
    delays: Timings,
    waiting: Family<Labels, Gauge>,
    requests: Family<Labels, Counter>,
    leading: Family<Labels, Gauge>,
}

/// Counts as one in a gauge until it is dropped.
pub struct Presence(Gauge);

impl Presence {
    fn in_gauge(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let timings = || Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9)));
        let mut registry = Registry::with_prefix("keelwright");
        let all = &mut registry;
        Self {
            reconciles: add(all, "passes", "Passes over an object", Family::default()),
            durations: add(all, "pass_duration_seconds", "How long a pass took", timings()),
            delays: add(
                all,
                "queue_delay_seconds",
                "How long a pass that was due waited to start",
                timings(),
            ),
            waiting: add(all, "waiting_objects", "Objects that something blocks", Family::default()),
            requests: add(all, "api_requests", "The controllers' requests to API servers", Family::default()),
            leading: add(
                all,
                "leading",
                "1 while this process runs a group of controllers",
                Family::default(),
            ),
            registry,
        }
    }

    pub fn reconciled(&self, kind: &str, has_failed: bool, delay: Duration, duration: Duration) {
        let mut labels = vec![("kind", kind.to_owned())];
        self.delays.get_or_create(&labels).observe(delay.as_secs_f64());
        self.durations.get_or_create(&labels).observe(duration.as_secs_f64());
        labels.push(("outcome", if has_failed { "failed" } else { "done" }.into()));
        self.reconciles.get_or_create(&labels).inc();
    }

    /// `code` is `None` if there was no answer.
    pub fn requested(&self, server: &str, method: &str, code: Option<u16>) {
        let code = code.map_or("none".into(), |code| code.to_string());
        self.requests
            .get_or_create(&vec![("server", server.into()), ("method", method.into()), ("code", code)])
            .inc();
    }

    pub fn waits(&self, kind: &str, reason: &str) -> Presence {
        Presence::in_gauge(
            self.waiting.get_or_create_owned(&vec![("kind", kind.into()), ("reason", reason.into())]),
        )
    }

    pub fn leads(&self, group: &str) -> Presence {
        Presence::in_gauge(self.leading.get_or_create_owned(&vec![("group", group.into())]))
    }

    fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
