//! Takes every change: asks the monitor, writes the journal, and then updates the catalog and the write cache.
//!
//! Invariants:
//! - A change is in the journal's file before anyone can see it, so a worker's death loses nothing
//!   that was visible. A change that is denied has left no trace. `last_resort` has the one exception.
//! - The catalog as of the checkpoint mark, plus the write cache, is the catalog as of the journal's end.
//! - The first record of a run is durable before another is written. `journal::Writer::resume` says why.
//! - No id is handed out before a record that reserves it is durable.
//! - After a sync has failed, nothing more is written, and nothing more counts as durable.
//!
//! The lock is held across the write to the journal's file, which is what puts changes in one
//! order. It is never held across a sync.

mod admission;
mod following;
mod gather;
mod group_commit;
mod last_resort;
mod sync_queue;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::gather::Gather;
use self::sync_queue::SyncQueue;
use super::context::Context;
use super::monitor::Monitor;
use super::replay::Record;
use super::shared_catalog::SharedCatalog;
use super::write_cache::{self, Cached, Frozen, WriteCache};
use crate::catalog::Change;
use crate::config::MAX_ENTRY;
use crate::entry_log::Span;
use crate::error::{Error, Result};
use crate::ids::{LedgerId, Seq, Time};
use crate::journal::format::{EntryHead, MAX_CHANGES};
use crate::journal::{self, JournalSegment, Priority, WriteError};
use crate::locks::{Condvar, Mutex, Rank};
use crate::space::{Access, CatalogRoom, Cause, Refusal, Shortage};

/// Ids are reserved this many ahead.
const ID_RANGE: u64 = 16384;

#[derive(Debug)]
pub enum Denied {
    /// Nothing was changed. Try again within [`super::signals::Progress::retry`].
    Wait,
    Refused(Refusal),
}

impl From<Refusal> for Denied {
    fn from(refusal: Refusal) -> Denied {
        Denied::Refused(refusal)
    }
}

/// A note, kept outside the worker, of which record a request has become.
pub trait Receipt {
    /// Called just before the record `seq` is written.
    fn write(&self, seq: Seq);

    /// Called if that record was not written after all, before another can take its number.
    fn void(&self);
}

pub struct Append<'a> {
    pub ledger: LedgerId,
    /// Where the entry starts. What lies between the ledger's end and there must be a gap in `changes`.
    pub offset: u64,
    pub data: &'a [u8],
    pub time: Time,
    /// They go in the same record, before the entry.
    pub changes: Vec<Change>,
    /// The first entry of another ledger, which `changes` bring into view. It goes in a record of its own just
    /// before, and the two are admitted together and confirmed together.
    pub draft: Option<(LedgerId, &'a [u8])>,
}

impl Append<'_> {
    pub fn new(ledger: LedgerId, offset: u64, data: &[u8], time: Time) -> Append<'_> {
        Append { ledger, offset, data, time, changes: Vec::new(), draft: None }
    }
}

pub struct Usage {
    /// The most that the cached entries can take on disk.
    pub charged: u64,
    pub cache_memory: u64,
    /// Written since this worker began.
    pub journal_bytes: u64,
}

pub struct Committer {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    one_sync_at_a_time: Mutex<()>,
    state: Mutex<State>,
    sync_wanted: Condvar,
    /// Set when a waiter joins the sync queue, for a syncer that spins without the lock.
    waiter_came: AtomicBool,
}

struct State {
    /// Absent if the store is open for reading only.
    journal: Option<journal::Writer>,
    cache: WriteCache,
    catalog_room: CatalogRoom,
    /// The last checkpoint found no room below the threshold for the catalog to grow.
    catalog_is_stuck: bool,
    /// The part of the budget that a checkpoint is allocating for the catalog.
    claimed: u64,
    /// Set while the cache has deletions that the journal does not, to why checkpoints found no room.
    unjournaled: Option<Error>,
    syncs: SyncQueue,
    gather: Gather,
    phase: Phase,
    next_id: u64,
    /// The catalog's id limit as of the last sync.
    durable_id_limit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// The first record of this run is not durable yet.
    Starting,
    Running,
    Closed,
}

impl Committer {
    /// `cache` and the catalog are as replay has left them, and `journal` goes on from there.
    pub(super) fn new(
        context: Arc<Context>,
        catalog: Arc<SharedCatalog>,
        monitor: Arc<Monitor>,
        journal: Option<journal::Writer>,
        cache: WriteCache,
    ) -> Committer {
        let id_limit = catalog.read().id_limit();
        let state = State {
            journal,
            cache,
            catalog_room: CatalogRoom::new(context.sizes.allowance()),
            catalog_is_stuck: false,
            claimed: 0,
            unjournaled: None,
            syncs: SyncQueue::default(),
            gather: Gather::default(),
            phase: Phase::Starting,
            next_id: id_limit,
            durable_id_limit: id_limit,
        };
        Committer {
            context,
            catalog,
            monitor,
            one_sync_at_a_time: Mutex::new(Rank::JournalSync, ()),
            state: Mutex::new(Rank::Committer, state),
            sync_wanted: Condvar::default(),
            waiter_came: AtomicBool::new(false),
        }
    }

    /// Whether a change of this kind would be taken now, room permitting.
    pub fn allows(&self, access: Access) -> Result<(), Denied> {
        self.check_access(&self.state.lock(), access)
    }

    /// A number for an inode or a ledger.
    pub fn new_id(&self) -> Result<u64, Denied> {
        let state = &mut *self.state.lock();
        self.check_access(state, Access::Alter)?;
        let id = state.next_id;
        if id + ID_RANGE / 2 > self.catalog.read().id_limit() {
            self.check_room(state, Priority::Normal)?;
            self.write(state, Priority::Normal, vec![Change::IdLimit(id + ID_RANGE)], None, None)?;
            self.hasten_sync(state);
        }
        if id >= state.durable_id_limit {
            return Err(self.wait());
        }
        state.next_id += 1;
        Ok(id)
    }

    /// Journals `changes` as one record, then applies them. In a full store, they are charged to `user`.
    pub fn commit(
        &self,
        access: Access,
        user: u32,
        changes: Vec<Change>,
        receipt: Option<&dyn Receipt>,
    ) -> Result<(), Denied> {
        let priority = match access {
            Access::Append | Access::Alter | Access::Acknowledge => Priority::Normal,
            Access::Free | Access::Control => Priority::Urgent,
        };
        let deletes = changes.iter().any(|change| matches!(change, Change::Ledger(_, None)));
        let switches = changes.iter().any(|change| matches!(change, Change::ReadOnly(_)));

        let state = &mut *self.state.lock();
        self.check_access(state, access)?;
        let growth = self.check_catalog_room(state, access, user, &changes)?;
        if access == Access::Free
            && let Some(stall) = self.stall_that_bars_journal(state, &changes)
        {
            self.apply_unjournaled(state, stall, changes, receipt)?;
        } else {
            self.check_room(state, priority)?;
            self.write(state, priority, changes, None, receipt)?;
        }
        self.note_growth(state, user, growth);
        if deletes {
            self.context.wakeups.compactor.raise();
        }
        if switches {
            self.monitor.switch_changed();
        }
        Ok(())
    }

    /// Adds one entry to a ledger, which must exist.
    pub fn append(&self, append: Append, receipt: Option<&dyn Receipt>) -> Result<(), Denied> {
        let state = &mut *self.state.lock();
        self.check_access(state, Access::Append)?;
        let draft_cost = append.draft.map_or(0, |(_, data)| write_cache::cost(data.len()));
        self.check_budget(state, write_cache::cost(append.data.len()) + draft_cost)?;
        self.check_room(state, Priority::Normal)?;
        if !append.changes.is_empty() {
            self.check_catalog_room(state, Access::Append, 0, &append.changes)?;
        }
        if let Some((ledger, data)) = append.draft {
            self.write_entry(state, Append::new(ledger, 0, data, append.time), None)?;
        }
        self.write_entry(state, append, receipt)
    }

    fn write_entry(
        &self,
        state: &mut State,
        append: Append,
        receipt: Option<&dyn Receipt>,
    ) -> Result<(), Denied> {
        let Append { ledger, offset, data, time, changes, .. } = append;
        let id = self.catalog.read().ledger(ledger).map(|row| row.next_entry);
        let id = id.expect("the caller keeps the ledger from being deleted");
        let head = EntryHead { ledger, id, offset, time };
        self.write(state, Priority::Normal, changes, Some((head, data)), receipt)?;
        state.syncs.note_entry(ledger, id);
        if data.len() as u64 >= MAX_ENTRY / 2 {
            // Bulk data goes to the disk twice. This way the journal's copy overlaps the checkpoint's.
            self.hasten_sync(state);
        }
        if ledger.segment().is_none() {
            self.context.stats.entries.inc();
            self.context.stats.entry_bytes.inc_by(data.len() as u64);
        }
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let state = self.state.lock();
        Usage {
            charged: state.cache.charge(),
            cache_memory: state.cache.memory(),
            journal_bytes: state.journal.as_ref().map_or(0, |journal| journal.bytes_written),
        }
    }

    /// Writes one record and applies it.
    fn write(
        &self,
        state: &mut State,
        priority: Priority,
        changes: Vec<Change>,
        entry: Option<(EntryHead, &[u8])>,
        receipt: Option<&dyn Receipt>,
    ) -> Result<(), Denied> {
        assert!(state.syncs.failure.is_none(), "a failed sync has made the store read-only");
        let journal = state.journal.as_mut().expect("a store with no journal writer is read-only");
        let mut encoded = Vec::new();
        Change::encode_all(&changes, &mut encoded);
        if encoded.len() > MAX_CHANGES {
            return Err(Refusal::NoSpace(Shortage::RecordTooLarge).into());
        }
        if let Some(receipt) = receipt {
            receipt.write(journal.position().seq);
        }
        if let Err(error) = journal.write(&encoded, entry, priority) {
            if let Some(receipt) = receipt {
                receipt.void();
            }
            return Err(self.deny_after(error));
        }
        Record { changes, encoded: &encoded, entry }.apply(&mut self.catalog.write(), &mut state.cache, None);

        let journal_is_low = journal.ready_segments() * 2 < self.context.sizes.journal_segments;
        if journal_is_low || state.cache.is_worth_a_checkpoint(self.context.settings().write_cache) {
            self.context.wakeups.checkpointer.raise();
        }
        if std::mem::take(&mut state.syncs.syncer_is_idle) {
            self.wake_syncer();
        }
        Ok(())
    }

    fn deny_after(&self, error: WriteError) -> Denied {
        match error {
            WriteError::Full => self.wait_for_checkpoint(),
            WriteError::Failed(error) if error.is_no_space() => {
                Refusal::NoSpace(Shortage::WriteFailed(error)).into()
            }
            WriteError::Failed(error) => {
                let failure = self.monitor.fail_store(&error);
                Refusal::ReadOnly(Cause::Failure(failure)).into()
            }
        }
    }

    /// Writes and syncs the first record of this run, which reserves its ids. With no journal segment
    /// ready it does nothing, and changes go on waiting for the checkpoint that will bring one.
    pub(super) fn begin_run(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.phase != Phase::Starting || self.monitor.allows(Access::Control).is_err() {
            return Ok(());
        }
        let reservation = vec![Change::IdLimit(state.next_id + ID_RANGE)];
        match self.write(&mut state, Priority::Urgent, reservation, None, None) {
            Ok(()) => drop(state),
            // The journal's space could not be set aside. Changes must be refused, and not left to wait.
            Err(Denied::Refused(Refusal::NoSpace(Shortage::WriteFailed(error)))) => return Err(error),
            Err(_) => return Ok(()),
        }
        self.sync_journal()?;
        let mut state = self.state.lock();
        if state.phase == Phase::Starting {
            state.phase = Phase::Running;
        }
        self.context.progress.announce();
        Ok(())
    }

    /// Takes no more changes.
    pub(super) fn close(&self) {
        let state = &mut *self.state.lock();
        if state.phase == Phase::Running && self.monitor.allows(Access::Control).is_ok() {
            // This hands back the ids that were reserved. If it fails, they are merely skipped.
            let _ = self.write(state, Priority::Urgent, vec![Change::IdLimit(state.next_id)], None, None);
        }
        state.phase = Phase::Closed;
    }

    pub(super) fn add_journal_segment(&self, segment: JournalSegment) {
        if let Some(journal) = &mut self.state.lock().journal {
            journal.add_ready(segment);
        }
        self.context.progress.announce();
    }

    pub(super) fn ready_journal_segments(&self) -> u64 {
        self.state.lock().journal.as_ref().map_or(0, journal::Writer::ready_segments)
    }

    /// The generation that a checkpoint has begun with.
    pub(super) fn frozen(&self) -> Option<Arc<Frozen>> {
        self.state.lock().cache.frozen()
    }

    /// Ends the cache's active generation, unless it is empty. None may be frozen already.
    pub(super) fn freeze(&self) -> Option<Arc<Frozen>> {
        let state = &mut *self.state.lock();
        let journal = state.journal.as_ref()?;
        let catalog = self.catalog.read();
        let mark = journal.checkpoint_mark();
        let has_news = mark.seq > catalog.mark().seq || state.unjournaled.is_some();
        has_news.then(|| state.cache.freeze(&catalog, mark))
    }

    /// What brings the stored catalog up to this instant, encoded.
    pub(super) fn unstored_changes(&self) -> Vec<u8> {
        self.state.lock().cache.unstored_changes(&self.catalog.read())
    }

    /// Takes back a generation that found no room.
    pub(super) fn thaw(&self, frozen: Arc<Frozen>) {
        drop(frozen);
        self.state.lock().cache.thaw();
    }

    /// Lets go of the frozen generation. The catalog must list its blocks, and the monitor must have
    /// measured them, so that readers and the budget find them in one place or the other.
    pub(super) fn release(&self, frozen: &Frozen) {
        assert_eq!(self.catalog.read().mark(), frozen.mark, "the generation has not been stored");
        let mut state = self.state.lock();
        state.cache.release_frozen();
        state.unjournaled = None;
        drop(state);
        self.context.progress.announce();
    }

    /// The first cached block of `ledger` that ends after `offset`.
    pub(super) fn cached_block(&self, ledger: LedgerId, offset: u64) -> Option<Cached> {
        self.state.lock().cache.find(ledger, |span| span.end() > offset).cloned()
    }

    /// The first cached block of `ledger`, and the first that has `reached` a target.
    pub(super) fn cached_spans(
        &self,
        ledger: LedgerId,
        reached: impl Fn(&Span) -> bool,
    ) -> (Option<Span>, Option<Span>) {
        let cache = &self.state.lock().cache;
        let span_of = |cached: &Cached| *cached.span();
        (cache.find(ledger, |_| true).map(span_of), cache.find(ledger, reached).map(span_of))
    }
}
