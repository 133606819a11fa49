//! One step of compaction: the live blocks of some logs, the victims, are copied to a new one.

use std::collections::BTreeMap;
use std::sync::Arc;

use nix::errno::Errno;

use super::{Compactor, merge};
use crate::bookie::throttle::Throttle;
use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, LogReader, Row, Writer, format};
use crate::error::{Action, Error, Location, Result};
use crate::ids::{LedgerId, LogId};
use crate::medium::{Segment, SegmentId};
use crate::space::{Dir, Spender};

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

struct LiveBlock {
    reader: LogReader,
    row: Row,
}

impl LiveBlock {
    fn unreadable(&self, error: Error) -> StepError {
        StepError::Unreadable(self.reader.log, error)
    }
}

/// The new log.
struct Copy {
    id: SegmentId,
    file: Arc<dyn Segment>,
    len: u64,
    /// By ledger, how many bytes merging has added to what its blocks take. Mostly negative.
    growth: BTreeMap<LedgerId, i64>,
}

impl Compactor {
    /// Returns the bytes freed.
    pub(super) fn compact(&self, victims: &[LogId]) -> Result<u64, StepError> {
        self.monitor.allows_upkeep()?;
        let victims = self.stop_growth(victims);
        let blocks = self.live_blocks(&victims)?;
        // A deletion that a power cut could undo must not cost the ledger its blocks.
        self.committer.sync()?;

        let outcome = self.copy_and_replace(&victims, &blocks);
        drop(blocks);
        self.monitor.set_scratch(0);
        outcome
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

    /// In order of their ledgers and offsets.
    fn live_blocks(&self, victims: &[(LogId, Log)]) -> Result<Vec<LiveBlock>, StepError> {
        let mut blocks = Vec::new();
        for (id, log) in victims {
            let unreadable = |error| StepError::Unreadable(*id, error);
            let reader = self.open_logs.reader(*id).map_err(unreadable)?;
            let rows = reader.rows(0, log.len).map_err(unreadable)?;
            let live = self.catalog.filter(&rows, |catalog, row| catalog.ledger(row.span.ledger).is_some());
            blocks.extend(live.into_iter().map(|row| LiveBlock { reader: reader.clone(), row }));
        }
        blocks.sort_by_key(|block| (block.row.span.ledger, block.row.span.offset));
        Ok(blocks)
    }

    fn copy_and_replace(&self, victims: &[(LogId, Log)], blocks: &[LiveBlock]) -> Result<u64, StepError> {
        let largest =
            victims.iter().map(|(_, log)| *log).max_by_key(|log| log.len).expect("a step has a victim");
        let copy = if blocks.is_empty() { None } else { Some(self.copy(largest, blocks)?) };
        self.monitor.allows_upkeep()?;
        self.monitor.fail_store_on_error(self.replace(victims, copy.as_ref()))?;
        let before: u64 = victims.iter().map(|(_, log)| log.len).sum();
        Ok(before.saturating_sub(copy.map_or(0, |copy| copy.len)))
    }

    /// Commits the edit, and then deletes the victims.
    fn replace(&self, victims: &[(LogId, Log)], copy: Option<&Copy>) -> Result<()> {
        let mut logs = self.logs.lock();
        let mut rows: Vec<Change> = victims.iter().map(|(id, _)| Change::Log(*id, None)).collect();
        if let Some(copy) = copy {
            rows.push(Change::Log(LogId(copy.id.number), Some(Log { dir: copy.id.dir, len: copy.len })));
            for (id, growth) in &copy.growth {
                let catalog = self.catalog.read();
                if catalog.ledger(*id).is_some() {
                    rows.push(Change::Stored(*id, catalog.stored(*id).saturating_add_signed(*growth)));
                }
            }
        }
        if let Err(error) = logs.commit_edit(&[], rows) {
            // After any other error the edit may have reached the disk, so the copy must stay.
            if let Some(copy) = copy
                && error.is_no_space()
            {
                logs.discard(copy.id)?;
            }
            return Err(error);
        }
        for (id, log) in victims {
            self.open_logs.close(*id);
            logs.discard(entry_log::segment_id(*id, log.dir))?;
        }
        // A copy that was made in a spare gives up the rest of it, if another spare is at hand.
        if let Some(copy) = copy
            && logs.has_spare_in(copy.id.dir)
        {
            copy.file.cut(copy.len)?;
        }
        Ok(())
    }

    /// Writes `blocks` to a new log, durably, or leaves nothing behind.
    fn copy(&self, largest_victim: Log, blocks: &[LiveBlock]) -> Result<Copy, StepError> {
        let bytes = blocks.iter().map(|block| u64::from(block.row.len)).sum();
        self.monitor.set_scratch(bytes);
        let mut logs = self.logs.lock();
        let space = self.monitor.space();
        let next_in_turn = space.choose(largest_victim.dir, bytes);
        let dir = if space.has_room(next_in_turn, bytes) { next_in_turn } else { largest_victim.dir };
        if space.flags.leaving == Some(dir) {
            return Err(Error::io(
                Action::Write,
                Location::Named("the other ledger directories"),
                Errno::ENOSPC,
            )
            .into());
        }
        let id = logs.new_name(dir);
        let created = logs.create(id, &space, Spender::Compaction { returns: largest_victim.len });
        drop(logs);

        let outcome = match created {
            Ok(file) => self.fill(id, file, blocks),
            Err(error) => Err(StepError::Other(error)),
        };
        if let Err(StepError::Other(error)) = &outcome
            && !error.is_no_space()
        {
            self.monitor.fail_store(error);
        }
        if outcome.is_err() && self.monitor.allows_upkeep().is_ok() {
            let discarded = self.logs.lock().discard(id);
            self.monitor.fail_store_on_error(discarded)?;
        }
        outcome
    }

    fn fill(
        &self,
        id: SegmentId,
        file: Arc<dyn Segment>,
        mut blocks: &[LiveBlock],
    ) -> Result<Copy, StepError> {
        let log = LogId(id.number);
        let mut writer = Writer::new(log, file.clone(), 0);
        let mut growth = BTreeMap::new();
        let mut throttle = Throttle::new(&self.context);
        while !blocks.is_empty() {
            let (run, rest) = blocks.split_at(self.run_length(blocks));
            let read: u64 = run.iter().map(|block| u64::from(block.row.len)).sum();
            let written = self.copy_run(run, log, &mut writer)?;
            if written != read {
                *growth.entry(run[0].row.span.ledger).or_default() += written as i64 - read as i64;
            }
            self.context.stats.compaction_bytes.inc_by(written);
            if !self.writers_need_the_space() {
                throttle.pass(read);
            }
            blocks = rest;
        }
        let len = writer.finish(self.context.medium.sector())?;
        self.context.medium.sync_names(id)?;
        Ok(Copy { id, file, len, growth })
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
