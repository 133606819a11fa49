//! Reads the history as one series of bytes.

use std::time::Duration;

use crate::bookie::{Piece, ReadPolicy};
use crate::catalog::HistoryAt;
use crate::fs::{Call, Error, Fs, Result};
use crate::history::LOST_BYTE;

impl Fs {
    /// Brings the history up to date for someone who is about to read it. It may wait for storage.
    pub fn open_history(&self, call: &Call) -> Result<()> {
        // A follower that is behind would look like a store that was rolled back.
        if self.bookie.follower.as_ref().is_some_and(|follower| !follower.catch_up_fully()) {
            return Err(Error::Io);
        }
        // If this cannot be done now, the `folding` lines tell that counts are under way.
        let _ = self.with_op(call, |op| op.end_counts(Duration::ZERO));
        Ok(())
    }

    /// The bytes from `position` on, up to `len` or the end. It waits for storage.
    pub fn read_history(&self, position: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            match self.history_from(position + bytes.len() as u64, (len - bytes.len()) as u64) {
                Ok(more) if more.is_empty() => break,
                Ok(more) => bytes.extend(more),
                Err(error) if bytes.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }

    fn history_from(&self, position: u64, wanted: u64) -> Result<Vec<u8>> {
        let catalog = &self.bookie.catalog;
        let (id, rest) = match catalog.history_at(position) {
            HistoryAt::Trimmed => return Err(Error::Stale),
            HistoryAt::Waiting(bytes) => return Ok(bytes),
            HistoryAt::Stored(id, rest) => (id, rest),
        };
        if let Some(gap) = catalog.gap_at(id, rest.start) {
            return Ok(vec![LOST_BYTE; wanted.min(gap.end - rest.start) as usize]);
        }
        let end = catalog.gaps_from(id, rest.start).next().map_or(rest.end, |(start, _)| start);
        let mut pieces = Vec::new();
        let outcome = self.bookie.reader.read(
            id,
            rest.start,
            wanted.min(end - rest.start),
            ReadPolicy::MayWait,
            &mut pieces,
        );
        if pieces.is_empty() {
            outcome?;
        }
        Ok(pieces.iter().map(Piece::bytes).collect::<Vec<_>>().concat())
    }
}
