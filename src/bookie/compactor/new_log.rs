//! Writes a whole entry log beside the checkpoints: the copy of a compaction, or the blocks that a healing restores.

use std::sync::Arc;

use nix::errno::Errno;

use super::Compactor;
use super::step::StepError;
use crate::bookie::log_manager::LogManager;
use crate::catalog::{Change, Log};
use crate::entry_log::{Span, Writer};
use crate::error::{Action, Error, Location, Result};
use crate::ids::LogId;
use crate::medium::{Segment, SegmentId};
use crate::space::Spender;

/// It is durable, and the catalog does not list it yet.
pub struct NewLog {
    id: SegmentId,
    file: Arc<dyn Segment>,
    pub len: u64,
}

impl NewLog {
    /// Lists it, in one edit with `rows`.
    pub fn commit(&self, logs: &mut LogManager, mut rows: Vec<Change>) -> Result<()> {
        rows.push(Change::Log(LogId(self.id.number), Some(Log { dir: self.id.dir, len: self.len })));
        let outcome = logs.commit_edit(&[], rows);
        // After any other error the edit may have reached the disk, so the log must stay.
        if outcome.as_ref().is_err_and(Error::is_no_space) {
            logs.discard(self.id)?;
        }
        outcome
    }

    /// One that was made in a spare gives up the rest of it, if another spare is at hand.
    pub fn trim(&self, logs: &LogManager) -> Result<()> {
        if logs.has_spare_in(self.id.dir) { self.file.cut(self.len) } else { Ok(()) }
    }
}

impl Compactor {
    /// Adds a log of blocks that the ledgers lack, and closes the gaps that they fill. The blocks are in order, and
    /// encoded for log 0. If they stand in for a log that has been `dropped`, they may have its room above the threshold.
    pub(in crate::bookie) fn add_restored(
        &self,
        blocks: &[(Span, Vec<u8>)],
        dropped: Option<Log>,
    ) -> Result<()> {
        let _known = self.known.lock();
        self.monitor.allows_upkeep()?;
        let bytes = blocks.iter().map(|(_, encoded)| encoded.len() as u64).sum();
        // No victim gives a spare back afterwards.
        let home = dropped.map(|log| Log { len: 0, ..log });
        let written = self.write_log(bytes, home, |_, writer| {
            Ok(blocks.iter().try_for_each(|(span, encoded)| writer.add(*span, encoded, LogId(0)))?)
        });
        let outcome = written.map_err(Error::from).and_then(|log| {
            self.monitor.allows_upkeep()?;
            self.monitor.fail_store_on_error(self.commit_restored(&log, blocks))
        });
        self.monitor.set_scratch(0);
        outcome
    }

    fn commit_restored(&self, log: &NewLog, blocks: &[(Span, Vec<u8>)]) -> Result<()> {
        let mut logs = self.logs.lock();
        let mut rows = Vec::new();
        for of_ledger in blocks.chunk_by(|(a, _), (b, _)| a.ledger == b.ledger) {
            let restored = of_ledger.iter().map(|(span, _)| span.offset..span.end());
            rows.extend(self.catalog.read().closing_gaps(of_ledger[0].0.ledger, restored));
        }
        log.commit(&mut logs, rows)?;
        log.trim(&logs)
    }

    /// Has `fill` write about so many `bytes` to a new log, durably, or leaves nothing behind. The caller gives the
    /// scratch back. If no directory has room below its threshold, the log goes beside the one that it `replaces`.
    pub(super) fn write_log(
        &self,
        bytes: u64,
        replaces: Option<Log>,
        fill: impl FnOnce(LogId, &mut Writer) -> Result<(), StepError>,
    ) -> Result<NewLog, StepError> {
        self.monitor.set_scratch(bytes);
        let mut logs = self.logs.lock();
        let space = self.monitor.space();
        let next_in_turn = space.choose(replaces.map_or(logs.last_dir, |log| log.dir), bytes);
        let beside =
            replaces.map(|log| log.dir).filter(|dir| space.ledger_dirs().any(|it| it.reading.id == *dir));
        let Some(dir) = space.has_room(next_in_turn, bytes).then_some(next_in_turn).or(beside) else {
            return Err(Error::io(Action::Write, Location::Named("a new entry log"), Errno::ENOSPC).into());
        };
        let id = logs.new_name(dir);
        let created =
            logs.create(id, &space, Spender::Compaction { returns: replaces.map_or(0, |log| log.len) });
        drop(logs);

        let outcome = created.map_err(StepError::Other).and_then(|file| {
            let mut writer = Writer::new(LogId(id.number), file.clone(), 0);
            fill(LogId(id.number), &mut writer)?;
            let len = writer.finish(self.context.medium.sector())?;
            self.context.medium.sync_names(id)?;
            Ok(NewLog { id, file, len })
        });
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
}
