//! Copies the bytes of each ledger that the backup lacks, as the source's own blocks wherever those fit.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::direct_copy::{self, CopiedBlocks};
use super::{DIVERGED, Source};
use crate::catalog::{Catalog, Change, Gap, Ledger};
use crate::entry_log::{Block, EntryEnd, format};
use crate::fs::stream::bulk::{Fetched, NO_LOG};
use crate::ids::LedgerId;
use crate::medium::Medium;
use crate::offline::{NewLogs, Progress};
use crate::text::MIB;

const LOG_SIZE: u64 = 64 * MIB;
const BAD_BLOCK: &str = "a block was damaged on its way from the mount; check this host's memory";

/// What the backup has of one ledger: all bytes up to `end`, but for the `lost`.
#[derive(Default)]
struct Held {
    end: EntryEnd,
    lost: Vec<Range<u64>>,
    /// What its blocks take.
    stored: u64,
}

pub struct Copier<'a> {
    source: &'a dyn Source,
    held: BTreeMap<LedgerId, Held>,
    /// What has been copied directly in this round, all of it beyond what is `held`.
    copied_directly: CopiedBlocks,
    copied: Copied<'a>,
}

pub struct Copied<'a> {
    pub new_logs: NewLogs<'a>,
    pub bytes: u64,
    pub unreadable: Vec<(LedgerId, Range<u64>)>,
}

fn ledgers(catalog: &Catalog) -> impl Iterator<Item = (LedgerId, &Ledger)> {
    catalog.all_ledger_ids().filter_map(|id| Some((id, catalog.ledger(id)?)))
}

impl<'a> Copier<'a> {
    /// `last` is the catalog of the backup as it is.
    pub fn new(source: &'a dyn Source, target: &'a dyn Medium, last: &Catalog) -> Copier<'a> {
        let held = ledgers(last).map(|(id, ledger)| {
            let lost = last.gaps_from(id, 0).filter(|(_, gap)| gap.lost).map(|(start, gap)| start..gap.end);
            let held =
                Held { end: last.last_entry_end(id, ledger), lost: lost.collect(), stored: last.stored(id) };
            (id, held)
        });
        let new_logs = NewLogs::new(target, LOG_SIZE, last.next_log());
        Copier {
            source,
            held: held.collect(),
            copied_directly: CopiedBlocks::new(),
            copied: Copied { new_logs, bytes: 0, unreadable: Vec::new() },
        }
    }

    /// One round. Returns false if a ledger of `image` was deleted before all of it had been read.
    pub fn copy_all(&mut self, image: &Catalog, progress: Progress) -> Result<bool> {
        let held_end = |id| self.held.get(&id).map_or(0, |held| held.end.offset);
        let total = ledgers(image).map(|(id, ledger)| ledger.size.saturating_sub(held_end(id))).sum();
        let new_logs = &mut self.copied.new_logs;
        self.copied_directly =
            direct_copy::copy(self.source, image, held_end, new_logs, |done| progress(done, total))?;
        let mut done: u64 = self.copied_directly.values().map(|row| u64::from(row.span.bytes)).sum();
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
        let end = image.last_entry_end(id, ledger);
        ensure!(self.goes_on_from(id, held.end, end)?, "{} {DIVERGED}", image.describe_ledger(id));
        let mut wanted = std::mem::take(&mut held.lost);
        wanted.push(held.end.offset..end.offset);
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
                if let Some(row) = self.copied_directly.get(&(id, at)) {
                    held.stored += u64::from(row.len);
                    self.copied.bytes += u64::from(row.len);
                    at = row.span.end();
                    continue;
                }
                let next_gap = image.gaps_from(id, at).next().map(|(start, _)| start);
                let next_copied = self
                    .copied_directly
                    .range((id, at)..(id, range.end))
                    .next()
                    .map(|((_, start), _)| *start);
                let until = next_gap.into_iter().chain(next_copied).fold(range.end, u64::min);
                if !self.copy_entries(id, at..until, &mut held, advance)? {
                    return Ok(None);
                }
                at = until;
            }
        }
        Ok(Some(Held { end, ..held }))
    }

    /// Whether the source's ledger, which reaches to `end`, still has the backup's last entry.
    fn goes_on_from(&self, id: LedgerId, held: EntryEnd, end: EntryEnd) -> Result<bool> {
        if held.offset == 0 || held == end {
            return Ok(true);
        }
        // If the source can no longer read that entry, nothing speaks against it.
        Ok(end.offset >= held.offset
            && block_at(self.source, id, held.offset - 1)?.is_none_or(|block| block.has(held)))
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
                    let block = expand(other)?.context(BAD_BLOCK)?.part_within(&wanted);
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

/// The source's block that has this byte, if that can be read.
pub fn block_at(source: &dyn Source, ledger: LedgerId, offset: u64) -> Result<Option<Block>> {
    let mut block = None;
    source.fetch(ledger, offset..offset + 1, &mut |fetched| {
        block = expand(fetched)?;
        Ok(())
    })?;
    Ok(block)
}

/// `None` for what is no block.
fn expand(fetched: Fetched) -> Result<Option<Block>> {
    Ok(match fetched {
        Fetched::Encoded { log, bytes, .. } => Some(format::decode_block(log, bytes).context(BAD_BLOCK)?),
        Fetched::Whole(block) => Some(block),
        Fetched::Gap(_) | Fetched::Damage(_) => None,
    })
}
