//! One step of compaction: copy the live blocks of some logs to a new one, merging the small ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Bookie, gc};
use crate::catalog::{Change, Log};
use crate::entry_log::{self, Block, Codec, Reader, Row, Writer, format};
use crate::error::{Error, Result};
use crate::ids::{LedgerId, LogId};
use crate::medium::{Segment, SegmentId};
use crate::space::{Dir, Spender};

/// With the log that could not be read, if that is the cause.
type Failure = (Option<LogId>, Error);

fn blameless(error: Error) -> Failure {
    (None, error)
}

struct Copy {
    id: SegmentId,
    file: Arc<dyn Segment>,
    len: u64,
    /// By ledger, how many bytes merging has added to what its blocks take. Mostly negative.
    growth: BTreeMap<LedgerId, i64>,
}

impl Bookie {
    /// Replaces `victims` in one catalog edit, and only then deletes them. Returns the bytes freed.
    pub(super) fn compact(&self, victims: &[LogId]) -> Result<u64, Failure> {
        self.may_write().map_err(blameless)?;
        let logs: Vec<(LogId, Log)> = {
            let mut keeper = self.keeper.lock();
            keeper.open_log.take_if(|open| victims.contains(open));
            let core = self.core.lock();
            victims.iter().filter_map(|id| Some((*id, *core.catalog.logs.get(id)?))).collect()
        };
        let mut blocks = Vec::new();
        for (id, log) in &logs {
            let read = self.log_reader(*id).and_then(|reader| Ok((reader.rows(0, log.len)?, reader)));
            let (rows, reader) = read.map_err(|error| (Some(*id), error))?;
            for rows in rows.chunks(1024) {
                let core = self.core.lock();
                let live = rows.iter().filter(|row| core.catalog.ledger(row.span.ledger).is_some());
                blocks.extend(live.map(|row| (reader.clone(), *row)));
            }
        }
        blocks.sort_by_key(|(_, row)| (row.span.ledger, row.span.offset));
        // A deletion that a power cut could undo must not cost the ledger its blocks.
        self.sync().map_err(blameless)?;

        let outcome = self.replace(&logs, blocks);
        self.measure_and(|core| core.space.scratch = 0);
        outcome
    }

    fn replace(&self, logs: &[(LogId, Log)], blocks: Vec<(Reader, Row)>) -> Result<u64, Failure> {
        let largest = logs.iter().map(|(_, log)| log).max_by_key(|log| log.len);
        let copy = match largest.filter(|_| !blocks.is_empty()) {
            Some(largest) => Some(self.copy(largest, blocks)?),
            None => None,
        };
        let keeper = &mut *self.keeper.lock();
        let mut rows: Vec<Change> = logs.iter().map(|(id, _)| Change::Log(*id, None)).collect();
        if let Some(copy) = &copy {
            rows.push(Change::Log(LogId(copy.id.number), Some(Log { dir: copy.id.dir, len: copy.len })));
            let core = self.core.lock();
            let live = copy.growth.iter().filter(|(id, _)| core.catalog.ledger(**id).is_some());
            rows.extend(
                live.map(|(id, by)| Change::Stored(*id, core.catalog.stored(*id).saturating_add_signed(*by))),
            );
        }
        let committed = self.may_write().and_then(|()| self.latch(self.commit_edit(keeper, &[], &mut rows)));
        // After any other error the edit may have reached the disk, so the copy must stay.
        if let (Err(error), Some(copy)) = (&committed, &copy)
            && error.is_no_space()
        {
            self.latch(keeper.reserve.discard(&*self.medium, copy.id)).map_err(blameless)?;
        }
        committed.map_err(blameless)?;
        self.core.lock().apply_edit(rows);
        self.index_wanted.raise();

        for (id, log) in logs {
            self.read_cache.forget_log(*id);
            self.latch(keeper.reserve.discard(&*self.medium, entry_log::segment_id(*id, log.dir)))
                .map_err(blameless)?;
        }
        // A copy that was made in a spare gives up the rest of it, if another spare is at hand.
        if let Some(copy) = copy.as_ref().filter(|copy| keeper.reserve.count(copy.id.dir) > 0) {
            self.latch(copy.file.cut(copy.len)).map_err(blameless)?;
        }
        Ok(logs.iter().map(|(_, log)| log.len).sum::<u64>().saturating_sub(copy.map_or(0, |copy| copy.len)))
    }

    /// Writes `blocks` to a new log, durably, or leaves nothing behind. `beside` is the largest victim.
    fn copy(&self, beside: &Log, blocks: Vec<(Reader, Row)>) -> Result<Copy, Failure> {
        let bytes = blocks.iter().map(|(_, row)| u64::from(row.len)).sum();
        self.measure_and(|core| core.space.scratch = bytes);
        let mut keeper = self.keeper.lock();
        let space = self.core.lock().space.clone();
        let roomy = Some(space.choose(beside.dir, bytes)).filter(|dir| space.has_room(*dir, bytes));
        let log = keeper.take_log_id();
        let id = entry_log::segment_id(log, roomy.unwrap_or(beside.dir));
        let file = self.latch(keeper.reserve.new_log(
            &*self.medium,
            &space,
            id,
            Spender::Compaction { returns: beside.len },
        ));
        drop(keeper);
        let copied = file.map_err(blameless).and_then(|file| {
            let mut writer = Writer::new(log, file.clone(), 0);
            let growth = self.copy_blocks(log, &mut writer, &blocks)?;
            let len =
                writer.finish(self.medium.sector()).and_then(|len| self.medium.sync_names(id).map(|()| len));
            Ok(Copy { id, file, len: self.latch(len).map_err(blameless)?, growth })
        });
        if copied.is_err() && self.may_write().is_ok() {
            let discarded = self.keeper.lock().reserve.discard(&*self.medium, id);
            self.latch(discarded).map_err(blameless)?;
        }
        copied
    }

    fn copy_blocks(
        &self,
        log: LogId,
        writer: &mut Writer,
        mut blocks: &[(Reader, Row)],
    ) -> Result<BTreeMap<LedgerId, i64>, Failure> {
        let (codec, mut growth, mut pace) =
            (Codec::from(self.settings().compression), BTreeMap::new(), Instant::now());
        while let Some((first_reader, first)) = blocks.first() {
            let mut span = first.span;
            let mut merge = |next: &entry_log::Span| {
                gc::merges(&span, next) && {
                    (span.bytes, span.entries) = (span.bytes + next.bytes, span.entries + next.entries);
                    true
                }
            };
            let run;
            (run, blocks) =
                blocks.split_at(1 + blocks[1..].iter().take_while(|(_, row)| merge(&row.span)).count());
            let read: u64 = run.iter().map(|(_, row)| u64::from(row.len)).sum();
            let (span, encoded, origin) = if run.len() == 1 {
                let encoded =
                    first_reader.encoded_block(first).map_err(|error| (Some(first_reader.log), error))?;
                (first.span, encoded, first_reader.log)
            } else {
                let (mut merged, mut encoded) = (Block::starting_at(&first.span), Vec::new());
                for (reader, row) in run {
                    let block = reader.block(row).map_err(|error| (Some(reader.log), error))?;
                    block.entries().for_each(|entry| merged.push(entry.data, entry.time));
                }
                format::encode_block(log, &merged, codec, &mut encoded);
                *growth.entry(span.ledger).or_default() += encoded.len() as i64 - read as i64;
                (merged.span, encoded, log)
            };
            self.latch(writer.add(span, &encoded, origin)).map_err(blameless)?;
            self.stats.compaction_bytes.inc_by(encoded.len() as u64);
            if !self.is_pressed() {
                self.throttle(&mut pace, read);
            }
        }
        Ok(growth)
    }

    /// Whether writers are waiting for space, or soon will be.
    fn is_pressed(&self) -> bool {
        let space = &self.core.lock().space;
        let is_tight = |dir: &Dir| dir.room(&space.settings) < 2 * self.sizes.entry_log;
        space.state().reason().is_some() || space.ledger_dirs().all(is_tight)
    }

    /// Keeps to `compaction-rate`.
    pub(super) fn throttle(&self, due: &mut Instant, bytes: u64) {
        let Some(rate) = self.settings().compaction_rate else { return };
        *due = Instant::now().max(*due + Duration::from_secs_f64(bytes as f64 / rate as f64));
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}
