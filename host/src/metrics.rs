//! Prometheus metrics. Every label's value comes from the config or from a fixed list, but for the names of
//! volumes, whose number is capped.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use wharfinger_storage::config::BackendConfig;

type Labels = Vec<(&'static str, String)>;

const OPERATIONS: [&str; 3] = ["provision", "expand", "delete"];

const SNAPSHOT_OPERATIONS: [&str; 2] = ["snapshot", "delete_snapshot"];

struct Counts {
    operations: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    denials: Family<Labels, Counter>,
    traps: Family<Labels, Counter>,
    relists: Counter,
}

static COUNTS: LazyLock<Counts> = LazyLock::new(|| Counts {
    operations: Family::default(),
    failures: Family::default(),
    durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 3.0, 10))),
    denials: Family::default(),
    traps: Family::default(),
    relists: Counter::default(),
});

fn of_operation(backend: &BackendConfig, operation: &str) -> Labels {
    vec![("backend", backend.name.clone()), ("operation", operation.into())]
}

fn of_plugin(backend: &BackendConfig) -> Labels {
    let plugin = backend.plugin_file.trim_end_matches(".wasm").replace(['"', '\\', '\n'], "_");
    vec![("backend", backend.name.clone()), ("plugin", plugin)]
}

/// Starts the backend's counters at zero, so that their first step shows in a rate.
pub fn introduce(backend: &BackendConfig) {
    let of_snapshots = SNAPSHOT_OPERATIONS.into_iter().filter(|_| backend.is_csi_driver);
    for labels in OPERATIONS.into_iter().chain(of_snapshots).map(|operation| of_operation(backend, operation)) {
        COUNTS.operations.get_or_create_owned(&labels);
        COUNTS.failures.get_or_create_owned(&labels);
    }
    COUNTS.denials.get_or_create_owned(&of_plugin(backend));
    COUNTS.traps.get_or_create_owned(&of_plugin(backend));
}

pub fn count_operation(backend: &BackendConfig, operation: &str, took: Duration, has_failed: bool) {
    let labels = of_operation(backend, operation);
    COUNTS.operations.get_or_create(&labels).inc();
    COUNTS.failures.get_or_create(&labels).inc_by(has_failed.into());
    COUNTS.durations.get_or_create(&labels).observe(took.as_secs_f64());
}

pub fn count_denial(backend: &BackendConfig) {
    COUNTS.denials.get_or_create(&of_plugin(backend)).inc();
}

pub fn count_trap(backend: &BackendConfig) {
    COUNTS.traps.get_or_create(&of_plugin(backend)).inc();
}

pub fn count_relist() {
    COUNTS.relists.inc();
}

/// The counters, and the gauges that are read for this one answer.
pub struct Scrape(Registry);

#[derive(Clone, Debug, Default)]
pub struct Gauges(Family<Labels, Gauge<u64, AtomicU64>>);

/// A bare family is left out while it has no series. This is always described, so any host shows which metrics exist.
impl EncodeMetric for Gauges {
    fn encode(&self, encoder: MetricEncoder) -> std::fmt::Result {
        self.0.encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl Gauges {
    pub fn set(&self, labels: &[(&'static str, &str)], value: u64) {
        let labels = labels.iter().map(|(name, value)| (*name, value.replace(['"', '\\', '\n'], "_"))).collect();
        self.0.get_or_create(&labels).set(value.min(i64::MAX.cast_unsigned()));
    }
}

impl Scrape {
    pub fn begin() -> Self {
        let (mut registry, counts) = (Registry::with_prefix("wharfinger"), &*COUNTS);
        registry.register(
            "operations",
            "Tries to provision, expand, move or delete a volume, or to take or delete a snapshot",
            counts.operations.clone(),
        );
        registry.register("operation_failures", "Those that failed", counts.failures.clone());
        registry.register("operation_duration_seconds", "How long they took", counts.durations.clone());
        registry.register("plugin_denials", "Host calls that a grant or a rule refused", counts.denials.clone());
        registry.register("plugin_traps", "Plugin calls that trapped or passed a limit", counts.traps.clone());
        registry.register(
            "relists",
            "Times that the host doubted its watches, and listed again",
            counts.relists.clone(),
        );
        Self(registry)
    }

    pub fn gauges(&mut self, name: &str, help: &str) -> Gauges {
        let gauges = Gauges::default();
        self.0.register(name, help, gauges.clone());
        gauges
    }

    /// In the OpenMetrics text format.
    pub fn finish(self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &self.0);
        text
    }
}
