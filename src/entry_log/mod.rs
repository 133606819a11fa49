//! Entry logs: compressed blocks of entries, from all ledgers, in batches that each end in a table.

mod block;
pub mod format;
mod reader;
mod writer;

pub use block::{BLOCK_SIZE, Block, Entry, EntryEnd, Span};
pub use format::{Codec, Row};
pub use reader::LogReader;
pub use writer::Writer;

use crate::ids::LogId;
use crate::medium::{DirId, Kind, SegmentId};

pub fn segment_id(log: LogId, dir: DirId) -> SegmentId {
    SegmentId { kind: Kind::EntryLog, number: log.0, dir }
}
/// About what a block's row takes in a table.
pub const ROW_BYTES: u32 = 32;
