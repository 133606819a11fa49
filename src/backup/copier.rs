//! Copies the bytes of each ledger that the backup lacks, as the source's own blocks wherever those fit.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::Source;
use super::continuity::DIVERGED;
use crate::catalog::{Catalog, Change, Gap, Ledger};
use crate::entry_log::{Block, Span, format};
use crate::fs::stream::bulk::{Fetched, NO_LOG};
use crate::ids::{EntryId, LedgerId, Time};
use crate::medium::Medium;
use crate::offline::{NewLogs, Progress};
use crate::text::MIB;

const LOG_SIZE: u64 = 64 * MIB;
const BAD_BLOCK: &str = "a block was damaged on its way from the mount; check this host's memory";

/// What the backup has of one ledger: all bytes before `end`, but for the `lost`.
#[derive(Default)]
struct Held {
    end: u64,
    lost: Vec<Range<u64>>,
    /// As in the ledger's row.
    next_entry: EntryId,
    last_time: Time,
    /// What its blocks take.
    stored: u64,
}

pub struct Copier<'a> {
    source: &'a dyn Source,
    held: BTreeMap<LedgerId, Held>,
    copied: Copied<'a>,
}

pub struct Copied<'a> {
    pub new_logs: NewLogs<'a>,
    pub bytes: u64,
    pub unreadable: Vec<(LedgerId, Range<u64>)>,
}

/// Where a ledger's last entry ends. No block has the zeros after that, and the image says where those are.
fn end_of_entries(catalog: &Catalog, id: LedgerId, ledger: &Ledger) -> u64 {
    let mut end = ledger.size;
    while let Some(start) = catalog.start_of_zeros_before(id, end) {
        end = start;
    }
    end
}

fn ledgers(catalog: &Catalog) -> impl Iterator<Item = (LedgerId, &Ledger)> {
    catalog.all_ledger_ids().filter_map(|id| Some((id, catalog.ledger(id)?)))
}

impl<'a> Copier<'a> {
    /// `last` is the catalog of the backup as it is.
    pub fn new(source: &'a dyn Source, target: &'a dyn Medium, last: &Catalog) -> Copier<'a> {
        let held = ledgers(last).map(|(id, ledger)| {
            let lost = last.gaps_from(id, 0).filter(|(_, gap)| gap.lost).map(|(start, gap)| start..gap.end);
            let held = Held {
                end: end_of_entries(last, id, ledger),
                lost: lost.collect(),
                next_entry: ledger.next_entry,
                last_time: ledger.last_time,
                stored: last.stored(id),
            };
            (id, held)
        });
        let new_logs = NewLogs::new(target, LOG_SIZE, last.next_log());
        Copier { source, held: held.collect(), copied: Copied { new_logs, bytes: 0, unreadable: Vec::new() } }
    }

    /// One round. Returns false if a ledger of `image` was deleted before all of it had been read.
    pub fn copy_all(&mut self, image: &Catalog, progress: Progress) -> Result<bool> {
        let held_end = |id| self.held.get(&id).map_or(0, |held| held.end);
        let total = ledgers(image).map(|(id, ledger)| ledger.size.saturating_sub(held_end(id))).sum();
        let mut done = 0;
        let mut advance = |bytes| {
            done += bytes;
            progress(done, total);
        };
        self.copied.unreadable.clear();
        let mut is_whole = true;
        for (id, ledger) in ledgers(image) {
            let held = self.held.remove(&id).unwrap_or_default();
            let Some(held) = self.copy_ledger(image, id, ledger, held, &mut advance)? else {
                is_whole = false;
                continue;
            };
            self.held.insert(id, held);
        }
        Ok(is_whole)
    }

    /// Returns what the backup then has, or `None` if the ledger has been deleted.
    fn copy_ledger(
        &mut self,
        image: &Catalog,
        id: LedgerId,
        ledger: &Ledger,
        mut held: Held,
        advance: &mut dyn FnMut(u64),
    ) -> Result<Option<Held>> {
        let end = end_of_entries(image, id, ledger);
        ensure!(self.goes_on_from(&held, id, ledger, end)?, "{} {DIVERGED}", image.describe_ledger(id));
        let mut wanted = std::mem::take(&mut held.lost);
        wanted.push(held.end..end);
        for range in wanted {
            let mut at = range.start;
            while at < range.end {
                if let Some(gap) = image.gap_at(id, at) {
                    let until = gap.end.min(range.end);
                    if gap.lost {
                        held.lost.push(at..until);
                    }
                    at = until;
                    continue;
                }
                let until =
                    image.gaps_from(id, at).next().map_or(range.end, |(start, _)| start.min(range.end));
                if !self.copy_entries(id, at..until, &mut held, advance)? {
                    return Ok(None);
                }
                at = until;
            }
        }
        Ok(Some(Held { end, next_entry: ledger.next_entry, last_time: ledger.last_time, ..held }))
    }

    /// Whether the source's ledger still has the backup's last entry, by its id, its end and its time.
    fn goes_on_from(&self, held: &Held, id: LedgerId, ledger: &Ledger, end: u64) -> Result<bool> {
        let is_unchanged =
            (end, ledger.next_entry, ledger.last_time) == (held.end, held.next_entry, held.last_time);
        if held.end == 0 || is_unchanged {
            return Ok(true);
        }
        // If the source can no longer read that entry, nothing speaks against it.
        let mut is_same = end >= held.end;
        if is_same {
            self.source.fetch(id, held.end - 1..held.end, &mut |fetched| {
                if let Some(block) = expand(fetched)? {
                    let last = part_of(&block, &(0..held.end)).span;
                    is_same = (last.end(), last.end_entry(), last.last_time)
                        == (held.end, held.next_entry, held.last_time.millis());
                }
                Ok(())
            })?;
        }
        Ok(is_same)
    }

    /// `bytes` have no gap. Returns false if the ledger has been deleted.
    fn copy_entries(
        &mut self,
        id: LedgerId,
        bytes: Range<u64>,
        held: &mut Held,
        advance: &mut dyn FnMut(u64),
    ) -> Result<bool> {
        let copied = &mut self.copied;
        let mut at = bytes.start;
        self.source.fetch(id, bytes.clone(), &mut |fetched| {
            let wanted = at..bytes.end;
            let (reached, stored) = match fetched {
                Fetched::Gap(missing) | Fetched::Damage(missing) => {
                    let missing = at..missing.end.min(bytes.end);
                    held.lost.push(missing.clone());
                    copied.unreadable.push((id, missing.clone()));
                    (missing.end, 0)
                }
                Fetched::Encoded { log, span, bytes }
                    if log != NO_LOG && span.offset == at && span.end() <= wanted.end =>
                {
                    ensure!(format::verify_block(log, bytes) == Some(span), BAD_BLOCK);
                    (span.end(), copied.new_logs.add_encoded(span, bytes, log)?)
                }
                // It is still in the write cache, or reaches into what is not wanted.
                other => {
                    let block = part_of(&expand(other)?.context(BAD_BLOCK)?, &wanted);
                    ensure!(block.span.offset == at && block.span.entries > 0, "ledger {id} {DIVERGED}");
                    (block.span.end(), copied.new_logs.add(&block)?)
                }
            };
            advance(reached - at);
            at = reached;
            held.stored += stored;
            copied.bytes += stored;
            Ok(())
        })
    }

    /// Adds to `catalog`, which has the ledgers of the last round, what they take and what they have lost.
    pub fn describe_in(self, catalog: &mut Catalog) -> Copied<'a> {
        for (id, held) in self.held {
            if catalog.ledger(id).is_none() {
                continue;
            }
            catalog.apply(Change::Stored(id, held.stored));
            for bytes in held.lost {
                catalog.apply(Change::Gap(id, bytes.start, Gap { end: bytes.end, lost: true }));
            }
        }
        self.copied
    }
}

/// `None` for what is no block.
pub fn expand(fetched: Fetched) -> Result<Option<Block>> {
    Ok(match fetched {
        Fetched::Encoded { log, bytes, .. } => Some(format::decode_block(log, bytes).context(BAD_BLOCK)?),
        Fetched::Whole(block) => Some(block),
        Fetched::Gap(_) | Fetched::Damage(_) => None,
    })
}

/// The entries of `block` that lie wholly within `bytes`.
fn part_of(block: &Block, bytes: &Range<u64>) -> Block {
    let mut part = Block::starting_at(&block.span);
    let mut offset = block.span.offset;
    for entry in block.entries() {
        let end = offset + entry.data.len() as u64;
        if offset < bytes.start {
            part = Block::starting_at(&Span { offset: end, first_entry: entry.id.plus(1), ..block.span });
        } else if end <= bytes.end {
            part.push(entry.data, entry.time);
        }
        offset = end;
    }
    part
}
