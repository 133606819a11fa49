//! Finds blocks in entry logs, and keeps the index in step with the catalog.
//!
//! Invariants:
//! - The index is only a cache of the logs' tables. Whatever is wrong with it costs a rebuild, and no data.
//! - A search first catches up with the catalog, and gives only blocks in logs that the catalog lists.
//! - Appends never use it, so neither they nor a mount wait for it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::monitor::Monitor;
use super::open::Foundation;
use super::open_logs::OpenLogs;
use super::shared_catalog::SharedCatalog;
use crate::catalog::Log;
use crate::entry_log::Row;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::{LedgerId, LogId};
use crate::index::{BlockAddress, Index, IndexCorrupt};
use crate::locks::{Mutex, Rank};
use crate::medium::Role;
use crate::text::MIB;

/// How often the index is flushed while it changes, and how often sled is tried again after it failed.
pub(super) const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);
/// How long catching up goes on after a log was out of reach. Others may be within reach, but if
/// none is, each would cost a timeout.
const PERSIST_FOR: Duration = Duration::from_secs(5);
/// The most blocks that one search gives.
const MAX_FOUND: usize = 256;

pub struct BlockIndex {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    open_logs: Arc<OpenLogs>,
    state: Mutex<State>,
}

struct State {
    /// Without a directory, the index is kept in memory.
    dir: Option<PathBuf>,
    /// Opened at first need.
    index: Option<Index>,
    /// The catalog's logs when the index last caught up.
    logs: BTreeMap<LogId, Log>,
    /// The revision of the catalog's logs that the index has caught up with.
    revision: Option<u64>,
    /// This process has built it from the logs' tables, so building it again would change nothing.
    built_here: bool,
    unflushed: bool,
    /// Why it could not catch up last time, though the logs may be sound.
    out_of_reach: Option<Error>,
    last_upkeep: Instant,
}

impl BlockIndex {
    pub(super) fn new(parts: &Foundation, open_logs: Arc<OpenLogs>, dir: Option<PathBuf>) -> BlockIndex {
        let state = State {
            dir,
            index: None,
            logs: BTreeMap::new(),
            revision: None,
            built_here: false,
            unflushed: false,
            out_of_reach: None,
            last_upkeep: Instant::now(),
        };
        BlockIndex {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            open_logs,
            state: Mutex::new(Rank::Index, state),
        }
    }

    /// The first block of `ledger` that ends after `offset`.
    pub(super) fn first_block_after(&self, ledger: LedgerId, offset: u64) -> Option<BlockAddress> {
        self.blocks(ledger, offset, offset).first().copied()
    }

    /// The blocks of `ledger` that end after `offset`, as far as the first that reaches `until`.
    pub(super) fn blocks(&self, ledger: LedgerId, offset: u64, until: u64) -> Vec<BlockAddress> {
        let mut found = Vec::new();
        self.with_index(&mut self.state.lock(), |index, logs| {
            found.clear();
            index.blocks_after(ledger, offset, |address| {
                if !logs.contains_key(&address.log) {
                    return true;
                }
                found.push(address);
                address.row.span.end() < until && found.len() < MAX_FOUND
            })
        });
        found
    }

    /// Why the index may lack a block that is there.
    pub(super) fn incompleteness(&self) -> Option<Error> {
        self.state.lock().out_of_reach.clone()
    }

    /// The logs whose tables it has not been able to take in.
    pub(super) fn lacking_logs(&self) -> Vec<LogId> {
        let mut lacking = Vec::new();
        let state = &mut *self.state.lock();
        state.revision = None;
        self.with_index(state, |index, logs| {
            let is_covered =
                |id, log: &Log| index.covered().get(id).is_some_and(|covered| covered.len >= log.len);
            lacking = logs.iter().filter(|(id, log)| !is_covered(id, log)).map(|(id, _)| *id).collect();
            Ok(())
        });
        lacking
    }

    /// Rebuilds the index after it has led nowhere or to a bad block, unless this process built it.
    /// Returns whether it was rebuilt.
    pub(super) fn rebuild_if_inherited(&self) -> bool {
        let state = &mut *self.state.lock();
        // Either way, the logs that could not be read last time get another try.
        state.revision = None;
        if state.built_here {
            return false;
        }
        self.start_afresh(state, &IndexCorrupt::Misleading);
        true
    }

    /// Catches up, and now and then flushes the index, moves it back to disk or sheds its dead keys.
    pub fn maintain(&self) {
        let state = &mut *self.state.lock();
        let is_due = state.last_upkeep.elapsed() >= UPKEEP_INTERVAL;
        if is_due && let Some(index) = &state.index {
            state.last_upkeep = Instant::now();
            if is_mostly_dead(index, &state.logs) {
                state.built_here = false;
                self.start_afresh(state, &IndexCorrupt::MostlyDead);
            } else if !index.is_on_disk() && self.usable_dir(state).is_some_and(|dir| dir.is_dir()) {
                state.index = None;
            }
        }
        if let Some(Err(corruption)) = state.index.as_mut().map(|index| self.follow_room(index)) {
            self.start_afresh(state, &corruption);
        }
        self.with_index(state, |_, _| Ok(()));
        if is_due && std::mem::take(&mut state.unflushed) {
            self.with_index(state, |index, _| index.flush());
        }
        self.context.stats.index_bytes.set(state.index.as_ref().map_or(0, Index::bytes_on_disk) as i64);
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.dir = None;
        if let Some(Err(error)) = state.index.take().map(Index::close) {
            log::info!("the index was not closed, so the next mount will check it: {error}");
        }
    }

    /// Does `work` on an index that has caught up, and again on a new one if that proves corrupt.
    fn with_index(
        &self,
        state: &mut State,
        mut work: impl FnMut(&Index, &BTreeMap<LogId, Log>) -> Result<(), IndexCorrupt>,
    ) {
        // At worst sled fails, then a new sled, and then the index is in memory, which cannot fail.
        for _ in 0..3 {
            let outcome = self.open_and_catch_up(state).and_then(|index| {
                let outcome = work(&index, &state.logs);
                state.index = Some(index);
                outcome
            });
            match outcome {
                Ok(()) => return,
                Err(corruption) => self.start_afresh(state, &corruption),
            }
        }
    }

    /// Keeps sled from carrying its disk past the threshold while appends go to other disks.
    /// While those are refused too, the index hardly grows, and may use the margin that the budget leaves it.
    fn follow_room(&self, index: &mut Index) -> Result<(), IndexCorrupt> {
        let space = self.monitor.space();
        if space.dirs().iter().all(|dir| dir.reading.role != Role::Index || dir.takes_appends()) {
            return index.end_overflow();
        }
        if space.state().shortage().is_none() {
            index.begin_overflow();
        }
        Ok(())
    }

    /// sled cannot open on a full disk, and does not recover from running out of room.
    fn usable_dir(&self, state: &State) -> Option<PathBuf> {
        let space = self.monitor.space();
        let has_room =
            space.dirs().iter().any(|dir| dir.reading.role == Role::Index && dir.available() >= MIB);
        if has_room { state.dir.clone() } else { None }
    }

    /// Replaces the index with an empty one. If one that was built here has failed, the new one is kept in memory.
    fn start_afresh(&self, state: &mut State, why: &IndexCorrupt) {
        // sled's files must be closed before they are replaced.
        state.index = None;
        let on_disk = match self.usable_dir(state) {
            Some(dir) if !state.built_here => Index::open(&dir, true).ok(),
            _ => None,
        };
        let home = if on_disk.is_some() { "" } else { ", in memory for now" };
        let text = format!("rebuilding the index from the entry logs{home}: {why}");
        self.context.events.fold(Kind::Notice, "index".into(), text);
        self.context.stats.index_rebuilds.inc();
        state.index = Some(on_disk.unwrap_or_else(Index::in_memory));
        state.revision = None;
        state.built_here = true;
    }

    /// Takes the index out of `state`, for the caller to put back.
    fn open_and_catch_up(&self, state: &mut State) -> Result<Index, IndexCorrupt> {
        let mut index = match state.index.take() {
            Some(index) => index,
            None => self.open(state)?,
        };
        let catalog = self.catalog.read();
        let revision = catalog.revisions().logs;
        if state.revision == Some(revision) {
            return Ok(index);
        }
        let next_log = catalog.next_log();
        state.logs = catalog.logs().clone();
        drop(catalog);

        for (id, covered) in index.covered() {
            if *id >= next_log || state.logs.get(id).is_some_and(|log| covered.len > log.len) {
                return Err(IndexCorrupt::AheadOfCatalog);
            }
        }
        self.follow_room(&mut index)?;
        self.add_missing_blocks(&mut index, state)?;
        state.revision = state.out_of_reach.is_none().then_some(revision);
        Ok(index)
    }

    fn open(&self, state: &mut State) -> Result<Index, IndexCorrupt> {
        let index = match self.usable_dir(state) {
            Some(dir) => Index::open(&dir, false)?,
            None => Index::in_memory(),
        };
        state.built_here = !index.is_on_disk();
        state.revision = None;
        Ok(index)
    }

    fn add_missing_blocks(&self, index: &mut Index, state: &mut State) -> Result<(), IndexCorrupt> {
        state.out_of_reach = None;
        let mut first_miss = None;
        for (id, log) in &state.logs {
            let covered = index.covered().get(id).map_or(0, |covered| covered.len);
            if covered >= log.len {
                continue;
            }
            match self.read_or_salvage_tables(*id, covered, log.len) {
                Ok(rows) => {
                    index.extend(*id, &rows, log.len)?;
                    state.unflushed = true;
                }
                Err(error) if error.is_out_of_reach() => {
                    state.out_of_reach = Some(error);
                    if first_miss.get_or_insert_with(Instant::now).elapsed() > PERSIST_FOR {
                        break;
                    }
                }
                // It has been reported, and a reader that needs the log has it tried again.
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn read_or_salvage_tables(&self, log: LogId, from: u64, to: u64) -> Result<Vec<Row>> {
        match self.open_logs.read_tables(log, from, to) {
            Err(error) if error.is_damage() => self.open_logs.reader(log)?.salvage_rows(from, to),
            rows => rows,
        }
    }
}

/// Whether most of the index's keys are of logs that the catalog no longer lists.
fn is_mostly_dead(index: &Index, logs: &BTreeMap<LogId, Log>) -> bool {
    let mut live = 0;
    let mut dead = 0;
    for (id, covered) in index.covered() {
        let keys_and_marker = covered.keys + 1;
        if logs.contains_key(id) {
            live += keys_and_marker;
        } else {
            dead += keys_and_marker;
        }
    }
    dead > live + 1024
}
