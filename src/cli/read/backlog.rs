//! The blocks of a ledger that a reader is far behind in.

use std::sync::Arc;

use super::Args;
use crate::cli::bulk::{self, BlockFile, Content, ReadAhead, pool};
use crate::cli::log::Log;
use crate::entry_log::Block;
use crate::fs::stream::protocol::Plan;
use crate::ids::{EntryId, LedgerId, Time};
use crate::text::KIB;

/// Less than this is read as quickly through the ioctl.
pub const WORTH_THREADS: u64 = 256 * KIB;

/// It ends at any trouble, and says nothing of it: the ioctl will meet the same, and knows how to report it.
pub struct Backlog {
    reader: ReadAhead<Block>,
    piece: std::vec::IntoIter<Content<Block>>,
    pub first_unconfirmed: EntryId,
}

impl Backlog {
    /// `None` if it is small, or cannot be had in bulk, as when the file has been deleted.
    pub fn find(args: &Args, ledger: LedgerId, from: EntryId) -> Option<Backlog> {
        let log = Arc::new(Log::open(args.file()).ok()?);
        let until = args.until.unwrap_or(Time(i64::MAX));
        let (bytes, first_unconfirmed) = bulk::locate(&log, ledger, from, Time(0), until).ok()?;
        if bytes.end - bytes.start < WORTH_THREADS {
            return None;
        }
        let file = BlockFile::open(&log, ledger).ok()?;
        let plan = Plan { ledger, bytes, piece_size: bulk::LARGEST_PIECE, sieve: Vec::new(), context: 0 };
        let reader = ReadAhead::new(log, file, plan, Arc::new(|block, _| block)).ok()?;
        Some(Backlog { reader, piece: Vec::new().into_iter(), first_unconfirmed })
    }
}

impl Iterator for Backlog {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        if self.piece.as_slice().is_empty() {
            self.piece = self.reader.next(pool::enough_jobs()).ok()?.into_iter();
        }
        match self.piece.next()? {
            Content::Data(block) => Some(block),
            Content::Gap(_) | Content::Damage(_) => None,
        }
    }
}
