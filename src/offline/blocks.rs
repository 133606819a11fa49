//! Verifies every block of every entry log, and settles which blocks make up each ledger.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Progress, Survey};
use crate::catalog::{Change, Log};
use crate::donor::{Donor, Patch};
use crate::entry_log::{self, Block, LogReader, Row, Span};
use crate::error::{Damage, Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::medium::{Kind, Medium, SegmentId};

pub(super) enum Source {
    Log(SegmentId, Row),
    /// From the journal, or the part of a block that no other has.
    Memory(Block),
    Backup(Arc<Donor>, Patch),
}

impl Source {
    pub fn span(&self) -> &Span {
        match self {
            Source::Log(_, row) => &row.span,
            Source::Memory(block) => &block.span,
            Source::Backup(_, patch) => &patch.span,
        }
    }

    pub fn load(&self, medium: &dyn Medium) -> Result<Cow<'_, Block>> {
        match self {
            Source::Log(id, row) => {
                LogReader { log: LogId(id.number), file: medium.open(*id)? }.block(row).map(Cow::Owned)
            }
            Source::Memory(block) => Ok(Cow::Borrowed(block)),
            Source::Backup(donor, patch) => donor.load(patch).map(Cow::Owned),
        }
    }
}

impl Survey {
    /// Replaces the catalog's rows for the entry logs by what is there, and collects their intact blocks.
    pub(super) fn read_logs(&mut self, progress: Progress) -> Result<()> {
        let listed = self.catalog.logs().clone();
        for id in listed.keys() {
            self.catalog.apply(Change::Log(*id, None));
        }
        let found = self.find_logs(&listed)?;
        let logs = self.lengths_to_read(&listed, &found);

        let total = logs.iter().map(|(_, len)| len).sum();
        let mut done = 0;
        for (id, len) in logs {
            self.catalog.apply(Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })));
            if listed.get(&LogId(id.number)).is_some_and(|row| row.dir != id.dir) {
                let location = self.medium.location(id);
                self.findings.push(format!("{location} is in another directory than the catalog says"));
            }
            if let Err(error) = self.read_log(id, len, &|at| progress(done + at, total)) {
                // Being denied a file, or short of memory, is no reason to give its blocks up.
                if !error.is_damage() {
                    return Err(error);
                }
                self.add_finding(&error);
                self.damaged.insert(id);
            }
            done += len;
        }

        let numbers = found.iter().map(|id| id.number).chain(listed.keys().map(|log| log.0));
        let after_highest = LogId(numbers.max().unwrap_or(0) + 1);
        self.catalog.apply(Change::NextLog(self.catalog.next_log().max(after_highest)));
        self.drop_overlaps()
    }

    /// The entry logs on the medium. Of two with one number, only the one that the catalog lists counts:
    /// a power cut can bring back debris whose number has since gone to a log in another directory.
    fn find_logs(&self, listed: &BTreeMap<LogId, Log>) -> Result<Vec<SegmentId>> {
        let all = self.medium.list_of(Kind::EntryLog)?;
        let is_debris = |id: &SegmentId| match listed.get(&LogId(id.number)) {
            Some(row) => row.dir != id.dir && all.contains(&SegmentId { dir: row.dir, ..*id }),
            None => false,
        };
        Ok(all.iter().filter(|id| !is_debris(id)).copied().collect())
    }

    /// Reports the listed logs that are missing, and says which of the others to read, and how far.
    /// A catalog that may lack edits does not know that, so then every log is read to its end.
    fn lengths_to_read(
        &mut self,
        listed: &BTreeMap<LogId, Log>,
        found: &[SegmentId],
    ) -> Vec<(SegmentId, u64)> {
        let mut any_is_missing = false;
        for (log, row) in listed {
            if !found.iter().any(|id| id.number == log.0) {
                let location = self.medium.location(entry_log::segment_id(*log, row.dir));
                self.add_finding(&Error::damaged(location, Damage::Missing));
                any_is_missing = true;
            }
        }
        let any_is_unlisted = found.iter().any(|id| !listed.contains_key(&LogId(id.number)));
        // One log missing and another unlisted is what the loss of a compaction's edit leaves.
        let may_lack_edits = self.catalog_is_suspect || (any_is_missing && any_is_unlisted);

        let mut lengths = Vec::new();
        for id in found {
            if may_lack_edits {
                let size = self.medium.open(*id).and_then(|file| file.size());
                lengths.push((*id, size.unwrap_or(0)));
            } else if let Some(row) = listed.get(&LogId(id.number)) {
                lengths.push((*id, row.len));
            }
        }
        lengths
    }

    /// Takes every intact block, and returns the first thing that is wrong.
    fn read_log(&mut self, id: SegmentId, len: u64, progress: &dyn Fn(u64)) -> Result<()> {
        let reader = LogReader { log: LogId(id.number), file: self.medium.open(id)? };
        let (rows, mut first_damage) = reader.rows_or_salvage(0, len)?;
        self.check_filters(reader.log, &rows);
        for row in rows {
            let ledger = row.span.ledger;
            let may_have_lost_its_row = self.catalog_is_suspect && !self.deleted.contains(&ledger);
            let is_live = self.catalog.ledger(ledger).is_some() || may_have_lost_its_row;
            match reader.block(&row) {
                Ok(_) if is_live => self.blocks.entry(ledger).or_default().push(Source::Log(id, row)),
                Ok(_) => {}
                Err(error) if error.is_damage() => {
                    first_damage.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
            progress(row.at);
        }
        first_damage.map_or(Ok(()), Err)
    }

    /// When the catalog cannot say which of two copies counts, both turn up. They hold the same bytes.
    fn drop_overlaps(&mut self) -> Result<()> {
        self.blocks.retain(|id, _| !self.deleted.contains(id));
        for sources in self.blocks.values_mut() {
            sources.sort_by_key(|source| (source.span().offset, Reverse(source.span().bytes)));
            let mut kept: Vec<Source> = Vec::new();
            for source in sources.drain(..) {
                let last = match kept.last() {
                    Some(last) if last.span().end() > source.span().offset => *last.span(),
                    _ => {
                        kept.push(source);
                        continue;
                    }
                };
                if let Source::Log(id, _) = source {
                    self.damaged.insert(id);
                }
                if source.span().end() > last.end()
                    && let Some(rest) = part_after(&*source.load(&*self.medium)?, &last)
                {
                    kept.push(Source::Memory(rest));
                }
            }
            *sources = kept;
        }
        Ok(())
    }

    pub(super) fn sources(&self, ledger: LedgerId) -> &[Source] {
        self.blocks.get(&ledger).map_or(&[], Vec::as_slice)
    }

    /// The block that has the byte at `offset`, unless that is in a gap or lost.
    pub(super) fn block_at(&self, ledger: LedgerId, offset: u64) -> Result<Option<Block>> {
        let sources = self.sources(ledger);
        let next = sources.get(sources.partition_point(|source| source.span().end() <= offset));
        let source = next.filter(|source| source.span().holds(offset));
        source.map(|source| Ok(source.load(&*self.medium)?.into_owned())).transpose()
    }

    /// Compares each sealed ledger with its digest, unless some of its bytes are known to be lost.
    pub(super) fn verify_digests(&mut self) -> Result<()> {
        for (id, ledger) in self.catalog.ledgers_after(LedgerId(0)) {
            let Some(sealed_with) = ledger.digest() else { continue };
            if self.catalog.gaps_from(id, 0).any(|(_, gap)| gap.lost) {
                continue;
            }
            let path = self.catalog.describe(ledger.inode);
            if self.digest(id, ledger.size)? == sealed_with {
                self.notes.push(format!("{path} matches the SHA-256 of its seal"));
            } else {
                self.findings.push(format!("{path} does not match the SHA-256 of its seal"));
            }
        }
        Ok(())
    }

    /// The SHA-256 of a ledger of `size` bytes, with zeros for its gaps.
    fn digest(&self, ledger: LedgerId, size: u64) -> Result<[u8; 32]> {
        let mut hasher = Sha256::new();
        let mut hashed = 0;
        for source in self.sources(ledger) {
            let block = source.load(&*self.medium)?;
            hash_zeros(&mut hasher, block.span.offset.saturating_sub(hashed));
            hasher.update(&block.data);
            hashed = block.span.end();
        }
        hash_zeros(&mut hasher, size.saturating_sub(hashed));
        Ok(hasher.finalize().into())
    }
}

/// The entries of `block` that come after `earlier`, which it overlaps. `None` if the two disagree on
/// where the entries end.
fn part_after(block: &Block, earlier: &Span) -> Option<Block> {
    let rest = block.part_within(&(earlier.end()..u64::MAX));
    (rest.span.offset == earlier.end() && rest.span.first_entry == earlier.end_entry()).then_some(rest)
}

fn hash_zeros(hasher: &mut Sha256, mut count: u64) {
    const ZEROS: [u8; 4096] = [0; _];
    while count > 0 {
        let len = count.min(ZEROS.len() as u64);
        hasher.update(&ZEROS[..len as usize]);
        count -= len;
    }
}
