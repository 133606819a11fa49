//! Copies the content of in-place files, straight from STORE. Each is replaced whole, if it may have changed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::catalog::Catalog;
use crate::error::{Action, During, Result};
use crate::ids::Ino;
use crate::medium::{Backing, InPlaceDir};
use crate::sparse;

/// A copy is made under this number, which no inode has.
const DRAFT: Ino = Ino::NONE;
/// Changes that are closer than this can have the same times.
const COARSEST_TIMES: Duration = Duration::from_secs(1);

pub enum InPlaceOutcome {
    Unchanged,
    /// With the bytes that it takes.
    Copied(u64),
    /// STORE has no content for it. The backup may have some from the last time.
    Absent {
        has_old_copy: bool,
    },
}

pub struct InPlaceCopy {
    /// A follower's need not exist.
    store: PathBuf,
    target: InPlaceDir,
}

impl InPlaceCopy {
    pub fn new(store: &Path, backup: &Path) -> Result<InPlaceCopy> {
        Ok(InPlaceCopy { store: store.into(), target: InPlaceDir::of(backup)? })
    }

    pub fn copy(&self, ino: Ino) -> Result<InPlaceOutcome> {
        let old = self.target.path(ino).metadata().ok().map(Backing::from);
        let source = match InPlaceDir::of(&self.store).and_then(|dir| dir.open(ino)) {
            Err(error) if error.is_not_found() => {
                return Ok(InPlaceOutcome::Absent { has_old_copy: old.is_some() });
            }
            source => source?,
        };
        let new = Backing::from(source.metadata().during(Action::Stat, &self.store)?);
        // Programs can set an mtime, as `cp -p` does, but not a ctime.
        let is_later = |old: Backing| old.ctime.since(new.ctime) > COARSEST_TIMES;
        if old.is_some_and(|old| (old.size, old.mtime) == (new.size, new.mtime) && is_later(old)) {
            return Ok(InPlaceOutcome::Unchanged);
        }
        self.target.delete(DRAFT)?;
        if let Err(error) = write_copy(&source, new, &self.target.create(DRAFT)?) {
            self.target.delete(DRAFT)?;
            return Err(error).during(Action::Write, &self.target.path(ino));
        }
        self.target.rename(DRAFT, ino)?;
        Ok(InPlaceOutcome::Copied(new.allocated))
    }

    /// Deletes the copies of the files that `catalog` does not have. It must be durable.
    pub fn delete_others(&self, catalog: &Catalog) -> Result<()> {
        let mut others = self.target.list()?.into_keys().filter(|ino| catalog.inode(*ino).is_none());
        others.try_for_each(|ino| self.target.delete(ino))
    }
}

/// The copy gets the mtime from `before` it began, so that a file that changes meanwhile is copied again next time.
fn write_copy(source: &File, before: Backing, copy: &File) -> io::Result<()> {
    copy.set_len(before.size)?;
    for chunk in sparse::chunks(source, before.size) {
        match chunk {
            Ok((offset, bytes)) => copy.write_all_at(&bytes, offset)?,
            // It has just been truncated.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        }
    }
    copy.set_modified(before.mtime.into())?;
    copy.sync_all()
}
