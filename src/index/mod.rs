//! The index: from a ledger and an offset to a block in an entry log.
//!
//! It is only a cache of the logs' tables. Each log has a marker that says how much of it is
//! indexed, so a stale index catches up and a corrupt one is thrown away. Keys are never deleted,
//! as that makes sled grow: those of dropped logs are skipped, and go at the next rebuild.
//!
//! While sled's disk is full, new keys stay in memory, and a search merges the two.

mod sled_tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::sled_tree::SledTree;
pub use self::sled_tree::{catches_panic, distrust, was_closed_intact};
use crate::entry_log::Row;
use crate::ids::{LedgerId, LogId};
use crate::medium::{checksum, checksums_match, encode};

/// Two big-endian numbers: a ledger and the offset at which a block ends, or [`MARKERS`] and a log.
type Key = [u8; 16];
const MARKERS: u64 = 0;

fn key(major: u64, minor: u64) -> Key {
    (u128::from(major) << 64 | u128::from(minor)).to_be_bytes()
}

/// Why the index cannot be trusted any longer.
#[derive(Debug, thiserror::Error)]
pub enum IndexCorrupt {
    #[error("{0}")]
    Sled(sled::Error),
    #[error("sled panicked")]
    SledPanicked,
    #[error("a value fails its checksum")]
    Checksum,
    #[error("it is newer than the catalog")]
    AheadOfCatalog,
    #[error("it did not lead to a block")]
    Misleading,
    #[error("most of its keys are dead")]
    MostlyDead,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockAddress {
    pub log: LogId,
    pub row: Row,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub len: u64,
    pub keys: u64,
}

pub struct Index {
    sled: Option<SledTree>,
    /// The keys that sled has had no room for. They hide its own.
    overflow: BTreeMap<Key, Box<[u8]>>,
    is_overflowing: bool,
    covered: BTreeMap<LogId, Coverage>,
}

impl Index {
    /// For when sled cannot be opened, or must not write.
    pub fn in_memory() -> Index {
        Index { sled: None, overflow: BTreeMap::new(), is_overflowing: true, covered: BTreeMap::new() }
    }

    /// Opens the index in `dir`, or with `afresh` an empty one in its place.
    pub fn open(dir: &Path, afresh: bool) -> Result<Index, IndexCorrupt> {
        let sled = Some(SledTree::open(PathBuf::from(dir), afresh)?);
        let mut index = Index { sled, is_overflowing: false, ..Index::in_memory() };
        let mut covered = BTreeMap::new();
        index.scan(MARKERS, 0, |log, coverage| covered.insert(LogId(log), coverage).is_none())?;
        index.covered = covered;
        Ok(index)
    }

    pub fn is_on_disk(&self) -> bool {
        self.sled.is_some()
    }

    /// Keeps new keys in memory, until [`Index::end_overflow`].
    pub fn begin_overflow(&mut self) {
        self.is_overflowing = true;
    }

    /// Moves the keys that are in memory to sled.
    pub fn end_overflow(&mut self) -> Result<(), IndexCorrupt> {
        let Some(sled) = &self.sled else { return Ok(()) };
        // The markers have the lowest keys, and must be written after the keys that they vouch for.
        while let Some((key, value)) = self.overflow.pop_last() {
            sled.insert(&key, &value)?;
        }
        self.is_overflowing = false;
        Ok(())
    }

    /// Every log that was ever indexed, dropped ones too.
    pub fn covered(&self) -> &BTreeMap<LogId, Coverage> {
        &self.covered
    }

    /// Adds the blocks that bring the coverage of `log` up to `len`.
    pub fn extend(&mut self, log: LogId, rows: &[Row], len: u64) -> Result<(), IndexCorrupt> {
        for row in rows {
            self.insert(key(row.span.ledger.0, row.span.end()), &BlockAddress { log, row: *row })?;
        }
        // sled keeps a prefix of its writes, so the marker never outlives the keys before it.
        let coverage =
            Coverage { len, keys: self.covered.get(&log).map_or(0, |old| old.keys) + rows.len() as u64 };
        self.insert(key(MARKERS, log.0), &coverage)?;
        self.covered.insert(log, coverage);
        Ok(())
    }

    /// Visits, in order, the blocks of `ledger` that end after `offset`, while `visit` says true.
    pub fn blocks_after(
        &self,
        ledger: LedgerId,
        offset: u64,
        mut visit: impl FnMut(BlockAddress) -> bool,
    ) -> Result<(), IndexCorrupt> {
        self.scan(ledger.0, offset.saturating_add(1), |_, address| visit(address))
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.sled.as_ref().map_or(0, |sled| sled.bytes().unwrap_or(0))
    }

    pub fn flush(&self) -> Result<(), IndexCorrupt> {
        self.sled.as_ref().filter(|_| !self.is_overflowing).map_or(Ok(()), SledTree::flush)
    }

    pub fn close(self) -> Result<(), IndexCorrupt> {
        self.sled.map_or(Ok(()), SledTree::close)
    }

    /// Values carry a checksum that covers their key, as sled can return a changed one in silence.
    fn insert(&mut self, key: Key, value: &impl Serialize) -> Result<(), IndexCorrupt> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes);
        bytes.extend(checksum(0, &[&key, &bytes]).to_le_bytes());
        match &self.sled {
            Some(sled) if !self.is_overflowing => sled.insert(&key, &bytes)?,
            _ => drop(self.overflow.insert(key, bytes.into())),
        }
        Ok(())
    }

    fn scan<T: DeserializeOwned>(
        &self,
        major: u64,
        from: u64,
        mut visit: impl FnMut(u64, T) -> bool,
    ) -> Result<(), IndexCorrupt> {
        let range = key(major, from)..=key(major, u64::MAX);
        let mut intact = true;
        let mut step = |key: &[u8], value: &[u8]| {
            let decoded = decode(key, value);
            intact = decoded.is_some();
            decoded.is_some_and(|(minor, value)| visit(minor, value))
        };
        let mut overflow = self.overflow.range(range.clone()).peekable();
        let mut goes_on = true;
        if let Some(sled) = &self.sled {
            sled.scan(range, |key, value| {
                let mut is_hidden = false;
                while goes_on && let Some((newer, value)) = overflow.next_if(|(newer, _)| newer[..] <= *key) {
                    is_hidden = newer == key;
                    goes_on = step(newer, value);
                }
                if goes_on && !is_hidden {
                    goes_on = step(key, value);
                }
                goes_on
            })?;
        }
        while goes_on && let Some((key, value)) = overflow.next() {
            goes_on = step(key, value);
        }
        if intact { Ok(()) } else { Err(IndexCorrupt::Checksum) }
    }
}

/// The second half of the key, and the value.
pub fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Option<(u64, T)> {
    let (body, crc) = value.split_last_chunk()?;
    if !checksums_match(u32::from_le_bytes(*crc), checksum(0, &[key, body])) {
        return None;
    }
    Some((u64::from_be_bytes(*key.last_chunk()?), postcard::from_bytes(body).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry_log::Span;

    #[test]
    fn keys_that_overflow_are_found_in_order_and_reach_sled_later() {
        let dir = tempfile::tempdir().unwrap();
        let ledger = LedgerId(1);
        let row = |offset| Row { span: Span { ledger, offset, bytes: 1, ..Span::default() }, at: 0, len: 1 };
        let logs_of = |index: &Index| {
            let mut logs = Vec::new();
            let visit = |address: BlockAddress| {
                logs.push(address.log.0);
                logs.len() < 5
            };
            index.blocks_after(ledger, 0, visit).unwrap();
            logs
        };
        let mut index = Index::open(dir.path(), true).unwrap();
        index.extend(LogId(1), &[1, 2, 3].map(row), 9).unwrap();
        index.begin_overflow();
        index.extend(LogId(2), &[0, 2, 4, 5].map(row), 9).unwrap();
        assert_eq!(logs_of(&index), [2, 1, 2, 1, 2]);
        index.end_overflow().unwrap();
        index.close().unwrap();
        assert_eq!(logs_of(&Index::open(dir.path(), false).unwrap()), [2, 1, 2, 1, 2]);
    }
}
