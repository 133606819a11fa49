//! Stores a survey's result. One new catalog snapshot commits it all, so a repair that is cut short
//! can simply be run again.

use super::Survey;
use super::blocks::Source;
use crate::bookie::{self, Bookie, Options};
use crate::catalog::{CatalogFile, Change, Log};
use crate::config::{Settings, Sizes};
use crate::entry_log::{self, Block, Codec, Writer, format};
use crate::error::Result;
use crate::ids::{LedgerId, LogId, Seq};
use crate::journal::Ring;
use crate::medium::{Kind, Medium, SegmentId};

impl Survey {
    /// For a survey that was taken with that intent. Returns where the damaged files have been set aside.
    pub fn repair(mut self, settings: Settings) -> Result<Vec<String>> {
        drop(self.medium);
        self.store = self.store.begin_repair(&settings, self.features.clone())?;
        self.medium = self.store.medium().clone();
        let set_aside = self.damaged.iter().map(|id| self.medium.set_aside(*id)).collect::<Result<_>>()?;
        if !self.findings.is_empty() {
            self.record_repair()?;
            self.rewrite(&bookie::sizes(&settings, &*self.medium))?;
        }
        let index_dir = self.store.index_dir();
        if let Some(dir) = &index_dir {
            crate::index::distrust(dir);
        }
        let bookie =
            Bookie::open(self.medium.clone(), Options { settings, index_dir, ..Options::default() })?;
        bookie.index.maintain();
        bookie.close(true)?;
        Ok(set_aside)
    }

    /// Gives the store a new journal and a new catalog, and deletes the old ones and the damaged logs.
    fn rewrite(&mut self, sizes: &Sizes) -> Result<()> {
        let medium = self.medium.clone();
        let old = medium.list()?;
        self.store_loose_blocks(sizes)?;
        let after_last =
            |kind| old.iter().filter(|id| id.kind == kind).map(|id| id.number).max().unwrap_or(0) + 1;
        let first = after_last(Kind::Journal).max(self.catalog.mark().segment + 1);
        let segment = Ring::empty(first).refill(&*medium, first, sizes)?;
        self.catalog.apply(Change::Mark(segment.expect("an empty ring takes a segment").start(Seq(1))));
        let id = SegmentId {
            kind: Kind::Catalog,
            number: after_last(Kind::Catalog),
            dir: medium.roomiest_dir().0,
        };
        CatalogFile::create(&*medium, id, |emit| self.catalog.rows().try_for_each(|row| emit(&row)))?;
        // Deleted and not recycled: those that were set aside share their bytes with the copy.
        for id in old {
            if matches!(id.kind, Kind::Journal | Kind::Catalog) || self.damaged.contains(&id) {
                medium.delete(id)?;
                medium.sync_names(id)?;
            }
        }
        Ok(())
    }

    /// Writes to new logs the blocks of the journal, and the intact ones of damaged logs.
    fn store_loose_blocks(&mut self, sizes: &Sizes) -> Result<()> {
        let medium = self.medium.clone();
        let mut new_logs = NewLogs::new(&*medium, sizes.entry_log, self.catalog.next_log());
        let ledgers: Vec<LedgerId> = self.catalog.all_ledger_ids().collect();
        for ledger in ledgers {
            let mut stored = 0;
            for source in self.sources(ledger) {
                stored += match source {
                    Source::Log(id, row) if !self.damaged.contains(id) => u64::from(row.len),
                    _ => new_logs.add(&*source.load(&*medium)?)?,
                };
            }
            self.catalog.apply(Change::Stored(ledger, stored));
        }
        for row in new_logs.finish()? {
            self.catalog.apply(row);
        }
        for id in &self.damaged {
            if id.kind == Kind::EntryLog {
                self.catalog.apply(Change::Log(LogId(id.number), None));
            }
        }
        Ok(())
    }
}

/// The entry logs that a repair writes.
struct NewLogs<'a> {
    medium: &'a dyn Medium,
    log_size: u64,
    next_log: LogId,
    current: Option<(SegmentId, Writer)>,
    /// The catalog's rows for the logs that are finished.
    rows: Vec<Change>,
}

impl<'a> NewLogs<'a> {
    fn new(medium: &'a dyn Medium, log_size: u64, next_log: LogId) -> NewLogs<'a> {
        NewLogs { medium, log_size, next_log, current: None, rows: Vec::new() }
    }

    /// Returns the bytes that the block takes.
    fn add(&mut self, block: &Block) -> Result<u64> {
        if self.current.as_ref().is_some_and(|(_, writer)| writer.len() >= self.log_size) {
            self.finish_log()?;
        }
        let (id, mut writer) = match self.current.take() {
            Some(current) => current,
            None => self.start_log()?,
        };
        let log = LogId(id.number);
        let mut encoded = Vec::new();
        format::encode_block(log, block, Codec::Zstd, &mut encoded);
        writer.add(block.span, &encoded, log)?;
        self.current = Some((id, writer));
        Ok(encoded.len() as u64)
    }

    /// Makes all the logs durable, and returns the rows that list them.
    fn finish(mut self) -> Result<Vec<Change>> {
        self.finish_log()?;
        self.rows.push(Change::NextLog(self.next_log));
        Ok(self.rows)
    }

    /// The log goes in the ledger directory that has most room.
    fn start_log(&mut self) -> Result<(SegmentId, Writer)> {
        let id = entry_log::segment_id(self.next_log, self.medium.roomiest_dir().0);
        self.next_log.0 += 1;
        Ok((id, Writer::new(LogId(id.number), self.medium.create(id)?, 0)))
    }

    fn finish_log(&mut self) -> Result<()> {
        let Some((id, writer)) = self.current.take() else { return Ok(()) };
        let len = writer.finish(self.medium.sector())?;
        self.medium.sync_names(id)?;
        self.rows.push(Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })));
        Ok(())
    }
}
