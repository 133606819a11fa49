//! The paths that ledgers have had, so that a log can be read by its name.
//!
//! A *stay* is the time that a ledger spent at one path, and its *rank* orders it among the stays there:
//! the ledger's id if it began at that path, and otherwise the id of the move that brought it.

use std::collections::BTreeSet;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::{Catalog, Change, ExtensionKey, Name, Owner};
use crate::format::FORMER_PATHS;
use crate::ids::{Ino, LedgerId};
use crate::medium::encode;

/// A ledger remembers its first moves, and its latest. logrotate moves one as often as it keeps files.
const MAX_MOVES: usize = 8;
/// The paths of its first moves take no more than this together, or a few renames could make a file cost 80 KB of memory.
const MAX_FIRST_BYTES: usize = 1024;
/// Longer paths are not remembered.
pub const MAX_LOG_PATH: usize = libc::PATH_MAX as usize;
/// Stands in for the former path of a ledger that was retired while it had none.
pub const UNLINKED: &[u8] = b"unlinked";

/// The order of the fields is on-disk format.
#[derive(Serialize, Deserialize)]
struct Move {
    from: Name,
    /// From the same series as the ids of ledgers.
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stay {
    pub path: Name,
    pub rank: u64,
    pub ledger: LedgerId,
}

/// The stays that have ended. Of several that one ledger had at one path, it has the last.
pub(super) type FormerStays = BTreeSet<Stay>;

impl Stay {
    /// It sorts before every stay at `path` that has this rank or a higher one.
    pub fn bound(path: &[u8], rank: u64) -> Stay {
        Stay { path: path.into(), rank, ledger: LedgerId(0) }
    }
}

fn key(owner: Owner) -> ExtensionKey {
    ExtensionKey { owner, tag: FORMER_PATHS.tag, name: Name::default() }
}

fn row(owner: Owner, value: &impl Serialize) -> Change {
    let mut bytes = Vec::new();
    encode(value, &mut bytes);
    Change::Extension(key(owner), Some(bytes.into()))
}

/// The row that says when a directory came to where it is.
pub fn directory_move(dir: Ino, id: u64) -> Change {
    row(Owner::Inode(dir), &id)
}

/// The ledger whose former stays `change` may alter.
pub(super) fn ledger_moved_by(change: &Change) -> Option<LedgerId> {
    match change {
        Change::Ledger(id, _) => Some(*id),
        Change::Extension(ExtensionKey { owner: Owner::Ledger(id), tag, .. }, _) => {
            (*tag == FORMER_PATHS.tag).then_some(*id)
        }
        _ => None,
    }
}

impl Catalog {
    fn moves(&self, ledger: LedgerId) -> Vec<Move> {
        let value = self.extension(&key(Owner::Ledger(ledger)));
        value.and_then(|value| postcard::from_bytes(value).ok()).unwrap_or_default()
    }

    /// The row that adds a move to those of `ledger`, and the move's position among them.
    pub fn ledger_move(&self, ledger: LedgerId, from: &[u8], id: u64) -> (Change, usize) {
        let mut moves = self.moves(ledger);
        moves.truncate(MAX_MOVES - 1);
        while moves.len() > 1 && moves.iter().map(|step| step.from.len()).sum::<usize>() > MAX_FIRST_BYTES {
            moves.pop();
        }
        moves.push(Move { from: from.into(), id });
        (row(Owner::Ledger(ledger), &moves), moves.len() - 1)
    }

    /// The paths that a ledger has been moved from, oldest first.
    pub fn moved_from(&self, ledger: LedgerId) -> Vec<Name> {
        self.moves(ledger).into_iter().map(|step| step.from).collect()
    }

    /// The rank of a ledger's latest stay.
    pub fn arrival(&self, ledger: LedgerId) -> u64 {
        self.moves(ledger).last().map_or(ledger.0, |last| last.id)
    }

    /// As a rank, when a directory was made or last moved.
    pub fn directory_arrival(&self, dir: Ino) -> u64 {
        let value = self.extension(&key(Owner::Inode(dir)));
        value.and_then(|value| postcard::from_bytes(value).ok()).unwrap_or(dir.0)
    }

    pub(super) fn former_stays_of(&self, id: LedgerId) -> Vec<Stay> {
        let Some(ledger) = self.ledger(id) else { return Vec::new() };
        let mut stays: Vec<Stay> = Vec::new();
        let mut add = |path: &[u8], rank| {
            stays.retain(|earlier| *earlier.path != *path);
            stays.push(Stay { path: path.into(), rank, ledger: id });
        };
        let mut rank = id.0;
        for step in self.moves(id) {
            add(&step.from, rank);
            rank = step.id;
        }
        if let Some(path) = ledger.retired_from()
            && path != UNLINKED
            && path.len() <= MAX_LOG_PATH
        {
            add(path, rank);
        }
        stays
    }

    /// In order of their paths, and then of their ranks.
    pub fn former_stays(&self, from: Bound<Stay>, to: Bound<Stay>) -> impl DoubleEndedIterator<Item = &Stay> {
        self.former_stays.range((from, to))
    }

    /// Each path that a ledger has had or has. The rank is absent for one that it has.
    pub(super) fn paths_of(&self, id: LedgerId) -> Vec<(Name, Option<u64>)> {
        let Some(ledger) = self.ledger(id) else { return Vec::new() };
        let names = self.names.of(ledger.inode);
        let mut paths: Vec<(Name, _)> =
            names.map(|(dir, name)| (self.names.path_in(dir, name).into(), None)).collect();
        for stay in self.former_stays_of(id) {
            if !paths.iter().any(|(path, _)| *path == stay.path) {
                paths.push((stay.path, Some(stay.rank)));
            }
        }
        paths
    }

    pub fn has_had_path(&self, id: LedgerId, path: &[u8]) -> bool {
        self.paths_of(id).iter().any(|(had, _)| **had == *path)
    }
}
