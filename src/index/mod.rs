//! The index: from a ledger and an offset to a block in an entry log.
//!
//! It is only a cache of the logs' tables. Each log has a marker that says how much of it is
//! indexed, so a stale index catches up and a corrupt one is thrown away. Keys are never deleted,
//! as that makes sled grow: those of dropped logs are skipped, and go at the next rebuild.

mod sled_tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::sled_tree::SledTree;
pub use self::sled_tree::{catches_panic, distrust, was_closed_intact};
use crate::entry_log::Row;
use crate::ids::{LedgerId, LogId};
use crate::medium::{checksum, encode};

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

enum Tree {
    Memory(BTreeMap<Key, Box<[u8]>>),
    Sled(SledTree),
}

pub struct Index {
    tree: Tree,
    covered: BTreeMap<LogId, Coverage>,
}

impl Index {
    /// For when sled has no room, or must not write.
    pub fn in_memory() -> Index {
        Index { tree: Tree::Memory(BTreeMap::new()), covered: BTreeMap::new() }
    }

    /// Opens the index in `dir`, or with `afresh` an empty one in its place.
    pub fn open(dir: &Path, afresh: bool) -> Result<Index, IndexCorrupt> {
        let mut index =
            Index { tree: Tree::Sled(SledTree::open(PathBuf::from(dir), afresh)?), covered: BTreeMap::new() };
        let mut covered = BTreeMap::new();
        index.scan(MARKERS, 0, |log, coverage| covered.insert(LogId(log), coverage).is_none())?;
        index.covered = covered;
        Ok(index)
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.tree, Tree::Sled(_))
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
        if let Tree::Sled(tree) = &self.tree { tree.bytes().unwrap_or(0) } else { 0 }
    }

    pub fn flush(&self) -> Result<(), IndexCorrupt> {
        if let Tree::Sled(tree) = &self.tree { tree.flush() } else { Ok(()) }
    }

    pub fn close(self) -> Result<(), IndexCorrupt> {
        if let Tree::Sled(tree) = self.tree { tree.close() } else { Ok(()) }
    }

    /// Values carry a checksum that covers their key, as sled can return a changed one in silence.
    fn insert(&mut self, key: Key, value: &impl Serialize) -> Result<(), IndexCorrupt> {
        let mut bytes = Vec::new();
        encode(value, &mut bytes);
        bytes.extend(checksum(0, &[&key, &bytes]).to_le_bytes());
        match &mut self.tree {
            Tree::Memory(map) => {
                map.insert(key, bytes.into());
            }
            Tree::Sled(tree) => tree.insert(&key, &bytes)?,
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
        match &self.tree {
            Tree::Memory(map) => {
                for (key, value) in map.range(range) {
                    if !step(key, value) {
                        break;
                    }
                }
            }
            Tree::Sled(tree) => tree.scan(range, step)?,
        }
        if intact { Ok(()) } else { Err(IndexCorrupt::Checksum) }
    }
}

/// The second half of the key, and the value.
pub fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Option<(u64, T)> {
    let (body, crc) = value.split_last_chunk()?;
    if checksum(0, &[key, body]).to_le_bytes() != *crc {
        return None;
    }
    Some((u64::from_be_bytes(*key.last_chunk()?), postcard::from_bytes(body).ok()?))
}
