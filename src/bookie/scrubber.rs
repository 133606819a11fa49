//! Reads everything back from storage, so that damage is found before the data is needed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::jobs::{Jobs, Meter};
use super::log_manager::LogManager;
use super::open::Foundation;
use super::open_logs::OpenLogs;
use super::reader::{ReadError, ReadPolicy, Reader};
use super::shared_catalog::SharedCatalog;
use super::throttle::Throttle;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::LedgerId;
use crate::locks::Mutex;
use crate::text;

/// What a scrub has found. The bytes are those of ledgers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScrubOutcome {
    pub read_bytes: u64,
    pub unread_bytes: u64,
    /// It may be in a table or in the catalog, and then no byte of a ledger need be unread.
    pub has_damage: bool,
    /// Why it could not finish.
    pub error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} were out of reach", text::size(*.0))]
struct Unread(u64);

pub struct Scrubber {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    logs: Arc<Mutex<LogManager>>,
    open_logs: Arc<OpenLogs>,
    reader: Arc<Reader>,
    /// The scrubs that commands ask for.
    pub jobs: Jobs<(), ScrubOutcome>,
}

impl Scrubber {
    pub(super) fn new(parts: &Foundation, open_logs: Arc<OpenLogs>, reader: Arc<Reader>) -> Scrubber {
        Scrubber {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            logs: parts.logs.clone(),
            open_logs,
            reader,
            jobs: Jobs::default(),
        }
    }

    pub(super) fn scrub_on_request(&self, meter: &Meter) -> ScrubOutcome {
        let totals = self.catalog.totals();
        meter.begin(totals.bytes + totals.history_bytes);
        let mut found = ScrubOutcome::default();
        let outcome = self.scrub_into(&mut found, &|bytes| meter.advance(bytes));
        ScrubOutcome { error: outcome.err().map(|error| error.to_string()), ..found }
    }

    /// Each damaged range becomes an event, as it would for a reader. It fails only if the medium is out of reach.
    pub fn scrub(&self) -> Result<()> {
        self.scrub_into(&mut ScrubOutcome::default(), &|_| {})
    }

    /// `progress` is told of each block's bytes.
    fn scrub_into(&self, found: &mut ScrubOutcome, progress: &dyn Fn(u64)) -> Result<()> {
        let damage_before = self.context.stats.damage.get();
        let mut outcome = self.read_everything(found, progress);
        found.has_damage = self.context.stats.damage.get() != damage_before;
        if outcome.is_ok() && found.unread_bytes > 0 && !found.has_damage {
            outcome = Err(Error::unreachable(Unread(found.unread_bytes)));
        }
        let verdict = match &outcome {
            Err(error) => format!("could not finish: {error}"),
            Ok(()) if found.has_damage => "found damage".into(),
            Ok(()) => "found no damage".into(),
        };
        self.context
            .events
            .record(Kind::Notice, format!("a scrub read {} and {verdict}", text::size(found.read_bytes)));
        outcome
    }

    fn read_everything(&self, found: &mut ScrubOutcome, progress: &dyn Fn(u64)) -> Result<()> {
        if let Err(error) = self.verify_catalog() {
            self.context.report_unreadable("catalog".into(), error.to_string(), &error);
            error.only_if_out_of_reach()?;
        }
        // Readers find blocks through the index, so they would never notice that a table is damaged.
        let logs = self.catalog.read().logs().clone();
        for (id, log) in logs {
            if let Err(error) = self.open_logs.read_tables(id, 0, log.len) {
                error.only_if_out_of_reach()?;
            }
        }
        let mut throttle = Throttle::new(&self.context);
        for (id, ledger) in self.catalog.ledgers_and_segments() {
            self.scrub_ledger(id, ledger.size, found, |bytes| {
                progress(bytes);
                throttle.pass(bytes);
            });
        }
        Ok(())
    }

    /// Checkpoints need the log manager's lock, and appends need checkpoints, so this reads without it.
    pub(super) fn verify_catalog(&self) -> Result<()> {
        let catalog_file = self.logs.lock().catalog_file().clone();
        let outcome = catalog_file.verify();
        // A merge has read and checked all of the old segment, which may have been overwritten since.
        let has_been_merged = self.logs.lock().catalog_file().id() != catalog_file.id();
        if has_been_merged { Ok(()) } else { outcome }
    }

    fn scrub_ledger(&self, id: LedgerId, size: u64, found: &mut ScrubOutcome, mut on_block: impl FnMut(u64)) {
        let mut offset = 0;
        loop {
            match self.reader.block_from(id, offset, size, ReadPolicy::BypassCaches) {
                Ok(Some(block)) => {
                    found.read_bytes += u64::from(block.span.bytes);
                    on_block(block.span.bytes.into());
                    offset = block.span.end();
                }
                Err(ReadError::Damaged { until }) => {
                    let next = until.max(offset + 1);
                    found.unread_bytes += next - offset;
                    offset = next;
                }
                Ok(None) | Err(ReadError::Deleted | ReadError::WouldWait) => return,
            }
        }
    }
}
