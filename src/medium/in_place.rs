//! `STORE/in-place/`: a plain file for each in-place file that has been written, named by its inode's number.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{Reading, Role};
use crate::error::{Action, During, Result};
use crate::ids::{Ino, Time};

pub(super) const NAME: &str = "in-place";

pub struct InPlaceDir {
    /// Files are reached through this, so that none lands in whatever takes over STORE's path.
    store: File,
    path: PathBuf,
}

/// What `stat` says of a backing file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backing {
    pub size: u64,
    pub allocated: u64,
    pub mtime: Time,
    pub ctime: Time,
}

impl From<Metadata> for Backing {
    fn from(file: Metadata) -> Backing {
        Backing {
            size: file.len(),
            allocated: file.blocks() * 512,
            mtime: Time::from_parts(file.mtime(), file.mtime_nsec()),
            ctime: Time::from_parts(file.ctime(), file.ctime_nsec()),
        }
    }
}

impl InPlaceDir {
    pub fn of(store: &Path) -> Result<InPlaceDir> {
        Ok(InPlaceDir { store: File::open(store).during(Action::Open, store)?, path: store.join(NAME) })
    }

    pub fn path(&self, ino: Ino) -> PathBuf {
        self.path.join(ino.to_string())
    }

    pub fn list(&self) -> Result<BTreeMap<Ino, Backing>> {
        let mut files = BTreeMap::new();
        if !self.path.exists() {
            return Ok(files);
        }
        for entry in self.path.read_dir().during(Action::List, &self.path)? {
            let entry = entry.during(Action::List, &self.path)?;
            let metadata = entry.metadata().during(Action::Stat, &entry.path())?;
            if let Some(number) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && metadata.is_file()
            {
                files.insert(Ino(number), metadata.into());
            }
        }
        Ok(files)
    }

    pub fn open(&self, ino: Ino) -> Result<File> {
        self.open_with(ino, OFlag::O_RDONLY)
    }

    pub fn open_for_writing(&self, ino: Ino) -> Result<File> {
        self.open_with(ino, OFlag::O_RDWR)
    }

    /// Its name is durable on return.
    pub fn create(&self, ino: Ino) -> Result<File> {
        self.make_dir()?;
        let file = self.open_with(ino, OFlag::O_RDWR | OFlag::O_CREAT)?;
        self.sync_names()?;
        Ok(file)
    }

    /// Gives the file of `from` to `to`, in place of any that it had. That is durable on return.
    pub fn rename(&self, from: Ino, to: Ino) -> Result<()> {
        let [old, new] = [from, to].map(|ino| format!("{NAME}/{ino}"));
        renameat(&self.store, &old[..], &self.store, &new[..]).during(Action::Rename, &self.path(from))?;
        self.sync_names()
    }

    fn make_dir(&self) -> Result<()> {
        match mkdirat(&self.store, NAME, Mode::S_IRWXU) {
            Ok(()) => self.store.sync_all().during(Action::Sync, &self.path),
            Err(Errno::EEXIST) => Ok(()),
            Err(errno) => Err(errno).during(Action::Create, &self.path),
        }
    }

    fn sync_names(&self) -> Result<()> {
        let dir = openat(&self.store, NAME, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
        dir.and_then(nix::unistd::fsync).during(Action::Sync, &self.path)
    }

    fn open_with(&self, ino: Ino, flags: OFlag) -> Result<File> {
        let flags = flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW;
        let file = openat(&self.store, &format!("{NAME}/{ino}")[..], flags, Mode::S_IRUSR | Mode::S_IWUSR);
        file.map(File::from).during(Action::Open, &self.path(ino))
    }

    pub fn delete(&self, ino: Ino) -> Result<()> {
        match unlinkat(&self.store, &format!("{NAME}/{ino}")[..], UnlinkatFlags::NoRemoveDir) {
            Err(Errno::ENOENT) => Ok(()),
            outcome => outcome.during(Action::Delete, &self.path(ino)),
        }
    }

    pub fn sync_all(&self) -> Result<()> {
        nix::unistd::syncfs(&self.store).during(Action::Sync, &self.path)
    }

    /// Of STORE's device.
    pub fn reading(&self) -> Result<Reading> {
        let mut reading = Reading::new(Role::Ledger, self.path.clone());
        reading.set_usage(&nix::sys::statvfs::fstatvfs(&self.store).during(Action::Stat, &self.path)?);
        Ok(reading)
    }
}
