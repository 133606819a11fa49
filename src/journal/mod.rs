//! The journal: appends and namespace changes in one order, in a ring of preallocated segments.

pub mod format;
mod reader;
mod ring;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use reader::{Found, JournalReader, read_entry};
pub use ring::Ring;
pub use writer::{Batch, Priority, WriteError, Writer};

use crate::ids::Seq;
use crate::medium::Segment;

/// A point between two records, with all that a reader needs to go on from there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub segment: u64,
    pub offset: u64,
    /// That of the next change.
    pub seq: Seq,
    /// Rises with each start of a writer.
    pub run: u32,
}

/// An open segment whose header is durable.
#[derive(Clone)]
pub struct JournalSegment {
    pub header: format::SegmentHeader,
    pub file: Arc<dyn Segment>,
}
