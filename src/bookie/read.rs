//! Reading a ledger: from the write cache, the read cache, or through the index from an entry log.

use std::ops::Range;
use std::sync::Arc;

use super::Bookie;
use crate::config::MAX_ENTRY;
use crate::entry_log::Block;
use crate::error::{Damage, Error, Location, Result};
use crate::ids::LedgerId;
use crate::index::BlockAddress;
use crate::medium::Advice;
use crate::text::{KIB, MIB};

const READ_AHEAD: u64 = 4 * MIB;
static ZEROS: [u8; MAX_ENTRY as usize / 16] = [0; _];

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    MemoryOnly,
    MayWait,
    /// Past every cache of what the entry logs hold, and leaving none the fuller.
    FromDisk,
}

#[derive(Debug)]
pub enum ReadError {
    /// It is not in memory, and the caller would not wait.
    WouldWait,
    Deleted,
    /// The bytes up to this offset cannot be had. An event says why.
    Damaged(u64),
}

pub enum Piece {
    Data(Arc<Block>, Range<usize>),
    Zeros(usize),
}

impl Piece {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Piece::Data(block, range) => &block.data[range.clone()],
            Piece::Zeros(len) => &ZEROS[..*len],
        }
    }
}

impl Bookie {
    pub fn read_cache_memory(&self) -> u64 {
        self.read_cache.memory()
    }

    /// Adds to `pieces` the bytes from `offset` on, up to `len` or the ledger's end. After an error,
    /// `pieces` has what came before the trouble.
    pub fn read(
        &self,
        ledger: LedgerId,
        offset: u64,
        len: u64,
        patience: Patience,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), ReadError> {
        let size = self.core.lock().catalog.ledger(ledger).ok_or(ReadError::Deleted)?.size;
        let (mut at, end) = (offset, offset.saturating_add(len).min(size));
        while at < end {
            let gap = self.core.lock().catalog.gap_at(ledger, at);
            let piece = match gap {
                Some(gap) if gap.lost => {
                    return Err(self.damage(
                        ledger,
                        at..gap.end,
                        &Error::unusable(std::io::Error::other("a repair found them lost")),
                    ));
                }
                Some(gap) => Piece::Zeros((gap.end.min(end) - at).min(ZEROS.len() as u64) as usize),
                None => {
                    let block = self.block_at(ledger, at, patience)?;
                    let range = (at - block.span.offset) as usize
                        ..(block.span.end().min(end) - block.span.offset) as usize;
                    if range.start == 0 {
                        self.consider_read_ahead(&block, size);
                    }
                    Piece::Data(block, range)
                }
            };
            at += piece.bytes().len() as u64;
            pieces.push(piece);
        }
        Ok(())
    }

    /// The block that holds `offset`, or the first after the gaps there. `None` if nothing but gaps lies before `end`.
    pub(super) fn block_from(
        &self,
        ledger: LedgerId,
        mut offset: u64,
        end: u64,
        patience: Patience,
    ) -> Result<Option<Arc<Block>>, ReadError> {
        let core = self.core.lock();
        while let Some(gap) = core.catalog.gap_at(ledger, offset) {
            offset = gap.end;
        }
        drop(core);
        (offset < end).then(|| self.block_at(ledger, offset, patience)).transpose()
    }

    /// The block that holds `offset`, which must be neither in a gap nor past the end.
    fn block_at(&self, ledger: LedgerId, offset: u64, patience: Patience) -> Result<Arc<Block>, ReadError> {
        let mut doubts = 0;
        loop {
            let core = self.core.lock();
            let size = core.catalog.ledger(ledger).ok_or(ReadError::Deleted)?.size;
            let revision = core.catalog.logs_revision;
            let cached = core.cache.find(ledger, |span| span.end() > offset);
            let next_cached = cached.map_or(size, |cached| cached.span().offset);
            let cached = cached.filter(|cached| cached.span().holds(offset));
            if let Some(block) = cached.and_then(|cached| cached.in_memory()) {
                self.stats.write_cache_hits.inc();
                return Ok(block.clone());
            }
            if patience != Patience::FromDisk
                && let Some(block) = self.read_cache.get(ledger, offset)
            {
                self.stats.read_cache_hits.inc();
                return Ok(block);
            }
            if patience == Patience::MemoryOnly {
                return Err(ReadError::WouldWait);
            }
            let spilled = cached.cloned();
            drop(core);

            self.stats.read_cache_misses.inc();
            let (range, loaded) = match spilled {
                Some(spilled) => (
                    spilled.span().offset..spilled.span().end(),
                    self.read_cache.get_or_load(spilled.span(), || spilled.load()),
                ),
                None => match self.places(ledger, offset, offset).first() {
                    Some(place) if place.row.span.holds(offset) => (
                        place.row.span.offset..place.row.span.end(),
                        if patience == Patience::FromDisk {
                            self.load_uncached(place)
                        } else {
                            self.load(place)
                        },
                    ),
                    next => {
                        let nowhere = || Error::damaged(Location::Named("an entry log"), Damage::InNoLog);
                        let cause = self.index_trouble().unwrap_or_else(nowhere);
                        (offset..next.map_or(next_cached, |next| next.row.span.offset), Err(cause))
                    }
                },
            };
            if self.medium.has_other_writer() && loaded.as_ref().is_err_and(|error| !error.is_out_of_reach())
            {
                self.follow();
            }
            match loaded {
                Ok(block) => return Ok(block),
                Err(error) if error.is_out_of_reach() => return Err(self.damage(ledger, range, &error)),
                // A checkpoint or a compaction moved the block meanwhile.
                Err(_) if self.core.lock().catalog.logs_revision != revision && doubts < 8 => doubts += 1,
                Err(_) if self.doubt_index() || doubts == 0 => doubts += 1,
                Err(error) => return Err(self.damage(ledger, range, &error)),
            }
        }
    }

    fn load(&self, place: &BlockAddress) -> Result<Arc<Block>> {
        self.read_cache
            .get_or_load(&place.row.span, || self.log_reader(place.log)?.block(&place.row).map(Arc::new))
    }

    fn load_uncached(&self, place: &BlockAddress) -> Result<Arc<Block>> {
        let reader = self.log_reader(place.log)?;
        reader.file.advise(Advice::Uncache, place.row.at, place.row.len.into());
        reader.block(&place.row).map(Arc::new)
    }

    fn damage(&self, ledger: LedgerId, bytes: Range<u64>, cause: &Error) -> ReadError {
        let path = self.core.lock().catalog.describe_ledger(ledger);
        let text =
            format!("{path}: bytes {} to {} give EIO: {cause}", bytes.start, bytes.end.saturating_sub(1));
        self.report_unreadable(format!("{ledger} {}", bytes.end), text, cause);
        ReadError::Damaged(bytes.end)
    }

    /// A reader has just entered `block`. If it came from the one before, it will likely go on.
    fn consider_read_ahead(&self, block: &Block, size: u64) {
        let (ledger, end) = (block.span.ledger, block.span.end());
        let probe = (end + self.read_ahead_window() / 2).min(size - 1);
        let sequential = || block.span.offset > 0 && self.read_cache.holds(ledger, block.span.offset - 1);
        if end < size && !self.read_cache.holds(ledger, probe) && sequential() {
            self.read_cache.ask_to_read_ahead(ledger, end);
        }
    }

    fn read_ahead_window(&self) -> u64 {
        READ_AHEAD.min(self.read_cache.limit() / 8)
    }

    /// Loads the blocks of one window, and has the disk start on the next.
    pub(super) fn read_ahead(&self, ledger: LedgerId, offset: u64) {
        let window = self.read_ahead_window();
        let places = self.places(ledger, offset, offset + 4 * window);
        let missing = || places.iter().filter(|place| !self.read_cache.holds_or_loads(&place.row.span));
        // One large read beats many small ones, even if it takes in some other ledgers' blocks.
        // The kernel takes a hint only as far as the device's read-ahead goes, so each is kept short.
        let close = |a: &&BlockAddress, b: &&BlockAddress| {
            a.log == b.log
                && (a.row.at..a.row.at + u64::from(a.row.len) + 64 * KIB).contains(&b.row.at)
                && a.row.at >> 18 == b.row.at >> 18
        };
        for run in missing().collect::<Vec<_>>().chunk_by(close) {
            self.log_reader(run[0].log)
                .iter()
                .for_each(|reader| reader.will_read(&run[0].row, &run[run.len() - 1].row));
        }
        // An error is left for the reader to meet and report.
        let _ = missing()
            .take_while(|place| place.row.span.offset < offset + window)
            .try_for_each(|place| self.load(place).map(drop));
    }
}
