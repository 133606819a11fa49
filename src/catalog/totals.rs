//! Sums over the catalog's rows, kept up as they change so that no report has to walk them.

use super::Ledger;
use crate::ids::LedgerId;

/// The sums wrap, as gaps can make the ledgers' sizes add up to more than any integer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// The history's segments count only in the fields that are named for it.
    pub ledgers: u64,
    pub retired_ledgers: u64,
    /// The ledgers that have a digest in the history.
    pub digested_ledgers: u64,
    /// The sum of the ledgers' sizes.
    pub bytes: u64,
    /// The bytes in entry logs of the ledgers that are not retired.
    pub live_stored: u64,
    pub retired_stored: u64,
    /// The sum of the sizes of the history's segments, without the lines that wait.
    pub history_bytes: u64,
    pub history_stored: u64,
    /// The sum of the entry logs' lengths.
    pub log_bytes: u64,
    /// The most that all rows take in a snapshot.
    pub footprint: u64,
    /// The part of that which is the history's head, waiting lines and counts.
    pub history_footprint: u64,
}

impl Totals {
    /// The bytes in entry logs that belong to no ledger: deleted blocks, tables and padding.
    pub fn garbage(&self) -> u64 {
        [self.live_stored, self.retired_stored, self.history_stored]
            .into_iter()
            .fold(self.log_bytes, u64::saturating_sub)
    }

    pub(super) fn add_ledger(&mut self, id: LedgerId, ledger: &Ledger, stored: u64) {
        self.count(id, ledger, stored, u64::wrapping_add);
    }

    pub(super) fn remove_ledger(&mut self, id: LedgerId, ledger: &Ledger, stored: u64) {
        self.count(id, ledger, stored, u64::wrapping_sub);
    }

    /// The sum that the size of this ledger counts in.
    pub(super) fn bytes_like(&mut self, id: LedgerId) -> &mut u64 {
        if id.segment().is_some() { &mut self.history_bytes } else { &mut self.bytes }
    }

    fn count(&mut self, id: LedgerId, ledger: &Ledger, stored: u64, add_or_subtract: fn(u64, u64) -> u64) {
        let bytes = self.bytes_like(id);
        *bytes = add_or_subtract(*bytes, ledger.size);
        if id.segment().is_some() {
            self.history_stored = add_or_subtract(self.history_stored, stored);
            return;
        }
        self.ledgers = add_or_subtract(self.ledgers, 1);
        if ledger.is_retired() {
            self.retired_ledgers = add_or_subtract(self.retired_ledgers, 1);
            self.retired_stored = add_or_subtract(self.retired_stored, stored);
        } else {
            self.live_stored = add_or_subtract(self.live_stored, stored);
        }
    }
}
