//! The bytes of a catalog segment: frames of changes. `docs/format.md` has the layout.

use std::io::IoSlice;

use crate::error::Result;
use crate::medium::{Segment, checksum, checksums_match, u32_at};

const MAGIC: &[u8; 4] = b"\xb0CAT";
const HEADER: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    /// A part of the snapshot. The first edit shows that the snapshot is complete.
    Snapshot = 1,
    Edit = 2,
}

pub struct Frame {
    pub kind: FrameKind,
    pub changes: Vec<u8>,
    /// Where the next frame starts.
    pub end: u64,
}

/// Reads and writes the frames of one segment.
pub struct Frames<'a> {
    pub file: &'a dyn Segment,
    pub number: u64,
    /// The salt of the segment, which its first frame tells.
    pub salt: u32,
    pub sector: u64,
}

impl Frames<'_> {
    /// The salt that the frame at `at` claims.
    pub fn salt_of(file: &dyn Segment, at: u64) -> Result<u32> {
        let mut header = [0; HEADER];
        file.read_at(at, &mut header)?;
        Ok(u32_at(&header, 8).unwrap_or_default())
    }

    /// Returns where the next frame starts: on a new sector, as this one is about to be synced.
    pub fn write(&self, at: u64, kind: FrameKind, changes: &[u8]) -> Result<u64> {
        let fields = [self.salt, changes.len() as u32, kind as u32].map(u32::to_le_bytes);
        let crc = checksum(self.number as u32, &[fields.as_flattened(), changes]).to_le_bytes();
        self.file.append_at(at, &[MAGIC, &crc, fields.as_flattened(), changes].map(IoSlice::new))?;
        Ok(self.after(at, changes.len()))
    }

    /// `None` if no intact frame of this segment starts at `at`.
    pub fn read(&self, at: u64) -> Result<Option<Frame>> {
        let mut header = [0; HEADER];
        self.file.read_at(at, &mut header)?;
        let [crc, salt, len, kind] = [4, 8, 12, 16].map(|at| u32_at(&header, at).unwrap_or_default());
        let start = at + HEADER as u64;
        if !header.starts_with(MAGIC) || salt != self.salt || start + u64::from(len) > self.file.size()? {
            return Ok(None);
        }
        let changes = self.file.read(start, len.into())?;
        if !checksums_match(crc, checksum(self.number as u32, &[&header[8..], &changes])) {
            return Ok(None);
        }
        let kind = [FrameKind::Snapshot, FrameKind::Edit].into_iter().find(|known| *known as u32 == kind);
        Ok(kind.map(|kind| Frame { kind, end: self.after(at, changes.len()), changes }))
    }

    /// Where the first intact frame after `at` starts.
    pub fn find_after(&self, at: u64) -> Result<Option<u64>> {
        for at in (at + self.sector..self.file.size()?).step_by(self.sector as usize) {
            if self.read(at)?.is_some() {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    pub fn after(&self, at: u64, changes: usize) -> u64 {
        (at + (HEADER + changes) as u64).next_multiple_of(self.sector)
    }
}
