//! Adds and removes ledger directories while the store serves.
//!
//! Invariants:
//! - A directory is listed, durably, before any segment goes there.
//! - It is dropped only once the durable catalog is elsewhere, and lists no log in it.
//! - Nothing is stored of a removal that is under way. A crash leaves a member that holds less than it did.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpointer::Checkpointer;
use super::committer::Committer;
use super::compactor::Compactor;
use super::context::Context;
use super::jobs::{Jobs, Meter};
use super::log_manager::LogManager;
use super::monitor::Monitor;
use super::open::Foundation;
use super::shared_catalog::SharedCatalog;
use crate::error::{Error, Result};
use crate::events::Kind;
use crate::locks::Mutex;
use crate::medium::{DirId, Role};
use crate::text::{self, MIB};

/// A checkpoint can fail to move the catalog only because cached entries have a claim on the room just then.
const CATALOG_ATTEMPTS: u32 = 8;

pub type DirsHook = Box<dyn Fn() + Send + Sync>;

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("it is no ledger directory of this store; .bookie/disks lists them")]
    NoLedgerDir,
    #[error("it is being removed; wait until that has ended")]
    Leaving,
    #[error(
        "{0} of its entry logs cannot be read, and all else has moved; run `bookiefs heal`, or unmount and run \
         `bookiefs check --repair`, and then this again"
    )]
    UnreadableLogs(usize),
    #[error(
        "the other ledger directories have filled up meanwhile, so it stays in use; free room, and run this again"
    )]
    FilledUp,
}

pub struct Disks {
    context: Arc<Context>,
    catalog: Arc<SharedCatalog>,
    monitor: Arc<Monitor>,
    committer: Arc<Committer>,
    logs: Arc<Mutex<LogManager>>,
    checkpointer: Arc<Checkpointer>,
    compactor: Arc<Compactor>,
    on_change: Option<DirsHook>,
    /// Each ends with what [`Disks::remove`] returns.
    pub removals: Jobs<PathBuf, Result<u64, String>>,
}

impl Disks {
    pub(super) fn new(
        parts: &Foundation,
        checkpointer: Arc<Checkpointer>,
        compactor: Arc<Compactor>,
        on_change: Option<DirsHook>,
    ) -> Disks {
        Disks {
            context: parts.context.clone(),
            catalog: parts.catalog.clone(),
            monitor: parts.monitor.clone(),
            committer: parts.committer.clone(),
            logs: parts.logs.clone(),
            checkpointer,
            compactor,
            on_change,
            removals: Jobs::default(),
        }
    }

    /// It changes nothing if `path` is a ledger directory already.
    pub fn add(&self, path: &Path) -> Result<()> {
        self.monitor.allows_upkeep()?;
        if let Some(id) = self.id_of(path) {
            let is_leaving = self.monitor.space().flags.leaving == Some(id);
            return if is_leaving { Err(Error::unusable(Obstacle::Leaving)) } else { Ok(()) };
        }
        let mut outcome = self.context.medium.add_dir(path);
        if outcome.as_ref().is_err_and(Error::is_no_space) && self.make_room_for_cookie()? {
            outcome = self.context.medium.add_dir(path);
        }
        outcome?;
        self.announce(format!("the ledger directory {} has been added", text::path(path)));
        Ok(())
    }

    /// STORE's cookie is written anew, and a disk with no byte left is the likeliest reason to add another.
    fn make_room_for_cookie(&self) -> Result<bool> {
        let mut logs = self.logs.lock();
        let mut has_made_room = false;
        for dir in self.monitor.space().ledger_dirs().filter(|dir| dir.available() < MIB) {
            has_made_room |= logs.release_spare_in(dir.reading.id)?;
        }
        Ok(has_made_room)
    }

    /// Moves all off `path`, and drops it. Returns the bytes that it has moved, which are none if it has been dropped before.
    pub fn remove(&self, path: &Path, meter: &Meter) -> Result<u64> {
        self.monitor.allows_upkeep()?;
        let medium = &self.context.medium;
        let Some(id) = self.id_of(path) else {
            let was_removed = medium.tidy_removed_dir(path)?;
            return if was_removed { Ok(0) } else { Err(Error::unusable(Obstacle::NoLedgerDir)) };
        };
        // Entries are charged at their raw size until they are stored.
        self.checkpointer.checkpoint().or_else(Error::unless_no_space)?;
        let evacuation = self.compactor.plan_evacuation(id);
        let bytes = evacuation.live_bytes();
        let cached = self.committer.usage().charged;
        self.monitor
            .space()
            .check_removal(id, bytes, evacuation.largest_step(), cached)
            .map_err(Error::unusable)?;

        let shown = text::path(path);
        self.context.events.record(Kind::Notice, format!("moving {} off {shown}", text::size(bytes)));
        meter.begin(bytes);
        self.monitor.set_leaving(Some(id));
        let outcome = self.empty(id, meter).and_then(|()| self.compactor.while_idle(|| self.drop_dir(id)));
        self.monitor.set_leaving(None);
        if let Err(error) = outcome {
            let error = if error.is_no_space() { Error::unusable(Obstacle::FilledUp) } else { error };
            self.context.events.record(Kind::Notice, format!("{shown} has not been removed: {error}"));
            return Err(error);
        }
        self.announce(format!("the ledger directory {shown} has been removed"));
        medium.tidy_removed_dir(path)?;
        Ok(bytes)
    }

    fn empty(&self, id: DirId, meter: &Meter) -> Result<()> {
        // After the first of these, no checkpoint is under way that would write there.
        for _ in 0..CATALOG_ATTEMPTS {
            self.checkpointer.checkpoint()?;
            if self.logs.lock().catalog_file().id().dir != id {
                break;
            }
        }
        self.compactor.evacuate(self.compactor.plan_evacuation(id), &|bytes| meter.advance(bytes))
    }

    fn drop_dir(&self, id: DirId) -> Result<()> {
        let medium = &self.context.medium;
        let mut logs = self.logs.lock();
        self.monitor.allows_upkeep()?;
        let unreadable = self.catalog.read().logs().values().filter(|log| log.dir == id).count();
        if unreadable > 0 {
            return Err(Error::unusable(Obstacle::UnreadableLogs(unreadable)));
        }
        if logs.catalog_file().id().dir == id {
            return Err(Error::unusable(Obstacle::FilledUp));
        }
        while logs.release_spare_in(id)? {}
        for debris in medium.list()?.into_iter().filter(|segment| segment.is_in_ledger_dir(id)) {
            medium.delete(debris)?;
        }
        // If it is not known whether the directory is still listed, nothing more may go there.
        self.monitor.fail_store_on_error(medium.remove_dir(id))
    }

    fn id_of(&self, path: &Path) -> Option<DirId> {
        let readings = self.context.medium.readings();
        readings.iter().find(|dir| dir.role == Role::Ledger && dir.path == path).map(|dir| dir.id)
    }

    fn announce(&self, text: String) {
        self.context.events.record(Kind::Notice, text);
        self.monitor.measure();
        // A checkpoint gives a new directory its spares, and the catalog the room that it has lacked.
        self.context.wakeups.checkpointer.raise();
        if let Some(hook) = &self.on_change {
            hook();
        }
    }
}
