//! The locks of the engine and the filesystem, and the one order in which they are taken.
//!
//! They are parking_lot's, with two additions that a release build leaves out: each thread checks
//! the order, and a test can put them under a seeded scheduler.

#[cfg(test)]
pub mod scheduler;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// The lock order. A thread may take a lock only if all that it holds come earlier in this list.
///
/// An append takes `Files`, `Accounts`, `Committer`, `Space`, `Catalog` and `Leaf`. None of those is held
/// across a sync or a read of storage, or for a walk over all files.
#[derive(Clone, Copy, Debug)]
pub enum Rank {
    /// Held while an in-place file's content changes.
    InPlace,
    /// The filesystem's open files. Every change to the tree is staged and committed under it.
    Files,
    /// What each group with a quota holds.
    Accounts,
    /// What the history keeps in memory.
    History,
    /// Held through a garbage collection.
    Compactor,
    /// Held while an entry log's filters are written or deleted.
    Filters,
    /// Held through a checkpoint.
    Checkpointer,
    /// Held while a follower catches up.
    Follower,
    /// Held while entry logs are created or deleted, and through a catalog edit.
    EntryLogs,
    /// Held through a sync of the journal.
    JournalSync,
    /// Held through a search or a rebuild of the block index.
    Index,
    /// Held while an entry log is opened for reading.
    OpenLogs,
    /// Held while the disks are measured.
    Measuring,
    /// The journal writer, the write cache and the sync queue.
    Committer,
    Space,
    Catalog,
    /// No lock is taken under one of these.
    Leaf,
}

thread_local! {
    /// A bit for each rank that this thread holds.
    static HELD_RANKS: Cell<u32> = const { Cell::new(0) };
}

/// What every lock has besides its data.
struct Order {
    rank: Rank,
    #[cfg(test)]
    gate: Option<scheduler::Gate>,
}

/// A lock's entry in its thread's record, for as long as the lock is held.
struct Ticket<'a> {
    order: &'a Order,
    #[cfg(test)]
    pass: Option<scheduler::Pass<'a>>,
}

impl Order {
    fn new(rank: Rank) -> Order {
        Order {
            rank,
            #[cfg(test)]
            gate: scheduler::Gate::if_scheduled(),
        }
    }

    fn enter(&self) -> Ticket<'_> {
        // Scheduled threads share one thread's record. The scheduler finds their deadlocks itself.
        #[cfg(test)]
        if let Some(gate) = &self.gate {
            return Ticket { order: self, pass: Some(gate.enter()) };
        }
        if cfg!(debug_assertions) {
            let held = HELD_RANKS.get();
            assert!(held >> self.rank as u32 == 0, "{:?} is taken out of order, under {held:#b}", self.rank);
            HELD_RANKS.set(held | 1 << self.rank as u32);
        }
        Ticket {
            order: self,
            #[cfg(test)]
            pass: None,
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD_RANKS.set(HELD_RANKS.get() & !(1 << self.order.rank as u32));
        }
    }
}

pub struct Guard<'a, G> {
    inner: G,
    #[cfg_attr(not(test), expect(dead_code, reason = "it acts when it is dropped"))]
    ticket: Ticket<'a>,
}

pub type MutexGuard<'a, T> = Guard<'a, parking_lot::MutexGuard<'a, T>>;
pub type ReadGuard<'a, T> = Guard<'a, parking_lot::RwLockReadGuard<'a, T>>;
pub type WriteGuard<'a, T> = Guard<'a, parking_lot::RwLockWriteGuard<'a, T>>;

impl<G: Deref> Deref for Guard<'_, G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.inner
    }
}

impl<G: DerefMut> DerefMut for Guard<'_, G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.inner
    }
}

pub struct Mutex<T> {
    order: Order,
    inner: parking_lot::Mutex<T>,
}

impl<T> Mutex<T> {
    pub fn new(rank: Rank, value: T) -> Mutex<T> {
        Mutex { order: Order::new(rank), inner: parking_lot::Mutex::new(value) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let ticket = self.order.enter();
        Guard { inner: self.inner.lock(), ticket }
    }
}

/// A writer that waits keeps new readers out, so it waits for one reader's hold at most.
pub struct RwLock<T> {
    order: Order,
    inner: parking_lot::RwLock<T>,
}

impl<T> RwLock<T> {
    pub fn new(rank: Rank, value: T) -> RwLock<T> {
        RwLock { order: Order::new(rank), inner: parking_lot::RwLock::new(value) }
    }

    pub fn read(&self) -> ReadGuard<'_, T> {
        let ticket = self.order.enter();
        Guard { inner: self.inner.read(), ticket }
    }

    pub fn write(&self) -> WriteGuard<'_, T> {
        let ticket = self.order.enter();
        Guard { inner: self.inner.write(), ticket }
    }
}

#[derive(Default)]
pub struct Condvar {
    inner: parking_lot::Condvar,
    #[cfg(test)]
    scheduled: scheduler::Condvar,
}

impl Condvar {
    pub fn wait<T>(&self, guard: &mut MutexGuard<T>) {
        #[cfg(test)]
        if let Some(pass) = &mut guard.ticket.pass {
            return parking_lot::MutexGuard::unlocked(&mut guard.inner, || self.scheduled.wait(pass));
        }
        self.inner.wait(&mut guard.inner);
    }

    /// Returns whether the time ran out. Under the scheduler it never does.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, at_most: Duration) -> bool {
        #[cfg(test)]
        if guard.ticket.pass.is_some() {
            self.wait(guard);
            return false;
        }
        self.inner.wait_for(&mut guard.inner, at_most).timed_out()
    }

    pub fn notify_all(&self) {
        #[cfg(test)]
        self.scheduled.notify_all();
        self.inner.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic = "Committer is taken out of order"]
    fn a_lock_that_is_taken_out_of_order_is_caught() {
        let committer = Mutex::new(Rank::Committer, ());
        let catalog = RwLock::new(Rank::Catalog, ());
        drop((committer.lock(), catalog.read()));
        drop((catalog.read(), committer.lock()));
    }
}
