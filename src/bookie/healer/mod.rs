//! Restores damaged blocks from a backup while the store serves.
//!
//! First the damaged logs are compacted without their unreadable blocks, and then the holes are filled from the backup.
//!
//! Invariants:
//! - No byte of a ledger is ever in two logs. A crash between the two stages leaves holes, which read as the damage did,
//!   and which the next healing fills.
//! - Nothing is dropped that a device might yet give back, unless the backup has it.
//! - The backup is read under no lock, so one that hangs holds up nothing else.

mod diagnosis;
mod plan;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::diagnosis::DamagedLog;
use self::plan::Plan;
use super::block_index::BlockIndex;
use super::committer::Committer;
use super::compactor::Compactor;
use super::context::Context;
use super::jobs::{Jobs, Meter};
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::reader::{ReadPolicy, Reader};
use super::scrubber::Scrubber;
use super::shared_catalog::SharedCatalog;
use crate::catalog::{Change, Log};
use crate::donor::{Cause, Donor, Kinship, Offer};
use crate::entry_log::{self, BLOCK_SIZE, Codec, format};
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::ids::LogId;
use crate::locks::Mutex;
use crate::text::{self, MIB};

/// A log of restored blocks is put together in memory.
const LARGEST_LOG: u64 = 16 * MIB;
/// Checkpoints wait while the blocks of so many ledgers are counted.
const LEDGERS_PER_EDIT: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error(
    "the store has no room for what is to be restored, which is {} before compression; delete files or add a disk, \
     and run this again",
    text::size(*.0)
)]
struct NoRoom(u64);

/// The bytes are those of ledgers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Healing {
    pub restored_bytes: u64,
    pub unreadable_bytes: u64,
    pub rewritten_logs: u64,
    pub logs_left_damaged: u64,
    pub is_catalog_damaged: bool,
}

impl Healing {
    pub fn is_complete(&self) -> bool {
        self.unreadable_bytes == 0 && self.logs_left_damaged == 0 && !self.is_catalog_damaged
    }
}

pub struct Healer {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    index: Arc<BlockIndex>,
    compactor: Arc<Compactor>,
    reader: Arc<Reader>,
    scrubber: Arc<Scrubber>,
    /// By the backup's directory.
    pub jobs: Jobs<PathBuf, Result<Healing, String>>,
}

impl Healer {
    pub(super) fn new(
        parts: &Foundation,
        index: Arc<BlockIndex>,
        compactor: Arc<Compactor>,
        reader: Arc<Reader>,
        scrubber: Arc<Scrubber>,
    ) -> Healer {
        Healer {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            index,
            compactor,
            reader,
            scrubber,
            jobs: Jobs::default(),
        }
    }

    pub(super) fn heal_from_dir(&self, backup: &Path, meter: &Meter) -> Result<Healing> {
        let history = self.catalog.history_head().map(|head| head.store);
        let donor = Donor::open(backup, Kinship { identity: self.context.medium.identity(), history })?;
        match self.heal(&donor, meter) {
            Err(error) if error.is_no_space() => Err(Error::unusable(NoRoom(meter.total_bytes()))),
            outcome => outcome,
        }
    }

    pub fn heal(&self, donor: &Donor, meter: &Meter) -> Result<Healing> {
        self.monitor.allows_upkeep()?;
        let damaged = self.find_damaged_logs(meter)?;
        let offers = donor.offers(self.find_holes(&damaged)?, self.history_extends_that_of(donor)?)?;
        let plan = Plan::new(damaged, offers);
        let restored_bytes = plan.offers.iter().map(Offer::offered_bytes).sum();

        meter.begin(restored_bytes);
        // The missing go first: a mount refuses a store that lacks one log and has the debris of another.
        let (missing, present): (Vec<_>, Vec<_>) =
            plan.to_replace.iter().partition(|(_, log)| log.is_missing);
        for (id, log) in missing.into_iter().chain(present) {
            if plan.gives_up_some_of(*id) && !log.is_missing {
                let place = self.context.medium.set_aside(entry_log::segment_id(*id, log.log.dir))?;
                self.context
                    .events
                    .record(Kind::Notice, format!("a damaged entry log is set aside: {place}"));
            }
            self.compactor.compact_damaged(*id, &log.intact)?;
        }
        self.fill_holes(donor, &plan, meter)?;
        self.recount(&plan)?;

        let healing = Healing {
            restored_bytes,
            unreadable_bytes: plan.offers.iter().map(Offer::lacking_bytes).sum(),
            rewritten_logs: plan.to_replace.len() as u64,
            logs_left_damaged: plan.logs_left_damaged,
            is_catalog_damaged: self.is_catalog_damaged()?,
        };
        self.record_outcome(&healing, &plan);
        Ok(healing)
    }

    fn history_extends_that_of(&self, donor: &Donor) -> Result<bool> {
        let comparison = donor.history_end.compare_with(&self.catalog.read());
        comparison.goes_on(|ledger, offset| {
            let block = self.reader.block_from(ledger, offset, offset + 1, ReadPolicy::MayWait);
            Ok(block.ok().flatten().map(Arc::unwrap_or_clone))
        })
    }

    fn fill_holes(&self, donor: &Donor, plan: &Plan, meter: &Meter) -> Result<()> {
        let log_size = self.context.sizes.entry_log.min(LARGEST_LOG);
        let codec = Codec::from(self.context.settings().compression);
        let present = plan.to_replace.values().filter(|log| !log.is_missing);
        let replaced: Option<Log> = present.clone().map(|log| log.log).next();
        // Even a full store can have back the room that the dropped blocks took, in the directory where they were.
        // The room of a log that was missing has long gone to others.
        let mut freed_room = present.map(DamagedLog::unreadable_bytes).sum::<u64>() + BLOCK_SIZE;

        let mut patches = plan.patches().peekable();
        while patches.peek().is_some() {
            let mut blocks = Vec::new();
            let mut bytes = 0;
            while let Some(patch) = patches.next_if(|_| bytes < log_size) {
                let mut encoded = Vec::new();
                // The log's writer corrects the checksum, which covers the log's number.
                format::encode_block(LogId(0), &donor.load(patch)?, codec, &mut encoded);
                bytes += encoded.len() as u64;
                blocks.push((patch.span, encoded));
                meter.advance(patch.span.bytes.into());
            }
            let in_place_of = if bytes <= freed_room { replaced } else { None };
            self.compactor.add_restored(&blocks, in_place_of)?;
            freed_room = freed_room.saturating_sub(bytes);
        }
        Ok(())
    }

    /// Works out anew what the healed ledgers take, since a lost table does not say what its blocks took.
    fn recount(&self, plan: &Plan) -> Result<()> {
        let mut ledgers: Vec<_> = plan.patches().map(|patch| patch.span.ledger).collect();
        ledgers.dedup();
        for page in ledgers.chunks(LEDGERS_PER_EDIT) {
            let mut logs = self.logs.lock();
            self.monitor.allows_upkeep()?;
            let mut rows = Vec::new();
            for id in page.iter().filter(|id| self.catalog.ledger(**id).is_some()) {
                let mut stored = 0;
                self.visit_blocks(*id, |address| stored += u64::from(address.row.len));
                rows.push(Change::Stored(*id, stored));
            }
            self.monitor.fail_store_on_error(logs.commit_edit(&[], rows))?;
        }
        Ok(())
    }

    fn is_catalog_damaged(&self) -> Result<bool> {
        match self.scrubber.verify_catalog() {
            Err(error) if error.is_damage() => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }

    /// Writes the events, and ends the warning in `status` if no damage is left.
    fn record_outcome(&self, healing: &Healing, plan: &Plan) {
        let Context { events, stats, .. } = &*self.context;
        for offers in plan.offers.chunk_by(|a, b| a.hole.ledger == b.hole.ledger) {
            let path = self.catalog.read().describe_ledger(offers[0].hole.ledger);
            let restored = offers.iter().map(Offer::offered_bytes).sum();
            let left = offers.iter().map(Offer::lacking_bytes).sum();
            let text = format!("{path}: {} restored from a backup", text::size(restored));
            let is_old_loss = |offer: &Offer| offer.lacking_bytes() == 0 || offer.hole.cause == Cause::Lost;
            if left == 0 {
                events.record(Kind::Notice, text);
            } else if offers.iter().all(is_old_loss) {
                events.record(
                    Kind::Notice,
                    format!("{text}, and {} that a repair gave up stay lost", text::size(left)),
                );
            } else {
                stats.damage.inc();
                events.record(Kind::Damage, format!("{text}, and {} still give EIO", text::size(left)));
            }
        }
        if healing.is_complete() {
            stats.healed_damage.set(stats.damage.get() as i64);
        }
    }
}
