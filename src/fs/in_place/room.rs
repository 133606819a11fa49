//! How much of a disk a change to a backing file can take. What has blocks already must need none, or a
//! program that has allocated ahead would lose the pages of its mapping to a full quota.

use std::fs::File;
use std::ops::Range;

use nix::unistd::{Whence, lseek};

use crate::medium::Backing;
use crate::sys;

const BLOCK: u64 = 4096;

/// The most that filling `range` can add to what the file takes.
pub(super) fn room_needed(file: &File, backing: Backing, range: &Range<u64>) -> u64 {
    if range.is_empty() {
        return 0;
    }
    let blocks = range.start / BLOCK * BLOCK..range.end.next_multiple_of(BLOCK);
    without_extents(file, blocks.clone()).unwrap_or_else(|_| from_first_hole(file, backing, blocks))
}

fn without_extents(file: &File, mut rest: Range<u64>) -> nix::Result<u64> {
    let mut bytes = 0;
    while !rest.is_empty()
        && let Some(extent) = sys::first_extent(file, rest.clone())?
        && extent.end > rest.start
    {
        bytes += extent.start.saturating_sub(rest.start);
        rest.start = extent.end;
    }
    Ok(bytes + rest.end.saturating_sub(rest.start))
}

/// For a filesystem that lists no extents, such as tmpfs or NFS.
fn from_first_hole(file: &File, backing: Backing, blocks: Range<u64>) -> u64 {
    // `SEEK_HOLE` takes what is allocated and not yet written for a hole, so it is asked only of a sparse file.
    let first_hole = if backing.allocated == backing.size.next_multiple_of(BLOCK) {
        backing.allocated
    } else {
        lseek(file, blocks.start as i64, Whence::SeekHole).map_or(0, |hole| hole as u64)
    };
    blocks.end.saturating_sub(blocks.start.max(first_hole.next_multiple_of(BLOCK)))
}
