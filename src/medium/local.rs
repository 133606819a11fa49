//! Segments as files in local directories.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, OFlag};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;

use super::cookie::Cookie;
use super::local_dir::Dir;
use super::local_segment::{LocalSegment, SECTOR};
use super::{DirId, Kind, Layout, Medium, Reading, Role, Segment, SegmentId, StoreLock, cookie};
use crate::error::{Action, During, Error, Location, Result};
use crate::format::Features;
use crate::text;

pub struct Local {
    store: PathBuf,
    identity: uuid::Uuid,
    /// The list is replaced whole, so that no lock is held while a disk is waited for.
    dirs: Mutex<Arc<[Dir]>>,
    writable: bool,
    /// As STORE's cookie lists them. STORE's lock keeps any other process from changing that.
    features: Mutex<Features>,
    /// Held through a change to STORE's cookie.
    changing_cookie: Mutex<()>,
}

impl Local {
    pub fn new(layout: &Layout, writable: bool) -> Result<Local> {
        Ok(Local {
            store: layout.store().to_owned(),
            identity: layout.journal_id(),
            dirs: Mutex::new(Dir::open_all(layout, writable, &[])?.into()),
            writable,
            features: Mutex::new(layout.features().clone()),
            changing_cookie: Mutex::new(()),
        })
    }

    fn dirs(&self) -> Arc<[Dir]> {
        self.dirs.lock().clone()
    }

    fn dir(&self, id: SegmentId) -> Result<(Arc<StoreLock>, PathBuf)> {
        let role = if id.kind == Kind::Journal { Role::Journal } else { Role::Ledger };
        let dirs = self.dirs();
        let dir = dirs.iter().find(|dir| (dir.role, dir.id) == (role, id.dir));
        let found = dir.and_then(|dir| Some((dir.handle.clone()?, dir.path.clone())));
        found.ok_or_else(|| Error::io(Action::Open, &id.name(), Errno::ENOENT))
    }

    #[cfg(feature = "cluster")]
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn file(&self, id: SegmentId, action: Action, flags: OFlag) -> Result<File> {
        let access = if self.writable { OFlag::O_RDWR } else { OFlag::O_RDONLY };
        let (dir, _) = self.dir(id)?;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let opened = fcntl::openat(dir, id.name().as_str(), flags | access | OFlag::O_CLOEXEC, mode);
        opened.map(File::from).during(action, self.location(id))
    }

    fn open_with(&self, id: SegmentId, action: Action, flags: OFlag) -> Result<Arc<dyn Segment>> {
        Ok(Arc::new(LocalSegment { file: self.file(id, action, flags)?, location: self.location(id) }))
    }

    fn check_writable(&self) -> Result<()> {
        if !self.writable {
            return Err(Error::io(Action::Write, &self.store.join(cookie::NAME), Errno::EROFS));
        }
        Ok(())
    }

    /// Makes `change` to STORE's list of directories, and then uses those that it has.
    fn change_dirs(&self, change: impl FnOnce(&mut Layout) -> Result<()>) -> Result<()> {
        self.check_writable()?;
        let _only_one = self.changing_cookie.lock();
        let mut layout = Layout::listed(&self.store)?;
        change(&mut layout)?;
        let dirs = Dir::open_all(&layout, true, &self.dirs())?;
        *self.dirs.lock() = dirs.into();
        Ok(())
    }
}

/// Gives `file` the second name `link`, or a copy there if its filesystem has no hard links.
fn link_or_copy(file: &Path, link: &Path) -> io::Result<()> {
    fs::hard_link(file, link).or_else(|_| fs::copy(file, link).map(drop))
}

impl Medium for Local {
    fn identity(&self) -> uuid::Uuid {
        self.identity
    }

    fn list(&self) -> Result<Vec<SegmentId>> {
        let mut ids = Vec::new();
        for dir in self.dirs().iter().filter(|dir| dir.handle.is_some()) {
            let is_journal = dir.role == Role::Journal;
            for entry in fs::read_dir(&dir.path).during(Action::List, &dir.path)? {
                let name = entry.during(Action::List, &dir.path)?.file_name();
                let id = name.to_str().and_then(|name| SegmentId::parse(name, dir.id));
                ids.extend(id.filter(|id| is_journal == (id.kind == Kind::Journal)));
            }
        }
        ids.sort();
        Ok(ids)
    }

    fn create(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        self.open_with(id, Action::Create, OFlag::O_CREAT | OFlag::O_TRUNC)
    }

    fn open(&self, id: SegmentId) -> Result<Arc<dyn Segment>> {
        self.open_with(id, Action::Open, OFlag::empty())
    }

    fn recycle(&self, old: SegmentId, new: SegmentId) -> Result<Arc<dyn Segment>> {
        let (dir, _) = self.dir(old)?;
        let stat = fstatat(&dir, old.name().as_str(), AtFlags::empty())
            .during(Action::Rename, self.location(old))?;
        // A repair that was cut short leaves segments that share their bytes with a copy that it set aside.
        if stat.st_nlink > 1 {
            let segment = self.create(new)?;
            self.delete(old)?;
            return Ok(segment);
        }
        fcntl::renameat(&dir, old.name().as_str(), &dir, new.name().as_str())
            .during(Action::Rename, self.location(old))?;
        self.open(new)
    }

    fn delete(&self, id: SegmentId) -> Result<()> {
        unlinkat(self.dir(id)?.0, id.name().as_str(), UnlinkatFlags::NoRemoveDir)
            .during(Action::Delete, self.location(id))
    }

    fn sync_names(&self, id: SegmentId) -> Result<()> {
        let (dir, path) = self.dir(id)?;
        nix::unistd::fsync(dir).during(Action::Sync, &path)
    }

    fn readings(&self) -> Vec<Reading> {
        self.dirs().iter().map(Dir::reading).collect()
    }

    /// Gives it a second name, in `set-aside/`.
    fn set_aside(&self, id: SegmentId) -> Result<String> {
        let (_, dir) = self.dir(id)?;
        let from = dir.join(id.name());
        let aside = dir.join("set-aside");
        Layout::create_private(&aside)?;
        // An earlier attempt may have linked it already. Another file of that name must stay too.
        let inode = |path: &Path| fs::metadata(path).ok().map(|file| file.ino());
        let mut to = aside.join(id.name());
        let mut copies = 0;
        while to.exists() && inode(&to) != inode(&from) {
            copies += 1;
            to = aside.join(format!("{}.{copies}", id.name()));
        }
        if !to.exists() {
            link_or_copy(&from, &to).during(Action::SetAside, &from)?;
        }
        File::open(&aside).and_then(|dir| dir.sync_all()).during(Action::SetAside, &from)?;
        Ok(text::path(&to))
    }

    fn sector(&self) -> u64 {
        SECTOR
    }

    fn location(&self, id: SegmentId) -> Location {
        let dir = self.dir(id).map(|(_, dir)| dir).unwrap_or_default();
        Location::from(&dir.join(id.name()))
    }

    fn features(&self) -> Result<Features> {
        Ok(self.features.lock().clone())
    }

    fn set_features(&self, features: &Features) -> Result<()> {
        self.check_writable()?;
        let _only_one = self.changing_cookie.lock();
        Cookie::update(&self.store, |cookie| cookie.set_features(features.clone()))?;
        *self.features.lock() = features.clone();
        Ok(())
    }

    fn add_dir(&self, path: &Path) -> Result<()> {
        self.change_dirs(|layout| layout.add_ledger_dir(path))
    }

    fn remove_dir(&self, id: DirId) -> Result<()> {
        self.change_dirs(|layout| layout.remove_ledger_dir(id))
    }

    fn delete_cookie_if_removed(&self, path: &Path) -> Result<bool> {
        Layout::listed(&self.store)?.delete_cookie_of_removed(path)
    }
}
