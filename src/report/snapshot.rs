//! The store at one instant. This is `status.json`, and what `status`, `disks` and `metrics` show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Supervision;
use crate::bookie::{Bookie, GcStatus};
use crate::format::Features;
use crate::medium::{BookieState, ClusterReport, Role};
use crate::space::{Condition, Dir, Limit, Mode, Share, Space};
use crate::text;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub state: Mode,
    pub reason: Option<String>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub notes: Vec<String>,
    pub worker_pid: u32,
    #[serde(flatten)]
    pub supervision: Supervision,
    pub version: String,
    /// The features of the format that the store uses. With none, it is of format 1.
    #[serde(default)]
    pub features: Features,
    pub disks: Vec<Disk>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterReport>,
    pub warn_threshold: f64,
    pub low_water_mark: f64,
    pub full_threshold: f64,
    pub ledgers: u64,
    pub retired_ledgers: u64,
    pub bytes: Bytes,
    /// Bytes a second, over the last minute.
    pub fill_rate: f64,
    pub seconds_to_full: Option<u64>,
    pub gc: Gc,
    /// Absent until the history has begun.
    #[serde(default)]
    pub history: Option<History>,
    /// The instant that the last backup from this host shows, in seconds since 1970.
    #[serde(default)]
    pub last_backup: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// As receipts name it.
    pub store: uuid::Uuid,
    /// The size of `.bookie/history`, and what `history-max-size` comes to.
    pub bytes: u64,
    pub max_bytes: u64,
    /// In seconds since 1970.
    pub last_receipt: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gc {
    pub running: bool,
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// What the last collection that was asked for did.
    pub last: String,
    /// Whether that could not finish.
    #[serde(default)]
    pub failed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub path: String,
    pub role: Role,
    pub state: Condition,
    pub usage: f64,
    pub used_bytes: u64,
    pub total_bytes: u64,
    pub limit: Limit,
    /// If both the device and `capacity` limit the directory, the one that is used less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_limit: Option<Share>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bytes {
    /// The sizes of all ledgers. The figures below are bytes on disk.
    pub content: u64,
    pub live: u64,
    pub retired: u64,
    pub reclaimable: u64,
    #[serde(default)]
    pub in_place: u64,
    #[serde(default)]
    pub history: u64,
    /// The journal, the catalog, the index and the reserve.
    pub overhead: u64,
    /// The part of the index that searches go by.
    #[serde(default)]
    pub filters: u64,
    pub other_programs: u64,
    pub available: u64,
    /// In the write cache, and so far only in the journal.
    pub cached: u64,
}

impl Snapshot {
    pub fn take(bookie: &Bookie, supervision: Supervision) -> Snapshot {
        let space = bookie.monitor.space();
        let settings = &space.settings;
        let totals = bookie.catalog.totals();
        let cluster = bookie.context.medium.cluster();
        let bytes = Bytes::count(bookie, &space);
        let fill_rate = bookie.context.stats.fill.rate();
        let room = space.ledger_dirs().map(|dir| dir.room(settings)).fold(bytes.available, u64::max);
        let is_filling = fill_rate >= 1.0 && bytes.available > 0;
        Snapshot {
            state: space.state().mode(),
            reason: space.state().reason().map(ToString::to_string),
            warnings: warnings(bookie, &space, cluster.as_ref(), &supervision),
            notes: Vec::new(),
            worker_pid: std::process::id(),
            supervision,
            version: env!("CARGO_PKG_VERSION").into(),
            features: bookie.upgrader.features(),
            disks: space.dirs().iter().map(|dir| Disk::of(dir, &space)).collect(),
            cluster,
            warn_threshold: settings.warn_threshold(),
            low_water_mark: settings.low_water_mark(),
            full_threshold: settings.full_threshold,
            ledgers: totals.ledgers,
            retired_ledgers: totals.retired_ledgers,
            bytes,
            fill_rate,
            seconds_to_full: is_filling.then(|| (room as f64 / fill_rate) as u64),
            gc: bookie.compactor.status().into(),
            history: History::of(bookie),
            last_backup: None,
        }
    }
}

impl History {
    fn of(bookie: &Bookie) -> Option<History> {
        let head = bookie.catalog.history_head()?;
        let extent = bookie.catalog.history_extent();
        Some(History {
            store: head.store,
            bytes: extent.end - extent.start,
            max_bytes: bookie.context.sizes.history_limit(&bookie.context.settings()),
            last_receipt: head.last_receipt.map(|time| time.millis() / 1000),
        })
    }
}

fn warnings(
    bookie: &Bookie,
    space: &Space,
    cluster: Option<&ClusterReport>,
    supervision: &Supervision,
) -> Vec<String> {
    let troubled = space.dirs().iter().filter(|dir| dir.condition != Condition::Ok);
    let mut warnings: Vec<_> = troubled.map(|dir| dir.summary(&space.settings)).collect();
    if let Some(id) = space.flags.leaving
        && let Some(dir) =
            space.dirs().iter().find(|dir| (dir.reading.role, dir.reading.id) == (Role::Ledger, id))
    {
        warnings.push(format!(
            "{} is being removed, and has {} left",
            dir.reading.title(),
            text::size(dir.logs)
        ));
    }
    if bookie.context.stats.damage.get() > bookie.context.stats.healed_damage.get() as u64 {
        warnings.push("damaged data has been found; `bookiefs events` says where, and `bookiefs heal` restores it from a backup".into());
    }
    if let Some(cluster) = cluster {
        let writable = cluster.count(BookieState::Writable);
        if writable < cluster.ensemble as usize {
            warnings.push(format!(
                "{writable} bookies are writable, and ensemble={}; see .bookie/bookies",
                cluster.ensemble
            ));
        }
        warnings.extend(cluster.bookies.iter().filter_map(|bookie| bookie.refusal.clone()));
    }
    if let Some(lag) = bookie.follower.as_ref().and_then(|follower| follower.lag()) {
        warnings.push(format!("it has not caught up with the volume for {} s", lag.as_secs()));
    }
    if supervision.supervisor_pid.is_none() {
        warnings.push(
            "the supervisor has died, so nothing would replace the worker; mount again when you can".into(),
        );
    }
    warnings
}

impl Disk {
    fn of(dir: &Dir, space: &Space) -> Disk {
        let share = dir.share(&space.settings);
        Disk {
            path: dir.reading.path.to_string_lossy().into_owned(),
            role: dir.reading.role,
            state: dir.condition,
            usage: share.usage(),
            used_bytes: share.used,
            total_bytes: share.total,
            limit: share.limit,
            other_limit: dir.shares(&space.settings).find(|other| other.limit != share.limit),
        }
    }
}

impl Bytes {
    fn count(bookie: &Bookie, space: &Space) -> Bytes {
        let stats = &bookie.context.stats;
        let overhead_in = |dir: &Dir| match dir.reading.role {
            Role::Ledger => {
                dir.catalog + stats.reserve_bytes.get() as u64 / space.ledger_dirs().count() as u64
            }
            Role::Index => (stats.index_bytes.get() + stats.filter_bytes.get()) as u64,
            Role::Journal => bookie.context.sizes.journal(),
        };
        let mut others_by_device = BTreeMap::new();
        for dir in space.dirs() {
            let others = others_by_device.entry(dir.reading.device).or_insert(dir.reading.used);
            *others = others.saturating_sub(dir.logs + overhead_in(dir));
        }
        let totals = bookie.catalog.totals();
        let usage = bookie.committer.usage();
        Bytes {
            content: totals.bytes,
            live: totals.live_stored,
            retired: totals.retired_stored,
            reclaimable: totals.garbage(),
            in_place: space.in_place,
            history: totals.history_stored,
            overhead: space.dirs().iter().map(overhead_in).sum(),
            filters: stats.filter_bytes.get() as u64,
            other_programs: others_by_device.values().sum::<u64>().saturating_sub(space.in_place),
            available: space.available(usage.charged),
            cached: usage.cache_memory,
        }
    }
}

impl From<GcStatus> for Gc {
    fn from(GcStatus { running, done_bytes, total_bytes, last_requested }: GcStatus) -> Gc {
        let last = match &last_requested {
            Some(Ok(collection)) => collection.to_string(),
            Some(Err(error)) => format!("could not finish: {error}"),
            None => String::new(),
        };
        Gc { running, done_bytes, total_bytes, last, failed: matches!(last_requested, Some(Err(_))) }
    }
}
