//! The catalog behind its lock, and the questions that code above the engine can ask of it.
//!
//! Invariants:
//! - The committer changes the rows that the journal holds, and the log manager changes the others.
//!   On a follower, the committer does both.
//! - A question holds the lock for one row or one page. Two answers may therefore be from different
//!   moments, unless the caller keeps changes out, as the filesystem does with its own lock.

mod history;
mod paths;

use std::ops::Bound;

use crate::catalog::{
    Acl, Catalog, Cursor, CursorKey, ExtensionKey, Gap, GapTotals, Inode, KeptEntries, Ledger, LedgerState,
    Name, Revisions, Stretch, Totals, Xattr,
};
use crate::ids::{EntryId, Ino, LedgerId, Time};
use crate::locks::{Rank, ReadGuard, RwLock, WriteGuard};

/// How many rows are looked at in one hold of the lock.
pub(super) const PAGE: usize = 64;

pub struct SharedCatalog(RwLock<Catalog>);

/// A name in a directory.
pub struct Child {
    /// Where a listing carries on after it.
    pub position: u64,
    pub name: Name,
    pub ino: Ino,
    /// Absent only in a damaged catalog.
    pub inode: Option<Inode>,
}

impl SharedCatalog {
    pub(super) fn new(catalog: Catalog) -> SharedCatalog {
        SharedCatalog(RwLock::new(Rank::Catalog, catalog))
    }

    pub(super) fn read(&self) -> ReadGuard<'_, Catalog> {
        self.0.read()
    }

    #[cfg(test)]
    pub fn inspect<T>(&self, look: impl FnOnce(&Catalog) -> T) -> T {
        look(&self.read())
    }

    pub(super) fn write(&self) -> WriteGuard<'_, Catalog> {
        self.0.write()
    }

    /// Joins the pages that `read_page` gives, starting from `key`. `key_of` says where the next one starts.
    fn paged<K, T>(
        &self,
        key: K,
        key_of: impl Fn(&T) -> K,
        read_page: impl Fn(&Catalog, K) -> Vec<T>,
    ) -> impl Iterator<Item = T> {
        let mut next_key = Some(key);
        let pages = std::iter::from_fn(move || {
            let page = read_page(&self.read(), next_key.take()?);
            if page.len() == PAGE {
                next_key = page.last().map(&key_of);
            }
            Some(page)
        });
        pages.flatten()
    }

    /// The items that `keep` accepts, in order.
    pub(super) fn filter<T: Clone>(&self, items: &[T], keep: impl Fn(&Catalog, &T) -> bool) -> Vec<T> {
        let mut kept = Vec::new();
        for page in items.chunks(PAGE) {
            let catalog = self.read();
            kept.extend(page.iter().filter(|item| keep(&catalog, item)).cloned());
        }
        kept
    }

    #[cfg(test)]
    pub fn assert_invariants(&self) {
        self.read().assert_invariants();
    }

    pub fn totals(&self) -> Totals {
        self.read().totals()
    }

    pub fn revisions(&self) -> Revisions {
        self.read().revisions()
    }

    pub fn inode(&self, ino: Ino) -> Option<Inode> {
        self.read().inode(ino).cloned()
    }

    pub fn is_dir(&self, ino: Ino) -> bool {
        self.inode(ino).is_some_and(|inode| inode.is_dir())
    }

    pub fn inodes(&self) -> impl Iterator<Item = Ino> {
        self.paged(Ino::NONE, Ino::clone, |catalog, after| catalog.inodes_after(after).take(PAGE).collect())
    }

    pub fn inode_count(&self) -> u64 {
        self.read().inodes().len() as u64
    }

    /// How many inodes a user owns.
    pub fn inode_count_of(&self, uid: u32) -> u64 {
        self.read().inode_count_of(uid)
    }

    /// The inodes that have no name left.
    pub fn orphans(&self) -> impl Iterator<Item = Ino> {
        self.paged(Ino(0), Ino::clone, |catalog, after| {
            catalog.orphans().range((Bound::Excluded(after), Bound::Unbounded)).take(PAGE).copied().collect()
        })
    }

    pub fn is_orphan(&self, ino: Ino) -> bool {
        self.read().orphans().contains(&ino)
    }

    pub fn lookup(&self, dir: Ino, name: &[u8]) -> Option<Ino> {
        self.read().names().lookup(dir, name)
    }

    /// The names in `dir` that come after the position `after`.
    pub fn children(&self, dir: Ino, after: u64) -> impl Iterator<Item = Child> {
        let read_page = move |catalog: &Catalog, after| {
            let child = |(position, name, ino): (u64, &[u8], Ino)| Child {
                position,
                name: name.into(),
                ino,
                inode: catalog.inode(ino).cloned(),
            };
            catalog.names().list(dir, after).take(PAGE).map(child).collect()
        };
        self.paged(after, |child: &Child| child.position, read_page)
    }

    /// Each directory and name that leads to `ino`.
    pub fn names_of(&self, ino: Ino) -> Vec<(Ino, Name)> {
        self.read().names().of(ino).map(|(dir, name)| (dir, name.into())).collect()
    }

    pub fn parent(&self, dir: Ino) -> Option<Ino> {
        self.read().names().of(dir).next().map(|(parent, _)| parent)
    }

    /// A path from the root, with no leading `/`.
    pub fn path_in(&self, dir: Ino, name: &[u8]) -> Vec<u8> {
        self.read().names().path_in(dir, name)
    }

    /// An inode's path as reports show it.
    pub fn describe(&self, ino: Ino) -> String {
        self.read().describe(ino)
    }

    pub fn ledger(&self, id: LedgerId) -> Option<Ledger> {
        self.read().ledger(id).cloned()
    }

    /// The ledger that `ino` shows now.
    pub fn ledger_of(&self, ino: Ino) -> Option<(LedgerId, Ledger)> {
        self.read().ledger_of(ino).map(copy)
    }

    pub fn state_of(&self, ledger: &Ledger) -> LedgerState {
        self.read().state_of(ledger)
    }

    /// The bytes that a ledger's blocks take in entry logs.
    pub fn stored(&self, id: LedgerId) -> u64 {
        self.read().stored(id)
    }

    /// All ledgers, in order of their ids.
    pub fn ledgers(&self) -> impl Iterator<Item = (LedgerId, Ledger)> {
        self.paged(LedgerId(0), id_of, |catalog, after| {
            catalog.ledgers_after(after).take(PAGE).map(copy).collect()
        })
    }

    /// The ledgers of files, and then those of the history.
    pub fn ledgers_and_segments(&self) -> impl Iterator<Item = (LedgerId, Ledger)> {
        let segments = self.segments().into_iter();
        self.ledgers().chain(segments.map(|(number, ledger)| (LedgerId::of_segment(number), ledger)))
    }

    pub fn retired_ledgers(&self) -> impl Iterator<Item = (LedgerId, Ledger)> {
        let key_of = |(id, ledger): &(LedgerId, Ledger)| (ledger.file, *id);
        self.paged((Ino(0), LedgerId(0)), key_of, |catalog, (file, id)| {
            catalog.retired_after(file, id).take(PAGE).map(copy).collect()
        })
    }

    /// The ledgers that began in `file` and have an id above `after`, oldest first.
    pub fn lineage(&self, file: Ino, after: LedgerId) -> impl Iterator<Item = (LedgerId, Ledger)> {
        self.paged(after, id_of, move |catalog, after| {
            let later = LedgerId(after.0.saturating_add(1))..=LedgerId(u64::MAX);
            catalog.lineage(file, later).take(PAGE).map(copy).collect()
        })
    }

    pub fn last_of_lineage(&self, file: Ino) -> Option<(LedgerId, Ledger)> {
        self.read().ledgers_of(file).next_back().map(copy)
    }

    /// The ledger that comes before `id` in the lineage of `file`.
    pub fn ledger_before(&self, file: Ino, id: LedgerId) -> Option<(LedgerId, Ledger)> {
        self.read().lineage(file, LedgerId(0)..=LedgerId(id.0.checked_sub(1)?)).next_back().map(copy)
    }

    /// The first ledger of `file` that ends after `entry`.
    pub fn ledger_reaching_entry(&self, file: Ino, entry: EntryId) -> Option<(LedgerId, Ledger)> {
        self.read().search_lineage(file, |ledger| ledger.next_entry > entry).map(copy)
    }

    /// A ledger of `file` before which no entry is from `time` or later. While times only rise, it is the last such.
    pub fn ledger_to_search_from(&self, file: Ino, time: Time) -> Option<LedgerId> {
        let catalog = self.read();
        let reached =
            |ledger: &Ledger| !catalog.times_only_rise() || ledger.last_time.millis() >= time.millis();
        catalog.search_lineage(file, reached).map(|(id, _)| id)
    }

    pub fn times_only_rise(&self) -> bool {
        self.read().times_only_rise()
    }

    pub fn stretches(&self, id: LedgerId, ledger: &Ledger) -> Vec<Stretch> {
        self.read().stretches(id, ledger)
    }

    pub fn gap_totals(&self, ledger: LedgerId) -> GapTotals {
        self.read().gap_totals(ledger)
    }

    /// Where the zeros start that reach up to `end`, if one gap of them does.
    pub fn start_of_zeros_before(&self, ledger: LedgerId, end: u64) -> Option<u64> {
        self.read().start_of_zeros_before(ledger, end)
    }

    /// The gap that `offset` lies in.
    pub fn gap_at(&self, ledger: LedgerId, offset: u64) -> Option<Gap> {
        self.read().gap_at(ledger, offset)
    }

    /// The gaps that start at or after `offset`, with their starts.
    pub fn gaps_from(&self, ledger: LedgerId, offset: u64) -> impl Iterator<Item = (u64, Gap)> {
        let key_of = |(start, _): &(u64, Gap)| start + 1;
        self.paged(offset, key_of, move |catalog, from| catalog.gaps_from(ledger, from).take(PAGE).collect())
    }

    pub fn cursor(&self, key: &CursorKey) -> Option<Cursor> {
        self.read().cursors().get(key).cloned()
    }

    /// All cursors, in order of their files.
    pub fn cursors(&self) -> impl Iterator<Item = (CursorKey, Cursor)> {
        let key_of = |(key, _): &(CursorKey, Cursor)| Bound::Excluded(key.clone());
        self.paged(Bound::Unbounded, key_of, |catalog, from| {
            catalog.cursors().range((from, Bound::Unbounded)).take(PAGE).map(copy_cursor).collect()
        })
    }

    pub fn cursors_of(&self, file: Ino) -> Vec<(CursorKey, Cursor)> {
        self.read().cursors_of(file).map(copy_cursor).collect()
    }

    /// How many cursors a user has, on all files.
    pub fn cursor_count(&self, uid: u32) -> usize {
        self.read().cursor_count(uid)
    }

    pub fn kept_entries(&self, file: Ino) -> KeptEntries {
        let mut kept = KeptEntries::default();
        for (_, ledger) in self.lineage(file, LedgerId(0)) {
            kept.add(ledger.first_entry..ledger.next_entry);
        }
        kept
    }

    /// All cursors, each with how many of the entries that its file still has it has not acknowledged.
    pub fn backlogs(&self) -> impl Iterator<Item = (CursorKey, Cursor, u64)> {
        let mut file = None;
        let mut kept = KeptEntries::default();
        self.cursors().filter(|(key, _)| !key.is_progress()).map(move |(key, cursor)| {
            if file.replace(key.file) != Some(key.file) {
                kept = self.kept_entries(key.file);
            }
            let backlog = kept.backlog(&cursor);
            (key, cursor, backlog)
        })
    }

    /// Whether a cursor, by name or not, has yet to acknowledge an entry of `ledger`.
    pub fn has_unread(&self, id: LedgerId, ledger: &Ledger) -> bool {
        let catalog = self.read();
        let entries = ledger.first_entry..ledger.next_entry;
        catalog
            .cursors_of(ledger.file)
            .any(|(key, cursor)| !key.is_progress() && !cursor.has_acked(entries.clone()))
            || catalog.claims_on(id).iter().any(|claim| claim.unread > 0)
    }

    pub fn extension(&self, key: &ExtensionKey) -> Option<Box<[u8]>> {
        self.read().extension(key).map(Box::from)
    }

    pub fn xattrs(&self, ino: Ino) -> Vec<Xattr> {
        self.read().xattrs(ino)
    }

    pub fn xattr(&self, ino: Ino, name: &[u8]) -> Option<Box<[u8]>> {
        self.read().xattr(ino, name)
    }

    /// `name` is that of the access ACL, or of the default one.
    pub fn acl(&self, ino: Ino, name: &[u8]) -> Option<Acl> {
        Acl::decode(&self.xattr(ino, name)?)
    }
}

fn id_of((id, _): &(LedgerId, Ledger)) -> LedgerId {
    *id
}

fn copy((id, ledger): (LedgerId, &Ledger)) -> (LedgerId, Ledger) {
    (id, ledger.clone())
}

fn copy_cursor((key, cursor): (&CursorKey, &Cursor)) -> (CursorKey, Cursor) {
    (key.clone(), cursor.clone())
}
