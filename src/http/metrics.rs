//! Prometheus metrics. No label holds users' text.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{index::Calls, vault::Vault};

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    index_calls: Counter,
    damaged_batches: Gauge,
    scrub_findings: Gauge,
    scrub_finished: Gauge,
    thumbnail_bytes: Gauge,
    free_bytes: Gauge,
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            registry: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("batchvault");
        let (list, buckets): (_, fn() -> Histogram) =
            (&mut registry, || Histogram::new(exponential_buckets(0.0005, 3.0, 12)));
        Self {
            requests: add(list, "requests", "Requests answered", Family::default()),
            durations: add(
                list,
                "request_seconds",
                "Time until the answer's headers",
                Family::new_with_constructor(buckets),
            ),
            index_calls: add(list, "index_calls", "Index calls made for requests", Counter::default()),
            damaged_batches: add(list, "damaged_batches", "Batches with a file known to be damaged", Gauge::default()),
            scrub_findings: add(list, "scrub_findings", "Faults that the last full scrub found", Gauge::default()),
            scrub_finished: add(list, "scrub_finished_seconds", "When the last full scrub ended", Gauge::default()),
            thumbnail_bytes: add(list, "thumbnail_cache_bytes", "Memory that thumbnails take", Gauge::default()),
            free_bytes: add(list, "disk_free_bytes", "Free space in the data directory", Gauge::default()),
            connections: add(list, "connections", "Open connections", Gauge::default()),
            refused_connections: add(list, "refused_connections", "Connections over the limit", Counter::default()),
            received_bytes: add(list, "received_bytes", "Bytes of request bodies", Counter::default()),
            sent_bytes: add(list, "sent_bytes", "Bytes of files and archives", Counter::default()),
            registry,
        }
    }

    pub fn record(&self, method: &str, route: &str, status: &str, elapsed: Duration, calls: Calls) {
        let (method, route) = (("method", method.to_owned()), ("route", route.to_owned()));
        self.durations.get_or_create(&[method.clone(), route.clone()]).observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&[method, route, ("status", status.into())]).inc();
        self.index_calls.inc_by(calls.total().into());
    }

    /// A gauge that cannot be read keeps its last value: metrics matter most during an outage.
    pub async fn render(&self, vault: &Vault) -> String {
        let (damaged, scrub) = tokio::join!(vault.damaged_batches(), vault.scrub_status());
        if let Ok(status) = scrub {
            self.scrub_findings.set(status.findings.cast_signed());
            self.scrub_finished.set(status.finished_at.map_or(0, |time| time.seconds()));
        }
        if let Ok(batches) = damaged {
            self.damaged_batches.set(batches as i64);
        }
        if let Ok(bytes) = vault.spool.free_bytes() {
            self.free_bytes.set(bytes.try_into().unwrap_or(i64::MAX));
        }
        self.thumbnail_bytes.set(vault.thumbnail_cache_bytes().cast_signed());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
