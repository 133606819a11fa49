//! Makes a directory of the store the same as the originals.
//!
//! A *pass* opens the store, compares each original with its copy, mends what differs, and closes the store.
//! So one function makes the first copy, resumes one that was killed, and catches up. A pass that finds nothing
//! to mend is the verification, and nothing needs remembering from one run to the next.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::Originals;
use super::originals::{Identity, Original, has_changed};
use super::store::Store;
use crate::catalog::Body;
use crate::config::Settings;
use crate::fs::{Attr, Call, NewNode, Precondition, SetAttr};
use crate::ids::{Ino, Time};
use crate::{progress, test_hooks};

/// One to mend, one to verify, and one more in case the disk has got something wrong once.
const MAX_PASSES: u32 = 3;

pub(super) struct Transfer<'a> {
    pub originals: &'a Originals,
    pub store: &'a Path,
    pub settings: &'a Settings,
    /// The name in the store's root under which the originals go. It is empty for the root itself.
    pub top: &'a Path,
    pub is_interrupted: &'a AtomicBool,
}

struct Pass<'a> {
    transfer: &'a Transfer<'a>,
    store: &'a Store,
    progress: &'a dyn Fn(u64),
    bytes_done: u64,
    /// The copies whose content this pass or an earlier one has read back, and found right.
    verified: &'a mut HashSet<Ino>,
    by_path: HashMap<&'a Path, Ino>,
    by_original: HashMap<Identity, Ino>,
    /// The values of `by_original`.
    taken: HashSet<Ino>,
    /// The last path at which something had to be mended.
    mended: Option<&'a Path>,
}

impl Originals {
    /// Programs may be changing them meanwhile, so this copy is not yet one to rely on. The caller has STORE's lock.
    pub fn copy_once(&self, store: &Path, settings: &Settings) -> Result<()> {
        let transfer =
            Transfer { originals: self, store, settings, top: Path::new(""), is_interrupted: &false.into() };
        transfer.pass("copying", &mut HashSet::new()).map(drop)
    }
}

impl Transfer<'_> {
    /// On return the store holds, durably, what it has been seen to give back. The originals must not be changing.
    pub fn until_verified(&self) -> Result<()> {
        let mut verified = HashSet::new();
        let mut passes = 0;
        while let Some(mended) = self.pass("verifying", &mut verified)? {
            passes += 1;
            if passes == MAX_PASSES {
                bail!(
                    "the copy of {} keeps differing from it; check the disks",
                    self.originals.show(&mended)
                );
            }
        }
        Ok(())
    }

    /// Returns a path at which it has mended something, if there is one.
    fn pass(&self, doing: &'static str, verified: &mut HashSet<Ino>) -> Result<Option<PathBuf>> {
        let store = Store::open(self.store, self.settings)?;
        let bar = progress::bar(doing);
        let (_, total) = self.originals.totals();
        let mut pass = Pass {
            transfer: self,
            store: &store,
            progress: &|done| bar(done, total),
            bytes_done: 0,
            verified,
            by_path: HashMap::new(),
            by_original: HashMap::new(),
            taken: HashSet::new(),
            mended: None,
        };
        let outcome = pass.run();
        let mended = pass.mended.map(PathBuf::from);
        outcome.and(store.close())?;
        Ok(mended)
    }
}

impl<'a> Pass<'a> {
    fn run(&mut self) -> Result<()> {
        let originals = self.transfer.originals;
        let cannot_copy = |path| format!("cannot copy {}", originals.show(path));
        for (path, original) in &originals.files {
            match self.place(path, original) {
                Err(error) if error.downcast_ref().is_some_and(has_changed) => self.mended = Some(path),
                outcome => outcome.with_context(|| cannot_copy(path))?,
            }
            test_hooks::die_if_asked("copying");
        }
        // A directory's times, and the ACL that it hands down, come after all that is in it.
        for (path, original) in originals.files.iter().rev() {
            if let Some(ino) = self.by_path.get(path.as_path()) {
                self.match_attributes(path, original, *ino).with_context(|| cannot_copy(path))?;
            }
        }
        Ok(())
    }

    /// Sees to it that `path` names a copy of `original`.
    fn place(&mut self, path: &'a Path, original: &Original) -> Result<()> {
        let ino = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => {
                self.place_in(self.by_path[parent], name.as_bytes(), path, original)?
            }
            _ if self.transfer.top == Path::new("") => Ino::ROOT,
            _ => self.place_in(Ino::ROOT, self.transfer.top.as_os_str().as_bytes(), path, original)?,
        };
        self.by_path.insert(path, ino);
        self.by_original.insert(original.identity, ino);
        self.taken.insert(ino);
        for child in self.store.fs.bookie.catalog.children(ino, 0) {
            if !self.transfer.originals.files.contains_key(&path.join(OsStr::from_bytes(&child.name))) {
                self.mended = Some(path);
                self.remove_tree(ino, &child.name, child.ino)?;
            }
        }
        Ok(())
    }

    fn place_in(&mut self, dir: Ino, name: &[u8], path: &'a Path, original: &Original) -> Result<Ino> {
        // It is there if another name of the same original has been placed.
        let linked = self.by_original.get(&original.identity).copied();
        if let Some(found) = self.store.fs.bookie.catalog.lookup(dir, name) {
            let is_right = match linked {
                Some(linked) => found == linked,
                None => !self.taken.contains(&found) && self.is_copy(found, path, original)?,
            };
            if is_right {
                return Ok(found);
            }
            self.remove_tree(dir, name, found)?;
        }
        self.mended = Some(path);
        if let Some(linked) = linked {
            return Ok(self.store.change(original.mtime, |fs, call| fs.link(call, linked, dir, name))?.ino);
        }
        let node = original.body.clone().map_or(NewNode::File, NewNode::Other);
        let ino =
            self.store.change(original.birth, |fs, call| fs.make(call, dir, name, node.clone(), 0))?.ino;
        if original.body.is_none() {
            let file = self.transfer.originals.open(path)?;
            self.store.copy_content(&file, original, ino, &mut |bytes| self.advance(bytes))?;
        }
        Ok(ino)
    }

    fn is_copy(&mut self, ino: Ino, path: &Path, original: &Original) -> Result<bool> {
        let attr = self.store.fs.attr(&Call::default(), ino)?;
        if original.body.is_some() || !looks_like(&attr, original) {
            return Ok(looks_like(&attr, original));
        }
        // The rules may have been edited since it was copied. A file with several names goes by the first.
        let path_in_store = || self.transfer.top.join(path).as_os_str().as_bytes().to_vec();
        if attr.inode.body.is_in_place() != self.transfer.settings.policy_for(path_in_store).in_place {
            return Ok(false);
        }
        if self.verified.contains(&ino) {
            self.advance(original.data_bytes())?;
            return Ok(true);
        }
        let file = self.transfer.originals.open(path)?;
        let is_same = self.store.has_content(&file, original.size, ino, &mut |bytes| self.advance(bytes))?;
        if is_same {
            self.verified.insert(ino);
        }
        Ok(is_same)
    }

    fn remove_tree(&self, dir: Ino, name: &[u8], ino: Ino) -> Result<()> {
        let catalog = &self.store.fs.bookie.catalog;
        for child in catalog.children(ino, 0) {
            self.remove_tree(ino, &child.name, child.ino)?;
        }
        let is_dir = catalog.is_dir(ino);
        Ok(self.store.change(Time::now(), |fs, call| fs.remove(call, dir, name, is_dir))?)
    }

    fn match_attributes(&mut self, path: &'a Path, original: &Original, ino: Ino) -> Result<()> {
        let attr = self.store.fs.attr(&Call::default(), ino)?;
        let xattrs = self.store.fs.bookie.catalog.xattrs(ino);
        let Original { mode, uid, gid, atime, mtime, .. } = *original;
        let has_rights = (attr.inode.mode, attr.inode.uid, attr.inode.gid) == (mode, uid, gid);
        if has_rights && has_mtime(&attr, mtime) && xattrs == original.xattrs {
            return Ok(());
        }
        self.mended = Some(path);
        for (name, _) in &xattrs {
            self.store.change(mtime, |fs, call| fs.remove_xattr(call, ino, name))?;
        }
        for (name, value) in &original.xattrs {
            self.store.change(mtime, |fs, call| fs.set_xattr(call, ino, name, value, Precondition::None))?;
        }
        let set = SetAttr {
            mode: Some(mode),
            uid: Some(uid),
            gid: Some(gid),
            atime: Some(atime),
            mtime: Some(mtime),
            ..SetAttr::default()
        };
        self.store.set_attr(original, ino, set)
    }

    fn advance(&mut self, bytes: u64) -> Result<()> {
        ensure!(!self.transfer.is_interrupted.load(Ordering::Relaxed), "it was interrupted");
        self.bytes_done += bytes;
        (self.progress)(self.bytes_done);
        Ok(())
    }
}

/// Whether it is of the same kind, and a regular file also of the same size and mtime.
pub(super) fn looks_like(copy: &Attr, original: &Original) -> bool {
    match &original.body {
        Some(body) => copy.inode.body == *body,
        None => {
            let is_regular = matches!(copy.inode.body, Body::File(_) | Body::InPlace { .. });
            is_regular && copy.size == original.size && has_mtime(copy, original.mtime)
        }
    }
}

/// An in-place file's mtime is only as fine as STORE's filesystem keeps it.
fn has_mtime(copy: &Attr, mtime: Time) -> bool {
    let is_rounded = copy.inode.body.is_in_place() && copy.inode.mtime.0 % 1_000_000_000 == 0;
    copy.inode.mtime == mtime || is_rounded && copy.inode.mtime.distance_to(mtime) < Duration::from_secs(1)
}
