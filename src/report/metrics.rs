//! `metrics`, in Prometheus's text format. No metric names a file.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::Snapshot;
use crate::fs::Fs;
use crate::medium::{BookieState, Role};
use crate::space::{Condition, Mode};
use crate::text;

type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        key: &'static str,
        values: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (word, value) in values {
            family.get_or_create(&label(key, word)).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

fn label(key: &'static str, value: &str) -> Labels {
    vec![(key, value.into())]
}

fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

pub fn render(snapshot: &Snapshot, fs: &Fs) -> String {
    let mount = fs.bookie.context.settings().metrics_label.clone();
    let labels = mount.map(|name| ("mount".into(), name.into()));
    let mut metrics = Metrics(Registry::with_prefix_and_labels("bookiefs", labels.into_iter()));
    space(&mut metrics, snapshot);
    activity(&mut metrics, snapshot, fs);
    cursors(&mut metrics, fs);
    groups(&mut metrics, fs);
    let mut text = String::new();
    let _ = prometheus_client::encoding::prometheus_text::encode(&mut text, &metrics.0);
    text
}

fn space(metrics: &mut Metrics, snapshot: &Snapshot) {
    let states = Mode::ALL.map(|state| (label("state", state.word()), f64::from(snapshot.state == state)));
    metrics.gauges("state", "1 for the state that the store is in", states);
    let disks = || {
        let labels = |role: Role, path: &str| {
            [label("role", role.word()), label("path", &text::escape(path.as_bytes()))].concat()
        };
        snapshot.disks.iter().map(move |disk| (labels(disk.role, &disk.path), disk))
    };
    metrics.gauges(
        "dir_usage_ratio",
        "The usage of each directory",
        disks().map(|(labels, disk)| (labels, disk.usage)),
    );
    let conditions = disks().flat_map(|(labels, disk)| {
        Condition::ALL.map(|condition| {
            ([labels.clone(), label("state", condition.word())].concat(), f64::from(disk.state == condition))
        })
    });
    metrics.gauges("dir_state", "1 for the state that each directory is in", conditions);
    let writable =
        snapshot.disks.iter().filter(|disk| disk.role == Role::Ledger && disk.state.takes_appends());
    metrics.gauge("writable_dirs", "Ledger directories that take appends", writable.count() as f64);
    if let Some(cluster) = &snapshot.cluster {
        let census =
            BookieState::ALL.map(|state| (label("state", state.word()), cluster.count(state) as f64));
        metrics.gauges("bookies", "The cluster's bookies in each state", census);
        let quorums =
            [("ensemble", cluster.ensemble), ("write", cluster.write_quorum), ("ack", cluster.ack_quorum)];
        let quorums = quorums.map(|(quorum, size)| (label("quorum", quorum), size.into()));
        metrics.gauges("quorum_bookies", "The size of each of the volume's quorums", quorums);
    }
    metrics.gauge("full_threshold_ratio", "The full-threshold setting", snapshot.full_threshold);
    metrics.gauge("ledgers", "Ledgers, retired ones included", snapshot.ledgers as f64);

    let bytes = &snapshot.bytes;
    let uses = [
        ("live", bytes.live),
        ("retired", bytes.retired),
        ("reclaimable", bytes.reclaimable),
        ("in_place", bytes.in_place),
        ("history", bytes.history),
        ("overhead", bytes.overhead),
        ("other_programs", bytes.other_programs),
    ];
    metrics.gauges(
        "disk_bytes",
        "What the disks hold",
        uses.map(|(word, bytes)| (label("use", word), bytes as f64)),
    );
    metrics.gauge("content_bytes", "The sum of the ledgers' sizes", bytes.content as f64);
    metrics.gauge("available_bytes", "What can still be appended, at least", bytes.available as f64);
    if let Some(time) = snapshot.history.as_ref().and_then(|history| history.last_receipt) {
        metrics.gauge("last_receipt_timestamp_seconds", "When the last receipt was made", time as f64);
    }
    if let Some(time) = snapshot.last_backup {
        metrics.gauge("last_backup_timestamp_seconds", "The instant that the last backup shows", time as f64);
    }
    let in_logs = bytes.live + bytes.retired + bytes.reclaimable;
    metrics.gauge(
        "space_amplification_ratio",
        "Bytes of entry logs for each byte of content",
        ratio(in_logs, bytes.content),
    );
}

fn activity(metrics: &mut Metrics, snapshot: &Snapshot, fs: &Fs) {
    let stats = &fs.bookie.context.stats;
    let refusals = &fs.refusals;
    let refused = [
        ("ENOSPC", refusals.no_space.get()),
        ("EROFS", refusals.read_only.get()),
        ("EPERM", refusals.forbidden.get()),
        ("EDQUOT", refusals.over_quota.get()),
    ];
    metrics.counters("refusals", "Calls that were refused", "errno", refused);
    let written = [
        ("journal", fs.bookie.committer.usage().journal_bytes),
        ("checkpoint", stats.checkpoint_bytes.get()),
        ("compaction", stats.compaction_bytes.get()),
        ("catalog", stats.catalog_bytes.get()),
    ];
    metrics.counters("written_bytes", "Bytes written to storage", "by", written);
    let amplification = ratio(written.iter().map(|(_, bytes)| bytes).sum(), stats.entry_bytes.get());
    metrics.gauge(
        "write_amplification_ratio",
        "Bytes written to storage for each byte appended",
        amplification,
    );
    let reads = [
        ("write_cache", &stats.write_cache_hits),
        ("read_cache", &stats.read_cache_hits),
        ("disk", &stats.read_cache_misses),
    ];
    metrics.counters(
        "block_reads",
        "Where readers found their blocks",
        "source",
        reads.map(|(word, count)| (word, count.get())),
    );
    let caches = [("write", snapshot.bytes.cached), ("read", fs.bookie.reader.cache_memory())];
    metrics.gauges(
        "cache_bytes",
        "Memory in the caches",
        caches.map(|(word, bytes)| (label("cache", word), bytes as f64)),
    );
    for (name, help, counter) in [
        ("entries", "Entries appended", &stats.entries),
        ("appended_bytes", "Bytes appended", &stats.entry_bytes),
        ("checkpoints", "Checkpoints completed", &stats.checkpoints),
        ("gc_runs", "Garbage collections", &stats.collections),
        ("gc_reclaimed_bytes", "Bytes that garbage collection freed", &stats.reclaimed_bytes),
        ("index_rebuilds", "Times that the index was thrown away and rebuilt", &stats.index_rebuilds),
        ("state_changes", "Changes of the store's state", &stats.transitions),
        ("damage_reports", "Times that damaged data was met", &stats.damage),
    ] {
        metrics.counter(name, help, counter.get());
    }
    metrics.counter(
        "worker_deaths",
        "Workers that died and were replaced",
        snapshot.supervision.worker_deaths,
    );
    metrics.counter("worker_hangs", "Workers that hung and were killed", snapshot.supervision.worker_hangs);
    metrics.counter(
        "dropped_log_lines",
        "Lines of the daemon's own log that were dropped",
        crate::logging::dropped_lines(),
    );
    metrics.0.register(
        "journal_sync_seconds",
        "How long a sync of the journal takes",
        stats.syncs.seconds.clone(),
    );
    metrics.0.register(
        "journal_sync_batch_records",
        "How many records one sync covers",
        stats.syncs.changes.clone(),
    );
}

/// By inode and user: anyone can read the metrics, and a cursor's name is its user's own.
fn cursors(metrics: &mut Metrics, fs: &Fs) {
    let catalog = &fs.bookie.catalog;
    let backlogs = catalog.backlogs().map(|(key, _, backlog)| {
        let labels = vec![("inode", key.file.to_string()), ("uid", key.uid.to_string())];
        (labels, backlog as f64)
    });
    metrics.gauges(
        "cursor_backlog_entries",
        "Entries that a user's cursors on a file have not acknowledged",
        backlogs,
    );
}

/// The groups of one rule together.
#[derive(Default)]
struct RuleGroups {
    count: u64,
    used: u64,
    /// Of those that refuse, and of those that drop.
    fullest: BTreeMap<&'static str, f64>,
}

/// By rule, so that the series are as few as the rules, and name only what anyone can read in `config`.
fn groups(metrics: &mut Metrics, fs: &Fs) {
    let settings = fs.bookie.context.settings();
    let is_rationing = fs.bookie.monitor.is_rationing();
    metrics.gauge("rationing", "1 while fair-share refuses heavy writers", is_rationing.into());
    if !settings.has_quotas() {
        return;
    }
    let positions = || settings.quota_rules().into_iter().map(|(position, ..)| position);
    let pattern = |position| text::escape(settings.pattern_of_rule(position).as_bytes());
    let mut by_rule: BTreeMap<usize, RuleGroups> =
        positions().map(|rule| (rule, RuleGroups::default())).collect();
    for group in fs.groups() {
        let sum = by_rule.entry(group.rule).or_default();
        sum.count += 1;
        sum.used += group.used;
        let fullest = sum.fullest.entry(group.over_quota.word()).or_default();
        *fullest = fullest.max(group.share());
    }
    let rules = || by_rule.iter().map(|(rule, sum)| (label("rule", &pattern(*rule)), sum));
    metrics.gauges(
        "groups",
        "The groups that each rule makes",
        rules().map(|(rule, sum)| (rule, sum.count as f64)),
    );
    metrics.gauges(
        "group_used_bytes",
        "What each rule's groups hold",
        rules().map(|(rule, sum)| (rule, sum.used as f64)),
    );
    let fullest = rules().flat_map(|(rule, sum)| {
        sum.fullest
            .iter()
            .map(move |(mode, share)| ([rule.clone(), label("over_quota", mode)].concat(), *share))
    });
    metrics.gauges(
        "fullest_group_ratio",
        "The share of its quota that each rule's fullest group holds",
        fullest,
    );
    let totals: Vec<_> = positions().map(|rule| (pattern(rule), fs.rule_totals(rule))).collect();
    let refusals = totals.iter().map(|(rule, totals)| (&rule[..], totals.refusals));
    metrics.counters("group_refusals", "Calls that each rule's quotas have refused", "rule", refusals);
    let dropped = totals.iter().map(|(rule, totals)| (&rule[..], totals.dropped_bytes));
    metrics.counters("group_dropped_bytes", "What each rule's groups have dropped", "rule", dropped);
}
