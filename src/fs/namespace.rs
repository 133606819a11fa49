//! Names: looking up, listing, making, linking, renaming and removing.

use super::op::{Op, Subject};
use super::retire::UNLINKED;
use super::{Attr, Call, Error, Fs, Result};
use crate::catalog::{Body, Change, Inode, Ledger};
use crate::config::OnDelete;
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

pub const MAX_NAME: usize = 255;
/// The name in the root that belongs to the reports.
pub const BOOKIE_DIR: &[u8] = b".bookie";

#[derive(Clone, Debug)]
pub enum NewNode {
    File,
    Other(Body),
}

/// One line of a directory listing.
pub struct Listed<'a> {
    /// Where to carry on after it.
    pub place: u64,
    pub name: &'a [u8],
    pub attr: Attr,
}

impl Fs {
    pub fn lookup(&self, dir: Ino, name: &[u8]) -> Result<Attr> {
        let call = Call::default();
        let op = self.op(&call);
        op.attr(op.find(dir, name)?.ok_or(Error::NotFound)?)
    }

    /// The inode at a path below the root. Symbolic links are not followed.
    pub fn resolve(&self, path: &[u8]) -> Result<Ino> {
        let (root, path) =
            path.strip_prefix(b".bookie/retired/").map_or((Ino::ROOT, path), |name| (Ino::RETIRED, name));
        let mut names = path.split(|byte| *byte == b'/').filter(|name| !matches!(name, [] | [b'.']));
        names.try_fold(root, |dir, name| Ok(self.lookup(dir, name)?.ino))
    }

    /// Visits what comes after the place `after`, `.` and `..` first, while `visit` says true.
    /// Without `sizes` those are 0, which saves looking up each ledger.
    pub fn list(
        &self,
        dir: Ino,
        after: u64,
        sizes: bool,
        mut visit: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        let call = Call::default();
        let op = self.op(&call);
        op.inode(dir).map_err(|_| Error::NotFound)?;
        let names = &op.catalog().names;
        let parent = names.of(dir).next().map_or(dir, |(parent, _)| parent);
        let dots =
            [(1, &b"."[..], dir), (2, &b".."[..], parent)].into_iter().filter(|(place, ..)| *place > after);
        for (place, name, ino) in dots.chain(names.list(dir, after)) {
            let attr = if sizes { op.attr(ino)? } else { Attr::bare(ino, op.inode(ino)?.clone()) };
            if !visit(Listed { place, name, attr }) {
                break;
            }
        }
        Ok(())
    }

    pub fn make(&self, call: &Call, dir: Ino, name: &[u8], node: NewNode, mode: u16) -> Result<Attr> {
        self.run(call, "create", Subject::Name(dir, name), |op| {
            op.make(dir, name, node, mode).and_then(|ino| op.attr(ino))
        })
    }

    pub fn link(&self, call: &Call, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.run(call, "link", Subject::Name(dir, name), |op| {
            if op.already_done().is_none() {
                op.check_vacant(dir, name)?;
                op.check_movable(ino)?;
                match op.inode(ino)? {
                    Inode { links: 0, .. } => return Err(Error::NotFound),
                    Inode { body: Body::Directory, .. } => return Err(Error::IsDirectory),
                    _ => op.update(ino, |inode| inode.links += 1)?,
                }
                op.set_name(dir, name, Some(ino))?;
                op.commit(Access::Alter, 0)?;
            }
            op.attr(ino)
        })
    }

    /// `unlink`, or with `is_dir` `rmdir`.
    pub fn remove(&self, call: &Call, dir: Ino, name: &[u8], is_dir: bool) -> Result<()> {
        self.run(call, "delete", Subject::Name(dir, name), |op| {
            if op.already_done().is_some() {
                return Ok(());
            }
            let ino = op.find(dir, name)?.ok_or(Error::NotFound)?;
            op.txn.allows(Access::Free)?;
            op.check_removable(ino, is_dir)?;
            let retire = dir != Ino::RETIRED && op.policy_of_name(dir, name).on_delete == OnDelete::Retire;
            op.set_name(dir, name, None)?;
            op.lose_name(ino, dir, name, retire)?;
            op.commit(Access::Free, 0)
        })
    }

    pub fn rename(&self, call: &Call, from: (Ino, &[u8]), to: (Ino, &[u8]), replace: bool) -> Result<()> {
        self.run(call, "rename", Subject::Name(from.0, from.1), |op| {
            if op.already_done().is_some() {
                return Ok(());
            }
            let ino = op.find(from.0, from.1)?.ok_or(Error::NotFound)?;
            let replaced = match op.check_vacant(to.0, to.1) {
                Err(Error::Exists) if replace => op.find(to.0, to.1)?,
                vacant => vacant.map(|()| None)?,
            };
            op.check_movable(ino)?;
            let is_dir = op.inode(ino)?.is_dir();
            let mut ancestors =
                std::iter::successors(Some(to.0), |dir| Some(op.catalog().names.of(*dir).next()?.0));
            if is_dir && ancestors.any(|dir| dir == ino) {
                return Err(Error::Invalid("a directory cannot move into itself".into()));
            }
            match replaced {
                Some(replaced) if replaced == ino => return Ok(()),
                Some(replaced) => op.check_removable(replaced, is_dir)?,
                None => {}
            }
            op.keep_min_age(ino, from, to)?;
            op.set_name(from.0, from.1, None)?;
            op.set_name(to.0, to.1, Some(ino))?;
            op.update(ino, |_| {})?;
            if is_dir {
                op.update(from.0, |dir| dir.links -= 1)?;
                op.update(to.0, |dir| dir.links += 1)?;
            }
            replaced.map_or(Ok(()), |replaced| op.lose_name(replaced, to.0, to.1, true))?;
            op.commit(Access::Alter, 0)
        })
    }
}

impl Op<'_> {
    fn find(&self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        match self.inode(dir)?.is_dir() {
            false => Err(Error::NotDirectory),
            true if name.len() > MAX_NAME => Err(Error::NameTooLong),
            true => Ok(self.catalog().names.lookup(dir, name)),
        }
    }

    fn check_vacant(&self, dir: Ino, name: &[u8]) -> Result<()> {
        self.txn.allows(Access::Alter)?;
        if dir == Ino::RETIRED || (dir, name) == (Ino::ROOT, BOOKIE_DIR) {
            return Err(Error::forbidden(".bookie belongs to bookiefs; use another name"));
        }
        self.find(dir, name)?.map_or(Ok(()), |_| Err(Error::Exists))
    }

    fn check_movable(&self, ino: Ino) -> Result<()> {
        match self.catalog().ledger_of(ino).and_then(|(_, ledger)| ledger.retired_from()) {
            Some(_) => Err(Error::forbidden("a retired ledger stays in .bookie/retired/; copy it instead")),
            None => Ok(()),
        }
    }

    fn check_removable(&self, ino: Ino, as_dir: bool) -> Result<()> {
        match (self.inode(ino)?.is_dir(), as_dir) {
            (true, false) => Err(Error::IsDirectory),
            (false, true) => Err(Error::NotDirectory),
            (true, true) if self.catalog().names.list(ino, 0).next().is_some() => Err(Error::NotEmpty),
            _ => Ok(()),
        }
    }

    pub(super) fn make(&mut self, dir: Ino, name: &[u8], node: NewNode, mode: u16) -> Result<Ino> {
        if let Some(ino) = self.already_done() {
            return Ok(Ino(ino));
        }
        self.check_vacant(dir, name)?;
        let ino = Ino(self.new_id()?);
        let body = match node {
            NewNode::Other(body) => body,
            // A file's first ledger shares its number.
            NewNode::File => {
                self.changes.push(Change::Ledger(LedgerId(ino.0), Some(Ledger::new(ino))));
                Body::File(LedgerId(ino.0))
            }
        };
        let mut inode = Inode::new(body, mode & 0o7777, self.call.uid, self.call.gid, self.call.now);
        let parent = self.inode(dir)?;
        if parent.mode & 0o2000 != 0 {
            inode.gid = parent.gid;
            inode.mode |= if inode.is_dir() { 0o2000 } else { 0 };
        }
        self.update(dir, |dir| dir.links += u32::from(inode.is_dir()))?;
        self.changes.push(Change::Inode(ino, Some(inode)));
        self.set_name(dir, name, Some(ino))?;
        self.commit(Access::Alter, ino.0)?;
        Ok(ino)
    }

    /// Stages what becomes of an inode that loses this name.
    fn lose_name(&mut self, ino: Ino, dir: Ino, name: &[u8], retire: bool) -> Result<()> {
        self.stir(ino);
        let inode = self.inode(ino)?;
        if inode.is_dir() {
            self.update(dir, |dir| dir.links -= 1)?;
            self.delete(ino);
            return Ok(());
        }
        let path = self.catalog().names.path_in(dir, name);
        if inode.links > 1 {
            self.stamp_min_age(ino, self.policy_of_name(dir, name).min_age);
            return self.update(ino, |inode| inode.links -= 1);
        }
        if let Some((_, ledger)) = self.catalog().ledger_of(ino) {
            if retire && (ledger.size > 0 || self.open.has_writers(ino)) {
                return self.retire_with_inode(ino, path);
            }
            self.check_min_age(ledger, &path)?;
        }
        if self.open.is_open(ino) {
            self.stamp_min_age(ino, self.policy_of_name(dir, name).min_age);
            return self.update(ino, |inode| inode.links = 0);
        }
        self.delete(ino);
        Ok(())
    }

    /// Stages the end of an inode and its ledger. A file's cursors go with its last ledger.
    pub(super) fn delete(&mut self, ino: Ino) {
        let catalog = self.txn.catalog();
        if let Some((id, ledger)) = catalog.ledger_of(ino) {
            if catalog.ledgers_of(ledger.file).all(|(other, _)| other == id) {
                self.changes.extend(
                    catalog.cursors_of(ledger.file).map(|(key, _)| Change::Cursor(key.clone(), None)),
                );
            }
            self.changes.push(Change::Ledger(id, None));
        } else {
            self.open
                .ghosts
                .extend(catalog.inode(ino).map(|inode| (ino, Inode { links: 0, ..inode.clone() })));
        }
        self.changes.push(Change::Inode(ino, None));
    }

    /// Deletes `ino` if it has neither a name nor a handle.
    pub(super) fn reap(&mut self, ino: Ino) -> Result<()> {
        if self.catalog().orphans.contains(&ino) && !self.open.is_open(ino) {
            // It may have been appended to since it was unlinked.
            if self.ledger(ino).is_ok_and(|(_, ledger)| self.check_min_age(ledger, &[]).is_err()) {
                self.retire_with_inode(ino, UNLINKED.to_vec())?;
            } else {
                self.delete(ino);
            }
            self.commit_step(Access::Free)?;
        }
        Ok(())
    }
}
