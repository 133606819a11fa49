//! Verified, expanded blocks, and open entry logs: the least recently used go first.

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::{Condvar, Mutex};

use crate::entry_log::{Block, Reader, Span};
use crate::error::Result;
use crate::ids::{LedgerId, LogId};

const OPEN_LOGS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const QUEUED_READ_AHEADS: usize = 32;

/// A ledger and the offset at which a block ends. A ledger's bytes never change, so a cached block
/// stays right wherever compaction moves them.
type Key = (LedgerId, u64);

fn key(span: &Span) -> Key {
    (span.ledger, span.end())
}

struct Blocks {
    recency: LruCache<Key, Arc<Block>>,
    order: BTreeSet<Key>,
    loading: Vec<Key>,
    memory: u64,
    limit: u64,
}

pub struct ReadCache {
    blocks: Mutex<Blocks>,
    loaded: Condvar,
    logs: Mutex<LruCache<LogId, (u64, Reader)>>,
    /// Ledgers and offsets from which to read ahead.
    ahead: Mutex<VecDeque<(LedgerId, u64)>>,
    ahead_wanted: Condvar,
}

impl Blocks {
    fn key_at(&self, ledger: LedgerId, offset: u64) -> Option<Key> {
        let key = *self.order.range((ledger, offset + 1)..=(ledger, u64::MAX)).next()?;
        self.recency.peek(&key)?.span.holds(offset).then_some(key)
    }

    fn insert(&mut self, block: Arc<Block>) {
        self.memory += block.memory();
        self.order.insert(key(&block.span));
        self.memory -= self.recency.put(key(&block.span), block).map_or(0, |old| old.memory());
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
        ReadCache {
            blocks: Mutex::new(blocks),
            loaded: Condvar::new(),
            logs: Mutex::new(LruCache::new(OPEN_LOGS)),
            ahead: Mutex::default(),
            ahead_wanted: Condvar::new(),
        }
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
        self.loaded.wait_while(&mut blocks, |blocks| blocks.loading.contains(&key(span)));
        if let Some(block) = blocks.recency.get(&key(span)).filter(|block| block.span == *span) {
            return Ok(block.clone());
        }
        blocks.loading.push(key(span));
        drop(blocks);
        let block = load();
        let mut blocks = self.blocks.lock();
        blocks.loading.retain(|loading| *loading != key(span));
        block.iter().for_each(|block| blocks.insert(block.clone()));
        self.loaded.notify_all();
        block
    }

    /// A log is opened again when its committed `len` has changed, as a follower's handle does not see it grow.
    pub fn log_reader(&self, log: LogId, len: u64, open: impl FnOnce() -> Result<Reader>) -> Result<Reader> {
        // Opened under the lock, or a log could be added just after `forget_log`, and keep its space.
        let mut logs = self.logs.lock();
        if logs.peek(&log).is_some_and(|(known, _)| *known != len) {
            logs.pop(&log);
        }
        Ok(logs.try_get_or_insert(log, || open().map(|reader| (len, reader)))?.1.clone())
    }

    pub fn forget_log(&self, log: LogId) {
        self.logs.lock().pop(&log);
    }

    pub fn ask_to_read_ahead(&self, ledger: LedgerId, offset: u64) {
        let mut queue = self.ahead.lock();
        queue.retain(|(other, _)| *other != ledger);
        if queue.len() < QUEUED_READ_AHEADS {
            queue.push_back((ledger, offset));
            self.ahead_wanted.notify_one();
        }
    }

    pub fn next_read_ahead(&self) -> (LedgerId, u64) {
        let mut queue = self.ahead.lock();
        loop {
            match queue.pop_front() {
                Some(next) => return next,
                None => self.ahead_wanted.wait(&mut queue),
            }
        }
    }
}
