//! Keeps the most recently read entry logs open.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use super::context::Context;
use super::open::Foundation;
use super::shared_catalog::SharedCatalog;
use crate::entry_log::{self, LogReader, Row};
use crate::error::{Error, Result};
use crate::ids::LogId;
use crate::locks::{Mutex, Rank};

const KEPT_OPEN: NonZeroUsize = NonZeroUsize::new(128).unwrap();

#[derive(Debug, thiserror::Error)]
#[error("entry log {0} has been compacted")]
struct Compacted(LogId);

pub(super) struct OpenLogs {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    /// Each with the committed length that its log had when it was opened.
    readers: Mutex<LruCache<LogId, (LogReader, u64)>>,
}

impl OpenLogs {
    pub fn new(parts: &Foundation) -> OpenLogs {
        OpenLogs {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            readers: Mutex::new(Rank::OpenLogs, LruCache::new(KEPT_OPEN)),
        }
    }

    /// A log that has grown is opened again, as a handle need not see what another host has added.
    pub fn reader(&self, log: LogId) -> Result<LogReader> {
        // The lock is held throughout, or a log could be added just after `close`, and keep its space.
        let mut readers = self.readers.lock();
        let Some(row) = self.catalog.read().logs().get(&log).copied() else {
            return Err(Error::unusable(Compacted(log)));
        };
        if let Some((reader, len)) = readers.get(&log)
            && *len == row.len
        {
            return Ok(reader.clone());
        }
        let reader = LogReader { log, file: self.context.medium.open(entry_log::segment_id(log, row.dir))? };
        readers.put(log, (reader.clone(), row.len));
        Ok(reader)
    }

    /// To be called once the catalog no longer lists the log.
    pub fn close(&self, log: LogId) {
        self.readers.lock().pop(&log);
    }

    /// Reports a table that cannot be read, unless that is because its log has just been compacted.
    pub fn read_tables(&self, log: LogId, from: u64, to: u64) -> Result<Vec<Row>> {
        let rows = self.reader(log).and_then(|reader| reader.rows(from, to));
        if let Err(error) = &rows {
            // A follower's catalog can lag behind the holder's compaction, so the medium is asked too.
            let listed = self.catalog.read().logs().get(&log).map(|row| entry_log::segment_id(log, row.dir));
            let is_compacted =
                listed.is_none_or(|id| matches!(self.context.medium.open(id), Err(Error::Deleted(_))));
            if !is_compacted {
                self.context.report_unreadable(format!("table {log}"), error.to_string(), error);
            }
        }
        rows
    }
}
