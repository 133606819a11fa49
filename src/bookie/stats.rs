//! What the engine counts as it works.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

#[derive(Default)]
pub struct Stats {
    pub entries: Counter,
    pub entry_bytes: Counter,
    pub checkpoints: Counter,
    pub checkpoint_bytes: Counter,
    pub catalog_bytes: Counter,
    pub collections: Counter,
    pub compaction_bytes: Counter,
    pub reclaimed_bytes: Counter,
    pub write_cache_hits: Counter,
    pub read_cache_hits: Counter,
    pub read_cache_misses: Counter,
    pub index_rebuilds: Counter,
    pub transitions: Counter,
    pub damage: Counter,
    /// What `damage` was when a healing last left none.
    pub healed_damage: Gauge,
    pub syncs: Syncs,
    /// The spare entry logs.
    pub reserve_bytes: Gauge,
    pub index_bytes: Gauge,
    pub filter_bytes: Gauge,
    pub fill: Fill,
}

/// The bytes in use over the last minute.
#[derive(Default)]
pub struct Fill(Mutex<VecDeque<(Instant, u64)>>);

impl Fill {
    pub fn sample(&self, used: u64) {
        let mut samples = self.0.lock();
        samples.push_back((Instant::now(), used));
        while samples.len() > 2 && samples[0].0.elapsed() > Duration::from_secs(60) {
            samples.pop_front();
        }
    }

    /// Bytes a second, or 0 while usage falls.
    pub fn rate(&self) -> f64 {
        let samples = self.0.lock();
        let Some((first_time, first_used)) = samples.front() else { return 0.0 };
        let Some((last_time, last_used)) = samples.back() else { return 0.0 };
        let seconds = last_time.duration_since(*first_time).as_secs_f64().max(1.0);
        last_used.saturating_sub(*first_used) as f64 / seconds
    }
}

pub struct Syncs {
    pub seconds: Histogram,
    pub changes: Histogram,
}

impl Default for Syncs {
    fn default() -> Syncs {
        Syncs {
            seconds: Histogram::new(exponential_buckets(50e-6, 2.0, 16)),
            changes: Histogram::new(exponential_buckets(1.0, 4.0, 10)),
        }
    }
}
