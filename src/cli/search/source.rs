//! One ledger that a search reads.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use anyhow::Result;

use crate::cli::bulk::{self, BlockFile};
use crate::cli::log::Log;
use crate::fs::is_compressed;
use crate::fs::stream::protocol::Extent;
use crate::ids::{EntryId, LedgerId, Time};

/// A ledger, and the device of its mount. Of two lines with the same time, that of the lower key comes first.
pub type Key = (LedgerId, u64);

pub struct Source {
    /// The path through which it was found.
    pub log: Arc<Log>,
    pub device: u64,
    pub extent: Extent,
    /// Its path as it is shown: where it is, or where it was last.
    pub name: String,
    pub packing: Packing,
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

    pub fn open(&self) -> Result<BlockFile> {
        BlockFile::open(&self.log, self.extent.id)
    }
}
