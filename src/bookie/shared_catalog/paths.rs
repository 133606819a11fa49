//! The questions about the paths that ledgers have had, and about cursors by name.

use std::ops::Bound::{Excluded, Included, Unbounded};

use super::{PAGE, SharedCatalog};
use crate::catalog::{Catalog, Change, Claim, CursorKey, Ledger, Name, NameCursor, NameCursorKey, Stay};
use crate::ids::{Ino, LedgerId};

impl SharedCatalog {
    /// The inode at a path below the root. Symbolic links are not followed.
    pub fn at_path(&self, path: &[u8]) -> Option<Ino> {
        let (top, path) = match path.strip_prefix(b".bookie/retired") {
            Some(rest @ ([] | [b'/', ..])) => (Ino::RETIRED, rest),
            _ => (Ino::ROOT, path),
        };
        let mut names = path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.']));
        names.try_fold(top, |dir, name| self.lookup(dir, name))
    }

    /// A path from the root, with no leading `/`. `None` if the inode is not in the tree.
    pub fn path(&self, ino: Ino) -> Option<Vec<u8>> {
        self.read().names().path(ino)
    }

    /// The former stays at `path` from the rank `from` on, oldest first.
    pub fn former_stays(&self, path: &[u8], from: u64) -> impl Iterator<Item = Stay> {
        let end = Stay::bound(path, u64::MAX);
        let read_page = move |catalog: &Catalog, from| {
            catalog.former_stays(from, Included(end.clone())).take(PAGE).cloned().collect()
        };
        self.paged(Included(Stay::bound(path, from)), |stay: &Stay| Excluded(stay.clone()), read_page)
    }

    /// The ledgers that were retired from `path`, newest first.
    pub fn retired_from(&self, path: &[u8]) -> impl Iterator<Item = (LedgerId, Ledger)> {
        let start = Stay::bound(path, 0);
        let read_page = move |catalog: &Catalog, to| {
            catalog.former_stays(Included(start.clone()), to).rev().take(PAGE).cloned().collect()
        };
        let stays = self.paged(
            Included(Stay::bound(path, u64::MAX)),
            |stay: &Stay| Excluded(stay.clone()),
            read_page,
        );
        let ledgers = stays.filter_map(|stay| Some((stay.ledger, self.ledger(stay.ledger)?)));
        ledgers.filter(move |(_, ledger)| ledger.retired_from() == Some(path))
    }

    /// The paths after `after` that have former stays, in order.
    pub fn former_paths(&self, after: &[u8]) -> impl Iterator<Item = Name> {
        let next = |path: &[u8]| {
            let later = Excluded(Stay::bound(path, u64::MAX));
            self.read().former_stays(later, Unbounded).next().map(|stay| stay.path.clone())
        };
        std::iter::successors(next(after), move |path| next(path))
    }

    pub fn has_had_path(&self, ledger: LedgerId, path: &[u8]) -> bool {
        self.read().has_had_path(ledger, path)
    }

    /// The row that adds a move to those of `ledger`, and the move's position among them.
    pub fn ledger_move(&self, ledger: LedgerId, from: &[u8], id: u64) -> (Change, usize) {
        self.read().ledger_move(ledger, from, id)
    }

    /// The paths that a ledger has been moved from, oldest first.
    pub fn moved_from(&self, ledger: LedgerId) -> Vec<Name> {
        self.read().moved_from(ledger)
    }

    /// The rank of a ledger's latest stay.
    pub fn arrival(&self, ledger: LedgerId) -> u64 {
        self.read().arrival(ledger)
    }

    pub fn directory_arrival(&self, dir: Ino) -> u64 {
        self.read().directory_arrival(dir)
    }

    pub fn name_cursor(&self, key: &NameCursorKey) -> Option<NameCursor> {
        self.read().name_cursor(key)
    }

    pub fn name_cursors_on(&self, path: &[u8]) -> Vec<(NameCursorKey, NameCursor)> {
        self.read().name_cursors_on(path)
    }

    /// All cursors by name, in order of their paths.
    pub fn name_cursors(&self) -> impl Iterator<Item = (NameCursorKey, NameCursor)> {
        let none = NameCursorKey { path: Name::default(), uid: 0, name: String::new() };
        let key_of = |(key, _): &(NameCursorKey, NameCursor)| key.clone();
        self.paged(none, key_of, |catalog, after| {
            catalog.name_cursors_from(&after).filter(|(key, _)| *key != after).take(PAGE).collect()
        })
    }

    /// How many entries of `ledger` a cursor has not acknowledged. `None` if there is no such cursor.
    pub fn unread_by(&self, key: &CursorKey, ledger: &Ledger) -> Option<u64> {
        self.read().unread_by(key, ledger)
    }

    /// The cursors by name that are not done with a ledger.
    pub fn claims_on(&self, ledger: LedgerId) -> Vec<Claim> {
        self.read().claims_on(ledger)
    }

    pub fn is_held(&self, ledger: LedgerId) -> bool {
        self.read().held().contains(&ledger)
    }

    /// The ledgers that only cursors by name keep from being deleted.
    pub fn held(&self) -> impl Iterator<Item = LedgerId> {
        self.paged(LedgerId(0), LedgerId::clone, |catalog, after| {
            catalog.held().range((Excluded(after), Unbounded)).take(PAGE).copied().collect()
        })
    }
}
