//! Makes the catalog agree with the blocks, and with itself. In a sound store this changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Survey;
use crate::catalog::{Body, Change, Gap, Inode, Ledger, Name};
use crate::fs::MAX_NAME;
use crate::ids::{Ino, LedgerId, Time};

const LOST_AND_FOUND: &[u8] = b"lost+found";
/// More ids than the lost records can have reserved.
const ID_MARGIN: u64 = 1 << 24;

/// Whose it was is not known, so it is nobody's but the repairer's.
fn private_inode(body: Body) -> Option<Inode> {
    let mode = if body == Body::Directory { 0o700 } else { 0o600 };
    Some(Inode::new(
        body,
        mode,
        nix::unistd::geteuid().as_raw(),
        nix::unistd::getegid().as_raw(),
        Time::now(),
    ))
}

impl Survey {
    pub(super) fn mend(&mut self) {
        if !self.findings.is_empty() {
            let ids = self.blocks.keys().map(|id| id.0).chain(self.catalog.inodes().map(|(ino, _)| ino.0));
            let highest = ids.fold(self.catalog.id_limit(), u64::max);
            self.catalog.apply(Change::IdLimit(highest.saturating_add(ID_MARGIN)));
        }
        let lost = self.mend_ledgers();
        self.mend_inodes();
        self.mend_names();
        self.mend_cursors();
        for (id, bytes) in lost {
            self.findings.push(self.loss(id, bytes));
        }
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

    fn new_ino(&mut self) -> Ino {
        let id = self.catalog.id_limit();
        self.catalog.apply(Change::IdLimit(id + 1));
        Ino(id)
    }

    /// Returns the ranges that neither a block nor a gap accounts for.
    fn mend_ledgers(&mut self) -> Vec<(LedgerId, Range<u64>)> {
        let listed = self.catalog.ledgers_after(LedgerId(0)).map(|(id, _)| id);
        let (ids, mut lost) =
            (listed.chain(self.blocks.keys().copied()).collect::<BTreeSet<_>>(), Vec::new());
        for id in ids {
            let mut ledger = self.catalog.ledger(id).cloned().unwrap_or_else(|| Ledger::new(Ino(id.0)));
            let spans: Vec<_> = self.sources(id).iter().map(|source| *source.span()).collect();
            if let Some(first) = spans.first().filter(|first| first.offset == 0) {
                ledger.first_entry = first.first_entry;
            }
            if let Some(last) = spans.last().filter(|last| last.end() > ledger.size) {
                (ledger.size, ledger.next_entry, ledger.last_time) =
                    (last.end(), last.end_entry(), Time::from_millis(last.last_time));
            }
            let ends = spans.iter().map(|span| (span.end(), span.end_entry()));
            let starts = spans
                .iter()
                .map(|span| (span.offset, span.first_entry))
                .chain([(ledger.size, ledger.next_entry)]);
            for ((mut at, entry_before), (until, entry_after)) in
                [(0, ledger.first_entry)].into_iter().chain(ends).zip(starts)
            {
                while at < until {
                    let gap = self.catalog.gap_at(id, at).unwrap_or_else(|| {
                        let end = self
                            .catalog
                            .gaps_from(id, at)
                            .next()
                            .map_or(until, |(start, _)| start.min(until));
                        // With no entry missing, it is only the row of a gap that was lost.
                        let gap = Gap { end, lost: entry_before != entry_after };
                        self.catalog.apply(Change::Gap(id, at, gap));
                        lost.extend(gap.lost.then_some((id, at..end)));
                        gap
                    });
                    at = gap.end;
                }
            }
            self.catalog.apply(Change::Ledger(id, Some(ledger)));
        }
        lost
    }

    /// Gives each file a ledger, each ledger a file, and each directory that has names an inode.
    fn mend_inodes(&mut self) {
        let files: Vec<_> =
            self.catalog.inodes().filter_map(|(ino, inode)| Some((ino, inode.ledger()?))).collect();
        let mut shown = BTreeSet::new();
        for (ino, id) in files {
            let rightful = |ledger: &Ledger| {
                self.catalog
                    .ledger_of(ledger.inode)
                    .is_none_or(|(other, _)| other != id || ledger.inode == ino)
            };
            match self.catalog.ledger(id).filter(|ledger| rightful(ledger)).cloned() {
                Some(ledger) if shown.insert(id) => {
                    self.catalog.apply(Change::Ledger(id, Some(Ledger { inode: ino, ..ledger })))
                }
                _ => {
                    self.findings.push(format!(
                        "{}: its ledger is unknown, so it is now empty",
                        self.catalog.describe(ino)
                    ));
                    let id = LedgerId(self.new_ino().0);
                    self.catalog.apply(Change::Inode(
                        ino,
                        self.catalog.inode(ino).map(|old| Inode { body: Body::File(id), ..old.clone() }),
                    ));
                    self.catalog.apply(Change::Ledger(id, Some(Ledger::new(ino))));
                    shown.insert(id);
                }
            }
        }
        let homeless = self.catalog.ledgers_after(LedgerId(0)).filter(|(id, _)| !shown.contains(id));
        for (id, ledger) in homeless.map(|(id, ledger)| (id, ledger.clone())).collect::<Vec<_>>() {
            let inode =
                if self.catalog.inode(ledger.inode).is_none() { ledger.inode } else { self.new_ino() };
            self.catalog.apply(Change::Inode(inode, private_inode(Body::File(id))));
            self.catalog.apply(Change::Ledger(id, Some(Ledger { inode, ..ledger })));
        }
        let dirs: BTreeSet<Ino> =
            self.catalog.names().all().map(|(dir, ..)| dir).chain([Ino::ROOT, Ino::RETIRED]).collect();
        for dir in dirs {
            if self.catalog.inode(dir).is_none() {
                self.catalog.apply(Change::Inode(dir, private_inode(Body::Directory)));
            }
        }
    }

    /// Makes the names a tree that reaches every inode, and counts the links anew.
    fn mend_names(&mut self) {
        let mut links = BTreeMap::from([(Ino::ROOT, 2), (Ino::RETIRED, 2)]);
        [Ino::ROOT, Ino::RETIRED].into_iter().for_each(|top| self.walk(top, &mut links));
        let mut unreached: Vec<_> = self
            .catalog
            .inodes()
            .filter(|(ino, inode)| inode.links > 0 && !links.contains_key(ino))
            .map(|(ino, _)| ino)
            .collect();
        // Those with no name at all first: the others may lie below them.
        unreached.sort_by_key(|ino| self.catalog.names().of(*ino).next().is_some());
        for ino in unreached {
            if links.contains_key(&ino) {
                continue;
            }
            let (shelter, name) = (self.lost_and_found(&mut links), ino.to_string());
            self.catalog.apply(Change::Link(shelter, name.as_bytes().into(), Some(ino)));
            self.findings.push(format!(
                "inode {ino} has lost its name, and is now {}/{name}",
                self.catalog.describe(shelter)
            ));
            if self.count_link(shelter, ino, &mut links) {
                self.walk(ino, &mut links);
            }
        }
        for (ino, links) in links {
            self.catalog.apply(Change::Inode(
                ino,
                self.catalog.inode(ino).map(|inode| Inode { links, ..inode.clone() }),
            ));
        }
    }

    /// Returns whether `ino` is a directory.
    fn count_link(&self, dir: Ino, ino: Ino, links: &mut BTreeMap<Ino, u32>) -> bool {
        let is_dir = self.catalog.inode(ino).is_some_and(Inode::is_dir);
        *links.entry(ino).or_default() += 1 + u32::from(is_dir);
        *links.entry(dir).or_default() += u32::from(is_dir);
        is_dir
    }

    fn walk(&mut self, top: Ino, links: &mut BTreeMap<Ino, u32>) {
        let mut dirs = vec![top];
        while let Some(dir) = dirs.pop() {
            for (name, ino) in self
                .catalog
                .names()
                .list(dir, 0)
                .map(|(_, name, ino)| (Name::from(name), ino))
                .collect::<Vec<_>>()
            {
                let legal = !matches!(&*name, b"" | b"." | b"..")
                    && name.len() <= MAX_NAME
                    && !name.iter().any(|byte| b"/\0".contains(byte));
                if legal
                    && self
                        .catalog
                        .inode(ino)
                        .is_some_and(|inode| !inode.is_dir() || !links.contains_key(&ino))
                {
                    dirs.extend(self.count_link(dir, ino, links).then_some(ino));
                } else {
                    let path = crate::text::escape(&self.catalog.names().path_in(dir, &name));
                    self.findings.push(format!(
                        "the name {path} leads nowhere, or to a directory that has another, and is dropped"
                    ));
                    self.catalog.apply(Change::Link(dir, name, None));
                }
            }
        }
    }

    fn lost_and_found(&mut self, links: &mut BTreeMap<Ino, u32>) -> Ino {
        let mut name = LOST_AND_FOUND.to_vec();
        while let Some(ino) = self.catalog.names().lookup(Ino::ROOT, &name) {
            // What goes in must not become anyone else's to read.
            if self.catalog.inode(ino).is_some_and(|inode| {
                inode.is_dir() && inode.mode == 0o700 && inode.uid == nix::unistd::geteuid().as_raw()
            }) {
                return ino;
            }
            name.push(b'+');
        }
        let ino = self.new_ino();
        self.catalog.apply(Change::Inode(ino, private_inode(Body::Directory)));
        self.catalog.apply(Change::Link(Ino::ROOT, name.into(), Some(ino)));
        self.count_link(Ino::ROOT, ino, links);
        ino
    }
}
