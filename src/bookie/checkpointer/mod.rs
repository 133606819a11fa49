//! Checkpoints: the write cache goes to entry logs, the catalog records that, and the journal is recycled.
//!
//! Invariants:
//! - The mark never passes a record that the journal could still lose.
//! - Blocks are left out only for a deletion that is durable, or that their own edit records.
//! - A journal segment is recycled only once the durable mark has passed it.
//! - An attempt that finds no room gives back all that it took, and its generation too.

mod catalog_size;
mod output;

use std::sync::Arc;

use self::output::Output;
use super::committer::Committer;
use super::context::Context;
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::shared_catalog::SharedCatalog;
use super::write_cache::{Cached, Frozen};
use crate::catalog::Change;
use crate::error::{Error, Result};
use crate::ids::LedgerId;
use crate::journal::Ring;
use crate::locks::{Mutex, Rank};
use crate::medium::SegmentId;

pub struct Checkpointer {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    /// Its lock is held through a checkpoint.
    ring: Mutex<Ring>,
}

impl Checkpointer {
    pub(super) fn new(parts: &Foundation, ring: Ring) -> Checkpointer {
        Checkpointer {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            ring: Mutex::new(Rank::Checkpointer, ring),
        }
    }

    /// Readies a store that has just been opened for changes. `unlisted` are the logs that a crash has left.
    pub(super) fn finish_recovery(&self, unlisted: &[SegmentId]) -> Result<()> {
        let mut ring = self.ring.lock();
        self.logs.lock().clear_debris(unlisted)?;
        self.replenish(&mut ring)
    }

    /// Stores all that is cached by now. If there is no room, it stays cached, and the state says so.
    pub fn checkpoint(&self) -> Result<()> {
        let mut ring = self.ring.lock();
        let mut outcome = self.attempt(&mut ring);
        if outcome.as_ref().is_err_and(Error::is_no_space) {
            // The second attempt starts a new log, which can come from the reserve.
            outcome = self.attempt(&mut ring);
        }
        self.monitor.set_stall(outcome.clone().err().filter(Error::is_no_space));
        outcome
    }

    /// Lets the simulation make changes in the middle of a checkpoint, as other threads do.
    #[cfg(test)]
    pub fn begin_checkpoint(&self) {
        if self.committer.frozen().is_none() {
            self.committer.freeze();
        }
    }

    fn attempt(&self, ring: &mut Ring) -> Result<()> {
        self.monitor.measure();
        self.monitor.allows_upkeep()?;
        if let Some(begun) = self.committer.frozen() {
            self.store_or_thaw(begun)?;
        }
        if let Some(frozen) = self.committer.freeze() {
            self.store_or_thaw(frozen)?;
        }
        self.monitor.fail_store_on_error(self.replenish(ring))
    }

    fn store_or_thaw(&self, frozen: Arc<Frozen>) -> Result<()> {
        let outcome = self.monitor.fail_store_on_error(self.store(&frozen));
        if outcome.as_ref().is_err_and(Error::is_no_space) {
            self.committer.thaw(frozen);
        }
        outcome
    }

    fn store(&self, frozen: &Frozen) -> Result<()> {
        let mut logs = self.logs.lock();
        let ledgers =
            self.catalog.filter(&frozen.ledgers(), |catalog, (id, _)| catalog.ledger(*id).is_some());
        // This makes durable both the records before the mark and the deletions that were just seen.
        self.committer.sync_journal()?;

        let mut output = Output::new(&self.context, &self.catalog, &mut logs, self.monitor.space());
        match self.write_and_commit(&mut output, &ledgers, frozen) {
            Ok(()) => {}
            Err(error) if error.is_no_space() => {
                output.take_back()?;
                return Err(error);
            }
            // The edit may have reached the disk, so its logs must stay.
            Err(error) => return Err(error),
        }
        self.monitor.measure();
        self.committer.release(frozen);
        if let Some(bytes) = output.passed_over() {
            self.monitor.meet_threshold(bytes);
        }
        self.context.stats.checkpoints.inc();
        self.context.wakeups.compactor.raise();
        Ok(())
    }

    fn write_and_commit(
        &self,
        output: &mut Output,
        ledgers: &[(LedgerId, &[Cached])],
        frozen: &Frozen,
    ) -> Result<()> {
        let mut rows = Vec::new();
        let mut total = 0;
        for (id, blocks) in ledgers {
            let mut bytes = 0;
            for cached in *blocks {
                bytes += output.add(&*cached.load()?)?;
            }
            rows.push(Change::Stored(*id, self.catalog.stored(*id) + bytes));
            total += bytes;
        }
        rows.push(Change::Mark(frozen.mark));
        output.commit(frozen.changes(), rows)?;
        self.context.stats.checkpoint_bytes.inc_by(total);
        Ok(())
    }

    /// Recycles the journal behind the mark, and allocates what a full disk would otherwise deny.
    fn replenish(&self, ring: &mut Ring) -> Result<()> {
        let refilled = self.refill_journal(ring);
        // The journal needs two ready segments to take an append that ends the present one.
        let is_starved = self.committer.ready_journal_segments() < 2;
        refilled.clone().or_else(Error::unless_no_space)?;
        self.committer.begin_run()?;
        let mut logs = self.logs.lock();
        self.resize_catalog(&mut logs)?;
        logs.refill_reserve(self.monitor.space())?;
        if is_starved { refilled } else { Ok(()) }
    }

    fn refill_journal(&self, ring: &mut Ring) -> Result<()> {
        let mark = self.catalog.read().mark();
        while let Some(segment) = ring.refill(&*self.context.medium, mark.segment, &self.context.sizes)? {
            self.committer.add_journal_segment(segment);
        }
        Ok(())
    }
}
