//! One of a local store's directories, while the store is open.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use super::{DirId, Fault, Layout, Reading, Role, StoreLock, cookie, pool};
use crate::error::Result;

#[derive(Clone)]
pub struct Dir {
    pub role: Role,
    pub id: DirId,
    pub path: PathBuf,
    /// Segments are reached through this, so that nothing lands in whatever takes over `path`.
    /// Absent for the index, whose files are sled's, and for a directory that a check finds missing.
    pub handle: Option<Arc<StoreLock>>,
    /// Equal for directories that share their free space.
    pool: u64,
    /// The device and inode that its cookie had when it was opened.
    cookie: Option<(u64, u64)>,
}

fn cookie_identity(dir: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(dir.join(cookie::NAME)).map(|cookie| (cookie.dev(), cookie.ino()))
}

impl Dir {
    /// The directories of `layout`. Those that are `open` already stay so.
    pub fn open_all(layout: &Layout, writable: bool, open: &[Dir]) -> Result<Vec<Dir>> {
        let listed: Vec<_> = layout.numbered_dirs().collect();
        let pools = pool::number_pools(&listed.iter().map(|(.., path)| path.as_path()).collect::<Vec<_>>());
        let mut dirs = Vec::new();
        for ((role, id, path), pool) in listed.into_iter().zip(pools) {
            if let Some(dir) = open.iter().find(|dir| (dir.role, dir.id) == (role, id)) {
                dirs.push(Dir { pool, ..dir.clone() });
                continue;
            }
            // A copy of STORE names the same outside directories, so each has a lock of its own.
            let has_segments = role != Role::Index && (writable || path.exists());
            let handle = has_segments.then(|| StoreLock::take_for_segments(&path, writable)).transpose()?;
            dirs.push(Dir {
                role,
                id,
                handle: handle.map(Arc::new),
                pool,
                cookie: cookie_identity(&path).ok(),
                path,
            });
        }
        Ok(dirs)
    }

    pub fn reading(&self) -> Reading {
        let mut reading =
            Reading { id: self.id, device: self.pool, ..Reading::new(self.role, self.path.clone()) };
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
