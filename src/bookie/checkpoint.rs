//! A checkpoint: the write cache goes to entry logs, the catalog records that, and the journal is free.

use std::sync::Arc;

use super::write_cache::{Cached, Generation};
use super::{Bookie, Keeper, Signal};
use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, Writer, format};
use crate::error::{Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::journal::Position;
use crate::medium::{DirId, Segment};
use crate::space::{Space, Spender};

/// Spreads one checkpoint's blocks over as many logs as it takes.
struct Output<'a> {
    bookie: &'a Bookie,
    keeper: &'a mut Keeper,
    /// A copy, on which the bytes written so far are counted.
    space: Space,
    writer: Option<(LogId, DirId, Writer)>,
    finished: Vec<Change>,
    /// What to take back if room runs out: the new logs, and the size that the open one had.
    created: Vec<(LogId, DirId)>,
    extended: Option<(Arc<dyn Segment>, u64)>,
    scratch: Vec<u8>,
    /// The size of a block that went elsewhere because a directory had no room for it.
    passed_over: u64,
}

impl Output<'_> {
    /// Returns the bytes that the block takes.
    fn add(&mut self, block: &Block) -> Result<u64> {
        let mut encoded = std::mem::take(&mut self.scratch);
        let likely = self.writer.as_ref().map(|(log, ..)| *log).or(self.keeper.open_log).unwrap_or_default();
        encoded.clear();
        format::encode_block(likely, block, Codec::from(self.space.settings.compression), &mut encoded);
        let len = encoded.len() as u64;
        let (log, dir, mut writer) = self.writer_for(len)?;
        writer.add(block.span, &encoded, likely)?;
        self.space.consume(dir, len);
        (self.writer, self.scratch) = (Some((log, dir, writer)), encoded);
        Ok(len)
    }

    fn writer_for(&mut self, len: u64) -> Result<(LogId, DirId, Writer)> {
        if let Some((log, dir, writer)) = self.writer.take() {
            if self.fits(dir, writer.len(), len) {
                return Ok((log, dir, writer));
            }
            self.finish(log, dir, writer)?;
        } else if let Some(open) = self.reopen(len) {
            return Ok(open);
        }
        let dir = self.space.choose(self.keeper.last_dir, len);
        if self.space.has_room(dir, len)
            && self.space.ledger_dirs().any(|dir| dir.takes_appends() && dir.room(&self.space.settings) < len)
        {
            self.passed_over = len;
        }
        let log = self.keeper.take_log_id();
        (self.keeper.last_dir, self.keeper.open_log) = (dir, Some(log));
        self.created.push((log, dir));
        let id = entry_log::segment_id(log, dir);
        let file = self.keeper.reserve.new_log(&*self.bookie.medium, &self.space, id, Spender::Checkpoint)?;
        Ok((log, dir, Writer::new(log, file, 0)))
    }

    /// Whether a log of `log_len` bytes in `dir` is the right place for `len` more.
    fn fits(&self, dir: DirId, log_len: u64, len: u64) -> bool {
        let nowhere_better = || !self.space.has_room(self.space.choose(dir, len), len);
        log_len + len <= self.bookie.sizes.entry_log + entry_log::BLOCK_SIZE / 2
            && (self.space.has_room(dir, len) || nowhere_better())
    }

    /// Carries on in the log that the last checkpoint left open, unless it is unfit in any way.
    fn reopen(&mut self, len: u64) -> Option<(LogId, DirId, Writer)> {
        let log = self.keeper.open_log?;
        let Log { dir, len: committed } = *self.bookie.core.lock().catalog.logs.get(&log)?;
        let file = self.bookie.medium.open(entry_log::segment_id(log, dir)).ok()?;
        let size = file.size().ok().filter(|size| *size >= committed && self.fits(dir, committed, len))?;
        self.extended = Some((file.clone(), size));
        Some((log, dir, Writer::new(log, file, committed)))
    }

    fn finish(&mut self, log: LogId, dir: DirId, writer: Writer) -> Result<()> {
        let len = writer.finish(self.bookie.medium.sector())?;
        if self.created.contains(&(log, dir)) {
            self.bookie.medium.sync_names(entry_log::segment_id(log, dir))?;
        }
        self.finished.push(Change::Log(log, Some(Log { dir, len })));
        Ok(())
    }

    /// Stores the blocks, then commits the edit. Returns the rows of the edit that memory lacks.
    fn store(
        &mut self,
        ledgers: Vec<(LedgerId, u64, &Vec<Cached>)>,
        changes: &[u8],
        mark: Position,
    ) -> Result<Vec<Change>> {
        let (mut rows, mut written) = (Vec::new(), 0);
        for (ledger, stored, blocks) in ledgers {
            let bytes = blocks.iter().map(|cached| self.add(&*cached.load()?)).sum::<Result<u64>>()?;
            rows.push(Change::Stored(ledger, stored + bytes));
            written += bytes;
        }
        if let Some((log, dir, writer)) = self.writer.take() {
            self.finish(log, dir, writer)?;
        }
        rows.append(&mut self.finished);
        rows.push(Change::Mark(mark));
        self.bookie.commit_edit(self.keeper, changes, &mut rows)?;
        self.bookie.stats.checkpoint_bytes.inc_by(written);
        Ok(rows)
    }

    /// Gives back the space of an attempt that ran out of it.
    fn take_back(&mut self) -> Result<()> {
        // The open log may be what could not grow, so the next attempt starts one from the reserve.
        self.keeper.open_log = None;
        if let Some((file, size)) = self.extended.take() {
            file.cut(size)?;
        }
        let mut created = self.created.iter().map(|(log, dir)| entry_log::segment_id(*log, *dir));
        created.try_for_each(|id| self.keeper.reserve.discard(&*self.bookie.medium, id))
    }
}

impl Keeper {
    pub(super) fn take_log_id(&mut self) -> LogId {
        self.next_log.0 += 1;
        LogId(self.next_log.0 - 1)
    }
}

impl Bookie {
    /// Stores all that is cached by now. If there is no room, it stays cached, and the state says so.
    pub fn checkpoint(&self) -> Result<()> {
        let keeper = &mut *self.keeper.lock();
        let mut outcome = self.checkpoint_cached(keeper);
        if outcome.as_ref().is_err_and(|error| error.is_no_space()) {
            outcome = self.checkpoint_cached(keeper);
        }
        let stalled = outcome.as_ref().err().filter(|error| error.is_no_space());
        let stalled = stalled.map(|error| format!("entries have to stay in the journal: {error}"));
        self.measure_and(|core| core.space.flags.stalled = stalled);
        outcome
    }

    fn checkpoint_cached(&self, keeper: &mut Keeper) -> Result<()> {
        self.measure();
        self.may_write()?;
        // An earlier attempt may have left a generation, which goes first.
        let rounds = 1 + usize::from(self.core.lock().cache.frozen.is_some());
        for (generation, mark) in (0..rounds).filter_map(|_| self.freeze()) {
            self.latch(self.store_generation(keeper, &generation, mark))?;
        }
        self.latch(self.upkeep(keeper))
    }

    /// Ends the active generation, unless one is waiting to be stored already. Returns the one that waits.
    fn freeze(&self) -> Option<(Arc<Generation>, Position)> {
        let core = &mut *self.core.lock();
        let mark = core.journal.as_ref()?.position();
        // Until a run's first change is durable, the mark must not claim that run's number.
        let mark = Position { run: mark.run - u32::from(!core.commit.run_begun), ..mark };
        if mark.seq > core.catalog.mark.seq && core.cache.frozen.is_none() {
            core.cache.freeze(&core.catalog, mark);
        }
        core.cache.frozen.clone()
    }

    /// Lets the simulation make changes in the middle of a checkpoint, as other threads do.
    #[cfg(test)]
    pub fn begin_checkpoint(&self) {
        self.freeze();
    }

    fn store_generation(&self, keeper: &mut Keeper, generation: &Generation, mark: Position) -> Result<()> {
        let core = self.core.lock();
        let live = generation.ledgers.iter().filter(|(id, _)| core.catalog.ledger(**id).is_some());
        let mut ledgers: Vec<_> = live.map(|(id, blocks)| (*id, core.catalog.stored(*id), blocks)).collect();
        let space = core.space.clone();
        drop(core);
        ledgers.sort_unstable_by_key(|(id, ..)| *id);
        // The mark must not pass what the journal could still lose, and the deletions for which
        // blocks are left out must be final.
        self.sync()?;

        let (writer, finished, created, extended, scratch, passed_over) = Default::default();
        let mut output =
            Output { bookie: self, keeper, space, writer, finished, created, extended, scratch, passed_over };
        let rows = match output.store(ledgers, &generation.changes, mark) {
            // After any other error the edit may have reached the disk, so its logs must stay.
            Err(error) if error.is_no_space() => return output.take_back().and(Err(error)),
            stored => stored?,
        };
        self.measure_and(|core| {
            core.apply_edit(rows);
            core.cache.frozen = None;
        });
        if output.passed_over > 0 {
            let core = &mut *self.core.lock();
            core.space.meet_threshold(output.passed_over);
            self.judge(core);
        }
        self.stats.checkpoints.inc();
        [&self.gc_wanted, &self.index_wanted].into_iter().for_each(Signal::raise);
        Ok(())
    }

    /// Makes `journaled` and then `rows` durable in the catalog, as one edit.
    pub(super) fn commit_edit(
        &self,
        keeper: &mut Keeper,
        journaled: &[u8],
        rows: &mut Vec<Change>,
    ) -> Result<()> {
        rows.push(Change::NextLog(keeper.next_log));
        let mut edit = journaled.to_vec();
        Change::encode_all(rows, &mut edit);
        let frees_space = rows.iter().any(|row| matches!(row, Change::Log(_, None)));
        keeper.store.commit(&*self.medium, &edit, frees_space)?;
        self.stats.catalog_bytes.inc_by(edit.len() as u64);
        Ok(())
    }

    /// Recycles the journal behind the mark, and allocates what a full disk would otherwise deny.
    pub(super) fn upkeep(&self, keeper: &mut Keeper) -> Result<()> {
        let best_effort = |outcome: Result<()>| outcome.or_else(Error::unless_no_space);
        let mark = self.core.lock().catalog.mark.segment;
        let mut refill = || {
            while let Some(segment) = keeper.ring.refill(&*self.medium, mark, &self.sizes)? {
                let core = &mut *self.core.lock();
                core.journal.iter_mut().for_each(|journal| journal.add_ready(segment.clone()));
                self.announce_progress(core);
            }
            Ok(())
        };
        let refilled = refill();
        // The journal needs two ready segments to take an append that ends the present one.
        let starved = self.core.lock().journal.as_ref().is_some_and(|journal| journal.ready_segments() < 2);
        best_effort(refilled.clone())?;
        self.begin_run()?;
        best_effort(keeper.store.allocate_ahead(&*self.medium))?;
        let mut space = self.core.lock().space.clone();
        best_effort(keeper.reserve.refill(&*self.medium, &mut space))?;
        self.stats.reserve_bytes.set((keeper.reserve.bytes() + keeper.store.allocated()) as i64);
        self.measure();
        if starved { refilled } else { Ok(()) }
    }
}

impl super::Core {
    /// Applies the rows of a durable edit. A ledger may have been deleted since they were worked out.
    pub(super) fn apply_edit(&mut self, rows: Vec<Change>) {
        for row in rows {
            if !matches!(row, Change::Stored(id, _) if self.catalog.ledger(id).is_none()) {
                self.catalog.apply(row);
            }
        }
    }
}
