//! All that a user could find out, as the oracle has it and as the filesystem shows it.

use std::collections::{BTreeMap, BTreeSet};

use super::Verdict;
use super::oracle::{Content, Name, Node, Oracle, PROTECTED_NAME};
use super::world::FEATURE;
use crate::bookie::ReadPolicy;
use crate::catalog::ExtensionKey;
use crate::fs::Fs;
use crate::ids::{EntryId, Ino, Time};

#[derive(Debug, Default, PartialEq)]
pub struct View {
    named: BTreeMap<Name, Named>,
    retired: Vec<Ledger>,
    orphans: BTreeMap<Ino, Ledger>,
    cursors: BTreeMap<(Ino, u8), BTreeSet<u64>>,
    read_only: bool,
}

#[derive(Debug, PartialEq)]
struct Named {
    ino: Ino,
    mode: u16,
    links: u32,
    birth: Time,
    extension: Option<u8>,
    ledger: Ledger,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ledger {
    pub content: Content,
    is_protected: bool,
}

impl View {
    pub fn of_oracle(oracle: &Oracle) -> View {
        let ledger = |node: &Node| Ledger { content: node.content, is_protected: node.was_protected };
        let named = |ino: Ino| {
            let node = &oracle.nodes[&ino];
            Named {
                ino,
                mode: node.mode,
                links: oracle.links(ino),
                birth: node.birth,
                extension: node.extension,
                ledger: ledger(node),
            }
        };
        let mut retired: Vec<_> = oracle.nodes.values().filter(|node| node.retired).map(ledger).collect();
        retired.sort();
        View {
            named: oracle.names.iter().map(|(name, ino)| (*name, named(*ino))).collect(),
            retired,
            orphans: oracle.orphans().into_iter().map(|ino| (ino, ledger(&oracle.nodes[&ino]))).collect(),
            cursors: oracle.cursors.clone(),
            read_only: oracle.read_only,
        }
    }

    pub fn of_filesystem(fs: &Fs, rng: &mut fastrand::Rng) -> Verdict<View> {
        let catalog = &fs.bookie.catalog;
        catalog.assert_invariants();
        let mut view = View::default();
        let mut dirs = vec![Ino::ROOT, Ino::RETIRED];
        while let Some(dir) = dirs.pop() {
            let mut listed = Vec::new();
            let after_the_dots = 2;
            let listing = fs.list(dir, after_the_dots, true, |line| {
                listed.push((line.name.to_vec(), line.attr));
                true
            });
            listing.map_err(|error| format!("cannot list {dir}: {error}"))?;
            for (name, attr) in listed {
                let ledger = read_ledger(fs, attr.ino, rng)?;
                // Only retired and rolled files have longer names.
                let [name] = name[..] else {
                    view.retired.push(ledger);
                    continue;
                };
                if attr.inode.is_dir() {
                    dirs.push(attr.ino);
                }
                let extension = extension_of(fs, attr.ino)?;
                view.named.insert(
                    (dir, name),
                    Named {
                        ino: attr.ino,
                        mode: attr.inode.mode,
                        links: attr.inode.links,
                        birth: fs.birth(&attr),
                        extension,
                        ledger,
                    },
                );
            }
        }
        view.retired.sort();
        let is_draft = |ino: &Ino| catalog.ledger_of(*ino).is_some_and(|(_, ledger)| ledger.is_draft());
        for ino in catalog.orphans().filter(|ino| !is_draft(ino)) {
            view.orphans.insert(ino, read_ledger(fs, ino, rng)?);
        }
        for (key, cursor) in catalog.cursors() {
            let end = cursor.acked.last().map_or(cursor.next, |range| range.end);
            let acked = (0..end.0).filter(|entry| cursor.is_acked(EntryId(*entry)));
            view.cursors.insert((key.file, key.name.as_bytes()[0]), acked.collect());
        }
        view.read_only = fs.bookie.monitor.space().flags.operator_read_only;
        Ok(view)
    }

    /// The lines of the two views' debug output that the other lacks.
    pub fn unlike(&self, expected: &View) -> String {
        let found = self.lines();
        let expected = expected.lines();
        let only_found: Vec<_> = found.difference(&expected).collect();
        let only_expected: Vec<_> = expected.difference(&found).collect();
        format!("found {only_found:?}, expected {only_expected:?}")
    }

    fn lines(&self) -> BTreeSet<String> {
        let mut lines =
            BTreeSet::from([format!("read-only {}, {} retired", self.read_only, self.retired.len())]);
        lines.extend(self.named.iter().map(|named| format!("{named:?}")));
        lines.extend(self.retired.iter().map(|ledger| format!("retired {ledger:?}")));
        lines.extend(self.orphans.iter().map(|orphan| format!("orphan {orphan:?}")));
        lines.extend(self.cursors.iter().map(|cursor| format!("cursor {cursor:?}")));
        lines
    }
}

fn extension_of(fs: &Fs, ino: Ino) -> Verdict<Option<u8>> {
    let key = ExtensionKey::of_inode(ino, FEATURE.tag);
    let value = fs.bookie.catalog.extension(&key).map(|value| value[0]);
    if value.is_some()
        && !fs.bookie.context.medium.features().is_ok_and(|listed| listed.contains(FEATURE.tag))
    {
        return Err("the store has a row of a feature that it does not list".into());
    }
    Ok(value)
}

/// Reads a file in pieces of random sizes. Any other inode counts as empty.
pub fn read_ledger(fs: &Fs, ino: Ino, rng: &mut fastrand::Rng) -> Verdict<Ledger> {
    let catalog = &fs.bookie.catalog;
    let Some((id, row)) = catalog.ledger_of(ino) else { return Ok(Ledger::default()) };
    let stretches = catalog.stretches(id, &row);
    let latest = stretches.iter().map(|stretch| stretch.last_time).max();
    let mut content = Content {
        first_entry: row.first_entry.0,
        entries: row.entries(),
        sealed: row.is_sealed(),
        aged_from: latest.unwrap_or(catalog.inode(ino).unwrap().ctime),
        time_steps: stretches.len().saturating_sub(1),
        is_unprotected: row.is_unprotected(),
        ..Content::default()
    };
    loop {
        let mut pieces = Vec::new();
        if let Err(error) = fs.read(ino, content.size, rng.u64(1..40_000), ReadPolicy::MayWait, &mut pieces) {
            return Err(format!(
                "inode {ino} gives {error:?}: {:?}",
                fs.bookie.context.events.recent().last()
            ));
        }
        if pieces.is_empty() {
            break;
        }
        for piece in pieces {
            content.add(piece.bytes());
        }
    }
    let mut paths: Vec<_> =
        catalog.names_of(ino).iter().map(|(dir, name)| catalog.path_in(*dir, name)).collect();
    paths.extend(row.retired_from().map(<[u8]>::to_vec));
    let is_protected = row.min_age().is_some() || paths.iter().any(|path| path[0] == PROTECTED_NAME);
    Ok(Ledger { content, is_protected })
}
