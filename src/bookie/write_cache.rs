//! What the journal holds and no checkpoint has stored yet, already cut into blocks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, Change};
use crate::entry_log::{BLOCK_SIZE, Block, Span};
use crate::error::Result;
use crate::ids::{EntryId, LedgerId};
use crate::journal::{self, JournalSegment, Position};
use crate::medium::encode;

// What the disk is charged, at most, besides an entry's own bytes.
const ENTRY_COST: u64 = 10;
/// A block's header, its row in the table and its key in the index.
const BLOCK_COST: u64 = 768;

/// The most that caching an entry of `len` bytes adds to the charge.
pub fn cost(len: usize) -> u64 {
    len as u64 + ENTRY_COST + BLOCK_COST
}

#[derive(Clone)]
pub struct Cached {
    block: Arc<Block>,
    spill: Option<Spill>,
}

/// Where a block's bytes are if replay had no memory to spare. The block then only lists its entries.
#[derive(Clone)]
struct Spill {
    segment: JournalSegment,
    /// Where each entry's record is in the segment.
    offsets: Vec<u32>,
}

impl Cached {
    pub fn span(&self) -> &Span {
        &self.block.span
    }

    pub fn in_memory(&self) -> Option<&Arc<Block>> {
        self.spill.is_none().then_some(&self.block)
    }

    pub fn load(&self) -> Result<Arc<Block>> {
        let Some(Spill { segment, offsets }) = &self.spill else { return Ok(self.block.clone()) };
        let mut block = Block::clone(&self.block);
        for offset in offsets {
            journal::read_entry(segment, u64::from(*offset), &mut block.data)?;
        }
        Ok(Arc::new(block))
    }

    /// Whether the entry that `span` describes belongs in this block, if it is spilled to `segment`.
    fn can_take(&self, span: &Span, segment: Option<&JournalSegment>) -> bool {
        let own_segment = self.spill.as_ref().map(|spill| spill.segment.header.number);
        self.span().can_take(span) && own_segment == segment.map(|segment| segment.header.number)
    }

    fn drop_first(&mut self, entries: u32) {
        self.block = Arc::new(self.block.without_first(entries));
        if let Some(spill) = &mut self.spill {
            spill.offsets.drain(..entries as usize);
        }
    }

    fn charge(&self) -> u64 {
        BLOCK_COST + u64::from(self.span().bytes) + ENTRY_COST * u64::from(self.span().entries)
    }

    fn push(&mut self, span: Span, data: &[u8], spilled_to: Option<(&JournalSegment, u64)>) {
        let block = Arc::make_mut(&mut self.block);
        if let (Some(spill), Some((segment, offset))) = (&mut self.spill, spilled_to) {
            // A follower sees a segment as it was when it was opened, and only the latest view has this entry.
            spill.segment = segment.clone();
            block.list(span.bytes, span.last_time);
            spill.offsets.push(offset as u32);
            return;
        }
        if block.data.capacity() - block.data.len() < data.len() {
            // The buffer doubles, as any vector's does, but not beyond a block's size.
            let doubled = (2 * block.data.len()).min(BLOCK_SIZE as usize);
            block.data.reserve_exact((doubled - block.data.len()).max(data.len()));
        }
        block.push(data, span.last_time);
    }
}

/// All that came between two checkpoints.
#[derive(Default)]
struct Generation {
    ledgers: FxHashMap<LedgerId, Vec<Cached>>,
    /// Catalog changes, encoded.
    changes: Vec<u8>,
    memory: u64,
    charge: u64,
}

impl Generation {
    /// The rows that its appends have changed, as they are now, encoded.
    fn appended_rows(&self, catalog: &Catalog) -> Vec<u8> {
        let mut rows = Vec::new();
        for id in self.ledgers.keys() {
            if let Some(ledger) = catalog.ledger(*id) {
                encode(&Change::Ledger(*id, Some(ledger.clone())), &mut rows);
                if let Some(inode) = catalog.inode(ledger.inode) {
                    encode(&Change::Inode(ledger.inode, Some(inode.clone())), &mut rows);
                }
            }
        }
        rows
    }

    fn add_later(&mut self, later: Generation) {
        for (id, blocks) in later.ledgers {
            self.ledgers.entry(id).or_default().extend(blocks);
        }
        self.changes.extend(later.changes);
        self.memory += later.memory;
        self.charge += later.charge;
    }
}

/// A generation that takes no more, and is being stored.
pub struct Frozen {
    generation: Generation,
    /// The length of its changes before freezing added to them.
    own_changes: usize,
    /// Where it ends in the journal.
    pub mark: Position,
}

impl Frozen {
    /// Each ledger's blocks, in order of the ledgers' ids.
    pub fn ledgers(&self) -> Vec<(LedgerId, &[Cached])> {
        let mut ledgers: Vec<_> =
            self.generation.ledgers.iter().map(|(id, blocks)| (*id, &blocks[..])).collect();
        ledgers.sort_unstable_by_key(|(id, _)| *id);
        ledgers
    }

    /// What brings the stored catalog from the last mark to this one, encoded.
    pub fn changes(&self) -> &[u8] {
        &self.generation.changes
    }
}

#[derive(Default)]
pub struct WriteCache {
    active: Generation,
    frozen: Option<Arc<Frozen>>,
}

impl WriteCache {
    /// Oldest first.
    fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.frozen.iter().map(|frozen| &frozen.generation).chain([&self.active])
    }

    pub fn memory(&self) -> u64 {
        self.generations().map(|generation| generation.memory).sum()
    }

    /// The most that storing its entries can take on disk.
    pub fn charge(&self) -> u64 {
        self.generations().map(|generation| generation.charge).sum()
    }

    /// A generation gets half, so that one fills while the other is stored. With unequal
    /// shares, the smaller would fill up each time before the larger had been stored.
    pub fn is_full(&self, limit: u64) -> bool {
        self.memory() >= limit || self.active.memory >= limit / 2
    }

    pub fn is_worth_a_checkpoint(&self, limit: u64) -> bool {
        self.active.memory >= limit / 4
    }

    pub fn add_changes(&mut self, encoded: &[u8]) {
        self.active.changes.extend_from_slice(encoded);
        self.active.memory += encoded.len() as u64;
    }

    /// Adds the one entry that `span` describes. With `spill`, its journal record stands in for `data`.
    pub fn add_entry(&mut self, span: Span, data: &[u8], spill: Option<(&JournalSegment, u64)>) {
        let segment = spill.map(|(segment, _)| segment);
        let blocks = self.active.ledgers.entry(span.ledger).or_insert_with(|| Vec::with_capacity(1));
        if !blocks.last().is_some_and(|last| last.can_take(&span, segment)) {
            let mut block = Block::starting_at(&span);
            // A ledger that has filled one block will likely fill the next, so that gets its room at once.
            if segment.is_none() && blocks.last().is_some_and(|last| last.span().end() == span.offset) {
                let entries = (BLOCK_SIZE as usize / data.len().max(1)).max(1);
                block.data.reserve_exact(entries * data.len());
            }
            self.active.memory += block.memory();
            self.active.charge += BLOCK_COST;
            let spill = segment.map(|segment| Spill { segment: segment.clone(), offsets: Vec::new() });
            blocks.push(Cached { block: Arc::new(block), spill });
        }
        let last = blocks.last_mut().expect("one was added if there was none");
        self.active.memory -= last.block.memory();
        last.push(span, data, spill);
        self.active.memory += last.block.memory();
        self.active.charge += data.len() as u64 + ENTRY_COST;
    }

    /// The first cached block of `ledger` that has `reached` the target. Once one has, all later ones must.
    pub fn find(&self, ledger: LedgerId, reached: impl Fn(&Span) -> bool) -> Option<&Cached> {
        let mut lists = self.generations().filter_map(|generation| generation.ledgers.get(&ledger));
        lists.find_map(|blocks| blocks.get(blocks.partition_point(|block| !reached(block.span()))))
    }

    pub fn frozen(&self) -> Option<Arc<Frozen>> {
        self.frozen.clone()
    }

    /// Ends the active generation at `mark`, adding the rows that its appends have changed.
    pub fn freeze(&mut self, catalog: &Catalog, mark: Position) -> Arc<Frozen> {
        assert!(self.frozen.is_none(), "generations are stored in order");
        let mut generation = std::mem::take(&mut self.active);
        let own_changes = generation.changes.len();
        generation.changes.extend(generation.appended_rows(catalog));
        self.frozen.insert(Arc::new(Frozen { generation, own_changes, mark })).clone()
    }

    /// What brings the stored catalog up to `catalog`, encoded.
    pub fn unstored_changes(&self, catalog: &Catalog) -> Vec<u8> {
        let frozen = self.frozen.as_ref().map_or(&[][..], |frozen| frozen.changes());
        [frozen, &self.active.changes, &self.active.appended_rows(catalog)].concat()
    }

    /// Makes the frozen generation the start of the active one again. Stored together, a deletion
    /// and what it deletes need no room.
    pub fn thaw(&mut self) {
        let frozen = self.frozen.take().and_then(Arc::into_inner).expect("the checkpoint has let go of it");
        let mut generation = frozen.generation;
        generation.changes.truncate(frozen.own_changes);
        generation.add_later(std::mem::take(&mut self.active));
        self.active = generation;
    }

    /// For a follower: lets go of what another host's checkpoint has stored. That is the first `changes_len` bytes of the
    /// changes, which are returned, and the entries that the ledgers had by the rows in its `edit`.
    pub fn release_stored(&mut self, changes_len: usize, edit: &[Change]) -> Vec<u8> {
        assert!(self.frozen.is_none(), "a follower makes no checkpoints");
        let generation = &mut self.active;
        for change in edit {
            let Change::Ledger(id, row) = change else { continue };
            let Some(blocks) = generation.ledgers.get_mut(id) else { continue };
            let first_kept = row.as_ref().map_or(EntryId(u64::MAX), |ledger| ledger.next_entry);
            blocks.drain(..blocks.partition_point(|block| block.span().end_entry() <= first_kept));
            if let Some(block) = blocks.first_mut()
                && block.span().first_entry < first_kept
            {
                block.drop_first((first_kept.0 - block.span().first_entry.0) as u32);
            }
        }
        generation.ledgers.retain(|_, blocks| !blocks.is_empty());
        let later_changes = generation.changes.split_off(changes_len);
        let stored_changes = std::mem::replace(&mut generation.changes, later_changes);
        let blocks = || generation.ledgers.values().flatten();
        generation.memory =
            generation.changes.len() as u64 + blocks().map(|cached| cached.block.memory()).sum::<u64>();
        generation.charge = blocks().map(Cached::charge).sum();
        stored_changes
    }

    pub fn has_changes(&self) -> bool {
        !self.active.changes.is_empty()
    }

    pub fn release_frozen(&mut self) {
        self.frozen = None;
    }
}
