//! Tells whether a store has gone on from a copy of itself, or has been set back and written anew.
//!
//! Each mount adds a record with its time to the history. So a store that was set back has other lines where its later
//! copy has its last.

use super::{Catalog, HistoryAt};
use crate::entry_log::Block;
use crate::ids::LedgerId;

/// How a copy's history ends.
pub struct HistoryEnd {
    position: u64,
    /// Absent if no line was waiting. That leaves the last entry of the history's ledger to be compared.
    line: Option<Vec<u8>>,
}

/// What a store's catalog alone says of a [`HistoryEnd`].
pub enum Comparison<'a> {
    Settled(bool),
    /// The line would end with this byte of this ledger.
    Stored(LedgerId, u64, &'a [u8]),
}

impl HistoryEnd {
    pub fn of(copy: &Catalog) -> HistoryEnd {
        HistoryEnd {
            position: copy.history_extent().end,
            line: copy.waiting_lines(0).last().map(|(_, line)| line),
        }
    }

    pub fn compare_with(&self, store: &Catalog) -> Comparison<'_> {
        if store.history_extent().end < self.position {
            return Comparison::Settled(false);
        }
        let Some(line) = &self.line else { return Comparison::Settled(true) };
        let last_byte = self.position - 1;
        if let Some((_, own_line)) =
            store.waiting_lines(last_byte).next().filter(|(end, _)| *end == self.position)
        {
            return Comparison::Settled(own_line == *line);
        }
        match store.history_at(last_byte, 1) {
            HistoryAt::Trimmed => Comparison::Settled(true),
            HistoryAt::Stored(ledger, rest) => Comparison::Stored(ledger, rest.start, line),
            _ => Comparison::Settled(false),
        }
    }
}

impl Comparison<'_> {
    /// `block_at` reads the store's block that has a byte of a ledger. If it cannot, nothing speaks against the store.
    pub fn goes_on<E>(
        self,
        block_at: impl FnOnce(LedgerId, u64) -> Result<Option<Block>, E>,
    ) -> Result<bool, E> {
        match self {
            Comparison::Settled(goes_on) => Ok(goes_on),
            Comparison::Stored(ledger, last_byte, line) => {
                let block = block_at(ledger, last_byte)?.filter(|block| block.span.holds(last_byte));
                // The history's entries are whole lines, so the block has all of the line.
                Ok(block.is_none_or(|block| {
                    block.data[..=(last_byte - block.span.offset) as usize].ends_with(line)
                }))
            }
        }
    }
}
