//! Decides which of a segment's changes go into the snapshot that replaces it.
//!
//! It takes two passes over the same changes: the first finds the last edit of each row, and the
//! second keeps only that. Memory grows with the edits, and not with the snapshot.

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::FrameKind;
use super::{Change, Owner};
use crate::medium::encode;

#[derive(Default)]
pub(super) struct Merge {
    /// By row, the index of the last change that sets or removes it.
    last_edits: FxHashMap<Box<[u8]>, u64>,
    /// Ids are never used twice, so whatever belongs to one of these is gone too.
    removed: FxHashSet<Owner>,
}

impl Merge {
    /// The first pass. `index` counts the segment's changes.
    pub fn note(&mut self, index: u64, kind: FrameKind, change: &Change) {
        match change {
            Change::Ledger(id, None) => self.removed.insert(Owner::Ledger(*id)),
            Change::Inode(ino, None) => self.removed.insert(Owner::Inode(*ino)),
            _ => false,
        };
        if kind == FrameKind::Edit {
            self.last_edits.insert(row_key(change), index);
        }
    }

    /// The second pass.
    pub fn keeps(&self, index: u64, change: &Change) -> bool {
        let is_gone = match change {
            Change::Gap(ledger, ..) | Change::Stored(ledger, _) => {
                change.is_removal() || self.removed.contains(&Owner::Ledger(*ledger))
            }
            Change::Extension(key, Some(_)) => self.removed.contains(&key.owner),
            other => other.is_removal(),
        };
        !is_gone && self.last_edits.get(&row_key(change)).is_none_or(|last| *last == index)
    }
}

/// Equal for two changes exactly when they set the same row.
fn row_key(change: &Change) -> Box<[u8]> {
    let mut key = Vec::new();
    match change {
        Change::Inode(ino, _) => encode(&(0u8, ino), &mut key),
        Change::Link(dir, name, _) => encode(&(1u8, dir, name), &mut key),
        Change::Ledger(id, _) => encode(&(2u8, id), &mut key),
        Change::Gap(ledger, start, _) => encode(&(3u8, ledger, start), &mut key),
        Change::Cursor(cursor, _) => encode(&(4u8, cursor), &mut key),
        Change::IdLimit(_) => key.push(5),
        Change::ReadOnly(_) => key.push(6),
        Change::Stored(id, _) => encode(&(7u8, id), &mut key),
        Change::Log(id, _) => encode(&(8u8, id), &mut key),
        Change::NextLog(_) => key.push(9),
        Change::Mark(_) => key.push(10),
        Change::Extension(extension, _) => encode(&(11u8, extension), &mut key),
    }
    key.into()
}
