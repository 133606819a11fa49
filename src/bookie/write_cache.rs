//! What the journal holds and no checkpoint has stored yet, already cut into blocks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::catalog::{Catalog, Change};
use crate::entry_log::{BLOCK_SIZE, Block, Span};
use crate::error::Result;
use crate::ids::LedgerId;
use crate::journal::{self, JournalSegment, Position};

// What the disk is charged, at most, besides an entry's own bytes.
const ENTRY_COST: u64 = 10;
/// A block's header, its row in the table, its key in the index, and its ledger's rows in the catalog.
const BLOCK_COST: u64 = 768;
/// A change is stored in an edit, then in a snapshot, and the spare must hold that too.
const CHANGE_COST: u64 = 3;

/// The most that caching an entry of `len` bytes adds to the charge.
pub fn cost(len: usize) -> u64 {
    len as u64 + ENTRY_COST + BLOCK_COST
}

#[derive(Clone)]
pub struct Cached {
    block: Arc<Block>,
    /// Set when replay had no memory to spare. The block then lists its entries, and their bytes
    /// stay in the journal, in the records at these offsets.
    spilled: Option<(JournalSegment, Vec<u32>)>,
}

impl Cached {
    pub fn span(&self) -> &Span {
        &self.block.span
    }

    pub fn in_memory(&self) -> Option<&Arc<Block>> {
        self.spilled.is_none().then_some(&self.block)
    }

    pub fn load(&self) -> Result<Arc<Block>> {
        let Some((segment, offsets)) = &self.spilled else { return Ok(self.block.clone()) };
        let mut block = Block::clone(&self.block);
        offsets
            .iter()
            .try_for_each(|offset| journal::read_entry(segment, (*offset).into(), &mut block.data))?;
        Ok(Arc::new(block))
    }
}

/// All that came between two checkpoints.
#[derive(Default)]
pub struct Generation {
    pub ledgers: FxHashMap<LedgerId, Vec<Cached>>,
    /// Catalog changes, encoded.
    pub changes: Vec<u8>,
    pub memory: u64,
    charge: u64,
}

#[derive(Default)]
pub struct WriteCache {
    pub active: Generation,
    /// Being checkpointed, or waiting for room to be. It ends at the position.
    pub frozen: Option<(Arc<Generation>, Position)>,
}

impl WriteCache {
    fn generations(&self) -> impl DoubleEndedIterator<Item = &Generation> {
        self.frozen.iter().map(|(frozen, _)| &**frozen).chain([&self.active])
    }

    pub fn memory(&self) -> u64 {
        self.generations().map(|generation| generation.memory).sum()
    }

    /// The most that storing all of it can take on disk.
    pub fn charge(&self) -> u64 {
        self.generations().map(|generation| generation.charge).sum()
    }

    pub fn add_changes(&mut self, encoded: &[u8]) {
        self.active.changes.extend_from_slice(encoded);
        self.active.memory += encoded.len() as u64;
        self.active.charge += encoded.len() as u64 * CHANGE_COST;
    }

    /// Adds the one entry that `span` describes. With `spill`, its journal record stands in for `data`.
    pub fn add_entry(&mut self, span: Span, data: &[u8], spill: Option<(&JournalSegment, u64)>) {
        let blocks = self.active.ledgers.entry(span.ledger).or_insert_with(|| Vec::with_capacity(1));
        let home = spill.map(|(segment, _)| segment.header.number);
        let continues = |last: &Cached| {
            last.span().can_take(&span)
                && home == last.spilled.as_ref().map(|(segment, _)| segment.header.number)
        };
        if !blocks.last().is_some_and(continues) {
            let mut block = Block::starting_at(&span);
            // A ledger that has filled one block will likely fill the next: spare it the regrowing.
            if spill.is_none() && blocks.last().is_some_and(|last| last.span().end() == span.offset) {
                block
                    .data
                    .reserve_exact(data.len().max(BLOCK_SIZE as usize / data.len().max(1) * data.len()));
            }
            self.active.memory += block.memory();
            self.active.charge += BLOCK_COST;
            blocks.push(Cached {
                block: Arc::new(block),
                spilled: spill.map(|(segment, _)| (segment.clone(), Vec::new())),
            });
        }
        let Some(Cached { block, spilled }) = blocks.last_mut() else { return };
        let block = Arc::make_mut(block);
        let before = block.memory();
        match spilled.as_mut().zip(spill) {
            Some(((_, offsets), (_, offset))) => {
                block.list(span.bytes, span.last_time);
                offsets.push(offset as u32);
            }
            None => {
                if block.data.capacity() - block.data.len() < data.len() {
                    let doubled = (2 * block.data.len()).min(BLOCK_SIZE as usize) - block.data.len();
                    block.data.reserve_exact(doubled.max(data.len()));
                }
                block.push(data, span.last_time);
            }
        }
        self.active.memory += block.memory() - before;
        self.active.charge += data.len() as u64 + ENTRY_COST;
    }

    /// The first cached block of `ledger` that has `reached` the target. Once one has, all later ones must.
    pub fn find(&self, ledger: LedgerId, reached: impl Fn(&Span) -> bool) -> Option<&Cached> {
        let mut lists = self.generations().filter_map(|generation| generation.ledgers.get(&ledger));
        lists.find_map(|blocks| blocks.get(blocks.partition_point(|block| !reached(block.span()))))
    }

    /// Ends the active generation at `mark`, adding the rows that its appends changed.
    pub fn freeze(&mut self, catalog: &Catalog, mark: Position) {
        let mut generation = std::mem::take(&mut self.active);
        for (id, ledger) in generation.ledgers.keys().filter_map(|id| Some((*id, catalog.ledger(*id)?))) {
            let inode = Change::Inode(ledger.inode, catalog.inode(ledger.inode).cloned());
            Change::encode_all(&[Change::Ledger(id, Some(ledger.clone())), inode], &mut generation.changes);
        }
        self.frozen = Some((Arc::new(generation), mark));
    }
}
