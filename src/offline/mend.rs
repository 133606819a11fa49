//! Makes the catalog agree with the blocks, and with itself. In a sound store this changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use nix::unistd::{getegid, geteuid};

use super::Survey;
use crate::catalog::{Body, Change, Gap, Inode, Ledger, Name};
use crate::fs::MAX_NAME;
use crate::ids::{Ino, LedgerId, Time};
use crate::text;

const LOST_AND_FOUND: &[u8] = b"lost+found";
/// More ids than the lost records can have reserved.
const ID_MARGIN: u64 = 1 << 24;

/// For each inode that the tree has reached so far, its number of links.
type LinkCounts = BTreeMap<Ino, u32>;

/// Stands in for an inode that was lost. Its owner is not known, so only the repairing user gets access.
pub(super) fn private_inode(body: Body) -> Inode {
    let mode = if body == Body::Directory { 0o700 } else { 0o600 };
    Inode::new(body, mode, geteuid().as_raw(), getegid().as_raw(), Time::now())
}

/// Stands in for the row of a ledger that has entries. A file's first ledger shares its number.
pub(super) fn stand_in_ledger(id: LedgerId) -> Ledger {
    Ledger::new(if id.segment().is_some() { Ino::HISTORY } else { Ino(id.0) })
}

fn is_private_dir(inode: &Inode) -> bool {
    inode.is_dir() && inode.mode == 0o700 && inode.uid == geteuid().as_raw()
}

fn is_legal_name(name: &[u8]) -> bool {
    let is_special = matches!(name, b"" | b"." | b"..");
    !is_special && name.len() <= MAX_NAME && !name.contains(&b'/') && !name.contains(&0)
}

impl Survey {
    pub(super) fn mend(&mut self) {
        if !self.findings.is_empty() {
            let ids = self
                .blocks
                .keys()
                .filter(|id| id.segment().is_none())
                .map(|id| id.0)
                .chain(self.catalog.inodes().map(|(ino, _)| ino.0));
            let highest = ids.fold(self.catalog.id_limit(), u64::max);
            self.catalog.apply(Change::IdLimit(highest.saturating_add(ID_MARGIN)));
        }
        let lost = self.mend_ledgers();
        self.mend_inodes();
        self.mend_names();
        self.mend_cursors();
        for (id, bytes) in &lost {
            self.findings.push(self.describe_loss(*id, bytes.clone()));
        }
        self.losses = lost;
    }

    /// The ids of entries that were lost from a file's end will be used again, and must be delivered then.
    fn mend_cursors(&mut self) {
        for (key, mut cursor) in self.catalog.cursors().clone() {
            let Some(end) = self.catalog.ledgers_of(key.file).map(|(_, ledger)| ledger.next_entry).max()
            else {
                self.catalog.apply(Change::Cursor(key, None));
                continue;
            };
            cursor.next = cursor.next.min(end);
            for acked in &mut cursor.acked {
                acked.end = acked.end.min(end);
            }
            cursor.acked.retain(|acked| !acked.is_empty());
            self.catalog.apply(Change::Cursor(key, Some(cursor)));
        }
    }

    /// A number for an inode or a ledger.
    fn new_id(&mut self) -> u64 {
        let id = self.catalog.id_limit();
        self.catalog.apply(Change::IdLimit(id + 1));
        id
    }

    fn set_inode(&mut self, ino: Ino, inode: Inode) {
        self.catalog.apply(Change::Inode(ino, Some(inode)));
    }

    fn set_ledger(&mut self, id: LedgerId, ledger: Ledger) {
        self.catalog.apply(Change::Ledger(id, Some(ledger)));
    }

    /// Makes each ledger's row cover its blocks, and fills what lies between those with gaps.
    /// Returns the new gaps in which entries were lost.
    fn mend_ledgers(&mut self) -> Vec<(LedgerId, Range<u64>)> {
        let mut lost = Vec::new();
        for id in self.ledger_ids() {
            let mut ledger = self.catalog.ledger(id).cloned().unwrap_or_else(|| stand_in_ledger(id));
            let spans: Vec<_> = self.sources(id).iter().map(|source| *source.span()).collect();
            if let Some(first) = spans.first()
                && first.offset == 0
            {
                ledger.first_entry = first.first_entry;
            }
            if let Some(last) = spans.last()
                && last.end() > ledger.size
            {
                ledger.size = last.end();
                ledger.next_entry = last.end_entry();
                ledger.last_time = Time::from_millis(last.last_time);
            }

            // Where the entry ids carry on, no entry is missing: only the row for a gap was lost.
            let mut offset = 0;
            let mut next_entry = ledger.first_entry;
            for span in spans {
                self.fill_with_gaps(id, offset..span.offset, span.first_entry != next_entry, &mut lost);
                offset = span.end();
                next_entry = span.end_entry();
            }
            self.fill_with_gaps(id, offset..ledger.size, ledger.next_entry != next_entry, &mut lost);
            self.set_ledger(id, ledger);
        }
        lost
    }

    /// Adds a gap for each part of `bytes` that has none. If `lacks_entries`, those are added to `lost` too.
    fn fill_with_gaps(
        &mut self,
        id: LedgerId,
        bytes: Range<u64>,
        lacks_entries: bool,
        lost: &mut Vec<(LedgerId, Range<u64>)>,
    ) {
        let mut at = bytes.start;
        while at < bytes.end {
            if let Some(gap) = self.catalog.gap_at(id, at) {
                at = gap.end;
                continue;
            }
            let next_gap = self.catalog.gaps_from(id, at).next();
            let end = next_gap.map_or(bytes.end, |(start, _)| start.min(bytes.end));
            self.catalog.apply(Change::Gap(id, at, Gap { end, lost: lacks_entries }));
            if lacks_entries {
                lost.push((id, at..end));
            }
            at = end;
        }
    }

    fn mend_inodes(&mut self) {
        let shown = self.give_each_file_a_ledger();
        self.give_other_ledgers_a_file(&shown);
        self.give_each_directory_an_inode();
    }

    /// Returns the ledgers that the files then show. No two show the same.
    fn give_each_file_a_ledger(&mut self) -> BTreeSet<LedgerId> {
        let files: Vec<_> =
            self.catalog.inodes().filter_map(|(ino, inode)| Some((ino, inode.ledger()?))).collect();
        let mut shown = BTreeSet::new();
        for (ino, id) in files {
            if let Some(ledger) = self.catalog.ledger(id).cloned()
                && !self.belongs_to_another_file(id, &ledger, ino)
                && !shown.contains(&id)
            {
                self.set_ledger(id, Ledger { inode: ino, ..ledger });
                shown.insert(id);
            } else {
                shown.insert(self.give_empty_ledger(ino));
            }
        }
        shown
    }

    /// Whether the ledger and a file other than `ino` name each other.
    fn belongs_to_another_file(&self, id: LedgerId, ledger: &Ledger, ino: Ino) -> bool {
        ledger.inode != ino && self.catalog.ledger_of(ledger.inode).is_some_and(|(shown, _)| shown == id)
    }

    fn give_empty_ledger(&mut self, ino: Ino) -> LedgerId {
        let path = self.catalog.describe(ino);
        self.findings.push(format!("{path}: its ledger is unknown, so it is now empty"));
        let id = LedgerId(self.new_id());
        if let Some(inode) = self.catalog.inode(ino).cloned() {
            self.set_inode(ino, Inode { body: Body::File(id), ..inode });
        }
        self.set_ledger(id, Ledger::new(ino));
        id
    }

    fn give_other_ledgers_a_file(&mut self, shown: &BTreeSet<LedgerId>) {
        let others = self.catalog.ledgers_after(LedgerId(0)).filter(|(id, _)| !shown.contains(id));
        let others: Vec<_> = others.map(|(id, ledger)| (id, ledger.clone())).collect();
        for (id, ledger) in others {
            let is_taken = self.catalog.inode(ledger.inode).is_some();
            let ino = if is_taken { Ino(self.new_id()) } else { ledger.inode };
            self.set_inode(ino, private_inode(Body::File(id)));
            self.set_ledger(id, Ledger { inode: ino, ..ledger });
        }
    }

    fn give_each_directory_an_inode(&mut self) {
        let mut dirs = BTreeSet::from([Ino::ROOT, Ino::RETIRED]);
        dirs.extend(self.catalog.names().all().map(|(dir, ..)| dir));
        for dir in dirs {
            if self.catalog.inode(dir).is_none() {
                self.set_inode(dir, private_inode(Body::Directory));
            }
        }
    }

    /// Makes the names a tree that reaches every inode, and counts the links anew.
    fn mend_names(&mut self) {
        let mut links = LinkCounts::from([(Ino::ROOT, 2), (Ino::RETIRED, 2)]);
        self.walk(Ino::ROOT, &mut links);
        self.walk(Ino::RETIRED, &mut links);

        let mut unreached = Vec::new();
        for (ino, inode) in self.catalog.inodes() {
            if inode.links > 0 && !links.contains_key(&ino) {
                unreached.push(ino);
            }
        }
        // Inodes with no name at all go first, since the others may lie below them.
        unreached.sort_by_key(|ino| self.catalog.names().of(*ino).next().is_some());
        for ino in unreached {
            if !links.contains_key(&ino) {
                self.link_into_lost_and_found(ino, &mut links);
            }
        }

        for (ino, links) in links {
            if let Some(inode) = self.catalog.inode(ino).cloned() {
                self.set_inode(ino, Inode { links, ..inode });
            }
        }
    }

    fn link_into_lost_and_found(&mut self, ino: Ino, links: &mut LinkCounts) {
        let dir = self.lost_and_found(links);
        let name = ino.to_string();
        self.catalog.apply(Change::Link(dir, name.as_bytes().into(), Some(ino)));
        let dir_path = self.catalog.describe(dir);
        self.findings.push(format!("inode {ino} has lost its name, and is now {dir_path}/{name}"));
        self.count_link(dir, ino, links);
        if self.is_dir(ino) {
            self.walk(ino, links);
        }
    }

    fn is_dir(&self, ino: Ino) -> bool {
        self.catalog.inode(ino).is_some_and(Inode::is_dir)
    }

    /// Counts a name in `dir` that leads to `ino`.
    fn count_link(&self, dir: Ino, ino: Ino, links: &mut LinkCounts) {
        *links.entry(ino).or_default() += 1;
        if self.is_dir(ino) {
            // These are its `.` and its `..`.
            *links.entry(ino).or_default() += 1;
            *links.entry(dir).or_default() += 1;
        }
    }

    /// Counts the links below `top`, and drops the names that a tree cannot have.
    fn walk(&mut self, top: Ino, links: &mut LinkCounts) {
        let mut dirs = vec![top];
        while let Some(dir) = dirs.pop() {
            let children: Vec<_> =
                self.catalog.names().list(dir, 0).map(|(_, name, ino)| (Name::from(name), ino)).collect();
            for (name, ino) in children {
                let leads_nowhere = self.catalog.inode(ino).is_none();
                let is_second_name_of_dir = self.is_dir(ino) && links.contains_key(&ino);
                if !is_legal_name(&name) || leads_nowhere || is_second_name_of_dir {
                    self.drop_name(dir, name);
                    continue;
                }
                self.count_link(dir, ino, links);
                if self.is_dir(ino) {
                    dirs.push(ino);
                }
            }
        }
    }

    fn drop_name(&mut self, dir: Ino, name: Name) {
        let path = text::escape(&self.catalog.names().path_in(dir, &name));
        self.findings.push(format!(
            "the name {path} leads nowhere, or to a directory that has another, and is dropped"
        ));
        self.catalog.apply(Change::Link(dir, name, None));
    }

    /// Finds or makes the directory for inodes that have lost their names. One that other users could
    /// read is passed over, for `lost+found+` and so on.
    fn lost_and_found(&mut self, links: &mut LinkCounts) -> Ino {
        let mut name = LOST_AND_FOUND.to_vec();
        while let Some(ino) = self.catalog.names().lookup(Ino::ROOT, &name) {
            if self.catalog.inode(ino).is_some_and(is_private_dir) {
                return ino;
            }
            name.push(b'+');
        }
        let ino = Ino(self.new_id());
        self.set_inode(ino, private_inode(Body::Directory));
        self.catalog.apply(Change::Link(Ino::ROOT, name.into(), Some(ino)));
        self.count_link(Ino::ROOT, ino, links);
        ino
    }
}
