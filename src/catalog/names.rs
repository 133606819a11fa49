//! The names in all directories, by directory and by inode.

use std::collections::{BTreeMap, BTreeSet};

use super::Name;
use crate::ids::Ino;

/// A directory lists in the order of its names' hashes. A hash is a position in a listing that no
/// other change to the directory can shift, not even a new worker.
#[derive(Default)]
pub struct Names {
    by_dir: BTreeMap<(Ino, u64, Name), Ino>,
    by_inode: BTreeSet<(Ino, Ino, u64)>,
}

impl Names {
    /// Every name's position is above this, which leaves room for `.`, `..` and `.bookie`.
    pub const FIRST_POSITION: u64 = 8;

    fn position(name: &[u8]) -> u64 {
        (siphasher::sip::SipHasher13::new().hash(name) >> 2) + Self::FIRST_POSITION + 1
    }

    /// Returns where the name led before.
    pub(super) fn set(&mut self, dir: Ino, name: Name, target: Option<Ino>) -> Option<Ino> {
        let position = Names::position(&name);
        let old = match target {
            Some(target) => self.by_dir.insert((dir, position, name), target),
            None => self.by_dir.remove(&(dir, position, name)),
        };
        if let Some(old) = old {
            self.by_inode.remove(&(old, dir, position));
        }
        if let Some(target) = target {
            self.by_inode.insert((target, dir, position));
        }
        old
    }

    pub fn lookup(&self, dir: Ino, name: &[u8]) -> Option<Ino> {
        self.by_dir.get(&(dir, Names::position(name), name.into())).copied()
    }

    /// The position, name and inode of what comes after the position `after`.
    pub fn list(&self, dir: Ino, after: u64) -> impl Iterator<Item = (u64, &[u8], Ino)> {
        let from = self.by_dir.range((dir, after.saturating_add(1), Name::default())..);
        from.take_while(move |((of, ..), _)| *of == dir)
            .map(|((_, position, name), ino)| (*position, &**name, *ino))
    }

    /// Each directory and name, with where it leads.
    pub fn all(&self) -> impl Iterator<Item = (Ino, &[u8], Ino)> {
        self.by_dir.iter().map(|((dir, _, name), ino)| (*dir, &**name, *ino))
    }

    /// Each directory and name that leads to `ino`.
    pub fn of(&self, ino: Ino) -> impl Iterator<Item = (Ino, &[u8])> {
        let links = self.by_inode.range((ino, Ino(0), 0)..).take_while(move |(of, ..)| *of == ino);
        links.filter_map(move |&(_, dir, position)| {
            self.list(dir, position - 1).find(|(.., found)| *found == ino).map(|(_, name, _)| (dir, name))
        })
    }

    /// A path from the root, with no leading `/`. `None` if the inode is not in the tree.
    pub fn path(&self, mut ino: Ino) -> Option<Vec<u8>> {
        let mut parts = Vec::new();
        while ino != Ino::ROOT {
            if ino == Ino::RETIRED {
                parts.push(&b".bookie/retired"[..]);
                break;
            }
            // Only a damaged catalog can have a loop.
            if parts.len() >= self.by_dir.len() {
                return None;
            }
            let (dir, name) = self.of(ino).next()?;
            parts.push(name);
            ino = dir;
        }
        parts.reverse();
        Some(parts.join(&b'/'))
    }

    pub fn path_in(&self, dir: Ino, name: &[u8]) -> Vec<u8> {
        let path = self.path(dir).unwrap_or_default();
        if path.is_empty() { name.to_vec() } else { [&path, name].join(&b'/') }
    }
}
