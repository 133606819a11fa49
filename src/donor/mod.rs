//! A backup, as a source of the bytes that its store can no longer read.
//!
//! A *hole* is a range of a ledger that the store should have in a block, and cannot read. The *donor* is the backup, and
//! a *patch* is a part of one of its blocks that lies in a hole. A hole's *witness* is the nearest entry after it that the
//! store still knows of.
//!
//! Invariant: it gives only whole entries that have passed their checksum, and that are known to be the store's own.
//! Either it has the hole's witness, or the store's history goes on from its own.

mod hole;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uuid::Uuid;

pub use self::hole::{Cause, Hole, HoleFinder};
use crate::catalog::{Catalog, CatalogFile, HistoryEnd, Log};
use crate::config::Settings;
use crate::entry_log::{self, Block, LogReader, Row, Span};
use crate::error::{Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::medium::{Intent, Medium, SegmentId, UnmountedStore};
use crate::text;

#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("{} is no backup of this store; name the directory that `bookiefs backup` was given", text::path(.0))]
    OfAnotherStore(PathBuf),
    #[error("the backup cannot be used: {0}")]
    Unreadable(Error),
}

/// What a store and its copies have in common. A store that was restored from a backup has only the history.
#[derive(Clone, Copy)]
pub struct Kinship {
    /// As [`Medium::identity`] gives it.
    pub identity: Uuid,
    /// The id in the history's head.
    pub history: Option<Uuid>,
}

pub struct Donor {
    medium: Arc<dyn Medium>,
    logs: BTreeMap<LogId, Log>,
    /// The sizes of its files' ledgers.
    sizes: Vec<(LedgerId, u64)>,
    history: Option<Uuid>,
    pub history_end: HistoryEnd,
    _locks: Option<UnmountedStore>,
}

/// The part of one of the donor's blocks that lies in a hole.
#[derive(Clone, Copy)]
pub struct Patch {
    pub span: Span,
    block: StoredBlock,
}

/// A hole, and all that the donor has for it, in order.
pub struct Offer {
    pub hole: Hole,
    pub patches: Vec<Patch>,
}

impl Offer {
    pub fn offered_bytes(&self) -> u64 {
        self.patches.iter().map(|patch| u64::from(patch.span.bytes)).sum()
    }

    pub fn lacking_bytes(&self) -> u64 {
        self.hole.bytes.end - self.hole.bytes.start - self.offered_bytes()
    }
}

/// What the backup has where the store has a hole's witness.
enum Witness {
    Same,
    Different,
    /// It ends before that, or has lost it too.
    Absent,
}

#[derive(Clone, Copy)]
struct StoredBlock {
    log: SegmentId,
    row: Row,
}

impl Donor {
    /// It changes nothing in `dir`, and keeps mounts and backups out of that until it is dropped.
    pub fn open(dir: &Path, kinship: Kinship) -> Result<Donor> {
        let unreadable = |error| Error::unusable(Unfit::Unreadable(error));
        let store = UnmountedStore::open(dir, &Settings::default(), Intent::Inspect).map_err(unreadable)?;
        let donor = Donor::of(store.medium().clone()).map_err(unreadable)?;
        let has_same_history = donor.history.is_some() && donor.history == kinship.history;
        if !has_same_history && store.backup_of() != Some(kinship.identity) {
            return Err(Error::unusable(Unfit::OfAnotherStore(dir.into())));
        }
        Ok(Donor { _locks: Some(store), ..donor })
    }

    pub fn of(medium: Arc<dyn Medium>) -> Result<Donor> {
        let (_, catalog) = CatalogFile::load(&*medium)?;
        Ok(Donor {
            medium,
            logs: catalog.logs().clone(),
            sizes: catalog.ledgers_after(LedgerId(0)).map(|(id, ledger)| (id, ledger.size)).collect(),
            history: catalog.history_head().map(|head| head.store),
            history_end: HistoryEnd::of(&catalog),
            _locks: None,
        })
    }

    /// The bytes of ledgers that the backup has beyond their ends in `catalog`, leaving out those that were `deleted`.
    pub fn bytes_beyond(&self, catalog: &Catalog, deleted: &BTreeSet<LedgerId>) -> u64 {
        let kept = self.sizes.iter().filter(|(id, _)| !deleted.contains(id));
        kept.map(|(id, size)| size.saturating_sub(catalog.ledger(*id).map_or(0, |ledger| ledger.size))).sum()
    }

    /// `shares_history` says whether the store's history extends the backup's, which ends at [`Donor::history_end`].
    pub fn offers(&self, holes: Vec<Hole>, shares_history: bool) -> Result<Vec<Offer>> {
        let blocks = self.blocks_of(holes.iter().map(|hole| hole.ledger))?;
        let mut offers = Vec::new();
        for hole in holes {
            let blocks = &blocks[&hole.ledger];
            let is_same_ledger = match self.look_for_witness(blocks, &hole)? {
                Witness::Same => true,
                Witness::Different => false,
                Witness::Absent => shares_history,
            };
            let patches = if is_same_ledger { self.patches(blocks, hole.bytes.clone())? } else { Vec::new() };
            offers.push(Offer { hole, patches });
        }
        Ok(offers)
    }

    fn patches(&self, blocks: &[StoredBlock], mut wanted: Range<u64>) -> Result<Vec<Patch>> {
        let first = blocks.partition_point(|block| block.row.span.end() <= wanted.start);
        let count = blocks[first..].partition_point(|block| block.row.span.offset < wanted.end);
        let mut patches = Vec::new();
        for block in &blocks[first..][..count] {
            let Some(whole) = self.read_if_intact(block)? else { continue };
            let span = whole.part_within(&wanted).span;
            if span.entries > 0 {
                patches.push(Patch { span, block: *block });
                wanted.start = span.end();
            }
        }
        Ok(patches)
    }

    pub fn load(&self, patch: &Patch) -> Result<Block> {
        Ok(self.read(&patch.block)?.part_within(&(patch.span.offset..patch.span.end())))
    }

    fn look_for_witness(&self, blocks: &[StoredBlock], hole: &Hole) -> Result<Witness> {
        let last_byte = hole.witness.offset - 1;
        let next = blocks.get(blocks.partition_point(|block| block.row.span.end() <= last_byte));
        let Some(block) = next.filter(|block| block.row.span.holds(last_byte)) else {
            return Ok(Witness::Absent);
        };
        Ok(match self.read_if_intact(block)? {
            Some(block) if block.has(hole.witness) => Witness::Same,
            Some(_) => Witness::Different,
            None => Witness::Absent,
        })
    }

    /// By ledger, in order.
    fn blocks_of(
        &self,
        ledgers: impl Iterator<Item = LedgerId>,
    ) -> Result<BTreeMap<LedgerId, Vec<StoredBlock>>> {
        let mut found: BTreeMap<_, Vec<_>> = ledgers.map(|id| (id, Vec::new())).collect();
        if found.is_empty() {
            return Ok(found);
        }
        for (id, log) in &self.logs {
            let segment = entry_log::segment_id(*id, log.dir);
            let rows = match self.medium.open(segment) {
                Err(error) if error.is_not_found() => continue,
                file => LogReader { log: *id, file: file? }.rows_or_salvage(0, log.len)?.0,
            };
            for row in rows {
                if let Some(blocks) = found.get_mut(&row.span.ledger) {
                    blocks.push(StoredBlock { log: segment, row });
                }
            }
        }
        for blocks in found.values_mut() {
            blocks.sort_by_key(|block| block.row.span.offset);
        }
        Ok(found)
    }

    fn read(&self, block: &StoredBlock) -> Result<Block> {
        LogReader { log: LogId(block.log.number), file: self.medium.open(block.log)? }.block(&block.row)
    }

    fn read_if_intact(&self, block: &StoredBlock) -> Result<Option<Block>> {
        match self.read(block) {
            Err(error) if error.is_damage() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
