//! Garbage collection: deletes the entry logs that hold nothing live, and compacts those that hold little.
//!
//! Invariants:
//! - A block is dropped only for a deletion that is durable.
//! - A step's copy is durable before one edit replaces the victims by it, and the victims
//!   are deleted only after that. A step that fails has changed nothing.
//! - A log with a block that cannot be read is kept for as long as any ledger in it is.
//! - It needs no checkpoint, so it works when those find no room.

mod evacuation;
mod merge;
mod new_log;
mod outcome;
mod plan;
mod schedule;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::outcome::{Collection, GcStatus};
use self::plan::{Candidate, Summary};
pub(super) use self::schedule::Schedule;
use self::step::StepError;
use super::committer::Committer;
use super::context::Context;
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::open_logs::OpenLogs;
use super::shared_catalog::SharedCatalog;
use crate::catalog::Log;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::LogId;
use crate::locks::{Mutex, Rank};
use crate::space::Access;

/// While writes are refused, even this little garbage is worth a copy.
const THOROUGH_THRESHOLD: f64 = 0.97;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    Minor,
    Major,
    Thorough,
}

pub struct Compactor {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    open_logs: Arc<OpenLogs>,
    /// Its lock is held through a collection.
    known: Mutex<KnownLogs>,
    status: Mutex<GcStatus>,
}

/// What earlier collections have found out, so that the logs need not be read again after each deletion.
#[derive(Default)]
struct KnownLogs {
    summaries: BTreeMap<LogId, Summary>,
    /// Those with a block that has failed its check.
    damaged: BTreeSet<LogId>,
    /// Those that are known to end at their committed length.
    trimmed: BTreeSet<LogId>,
}

impl Compactor {
    pub(super) fn new(parts: &Foundation, open_logs: Arc<OpenLogs>) -> Compactor {
        Compactor {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            open_logs,
            known: Mutex::new(Rank::Compactor, KnownLogs::default()),
            status: Mutex::new(Rank::Leaf, GcStatus::default()),
        }
    }

    pub fn status(&self) -> GcStatus {
        self.status.lock().clone()
    }

    /// The effort that the disks call for now, if any.
    pub(super) fn urgency(&self) -> Option<Effort> {
        let space = self.monitor.space();
        if !space.is_short() {
            None
        } else if space.state().shortage().is_some() {
            Some(Effort::Thorough)
        } else {
            Some(Effort::Major)
        }
    }

    /// Collects, and keeps the outcome in the status for whoever has asked.
    pub(super) fn collect_on_request(&self) -> Result<()> {
        let outcome = self.collect(self.urgency().unwrap_or(Effort::Major));
        self.status.lock().last_requested = Some(outcome.clone());
        outcome.map(drop)
    }

    pub fn collect(&self, effort: Effort) -> Result<Collection> {
        let Context { medium, sizes, events, stats, wakeups, .. } = &*self.context;
        let known = &mut *self.known.lock();
        self.monitor.allows(Access::Free).map_err(Error::unusable)?;
        let settings = self.context.settings();
        let threshold = match effort {
            Effort::Minor => settings.minor_compaction,
            Effort::Major => settings.major_compaction,
            Effort::Thorough => THOROUGH_THRESHOLD.max(settings.major_compaction),
        };
        let mut collection = Collection { threshold, ..Collection::default() };
        let candidates = self.candidates(known, &mut collection);
        let steps = plan::plan(candidates, threshold, sizes.entry_log, medium.sector());

        self.status.lock().begin(steps.iter().flatten().map(|log| log.len).sum());
        let mut outcome = Ok(());
        for step in steps {
            // A later step may work where this one has failed, as it may be in another directory.
            if let Err(error) = self.compact_readable(&step, known, &mut collection) {
                outcome = Err(error);
            }
            self.status.lock().done_bytes += step.iter().map(|log| log.len).sum::<u64>();
        }
        self.status.lock().running = false;

        collection.garbage_left = self.catalog.totals().garbage();
        stats.collections.inc();
        stats.reclaimed_bytes.inc_by(collection.freed_bytes);
        if collection.freed_logs > 0 {
            events.record(Kind::Gc, collection.to_string());
            if self.monitor.stall().is_some() {
                wakeups.checkpointer.raise();
            }
        }
        if let Err(error) = &outcome {
            events.fold(
                Kind::Gc,
                "failed".into(),
                format!("a compaction failed, and changed nothing: {error}"),
            );
        }
        outcome.map(|()| collection)
    }

    /// Compacts the logs of `step`, leaving out each that proves unreadable.
    fn compact_readable(
        &self,
        step: &[Candidate],
        known: &mut KnownLogs,
        collection: &mut Collection,
    ) -> Result<()> {
        let mut victims: Vec<LogId> = step.iter().map(|candidate| candidate.log).collect();
        while !victims.is_empty() {
            match self.compact(&victims) {
                Ok(freed) => {
                    collection.freed_bytes += freed;
                    collection.freed_logs += victims.len();
                    break;
                }
                Err(StepError::Unreadable(log, error)) => {
                    self.report_kept(log, &error);
                    if matches!(error, Error::Damaged { .. }) {
                        known.damaged.insert(log);
                    }
                    victims.retain(|victim| *victim != log);
                    collection.unreadable_logs += 1;
                }
                Err(StepError::Other(error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// Finds out how live each log is. Those that cannot be read are counted in `collection`, and left out.
    fn candidates(&self, known: &mut KnownLogs, collection: &mut Collection) -> Vec<Candidate> {
        let logs = self.catalog.read().logs().clone();
        known.summaries.retain(|id, _| logs.contains_key(id));
        known.trimmed.retain(|id| logs.contains_key(id));
        let mut candidates = Vec::new();
        for (id, log) in logs {
            // While space is short, a log keeps its unused tail, or another program would take that space.
            if !known.trimmed.contains(&id) && self.urgency().is_none() && self.trim(id).is_ok() {
                known.trimmed.insert(id);
            }
            if let Err(error) = self.update_summary(known, id, log) {
                self.report_kept(id, &error);
                collection.unreadable_logs += 1;
                continue;
            }
            let shares = &known.summaries[&id].shares;
            let live = self.catalog.filter(shares, |catalog, share| catalog.ledger(share.ledger).is_some());
            if !live.is_empty() && known.damaged.contains(&id) {
                collection.unreadable_logs += 1;
            } else {
                candidates.push(Candidate::new(id, log, &live));
            }
        }
        candidates
    }

    fn update_summary(&self, known: &mut KnownLogs, id: LogId, log: Log) -> Result<()> {
        if known.summaries.get(&id).is_some_and(|summary| summary.len == log.len) {
            return Ok(());
        }
        let rows = self.open_logs.reader(id)?.rows(0, log.len)?;
        known.summaries.insert(id, Summary::new(log.len, rows));
        Ok(())
    }

    /// Frees what lies beyond a log's committed length: what a crash left, or the rest of the spare
    /// that it was made from. Doing that here spares a mount from opening every log.
    fn trim(&self, id: LogId) -> Result<()> {
        // A checkpoint must not be adding to the log meanwhile.
        let _logs = self.logs.lock();
        self.monitor.allows_upkeep()?;
        let Some(log) = self.catalog.read().logs().get(&id).copied() else { return Ok(()) };
        let file = self.open_logs.reader(id)?.file;
        if file.size()? > log.len {
            file.cut(log.len)?;
        }
        Ok(())
    }

    fn report_kept(&self, log: LogId, error: &Error) {
        let text = format!("entry log {log} is kept, and cannot be collected: {error}");
        self.context.report_unreadable(format!("log {log}"), text, error);
    }
}
