//! Garbage collection: which entry logs to delete or compact.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::Bookie;
use crate::catalog::Log;
use crate::entry_log::{BLOCK_SIZE, Row, Span};
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::{LedgerId, LogId};
use crate::medium::DirId;
use crate::space::{Access, State};
use crate::text;

/// While writes are refused, even this little garbage is worth a copy.
const THOROUGH: f64 = 0.97;
/// About what a block's row takes in a table.
const ROW: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Effort {
    Minor,
    Major,
    Thorough,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Progress {
    pub running: bool,
    pub done_bytes: u64,
    pub total_bytes: u64,
    /// What the last collection that was asked for did.
    pub last: String,
}

/// What a log's tables say, by ledger, so that they need not be read again after each deletion.
struct Summary {
    len: u64,
    /// For each ledger its bytes, and how many of those are in blocks small enough to gain by merging.
    ledgers: Vec<(LedgerId, u32, u32)>,
}

#[derive(Default)]
pub(super) struct Collector {
    summaries: BTreeMap<LogId, Summary>,
    /// Logs with a block that failed its check. They stay while any ledger in them does.
    damaged: Vec<LogId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Candidate {
    log: LogId,
    dir: DirId,
    len: u64,
    live: u64,
    /// What the live blocks are expected to take after merging.
    worth: u64,
}

impl Summary {
    fn new(len: u64, mut rows: Vec<Row>) -> Summary {
        rows.sort_by_key(|row| (row.span.ledger, row.span.offset));
        let bytes = |row: &Row| row.len + ROW as u32;
        let of_ledger = |rows: &[Row]| {
            let merges = rows.windows(2).filter(|pair| merges(&pair[0].span, &pair[1].span));
            (rows[0].span.ledger, rows.iter().map(bytes).sum(), merges.map(|pair| bytes(&pair[1])).sum())
        };
        Summary {
            len,
            ledgers: rows.chunk_by(|a, b| a.span.ledger == b.span.ledger).map(of_ledger).collect(),
        }
    }
}

/// Whether `next` is small enough that adding it to the block before pays.
pub(super) fn merges(block: &Span, next: &Span) -> bool {
    u64::from(next.bytes) < BLOCK_SIZE / 4 && block.can_take(next)
}

/// Groups the logs that are under `threshold` live into steps, the most rewarding first. The live
/// blocks of a step fit in one new log, so a step needs no more room than one spare gives.
fn plan(mut candidates: Vec<Candidate>, threshold: f64, log_size: u64, sector: u64) -> Vec<Vec<Candidate>> {
    let pays =
        |log: &Candidate| (log.worth as f64) < log.len as f64 * threshold && log.len - log.worth > sector;
    let (dead, mut steps): (Vec<_>, Vec<Vec<Candidate>>) =
        (candidates.extract_if(.., |log| log.live == 0).collect(), Vec::new());
    let room_for = |step: &[Candidate], log: &Candidate| {
        step[0].dir == log.dir && step.iter().map(|log| log.live).sum::<u64>() + log.live <= log_size
    };
    // In order of age, so that a step holds neighbouring blocks, which can merge.
    for log in candidates.iter().filter(|log| pays(log)) {
        match steps.iter_mut().rev().find(|step| step[0].dir == log.dir).filter(|step| room_for(step, log)) {
            Some(step) => step.push(*log),
            None => steps.push(vec![*log]),
        }
    }
    // Tiny logs ride along where there is room, or each collection would leave one more behind.
    for log in candidates.iter().filter(|log| !pays(log) && log.len < log_size / 16) {
        steps.iter_mut().find(|step| room_for(step, log)).into_iter().for_each(|step| step.push(*log));
    }
    steps.sort_by_key(|step| std::cmp::Reverse(step.iter().map(|log| log.len - log.worth).sum::<u64>()));
    dead.chunks(256).map(<[_]>::to_vec).chain(steps).collect()
}

impl Bookie {
    pub fn gc_progress(&self) -> Progress {
        self.gc_progress.lock().clone()
    }

    /// The effort that the disks call for now, if any.
    pub fn urgency(&self) -> Option<Effort> {
        let space = &self.core.lock().space;
        let refusing = matches!(space.state(), State::Full(_) | State::Exhausted(_));
        space.is_short().then_some(if refusing { Effort::Thorough } else { Effort::Major })
    }

    /// Checkpoints, collects and compacts now, and leaves a sentence on it in the progress.
    pub fn collect_now(&self) -> Result<()> {
        // With no room for a checkpoint, collecting is all the more needed.
        let _ = self.checkpoint();
        let outcome = self.collect(self.urgency().unwrap_or(Effort::Major));
        self.gc_progress.lock().last =
            outcome.clone().unwrap_or_else(|error| format!("could not finish: {error}"));
        outcome.map(drop)
    }

    /// Returns what it did, as a sentence.
    pub fn collect(&self, effort: Effort) -> Result<String> {
        let collector = &mut *self.collector.lock();
        let settings = self.settings();
        let allowed = self.core.lock().space.state().allows(Access::Free);
        allowed.map_err(Error::unusable)?;
        let threshold = match effort {
            Effort::Minor => settings.minor_compaction,
            Effort::Major => settings.major_compaction,
            Effort::Thorough => THOROUGH.max(settings.major_compaction),
        };
        let (candidates, mut unreadable) = self.survey(collector);
        let steps = plan(candidates, threshold, self.sizes.entry_log, self.medium.sector());
        let total_bytes = steps.iter().flatten().map(|log| log.len).sum();
        self.update_progress(|progress| {
            (progress.running, progress.done_bytes, progress.total_bytes) = (true, 0, total_bytes)
        });

        let (mut freed, mut logs, mut outcome) = (0, 0, Ok(()));
        for step in steps {
            let mut victims: Vec<LogId> = step.iter().map(|log| log.log).collect();
            while !victims.is_empty() {
                match self.compact(&victims) {
                    Ok(gain) => (freed, logs) = (freed + gain, logs + std::mem::take(&mut victims).len()),
                    Err((Some(log), error)) => {
                        self.report_kept(log, &error);
                        collector.damaged.extend(matches!(error, Error::Damaged { .. }).then_some(log));
                        victims.retain(|victim| *victim != log);
                        unreadable += 1;
                    }
                    Err((None, error)) => (outcome, victims) = (Err(error), Vec::new()),
                }
            }
            self.update_progress(|progress| {
                progress.done_bytes += step.iter().map(|log| log.len).sum::<u64>()
            });
        }
        self.update_progress(|progress| progress.running = false);
        self.stats.collections.inc();
        self.stats.reclaimed_bytes.inc_by(freed);

        let mut sentence = match (logs, self.core.lock().catalog.garbage()) {
            (0, garbage) => format!(
                "freed nothing: no entry log is under {} live, and only {} is garbage; delete ledgers, or close \
                 deleted files that are still open",
                text::percent(threshold),
                text::size(garbage)
            ),
            _ => format!("freed {} from {logs} entry logs", text::size(freed)),
        };
        if unreadable > 0 {
            sentence += &format!("; kept {unreadable} unreadable entry logs (see .bookie/events)");
        }
        if logs > 0 {
            self.events.record(Kind::Gc, sentence.clone());
            self.checkpoint_wanted.raise_if(self.core.lock().space.flags.stalled.is_some());
        }
        outcome.map(|()| sentence).inspect_err(|error| {
            self.events.fold(
                Kind::Gc,
                "failed".into(),
                format!("a compaction failed, and changed nothing: {error}"),
            );
        })
    }

    fn update_progress(&self, update: impl FnOnce(&mut Progress)) {
        update(&mut self.gc_progress.lock());
    }

    fn report_kept(&self, log: LogId, error: &Error) {
        self.report_unreadable(
            format!("log {log}"),
            format!("entry log {log} is kept, and cannot be collected: {error}"),
            error,
        );
    }

    /// Frees what a crash left beyond a log's committed length. Doing it here spares a mount from opening every log.
    fn cut_debris(&self, log: LogId) -> Result<()> {
        let keeper = self.keeper.lock();
        let row = self.core.lock().catalog.logs.get(&log).copied();
        // While space is short, the excess may be the rest of a spare, which is better kept.
        let Some(Log { len, .. }) = row.filter(|_| self.urgency().is_none() && self.may_write().is_ok())
        else {
            return Ok(());
        };
        let file = self.log_reader(log)?.file;
        let outcome = if file.size()? > len { file.cut(len) } else { Ok(()) };
        drop(keeper);
        outcome
    }

    /// How live each log is, and how many logs cannot be read.
    fn survey(&self, collector: &mut Collector) -> (Vec<Candidate>, usize) {
        let logs = self.core.lock().catalog.logs.clone();
        collector.summaries.retain(|log, summary| logs.get(log).is_some_and(|log| log.len == summary.len));
        let mut candidates = Vec::new();
        for (&log, &Log { dir, len }) in &logs {
            if let Entry::Vacant(unknown) = collector.summaries.entry(log) {
                // If this fails, the debris stays until the log is collected.
                let _ = self.cut_debris(log);
                match self.log_reader(log).and_then(|reader| reader.rows(0, len)) {
                    Ok(rows) => _ = unknown.insert(Summary::new(len, rows)),
                    Err(error) => self.report_kept(log, &error),
                }
            }
            let Some(summary) = collector.summaries.get(&log) else { continue };
            let (mut live, mut small) = (0, 0);
            for ledgers in summary.ledgers.chunks(1024) {
                let core = self.core.lock();
                for (_, bytes, mergeable) in
                    ledgers.iter().filter(|(id, ..)| core.catalog.ledger(*id).is_some())
                {
                    (live, small) = (live + u64::from(*bytes), small + u64::from(*mergeable));
                }
            }
            if live == 0 || !collector.damaged.contains(&log) {
                candidates.push(Candidate { log, dir, len, live, worth: (live - small / 2).min(len) });
            }
        }
        let unreadable = logs.len() - candidates.len();
        (candidates, unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_logs_go_first_and_a_step_never_outgrows_one_log() {
        let logs = [(1000, 900), (1000, 600), (1000, 0), (1000, 300), (1000, 200), (50, 50)];
        let candidate =
            |(log, (len, live))| Candidate { log: LogId(log), dir: DirId(0), len, live, worth: live };
        let steps = |threshold| {
            let steps = plan((0..).zip(logs).map(candidate).collect(), threshold, 1000, 10);
            steps.iter().map(|step| step.iter().map(|log| log.log.0).collect()).collect::<Vec<Vec<_>>>()
        };
        assert_eq!(steps(0.1), [vec![2]]);
        assert_eq!(steps(0.8), [vec![2], vec![1, 3, 5], vec![4]]);
    }
}
