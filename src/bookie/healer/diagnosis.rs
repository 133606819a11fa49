//! Reads every entry log, and finds the damaged ones and the holes that they leave in ledgers. It writes nothing.

use std::collections::BTreeMap;

use super::Healer;
use crate::bookie::jobs::Meter;
use crate::bookie::throttle::Throttle;
use crate::catalog::Log;
use crate::donor::{Hole, HoleFinder};
use crate::entry_log::{self, LogReader, Row};
use crate::error::{Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::index::BlockAddress;
use crate::medium::Advice;

#[derive(Debug, thiserror::Error)]
#[error("the index cannot take in entry log {0} just now; see .bookie/events, and try again")]
struct NotIndexed(LogId);

pub struct DamagedLog {
    pub log: Log,
    /// In the order in which they lie.
    pub intact: Vec<Row>,
    pub is_missing: bool,
    /// A table of contents is lost, so it is not known which blocks it had besides the intact ones.
    pub lacks_tables: bool,
    /// Its device has failed a read. Unlike a wrong checksum, that may pass.
    pub may_recover: bool,
}

pub type DamagedLogs = BTreeMap<LogId, DamagedLog>;

impl DamagedLog {
    /// What it takes besides its intact blocks.
    pub fn unreadable_bytes(&self) -> u64 {
        self.log.len.saturating_sub(self.intact.iter().map(|row| u64::from(row.len)).sum())
    }

    fn has_intact(&self, row: &Row) -> bool {
        self.intact.binary_search_by_key(&row.at, |intact| intact.at).is_ok()
    }
}

impl Healer {
    pub(super) fn find_damaged_logs(&self, meter: &Meter) -> Result<DamagedLogs> {
        let mut manager = self.logs.lock();
        // From now on, none of the logs that are about to be read can grow.
        manager.open_log = None;
        let logs = self.catalog.read().logs().clone();
        drop(manager);

        meter.begin(logs.values().map(|log| log.len).sum());
        let mut throttle = Throttle::new(&self.context);
        let mut damaged = DamagedLogs::new();
        for (id, log) in logs {
            let found = self.examine(id, log, &mut throttle);
            // A compaction may have taken it meanwhile, and its file is then another's.
            if self.catalog.read().logs().contains_key(&id) {
                damaged.extend(found?.map(|log| (id, log)));
            }
            meter.advance(log.len);
        }
        Ok(damaged)
    }

    /// `None` if it is sound.
    fn examine(&self, id: LogId, log: Log, throttle: &mut Throttle) -> Result<Option<DamagedLog>> {
        let reader = match self.context.medium.open(entry_log::segment_id(id, log.dir)) {
            Err(error) if error.is_not_found() => {
                return Ok(Some(DamagedLog {
                    log,
                    intact: Vec::new(),
                    is_missing: true,
                    lacks_tables: true,
                    may_recover: false,
                }));
            }
            file => LogReader { log: id, file: file? },
        };
        reader.file.advise(Advice::Uncache, 0, 0);
        let (rows, table_error) = reader.rows_or_salvage(0, log.len)?;
        let lacks_tables = table_error.is_some();
        let mut errors = Vec::from_iter(table_error);
        let mut intact = Vec::new();
        for row in rows {
            match reader.encoded_block(&row) {
                Ok(_) => intact.push(row),
                Err(error) if error.is_damage() => errors.push(error),
                Err(error) => return Err(error),
            }
            throttle.pass(row.len.into());
        }
        let may_recover = errors.iter().any(Error::may_pass);
        Ok((!errors.is_empty()).then_some(DamagedLog {
            log,
            intact,
            is_missing: false,
            lacks_tables,
            may_recover,
        }))
    }

    /// In order of their ledgers and offsets.
    pub(super) fn find_holes(&self, damaged: &DamagedLogs) -> Result<Vec<Hole>> {
        // What is only missing from the index must not be stored a second time.
        if let Some(log) = self.index.lacking_logs().into_iter().find(|log| !damaged.contains_key(log)) {
            return Err(Error::unusable(NotIndexed(log)));
        }
        let mut holes = Vec::new();
        for (id, _) in self.catalog.ledgers_and_segments() {
            holes.extend(self.holes_in(id, damaged));
        }
        self.index.incompleteness().map_or(Ok(holes), Err)
    }

    fn holes_in(&self, id: LedgerId, damaged: &DamagedLogs) -> Vec<Hole> {
        // Entries move only from the write cache to entry logs, so in this order none is overlooked.
        let catalog = self.catalog.read();
        let Some(last) = catalog.ledger(id).map(|ledger| catalog.last_entry_end(id, ledger)) else {
            return Vec::new();
        };
        drop(catalog);
        let first_cached = self.committer.cached_block(id, 0).map(|cached| *cached.span());
        let mut finder = HoleFinder::new(id, self.catalog.gaps_from(id, 0));
        self.visit_blocks(id, |address| match damaged.get(&address.log) {
            Some(log) if !log.has_intact(&address.row) => finder.pass_damaged(&address.row.span, address.log),
            _ => finder.pass_intact(&address.row.span),
        });
        let holes = match first_cached {
            Some(cached) => {
                finder.pass_intact(&cached);
                finder.finish(cached.last_entry_end())
            }
            None => finder.finish(last),
        };
        // A compaction drops the blocks of a ledger that has just been deleted.
        if self.catalog.ledger(id).is_some() { holes } else { Vec::new() }
    }

    /// In order.
    pub(super) fn visit_blocks(&self, id: LedgerId, mut visit: impl FnMut(&BlockAddress)) {
        let mut reached = 0;
        loop {
            let page = self.index.blocks(id, reached, u64::MAX);
            let Some(last) = page.last() else { return };
            reached = last.row.span.end();
            page.iter().for_each(&mut visit);
        }
    }
}
