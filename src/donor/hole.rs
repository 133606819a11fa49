//! Finds the bytes of a ledger that should be in a block, and are in none that can be read.

use std::ops::Range;

use crate::catalog::Gap;
use crate::entry_log::{EntryEnd, Span};
use crate::ids::{LedgerId, LogId};

#[derive(Clone, Debug, PartialEq)]
pub struct Hole {
    pub ledger: LedgerId,
    pub bytes: Range<u64>,
    /// The nearest entry at its end or after it that the store still knows of. A copy in which an entry with
    /// this id ends at this offset, at this time, has the same bytes before it.
    pub witness: EntryEnd,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    DamagedBlockIn(LogId),
    /// No table that can be read lists them.
    InNoLog,
    /// A repair has given them up.
    Lost,
}

/// Is shown a ledger's blocks in order, and notes what lies between them.
pub struct HoleFinder {
    ledger: LedgerId,
    gaps: Vec<(u64, Gap)>,
    reached: u64,
    holes: Vec<Hole>,
}

impl HoleFinder {
    /// `gaps` are all of the ledger's, in order.
    pub fn new(ledger: LedgerId, gaps: impl Iterator<Item = (u64, Gap)>) -> HoleFinder {
        HoleFinder { ledger, gaps: gaps.collect(), reached: 0, holes: Vec::new() }
    }

    pub fn pass_intact(&mut self, block: &Span) {
        self.add_holes_until(block.offset, block.last_entry_end(), Cause::InNoLog);
        self.reached = self.reached.max(block.end());
    }

    pub fn pass_damaged(&mut self, block: &Span, log: LogId) {
        self.add_holes_until(block.offset, block.last_entry_end(), Cause::InNoLog);
        self.add_holes_until(block.end(), block.last_entry_end(), Cause::DamagedBlockIn(log));
    }

    /// `last` is the ledger's last entry.
    pub fn finish(mut self, last: EntryEnd) -> Vec<Hole> {
        self.add_holes_until(last.offset, last, Cause::InNoLog);
        self.holes
    }

    /// A hole ends where one of the catalog's gaps begins or ends, so each has one cause. A gap of zeros is no hole.
    fn add_holes_until(&mut self, end: u64, witness: EntryEnd, cause: Cause) {
        while self.reached < end {
            let start = self.reached;
            let next_gap = self.gaps.get(self.gaps.partition_point(|(_, gap)| gap.end <= start));
            let (until, cause) = match next_gap {
                Some((gap_start, gap)) if *gap_start <= start => {
                    // A repair has made the history's digests anew without what it found lost, so that stays lost.
                    let can_come_back = gap.lost && self.ledger.segment().is_none();
                    (gap.end, can_come_back.then_some(Cause::Lost))
                }
                Some((gap_start, _)) => (*gap_start, Some(cause)),
                None => (end, Some(cause)),
            };
            // The gaps of a damaged catalog can overlap.
            self.reached = until.clamp(start + 1, end);
            if let Some(cause) = cause {
                self.holes.push(Hole { ledger: self.ledger, bytes: start..self.reached, witness, cause });
            }
        }
    }
}
