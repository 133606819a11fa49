//! What a client remembers of the ledgers that it has read. Each part has a fixed bound.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lru::LruCache;
use parking_lot::Mutex;

use super::EntryEnd;
use super::metadata::Metadata;
use super::wire::Entry;

const MAX_BYTES: usize = 8 << 20;
const MAX_ENTRY_ENDS: usize = 200_000;
const MAX_LEDGERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// About what an entry takes in memory besides its data.
const ENTRY_OVERHEAD: usize = 256;

pub struct CachedLedger {
    pub metadata: Arc<Metadata>,
    /// Bookies know entries by id only. These are the ids whose offsets have been seen.
    pub entry_ends: BTreeSet<EntryEnd>,
}

struct Entries {
    /// The key is a ledger's id and an entry's.
    by_id: LruCache<(u64, i64), Entry>,
    bytes: usize,
}

pub struct Cache {
    ledgers: Mutex<LruCache<u64, Arc<Mutex<CachedLedger>>>>,
    /// How many entries' ends have been added since the ledgers were last all forgotten.
    entry_ends: AtomicUsize,
    entries: Mutex<Entries>,
}

impl Default for Cache {
    fn default() -> Cache {
        Cache {
            ledgers: Mutex::new(LruCache::new(MAX_LEDGERS)),
            entry_ends: AtomicUsize::new(0),
            entries: Mutex::new(Entries { by_id: LruCache::unbounded(), bytes: 0 }),
        }
    }
}

fn weight(entry: &Entry) -> usize {
    entry.data().len() + ENTRY_OVERHEAD
}

impl Cache {
    pub fn ledger(&self, id: u64) -> Option<Arc<Mutex<CachedLedger>>> {
        self.ledgers.lock().get(&id).cloned()
    }

    pub fn add_ledger(&self, id: u64, metadata: Metadata) -> Arc<Mutex<CachedLedger>> {
        let ledger = CachedLedger { metadata: Arc::new(metadata), entry_ends: [EntryEnd::START].into() };
        let ledger = Arc::new(Mutex::new(ledger));
        self.ledgers.lock().put(id, ledger.clone());
        ledger
    }

    pub fn add_entry_ends(&self, ledger: &Mutex<CachedLedger>, entries: &[Entry]) {
        ledger.lock().entry_ends.extend(entries.iter().flat_map(|entry| [entry.start(), entry.end]));
        if self.entry_ends.fetch_add(entries.len(), Ordering::Relaxed) > MAX_ENTRY_ENDS {
            self.entry_ends.store(0, Ordering::Relaxed);
            self.ledgers.lock().clear();
        }
    }

    pub fn entry(&self, ledger: u64, entry: i64) -> Option<Entry> {
        self.entries.lock().by_id.get(&(ledger, entry)).cloned()
    }

    pub fn add_entry(&self, ledger: u64, entry: &Entry) {
        let mut entries = self.entries.lock();
        entries.bytes += weight(entry);
        if let Some(replaced) = entries.by_id.put((ledger, entry.end.entry), entry.clone()) {
            entries.bytes -= weight(&replaced);
        }
        while entries.bytes > MAX_BYTES
            && let Some((_, oldest)) = entries.by_id.pop_lru()
        {
            entries.bytes -= weight(&oldest);
        }
    }
}
