//! Room for the catalog's rows, and who may use the last of it.
//!
//! Rows are accepted only into space that the catalog has allocated already, and it allocates only
//! below `full-threshold`. So names cannot carry a disk past that, and a disk that another program
//! has filled still takes every catalog edit. From the footprint up, each segment's space is:
//!
//! | Part | For | Size |
//! |---|---|---|
//! | headroom | growth until the next checkpoint allocates more | an eighth of the footprint |
//! | the allowance | growth while the store is full | fixed |
//! | the history's room | records that wait to be appended to the history | as the allowance |
//! | overhead | frames, the rows that checkpoints add, and the overdraft | a quarter of the allowance, and 1/128 |
//!
//! The *overdraft* lets the operators retire a file, which adds a little, when no allowance is left.
//! Without it, a store might have no file that could be deleted.

use rustc_hash::FxHashMap;

use super::Access;
use crate::catalog::{Allocation, Totals};
use crate::ids::OPERATORS;
use crate::journal::format::MAX_CHANGES;

/// The history leaves most of a journal record to the change that it is about.
const MOST_IN_ONE_RECORD: u64 = MAX_CHANGES as u64 / 4;
/// While a store takes appends, waiting lines need no more than this fraction of their room.
const AMPLE: u64 = 3;

pub struct CatalogRoom {
    allowance: u64,
    allocation: Allocation,
    /// By user, what each has added since the store was last writable.
    spent: FxHashMap<u32, u64>,
    overdraft: u64,
}

/// What the history's rows may take, in one record of the journal.
pub struct RecordRoom {
    /// The size of the room that is kept for them, and how much of it is taken.
    kept: u64,
    taken: u64,
    /// What the rest of the record frees.
    freed: u64,
    /// The headroom, if the store takes appends. Only the backlog of a store that has been full needs that.
    pub headroom: u64,
    /// What the segments are sure to hold besides.
    left: u64,
}

impl RecordRoom {
    /// Whether `bytes` fit in the part that a store needs while it takes appends.
    pub fn is_ample_for(&self, bytes: u64) -> bool {
        self.taken + bytes <= self.kept / AMPLE && 2 * bytes <= self.left
    }

    /// Takes room for `bytes`, if they fit in so many `eighths` of what is kept. Beyond that a deletion pays for
    /// its record with some of what it frees, so any number of deletions can be recorded in a full store.
    pub fn take(&mut self, bytes: u64, eighths: u64) -> bool {
        if bytes > self.left {
            return false;
        }
        if self.taken + bytes > self.kept * eighths / 8 {
            if bytes <= self.headroom {
                self.headroom -= bytes;
            } else if bytes <= self.freed * 3 / 4 {
                self.freed = 0;
            } else {
                return false;
            }
        }
        self.taken += bytes;
        self.left -= bytes;
        true
    }
}

impl CatalogRoom {
    pub fn new(allowance: u64) -> CatalogRoom {
        CatalogRoom {
            allowance,
            allocation: Allocation::default(),
            spent: FxHashMap::default(),
            overdraft: 0,
        }
    }

    pub fn set_allocation(&mut self, allocation: Allocation) {
        self.allocation = allocation;
    }

    /// The size that each of the two segments should have. It has twice the share of overhead that
    /// [`CatalogRoom::capacity`] takes off, so that all of the rows are sure to be within the limit.
    pub fn wanted_size(&self, footprint: u64) -> u64 {
        let rows = footprint + self.headroom(footprint) + 2 * self.allowance;
        (rows + rows / 64 + self.allowance / 4).next_multiple_of(self.allowance / 4)
    }

    fn headroom(&self, footprint: u64) -> u64 {
        (footprint / 8).max(self.allowance)
    }

    /// The largest footprint that the segments are sure to hold.
    fn capacity(&self) -> u64 {
        let size = self.allocation.smaller();
        size.saturating_sub(size / 128 + self.allowance / 4)
    }

    /// The same, with the history's room left out.
    fn limit(&self) -> u64 {
        self.capacity().saturating_sub(self.allowance)
    }

    /// For the history's rows that go with a change which adds `growth` to the footprint.
    pub fn for_records(&self, totals: Totals, is_full: bool, growth: impl FnOnce() -> i64) -> RecordRoom {
        // While both the history's room and the allowance are to spare, the change makes no difference.
        let is_tight = totals.history_footprint > self.allowance / AMPLE || !self.fits(totals.footprint);
        let growth = if is_tight { growth() } else { 0 };
        let left = self.capacity().saturating_sub(totals.footprint.saturating_add_signed(growth));
        RecordRoom {
            kept: self.allowance,
            taken: totals.history_footprint,
            freed: growth.min(0).unsigned_abs(),
            headroom: if is_full { 0 } else { left.saturating_sub(2 * self.allowance) },
            left: left.min(MOST_IN_ONE_RECORD),
        }
    }

    /// Whether half of the headroom is used up.
    pub fn should_grow(&self, footprint: u64) -> bool {
        !self.fits(footprint + self.headroom(footprint) / 2)
    }

    pub fn should_shrink(&self, footprint: u64) -> bool {
        let wanted = self.wanted_size(footprint);
        self.allocation.total() / 2 > wanted + (wanted / 64).max(self.allowance / 2)
    }

    /// Whether this footprint leaves the allowance whole.
    pub fn fits(&self, footprint: u64) -> bool {
        footprint + self.allowance <= self.limit()
    }

    /// Whether the allowance covers `growth` more. Each user has a quarter of it, and together they leave
    /// half to the operators. The last eighth is for deletions, which add a little when they retire a file.
    pub fn allowance_covers(&self, footprint: u64, growth: u64, access: Access, user: u32) -> bool {
        let left = self.limit().saturating_sub(footprint);
        if access == Access::Free {
            growth <= left || user == OPERATORS && self.overdraft < self.allowance / 16
        } else if user == OPERATORS {
            growth + self.allowance / 8 <= left
        } else {
            let spent = self.spent.get(&user).copied().unwrap_or(0);
            growth + self.allowance / 2 <= left && spent + growth <= self.allowance / 4
        }
    }

    /// Counts a change that has brought the footprint to `footprint`.
    pub fn note_overdraft(&mut self, footprint: u64, growth: i64) {
        self.overdraft =
            self.overdraft.saturating_add_signed(growth).min(footprint.saturating_sub(self.limit()));
    }

    /// Counts a change that was made while the store is full. One that frees room gives it back to its user,
    /// or to all users if that is an operator.
    pub fn spend(&mut self, user: u32, growth: i64) {
        self.spent.entry(user).or_default();
        for (other, spent) in &mut self.spent {
            if *other == user || user == OPERATORS && growth < 0 {
                *spent = spent.saturating_add_signed(growth);
            }
        }
    }

    pub fn renew_allowance(&mut self) {
        self.spent.clear();
    }
}
