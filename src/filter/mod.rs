//! Filters of the words in a block's lines, so that a search for a whole word can pass over most blocks.
//!
//! An entry log's filters are a map of it at a smaller scale, in a file of their own: a block's *slot* is
//! where the block is, divided by [`SCALE`]. So they need no table, and never take more than that share.
//!
//! A filter covers the lines that *end* in its block. It says nothing of any other byte.

mod dir;
mod format;
pub mod terms;

use std::ops::Range;

pub use self::dir::{FilterDir, Slot};
pub use self::format::Filter;
use crate::entry_log::Row;

/// With each file's last page, that is still under a tenth.
const SCALE: u64 = 11;

/// The length of the filters for a log of this length.
pub fn scaled(log_bytes: u64) -> u64 {
    log_bytes / SCALE
}

/// `None` for a block that is too small to have a filter.
pub fn slot_of(row: &Row) -> Option<Range<u64>> {
    let slot = scaled(row.at)..scaled(row.end());
    (slot.end - slot.start >= format::SMALLEST_SLOT).then_some(slot)
}
