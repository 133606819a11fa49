//! The footprint: the most that the catalog's rows take in a snapshot.
//!
//! A number that changes in ordinary use counts at its longest. So an append, a `chmod` and moving
//! a cursor in order leave the footprint as it is, and need no room.

use serde::Serialize;

use super::{Catalog, Change, Cursor, CursorKey, ExtensionKey, Inode, Ledger, Owner};
use crate::ids::{Ino, LedgerId};

/// The longest encoding of a 64-bit number.
const NUMBER: u64 = 10;
/// A change's variant, and the byte that tells setting a row from removing it.
const ROW: u64 = 2;
/// A mode, two owners, a link count and three times.
const ATTRIBUTES: u64 = 3 + 3 * 5 + 3 * NUMBER;
/// The seal, `min-age`, and the bytes that say which extras there are. Every ledger is charged for them, so
/// that lifting its protection needs no room.
const EXTRAS: u64 = 3 * NUMBER;
const DIGEST: u64 = 32;
const GAP: u64 = ROW + 3 * NUMBER;
const LOG: u64 = ROW + 3 * NUMBER;

fn encoded(value: &impl Serialize) -> u64 {
    postcard::experimental::serialized_size(value).expect("plain data always encodes") as u64
}

fn inode(ino: Ino, inode: &Inode) -> u64 {
    ROW + encoded(&(ino, &inode.body)) + ATTRIBUTES
}

fn link(dir: Ino, name: &[u8], target: Ino) -> u64 {
    ROW + encoded(&(dir, name, target))
}

/// With its `Stored` row.
fn ledger(id: LedgerId, ledger: &Ledger) -> u64 {
    let fixed = encoded(&(id, id, ledger.inode, ledger.file, ledger.first_entry));
    let digest = if ledger.is_sealed() { DIGEST } else { 0 };
    let path = ledger.retired_from().map_or(0, |path| path.len() as u64);
    2 * ROW + fixed + 5 * NUMBER + EXTRAS + digest + path
}

fn cursor(key: &CursorKey, cursor: &Cursor) -> u64 {
    ROW + encoded(&(key, &cursor.acked)) + NUMBER
}

fn extension(key: &ExtensionKey, value: &[u8]) -> u64 {
    ROW + encoded(&(key, value))
}

impl Change {
    /// The footprint of the row that it sets.
    pub fn footprint(&self) -> u64 {
        set_by(self).unwrap_or(0)
    }
}

impl Catalog {
    /// What `change` would add to the footprint. It is negative for one that frees room.
    pub fn growth(&self, change: &Change) -> i64 {
        change.footprint() as i64 - self.replaced_by(change).unwrap_or(0) as i64
    }

    /// The footprint of the row that `change` replaces or removes, with the rows that go with it.
    fn replaced_by(&self, change: &Change) -> Option<u64> {
        match change {
            Change::Inode(ino, new) => {
                let own = self.inode(*ino).map_or(0, |old| inode(*ino, old));
                Some(if new.is_some() { own } else { own + self.extensions_footprint(Owner::Inode(*ino)) })
            }
            Change::Link(dir, name, _) => Some(link(*dir, name, self.names.lookup(*dir, name)?)),
            Change::Ledger(id, Some(_)) => Some(ledger(*id, self.ledger(*id)?)),
            Change::Ledger(id, None) => {
                let own = self.ledger(*id).map_or(0, |old| ledger(*id, old));
                Some(own + GAP * self.gap_totals(*id).count + self.extensions_footprint(Owner::Ledger(*id)))
            }
            Change::Gap(id, start, _) => self.gaps.get(*id, *start).map(|_| GAP),
            Change::Cursor(key, _) => Some(cursor(key, self.cursors.get(key)?)),
            Change::Log(id, _) => self.logs.get(id).map(|_| LOG),
            Change::Extension(key, _) => Some(extension(key, self.extension(key)?)),
            Change::IdLimit(_)
            | Change::ReadOnly(_)
            | Change::Stored(..)
            | Change::NextLog(_)
            | Change::Mark(_) => None,
        }
    }

    fn extensions_footprint(&self, owner: Owner) -> u64 {
        self.extensions_of(owner).map(|(key, value)| extension(key, value)).sum()
    }
}

/// The footprint of the row that `change` sets. The few rows that every catalog has are not counted.
fn set_by(change: &Change) -> Option<u64> {
    match change {
        Change::Inode(ino, new) => Some(inode(*ino, new.as_ref()?)),
        Change::Link(dir, name, target) => Some(link(*dir, name, (*target)?)),
        Change::Ledger(id, new) => Some(ledger(*id, new.as_ref()?)),
        Change::Gap(..) => (!change.is_removal()).then_some(GAP),
        Change::Cursor(key, new) => Some(cursor(key, new.as_ref()?)),
        Change::Log(_, new) => new.map(|_| LOG),
        Change::Extension(key, value) => Some(extension(key, value.as_ref()?)),
        Change::IdLimit(_)
        | Change::ReadOnly(_)
        | Change::Stored(..)
        | Change::NextLog(_)
        | Change::Mark(_) => None,
    }
}
