//! What the filesystem should hold, in the simplest terms.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use crate::ids::{Ino, Time};

/// A directory, and a name of one letter in it.
pub type Name = (Ino, u8);

// The rules of every run. A tick of the clock is a second.
pub const ROLL_SIZE: u64 = 40 << 10;
/// These names in the root roll beside.
pub const ROLLING_NAMES: [u8; 2] = *b"de";
pub const RETIRED_MAX_AGE: Duration = Duration::from_secs(100);
/// For this name in the root, and all below it.
pub const PROTECTED_NAME: u8 = b'a';
pub const MIN_AGE: Duration = Duration::from_secs(150);
/// For these names in the root.
pub const EXPIRING_NAMES: [u8; 2] = *b"bc";
pub const MAX_AGE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub size: u64,
    pub crc: u32,
    pub first_entry: u64,
    pub entries: u64,
    pub sealed: bool,
    /// The latest time of an entry, or in a ledger with no entries that of the last change of any kind.
    pub aged_from: Time,
    /// How often the entries' times go back.
    pub time_steps: usize,
    pub is_unprotected: bool,
}

impl Content {
    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.crc = crc32c::crc32c_append(self.crc, bytes);
    }

    pub fn entry_ids(&self) -> Range<u64> {
        self.first_entry..self.first_entry + self.entries
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    File,
    Directory,
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub kind: Kind,
    pub mode: u16,
    pub birth: Time,
    pub extension: Option<u8>,
    pub content: Content,
    pub gaps: Vec<Range<u64>>,
    pub retired: bool,
    /// The ledger has had a name that `min-age` applies to.
    pub was_protected: bool,
    /// The file that the ledger began in.
    pub file: Ino,
    /// The tick at which the ledger began.
    pub ledger: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    pub names: BTreeMap<Name, Ino>,
    /// The ledgers that truncating or rolling has retired have numbers that no real inode does.
    pub nodes: BTreeMap<Ino, Node>,
    /// By file and name, the entries that each has acknowledged.
    pub cursors: BTreeMap<(Ino, u8), BTreeSet<u64>>,
    pub read_only: bool,
}

impl Oracle {
    pub fn node(&mut self, ino: Ino) -> &mut Node {
        self.nodes.get_mut(&ino).unwrap()
    }

    pub fn names_of(&self, ino: Ino) -> Vec<Name> {
        self.names.iter().filter(|(_, target)| **target == ino).map(|(name, _)| *name).collect()
    }

    pub fn children(&self, dir: Ino) -> impl Iterator<Item = Ino> {
        self.names.iter().filter(move |((parent, _), _)| *parent == dir).map(|(_, child)| *child)
    }

    pub fn is_dir(&self, ino: Ino) -> bool {
        self.nodes[&ino].kind == Kind::Directory
    }

    pub fn links(&self, ino: Ino) -> u32 {
        if self.is_dir(ino) {
            2 + self.children(ino).filter(|child| self.is_dir(*child)).count() as u32
        } else {
            self.names_of(ino).len() as u32
        }
    }

    pub fn is_within(&self, ino: Ino, top: Ino) -> bool {
        ino == top || self.names_of(ino).iter().any(|(dir, _)| self.is_within(*dir, top))
    }

    /// The files that have no name, and have yet to be deleted.
    pub fn orphans(&self) -> Vec<Ino> {
        let is_orphan =
            |(ino, node): &(&Ino, &Node)| node.kind == Kind::File && !node.retired && self.links(**ino) == 0;
        self.nodes.iter().filter(is_orphan).map(|(ino, _)| *ino).collect()
    }

    /// Notes which ledgers `min-age` applies to now. It follows them from then on.
    pub fn note_protection(&mut self) {
        let Some(top) = self.names.get(&(Ino::ROOT, PROTECTED_NAME)).copied() else { return };
        let protected: Vec<Ino> =
            self.nodes.keys().copied().filter(|ino| self.is_within(*ino, top)).collect();
        for ino in protected {
            let node = self.node(ino);
            node.was_protected = node.kind == Kind::File;
        }
    }

    pub fn is_too_young(&self, ino: Ino, now: Time) -> bool {
        let Node { was_protected, content, .. } = &self.nodes[&ino];
        *was_protected
            && !content.is_unprotected
            && content.entries > 0
            && now.since(content.aged_from) < MIN_AGE
    }

    pub fn has_unread(&self, ino: Ino) -> bool {
        let Node { file, content, .. } = &self.nodes[&ino];
        let mut cursors = self.cursors.iter().filter(|((of, _), _)| of == file);
        cursors.any(|(_, acked)| content.entry_ids().any(|entry| !acked.contains(&entry)))
    }

    /// Notes a change to the inode, which is what an empty ledger ages from.
    pub fn touch(&mut self, ino: Ino, now: Time) {
        let node = self.node(ino);
        if node.kind == Kind::File && node.content.entries == 0 {
            node.content.aged_from = now;
        }
    }

    /// A file's cursors go with its last ledger.
    pub fn delete(&mut self, ino: Ino) {
        self.nodes.remove(&ino);
        let nodes = &self.nodes;
        self.cursors.retain(|(file, _), _| nodes.values().any(|node| node.file == *file));
    }
}
