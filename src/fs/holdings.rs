//! What keeps data from being deleted, for a report on a store that is filling.

use super::{Call, Fs};
use crate::ids::{LedgerId, Time};

#[derive(Clone, Copy, Default)]
pub struct Holdings {
    /// By `min-age`.
    pub protected: Holding,
    /// Past its age, and kept for a cursor.
    pub unread: Holding,
    /// Deleted, and still open.
    pub unlinked: Holding,
}

#[derive(Clone, Copy, Default)]
pub struct Holding {
    /// On disk.
    pub bytes: u64,
    pub largest: LedgerId,
    largest_bytes: u64,
}

impl Holding {
    fn add(&mut self, id: LedgerId, bytes: u64) {
        self.bytes += bytes;
        if bytes > self.largest_bytes {
            self.largest = id;
            self.largest_bytes = bytes;
        }
    }
}

impl Fs {
    /// It looks at every ledger, one at a time.
    pub fn holdings(&self, now: Time) -> Holdings {
        let mut holdings = Holdings::default();
        for (id, ledger) in self.bookie.catalog.ledgers() {
            let bytes = self.bookie.catalog.stored(id);
            if bytes == 0 {
                continue;
            }
            self.with_op(&Call::internal(now), |op| {
                if op.catalog.is_orphan(ledger.inode) {
                    holdings.unlinked.add(id, bytes);
                } else if op.is_protected(id, &ledger) {
                    holdings.protected.add(id, bytes);
                } else if op.catalog.has_unread(id, &ledger) && op.is_kept_only_for_cursors(id, &ledger) {
                    holdings.unread.add(id, bytes);
                }
            });
        }
        holdings
    }
}
