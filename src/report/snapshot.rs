//! The store at one instant. This is `status.json`, and what `status`, `disks` and `metrics` show.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Supervision;
use crate::bookie::{Bookie, Progress};
use crate::medium::{ClusterReport, Role};
use crate::space::Condition;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub state: String,
    pub reason: Option<String>,
    pub warnings: Vec<String>,
    pub worker_pid: u32,
    #[serde(flatten)]
    pub supervision: Supervision,
    pub version: String,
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
    pub gc: Progress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub path: String,
    pub role: Role,
    pub state: String,
    pub usage: f64,
    pub used_bytes: u64,
    pub total_bytes: u64,
    /// `device` or `capacity`: which of the two the usage is a share of.
    pub limit: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bytes {
    /// The sizes of all ledgers. The figures below are bytes on disk.
    pub content: u64,
    pub live: u64,
    pub retired: u64,
    pub reclaimable: u64,
    /// The journal, the catalog, the index and the reserve.
    pub overhead: u64,
    pub other_programs: u64,
    pub available: u64,
    /// In the write cache, and so far only in the journal.
    pub cached: u64,
}

impl Snapshot {
    pub fn take(bookie: &Bookie, supervision: Supervision) -> Snapshot {
        let (fill_rate, gc) = (bookie.stats.fill.rate(), bookie.gc_progress());
        let cluster = bookie.medium.cluster();
        let txn = bookie.begin();
        let (space, settings, totals) = (txn.space(), txn.settings(), txn.catalog().totals);
        let mut warnings = Vec::new();
        let mut disks = Vec::new();
        let mut others = BTreeMap::new();
        let own = |role| match role {
            Role::Ledger => bookie.stats.reserve_bytes.get() as u64 / space.ledger_dirs().count() as u64,
            Role::Index => bookie.stats.index_bytes.get() as u64,
            Role::Journal => bookie.sizes.journal(),
        };
        for dir in space.dirs() {
            let (share, role, condition) = (dir.share(settings), dir.reading.role, dir.condition);
            warnings.extend((condition != Condition::Ok).then(|| dir.summary(settings)));
            let left = others.entry(dir.reading.device).or_insert(dir.reading.used);
            *left = left.saturating_sub(dir.logs + own(role));
            disks.push(Disk {
                path: dir.reading.path.to_string_lossy().into_owned(),
                role,
                state: condition.word().into(),
                usage: share.usage(),
                used_bytes: share.used,
                total_bytes: share.total,
                limit: if share.is_capacity { "capacity" } else { "device" }.into(),
            });
        }
        if bookie.stats.damage.get() > 0 {
            warnings.push("damaged data has been found; .bookie/events says where".into());
        }
        warnings.extend(cluster.as_ref().and_then(|cluster| {
            let (needed, [(_, writable), ..]) = (cluster.ensemble, cluster.census());
            (writable < needed as usize).then(|| {
                format!("{writable} bookies are writable, and ensemble={needed}; see .bookie/bookies")
            })
        }));
        warnings.extend(
            bookie
                .behind()
                .map(|lag| format!("it has not caught up with the volume for {} s", lag.as_secs())),
        );
        if supervision.supervisor_pid.is_none() {
            warnings.push(
                "the supervisor has died, so nothing would replace the worker; mount again when you can"
                    .into(),
            );
        }
        let available = space.available(txn.charged());
        let room: u64 = space.ledger_dirs().map(|dir| dir.room(settings)).max().unwrap_or(0).max(available);
        Snapshot {
            state: space.state().word().into(),
            reason: space.state().reason().map(str::to_owned),
            warnings,
            worker_pid: std::process::id(),
            supervision,
            version: env!("CARGO_PKG_VERSION").into(),
            disks,
            cluster,
            warn_threshold: settings.warn_threshold(),
            low_water_mark: settings.low_water_mark(),
            full_threshold: settings.full_threshold,
            ledgers: totals.ledgers,
            retired_ledgers: txn.catalog().retired.len() as u64,
            bytes: Bytes {
                content: totals.bytes,
                live: totals.live_stored,
                retired: totals.retired_stored,
                reclaimable: txn.catalog().garbage(),
                overhead: space.dirs().iter().map(|dir| own(dir.reading.role)).sum(),
                other_programs: others.values().sum(),
                available,
                cached: txn.cache_memory(),
            },
            fill_rate,
            seconds_to_full: (fill_rate >= 1.0 && available > 0).then(|| (room as f64 / fill_rate) as u64),
            gc,
        }
    }
}
