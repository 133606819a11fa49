//! The locks that keep a second bookiefs out of a store's directories.
//!
//! Every release takes a `flock` on the directory. NFS keeps that to one host, and passes on only the
//! locks of regular files. So there is also a lock on the cookie of each directory that has segments.
//! Those cookies are in every store, so locking creates nothing, and unlike STORE's own they are never
//! replaced while the store is mounted.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::{Layout, Role, cookie};
use crate::error::{Action, During, Error, Result};
use crate::text;

/// The bytes of a cookie that are locked. They lie beyond its end, as a lock on SMB keeps readers out.
/// A supervisor's byte stays locked between workers. A worker has another, as it may outlive its
/// supervisor, or have one of the first release, which locks no cookie.
const STORE_BYTE: Range<i64> = 1 << 30..(1 << 30) + 1;
const SEGMENTS_BYTE: Range<i64> = STORE_BYTE.end..STORE_BYTE.end + 1;
/// The locks of a process that has died go one by one, and those on a server take longest.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// One process at a time may use a directory. The lock ends with the last descriptor that shares it.
pub struct StoreLock {
    /// By directory. These are dropped first, so that whoever has waited for `dir` finds them free.
    cookies: BTreeMap<PathBuf, File>,
    dir: File,
}

#[derive(Debug, thiserror::Error)]
enum InUse {
    #[error("{} is in use by another bookiefs; unmount it first", text::path(.0))]
    OnThisHost(PathBuf),
    #[error("{} is in use by another bookiefs, on this host or another; unmount it first", text::path(.0))]
    OnAnyHost(PathBuf),
}

impl StoreLock {
    /// Keeps out the other processes of this host. Returns `None` if one of them holds the lock.
    pub fn try_take(dir: &Path) -> Result<Option<StoreLock>> {
        let file = File::open(dir).during(Action::Open, dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(StoreLock { cookies: BTreeMap::new(), dir: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::io(Action::Lock, dir, error)),
        }
    }

    pub fn take(dir: &Path) -> Result<StoreLock> {
        StoreLock::try_take(dir)?.ok_or_else(|| Error::unusable(InUse::OnThisHost(dir.into())))
    }

    /// Locks a directory of segments, on every host.
    pub(super) fn take_for_segments(dir: &Path, writing: bool) -> Result<StoreLock> {
        let mut lock = StoreLock::take(dir)?;
        lock.cookies.extend(lock_cookie(dir, SEGMENTS_BYTE, writing)?.map(|cookie| (dir.into(), cookie)));
        Ok(lock)
    }

    /// Makes STORE's lock hold on every host. Hosts that are not `writing` do not keep each other out.
    pub fn extend_to_other_hosts(&mut self, layout: &Layout, writing: bool) -> Result<()> {
        for (_, dir) in layout.dirs().filter(|(role, _)| *role != Role::Index) {
            // Asking for both bytes finds a worker that is alone on its host before anything is changed.
            if let Some(cookie) = lock_cookie(&dir, STORE_BYTE.start..SEGMENTS_BYTE.end, writing)? {
                set_lock(&cookie, libc::F_UNLCK, &SEGMENTS_BYTE).during(Action::Lock, &dir)?;
                self.cookies.insert(dir, cookie);
            }
        }
        Ok(())
    }

    /// Has it cover just `dirs`, which a worker has locked already for writing. Letting go of a directory that has
    /// been removed is what allows its disk to be unmounted.
    pub fn cover(&mut self, dirs: Vec<PathBuf>) -> Result<()> {
        self.cookies.retain(|dir, _| dirs.contains(dir));
        for dir in dirs {
            if !self.cookies.contains_key(&dir)
                && let Some(cookie) = lock_cookie(&dir, STORE_BYTE, true)?
            {
                self.cookies.insert(dir, cookie);
            }
        }
        Ok(())
    }
}

impl AsFd for StoreLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

/// Returns `None` if there is no cookie, or its filesystem has no locks.
fn lock_cookie(dir: &Path, bytes: Range<i64>, writing: bool) -> Result<Option<File>> {
    let path = dir.join(cookie::NAME);
    let cookie = match File::options().read(true).write(writing).open(&path).during(Action::Open, &path) {
        Ok(cookie) => cookie,
        // A repair must be able to write it anew.
        Err(error) if error.is_not_found() || error.is_damage() => return Ok(None),
        // An exclusive lock needs write access. If the segments lack that too, they will say so.
        Err(_) if writing => return lock_cookie(dir, bytes, false),
        Err(error) => return Err(error),
    };
    let kind = if writing { libc::F_WRLCK } else { libc::F_RDLCK };
    let started = Instant::now();
    loop {
        match set_lock(&cookie, kind, &bytes) {
            Ok(()) => return Ok(Some(cookie)),
            Err(Errno::EAGAIN | Errno::EACCES) if started.elapsed() < RELEASE_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(Errno::EAGAIN | Errno::EACCES) => return Err(Error::unusable(InUse::OnAnyHost(dir.into()))),
            Err(errno @ (Errno::ENOLCK | Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EINVAL)) => {
                let error = Error::io(Action::Lock, &path, errno);
                log::warn!("{error}; use this store from one host only, or turn its filesystem's locks on");
                return Ok(None);
            }
            Err(errno) => return Err(Error::io(Action::Lock, &path, errno)),
        }
    }
}

/// The lock belongs to the open file, so it survives a fork, and the closing of other descriptors.
fn set_lock(file: &File, kind: libc::c_int, bytes: &Range<i64>) -> nix::Result<()> {
    let lock = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: bytes.start,
        l_len: bytes.end - bytes.start,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).map(drop)
}
