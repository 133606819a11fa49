//! The plain directory: what it holds, reading that, and deleting it.
//!
//! All is reached through one descriptor, so it works beneath a mount. No symbolic link is followed and no
//! mount is entered, since other users may be changing the tree while root walks it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags,
    StatxTimestamp,
};
use rustix::io::Errno;

use crate::catalog::{Body, Xattr};
use crate::fs::{BOOKIE_DIR, Rewritten};
use crate::ids::Time;
use crate::text;

/// The device's two numbers, and the inode's.
pub type Identity = (u32, u32, u64);

pub struct Originals {
    root: File,
    /// For messages.
    pub(super) directory: PathBuf,
    /// By their paths below the root, whose own is empty. So a directory comes before all that is in it.
    pub(super) files: BTreeMap<PathBuf, Original>,
}

#[derive(Debug)]
pub(super) struct Original {
    pub identity: Identity,
    /// Absent for a regular file.
    pub body: Option<Body>,
    pub size: u64,
    pub allocated: u64,
    pub links: u32,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub birth: Time,
    pub atime: Time,
    pub mtime: Time,
    ctime: Time,
    pub xattrs: Vec<Xattr>,
    /// It has `chattr +i` or `+a`.
    pub is_locked: bool,
}

impl Original {
    pub fn is_dir(&self) -> bool {
        self.body == Some(Body::Directory)
    }

    /// What a copy has to read, or about that.
    pub fn data_bytes(&self) -> u64 {
        if self.body.is_none() { self.size.min(self.allocated) } else { 0 }
    }
}

pub(super) fn identity(stat: &Statx) -> Identity {
    (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino)
}

/// A path that leads to the very inode that is open, whatever its kind, and whatever is mounted on it.
pub(super) fn path_of(open: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_fd().as_raw_fd()).into()
}

/// Whether the error means only that a program has removed, replaced or shortened the file since the scan.
pub(super) fn has_changed(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::UnexpectedEof)
}

/// Moves `name` to the first free one of `wanted`, `wanted.2` and so on, and returns that.
pub(super) fn move_to_free_name(from: &File, name: &OsStr, to: &File, wanted: &OsStr) -> io::Result<PathBuf> {
    let mut free = PathBuf::from(wanted);
    let mut number = 1;
    loop {
        match rustix::fs::renameat_with(from, name, to, &free, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => number += 1,
            outcome => return Ok(outcome.map(|()| free)?),
        }
        free = Path::new(wanted).with_added_extension(number.to_string());
    }
}

impl Originals {
    /// `directory` must not be covered yet.
    pub fn scan(directory: &Path) -> Result<Originals> {
        let root = File::open(directory).with_context(|| format!("cannot open {}", text::path(directory)))?;
        let mut originals = Originals { root, directory: directory.into(), files: BTreeMap::new() };
        originals.refresh()?;
        Ok(originals)
    }

    pub(super) fn refresh(&mut self) -> Result<()> {
        self.files.clear();
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            match self.look_at(&path) {
                Ok((original, names)) => {
                    // An empty one belongs to the filesystem.
                    if path != Path::new("lost+found") || !original.is_dir() || !names.is_empty() {
                        pending.extend(names.iter().map(|name| path.join(name)));
                        self.files.insert(path, original);
                    }
                }
                Err(error) if has_changed(&error) && !self.files.is_empty() => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", self.show(&path))),
            }
        }
        Ok(())
    }

    /// Scans again, and returns a path at which something has changed since the last scan, if there is one.
    pub(super) fn find_change(&mut self) -> Result<Option<PathBuf>> {
        let before = std::mem::take(&mut self.files);
        self.refresh()?;
        // A name that comes or goes changes its directory's ctime.
        let version = |file: &Original| (file.identity, file.size, file.ctime);
        let changed =
            self.files.iter().rfind(|(path, now)| before.get(*path).map(version) != Some(version(now)));
        Ok(changed.map(|(path, _)| path.clone()))
    }

    /// With the names in it, for a directory.
    fn look_at(&self, path: &Path) -> io::Result<(Original, Vec<PathBuf>)> {
        let inode = self.reach(path)?;
        let stat = rustix::fs::statx(&inode, "", AtFlags::EMPTY_PATH, StatxFlags::ALL)?;
        let device = rustix::fs::makedev(stat.stx_rdev_major, stat.stx_rdev_minor) as u32;
        let mut names = Vec::new();
        let body = match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::RegularFile | FileType::Unknown => None,
            FileType::Directory => {
                for entry in path_of(&inode).read_dir()? {
                    names.push(entry?.file_name().into());
                }
                Some(Body::Directory)
            }
            FileType::Symlink => {
                Some(Body::Symlink(rustix::fs::readlinkat(&inode, "", [])?.as_bytes().into()))
            }
            FileType::Fifo => Some(Body::Fifo),
            FileType::Socket => Some(Body::Socket),
            FileType::CharacterDevice => Some(Body::CharDevice(device)),
            FileType::BlockDevice => Some(Body::BlockDevice(device)),
        };
        let time = |time: StatxTimestamp| Time::from_parts(time.tv_sec, time.tv_nsec.into());
        let has_birth = StatxFlags::from_bits_retain(stat.stx_mask).contains(StatxFlags::BTIME);
        let original = Original {
            identity: identity(&stat),
            body,
            size: stat.stx_size,
            allocated: stat.stx_blocks * 512,
            links: stat.stx_nlink,
            mode: stat.stx_mode & 0o7777,
            uid: stat.stx_uid,
            gid: stat.stx_gid,
            birth: time(if has_birth { stat.stx_btime } else { stat.stx_mtime }),
            atime: time(stat.stx_atime),
            mtime: time(stat.stx_mtime),
            ctime: time(stat.stx_ctime),
            xattrs: read_xattrs(&path_of(&inode))?,
            is_locked: stat.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND),
        };
        Ok((original, names))
    }

    /// Finds the inode, and does not open it: opening a FIFO or a device has effects.
    pub(super) fn reach(&self, path: &Path) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Ok(rustix::fs::openat2(&self.root, path, flags, Mode::empty(), resolve)?)
    }

    /// Opens the regular file that the scan found at `path`.
    pub(super) fn open(&self, path: &Path) -> io::Result<File> {
        let inode = self.reach(path)?;
        let stat = rustix::fs::statx(&inode, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::INO)?;
        let is_regular = FileType::from_raw_mode(stat.stx_mode.into()).is_file();
        if !is_regular || identity(&stat) != self.files[path].identity {
            return Err(ErrorKind::NotFound.into());
        }
        File::open(path_of(&inode))
    }

    /// As their first bytes show, whatever they are called.
    pub(super) fn sqlite_databases(&self) -> impl Iterator<Item = &Path> {
        let is_database = |path: &&Path| {
            let mut start = [0; 16];
            let read = self.open(path).and_then(|file| file.read_exact_at(&mut start, 0));
            read.is_ok() && Rewritten::starting_with(&start) == Some(Rewritten::Sqlite)
        };
        self.files.keys().map(PathBuf::as_path).filter(is_database)
    }

    pub fn has_reserved_name(&self) -> bool {
        self.files.contains_key(Path::new(OsStr::from_bytes(BOOKIE_DIR)))
    }

    /// Renames `.bookie`, such as an undo leaves, since that name is the mount's own.
    pub fn free_reserved_name(&mut self) -> Result<()> {
        if self.has_reserved_name() {
            move_to_free_name(&self.root, OsStr::from_bytes(BOOKIE_DIR), &self.root, ".bookie.old".as_ref())
                .with_context(|| format!("cannot rename {}", self.show(".bookie".as_ref())))?;
            self.refresh()?;
        }
        Ok(())
    }

    /// A directory that `may_go` stays all the same if it is not empty by then.
    pub(super) fn delete(&self, may_go: impl Fn(&Path, &Original) -> bool) -> Result<()> {
        for (path, file) in self.files.iter().rev() {
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { continue };
            if !may_go(path, file) {
                continue;
            }
            let flags = if file.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            match self.reach(parent).and_then(|dir| Ok(rustix::fs::unlinkat(dir, name, flags)?)) {
                Err(error) if has_changed(&error) || error.kind() == ErrorKind::DirectoryNotEmpty => {}
                outcome => outcome.with_context(|| format!("cannot delete {}", self.show(path)))?,
            }
        }
        // An original that came back after a power cut could no longer be told from a new file.
        Ok(nix::unistd::syncfs(&self.root)?)
    }

    pub(super) fn root(&self) -> &File {
        &self.root
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.len() == 1
    }

    /// How many names it holds that are no directories, and their data.
    pub fn totals(&self) -> (usize, u64) {
        let by_inode: BTreeMap<_, _> =
            self.files.values().map(|file| (file.identity, file.data_bytes())).collect();
        (self.files.values().filter(|file| !file.is_dir()).count(), by_inode.values().sum())
    }

    /// The files that have another name somewhere else, which will go on showing the original.
    pub fn linked_from_outside(&self) -> Vec<String> {
        let mut names = BTreeMap::<Identity, Vec<&Path>>::new();
        for (path, file) in self.files.iter().filter(|(_, file)| !file.is_dir() && file.links > 1) {
            names.entry(file.identity).or_default().push(path);
        }
        let lacking = names.values().filter(|paths| paths.len() < self.files[paths[0]].links as usize);
        lacking.map(|paths| self.show(paths[0])).collect()
    }

    pub(super) fn show(&self, path: &Path) -> String {
        text::path(&self.directory.join(path))
    }
}

/// In order of their names.
fn read_xattrs(path: &Path) -> io::Result<Vec<Xattr>> {
    let names = match xattr::list_deref(path) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(Vec::new()),
        names => names?,
    };
    let mut xattrs = Vec::new();
    for name in names {
        xattrs.extend(xattr::get_deref(path, &name)?.map(|value| (name.as_bytes().into(), value.into())));
    }
    xattrs.sort();
    Ok(xattrs)
}
