//! The catalog: inodes, names, ledgers, cursors and entry logs. All of it is in memory, and it is
//! stored as a snapshot plus edits.
//!
//! Invariants:
//! - Rows change only through [`Catalog::apply`] and [`Catalog::append`], so a change has the same
//!   effect when it is made, when it is replayed and when the catalog is loaded.
//! - Everything else here is derived from the rows, as [`Catalog::assert_invariants`] checks.
//! - A ledger's gaps and extension rows go with it, and so do an inode's extension rows.
//!
//! It takes any rows at all without a panic, since a repair feeds it what is left of a damaged store.

mod acl;
mod cursor;
mod file;
mod footprint;
pub mod format;
mod gaps;
mod history;
mod history_end;
mod lineage;
mod merge;
mod name_cursors;
mod names;
mod paths;
mod rows;
mod time_steps;
mod totals;
mod xattrs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

pub use acl::Acl;
pub use cursor::MAX_HOLES;
pub use file::{Allocation, CatalogFile};
pub use gaps::GapTotals;
pub use history::{Digested, Folded, Head, HistoryAt, removals_of_waiting_lines, without_appended_lines};
pub use history_end::HistoryEnd;
pub use lineage::KeptEntries;
pub use name_cursors::{Claim, NameCursor, NameCursorKey, hold};
pub use names::Names;
pub use paths::{MAX_LOG_PATH, Stay, UNLINKED, directory_move};
pub use rows::{
    Body, Change, Cursor, CursorKey, ExtensionKey, Gap, Inode, Ledger, LedgerState, Log, Name, Owner,
};
pub use time_steps::{Stretch, TimeStep};
pub use totals::Totals;
pub use xattrs::{ACCESS_ACL, DEFAULT_ACL, Xattr, feature_of_xattr, is_acl};

use self::gaps::Gaps;
use self::paths::FormerStays;
use crate::entry_log::EntryEnd;
use crate::format::{Need, Tag};
use crate::ids::{Ino, LedgerId, LogId};
use crate::journal::Position;
use crate::journal::format::EntryHead;
use crate::medium::DirId;
use crate::text;

#[derive(Default)]
pub struct Catalog {
    // Boxed, because a B-tree that is filled in key order stays half empty.
    inodes: BTreeMap<Ino, Box<Inode>>,
    ledgers: BTreeMap<LedgerId, Box<StoredLedger>>,
    gaps: Gaps,
    /// A snapshot has its rows in no order, so a `Stored` row can come before its ledger's.
    stored_early: BTreeMap<LedgerId, u64>,
    names: Names,
    cursors: BTreeMap<CursorKey, Cursor>,
    extensions: BTreeMap<ExtensionKey, Box<[u8]>>,
    logs: BTreeMap<LogId, Log>,
    id_limit: u64,
    next_log: LogId,
    read_only: bool,
    mark: Position,

    /// The inodes that have no name left.
    orphans: BTreeSet<Ino>,
    /// The retired ledgers, by the file that each began in.
    retired: BTreeSet<(Ino, LedgerId)>,
    /// The live ledgers of the lineages that have rolled on to another inode, by the file that each began in.
    rolled_on: BTreeMap<Ino, LedgerId>,
    former_stays: FormerStays,
    /// The ledgers that only cursors by name keep from being deleted.
    held: BTreeSet<LedgerId>,
    /// The ledgers of files that have bytes which no digest covers, or no digest at all.
    undigested: BTreeSet<LedgerId>,
    /// Every record needs these two: the head's row decoded, and where the last waiting line ends, or 0.
    history_head: Option<Head>,
    waiting_end: u64,
    name_cursor_count: usize,
    inodes_by_user: BTreeMap<u32, u64>,
    cursors_by_user: BTreeMap<u32, usize>,
    log_bytes_by_dir: BTreeMap<DirId, u64>,
    totals: Totals,
    revisions: Revisions,
}

struct StoredLedger {
    ledger: Ledger,
    /// The bytes that its blocks take in entry logs.
    stored: u64,
    /// A digest covers all of it. This spares an append a look at `undigested`.
    is_digested: bool,
}

/// Counters by which others can tell that what they worked out from the catalog is out of date.
#[derive(Clone, Copy, Debug, Default)]
pub struct Revisions {
    /// Rises whenever the paths of an inode that had one may have changed.
    pub names: u64,
    /// Rises whenever an entry log is added, grows or goes.
    pub logs: u64,
    /// Rises whenever a ledger is deleted.
    pub deletions: u64,
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        let growth = self.growth(&change);
        self.totals.footprint = self.totals.footprint.wrapping_add_signed(growth);
        if change.is_in_history_room() {
            self.totals.history_footprint = self.totals.history_footprint.wrapping_add_signed(growth);
        }
        let Some(moved) = paths::ledger_moved_by(&change) else { return self.set_row(change) };
        for stay in self.former_stays_of(moved) {
            self.former_stays.remove(&stay);
        }
        self.set_row(change);
        self.former_stays.extend(self.former_stays_of(moved));
    }

    fn set_row(&mut self, change: Change) {
        match change {
            Change::Inode(ino, Some(inode)) => self.put_inode(ino, inode),
            Change::Inode(ino, None) => {
                self.take_inode(ino);
                self.orphans.remove(&ino);
                self.remove_extensions_of(Owner::Inode(ino));
            }
            Change::Link(dir, name, target) => {
                let is_further_name = target.is_some_and(|ino| self.names.of(ino).next().is_some());
                if self.names.set(dir, name, target).is_some() || is_further_name {
                    self.revisions.names += 1;
                }
            }
            Change::Ledger(id, Some(ledger)) => self.put_ledger(id, ledger),
            Change::Ledger(id, None) => {
                self.take_ledger(id);
                self.undigested.remove(&id);
                self.gaps.remove_all_of(id);
                self.remove_extensions_of(Owner::Ledger(id));
                self.revisions.deletions += 1;
            }
            Change::Gap(ledger, start, gap) => self.gaps.set(ledger, start, gap),
            Change::Cursor(key, cursor) => self.set_cursor(key, cursor),
            Change::IdLimit(limit) => self.id_limit = limit,
            Change::ReadOnly(on) => self.read_only = on,
            Change::Stored(id, stored) => self.set_stored(id, stored),
            Change::Log(id, log) => self.set_log(id, log),
            Change::NextLog(id) => self.next_log = id,
            Change::Mark(mark) => self.mark = mark,
            Change::Extension(key, value) => self.set_extension(key, value),
        }
    }

    fn put_inode(&mut self, ino: Ino, inode: Inode) {
        if inode.links == 0 {
            self.orphans.insert(ino);
        } else {
            self.orphans.remove(&ino);
        }
        self.take_inode(ino);
        *self.inodes_by_user.entry(inode.uid).or_default() += 1;
        self.inodes.insert(ino, Box::new(inode));
    }

    fn take_inode(&mut self, ino: Ino) {
        let Some(old) = self.inodes.remove(&ino) else { return };
        let left = self.inode_count_of(old.uid) - 1;
        set(&mut self.inodes_by_user, old.uid, (left > 0).then_some(left));
    }

    fn put_ledger(&mut self, id: LedgerId, ledger: Ledger) {
        let stored = match self.take_ledger(id) {
            Some(old) => old.stored,
            None => self.stored_early.remove(&id).unwrap_or(0),
        };
        if ledger.is_retired() {
            self.retired.insert((ledger.file, id));
        } else if ledger.file != ledger.inode {
            self.rolled_on.insert(ledger.file, id);
        }
        self.totals.add_ledger(id, &ledger, stored);
        self.ledgers.insert(id, Box::new(StoredLedger { ledger, stored, is_digested: false }));
        self.update_undigested(id);
    }

    fn take_ledger(&mut self, id: LedgerId) -> Option<Box<StoredLedger>> {
        let old = self.ledgers.remove(&id)?;
        self.retired.remove(&(old.ledger.file, id));
        if self.rolled_on.get(&old.ledger.file) == Some(&id) {
            self.rolled_on.remove(&old.ledger.file);
        }
        self.totals.remove_ledger(id, &old.ledger, old.stored);
        Some(old)
    }

    fn set_stored(&mut self, id: LedgerId, stored: u64) {
        let Some(row) = self.ledgers.get_mut(&id) else {
            self.stored_early.insert(id, stored);
            return;
        };
        self.totals.remove_ledger(id, &row.ledger, row.stored);
        row.stored = stored;
        self.totals.add_ledger(id, &row.ledger, row.stored);
    }

    fn set_cursor(&mut self, key: CursorKey, cursor: Option<Cursor>) {
        let count = self.cursors_by_user.entry(key.uid).or_default();
        *count += usize::from(cursor.is_some());
        *count -= usize::from(set(&mut self.cursors, key, cursor).is_some());
    }

    fn set_log(&mut self, id: LogId, log: Option<Log>) {
        if let Some(old) = set(&mut self.logs, id, log) {
            self.count_log(old, u64::wrapping_sub);
        }
        if let Some(new) = log {
            self.count_log(new, u64::wrapping_add);
        }
        self.revisions.logs += 1;
    }

    fn count_log(&mut self, log: Log, add_or_subtract: fn(u64, u64) -> u64) {
        self.totals.log_bytes = add_or_subtract(self.totals.log_bytes, log.len);
        let in_dir = self.log_bytes_by_dir.entry(log.dir).or_default();
        *in_dir = add_or_subtract(*in_dir, log.len);
    }

    fn set_extension(&mut self, key: ExtensionKey, value: Option<Box<[u8]>>) {
        if let Some(cursor) = NameCursorKey::of_row(&key) {
            let change = isize::from(value.is_some()) - isize::from(self.extension(&key).is_some());
            for count in [self.cursors_by_user.entry(cursor.uid).or_default(), &mut self.name_cursor_count] {
                *count = count.saturating_add_signed(change);
            }
        }
        match name_cursors::held_by_row(&key) {
            Some(id) if value.is_some() => self.held.insert(id),
            Some(id) => self.held.remove(&id),
            None => false,
        };
        if key.is_in_history_room() {
            self.note_history_row(&key, value.as_deref());
        }
        let digested = key.digested_ledger();
        let is_set = value.is_some();
        let was_set = set(&mut self.extensions, key, value).is_some();
        if let Some(id) = digested {
            self.totals.digested_ledgers += u64::from(is_set);
            self.totals.digested_ledgers -= u64::from(was_set);
            self.update_undigested(id);
        }
    }

    fn remove_extensions_of(&mut self, owner: Owner) {
        let keys: Vec<_> = self.extensions_of(owner).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.set_extension(key, None);
        }
    }

    /// Accounts for an entry. Returns the time that it is filed under, or `None` if its ledger is unknown.
    pub fn append(&mut self, entry: &EntryHead, len: u64) -> Option<u64> {
        let StoredLedger { ledger, is_digested, .. } = &mut **self.ledgers.get_mut(&entry.ledger)?;
        if std::mem::take(is_digested) {
            self.undigested.insert(entry.ledger);
        }
        let size = entry.offset.saturating_add(len);
        let bytes = self.totals.bytes_like(entry.ledger);
        *bytes = bytes.wrapping_add(size).wrapping_sub(ledger.size);
        ledger.add_entry(entry.id, size, entry.time);
        if let Some(inode) = self.inodes.get_mut(&ledger.inode) {
            inode.mtime = entry.time;
            inode.ctime = entry.time;
        }
        Some(ledger.last_time.millis())
    }

    /// Makes this catalog's revisions later than any that `old` has shown, before it takes over from that.
    pub fn succeed(&mut self, old: &Catalog) {
        let Revisions { names, logs, deletions } = old.revisions;
        self.revisions = Revisions { names: names + 1, logs: logs + 1, deletions: deletions + 1 };
    }

    /// The changes that make an empty catalog equal to this one.
    pub fn rows(&self) -> impl Iterator<Item = Change> {
        let single = [
            Change::IdLimit(self.id_limit),
            Change::ReadOnly(self.read_only),
            Change::NextLog(self.next_log),
            Change::Mark(self.mark),
        ];
        let ledgers = self.ledgers.iter().flat_map(|(id, row)| {
            [Change::Ledger(*id, Some(row.ledger.clone())), Change::Stored(*id, row.stored)]
        });
        single
            .into_iter()
            .chain(self.inodes().map(|(ino, inode)| Change::Inode(ino, Some(inode.clone()))))
            .chain(self.names.all().map(|(dir, name, ino)| Change::Link(dir, name.into(), Some(ino))))
            .chain(ledgers)
            .chain(self.gaps.all().map(|(id, start, gap)| Change::Gap(id, start, gap)))
            .chain(self.cursors.iter().map(|(key, cursor)| Change::Cursor(key.clone(), Some(cursor.clone()))))
            .chain(self.logs.iter().map(|(id, log)| Change::Log(*id, Some(*log))))
            .chain(self.extensions().map(|(key, value)| Change::Extension(key.clone(), Some(value.into()))))
    }

    /// Panics unless all that is derived equals what the rows give afresh. It takes as long as a load.
    #[cfg(test)]
    pub fn assert_invariants(&self) {
        let mut fresh = Catalog::default();
        let mut snapshot = Vec::new();
        for row in self.rows() {
            if !matches!(row, Change::IdLimit(_) | Change::ReadOnly(_) | Change::NextLog(_) | Change::Mark(_))
            {
                crate::medium::encode(&row, &mut snapshot);
            }
            fresh.apply(row);
        }
        assert!(snapshot.len() as u64 <= self.totals.footprint, "the rows take more than their footprint");
        for (id, ..) in self.gaps.all() {
            assert_eq!(self.gap_totals(id), fresh.gap_totals(id));
        }
        assert_eq!(self.inodes_by_user, fresh.inodes_by_user);
        assert_eq!(self.totals, fresh.totals);
        assert_eq!(self.orphans, fresh.orphans);
        assert_eq!(self.retired, fresh.retired);
        assert_eq!(self.former_stays, fresh.former_stays);
        assert_eq!(self.held, fresh.held);
        assert_eq!(self.history_extent(), fresh.history_extent());
        assert_eq!(self.undigested, fresh.undigested);
        assert_eq!(self.name_cursor_count, fresh.name_cursor_count);
        for (dir, bytes) in &self.log_bytes_by_dir {
            assert_eq!(*bytes, fresh.log_bytes_in(*dir));
        }
        for (uid, count) in &self.cursors_by_user {
            assert_eq!(*count, fresh.cursor_count(*uid));
        }
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    pub fn logs(&self) -> &BTreeMap<LogId, Log> {
        &self.logs
    }

    /// The sum of the lengths of the entry logs in `dir`.
    pub fn log_bytes_in(&self, dir: DirId) -> u64 {
        self.log_bytes_by_dir.get(&dir).copied().unwrap_or(0)
    }

    pub fn cursors(&self) -> &BTreeMap<CursorKey, Cursor> {
        &self.cursors
    }

    pub fn orphans(&self) -> &BTreeSet<Ino> {
        &self.orphans
    }

    pub fn held(&self) -> &BTreeSet<LedgerId> {
        &self.held
    }

    /// Inode and ledger ids from this one up have never been used.
    pub fn id_limit(&self) -> u64 {
        self.id_limit
    }

    pub fn next_log(&self) -> LogId {
        self.next_log
    }

    /// The operator's switch.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Where replay starts.
    pub fn mark(&self) -> Position {
        self.mark
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn revisions(&self) -> Revisions {
        self.revisions
    }

    pub fn inode(&self, ino: Ino) -> Option<&Inode> {
        self.inodes.get(&ino).map(|inode| &**inode)
    }

    pub fn inodes(&self) -> impl ExactSizeIterator<Item = (Ino, &Inode)> {
        self.inodes.iter().map(|(ino, inode)| (*ino, &**inode))
    }

    pub fn inodes_after(&self, after: Ino) -> impl Iterator<Item = Ino> {
        self.inodes.range((Bound::Excluded(after), Bound::Unbounded)).map(|(ino, _)| *ino)
    }

    /// How many inodes a user owns.
    pub fn inode_count_of(&self, uid: u32) -> u64 {
        self.inodes_by_user.get(&uid).copied().unwrap_or(0)
    }

    pub fn ledger(&self, id: LedgerId) -> Option<&Ledger> {
        self.ledgers.get(&id).map(|row| &row.ledger)
    }

    pub fn ledger_of(&self, ino: Ino) -> Option<(LedgerId, &Ledger)> {
        let id = self.inode(ino)?.ledger()?;
        Some((id, self.ledger(id)?))
    }

    pub fn state_of(&self, ledger: &Ledger) -> LedgerState {
        if !ledger.is_retired() {
            return if ledger.is_sealed() { LedgerState::Sealed } else { LedgerState::Open };
        }
        match self.names.of(ledger.inode).next() {
            Some((dir, _)) if dir != Ino::RETIRED => LedgerState::Rolled,
            _ => LedgerState::Retired,
        }
    }

    /// The ledgers of files. The history's are its [`Catalog::segments`].
    pub fn ledgers_after(&self, after: LedgerId) -> impl Iterator<Item = (LedgerId, &Ledger)> {
        let later = self.ledgers.range((Bound::Excluded(after), Bound::Unbounded));
        later.map(|(id, row)| (*id, &row.ledger)).take_while(|(id, _)| id.segment().is_none())
    }

    /// The ledgers of files, and then those of the history.
    pub fn all_ledger_ids(&self) -> impl Iterator<Item = LedgerId> {
        self.ledgers.keys().copied()
    }

    /// The retired ledgers that come after the given one, in order of their files and then their ids.
    pub fn retired_after(&self, file: Ino, id: LedgerId) -> impl Iterator<Item = (LedgerId, &Ledger)> {
        let later = self.retired.range((Bound::Excluded((file, id)), Bound::Unbounded));
        later.filter_map(|(_, id)| Some((*id, self.ledger(*id)?)))
    }

    /// The bytes that a ledger's blocks take in entry logs.
    pub fn stored(&self, id: LedgerId) -> u64 {
        self.ledgers.get(&id).map_or(0, |row| row.stored)
    }

    /// The gap that `offset` lies in.
    pub fn gap_at(&self, ledger: LedgerId, offset: u64) -> Option<Gap> {
        self.gaps.at(ledger, offset).map(|(_, gap)| gap)
    }

    /// Where the zeros start that reach up to `end`, if one gap of them does.
    pub fn start_of_zeros_before(&self, ledger: LedgerId, end: u64) -> Option<u64> {
        let (start, gap) = self.gaps.at(ledger, end.checked_sub(1)?)?;
        (!gap.lost).then_some(start)
    }

    /// No block has the zeros that may follow it.
    pub fn last_entry_end(&self, id: LedgerId, ledger: &Ledger) -> EntryEnd {
        let mut offset = ledger.size;
        while let Some(start) = self.start_of_zeros_before(id, offset) {
            offset = start;
        }
        EntryEnd { offset, next_entry: ledger.next_entry, time: ledger.last_time.millis() }
    }

    pub fn gap_totals(&self, ledger: LedgerId) -> GapTotals {
        self.gaps.totals(ledger)
    }

    /// The gaps that start at or after `offset`, with their starts.
    pub fn gaps_from(&self, ledger: LedgerId, offset: u64) -> impl Iterator<Item = (u64, Gap)> {
        self.gaps.from(ledger, offset)
    }

    pub fn cursors_of(&self, file: Ino) -> impl Iterator<Item = (&CursorKey, &Cursor)> {
        let first = CursorKey { file, uid: 0, name: String::new() };
        self.cursors.range(first..).take_while(move |(key, _)| key.file == file)
    }

    /// How many cursors a user has, on all files.
    pub fn cursor_count(&self, uid: u32) -> usize {
        self.cursors_by_user.get(&uid).copied().unwrap_or(0)
    }

    pub fn extension(&self, key: &ExtensionKey) -> Option<&[u8]> {
        self.extensions.get(key).map(|value| &**value)
    }

    pub fn extensions(&self) -> impl Iterator<Item = (&ExtensionKey, &[u8])> {
        self.extensions.iter().map(|(key, value)| (key, &**value))
    }

    /// The rows of the owner of `first`, from that key on.
    fn extensions_from(&self, first: ExtensionKey) -> impl Iterator<Item = (&ExtensionKey, &[u8])> {
        let owner = first.owner;
        let rows = self.extensions.range(first..).map(|(key, value)| (key, &**value));
        rows.take_while(move |(key, _)| key.owner == owner)
    }

    fn extensions_of(&self, owner: Owner) -> impl Iterator<Item = (&ExtensionKey, &[u8])> {
        let lowest_tag = Tag { number: 0, need: Need::Read };
        self.extensions_from(ExtensionKey { owner, tag: lowest_tag, name: Name::default() })
    }

    /// An inode's path as reports show it.
    pub fn describe(&self, ino: Ino) -> String {
        match self.names.path(ino) {
            Some(path) if path.is_empty() => ".".into(),
            Some(path) => text::escape(&path),
            None => format!("(unlinked:{ino})"),
        }
    }

    pub fn describe_ledger(&self, id: LedgerId) -> String {
        if let Some(number) = id.segment() {
            return format!(".bookie/history (segment {number})");
        }
        match self.ledger(id) {
            Some(ledger) => self.describe(ledger.inode),
            None => format!("(deleted:{id})"),
        }
    }
}

/// Sets a key, or with `None` removes it. Returns its old value.
fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
