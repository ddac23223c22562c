//! Prometheus metrics. No label holds users' text.

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    hooks::HookStatus,
    index::Calls,
    tls::Certificate,
    vault::{AsMonitor, Gauges},
};

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    index_calls: Counter,
    damaged_batches: Gauge,
    scrub_findings: Gauge,
    scrub_finished: Gauge,
    backup_age: Gauge,
    backup_lacking: Gauge,
    oldest_erasure: Gauge,
    worker_success: Family<Labels<1>, Gauge>,
    worker_failures: Family<Labels<1>, Gauge>,
    hook_behind: Family<Labels<1>, Gauge>,
    hook_failed: Family<Labels<1>, Gauge>,
    reserved_bytes: Gauge,
    thumbnail_bytes: Gauge,
    thumbnail_disk_bytes: Gauge,
    free_bytes: Gauge,
    certificate: Option<(Arc<Certificate>, Gauge)>,
    pub failed_credentials: Counter,
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub received_bytes: Counter,
    pub sent_bytes: Counter,
}

impl Metrics {
    pub fn new(has_repository: bool, certificate: Option<Arc<Certificate>>) -> Self {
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
        let list = &mut registry;
        // An age of 0 would hide that there are no backups.
        let mut of_backups =
            |name, help| if has_repository { add(list, name, help, Gauge::default()) } else { Gauge::default() };
        let backup_age = of_backups("backup_age_seconds", "Age of the last backup that lacked nothing");
        let backup_lacking = of_backups("backup_lacking_files", "Files that the last backup lacks");
        let certificate = certificate.map(|certificate| {
            (certificate, add(list, "certificate_expiry_seconds", "When the TLS certificate expires", Gauge::default()))
        });
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.0005, 3.0, 12));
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
            backup_age,
            backup_lacking,
            oldest_erasure: add(
                list,
                "oldest_erasure_seconds",
                "Age of the oldest erasure that has not reached the disk",
                Gauge::default(),
            ),
            worker_success: add(
                list,
                "worker_last_success_seconds",
                "When a worker last ran without a failure",
                Family::default(),
            ),
            worker_failures: add(
                list,
                "worker_failing_steps",
                "Runs of a worker with a failure since then",
                Family::default(),
            ),
            hook_behind: add(
                list,
                "hook_behind",
                "Entries of the logs that a hook has yet to get past",
                Family::default(),
            ),
            hook_failed: add(list, "hook_failed", "A hook's failures, as GET /v1/hooks counts them", Family::default()),
            reserved_bytes: add(list, "memory_reserved_bytes", "Memory that requests have reserved", Gauge::default()),
            thumbnail_bytes: add(list, "thumbnail_cache_bytes", "Memory that thumbnails take", Gauge::default()),
            thumbnail_disk_bytes: add(list, "thumbnail_disk_bytes", "Disk that thumbnails take", Gauge::default()),
            free_bytes: add(list, "disk_free_bytes", "Free space in the data directory", Gauge::default()),
            certificate,
            failed_credentials: add(list, "failed_credentials", "Requests with a bad credential", Counter::default()),
            connections: add(list, "connections", "Open connections", Gauge::default()),
            refused_connections: add(list, "refused_connections", "Connections over the limit", Counter::default()),
            received_bytes: add(list, "received_bytes", "Bytes of request bodies", Counter::default()),
            sent_bytes: add(list, "sent_bytes", "Bytes of files and archives", Counter::default()),
            registry,
        }
    }

    pub fn record(&self, method: &str, route: &str, status: &str, elapsed: Duration, calls: Calls) {
        let method = ("method", method.to_owned());
        let route = ("route", route.to_owned());
        self.durations.get_or_create(&[method.clone(), route.clone()]).observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&[method, route, ("status", status.into())]).inc();
        self.index_calls.inc_by(calls.total().into());
    }

    /// A gauge that cannot be read keeps its last value: metrics matter most during an outage.
    pub async fn render(&self, monitor: &AsMonitor<'_>) -> String {
        let Gauges {
            damaged_batches,
            scrub,
            backup,
            oldest_erasure,
            free_bytes,
            hooks,
            thumbnail_cache_bytes,
            thumbnail_disk_bytes,
            reserved_bytes,
        } = monitor.gauges().await;
        let readings = [
            (&self.damaged_batches, damaged_batches.map(|count| count as u64)),
            (&self.scrub_findings, scrub.as_ref().map(|scrub| scrub.findings)),
            (
                &self.scrub_finished,
                scrub.map(|scrub| scrub.finished_at.map_or(0, |time| time.seconds().cast_unsigned())),
            ),
            (&self.oldest_erasure, oldest_erasure.map(|age| age.as_secs_f64().ceil() as u64)),
            (&self.backup_age, backup.as_ref().map(|backup| backup.age.as_secs())),
            (&self.backup_lacking, backup.map(|backup| backup.lacking_count)),
            (&self.free_bytes, free_bytes),
            (&self.thumbnail_bytes, Some(thumbnail_cache_bytes)),
            (&self.thumbnail_disk_bytes, Some(thumbnail_disk_bytes)),
            (&self.reserved_bytes, Some(reserved_bytes)),
        ];
        for (gauge, value) in readings {
            value.inspect(|value| _ = gauge.set((*value).try_into().unwrap_or(i64::MAX)));
        }
        if let Some((certificate, expiry)) = &self.certificate {
            expiry.set(certificate.expires_at().seconds());
        }
        for worker in monitor.workers() {
            let label = [("worker", worker.name().to_owned())];
            let status = worker.status();
            self.worker_success.get_or_create(&label).set(status.last_success.map_or(0, |time| time.seconds()));
            self.worker_failures.get_or_create(&label).set(status.failing_steps.into());
        }
        for statuses in hooks.unwrap_or_default().chunk_by(|left, right| left.name == right.name) {
            let label = [("hook", statuses[0].name.as_str().to_owned())];
            let sum = |figure: fn(&HookStatus) -> u64| statuses.iter().map(figure).sum::<u64>().cast_signed();
            self.hook_behind.get_or_create(&label).set(sum(|status| status.behind));
            self.hook_failed.get_or_create(&label).set(sum(|status| status.failed));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
