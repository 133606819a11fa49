//! Stores a survey's result. One new catalog snapshot commits it all, so a repair that is cut short
//! can simply be run again.

use super::Survey;
use super::blocks::Source;
use super::new_logs::NewLogs;
use crate::bookie::{self, Bookie, Options};
use crate::catalog::{CatalogFile, Change};
use crate::config::{MIN_JOURNAL_SEGMENT, Settings, Sizes};
use crate::error::Result;
use crate::ids::{LedgerId, LogId, Seq};
use crate::journal::Ring;
use crate::medium::{Kind, SegmentId};

impl Survey {
    /// For a survey that was taken with that intent. Returns where the damaged files have been set aside.
    pub fn repair(mut self, settings: Settings) -> Result<Vec<String>> {
        drop(self.medium);
        self.store = self.store.begin_repair(&settings, self.features.clone())?;
        self.medium = self.store.medium().clone();
        let set_aside = self.damaged.iter().map(|id| self.medium.set_aside(*id)).collect::<Result<_>>()?;
        let sizes = bookie::sizes(&settings, &*self.medium);
        // A record of the repair, in the history or the journal, would make a backup a store of its own.
        if self.is_backup {
            if !self.findings.is_empty() {
                self.rewrite(&Sizes { journal_segment: MIN_JOURNAL_SEGMENT, ..sizes })?;
            }
            return Ok(set_aside);
        }
        if !self.findings.is_empty() {
            self.record_repair()?;
            self.rewrite(&sizes)?;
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
