//! Finds blocks through the index, and keeps the index in step with the catalog.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::Bookie;
use crate::catalog::Log;
use crate::entry_log::{self, Reader, Row};
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::{LedgerId, LogId};
use crate::index::{BlockAddress, Index, IndexCorrupt};
use crate::medium::Role;
use crate::text::MIB;

/// How often the index is flushed while it changes, and how often sled is tried again after it failed.
const UPKEEP: Duration = Duration::from_secs(10);
/// How long catching up goes on after a log was out of reach.
const SEARCH: Duration = Duration::from_secs(5);

pub(super) struct Locator {
    dir: Option<PathBuf>,
    /// Opened at first need: appends do not use it, so a mount need not wait for it.
    index: Option<Index>,
    /// The catalog's logs, as of this revision, when the index last caught up.
    logs: BTreeMap<LogId, Log>,
    revision: Option<u64>,
    /// This process built it from the logs' tables, so building it again would change nothing.
    built_here: bool,
    unflushed: bool,
    /// Why it could not catch up last time, though the logs may be sound.
    cut_short: Option<Error>,
    last_upkeep: Instant,
}

impl Locator {
    pub fn new(dir: Option<PathBuf>) -> Locator {
        let (logs, last_upkeep) = (BTreeMap::new(), Instant::now());
        Locator {
            dir,
            index: None,
            logs,
            revision: None,
            built_here: false,
            unflushed: false,
            cut_short: None,
            last_upkeep,
        }
    }
}

impl Bookie {
    pub(super) fn log_reader(&self, log: LogId) -> Result<Reader> {
        let row = || {
            let row = self.core.lock().catalog.logs.get(&log).copied();
            row.ok_or_else(|| {
                Error::unusable(std::io::Error::other(format!("entry log {log} has been compacted")))
            })
        };
        let open = || Ok(Reader { log, file: self.medium.open(entry_log::segment_id(log, row()?.dir))? });
        self.read_cache.log_reader(log, row()?.len, open)
    }

    /// Why the index may lack a block that is there.
    pub(super) fn index_trouble(&self) -> Option<Error> {
        self.locator.lock().cut_short.clone()
    }

    /// The blocks in entry logs of `ledger` that end after `offset`, as far as those that start at `until`.
    pub(super) fn places(&self, ledger: LedgerId, offset: u64, until: u64) -> Vec<BlockAddress> {
        let locator = &mut *self.locator.lock();
        let mut places = Vec::new();
        self.with_index(locator, |index, logs| {
            places.clear();
            index.blocks_after(ledger, offset, |place| {
                let current = logs.contains_key(&place.log);
                places.extend(current.then_some(place));
                !current || place.row.span.end() < until && places.len() < 256
            })
        });
        places
    }

    /// Called when the index led nowhere or to a bad block. Returns whether it is worth asking again.
    pub(super) fn doubt_index(&self) -> bool {
        let locator = &mut *self.locator.lock();
        // Either way, the logs that could not be read last time get another try.
        locator.revision = None;
        let rebuild = !locator.built_here;
        if rebuild {
            self.replace_index(locator, &IndexCorrupt("it did not lead to a block".into()));
        }
        rebuild
    }

    fn with_index(
        &self,
        locator: &mut Locator,
        mut work: impl FnMut(&Index, &BTreeMap<LogId, Log>) -> Result<(), IndexCorrupt>,
    ) {
        // At worst sled fails, then a new sled, and then the index is in memory, which cannot fail.
        for _ in 0..3 {
            let caught_up = self.catch_up(locator);
            match caught_up
                .and_then(|()| locator.index.as_ref().map_or(Ok(()), |index| work(index, &locator.logs)))
            {
                Ok(()) => return,
                Err(doubt) => self.replace_index(locator, &doubt),
            }
        }
    }

    /// sled cannot open on a full disk, and does not recover from running out of room.
    fn sled_dir(&self, locator: &Locator) -> Option<PathBuf> {
        let core = self.core.lock();
        let mut dirs = core.space.dirs().iter();
        locator
            .dir
            .clone()
            .filter(|_| dirs.any(|dir| dir.reading.role == Role::Index && dir.available() >= MIB))
    }

    fn replace_index(&self, locator: &mut Locator, doubt: &IndexCorrupt) {
        locator.index = None;
        let dir = self.sled_dir(locator).filter(|_| !locator.built_here);
        let index = dir.and_then(|dir| Index::open(&dir, true).ok());
        let home = if index.is_some() { "" } else { ", in memory for now" };
        self.events.fold(
            Kind::Notice,
            "index".into(),
            format!("rebuilding the index from the entry logs{home}: {doubt}"),
        );
        self.stats.index_rebuilds.inc();
        (locator.index, locator.revision, locator.built_here) =
            (index.or_else(|| Some(Index::in_memory())), None, true);
    }

    fn catch_up(&self, locator: &mut Locator) -> Result<(), IndexCorrupt> {
        if locator.index.is_none() {
            let index = self
                .sled_dir(locator)
                .map_or_else(|| Ok(Index::in_memory()), |dir| Index::open(&dir, false))?;
            (locator.built_here, locator.revision) = (!index.is_on_disk(), None);
            locator.index = Some(index);
        }
        let core = self.core.lock();
        let (Some(index), revision) = (&mut locator.index, Some(core.catalog.logs_revision)) else {
            return Ok(());
        };
        if locator.revision == revision {
            return Ok(());
        }
        let next_log = core.catalog.next_log;
        locator.logs = core.catalog.logs.clone();
        drop(core);
        let ahead = |(log, len): (LogId, u64)| {
            log >= next_log || locator.logs.get(&log).is_some_and(|log| len > log.len)
        };
        if index.covered().iter().map(|(log, covered)| (*log, covered.len)).any(ahead) {
            return Err(IndexCorrupt("it is newer than the catalog".into()));
        }
        locator.cut_short = None;
        let mut first_miss = None;
        for (&log, &Log { len, .. }) in &locator.logs {
            let covered = index.covered().get(&log).map_or(0, |covered| covered.len);
            if covered >= len {
                continue;
            }
            let rows = self.read_tables(log, covered, len).or_else(|error| match error.is_damage() {
                true => self.log_reader(log)?.salvage_rows(covered, len),
                false => Err(error),
            });
            match rows {
                Ok(rows) => {
                    index.extend(log, &rows, len)?;
                    locator.unflushed = true;
                }
                Err(error) if error.is_out_of_reach() => {
                    locator.cut_short = Some(error);
                    // Other logs may be on bookies that answer. If none do, each would cost a timeout.
                    if first_miss.get_or_insert_with(Instant::now).elapsed() > SEARCH {
                        break;
                    }
                }
                Err(_) => {}
            }
        }
        locator.revision = revision.filter(|_| locator.cut_short.is_none());
        Ok(())
    }

    /// Reports a table that cannot be read, unless that is because its log has just been compacted.
    pub(super) fn read_tables(&self, log: LogId, from: u64, to: u64) -> Result<Vec<Row>> {
        self.log_reader(log).and_then(|reader| reader.rows(from, to)).inspect_err(|error| {
            let gone_there = self.medium.has_other_writer() && error.is_not_found();
            if !gone_there && self.core.lock().catalog.logs.contains_key(&log) {
                self.report_unreadable(format!("table {log}"), error.to_string(), error);
            }
        })
    }

    /// Catches up, and now and then flushes the index, moves it back to disk or sheds its dead keys.
    pub fn maintain_index(&self) {
        let locator = &mut *self.locator.lock();
        let due = locator.last_upkeep.elapsed() >= UPKEEP;
        if due && let Some(index) = &locator.index {
            locator.last_upkeep = Instant::now();
            let keys = |live: bool| {
                let logs = index.covered().iter().filter(|(log, _)| locator.logs.contains_key(log) == live);
                logs.map(|(_, covered)| covered.keys + 1).sum::<u64>()
            };
            if keys(false) > keys(true) + 1024 {
                (locator.index, locator.built_here) = (None, false);
                self.replace_index(locator, &IndexCorrupt("most of its keys are dead".into()));
            } else if !index.is_on_disk() && self.sled_dir(locator).is_some_and(|dir| dir.is_dir()) {
                locator.index = None;
            }
        }
        self.with_index(locator, |_, _| Ok(()));
        if due && std::mem::take(&mut locator.unflushed) {
            self.with_index(locator, |index, _| index.flush());
        }
        self.stats.index_bytes.set(locator.index.as_ref().map_or(0, Index::bytes_on_disk) as i64);
    }

    pub(super) fn close_index(&self) {
        let mut locator = self.locator.lock();
        locator.dir = None;
        if let Some(Err(doubt)) = locator.index.take().map(Index::close) {
            log::info!("the index was not closed, so the next mount will check it: {doubt}");
        }
    }
}
