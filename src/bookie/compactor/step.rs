//! One step of compaction: the live blocks of some logs, the victims, are copied to a new one.

use std::collections::BTreeMap;

use super::new_log::NewLog;
use super::{Compactor, merge};
use crate::bookie::throttle::Throttle;
use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, LogReader, Row, Writer, format};
use crate::error::{Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::space::Dir;

pub enum StepError {
    /// The step may work without this victim.
    Unreadable(LogId, Error),
    Other(Error),
}

impl From<Error> for StepError {
    fn from(error: Error) -> StepError {
        StepError::Other(error)
    }
}

impl From<StepError> for Error {
    fn from((StepError::Unreadable(_, error) | StepError::Other(error)): StepError) -> Error {
        error
    }
}

struct LiveBlock {
    reader: LogReader,
    row: Row,
}

impl LiveBlock {
    fn unreadable(&self, error: Error) -> StepError {
        StepError::Unreadable(self.reader.log, error)
    }
}

/// By ledger, how many bytes merging has added to what its blocks take. Mostly negative.
type Growth = BTreeMap<LedgerId, i64>;

/// What becomes of the victims' files.
#[derive(Clone, Copy)]
enum Disposal {
    Recycle,
    /// Sectors that have failed must not become a spare.
    Delete,
}

impl Compactor {
    /// Returns the bytes freed.
    pub(super) fn compact(&self, victims: &[LogId]) -> Result<u64, StepError> {
        self.monitor.allows_upkeep()?;
        let victims = self.stop_growth(victims);
        let mut blocks = Vec::new();
        for (id, log) in &victims {
            let rows = self.open_logs.reader(*id).and_then(|reader| reader.rows(0, log.len));
            blocks.extend(self.live_blocks(*id, &rows.map_err(|error| StepError::Unreadable(*id, error))?)?);
        }
        self.replace_by_copy(&victims, blocks, Disposal::Recycle)
    }

    /// Compacts a damaged log that no longer grows, and drops all of it but the `intact` blocks.
    pub(in crate::bookie) fn compact_damaged(&self, id: LogId, intact: &[Row]) -> Result<()> {
        let _known = self.known.lock();
        self.monitor.allows_upkeep()?;
        let Some(log) = self.catalog.read().logs().get(&id).copied() else { return Ok(()) };
        let blocks = self.live_blocks(id, intact)?;
        self.replace_by_copy(&[(id, log)], blocks, Disposal::Delete)?;
        Ok(())
    }

    /// Makes sure that no checkpoint adds to the victims any more, and returns their final rows.
    fn stop_growth(&self, victims: &[LogId]) -> Vec<(LogId, Log)> {
        let mut logs = self.logs.lock();
        logs.open_log.take_if(|open| victims.contains(open));
        let catalog = self.catalog.read();
        victims
            .iter()
            .map(|id| (*id, *catalog.logs().get(id).expect("only the compactor drops logs")))
            .collect()
    }

    fn live_blocks(&self, log: LogId, rows: &[Row]) -> Result<Vec<LiveBlock>, StepError> {
        let live = self.catalog.filter(rows, |catalog, row| catalog.ledger(row.span.ledger).is_some());
        // A log that has none may be missing.
        if live.is_empty() {
            return Ok(Vec::new());
        }
        let reader = self.open_logs.reader(log).map_err(|error| StepError::Unreadable(log, error))?;
        Ok(live.into_iter().map(|row| LiveBlock { reader: reader.clone(), row }).collect())
    }

    /// Returns the bytes freed.
    fn replace_by_copy(
        &self,
        victims: &[(LogId, Log)],
        mut blocks: Vec<LiveBlock>,
        disposal: Disposal,
    ) -> Result<u64, StepError> {
        // A deletion that a power cut could undo must not cost the ledger its blocks.
        self.committer.sync()?;
        blocks.sort_by_key(|block| (block.row.span.ledger, block.row.span.offset));
        let outcome = self.copy_and_replace(victims, &blocks, disposal);
        // The victims' room comes back only once their files are closed.
        drop(blocks);
        self.monitor.set_scratch(0);
        outcome
    }

    fn copy_and_replace(
        &self,
        victims: &[(LogId, Log)],
        blocks: &[LiveBlock],
        disposal: Disposal,
    ) -> Result<u64, StepError> {
        let largest =
            victims.iter().map(|(_, log)| *log).max_by_key(|log| log.len).expect("a step has a victim");
        let bytes = blocks.iter().map(|block| u64::from(block.row.len)).sum();
        let mut growth = Growth::new();
        let fill = |log, writer: &mut Writer| self.fill(log, writer, blocks, &mut growth);
        let copy = if blocks.is_empty() { None } else { Some(self.write_log(bytes, Some(largest), fill)?) };
        self.monitor.allows_upkeep()?;
        self.monitor.fail_store_on_error(self.replace(victims, copy.as_ref(), &growth, disposal))?;
        let before: u64 = victims.iter().map(|(_, log)| log.len).sum();
        Ok(before.saturating_sub(copy.map_or(0, |copy| copy.len)))
    }

    /// Commits the edit, and then deletes the victims.
    fn replace(
        &self,
        victims: &[(LogId, Log)],
        copy: Option<&NewLog>,
        growth: &Growth,
        disposal: Disposal,
    ) -> Result<()> {
        let mut logs = self.logs.lock();
        let mut rows: Vec<Change> = victims.iter().map(|(id, _)| Change::Log(*id, None)).collect();
        for (id, growth) in growth {
            let catalog = self.catalog.read();
            if catalog.ledger(*id).is_some() {
                rows.push(Change::Stored(*id, catalog.stored(*id).saturating_add_signed(*growth)));
            }
        }
        match copy {
            Some(copy) => copy.commit(&mut logs, rows)?,
            None => logs.commit_edit(&[], rows)?,
        }
        for (id, log) in victims {
            self.open_logs.close(*id);
            let segment = entry_log::segment_id(*id, log.dir);
            match disposal {
                Disposal::Recycle => logs.discard(segment)?,
                Disposal::Delete => self.context.medium.delete(segment).or_else(Error::unless_not_found)?,
            }
        }
        copy.map_or(Ok(()), |copy| copy.trim(&logs))
    }

    fn fill(
        &self,
        log: LogId,
        writer: &mut Writer,
        mut blocks: &[LiveBlock],
        growth: &mut Growth,
    ) -> Result<(), StepError> {
        let mut throttle = Throttle::new(&self.context);
        while !blocks.is_empty() {
            let (run, rest) = blocks.split_at(self.run_length(blocks));
            let read: u64 = run.iter().map(|block| u64::from(block.row.len)).sum();
            let written = self.copy_run(run, log, writer)?;
            if written != read {
                *growth.entry(run[0].row.span.ledger).or_default() += written as i64 - read as i64;
            }
            self.context.stats.compaction_bytes.inc_by(written);
            if !self.writers_need_the_space() {
                throttle.pass(read);
            }
            blocks = rest;
        }
        Ok(())
    }

    /// How many of `blocks`, from the first on, become one. Within a block, times cannot go back.
    fn run_length(&self, blocks: &[LiveBlock]) -> usize {
        let mut spans = blocks.iter().map(|block| block.row.span);
        let first = spans.next();
        let rest =
            spans.take_while(|span| !self.catalog.read().has_time_step_at(span.ledger, span.first_entry));
        merge::run_length(first.into_iter().chain(rest))
    }

    /// Writes `run` as one block of `log`, and returns its length.
    fn copy_run(&self, run: &[LiveBlock], log: LogId, writer: &mut Writer) -> Result<u64, StepError> {
        if let [only] = run {
            let encoded = only.reader.encoded_block(&only.row).map_err(|error| only.unreadable(error))?;
            writer.add(only.row.span, &encoded, only.reader.log)?;
            return Ok(encoded.len() as u64);
        }
        let mut merged = Block::starting_at(&run[0].row.span);
        for part in run {
            for entry in part.reader.block(&part.row).map_err(|error| part.unreadable(error))?.entries() {
                merged.push(entry.data, entry.time);
            }
        }
        let mut encoded = Vec::new();
        format::encode_block(log, &merged, Codec::from(self.context.settings().compression), &mut encoded);
        writer.add(merged.span, &encoded, log)?;
        Ok(encoded.len() as u64)
    }

    /// Whether writers are waiting for space, or soon will be.
    fn writers_need_the_space(&self) -> bool {
        let space = self.monitor.space();
        let is_tight = |dir: &Dir| dir.room(&space.settings) < 2 * self.context.sizes.entry_log;
        space.state().reason().is_some() || space.ledger_dirs().all(is_tight)
    }
}
