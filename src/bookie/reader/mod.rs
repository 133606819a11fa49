//! Reads a ledger: from the write cache, the read cache, or through the index from an entry log.
//!
//! Invariants:
//! - Every block that comes from storage has passed its checksum.
//! - A block that moves while it is being looked for is looked for again. Only one that cannot be
//!   had through an index that is known to be right counts as damaged.

mod cache;
mod encoded;
mod entries;
mod read_ahead;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use self::cache::ReadCache;
pub use self::entries::Target;
use self::read_ahead::ReadAheadQueue;
use super::block_index::BlockIndex;
use super::committer::Committer;
use super::context::Context;
use super::follower::Follower;
use super::open::Foundation;
use super::open_logs::OpenLogs;
use super::shared_catalog::SharedCatalog;
use super::write_cache::Cached;
use crate::config::MAX_ENTRY;
use crate::entry_log::Block;
use crate::error::{Damage, Error, Location, Result};
use crate::ids::LedgerId;
use crate::index::BlockAddress;
use crate::medium::Advice;

/// How often a block is looked for again because checkpoints or compactions have changed the logs.
const MAX_RETRIES: u32 = 8;
/// Replies are copied straight from here, so it is on the heap, where `allocator.rs` maps it beforehand.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; MAX_ENTRY as usize / 16]);

#[derive(Clone, Copy, PartialEq)]
pub enum ReadPolicy {
    /// Gives [`ReadError::WouldWait`] for what is not in memory.
    MemoryOnly,
    MayWait,
    /// Reads what the entry logs hold from the device itself, and leaves no cache the fuller.
    BypassCaches,
}

#[derive(Debug)]
pub enum ReadError {
    WouldWait,
    Deleted,
    /// The bytes before this offset cannot be had. An event says why.
    Damaged {
        until: u64,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("a repair found them lost")]
struct LostBeforeRepair;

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

/// Bytes of a ledger that storage did not give.
struct Unreadable {
    bytes: Range<u64>,
    cause: Error,
}

pub struct Reader {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    committer: Arc<Committer>,
    open_logs: Arc<OpenLogs>,
    index: Arc<BlockIndex>,
    follower: Option<Arc<Follower>>,
    cache: ReadCache,
    read_aheads: ReadAheadQueue,
}

impl Reader {
    pub(super) fn new(
        parts: &Foundation,
        open_logs: Arc<OpenLogs>,
        index: Arc<BlockIndex>,
        follower: Option<Arc<Follower>>,
    ) -> Reader {
        Reader {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            committer: parts.committer.clone(),
            open_logs,
            index,
            follower,
            cache: ReadCache::new(parts.context.settings().read_cache),
            read_aheads: ReadAheadQueue::default(),
        }
    }

    pub fn cache_memory(&self) -> u64 {
        self.cache.memory()
    }

    pub(super) fn set_cache_limit(&self, limit: u64) {
        self.cache.set_limit(limit);
    }

    /// Adds to `pieces` the bytes from `offset` on, up to `len` or the ledger's end. After an error,
    /// `pieces` has what came before the trouble.
    pub fn read(
        &self,
        ledger: LedgerId,
        offset: u64,
        len: u64,
        policy: ReadPolicy,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), ReadError> {
        let size = self.size_of(ledger)?;
        let end = offset.saturating_add(len).min(size);
        let mut at = offset;
        while at < end {
            let piece = match self.catalog.gap_at(ledger, at) {
                Some(gap) if gap.lost => {
                    let lost = Unreadable { bytes: at..gap.end, cause: Error::unusable(LostBeforeRepair) };
                    return Err(self.report(ledger, lost));
                }
                Some(gap) => Piece::Zeros((gap.end.min(end) - at).min(ZEROS.len() as u64) as usize),
                None => {
                    let block = self.block_at(ledger, at, policy)?;
                    let from = at - block.span.offset;
                    let to = block.span.end().min(end) - block.span.offset;
                    if from == 0 {
                        self.consider_read_ahead(&block.span, size);
                    }
                    Piece::Data(block, from as usize..to as usize)
                }
            };
            at += piece.bytes().len() as u64;
            pieces.push(piece);
        }
        Ok(())
    }

    /// The block that holds `offset`, or the first after the gaps there. `None` if nothing but gaps lies before `end`.
    pub fn block_from(
        &self,
        ledger: LedgerId,
        mut offset: u64,
        end: u64,
        policy: ReadPolicy,
    ) -> Result<Option<Arc<Block>>, ReadError> {
        while let Some(gap) = self.catalog.gap_at(ledger, offset) {
            offset = gap.end;
        }
        if offset >= end {
            return Ok(None);
        }
        self.block_at(ledger, offset, policy).map(Some)
    }

    fn size_of(&self, ledger: LedgerId) -> Result<u64, ReadError> {
        self.catalog.read().ledger(ledger).map(|row| row.size).ok_or(ReadError::Deleted)
    }

    /// The block that holds `offset`, which must be neither in a gap nor past the end.
    fn block_at(&self, ledger: LedgerId, offset: u64, policy: ReadPolicy) -> Result<Arc<Block>, ReadError> {
        let mut retries = 0;
        loop {
            // This comes before the search, so that any move during the search shows as a new revision.
            let revision = self.catalog.revisions().logs;
            let size = self.size_of(ledger)?;
            let cached = self.committer.cached_block(ledger, offset);
            if let Some(block) = self.find_in_memory(ledger, offset, cached.as_ref(), policy) {
                return Ok(block);
            }
            if policy == ReadPolicy::MemoryOnly {
                return Err(ReadError::WouldWait);
            }
            self.context.stats.read_cache_misses.inc();
            let loaded = match cached {
                Some(spilled) if spilled.span().holds(offset) => self.load_from_journal(&spilled),
                Some(later) => self.load_through_index(ledger, offset..later.span().offset, policy),
                None => self.load_through_index(ledger, offset..size, policy),
            };
            let unreadable = match loaded {
                Ok(block) => return Ok(block),
                Err(unreadable) => unreadable,
            };
            if unreadable.cause.is_out_of_reach() || !self.is_worth_retrying(revision, retries) {
                // The ledger's deletion would have let a compaction take the block.
                self.size_of(ledger)?;
                return Err(self.report(ledger, unreadable));
            }
            retries += 1;
        }
    }

    fn is_worth_retrying(&self, revision: u64, retries: u32) -> bool {
        if let Some(follower) = &self.follower {
            // The holder may have moved the block.
            follower.catch_up();
        }
        if self.catalog.revisions().logs != revision && retries < MAX_RETRIES {
            return true;
        }
        self.index.rebuild_if_inherited() || retries == 0
    }

    fn find_in_memory(
        &self,
        ledger: LedgerId,
        offset: u64,
        cached: Option<&Cached>,
        policy: ReadPolicy,
    ) -> Option<Arc<Block>> {
        if let Some(block) = cached.and_then(Cached::in_memory)
            && block.span.holds(offset)
        {
            self.context.stats.write_cache_hits.inc();
            return Some(block.clone());
        }
        if policy == ReadPolicy::BypassCaches {
            return None;
        }
        let block = self.cache.get(ledger, offset)?;
        self.context.stats.read_cache_hits.inc();
        Some(block)
    }

    fn load_from_journal(&self, spilled: &Cached) -> Result<Arc<Block>, Unreadable> {
        let span = spilled.span();
        self.cache
            .get_or_load(span, || spilled.load())
            .map_err(|cause| Unreadable { bytes: span.offset..span.end(), cause })
    }

    /// Loads the block that holds the start of `stored`, which is the rest of what entry logs should hold.
    fn load_through_index(
        &self,
        ledger: LedgerId,
        stored: Range<u64>,
        policy: ReadPolicy,
    ) -> Result<Arc<Block>, Unreadable> {
        let next = self.index.first_block_after(ledger, stored.start);
        let Some(address) = next.filter(|address| address.row.span.holds(stored.start)) else {
            let in_no_log = || Error::damaged(Location::Named("an entry log"), Damage::InNoLog);
            return Err(Unreadable {
                bytes: stored.start..next.map_or(stored.end, |next| next.row.span.offset),
                cause: self.index.incompleteness().unwrap_or_else(in_no_log),
            });
        };
        let loaded = match policy {
            ReadPolicy::BypassCaches => self.load_from_device(&address),
            ReadPolicy::MemoryOnly | ReadPolicy::MayWait => self.load(&address),
        };
        let span = address.row.span;
        loaded.map_err(|cause| Unreadable { bytes: span.offset..span.end(), cause })
    }

    fn load(&self, address: &BlockAddress) -> Result<Arc<Block>> {
        let read = || self.open_logs.reader(address.log)?.block(&address.row).map(Arc::new);
        self.cache.get_or_load(&address.row.span, read)
    }

    fn load_from_device(&self, address: &BlockAddress) -> Result<Arc<Block>> {
        let reader = self.open_logs.reader(address.log)?;
        reader.file.advise(Advice::Uncache, address.row.at, address.row.len.into());
        reader.block(&address.row).map(Arc::new)
    }

    fn report(&self, ledger: LedgerId, Unreadable { bytes, cause }: Unreadable) -> ReadError {
        let path = self.catalog.read().describe_ledger(ledger);
        let text =
            format!("{path}: bytes {} to {} give EIO: {cause}", bytes.start, bytes.end.saturating_sub(1));
        self.context.report_unreadable(format!("{ledger} {}", bytes.end), text, &cause);
        ReadError::Damaged { until: bytes.end }
    }
}
