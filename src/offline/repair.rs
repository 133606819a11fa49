//! Stores a survey's result. One new catalog snapshot commits it all, so a repair that is cut short
//! can simply be run again.

use super::Survey;
use super::blocks::Source;
use crate::bookie::{self, Bookie, Options};
use crate::catalog::{Change, Log, Store};
use crate::config::{Settings, Sizes};
use crate::entry_log::{self, Codec, Writer, format};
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
            self.rewrite(&bookie::sizes(&settings, &*self.medium))?;
        }
        let index_dir = self.store.index_dir();
        index_dir.iter().for_each(|dir| crate::index::distrust(dir));
        let bookie =
            Bookie::open(self.medium.clone(), Options { settings, index_dir, ..Options::default() })?;
        bookie.index.maintain();
        bookie.close(true).map(|()| set_aside)
    }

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
        Store::create(&*medium, id, |emit| self.catalog.rows().try_for_each(|row| emit(&row)))?;
        // Deleted and not recycled: those that were set aside share their bytes with the copy.
        for id in old
            .iter()
            .filter(|id| matches!(id.kind, Kind::Journal | Kind::Catalog) || self.damaged.contains(id))
        {
            medium.delete(*id)?;
            medium.sync_names(*id)?;
        }
        Ok(())
    }

    /// Writes to new logs the blocks of the journal, and the intact ones of damaged logs.
    fn store_loose_blocks(&mut self, sizes: &Sizes) -> Result<()> {
        let (medium, mut rows, mut output) = (&*self.medium, Vec::new(), None::<(SegmentId, Writer)>);
        let finish = |(id, writer): (SegmentId, Writer)| {
            let len = writer.finish(medium.sector())?;
            medium.sync_names(id).map(|()| Change::Log(LogId(id.number), Some(Log { dir: id.dir, len })))
        };
        let ledgers: Vec<LedgerId> = self.catalog.ledgers_after(LedgerId(0)).map(|(id, _)| id).collect();
        let mut next_log = self.catalog.next_log();
        for ledger in ledgers {
            let mut stored = 0;
            for source in self.sources(ledger) {
                if let Source::Log(id, row) = source
                    && !self.damaged.contains(id)
                {
                    stored += u64::from(row.len);
                    continue;
                }
                rows.extend(
                    output.take_if(|(_, writer)| writer.len() >= sizes.entry_log).map(finish).transpose()?,
                );
                let (id, mut writer) = output.take().map_or_else(|| new_log(medium, &mut next_log), Ok)?;
                let (block, mut encoded) = (source.load(medium)?, Vec::new());
                format::encode_block(LogId(id.number), &block, Codec::Zstd, &mut encoded);
                writer.add(block.span, &encoded, LogId(id.number))?;
                (stored, output) = (stored + encoded.len() as u64, Some((id, writer)));
            }
            rows.push(Change::Stored(ledger, stored));
        }
        rows.extend(output.map(finish).transpose()?);
        rows.extend(
            self.damaged
                .iter()
                .filter(|id| id.kind == Kind::EntryLog)
                .map(|id| Change::Log(LogId(id.number), None)),
        );
        rows.into_iter().chain([Change::NextLog(next_log)]).for_each(|row| self.catalog.apply(row));
        Ok(())
    }
}

/// In the ledger directory that has most room.
fn new_log(medium: &dyn Medium, next: &mut LogId) -> Result<(SegmentId, Writer)> {
    let id = entry_log::segment_id(*next, medium.roomiest_dir().0);
    next.0 += 1;
    Ok((id, Writer::new(LogId(id.number), medium.create(id)?, 0)))
}
