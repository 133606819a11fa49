//! What the filesystem should hold, in the simplest terms, and how to read off what it does hold.

use std::collections::BTreeMap;

use crate::bookie::Patience;
use crate::fs::Fs;
use crate::ids::{Ino, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub size: u64,
    pub crc: u32,
    pub entries: u64,
    pub sealed: bool,
}

impl Content {
    pub fn add(&mut self, bytes: &[u8]) {
        (self.size, self.crc) = (self.size + bytes.len() as u64, crc32c::crc32c_append(self.crc, bytes));
    }
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub is_dir: bool,
    pub is_file: bool,
    pub mode: u16,
    pub content: Content,
    pub gaps: Vec<std::ops::Range<u64>>,
    pub retired: bool,
    /// Orders the ledgers by when they began.
    pub ledger: u64,
    /// The last append, or in a ledger with no entries the last change of any kind.
    pub aged_from: Time,
}

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    pub names: BTreeMap<(Ino, u8), Ino>,
    /// The ledgers that truncating or rolling retired have numbers that no real inode does.
    pub nodes: BTreeMap<Ino, Node>,
}

/// All that a user could see: each name with its inode, mode and content, and the retired ledgers.
#[derive(Debug, PartialEq)]
pub struct View {
    named: BTreeMap<(Ino, u8), (Ino, u16, u32, Content)>,
    /// Each with the time that it ages from.
    retired: Vec<(Content, Time)>,
}

impl View {
    /// What only this view has, and what only the other.
    pub fn unlike(&self, expected: &View) -> String {
        let only = |one: &View, other: &View| {
            let named: Vec<_> =
                one.named.iter().filter(|(name, file)| other.named.get(name) != Some(file)).collect();
            format!(
                "{named:?} and retired {:?}",
                one.retired.iter().filter(|it| !other.retired.contains(it)).collect::<Vec<_>>()
            )
        };
        format!("found {}, expected {}", only(self, expected), only(expected, self))
    }
}

impl Oracle {
    pub fn links(&self, ino: Ino) -> u32 {
        let subdirs =
            self.names.iter().filter(|((dir, _), child)| *dir == ino && self.nodes[child].is_dir).count();
        (if self.nodes[&ino].is_dir {
            2 + subdirs
        } else {
            self.names.values().filter(|other| **other == ino).count()
        }) as u32
    }

    pub fn is_below(&self, ino: Ino, top: Ino) -> bool {
        ino == top || self.names.iter().any(|((dir, _), child)| *child == ino && self.is_below(*dir, top))
    }

    pub fn view(&self) -> View {
        let seen = |ino: &Ino| (*ino, self.nodes[ino].mode, self.links(*ino), self.nodes[ino].content);
        let mut retired: Vec<_> = self
            .nodes
            .values()
            .filter(|node| node.retired)
            .map(|node| (node.content, node.aged_from))
            .collect();
        retired.sort();
        View { named: self.names.iter().map(|(name, ino)| (*name, seen(ino))).collect(), retired }
    }
}

pub fn is_sealed(fs: &Fs, ino: Ino) -> bool {
    fs.bookie.begin().catalog().ledger_of(ino).is_some_and(|(_, ledger)| ledger.is_sealed())
}

pub fn content(fs: &Fs, ino: Ino, rng: &mut fastrand::Rng) -> Result<Content, String> {
    let Some(entries) = fs.bookie.begin().catalog().ledger_of(ino).map(|(_, ledger)| ledger.entries()) else {
        return Ok(Content::default());
    };
    let mut content = Content { entries, sealed: is_sealed(fs, ino), ..Content::default() };
    loop {
        let mut pieces = Vec::new();
        let read = fs.read(ino, content.size, rng.u64(1..40_000), Patience::MayWait, &mut pieces);
        read.map_err(|error| format!("inode {ino} gives {error:?}: {:?}", fs.bookie.events.recent().last()))?;
        if pieces.is_empty() {
            return Ok(content);
        }
        pieces.iter().for_each(|piece| content.add(piece.bytes()));
    }
}

pub fn view(fs: &Fs, rng: &mut fastrand::Rng) -> Result<View, String> {
    let (mut view, mut dirs) =
        (View { named: BTreeMap::new(), retired: Vec::new() }, vec![Ino::ROOT, Ino::RETIRED]);
    let last_append = |ino| {
        fs.bookie.begin().catalog().ledger_of(ino).map(|(_, ledger)| ledger.last_time).unwrap_or_default()
    };
    while let Some(dir) = dirs.pop() {
        let mut listed = Vec::new();
        let listing = fs.list(dir, 2, true, |it| {
            listed.push((it.name[0], it.attr));
            true
        });
        listing.map_err(|error| format!("cannot list {dir}: {error}"))?;
        for (name, attr) in listed {
            let content = content(fs, attr.ino, rng)?;
            dirs.extend(attr.inode.is_dir().then_some(attr.ino));
            match dir {
                Ino::RETIRED => view.retired.push((
                    content,
                    if content.entries == 0 { attr.inode.ctime } else { last_append(attr.ino) },
                )),
                _ => {
                    _ = view.named.insert((dir, name), (attr.ino, attr.inode.mode, attr.inode.links, content))
                }
            }
        }
    }
    view.retired.sort();
    Ok(view)
}
