//! Sums over the catalog's rows, kept up as they change so that no report has to walk them.

use super::Ledger;

/// The sums wrap, as gaps can make the ledgers' sizes add up to more than any integer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub ledgers: u64,
    pub retired_ledgers: u64,
    /// The sum of the ledgers' sizes.
    pub bytes: u64,
    /// The bytes in entry logs of the ledgers that are not retired.
    pub live_stored: u64,
    pub retired_stored: u64,
    /// The sum of the entry logs' lengths.
    pub log_bytes: u64,
    /// The most that all rows take in a snapshot.
    pub footprint: u64,
}

impl Totals {
    /// The bytes in entry logs that belong to no ledger: deleted blocks, tables and padding.
    pub fn garbage(&self) -> u64 {
        self.log_bytes.saturating_sub(self.live_stored).saturating_sub(self.retired_stored)
    }

    pub(super) fn add_ledger(&mut self, ledger: &Ledger, stored: u64) {
        self.count(ledger, stored, u64::wrapping_add);
    }

    pub(super) fn remove_ledger(&mut self, ledger: &Ledger, stored: u64) {
        self.count(ledger, stored, u64::wrapping_sub);
    }

    fn count(&mut self, ledger: &Ledger, stored: u64, add_or_subtract: fn(u64, u64) -> u64) {
        self.ledgers = add_or_subtract(self.ledgers, 1);
        self.bytes = add_or_subtract(self.bytes, ledger.size);
        if ledger.is_retired() {
            self.retired_ledgers = add_or_subtract(self.retired_ledgers, 1);
            self.retired_stored = add_or_subtract(self.retired_stored, stored);
        } else {
            self.live_stored = add_or_subtract(self.live_stored, stored);
        }
    }
}
