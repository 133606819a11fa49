//! The lock that keeps a second bookiefs out of a store's directory.

use std::fs::{File, TryLockError};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use crate::error::{Action, During, Error, Result};
use crate::text;

/// One process at a time may change a store. The lock ends with the last descriptor that shares it.
pub struct StoreLock(File);

#[derive(Debug, thiserror::Error)]
#[error("{} is in use by another bookiefs; unmount it first", text::path(.0))]
struct InUse(PathBuf);

impl StoreLock {
    /// Returns `None` if another process holds the lock.
    pub fn try_take(dir: &Path) -> Result<Option<StoreLock>> {
        let file = File::open(dir).during(Action::Open, dir)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(StoreLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(Error::io(Action::Lock, dir, error)),
        }
    }

    pub fn take(dir: &Path) -> Result<StoreLock> {
        StoreLock::try_take(dir)?.ok_or_else(|| Error::unusable(InUse(dir.into())))
    }
}

impl AsFd for StoreLock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
