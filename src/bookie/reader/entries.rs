//! Finds entries by id or by time. Ids rise with the offset, and within a stretch so do times, so the
//! one index serves for them too.

use std::sync::Arc;

use super::{ReadError, ReadPolicy, Reader};
use crate::entry_log::{Block, Span};
use crate::ids::{EntryId, LedgerId};

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Entry(EntryId),
    /// A time in milliseconds, among the entries from `start` up to `end`, which lie in one stretch.
    Time {
        time: u64,
        start: EntryId,
        end: EntryId,
    },
}

impl Target {
    /// Whether the first entry at or after the target is in this block or an earlier one.
    fn is_reached_by(self, span: &Span) -> bool {
        match self {
            Target::Entry(id) => span.end_entry() > id,
            Target::Time { time, start, end } => {
                span.end_entry() >= end || span.end_entry() > start && span.last_time >= time
            }
        }
    }

    fn is_certainly_in(self, span: &Span) -> bool {
        matches!(self, Target::Entry(id) if (span.first_entry..span.end_entry()).contains(&id))
    }
}

impl Reader {
    /// The block with the first entry at or after `target`. Entries that a repair found lost are passed over.
    pub fn find_block(&self, ledger: LedgerId, target: Target) -> Result<Option<Arc<Block>>, ReadError> {
        let size = self.size_of(ledger)?;
        let mut offset = match self.committer.cached_spans(ledger, |span| target.is_reached_by(span)) {
            (None, _) => self.bisect(ledger, target, size),
            (Some(_), None) => return Ok(None),
            (Some(first), Some(reached)) if first != reached || target.is_certainly_in(&reached) => {
                reached.offset
            }
            // The first cached block has reached the target, but a stored one may have too.
            (Some(first), Some(_)) => self.bisect(ledger, target, first.offset),
        };
        // Bisection passes over whatever the index lacks. This walk does not: it gives an error.
        while let Some(block) = self.block_from(ledger, offset, size, ReadPolicy::MayWait)? {
            if target.is_reached_by(&block.span) {
                return Ok(Some(block));
            }
            offset = block.span.end();
        }
        Ok(None)
    }

    /// An offset up to `high`, as late as the index can tell, before which all comes before the target.
    fn bisect(&self, ledger: LedgerId, target: Target, mut high: u64) -> u64 {
        let mut low = 0;
        while low < high {
            let middle = low.midpoint(high);
            match self.index.first_block_after(ledger, middle).map(|address| address.row.span) {
                Some(span) if target.is_certainly_in(&span) => return span.offset,
                Some(span) if !target.is_reached_by(&span) => low = span.end(),
                Some(span) => high = span.offset.min(middle),
                None => high = middle,
            }
        }
        low
    }
}
