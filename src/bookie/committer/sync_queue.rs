//! Who waits for a sync of the journal, and which entries a power cut could still take back.

use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::ids::{EntryId, LedgerId};

pub type Waiter = Box<dyn FnOnce(&Result<()>) + Send>;

/// What one sync covers.
#[derive(Default)]
struct Group {
    waiters: Vec<Waiter>,
    /// By ledger, its first entry in the group.
    first_entries: FxHashMap<LedgerId, EntryId>,
}

/// Each waiter has a caller that is blocked in the kernel, which bounds the queue.
#[derive(Default)]
pub struct SyncQueue {
    /// What no sync has begun to cover.
    next: Group,
    /// What the sync that is under way covers.
    current: Group,
    /// A sync is wanted soon, though nobody waits for it.
    hastened: bool,
    /// The sync thread has found nothing to do, and waits with no deadline.
    pub syncer_is_idle: bool,
    /// The sync thread sleeps until there are this many waiters, or for a moment at most.
    pub waiters_awaited: usize,
    /// A sync has failed, so no later one would mean anything.
    pub failure: Option<Error>,
}

impl SyncQueue {
    pub fn note_entry(&mut self, ledger: LedgerId, entry: EntryId) {
        self.next.first_entries.entry(ledger).or_insert(entry);
    }

    pub fn first_unconfirmed(&self, ledger: LedgerId) -> Option<EntryId> {
        [&self.current, &self.next].iter().find_map(|group| group.first_entries.get(&ledger).copied())
    }

    pub fn add_waiter(&mut self, waiter: Waiter) {
        self.next.waiters.push(waiter);
    }

    pub fn waiters(&self) -> usize {
        self.next.waiters.len()
    }

    pub fn hasten(&mut self) {
        self.hastened = true;
    }

    pub fn is_wanted(&self) -> bool {
        self.hastened || !self.next.waiters.is_empty()
    }

    pub fn begin_sync(&mut self) {
        assert!(self.current.waiters.is_empty(), "the last sync has not ended");
        self.hastened = false;
        if self.failure.is_none() {
            std::mem::swap(&mut self.current.first_entries, &mut self.next.first_entries);
        }
        std::mem::swap(&mut self.current.waiters, &mut self.next.waiters);
    }

    /// Returns those who are to be told the outcome. After a failure, the entries stay unconfirmed for good.
    pub fn end_sync(&mut self) -> Vec<Waiter> {
        if self.failure.is_none() {
            self.current.first_entries.clear();
            self.current.first_entries.shrink_to(1024);
        }
        std::mem::take(&mut self.current.waiters)
    }

    /// Removes every waiter, so that the caller can fail them during an outage. What they waited
    /// for is still synced once that can be done.
    pub fn take_all_waiters(&mut self) -> Vec<Waiter> {
        self.hastened = self.is_wanted();
        self.current.waiters.drain(..).chain(self.next.waiters.drain(..)).collect()
    }
}
