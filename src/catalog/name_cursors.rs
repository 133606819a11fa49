//! Cursors by name, which belong to a path.
//!
//! Its row says only at which part of the path's log it starts. How far it has read in each part is its *progress*:
//! the row of an ordinary cursor on that part's lineage. A part that has none is all unread. A lineage can be at
//! several paths in turn, so the progress has the path's digest in its name.

use base64::Engine;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Catalog, Change, CursorKey, ExtensionKey, KeptEntries, Ledger, Name, Owner};
use crate::format::NAME_CURSORS;
use crate::ids::LedgerId;
use crate::medium::encode;

#[derive(Clone, Debug, PartialEq)]
pub struct NameCursorKey {
    pub path: Name,
    pub uid: u32,
    pub name: String,
}

/// The order of the fields is on-disk format. Their width is fixed, so that a full store can change them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameCursor {
    /// It is done with the former stays below this rank.
    #[serde(with = "postcard::fixint::le")]
    pub start: u64,
    /// How many entries were deleted unread, and have not been reported to its reader.
    #[serde(with = "postcard::fixint::le")]
    pub missed: u64,
    /// The last ledger that was counted in `missed`, so that a deletion that is tried again counts once.
    #[serde(with = "postcard::fixint::le")]
    pub last_missed: u64,
}

/// A cursor by name that is not done with some ledger.
pub struct Claim {
    pub key: NameCursorKey,
    pub cursor: NameCursor,
    pub unread: u64,
}

fn store_row(name: Vec<u8>) -> ExtensionKey {
    ExtensionKey { owner: Owner::Store, tag: NAME_CURSORS.tag, name: name.into() }
}

impl NameCursorKey {
    fn row(&self) -> ExtensionKey {
        store_row([&self.path[..], b"\0", &self.uid.to_be_bytes(), self.name.as_bytes()].concat())
    }

    pub(super) fn of_row(row: &ExtensionKey) -> Option<NameCursorKey> {
        if row.owner != Owner::Store || row.tag != NAME_CURSORS.tag {
            return None;
        }
        let (path, rest) = row.name.split_at(row.name.iter().position(|byte| *byte == 0)?);
        let (uid, name) = rest[1..].split_first_chunk()?;
        let name = String::from_utf8(name.to_vec()).ok()?;
        Some(NameCursorKey { path: path.into(), uid: u32::from_be_bytes(*uid), name })
    }

    pub fn set(&self, cursor: Option<NameCursor>) -> Change {
        let value = cursor.map(|cursor| {
            let mut bytes = Vec::new();
            encode(&cursor, &mut bytes);
            bytes.into()
        });
        Change::Extension(self.row(), value)
    }

    pub fn progress_in(&self, ledger: &Ledger) -> CursorKey {
        let digest = base64::engine::general_purpose::STANDARD.encode(&Sha256::digest(&self.path)[..15]);
        CursorKey { file: ledger.file, uid: self.uid, name: format!("{}\0{digest}", self.name) }
    }
}

impl CursorKey {
    /// Whether it is the progress of a cursor by name, and so no cursor of its own.
    pub fn is_progress(&self) -> bool {
        self.name.contains('\0')
    }
}

fn held_key(ledger: LedgerId) -> ExtensionKey {
    ExtensionKey::of_ledger(ledger, NAME_CURSORS.tag)
}

/// The row that says that a ledger was deleted, and is retired only until its cursors by name have read it.
pub fn hold(ledger: LedgerId) -> Change {
    Change::Extension(held_key(ledger), Some(Box::default()))
}

/// The ledger that `row` says this of.
pub(super) fn held_by_row(row: &ExtensionKey) -> Option<LedgerId> {
    match row.owner {
        Owner::Ledger(id) if *row == held_key(id) => Some(id),
        _ => None,
    }
}

impl Catalog {
    pub fn name_cursor(&self, key: &NameCursorKey) -> Option<NameCursor> {
        postcard::from_bytes(self.extension(&key.row())?).ok()
    }

    /// In order of their paths, from `first` on.
    pub fn name_cursors_from(
        &self,
        first: &NameCursorKey,
    ) -> impl Iterator<Item = (NameCursorKey, NameCursor)> {
        let rows = self.extensions_from(first.row()).take_while(|(row, _)| row.tag == NAME_CURSORS.tag);
        rows.filter_map(|(row, value)| Some((NameCursorKey::of_row(row)?, postcard::from_bytes(value).ok()?)))
    }

    pub fn name_cursors_on(&self, path: &[u8]) -> Vec<(NameCursorKey, NameCursor)> {
        let first = NameCursorKey { path: path.into(), uid: 0, name: String::new() };
        self.name_cursors_from(&first).take_while(|(key, _)| *key.path == *path).collect()
    }

    /// How many entries of `ledger` an ordinary cursor has not acknowledged. `None` if there is no such cursor.
    pub fn unread_by(&self, key: &CursorKey, ledger: &Ledger) -> Option<u64> {
        let cursor = self.cursors.get(key)?;
        let mut kept = KeptEntries::default();
        kept.add(ledger.first_entry..ledger.next_entry);
        Some(kept.backlog(cursor))
    }

    pub fn claims_on(&self, id: LedgerId) -> Vec<Claim> {
        if self.name_cursor_count == 0 {
            return Vec::new();
        }
        let Some(ledger) = self.ledger(id) else { return Vec::new() };
        let mut claims = Vec::new();
        for (path, rank) in self.paths_of(id) {
            for (key, cursor) in self.name_cursors_on(&path) {
                if rank.is_none_or(|rank| rank >= cursor.start) {
                    let unread = self.unread_by(&key.progress_in(ledger), ledger).unwrap_or(ledger.entries());
                    claims.push(Claim { key, cursor, unread });
                }
            }
        }
        claims
    }
}
