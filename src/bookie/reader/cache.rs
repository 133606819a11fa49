//! Verified, expanded blocks. The least recently used go first.

use std::collections::BTreeSet;
use std::sync::Arc;

use lru::LruCache;

use crate::entry_log::{Block, Span};
use crate::error::Result;
use crate::ids::LedgerId;
use crate::locks::{Condvar, Mutex, Rank};

/// A ledger and the offset at which a block ends. A ledger's bytes never change, so a cached block
/// stays right wherever compaction moves them.
type Key = (LedgerId, u64);

fn key(span: &Span) -> Key {
    (span.ledger, span.end())
}

struct Blocks {
    recency: LruCache<Key, Arc<Block>>,
    /// The same keys, for finding the block that holds an offset.
    order: BTreeSet<Key>,
    loading: Vec<Key>,
    memory: u64,
    limit: u64,
}

pub struct ReadCache {
    blocks: Mutex<Blocks>,
    loaded: Condvar,
}

impl Blocks {
    fn key_at(&self, ledger: LedgerId, offset: u64) -> Option<Key> {
        let key = *self.order.range((ledger, offset + 1)..=(ledger, u64::MAX)).next()?;
        self.recency.peek(&key)?.span.holds(offset).then_some(key)
    }

    fn insert(&mut self, block: Arc<Block>) {
        self.memory += block.memory();
        self.order.insert(key(&block.span));
        if let Some(replaced) = self.recency.put(key(&block.span), block) {
            self.memory -= replaced.memory();
        }
        self.evict();
    }

    fn evict(&mut self) {
        while self.memory > self.limit
            && let Some((key, block)) = self.recency.pop_lru()
        {
            self.order.remove(&key);
            self.memory -= block.memory();
        }
    }
}

impl ReadCache {
    pub fn new(limit: u64) -> ReadCache {
        let blocks = Blocks {
            recency: LruCache::unbounded(),
            order: BTreeSet::new(),
            loading: Vec::new(),
            memory: 0,
            limit,
        };
        ReadCache { blocks: Mutex::new(Rank::Leaf, blocks), loaded: Condvar::default() }
    }

    pub fn set_limit(&self, limit: u64) {
        let mut blocks = self.blocks.lock();
        blocks.limit = limit;
        blocks.evict();
    }

    pub fn limit(&self) -> u64 {
        self.blocks.lock().limit
    }

    pub fn memory(&self) -> u64 {
        self.blocks.lock().memory
    }

    /// The block that holds `offset`.
    pub fn get(&self, ledger: LedgerId, offset: u64) -> Option<Arc<Block>> {
        let mut blocks = self.blocks.lock();
        let key = blocks.key_at(ledger, offset)?;
        blocks.recency.get(&key).cloned()
    }

    pub fn holds(&self, ledger: LedgerId, offset: u64) -> bool {
        self.blocks.lock().key_at(ledger, offset).is_some()
    }

    pub fn holds_or_loads(&self, span: &Span) -> bool {
        let blocks = self.blocks.lock();
        blocks.order.contains(&key(span)) || blocks.loading.contains(&key(span))
    }

    /// The block of `span`, by `load` unless another thread has it or is already at it.
    pub fn get_or_load(&self, span: &Span, load: impl FnOnce() -> Result<Arc<Block>>) -> Result<Arc<Block>> {
        let mut blocks = self.blocks.lock();
        while blocks.loading.contains(&key(span)) {
            self.loaded.wait(&mut blocks);
        }
        if let Some(block) = blocks.recency.get(&key(span)).filter(|block| block.span == *span) {
            return Ok(block.clone());
        }
        blocks.loading.push(key(span));
        drop(blocks);
        let block = load();
        let mut blocks = self.blocks.lock();
        blocks.loading.retain(|loading| *loading != key(span));
        if let Ok(block) = &block {
            blocks.insert(block.clone());
        }
        self.loaded.notify_all();
        block
    }
}
