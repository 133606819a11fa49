//! Finding entries by id or by time. Both rise with the offset, so the one index serves for them too.

use std::sync::Arc;

use super::{Bookie, Patience, ReadError};
use crate::entry_log::{Block, Span};
use crate::ids::{EntryId, LedgerId};

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Entry(EntryId),
    /// In milliseconds.
    Time(u64),
}

impl Target {
    /// Whether the first entry at or after the target is in this block or an earlier one.
    fn is_reached_by(self, span: &Span) -> bool {
        match self {
            Target::Entry(id) => span.end_entry() > id,
            Target::Time(time) => span.last_time >= time,
        }
    }

    fn is_certainly_in(self, span: &Span) -> bool {
        matches!(self, Target::Entry(id) if (span.first_entry..span.end_entry()).contains(&id))
    }
}

impl Bookie {
    /// The block with the first entry at or after `target`. Entries that a repair found lost are passed over.
    pub fn find_block(&self, ledger: LedgerId, target: Target) -> Result<Option<Arc<Block>>, ReadError> {
        let core = self.core.lock();
        let size = core.catalog.ledger(ledger).ok_or(ReadError::Deleted)?.size;
        let [first_cached, reached] = [true, false].map(|any| {
            core.cache.find(ledger, |span| any || target.is_reached_by(span)).map(|cached| *cached.span())
        });
        drop(core);
        let mut offset = match (first_cached, reached) {
            (Some(_), None) => size,
            (first, Some(span)) if first != reached || target.is_certainly_in(&span) => span.offset,
            (first, _) => self.search(ledger, target, first.map_or(size, |first| first.offset)),
        };
        // The search passes over whatever the index lacks. This walk does not: it gives an error.
        while let Some(block) = self.block_from(ledger, offset, size, Patience::MayWait)? {
            if target.is_reached_by(&block.span) {
                return Ok(Some(block));
            }
            offset = block.span.end();
        }
        Ok(None)
    }

    /// An offset up to `high`, as late as the index can tell, before which all comes before the target.
    fn search(&self, ledger: LedgerId, target: Target, mut high: u64) -> u64 {
        let mut low = 0;
        while low < high {
            let middle = low + (high - low) / 2;
            match self.places(ledger, middle, middle).first().map(|place| place.row.span) {
                Some(span) if target.is_certainly_in(&span) => return span.offset,
                Some(span) if !target.is_reached_by(&span) => low = span.end(),
                span => high = span.map_or(middle, |span| span.offset.min(middle)),
            }
        }
        low
    }
}
