//! The catalog: inodes, names, ledgers, cursors and entry logs. All of it is in memory, and it is
//! stored as a snapshot plus edits.

mod cursor;
pub mod format;
mod names;
mod rows;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

pub use cursor::MAX_HOLES;
pub use names::Names;
#[cfg(test)]
pub use rows::Owner;
pub use rows::{Body, Change, Cursor, CursorKey, ExtensionKey, Gap, Inode, Ledger, Log, Name};
pub use store::Store;

use crate::ids::{Ino, LedgerId, LogId};
use crate::journal::Position;
use crate::journal::format::EntryHead;

#[derive(Default)]
pub struct Catalog {
    // Boxed, because a B-tree that is filled in key order stays half empty.
    inodes: BTreeMap<Ino, Box<Inode>>,
    ledgers: BTreeMap<LedgerId, Box<Slot>>,
    gaps: BTreeMap<(LedgerId, u64), Gap>,
    /// A snapshot has its rows in no order, so a `Stored` row can come before its ledger's.
    stored_early: BTreeMap<LedgerId, u64>,
    extensions: BTreeMap<ExtensionKey, Box<[u8]>>,
    pub names: Names,
    pub cursors: BTreeMap<CursorKey, Cursor>,
    pub logs: BTreeMap<LogId, Log>,
    pub id_limit: u64,
    pub next_log: LogId,
    pub read_only: bool,
    pub mark: Position,
    // The rest follows from the rows above.
    pub orphans: BTreeSet<Ino>,
    /// By the file that each began in.
    pub retired: BTreeSet<(Ino, LedgerId)>,
    pub totals: Totals,
    /// Rises whenever a name is removed or replaced, so a path may have changed.
    pub names_revision: u64,
    /// Rises whenever `logs` changes.
    pub logs_revision: u64,
}

struct Slot {
    ledger: Ledger,
    stored: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub ledgers: u64,
    /// The sum of the ledgers' sizes.
    pub bytes: u64,
    pub live_stored: u64,
    pub retired_stored: u64,
}

impl Totals {
    /// Sizes wrap, as gaps can make their sum exceed any integer.
    fn count(&mut self, slot: &Slot, step: fn(u64, u64) -> u64) {
        self.ledgers = step(self.ledgers, 1);
        self.bytes = step(self.bytes, slot.ledger.size);
        let sum = if slot.ledger.retired_from().is_some() {
            &mut self.retired_stored
        } else {
            &mut self.live_stored
        };
        *sum = step(*sum, slot.stored);
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

impl Catalog {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Inode(ino, inode) => {
                match &inode {
                    Some(Inode { links: 0, .. }) => self.orphans.insert(ino),
                    _ => self.orphans.remove(&ino),
                };
                set(&mut self.inodes, ino, inode.map(Box::new));
            }
            Change::Link(dir, name, target) => {
                self.names_revision += u64::from(self.names.set(dir, name, target))
            }
            Change::Ledger(id, Some(ledger)) => self.put_ledger(id, ledger),
            Change::Ledger(id, None) => {
                self.take_ledger(id);
                self.gaps.extract_if((id, 0)..=(id, u64::MAX), |_, _| true).for_each(drop);
            }
            Change::Gap(ledger, start, gap) => _ = self.gaps.insert((ledger, start), gap),
            Change::Cursor(key, cursor) => set(&mut self.cursors, key, cursor),
            Change::IdLimit(limit) => self.id_limit = limit,
            Change::ReadOnly(on) => self.read_only = on,
            Change::Stored(id, stored) => match self.ledgers.get_mut(&id) {
                Some(slot) => {
                    self.totals.count(slot, u64::wrapping_sub);
                    slot.stored = stored;
                    self.totals.count(slot, u64::wrapping_add);
                }
                None => _ = self.stored_early.insert(id, stored),
            },
            Change::Log(id, log) => {
                self.logs_revision += 1;
                set(&mut self.logs, id, log);
            }
            Change::NextLog(id) => self.next_log = id,
            Change::Mark(mark) => self.mark = mark,
            Change::Extension(key, value) => set(&mut self.extensions, key, value),
        }
    }

    fn put_ledger(&mut self, id: LedgerId, ledger: Ledger) {
        let stored = self.take_ledger(id).map(|old| old.stored).or_else(|| self.stored_early.remove(&id));
        let slot = Slot { ledger, stored: stored.unwrap_or(0) };
        if slot.ledger.retired_from().is_some() {
            self.retired.insert((slot.ledger.file, id));
        }
        self.totals.count(&slot, u64::wrapping_add);
        self.ledgers.insert(id, Box::new(slot));
    }

    fn take_ledger(&mut self, id: LedgerId) -> Option<Box<Slot>> {
        let slot = self.ledgers.remove(&id)?;
        self.retired.remove(&(slot.ledger.file, id));
        self.totals.count(&slot, u64::wrapping_sub);
        Some(slot)
    }

    /// The changes that make an empty catalog equal to this one.
    pub fn rows(&self) -> impl Iterator<Item = Change> {
        let ledgers = self.ledgers.iter().flat_map(|(id, slot)| {
            [Change::Ledger(*id, Some(slot.ledger.clone())), Change::Stored(*id, slot.stored)]
        });
        [
            Change::IdLimit(self.id_limit),
            Change::ReadOnly(self.read_only),
            Change::NextLog(self.next_log),
            Change::Mark(self.mark),
        ]
        .into_iter()
        .chain(self.inodes().map(|(ino, inode)| Change::Inode(ino, Some(inode.clone()))))
        .chain(self.names.all().map(|(dir, name, ino)| Change::Link(dir, name.into(), Some(ino))))
        .chain(ledgers)
        .chain(self.gaps.iter().map(|((id, start), gap)| Change::Gap(*id, *start, *gap)))
        .chain(self.cursors.iter().map(|(key, cursor)| Change::Cursor(key.clone(), Some(cursor.clone()))))
        .chain(self.logs.iter().map(|(id, log)| Change::Log(*id, Some(*log))))
        .chain(self.extensions().map(|(key, value)| Change::Extension(key.clone(), Some(value.into()))))
    }

    /// Accounts for an entry. Returns the time that it is filed under, or `None` if its ledger is unknown.
    pub fn append(&mut self, entry: &EntryHead, len: u64) -> Option<u64> {
        let ledger = &mut self.ledgers.get_mut(&entry.ledger)?.ledger;
        ledger.last_time = ledger.last_time.max(entry.time);
        if ledger.entries() == 0 {
            ledger.first_time = ledger.last_time;
        }
        let size = entry.offset.saturating_add(len);
        self.totals.bytes = self.totals.bytes.wrapping_add(size).wrapping_sub(ledger.size);
        (ledger.size, ledger.next_entry) = (size, entry.id.plus(1));
        if let Some(inode) = self.inodes.get_mut(&ledger.inode) {
            (inode.mtime, inode.ctime) = (entry.time, entry.time);
        }
        Some(ledger.last_time.millis())
    }

    pub fn inode(&self, ino: Ino) -> Option<&Inode> {
        self.inodes.get(&ino).map(|inode| &**inode)
    }

    pub fn inodes(&self) -> impl ExactSizeIterator<Item = (Ino, &Inode)> {
        self.inodes.iter().map(|(ino, inode)| (*ino, &**inode))
    }

    pub fn ledger(&self, id: LedgerId) -> Option<&Ledger> {
        self.ledgers.get(&id).map(|slot| &slot.ledger)
    }

    pub fn ledger_of(&self, ino: Ino) -> Option<(LedgerId, &Ledger)> {
        let id = self.inode(ino)?.ledger()?;
        Some((id, self.ledger(id)?))
    }

    pub fn ledgers_after(&self, after: LedgerId) -> impl Iterator<Item = (LedgerId, &Ledger)> {
        self.ledgers.range((Bound::Excluded(after), Bound::Unbounded)).map(|(id, slot)| (*id, &slot.ledger))
    }

    /// The ledgers that began in `file` and still exist, oldest first.
    pub fn ledgers_of(&self, file: Ino) -> impl DoubleEndedIterator<Item = (LedgerId, &Ledger)> {
        let retired = self.retired.range((file, LedgerId(0))..=(file, LedgerId(u64::MAX)));
        let live = self.ledger_of(file).filter(|(_, ledger)| ledger.retired_from().is_none());
        retired.filter_map(|(_, id)| Some((*id, self.ledger(*id)?))).chain(live)
    }

    pub fn stored(&self, id: LedgerId) -> u64 {
        self.ledgers.get(&id).map_or(0, |slot| slot.stored)
    }

    /// The gap that `offset` lies in.
    pub fn gap_at(&self, ledger: LedgerId, offset: u64) -> Option<Gap> {
        self.gaps
            .range((ledger, 0)..=(ledger, offset))
            .next_back()
            .map(|(_, gap)| *gap)
            .filter(|gap| offset < gap.end)
    }

    /// The gaps that start at or after `offset`, with their starts.
    pub fn gaps_from(&self, ledger: LedgerId, offset: u64) -> impl Iterator<Item = (u64, Gap)> {
        self.gaps.range((ledger, offset)..=(ledger, u64::MAX)).map(|((_, start), gap)| (*start, *gap))
    }

    pub fn extensions(&self) -> impl Iterator<Item = (&ExtensionKey, &[u8])> {
        self.extensions.iter().map(|(key, value)| (key, &**value))
    }

    pub fn cursors_of(&self, file: Ino) -> impl Iterator<Item = (&CursorKey, &Cursor)> {
        let first = CursorKey { file, uid: 0, name: String::new() };
        self.cursors.range(first..).take_while(move |(key, _)| key.file == file)
    }

    /// The bytes in entry logs that belong to no ledger: deleted blocks, tables and padding.
    pub fn garbage(&self) -> u64 {
        let logs: u64 = self.logs.values().map(|log| log.len).sum();
        logs.saturating_sub(self.totals.live_stored + self.totals.retired_stored)
    }

    /// An inode's path as reports show it.
    pub fn describe(&self, ino: Ino) -> String {
        match self.names.path(ino) {
            Some(path) if path.is_empty() => ".".into(),
            Some(path) => crate::text::escape(&path),
            None => format!("(unlinked:{ino})"),
        }
    }

    pub fn describe_ledger(&self, id: LedgerId) -> String {
        self.ledger(id).map_or_else(|| format!("(deleted:{id})"), |ledger| self.describe(ledger.inode))
    }
}
