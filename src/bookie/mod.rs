//! Ledgers: the storage engine that joins the journal, the entry logs, the catalog and the index.
//!
//! Nothing here but `background` starts a thread or looks at a clock to decide, so the simulator can
//! drive every step itself. Locks are taken in this order: `collector`, `keeper`, `syncing`,
//! `locator`, `measuring`, `core`. Only `core` is on the path of an append, and it is never held
//! across a read or a sync of a disk.

mod background;
mod checkpoint;
mod commit;
mod compaction;
mod entries;
mod follow;
mod gc;
mod locate;
mod read;
mod read_cache;
mod recovery;
mod scrub;
mod stats;
mod txn;
mod write_cache;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

pub use background::{Signal, spawn};
pub use entries::Target;
pub use gc::{Effort, Progress};
pub use read::{Patience, Piece, ReadError};
pub use recovery::{format, sizes};
pub use stats::Stats;
pub use txn::{Denied, Txn};

use crate::catalog::{self, Catalog, Change};
use crate::config::{Settings, Sizes};
use crate::error::{Error, Result};
use crate::events::{Events, Kind};
use crate::ids::{LogId, Seq};
use crate::journal;
use crate::medium::{DirId, Medium};
use crate::space::{Access, Reserve, Space};

pub type FailureHook = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub struct Options {
    pub settings: Settings,
    /// Without one, the index is kept in memory.
    pub index_dir: Option<PathBuf>,
    /// An earlier worker of this mount has had the store open, and all its syncs succeeded.
    pub warm: bool,
    /// The I/O error that an earlier worker of this mount met.
    pub failure: Option<String>,
    pub on_failure: Option<FailureHook>,
    /// Told the first change that the journal lacks, before anything new can take that number.
    pub on_replayed: Option<Box<dyn FnOnce(Seq)>>,
}

pub struct Bookie {
    pub medium: Arc<dyn Medium>,
    pub sizes: Sizes,
    pub events: Events,
    pub stats: Stats,
    core: Mutex<Core>,
    /// Signals that a change which was told to wait may now go through.
    progress: Condvar,
    sync_wanted: Condvar,
    checkpoint_wanted: Signal,
    gc_wanted: Signal,
    monitor_wanted: Signal,
    index_wanted: Signal,
    scrub_wanted: Signal,
    collector: Mutex<gc::Collector>,
    gc_progress: Mutex<Progress>,
    keeper: Mutex<Keeper>,
    syncing: Mutex<()>,
    locator: Mutex<locate::Locator>,
    measuring: Mutex<()>,
    read_cache: read_cache::ReadCache,
    /// When a follower last had all that was confirmed.
    caught_up: Mutex<Instant>,
    on_failure: Option<FailureHook>,
}

/// What every change touches.
struct Core {
    catalog: Catalog,
    /// Absent if the store is open for reading only.
    journal: Option<journal::Writer>,
    cache: write_cache::WriteCache,
    space: Space,
    commit: commit::Queue,
    ids: txn::Ids,
    /// Counts the signals of `progress`.
    turn: u64,
    /// Counts deleted ledgers, so that collection knows when to look again.
    deletions: u64,
    closed: bool,
}

/// What checkpoints and compactions change on storage, one at a time.
struct Keeper {
    store: catalog::Store,
    ring: journal::Ring,
    reserve: Reserve,
    /// The log that the next checkpoint adds to.
    open_log: Option<LogId>,
    last_dir: DirId,
    next_log: LogId,
    /// How far a follower has read the journal.
    followed: journal::Position,
}

impl Bookie {
    pub fn settings(&self) -> Arc<Settings> {
        self.core.lock().space.settings.clone()
    }

    pub fn reconfigure(&self, settings: Settings) {
        let mut core = self.core.lock();
        self.read_cache.set_limit(settings.read_cache);
        core.space.settings = Arc::new(settings);
        drop(core);
        self.measure();
        self.sync_wanted.notify_one();
        [&self.scrub_wanted, &self.checkpoint_wanted, &self.gc_wanted, &self.monitor_wanted]
            .into_iter()
            .for_each(Signal::raise);
    }

    /// Reads the disks, and judges the state by what they say.
    pub fn measure(&self) {
        self.measure_and(|_| {});
    }

    /// As [`Bookie::measure`], making `change` in the same instant as the readings take effect.
    fn measure_and(&self, change: impl FnOnce(&mut Core)) {
        // Held throughout, or readings from before a checkpoint could replace those from after it.
        let in_order = self.measuring.lock();
        let readings = self.medium.readings();
        let mut core = self.core.lock();
        change(&mut core);
        let mut logs = BTreeMap::<DirId, u64>::new();
        core.catalog.logs.values().for_each(|log| *logs.entry(log.dir).or_default() += log.len);
        core.space.observe(readings, |dir| logs.get(&dir).copied().unwrap_or(0));
        self.judge(&mut core);
        if let Some(outage) = core.space.outage() {
            let waiters = core.commit.take_all_waiters();
            drop((core, in_order));
            waiters.into_iter().for_each(|done| done(&Err(Error::unreachable(outage.clone()))));
        }
    }

    fn judge(&self, core: &mut Core) {
        let before: Vec<_> = core.space.dirs().iter().map(|dir| dir.condition).collect();
        let was = std::mem::discriminant(core.space.state());
        let was_word = core.space.state().word();
        core.space.flags.operator_read_only = core.catalog.read_only;
        core.space.judge();
        for (dir, _) in core.space.dirs().iter().zip(before).filter(|(dir, was)| dir.condition != *was) {
            let topic = format!("{} {}", dir.title(), dir.condition.word());
            self.events.fold(Kind::Notice, topic, dir.summary(&core.space.settings));
            self.gc_wanted.raise();
        }
        let state = core.space.state();
        if std::mem::discriminant(state) != was {
            let reason = state.reason().unwrap_or("appends are accepted");
            self.events.record(Kind::State, format!("{was_word} -> {}: {reason}", state.word()));
            self.stats.transitions.inc();
            [&self.checkpoint_wanted, &self.gc_wanted, &self.monitor_wanted]
                .into_iter()
                .for_each(Signal::raise);
        }
        self.announce_progress(core);
    }

    fn announce_progress(&self, core: &mut Core) {
        core.turn += 1;
        self.progress.notify_all();
    }

    /// Turns the store read-only for the rest of the mount: what reached the disk is no longer known.
    fn fail(&self, core: &mut Core, error: &Error) {
        if core.space.flags.failure.is_none() {
            let failure = crate::space::failure_text(error);
            // A write is given up only as the store closes. The spool has it, and the next worker sends it.
            let outlasts_worker = !matches!(error, Error::Unreachable(_));
            self.on_failure.iter().filter(|_| outlasts_worker).for_each(|hook| hook(&failure));
            core.space.flags.failure = Some(failure);
            self.judge(core);
        }
    }

    /// Passes on the outcome of a write to storage. Any error but a lack of space is final.
    fn latch<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if !error.is_no_space() {
                self.fail(&mut self.core.lock(), error);
            }
        })
    }

    /// Whether checkpoints and compactions may write.
    fn may_write(&self) -> Result<()> {
        let core = self.core.lock();
        let space = &core.space;
        let broken = space.flags.failure.is_some()
            || space.outage().is_some()
            || space.dirs().iter().any(|dir| dir.reading.fault.is_some());
        match space.state().reason() {
            Some(reason) if broken || core.journal.is_none() => {
                Err(Error::unusable(std::io::Error::other(reason)))
            }
            _ => Ok(()),
        }
    }

    /// Records that something could not be read because of `cause`.
    fn report_unreadable(&self, topic: String, text: String, cause: &Error) {
        self.stats.damage.inc_by(u64::from(!cause.is_out_of_reach()));
        self.events.fold(if cause.is_out_of_reach() { Kind::Notice } else { Kind::Damage }, topic, text);
    }

    /// Makes all that was accepted durable. Any later change waits for ever, for a new worker to take.
    /// Closed `for_good`, the next mount has nothing to replay, and may be on another host.
    pub fn close(&self, for_good: bool) -> Result<()> {
        self.medium.wait_out_outages(false);
        let mut txn = self.begin();
        // Hands back the ids that were reserved. If that fails, they are merely skipped.
        let unused = Change::IdLimit(txn.core.ids.next);
        let _ = txn.commit(Access::Control, vec![unused]);
        txn.core.closed = true;
        drop(txn);
        let mut outcome = self.sync();
        if for_good && outcome.is_ok() && self.may_write().is_ok() {
            // With no room, the entries stay in the journal, and are as safe there.
            outcome = self.checkpoint().or_else(Error::unless_no_space);
        }
        self.close_index();
        outcome.and_then(|()| if for_good { self.medium.close() } else { Ok(()) })
    }
}
