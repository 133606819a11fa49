//! Writes one batch of blocks at the end of an entry log.

use std::io::IoSlice;
use std::sync::Arc;

use super::Span;
use super::format::{self, Row, Trailer};
use crate::error::Result;
use crate::ids::LogId;
use crate::medium::{Advice, Segment};

const BUFFER: usize = 1 << 20;
/// The most that a row takes in the table.
const MAX_ROW: u64 = 64;

pub struct Writer {
    log: LogId,
    file: Arc<dyn Segment>,
    start: u64,
    flushed: u64,
    buffer: Vec<u8>,
    rows: Vec<Row>,
}

impl Writer {
    /// `start` is the log's committed length.
    pub fn new(log: LogId, file: Arc<dyn Segment>, start: u64) -> Writer {
        Writer { log, file, start, flushed: start, buffer: Vec::new(), rows: Vec::new() }
    }

    fn end(&self) -> u64 {
        self.flushed + self.buffer.len() as u64
    }

    /// About how long the log would be if the batch ended now.
    pub fn len(&self) -> u64 {
        self.end() + self.rows.len() as u64 * MAX_ROW
    }

    /// Adds a block that was encoded for `origin`.
    pub fn add(&mut self, span: Span, encoded: &[u8], origin: LogId) -> Result<()> {
        self.rows.push(Row { span, at: self.end(), len: encoded.len() as u32 });
        let start = self.buffer.len();
        self.buffer.extend_from_slice(encoded);
        if origin != self.log {
            format::stamp_block(self.log, &mut self.buffer[start..]);
        }
        if self.buffer.len() >= BUFFER {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        // Allocating first keeps XFS from taking more than it needs, which could cross a threshold.
        self.file.allocate(self.end())?;
        self.file.append_at(self.flushed, &[IoSlice::new(&self.buffer)])?;
        self.file.advise(Advice::WillSync, self.flushed, self.buffer.len() as u64);
        self.flushed = self.end();
        self.buffer.clear();
        Ok(())
    }

    /// Ends the batch with its table and makes it durable. Returns the log's length.
    pub fn finish(mut self, sector: u64) -> Result<u64> {
        if !self.rows.is_empty() {
            let trailer = Trailer { batch_start: self.start as u32, table_start: self.end() as u32 };
            trailer.encode(self.log, &self.rows, sector, &mut self.buffer);
            self.flush()?;
            self.file.sync()?;
        }
        Ok(self.flushed)
    }
}
