//! Writes whole entry logs with no engine, for a repair or a backup.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, Span, Writer, format};
use crate::error::Result;
use crate::ids::LogId;
use crate::medium::{Medium, SegmentId};

pub struct NewLogs<'a> {
    medium: &'a dyn Medium,
    log_size: u64,
    /// Forks share it.
    next_log: Arc<AtomicU64>,
    current: Option<(SegmentId, Writer)>,
    /// The catalog's rows for the logs that are finished.
    rows: Vec<Change>,
}

impl<'a> NewLogs<'a> {
    pub fn new(medium: &'a dyn Medium, log_size: u64, next_log: LogId) -> NewLogs<'a> {
        NewLogs { medium, log_size, next_log: Arc::new(next_log.0.into()), current: None, rows: Vec::new() }
    }

    /// A second writer, for another thread. It must come back through [`NewLogs::join`].
    pub fn fork(&self) -> NewLogs<'a> {
        NewLogs { next_log: self.next_log.clone(), current: None, rows: Vec::new(), ..*self }
    }

    pub fn join(&mut self, mut fork: NewLogs<'a>) -> Result<()> {
        if self.current.is_none() {
            self.current = fork.current.take();
        }
        fork.finish_log()?;
        self.rows.append(&mut fork.rows);
        Ok(())
    }

    /// Returns the bytes that the block takes.
    pub fn add(&mut self, block: &Block) -> Result<u64> {
        let mut encoded = Vec::new();
        format::encode_block(LogId(0), block, Codec::Zstd, &mut encoded);
        self.add_encoded(block.span, &encoded, LogId(0))
    }

    /// As [`NewLogs::add`], for a block that was encoded for `origin`. The caller must have verified it.
    pub fn add_encoded(&mut self, span: Span, encoded: &[u8], origin: LogId) -> Result<u64> {
        if self.current.as_ref().is_some_and(|(_, writer)| writer.len() >= self.log_size) {
            self.finish_log()?;
        }
        let (id, mut writer) = match self.current.take() {
            Some(current) => current,
            None => self.start_log()?,
        };
        writer.add(span, encoded, origin)?;
        self.current = Some((id, writer));
        Ok(encoded.len() as u64)
    }

    /// Makes all the logs durable, and returns the rows that list them.
    pub fn finish(mut self) -> Result<Vec<Change>> {
        self.finish_log()?;
        self.rows.push(Change::NextLog(LogId(self.next_log.load(Ordering::Relaxed))));
        Ok(self.rows)
    }

    /// The log goes in the ledger directory that has most room.
    fn start_log(&mut self) -> Result<(SegmentId, Writer)> {
        let log = LogId(self.next_log.fetch_add(1, Ordering::Relaxed));
        let id = entry_log::segment_id(log, self.medium.roomiest_dir().0);
        Ok((id, Writer::new(log, self.medium.create(id)?, 0)))
    }

    fn finish_log(&mut self) -> Result<()> {
        let Some((id, writer)) = self.current.take() else { return Ok(()) };
        let len = writer.finish(self.medium.sector())?;
        self.medium.sync_names(id)?;
        self.rows.push(Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })));
        Ok(())
    }
}
