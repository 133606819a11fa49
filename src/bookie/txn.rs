//! Changing the store: the state's consent, the budget, the journal, and only then memory.

use std::sync::Arc;

use parking_lot::MutexGuard;

use super::{Bookie, Core, write_cache};
use crate::catalog::{Catalog, Change, Gap};
use crate::config::{MAX_ENTRY, Settings};
use crate::entry_log::Span;
use crate::ids::{LedgerId, Seq, Time};
use crate::journal::format::{EntryHead, MAX_CHANGES};
use crate::journal::{JournalSegment, Priority, WriteError};
use crate::space::{Access, Admission, Refusal, Space};

/// Ids are reserved durably, this many ahead, so that no power cut lets one be used twice.
pub(super) const ID_RANGE: u64 = 16384;

#[derive(Debug, PartialEq)]
pub enum Denied {
    /// Nothing was changed. Try again after [`Bookie::await_progress`] with this turn.
    Wait(u64),
    Refused(Refusal),
}

pub(super) struct Ids {
    pub next: u64,
    /// The catalog's limit as of the last sync.
    pub durable_limit: u64,
}

/// Sole access to the catalog, to look and then to change.
pub struct Txn<'a> {
    pub(super) bookie: &'a Bookie,
    pub(super) core: MutexGuard<'a, Core>,
}

impl Bookie {
    pub fn begin(&self) -> Txn<'_> {
        Txn { bookie: self, core: self.core.lock() }
    }

    pub fn await_progress(&self, turn: u64) {
        self.progress.wait_while(&mut self.core.lock(), |core| core.turn == turn);
    }
}

impl Txn<'_> {
    pub fn catalog(&self) -> &Catalog {
        &self.core.catalog
    }

    pub fn space(&self) -> &Space {
        &self.core.space
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.core.space.settings
    }

    pub fn has_other_writer(&self) -> bool {
        self.bookie.medium.has_other_writer()
    }

    /// The most that the cached entries can take on disk.
    pub fn charged(&self) -> u64 {
        self.core.cache.charge()
    }

    pub fn cache_memory(&self) -> u64 {
        self.core.cache.memory()
    }

    pub fn journal_bytes(&self) -> u64 {
        self.core.journal.as_ref().map_or(0, |journal| journal.bytes_written)
    }

    /// That of the next change to be committed.
    pub fn next_seq(&self) -> Seq {
        self.core.journal.as_ref().map_or(Seq(u64::MAX), |journal| journal.position().seq)
    }

    pub fn allows(&self, access: Access) -> Result<(), Denied> {
        if self.core.closed {
            return Err(Denied::Wait(self.core.turn));
        }
        self.core.space.state().allows(access).map_err(Denied::Refused)
    }

    /// A number for an inode or a ledger. The caller must add `changes` to what it commits.
    pub fn new_id(&mut self, access: Access, changes: &mut Vec<Change>) -> Result<u64, Denied> {
        self.allows(access)?;
        let (next, limit) = (self.core.ids.next, self.core.catalog.id_limit);
        if next >= self.core.ids.durable_limit {
            if next >= limit {
                self.commit(access, vec![Change::IdLimit(next + ID_RANGE)])?;
            }
            self.hasten_sync();
            return Err(self.wait());
        }
        if next + ID_RANGE / 2 > limit {
            changes.push(Change::IdLimit(next + ID_RANGE));
            self.hasten_sync();
        }
        self.core.ids.next += 1;
        Ok(next)
    }

    /// Journals `changes` as one record, then applies them.
    pub fn commit(&mut self, access: Access, changes: Vec<Change>) -> Result<(), Denied> {
        self.allows(access)?;
        self.record(access, changes, None)
    }

    /// Adds an entry to `ledger`, after `gap` bytes of zeros.
    pub fn append(&mut self, ledger: LedgerId, gap: u64, data: &[u8], time: Time) -> Result<(), Denied> {
        self.allows(Access::Append)?;
        let cost = write_cache::cost(data.len());
        match self.core.space.admit(self.charged(), cost) {
            Admission::Fits => {}
            // Only a compaction is in the way, and it will say when it is done.
            Admission::AfterCheckpoint if self.charged() == 0 => return Err(self.wait()),
            Admission::AfterCheckpoint => return Err(self.wait_for_checkpoint()),
            Admission::TooLarge => {
                self.core.space.meet_threshold(cost);
                self.bookie.judge(&mut self.core);
                let reason = self.space().state().reason().unwrap_or("the ledger directories have no room");
                return Err(Denied::Refused(Refusal::NoSpace(reason.to_owned())));
            }
        }
        let (size, id) =
            self.catalog().ledger(ledger).map(|row| (row.size, row.next_entry)).unwrap_or_default();
        let head = EntryHead { ledger, id, offset: size + gap, time };
        let changes = if gap > 0 {
            vec![Change::Gap(ledger, size, Gap { end: head.offset, lost: false })]
        } else {
            Vec::new()
        };
        self.record(Access::Append, changes, Some((head, data)))?;
        self.core.commit.note_entry(ledger, id);
        if data.len() as u64 >= MAX_ENTRY / 2 {
            // Bulk data goes to the disk twice. This way the journal's copy overlaps the checkpoint's.
            self.hasten_sync();
        }
        self.bookie.stats.entries.inc();
        self.bookie.stats.entry_bytes.inc_by(data.len() as u64);
        Ok(())
    }

    fn record(
        &mut self,
        access: Access,
        changes: Vec<Change>,
        entry: Option<(EntryHead, &[u8])>,
    ) -> Result<(), Denied> {
        let priority = if matches!(access, Access::Free | Access::Control) {
            Priority::Urgent
        } else {
            Priority::Normal
        };
        let limit = self.settings().write_cache;
        // Halves, so that one fills while the other is stored. Unequal parts would take turns stalling.
        let cache = &self.core.cache;
        if priority == Priority::Normal && (cache.memory() >= limit || cache.active.memory >= limit / 2) {
            return Err(self.wait_for_checkpoint());
        }
        let mut encoded = Vec::new();
        Change::encode_all(&changes, &mut encoded);
        let core = &mut *self.core;
        let (Some(journal), None) = (&mut core.journal, &core.space.flags.failure) else {
            return Err(self.read_only());
        };
        if encoded.len() > MAX_CHANGES {
            return Err(Denied::Refused(Refusal::NoSpace(
                "the change is too large for one journal record".into(),
            )));
        }
        if !core.commit.run_begun {
            return Err(self.wait_for_checkpoint());
        }
        match journal.write(&encoded, entry, priority) {
            Ok(()) => {}
            Err(WriteError::Full) => return Err(self.wait_for_checkpoint()),
            Err(WriteError::Failed(error)) if error.is_no_space() => {
                return Err(Denied::Refused(Refusal::NoSpace(format!("{error}; free space on that disk"))));
            }
            Err(WriteError::Failed(error)) => {
                self.bookie.fail(core, &error);
                return Err(self.read_only());
            }
        }
        let journal_is_low = journal.ready_segments() * 2 < self.bookie.sizes.journal_segments;
        let (deletions, was_read_only) = (core.deletions, core.catalog.read_only);
        core.apply(changes, &encoded, entry, None);
        if journal_is_low || core.cache.active.memory >= limit / 4 {
            self.bookie.checkpoint_wanted.raise();
        }
        if core.deletions != deletions {
            self.bookie.gc_wanted.raise();
        }
        if core.catalog.read_only != was_read_only {
            self.bookie.judge(core);
        }
        if std::mem::take(&mut core.commit.syncer_asleep) {
            self.bookie.sync_wanted.notify_one();
        }
        Ok(())
    }

    fn wait_for_checkpoint(&self) -> Denied {
        self.bookie.checkpoint_wanted.raise();
        match &self.space().flags.stalled {
            Some(why) => Denied::Refused(Refusal::NoSpace(format!("{why}; free space on that disk"))),
            None => self.wait(),
        }
    }

    fn wait(&self) -> Denied {
        self.space().outage().map_or(Denied::Wait(self.core.turn), Denied::Refused)
    }

    fn read_only(&self) -> Denied {
        Denied::Refused(Refusal::ReadOnly(self.space().state().reason().unwrap_or_default().to_owned()))
    }
}

impl Core {
    /// Applies a journal record to memory, for the first time or in a replay.
    pub(super) fn apply(
        &mut self,
        changes: Vec<Change>,
        encoded: &[u8],
        entry: Option<(EntryHead, &[u8])>,
        spill: Option<(&JournalSegment, u64)>,
    ) {
        self.cache.add_changes(encoded);
        for change in changes {
            self.deletions += u64::from(matches!(change, Change::Ledger(_, None)));
            self.catalog.apply(change);
        }
        if let Some((head, data)) = entry
            && let Some(last_time) = self.catalog.append(&head, data.len() as u64)
        {
            self.cache.add_entry(Span::of_entry(&head, data, last_time), data, spill);
        }
    }
}
