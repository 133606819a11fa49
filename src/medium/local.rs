//! Segments as files in local directories.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{self, AtFlags, FallocateFlags, OFlag, PosixFadviseAdvice};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::Mutex;

use super::cookie::Cookie;
use super::{
    Advice, DirId, Fault, Kind, Layout, Medium, Reading, Role, Segment, SegmentId, StoreLock, cookie, pool,
};
use crate::error::{Action, During, Error, Location, Result};
use crate::format::Features;
use crate::{sys, text};

/// The page cache writes whole pages, whatever the device's own sector is.
const SECTOR: u64 = 4096;

pub struct Local {
    store: PathBuf,
    identity: uuid::Uuid,
    dirs: Vec<Dir>,
    writable: bool,
    /// As STORE's cookie lists them. STORE's lock keeps any other process from changing that.
    features: Mutex<Features>,
}

struct Dir {
    role: Role,
    path: PathBuf,
    /// Segments are reached through this, so that nothing lands in whatever takes over `path`.
    /// Absent for the index, whose files are sled's, and for a directory that a check finds missing.
    handle: Option<StoreLock>,
    /// Equal for directories that share their free space.
    pool: u64,
    /// The device and inode that its cookie had when the store was opened.
    cookie: Option<(u64, u64)>,
}

impl Local {
    pub fn new(layout: &Layout, writable: bool) -> Result<Local> {
        let dirs: Vec<_> = layout.dirs().collect();
        let pools = pool::number_pools(&dirs.iter().map(|(_, path)| path.as_path()).collect::<Vec<_>>());
        let dirs =
            dirs.into_iter().zip(pools).map(|((role, path), pool)| Dir::open(role, path, pool, writable));
        Ok(Local {
            store: layout.store().to_owned(),
            identity: layout.journal_id(),
            dirs: dirs.collect::<Result<_>>()?,
            writable,
            features: Mutex::new(layout.features().clone()),
        })
    }

    fn dir(&self, id: SegmentId) -> Result<(&StoreLock, &Path)> {
        let role = if id.kind == Kind::Journal { Role::Journal } else { Role::Ledger };
        let dir = self.dirs.iter().filter(|dir| dir.role == role).nth(id.dir.0.into());
        let found = dir.and_then(|dir| Some((dir.handle.as_ref()?, dir.path.as_path())));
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
}

pub fn write_all_at(file: &File, mut offset: u64, parts: &[IoSlice]) -> io::Result<()> {
    let mut written = match nix::sys::uio::pwritev(file, parts, offset as i64) {
        Err(Errno::EINTR) => 0,
        other => other?,
    };
    // After a short write, the rest goes part by part.
    for part in parts {
        let done = written.min(part.len());
        file.write_all_at(&part[done..], offset + done as u64)?;
        written -= done;
        offset += part.len() as u64;
    }
    Ok(())
}

fn cookie_identity(dir: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(dir.join(cookie::NAME)).map(|cookie| (cookie.dev(), cookie.ino()))
}

/// Gives `file` the second name `link`, or a copy there if its filesystem has no hard links.
fn link_or_copy(file: &Path, link: &Path) -> io::Result<()> {
    fs::hard_link(file, link).or_else(|_| fs::copy(file, link).map(drop))
}

impl Dir {
    fn open(role: Role, path: PathBuf, pool: u64, writable: bool) -> Result<Dir> {
        // A copy of STORE names the same outside directories, so each has a lock of its own.
        let has_segments = role != Role::Index && (writable || path.exists());
        let handle = if has_segments { Some(StoreLock::take_for_segments(&path, writable)?) } else { None };
        Ok(Dir { role, handle, pool, cookie: cookie_identity(&path).ok(), path })
    }

    fn reading(&self) -> Reading {
        let mut reading = Reading { device: self.pool, ..Reading::new(self.role, self.path.clone()) };
        if let Err(fault) = self.measure(&mut reading) {
            reading.fault = Some(Arc::new(fault));
        }
        reading
    }

    fn measure(&self, reading: &mut Reading) -> Result<(), Fault> {
        // An index directory that could not be made, on a full or read-only disk, is not missed.
        let mut path = self.path.as_path();
        match self.cookie {
            Some(cookie) if cookie_identity(path).map_err(Fault::Unreadable)? != cookie => {
                return Err(Fault::CookieReplaced);
            }
            Some(_) => {}
            None => path = path.ancestors().find(|path| path.exists()).unwrap_or(path),
        }
        let stats = nix::sys::statvfs::statvfs(path).map_err(|errno| Fault::Unreadable(errno.into()))?;
        reading.set_usage(&stats);
        Ok(())
    }
}

impl Medium for Local {
    fn identity(&self) -> uuid::Uuid {
        self.identity
    }

    fn list(&self) -> Result<Vec<SegmentId>> {
        let mut ids = Vec::new();
        for (position, dir) in self.dirs.iter().enumerate().filter(|(_, dir)| dir.handle.is_some()) {
            let is_journal = dir.role == Role::Journal;
            let dir_id = DirId(if is_journal { 0 } else { position as u16 });
            for entry in fs::read_dir(&dir.path).during(Action::List, &dir.path)? {
                let name = entry.during(Action::List, &dir.path)?.file_name();
                let id = name.to_str().and_then(|name| SegmentId::parse(name, dir_id));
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
        let stat =
            fstatat(dir, old.name().as_str(), AtFlags::empty()).during(Action::Rename, self.location(old))?;
        // A repair that was cut short leaves segments that share their bytes with a copy that it set aside.
        if stat.st_nlink > 1 {
            let segment = self.create(new)?;
            self.delete(old)?;
            return Ok(segment);
        }
        fcntl::renameat(dir, old.name().as_str(), dir, new.name().as_str())
            .during(Action::Rename, self.location(old))?;
        self.open(new)
    }

    fn delete(&self, id: SegmentId) -> Result<()> {
        unlinkat(self.dir(id)?.0, id.name().as_str(), UnlinkatFlags::NoRemoveDir)
            .during(Action::Delete, self.location(id))
    }

    fn sync_names(&self, id: SegmentId) -> Result<()> {
        let (dir, path) = self.dir(id)?;
        nix::unistd::fsync(dir).during(Action::Sync, path)
    }

    fn readings(&self) -> Vec<Reading> {
        self.dirs.iter().map(Dir::reading).collect()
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
        let dir = self.dir(id).map_or(Path::new(""), |(_, dir)| dir);
        Location::from(&dir.join(id.name()))
    }

    fn features(&self) -> Result<Features> {
        let features = self.features.lock().clone();
        // The process that listed them may have died between its rename and its sync.
        if self.writable && !features.is_empty() {
            Cookie::sync(&self.store)?;
        }
        Ok(features)
    }

    fn set_features(&self, features: &Features) -> Result<()> {
        if !self.writable {
            return Err(Error::io(Action::Write, &self.store.join(cookie::NAME), Errno::EROFS));
        }
        let mut listed = self.features.lock();
        Cookie::update(&self.store, |cookie| cookie.set_features(features.clone()))?;
        *listed = features.clone();
        Ok(())
    }
}

struct LocalSegment {
    file: File,
    location: Location,
}

impl LocalSegment {
    fn fill_with_zeros(&self, size: u64) -> Result<()> {
        // Page by page: larger writes leave large folios behind, which make each small append slower.
        for offset in (self.size()?..size).step_by(SECTOR as usize) {
            let zeros = &[0; SECTOR as usize][..(size - offset).min(SECTOR) as usize];
            self.file.write_all_at(zeros, offset).during(Action::Allocate, &self.location)?;
        }
        Ok(())
    }
}

impl Segment for LocalSegment {
    fn location(&self) -> &Location {
        &self.location
    }

    fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().during(Action::Stat, &self.location)?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => filled += read.during(Action::Read, &self.location)?,
            }
        }
        Ok(filled)
    }

    fn append_at(&self, offset: u64, parts: &[IoSlice]) -> Result<()> {
        write_all_at(&self.file, offset, parts).during(Action::Write, &self.location)
    }

    fn allocate(&self, size: u64) -> Result<()> {
        let present = self.size()?;
        if present >= size {
            return Ok(());
        }
        match fcntl::fallocate(&self.file, FallocateFlags::empty(), present as i64, (size - present) as i64) {
            Err(Errno::EOPNOTSUPP | Errno::EINTR) => self.fill_with_zeros(size),
            other => other.during(Action::Allocate, &self.location),
        }
    }

    /// Writes zeros, as the first write to merely allocated space costs its sync a metadata update.
    fn prepare(&self, size: u64) -> Result<()> {
        self.fill_with_zeros(size)
    }

    fn cut(&self, size: u64) -> Result<()> {
        self.file.set_len(size).during(Action::Truncate, &self.location)
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_data().during(Action::Sync, &self.location)
    }

    fn advise(&self, advice: Advice, offset: u64, len: u64) {
        let advice = match advice {
            Advice::WillRead => PosixFadviseAdvice::POSIX_FADV_WILLNEED,
            Advice::Uncache => PosixFadviseAdvice::POSIX_FADV_DONTNEED,
            Advice::WillSync => return sys::start_writeback(&self.file, offset, len),
        };
        // A hint that is not taken changes nothing.
        let _ = fcntl::posix_fadvise(&self.file, offset as i64, len as i64, advice);
    }
}
