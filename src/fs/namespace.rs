//! Names: looking up, listing, making, linking and renaming.

use super::op::{Op, Subject};
use super::{Attr, Call, Error, Forbidden, Fs, Invalid, Limit, Result};
use crate::catalog::{Body, Change, Inode, Ledger};
use crate::config::OnDelete;
use crate::history::{Event, RecordedPath};
use crate::ids::{Ino, LedgerId};
use crate::space::Access;

pub const MAX_NAME: usize = 255;
/// The name in the root that belongs to the reports.
pub const BOOKIE_DIR: &[u8] = b".bookie";
/// The rules of all of a file's names are looked at under the filesystem's lock.
const MAX_LINKS: u32 = 4096;
const SETGID: u16 = libc::S_ISGID as u16;

#[derive(Clone, Debug)]
pub enum NewNode {
    /// A ledger, or an in-place file where a rule says so.
    File,
    Other(Body),
}

/// One line of a directory listing.
pub struct Listed<'a> {
    /// Where to carry on after it.
    pub position: u64,
    pub name: &'a [u8],
    pub attr: Attr,
}

impl Fs {
    pub fn lookup(&self, call: &Call, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.with_op(call, |op| {
            let attr = op.attr(op.find(dir, name)?.ok_or(Error::NotFound)?)?;
            if op.files.retry(call.caller.pid).is_some()
                && let Some((_, ledger)) = op.catalog.ledger_of(attr.ino)
            {
                op.files.note_lookup(call.caller.pid, attr.ino, !ledger.is_retired());
            }
            Ok(attr)
        })
    }

    /// The inode at a path below the root. Symbolic links are not followed.
    pub fn resolve(&self, path: &[u8]) -> Result<Ino> {
        self.bookie.catalog.at_path(path).ok_or(Error::NotFound)
    }

    /// Visits what comes after the position `after`, `.` and `..` first, while `visit` says true.
    /// Without `sizes` those are 0, which saves looking up each ledger.
    pub fn list(
        &self,
        dir: Ino,
        after: u64,
        sizes: bool,
        mut visit: impl FnMut(Listed) -> bool,
    ) -> Result<()> {
        self.with_op(&Call::default(), |op| {
            op.catalog.inode(dir).ok_or(Error::NotFound)?;
            let parent = op.catalog.parent(dir).unwrap_or(dir);
            for (position, name, ino) in [(1, &b"."[..], dir), (2, &b".."[..], parent)] {
                if position > after && !visit(Listed { position, name, attr: op.attr(ino)? }) {
                    return Ok(());
                }
            }
            for child in op.catalog.children(dir, after) {
                let inode = child.inode.ok_or(Error::Stale)?;
                let attr = if sizes { op.attr_of(child.ino, inode) } else { Attr::bare(child.ino, inode) };
                if !visit(Listed { position: child.position, name: &child.name, attr }) {
                    break;
                }
            }
            Ok(())
        })
    }

    pub fn make(&self, call: &Call, dir: Ino, name: &[u8], node: NewNode, mode: u16) -> Result<Attr> {
        self.change(call, "create", Subject::Name(dir, name), |op| {
            let ino = op.make(dir, name, node, mode)?;
            op.attr(ino)
        })
    }

    pub fn link(&self, call: &Call, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.change(call, "link", Subject::Name(dir, name), |op| {
            if op.already_done().is_none() {
                op.check_vacant(dir, name)?;
                op.check_movable(ino)?;
                let inode = self.inode(ino)?;
                if inode.links == 0 {
                    return Err(Error::NotFound);
                }
                if inode.is_dir() {
                    return Err(Error::IsDirectory);
                }
                if inode.links >= MAX_LINKS {
                    return Err(Limit::Links(MAX_LINKS).into());
                }
                let path = op.catalog.path_in(dir, name);
                op.check_in_place_file_may_be_at(&inode, &path)?;
                op.check_link(ino, &path)?;
                if op.has_past(&path) {
                    op.note_move(ino, &op.catalog.path(ino).unwrap_or_default())?;
                }
                op.record_on_inode(Event::Link { to: RecordedPath::new(&path) }, ino);
                op.update(ino, |inode| inode.links += 1)?;
                op.set_name(dir, name, Some(ino))?;
                op.commit(Access::Alter, 0)?;
            }
            op.attr(ino)
        })
    }

    pub fn rename(&self, call: &Call, from: (Ino, &[u8]), to: (Ino, &[u8]), replace: bool) -> Result<()> {
        let (old_dir, old_name) = from;
        let (new_dir, new_name) = to;
        self.change(call, "rename", Subject::Name(old_dir, old_name), |op| {
            if op.already_done().is_some() {
                return Ok(());
            }
            let ino = op.find(old_dir, old_name)?.ok_or(Error::NotFound)?;
            let replaced = match op.check_vacant(new_dir, new_name) {
                Ok(()) => None,
                Err(Error::Exists) if replace => op.find(new_dir, new_name)?,
                Err(error) => return Err(error),
            };
            op.check_movable(ino)?;
            let is_dir = self.inode(ino)?.is_dir();
            if is_dir && op.is_within(new_dir, ino) {
                return Err(Invalid::MoveIntoItself.into());
            }
            if replaced == Some(ino) {
                return Ok(());
            }
            if let Some(replaced) = replaced {
                op.check_removable(replaced, is_dir)?;
            }

            let old_path = op.catalog.path_in(old_dir, old_name);
            let new_path = op.catalog.path_in(new_dir, new_name);
            op.check_in_place_files_may_move(ino, &old_path, &new_path)?;
            let regrouped = op.check_move(ino, &old_path, &new_path)?;
            op.keep_min_age_through_rename(ino, from, to)?;
            if is_dir {
                op.note_directory_move(ino, &old_path)?;
            } else if op.is_written(ino) || replaced.is_some() || op.has_past(&new_path) {
                op.note_move(ino, &old_path)?;
            }
            op.set_name(old_dir, old_name, None)?;
            op.set_name(new_dir, new_name, Some(ino))?;
            op.update(ino, |_| {})?;
            if is_dir {
                op.update(old_dir, |dir| dir.links -= 1)?;
                op.update(new_dir, |dir| dir.links += 1)?;
            }
            if let Some(replaced) = replaced {
                // Nobody has asked for this file to be deleted, so no setting makes a rename delete it.
                op.lose_name(replaced, new_dir, new_name, OnDelete::Retire)?;
            }
            op.record(Event::Rename { to: RecordedPath::new(&new_path) }, ino, &old_path);
            op.commit(Access::Alter, 0)?;
            for ino in regrouped {
                op.recount(ino);
            }
            Ok(())
        })
    }
}

impl Op<'_> {
    pub(super) fn find(&self, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        if !self.fs.inode(dir)?.is_dir() {
            return Err(Error::NotDirectory);
        }
        if name.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        }
        Ok(self.catalog.lookup(dir, name))
    }

    fn is_within(&self, dir: Ino, top: Ino) -> bool {
        std::iter::successors(Some(dir), |dir| self.catalog.parent(*dir)).any(|ancestor| ancestor == top)
    }

    fn check_vacant(&self, dir: Ino, name: &[u8]) -> Result<()> {
        self.allows(Access::Alter)?;
        if dir == Ino::RETIRED || (dir, name) == (Ino::ROOT, BOOKIE_DIR) {
            return Err(Forbidden::ReservedName.into());
        }
        match self.find(dir, name)? {
            Some(_) => Err(Error::Exists),
            None => Ok(()),
        }
    }

    fn check_movable(&self, ino: Ino) -> Result<()> {
        if self.catalog.parent(ino) == Some(Ino::RETIRED) {
            return Err(Forbidden::MoveRetired.into());
        }
        Ok(())
    }

    pub(super) fn make(&mut self, dir: Ino, name: &[u8], node: NewNode, mode: u16) -> Result<Ino> {
        if let Some(ino) = self.already_done() {
            return Ok(Ino(ino));
        }
        self.check_vacant(dir, name)?;
        self.check_fair_share_of_names(dir)?;
        let body = match node {
            NewNode::File => self.in_place_body_at(dir, name)?,
            NewNode::Other(body) => Some(body),
        };
        if let Some(feature) = body.as_ref().and_then(Body::feature) {
            self.fs.bookie.upgrader.require(&feature)?;
        }
        let (mode, acls) = self.inherit_rights(dir, body.as_ref(), mode & 0o7777);
        self.admit_new(dir, name, body.as_ref(), &acls)?;
        let caller = self.call.caller;
        let ino = self.new_ino(caller.uid)?;
        let body = body.unwrap_or_else(|| {
            // A file's first ledger shares its number.
            self.set_ledger(LedgerId(ino.0), Ledger::new(ino));
            Body::File(LedgerId(ino.0))
        });
        let mut inode = Inode::new(body, mode, caller.uid, caller.gid, self.call.now);
        let parent = self.fs.inode(dir)?;
        if parent.mode & SETGID != 0 {
            inode.gid = parent.gid;
        }
        if inode.is_dir() {
            inode.mode |= parent.mode & SETGID;
            self.update(dir, |dir| dir.links += 1)?;
        }
        self.changes.push(Change::Inode(ino, Some(inode)));
        self.add_xattrs(ino, acls);
        self.set_name(dir, name, Some(ino))?;
        self.record(Event::Create, ino, &self.catalog.path_in(dir, name));
        self.commit(Access::Alter, ino.0)?;
        self.meter_birth(dir, ino);
        Ok(ino)
    }
}
