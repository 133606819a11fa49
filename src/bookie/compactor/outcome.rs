//! What collections have done.

use std::fmt;

use crate::error::Result;
use crate::text;

#[derive(Clone, Debug, Default)]
pub struct Collection {
    /// A log was compacted if no more than this share of it was live.
    pub threshold: f64,
    pub freed_bytes: u64,
    pub freed_logs: usize,
    pub unreadable_logs: usize,
    pub garbage_left: u64,
}

impl fmt::Display for Collection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.freed_logs > 0 {
            write!(out, "freed {} from {} entry logs", text::size(self.freed_bytes), self.freed_logs)?;
        } else {
            write!(
                out,
                "freed nothing: no entry log is under {} live, and only {} is garbage; delete ledgers, or close \
                 deleted files that are still open",
                text::percent(self.threshold),
                text::size(self.garbage_left)
            )?;
        }
        if self.unreadable_logs > 0 {
            write!(out, "; kept {} unreadable entry logs (see .bookie/events)", self.unreadable_logs)?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub struct GcStatus {
    pub running: bool,
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// What came of the last collection that the operator asked for.
    pub last_requested: Option<Result<Collection>>,
}

impl GcStatus {
    pub(super) fn begin(&mut self, total_bytes: u64) {
        self.running = true;
        self.done_bytes = 0;
        self.total_bytes = total_bytes;
    }
}
