//! One ledger that a search reads.

use std::ffi::OsStr;
use std::ops::{Range, RangeInclusive};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::cli::bulk::{self, BlockFile, Deleted};
use crate::cli::log::Log;
use crate::fs::stream::protocol::Extent;
use crate::fs::{is_compressed, name_before_rotation, without_compression};
use crate::ids::{EntryId, LedgerId, Time};

/// A ledger, and the device of its mount. Of two lines with the same time, that of the lower key comes first.
pub type Key = (LedgerId, u64);

#[derive(Clone)]
pub struct Source {
    /// The path through which it was found.
    pub log: Arc<Log>,
    pub device: u64,
    pub extent: Extent,
    /// Its path as it is shown: where it is, or where it was last.
    pub name: String,
    pub packing: Packing,
    /// Its path, less what a rotator has added to that.
    pub unrotated: PathBuf,
    pub standing: Standing,
}

/// How a ledger stands to the name that its log has before any rotation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It has only had such names as a rotator gives, so it may be a copy of another.
    OnlyRotated,
    /// It has had that name.
    Former,
    /// It has that name now.
    Current,
}

/// `app.log` for `app.log.2.gz`.
pub fn unrotated(path: &Path) -> PathBuf {
    let Some(name) = path.file_name().map(OsStr::as_bytes) else { return path.into() };
    let origin = name_before_rotation(name);
    path.with_file_name(OsStr::from_bytes(origin.as_deref().unwrap_or(without_compression(name))))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Plain,
    Gzip,
    Zstd,
}

impl Packing {
    /// `None` for a file that is compressed in some other way.
    pub fn of(name: &[u8]) -> Option<Packing> {
        if name.ends_with(b".gz") {
            Some(Packing::Gzip)
        } else if name.ends_with(b".zst") {
            Some(Packing::Zstd)
        } else {
            (!is_compressed(name)).then_some(Packing::Plain)
        }
    }
}

impl Source {
    pub fn key(&self) -> Key {
        (self.extent.id, self.device)
    }

    /// No line's time is outside these. The lines of a compressed file have lost theirs, and get its mtime: a
    /// rotator leaves that at the time of the last line.
    pub fn times(&self) -> RangeInclusive<u64> {
        let Extent { earliest, latest, mtime, .. } = self.extent;
        match self.packing {
            Packing::Plain => earliest.millis()..=latest.millis(),
            Packing::Gzip | Packing::Zstd => mtime.millis()..=mtime.millis(),
        }
    }

    pub fn may_have(&self, times: &RangeInclusive<u64>) -> bool {
        self.times().start() <= times.end() && self.times().end() >= times.start()
    }

    /// The bytes that were written in these times.
    pub fn locate(&self, times: &RangeInclusive<u64>) -> Result<Range<u64>> {
        if times.contains(self.times().start()) && times.contains(self.times().end()) {
            return Ok(0..self.extent.size);
        }
        let [since, until] = [*times.start(), *times.end()].map(Time::from_millis);
        let (bytes, _) = bulk::locate(&self.log, self.extent.id, EntryId(0), since, until)?;
        Ok(bytes.start.min(self.extent.size)..bytes.end.min(self.extent.size))
    }

    pub fn with_present_size(&self) -> Result<Source> {
        // The entries of all times end where the ledger does.
        let (all, _) = bulk::locate(&self.log, self.extent.id, EntryId(0), Time(0), Time(i64::MAX))?;
        Ok(Source { extent: Extent { size: all.end, ..self.extent }, ..self.clone() })
    }

    pub fn open(&self) -> Result<BlockFile> {
        BlockFile::open(&self.log, self.extent.id)
    }

    pub fn is_deleted(&self) -> bool {
        self.open().is_err_and(|error| error.is::<Deleted>())
    }
}
