//! A segment that is a local file.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{self, FallocateFlags, PosixFadviseAdvice};

use super::{Advice, Segment};
use crate::error::{Action, During, Location, Result};
use crate::sys;

/// The page cache writes whole pages, whatever the device's own sector is.
pub const SECTOR: u64 = 4096;

pub struct LocalSegment {
    pub file: File,
    pub location: Location,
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
