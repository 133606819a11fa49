//! Reads a ledger's confirmed entries, by id or by byte offset.

use std::cell::Cell;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::CachedLedger;
use super::metadata::Metadata;
use super::wire::Entry;
use super::{Client, ClusterError, EntryEnd, Owner, Result};

/// The most entries that are asked for at once.
const BATCH: i64 = 256;
/// How many lost entries a search steps around.
const MAX_LOST_PROBES: usize = 8;

pub struct LedgerReader<'a> {
    client: &'a Client,
    id: u64,
    owner: Option<&'a Owner>,
    ledger: Arc<Mutex<CachedLedger>>,
    /// Opening has just read the metadata, so the first [`LedgerReader::end`] need not read it again.
    metadata_is_fresh: Cell<bool>,
}

/// The entries after `before`, up to and including `after`. One of them has the byte that is sought.
#[derive(Clone, Copy, PartialEq)]
struct Bounds {
    before: EntryEnd,
    after: EntryEnd,
}

impl Bounds {
    fn contains(self, entry: i64) -> bool {
        self.before.entry < entry && entry <= self.after.entry
    }

    /// The id that the entry with the byte at `offset` would have if all were of one size.
    fn interpolate(self, offset: u64) -> i64 {
        let Bounds { before, after } = self;
        let share = (offset - before.length) as f64 / (after.length - before.length) as f64;
        after.entry.min(before.entry + 1 + (share * (after.entry - before.entry) as f64) as i64)
    }

    /// The entry nearest to `guess` that is not among the `lost`.
    fn nearest(self, guess: i64, lost: &[i64]) -> Option<i64> {
        (0..=MAX_LOST_PROBES as i64)
            .flat_map(|distance| [guess - distance, guess + distance])
            .find(|entry| self.contains(*entry) && !lost.contains(entry))
    }
}

impl<'a> LedgerReader<'a> {
    /// With no `owner` it reads anyone's ledger. A client must not be used in both ways, as it caches what it reads.
    pub fn open(client: &'a Client, id: u64, owner: Option<&'a Owner>) -> Result<LedgerReader<'a>> {
        let cached = client.cache.ledger(id);
        let metadata_is_fresh = Cell::new(cached.is_none());
        let ledger = match cached {
            Some(ledger) => ledger,
            None => client.cache.add_ledger(id, client.metadata(id, owner)?.0),
        };
        Ok(LedgerReader { client, id, owner, ledger, metadata_is_fresh })
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.ledger.lock().metadata.clone()
    }

    /// Writers and AutoRecovery move entries to other bookies.
    fn refresh_metadata(&self) -> Result<Arc<Metadata>> {
        let metadata = Arc::new(self.client.metadata(self.id, self.owner)?.0);
        self.ledger.lock().metadata = metadata.clone();
        Ok(metadata)
    }

    /// How far the ledger is known to be confirmed by now. This does not disturb its writer.
    pub fn end(&self) -> Result<EntryEnd> {
        let mut metadata = self.metadata();
        let is_fresh = self.metadata_is_fresh.take();
        if metadata.end().is_none() && !is_fresh {
            metadata = self.refresh_metadata()?;
        }
        if let Some(end) = metadata.end() {
            return Ok(end);
        }
        let last_confirmed = self.client.last_confirmed(self.id, &metadata, false)?;
        self.client.end_of(self.id, &metadata, last_confirmed)
    }

    /// How far a ledger that cannot be recovered can be read, from the last entry that is known to be confirmed.
    pub fn salvage(client: &Client, id: u64, owner: &Owner) -> Result<EntryEnd> {
        let mut end = EntryEnd::START;
        let mut read_until_error = || {
            let reader = LedgerReader::open(client, id, Some(owner))?;
            end = reader.end()?;
            loop {
                let entries = reader.entries(end.entry + 1, end.entry + BATCH)?;
                end = entries.last().map_or(end, |last| last.end);
            }
        };
        match read_until_error() {
            Ok(()) | Err(ClusterError::Lost(_)) => Ok(end),
            Err(other) => Err(other),
        }
    }

    /// Reads from `first` towards `last`, which must be confirmed: at least one entry, and at most a batch.
    pub fn entries(&self, first: i64, last: i64) -> Result<Vec<Entry>> {
        let batch = self.client.fetch(self.id, &self.metadata(), first..=last.min(first + BATCH - 1));
        let mut entries: Vec<Entry> = batch.into_iter().map_while(Result::ok).collect();
        if entries.is_empty() {
            let metadata = self.refresh_metadata()?;
            entries.push(self.client.fetch(self.id, &metadata, first..=first).remove(0)?);
        }
        self.client.cache.add_entry_ends(&self.ledger, &entries);
        Ok(entries)
    }

    /// The nearest known ends of entries on either side of the byte at `offset`.
    fn bounds(&self, offset: u64, end: EntryEnd) -> Bounds {
        let known = &self.ledger.lock().entry_ends;
        let key = EntryEnd { length: offset, entry: i64::MAX };
        Bounds {
            before: known.range(..key).next_back().copied().unwrap_or(EntryEnd::START),
            after: known.range(key..).next().map_or(end, |after| end.min(*after)),
        }
    }

    /// The id of the entry with the byte at `offset`. Each entry that is read narrows the search.
    fn locate(&self, offset: u64, end: EntryEnd) -> Result<i64> {
        let mut lost = Vec::new();
        let mut bisect = false;
        loop {
            let bounds = self.bounds(offset, end);
            if bounds.after.entry <= bounds.before.entry + 1 {
                return Ok(bounds.after.entry);
            }
            // Interpolation is quick while entries are of a size, and halving bounds the worst case.
            let guess = if bisect {
                bounds.before.entry.midpoint(bounds.after.entry)
            } else {
                bounds.interpolate(offset)
            };
            let untried = bounds.nearest(guess, &lost);
            let probe = untried.unwrap_or(guess);
            match self.entries(probe, probe) {
                Err(ClusterError::Lost(_)) if untried.is_some() && lost.len() < MAX_LOST_PROBES => {
                    lost.push(probe)
                }
                Err(error) => return Err(error),
                Ok(_) if self.bounds(offset, end) == bounds => return Err(self.inconsistent()),
                Ok(_) => bisect = !bisect,
            }
        }
    }

    fn inconsistent(&self) -> ClusterError {
        ClusterError::Lost(format!(
            "the lengths in the entries of BookKeeper ledger {} do not add up",
            self.id
        ))
    }

    /// Fills `buffer` with the ledger's bytes from `offset` on, all of which must lie before the confirmed `end`.
    pub fn read(&self, end: EntryEnd, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let Some(last_byte) = (offset + buffer.len() as u64).checked_sub(1) else { return Ok(()) };
        if last_byte >= end.length {
            return Err(self.inconsistent());
        }
        while !buffer.is_empty() {
            let started_at = offset;
            let first = self.locate(offset, end)?;
            let last = self.bounds(last_byte, end).interpolate(last_byte);
            for entry in self.entries(first, last.max(first))? {
                let Some(skipped) = offset.checked_sub(entry.start().length) else { continue };
                let data = entry.data().get(skipped as usize..).unwrap_or_default();
                let len = data.len().min(buffer.len());
                buffer[..len].copy_from_slice(&data[..len]);
                buffer = &mut buffer[len..];
                offset += len as u64;
            }
            if offset == started_at {
                return Err(self.inconsistent());
            }
        }
        Ok(())
    }
}
