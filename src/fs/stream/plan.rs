//! Which bytes of a ledger a search has to read: those of its times, less what the filters rule out.

use std::ops::{Range, RangeInclusive};

use super::protocol::{Plan, Response};
use crate::bookie::{ReadError, Sifted, Target};
use crate::catalog::{Ledger, Stretch};
use crate::entry_log::{BLOCK_SIZE, Entry};
use crate::filter::terms::MOST_TERMS;
use crate::fs::{Error, Fs, Result};
use crate::ids::{EntryId, LedgerId, Time};

/// These bound what one request costs the worker, and its response.
const MOST_BLOCKS: usize = 512;
const MOST_PIECES: usize = 768;

/// Which end of a range is looked for. Where damage hides it, the range takes in more.
#[derive(Clone, Copy)]
enum End {
    Lower,
    Upper,
}

impl Fs {
    /// Where the clock has stepped back, the range can have entries of other times too.
    pub(super) fn locate_bytes(
        &self,
        id: LedgerId,
        ledger: &Ledger,
        from: EntryId,
        times: RangeInclusive<Time>,
    ) -> Result<Response> {
        let [since, until] = [times.start(), times.end()].map(|time| time.millis());
        let mut stretches = self.bookie.catalog.stretches(id, ledger);
        stretches.retain(|it| {
            it.first_time.millis() <= until && it.last_time.millis() >= since && it.entries.end > from
        });
        let mut bytes = ledger.size..ledger.size;
        if let (Some(first), Some(last)) = (stretches.first(), stretches.last()) {
            let start = first.entries.start.max(from);
            let from_start = Stretch { entries: start..first.entries.end, ..first.clone() };
            bytes.start = self.offset_of_time(id, ledger, &from_start, since, End::Lower)?;
            bytes.end =
                self.offset_of_time(id, ledger, last, until.saturating_add(1), End::Upper)?.max(bytes.start);
        }
        Ok(Response::Located {
            bytes,
            first_unconfirmed: self.bookie.committer.first_unconfirmed(id, ledger),
        })
    }

    /// The offset of the stretch's first entry from `time` or later, or with none of its end.
    fn offset_of_time(
        &self,
        id: LedgerId,
        ledger: &Ledger,
        stretch: &Stretch,
        time: u64,
        end: End,
    ) -> Result<u64> {
        let entries = &stretch.entries;
        if entries.start == ledger.first_entry && time <= stretch.first_time.millis() {
            return Ok(0);
        }
        if entries.end == ledger.next_entry && time > stretch.last_time.millis() {
            return Ok(ledger.size);
        }
        let target = Target::Time { time, start: entries.start, end: entries.end };
        let block = match (self.bookie.reader.find_block(id, target), end) {
            (Ok(Some(block)), _) => block,
            (Ok(None), _) => return Ok(ledger.size),
            (Err(ReadError::Deleted), _) => return Err(Error::Stale),
            // The reader has to meet the damage, so as to report it.
            (Err(ReadError::Damaged { until }), End::Lower) => return Ok(until.saturating_sub(1)),
            (Err(ReadError::Damaged { until }), End::Upper) => return Ok(until),
            (Err(error), _) => return Err(error.into()),
        };
        let is_before =
            |entry: &Entry| entry.id < entries.start || entry.id < entries.end && entry.time < time;
        let before: usize = block.entries().take_while(is_before).map(|entry| entry.data.len()).sum();
        Ok((block.span.offset + before as u64).min(ledger.size))
    }

    /// The pieces to read of the plan's first bytes, and how far those bytes reach.
    pub(super) fn plan(&self, plan: &Plan, ledger: &Ledger) -> Response {
        let bytes = plan.bytes.start..plan.bytes.end.min(ledger.size);
        let blocks = self.sift_first_blocks(plan, bytes.clone());
        let mut cuts: Vec<_> = blocks.iter().map(|sifted| sifted.block.end()).collect();
        if cuts.is_empty() {
            // What is in no entry log is in the write cache, or is a gap.
            let start =
                self.bookie.catalog.gap_at(plan.ledger, bytes.start).map_or(bytes.start, |gap| gap.end);
            cuts.extend((0..MOST_BLOCKS as u64).map(|blocks| start.saturating_add(blocks * BLOCK_SIZE)));
        }
        let mut reached = cuts[cuts.len() - 1].min(bytes.end);
        let wanted = without(bytes.start..reached, ruled_out(&blocks, plan.context));
        let mut pieces: Vec<_> =
            wanted.into_iter().flat_map(|range| cut(range, &cuts, plan.piece_size.into())).collect();
        if let Some(first_left_out) = pieces.get(MOST_PIECES) {
            reached = first_left_out.start;
            pieces.truncate(MOST_PIECES);
        }
        Response::Pieces { pieces, reached }
    }

    fn sift_first_blocks(&self, plan: &Plan, mut bytes: Range<u64>) -> Vec<Sifted> {
        let no_sieve = Vec::new();
        let sieve = if plan.sieve.iter().flatten().count() <= MOST_TERMS { &plan.sieve } else { &no_sieve };
        let mut blocks = Vec::new();
        while !bytes.is_empty() && blocks.len() < MOST_BLOCKS {
            let more = self.bookie.filters.sift(plan.ledger, bytes.clone(), sieve);
            let Some(last) = more.last() else { break };
            bytes.start = last.block.end();
            blocks.extend(more);
        }
        blocks
    }
}

/// In order. With `context`, the first and the last block of each run stay, for the lines that a match brings along.
fn ruled_out(blocks: &[Sifted], context: u32) -> Vec<Range<u64>> {
    let without_match = blocks.iter().filter_map(|sifted| sifted.ruled_out.clone());
    // A block with fewer lines could not hold all the context, so it is read like one with a match.
    let covered: Vec<_> =
        without_match.filter(|(_, lines)| *lines >= context.max(1)).map(|(range, _)| range).collect();
    let margin = usize::from(context > 0);
    let runs = covered.chunk_by(|one, next| one.end == next.start).filter(|run| run.len() > 2 * margin);
    runs.map(|run| run[margin].start..run[run.len() - 1 - margin].end).collect()
}

fn without(mut rest: Range<u64>, holes: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let mut kept = Vec::new();
    for hole in holes {
        kept.push(rest.start..hole.start.min(rest.end));
        rest.start = rest.start.max(hole.end);
    }
    kept.push(rest);
    kept.retain(|range| !range.is_empty());
    kept
}

/// Cuts only at `cuts`, which are in order, so that no block is read for two pieces.
fn cut(mut rest: Range<u64>, cuts: &[u64], size: u64) -> Vec<Range<u64>> {
    let mut pieces = Vec::new();
    while rest.end - rest.start > size {
        let later = &cuts[cuts.partition_point(|cut| *cut <= rest.start)..];
        let fitting = later.partition_point(|cut| *cut <= rest.start + size);
        let Some(end) = later.get(fitting.saturating_sub(1)).filter(|end| **end < rest.end) else { break };
        pieces.push(rest.start..*end);
        rest.start = *end;
    }
    pieces.push(rest);
    pieces
}
