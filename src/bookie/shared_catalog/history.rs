//! The questions about the history, and about the ledgers' digests.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{PAGE, SharedCatalog};
use crate::catalog::{Digested, Folded, Head, HistoryAt, Ledger};
use crate::ids::LedgerId;

impl SharedCatalog {
    pub fn history_head(&self) -> Option<Head> {
        self.read().history_head().cloned()
    }

    /// The present segment's number, and the positions of its waiting lines.
    pub fn waiting_part(&self) -> Option<(u64, Range<u64>)> {
        let catalog = self.read();
        let head = catalog.history_head()?;
        Some((head.segment, head.stored_end()..catalog.history_extent().end))
    }

    /// The positions that have not been trimmed.
    pub fn history_extent(&self) -> Range<u64> {
        self.read().history_extent()
    }

    pub fn history_at(&self, position: u64) -> HistoryAt {
        self.read().history_at(position, PAGE)
    }

    /// The stored parts of the history's segments, oldest first, each with its number. They are a few dozen.
    pub fn segments(&self) -> Vec<(u64, Ledger)> {
        self.read().segments().map(|(number, ledger)| (number, ledger.clone())).collect()
    }

    /// Each with the position at which it ends.
    pub fn waiting_lines(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        self.paged(0, |(end, _)| *end, |catalog, after| catalog.waiting_lines(after).take(PAGE).collect())
    }

    pub fn folded(&self, uid: Option<u32>) -> Option<Folded> {
        self.read().folded(uid)
    }

    pub fn folded_users(&self) -> Vec<Option<u32>> {
        self.read().folded_users()
    }

    pub fn recorded_settings(&self) -> BTreeMap<String, String> {
        self.read().recorded_settings()
    }

    pub fn digested(&self, ledger: LedgerId) -> Option<Digested> {
        self.read().digested(ledger)
    }

    /// The ledgers that have no digest of all their bytes, in order of their ids.
    pub fn undigested(&self) -> impl Iterator<Item = LedgerId> {
        self.paged(LedgerId(0), LedgerId::clone, |catalog, after| {
            catalog.undigested_after(after).take(PAGE).collect()
        })
    }
}
